"""After triage, the user's files are as plain runs of the program would have left them."""

import json
import os
import signal
import subprocess
import sys

import pytest
from notebook_tools import GPULIB, wait_for
from triage_tools import check, investigate, said, script, triage

import gpulib
from gpulib.triage import backup

# Each file but the last is appended to once in a run, from somewhere that a hard exit would skip.
KEEPS_FILES = """
import atexit, os, sys, threading, time
import gpulib

def note(name):
    with open(name, "a") as file:
        file.write("ran\\n")

atexit.register(note, "atexit.txt")
never_closed = open("never_closed.txt", "a")
never_closed.write("ran\\n")
x = gpulib.zeros(4, "f4")
poke = gpulib.Kernel("__global__ void poke(float* x, long long at) {{ x[at] = 1; }}", "poke")
try:
    with open("with.txt", "w") as results:
        results.write("header\\n")
        {statement}
        results.write("footer\\n")
finally:
    note("finally.txt")
"""
APPENDED = ("atexit.txt", "never_closed.txt", "finally.txt")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def whole_runs(folder):
    """How many runs the files show, if they all agree."""
    (text,) = {(folder / name).read_text() for name in APPENDED}
    return text.count("ran\n")


@pytest.mark.parametrize(
    ("statement", "kind", "runs"),
    [
        ("poke(1, 1, (x, 2**36)); x.get()", "illegal_address", 2),
        ("poke(1, 1, (x, 0)); assert x.get()[0] == 2", "exception", 2),
        ("time.sleep(600)", "timeout", 1),
    ],
)
def test_a_program_unwinds_after_its_fault(statement, kind, runs, tmp_path):
    name = script(tmp_path, KEEPS_FILES.format(statement=statement))
    assert investigate(name, timeout=8 if kind == "timeout" else 300).fault.kind == kind
    assert whole_runs(tmp_path) == runs and (tmp_path / "with.txt").read_text() == "header\n"


def test_what_comes_after_a_fault_that_nothing_waits_for_still_runs(tmp_path):
    name = script(tmp_path, KEEPS_FILES.format(statement="poke(1, 1, (x, 2**36))"))
    assert investigate(name).fault.kind == "illegal_address"
    assert (tmp_path / "with.txt").read_text() == "header\nfooter\n" and whole_runs(tmp_path)


@pytest.mark.gpu
def test_a_fault_that_only_guarded_memory_shows_spoils_no_result(tmp_path):
    name = script(tmp_path, KEEPS_FILES.format(statement="poke(1, 1, (x, 4)); x.get()"))
    assert investigate(name).fault.kind == "illegal_address"
    assert (tmp_path / "with.txt").read_text() == "header\nfooter\n" and whole_runs(tmp_path)


KEEPS_A_HISTORY = """
import json, os
import gpulib
history = json.load(open("history.json"))
os.mkdir("lock")
open("lock/owner", "x").close()
with open("history.json", "w") as file, open("count", "r+") as count:
    count.write("?")
    count.flush()
    x = gpulib.zeros(4, "f4")
    gpulib.Kernel("__global__ void step(float* x) {{ {body}; }}", "step")(1, 1, (x,))
    history.append(float(x.get()[0]))
    json.dump(history, file)
    count.write(str(len(history)))
os.remove("lock/owner")
os.rmdir("lock")
assert history[-1] == 1
"""


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("x[0] /= x[1]", "nan"),
        pytest.param("x[4] = 1", "illegal_address", marks=pytest.mark.gpu),
    ],
)
def test_a_run_that_only_triage_stops_is_undone(body, kind, tmp_path):
    (tmp_path / "history.json").write_text("[7, 8]")
    (tmp_path / "count").write_text("?2")
    assert investigate(script(tmp_path, KEEPS_A_HISTORY.format(body=body))).fault.kind == kind
    history = json.loads((tmp_path / "history.json").read_text())
    assert history[:2] == [7, 8] and (tmp_path / "count").read_text() == f"?{len(history)}"
    assert not (tmp_path / "lock").exists()


