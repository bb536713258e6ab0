import copy
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl
from torch.testing import assert_close
from triton.tools.tensor_descriptor import TensorDescriptor

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICE = triton.runtime.driver.active.get_active_torch_device()


@triton.jit
def axpy_kernel(x, y, out, a, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    result = a * tl.load(x + at, mask=at < n)
    if y is not None:
        result += tl.load(y + at, mask=at < n)
    tl.store(out + at, result, mask=at < n)


def axpy(a, x, y=None):
    assert x.is_cuda and x.is_contiguous()
    out, n = torch.empty_like(x), x.numel()
    axpy_kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, out, a, n, BLOCK=128)
    return out


@triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["cols"])})
@triton.jit
def softmax_kernel(x, out, strides, cols, BLOCK: tl.constexpr):
    row, col = tl.program_id(0), tl.arange(0, BLOCK)
    v = tl.load(x + row * strides[0] + col * strides[1], mask=col < cols, other=-float("inf"))
    e = tl.exp(v - tl.max(v, 0))
    tl.store(out + row * cols + col, e / tl.sum(e, 0), mask=col < cols)


def softmax(x):
    out = torch.empty(x.shape, device=x.device, dtype=x.dtype)
    softmax_kernel[(len(x),)](x, out, x.stride(), x.shape[1])
    return out


@triton.jit
def product_kernel(a, b, c, M, N, K, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    cols = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, TILE):
        k = start + tl.arange(0, TILE)
        left = tl.load(a + rows * K + k[None, :], (rows < M) & (k[None, :] < K), other=0)
        right = tl.load(b + k[:, None] * N + cols, (k[:, None] < K) & (cols < N), other=0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * N + cols, total, (rows < M) & (cols < N))


@triton.autotune(
    [triton.Config({"BLOCK": 64}, num_warps=1), triton.Config({"BLOCK": 256}, num_warps=2)],
    key=["n"],
    reset_to_zero=["total"],
)
@triton.jit
def sum_kernel(x, total, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(x + at, mask=at < n, other=0)))


@triton.jit
def scan_of_pointers(table, out, WIDTH: tl.constexpr):
    row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    at = tl.arange(0, WIDTH)
    tl.store(out + tl.program_id(0) * WIDTH + at, tl.cumsum(tl.load(row + at), 0))


@triton.jit
def dropout_kernel(x, out, p, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.where(tl.rand(seed, at) > p, tl.load(x + at) / (1 - p), 0))


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, a):
        ctx.a = a
        return axpy(a, x)

    @staticmethod
    def backward(ctx, grad):
        zeros = torch.zeros(grad.shape, device="cuda")
        return axpy(ctx.a, grad.contiguous(), zeros), None


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(13, 30, device="cuda")


@pytest.mark.parametrize("n", [5, 1000])
def test_axpy(n):
    x, y = torch.rand(2, n, device=DEVICE).clone().unbind()
    assert_close(axpy(2.0, x, y.clone()), 2 * x + y)


def test_none_for_a_pointer(x):
    assert_close(axpy(0.5, x), x / 2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(x, dtype):
    assert_close(axpy(2.0, x.to(dtype)), 2 * x.to(dtype))


def test_empty_grid():
    assert axpy(2.0, torch.empty(0, device="cuda")).shape == (0,)


def test_softmax_with_heuristics(x):
    assert_close(softmax(x), x.softmax(1))


def test_softmax_of_a_sliced_view(x):
    assert_close(softmax(x[4:, :19]), x[4:, :19].softmax(1))


def test_softmax_with_masked_scores(x):
    masked = x.masked_fill(torch.arange(30, device=x.device) > 20, -torch.inf)
    assert_close(softmax(masked), masked.softmax(1))


def test_product_on_tensor_cores():
    a, b = torch.randn(40, 48).half().cuda(), torch.randn(48, 64).to("cuda", torch.half)
    c = a.new_empty((40, 64), dtype=torch.float32)
    product_kernel[(2, 2)](a, b, c, 40, 64, 48, TILE=32, num_warps=2)
    assert_close(c, a.float() @ b.float(), atol=1e-3, rtol=1e-3)


def test_autotuned_atomic_sum():
    total = torch.zeros(1, device="cuda")
    sum_kernel[lambda meta: (triton.cdiv(300, meta["BLOCK"]),)](torch.ones(300).cuda(), total, 300)
    assert total.item() == 300 and sum_kernel.best_config in sum_kernel.configs


def test_table_of_pointers():
    rows = [torch.full((32,), float(i), device="cuda") for i in range(3)]
    table = torch.tensor([row.data_ptr() for row in rows], device="cuda")
    out = torch.empty(3, 32, device="cuda")
    scan_of_pointers[(3,)](table, out, 32)
    assert_close(out, torch.stack(rows).cumsum(1))


def test_seeded_dropout():
    ones = torch.ones(512, device="cuda")
    first, again, other = (torch.empty_like(ones) for _ in range(3))
    for out, seed in ((first, 7), (again, 7), (other, 9)):
        dropout_kernel[(4,)](ones, out, 0.5, seed, 128)
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert first.count_nonzero() in range(200, 312)


def test_autograd_function(x):
    x.requires_grad_()
    Scale.apply(x, 3.0)[2:].square().sum().backward()
    assert x.grad.is_cuda
    assert_close(x.grad[2:], 18 * x.detach()[2:])


def test_autograd_grad(x):
    (grad,) = torch.autograd.grad(Scale.apply(x.requires_grad_(), 3.0).mean(), x)
    assert_close(axpy(130.0, grad), torch.ones_like(x))


def test_training_a_module(x):
    layer = torch.nn.Linear(30, 1).to(DEVICE)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.005, momentum=0.5)
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        loss = Scale.apply(layer(x), 2.0).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[2] < losses[0] and layer.weight.device == DEVICE


