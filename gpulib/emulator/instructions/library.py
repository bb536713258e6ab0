"""The functions that the driver provides: `printf`, `assert`, `malloc` and `free`."""

import re
import sys
from collections.abc import Callable, Iterator

import numpy as np

from gpulib.emulator import access
from gpulib.emulator.group import Group
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.undefined import first_guess
from gpulib.emulator.values import F64, I32, I64, Lanes, Value, at

CONVERSION = re.compile(
    r"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|z|j|t|)([diouxXcpsfFeEgGaA%])"
)
DEVICE_HEAP = 8 << 20  # the driver's default


def _strings(
    group: Group, instruction: Instruction, pointers: Value
) -> Iterator[tuple[str, Lanes]]:
    pointers = group.require(instruction, pointers, "an address")
    for address in np.unique(group.lanes.pick(pointers)).tolist():
        lanes = group.lanes.where(pointers == address)
        yield (
            access.read_string(group.part(lanes), instruction, address) if address else "(null)",
            lanes,
        )


def _format(
    flags: str, width: str, precision: str | None, size: str, kind: str, value: Value
) -> str:
    if kind == "p":
        kind, value, precision = "s", f"{value % 2**64:#x}" if value else "(nil)", None
    elif kind in "diouxXc":
        bits = 8 if kind == "c" else {"hh": 8, "h": 16, "": 32}.get(size, 64)
        value %= 2**bits
        if kind in "di":
            value -= value >> bits - 1 << bits
        elif "#" in flags and (kind == "o" or not value):  # Python writes these otherwise than C
            flags, precision = flags.replace("#", ""), str(len(f"{value:o}") + bool(value))
    elif kind in "fFeEgG" and not np.isfinite(value):
        flags = flags.replace("0", "")
    elif kind in "aA":
        text = re.sub(r"\.?0*p", "p", value.hex())
        kind, value, precision = "s", text.upper() if kind == "A" else text, None
    return f"%{flags}{width}{'' if precision is None else '.' + precision}{kind}" % value


def _print_all(
    group: Group, instruction: Instruction, template: str, buffer: Value
) -> tuple[list[str], int]:
    """Each lane's text, and how many arguments it took."""
    offset = count = 0

    def argument(dtype: np.dtype, is_string: bool = False) -> list[Value]:
        nonlocal offset, count
        start = -(-offset // dtype.itemsize) * dtype.itemsize
        offset, count = start + dtype.itemsize, count + 1
        value = access.load_now(group, access.AccessSite(instruction, "", dtype), buffer + start)
        value = group.require(instruction, value, "printed text")
        if not is_string:
            return group.lanes.pick(value).tolist()
        texts = {
            at(value, lanes.first): text for text, lanes in _strings(group, instruction, value)
        }
        return [texts[address] for address in group.lanes.pick(value).tolist()]

    def constant(text: str | None) -> list[Value]:
        return list(map(str, argument(I32))) if text == "*" else [text] * group.lanes.count

    columns, end = [], 0
    for found in CONVERSION.finditer(template):
        flags, width, precision, size, kind = found.groups()
        columns.append([template[end : found.start()] + "%" * (kind == "%")] * group.lanes.count)
        end = found.end()
        if kind != "%":
            widths, precisions = constant(width), constant(precision)
            wide = kind in "ps" or size not in ("", "h", "hh")
            values = argument(F64 if kind in "fFeEgGaA" else I64 if wide else I32, kind == "s")
            rows = zip(widths, precisions, values, strict=True)
            columns.append([_format(flags, w, p, size, kind, value) for w, p, value in rows])
    return [
        "".join(row) + template[end:] for row in zip(*columns, constant(""), strict=True)
    ], count


def printf(group: Group, instruction: Instruction, template: Value, buffer: Value) -> Value:
    result: Value = np.int64(0)
    for text, lanes in _strings(group, instruction, template):
        lines, count = _print_all(group.part(lanes), instruction, text, buffer)
        if not group.batch.run.quiet:
            sys.stdout.write("".join(lines))
        result = np.where(lanes.mask, count, result)
    return result


def assert_failed(group: Group, instruction: Instruction, condition: Value, *_: Value) -> Value:
    text = access.read_string(group, instruction, at(first_guess(condition), group.lanes.first))
    raise group.fault("device_assert", f"assertion `{text}` failed", instruction, code=710)


def malloc(group: Group, instruction: Instruction, size: Value) -> Value:
    heap, addresses = group.batch.heap, []
    for nbytes in group.lanes.pick(group.require(instruction, size, "a size")).tolist():
        fits = 0 <= nbytes <= DEVICE_HEAP - heap.malloc_total
        addresses.append(heap.allocate(nbytes).base if fits else 0)
        if fits:
            heap.from_malloc[addresses[-1]] = nbytes
            heap.malloc_total += nbytes
    return group.lanes.place(np.array(addresses, I64))


def free(group: Group, instruction: Instruction, pointer: Value) -> Value:
    heap, lanes = group.batch.heap, group.lanes
    for index, address in enumerate(
        lanes.pick(group.require(instruction, pointer, "an address")).tolist()
    ):
        if address in heap.from_malloc:
            heap.malloc_total -= heap.from_malloc.pop(address)
            group.batch.run.unbind(address)
            heap.free(address)
        elif address:
            message = f"freed {address:#x}, which is already free or did not come from malloc"
            lane = divmod(int(lanes.flat[index]), lanes.shape[1])
            raise group.fault("illegal_address", message, instruction, lane)


LIBRARY: dict[str, Callable[..., Value]] = {
    "vprintf": printf,
    "__assertfail": assert_failed,
    "malloc": malloc,
    "free": free,
}
ARGUMENT_COUNTS = {"vprintf": 2, "__assertfail": 5, "malloc": 1, "free": 1}