def test_a_later_run_that_is_interrupted_is_undone(tmp_path):
    text = """
    import os, time
    with open("result.txt", "w") as file:
        if os.path.exists("first"):
            open("second", "a").close()
            time.sleep(600)
        file.write("whole")
    open("first", "w").close()
    assert False
    """
    with subprocess.Popen([*GPULIB, "triage", script(tmp_path, text)]) as process:
        wait_for((tmp_path / "second").exists)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 1
    assert (tmp_path / "result.txt").read_text() == "whole"


def test_a_backup_takes_the_newest_files_that_fit_and_leaves_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(backup, "LIMIT", 10)
    old, large, new = paths = [tmp_path / name for name in ("old", "large", "new")]
    for age, (path, size) in enumerate(zip(paths, (6, 11, 6), strict=True)):
        path.write_text("a" * size)
        os.utime(path, (age, age))
    with backup.Backup(paths) as saved:
        old.write_text("b"), large.write_text("b"), new.unlink()
        saved.put_back()
    assert [path.read_text() for path in paths] == ["b", "b", "aaaaaa"]


def test_work_that_a_later_run_skips_is_not_called_checked(tmp_path):
    text = """
    import os
    import gpulib, numpy as np
    if not os.path.exists("y.npy"):
        x = gpulib.zeros(4, "f4")
        np.save("y.npy", (x / x).get())
    assert np.isfinite(np.load("y.npy")).all()
    """
    assert "y.npy`, which the first one wrote" in said(investigate(script(tmp_path, text)))


@pytest.mark.parametrize(
    "making",
    [
        "_, name = tempfile.mkstemp(dir='.')",
        "open('part', 'w').close(); os.replace('part', name)",
        "os.system(f'echo 1 > {name}')",  # unseen, as a C library's writing is
    ],
)
def test_a_file_that_each_run_makes_anew_is_no_skipped_work(making, tmp_path):
    text = f"""
    import os, tempfile
    import gpulib
    gpulib.zeros(4, "f4") + 1
    name = "result"
    {making}
    assert open(name).read() == "2"
    """
    finding = investigate(script(tmp_path, text))
    assert finding.fault.kind == "exception" and "A later run read" not in said(finding)


CHANGES_ITS_FOLDER = """
import os
import gpulib
import numpy as np
{statement}
x, at = gpulib.zeros(4, "f4"), int(open("at.txt").read())
open("results/done", "w").close()
poke = gpulib.Kernel("__global__ void poke(float* x, long long at) {{ x[at] = 1; }}", "poke")
poke(1, 1, (x, np.int64(at)))
x.get()
"""
RESUMES = """
os.makedirs("results", exist_ok=True)
if os.path.exists("results/done") and open("results/done").read() == "":
    raise SystemExit
"""


@pytest.mark.parametrize("statement", ["os.mkdir('results')", RESUMES], ids=["folder", "resumes"])
def test_a_reproducer_starts_from_what_the_first_run_found(statement, tmp_path):
    (tmp_path / "at.txt").write_text(str(2**36))
    name = script(tmp_path, CHANGES_ITS_FOLDER.format(statement=statement))
    fault = triage(name, tmp_path)
    assert "among good values" not in str(fault["notes"])
    assert fault["kind"] == "illegal_address" and "the first run changed" in str(fault["notes"])
    assert "It lacks" not in (tmp_path / "out/report.md").read_text()
    assert check("out/repro.ipynb", tmp_path)["status"] == "passed"


def test_only_the_files_that_were_there_before_are_captured(tmp_path):
    for name in ("read.txt", "appended.txt", "replaced.txt", "from_the_future.txt"):
        (tmp_path / name).write_text("old")
    os.utime("from_the_future.txt", (2**33, 2**33))
    text = """
    import glob, os
    for name, mode in ("appended", "a"), ("replaced", "w"), ("new", "a"):
        with open(f"{name}.txt", mode) as file:
            file.write("new")
    os.system("test -e by_a_shell.txt || echo new > by_a_shell.txt")
    assert not [open(name).read() for name in glob.glob("*.txt")]
    """
    triage(script(tmp_path, text), tmp_path, "--budget", "0")
    captured = gpulib.load_capture("out/capture.npz")
    assert sorted(captured) == ["appended.txt", "from_the_future.txt", "read.txt"]


