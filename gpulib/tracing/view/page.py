"""A trace as one piece of HTML, which needs no kernel, no network and no extension."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, StrictUndefined, Template

from gpulib.faults import Line, format_value
from gpulib.tracing.recording import LineNumber, Opening, Position, Recording
from gpulib.tracing.touches import TracedArray
from gpulib.tracing.view import maps, text
from gpulib.tracing.view.stepper import Stepper, make_stepper

PARTS = ("steps", "maps", "memory")
MAX_BYTES = 800_000  # a notebook's JSON adds a little, and stays under 1 MB
# How many values the stepper holds, and how many cells a map has on a side. Each is tried in turn.
SIZES = ((100_000, 256), (50_000, 128), (20_000, 64), (5_000, 32))
MAX_SOURCE_ROWS, MAX_LINE_LENGTH, MAX_MAPS, MAX_TABLE_ROWS = 600, 200, 16, 100
CONTEXT = 3  # lines of source around one that ran
SHOWN_WITHOUT_SCRIPTS = 7  # lines on each side of the marked one


class SourceRow(NamedTuple):
    key: int | None  # by which the script knows a line that ran
    number: int | None  # None for a file's name, or for lines left out
    text: str


@cache
def _template() -> Template:
    folder = Path(__file__).parent
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals["script"] = (folder / "page.js").read_text(encoding="utf-8")
    return environment.from_string((folder / "page.html").read_text(encoding="utf-8"))


class TraceView:
    """Some parts of a trace, to display."""

    def __init__(
        self,
        recording: Recording,
        parts: Sequence[str],
        position: Position | None,
        arrays: list[TracedArray],
    ) -> None:
        for part in parts:
            if part not in PARTS:
                raise ValueError(f"a view has no part {part!r}. It has {', '.join(PARTS)}.")
        self._recording, self._parts = recording, parts or PARTS
        self._opening = recording.opening(position) if "steps" in self._parts else None
        self._arrays = arrays if "maps" in self._parts else []
        known = sorted({line.as_line() for line in recording.lines.values()}, key=_in_file_order)
        self._keys = {line: key for key, line in enumerate(known)}

    def __repr__(self) -> str:
        recording = self._recording
        lines = [f"Trace of {text.heading(recording)}"]
        if recording.fault:
            lines.append(repr(recording.fault))
        lines += [f"warning: {warning}" for warning in recording.warnings]
        lines += [text.describe_map(recording, array) for array in self._arrays]
        if "memory" in self._parts and recording.rows:
            lines += text.memory_lines(recording)
        return "\n".join([*lines, *recording.notes])

    def _repr_html_(self) -> str:
        for values, side in SIZES:
            html = self._render(values, side)
            if len(html.encode()) <= MAX_BYTES:
                break
        return html

    def _key(self, line: Line | None) -> int:
        return self._keys[self._recording.lines[line].as_line()]

    def _render(self, values: int, side: int) -> str:
        recording, opening = self._recording, self._opening
        notes = list(recording.notes)
        drawn = [
            maps.make_map(recording, array, array.touches, side)
            for array in self._arrays[:MAX_MAPS]
            if array.touches
        ]
        if len(self._arrays) > MAX_MAPS:
            notes.append(f"This page has the first {MAX_MAPS} arrays. See trace.view(array=...).")
        stepper = Stepper([], np.array([]), [])
        if opening:
            arrays = [each.array for each in drawn]
            stepper = make_stepper(recording, opening, arrays, self._key, values)
        table = list(map(text.table_row, recording.rows)) if "memory" in self._parts else []
        if len(table) > MAX_TABLE_ROWS:
            notes.append(f"This page has the first {MAX_TABLE_ROWS} rows. See trace.memory().")
        data = {
            "grid": recording.grid,
            "block": recording.block,
            "unwritten": maps.unwritten(recording),
            "recorded": recording.blocks,
            "lines": [[str(line), line.text[:MAX_LINE_LENGTH]] for line in self._keys],
            "tracks": stepper.tracks,
            "opening": opening and {**opening.position._asdict(), "fault": _kind(opening)},
            "maps": [
                maps.map_data(each, self._line_keys(each.array), stepper.threads) for each in drawn
            ],
        }
        packed = zlib.compress(json.dumps(data, separators=(",", ":")).encode(), 4)
        return _template().render(
            heading=text.heading(recording),
            faults=[recording.fault, *recording.warnings[:4]],
            stepper=opening and self._stepper_at_rest(opening),
            maps=[(each, text.describe_map(recording, each.array)) for each in drawn],
            unwritten=maps.unwritten(recording),
            colours={"twice": maps.TWICE_COLOUR, "never": maps.NEVER_COLOUR},
            table=table[:MAX_TABLE_ROWS],
            notes=notes + stepper.notes,
            data=base64.b64encode(packed).decode(),
        )

    def _line_keys(self, array: TracedArray) -> list[int | None]:
        return [self._key(line) if line else None for line in array.lines]

    def _stepper_at_rest(self, opening: Opening) -> dict[str, Any]:
        """The one step that a page without scripts shows: the fault's, or else the last."""
        recording = self._recording
        track, lane = recording.find(opening.position)
        steps = track.steps_of(lane)
        if opening.fault:
            steps = [each for each in steps if track.segments[each.segments[-1]] is opening.segment]
        variables, lanes, marked = {}, [], None
        if steps:
            segment = track.segments[steps[-1].segments[-1]]
            variables = segment.snapshot.of_lane(lane, track.pointers)
            lanes = track.active_lanes(lane, steps[-1]).tolist()
            marked = recording.lines[segment.stack[-1]]
        rows = self._source_rows(marked)
        key = self._keys[marked.as_line()] if marked else None
        middle = next((n for n, row in enumerate(rows) if marked and row.key == key), 0)
        return {
            "thread": text.name_thread(recording, opening.position),
            "fault": _kind(opening),
            "rows": rows,
            "marked": key,
            "visible": range(middle - SHOWN_WITHOUT_SCRIPTS, middle + SHOWN_WITHOUT_SCRIPTS + 1),
            "variables": {name: format_value(value) for name, value in variables.items()},
            "lanes": lanes,
        }

    def _source_rows(self, marked: LineNumber | None) -> list[SourceRow]:
        """The lines that ran, with a few around them. Of too many, those nearest the marked one."""
        rows: list[SourceRow] = []
        for file, source in sorted(self._recording.sources.items()):
            ran = {line.number: key for line, key in self._keys.items() if line.file == file}
            texts = source.split("\n")
            near = {n + step for n in ran for step in range(-CONTEXT, CONTEXT + 1)}
            rows.append(SourceRow(None, None, file))
            previous = None
            for number in sorted(near):
                line = texts[number - 1].rstrip() if 0 < number <= len(texts) else ""
                if line or number in ran:
                    if previous is not None and number > previous + CONTEXT:
                        rows.append(SourceRow(None, None, "…"))
                    rows.append(SourceRow(ran.get(number), number, line[:MAX_LINE_LENGTH]))
                    previous = number
        key = self._keys[marked.as_line()] if marked else None
        middle = next((n for n, row in enumerate(rows) if row.key == key), 0)
        start = max(0, middle - MAX_SOURCE_ROWS // 2)
        return rows[start : start + MAX_SOURCE_ROWS]


def _in_file_order(line: Line) -> tuple[str, int]:
    return line.file, line.number


def _kind(opening: Opening) -> str | None:
    return opening.fault.kind if opening.fault else None
