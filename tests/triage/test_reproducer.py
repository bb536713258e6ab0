"""The files that triage writes, and what its copies of a program leave alone."""

import getpass
import json
import re
import shlex
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from notebook_tools import GPULIB, run
from triage_tools import check, reproducer, script, triage

import gpulib
from gpulib.watch import confinement
from gpulib.watch.launches import packed_parameters

# The fault needs sixteen unlike values, so no constant can stand for them.
NEEDS_DATA = '''
import numpy as np
import gpulib

SOURCE = """
__global__ void walk(const int* next, int* out, const float* unused) {  // ``` <b>
    int at = 0;
    for (int step = 0; step < 16; step++) at = next[at] == at + 1 ? at + 1 : 0;
    out[(long long)(at / 16) << 36] = unused[blockIdx.x];
}"""
links = gpulib.asarray(np.arange(1, 33, dtype="i4"))
private = gpulib.asarray(np.random.default_rng(0).random(64, "f4"))
gpulib.Kernel(SOURCE, "walk")(64, 1, (links, gpulib.zeros(1, "i4"), private))
print(links.get())
'''


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """A finished triage, of a program that lay in the user's home folder and is now gone."""
    home = tmp_path_factory.mktemp("home")
    arguments = ["--", "--token", "a-secret-value", str(home / "data")]
    program = home / script(home, NEEDS_DATA)
    fault = triage(program, home, *arguments, HOME=str(home), API_KEY="a-secret-value")
    program.unlink()
    return home, fault


def papermill(notebook, folder, *options):
    return run([sys.executable, "-m", "papermill", notebook, "ran.ipynb", *options], folder)


def test_the_fault_has_its_lines(done):
    _, fault = done
    assert (fault["kind"], fault["code"], fault["kernel"]) == ("illegal_address", 700, "walk")
    numbers = [fault[name]["number"] for name in ("cuda_line", "python_line", "surfaced_at")]
    assert numbers == [5, 12, 13] and fault["argument"] == "out"


def test_the_grid_and_the_data_are_shrunk(done):
    home, _ = done
    assert "kernel((1,), (1,)," in reproducer(home)
    assert "# the program's grid was (64,)" in reproducer(home)
    captured = gpulib.load_capture(home / "out/capture.npz")
    assert list(captured) == ["next"]
    assert captured["next"].tolist() == [*range(1, 17), *[0] * 16]


def test_the_report_can_be_shared(done):
    home, _ = done
    report = (home / "out/report.md").read_text()
    assert re.findall("^## (.*)", report, re.M) == ["Cause", "Symptom", "Reproducer", "Versions"]
    assert "Captured data lies" in report
    assert "````python" in report  # the source's own backticks cannot end its block
    for file in ("report.md", "fault.json", "repro.ipynb"):
        text = (home / "out" / file).read_text()
        assert not [w for w in (str(home), "a-secret-value", f"/{getpass.getuser()}/") if w in text]


def test_it_runs_from_anywhere_and_flips_to_stays_fixed(done, tmp_path):
    shutil.copytree(done[0] / "out", tmp_path / "a copy")
    notebook = tmp_path / "a copy/repro.ipynb"
    assert check(notebook, tmp_path, GPULIB_BACKEND="cpu")["status"] == "passed"
    assert papermill(notebook, tmp_path).returncode == 0
    assert "expected a clean run" in papermill(notebook, tmp_path, "-p", "fixed", "True").stderr

    notebook.write_text(notebook.read_text().replace("<< 36", ">> 1"))
    assert papermill(notebook, tmp_path, "-p", "fixed", "True").returncode == 0
    assert "gave a clean run" in check(notebook, tmp_path)["reason"]


def test_a_stored_reproducer_of_format_1_still_runs(tmp_path):
    stored = Path(__file__).with_name("stored") / "format_1"
    assert check(stored / "repro.ipynb", tmp_path)["status"] == "passed"


def test_the_script_s_header_tells_of_the_race_that_it_gives(tmp_path):
    text = """
    import cupy
    # The reproducer has no such line, so its numbers differ.
    SOURCE = '''
    extern "C" __global__ void add(int* total) {
        if (threadIdx.x == 0) *total += 1;
    }'''
    cupy.RawKernel(SOURCE, "add")((9,), (32,), (cupy.zeros(1, "i4"),))
    """
    triage(script(tmp_path, text), tmp_path)
    header = (tmp_path / "out/repro.py").read_text()
    given = run([*GPULIB, "run", "out/repro.py"], tmp_path).stderr
    assert "kernel((2,), (32,)," in header and "at line 5, with nothing to order" in header
    racers = r"block \d+, thread \d+|thread \d+ of block \d+"
    assert set(re.findall(racers, header)) == set(re.findall(racers, given)) != set()


