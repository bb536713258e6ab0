"""A fault as HTML: the cause, the marked source, and a picture of the buffer."""

import re
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from gpulib.faults import Access, Fault, Line

_CONTEXT = 4  # source lines around a marked one
_BUFFER = (27.0, 46.0)  # the buffer's left edge and width in the picture, in percent
_MARK, _STEP = 1.2, 1.5  # an access's width, and the distance to the next one, in percent
_NEAR = 16  # accesses from an edge that are drawn one by one; the rest go in the last place

_TEMPLATE = Environment(
    autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
).from_string(Path(__file__).with_name("card.html").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class _Row:
    number: int | None  # None stands for lines left out
    text: str = ""
    marked: bool = False


def card(fault: Fault, backend: str | None = None) -> str:
    return _TEMPLATE.render(
        fault=fault,
        backend=backend,
        rows=_source_rows(fault),
        buffer=_BUFFER,
        mark=_MARK,
        misses=_misses(fault.access) if fault.access else [],
        route=_route(fault),
    )


def _source_rows(fault: Fault) -> list[_Row]:
    marked = {line.number for line in (fault.cuda_line, fault.other_line) if line and line.text}
    rows: list[_Row] = []
    last = 0
    for number, text in enumerate((fault.source or "").split("\n"), 1):
        if text.strip() and any(abs(number - mark) <= _CONTEXT for mark in marked):
            if rows and number > last + _CONTEXT:
                rows.append(_Row(None))
            rows.append(_Row(number, text.rstrip(), number in marked))
            last = number
    return rows


def _misses(access: Access) -> list[tuple[float, int]]:
    """Each stray access's place in the picture, in percent, and its offset."""
    left, width = _BUFFER
    places: dict[float, int] = {}
    for offset in access.offsets:
        if offset < 0:
            place = left - _STEP * min(-(offset // access.width), _NEAR + 1)
        elif offset + access.width > access.buffer_size:
            beyond = max(offset - access.buffer_size, 0) // access.width
            place = left + width + _STEP * (min(beyond, _NEAR) + 1) - _MARK
        else:
            place = left + (width - _MARK) * offset / access.buffer_size
        places.setdefault(round(place, 2), offset)
    return list(places.items())


def _route(fault: Fault) -> list[tuple[str, Line]]:
    """The Python lines that led to the fault, cause first."""
    verb = "launched" if fault.kernel else "raised" if fault.kind == "exception" else "stopped"
    route = [(f"{verb} at", fault.python_line)]
    if fault.kind == "exception":
        last_traceback = (fault.stderr or "").rpartition("Traceback (most recent call last)")[2]
        frames = re.findall(r"(?m)^  (cell \d+), line (\d+).*\n    (.*)", last_traceback)
        callers = dict.fromkeys(Line(cell, int(number), text) for cell, number, text in frames)
        route += [("called at", line) for line in reversed(callers) if line != fault.python_line]
    if fault.surfaced_at != fault.python_line:
        route.append(("noticed at", fault.surfaced_at))
    return [(label, line) for label, line in route if line]
