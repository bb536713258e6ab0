"""Precision is the verdict only where making a line exact cures the program."""

from types import SimpleNamespace

import pytest
from triage_tools import investigate, said, script

import gpulib
from gpulib.faults import Fault
from gpulib.triage.causes import precision
from gpulib.triage.reading import read_program
from gpulib.triage.runs import Runs
from gpulib.watch.options import RunOptions

pytestmark = pytest.mark.skipif(gpulib.backend_name() != "cpu", reason="these are the emulator's")

PROGRAM = '''
import cupy as cp, numpy as np
kernel = cp.RawKernel(r"""#include <cuda_fp16.h>
extern "C" __global__ void k(const half* x, float* y) {
    x += 512 * threadIdx.x;
    BODY
}""", "k")
x = (np.random.default_rng(0).standard_normal((32, 512)) + MEAN).astype("f2")
y = cp.zeros(32, "f4")
kernel((1,), (32,), (cp.asarray(x), y))
np.testing.assert_allclose(y.get(), x.astype("f8").CHECK)
'''
MEAN = """half sum = 0;
    for (int i = 0; i < 512; i++) sum += x[i];
    y[threadIdx.x] = float(sum) / 512;"""
VARIANCE = """float sum = 0, squares = 0;
    for (int i = 0; i < 512; i++) { float v = x[i]; sum += v; squares += v * v; }
    y[threadIdx.x] = squares / 512 - sum * sum / 512 / 512;"""
ATOMIC = """half* sum = (half*)(y + threadIdx.x);
    for (int i = 0; i < 512; i++) atomicAdd(sum, x[i]);
    y[threadIdx.x] = float(*sum) / 512;"""


@pytest.fixture
def found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def found(body, check, mean=3, **options):
        text = PROGRAM.replace("MEAN", str(mean)).replace("BODY", body).replace("CHECK", check)
        return investigate(script(tmp_path, text), **options)

    return found


@pytest.mark.parametrize("body", [MEAN, ATOMIC], ids=["in a register", "by atomics"])
def test_a_sum_whose_exact_result_passes(found, body):
    finding = found(body, "mean(1), rtol=1e-5")
    assert (finding.fault.kind, finding.fault.cuda_line.number) == ("precision", 6)
    assert "When this line is exact, the program passes" in said(finding)
    assert finding.symptom.python_line.number == 12


def test_a_difference_that_shrinks_is_enough(found):
    assert "the greatest difference shrinks from" in said(found(MEAN, "mean(1) + 1e-6, rtol=1e-8"))


def test_a_cancellation_needs_exact_operands(found):
    finding = found(VARIANCE, "var(1), rtol=1e-3", mean=300)
    fault = finding.fault
    assert (fault.kind, fault.cuda_line.number, fault.other_line.number) == ("precision", 7, 6)
    assert "this line's kernel is exact" in said(finding)


@pytest.mark.parametrize(
    ("body", "check"),
    [
        (MEAN.replace("i < 512", "i < 511"), "mean(1), rtol=1e-3"),  # as large as the rounding
        (VARIANCE, "var(1, ddof=1), rtol=1e-3"),
    ],
    ids=["in half precision", "in float32"],
)
def test_a_wrong_formula_is_not_precision(found, body, check):
    assert found(body, check).fault.kind == "exception"


def test_a_loss_that_no_experiment_cures_is_a_lead(found):
    finding = found(MEAN, "mean(1) * 2, rtol=1e-5")
    assert finding.fault.kind == "exception"
    assert "main.py:6 loses precision, which was not seen to be the cause" in said(finding)


def test_an_approximation_explains_only_a_difference_of_its_size(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = PROGRAM.replace("MEAN", "3").replace(
        "BODY", "y[threadIdx.x] = __sinf(8192.f * float(*x));"
    )
    program = read_program(script(tmp_path, text.rpartition("np.testing")[0]), [], False)
    with Runs(RunOptions(program, "cpu"), "end", 30, print) as emulated:
        emulated.start()

        def explained(difference):
            failure = Fault("exception", f"Greatest absolute difference: {difference}")
            on_gpu = SimpleNamespace(first=SimpleNamespace(fault=failure), plain=emulated.plain)
            return precision.approximated(on_gpu, emulated)

        assert "`sin.approx`" in explained(0.002).fault.message
        assert explained(1.5) is None
