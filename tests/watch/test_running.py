"""`gpulib run` and `pytest --gpulib`: verdicts, statuses and summaries."""

import os
import re
import signal
import subprocess

import pytest
from adapter_tools import python, run_pytest, run_tests
from notebook_tools import GPULIB, is_running, wait_for

KERNELS = '''
import cupy as cp

fill = cp.RawKernel(r"""
extern "C" __global__ void fill(float* x, float v) {
    x[threadIdx.x] = v / v;
}""", "fill")

def launch(threads, value=1):
    x = cp.empty(32, "float32")
    fill((1,), (threads,), (x, cp.float32(value)))
    return x
'''

TESTS = """
import multiprocessing, unittest
import cupy as cp, cupyx.jit, pytest
from kernels import launch

@cupyx.jit.rawkernel()
def unused(x):
    x[0] = 1

@pytest.fixture(scope="module")
def kept():
    return launch(32)

@pytest.fixture(scope="module")
def handle():
    return cp.cuda.Device().cublas_handle

def test_never_waits(kept):
    launch(33)

def test_runs_clean_afterwards(kept):
    assert launch(32).sum() == kept.sum() == 32

def test_swallows_the_fault():
    try:
        launch(33).get()
    except Exception:
        pass

def test_faults_in_a_child():
    child = multiprocessing.get_context("fork").Process(target=launch, args=(33,))
    child.start()
    child.join()

@pytest.mark.xfail(strict=True)
def test_known_bug():
    launch(33)

def test_jit():
    unused[1, 1](cp.ones(1))

def test_swallows_the_refusal():
    try:
        cp.cuda.Stream().begin_capture()
    except Exception:
        pass

@pytest.mark.parametrize("turn", [1, 2])
def test_refused_fixture(handle, turn):
    pass

def test_unwritten_tail():
    launch(30).get()

def test_nan_explains_a_failure():
    assert launch(32, 0).sum() == 32

class Case(unittest.TestCase):
    def test_texture(self):
        cp.cuda.texture.TextureObject()
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "kernels.py").write_text(KERNELS)
    (folder / "conftest.py").write_text("import cupy\nassert cupy.cuda.is_available()\n")
    (folder / "test_all.py").write_text(TESTS)
    (folder / "test_graphs.py").write_text("import cupy\ncupy.cuda.Graph()\n")
    return folder


@pytest.fixture(scope="module", params=[[], ["-p", "xdist.plugin", "-n1"]], ids=["plain", "xdist"])
def session(request, project):
    return run_pytest(project, project / "report.xml", "--gpulib", *request.param)


@pytest.mark.parametrize("test", ["never_waits", "swallows_the_fault", "faults_in_a_child"])
def test_the_guilty_test_fails(session, test):
    result = session.results[f"test_all::test_{test}"]
    assert result.outcome == "failure"
    assert result.text.startswith("illegal_address") and "\n  kernels.py:6 " in result.text


def test_the_others_are_not_harmed(session):
    assert session.results["test_all::test_runs_clean_afterwards"].outcome == "passed"
    assert "4 failed, 2 passed, 6 skipped, 1 xfailed" in session.output
    assert session.status == 1


@pytest.mark.parametrize(
    "test, name",
    [
        ("test_all::test_jit", "cupyx.jit.rawkernel"),
        ("test_all::test_swallows_the_refusal", "a CUDA graph"),
        ("test_all::test_refused_fixture[2]", "cublas_handle"),
        ("test_all.Case::test_texture", "cupy.cuda.texture.TextureObject"),
        ("test_graphs", "cupy.cuda.Graph"),
    ],
)
def test_a_refusal_skips_by_name(session, test, name):
    assert session.results[test].outcome == "skipped"
    assert name in session.results[test].text


def test_the_summary_says_what_was_checked(session):
    summary = session.output.partition("= gpulib =")[2]
    assert "8 launches were checked on the emulator, for illegal_address" in summary
    assert "own operations ran on the CPU, and were not checked" in summary
    assert "nothing wrote 2 of its 32 elements. The first is [30]" in summary
    assert "allocated at kernels.py:10" in summary


def test_a_nan_explains_a_failure(session):
    assert re.search(r"made a NaN, which may be why:\nnan in kernel `fill`", session.output)


def test_the_plug_in_does_nothing_unless_asked(tmp_path):
    check = "import sys\ndef test_it():\n    assert not {'gpulib', 'numpy'} & set(sys.modules)\n"
    (tmp_path / "test_it.py").write_text(check)
    session = run_pytest(tmp_path, tmp_path / "report.xml")
    assert session.status == 0 and "= gpulib =" not in session.output


def test_importing_gpulib_patches_nothing(tmp_path):
    check = "import sys; old = [*sys.meta_path]; import gpulib.adapters; print(old==sys.meta_path)"
    assert python(tmp_path, "-c", check).stdout == "True\n"


@pytest.fixture
def run(project, tmp_path):
    def run(body, *options, args=()):
        (tmp_path / "kernels.py").write_text(KERNELS)
        (tmp_path / "main.py").write_text(f"import sys\nfrom kernels import cp, launch\n{body}\n")
        program = ["-m", "main"] if "-m" in options else ["main.py"]
        others = [option for option in options if option != "-m"]
        return python(tmp_path, "-m", "gpulib", "run", *others, *program, "--", *args)

    return run


def test_the_program_keeps_its_arguments_output_and_status(run):
    result = run("print(launch(32).sum(), sys.argv[1:]); sys.exit(7)", "-m", args=["--nan", "a b"])
    assert (result.returncode, result.stdout) == (7, "32.0 ['--nan', 'a b']\n")
    assert "1 launch was checked" in result.stderr


def test_a_fault_in_a_spawned_process_gives_status_1(run):
    result = run("""