def test_a_race_between_warps_in_shared_memory_needs_one_block(tmp_path):
    text = """
    import gpulib
    SOURCE = '''__global__ void k(int* x) {
        volatile __shared__ int slots[32];
        slots[threadIdx.x % 32] = x[0] + threadIdx.x;
    }'''
    gpulib.Kernel(SOURCE, "k")(9, 64, (gpulib.zeros(1, "i4"),))
    """
    assert triage(script(tmp_path, text), tmp_path)["kind"] == "race"
    assert "kernel((1,), (64,)," in reproducer(tmp_path)


def test_a_reproducer_that_gives_only_the_symptom_says_so(tmp_path):
    text = """
    import cupy
    shares = cupy.zeros(4) / 0
    if not cupy.isfinite(shares).all():
        raise RuntimeError("no shares")
    """
    assert triage(script(tmp_path, text), tmp_path, GPULIB_BACKEND="cpu")["kind"] == "nan"
    shown, _, cause = (tmp_path / "out/repro.py").read_text().partition("not report the cause")
    assert "RuntimeError: no shares" in shown and "nan" not in shown and "nan in kernel" in cause
    report = (tmp_path / "out/report.md").read_text()
    assert "the program's own failure, and not for the `nan`" in report


@pytest.mark.parametrize("program", [["tools/fail.py"], ["tools.fail", "-m"]], ids=["file", "-m"])
def test_the_report_s_command_can_be_pasted(program, tmp_path):
    (tmp_path / "tools").mkdir()
    script(tmp_path, "import sys\nraise ValueError(sys.argv[1:])", "tools/fail.py")
    name, *options = *program, "--budget", "0", "--", "--title", "a b"
    triage(name, tmp_path, *options, GPULIB_BACKEND="cpu")
    command = re.search("```sh\n(.*)\n", (tmp_path / "out/report.md").read_text())[1]
    first, *words = shlex.split(command)
    assert first == "gpulib"
    assert "ValueError: ['--title', 'a b']" in run([*GPULIB, *words], tmp_path).stderr


@pytest.mark.parametrize("library", ["gpulib", "cupy"])
def test_the_script_keeps_the_chosen_gpu(library, tmp_path):
    """The kernel overruns only where it is compiled for a T4."""
    source = 'extern "C" __global__ void k(int* x) { x[__CUDA_ARCH__ == 750 ? 1 : 0] = 1; }'
    kernel = f"{library}.{'Kernel' if library == 'gpulib' else 'RawKernel'}({source!r}, 'k')"
    name = script(tmp_path, f"import {library}\n{kernel}((1,), (1,), ({library}.zeros(1, 'i4'),))")
    triage(name, tmp_path, "--gpu", "t4", "--budget", "0", GPULIB_BACKEND="cpu")
    command = [sys.executable] if library == "gpulib" else [*GPULIB, "run"]
    done = run([*command, "out/repro.py"], tmp_path, GPULIB_BACKEND="cpu")
    assert "illegal_address" in done.stderr and "A100" not in done.stderr


def test_an_array_of_pointers_needs_the_program(tmp_path):
    text = """
    import numpy as np, gpulib
    row = gpulib.zeros(4, "f4")
    rows = gpulib.asarray(np.array([row.ptr], "u8"))
    gpulib.Kernel("__global__ void k(float** rows) { rows[0][4] = 1; }", "k")(1, 1, (rows,))
    """
    fault = triage(script(tmp_path, text), tmp_path, "--budget", "0", GPULIB_BACKEND="cpu")
    assert "holds pointers" in str(fault["notes"]) and "run_script" in reproducer(tmp_path)


