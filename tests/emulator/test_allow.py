"""`allow` for a kernel or a line: what it names is a warning, and all else is still a fault."""

import numpy as np
import pytest

import gpulib
from gpulib.faults import CheckOptions, Line, check_options
from gpulib.runtime.backend import get_backend


@pytest.fixture
def run(emulator):
    def run(body, allow, nan=False):
        """The line numbers of the warnings, and the fault. `body` starts at line 2 of `k.cu`."""
        head = "__global__ void k(volatile float* x, float* y) { int t = threadIdx.x;"
        kernel = gpulib.Kernel(f"{head} __shared__ volatile float s[1];\n{body} }}", "k")
        x, y = gpulib.asarray(np.zeros(1, "f4")), gpulib.asarray(np.zeros(64, "f4"))
        backend.begin(check_options(nan, allow))
        kernel(1, 64, (x, y))
        return {warning.cuda_line.number for warning in backend.checked().warnings}, backend.fault()

    backend = get_backend()
    yield run
    backend.begin(CheckOptions())


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("soft*", True),
        ("softmax", True),
        ("softmax<float>", True),
        ("soft", False),
        ("ops.py:12", True),
        ("kernels/*.py:12", True),
        ("/lib/kernels/ops.py:12", True),
        ("ps.py:12", False),
        ("ops.py:1", False),
        ("cell 5:3", True),
    ],
)
def test_a_pattern_is_a_kernel_or_a_line(pattern, matches):
    options = check_options(allow=f"nan, race:{pattern}")
    lines = [Line("/lib/kernels/ops.py", 12), Line("cell 5", 3)]
    assert options.allows("race", "softmax<float>", lines) == matches
    assert not options.allows("deadlock", "softmax<float>", lines)


@pytest.mark.parametrize("entry", ["race:", "race:ops.py", "race:12", "race::12", "race:a.py:x"])
def test_a_pattern_that_can_match_nothing_is_refused(entry):
    with pytest.raises(ValueError, match="a kernel's name or a file and a line"):
        check_options(allow=entry)


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", True])
def test_autotune_takes_a_count(count):
    with pytest.raises(ValueError, match="1 or more"):
        check_options(autotune=count)


def test_only_the_named_kernel_is_allowed(run):
    assert run("*x = t;", "race:k*") == ({2}, None)
    assert run("*x = t;", "race:other")[1].kind == "race"


@pytest.mark.parametrize("cell", ["*x", "*s"])
@pytest.mark.parametrize("allowed", [3, 4])
def test_an_allowed_line_hides_no_other_race_on_the_same_cell(run, cell, allowed):
    body = f"""if (t == 0) {cell} = 0; __syncthreads();
    if (t == 40) y[0] = {cell};
    if (t == 40) y[1] = {cell};
    if (t == 0) {cell} = 1;"""
    _, fault = run(body, f"race:k.cu:{allowed}")
    assert (fault.cuda_line.number, fault.other_line.number) == (5, 7 - allowed)
    get_backend().reset()
    assert run(body, "race:k.cu:3,race:k.cu:4") == ({5}, None)


def test_an_allowed_nan_hides_no_other_in_the_same_store(run):
    body = """float a = y[t] * __int_as_float(0x7f800000);
    float b = sqrtf(y[t] - 1);
    y[t] = t < 32 ? a : b;"""
    warned, fault = run(body, "nan:k.cu:2", nan=True)
    assert (warned, fault.kind, fault.cuda_line.number) == ({2}, "nan", 3)
