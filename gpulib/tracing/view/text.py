"""A trace in words, for a terminal and for the page's headings."""

from __future__ import annotations

from typing import NamedTuple

from gpulib.faults import short_name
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


class TableRow(NamedTuple):
    row: MemoryRow
    counted: str
    ratio: float
    verdict: str


def heading(recording: Recording) -> str:
    grid, block = format_extent(recording.grid), format_extent(recording.block)
    return f"`{short_name(recording.kernel)}`, grid {grid}, block {block}"


def name_thread(recording: Recording, position: Position) -> str:
    block = format_place(index_of(position.block, recording.grid), recording.grid)
    thread = format_place(index_of(position.thread, recording.block), recording.block)
    return f"block {block}, thread {thread}"


def describe_map(recording: Recording, array: TracedArray) -> str:
    text = f"`{array.name}` ({describe_array(array.dtype, array.shape)})"
    return f"{text}: {summary(recording, array.touches)}" if array.touches else text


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
