"""Who wrote an element, on which line, and how often."""

import numpy as np
import pytest

import gpulib
from gpulib.emulator.rerun import RerunTooSlow
from gpulib.tracing import recorder, touches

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


BRANCHES = """__global__ void k(int* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i % 2)
    y[i] = 1;
  else
    y[i] = 2;
}"""


@pytest.mark.parametrize("blocks", [None, [1]], ids=["all blocks have steps", "one has"])
def test_a_writer_names_the_branch_that_its_thread_took(blocks):
    found = trace(BRANCHES, 3, 4, zeros(12), blocks=blocks)
    assert [found.writer("y", i).line for i in range(12)] == 6 * [6, 4]
    assert found.writer("y", 5).line == found.thread(1, 1)[-1].line
    assert found.writer("y", 5).line.text == "y[i] = 1;"
    assert "more than once" not in repr(found)


def test_a_note_says_when_only_the_blocks_with_steps_were_corrected(monkeypatch):
    def run_again(rewind, build, observers, blocks, *rest):
        if blocks is None:
            raise RerunTooSlow
        return real(rewind, build, observers, blocks, *rest)

    real = recorder.run_again
    monkeypatch.setattr(recorder, "run_again", run_again)
    found = trace(BRANCHES, 3, 4, zeros(12), blocks=[1])
    assert [found.writer("y", i).line for i in range(4, 8)] == [6, 4, 6, 4]
    assert "In blocks without steps" in found.notes[-1]


@pytest.mark.parametrize("blocks", [None, [0]], ids=["all blocks have steps", "one has"])
@pytest.mark.parametrize(
    "statements",
    [
        "y[i] = 1; y[i] = 2;",
        "for (int j = 0; j < 3; j++) y[i] += j;",
        "for (int j = 0; j < 30; j++) y[i] += (i + 0.1f) * (j - 14.4f);",  # rounds differently
    ],
)
def test_stores_that_the_optimiser_drops_count(statements, blocks):
    source = f"""__global__ void k(float* y) {{
      int i = blockIdx.x * 32 + threadIdx.x;
      {statements}
    }}"""
    y, plain = zeros(96, "f4"), zeros(96, "f4")
    found = trace(source, 3, 32, y, blocks=blocks)
    assert "all written, 96 written more than once" in repr(found)
    gpulib.Kernel(source, "k")(3, 32, (plain,))
    values = [found.writer(y, i).value for i in range(96)]
    assert values == y.get().tolist() == plain.get().tolist()


def test_writers_agree_with_the_steps_before_a_fault():
    source = BRANCHES.removesuffix("}") + "  assert(i != 2);\n}"
    found = trace(source, 1, 4, zeros(4))
    assert found.fault.kind == "device_assert"
    assert [found.writer("y", i).line for i in range(4)] == [6, 4, 6, 4]


def test_a_store_that_a_fault_forestalled_is_taken_from_the_steps():
    source = """__global__ void k(int* y) {
      assert(blockIdx.x != 0);
      y[blockIdx.x] = 0;
    }"""
    found = trace(source, 2, 1, zeros(2))
    assert found.thread(1, 0)[-1].line == found.writer("y", 1).line == 3


def test_a_later_block_without_steps_stays_the_writer():
    source = "__global__ void k(int* y) { atomicExch(y, 1); }"
    assert trace(source, 3, 1, zeros(1), blocks=[0]).writer("y", 0).block == (2, 0, 0)


def test_where_the_builds_differ_the_launch_has_the_last_word():
    source = """__global__ void k(int* y) {
    #ifdef __CUDACC_DEBUG__
      y[0] = 1;
    #else
      y[0] = 2;
    #endif
    }"""
    found = trace(source, 1, 1, zeros(1))
    assert found.writer("y", 0)[2:] == (5, 2) and "other values in `y`" in found.notes[0]
