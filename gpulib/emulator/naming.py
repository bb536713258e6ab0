"""The words for a piece of memory, an element of it, and a line."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gpulib.emulator.memory import Region
from gpulib.emulator.ptx.names import source_name
from gpulib.faults import Line

if TYPE_CHECKING:
    from gpulib.emulator.batch import Batch

SPACE_NAMES = {"const": "constant", "param": "parameter"}


class Argument(NamedTuple):
    """An argument that points into an allocation. Only an array has the last four."""

    name: str
    description: str  # such as "float32[100]"
    parameter: int | None = None  # where its pointer lies in the packed parameters, in bytes
    address: int = 0  # of the element at index zero
    itemsize: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()  # in bytes


# Given an allocation's address and size, every argument that points into it.
Describe = Callable[[int, int], Sequence[Argument]]


class Named(NamedTuple):
    argument: str | None  # for `Fault.argument`
    words: str


def count_bytes(count: int) -> str:
    return f"{count:,} byte{'' if count == 1 else 's'}"


def name_line(line: Line | None, beside: Line | None) -> str:
    """ "line 7" where the fault's own line, `beside`, is in the same file; or else "util.cuh:7"."""
    if line is None:
        return "an unknown line"
    if beside is not None and beside.file == line.file:
        return f"line {line.number}"
    return str(line)


def arguments_in(batch: Batch, start: int, size: int) -> Sequence[Argument]:
    found = batch.run.describe(start, size)
    if found and isinstance(found[0], str):  # one name and its description
        return [Argument(*found)]
    return found or ()


def name_allocation(batch: Batch, start: int, size: int, otherwise: str) -> Named:
    for argument in arguments_in(batch, start, size):
        return Named(argument.name, f"`{argument.name}` ({argument.description})")
    return Named(None, otherwise)


def name_region(batch: Batch, region: Region) -> Named:
    """The argument or variable that a region is."""
    start, size = region.base + region.skip, region.size - region.skip
    if not region.name:
        kind = "registered host memory" if region.space == "host" else "an allocation"
        return name_allocation(batch, start, size, f"{kind} of {count_bytes(size)}")
    if region.name.startswith("__local_depot"):
        return Named(None, f"a local array ({count_bytes(size)})")
    if region.space == "param":
        return Named(None, f"parameter {region.name.rpartition('_')[2]} ({count_bytes(size)})")
    name, space = source_name(region.name), SPACE_NAMES.get(region.space, region.space)
    if region is batch.placed.get("dynamic"):
        return Named(name, f"`{name}` (dynamic shared memory; the launch gave shared_mem={size})")
    return Named(name, f"`{name}` ({space} memory, {count_bytes(size)})")
