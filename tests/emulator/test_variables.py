"""The values behind a fault."""

import numpy as np
import pytest

import gpulib
from gpulib.emulator import rewind
from gpulib.emulator.debugger import rerun
from gpulib.faults import check_options
from gpulib.runtime.backend import get_backend


@pytest.fixture
def fault_of(emulator):
    backend = get_backend()

    def fault_of(source, grid, block, *args, nan=False):
        backend.begin(check_options(nan))
        args = [gpulib.asarray(each) if isinstance(each, np.ndarray) else each for each in args]
        gpulib.Kernel(source, "k")(grid, block, args)
        fault = backend.fault()
        backend.reset()
        return fault

    yield fault_of
    backend.begin(check_options())


GATHER = """__device__ __forceinline__ float fetch(const float* table, int row, int n) {
  const float* entry = table + row;
  return *entry / n;
}
__global__ void k(const int* rows, const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = fetch(x, rows[i], n);
  int later = i + 1;
  y[i] += later;
}"""


def gather_arguments(size=128):
    rows = np.zeros(size, "i4")
    rows[size - 58] = 4242
    return rows, np.ones(100, "f4"), np.zeros(size, "f4"), 100


def test_the_variables_are_those_of_the_inlined_call(fault_of):
    fault = fault_of(GATHER, 2, 64, *gather_arguments())
    assert [line.number for line in fault.cuda_stack] == [7, 3]
    assert repr(fault.variables) == "{'table': &x[0], 'row': 4242, 'n': 100, 'entry': &x[4242]}"
    assert "table = &x[0], row = 4242, n = 100, entry = &x[4242]" in repr(fault)
    assert "called from k.cu:7   y[i] = fetch(x, rows[i], n);" in repr(fault)


def test_structs_halves_and_arrays(fault_of):
    source = """#include <cuda_fp16.h>
    struct Base { short tag; };
    struct Item : Base { __half weight; float grid[2][2]; unsigned low : 3; int high : 5; };
    __global__ void k(float* y, int n) {
      Item item;
      item.tag = -3, item.weight = 1.5f, item.low = 5, item.high = -2;
      item.grid[0][0] = 1, item.grid[0][1] = 2, item.grid[1][0] = n;
      const int size = 4;
      bool is_odd = n % 2;
      y[n * size] = is_odd;
    }"""
    variables = fault_of(source, 1, 1, np.zeros(4, "f4"), 7).variables
    item = {"tag": -3, "weight": 1.5, "grid": [[1, 2], [7, None]], "low": 5, "high": -2}
    assert {**variables, "y": 0} == {"y": 0, "n": 7, "item": item, "size": 4, "is_odd": True}


def test_a_thread_keeps_the_value_from_its_own_branch(fault_of):
    source = """__global__ void k(float* y, int n) {
      int t = threadIdx.x, choice = 1;
      if (t < 2) { choice = 5 * t; y[choice] = 0; }
      y[t * n] = 1;
    }"""
    fault = fault_of(source, 1, 4, np.zeros(16, "f4"), 6)
    assert (fault.variables["t"], fault.variables["choice"]) == (3, 1)


SUM = """__global__ void k(const float* x, float* y, int n) {
  float sum = 0;
  for (int i = 0; i < n; i++) {
    float v = x[i];
    sum += %s;
  }
  y[0] = sum;
}"""


def test_a_fault_that_shows_late_has_the_values_of_its_cause(fault_of):
    x, y = np.ones(20, "f4"), np.zeros(1, "f4")
    x[[3, 7]] = -1, 0
    fault = fault_of(SUM % "fmaxf(sqrtf(v), 0) / v", 1, 1, x, y, 20, nan=True)
    assert (fault.kind, fault.variables["i"], fault.variables["sum"]) == ("nan", 7, 6)
    fault = fault_of(SUM % "100 / (int)v", 1, 1, x, y, 20)
    assert (fault.kind, fault.variables["i"]) == ("division_by_zero", 7)
    partly = gpulib.empty(20, "float32")
    partly[:12] = 1
    fault = fault_of(SUM % "v", 1, 1, partly, y, 20)
    assert (fault.kind, fault.variables["i"]) == ("uninitialized_read", 12)


