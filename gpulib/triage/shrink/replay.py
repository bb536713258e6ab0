"""From a snapshot's bytes to Python that makes the same launch."""

import keyword
import re
import struct
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from gpulib.faults import Dim3
from gpulib.runtime.compiler import compile_kernel
from gpulib.runtime.entry import Slot, read_entry
from gpulib.runtime.kernel import Kernel
from gpulib.runtime.layouts import element_names, sole_element
from gpulib.runtime.signature import CType, Field, Parameter, read_parameters
from gpulib.triage.capture import FILE
from gpulib.triage.report.reproducer import keywords, literal, quote
from gpulib.triage.watch.snapshot import Region, Snapshot

INLINE = 4  # elements that may differ from the rest in an array that is written as code
_MOST_PIECES = 16  # pointers in an array, or written stretches of it
_NOWHERE = 0x6BAD_0000_0000  # stands for an address outside every allocation
_TAKEN = {"SOURCE", "ctypes", "data", "float", "gpulib", "kernel", "struct"}


@dataclass(frozen=True, eq=False)
class Held:
    """One allocation, as a flat array."""

    name: str
    values: np.ndarray
    written: tuple[tuple[int, int], ...] | None = None  # the stretches with values, if not all

    @property
    def exceptions(self) -> tuple[Any, np.ndarray]:
        """The usual value, and where the array differs from it."""
        if not any(self.values.strides):
            return self.values[0], np.empty(0, int)
        bits = self.values.view(f"u{self.values.itemsize}")
        usual = min((0, -1), key=lambda at: np.count_nonzero(bits != bits[at]))
        if np.count_nonzero(bits) <= min(int(np.count_nonzero(bits != bits[usual])), INLINE):
            return self.values.dtype.type(0), np.flatnonzero(bits)
        return self.values[usual], np.flatnonzero(bits != bits[usual])

    @property
    def stored(self) -> bool:
        return self.written != () and self.values.size > 0 and len(self.exceptions[1]) > INLINE

    def lines(self) -> list[str]:
        name, shape = self.name, f'{self.values.size}, dtype="{self.values.dtype}"'
        if self.written == () or not self.values.size:
            return [f"{name} = gpulib.empty({shape})"]
        if self.stored:
            lines = [f'{name} = gpulib.asarray(data["{name}"])']
        else:
            usual, places = self.exceptions
            filled = f"full({shape.replace(',', f', {_number(usual)},')})"
            lines = [f"{name} = gpulib.{filled if usual else f'zeros({shape})'}"]
            lines += [f"{name}[{at}] = {_number(self.values[at])}" for at in places]
        if self.written:
            lines.append(f"values, {name} = {name}, gpulib.empty({shape})")
            lines += [f"{name}[{a}:{b}] = values[{a}:{b}]" for a, b in self.written]
        return lines


@dataclass(frozen=True, eq=False)
class Replay:
    kernel: Kernel
    grid: Dim3
    block: Dim3
    shared_mem: int
    arrays: tuple[Held, ...]
    links: tuple[str, ...]  # statements that put addresses into arrays
    args: tuple[str, ...]

    @property
    def data(self) -> dict[str, np.ndarray]:
        return {held.name: held.values for held in self.arrays if held.stored}

    def with_values(self, held: Held, values: np.ndarray) -> "Replay":
        arrays = (replace(a, values=values) if a.name == held.name else a for a in self.arrays)
        return replace(self, arrays=tuple(arrays))

    def code(self) -> tuple[str, str, str]:
        """The imports, the kernel, and a function `launch`."""
        kernel, args = self.kernel, ", ".join(self.args) + "," * (len(self.args) == 1)
        build = "gpulib.Kernel.from_ptx" if kernel.is_ptx else "gpulib.Kernel"
        options = keywords(options=kernel.options or None)
        sizes = f"{_sizes(self.grid)}, {_sizes(self.block)}"
        body = [line for held in self.arrays for line in held.lines()] + list(self.links)
        body.append(f"kernel({sizes}, ({args}){keywords(shared_mem=self.shared_mem or None)})")
        modules = [name for name in ("ctypes", "struct") if f"{name}." in args]
        imports = "".join(f"import {name}\n" for name in modules) + "\n" * bool(modules)
        source = f"SOURCE = {literal(kernel.code)}\n"
        source += f"kernel = {build}(SOURCE, {quote(kernel.name)}{options})"
        loading = f'data = gpulib.load_capture("{FILE}")\n\n\n' if self.data else ""
        launch = loading + "\n    ".join(["def launch():", *body])
        return imports + "import gpulib", source, launch


