"""Records one launch.

The launch runs as it always does, in the optimised build with every check on. That gives the
results, the fault, the maps and the traffic. Then memory is rewound, and the chosen blocks run
again in the debug build, for their steps and to correct the maps' writers. If those needed it, the
other blocks' are likely to, and all blocks run once more. These runs leave no mark.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any

from gpulib.emulator.checks.bounds import Bounds
from gpulib.emulator.debugger.rerun import (
    blocks_communicate,
    build_with_variables,
    flat_number,
    with_variables,
)
from gpulib.emulator.module import PtxModule
from gpulib.emulator.rerun import RerunTooSlow, run_again
from gpulib.emulator.rewind import Rewind
from gpulib.emulator.run import KernelRun
from gpulib.faults import EmulatorRefusal, Fault, Line
from gpulib.runtime.backends.cpu import CpuBackend
from gpulib.runtime.launch import Launch
from gpulib.runtime.loading import KernelDescription
from gpulib.runtime.naming import array_arguments
from gpulib.tracing import steps, touches
from gpulib.tracing.arguments import Arguments
from gpulib.tracing.overrun import FinishAccess
from gpulib.tracing.recording import LineNumber, MemoryRow, Recording, number_of
from gpulib.tracing.result import Trace
from gpulib.tracing.steps import StepRecorder, Track
from gpulib.tracing.touches import TouchRecorder, TracedArray
from gpulib.tracing.traffic import Traffic
from gpulib.tracing.writers import DebugWriters

SMALL_LAUNCH = 8192  # threads, up to which every block is recorded
# A debug run may take so many seconds of CPU time, and so many times the launch's own.
LEAST_SECONDS, SLOWDOWN = 20.0, 30


class Recorder:
    def __init__(self, backend: CpuBackend, launch: Launch, blocks: list[Any] | None) -> None:
        self.launch, self.asked = launch, None
        if blocks is not None:
            self.asked = {number_of("block", index, launch.grid) for index in blocks}
        self.rewind, self.traffic = Rewind(is_limited=False), Traffic()
        self.touches = TouchRecorder(list(array_arguments(launch)))
        self.observers = [self.rewind, self.traffic, self.touches, FinishAccess()]
        self.notes: list[str] = []
        self.start = time.thread_time()

    def finish(self, fault: Fault | None, passed: Sequence[Any]) -> Trace:
        run, kernel = self.rewind.run, self.launch.kernel
        assert run is not None
        arrays = self.touches.results()
        explained = (with_variables(self.rewind, warning) for warning in run.warnings.values())
        warnings = tuple(map(kernel.blame, explained))
        tracks = self.record_steps(run, fault, warnings, arrays)
        arrays = [replace(array, lines=list(self.touches.lines)) for array in arrays]
        for array in arrays:
            if array.touches is None:
                limit = f"{touches.MAX_ELEMENTS:,} elements"
                self.notes.append(f"`{array.name}` has no map: maps hold {limit} in all.")
        if fault:
            self.notes.append(
                "The fault stopped the launch, and the counts end there. The steps of other blocks "
                "go on, and the maps show what those steps read and write."
            )
        stacks = {segment.stack for track in tracks for segment in track.segments}
        used = {line for stack in stacks for line in stack} | set(self.touches.lines)
        used |= {line for line, _ in self.traffic.totals}
        lines, sources = _quoted(kernel, [line for line in used if line])
        rows = []
        for (line, space), totals in self.traffic.totals.items():
            requests, count, ideal = totals.tolist()
            sectors, wavefronts = (count, None) if space == "global" else (None, count)
            rows.append(MemoryRow(lines[line], space, requests, sectors, wavefronts, ideal))
        rows.sort(key=lambda row: (row.line.file, row.line, row.space))
        recording = Recording(
            kernel.name,
            run.grid,
            run.block,
            fault,
            warnings,
            tuple(dict.fromkeys(self.notes)),
            tracks,
            arrays,
            rows,
            lines,
            sources,
        )
        return Trace(recording, Arguments(arrays, passed))

    def record_steps(
        self,
        run: KernelRun,
        fault: Fault | None,
        warnings: Sequence[Fault],
        arrays: list[TracedArray],
    ) -> list[Track]:
        """It also corrects the writers of `arrays`."""
        count = prod(run.grid)
        guilty = _blocks_named(run, fault)
        chosen = guilty | (self.asked if self.asked is not None else _default_blocks(run, warnings))
        if len(chosen) < count:
            self.notes.append(
                f"Steps are recorded for {len(chosen):,} of the {count:,} blocks; "
                "trace(..., blocks=[...]) picks others. Maps and counts take in the rest too."
            )
        build = build_with_variables(run)
        if build is None:
            self.notes.append(
                "This kernel has no debug build that describes its variables, so the steps are "
                "those of the optimised code, without variables."
            )
        seconds = LEAST_SECONDS + SLOWDOWN * (time.thread_time() - self.start)
        # The guilty blocks run apart, so that their fault cuts no other block's steps short.
        together = blocks_communicate(run) or any(each.kind == "race" for each in warnings)
        tracks: list[Track] = []
        was_corrected = False
        for blocks in filter(None, [chosen] if together else [guilty, chosen - guilty]):
            follower = StepRecorder(blocks, steps.MAX_BYTES / len(chosen))
            writers = DebugWriters(self.touches, has_faulted=fault is not None)
            try:
                again = run_again(
                    self.rewind,
                    build or run.module,
                    [follower, FinishAccess(), *([writers] if build or fault else [])],
                    None if together else blocks,
                    seconds,
                )
                if blocks >= guilty:
                    self.compare(fault, again and self.launch.kernel.blame(again))
            except RerunTooSlow:
                self.notes.append(f"The steps end early: they took over {seconds:.0f} s to record.")
            except EmulatorRefusal as refusal:
                self.notes.append(f"The steps end early: {refusal}")
            follower.finish()
            tracks += follower.tracks
            was_corrected |= self.correct_writers(run, fault, writers, arrays)
        if build and was_corrected and not together and len(chosen) < count:
            self.correct_other_blocks(run, fault, build, arrays, seconds)
        if any(track.gap is not None for track in tracks):
            self.notes.append(
                f"Steps are limited to {steps.MAX_BYTES >> 20} MiB, so the first and the last are "
                "kept, and those between are left out. Fewer `blocks` leave room for more."
            )
        return tracks

    def correct_writers(
        self, run: KernelRun, fault: Fault | None, writers: DebugWriters, arrays: list[TracedArray]
    ) -> bool:
        was_corrected = writers.correct(arrays)
        # Part of a launch leaves other values as a matter of course, as in a sum by atomics.
        if not fault and writers.differing and len(writers.blocks) == prod(run.grid):
            names = ", ".join(f"`{name}`" for name in writers.differing)
            self.notes.append(
                f"The steps come from a debug build, which leaves other values in {names}. "
                "Those elements' writers are the optimised build's."
            )
        return was_corrected

    def correct_other_blocks(
        self,
        run: KernelRun,
        fault: Fault | None,
        build: PtxModule,
        arrays: list[TracedArray],
        seconds: float,
    ) -> None:
        writers, is_whole = DebugWriters(self.touches, has_faulted=fault is not None), False
        checks = None if fault else [Bounds]  # the others are only needed to stop at a fault
        with suppress(RerunTooSlow, EmulatorRefusal):
            is_whole = not run_again(self.rewind, build, [writers], None, seconds, checks)
        self.correct_writers(run, fault, writers, arrays)
        if not is_whole:
            self.notes.append(
                "The optimiser merged or dropped some stores. In blocks without steps, the maps "
                "may name another line, or count too few writes."
            )

    def compare(self, fault: Fault | None, again: Fault | None) -> None:
        def essence(fault: Fault) -> tuple[str, set[Line | None]]:
            return fault.kind, {fault.cuda_line, fault.other_line}

        if fault and not (again and essence(again) == essence(fault)):
            self.notes.append("The steps come from a debug build, which does not give this fault.")
        elif again and not fault:
            self.notes.append(
                "The steps come from a debug build, and end at a fault that only it gives: "
                f"{again.kind} at {again.cuda_line}: {again.message}"
            )


def _blocks_named(run: KernelRun, fault: Fault | None) -> set[int]:
    indices = (fault.block, fault.other_block) if fault else ()
    return {flat_number(index, run.grid) for index in indices if index}


def _default_blocks(run: KernelRun, warnings: Sequence[Fault]) -> set[int]:
    count = prod(run.grid)
    if count * max(prod(run.block), 32) <= SMALL_LAUNCH:
        return set(range(count))
    return {0, count - 1} | _blocks_named(run, next(iter(warnings), None))


def _quoted(
    kernel: KernelDescription, lines: list[Line]
) -> tuple[dict[Line | None, LineNumber], dict[str, str]]:
    """Each line as the user knows it, and the text of each file."""
    numbers: dict[Line | None, LineNumber] = {}
    sources: dict[str, str] = {}
    edited = _edited_lines(kernel)
    for line in lines:
        quoted = kernel.quote(line)
        file, text = quoted.file, edited.get((quoted.file, quoted.number), quoted.text)
        numbers[line] = LineNumber(quoted.number, file, text.strip())
        if file not in sources:
            typed = enumerate(kernel.text_of(file).split("\n"), 1)
            sources[file] = "\n".join(edited.get((file, n), text) for n, text in typed)
    return numbers, sources


def _edited_lines(kernel: KernelDescription) -> dict[tuple[str, int], str]:
    """What was compiled, where that is not what was typed, as after `source.replace(...)`."""
    compiled, edited = kernel.source.code.split("\n"), {}
    files = {origin.file for origin in kernel.origins.values()}
    typed = {file: dict(enumerate(kernel.text_of(file).split("\n"), 1)) for file in files}
    for number, origin in kernel.origins.items():
        if compiled[number - 1].strip() not in typed[origin.file].get(origin.number, ""):
            edited[origin.file, origin.number] = compiled[number - 1]
    return edited
