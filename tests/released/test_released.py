"""The two promises, held against what `record.py` recorded of the releases.

1. A program that follows the current release's manual keeps working. `surface.json` has that
   release's names, flags, notebooks' parameters and examples.
2. What any release stored opens whole. Each folder, named after a release's commit, has the
   notebooks that its `gpulib lab` copied out, and what its triage wrote. Never edit them.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from notebook_tools import GPULIB, run
from released import record

import gpulib
from gpulib.check.runner import run_case
from gpulib.notebook import form
from gpulib.notebook.cases import Case, read_cases

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
NOTEBOOKS = ROOT / "notebooks"
RELEASED = json.loads((HERE / "surface.json").read_bytes())
STORED = sorted(HERE.glob("*/**/*.ipynb"))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
# The kinds of parameter that still take every call which one of this kind took.
AT_LEAST = {
    "POSITIONAL_ONLY": POSITIONAL,
    "KEYWORD_ONLY": ("KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD"),
}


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
    old = record.parameters(lambda a, b=1: 0)
    assert len(list(broken_calls(old, record.parameters(changed)))) == count


def test_names_and_their_parameters():
    now = record.names()
    assert sorted(RELEASED["names"].keys() - now.keys()) == []
    broken = [
        f"{name}: {how}"
        for name, old in RELEASED["names"].items()
        if old is not None
        for how in broken_calls(old, now[name])
    ]
    assert broken == []


def test_commands_and_their_flags():
    now = record.flags()
    for command, flags in RELEASED["flags"].items():
        assert set(flags) <= set(now[command])


def test_notebooks_and_their_parameters():
    now = record.notebook_parameters(NOTEBOOKS)
    for notebook, parameters in RELEASED["notebooks"].items():
        assert parameters.items() <= now[notebook].items()


def test_the_manuals_examples(tmp_path):
    """test_docs.py runs those that are still in the manual."""
    today = record.examples(ROOT)
    for page, program in RELEASED["examples"].items():
        if program != today.get(page):
            (tmp_path / "examples.py").write_text(program, "utf-8")
            done = run([sys.executable, "examples.py"], tmp_path)
            assert done.returncode == 0, f"{page}: {done.stderr}"


def name_of(path):
    return str(path.relative_to(HERE))


@pytest.mark.parametrize("path", STORED, ids=name_of)
def test_a_notebook_opens_whole(path):
    cases = read_cases(path)
    assert [case.problem for case in cases if case.problem] == []
    stored = json.loads(path.read_bytes())["cells"]
    for old, cell in zip(stored, cases[0].notebook.cells, strict=True):
        assert cell.source == "".join(old["source"])
        assert len(cell.get("outputs", ())) == len(old.get("outputs", ()))


def code_of(path):
    return tuple(cell.source for cell in form.load(path).cells if cell.cell_type == "code")


def with_code_of_their_own():
    """The same code need not run twice, and `make run` runs today's notebooks."""
    today = {code_of(path) for path in NOTEBOOKS.glob("*.ipynb")}
    by_code = {code_of(path): path for path in STORED}
    return [path for code, path in by_code.items() if code not in today]


@pytest.mark.parametrize("path", with_code_of_their_own(), ids=name_of)
def test_a_notebook_passes(path, tmp_path):
    copy = shutil.copytree(path.parent, tmp_path / "copy") / path.name
    result = run_case(Case(copy, form.load(copy), {}), backend=gpulib.backend_name())
    if result.status == "skipped" and "address_space" in path.name:  # it installs an old llvmlite
        pytest.skip(result.reason)
    assert result.status == "passed", result.reason


def test_a_capture_opens_whole():
    path = HERE / "76bb4b7/triage/capture.npz"  # a1a0c67's is in tests/triage/stored
    captured = gpulib.load_capture(path)
    assert list(captured) == ["at"]
    np.testing.assert_array_equal(captured["at"], np.load(path)["data/at"], strict=True)


def test_fault_json_keeps_its_keys_and_their_meanings(tmp_path):
    shutil.copy(HERE / "gather.py", tmp_path)
    done = run([*GPULIB, "triage", "gather.py"], tmp_path, GPULIB_BACKEND="cpu")
    assert done.returncode == 1, done.stderr
    today = json.loads((tmp_path / "triage/fault.json").read_bytes())
    for path in HERE.glob("*/triage/fault.json"):
        stored = json.loads(path.read_bytes())
        assert stored.keys() <= today.keys()
        for key in ("format", "kind", "code", "kernel", "cuda_line", "block", "thread", "access"):
            assert stored[key] == today[key], key