def replay_of(snapshot: Snapshot, arch: str) -> Replay:
    """Give the bytes their types and names, from the kernel's signature."""
    memory = _Memory(snapshot.regions)
    args = []
    for parameter, slot in _signature(snapshot.kernel, arch):
        data = snapshot.params[slot.offset : slot.offset + slot.size]
        args.append(_argument(parameter, data, memory))
    arrays, links = memory.contents()
    sizes = snapshot.grid, snapshot.block, snapshot.shared_mem
    return Replay(snapshot.kernel, *sizes, arrays, links, tuple(args))


class _Memory:
    """Names each region when a pointer first reaches it."""

    def __init__(self, regions: list[Region]) -> None:
        self._regions = sorted(regions, key=lambda region: -region.start)
        self._named: list[tuple[Region, str, np.dtype[Any]]] = []

    def find(self, address: int, name: str, dtype: str) -> tuple[str, np.dtype[Any], int] | None:
        """The array's name and dtype, and the offset in it, which keeps the address's alignment."""
        region = next((r for r in self._regions if 0 <= address - r.start <= r.size), None)
        if region is None:
            return None
        if not any(known is region for known, _, _ in self._named):
            name = re.sub(r"\W|^$", "_", name, flags=re.ASCII)
            taken = {*_TAKEN, "values", *keyword.kwlist, *(name for _, name, _ in self._named)}
            name = next(n for i in count(1) if (n := f"{name}{i if i > 1 else ''}") not in taken)
            kind = np.dtype("u8" if region.pointers else dtype)
            fits = (_lead(region) | region.size) % kind.itemsize == 0
            self._named.append((region, name, kind if fits else np.dtype("u1")))
        _, name, kind = next(entry for entry in self._named if entry[0] is region)
        return name, kind, address - region.start + _lead(region)

    def address(self, address: int, name: str) -> str | None:
        found = self.find(address, name, "u4")
        return found and f"{found[0]}.ptr" + f" + {found[2]}" * bool(found[2])

    def contents(self) -> tuple[tuple[Held, ...], tuple[str, ...]]:
        arrays, links = [], []
        for region, name, dtype in self._named:  # grows as pointers lead to more
            lead, written = _lead(region), None
            if region.data is None:
                values = np.broadcast_to(dtype.type(0), (lead + region.size) // dtype.itemsize)
            else:
                values = np.concatenate([np.zeros(lead, "u1"), region.data]).view(dtype)
            if region.written is not None:
                whole = region.written.reshape(-1, dtype.itemsize).any(axis=1)
                edges = np.flatnonzero(np.diff(whole, prepend=False, append=False)).tolist()
                written = tuple(zip(edges[::2], edges[1::2], strict=True))[:_MOST_PIECES]
            for offset, address in list(region.pointers.items())[:_MOST_PIECES]:
                if dtype == "u8" and (target := self.address(address, f"{name}_target")):
                    values[(lead + offset) // 8] = 0
                    links.append(f"{name}[{(lead + offset) // 8}] = {target}")
            arrays.append(Held(name, values, written))
        return tuple(arrays), tuple(links)


def _lead(region: Region) -> int:
    """Padding for a region that starts less well aligned than any new allocation does."""
    return region.start % 256 if region.start % 16 else 0


def _signature(kernel: Kernel, arch: str) -> list[tuple[Parameter, Slot]]:
    if kernel.is_ptx:
        slots = read_entry(kernel.code, kernel.name).slots
        return [(Parameter(f"arg{i}", _ptx_type(slot)), slot) for i, slot in enumerate(slots)]
    debug = compile_kernel(kernel.code, kernel.name, arch, (*kernel.options, "-G"))
    slots = read_entry(debug.ptx, debug.symbol).slots
    return list(zip(read_parameters(debug.ptx, debug.symbol), slots, strict=True))


def _ptx_type(slot: Slot) -> CType:
    if slot.kind == "bytes":
        return CType("", slot.size, is_struct=True)
    element = f"{'float' if slot.kind[0] == 'f' else 'int'}{8 * slot.size}"
    return CType("", slot.size, (Field("", 0, element, slot.size),))


def _argument(parameter: Parameter, data: bytes, memory: _Memory) -> str:
    ctype, word = parameter.type, int.from_bytes(data, "little")
    if ctype.pointee:
        wanted = _dtype(sole_element(ctype.pointee))
        if not (found := memory.find(word, parameter.name, wanted)):
            return f"ctypes.c_void_p({_NOWHERE + word % 256:#x})" if word else "None"
        name, dtype, offset = found
        fits = (
            dtype == wanted != "uint8" or dtype == "u1" and sole_element(ctype.pointee) in _BYTES
        ) or not ctype.pointee.fields
        if fits and offset % dtype.itemsize == 0:
            return f"{name}[{offset // dtype.itemsize}:]" if offset else name
        return f"ctypes.c_void_p({memory.address(word, name)})"
    if ctype.is_struct or not ctype.fields:
        return _structure(parameter, data, memory)
    element = ctype.fields[0].element
    if len(data) == 8 and (address := memory.address(word, parameter.name)):
        return address
    if element == "bfloat16":
        return _number(np.frombuffer(b"\0\0" + data, "f4")[0])
    if element in ("float16", "float32", "float64"):
        return _number(np.frombuffer(data, element)[0])
    return str(int.from_bytes(data, "little", signed=element.startswith(("int", "char"))))


_BYTES = (None, "char", "uint8", "float8_e4m3fn", "float8_e5m2")  # what a uint8 array passes for


def _structure(parameter: Parameter, data: bytes, memory: _Memory) -> str:
    """A call of struct.pack. Bytes of no known member go one by one."""
    members = {
        field.offset + index * field.width: field
        for field in parameter.type.fields
        for index in range(field.length)
    }
    layout, values, at = "<", [], 0
    while at < len(data):
        field, word = members.get(at), int.from_bytes(data[at : at + 8], "little")
        name = f"{parameter.name}_{field.name}" if field else parameter.name
        dtype = np.dtype(_dtype(field and field.element))
        if at % 8 == 0 and (address := memory.address(word, name)):
            code, value = "Q", address
        elif field and field.element == "pointer":
            code, value = "Q", hex(word and _NOWHERE + word % 256)
        elif field or not members:
            code = {"l": "q", "L": "Q"}.get(dtype.char, dtype.char)
            value = _number(np.frombuffer(data, dtype, 1, at)[0])
        else:
            code, value = "x", ""
        layout, at = layout + code, at + struct.calcsize("<" + code)
        values += [value] * bool(value)
    return f"struct.pack({', '.join([quote(layout), *values])})"


def _dtype(element: str | None) -> str:
    names = element_names(element) if element else ()
    return next((name for name in names if name in np.sctypeDict), "uint8")


def _number(value: np.generic) -> str:
    return str(value) if np.isfinite(value) else f'float("{value}")'


def _sizes(sizes: Dim3) -> tuple[int, ...]:
    return sizes if sizes[2] > 1 else sizes[:2] if sizes[1] > 1 else sizes[:1]
