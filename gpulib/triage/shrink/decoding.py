"""Giving a captured launch's bytes their types and names, from the kernel's signature."""

import keyword
import re
import struct
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from gpulib.capture.launch import CapturedLaunch, KernelCode
from gpulib.capture.memory import Region
from gpulib.runtime.compiler import compile_source
from gpulib.runtime.entry import Slot, read_entry
from gpulib.runtime.kernel import Kernel
from gpulib.runtime.layouts import element_names, sole_element
from gpulib.runtime.signature import CType, Field, Parameter, read_parameters
from gpulib.triage.probes.writers import WORD
from gpulib.triage.report.reproducer import quote
from gpulib.triage.shrink.arrays import CapturedArray, number
from gpulib.triage.shrink.headers import self_contained
from gpulib.triage.shrink.replay import Replay, Spellings
from gpulib.triage.shrink.steering import ParameterUses, data_flow

_MOST_POINTERS = 16  # in one array
_NOWHERE = 0x6BAD_0000_0000  # stands for an address outside every allocation
_TAKEN = "Path SOURCE ctypes cupy data float gpulib kernel numpy stored struct values"
_BYTES = (None, "char", "uint8", "float8_e4m3fn", "float8_e5m2")  # what a uint8 array passes for


class KernelFacts(NamedTuple):
    parameters: tuple[Parameter, ...]
    slots: tuple[Slot, ...]
    flow: ParameterUses
    uses_grid_size: bool


def editable(code: KernelCode) -> Kernel | None:
    """The kernel as a notebook can hold it, if its source can stand alone there."""
    source = code.source
    if code.cooperative or source.compiler == "nvcc":
        return None
    if source.compiler is None:
        return Kernel.from_ptx(source.code, code.symbol or code.name)
    return self_contained(source.code, code.name, source.options, source.file)


def signature_of(kernel: Kernel, arch: str) -> KernelFacts:
    compiled = compile_source(kernel.source, arch)
    symbol = compiled.symbols.get(kernel.name, kernel.name)
    slots = read_entry(compiled.ptx, symbol).slots
    if kernel.is_ptx:
        parameters = tuple(Parameter(f"arg{i}", _ptx_type(slot)) for i, slot in enumerate(slots))
    else:
        debug = compile_source(replace(kernel.source, options=(*kernel.options, "-G")), arch)
        parameters = read_parameters(debug.ptx, debug.symbol)
    return KernelFacts(
        parameters, slots, data_flow(compiled.ptx, symbol), "%nctaid" in compiled.ptx
    )


def replay_of(kernel: Kernel, captured: CapturedLaunch, signature: KernelFacts) -> Replay:
    memory = _Memory(captured.regions)
    args, steering, outputs = [], set(), set()
    for position, slot in enumerate(signature.slots):
        data = captured.params[slot.offset : slot.offset + slot.size]
        memory.reached.clear()
        args.append(_argument(signature.parameters[position], data, memory))
        if position in signature.flow.steering:
            steering |= memory.reached
        if position in signature.flow.written:
            outputs |= memory.reached
    arrays, links = memory.contents()
    if links:  # the analysis does not follow pointers that lie in memory
        steering = {array.name for array in arrays}
    sizes = captured.grid, captured.block, captured.shared_mem
    uses = frozenset(steering), frozenset(outputs)
    return Replay(kernel, *sizes, arrays, links, tuple(args), *uses)


class _Named(NamedTuple):
    region: Region
    name: str
    dtype: np.dtype[Any]

    @property
    def lead(self) -> int:
        """Padding for a region that starts less well aligned than any new allocation does."""
        return self.region.start % 256 if self.region.start % 16 else 0

    def offset_of(self, address: int) -> int:
        return address - self.region.start + self.lead


class _Memory:
    """Names each region when a pointer first reaches it."""

    def __init__(self, regions: list[Region]) -> None:
        self._regions = sorted(regions, key=lambda region: -region.start)
        self._named: list[_Named] = []
        self.reached: set[str] = set()

    def find(self, address: int, name: str, dtype: str) -> _Named | None:
        """The array that `address` points into. If it is new, it gets this name and dtype."""
        region = next((r for r in self._regions if 0 <= address - r.start <= r.size), None)
        if region is None:
            return None
        named = next((each for each in self._named if each.region is region), None)
        if named is None:
            named = _Named(region, self._free(name), np.dtype("u8" if region.pointers else dtype))
            if (named.lead | region.size) % named.dtype.itemsize:
                named = named._replace(dtype=np.dtype("u1"))
            self._named.append(named)
        self.reached.add(named.name)
        return named

    def address(self, address: int, name: str) -> Spellings | None:
        if not (named := self.find(address, name, "u4")):
            return None
        offset = f" + {named.offset_of(address)}" if named.offset_of(address) else ""
        return Spellings(f"{named.name}.ptr{offset}", f"{named.name}.data.ptr{offset}")

    def contents(self) -> tuple[tuple[CapturedArray, ...], tuple[Spellings, ...]]:
        arrays, links = [], []
        for named in self._named:  # grows as pointers lead to more
            array = _captured(named)
            pointers = list(named.region.pointers.items()) if named.dtype == "u8" else []
            for offset, address in pointers[:_MOST_POINTERS]:
                if target := self.address(address, f"{named.name}_target"):
                    index = (named.lead + offset) // 8
                    array.values[index] = 0
                    links.append(Spellings(*(f"{named.name}[{index}] = {each}" for each in target)))
            arrays.append(array)
        return tuple(arrays), tuple(links)

    def _free(self, wanted: str) -> str:
        wanted = re.sub(r"\W|^$", "_", wanted, flags=re.ASCII)
        taken = {*_TAKEN.split(), *keyword.kwlist, *(n.name for n in self._named)}
        numbered = (wanted if number == 1 else f"{wanted}{number}" for number in count(1))
        return next(name for name in numbered if name not in taken)


