"""What a kernel's header in PTX says: its parameter buffer and its bound on threads."""

from dataclasses import dataclass

from gpulib.emulator.ptx.parse import read_source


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
    kernel = read_source(ptx).kernel(symbol)
    slots = []
    for parameter in kernel.parameters:
        kind = "bytes" if parameter.is_array else parameter.type
        slots.append(Slot(parameter.name, kind, kernel.offsets[parameter.name], parameter.size))
    return Entry(tuple(slots), kernel.launch_bound)
