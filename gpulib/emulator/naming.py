"""The words for a piece of memory, an element of it, and a line."""

from collections.abc import Sequence
from typing import NamedTuple

from gpulib.emulator.batch import Batch
from gpulib.emulator.memory import Region
from gpulib.emulator.ptx.dataflow import Pointers
from gpulib.emulator.ptx.names import source_name
from gpulib.emulator.run import Argument, KernelRun
from gpulib.faults import Line

SPACE_NAMES = {"const": "constant", "param": "parameter"}


class Named(NamedTuple):
    argument: str | None  # for `Fault.argument`
    words: str


def count_bytes(count: int) -> str:
    return f"{count:,} byte{'' if count == 1 else 's'}"


def name_line(run: KernelRun, line: Line | None, beside: Line | None) -> str:
    """Such as "util.cuh:7", or just "line 7" in the file of the fault's own line, `beside`."""
    if line is None:
        return "an unknown line"
    line = run.relocate(line)
    if beside is not None and run.relocate(beside).file == line.file:
        return f"line {line.number}"
    return str(line)


def _pick(arguments: Sequence[Argument], through: Pointers | None) -> Argument | None:
    """Of several arguments in one allocation, the one that an access went through."""
    used = [one for one in arguments if through and one.parameter in through.parameters]
    return next(iter(used or arguments), None)


def name_allocation(
    batch: Batch, start: int, size: int, otherwise: str, through: Pointers | None = None
) -> Named:
    argument = _pick(batch.run.describe(start, size), through)
    if argument is None:
        return Named(None, otherwise)
    return Named(argument.name, f"`{argument.name}` ({argument.description})")


def name_element(
    batch: Batch, region: Region, offset: int, itemsize: int, through: Pointers | None = None
) -> str:
    """The element at a byte of a region, such as "element `x[3, 5]`", or "" if it has none.

    `itemsize` is that of the access, which stands in where the array's own is not known.
    """
    if region.space in ("local", "param"):
        return ""
    start, size = region.base + region.skip, region.size - region.skip
    argument = None if region.name else _pick(batch.run.describe(start, size), through)
    if argument is None or not argument.itemsize:
        return f"{itemsize}-byte element {(offset - region.skip) // itemsize}"
    distance = region.base + offset - argument.address
    flat = distance // argument.itemsize
    index = _index_at(argument, distance)
    if index is not None:
        return f"element `{argument.name}[{', '.join(map(str, index))}]`"
    return f"element {flat} from the start of `{argument.name}`"


def _index_at(array: Argument, distance: int) -> list[int] | None:
    """The index of the element that lies `distance` bytes on. Only the outermost may overrun."""
    if not array.shape or len(array.strides) != len(array.shape) or min(array.strides) < 0:
        return None
    index = [0] * len(array.shape)
    axes = [axis for axis, length in enumerate(array.shape) if length > 1] or [len(index) - 1]
    axes.sort(key=lambda axis: -array.strides[axis])
    for axis in axes:
        if array.strides[axis]:
            index[axis], distance = divmod(distance, array.strides[axis])
        if axis != axes[0] and index[axis] >= array.shape[axis]:
            return None
    return index if distance < array.itemsize else None


def name_region(batch: Batch, region: Region, through: Pointers | None = None) -> Named:
    """The argument or variable that a region is."""
    start, size = region.base + region.skip, region.size - region.skip
    if not region.name:
        kind = "registered host memory" if region.space == "host" else "an allocation"
        return name_allocation(batch, start, size, f"{kind} of {count_bytes(size)}", through)
    if region.name.startswith("__local_depot"):
        return Named(None, f"a local array ({count_bytes(size)})")
    if region.space == "param":
        return Named(None, f"parameter {region.name.rpartition('_')[2]} ({count_bytes(size)})")
    name, space = source_name(region.name), SPACE_NAMES.get(region.space, region.space)
    if (region.view_of or (region,))[0] is batch.machine.placed.get("dynamic"):
        return Named(name, f"`{name}` (dynamic shared memory; the launch gave shared_mem={size})")
    return Named(name, f"`{name}` ({space} memory, {count_bytes(size)})")