def _captured(named: _Named) -> CapturedArray:
    """Where only a part has been written, as in rows with padding, the rest becomes zeros."""
    region, dtype = named.region, named.dtype
    size = (named.lead + region.size) // dtype.itemsize
    if region.data is None:
        return CapturedArray(named.name, np.broadcast_to(dtype.type(0), size))
    data = region.data if region.written is None else region.data * region.written
    values = np.concatenate([np.zeros(named.lead, "u1"), data]).view(dtype)
    if region.written is not None and not region.written.any():
        return CapturedArray(named.name, values, range(0))
    writers = None
    if region.writers is not None and region.writers.any():
        by_byte = np.zeros(values.nbytes, "u4")
        by_byte[named.lead :][: WORD * region.writers.size] = region.writers.repeat(WORD)
        writers = by_byte.reshape(size, -1).max(axis=1)
    return CapturedArray(named.name, values, None, writers)


def _ptx_type(slot: Slot) -> CType:
    if slot.kind == "bytes":
        return CType("", slot.size, is_struct=True)
    element = f"{'float' if slot.kind[0] == 'f' else 'int'}{8 * slot.size}"
    return CType("", slot.size, (Field("", 0, element, slot.size),))


def _argument(parameter: Parameter, data: bytes, memory: _Memory) -> Spellings:
    ctype, word = parameter.type, int.from_bytes(data, "little")
    if ctype.pointee:
        return _pointer(parameter.name, ctype.pointee, word, memory)
    if ctype.is_struct or not ctype.fields:
        return _structure(parameter, data, memory)
    element = ctype.fields[0].element
    if len(data) == 8 and (address := memory.address(word, parameter.name)):
        return Spellings(address.gpulib, f"numpy.uint64({address.cupy})")
    if element == "bfloat16":
        return Spellings(number(np.frombuffer(b"\0\0" + data, "f4")[0]), f"numpy.uint16({word})")
    if element in ("float16", "float32", "float64"):
        value = number(np.frombuffer(data, element)[0])
        return Spellings(value, f"numpy.{element}({value})")
    signed = element.startswith(("int", "char"))
    value = str(int.from_bytes(data, "little", signed=signed))
    dtype = "bool_" if element == "bool" else f"{'int' if signed else 'uint'}{8 * len(data)}"
    return Spellings(value, f"numpy.{dtype}({value})")


def _pointer(name: str, pointee: CType, address: int, memory: _Memory) -> Spellings:
    element = sole_element(pointee)
    wanted = _dtype(element)
    if not address:
        return Spellings("None", "numpy.uint64(0)")
    if named := memory.find(address, name, wanted):
        if named.dtype == "u1":
            fits = element in _BYTES or not pointee.fields
        else:
            fits = named.dtype == wanted or not pointee.fields
        index, remainder = divmod(named.offset_of(address), named.dtype.itemsize)
        if fits and not remainder:
            view = f"{named.name}[{index}:]" if index else named.name
            return Spellings(view, view)
    nowhere = hex(_NOWHERE + address % 256)
    raw = memory.address(address, name) or Spellings(nowhere, nowhere)
    return Spellings(f"ctypes.c_void_p({raw.gpulib})", f"numpy.uint64({raw.cupy})")


def _structure(parameter: Parameter, data: bytes, memory: _Memory) -> Spellings:
    """A call of struct.pack. Bytes of no known member go one by one."""
    members = {
        field.offset + index * field.width: field
        for field in parameter.type.fields
        for index in range(field.length)
    }
    layout, values = "<", []
    while (offset := struct.calcsize(layout)) < len(data):
        field, word = members.get(offset), int.from_bytes(data[offset : offset + 8], "little")
        name = f"{parameter.name}_{field.name}" if field else parameter.name
        if offset % 8 == 0 and (address := memory.address(word, name)):
            layout += "Q"
            values.append(address)
        elif field and field.element == "pointer":
            layout += "Q"
            value = hex(_NOWHERE + word % 256 if word else 0)
            values.append(Spellings(value, value))
        elif field or not members:
            dtype = np.dtype(_dtype(field.element if field else None))
            layout += {"l": "q", "L": "Q"}.get(dtype.char, dtype.char)  # struct's long has 4 bytes
            value = number(np.frombuffer(data, dtype, 1, offset)[0])
            values.append(Spellings(value, value))
        else:
            layout += "x"
    for_gpulib = ", ".join([quote(layout), *(value.gpulib for value in values)])
    for_cupy = ", ".join([quote(layout), *(value.cupy for value in values)])
    by_value = f'numpy.frombuffer(struct.pack({for_cupy}), "V{len(data)}")'
    return Spellings(f"struct.pack({for_gpulib})", by_value)


def _dtype(element: str | None) -> str:
    names = element_names(element) if element else ()
    return next((name for name in names if name in np.sctypeDict), "uint8")
