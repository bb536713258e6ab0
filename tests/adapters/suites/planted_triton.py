"""Each test has one bug, on the line that a comment marks with the test's name. None waits."""

import torch
import triton
import triton.language as tl


@triton.jit
def row_sum(x, y):
    tl.store(y, tl.sum(tl.load(x + tl.arange(0, 32))))  # illegal_address


@triton.jit
def copy_row(x, y, start):
    at = tl.arange(0, 128)
    row = tl.load(x + tl.multiple_of(start + at, 16))  # misaligned_address
    tl.store(y + at, row)


@triton.jit(debug=True)
def check(labels):
    tl.device_assert(tl.load(labels) < 10, "label out of range")  # device_assert


@triton.jit
def count(total):
    tl.store(total, tl.load(total) + tl.program_id(0))  # race


@triton.jit
def twice(x, y):
    at = tl.arange(0, 32)
    values = tl.load(x + at)  # uninitialized_read
    tl.store(y + at, 2 * values)


SHUFFLE_HALF = tl.constexpr(
    """{ .reg .pred low; .reg .b32 lane; mov.u32 lane, %laneid; setp.lt.u32 low, lane, 16;
    mov.b32 $0, 0; @low shfl.sync.down.b32 $0, $1, 8, 31, 0xffff; }"""
)


@triton.jit
def neighbour(x):
    at = x + tl.arange(0, 32)
    v = tl.load(at)
    v = tl.inline_asm_elementwise(SHUFFLE_HALF, "=&r,r", [v], tl.int32, False, 1)  # partial_warp
    tl.store(at, v)


WAIT_APART = tl.constexpr(
    """{ .reg .pred first; .reg .b32 t; mov.u32 t, %tid.x; setp.lt.u32 first, t, 32;
    @first bar.sync 1; @!first bar.sync 2; mov.b32 $0, $1; }"""
)


@triton.jit
def stage(x):
    at = x + tl.arange(0, 64)
    v = tl.load(at)
    v = tl.inline_asm_elementwise(WAIT_APART, "=r,r", [v], tl.int32, False, 1)  # deadlock
    tl.store(at, v)


@triton.jit
def softmax(x, y):
    values = tl.load(x + tl.arange(0, 32))
    powers = tl.exp(values)
    shares = powers / tl.sum(powers)  # nan
    tl.store(y + tl.arange(0, 32), shares)


@triton.jit
def mean(total, n):
    average = tl.load(total) // n  # division_by_zero
    tl.store(total, average)


def ones(size, dtype=torch.float32):
    return torch.ones(size, dtype=dtype, device="cuda")


def test_illegal_address():
    row_sum[(1,)](ones(30), ones(1))


def test_misaligned_address():
    copy_row[(1,)](ones(200), ones(128), 3, num_warps=1)


def test_device_assert():
    check[(1,)](10 * ones(1, torch.int32))


def test_race():
    count[(4,)](ones(1))


def test_uninitialized_read():
    x = torch.empty(32, device="cuda")
    x[:31] = 1
    twice[(1,)](x, ones(32))


def test_partial_warp():
    neighbour[(1,)](ones(32, torch.int32), num_warps=1)


def test_deadlock():
    stage[(1,)](ones(64, torch.int32), num_warps=2)


def test_nan():
    softmax[(1,)](200 * ones(32), ones(32))


def test_division_by_zero():
    mean[(1,)](ones(1, torch.int32), 0)


@triton.jit
def blocks_for(sizes, block):
    size = tl.load(sizes)
    count = tl.cdiv(size, block)  # division_by_zero_in_tritons_library
    tl.store(sizes, count)


def test_division_by_zero_in_tritons_library():
    blocks_for[(1,)](ones(1, torch.int32), 0)


@triton.jit
def weights_of(scores):
    shifted = scores - 1
    return tl.softmax(shifted)  # nan_in_a_helper


@triton.jit
def attend(x):
    at = x + tl.arange(0, 32)
    tl.store(at, weights_of(tl.load(at)))


def test_nan_in_a_helper():
    attend[(1,)](-torch.inf * ones(32))
