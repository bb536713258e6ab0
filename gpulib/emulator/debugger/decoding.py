"""A variable's bits as a Python value: a number, a Pointer, a list or a dict."""

from __future__ import annotations

import struct
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator.batch import Batch
from gpulib.emulator.memory import ON_CHIP_BITS, ON_CHIP_WINDOW, WINDOW_BITS
from gpulib.emulator.ptx.debug_types import CType, Member
from gpulib.emulator.ptx.names import source_name
from gpulib.emulator.values import Lane, Value
from gpulib.faults import Pointer

FLOAT_CODES = {"float16": "<e", "float32": "<f", "float64": "<d"}
NUMBA_ARRAY = ("meminfo", "parent", "nitems", "itemsize", "data", "shape", "strides")


class Bits(NamedTuple):
    """A variable in many lanes. Both fields broadcast to [block, thread].

    In a register, `known` tells the lanes that have a value. In memory both fields
    have a last axis of bytes, and `known` has the bits that were written, or is just True.
    """

    value: Value
    known: Value


class Target(NamedTuple):
    name: str
    address: int
    reach: int  # how far off a pointer can be and still come from it


class PointerNames:
    """The arrays that a launch's pointers can point into."""

    def __init__(self) -> None:
        self.targets: dict[int, Target] = {}

    def learn(self, batch: Batch) -> None:
        run, wide, narrow = batch.run, 1 << WINDOW_BITS - 2, 1 << ON_CHIP_BITS - 2
        found = []
        for word in np.frombuffer(run.parameters, np.int64, len(run.parameters) // 8).tolist():
            if region := batch.heap.find(word):
                reach = region.size if region.space == "host" else wide
                arguments = run.describe(region.base + region.skip, region.size - region.skip)
                found += [Target(each.name, each.address or word, reach) for each in arguments]
        for name, region in run.module.regions.items():
            if not name.startswith("$"):  # a string
                found.append(Target(source_name(name), region.base, wide))
        for region in batch.on_chip.values():
            if region.space == "shared":
                found.append(Target(source_name(region.name), ON_CHIP_WINDOW + region.base, narrow))
        for target in found:
            self.targets.setdefault(target.address, target)

    def name(self, address: int, itemsize: int) -> Pointer:
        near = [each for each in self.targets.values() if abs(address - each.address) <= each.reach]
        if not near:
            return Pointer(address, "" if address else "nullptr")
        # Of views into one allocation, the last that starts at or before it.
        name, start, _ = min(near, key=lambda t: (t.address > address, abs(address - t.address)))
        index, rest = divmod(address - start, itemsize or 1)
        if rest or (index and not itemsize):
            return Pointer(address, f"(char*){name} + {address - start}")
        return Pointer(address, f"&{name}[{index}]")


def decode_bits(bits: Bits, lane: Lane, ctype: CType, pointers: PointerNames) -> Any:
    """One lane's value, or None if it has none."""
    value, known = _in_lane(bits.value, lane), _in_lane(bits.known, lane)
    if value.ndim:
        data = value.tobytes()
        return decode(data, known.tobytes() if known.ndim else b"\xff" * len(data), ctype, pointers)
    if not known:
        return None
    return decode(value.tobytes().ljust(8, b"\0"), b"\xff" * 8, ctype, pointers)


def _in_lane(array: Value, lane: Lane) -> Value:
    if not array.ndim:
        return array
    return array[lane[0] % array.shape[0], lane[1] % array.shape[1]]


def decode(data: bytes, written: bytes, ctype: CType, pointers: PointerNames) -> Any:
    """The value at the start of `data`. A part whose bits are not all written is None."""
    if not any(written[: ctype.size]):
        return None
    if ctype.item is not None:
        return _array(data, written, ctype.item, ctype.shape, pointers)
    if ctype.is_struct:
        return _struct(data, written, ctype, pointers)
    if not ctype.fields or written[: ctype.size] != b"\xff" * ctype.size:
        return None
    data, element = data[: ctype.size], ctype.fields[0].element
    if element in FLOAT_CODES:
        return struct.unpack(FLOAT_CODES[element], data)[0]
    if element == "bfloat16":
        return struct.unpack("<f", b"\0\0" + data)[0]
    number = int.from_bytes(data, "little", signed=_is_signed(ctype))
    if ctype.pointee is not None:
        return pointers.name(number, ctype.pointee.size)
    return bool(number) if element == "bool" else number


def _is_signed(ctype: CType) -> bool:
    return ctype.fields[0].element.startswith(("int", "char", "enum"))


def _array(
    data: bytes, written: bytes, item: CType, shape: tuple[int, ...], pointers: PointerNames
) -> Any:
    if not shape:
        return decode(data, written, item, pointers)
    stride = item.size * prod(shape[1:])
    starts = range(0, min(shape[0] * stride, len(data)), stride or 1)
    return [_array(data[at:], written[at:], item, shape[1:], pointers) for at in starts]


def _struct(data: bytes, written: bytes, ctype: CType, pointers: PointerNames) -> Any:
    values: dict[str, Any] = {}
    for member in ctype.members:
        rest, rest_written = data[member.offset :], written[member.offset :]
        if member.bits:
            value = _bit_field(rest, rest_written, member, member.bits)
        else:
            value = decode(rest, rest_written, member.type, pointers)
        if member.name:
            values[member.name] = value
        elif isinstance(value, dict):  # a base class
            values |= value
    if tuple(values) == NUMBA_ARRAY:
        return values["data"]
    return values


def _bit_field(data: bytes, written: bytes, member: Member, bits: range) -> int | None:
    ones = (1 << len(bits)) - 1
    if int.from_bytes(written[:16], "little") >> bits.start & ones != ones:
        return None
    number = int.from_bytes(data[:16], "little") >> bits.start & ones
    if _is_signed(member.type) and number > ones >> 1:
        number -= ones + 1
    return number
