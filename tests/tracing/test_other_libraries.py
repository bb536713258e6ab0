"""Traces of CuPy's, Numba's and Triton's kernels, through the adapters."""

import numpy as np
import pytest

import gpulib


def traced(function):
    outcome = gpulib.isolate(function, backend="cpu")
    assert outcome.fault is None, outcome
    return outcome.value


def in_cupy():
    import cupy

    source = """extern "C" __global__ void shift(const float* x, float* y, int by) {
      int from = threadIdx.x + by;
      y[threadIdx.x] = x[from];
    }"""
    x, y = cupy.arange(8, dtype="f4"), cupy.zeros(8, "f4")
    kernel = cupy.RawKernel(source, "shift")
    faulty, clean = (gpulib.trace(kernel, (1,), (n,), (x, y, 1)) for n in (8, 7))
    return faulty, clean.writer(y, 2)


def test_cupy():
    faulty, write = traced(in_cupy)
    assert faulty.fault.kind == "illegal_address"
    last = faulty.thread(0, 7)[-1]
    assert (last.line.text, last.variables["from"]) == ("y[threadIdx.x] = x[from];", 8)
    assert (write.thread, write.value) == ((2, 0, 0), 3)


def edited_in_cupy():
    import cupy

    source = """extern "C" __global__ void fill(float* y) {
      // written for 31 threads
      y[threadIdx.x + 1] = 7;
    }"""
    source = source.replace("+ 1", "+ 2").replace("31", "30")
    return gpulib.trace(cupy.RawKernel(source, "fill"), (1,), (32,), (cupy.zeros(32, "f4"),))


def test_an_edited_source_is_shown_as_it_was_compiled():
    trace = traced(edited_in_cupy)
    line = trace.thread(0, 30)[-1].line
    assert (line.file, line.text) == (__file__, "y[threadIdx.x + 2] = 7;")
    html = trace.view("steps")._repr_html_()
    assert "at the fault</div>" in html and "for 30 threads" in html
    assert "y[threadIdx.x + 2] = 7;" in html and "y[threadIdx.x + 1]" not in html


def in_numba():
    from numba import cuda

    @cuda.jit
    def sums(x, out, n):
        i = cuda.grid(1)
        k = 0
        total = 0.0
        while k < n:
            total += x[i + k]
            k += 1
        out[i] = total

    x, out = np.arange(6, dtype="f4"), np.zeros(4, "f4")
    clean = gpulib.trace(sums, 2, 2, (x, out, 3))
    return clean, out.copy(), gpulib.trace(sums, 2, 2, (x, out, 4)).fault


def test_numba():
    pytest.importorskip("numba_cuda")
    trace, out, fault = traced(in_numba)
    assert out.tolist() == [3, 6, 9, 12] and trace.writer(out, 3).block == (1, 0, 0)
    turns = [step.variables for step in trace.thread(1, 0) if step.line.text.startswith("total +=")]
    assert [(turn["k"], turn["total"], turn["n"]) for turn in turns] == [
        (0, 2, 3),
        (1, 5, 3),
        (2, 9, 3),
    ]
    assert [fault.variables[name] for name in ("i", "k", "n")] == [3, 3, 4]


def branches_in_numba():
    from numba import cuda

    @cuda.jit
    def parity(out):
        i = cuda.grid(1)
        if i % 2:
            out[i] = 1
        else:
            out[i] = 2

    return gpulib.trace(parity, 1, 2, (np.zeros(2, "i4"),))


def test_a_writer_names_its_own_branch_in_numba():
    pytest.importorskip("numba_cuda")
    trace = traced(branches_in_numba)
    assert [trace.writer("out", i).line.text for i in (0, 1)] == ["out[i] = 2", "out[i] = 1"]


def in_triton():
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def normalise(x, out, WIDTH: tl.constexpr):
        at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
        row = tl.load(x + at)
        shares = row / tl.sum(row, 0)
        tl.store(out + at, shares)

    x, out = torch.ones(3, 128, device="cuda"), torch.empty(3, 128, device="cuda")
    trace = gpulib.trace(normalise, (3,), None, (x, out), WIDTH=128)
    write = trace.writer(out, (2, 5))
    x[1] = 0
    return trace, write, gpulib.trace(normalise, (3,), None, (x, out), nan=True, WIDTH=128).fault


def test_triton():
    pytest.importorskip("triton")
    trace, write, fault = traced(in_triton)
    assert (write.block, write.value) == ((2, 0, 0), 1 / 128)
    assert write.line.text == trace.thread(2, 5)[-1].line.text == "tl.store(out + at, shares)"
    assert (fault.kind, fault.block) == ("nan", (1, 0, 0))
    assert fault.cuda_line.text == "shares = row / tl.sum(row, 0)"


def test_without_the_adapters_it_says_where_to_call_it(emulator, monkeypatch):
    monkeypatch.setattr(gpulib.adapters, "installed", lambda: False)
    kernel = type("CUDADispatcher", (), {"__module__": "numba.cuda.dispatcher"})()
    with pytest.raises(gpulib.BackendError, match="needs the adapters.*%%isolate"):
        gpulib.trace(kernel, 1, 1, ())
