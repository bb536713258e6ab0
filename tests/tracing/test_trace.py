"""Steps, writers, faults and limits."""

import pickle
import re
import warnings

import numpy as np
import pytest

import gpulib
from gpulib.tracing import steps, touches

pytestmark = pytest.mark.usefixtures("emulator")


def zeros(shape, dtype="f4"):
    return gpulib.asarray(np.zeros(shape, dtype))


# SHOW(x) prints a variable with its thread and its line, and changes nothing.
PRELUDE = r"""#include <cuda_fp16.h>
#define SHOW(e) printf("%d %d %d " #e " %.17g\n", blockIdx.x, threadIdx.x, __LINE__, (double)(e))
"""
PRINTING = {
    "loops": """__global__ void k(const float* x) {
      int t = threadIdx.x;
      float sum = 0;
      for (int i = 0; i < t; i++) {
        float v = x[i + blockIdx.x];
        if (i == 1) continue;
        sum += v; SHOW(sum); SHOW(i); SHOW(v);
        for (long long j = 1LL << 40; j > 1; j >>= 20) {
          SHOW(j); SHOW(i);
        }
        if (sum > 9) break;
      }
      unsigned left = t;
      while (left) {
        left /= 2; SHOW(left);
      }
      do {
        --t; SHOW(t);
      } while (t > 3);
      SHOW(sum); SHOW(left);
    }""",
    "branches": """__global__ void k(const float* x) {
      int t = threadIdx.x, kind = -1;
      double scale = 0.1;
      if (t % 2) {
        kind = 1; SHOW(kind); SHOW(scale);
      } else if (t > 3) {
        short kind = -7; scale *= t; SHOW(kind);
      }
      SHOW(kind); SHOW(scale);
      switch (t % 3) {
        case 0: kind += 10; break;
        case 1: return;
        default: scale = x[t];
      }
      signed char small = -t; SHOW(small); SHOW(kind); SHOW(scale);
    }""",
    "structs and halves": """struct Point { float x; __half w; int cell[2]; };
    __device__ void shift(Point& p, int by) { p.cell[1] += by; }
    __global__ void k(const float* x) {
      int t = threadIdx.x;
      __half h = x[t] / 3; SHOW(h);
      Point p = {x[t], h, {t, -t}}; SHOW(p.x); SHOW(p.w); SHOW(p.cell[1]);
      shift(p, 5); SHOW(p.cell[1]);
      __half2 pair = __halves2half2(h, h * h); SHOW(pair.y);
      float4 quad = make_float4(1, 2, t, 4); SHOW(quad.z);
      float row[3] = {};
      for (int i = 0; i < t; i++) {
        row[i % 3] += x[i]; SHOW(row[0]); SHOW(row[2]);
      }
    }""",
    "calls": """__device__ __forceinline__ float square(float v) {
      float result = v * v; SHOW(v); SHOW(result);
      return result;
    }
    template <int N> __device__ __forceinline__ float norm(const float* x, int t) {
      float v = 0;
      for (int i = 0; i < N; i++) {
        v += square(x[t + i]);
        SHOW(v); SHOW(i);
      }
      return v;
    }
    __device__ int factorial(int n) {
      if (n < 2) return 1;
      int rest = factorial(n - 1);
      SHOW(n); SHOW(rest);
      return n * rest;
    }
    __global__ void k(const float* x) {
      int t = threadIdx.x;
      float v = norm<2>(x, t) + square(t);
      int n = factorial(t);
      SHOW(v); SHOW(n);
    }""",
}


def look_up(variables, expression):
    value = variables
    for part in re.findall(r"\w+", expression):
        value = value[int(part) if part.isdigit() else part]
    return value


@pytest.mark.parametrize("source", PRINTING.values(), ids=PRINTING)
def test_variables_agree_with_printf(capsys, source):
    x = gpulib.asarray(np.arange(16, dtype="f4") + 0.5)
    trace = gpulib.trace(gpulib.Kernel(PRELUDE + source, "k"), 2, 7, (x,))
    printed = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert trace.fault is None and len(printed) > 50
    for block, thread in np.ndindex(2, 7):
        shown = [
            (int(line), name, float(value))
            for its_block, its_thread, line, name, value in printed
            if (int(its_block), int(its_thread)) == (block, thread)
        ]
        traced = [
            (step.line, name, look_up(step.variables, name))
            for step in trace.thread(block=block, thread=thread)
            for name in re.findall(r"SHOW\((.*?)\)", step.line.text)
        ]
        assert traced == shown


SCALE = """__global__ void scale(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {
    float v = 2 * x[i];
    y[i] = v;
  }
}"""


def trace_scale(grid=2, block=32, size=64, n=40, **options):
    x, y = gpulib.asarray(np.arange(size, dtype="f4")), zeros(size)
    return gpulib.trace(gpulib.Kernel(SCALE, "scale"), grid, block, (x, y, n), **options), x, y


