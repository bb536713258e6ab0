"""A fault as HTML: the cause, the marked source, and a picture of the buffer."""

from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from gpulib.faults import Access, Fault

_CONTEXT = 4  # source lines around a marked one
_BUFFER = (27.0, 46.0)  # the buffer's left edge and width in the picture, in percent
_NEAR = 24  # accesses from an edge that are drawn to scale; the rest go in the last place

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
        misses=_misses(fault.access) if fault.access else [],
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
    step = (left - 1) / (_NEAR + 1)
    places: dict[float, int] = {}
    for offset in access.offsets:
        if offset < 0:
            place = left - step * min(-(offset // access.width), _NEAR + 1)
        elif offset + access.width > access.buffer_size:
            beyond = max(offset - access.buffer_size, 0) // access.width
            place = left + width + step * min(beyond, _NEAR) + 0.2
        else:
            place = left + (width - step) * offset / access.buffer_size
        places.setdefault(round(place, 2), offset)
    return list(places.items())
