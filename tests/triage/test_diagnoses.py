"""Causes that break no rule, and their look-alikes: memory, views, autograd and order."""

from importlib.util import find_spec

import pytest
from triage_tools import check, investigate, reproducer, said, script, triage

import gpulib

pytestmark = pytest.mark.skipif(gpulib.backend_name() != "cpu", reason="these are the emulator's")
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")


@pytest.fixture
def found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda text, **options: investigate(script(tmp_path, text), **options)


def test_the_filling_of_an_unwritten_array_is_no_nan(found):
    finding = found("import cupy as cp\nassert cp.roll(cp.ones((8, 8)), 1, 0).sum() == 0")
    assert finding.fault.kind == "exception" and "NaN" not in " ".join(finding.told)


LEAK = """
import cupy as cp
cp.get_default_memory_pool().set_limit(10 << 20)
layers = [cp.ones(1 << 16) for _ in range(4)]
history = []
for step in range(20):
    state = cp.ones(1 << 17)
    history.append(state[:4])
    work = cp.ones(1 << 18).sum()
"""


def test_a_leak_is_named_and_not_the_allocation_that_fails(found):
    fault = found(LEAK).fault
    assert fault.kind == "out_of_memory"
    lines = fault.python_line, fault.other_line, fault.surfaced_at
    assert [line.number for line in lines] == [6, 7, 8]
    assert "2.0 MiB in 4 arrays from" in fault.message and "`history` keeps" in fault.message


def test_one_large_allocation_is_no_leak(found):
    fault = found(LEAK.replace("1 << 18", "1 << 22")).fault
    assert (fault.kind, fault.python_line.number) == ("out_of_memory", 8)
    assert "Nothing has piled up" in fault.message


def test_running_out_is_no_fault_if_the_program_copes(found):
    finding = found(LEAK.partition("for step")[0] + "try: cp.ones(1 << 22)\nexcept MemoryError: 0")
    assert finding.fault is None and "out_of_memory" not in said(finding)


@needs_torch
def test_a_sum_of_losses_keeps_their_graphs(found):
    fault = found("""
        import torch
        torch.cuda.set_per_process_memory_fraction(2**24 / torch.cuda.mem_get_info()[1])
        weight, total = torch.ones(2**18, device="cuda", requires_grad=True), 0
        for step in range(40):
            hidden = weight.exp()
            total += (hidden * 2).sum()
    """).fault
    assert fault.kind == "out_of_memory" and "`total` keeps an autograd graph" in fault.message
    assert (fault.python_line.number, fault.other_line.number) == (5, 6)


SUM = '''
import cupy as cp, numpy as np
add = cp.RawKernel(r"""extern "C" __global__ void add(const float* x, float* y, int* n) {
    atomicAdd(n, 1);
    atomicAdd(y + threadIdx.x, x[blockIdx.x * 32 + threadIdx.x]);
}""", "add")
x = cp.asarray(np.random.default_rng(0).standard_normal(64 * 32, dtype="f4"))
def total():
    y = cp.zeros(32, "f4")
    add((64,), (32,), (x, y, cp.zeros(1, "i4")))
    return y.get()
assert np.array_equal(total(), total())
'''


def test_a_sum_in_no_fixed_order_has_a_reproducer_that_its_cure_mends(tmp_path):
    fault = triage(script(tmp_path, SUM), tmp_path)
    assert (fault["kind"], fault["cuda_line"]["number"]) == ("nondeterminism", 4)
    assert "order=1" in reproducer(tmp_path)
    notebook = tmp_path / "out/repro.ipynb"
    assert check(notebook, tmp_path)["status"] == "passed"
    mended = notebook.read_text().replace("add((64,)", "add((1,)")
    notebook.write_text(mended.replace("fixed = False", "fixed = True"))
    assert check(notebook, tmp_path)["status"] == "passed"