def test_steps_lanes_writers_and_results():
    trace, x, y = trace_scale()
    np.testing.assert_array_equal(y.get(), np.r_[2 * np.arange(40), np.zeros(24)])
    inside, outside = trace.thread(block=1, thread=5), trace.thread((1,), (9, 0))
    assert [step.line for step in inside] == [1, 2, 3, 4, 5]
    assert [step.line for step in outside] == [1, 2, 3]
    assert [len(step.lanes) for step in inside] == [32, 32, 32, 8, 8]
    assert (inside[3].line.text, inside[3].variables["v"]) == ("float v = 2 * x[i];", 74)
    assert "v" not in inside[2].variables
    assert trace.writer(y, 37) == ((1, 0, 0), (5, 0, 0), 5, 74) == trace.writer("y", (37,))
    assert trace.writer(y, -1) is None and trace.writer(x, 37) is None
    assert trace.memory() == [(4, "global", 2, 5, None, 5), (5, "global", 2, 5, None, 5)]
    assert "`y` (float32[64]): 24 never written" in repr(trace)


def test_a_loop_on_one_line_has_a_step_for_each_turn():
    source = """__global__ void k(int* y) {
      int sum = 0;
      for (int i = 1; i < 4; i++) sum += i;
      *y = sum;
    }"""
    trace = gpulib.trace(gpulib.Kernel(source, "k"), 1, 1, (zeros(1, "i4"),))
    assert [step.variables["sum"] for step in trace.thread() if step.line == 3] == [1, 3, 6, 6]


def test_lanes_are_those_that_ran_the_line_however_they_part_within_it():
    source = """__device__ int next(int a) { return a + 1; }
    __global__ void k(int* y, int n) {
      int t = threadIdx.x;
      int v = t == 5 ? y[t] : 1;
      if (t < n && t % 2 == 0)
        v += 1;
      if (t > 4) v += next(t);
      switch (t) {
        case 0: v += 2; break;
        case 1:
        case 3: v += 4; break;
        case 7: return;
        default: v += 8;
      }
      for (int i = 0; i < t; i++)
        v += i;
      y[t] = v;
    }"""
    trace = gpulib.trace(gpulib.Kernel(source, "k"), 1, 8, (zeros(8, "i4"), 3))
    lanes = [[(step.line, step.lanes) for step in trace.thread(0, t)] for t in range(8)]
    for its_lanes in lanes:
        assert [ran for line, ran in its_lanes if line in (4, 5, 7, 8)] == 4 * [tuple(range(8))]
    assert (6, (0, 2)) in lanes[2] and (1, (5, 6, 7)) in lanes[5]
    assert (11, (1, 3)) in lanes[3] and (13, (2, 4, 5, 6)) in lanes[4]
    assert [ran for line, ran in lanes[2] if line == 16] == [(1, 2, 3, 4, 5, 6), (2, 3, 4, 5, 6)]


def test_writers_of_views_vectors_and_atomics():
    source = """__global__ void k(float4* rows, int* count, double2* pairs) {
      rows[threadIdx.x] = make_float4(0, 1, 2, threadIdx.x);
      atomicAdd(count, 1);
      pairs[threadIdx.x].x = 1;
      pairs[threadIdx.x].y = 2;
    }"""
    rows, count, pairs = zeros((5, 4))[2:], zeros((), "i4"), zeros((3, 2), "f8")
    trace = gpulib.trace(gpulib.Kernel(source, "k"), 1, 2, (rows, count, pairs))
    assert trace.writer(rows, (1, 3)) == ((0, 0, 0), (1, 0, 0), 2, 1) == trace.writer(rows, 7)
    assert trace.writer(rows, (2, 0)) is None
    assert trace.writer(count, ()) == ((0, 0, 0), (1, 0, 0), 3, 2)
    assert trace.writer(pairs, (1, 1)).line == 5
    assert "`count` (int32[]): all written, 1 written more than once" in repr(trace)
    assert "gpulib-trace" in trace._repr_html_()


def test_a_fault_is_kept_with_the_steps_before_it_and_does_not_stick():
    trace, _, y = trace_scale(grid=300, size=5000, n=5001)
    assert (trace.fault.kind, trace.fault.variables["i"]) == ("illegal_address", 5000)
    assert trace.blocks == [(0, 0, 0), (156, 0, 0), (299, 0, 0)]
    last = trace.thread(trace.fault.block, trace.fault.thread)[-1]
    assert (last.line, last.variables["i"]) == (4, 5000)
    assert trace.thread(0, 0)[-1].line == 5
    assert "3 of the 300 blocks" in trace.notes[0]
    with pytest.raises(ValueError, match=r"not recorded .* blocks=\[5\]"):
        trace.thread(5, 0)
    assert y.get().shape == (5000,)


