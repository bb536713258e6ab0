"""Plain CuPy, Triton and Numba code in a worker: on the emulator, and on a GPU."""

import os

import numpy as np
import pytest

import gpulib
from gpulib.isolation import pool
from gpulib.isolation.coredump import dump
from gpulib.runtime.backend import get_backend

FAR = 1 << 36
SOURCE = r"""
__device__ float fetch(const float* x, long long at) {
    return x[at];
}
extern "C" __global__ void gather(float* x, long long at) {
    float value = fetch(x, blockIdx.x == 3 ? at : 0);
    x[1 + blockIdx.x * 32 + threadIdx.x] = value + 1;
}
extern "C" __global__ void scatter(float* x, long long at) {
    x[blockIdx.x == 3 ? at : blockIdx.x] = 1;
}
extern "C" __global__ void insist(float* x, long long at) {
    assert(blockIdx.x != 3 || threadIdx.x != 7);
}
"""


@pytest.fixture
def dumps(monkeypatch):
    """A GPU needs its core dump to say what the emulator says."""
    monkeypatch.setenv("GPULIB_CORE_DUMP", "1")


def launch(library, name, at=FAR):
    if library == "gpulib":
        gpulib.Kernel(SOURCE, name)(5, 32, (gpulib.zeros(200, "float32"), at))
    else:
        import cupy

        cupy.RawKernel(SOURCE, name)((5,), (32,), (cupy.zeros(200, "float32"), at))


@pytest.mark.parametrize("library", ["gpulib", "cupy"])
@pytest.mark.parametrize(
    ("name", "kind", "text"),
    [
        ("gather", "illegal_address", "return x[at];"),
        ("scatter", "illegal_address", "x[blockIdx.x == 3 ? at : blockIdx.x] = 1;"),
        ("insist", "device_assert", "assert(blockIdx.x != 3 || threadIdx.x != 7);"),
    ],
)
def test_cuda_source(library, name, kind, text, dumps, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fault = gpulib.isolate(launch, library, name).fault
    assert (fault.kind, fault.kernel, fault.cuda_line.text) == (kind, name, text)
    # A block does not wait for its writes, so a GPU may have forgotten it.
    assert fault.block == (3, 0, 0) or (name, fault.block) == ("scatter", None)
    if name == "insist":
        assert fault.thread == (7, 0, 0)
    if library == "cupy":
        assert fault.cuda_line.file == __file__
    else:
        assert fault.python_line.text.startswith("gpulib.Kernel(")
    assert not os.listdir(tmp_path) and "coredump" not in capsys.readouterr().err


def test_an_elementwise_kernel(dumps):
    def program():
        import cupy

        operation = """
            float scale = 2;
            y = scale * x[i * step];
        """
        pick = cupy.ElementwiseKernel("raw float32 x, int64 step", "float32 y", operation, "pick")
        pick(cupy.ones(4, "float32"), FAR, cupy.ones(4, "float32"))

    fault = gpulib.isolate(program).fault
    assert (fault.kernel, fault.block) == ("pick", (0, 0, 0))
    assert fault.cuda_line.text.startswith("y = scale * x[i * step];")


def test_a_triton_kernel(dumps):
    pytest.importorskip("torch")
    triton = pytest.importorskip("triton")
    import triton.language as tl

    @triton.jit
    def shift(x, step):
        value = tl.load(x + tl.program_id(0) * step)
        tl.store(x + 1 + tl.program_id(0), value)

    def program():
        import torch

        shift[(2,)](torch.zeros(4, device="cuda"), FAR)

    fault = gpulib.isolate(program).fault
    assert (fault.kernel, fault.block) == ("shift", (1, 0, 0))
    assert fault.cuda_line.text == "value = tl.load(x + tl.program_id(0) * step)"


def test_a_numba_kernel(dumps):
    cuda = pytest.importorskip("numba.cuda")

    @cuda.jit
    def shift(x, step):
        value = x[cuda.blockIdx.x * step]
        x[1 + cuda.blockIdx.x] = value

    fault = gpulib.isolate(lambda: shift[2, 1](cuda.to_device([0.0] * 4), FAR)).fault
    assert (fault.kernel, fault.block) == ("shift", (1, 0, 0))
    assert fault.cuda_line.text == "value = x[cuda.blockIdx.x * step]"


def test_a_refusal_that_the_job_swallows_is_a_warning():
    def program():
        import cupy

        try:
            cupy.cuda.get_cublas_handle()
        except Exception:
            return "fell back"

    outcome = gpulib.isolate(program, backend="cpu")
    assert (outcome.value, [w.kind for w in outcome.warnings]) == ("fell back", ["unchecked"])


@pytest.mark.parametrize("setting", [None, "0", "1"])
def test_a_gpus_worker_dumps_core_only_on_request(setting, monkeypatch):
    monkeypatch.delenv("GPULIB_CORE_DUMP", raising=False)
    if setting:
        monkeypatch.setenv("GPULIB_CORE_DUMP", setting)
    monkeypatch.setattr(dump, "driver_version", lambda: (13, 0))
    environments = []
    monkeypatch.setattr(pool, "Child", lambda main, name, path, given: environments.append(given))
    pool.Worker("cuda", ())
    assert bool(environments[0][pool.DUMP_VARIABLE]) == (setting == "1")


@pytest.mark.gpu
def test_a_kernel_in_a_graph(dumps):
    def program():
        import cupy

        x, kernel = cupy.zeros(200, "float32"), cupy.RawKernel(SOURCE, "gather")
        kernel.compile()
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            kernel((5,), (32,), (x, FAR))
            graph = stream.end_capture()
            graph.launch()
            stream.synchronize()

    fault = gpulib.isolate(program).fault
    assert (fault.kernel, fault.cuda_line.text) == ("gather", "return x[at];")


@pytest.mark.gpu
def test_an_abort_after_the_fault_does_not_hide_it(dumps):
    def program():
        import cupy

        launch("cupy", "gather")
        try:
            cupy.cuda.Device().synchronize()
        finally:
            os.abort()

    fault = gpulib.isolate(program).fault
    assert (fault.kind, fault.kernel, fault.cuda_line.number) == ("illegal_address", "gather", 3)


@pytest.mark.gpu
def test_without_dumps_the_marks_name_the_launch():
    fault = gpulib.isolate(launch, "gpulib", "gather").fault
    assert (fault.kernel, fault.cuda_line) == ("gather", None)
    assert fault.python_line.text.startswith("gpulib.Kernel(")
    assert "For the kernel's line" in fault.message


@pytest.mark.gpu
def test_without_dumps_a_failed_assert_has_its_line():
    fault = gpulib.isolate(launch, "cupy", "insist").fault
    assert (fault.kind, fault.cuda_line.number, fault.thread) == ("device_assert", 13, (7, 0, 0))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("library", "name"), [("cupy", "gather"), ("cupy", "scatter"), ("torch", "scatter")]
)
def test_no_wait_succeeds_after_a_fault(library, name, tmp_path):
    pytest.importorskip(library)
    file = tmp_path / "result.npy"
    np.save(file, [7])

    def job():
        if library == "torch":
            y = __import__("torch").zeros(4, device="cuda")
        else:
            y = __import__("cupy").zeros(4)
        launch("cupy", name)
        np.save(file, y.cpu().numpy() if library == "torch" else y.get())

    fault = gpulib.isolate(job).fault
    assert (fault.kind, np.load(file).tolist()) == ("illegal_address", [7])
    assert fault.surfaced_at.text.startswith("np.save(file, y.")