def test_an_assert_and_a_race(fault_of):
    source = "__global__ void k(int n) { int twice = 2 * threadIdx.x;\n assert(twice < n); }"
    assert fault_of(source, 1, 32, 9).variables == {"n": 9, "twice": 10}
    source = """__global__ void k(int* y) {
      __shared__ int s[64];
      int t = threadIdx.x;
      s[t] = t;
      y[t] = s[63 - t];
    }"""
    fault = fault_of(source, 1, 64, np.zeros(64, "i4"))
    assert (fault.kind, fault.variables["t"]) == ("race", fault.thread[0])


def test_a_race_between_blocks_and_a_missed_barrier(fault_of):
    source = """__global__ void k(int* y) {
      int mine = 2 * blockIdx.x;
      if (blockIdx.x % 999 == 0) *y = mine;
    }"""
    fault = fault_of(source, 1000, 64, np.zeros(1, "i4"))
    assert (fault.kind, fault.variables["mine"]) == ("race", 2 * fault.block[0])
    source = """__global__ void k(int* y) {
      int t = threadIdx.x;
      if (t < 16)
        __syncthreads();
      y[t] = t;
    }"""
    fault = fault_of(source, 1, 64, np.zeros(64, "i4"))
    assert (fault.kind, fault.variables["t"]) == ("deadlock", 16)


def test_the_second_run_starts_from_the_same_memory_and_leaves_no_mark(fault_of, capsys):
    source = """__device__ int launches = 40;
    __global__ void k(int* counts, float* fresh, float* y) {
      int seen = counts[100000 * threadIdx.x]++, launch = launches + 1;
      __syncthreads();
      if (!threadIdx.x) launches = launch;
      fresh[threadIdx.x] = seen;
      printf("once\\n");
      y[seen + launch] = 0;
    }"""
    counts, fresh = gpulib.asarray(np.full(100001, 5, "i4")), gpulib.empty(4, "float32")
    for turn in range(2):
        fault = fault_of(source, 1, 2, counts, fresh, np.zeros(1, "f4"))
        assert (fault.variables["seen"], fault.variables["launch"]) == (5 + turn, 41 + turn)
        assert capsys.readouterr().out == "once\n" * 2
    assert counts.get()[[0, 1, -1]].tolist() == [7, 5, 7]
    assert get_backend().written(fresh.ptr, 16).tolist() == [True] * 8 + [False] * 8


def test_a_value_from_other_blocks_is_the_real_one(fault_of):
    source = """__global__ void k(int* count, int* y) {
      int ticket = atomicAdd(count, 1);
      if (blockIdx.x == 5) y[-1] = ticket;
    }"""
    assert fault_of(source, 8, 1, np.zeros(1, "i4"), np.zeros(1, "i4")).variables["ticket"] == 5


def test_variables_are_left_out_if_the_debug_build_does_otherwise(fault_of):
    source = """__global__ void k(int* y, int n) {
    #ifndef __CUDACC_DEBUG__
      n += 100;
    #endif
      y[n] = 1;
    }"""
    for n in (0, 50):  # it has no fault, or one at another address
        fault = fault_of(source, 1, 1, np.zeros(4, "i4"), n)
        assert (fault.kind, fault.variables) == ("illegal_address", None)


def test_variables_are_left_out_past_the_limits(fault_of, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rerun, "SECONDS_FOR_A_FAULT", -1)
        assert fault_of(GATHER, 2, 64, *gather_arguments()).variables is None
    monkeypatch.setattr(rewind, "LIMIT", 1000)
    # More than one batch, so that some blocks have written before the fault.
    assert fault_of(GATHER, 2048, 64, *gather_arguments(131072)).variables is None