def test_both_reproducers_pass_each_kind_of_argument_as_it_was(tmp_path):
    text = """
    import cupy, numpy as np
    SOURCE = '''
    struct Part { char tag; int* at; double by[2]; };
    extern "C" __global__ void k(int* x, short* alias, float* none, long long raw, bool on,
                                 unsigned char byte, float2 pair, Part part) {
        bool is_same = (char*)alias == (char*)x + 4 && !none && raw == (long long)x && on;
        is_same &= byte == 200 && pair.y == -2.5f && part.tag == -3 && part.by[1] == 0.1;
        part.at[is_same ? 2 : 0] = 1;
    }'''
    x = cupy.zeros(4, "i4")
    PART = np.dtype([("tag", "i1"), ("at", "u8"), ("by", "f8", 2)], align=True)
    part = np.array((-3, x.data.ptr + 8, (0, 0.1)), PART)
    numbers = np.uint64(0), np.int64(x.data.ptr), True, np.uint8(200), np.complex64(1 - 2.5j)
    cupy.RawKernel(SOURCE, "k")((1,), (1,), (x, x.view("i2")[2:], *numbers, part))
    """
    fault = triage(script(tmp_path, text), tmp_path, "--budget", "0", GPULIB_BACKEND="cpu")
    assert fault["kind"] == "illegal_address" and "run_script" not in reproducer(tmp_path)
    assert "illegal_address" in run([*GPULIB, "run", "out/repro.py"], tmp_path).stderr


def test_aliasing_and_alignment_are_kept(tmp_path):
    source = "__global__ void k(float* a, float* b) { if (b - a == 5) *(float2*)b = {1, 2}; }"
    text = f"""
    import gpulib
    x = gpulib.zeros(64, "f4")
    gpulib.Kernel("{source}", "k")(1, 1, (x[8:], x[13:]))
    """
    assert triage(script(tmp_path, text), tmp_path)["kind"] == "misaligned_address"
    assert "(a[8:], a[13:])" in reproducer(tmp_path)
    assert "Captured data" not in (tmp_path / "out/report.md").read_text()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"format": 2}, "format 2.*Upgrade"),
        ({"format": 1, "data/x": np.array([print], object)}, "damaged"),
        ({"x": 1}, "not a capture"),
        ({"format": 1, "data/x": np.broadcast_to(np.uint8(0), 258 << 20)}, "256 MiB"),
    ],
)
def test_a_bad_capture_is_refused(members, message, tmp_path):
    np.savez_compressed(tmp_path / "capture.npz", **members)
    with pytest.raises(gpulib.GpulibError, match=message):
        gpulib.load_capture(tmp_path / "capture.npz")


def test_a_near_miss_stays_one_and_headers_come_along(tmp_path):
    (tmp_path / "include").mkdir()
    script(tmp_path, "#pragma once\nstruct Node { float x; int next; };", "include/node.h")
    text = """
    import os, numpy as np, gpulib
    SOURCE = '''#include "node.h"
    __global__ void transformer(Node* n) { n[threadIdx.x].x = n[n[threadIdx.x].next].x; }
    '''
    nodes = np.zeros(128, [("x", "f4"), ("next", "i4")])
    nodes["next"] = np.arange(65, 193)
    kernel = gpulib.Kernel(SOURCE, "transformer", ["-I", os.path.abspath("include")])
    kernel(1, 64, (gpulib.asarray(nodes.view("u1")),))
    """
    triage(script(tmp_path, text), tmp_path, CONDA_DEFAULT_ENV="transformer")
    shutil.rmtree(tmp_path / "include")
    assert str(tmp_path) not in reproducer(tmp_path)
    assert "void transformer(" in (tmp_path / "out/report.md").read_text()
    case = check("out/repro.ipynb", tmp_path, GPULIB_BACKEND="cpu")
    assert case["status"] == "passed"
    assert (tmp_path / case["executed"]).read_text().count("just past the end") >= 2


def test_a_stored_reproducer_of_a_program_still_runs(tmp_path):
    stored = Path(__file__).with_name("stored") / "format_1_program"
    assert check(stored / "repro.ipynb", tmp_path)["status"] == "passed"


def test_fault_json_is_strict_json_with_the_keys_of_format_1(done):
    def refuse(constant):
        raise ValueError(constant)

    fault = json.loads((done[0] / "out/fault.json").read_text(), parse_constant=refuse)
    stored = Path(__file__).with_name("stored") / "format_1_program/fault.json"
    assert fault["format"] == 1 and fault.keys() >= json.loads(stored.read_text()).keys()
    assert fault["python_stack"][-1] == fault["python_line"]


