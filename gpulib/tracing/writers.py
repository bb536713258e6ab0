"""Corrects the maps' writers with those of the debug build, so that they agree with the steps.

The optimiser makes one store of the two in `if (c) y[t] = 1; else y[t] = 2;`, under one of their
lines. It drops the first of `y[t] = 1; y[t] = 2;`, and keeps a loop's `y[t] += j` in a register.
The debug build makes each store where the source has it.

A fault stops the launch in every block, while the steps of other blocks go on. The maps then also
take in the elements that only those steps reach.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.batch import Batch
from gpulib.emulator.debugger.hooks import hooks_of
from gpulib.emulator.group import Group
from gpulib.emulator.run import KernelRun
from gpulib.faults import Fault, Line
from gpulib.tracing.touches import NOBODY, Touches, TouchRecorder, TracedArray

BFLOAT16_EPSILON = 2.0**-7


class DebugWriters(TouchRecorder):
    """Watches a run of the debug build. `launched` watched the launch itself."""

    def __init__(self, launched: TouchRecorder, has_faulted: bool) -> None:
        super().__init__(launched.arguments)
        self.has_faulted = has_faulted
        self.lines = launched.lines  # so that both number a line alike
        self.written: dict[int, TracedArray] = {}  # by position among the launch's arrays
        self.differing: list[str] = []  # the names of those that it left with other values

    def start_launch(self, run: KernelRun) -> None:
        super().start_launch(run)
        self.blocks, self.threads = np.array(run.blocks), run.threads

    def after_access(self, group: Group, access: MemoryAccess) -> None:
        if access.writes or self.has_faulted:
            super().after_access(group, access)

    def line_of(self, group: Group, access: MemoryAccess) -> Line | None:
        """The line of the step, which for a library's inlined code is that of its call."""
        view = hooks_of(group.program).views.get(access.site.instruction)
        return view.stack[-1] if view else super().line_of(group, access)

    def end_launch(self, run: KernelRun) -> None:
        """The contents are taken now, since memory is about to be put back."""
        for position, (array, region) in enumerate(self.arrays.items()):
            cells = self.cells.get(region)
            if cells and cells.accesses:
                self.written[position] = replace(array, touches=cells.touches_of(array))

    def faulted(self, batch: Batch, fault: Fault) -> Fault:
        self.end_launch(batch.run)
        return fault

    def correct(self, arrays: list[TracedArray]) -> bool:
        """Change the launch's maps where this run left the same values. Say if they changed."""
        has_changed = False
        for position, again in self.written.items():
            array = arrays[position]
            launched, debug = array.touches, again.touches
            assert launched and debug
            # A block that did not run again may have had the last word.
            comparable = np.isin(launched.writer // self.threads, self.blocks)
            if self.has_faulted:
                _add_later_accesses(launched, debug, comparable)
            else:
                comparable |= launched.writer == NOBODY
            comparable &= debug.writer != NOBODY
            same = np.zeros(array.shape, bool)
            same[comparable] = _alike(
                array, launched.contents[comparable], debug.contents[comparable]
            )
            if (comparable & ~same).any():
                self.differing.append(array.name)
            is_news = (debug.line != launched.line) | (debug.writes > launched.writes)
            has_changed |= bool((same & is_news).any())
            np.copyto(launched.writer, debug.writer, where=same)
            np.copyto(launched.line, debug.line, where=same)
            np.maximum(launched.writes, debug.writes, out=launched.writes, where=same)
        return has_changed


def _add_later_accesses(launched: Touches, debug: Touches, ran_again: np.ndarray) -> None:
    """`ran_again` marks the elements whose last writer in the launch is in the debug run too."""
    went_further = (debug.writes > launched.writes) & (ran_again | (launched.writer == NOBODY))
    for table in ("writer", "line", "writes", "contents"):
        getattr(launched, table)[went_further] = getattr(debug, table)[went_further]
    np.copyto(launched.reader, debug.reader, where=launched.reader == NOBODY)


def _alike(array: TracedArray, launched: np.ndarray, debug: np.ndarray) -> np.ndarray:
    """Whether elements, given as bytes, are equal but for the rounding of a fused multiply-add."""
    equal = (launched == debug).all(axis=-1)
    ours, theirs = array.numbers(launched), array.numbers(debug)
    if equal.all() or ours.dtype.kind not in "fc":
        return equal
    epsilon = BFLOAT16_EPSILON if array.dtype == "bfloat16" else float(np.finfo(ours.dtype).eps)
    share = epsilon**0.5  # half of the digits
    with np.errstate(all="ignore"):
        # A sum that cancels is small, but has the errors of a typical element.
        sizes = abs(ours[np.isfinite(ours)])
        typical = float(np.median(sizes)) if sizes.size else 0.0
        return np.isclose(theirs, ours, rtol=share, atol=share * typical, equal_nan=True)
