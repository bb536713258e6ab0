"""What a kernel's header in PTX says: its parameter buffer and its bound on threads."""

from collections.abc import Iterable, Sequence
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


def pack_parameters(slots: Sequence[Slot], values: Iterable[int | bytes]) -> bytes:
    """The parameter buffer. A kernel reads as many bytes of a value as its parameter has."""
    whole = end = 0
    for slot, value in zip(slots, values, strict=True):
        number = value if isinstance(value, int) else int.from_bytes(value, "little")
        whole |= (number & (1 << 8 * slot.size) - 1) << 8 * slot.offset
        end = slot.offset + slot.size
    return whole.to_bytes(end, "little")
