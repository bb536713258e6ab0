"""`%%step`, in one notebook that changes its own `experiment` as it goes."""

import pytest
from notebook_tools import write_notebook

from gpulib.check.runner import run_case
from gpulib.notebook.cases import read_cases

CELLS = {
    "declare": "import gpulib\ngpulib.parameters(experiment=['all', 'first', 'second'])",
    "chosen": "%%step first  # a comment\nran = ['first']\nran",
    "other": "%%step second\nran.append('second')",
    "whole story": "%%step all\nran.append('all')",
    "quiet": "%%step first\nran;",
    "switch": "experiment = 'all'",
    "later": "%%step second\nran.append('second')\nprint(ran)",
    "lines": "%%step first\n\ndef f():\n    1 / 0\nprint(gpulib.isolate(f).fault.python_line)",
    "isolated": "%%step first\n%%isolate outcome\n1 / 0",
    "misspelt": "%%step frist\nran.clear()",
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    path = tmp_path_factory.mktemp("step") / "a.ipynb"
    write_notebook(path, *CELLS.values(), parameters="experiment = 'first'")
    return run_case(read_cases(path)[0])


@pytest.fixture
def outputs(result):
    name_of = {source: name for name, source in CELLS.items()}
    return {name_of[c.source]: c.outputs for c in result.executed.cells if c.source in name_of}


def test_only_the_chosen_step_runs(outputs):
    assert outputs["later"][0].text == "['first', 'second']\n"


def test_a_step_shows_its_last_value_like_any_cell(outputs):
    assert outputs["chosen"][0].data["text/plain"] == "['first']"
    assert outputs["quiet"] == []


def test_lines_count_as_in_the_editor(outputs):
    assert outputs["lines"][0].text == "cell 9, line 4\n"
    assert "at cell 10, line 3" in outputs["isolated"][0].data["text/plain"]


def test_a_misspelt_step_is_an_error(result):
    assert result.status == "failed" and "Did you mean 'first'?" in result.reason
