"""Each case behaves as it did on a GPU, is refused by name, or is in the manual's table."""

import re
import runpy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
MANUAL = HERE.parents[1] / "docs" / "adapters.md"
RECORDED = sorted(path.stem for path in (HERE / "recordings").glob("*.jsonl"))
NEEDS = {"torch": "torch", "numba": "numba_cuda"}


def differing_on_purpose(library):
    """A row of the table starts with the library, and ends with the names of its cases."""
    section = MANUAL.read_text(encoding="utf-8").partition("## What differs on purpose")[2]
    rows = [line.split("|") for line in section.partition("\n## ")[0].splitlines()]
    rows = [row for row in rows if len(row) > 3 and library in row[1].lower()]
    return {name for row in rows for name in re.findall(r"`([^`]+)`", row[-2])}


@pytest.mark.parametrize("library", RECORDED)
def test_the_emulator_follows_the_recording(library):
    if library in NEEDS and find_spec(NEEDS[library]) is None:
        pytest.skip(f"needs {NEEDS[library]}")
    matching, refused, differing = runpy.run_path(str(HERE / "conformance.py"))["replay"](library)
    listed = differing_on_purpose(library)
    by_name = {name.partition(": ")[2]: f"{name}\n    {how}" for name, how in differing.items()}
    unlisted = [text for name, text in by_name.items() if name not in listed]
    assert not unlisted, "\n".join(unlisted)
    assert not listed - by_name.keys(), "the manual lists cases that do not differ"
    assert len(refused) <= len(matching) / 10, "\n".join(refused)


@pytest.mark.parametrize(
    "other",
    [
        np.array([[1, 2], [3, 4]], "float64"),
        np.array([[1, 2], [3, 4]], "float32", order="F"),
        np.array([[1, 2], [3, 4.001]], "float32"),
        np.array([[1, 2], [3, np.nan]], "float32"),
        np.array([1, 2, 3, 4], "float32"),
        [[1.0, 2.0], [3.0, 4.0]],
    ],
)
def test_a_difference_is_seen(other):
    outcomes = runpy.run_path(str(HERE / "outcomes.py"))
    describe, difference = outcomes["describe"], outcomes["difference"]
    array = np.array([[1, 2], [3, 4]], "float32")
    assert difference(describe(array), describe(np.nextafter(array, 9))) is None
    assert difference(describe(array), describe(other))
