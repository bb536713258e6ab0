"""What the adapters add to Triton, PyTorch and Numba, in one process since they load slowly."""

from importlib.util import find_spec

import pytest
from adapter_tools import run_tests

pytestmark = pytest.mark.skipif(
    not all(map(find_spec, ["torch", "triton", "numba_cuda"])), reason="needs all the libraries"
)

TESTS = '''
import cupy as cp, gpulib, numpy as np, pytest, torch, triton, triton.language as tl
from numba import cuda
from torch.utils.checkpoint import checkpoint

@triton.jit
def twice(x, y, N: tl.constexpr):
    tl.store(y + tl.arange(0, N), (2 * tl.load(x + tl.arange(0, N)).to(tl.float32)))

@torch.library.custom_op("own::twice", mutates_args=(), device_types="cuda")
def twice_op(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty(x.shape, device="cuda")
    twice[(1,)](x, y, 4)
    return y

twice_op.register_autograd(lambda ctx, grad: twice_op(grad.contiguous()))

def test_memory_is_shared():
    tensor = torch.ones(4, device="cuda")
    array = cp.asarray(tensor)
    array += 1
    twice[(1,)](torch.from_dlpack(array * 2), tensor, 4)

    @cuda.jit
    def add(x, y):
        x[1] += y[0]

    add[1, 1](tensor, array)
    gpulib.Kernel("__global__ void f(float* x) { x[2] = 0; }", "f")(1, 1, (tensor,))
    assert gpulib.asarray(array).get().tolist() == cp.asarray(gpulib.asarray(tensor)).tolist()
    assert tensor.tolist() == [8, 16, 0, 8]

def test_any_dlpack_producer():
    class Wrapper:
        def __init__(self, data):
            self.__dlpack__, self.data = data.__dlpack__, data

        def __dlpack_device__(self):
            return self.data.__dlpack_device__()

    for library in cp, gpulib, torch:
        for consumer in cp, gpulib, torch:
            x = library.arange(8.0)
            x = x.cuda() if library is torch else x
            view = consumer.from_dlpack(Wrapper(x[1::2]))
            view[1] = -1
            assert x[3] == -1
            del x  # the view keeps the memory alive
            assert cp.asarray(view).tolist() == [1, -1, 5, 7]
            assert cp.asarray(view).data.ptr == cp.from_dlpack(view).data.ptr
    tensor = torch.ones(4, device="cuda")
    cp.fromDlpack(torch.utils.dlpack.to_dlpack(tensor))[0] = 3
    cp.from_dlpack(tensor, copy=True)[1] = 3
    twice[(1,)](tensor, torch.from_dlpack(cp.asarray(tensor).toDlpack()), 4)
    assert np.from_dlpack(cp.asarray(tensor), device="cpu").tolist() == [6, 2, 2, 2]
    assert torch.from_dlpack(gpulib.asarray(tensor.bfloat16())).tolist() == [6, 2, 2, 2]
    assert torch.from_dlpack(cp.empty((0, 3))).is_cuda
    assert not torch.from_dlpack(torch.ones(2)).is_cuda

def test_own_operator_in_a_checkpoint():
    x = torch.zeros(4, device="cuda", requires_grad=True)
    checkpoint(lambda t: twice_op(t.sin()), x, use_reentrant=False).sum().backward()
    assert x.grad.tolist() == [2] * 4
    with pytest.raises(NotImplementedError):
        twice_op(torch.zeros(4))

def test_resized_storage():
    x = torch.empty(2, device="cuda")
    x.data_ptr()
    torch.ones(4, out=x.resize_(0), device="cuda")
    assert twice_op(x).tolist() == [2] * 4

def test_linked_cuda():
    source = cuda.CUSource("""extern "C" __device__ int mul(float* out, float a, float b) {
        *out = a * b; return 0; }""")
    mul = cuda.declare_device("mul", "float32(float32, float32)", link=source)

    @cuda.jit
    def product(x):
        x[0] = mul(x[0], x[1])

    x = np.array([2, 3], "float32")
    product[1, 1](x)
    assert x[0] == 6

def test_autotuner_without_reset():
    @triton.autotune([triton.Config({}, num_warps=n) for n in (1, 2)], key=[])
    @triton.jit
    def count(total):
        tl.atomic_add(total, 1)

    with pytest.warns(RuntimeWarning, match=r"`count` many times.*reset_to_zero=\\['total'\\]"):
        count[(1,)](torch.zeros(1, device="cuda"))

def test_unwritten_output():
    y = torch.empty(6, device="cuda")
    twice[(1,)](torch.ones(4, device="cuda"), y, 4)
    assert y.cpu()[4:].isnan().all()

def test_what_training_scripts_call():
    generator = torch.Generator("cuda").manual_seed(1)
    assert generator.device.type == "cuda" and isinstance(generator, torch.Generator)
    assert torch.rand(2, device="cuda", generator=generator).is_cuda and torch.version.cuda
    x = torch.cuda.FloatTensor([[256, 1]])
    assert isinstance(x, torch.cuda.FloatTensor) and not isinstance(x.cpu(), torch.cuda.FloatTensor)
    assert torch.ones(1).type(torch.cuda.LongTensor).type() == "torch.cuda.LongTensor"
    x.record_stream(torch.cuda.current_stream())
    with torch.Stream(device="cuda") as stream:
        assert torch.cuda.current_stream().stream_id == stream.stream_id
        assert stream.record_event(torch.Event()).query()
    assert torch.Stream("cpu").device.type == "cpu"
    assert torch.mm(x.half(), x.half().T, out_dtype=torch.float32).item() == 65537
    assert torch.nn.DataParallel(torch.nn.Identity().cuda())(x.cpu()).is_cuda

def test_numbas_context():
    cuda.current_context().deallocations.clear()
    assert cuda.get_current_device().MAX_SHARED_MEMORY_PER_BLOCK_OPTIN > 48 * 1024

def test_no_cpu_version():
    torch.cudnn_grid_sampler(torch.ones(1, 1, 2, 2).cuda(), torch.ones(1, 2, 2, 2).cuda())

def test_the_driver():
    torch.cuda.set_sync_debug_mode(1)

def test_race():
    @triton.jit
    def reverse(x):
        at = tl.arange(0, 64)
        tl.store(x + 63 - at, tl.load(x + at))

    reverse[(1,)](torch.arange(64).cuda(), num_warps=2)

def test_hopper_only():
    twice[(1,)](torch.ones(4).to("cuda", torch.float8_e4m3fn), torch.ones(4).cuda(), 4)

@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_keeps_the_device():
    if not hasattr(torch.jit, "script"):  # the newest releases have dropped it
        return
    layer = torch.jit.script(torch.nn.Linear(4, 4))
    assert not layer(torch.ones(4)).is_cuda
    x = layer.cuda()(torch.ones(4).cuda())
    assert torch.allclose(twice_op(x), 2 * x) and x.is_cuda
    assert torch.jit.trace(lambda x: x + 1, torch.ones(4))(x).is_cuda

def test_memory_history():
    torch.cuda.memory_snapshot()

def test_graph():
    torch.cuda.CUDAGraph()
'''


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    return run_tests(tmp_path_factory.mktemp("together"), TESTS)


def test_what_is_served(session):
    assert "1 failed, 10 passed, 5 skipped" in session.output, session.output
    assert "`y` (float32[6], allocated at test_it.py:" in session.output


def test_a_race_is_told_in_tritons_words(session):
    assert "with no tl.debug_barrier() between" in session.results["test_it::test_race"].text


@pytest.mark.parametrize(
    "test, reason",
    [
        ("hopper_only", "needs a newer GPU"),
        ("memory_history", "torch.cuda.memory.memory_snapshot"),
        ("graph", "torch.cuda.CUDAGraph"),
        ("no_cpu_version", "aten::cudnn_grid_sampler"),
        ("the_driver", "torch.cuda.set_sync_debug_mode"),
    ],
)
def test_what_is_refused(session, test, reason):
    result = session.results[f"test_it::test_{test}"]
    assert result.outcome == "skipped" and reason in result.text
