"""For a check that asks only which bytes an access reaches. It is then written once.

    @for_each_reach
    def count_bytes(reach, *, width):
        for offset, nbytes in reach.stretches(width):
            reach.span.stored += nbytes

That gives a step, which runs for each part of an access, and also the step's form in `solo.py`.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpulib.emulator.engine.machine import Request, ask
from gpulib.emulator.engine.solo import Thread, solo_form
from gpulib.emulator.engine.transfer import Shape, each_lane, each_part, has_shape
from gpulib.emulator.native import skip_if, when


class Reach:
    """The lanes of one warp that reach one span. `row` is their block's."""

    def __init__(self, m: Any, step: Any, part: Any, span: Any) -> None:
        self.m, self.step, self.part, self.span, self.row = m, step, part, span, part.row

    def stretches(
        self, width: int, is_done_to: Callable[[Any], Any] | None = None
    ) -> Iterator[tuple[Any, int]]:
        """Each one's offset and bytes. They may be left out if `is_done_to(their end)`."""
        part, is_run = self.part, has_shape(self.part, Shape.RUN)
        if is_done_to:
            skip_if(is_done_to(part.end))
        with when(is_run):
            yield part.start, 32 * width
        with when(~is_run):
            lanes = np.where(has_shape(part, Shape.SAME), part.mask & -part.mask, part.mask)
            for _, offset in each_lane(part, lanes):
                yield offset, width

    def ask_if(self, condition: Any, request: Request, offset: Any = 0) -> None:
        """Python finds the span in `Machine.missed`, and the offset in `missed_address`."""
        with when(condition):
            self.m.missed, self.m.missed_address = self.part.span, offset
            ask(self.m, self.step, request)


class _OneThread(Reach):
    def __init__(self, thread: Thread) -> None:
        self.thread, self.span, self.row = thread, thread.span, thread.row

    def stretches(self, width: int, is_done_to: Any = None) -> Iterator[tuple[Any, int]]:
        yield self.thread.offset, width

    def ask_if(self, condition: Any, request: Request, offset: Any = 0) -> None:
        self.thread.leave_if(condition)


def for_each_reach(body: Callable[..., None]) -> Callable[..., None]:
    def for_parts(m: Any, step: Any, **static: Any) -> None:
        for part, span in each_part(m):
            body(Reach(m, step, part, span), **static)

    solo_form(for_parts)(lambda thread, step, **static: body(_OneThread(thread), **static))
    return for_parts
