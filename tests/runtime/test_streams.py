"""A launch keeps its order with the streams of the libraries that made its arguments."""

import threading

import pytest

import gpulib
from gpulib.runtime.backend import get_backend
from gpulib.runtime.foreign import wait_for_producer

SOURCE = """
__global__ void slowly_copy(const float* x, float* y) {
    long long start = clock64();
    while (clock64() - start < 100000000) {}
    *y = *x;
}
__global__ void copy(const float* x, float* y) { *y = *x; }
"""


class Exported:
    """An array that speaks only `__cuda_array_interface__`, as Numba's do."""

    def __init__(self, array, stream=None, read_only=False):
        self.array = array
        self.__cuda_array_interface__ = {
            "shape": array.shape,
            "typestr": array.dtype.str,
            "data": (array.ptr, read_only),
            "stream": stream,
            "version": 3,
        }


@pytest.fixture
def kernels():
    """Both are loaded first, since loading waits for the GPU and would hide a wrong order."""
    pair = gpulib.Kernel(SOURCE, "slowly_copy"), gpulib.Kernel(SOURCE, "copy")
    if gpulib.backend_name() == "cuda":
        for kernel in pair:
            kernel(1, 1, (gpulib.ones(1, "float32"), gpulib.ones(1, "float32")))
    return pair


def one_and_zeros():
    arrays = [gpulib.full(1, value, "float32") for value in (1, 0, 0)]
    gpulib.synchronize()
    return arrays


def test_a_read_only_array_needs_a_const_pointer(kernels):
    _, copy = kernels
    one, x, _ = one_and_zeros()
    copy(1, 1, (Exported(one, read_only=True), Exported(x)))
    assert x.item() == 1
    with pytest.raises(ValueError, match=r"`float\* y`, got a read-only array"):
        copy(1, 1, (one, Exported(x, read_only=True)))


@pytest.mark.gpu
@pytest.mark.parametrize("through", ["a launch", "wait_for_producer"])
def test_a_launch_waits_for_the_exporters_stream(kernels, through):
    slowly_copy, copy = kernels
    side = pytest.importorskip("cupy").cuda.Stream(non_blocking=True)
    one, x, y = one_and_zeros()
    slowly_copy(1, 1, (one, x), stream=side)
    if through == "a launch":
        copy(1, 1, (Exported(x, side.ptr), y))
    else:
        wait_for_producer(Exported(x, side.ptr))
        copy(1, 1, (x, y))
    assert y.item() == 1


@pytest.mark.gpu
def test_the_exporters_stream_waits_for_the_launch(kernels):
    slowly_copy, copy = kernels
    side = pytest.importorskip("cupy").cuda.Stream(non_blocking=True)
    one, x, y = one_and_zeros()
    slowly_copy(1, 1, (one, Exported(x, side.ptr)))
    copy(1, 1, (x, y), stream=side)
    gpulib.synchronize()
    assert y.item() == 1


@pytest.mark.gpu
def test_tensors_follow_pytorchs_current_stream(kernels):
    torch = pytest.importorskip("torch")
    slowly_copy, _ = kernels
    x, y = torch.zeros(1, device="cuda"), torch.zeros(1, device="cuda")
    torch.cuda._sleep(1)
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in (1, 2):  # the first round also loads PyTorch's kernels
            torch.cuda.synchronize()
            torch.cuda._sleep(100_000_000)
            x.fill_(value)
            slowly_copy(1, 1, (x, y))
            assert (y + 1).item() == value + 1


@pytest.mark.gpu
def test_a_launch_joins_pytorchs_graph(kernels):
    torch = pytest.importorskip("torch")
    _, copy = kernels
    x, y = torch.ones(1, device="cuda"), torch.zeros(1, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        copy(1, 1, (x, y))
    assert y.item() == 0
    x.fill_(5)
    graph.replay()
    assert y.item() == 5


@pytest.mark.gpu
def test_each_threads_default_stream_has_its_own_number():
    cupy = pytest.importorskip("cupy")
    backend, numbers = get_backend(), []

    def ask():
        with cupy.cuda.Stream.ptds:
            numbers.extend([backend.stream(), backend.stream()])

    ask()
    thread = threading.Thread(target=ask)
    thread.start()
    thread.join()
    assert numbers[0] == numbers[1] != numbers[2] == numbers[3]
    assert backend.stream() not in numbers


@pytest.mark.gpu
def test_memory_that_a_graph_uses_is_never_given_out_again():
    with pytest.importorskip("cupy").cuda.Stream(non_blocking=True) as stream:
        gpulib.empty(8, "float32")  # so that the pool need not ask the driver
        stream.begin_capture()
        captured = gpulib.empty(8, "float32").ptr
        stream.end_capture()
        assert gpulib.empty(8, "float32").ptr != captured
