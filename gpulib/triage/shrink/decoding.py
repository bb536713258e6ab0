"""Giving a captured launch's bytes their types and names, from the kernel's signature."""

import keyword
import re
import struct
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from gpulib.capture.launch import CapturedLaunch, KernelCode
from gpulib.capture.memory import Region, words_of
from gpulib.runtime.compiler import compile_source
from gpulib.runtime.entry import Slot, read_entry
from gpulib.runtime.kernel import Kernel
from gpulib.runtime.layouts import element_names, sole_element
from gpulib.runtime.signature import CType, Parameter, read_parameters
from gpulib.triage.shrink.headers import self_contained
from gpulib.triage.shrink.replay import CapturedArray, Replay, number
from gpulib.triage.shrink.steering import ParameterUses, data_flow

_NOWHERE = 0x6BAD_0000_0000  # stands for an address outside every allocation
_TAKEN = "Path SOURCE ctypes cupy data float gpulib kernel numpy os stored struct values"


class NeedsProgram(Exception):
    """The launch cannot be written down by itself. The message says why."""


class Signature(NamedTuple):
    parameters: tuple[Parameter, ...]
    slots: tuple[Slot, ...]
    flow: ParameterUses


def editable(code: KernelCode) -> Kernel | None:
    """The kernel as a notebook can hold it, if its source can stand alone there."""
    source = code.source
    if code.cooperative or source.compiler in (None, "nvcc"):
        return None
    return self_contained(source.code, code.name, source.options, source.file)


def signature_of(kernel: Kernel, arch: str) -> Signature:
    compiled = compile_source(kernel.source, arch)
    debug = compile_source(replace(kernel.source, options=(*kernel.options, "-G")), arch)
    slots = read_entry(compiled.ptx, compiled.symbol).slots
    flow = data_flow(compiled.ptx, compiled.symbol)
    return Signature(read_parameters(debug.ptx, debug.symbol), slots, flow)


def replay_of(kernel: Kernel, captured: CapturedLaunch, signature: Signature) -> Replay:
    parameters, slots, flow = signature
    if flow.has_variables:
        raise NeedsProgram("it may set the kernel's `__constant__` or `__device__` variables")
    if any(region.pointers for region in captured.regions):
        raise NeedsProgram("one of the launch's arrays holds pointers")
    given = [captured.params[slot.offset : slot.offset + slot.size] for slot in slots]
    arrays: dict[Region, CapturedArray] = {}
    for position, (parameter, data) in enumerate(zip(parameters, given, strict=True)):
        members = {field.offset: field.name for field in parameter.type.fields}
        for index, word in enumerate(words_of(data).tolist()):
            if region := captured.region_at(word):
                name = _free(f"{parameter.name}_{members.get(8 * index, '')}".rstrip("_"), arrays)
                array = arrays.get(region) or _array(region, name, parameter.type.pointee)
                steers = array.steers or position in flow.steering
                is_output = array.is_output or position in flow.written
                arrays[region] = replace(array, steers=steers, is_output=is_output)
    args = {
        library: tuple(map(_Arguments(captured, arrays, library).spell, parameters, given))
        for library in ("gpulib", "cupy")
    }
    sizes = captured.grid, captured.block, captured.shared_mem
    return Replay(kernel, *sizes, tuple(arrays.values()), args)


def _free(wanted: str, arrays: dict[Region, CapturedArray]) -> str:
    wanted = re.sub(r"\W|^$", "_", wanted, flags=re.ASCII)
    taken = {*_TAKEN.split(), *keyword.kwlist, *(array.name for array in arrays.values())}
    numbered = (wanted if number == 1 else f"{wanted}{number}" for number in count(1))
    return next(name for name in numbered if name not in taken)