import multiprocessing
if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=launch, args=(33,)).start()""")
    assert result.returncode == 1
    assert "in kernel `fill`, block 0, thread 32\n  kernels.py:6 " in result.stderr


def test_faults_that_the_program_was_given_are_counted(run):
    result = run("""
import gpulib, kernels
assert gpulib.trace(kernels.fill, (1,), (9,), (cp.zeros(8, "f"), cp.float32(1))).fault
assert gpulib.isolate(launch, 33).fault
launch(32)""")
    assert result.returncode == 0, result.stderr
    assert "no kernel faulted outside isolate() and trace().\n  3 launches were" in result.stderr
    assert "2 faulted inside isolate() or trace()" in result.stderr


def test_the_program_ends_when_its_keeper_is_killed(run):
    """The output is read until the program has closed it, so a survivor's would be in it."""
    result = run("import os, time\nos.kill(os.getppid(), 9)\ntime.sleep(5)\nprint('alive')")
    assert (result.returncode, result.stdout) == (2, "")


def test_a_swallowed_refusal_gives_status_2(run):
    result = run("try: cp.cuda.Graph()\nexcept Exception: pass")
    assert result.returncode == 2
    assert "refused: main.py:3: cupy.cuda.Graph is not served" in result.stderr
    assert "No kernel was launched, so nothing was checked" in result.stderr


@pytest.mark.parametrize(
    "options, status, start", [([], 0, "gpulib: no"), (["--nan"], 1, "nan in")]
)
def test_a_nan_is_a_fault_on_request(run, options, status, start):
    result = run("launch(32, 0).get()", *options)
    assert result.returncode == status and result.stderr.startswith(start)


def test_allow_lets_the_program_finish_and_a_long_launch_shows_progress(run):
    result = run(
        """
import gpulib.watch.emulator
gpulib.watch.emulator.QUIET_SECONDS = 0
count = cp.RawKernel('extern "C" __global__ void count(int* n) { *n = blockIdx.x; }', "count")
count((100,), (1024,), (cp.zeros(1, "i"),))
cp.cuda.Device().synchronize()""",
        "--allow=race",
    )
    assert result.returncode == 0 and "warning: race in kernel `count`" in result.stderr
    assert re.search(r"`count` has run \d+ of its 100 blocks", result.stderr)


