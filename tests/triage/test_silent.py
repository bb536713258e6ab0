"""Bugs that raise no error of the GPU's, on whichever back end there is."""

from pathlib import Path

import pytest
from triage_tools import assert_is_as_told, investigate, said, script

SILENT = Path(__file__).with_name("silent")


def programs():
    for path in sorted(SILENT.glob("*.py")):
        marks = [pytest.mark.gpu] if path.stem.endswith("_gpu") else []
        yield pytest.param(path, id=path.stem, marks=marks)


@pytest.mark.parametrize("path", list(programs()))
def test_the_cause_is_named(path, tmp_path, monkeypatch):
    pytest.importorskip(path.name.partition("_")[0])
    monkeypatch.chdir(tmp_path)
    assert_is_as_told(path, investigate(path))


def test_a_nan_that_nothing_checks_is_a_fault_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "main.py"
    path.write_text((SILENT / "cupy_nan_in_kernel.py").read_text().replace("assert ", ""))
    assert investigate(path).fault is None
    assert investigate(path, nan=True).fault.kind == "nan"


@pytest.mark.parametrize(
    ("check", "may_be_harmless"),
    [
        ("assert not np.isnan(y).any()", False),
        ("int(y[0])", False),
        ("np.testing.assert_allclose(y, [1, 1])", False),
        ("np.testing.assert_allclose(y, [np.nan, 2], equal_nan=True)", True),
        ("assert y[np.isfinite(y)].sum() == 2, y", True),
    ],
)
def test_a_nan_is_in_doubt_unless_the_failure_speaks_of_it(
    check, may_be_harmless, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    text = f"""
    import gpulib, numpy as np
    x = gpulib.asarray(np.float32([0, 1]))
    gpulib.Kernel("__global__ void k(float* x) {{ x[0] /= x[0]; }}", "k")(1, 1, (x,))
    y = x.get()
    {check}
    """
    finding = investigate(script(tmp_path, text))
    assert finding.fault.kind == "nan" and ("--allow nan" in said(finding)) == may_be_harmless


def test_an_allowed_fault_is_a_warning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    finding = investigate(SILENT / "cupy_race.py", allow="race")
    assert finding.fault is None and "warning: race in kernel `rotate`" in said(finding)
