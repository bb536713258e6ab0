"""What a release offered keeps working. Each folder here is named after a release's commit.

It holds that release's public surface, and the notebooks that its `gpulib lab` copied out, most of
them without their outputs. Never edit them.
"""

import json
from pathlib import Path

import pytest
from released import surface

import gpulib
from gpulib.check.runner import run_case
from gpulib.notebook import form
from gpulib.notebook.cases import Case

HERE = Path(__file__).parent
NOTEBOOKS = HERE.parents[1] / "notebooks"
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
# The kinds of parameter that still take every call which one of this kind took.
AT_LEAST = {
    "POSITIONAL_ONLY": POSITIONAL,
    "KEYWORD_ONLY": ("KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD"),
}


@pytest.fixture(params=sorted(HERE.glob("*/surface.json")), ids=lambda path: path.parent.name)
def released(request):
    return json.loads(request.param.read_text())


def broken_calls(old, new):
    """The ways in which a call that fitted the parameters `old` does not fit `new`."""
    now = {p["name"]: p for p in new}
    for place, p in enumerate(old):
        if p["kind"].startswith("VAR_"):
            if p["kind"] not in [q["kind"] for q in new]:
                yield f"*{p['name']} is gone"
        elif p["name"] not in now:
            yield f"{p['name']} is gone"
        elif now[p["name"]]["kind"] not in AT_LEAST.get(p["kind"], (p["kind"],)):
            yield f"{p['name']} is now {now[p['name']]['kind']}"
        elif p["kind"] in POSITIONAL and new.index(now[p["name"]]) != place:
            yield f"{p['name']} has moved"
        elif p["default"] not in (None, now[p["name"]]["default"]):
            yield f"{p['name']} has another default"
    for name in now.keys() - {p["name"] for p in old}:
        if now[name]["default"] is None and not now[name]["kind"].startswith("VAR_"):
            yield f"{name} is new and has no default"


@pytest.mark.parametrize(
    ("changed", "count"),
    [
        (lambda a, b=1, c=2: 0, 0),
        (lambda a: 0, 1),
        (lambda a, b=2: 0, 1),
        (lambda a, *, b=1: 0, 1),
        (lambda a, c=2, b=1: 0, 1),
        (lambda a, b=1, *, c: 0, 1),
    ],
)
def test_the_comparison_notices_a_break(changed, count):
    old = surface.parameters(lambda a, b=1: 0)
    assert len(list(broken_calls(old, surface.parameters(changed)))) == count


def test_names_and_their_parameters(released):
    now = surface.names()
    assert sorted(released["names"].keys() - now.keys()) == []
    broken = [
        f"{name}: {how}"
        for name, old in released["names"].items()
        if old is not None
        for how in broken_calls(old, now[name])
    ]
    assert broken == []


def test_commands_and_their_flags(released):
    now = surface.flags()
    for command, flags in released["flags"].items():
        assert set(flags) <= set(now[command])


def test_notebooks_and_their_parameters(released):
    now = surface.notebook_parameters(NOTEBOOKS)
    for notebook, parameters in released["notebooks"].items():
        assert parameters.items() <= now[notebook].items()


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("*/*.ipynb")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_released_notebook_passes(path, tmp_path):
    copy = tmp_path / path.name
    copy.write_bytes(path.read_bytes())
    result = run_case(Case(copy, form.load(copy), {}), backend=gpulib.backend_name())
    if result.status == "skipped" and "address_space" in path.name:  # it installs an old llvmlite
        pytest.skip(result.reason)
    assert result.status == "passed", result.reason
