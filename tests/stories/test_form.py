"""What the five stories have in common."""

import re
from pathlib import Path

import pytest

from gpulib.notebook.cases import read_cases

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
STORIES = [*sorted(NOTEBOOKS.glob("0[1-5]_*.ipynb")), NOTEBOOKS / "inside_an_extension.ipynb"]
RHYTHM = [
    *("The report", "The parameters", "Reproduce", "The false leads"),
    *("Reduce", "The cause", "The fix", "The check"),
]


@pytest.fixture(params=STORIES, ids=lambda path: path.stem)
def cases(request):
    return read_cases(request.param)


def text_of(cases, kind):
    return "\n".join(cell.source for cell in cases[0].notebook.cells if cell.cell_type == kind)


def test_it_keeps_the_rhythm(cases):
    assert re.findall(r"^## (.*)", text_of(cases, "markdown"), re.MULTILINE) == RHYTHM


def test_every_case_turns_on_a_step(cases):
    """A case whose experiment no cell asks about would pass, having checked nothing."""
    code = text_of(cases, "code")
    steps = set(re.findall(r"^%%step (\w+)", code, re.MULTILINE))
    chosen = {case.parameters.get("experiment", "all") for case in cases}
    assert {"all", "reported", "fixed"} <= chosen <= steps | {"all"}


def test_a_result_comes_within_the_first_four_code_cells(cases):
    code = [cell for cell in cases[0].notebook.cells if cell.cell_type == "code"]
    assert any(cell.outputs for cell in code[2:4])  # the second only repeats the parameters


@pytest.mark.parametrize(
    "name", ["casebook", "close_but_wrong", "inside_a_kernel", "wrong_numbers"]
)
def test_every_case_of_the_other_notebooks_turns_on_a_step(name):
    cases = read_cases(NOTEBOOKS / f"{name}.ipynb")
    steps = set(re.findall(r"^%%step (\w+)", text_of(cases, "code"), re.MULTILINE))
    chosen = {
        value for case in cases for value in case.parameters.values() if isinstance(value, str)
    }
    assert chosen and chosen <= steps
