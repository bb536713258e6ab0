"""Keeping a launch in order with the streams on which other libraries made its arguments."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from cupy.cuda import Event, runtime

from gpulib.runtime.backends.marks import LEGACY_STREAM


def is_capturing(stream: int) -> bool:
    """Whether the stream's work goes into a graph. The default stream's never does."""
    return stream > LEGACY_STREAM and runtime.streamIsCapturing(stream)


def make_wait(waiting: int, busy: int) -> None:
    """Start the next work on `waiting` only when that on `busy` so far is done."""
    if max(waiting, LEGACY_STREAM) == max(busy, LEGACY_STREAM):
        return
    if is_capturing(waiting) or is_capturing(busy):  # a graph cannot depend on work outside it
        return
    event = Event(disable_timing=True)
    runtime.eventRecord(event.ptr, busy)
    runtime.streamWaitEvent(waiting, event.ptr)


@contextmanager
def in_order_with(others: Collection[int], own: int) -> Iterator[int]:
    """Give the stream to launch on, so that the launch acts as if it were on all of these.

    It waits for what `others` have been given, and what they are given later waits for it. If one
    of them is capturing a graph, as under `torch.cuda.graph`, the launch joins that graph.
    """
    stream = next(filter(is_capturing, (own, *others)), own)
    for other in others:
        make_wait(stream, other)
    yield stream
    for other in others:
        make_wait(other, stream)
