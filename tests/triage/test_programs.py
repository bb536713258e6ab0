"""Whole programs. Each one's docstring names its fault, and a comment marks the line at fault."""

import re

import pytest
from triage_tools import PROGRAMS, check, reproducer, triage

# Their kernels' source is known, and they fail without the rest of their program.
REPLAYED = ("cupy_aborts", "cupy_late", "cupy_module", "cupy_overrun", "cupy_second_stream")


def programs(clean):
    return [
        pytest.param(path, id=path.stem, marks=[] if "gpulib_" in path.name else pytest.mark.gpu)
        for path in sorted(PROGRAMS.glob("*.py"))
        if path.stem.endswith("clean") == clean
    ]


@pytest.mark.parametrize("path", programs(clean=False))
def test_the_right_kernel_and_line_are_blamed(path, tmp_path):
    pytest.importorskip(path.name.partition("_")[0])
    lines = path.read_text().splitlines()
    kind, kernel = re.match(r'"""(\w+) in `(.+?)`', lines[0]).groups()
    (culprit,) = [number for number, line in enumerate(lines, 1) if line.endswith("# culprit")]

    fault = triage(path, tmp_path, "--budget", "0")

    assert fault["kind"] == kind and kernel in (fault["kernel"] or ""), fault
    assert (fault["python_line"]["file"], fault["python_line"]["number"]) == (path.name, culprit)
    if path.stem in REPLAYED or path.stem.startswith("gpulib"):
        assert fault["cuda_line"]["text"] and fault["cuda_line"]["text"] in path.read_text()
        assert "run_script" not in reproducer(tmp_path)
    else:
        assert "has not been seen to fail" not in (tmp_path / "out/report.md").read_text()


@pytest.mark.parametrize("path", programs(clean=True))
def test_a_correct_program_is_clean(path, tmp_path):
    pytest.importorskip(path.name.partition("_")[0])
    fault = triage(path, tmp_path, status=0)
    assert fault["kind"] is None and "did not finish" not in str(fault["notes"])
    assert "A later run read" not in str(fault["notes"])
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["fault.json", "report.md"]


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "backend"), [("cupy_overrun", "cpu"), ("torch_label", "cuda")])
def test_other_libraries_reproducers_run(name, backend, tmp_path):
    pytest.importorskip(name.partition("_")[0])
    triage(PROGRAMS / f"{name}.py", tmp_path, "--budget", "10")
    case = check("out/repro.ipynb", tmp_path, GPULIB_BACKEND=backend)
    assert case["status"] == "passed", case["reason"]
