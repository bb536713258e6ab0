"""What a back end tells of a run: its hooks, its tally, and a fault that nobody waited for."""

import subprocess
import sys

import pytest

import gpulib
from gpulib.faults import check_options
from gpulib.runtime import backend as choice
from gpulib.runtime import driver
from gpulib.runtime.backends.cpu import CpuBackend
from gpulib.runtime.backends.verdict import FaultWarning
from gpulib.runtime.compiler import compile_kernel, nvrtc_version
from gpulib.runtime.launch import ArrayArgument, Launch, LaunchHook, hooked, start
from gpulib.runtime.loading import KernelDescription, load
from gpulib.runtime.source import Source

SOURCE = """
__global__ void fill(int* x) { x[blockIdx.x] = 1; }
__global__ void racy(int* x) {
    __shared__ int s[64];
    s[threadIdx.x] = threadIdx.x;
    x[threadIdx.x] = s[63 - threadIdx.x];
}
"""
FAULTY_SCRIPT = """
import ctypes, sys, gpulib
results = open(sys.argv[1], "w")
results.write("kept")
gpulib.Kernel("__global__ void stray(int* x) { *x = 1; }", "stray")(1, 1, (ctypes.c_void_p(64),))
"""


class Private:
    """An emulator of its own, on which PTX is launched as an adapter launches it."""

    def __init__(self):
        self.backend = CpuBackend()
        self.memory = self.backend.allocate(256, "device")

    def launch(self, name, blocks, threads):
        compiled = compile_kernel(SOURCE, name, "compute_80")
        module = load(Source(compiled.ptx, f"{name}.cu", compiler=None), self.backend)
        kernel = KernelDescription(module, name, symbol=compiled.symbol)
        params = self.memory.ptr.to_bytes(8, "little")
        arrays = [ArrayArgument("theirs", self.memory.ptr, "int32", (8, 8), 4)]
        start(Launch(kernel, (blocks, 1, 1), (threads, 1, 1), params, arrays=arrays))


def test_a_hook_hears_of_the_users_launches_and_the_librarys():
    heard = []

    class Listener(LaunchHook):
        def before(self, launch):
            heard.append(launch.kernel.is_library)

        def after(self, launch):
            heard.append("after")

    x = gpulib.zeros(1, "int32")
    with hooked(Listener()):
        gpulib.Kernel(SOURCE, "fill")(1, 1, (x,))
        y = x + 1
    assert (y + 1).item() == 3
    assert heard == [False, "after", True, "after"]


def test_a_fault_names_an_adapters_argument_and_can_be_reset():
    private = Private()
    private.launch("fill", 65, 1)
    fault = private.backend.fault()
    assert (fault.kind, fault.kernel, fault.argument) == ("illegal_address", "fill", "theirs")
    assert "int32[8, 8]" in fault.message
    private.backend.reset()
    private.launch("fill", 64, 1)
    assert private.backend.download(private.memory.ptr, 256).view("i4").sum() == 64


def test_an_old_fault_advises_a_restart():
    private, errors = Private(), []
    private.launch("fill", 65, 1)
    for _ in range(2):
        with pytest.raises(gpulib.DeviceError) as raised:
            private.backend.synchronize()
        errors.append(raised.value)
    assert ["Restart" in str(error) for error in errors] == [False, True]
    assert errors[0].fault == errors[1].fault


def test_the_tally_has_an_allowed_fault_once():
    private = Private()
    private.backend.begin(check_options(allow=["race", "uninitialized_read"]))
    assert private.backend.checked().checks == ()
    for _ in range(3):
        private.launch("racy", 1, 64)
    checked = private.backend.checked()
    assert (checked.launches, private.backend.fault()) == (3, None)
    assert "race" in checked.checks and "nan" not in checked.checks
    assert [w.kernel for w in checked.warnings if w.kind == "race"] == ["racy"]
    private.backend.begin(check_options())
    assert private.backend.checked().warnings == ()


def test_without_a_tally_a_warning_is_pythons():
    with pytest.warns(FaultWarning, match="too large"):
        CpuBackend().warn(gpulib.Fault("unchecked", "too large"))


@pytest.mark.parametrize(
    ("ending", "status"),
    [("", 1), ("try: gpulib.synchronize()\nexcept gpulib.DeviceError: pass", 0)],
)
def test_a_fault_that_nobody_waits_for_fails_the_script(tmp_path, ending, status):
    (tmp_path / "script.py").write_text(FAULTY_SCRIPT + ending)
    command = [sys.executable, tmp_path / "script.py", tmp_path / "results"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == status
    assert ("in kernel `stray`" in done.stderr and "script.py:5" in done.stderr) == bool(status)
    assert "Traceback" not in done.stderr
    assert (tmp_path / "results").read_text() == "kept"


@pytest.mark.skipif(nvrtc_version()[0] < 13, reason="CUDA 12 compiles for a V100")
def test_auto_passes_over_a_card_that_nvrtc_refuses(monkeypatch):
    def attribute(which, card):
        return 0, 7 if which.name.endswith("MAJOR") else 0

    monkeypatch.setattr("cuda.bindings.driver.cuDeviceGet", lambda number: (0, number))
    monkeypatch.setattr("cuda.bindings.driver.cuDeviceGetAttribute", attribute)
    monkeypatch.setattr(choice, "gpu_problem", lambda: None)
    monkeypatch.setattr(choice, "card_problem", driver.card_problem.__wrapped__)
    with pytest.warns(UserWarning, match='compute capability 7.0.*"cuda12" extra'):
        assert gpulib.backend_name("auto") == "cpu"
    with pytest.raises(gpulib.BackendError, match="compute capability 7.0"):
        gpulib.backend_name("cuda")


def test_a_fault_has_the_users_python_stack():
    def inner():
        gpulib.Kernel(SOURCE, "fill")(1, 1, (None,))

    def outer():
        inner()

    fault = gpulib.isolate(outer).fault
    assert [line.text for line in fault.python_stack] == ["inner()", fault.python_line.text]
