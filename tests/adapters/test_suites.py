"""Each library's own suite passes, and each bug that is planted beside it is named."""

import re
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest
from adapter_tools import run_pytest

from gpulib.faults import KINDS

SUITES = Path(__file__).with_name("suites")
NEEDS = {"cupy": [], "triton": ["torch", "triton"], "numba": ["numba", "numba_cuda"]}
KERNELS_KINDS = set(KINDS) - {"crash", "timeout", "exception", "precision", "launch_error"}


@pytest.fixture(scope="module", params=list(NEEDS))
def library(request):
    for package in NEEDS[request.param]:
        if find_spec(package) is None:
            pytest.skip(f"needs {package}")
    return request.param


@pytest.fixture(scope="module")
def emulated(library, tmp_path_factory):
    """The planted bugs run first, so the suite also shows that a fault leaves nothing behind."""
    report = tmp_path_factory.mktemp(library) / "report.xml"
    return run_pytest(SUITES, report, "--gpulib-nan", f"planted_{library}.py", f"test_{library}.py")


def results_of(session, module):
    pairs = (name.partition("::")[::2] + (result,) for name, result in session.results.items())
    return {test: result for owner, test, result in pairs if owner == module}


def assert_suite_passed(session, library):
    results = results_of(session, f"test_{library}")
    assert len(results) >= 25, session.output
    assert {name: result for name, result in results.items() if result.outcome != "passed"} == {}


def test_the_suite_passes_on_the_emulator(library, emulated):
    assert "gpulib" not in (SUITES / f"test_{library}.py").read_text()
    assert_suite_passed(emulated, library)
    assert "warning: " not in emulated.output.partition("= gpulib =")[2]


@pytest.mark.gpu
def test_the_suite_passes_with_the_real_library(library, tmp_path):
    assert_suite_passed(run_pytest(SUITES, tmp_path / "report.xml", f"test_{library}.py"), library)


def test_each_planted_bug_is_named_at_its_line(library, emulated):
    file = f"planted_{library}.py"
    lines = (SUITES / file).read_text().splitlines()
    named = set()
    for test, result in results_of(emulated, f"planted_{library}").items():
        mark = test.removeprefix("test_")
        (number,) = [n for n, line in enumerate(lines, 1) if re.search(rf"(#|//) {mark}$", line)]
        kind = mark.partition("_in_")[0]
        assert result.outcome == "failure", test
        if (library, kind) == ("numba", "device_assert"):  # Numba raises it, as on a GPU
            assert f"{file}, line {number}," in result.text
        elif test == "test_nan_in_a_helper" and version("triton").startswith("3.4."):
            assert result.text.startswith("nan ")  # that release gives a helper its caller's line
        else:
            assert re.match(rf"{kind}\b.* in kernel `\w+`", result.text), result.text
            assert f"\n  {file}:{number} " in result.text, result.text
        named.add(kind)
    # Numba's own code tests each divisor, so the GPU never divides by zero.
    assert KERNELS_KINDS - named == ({"division_by_zero"} if library == "numba" else set())


def test_a_fault_names_the_kernel_and_the_argument_plainly(library, emulated):
    text = results_of(emulated, f"planted_{library}")["test_illegal_address"].text
    assert re.search(r"in kernel `(shift|row_sum)`", text)
    assert re.search(r"past the end of `x` \(float32\[3\d\]\)", text)


def test_what_triton_makes_for_an_h100_is_right(tmp_path):
    pytest.importorskip("triton")
    flags = "--gpulib-nan", "--gpulib-gpu", "h100", "test_triton_hopper.py"
    session = run_pytest(SUITES, tmp_path / "report.xml", *flags)
    assert [result.outcome for result in session.results.values()] == ["passed"] * 19, (
        session.output
    )
    assert "warning: " not in session.output.partition("= gpulib =")[2]
