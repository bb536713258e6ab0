"""The files that a copy of a program gets, and their places."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from gpulib.triage.probes.files import Changed, Read, SetVariables
from gpulib.triage.shrink.gathering import gather
from gpulib.triage.surroundings import Surroundings
from gpulib.watch import journal
from gpulib.watch.entries import Run
from gpulib.watch.program import UserProgram


def gathered(folder, script, text, working, files, read=(), written=(), args=(), **variables):
    for name, content in {script: text, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    program = UserProgram(folder / script, {str(folder / script): text}, args, folder / working)
    around = Surroundings(program)
    with tempfile.TemporaryDirectory() as scratch:
        journal.begin(Path(scratch))
        run = Run(Path(scratch))
        run.add(SetVariables(variables))
        for name in read:
            run.add(Read(str(folder / name)))
        for name in written:
            run.add(Changed(str(folder / name), existed=True))
        around.learn_from_first(run)
    return gather(program, around)


def output_of(copy, folder):
    for name, content in {**copy.texts, **copy.sources, **copy.data}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    command = [sys.executable, "-S", folder / next(iter(copy.texts)), *copy.args]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def test_a_kernel_from_above_the_script_comes_along_with_its_headers(tmp_path):
    files = {
        "project/kernels/scale.cu": '#include "common.cuh"',
        "project/kernels/include/common.cuh": "// mine",
        "project/kernels/unused.cuh": "",
        "project/scripts/sizes.txt": "4",
    }
    text = "print(open('../kernels/scale.cu').read(), open('sizes.txt').read())"
    read = ["project/kernels/scale.cu", "project/scripts/sizes.txt"]
    copy = gathered(tmp_path, "project/scripts/run.py", text, "project/scripts", files, read)
    assert sorted(copy.sources) == ["kernels/include/common.cuh", "kernels/scale.cu"]
    assert output_of(copy, tmp_path / "copy") == '#include "common.cuh" 4\n'


def test_whole_paths_lead_into_the_copy(tmp_path):
    work, far = tmp_path / "a/b/c/work", tmp_path / "far"
    files = {"far/k.cu": "original", "far/input.txt": "7", "far/private.txt": "", "far/log": ""}
    (work / "results").mkdir(parents=True)
    text = f"""import sys
with open("{far}/log", "w"), open("{work}/results/loss.txt", "w"):
    print(open("{far}/k.cu").read(), open(sys.argv[1][7:]).read())
"""
    read = ["far/k.cu", "far/input.txt", "far/private.txt"]
    written = ["far/log", "a/b/c/work/results/loss.txt"]
    args = (f"--data={far}/input.txt",)
    copy = gathered(tmp_path, "a/b/c/work/main.py", text, work, files, read, written, args)
    assert str(tmp_path) not in f"{copy.texts}{copy.args}" and list(copy.data) == ["input.txt"]
    copy.sources["k.cu"] = "edited"
    assert output_of(copy, tmp_path / "copy") == "edited 7\n"


def test_caches_and_dotenv_files_stay_behind(tmp_path):
    files = {".env": "A=1", "prod.env": "A=1", ".cache/model.bin": "", "labels.txt": "1"}
    copy = gathered(tmp_path, "main.py", "", ".", files, read=files)
    assert list(copy.data) == ["labels.txt"]


@pytest.mark.parametrize(
    "variable",
    [
        "TRITON_CACHE_DIR",
        "CUPY_CACHE_DIR",
        "NUMBA_CACHE_DIR",
        "TORCHINDUCTOR_CACHE_DIR",
        "TORCH_EXTENSIONS_DIR",
        "GPULIB_CACHE",
        "CUDA_CACHE_PATH",
    ],
)
@pytest.mark.parametrize("folder", ["built", "../built"])
def test_a_compiler_s_cache_stays_behind(variable, folder, tmp_path):
    cached = [f"work/{folder}/a/{name}" for name in ("k.ptx", "k.json", "call.py")]
    files = dict.fromkeys([*cached, "work/labels.txt"], "1")
    read = [(tmp_path / name).resolve() for name in files]
    written = [(tmp_path / "work" / folder / "b/new.cubin").resolve()]
    copy = gathered(
        tmp_path, "work/main.py", "", "work", files, read, written, **{variable: folder}
    )
    assert [*copy.texts, *copy.sources, *copy.data] == ["main.py", "labels.txt"]


def test_a_cache_in_the_program_s_own_folder_takes_nothing_else_with_it(tmp_path):
    files = dict.fromkeys([f"{'A2' * 26}/k.ptx", f"{'0f' * 20}.cubin", "data/labels.txt"], "1")
    copy = gathered(tmp_path, "main.py", "", ".", files, files, TRITON_CACHE_DIR=".")
    assert [*copy.sources, *copy.data] == ["data/labels.txt"]