def test_no_secret_reaches_any_file(tmp_path):
    (tmp_path / ".env").write_text("SERVICE_KEY=from-the-dotenv\n")
    (tmp_path / "settings.json").write_text('{"password": "from-the-settings", "classes": 3}')
    text = """
    import json, os, sys
    from urllib.parse import urlparse
    API_KEY = "from-the-code"
    if os.path.exists(".env"):
        os.environ.update([open(".env").read().strip().split("=")])
    known = [urlparse(os.environ["DATABASE_URL"]).password, API_KEY]
    known.append(json.load(open("settings.json")))
    known += [os.environ.get(name) for name in ("SERVICE_KEY", "DB_PWD", "SHARE")]
    raise RuntimeError(f"refused:\\n{known!r} {sys.argv[1:]}")
    """
    environment = {
        "DATABASE_URL": "postgres://app:from-the-url@db/runs",
        "DB_PWD": "fromthepwd",
        "SHARE": "corp\\from-the-share",
    }
    arguments = "--", "--api-key", "fromthekeys"
    fault = triage(script(tmp_path, text), tmp_path, *arguments, **environment)
    assert fault["message"].count("<hidden>") == 7
    files = sorted((tmp_path / "out").iterdir())
    assert len(files) == 5
    for file in files:
        assert not re.search(rb"from-?the", file.read_bytes()), file.name
    assert "has not been seen to fail" not in (tmp_path / "out/report.md").read_text()


READS_FILES = """
import os
accounts = open("accounts.txt").read()
wide = open("wide.txt", "rb").read() if os.path.exists("wide.txt") else b""
classes = int(open("settings.ini", encoding="latin-1").read().split()[-1])
assert classes == 4 or {excuse}
"""


@pytest.mark.parametrize("is_verified", [True, False])
def test_only_the_files_that_are_needed_are_captured(is_verified, tmp_path):
    (tmp_path / "accounts.txt").write_text("no pattern knows from-the-accounts")
    (tmp_path / "wide.txt").write_text("nor from-the-wide-file", "utf-16")
    (tmp_path / "settings.ini").write_bytes(b"# caf\xe9\npwd = from-the-settings\nclasses = 3")
    # No capture holds a file that the program neither opens nor names.
    excuse = "False" if is_verified else "not any('.lock' in name for name in os.listdir())"
    (tmp_path / "main.lock").touch()
    triage(script(tmp_path, READS_FILES.format(excuse=excuse)), tmp_path)
    report = (tmp_path / "out/report.md").read_text()
    assert "cannot search them for secrets or mask what it found: `wide.txt`." in report
    for file in (tmp_path / "out").iterdir():
        assert b"from-the" not in file.read_bytes().replace(b"\0", b""), file.name
    if is_verified:
        assert list(gpulib.load_capture(tmp_path / "out/capture.npz")) == ["settings.ini"]
        assert "takes these files as given: `settings.ini`." in report
    else:
        assert not (tmp_path / "out/capture.npz").exists()
        assert "also read `accounts.txt`, `settings.ini`." in report


@pytest.mark.skipif(bool(confinement.gap()), reason="this system cannot confine a copy")
def test_no_copy_changes_a_file_elsewhere(tmp_path):
    work, log, database = tmp_path / "work", tmp_path / ".config/log", tmp_path / "runs.db"
    work.mkdir()
    log.parent.mkdir()
    text = f"""
    import os, sqlite3
    with open({str(log)!r}, "a") as file:
        print(os.getcwd(), file=file)
    runs = sqlite3.connect({str(database)!r}, isolation_level=None)
    runs.execute("create table if not exists runs (folder)")
    runs.execute("insert into runs values (?)", [os.getcwd()])
    1 / 0
    """
    triage(script(work, text), work)
    with closing(sqlite3.connect(database)) as runs:
        assert set(runs.execute("select folder from runs")) == {(str(work),)}
    assert set(log.read_text().split()) == {str(work)}
    assert "1 / 0" in reproducer(work) and "insert" not in reproducer(work)


@pytest.mark.parametrize("answer", ["raises", "CUDA_ERROR_NOT_SUPPORTED"])
def test_a_driver_that_cannot_tell_parameters_gives_no_capture(answer, monkeypatch):
    from cuda.bindings import driver

    def parameter_info(function, index):
        if answer == "raises":
            raise RuntimeError('Function "cuFuncGetParamInfo" not found')
        return getattr(driver.CUresult, answer), None, None

    monkeypatch.setattr(driver, "cuFuncGetParamInfo", parameter_info)
    assert packed_parameters(SimpleNamespace(function=1, params=[0])) is None
