"""What `gpulib triage` takes, how it ends, and what it leaves alone."""

import json
import os
import signal
import subprocess

import pytest
from notebook_tools import GPULIB, is_running, run, wait_for, write_notebook
from triage_tools import PROGRAMS, check, reproducer, script, triage

import gpulib

POKE = 'gpulib.Kernel("__global__ void poke(int* x) { *x = 1; }", "poke")(1, 1, (None,))'

# One of gpulib's own kernels is at fault, so the reproducer is the program.
BAD_LABEL = """
import sys
from pathlib import Path

import gpulib
from helper import classes, unused

for _ in range(3):
    noise = gpulib.ones(4, "f4") * unused()
Path(sys.argv[1]).write_text(Path(sys.argv[1]).read_text() + "ran ")
labels = gpulib.asarray([int(word) for word in Path("labels.txt").read_text().split()])
print("encoding")
rows = gpulib.nn.one_hot(labels, classes())
print(rows.get())
"""
HELPER = "def classes():\n    return 3\n\n\ndef unused():\n    return 2\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("missing.py", None, "does not exist"),
        ("broken.py", b"def f(:\n", "not valid Python"),
        ("picture.py", b"\x89PNG\r\n\x1a\n\xff", "neither a Python script nor a notebook"),
        ("broken.ipynb", b"{", "JSON is broken"),
    ],
)
def test_a_wrong_call_writes_nothing(name, content, message, tmp_path):
    if content:
        (tmp_path / name).write_bytes(content)
    done = run([*GPULIB, "triage", name], tmp_path)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "triage").exists()


def test_earlier_output_is_not_overwritten(tmp_path):
    command = [*GPULIB, "triage", script(tmp_path, "pass")]
    assert [run(command, tmp_path).returncode for _ in range(2)] == [0, 0]
    assert (tmp_path / "triage-2/fault.json").exists()
    (tmp_path / "triage/report.md").write_text("mine")
    refused = run([*command, "--out", "triage"], tmp_path)
    assert refused.returncode == 2 and "already holds" in refused.stderr
    assert (tmp_path / "triage/report.md").read_text() == "mine"


def test_a_script_as_windows_saves_it(tmp_path):
    text = f"# café\nimport gpulib\n\n{POKE}\n".replace("\n", "\r\n")
    (tmp_path / "my bug.py").write_bytes(text.encode("utf-8-sig"))
    line = triage("my bug.py", tmp_path, "--budget", "0")["python_line"]
    assert line == {"file": "my bug.py", "number": 4, "text": POKE}


def test_a_notebook_is_blamed_by_cell(tmp_path):
    cells = "%matplotlib inline\nimport gpulib", f"%%time\n{POKE}", "gpulib.synchronize()"
    fault = triage(write_notebook(tmp_path / "bug.ipynb", *cells), tmp_path, "--budget", "0")
    assert fault["python_line"] == {"file": "cell 2", "number": 2, "text": POKE}
    assert fault["surfaced_at"]["file"] == "cell 3"


def test_the_script_of_a_notebook_with_magics_fails_as_it_does(tmp_path):
    cells = "%env SIZE=4\n!echo $SIZE > size.txt", "assert open('size.txt').read() == '5', 'mine'"
    triage(write_notebook(tmp_path / "bug.ipynb", *cells), tmp_path, "--budget", "0")
    done = run([*GPULIB, "run", "out/repro.py"], tmp_path)
    assert done.returncode == 1 and "AssertionError: mine" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("statement", "kind"),
    [("1 / 0", "exception"), ("os.abort()", "crash"), ("time.sleep(600)", "timeout")],
)
def test_faults_of_the_host(statement, kind, tmp_path):
    name = script(tmp_path, f"import os, time\nspare = 1\n{statement}")
    fault = triage(name, tmp_path, "--timeout", "5")
    assert (fault["kind"], fault["python_line"]["number"]) == (kind, 3)
    assert ("spare" in reproducer(tmp_path)) == (kind == "timeout")


def test_a_program_is_cut_down_and_harms_no_file(tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    script(work, HELPER, "helper.py")
    script(work, "0 1 7 2", "labels.txt")
    log = tmp_path / script(tmp_path, "", "log.txt")

    fault = triage(script(work, BAD_LABEL), work, "--", log)

    assert (fault["kind"], fault["python_line"]["number"]) == ("device_assert", 12)
    assert log.read_text() == "ran "
    code = reproducer(work)
    assert "one_hot" in code and not [w for w in ("unused", "noise", "encoding") if w in code]
    (work / "out").rename(tmp_path / "moved")
    assert check("moved/repro.ipynb", tmp_path)["status"] == "passed"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_best_so_far(number, tmp_path):
    """The program fails where it lies, and its copy then waits to be interrupted."""
    text = f"""
    import os, time, gpulib
    open("private.txt").read()
    if os.getcwd() != {str(tmp_path)!r}:
        open("pid", "x").write(str(os.getpid()))
        time.sleep(600)
    gpulib.nn.one_hot(gpulib.asarray([7]), 3).get()
    """
    command, copies = [*GPULIB, "triage", script(tmp_path, text)], tmp_path / "copies"
    copies.mkdir()
    script(tmp_path, "not known to be needed", "private.txt")
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TMPDIR": copies}) as process:
        pid = int(wait_for(lambda: "".join(file.read_text() for file in copies.glob("*/*/pid"))))
        process.send_signal(number)
        assert process.wait(60) == 1
    fault = json.loads((tmp_path / "triage/fault.json").read_text())
    assert fault["kind"] == "device_assert" and "interrupted" in fault["notes"][-1]
    assert (tmp_path / "triage/repro.ipynb").exists()
    assert not (tmp_path / "triage/capture.npz").exists()
    wait_for(lambda: not is_running(pid), seconds=10)


def test_without_a_gpu_a_cupy_program_is_not_called_faulty(tmp_path):
    pytest.importorskip("cupy")
    command = [*GPULIB, "triage", PROGRAMS / "cupy_clean.py"]
    done = run(command, tmp_path, CUDA_VISIBLE_DEVICES="", GPULIB_BACKEND="auto")
    assert done.returncode == 0, done.stdout + done.stderr


def test_what_the_emulator_does_not_serve_is_refused_and_no_fault(tmp_path):
    command = [*GPULIB, "triage", PROGRAMS / "cupy_graph_clean.py"]
    done = run(command, tmp_path, GPULIB_BACKEND="cpu")
    assert done.returncode == 2 and "is not served" in done.stderr


def test_run_script_keeps_to_its_folder():
    with pytest.raises(ValueError, match="leads out"):
        gpulib.run_script({"main.py": "", "../elsewhere.py": ""})


@pytest.mark.parametrize("needed", [False, True])
def test_a_secret_argument_is_masked_unless_the_fault_needs_it(needed, tmp_path):
    text = f"import sys\n1 / (len(sys.argv[1]) {'- 14' if needed else '* 0'})"
    triage(script(tmp_path, text), tmp_path, "--", "a-secret-value", TOKEN="a-secret-value")
    report = (tmp_path / "out/report.md").read_text()
    assert "a-secret-value" not in report
    assert ("a-secret-value" in reproducer(tmp_path)) == ("unmasked" in report) == needed


def test_a_fault_that_the_program_isolates_is_mentioned(tmp_path):
    name = script(tmp_path, f"import gpulib\ngpulib.isolate(lambda: {POKE})")
    assert "illegal_address in isolation" in triage(name, tmp_path, status=0)["notes"][-1]