def _array(region: Region, name: str, pointee: CType | None) -> CapturedArray:
    """Where only a part has been written, as in rows with padding, the rest becomes zeros."""
    dtype = _dtype(sole_element(pointee)) if pointee else np.dtype("u4")
    if (region.lead | region.size) % dtype.itemsize:
        dtype = np.dtype("u1")
    if region.data is None:
        zeros = np.broadcast_to(dtype.type(0), (region.lead + region.size) // dtype.itemsize)
        return CapturedArray(name, zeros, region)
    data = region.data if region.written is None else region.data * region.written
    values = np.concatenate([np.zeros(region.lead, "u1"), data]).view(dtype)
    is_unwritten = region.written is not None and not region.written.any()
    return CapturedArray(name, values, region, range(0) if is_unwritten else None)


class _Arguments(NamedTuple):
    """Writes arguments as Python, for gpulib or for CuPy, which converts none by itself."""

    captured: CapturedLaunch
    arrays: dict[Region, CapturedArray]
    library: str

    def spell(self, parameter: Parameter, data: bytes) -> str:
        ctype = parameter.type
        if ctype.pointee:
            return self._pointer(ctype.pointee, int.from_bytes(data, "little"))
        if ctype.is_struct and ctype.fields:
            return self._structure(ctype, data)
        if not ctype.fields or (dtype := _dtype(ctype.fields[0].element)).itemsize != len(data):
            raise NeedsProgram(f"Python cannot spell the kernel's `{parameter}`")
        (value,) = np.frombuffer(data, dtype)
        if ctype.fields[0].element == "bfloat16":  # CuPy takes its bits
            as_float = np.frombuffer(b"\0\0" + data, "f4")[0]
            return self._either(number(as_float), f"numpy.uint16({int.from_bytes(data, 'little')})")
        return self._either(self._number(value), f"numpy.{dtype}({self._number(value)})")

    def _pointer(self, pointee: CType, address: int) -> str:
        if not address:
            return self._either("None", "numpy.uint64(0)")
        if region := self.captured.region_at(address):
            name, dtype = self.arrays[region].name, self.arrays[region].values.dtype
            index, remainder = divmod(address - region.start + region.lead, dtype.itemsize)
            if not remainder and (dtype == _dtype(sole_element(pointee)) or not pointee.fields):
                return f"{name}[{index}:]" if index else name
        raw = self._address(address)
        return self._either(f"ctypes.c_void_p({raw})", f"numpy.uint64({raw})")

    def _structure(self, ctype: CType, data: bytes) -> str:
        """A call of struct.pack."""
        members = {f.offset + n * f.width: f.element for f in ctype.fields for n in range(f.length)}
        layout, values = "<", []
        while (offset := struct.calcsize(layout)) < len(data):
            if offset not in members:
                layout += "x"
                continue
            (value,) = np.frombuffer(data, _dtype(members[offset]), 1, offset)
            code = value.dtype.char
            layout += {"l": "q", "L": "Q"}.get(code, code)  # struct's long has 4 bytes
            is_pointer = members[offset] == "pointer" and value
            values.append(self._address(int(value)) if is_pointer else self._number(value))
        packed = f'struct.pack("{layout}", {", ".join(values)})'
        return self._either(packed, f'numpy.frombuffer({packed}, "V{len(data)}")')

    def _number(self, value: Any) -> str:
        is_address = value.dtype in ("i8", "u8") and self.captured.region_at(int(value))
        return self._address(int(value)) if is_address else number(value)

    def _address(self, address: int) -> str:
        if not (region := self.captured.region_at(address)):
            return hex(_NOWHERE + address % 256)
        start = self.arrays[region].name + self._either(".ptr", ".data.ptr")
        offset = address - region.start + region.lead
        return f"{start} + {offset}" if offset else start

    def _either(self, for_gpulib: str, for_cupy: str) -> str:
        return for_gpulib if self.library == "gpulib" else for_cupy


def _dtype(element: str | None) -> np.dtype[Any]:
    """One of NumPy's own. Whatever it has no type for goes as its bits."""
    names = element_names(element) if element else ()
    plain = (name for name in names if re.fullmatch(r"bool|(u?int|float)(8|16|32|64)", name))
    return np.dtype(next(plain, "uint8"))
