"""Whatever happens to a worker, its parent lives on and no process is left."""

import ctypes
import importlib.util
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

import gpulib
from gpulib.isolation import pool


def gone(pid):
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.02)
    return False


def test_a_value_and_the_output_come_back(capsys):
    def program(a, b):
        print("naïve")
        os.write(2, b"from C\n")
        return a + b

    outcome = gpulib.isolate(program, 1, 2)
    assert (outcome.value, outcome.fault) == (3, None)
    assert capsys.readouterr() == ("naïve\n", "from C\n")


def abort():
    os.write(2, b"last words\n")
    os.abort()


@pytest.mark.parametrize(
    ("program", "message", "line"),
    [
        (lambda: abort(), "killed by SIGABRT\nlast words", "os.abort()"),
        (lambda: ctypes.string_at(1), "killed by SIGSEGV", "string_at"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by SIGKILL", None),
        (lambda: os._exit(3), "exited with status 3", None),
    ],
)
def test_a_crash(program, message, line):
    pid = gpulib.isolate(os.getpid).value
    fault = gpulib.isolate(program).fault
    assert fault.kind == "crash" and message in fault.message
    assert line in fault.python_line.text if line else fault.python_line is None
    assert not psutil.pid_exists(pid)


def test_an_exception_keeps_the_worker():
    pid = gpulib.isolate(os.getpid).value
    fault = gpulib.isolate(lambda: {}["key"]).fault
    assert (fault.kind, fault.message) == ("exception", "KeyError: 'key'")
    assert '{}["key"]' in fault.python_line.text and "Traceback" in fault.stderr
    assert gpulib.isolate(sys.exit, 4).fault.message == "SystemExit: 4"
    assert gpulib.isolate(os.getpid).value == pid


@pytest.mark.parametrize("sleep", [lambda: time.sleep(99), lambda: ctypes.PyDLL(None).sleep(99)])
def test_a_hang_ends_with_the_workers_children(sleep):
    child = gpulib.isolate(lambda: subprocess.Popen(["sleep", "99"]).pid).value
    fault = gpulib.isolate(sleep, timeout=0.3).fault
    assert fault.kind == "timeout" and "after 0.3 seconds" in fault.message
    assert gone(child)


def test_workers_die_with_a_killed_parent():
    code = (
        "import ctypes, gpulib, os;"
        "gpulib.isolate(lambda: (print(os.getpid()), ctypes.PyDLL(None).sleep(99)), timeout=None)"
    )
    with subprocess.Popen([sys.executable, "-uc", code], stdout=subprocess.PIPE) as parent:
        worker = int(parent.stdout.readline())
        parent.kill()
    assert gone(worker)


def test_what_cannot_be_sent_is_named():
    with pytest.raises(gpulib.TransferError, match="`argument 2` cannot be sent to the worker"):
        gpulib.isolate(print, 1, threading.Lock())
    with pytest.raises(gpulib.TransferError, match="`the result` cannot be sent back"):
        gpulib.isolate(lambda: threading.Lock())


def test_the_parents_classes_come_back_as_they_were():
    class Layer:
        def size(self):
            return 1

    method = Layer.size
    assert type(gpulib.isolate(Layer).value) is Layer and Layer.size is method


def test_the_worker_follows_its_parent(tmp_path, monkeypatch):
    gpulib.isolate(int)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("COLOUR", "green")
    module = tmp_path / "edited_module.py"

    def program():
        return os.getcwd(), os.environ["COLOUR"], __import__("edited_module").value

    for value in (1, 22):
        module.write_text(f"value = {value}")
        assert gpulib.isolate(program).value == (str(tmp_path), "green", value)


def test_the_spare_can_be_turned_off(monkeypatch):
    for setting, left in (("1", 1), ("0", 0)):
        pool.close_all()
        others = set(psutil.Process().children())
        monkeypatch.setenv("GPULIB_SPARE", setting)
        gpulib.isolate(os.abort)
        assert len(set(psutil.Process().children()) - others) == left


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"timeout": 0}, "timeout is 0"),
        ({"guard": "both"}, "guard is 'both'"),
        ({"requires": ["--index-url=x"]}, "not a requirement"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(ValueError, match=words):
        gpulib.isolate(int, **options)


@pytest.mark.network
def test_requires_puts_another_version_first(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULIB_CACHE", str(tmp_path))

    def version():
        return __import__("six").__version__

    assert gpulib.isolate(version, requires=["six==1.15.0"]).value == "1.15.0"
    assert gpulib.isolate(version).value != "1.15.0"
    with pytest.raises(gpulib.PackageUnavailable, match="cannot install six==0.0.404"):
        gpulib.isolate(version, requires="six==0.0.404")
    assert len(list((tmp_path / "site-packages").iterdir())) == 1


def test_expect():
    clean, failed = gpulib.isolate(int), gpulib.isolate(lambda: 1 / 0)
    gpulib.expect(clean, None)
    gpulib.expect(failed, "exception", match="Zero.*Error")
    for outcome, kind, options in [
        (clean, "exception", {}),
        (failed, None, {}),
        (failed, "crash", {}),
        (failed, "exception", {"match": "KeyError"}),
        (failed, "exception", {"kernel": "poke"}),
    ]:
        with pytest.raises(gpulib.ExpectationError, match=f"the {outcome.backend} back end gave"):
            gpulib.expect(outcome, kind, **options)
    with pytest.raises(ValueError, match="'illegal_adress' is not a kind"):
        gpulib.expect(failed, "illegal_adress")


def test_a_lazy_module_is_left_unloaded(tmp_path):
    """CuPy has some, and loading them took most of the time to recover from a fault."""
    (tmp_path / "lazy.py").write_text(f"open({str(tmp_path / 'loaded')!r}, 'x')")

    def import_lazily():
        spec = importlib.util.spec_from_file_location("lazy", tmp_path / "lazy.py")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        sys.modules["lazy"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["lazy"])

    gpulib.expect(gpulib.isolate(import_lazily), None)
    assert not (tmp_path / "loaded").exists()


def test_a_module_that_isolates_as_it_loads_does_not_spawn_for_ever(tmp_path, monkeypatch):
    (tmp_path / "eager.py").write_text("import gpulib\ndef f(): pass\ngpulib.isolate(f)")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(gpulib.TransferError, match="^workers are nested 3 deep"):
        importlib.import_module("eager")


def test_expect_warns_where_a_gpu_named_no_kernel():
    def outcome(backend, kernel):
        return gpulib.Outcome(None, gpulib.Fault("illegal_address", "", 700, kernel), backend)

    with pytest.warns(UserWarning, match="not checked that `k` faulted"):
        gpulib.expect(outcome("cuda", None), "illegal_address", kernel="k")
    for other, kind in [
        (outcome("cuda", None), "device_assert"),
        (outcome("cuda", "other"), "illegal_address"),
        (outcome("cpu", None), "illegal_address"),
    ]:
        with pytest.raises(gpulib.ExpectationError):
            gpulib.expect(other, kind, kernel="k")