def test_a_sum_that_is_compared_with_a_tolerance_is_only_a_lead(found):
    finding = found(SUM.replace("array_equal(total(), total()", "allclose(total(), total(), 0, 1"))
    assert finding.fault is None and "through the atomic at main.py:4" in said(finding)


def test_a_wrong_formula_is_not_called_nondeterminism(found):
    finding = found(SUM.replace("array_equal(total(), total())", "allclose(total(), 0)"))
    assert finding.fault.kind == "exception"


def test_exact_sums_take_no_copy(found):
    finding = found(SUM.replace("def total", "x = cp.rint(x)\ndef total"))
    assert finding.fault is None and finding.copies == [] and "atomic" not in said(finding)


def test_slots_that_a_counter_hands_out(found):
    body = "atomicAdd(y + threadIdx.x, x[blockIdx.x * 32 + threadIdx.x]);"
    program = SUM.replace("atomicAdd(n, 1);", "int slot = atomicAdd(n, 1);")
    fault = found(program.replace(body, "if (slot < 32) y[slot] = blockIdx.x;")).fault
    assert (fault.kind, fault.cuda_line.number, fault.argument) == ("nondeterminism", 3, "n")


DOWNLOAD = """
import cupy as cp, cupyx
x, (early, late) = cp.ones(8), cupyx.zeros_pinned((2, 8))
x.get(out=late, blocking=False)
x.get(out=early, blocking=False)
total = early.sum()
cp.cuda.Device().synchronize()
assert total == late.sum()
"""


def test_a_copy_that_the_host_reads_before_it_waits(found):
    fault = found(DOWNLOAD).fault
    assert (fault.kind, fault.python_line.number, fault.surfaced_at.number) == ("race", 4, 7)


@pytest.mark.skipif(not find_spec("numba_cuda"), reason="needs Numba")
def test_a_copy_of_numba_s_that_the_host_reads_early(found):
    fault = found("""
        from numba import cuda
        host, stream = cuda.pinned_array(8), cuda.stream()
        cuda.to_device([1.0] * 8).copy_to_host(host, stream=stream)
        assert host.sum() == 8
    """).fault
    assert (fault.kind, fault.python_line.number) == ("race", 3)


def test_a_copy_that_goes_back_to_the_device_needs_no_wait(found):
    back = "y = cp.empty(8)\ny.set(early)\ntotal = (y + cp.asarray(late)).sum() / 2"
    finding = found(DOWNLOAD.replace("total = early.sum()", back))
    assert finding.fault is None and finding.copies == ["order-1"]


COLUMN = '''
import cupy as cp
copy = cp.RawKernel(r"""extern "C" __global__ void copy(const float* x, float* y) {
    y[threadIdx.x] = x[threadIdx.x];
}""", "copy")
column, y = cp.arange(64, dtype="f4").reshape(8, 8)[:, 0], cp.zeros(8, "f4")
copy((1,), (8,), (column, y))
assert (y == column).all()
'''


def test_leaving_a_view_is_the_verdict_if_the_numbers_are_wrong(found):
    fault = found(COLUMN).fault
    assert (fault.kind, fault.cuda_line.number, fault.python_line.number) == ("outside_view", 3, 6)
    assert found(COLUMN, allow="outside_view").fault.kind == "exception"


def test_leaving_a_view_explains_no_other_failure(found):
    assert found(COLUMN.replace("assert (y == column).all()", "{}[0]")).fault.kind == "exception"
    finding = found(COLUMN.replace("assert ", ""))
    assert finding.fault is None and "warning: outside_view" in said(finding)


def test_a_transposed_array_is_the_verdict_only_if_a_contiguous_one_mends_it(found):
    program = COLUMN.replace("[:, 0], cp.zeros(8,", ".T, cp.zeros((8, 8),").replace("(8,)", "(64,)")
    fault = found(program).fault
    assert (fault.kind, fault.argument, fault.python_line.number) == ("outside_view", "x", 6)
    assert found(program.replace("y == column", "y > column")).fault.kind == "exception"