@pytest.mark.parametrize(
    "args, reason",
    [
        (["absent.py"], "absent.py does not exist"),
        (["-m", "absent.main"], "no module named absent.main"),
        (["--allow", "illegal_address", __file__], "It takes race"),
    ],
)
def test_a_wrong_call_is_explained(args, reason, tmp_path):
    result = python(tmp_path, "-m", "gpulib", "run", *args)
    assert result.returncode == 2 and reason in result.stderr


def test_a_script_runs_as_python_runs_it(run, tmp_path):
    body = """
print(sys.argv, __name__, __file__, __spec__, sys.path[0], sorted(globals()), sys.flags)
def fail():
    raise ValueError("mine")
fail()"""
    result = run(body)
    script = (tmp_path / "main.py").read_text()
    (tmp_path / "kernels.py").write_text("cp = launch = None")
    plain = python(tmp_path, "main.py")
    assert script == (tmp_path / "main.py").read_text() and result.stdout == plain.stdout
    assert result.stderr.startswith(plain.stderr) and result.returncode == 1


def test_an_order_is_a_seed_s(run):
    body = """
source = 'extern "C" __global__ void queue(int* n) { n[1 + atomicAdd(n, 1)] = blockIdx.x; }'
cp.RawKernel(source, "queue")((16,), (1,), (places := cp.zeros(17, "i"),))
print(places[1:].tolist())"""
    seeded = run(body, "--order", "3").stdout
    assert seeded == run(body, "--order", "3").stdout != f"{list(range(16))}\n"
    assert sorted(eval(seeded)) == list(range(16))


def test_a_syntax_error_is_python_s_own(run, tmp_path):
    result = run("await launch(")
    assert result.returncode == 1 and result.stderr.startswith(python(tmp_path, "main.py").stderr)


def test_a_child_that_faults_after_the_script_has_ended_counts(run):
    result = run("""
import subprocess
subprocess.Popen([sys.executable, "-c", "import kernels; kernels.launch(33)"])""")
    assert result.returncode == 1 and "in kernel `fill`" in result.stderr


