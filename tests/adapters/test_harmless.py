"""Correct uses of views, atomics and 16-bit sums raise no alarm, even in another order."""

from importlib.util import find_spec
from pathlib import Path

import pytest
from adapter_tools import run_pytest

SUITES = Path(__file__).with_name("suites")


@pytest.mark.skipif(not all(map(find_spec, ["torch", "triton"])), reason="needs the libraries")
def test_no_fault_and_no_warning(tmp_path):
    session = run_pytest(SUITES, tmp_path / "report.xml", "--gpulib-order=1", "harmless.py")
    outcomes = [each.outcome for each in session.results.values()]
    assert outcomes == ["passed"] * 29 and "warning:" not in session.output, session.output
