"""Races between streams are named at both lines, and their correct look-alikes pass."""

import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from adapter_tools import run_pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulib.emulator.stretches import stretches_of

SUITE = Path(__file__).with_name("suites") / "with_streams.py"


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    if not all(map(find_spec, ["torch", "triton", "numba_cuda"])):
        pytest.skip("needs all the libraries")
    report = tmp_path_factory.mktemp("streams") / "report.xml"
    return run_pytest(SUITE.parent, report, "--gpulib", SUITE.name)


def marked_lines(test):
    lines = SUITE.read_text().splitlines()
    start, marks = lines.index(f"def {test}():") + 1, {}
    for number, line in enumerate(lines[start:], start + 1):
        if line.startswith("def "):
            break
        marks[line.rpartition("# ")[2]] = number
    return marks.get("first"), marks["second"]


def test_correct_programs_pass(session):
    correct = {name: each for name, each in session.results.items() if "::test_race_" not in name}
    assert len(correct) >= 50, session.output
    assert {name: each for name, each in correct.items() if each.outcome != "passed"} == {}
    assert re.findall(r"warning: (.*)", session.output) == ["race in `sum`"]  # the allowed one


@pytest.mark.parametrize("test", re.findall(r"def (test_race_\w+)", SUITE.read_text()))
def test_a_race_is_named_at_both_lines(session, test):
    result, (first, second) = session.results[f"with_streams::{test}"], marked_lines(test)
    assert result.outcome == "failure" and result.text.startswith("race in `"), result.text
    assert re.search(rf"launched at with_streams.py:{second}\b", result.text), result.text
    assert first is None or f"step: with_streams.py:{first} " in result.text, result.text


MEMORY = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6)
views = st.tuples(*map(st.slices, MEMORY.shape)).map(MEMORY.__getitem__).filter(np.size)


@settings(max_examples=200)
@given(views, views, st.permutations(range(3)))
def test_views_meet_if_they_share_an_element(first, second, axes):
    first = first.transpose(axes)
    a, b = (stretches_of(x.ctypes.data, x.shape, x.strides, 2) for x in (first, second))
    assert a.meets(b) == np.isin(second, first).any()
    assert not a.covers(b) or np.isin(second, first).all()
    assert a.covers(a)
