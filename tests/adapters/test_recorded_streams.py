"""Races in a GPU's steps and waits, and what a launch's changes to memory tell of it."""

import numpy as np
import pytest

from gpulib.adapters.ordering.observed import Watched
from gpulib.adapters.ordering.recorded import StreamEvent, races_in
from gpulib.adapters.ordering.uses import GpuUse, Layout
from gpulib.runtime.launch import ArrayArgument

WRITE = GpuUse(0, Layout.of_bytes(0, 64), writes=True)


def step(line, stream, *uses, action="step"):
    return StreamEvent(action, ("main.py", line), stream, handle=8, name="it", uses=uses)


def sureness(*events):
    return {race.is_sure for race in races_in(events)}


@pytest.mark.parametrize(
    ("between", "is_ordered"),
    [
        ([], False),
        ([StreamEvent("host", None, 7)], True),
        ([StreamEvent("host", None, 8)], False),
        ([StreamEvent("host")], True),
        ([StreamEvent("record", None, 7, handle=1), StreamEvent("host", handle=1)], True),
        ([StreamEvent("record", None, 7, handle=1), StreamEvent("wait", None, 0, handle=1)], True),
        ([StreamEvent("record", None, 8, handle=1), StreamEvent("wait", None, 0, handle=1)], False),
    ],
)
def test_what_orders_two_streams(between, is_ordered):
    assert (not sureness(step(1, 7, WRITE), *between, step(2, 0, WRITE))) == is_ordered


@pytest.mark.parametrize(("waiting_line", "found"), [(1, set()), (2, {False})])
def test_a_download_that_its_own_line_does_not_wait_for_is_a_suspect(waiting_line, found):
    wait = StreamEvent("host", ("main.py", waiting_line), 7)
    assert sureness(step(1, 7, action="download"), wait) == found


def test_the_host_may_change_what_it_uploads_only_after_a_wait():
    upload, change = step(1, 7, action="upload"), StreamEvent("changed", handle=8)
    assert sureness(upload, change) == {True}
    assert sureness(upload, StreamEvent("host", None, 7), change) == set()


def launch(stream, written, is_atomic=False, was_alone=True):
    """A kernel that is given all of an array of 16 floats."""
    memory = np.zeros(16, "f4")

    def read(start, size):
        return memory.view("u1")[start : start + size].copy()

    watched = Watched.of_array(ArrayArgument("x", 0, "float32", (16,), 4), (0, 64), is_atomic, read)
    memory[written] = 1
    return step(stream, stream, *watched.uses(was_alone))


@pytest.mark.parametrize(
    ("first", "second", "is_sure"),
    [
        (np.s_[:], np.s_[:0], True),
        (np.s_[:0], np.s_[:], True),
        (np.s_[:9], np.s_[8:], True),
        (np.s_[:8], np.s_[8:], False),
        (np.s_[::2], np.s_[1::2], False),
        (np.s_[:8], np.s_[:0], False),
        (np.arange(16) != 5, np.s_[5:6], False),
    ],
)
def test_two_kernels_on_one_array(first, second, is_sure):
    assert max(sureness(launch(1, first), launch(2, second))) == is_sure


def test_atomics_readers_and_another_thread_s_changes_are_no_sure_race():
    whole = np.s_[:]
    assert sureness(launch(1, whole, is_atomic=True), launch(2, whole, is_atomic=True)) == {False}
    assert not sureness(launch(1, np.s_[:0]), launch(2, np.s_[:0]))
    assert sureness(launch(1, whole, was_alone=False), launch(2, np.s_[:8])) == {False}