def test_warm_up_then_launch(x):
    out = torch.empty_like(x)
    compiled = axpy_kernel.warmup(x, None, out, 0.5, 390, BLOCK=128, grid=(1,))
    compiled._init_handles()
    assert compiled.n_regs > 0 and ".entry axpy_kernel" in compiled.asm["ptx"]
    compiled[(4, 1, 1)](x, None, out, 0.5, 390, 128)
    assert_close(out, x / 2)


def test_host_tensor_is_refused(x):
    with pytest.raises(ValueError, match="cpu tensor"):
        axpy(2.0, x, x.cpu())


def test_a_descriptor_from_the_host():
    @triton.jit
    def add_one(source, target):
        target.store([0, 0], source.load([0, 0]) + 1)

    x = torch.ones(16, 16, device="cuda")
    y = torch.zeros_like(x)
    add_one[(1,)](*(TensorDescriptor.from_tensor(each, [16, 16]) for each in (x, y)))
    assert y.sum().item() == 512


def test_compile_error_reaches_the_caller(x):
    with pytest.raises(triton.CompilationError) as raised:
        axpy_kernel[(1,)](x, None, x, 2.0, 10, BLOCK=100)
    assert "power of 2" in f"{raised.value} {raised.value.__cause__}"


def test_tensors_know_where_they_are(x):
    host = x.cpu()
    assert (x.device, (x + 1)[0].device.type, x.get_device()) == (torch.device("cuda:0"), "cuda", 0)
    assert not host.is_cuda and host.device.type == "cpu" and torch.ones(1).is_cpu
    assert x.cuda() is x and host.to(x).is_cuda and "cuda:0" in repr(x)


def test_copies_between_host_and_device_are_apart():
    host = torch.zeros(3)
    device = host.cuda().add_(1)
    device.cpu().add_(1)
    assert host.tolist() == [0] * 3 and device.tolist() == [1] * 3
    with pytest.raises(TypeError, match="cpu"):
        device.numpy()


def test_copied_and_saved_tensors_stay_on_the_device(x):
    file = io.BytesIO()
    torch.save(x, file)
    file.seek(0)
    assert_close(axpy(0.5, torch.load(file)), axpy(0.5, copy.deepcopy(x)))


def test_default_device_and_generator():
    with torch.device("cuda"):
        ones = torch.ones(390)
    draws = [
        torch.rand(390, device="cuda", generator=torch.Generator("cuda").manual_seed(1))
        for _ in range(2)
    ]
    assert_close(axpy(0.5, ones), ones / 2)
    assert torch.equal(*draws)


def test_autocast(x):
    with torch.autocast("cuda", dtype=torch.bfloat16):
        assert (x @ x.T).dtype == torch.bfloat16


def test_streams_and_events(x):
    stream, (start, end) = torch.cuda.Stream(), (torch.cuda.Event(enable_timing=True) for _ in "12")
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.device(x.device), torch.cuda.stream(stream):
        assert torch.cuda.current_stream() == stream
        start.record()
        out = axpy(0.5, x)
        end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) > 0
    assert_close(out, x / 2)


def test_launch_from_a_thread():
    with ThreadPoolExecutor(1) as pool:
        out = pool.submit(lambda: axpy(0.5, torch.ones(390, device="cuda"))).result()
    assert out.sum() == 195


def test_device_properties():
    ours = triton.runtime.driver.active.utils.get_device_properties(DEVICE.index)
    assert ours["multiprocessor_count"] == torch.cuda.get_device_properties(0).multi_processor_count
    assert torch.cuda.get_device_capability() >= (8, 0)
    assert triton.runtime.driver.active.get_current_target().backend == "cuda"


def test_do_bench(x):
    assert triton.testing.do_bench(lambda: axpy(0.5, x), warmup=1, rep=2) > 0


def test_cublas_as_a_reference():
    from triton._C.libtriton import nvidia

    a, b = torch.randn(2, 32, 32, device=DEVICE, dtype=torch.float16)
    out = torch.empty_like(a)
    workspace = torch.empty(32 << 20, device=DEVICE, dtype=torch.uint8)
    nvidia.cublas.CublasLt(workspace).matmul(a, b, out)
    assert_close(out, a @ b.T, atol=0.02, rtol=0.01)
