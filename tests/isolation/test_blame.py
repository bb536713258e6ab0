"""A fault names the launch that caused it, apart from where it surfaced."""

import ctypes

import numpy as np
import pytest

import gpulib

SOURCE = r"""
__global__ void poke(float* x, long long at) {
    x[at] = 1;
}
__global__ void peek(float* out, const float* x, long long at) { *out = x[at]; }
__global__ void insist(int ok) { assert(ok); }
__global__ void wide(float* x) { ((float4*)x)[0] = make_float4(1, 2, 3, 4); }
__global__ void spin(volatile int* flag) {
    while (!*flag) {}
}
"""
poke, peek, insist, wide, spin = (
    gpulib.Kernel(SOURCE, name) for name in ("poke", "peek", "insist", "wide", "spin")
)
FAR = 1 << 36
ONE = (1,), (1,)


def test_the_cause_and_the_surfacing_are_told_apart():
    def program():
        x = gpulib.zeros(100, "float32")
        (x + 1).get()
        poke(*ONE, (x, 0))
        poke(*ONE, (x, FAR))
        for _ in range(50):
            x = x + 1
        return x.get()

    outcome = gpulib.isolate(program)
    fault = outcome.fault
    assert (fault.kind, fault.code, fault.kernel) == ("illegal_address", 700, "poke")
    assert fault.python_line.text == "poke(*ONE, (x, FAR))"
    assert fault.surfaced_at.text in ("x = x + 1", "return x.get()")
    assert (outcome.value, outcome.backend) == (None, gpulib.backend_name())
    assert gpulib.isolate(lambda: gpulib.ones(2).get().tolist()).value == [1, 1]


def test_the_emulator_adds_the_cuda_line_thread_and_argument():
    def program():
        poke(*ONE, (gpulib.zeros(100, "float32"), 100))

    fault = gpulib.isolate(program, backend="cpu").fault
    assert (fault.cuda_line.file, fault.cuda_line.number) == ("poke.cu", 3)
    assert (fault.cuda_line.text, fault.argument) == ("x[at] = 1;", "x")
    assert (fault.block, fault.thread) == ((0, 0, 0), (0, 0, 0))
    assert "`x` (float32[100])" in fault.message
    assert fault.surfaced_at.text.startswith("fault = gpulib.isolate")


def test_a_fault_sticks_and_cannot_be_swallowed():
    def program():
        poke(*ONE, (gpulib.zeros(1, "float32"), FAR))
        for attempt in (gpulib.synchronize, gpulib.synchronize, lambda: gpulib.ones(1).get()):
            with pytest.raises(gpulib.DeviceError, match="CUDA error 700"):
                attempt()
        print("stuck")

    assert gpulib.isolate(program).fault.kernel == "poke"


@pytest.mark.parametrize(
    ("program", "kind", "code", "kernel"),
    [
        (lambda: insist(*ONE, (0,)), "device_assert", 710, "insist"),
        (lambda: wide(*ONE, (gpulib.zeros(8, "f4")[1:],)), "misaligned_address", 716, "wide"),
        (lambda: poke(*ONE, (None, 0)), "illegal_address", 700, "poke"),
    ],
)
def test_kinds_and_codes(program, kind, code, kernel):
    fault = gpulib.isolate(program).fault
    assert (fault.kind, fault.code, fault.kernel) == (kind, code, kernel)


def test_host_memory_is_reachable_only_while_registered():
    def program(release):
        host, out = np.full(1, 5, "f4"), gpulib.zeros(1, "float32")
        address = ctypes.c_void_p(gpulib.register_host(host))
        if release:
            gpulib.unregister_host(host)
        peek(*ONE, (out, address, 0))
        value = out.get()[0]
        gpulib.unregister_host(host)
        return value

    assert gpulib.isolate(program, False).value == 5
    gpulib.expect(gpulib.isolate(program, True), "illegal_address", kernel="peek")


def test_an_endless_kernel_stops_at_the_timeout():
    def program():
        spin(*ONE, (gpulib.zeros(1, "int32"),))

    gpulib.isolate(lambda: spin(*ONE, (gpulib.ones(1, "int32"),)), backend="cpu")  # compiles
    fault = gpulib.isolate(program, timeout=3, backend="cpu").fault
    assert (fault.kind, fault.kernel, fault.cuda_line.number) == ("timeout", "spin", 9)
    assert fault.python_line.text.startswith("spin(")


def test_unwritten_memory_stays_unwritten_on_its_way_to_a_worker():
    blank = gpulib.isolate(lambda: gpulib.empty(1, "float32"), backend="cpu").value

    def program(x):
        return (x + 1).get()

    gpulib.expect(gpulib.isolate(program, blank, backend="cpu"), "uninitialized_read")


@pytest.mark.parametrize(("guard", "at"), [(True, 100), ("start", -1)])
@pytest.mark.parametrize("library", ["gpulib", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_guarded_memory_faults_one_element_out(library, guard, at):
    def program(index):
        x = __import__(library).zeros(100, "float32")
        poke(*ONE, (x, index))
        return float(x.sum().get())

    assert gpulib.isolate(program, 99, guard=guard).value == 1
    gpulib.expect(gpulib.isolate(program, at, guard=guard), "illegal_address", kernel="poke")


def test_guarded_memory_faults_after_free():
    def program():
        address = ctypes.c_void_p(gpulib.zeros(100, "float32").ptr)
        poke(*ONE, (address, 0))

    gpulib.expect(gpulib.isolate(program, guard=True), "illegal_address", kernel="poke")


@pytest.mark.gpu
def test_what_the_guard_leaves_unseen():
    def program(index):
        poke(*ONE, (gpulib.zeros(101, "float32"), index))

    gpulib.expect(gpulib.isolate(program, 103, guard=True), None)
    gpulib.expect(gpulib.isolate(program, 104, guard=True), "illegal_address")
    gpulib.expect(gpulib.isolate(program, 104), None)


@pytest.mark.gpu
def test_another_librarys_fault_is_not_laid_on_gpulib():
    def program():
        import cupy

        x = gpulib.ones(4, "float32") + 1
        cupy.RawKernel('extern "C" __global__ void k(int* x) { *x = 1; }', "k")(*ONE, (0,))
        return (x + 1).get()

    fault = gpulib.isolate(program).fault
    assert (fault.code, fault.kernel, fault.python_line) == (700, None, None)


@pytest.mark.gpu
def test_a_fault_on_a_second_stream():
    def program():
        import cupy

        x = gpulib.zeros(4, "float32")
        poke(*ONE, (x, 0))
        gpulib.synchronize()
        with cupy.cuda.Stream(non_blocking=True):
            poke(*ONE, (x, FAR))

    assert gpulib.isolate(program).fault.python_line.text == "poke(*ONE, (x, FAR))"


def test_nan_and_allow_last_for_one_job():
    divide = gpulib.Kernel("__global__ void divide(float* x) { x[1] = x[0] / x[1]; }", "divide")

    def run(**options):
        job = lambda: divide(*ONE, (gpulib.zeros(2, "float32"),))  # noqa: E731
        return gpulib.isolate(job, backend="cpu", **options)

    gpulib.expect(run(nan=True), "nan", kernel="divide")
    allowed = run(nan=True, allow=["nan"])
    assert (allowed.fault, [warning.kind for warning in allowed.warnings]) == (None, ["nan"])
    plain = run()
    assert (plain.fault, plain.warnings) == (None, ())
    assert "race" in plain.checks and "nan" not in plain.checks
