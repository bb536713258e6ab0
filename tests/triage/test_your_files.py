"""After triage, the user's files are as one plain run of the program would have left them."""

import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from notebook_tools import GPULIB, wait_for
from triage_tools import check, investigate, said, script, triage

import gpulib
from gpulib.triage.causes import explain
from gpulib.triage.reading import read_program
from gpulib.triage.runs import Runs
from gpulib.triage.shrink.reduction import Reduction
from gpulib.watch import confinement
from gpulib.watch.options import RunOptions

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
    ("statement", "kind"),
    [
        ("poke(1, 1, (x, 2**36)); x.get()", "illegal_address"),
        ("poke(1, 1, (x, 0)); assert x.get()[0] == 2", "exception"),
        ("time.sleep(600)", "timeout"),
    ],
)
def test_a_program_unwinds_after_its_fault(statement, kind, tmp_path):
    name = script(tmp_path, KEEPS_FILES.format(statement=statement))
    assert investigate(name, timeout=8 if kind == "timeout" else 300).fault.kind == kind
    assert whole_runs(tmp_path) == 1 and (tmp_path / "with.txt").read_text() == "header\n"


def test_what_comes_after_a_fault_that_nothing_waits_for_still_runs(tmp_path):
    name = script(tmp_path, KEEPS_FILES.format(statement="poke(1, 1, (x, 2**36))"))
    assert investigate(name).fault.kind == "illegal_address"
    assert (tmp_path / "with.txt").read_text() == "header\nfooter\n" and whole_runs(tmp_path) == 1


@pytest.mark.gpu
def test_a_fault_that_only_guarded_memory_shows_spoils_no_result(tmp_path):
    name = script(tmp_path, KEEPS_FILES.format(statement="poke(1, 1, (x, 4)); x.get()"))
    assert investigate(name).fault.kind == "illegal_address"
    assert (tmp_path / "with.txt").read_text() == "header\nfooter\n" and whole_runs(tmp_path) == 1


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
def test_a_fault_that_only_triage_finds_stops_no_run_of_the_user_s(body, kind, tmp_path):
    (tmp_path / "history.json").write_text("[7, 8]")
    (tmp_path / "count").write_text("?2")
    assert investigate(script(tmp_path, KEEPS_A_HISTORY.format(body=body))).fault.kind == kind
    history = json.loads((tmp_path / "history.json").read_text())
    assert history[:-1] == [7, 8] and (tmp_path / "count").read_text() == "?3"
    assert not (tmp_path / "lock").exists()


EFFECTS = {
    "rewrite": "text = open('state.txt').read(); open('state.txt', 'w').write(text + 'x')",
    "append": "open('logs/log.txt', 'a').write('ran')",
    "rename": "[os.replace(f'ckpt{n}', f'ckpt{n + 1}') for n in (1, 0) if "
    "os.path.exists(f'ckpt{n}')]",
    "delete": "[os.remove(f'inbox/{name}') for name in sorted(os.listdir('inbox'))[:1]]",
    "sqlite": "sqlite3.connect('runs.db', isolation_level=None).execute('insert into r select 1')",
    "outside": "open(os.path.join(os.environ['ELSE'] + 'where', 'all.txt'), 'a').write('ran')",
    "outside, in C": "os.system('cd ${ELSE}where; mkdir $(ls | wc -l)')",
    "child": "subprocess.run('echo ran >> logs/shell.txt; chmod +x state.txt', shell=True)",
}
FAULTS = {
    "illegal_address": "launch('x[1ll << 36] = 1').get()",
    "nan": "assert np.isfinite(launch('x[0] /= x[1]').get()).all()",
    "race": "launch('x[0] += threadIdx.x', 2).get()",
    "device_assert": "gpulib.nn.one_hot(gpulib.asarray([7]), 3).get()",
    "exception": "assert launch('x[0] = 1').get()[0] == 2",
    "crash": "os.abort()",
}
AROUND = """
import os, sqlite3, subprocess, time
import numpy as np
import gpulib
def launch(body, threads=1):
    x = gpulib.zeros(4, "f4")
    gpulib.Kernel("__global__ void k(float* x) { %s; }" % body, "k")(1, threads, (x,))
    return x
"""
SIGNALS = (None, signal.SIGINT, signal.SIGHUP, signal.SIGKILL)


def lay_out(top, text):
    for name in ("work/logs", "work/inbox", "elsewhere"):
        (top / name).mkdir(parents=True)
    for name in (
        "state.txt",
        "logs/log.txt",
        "ckpt0",
        "inbox/a",
        "inbox/b",
        "../elsewhere/all.txt",
    ):
        (top / "work" / name).write_text(name)
    with closing(sqlite3.connect(top / "work/runs.db")) as database:
        database.executescript("create table r (x)")
    (top / "work/main.py").write_text(text)
    return {"cwd": top / "work", "env": os.environ | {"ELSE": str(top / "else")}}


def files_in(top):
    paths = [path for path in top.rglob("*") if "__pycache__" not in path.parts]
    return {
        path.relative_to(top): (path.stat().st_mode, path.is_file() and path.read_bytes())
        for path in paths
    }


