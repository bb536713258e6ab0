"""The tests of two PyTorch extensions, as their authors would write them for a GPU."""

from pathlib import Path

import pytest
import torch
from inline_extension import extension
from torch.testing import assert_close
from torch.utils.cpp_extension import load

fused = torch.ops.fused


@pytest.fixture(scope="module", autouse=True)
def built():
    source = str(Path(__file__).with_name("csrc") / "ops.cu")
    flags = ["-DFUSED_THREADS=64", "--expt-relaxed-constexpr"]
    load("fused_ops", [source], extra_cuda_cflags=flags, is_python_module=False)
    torch.manual_seed(0)


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device="cuda")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_rms_norm(dtype):
    x, weight = randn(3, 100, dtype=dtype), randn(100, dtype=dtype)
    expected = torch.rms_norm(x.double(), [100], weight.double(), 1e-5).to(dtype)
    assert_close(fused.rms_norm(x, weight, 1e-5), expected)


def test_rms_norm_of_a_transposed_matrix():
    x, weight = randn(70, 3).T, randn(70)
    assert_close(fused.rms_norm(x, weight, 1e-5), torch.rms_norm(x, [70], weight, 1e-5))


def test_a_type_that_is_not_dispatched():
    with pytest.raises(RuntimeError, match="not implemented for 'Long'"):
        fused.rms_norm(randn(1, 4).long(), randn(4).long(), 0)


def test_a_weight_on_the_host():
    with pytest.raises(RuntimeError, match="weight must be a CUDA tensor"):
        fused.rms_norm(randn(1, 4), torch.ones(4), 0)


def test_no_version_for_the_cpu():
    with pytest.raises(NotImplementedError, match="'CPU' backend"):
        fused.softmax(torch.ones(1, 4))


@pytest.mark.parametrize("width", [1, 333, 13_000])
def test_softmax(width):
    x = randn(2, width)
    assert_close(fused.softmax(x), x.softmax(-1))


def test_softmax_of_a_row_that_no_block_can_hold():
    with pytest.raises(RuntimeError, match="CUDA error: invalid argument"):
        fused.softmax(randn(1, 100_000))
    assert fused.softmax(randn(1, 1)).item() == 1


def test_an_empty_grid_raises():
    with pytest.raises(RuntimeError, match="CUDA error: invalid"):
        fused.count_positive(randn(0))


def test_matmul_through_accessors():
    a, b = randn(20, 35), randn(17, 35).T
    assert_close(fused.matmul(a, b), (a.double() @ b.double()).float())


def test_matmul_has_a_gradient():
    class Matmul(torch.autograd.Function):
        @staticmethod
        def forward(context, a, b):
            context.save_for_backward(a, b)
            return fused.matmul(a, b)

        @staticmethod
        def backward(context, grad):
            a, b = context.saved_tensors
            return fused.matmul(grad, b.T), fused.matmul(a.T, grad)

    inputs = randn(5, 6).requires_grad_(), randn(6, 7).requires_grad_()
    got = torch.autograd.grad(Matmul.apply(*inputs).sum(), inputs)
    assert_close(got, torch.autograd.grad(torch.mm(*inputs).sum(), inputs))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_scatter_add(dtype):
    index, x = torch.arange(200, device="cuda") % 8, torch.ones(200, dtype=dtype, device="cuda")
    out = x.new_zeros(8)
    fused.scatter_add_(out, index, x)
    assert out.tolist() == [25] * 8


@pytest.mark.parametrize("side", ["cpu", "cuda"])
def test_filter_on_its_own_stream(side):
    x, weights = randn(150), torch.tensor([1.0, -2, 1], device=side)
    assert_close(fused.filter(x, weights), x[:-2] - 2 * x[1:-1] + x[2:])


def test_count_with_memory_of_its_own():
    x = randn(1000)
    assert fused.count_positive(x) == (x > 0).sum().item()


def test_a_list_of_tensors_in_one_launch():
    whole = torch.ones(100, device="cuda")
    tensors = [whole[:10], whole[50:], randn(7)]
    expected = [3 * each for each in tensors]
    fused.scale_all_(tensors, 3)
    assert_close(tensors, expected)
    assert whole[10:50].eq(1).all()


def test_the_current_stream_is_pytorchs():
    with torch.cuda.stream(torch.cuda.Stream()):
        assert fused.current_stream() == torch.cuda.current_stream().cuda_stream != 0
    assert fused.current_stream() == 0


@pytest.mark.parametrize(
    "kernel, reference",
    [
        ("shift", lambda x: x.roll(-1)),
        ("reverse", lambda x: x.flip(0)),
        ("total", lambda x: x.sum().expand(100)),
        ("neighbour", lambda x: x.view(50, 2).flip(1).flatten()),
        ("logarithm", torch.log),
        ("quotient", lambda x: 1000 // x),
        ("wait_twice", torch.clone),
        ("copy", torch.clone),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_inline_kernel(kernel, reference):
    x = torch.arange(1.0, 101.0, device="cuda")
    assert_close(extension().run(kernel, x, False), reference(x))


def test_an_inline_function_checks_its_device():
    with pytest.raises(RuntimeError, match="x must be a CUDA tensor"):
        extension().run("shift", torch.ones(4), False)
