"""Correct programs with views, atomics and 16-bit sums. For streams, see `with_streams.py`."""

import cupy as cp
import numpy as np
import pytest
import torch
import triton
import triton.language as tl

MODULE = cp.RawModule(
    code=r"""
#include <cuda_fp16.h>
#define I (blockIdx.x * blockDim.x + threadIdx.x)
extern "C" {
__global__ void total(const float* x, float* y) { atomicAdd(y, x[I]); }
__global__ void histogram(const float* x, int* y) { atomicAdd(y + (int)(8 * x[I]), 1); }
__global__ void largest(const float* x, int* y) { atomicMax(y, __float_as_int(x[I])); }
__global__ void compact(const float* x, float* y, int* count) {
    if (x[I] > 0.5f) y[atomicAdd(count, 1)] = x[I];
}
__global__ void product(const float* x, unsigned* y) {
    unsigned seen, now = *(volatile unsigned*)y;
    do {
        seen = now;
        now = atomicCAS(y, seen, __float_as_uint(__uint_as_float(seen) * (1 + x[I] / 256)));
    } while (now != seen);
}
__global__ void by_blocks(const float* x, float* y) {
    __shared__ float part;
    if (threadIdx.x == 0) part = 0;
    __syncthreads();
    atomicAdd(&part, x[I]);
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(y, part);
}
__global__ void halves(const __half* x, __half* y) { atomicAdd(y + threadIdx.x, x[I]); }
__global__ void pairs(const __half2* x, __half2* y) { y[I] = __hadd2(y[I], x[I]); }
}"""
)
X = np.random.default_rng(0).random(256, "f4")


def launch(name, x, *outputs, blocks=8):
    MODULE.get_function(name)((blocks,), (32,), (cp.asarray(x), *outputs))
    return outputs[0].get()


@triton.jit
def row_sums(x, y, down, across, columns, SUM: tl.constexpr):
    at = tl.arange(0, 32)
    total = tl.zeros([32], SUM)
    for first in range(0, columns, 32):
        where = x + tl.program_id(0) * down + (first + at) * across
        total += tl.load(where, first + at < columns, 0).to(SUM)
    tl.store(y + tl.program_id(0), tl.sum(total))


@triton.jit
def double(x, y, N: tl.constexpr):
    tl.store(y + tl.arange(0, N), 2 * tl.load(x + tl.arange(0, N)))


@triton.jit
def split_product(a, b, c):
    at, part = tl.arange(0, 16), tl.program_id(0) * 16 + tl.arange(0, 16)
    left = tl.load(a + at[:, None] * 64 + part[None, :])
    right = tl.load(b + part[:, None] * 16 + at[None, :])
    tl.atomic_add(c + at[:, None] * 16 + at[None, :], tl.dot(left, right).to(c.dtype.element_ty))


def random(*shape, dtype=torch.float32):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)).to("cuda", dtype)


VIEWS = {
    "transposed": lambda x: x.t(),
    "some columns": lambda x: x[:, 3:40],
    "every other row": lambda x: x[::2],
    "every third column": lambda x: x[:, ::3],
    "one column": lambda x: x[:, 5:6],
    "expanded": lambda x: x[:1].expand(4, -1),
    "overlapping windows": lambda x: x[0].unfold(0, 16, 8),
    "a diagonal": lambda x: x.diagonal()[None],
    "a third of a projection": lambda x: x.chunk(3, dim=1)[1],
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_kernel_that_takes_strides(view):
    x = VIEWS[view](random(8, 48))
    y = torch.empty(len(x), device="cuda")
    row_sums[(len(x),)](x, y, *x.stride(), x.shape[1], tl.float32)
    torch.testing.assert_close(y, x.sum(1))


def test_an_elementwise_kernel_on_two_transposed_arrays():
    x = random(8, 16).t()
    y = torch.empty_like(x)
    double[(1,)](x, y, 128)
    assert torch.equal(y, 2 * x)


def test_one_row_into_another():
    x = random(2, 64)
    double[(1,)](x[0], x[1], 64)
    assert torch.equal(x[1], 2 * x[0])


def test_in_place_on_fewer_elements_than_threads():
    x = torch.ones(32, device="cuda")
    for _ in range(8):
        double[(1,)](x, x, 32)
    assert (x == 256).all()


def test_a_backward_pass_that_reuses_its_own_gradient():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, grad):
            grad = grad.contiguous()
            double[(1,)](grad, grad, 64)
            return grad

    x = random(64).requires_grad_()
    (Double.apply(x) * 3).sum().backward()
    assert (x.grad == 6).all()


@pytest.mark.parametrize("name", ["total", "by_blocks"])
def test_a_sum_of_floats_by_atomics(name):
    assert launch(name, X, cp.zeros(1, "f4")) == pytest.approx(X.sum(), 1e-5)


def test_a_histogram():
    assert (launch("histogram", X, cp.zeros(8, "i4")) == np.bincount((8 * X).astype(int))).all()


def test_a_maximum():
    assert launch("largest", X, cp.zeros(1, "f4").view("i4")).view("f4") == X.max()


def test_a_compaction_that_is_then_sorted():
    kept = np.sort(X[X > 0.5])
    assert (
        np.sort(launch("compact", X, cp.zeros(kept.size, "f4"), cp.zeros(1, "i4"))) == kept
    ).all()


def test_a_product_by_compare_and_swap():
    found = launch("product", X, cp.ones(1, "f4").view("u4")).view("f4")
    assert found == pytest.approx(np.prod(1 + X / 256), 1e-4)


def test_a_short_sum_of_halves_by_atomics():
    found = launch("halves", X.astype("f2"), cp.zeros(32, "f2"))
    np.testing.assert_allclose(found, X.reshape(8, 32).sum(0), 1e-2)


def test_a_residual_in_pairs_of_halves():
    x = X.astype("f2")
    assert (launch("pairs", x, cp.asarray(x), blocks=4) == 2 * x).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("columns", "is_wide"), [(4096, True), (64, False)])
def test_sums_of_16_bit_rows(dtype, columns, is_wide):
    x, y = random(4, columns, dtype=dtype), torch.empty(4, dtype=dtype, device="cuda")
    narrow = tl.float16 if dtype == torch.float16 else tl.bfloat16
    row_sums[(4,)](x, y, *x.stride(), columns, tl.float32 if is_wide else narrow)
    torch.testing.assert_close(y, x.sum(1), rtol=2e-2, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("is_wide", [True, False])
def test_a_product_split_along_k(dtype, is_wide):
    a, b = random(16, 64, dtype=dtype), random(64, 16, dtype=dtype)
    c = torch.zeros(16, 16, dtype=torch.float32 if is_wide else dtype, device="cuda")
    split_product[(4,)](a, b, c)
    torch.testing.assert_close(c.float(), a.float() @ b.float(), rtol=2e-2, atol=0)