# Only a program's first run fails at this, so every experiment's copy passes.
ONLY_ONCE = """
state = open("state.txt").read()
open("state.txt", "w").write("warm")
assert state == "warm"
"""


def test_a_transposed_array_is_not_blamed_if_any_copy_passes(found, tmp_path):
    (tmp_path / "state.txt").write_text("cold")
    program = COLUMN.replace("[:, 0], cp.zeros(8,", ".T, cp.zeros((8, 8),").partition("assert")[0]
    assert found(program + ONLY_ONCE).fault.kind == "exception"


@needs_torch
def test_a_kernel_that_takes_only_the_stride_of_the_rows(found):
    fault = found("""
        import cupy as cp, numpy as np, torch
        rows = cp.RawKernel('''extern "C" __global__ void rows(float* x, float* y, int pitch) {
            y[blockIdx.x * 4 + threadIdx.x] = x[blockIdx.x * pitch + threadIdx.x];
        }''', "rows")
        x, y = torch.rand(4, 4, device="cuda").t(), torch.zeros(4, 4, device="cuda")
        rows((4,), (4,), (cp.asarray(x), cp.asarray(y), np.int32(x.stride(0))))
        assert torch.equal(x, y)
    """).fault
    assert (fault.kind, fault.argument) == ("outside_view", "x")


TRIPLE = """
import gpulib, torch
kernel = gpulib.Kernel("__global__ void triple(float* x) { x[threadIdx.x] *= 3; }", "triple")
class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.clone()
        kernel(1, 4, (y,))
        return y
    @staticmethod
    def backward(ctx, grad):
        kernel(1, 4, (grad,))
        return grad
x, ones = torch.zeros(4, device="cuda", requires_grad=True), torch.ones(4, device="cuda")
"""


@needs_torch
def test_a_kernel_overwrites_a_gradient_that_is_shared(found):
    fault = found(TRIPLE + "(x * 1 + Triple.apply(x)).backward(ones)\nassert x.grad[0] == 4").fault
    assert (fault.kind, fault.kernel, fault.python_line.number) == ("overwritten", "triple", 11)
    assert "an incoming gradient" in fault.message


@needs_torch
def test_a_kernel_overwrites_what_autograd_saved(found):
    steps = "y = x.exp()\nkernel(1, 4, (y.detach(),))\ny.backward(ones)\nassert x.grad[0] == 1"
    fault = found(TRIPLE + steps).fault
    assert fault.kind == "overwritten"
    assert (fault.python_line.number, fault.other_line.number) == (15, 14)


@needs_torch
def test_a_backward_pass_overwrites_what_it_saved_and_is_run_twice(found):
    fault = found("""
        import gpulib, torch
        double = gpulib.Kernel("__global__ void twice(float* x) { *x *= 2; }", "twice")
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x
            @staticmethod
            def backward(ctx, grad):
                (x,) = ctx.saved_tensors
                double(1, 1, (x.detach(),))
                return x * grad
        x = torch.ones(1, device="cuda", requires_grad=True)
        y = Square.apply(x)
        y.backward(retain_graph=True), y.backward()
        assert x.grad == 4
    """).fault
    assert (fault.kind, fault.kernel, fault.python_line.number) == ("overwritten", "twice", 11)


@needs_torch
def test_a_gradient_that_is_safely_reused_is_not_blamed(found):
    fault = found(TRIPLE + "Triple.apply(x).backward(ones)\nassert x.grad[0] == 2").fault
    assert fault.kind == "exception"


@needs_torch
def test_a_reused_gradient_is_not_blamed_if_any_copy_passes(found, tmp_path):
    (tmp_path / "state.txt").write_text("cold")
    assert found(TRIPLE + "Triple.apply(x).backward(ones)" + ONLY_ONCE).fault.kind == "exception"
