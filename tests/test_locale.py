"""Nothing depends on the locale's encoding, which is ASCII in many containers and batch jobs."""

import ast
import sys
from pathlib import Path

from notebook_tools import GPULIB, run

import gpulib

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
# These are still to be converted.


def depends_on_the_locale(call):
    name = ast.unparse(call.func)
    keywords = {keyword.arg for keyword in call.keywords}
    if "encoding" in keywords:
        return False
    if name.endswith(".read_text"):
        return not call.args
    if name.endswith(".write_text"):
        return len(call.args) < 2
    if name in ("open", "os.fdopen", "io.open"):
        modes = [*call.args[1:2], *(each.value for each in call.keywords if each.arg == "mode")]
        return not any("b" in ast.unparse(mode) for mode in modes)
    if name.endswith(".open") and "archive" not in name:  # a ZipFile's members are bytes
        return not call.args or ast.unparse(call.args[0]).strip("'+") in ("r", "w", "a", "x")
    starts_a_process = name.startswith("subprocess.") or name.endswith("spawn")
    return starts_a_process and bool(keywords & {"text", "errors", "universal_newlines"})


def test_every_read_and_write_of_text_names_its_encoding():
    package = Path(gpulib.__file__).parent
    found = [
        f"{file.relative_to(package)}:{node.lineno}"
        for file in package.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Call) and depends_on_the_locale(node)
    ]
    assert found == []


def test_kernels_compile_in_a_folder_whose_name_is_not_ascii(tmp_path):
    folder = tmp_path / "größe"
    folder.mkdir()
    (folder / "half.cuh").write_text("#define HALF 0.5f  // ½\n", "utf-8")
    (folder / "halve.cu").write_text(
        '#include "half.cuh"\n__global__ void halve(float* x) { *x *= HALF; }  // × ½\n', "utf-8"
    )
    program = """
import os, gpulib

def job():
    x = gpulib.ones(1, "float32") + 3
    source = open("halve.cu", encoding="utf-8").read()
    gpulib.Kernel(source, "halve", options=(f"-I{os.getcwd()}",))(1, 1, (x,))
    gpulib.Kernel.from_file("halve.cu", "halve")(1, 1, (x,))
    print("×", x.get())

gpulib.expect(gpulib.isolate(job), None)
"""
    (folder / "job.py").write_text(program, "utf-8")
    settings = {"GPULIB_CACHE": str(folder / "cache"), "GPULIB_SPARE": "0"}
    done = run([sys.executable, "job.py"], folder, **ASCII, **settings)
    assert done.stdout == "\\xd7 [1.]\n", done.stderr


def test_a_report_quotes_a_line_that_is_not_ascii(tmp_path):
    program = '''
import cupy
source = """
extern "C" __global__ void k(float* x) { x[4] = 1; }  // × 4
"""
cupy.RawKernel(source, "k")((1,), (1,), (cupy.zeros(4, "float32"),))
'''
    (tmp_path / "overrun.py").write_text(program, "utf-8")
    done = run([*GPULIB, "run", "overrun.py"], tmp_path, **ASCII, GPULIB_BACKEND="cpu")
    assert "x[4] = 1; }  // \\xd7 4" in done.stdout + done.stderr, done.stderr
