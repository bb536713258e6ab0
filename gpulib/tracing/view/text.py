"""A trace in words, for a terminal and for the page's headings."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

from gpulib.faults import Fault, short_name
from gpulib.runtime.naming import describe_array
from gpulib.tracing.recording import (
    MemoryRow,
    Position,
    Recording,
    format_extent,
    format_place,
    index_of,
)
from gpulib.tracing.touches import TracedArray
from gpulib.tracing.view.maps import summary

WASTEFUL = 1.5  # times the ideal; a row that is only off its alignment stays below this
# How the emulator's messages name a second thread or block, where only its x is not zero.
OTHER_PLACE = re.compile(r"(which thread|of block|but block) (\d+)\b")


class TableRow(NamedTuple):
    row: MemoryRow
    counted: str
    ratio: float
    verdict: str


class FaultWords(NamedTuple):
    fault: Fault
    headline: str
    whole: str


def heading(recording: Recording) -> str:
    grid, block = format_extent(recording.grid), format_extent(recording.block)
    return f"`{short_name(recording.kernel)}`, grid {grid}, block {block}"


def name_thread(recording: Recording, position: Position) -> str:
    block = format_place(index_of(position.block, recording.grid), recording.grid)
    thread = format_place(index_of(position.thread, recording.block), recording.block)
    return f"block {block}, thread {thread}"


def reword_fault(recording: Recording, fault: Fault) -> FaultWords:
    """A fault does not know its launch's shape, and by itself writes (1, 0, 0) as 1."""

    def in_full(match: re.Match[str]) -> str:
        extent = recording.block if match[1] == "which thread" else recording.grid
        return f"{match[1]} {format_place((int(match[2]), 0, 0), extent)}"

    headline = replace(fault, block=None).headline
    if fault.block:
        headline += f", block {format_place(fault.block, recording.grid)}"
        if fault.thread:
            headline += f", thread {format_place(fault.thread, recording.block)}"
    if fault.kind in ("race", "deadlock"):  # another kind's message may hold the user's own words
        fault = replace(fault, message=OTHER_PLACE.sub(in_full, fault.message))
    return FaultWords(fault, headline, headline + repr(fault).removeprefix(fault.headline))


def describe_map(array: TracedArray) -> str:
    text = f"`{array.name}` ({describe_array(array.dtype, array.shape)})"
    return f"{text}: {summary(array.touches)}" if array.touches else text


def table_row(row: MemoryRow) -> TableRow:
    if row.space == "global":
        count, unit, problem = row.sectors or 0, "sector", "uncoalesced"
    else:
        count, unit, problem = row.wavefronts or 0, "wavefront", "bank conflicts"
    ratio = count / row.ideal
    return TableRow(row, _counted(count, unit), ratio, problem if ratio >= WASTEFUL else "")


def memory_lines(recording: Recording) -> list[str]:
    lines = ["Memory traffic, estimated for the optimised build:"]
    for row, count, ratio, verdict in map(table_row, recording.rows):
        line = f"  {row.line.as_line()}  {row.space}: {_counted(row.requests, 'request')}"
        line += f", {count}, ideal {row.ideal:,}"
        lines.append(f"{line} ({ratio:.3g}×, {verdict})" if verdict else line)
    return lines


def _counted(count: int, unit: str) -> str:
    return f"1 {unit}" if count == 1 else f"{count:,} {unit}s"