@pytest.mark.gpu
def test_a_fault_beside_a_profiler():
    pytest.importorskip("torch")

    def job():
        import torch

        with torch.profiler.profile():
            launch("gpulib", "gather")
            torch.cuda.synchronize()

    gpulib.expect(gpulib.isolate(job, timeout=40), "illegal_address", kernel="gather")


@pytest.fixture
def lost_dumps(dumps, monkeypatch):
    """New workers, whose dumps go nowhere."""
    if not dump.dumps_wanted():
        pytest.skip("core dumps are off")
    usual = dump.CoreDump
    monkeypatch.setattr(dump, "CoreDump", lambda: usual(os.devnull))
    pool.close_all()
    yield
    pool.close_all()


@pytest.mark.gpu
def test_if_the_dump_is_lost_the_marks_name_the_launch(lost_dumps):
    fault = gpulib.isolate(launch, "gpulib", "scatter").fault
    assert (fault.kind, fault.kernel, fault.cuda_line) == ("illegal_address", "scatter", None)


@pytest.mark.gpu
def test_a_fault_that_the_worker_misses_is_no_clean_run(lost_dumps):
    def job():
        get_backend().after_call = None  # so it does not wait for the driver's late error
        launch("gpulib", "scatter")
        return 1

    outcome = gpulib.isolate(job)
    assert outcome.value is None and outcome.fault.kind in ("crash", "illegal_address")
    assert gpulib.isolate(lambda: 2).value == 2