SAVES_ITS_RESULT = """
import os
name = os.path.join(os.environ["RESULTS"], "total.txt")
if not os.path.exists(name):
    with open(name, "w") as file:
        file.write(str(2 + 3))
assert open(name).read() == "6"
"""


def test_a_result_from_before_triage_gets_a_note(tmp_path):
    (tmp_path / "total.txt").write_text("5")
    triage(script(tmp_path, SAVES_ITS_RESULT), tmp_path, "--budget", "0", RESULTS=".")
    assert "takes these files as given: `total.txt`" in (tmp_path / "out/report.md").read_text()


def test_a_result_that_a_copy_still_finds_gets_a_note(tmp_path, tmp_path_factory):
    elsewhere = str(tmp_path_factory.mktemp("results"))
    triage(script(tmp_path, SAVES_ITS_RESULT), tmp_path, RESULTS=elsewhere)
    report = (tmp_path / "out/report.md").read_text()
    assert "total.txt`, which the program wrote in its first run" in report and "2 + 3" in report


def test_a_program_that_is_stuck_in_c_has_its_files_flushed(tmp_path):
    text = """
    import ctypes
    log = open("log.txt", "w")
    log.write("started")
    lock, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
    libc.pthread_mutex_lock(lock), libc.pthread_mutex_lock(lock)
    """
    assert investigate(script(tmp_path, text), timeout=2).fault.kind == "timeout"
    assert (tmp_path / "log.txt").read_text() == "started"


def test_the_program_s_own_exception_hook_runs(tmp_path):
    text = (
        "import sys\nsys.excepthook = lambda kind, *_: open('log', 'w').write(kind.__name__)\n1/0"
    )
    assert investigate(script(tmp_path, text)).fault.kind == "exception"
    assert (tmp_path / "log").read_text() == "ZeroDivisionError"


def test_an_interrupt_reaches_the_program_as_ctrl_c_would(tmp_path):
    text = KEEPS_FILES.format(statement="note('started'); time.sleep(600)")
    with subprocess.Popen([*GPULIB, "triage", script(tmp_path, text)]) as process:
        wait_for((tmp_path / "started").exists)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert whole_runs(tmp_path) == 1 and (tmp_path / "with.txt").read_text() == "header\n"


READS_INPUT = """
import sys
import gpulib
labels = [int(word) for word in sys.stdin.read().split()]
gpulib.nn.one_hot(gpulib.asarray(labels or [0]), 3).get()
"""


@pytest.mark.parametrize("source", ["pipe", "file"])
def test_standard_input_is_given_to_each_run(source, tmp_path):
    data = b"0 1 " * 3000 + b"7"
    (tmp_path / "labels").write_bytes(data)
    command = [*GPULIB, "triage", script(tmp_path, READS_INPUT), "--budget", "0"]
    with open("labels", "rb") as file:
        given = {"input": data} if source == "pipe" else {"stdin": file}
        done = subprocess.run(command, capture_output=True, **given)
    assert done.returncode == 1 and b"device_assert" in done.stdout
    assert b"chance" not in done.stdout and b"not been seen to fail" not in done.stdout


def test_input_that_the_program_does_not_read_is_left_for_the_next(tmp_path):
    read_end, write_end = os.pipe()
    os.write(write_end, b"for the next command")
    subprocess.run([*GPULIB, "triage", script(tmp_path, "pass")], stdin=read_end, check=True)
    os.close(write_end)
    assert os.read(read_end, 100) == b"for the next command"


def test_run_script_takes_standard_input():
    files = {"main.py": READS_INPUT}
    assert gpulib.run_script(files, stdin="7").fault.kind == "device_assert"


def test_the_usual_sitecustomize_still_runs_in_a_child(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    script(tmp_path / "site", "import sys\nsys.customised = True", "sitecustomize.py")
    paths = [str(tmp_path / "site"), *sys.path]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    text = """
    import subprocess, sys
    subprocess.run([sys.executable, "-c", "import sys; sys.customised"], check=True)
    """
    finding = investigate(script(tmp_path, text))
    assert finding.fault is None and "did not watch" not in said(finding)
