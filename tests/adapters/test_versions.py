"""A release outside a library's range gets one message, and the manual has the same ranges."""

import pytest
from adapter_tools import ROOT, python

from gpulib.adapters.versions import RANGES


def run_with(folder, package, release, program):
    """The program finds this release first. Only its number is real."""
    record = folder / f"{package}-{release}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: {package}\nVersion: {release}\n")
    (folder / "program.py").write_text(program)
    return python(folder, "-m", "gpulib", "run", "program.py")


def test_an_old_release_is_refused_before_its_code_runs(tmp_path):
    (tmp_path / "triton.py").write_text("print('imported')")
    program = "for _ in range(2):\n    try: import triton\n    except Exception: print('refused')"
    run = run_with(tmp_path, "triton", "3.3.1", program)
    assert (run.returncode, run.stdout.split()) == (2, ["refused", "refused"])
    assert "triton 3.3.1 is not served" in run.stderr
    assert f"pip install 'triton>={RANGES['triton'].oldest}'" in run.stderr


def test_a_new_release_is_tried_with_a_warning(tmp_path):
    pytest.importorskip("numba_cuda")
    program = "from numba import cuda\nprint(cuda.to_device([3])[0])"
    run = run_with(tmp_path, "numba_cuda", "99.0.0", program)
    assert (run.returncode, run.stdout) == (0, "3\n")
    assert run.stderr.count("numba-cuda 99.0.0 is newer than this gpulib") == 1


@pytest.mark.parametrize(("package", "oldest", "newest"), RANGES.values())
def test_the_manual_states_the_range(package, oldest, newest):
    manual = (ROOT / "docs/adapters.md").read_text(encoding="utf-8")
    assert f"`{package}` {oldest} to {newest}" in manual
