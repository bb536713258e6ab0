"""Who wrote an element, on which line, and how often."""

import numpy as np
import pytest

import gpulib
from gpulib.tracing import touches

pytestmark = pytest.mark.usefixtures("emulator")


def zeros(shape, dtype="i4"):
    return gpulib.asarray(np.zeros(shape, dtype))


def trace(source, grid, block, *args, **options):
    return gpulib.trace(gpulib.Kernel(source, "k"), grid, block, args, **options)


@pytest.fixture(params=[True, False], ids=["with maps", "too large for maps"])
def has_maps(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr(touches, "MAX_ELEMENTS", 0)
    return request.param


@pytest.mark.parametrize(
    "statement, winner, value, is_once",
    [
        ("atomicCAS(y, 0, t + 7);", 0, 7, True),
        ("found[t] = atomicCAS(y, 0, t + 7);", 0, 7, True),
        ("atomicCAS(y, t - 5, 9 * t);", 5, 45, True),
        ("if (t < 3) atomicCAS(y, t, t + 1);", 2, 3, False),
        ("atomicMax(y, t == 9 ? 4 : 0);", 9, 4, True),
        ("atomicMin(y, t < 20 ? -t : -3);", 19, -19, False),
    ],
)
def test_only_an_atomic_that_wins_writes(has_maps, statement, winner, value, is_once):
    source = f"__global__ void k(int* y, int* found) {{ int t = threadIdx.x; {statement} }}"
    found = trace(source, 1, 32, zeros(1), zeros(32))
    assert found.writer("y", 0) == ((0, 0, 0), (winner, 0, 0), 1, value)
    assert ("more than once" in repr(found)) == (has_maps and not is_once)


def test_a_swap_that_nobody_wins_is_only_a_read():
    found = trace("__global__ void k(int* y) { atomicCAS(y, 5, 1); }", 2, 32, zeros(1))
    assert found.writer("y", 0) is None and "`y` (int32[1]): all read" in repr(found)


def test_the_last_write_through_any_overlapping_argument_counts(has_maps):
    source = """__global__ void k(int* words, unsigned char* bytes) {
      int t = threadIdx.x;
      if (t == 0) words[0] = 1;
      if (t == 1) bytes[5] = 3;
      __syncthreads();
      if (t == 2) bytes[1] = 9;
      if (t == 3) words[1] = 2;
      bytes[8 + t] = 1;
      if (t == 0) bytes[14] = 1;
    }"""
    words = zeros(4)
    found = trace(source, 1, 4, words, words.view("uint8"))
    writes = [found.writer("words", index) for index in range(4)]
    assert [(write.thread[0], write.line, write.value) for write in writes] == [
        (2, 6, 0x901),
        (3, 7, 2),
        (3, 8, 0x1010101),
        (0, 9, 0x10000 if has_maps else None),
    ]
    assert found.writer("bytes", 5)[1:] == ((3, 0, 0), 7, 0)
    assert ("(int32[4]): all written, 2 written more than once" in repr(found)) == has_maps


def test_an_element_is_read_if_any_of_its_bytes_is():
    source = "__global__ void k(int* words, unsigned char* bytes) { bytes[0] = bytes[6]; }"
    words = zeros(3)
    found = trace(source, 1, 1, words, words.view("uint8"))
    assert "`words` (int32[3]): 2 never written, 1 read" in repr(found)
