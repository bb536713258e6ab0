"""What triage makes of a GPU's journals. They were recorded on an H200. The replays are real."""

import re
import shlex

import pytest
from triage.recording import JOURNALS, PROGRAMS, replaying
from triage_tools import assert_is_as_told, investigate, said

from gpulib.faults import Fault
from gpulib.triage import words
from gpulib.triage.causes import kernel_fault
from gpulib.triage.finding import Finding
from gpulib.triage.report import summary
from gpulib.watch.options import RunOptions
from gpulib.watch.program import UserProgram

RECORDED = [path.name.removesuffix(".tar.xz") for path in sorted(JOURNALS.glob("*.xz"))]
# Any other program takes the one instrumented copy, and no more.
MORE_COPIES = {
    **dict.fromkeys(["cupy_clean", "cupy_graph_clean", "cupy_one_queue_gpu"], ["waiting"]),
    **dict.fromkeys(["cupy_polled_gpu", "cupy_streams_gpu", "triton_refill_gpu"], ["waiting"]),
    **dict.fromkeys(["torch_freed_gpu", "torch_graph_clean", "torch_loader_clean"], ["waiting"]),
    **dict.fromkeys(["cupy_cublas", "cupy_dump_gpu", "cupy_graph"], ["dump"]),
    "torch_download_gpu": ["waiting", "again"],
    "torch_escape_gpu": ["waiting"],
    "triton_saved_gpu": ["spared", "again"],
}


@pytest.fixture
def triaged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(kernel_fault, "dumps_wanted", lambda: True)  # it asks the driver
    return lambda name: investigate(PROGRAMS[name], runs=replaying(name, tmp_path))


@pytest.mark.parametrize("name", RECORDED)
def test_the_verdict_and_the_copies_that_it_takes(name, triaged):
    finding = triaged(name)
    if name.endswith("clean"):
        assert finding.verdict == "clean: no fault found", said(finding)
    else:
        assert_is_as_told(PROGRAMS[name], finding)
    assert finding.copies[1:] == MORE_COPIES.get(name, [])
    assert "logic" not in said(finding)


def test_ordinals():
    numbers = (1, 2, 3, 4, 11, 22, 113, 1001)
    assert " ".join(map(words.ordinal, numbers)) == "1st 2nd 3rd 4th 11th 22nd 113th 1,001st"


@pytest.mark.parametrize(
    ("file", "module", "typed"),
    [
        ("my tools/main.py", None, ["python", "my tools/main.py", "a b"]),
        ("launcher.py", "pytest", ["python", "-m", "pytest", "a b"]),
        ("story.ipynb", None, ["gpulib", "triage", "story.ipynb", "--", "a b"]),
    ],
)
def test_the_report_s_command_runs_the_program_on_a_gpu(file, module, typed, tmp_path):
    program, fault = UserProgram(tmp_path / file, {}, ("a b",), tmp_path, module), Fault("nan", "")
    finding = Finding(RunOptions(program, "cuda", 60), fault)
    command = re.search("```sh\n(.*)\n", summary.report(finding, fault, None))[1]
    assert shlex.split(command) == typed