def test_chosen_blocks_see_what_the_others_did():
    source = """__global__ void k(int* count) {
      int ticket = atomicAdd(count, 1);
      assert(ticket >= 0);
    }"""
    count = zeros(1, "i4")
    trace = gpulib.trace(gpulib.Kernel(source, "k"), (3, 3), 1, (count,), blocks=[(1, 2)])
    assert trace.blocks == [(1, 2, 0)] and trace.thread(7)[1].variables["ticket"] == 7
    assert count.get() == 9


def test_a_nan_and_an_allowed_fault():
    kernel = gpulib.Kernel("__global__ void k(float* y) { *y = *y / *y; }", "k")
    assert gpulib.trace(kernel, 1, 1, (zeros(1),), nan=True).fault.kind == "nan"
    with warnings.catch_warnings(action="ignore"):  # outside an isolated run it is Python's too
        trace = gpulib.trace(kernel, 1, 1, (zeros(1),), nan=True, allow="nan")
    assert trace.fault is None and trace.warnings[0].kind == "nan"
    assert gpulib.trace(kernel, 1, 1, (zeros(1),)).warnings == ()


def test_ptx_has_steps_without_variables():
    ptx = gpulib.Kernel('extern "C" ' + SCALE, "scale").ptx
    y = zeros(4)
    trace = gpulib.trace(gpulib.Kernel.from_ptx(ptx, "scale"), 1, 4, (zeros(4), y, 4))
    assert any(step.line.text.startswith("st.global") for step in trace.thread())
    assert trace.writer(y, 3).thread == (3, 0, 0) and "without variables" in trace.notes[0]


def test_it_comes_back_from_another_process():
    trace, x, y = gpulib.isolate(trace_scale, backend="cpu").value
    assert trace.thread(1, 5)[3].variables["v"] == 74
    assert trace.writer(y, 37).value == 74 and trace.writer(x, 37) is None
    assert trace._repr_html_() == trace_scale()[0]._repr_html_()


def test_long_runs_lose_their_middle_and_large_arrays_their_maps(monkeypatch):
    monkeypatch.setattr(steps, "MAX_BYTES", 1 << 20)
    monkeypatch.setattr(touches, "MAX_ELEMENTS", 1000)
    source = """__global__ void k(float* y) {
      float sum = threadIdx.x;
      for (int i = 0; i < 1000; i++)
        sum += 1;
      y[threadIdx.x] = sum;
    }"""
    y = zeros(2000)
    trace = gpulib.trace(gpulib.Kernel(source, "k"), 1, 1024, (y,))
    sums = [step.variables["sum"] for step in trace.thread(0, 3) if step.line == 4]
    assert (sums[0], sums[-1]) == (4, 1003) and len(sums) < 500
    assert len(pickle.dumps(trace)) < 1.5 * steps.MAX_BYTES
    assert ["no map" in trace.notes[1], "left out" in trace.notes[0]] == [True, True]
    assert trace.writer(y, 3) == ((0, 0, 0), (3, 0, 0), 5, 1003)
    with pytest.raises(ValueError, match="too large"):
        trace.writer(y, 1500)


def test_wrong_arguments_are_named():
    trace, x, y = trace_scale()
    for call, error, words in [
        (lambda: trace.thread(2, 0), ValueError, "outside the grid of 2"),
        (lambda: trace.thread(0, (0, 1)), ValueError, "outside the block of 32"),
        (lambda: trace.thread(0, 1.5), TypeError, "thread is 1.5"),
        (lambda: trace.writer(y, 64), IndexError, "no element 64"),
        (lambda: trace.writer(y, (1, 1)), IndexError, r"shape \(64,\)"),
        (lambda: trace.writer(zeros(64), 0), ValueError, "not among .* 'x', 'y'"),
        (lambda: trace.view("map"), ValueError, "no part 'map'"),
        (lambda: trace_scale(blocks=[2]), ValueError, "outside the grid"),
        (lambda: trace_scale(blocks=1), TypeError, r"blocks=\[1\]"),
        (lambda: trace_scale(blocks="all"), TypeError, "a list of blocks"),
        (lambda: gpulib.trace(print, 1, 1, (x,)), TypeError, "takes a kernel"),
        (lambda: trace_scale(stream=1), TypeError, "no option `stream`"),
        (lambda: gpulib.trace(SCALE, 1, 1, (x,)), TypeError, "takes a kernel"),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_an_array_that_has_changed_is_not_taken_for_an_untouched_one():
    kernel = gpulib.Kernel("__global__ void k(float* spare, float* y) { y[0] = 1; }", "k")
    spare, y = zeros(4), zeros(4)
    copy = pickle.loads(pickle.dumps(gpulib.trace(kernel, 1, 1, (spare, y))))
    assert copy.writer(y, 0).value == 1 and copy.writer(spare, 0) is None
    y[0] = 5
    with pytest.raises(ValueError, match="Give one by name"):
        copy.writer(y, 0)
