"""A fault as HTML: the cause, the marked source, the thread's values and the calls."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from gpulib.faults import Access, Dim3, Fault, Line, format_index, format_value

_CONTEXT = 4  # source lines around a marked one
_BUFFER = (27.0, 46.0)  # the buffer's left edge and width in the picture, in percent
_MARK, _STEP = 1.2, 1.5  # an access's width, and the distance to the next one, in percent
_NEAR = 16  # accesses from an edge that are drawn one by one; the rest go in the last place
_CALLERS = 3  # calls that are always shown; those further out are folded away

_TEMPLATE = Environment(
    autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
).from_string(Path(__file__).with_name("card.html").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class _Row:
    number: int | None  # None stands for lines left out
    text: str = ""
    marked: bool = False


class _Place(NamedTuple):
    """A line under the source: "launched at", and where."""

    label: str
    line: Line
    who: str = ""


def card(fault: Fault, backend: str | None = None, warning: bool = False) -> str:
    rows = _source_rows(fault)
    places = [*_in_the_kernel(fault, rows), *_cause_in_python(fault, warning)]
    callers = [_Place("called at", line) for line in _python_callers(fault)]
    return _TEMPLATE.render(
        fault=fault,
        backend=backend,
        warning=warning,
        rows=rows,
        variables={name: format_value(value) for name, value in (fault.variables or {}).items()},
        buffer=_BUFFER,
        mark=_MARK,
        misses=_misses(fault.access) if fault.access else [],
        places=[*places, *callers[:_CALLERS]],
        folded=callers[_CALLERS:],
        noticed=_noticed(fault),
    )


def _source_rows(fault: Fault) -> list[_Row]:
    if fault.cuda_line is None:
        return []
    lines = [line for line in (fault.cuda_line, fault.other_line) if line and line.text]
    lines = [line for line in lines if line.file == fault.cuda_line.file]
    marked = {line.number for line in lines}
    source = dict(enumerate((fault.source or "").split("\n"), 1))
    if any(source.get(line.number, "").strip() != line.text.strip() for line in lines):
        source = {line.number: line.text for line in lines}  # they lie in a header, or in Python
    rows: list[_Row] = []
    last = 0
    for number, text in sorted(source.items()):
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


def _in_the_kernel(fault: Fault, rows: list[_Row]) -> list[_Place]:
    """Both threads of a race, and the device calls that were under way, innermost first."""
    places = []
    here, other = fault.cuda_line, fault.other_line
    if here and other and fault.other_thread is not None:
        places.append(_Place("this access", here, _who(fault.block, fault.thread)))
        places.append(_Place("the other", other, _who(fault.other_block, fault.other_thread)))
    elif other and not (here and rows and other.file == here.file):
        places.append(_Place("see also", other))
    callers = reversed((fault.cuda_stack or ())[:-1])
    return places + [_Place("called at", line) for line in callers]


def _who(block: Dim3 | None, thread: Dim3 | None) -> str:
    indices = {"block": block, "thread": thread}
    return ", ".join(f"{name} {format_index(index)}" for name, index in indices.items() if index)


def _cause_in_python(fault: Fault, warning: bool) -> list[_Place]:
    if fault.python_line is None:
        return []
    if fault.kernel:
        return [_Place("launched at", fault.python_line)]
    if warning:  # the program went on
        return [_Place("found at", fault.python_line)]
    return [_Place("raised at" if fault.kind == "exception" else "stopped at", fault.python_line)]


def _python_callers(fault: Fault) -> list[Line]:
    """The user's calls that led to `python_line`, innermost first."""
    if fault.python_stack:
        return list(reversed(fault.python_stack[:-1]))
    if fault.kind != "exception":
        return []
    last_traceback = (fault.stderr or "").rpartition("Traceback (most recent call last)")[2]
    frames = re.findall(r"(?m)^  (cell \d+), line (\d+).*\n    (.*)", last_traceback)
    callers = dict.fromkeys(Line(cell, int(number), text) for cell, number, text in frames)
    return [line for line in reversed(callers) if line != fault.python_line]


def _noticed(fault: Fault) -> _Place | None:
    if fault.surfaced_at is None or fault.surfaced_at == fault.python_line:
        return None
    return _Place("noticed at", fault.surfaced_at)