def test_what_the_program_leaves_running_is_named_and_left_to_finish(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import gpulib.watch.keeper\ngpulib.watch.keeper.UNWIND_LIMIT = 0.2"
    )
    late = "until test -e go; do sleep 0.1; done; echo late >&2 && touch done"
    (tmp_path / "main.py").write_text(f"import os\nos.system('({late}) &')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with open(tmp_path / "log", "w") as log:
        subprocess.run([*GPULIB, "run", "main.py"], cwd=tmp_path, stderr=log, check=True)
    assert "what the program has left running: `sh`" in (tmp_path / "log").read_text()
    (tmp_path / "go").touch()
    wait_for((tmp_path / "done").exists)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_descendant_outlives_a_run_that_is_ended(number, tmp_path):
    (tmp_path / "main.py").write_text(
        "import subprocess, time\n"
        "child = subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
        "open('pid', 'w').write(f'{child.pid}\\n')\n"
        "time.sleep(600)"
    )
    (scratch := tmp_path / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen([*GPULIB, "run", "main.py"], cwd=tmp_path, env=environment) as process:
        pid = int(wait_for(lambda: "".join(file.read_text() for file in tmp_path.glob("pid"))))
        process.send_signal(number)
    wait_for(lambda: not is_running(pid) and not any(scratch.iterdir()), seconds=30)


def test_ctrl_c_at_a_terminal_reaches_the_program_once(tmp_path):
    pexpect = pytest.importorskip("pexpect")
    (tmp_path / "main.py").write_text(
        "import signal, sys, time\n"
        "got = []\n"
        "signal.signal(signal.SIGINT, lambda *_: got.append(1))\n"
        "print('got', input('ready? '), sys.stderr.isatty())\n"
        "while not got: time.sleep(0.05)\n"
        "time.sleep(1)\n"
        "print('interrupts:', len(got))"
    )
    terminal = pexpect.spawn(GPULIB[0], [*GPULIB[1:], "run", "main.py"], cwd=tmp_path, timeout=120)
    terminal.expect_exact("ready? ")
    terminal.sendline("yes")
    terminal.expect("got yes True")
    terminal.sendintr()
    terminal.expect("interrupts: 1")


def test_a_journal_that_cannot_be_written_is_no_clean_run(run):
    result = run("""
import os, resource
if os.fork() == 0:  # to this process, the disk is full
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    launch(33)
    os._exit(0)
os.wait()""")
    assert result.returncode == 2 and "no kernel faulted" not in result.stderr
    assert "journal could not be written" in result.stderr


def test_a_child_that_is_killed_in_a_launch_is_no_clean_run(run):
    result = run("""
import os
from gpulib.runtime.launch import LaunchHook, hooked
class Killer(LaunchHook):
    def before(self, launch):
        os.kill(os.getpid(), 9)
if os.fork() == 0:
    with hooked(Killer()):
        launch(33)
os.wait()""")
    assert "no kernel faulted in the part that was watched" in result.stderr


REFUSALS = """
import contextlib, unittest
import cupy as cp, pytest
from kernels import launch

def refused():
    cp.cuda.Stream().begin_capture()

def test_caught_and_then_wrong():
    with contextlib.suppress(Exception):
        refused()
    assert launch(32).sum() == 0

def test_in_finally():
    try:
        raise ValueError("the real failure")
    finally:
        refused()

def test_as_a_fallback():
    try:
        import no_such_module
    except ImportError:
        refused()

def test_wrapped():
    try:
        refused()
    except Exception as error:
        raise RuntimeError("no graph") from error

def test_in_a_subtest(subtests):
    with subtests.test():
        refused()
    with subtests.test():
        launch(32)

class Case(unittest.TestCase):
    def test_in_a_subtest(self):
        with self.subTest():
            refused()

def racing():
    source = 'extern "C" __global__ void count(int* n) { *n = blockIdx.x; }'
    cp.RawKernel(source, "count")((2,), (1,), (cp.zeros(1, "i"),))

@pytest.mark.gpulib(allow=["race:cou*"])
def test_marked():
    racing()

def test_unmarked():
    racing()

@pytest.mark.gpulib(nan=True)
def test_marked_for_nan():
    launch(32, 0)

@pytest.mark.gpulib(alow=["race"])
def test_misspelt():
    pass
"""


def test_a_refusal_skips_only_what_it_spoils_and_a_marker_holds_for_one_test(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    results = run_tests(tmp_path, REFUSALS).results
    outcomes = {name.removeprefix("test_it"): each.outcome for name, each in results.items()}
    assert outcomes == {
        "::test_caught_and_then_wrong": "failure",
        "::test_in_finally": "failure",
        "::test_as_a_fallback": "skipped",
        "::test_wrapped": "skipped",
        "::test_in_a_subtest": "skipped",
        ".Case::test_in_a_subtest": "skipped",
        "::test_marked": "passed",
        "::test_unmarked": "failure",
        "::test_marked_for_nan": "failure",
        "::test_misspelt": "error",
    }
    assert "the real failure" in results["test_it::test_in_finally"].text


@pytest.mark.parametrize("options", [[], ["-p", "xdist.plugin", "-n1"]], ids=["plain", "xdist"])
def test_a_fault_at_the_session_s_end_fails_it_and_a_setting_allows(options, tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "pytest.ini").write_text("[pytest]\ngpulib_allow = race:count")
    (tmp_path / "test_it.py").write_text(REFUSALS)
    (tmp_path / "conftest.py").write_text(
        "import kernels\ndef pytest_sessionfinish(session):\n"
        "    if session.items: kernels.launch(33)"
    )
    session = run_pytest(tmp_path, tmp_path / "report.xml", "--gpulib", "-kunmarked", *options)
    assert session.status == 1 and "1 passed" in session.output
    assert "a kernel faulted outside any test" in session.output
