"""The verdict on notebooks in which no cell raises, and on those that cannot be judged here."""

from types import SimpleNamespace

import pytest
from notebook_tools import write_notebook

from gpulib.check import report
from gpulib.check.runner import run_case
from gpulib.notebook import skip
from gpulib.notebook.cases import read_cases
from gpulib.runtime.driver import gpu_problem

SETUP = """
import gpulib
poke = gpulib.Kernel("__global__ void poke(float* x, long long at) { x[at] = 1; }", "poke")
overrun = lambda: poke((1,), (1,), (gpulib.empty(4, "float32"), 1 << 36))
"""


@pytest.fixture
def run(tmp_path):
    def run(*cells, backend=None):
        (case,) = read_cases(write_notebook(tmp_path / "a.ipynb", SETUP, *cells))
        return run_case(case, backend)

    return run


@pytest.mark.parametrize("ending", ["print('done')", "raise SystemExit"])
def test_a_fault_that_no_cell_waits_for_fails(run, ending):
    result = run("overrun()", ending)
    assert result.status == "failed"
    assert "no cell waited" in result.reason and "illegal_address" in result.reason
    assert "kernel `poke`" in result.reason and "launched at cell 1, line 3" in result.reason


@pytest.mark.gpu
def test_a_context_that_plain_cupy_ended_is_a_warning(tmp_path):
    source = """
        import cupy
        k = cupy.RawKernel('extern "C" __global__ void poke(int* x) { x[1L << 36] = 1; }', "poke")
        x = cupy.empty(4, "int32")
        k((1,), (1,), (x,))
    """
    (warning,) = run_case(read_cases(write_notebook(tmp_path / "a.ipynb", source))[0]).warnings
    assert "illegal_address (CUDA error 700)" in warning


def test_a_fault_that_a_cell_catches_passes(run):
    result = run("overrun()", "try: gpulib.synchronize()\nexcept gpulib.DeviceError: pass")
    assert (result.status, result.warnings) == ("passed", ())


def test_an_exception_under_an_unnamed_isolate_fails(run):
    result = run("%%isolate\nassert 1 == 2, 'wrong sum'", "%%isolate named\n1 / 0")
    assert result.status == "failed"
    assert result.reason == "cell 2, under %%isolate: AssertionError: wrong sum"


def test_a_gpu_fault_under_an_unnamed_isolate_is_a_warning_in_every_report(tmp_path, run, capsys):
    result = run("%%isolate\noverrun()", "%%isolate named\noverrun()", "named.fault")
    (warning,) = result.warnings
    assert result.status == "passed" and warning.startswith("cell 2: illegal_address")
    verdicts = [report.Verdict.of(read_cases(tmp_path / "a.ipynb")[0], result, None)]
    report.show(verdicts, tmp_path)
    table = capsys.readouterr().out
    assert "passed, warning" in table and warning in table
    for page in (
        report.as_json(verdicts),
        report.as_junit(verdicts),
        report.as_html(verdicts, [""]),
    ):
        assert b"cell 2: illegal_address" in page


def test_a_named_outcome_that_no_cell_reads_is_a_warning(run):
    result = run(
        "%%isolate outcome\nassert 1 == 2, 'wrong sum'",
        "%%isolate outcome\n1 / 0",
        "gpulib.expect(outcome, 'exception')",
        "%%isolate last\n[][0]",
    )
    assert result.status == "passed"
    assert result.warnings == (
        "cell 2: AssertionError: wrong sum. No later cell reads `outcome`.",
        "cell 5: IndexError: list index out of range. No later cell reads `last`.",
    )


def test_a_refusal_that_no_cell_reads_is_no_pass(run):
    result = run("%%isolate outcome\nraise gpulib.EmulatorRefusal('no textures')")
    assert result.status == "skipped" and "no textures" in result.reason


def test_a_skip_goes_by_the_class_of_an_error_and_not_by_its_words(run):
    result = run("raise gpulib.BackendError('the cuda back end cannot run')", backend="cpu")
    assert result.status == "failed"
    if gpu_problem():
        result = run("gpulib.isolate(int, backend='cuda')", backend="cpu")
        assert result.status == "skipped" and gpu_problem() in result.reason


@pytest.mark.parametrize("reads_host_memory", [0, 1])
def test_a_gpu_that_reads_host_memory_skips(monkeypatch, reads_host_memory):
    from cuda.bindings import driver

    attributes = {
        driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS: reads_host_memory
    }
    mock = SimpleNamespace(
        CUdevice_attribute=driver.CUdevice_attribute,
        cuDeviceGet=lambda index: (0, index),
        cuDeviceGetAttribute=lambda attribute, device: (0, attributes[attribute]),
    )
    monkeypatch.setattr("cuda.bindings.driver", mock)
    monkeypatch.setattr(skip, "backend_name", lambda: "cuda")
    if reads_host_memory:
        with pytest.raises(skip.CaseSkipped, match="HMM"):
            skip.skip_if_gpu_reads_host_memory()
    else:
        skip.skip_if_gpu_reads_host_memory()


def test_a_notebook_can_skip_itself(run):
    result = run("from gpulib.notebook.skip import CaseSkipped\nraise CaseSkipped('HMM')", "1 / 0")
    assert (result.status, result.reason) == ("skipped", "HMM")


PLAIN_CUPY = """
import cupy as cp
twice = cp.RawKernel('extern "C" __global__ void k(float* x) { x[threadIdx.x] *= 2; }', "k")
x = cp.ones(4, "float32")
twice((1,), (4,), (x,))
assert x.get().tolist() == [2] * 4
"""


def test_plain_cupy_runs_on_the_emulator_and_is_checked(tmp_path):
    path = write_notebook(tmp_path / "a.ipynb", PLAIN_CUPY, "twice((1,), (5,), (x,))")
    result = run_case(read_cases(path)[0], "cpu")
    assert result.status == "failed"
    assert result.reason.startswith("a kernel faulted, and no cell waited for it: illegal_address")


@pytest.mark.parametrize(
    "cell",
    [
        "cp.cuda.get_cublas_handle()",
        "try: cp.cuda.get_cublas_handle()\nexcept Exception: pass",
        "%%isolate\ncp.cuda.get_cublas_handle()",
        "gpulib.expect(gpulib.isolate(lambda: cp.cuda.get_cublas_handle()), None)",
    ],
)
def test_what_the_adapters_refuse_skips_the_case(run, cell):
    result = run("import cupy as cp", cell, backend="cpu")
    assert result.status == "skipped" and "get_cublas_handle is not served" in result.reason


def test_a_cell_that_fails_for_want_of_a_refused_result_is_skipped_too(run):
    refused = "%%isolate outcome\nimport cupy\nhandle = cupy.cuda.get_cublas_handle()"
    assert run(refused, "print(handle)", backend="cpu").status == "skipped"
