"""What Triton makes for an H100. It runs with `--gpulib-gpu h100`, or on such a GPU."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@pytest.fixture(autouse=True)
def scratch():
    torch.manual_seed(0)
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))


def random(*shape, dtype=torch.float16):
    if dtype == torch.int8:
        return torch.randint(-100, 100, shape, dtype=dtype).cuda()
    return torch.randn(shape).to(dtype).cuda()


def assert_near(found, exact, tolerance=2e-3):
    exact = exact.cpu()
    assert (found.cpu().double() - exact).abs().max() <= tolerance * exact.abs().max()


@triton.jit
def product(a, b, c, K, am, ak, bk, bn, M: tl.constexpr, N: tl.constexpr, STEP: tl.constexpr):
    m, n, k = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, STEP)
    total = tl.zeros((M, N), c.dtype.element_ty)
    for start in range(0, K, STEP):
        left = tl.load(a + m * am + (start + k[None, :]) * ak)
        right = tl.load(b + (start + k[:, None]) * bk + n * bn)
        total = tl.dot(left, right, total, out_dtype=c.dtype.element_ty)
    tl.store(c + m * N + n, total)


@pytest.mark.parametrize(
    ("dtype", "sums", "turned", "n", "step", "options"),
    [
        (torch.float16, torch.float32, "", 16, 16, {}),  # a swizzle of 32 bytes
        (torch.bfloat16, torch.float32, "a", 32, 32, {}),  # of 64
        (torch.float16, torch.float16, "b", 64, 64, {"num_warps": 8}),
        (torch.float32, torch.float32, "b", 32, 32, {}),
        (torch.int8, torch.int32, "b", 32, 64, {}),
        (torch.float8_e4m3fn, torch.float32, "b", 32, 64, {}),
        (torch.float16, torch.float32, "", 128, 32, {"num_ctas": 2}),
    ],
)
def test_a_product(dtype, sums, turned, n, step, options):
    a = random(128, 256, dtype=dtype) if turned != "a" else random(256, 128, dtype=dtype).T
    b = random(256, n, dtype=dtype) if turned != "b" else random(n, 256, dtype=dtype).T
    c = torch.empty(128, n, dtype=sums, device="cuda")
    kernel = product[(1,)](a, b, c, 256, *a.stride(), *b.stride(), 128, n, step, **options)
    assert "wgmma" in kernel.asm["ptx"]
    assert_near(c, a.cpu().double() @ b.cpu().double(), 4e-3)


@triton.jit
def persistent(a, b, c, M, N, K, ON_DEVICE: tl.constexpr, SPECIALIZE: tl.constexpr):
    if ON_DEVICE:
        a = tl.make_tensor_descriptor(a, [M, K], [K, 1], [128, 64])
        b = tl.make_tensor_descriptor(b, [N, K], [K, 1], [64, 64])
        c = tl.make_tensor_descriptor(c, [M, N], [N, 1], [128, 64])
    across = tl.cdiv(N, 64)
    for tile in tl.range(tl.program_id(0), tl.cdiv(M, 128) * across, 2, warp_specialize=SPECIALIZE):
        top, left = tile // across * 128, tile % across * 64
        total = tl.zeros((128, 64), tl.float32)
        for k in range(0, K, 64):
            total = tl.dot(a.load([top, k]), b.load([left, k]).T, total)
        c.store([top, left], total.to(tl.float16))


@pytest.mark.parametrize(("on_device", "specialize"), [(False, False), (True, False), (True, True)])
def test_a_persistent_product_with_descriptors(on_device, specialize):
    a, b, c = random(200, 328), random(136, 328), torch.empty(200, 136, device="cuda").half()
    args = a, b, c
    if not on_device:
        boxes = [128, 64], [64, 64], [128, 64]
        args = map(TensorDescriptor.from_tensor, args, boxes)
    kernel = persistent[(2,)](*args, 200, 136, 328, on_device, specialize)
    assert "cp.async.bulk.tensor" in kernel.asm["ptx"]
    assert_near(c, a.double() @ b.double().T)


@triton.jit
def attention(q, k, v, out, length, floor):
    first = tl.program_id(0) * 64
    rows, queries = first + tl.arange(0, 64), q.load([first, 0])
    peak, weight = tl.full((64,), floor, tl.float32), tl.zeros((64,), tl.float32)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, length, 32):
        scores = tl.dot(queries, k.load([start, 0]).T) / 8
        scores = tl.where(rows[:, None] >= start + tl.arange(0, 32), scores, floor)
        higher = tl.maximum(peak, tl.max(scores, 1))
        shares, fading = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        weight, peak = weight * fading + tl.sum(shares, 1), higher
        total = tl.dot(shares.to(tl.float16), v.load([start, 0]), total * fading[:, None])
    out.store([first, 0], (total / weight[:, None]).to(tl.float16))


def test_attention():
    q, k, v, out = (random(128, 64) for _ in range(4))
    boxes = [64, 64], [32, 64], [32, 64], [64, 64]
    attention[(2,)](*map(TensorDescriptor.from_tensor, (q, k, v, out), boxes), 128, -1e30)
    scores = (q.double() @ k.double().T / 8).cpu()
    scores[torch.ones(128, 128).triu(1) > 0] = -torch.inf
    assert_near(out, scores.softmax(1) @ v.cpu().double())


@triton.jit
def accumulate(x, by_tma, by_vectors, in_bfloats):
    tile = x.load([0, 0, 0])
    by_tma.atomic_add([0, 0, 0], tile)
    at = tl.arange(0, 1024).reshape(2, 16, 32)
    tl.atomic_add(by_vectors + at, tile, sem="relaxed")
    tl.atomic_add(in_bfloats + at, tile.to(tl.bfloat16), sem="relaxed")


def test_sums_by_tma_and_by_vector_atomics():
    x = torch.randint(-9, 9, (2, 16, 32)).float().cuda()
    sums = [torch.zeros_like(x), torch.zeros_like(x), torch.zeros_like(x).bfloat16()]
    described = (TensorDescriptor.from_tensor(each, [2, 16, 32]) for each in (x, sums[0]))
    accumulate[(3,)](*described, *sums[1:])
    assert all(torch.equal(each.float(), 3 * x) for each in sums)


@triton.jit
def clamp(x, limit, y, NAN: tl.constexpr):
    at = tl.arange(0, 8)
    bound = tl.load(limit + at)
    mode: tl.constexpr = tl.PropagateNan.ALL if NAN else tl.PropagateNan.NONE
    tl.store(y + at, tl.clamp(tl.load(x + at), -bound, bound, propagate_nan=mode))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("keeps_nan", [False, True])
def test_a_symmetric_clamp(dtype, keeps_nan):
    x = torch.tensor([-3, -0.5, -0.0, 0.5, 3, -torch.inf, 2, torch.nan], dtype=dtype).cuda()
    y = torch.empty_like(x)
    clamp[(1,)](x, torch.full_like(x, 2), y, keeps_nan)
    assert y[:7].tolist() == [-2, -0.5, 0, 0.5, 2, -2, 2] and y[2].signbit()
    assert y[7].isnan() if keeps_nan else y[7].abs() == 2


@triton.jit
def in_steps(a, b, c):
    m, k = tl.arange(0, 64), tl.arange(0, 128)
    left, right = tl.load(a + m[:, None] * 128 + k), tl.load(b + m * 128 + k[:, None])
    total = tl.dot(left, right, tl.full((64, 64), 1.0, tl.float32), max_num_imprecise_acc=64)
    tl.store(c + m[:, None] * 64 + m, total)


def test_a_product_that_is_summed_in_steps():
    a, b = (random(64, 128, dtype=torch.float8_e5m2) for _ in range(2))
    c = torch.empty(64, 64, device="cuda")
    in_steps[(1,)](a, b, c)
    assert_near(c, 1 + a.double() @ b.double().T)
