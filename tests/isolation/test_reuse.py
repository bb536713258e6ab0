"""A job runs as it would in a new worker, and changes nothing in its parent."""

import io
import os
import signal
import sys
import tempfile
import threading
import time

import pytest

import gpulib
from gpulib.isolation import pool

MAIN = vars(sys.modules["__main__"])


def value_of(name):
    return gpulib.isolate(lambda: __import__(name).value()).value


def test_a_module_saved_during_the_job_that_imported_it(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    module = tmp_path / "saved_meanwhile.py"
    module.write_text("def value(): return 1")
    when = module.stat().st_mtime_ns

    def import_and_edit():
        __import__("saved_meanwhile")
        module.write_text("def value(): return 2")
        os.utime(module, ns=(when, when))  # the same second and size, which bytecode cannot tell

    gpulib.expect(gpulib.isolate(import_and_edit), None)
    assert value_of("saved_meanwhile") == 2


def test_an_import_path_that_now_leads_elsewhere(tmp_path, monkeypatch):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "twice_there.py").write_text(f"def value(): return {folder!r}")
        monkeypatch.syspath_prepend(tmp_path / folder)
        assert value_of("twice_there") == folder
    pid = gpulib.isolate(os.getpid).value
    monkeypatch.syspath_prepend(tmp_path)
    assert gpulib.isolate(os.getpid).value == pid


def test_an_edited_header_of_a_modules_kernel(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "with_header.py").write_text(
        "import gpulib\n"
        "source = '#include <n.cuh>\\n__global__ void put(int* x) { *x = N; }'\n"
        f"put = gpulib.Kernel(source, 'put', options=('-I{tmp_path}',))\n"
        "def value():\n    put(1, 1, (x := gpulib.empty(1, 'int32'),))\n    return x.item()"
    )
    for number in (1, 2):
        (tmp_path / "n.cuh").write_text(f"#define N {number}\n")
        assert value_of("with_header") == number


def redirect():
    sys.stdout = io.StringIO()


def redirect_below_python():
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def chatter():
    def talk():
        while True:
            time.sleep(0.05)
            print("still here")

    threading.Thread(target=talk, daemon=True).start()


def silence():
    __import__("builtins").print = lambda *args: None


@pytest.mark.parametrize("spoil", [redirect, redirect_below_python, chatter, silence])
def test_one_jobs_leftovers_do_not_reach_the_next(spoil, capsys):
    gpulib.expect(gpulib.isolate(spoil), None)
    capsys.readouterr()
    gpulib.isolate(lambda: (time.sleep(0.2), print("next")))
    assert capsys.readouterr().out == "next\n"


def test_one_jobs_alarm_does_not_ring_in_the_next():
    gpulib.expect(gpulib.isolate(signal.alarm, 600), None)
    assert gpulib.isolate(signal.alarm, 0).value == 0


def test_a_function_that_a_job_replaced_in_a_submodule_is_back():
    def norm():
        return __import__("numpy").linalg.norm([3, 4])

    assert gpulib.isolate(norm).value == 5
    gpulib.isolate(lambda: setattr(__import__("numpy").linalg, "norm", lambda x: 0))
    assert gpulib.isolate(norm).value == 5


def test_a_method_that_the_parent_deleted_is_gone():
    class Layer:
        def size(self):
            return 1

    assert gpulib.isolate(hasattr, Layer, "size").value is True
    del Layer.size
    assert gpulib.isolate(hasattr, Layer, "size").value is False


def test_a_method_that_a_job_deleted_is_back(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "shapes.py").write_text(
        "class Box:\n    def size(self): return 1\ndef value(): return Box().size()"
    )
    gpulib.expect(gpulib.isolate(lambda: delattr(__import__("shapes").Box, "size")), None)
    assert value_of("shapes") == 1


def test_other_threads_writes_to_globals_are_kept(monkeypatch):
    """The result writes a global as it is unpickled, as another thread could at that moment."""
    monkeypatch.setitem(MAIN, "counter", 1)
    job = eval("lambda write: (lambda: counter, write())", MAIN)

    class Write:
        def __reduce__(self):
            return exec, ("import __main__; __main__.counter = 2",)

    read, _ = gpulib.isolate(job, Write).value
    assert MAIN["counter"] == read() == 2


def test_an_array_lost_to_an_earlier_fault_says_to_restart(tmp_path):
    def program():
        x = gpulib.ones(1)
        gpulib.Kernel("__global__ void k(int* x) { *x = 1; }", "k")(1, 1, (None,))
        try:
            gpulib.isolate(len, x)
        except gpulib.DeviceError as error:
            (tmp_path / "message").write_text(str(error))  # a job that has faulted returns nothing

    assert gpulib.isolate(program).fault.kind == "illegal_address"
    message = (tmp_path / "message").read_text()
    assert "`argument 1` is lost" in message and "Restart" in message


def test_a_refusal_keeps_its_class_and_words_alone_do_not():
    def fail(kind):
        raise kind("EmulatorRefusal: not here")

    with pytest.raises(gpulib.EmulatorRefusal):
        gpulib.expect(gpulib.isolate(fail, gpulib.EmulatorRefusal), None)
    with pytest.raises(gpulib.ExpectationError) as caught:
        gpulib.expect(gpulib.isolate(fail, RuntimeError), None)
    assert not isinstance(caught.value, gpulib.EmulatorRefusal)


def test_a_spare_that_started_in_a_folder_that_is_gone(tmp_path, monkeypatch, capsys):
    pool.close_all()
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    spare = pool.Worker(gpulib.backend_name(), ())
    pool._idle.append(spare)
    monkeypatch.chdir(tmp_path.parent)
    assert gpulib.isolate(os.getcwd).value == str(tmp_path.parent)
    assert spare.child.alive and capsys.readouterr().err == ""


def test_a_spare_that_cannot_start_is_passed_over(tmp_path, monkeypatch):
    (tmp_path / "numpy.py").write_text("raise ImportError('half installed')")
    pool.close_all()
    with monkeypatch.context() as while_it_starts:
        while_it_starts.syspath_prepend(tmp_path)
        with pytest.raises(gpulib.BackendError, match="half installed"):
            gpulib.isolate(int)
        pool._idle.append(pool.Worker(gpulib.backend_name(), ()))
    assert gpulib.isolate(int).value == 0


def test_a_job_that_deletes_its_working_folder():
    def job():
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
        return gpulib.ones(1).get()[0]

    assert [gpulib.isolate(job).value for _ in range(2)] == [1, 1]
