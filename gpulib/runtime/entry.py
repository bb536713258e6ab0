"""What a kernel's header in PTX says: its parameter buffer and its bound on threads."""

import re
from dataclasses import dataclass
from math import prod

from gpulib.faults import CompileError


@dataclass(frozen=True)
class Slot:
    """One parameter's place in the buffer. `kind` is a PTX type, such as "f32", or "bytes"."""

    name: str
    kind: str
    offset: int
    size: int


@dataclass(frozen=True)
class Entry:
    slots: tuple[Slot, ...]
    launch_bound: int | None


def read_entry(ptx: str, symbol: str) -> Entry:
    ptx = re.sub(r"//.*", "", ptx)
    headers = re.findall(r"\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?([^{;]*)\{", ptx)
    for name, parameters, directives in headers:
        if name == symbol:
            bound = re.search(r"\.(?:max|req)ntid\s+([\d, ]+)", directives)
            return Entry(_slots(parameters), prod(map(int, bound[1].split(","))) if bound else None)
    found = ", ".join(f"`{header[0]}`" for header in headers) or "none"
    raise CompileError(f"the PTX has no kernel `{symbol}`. Its kernels: {found}.")


def _slots(parameters: str) -> tuple[Slot, ...]:
    slots, end = [], 0
    for text in filter(str.strip, parameters.split(",")):
        parts = re.fullmatch(
            r"\s*\.param\s+(?:\.align\s+(\d+)\s+)?\.([bsuf](\d+))\b.*?([\w$]+)(?:\[(\d+)\])?\s*",
            text,
            re.DOTALL,
        )
        if not parts:
            raise CompileError(f"cannot read the PTX parameter `{text.strip()}`.")
        align, kind, bits, name, count = parts.groups()
        width = int(bits) // 8
        offset = end + -end % int(align or width)
        slots.append(Slot(name, "bytes" if count else kind, offset, width * int(count or 1)))
        end = offset + slots[-1].size
    return tuple(slots)
