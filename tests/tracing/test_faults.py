"""The steps and the maps of a launch that goes wrong tell the same story."""

import numpy as np
import pytest

import gpulib

HEAD = """__global__ void k(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
"""


def kernel(body):
    return gpulib.Kernel(HEAD + body + "}", "k")


def arguments(n):
    return gpulib.asarray(np.arange(n, dtype="float32")), gpulib.zeros(n, "float32"), n


@pytest.mark.parametrize(("grid", "block"), [(1, 128), (4, 32)])
@pytest.mark.parametrize(
    ("body", "shift"), [("if (i <= n) y[i] = i;", 0), ("if (i <= n) y[i - 1] = i;", 1)]
)
def test_the_threads_within_bounds_are_on_the_map(grid, block, body, shift):
    trace = gpulib.trace(kernel(body), grid, block, arguments(100))
    assert trace.fault.kind == "illegal_address"
    for index in (0, 2, 99):
        write, thread = trace.writer("y", index), index + shift
        assert (write.block[0], write.thread[0]) == divmod(thread, block)
        assert (write.line, write.value) == (3, thread)
    assert "`y` (float32[100]): all written" in repr(trace)


def test_blocks_that_run_on_past_the_fault_are_on_the_map():
    trace = gpulib.trace(kernel("if (i < n) y[i] = x[i + 1];"), 4, 32, arguments(100))
    assert trace.fault.block == (3, 0, 0)
    assert trace.writer("y", 2).value == 3 and trace.writer("y", 96) is None
    assert "99 read" in repr(trace) and "4 not written before the fault" in repr(trace)


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("division_by_zero", "y[i] += n / (n - 27 - turn);"),
        ("race", "y[turn == 5 ? 0 : i] += i; __syncthreads();"),
        ("nan", "y[i] += (turn - 5.0f) / (turn - x[5]);"),
    ],
)
def test_a_warning_has_the_variables_of_the_turn_that_went_wrong(kind, line):
    looping = kernel(f"for (int turn = 0; turn < n; turn++) {{\n{line}\n}}")
    options = {"allow": kind, "nan": kind == "nan"}
    outcome = gpulib.isolate(lambda: looping(1, 32, arguments(32)), backend="cpu", **options)
    assert outcome.warnings[0].variables["turn"] == 5
    traced = gpulib.isolate(
        lambda: gpulib.trace(looping, 1, 32, arguments(32), **options), backend="cpu"
    ).value
    assert traced.warnings[0].variables["turn"] == 5
    assert "<div>turn = 5</div>" in traced._repr_html_()


def test_a_warning_has_its_variables_when_the_optimiser_moves_the_use():
    source = """__global__ void k(int* y, int zero) {
        y[threadIdx.x] = threadIdx.x / zero;
        y[threadIdx.x] += 100;
    }"""
    outcome = gpulib.isolate(
        lambda: gpulib.Kernel(source, "k")(1, 32, (gpulib.zeros(32, "i4"), 0)),
        backend="cpu",
        allow="division_by_zero",
    )
    assert [warning.variables["zero"] for warning in outcome.warnings] == [0]