@pytest.mark.skipif(bool(confinement.gap()), reason="this system cannot confine a copy")
@pytest.mark.parametrize("seed", range(12))
def test_the_files_are_as_after_one_plain_run(seed, tmp_path):
    """The fault comes among random side effects, with a file open. Triage may get a signal."""
    chance = random.Random(seed)
    kind, number = list(FAULTS)[seed % len(FAULTS)], SIGNALS[seed // 2 % len(SIGNALS)]
    before, after = (chance.sample(list(EFFECTS.values()), count) for count in (5, 3))
    lines = [
        AROUND,
        "result = open('result.txt', 'w', buffering=1)",
        *before,
        FAULTS[kind],
        *after,
        "result.write('whole')",
    ]
    if number:  # a copy waits for the signal, with `result` still empty
        waiting = f"if not os.getcwd().startswith({str(tmp_path)!r} + '/by'):"
        lines.insert(2, f"{waiting} open('waiting', 'w'); time.sleep(600)")
    text = "\n".join(lines)
    subprocess.run([sys.executable, "main.py"], **lay_out(tmp_path / "by_python", text))
    options, scratch = lay_out(tmp_path / "by_triage", text), tmp_path / "tmp"
    scratch.mkdir()
    options["env"]["TMPDIR"] = str(scratch)

    command = [*GPULIB, "triage", "main.py", "--out", tmp_path / "out", "--budget", "1"]
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        if number:
            wait_for(lambda: process.poll() or any("waiting" in f for *_, f in os.walk(scratch)))
            assert process.poll() is None
            os.killpg(process.pid, number)

    wait_for(lambda: not any(scratch.iterdir()), seconds=30)
    assert files_in(tmp_path / "by_triage") == files_in(tmp_path / "by_python")
    if number:
        return
    # On a GPU it takes a copy to find a NaN, and a copy ends where Python writes outside.
    if kind == "nan" and EFFECTS["outside"] in before and gpulib.backend_name() == "cuda":
        kind = "exception"
        assert "failed in another way" in (tmp_path / "out/report.md").read_text()
    assert json.loads((tmp_path / "out/fault.json").read_text())["kind"] == kind


WRITES_ELSEWHERE = """
import os
import gpulib
with open(os.environ["LOG"][::-1], "a") as log:
    log.write("ran ")
x = gpulib.zeros(4, "f4")
gpulib.Kernel("__global__ void poke(float* x) { x[1ll << 36] = 1; }", "poke")(1, 1, (x,))
"""


@pytest.mark.parametrize(("options", "runs"), [([], 1), (["--rerun-in-place"], 2)])
def test_a_program_that_cannot_be_confined(options, runs, tmp_path, tmp_path_factory):
    """Its first run alone gives the verdict, and on the emulator the launch too."""
    log = tmp_path_factory.mktemp("logs") / "log"
    fault = triage(script(tmp_path, WRITES_ELSEWHERE), tmp_path, *options, LOG=str(log)[::-1])
    assert fault["kernel"] == "poke" and log.read_text() == "ran " * runs
    assert check("out/repro.ipynb", tmp_path)["status"] == "passed"


def test_a_library_that_is_imported_once_for_all_copies_finds_their_cache(tmp_path, monkeypatch):
    script(tmp_path, "import os\nCACHE = os.environ.get('CUPY_CACHE_DIR', '.')", "library.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    text = "import os, library\nos.makedirs(f'{library.CACHE}/kernels')"
    with Runs(RunOptions(read_program(script(tmp_path, text), []), "cpu"), "end", 9, print) as runs:
        runs.start()
        monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "cache"))
        assert runs.copy("any", "to try", preload=("library",)).fault is None


def test_no_copy_is_run_where_none_can_be_confined(tmp_path, monkeypatch):
    monkeypatch.setattr(confinement, "gap", lambda: "Landlock")
    options = RunOptions(read_program(script(tmp_path, "1 / 0"), []), "cpu")
    with Runs(options, "end", 9, print) as runs:
        runs.start()
        assert runs.copy("any", "to try") is None
        reduction = Reduction(runs, finding := explain(runs))
        reduction.run(on_progress=print)
    assert "lacks Landlock" in said(finding) and "--rerun-in-place" in said(finding)
    assert "has not been seen to fail" in reduction.reproducer.notes[0]


def test_a_copy_starts_as_the_first_run_did_and_reads_data_where_it_lies(tmp_path):
    work, results = tmp_path / "project/scripts", tmp_path / "results"
    for folder in (work, results, tmp_path / "project/data"):
        folder.mkdir(parents=True)
    (tmp_path / "project/data/large.bin").write_bytes(b"data")
    script(work, f"HERE = {str(work)!r}", "settings.py")
    text = """
    import os, pathlib, sqlite3, sys
    import settings
    os.mkdir("made")
    sqlite3.connect("new.db").executescript("create table once (x)")
    for folder in (settings.HERE, pathlib.Path(__file__).resolve().parent, sys.argv[1], "../data"):
        open(f"{folder}/{len(os.listdir(folder))}.txt", "x")
    raise ValueError(os.path.realpath("../data/large.bin")[::-1])
    """
    os.chdir(work)
    options = RunOptions(read_program(script(work, text), [str(results)]), "cpu")
    with Runs(options, "end", 9, print) as runs:
        runs.start()
        files = files_in(tmp_path)
        copy = runs.copy("any", "to try")
    assert copy.fault == runs.first.fault and files_in(tmp_path) == files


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
    assert fault["kind"] == "illegal_address"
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
