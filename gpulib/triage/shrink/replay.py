"""A captured launch, and the Python that makes it again, with gpulib or with CuPy."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpulib.capture.memory import Region
from gpulib.capture.stored import FILE
from gpulib.faults import Dim3
from gpulib.runtime.kernel import Kernel
from gpulib.triage.report.reproducer import keywords, literal, quote

_INLINE = 4  # elements that may differ from the rest in an array that is written as code


@dataclass(frozen=True, eq=False)
class CapturedArray:
    name: str
    values: np.ndarray  # flat
    region: Region  # as it was captured
    # The stretch that has values. The rest is left as allocated. None stands for all of it.
    written: range | None = None
    steers: bool = False  # its values can make the kernel fault
    is_output: bool = False
    bad: int | None = None  # the index of an element that is enough to cause the fault

    @cached_property
    def pattern(self) -> tuple[Any, np.ndarray]:
        """Its usual value, and where it has another."""
        values = self.values
        if self.is_empty or not any(values.strides):  # one value, broadcast
            return values.dtype.type(0), np.empty(0, int)
        bits = values.view(f"u{values.itemsize}")  # unlike floats, equal to themselves
        patterns = [(values.dtype.type(0), np.flatnonzero(bits))]
        patterns += [(values[end], np.flatnonzero(bits != bits[end])) for end in (0, -1)]
        return min(patterns, key=lambda pattern: len(pattern[1]))

    @property
    def is_empty(self) -> bool:
        return self.values.size == 0 or self.written == range(0)

    @property
    def is_stored(self) -> bool:
        """Whether it goes into the capture, for want of a short way to write it."""
        return len(self.pattern[1]) > _INLINE

    def statements(self, library: str) -> list[str]:
        name, size, dtype = self.name, self.values.size, f'dtype="{self.values.dtype}"'
        if self.is_empty:
            return [f"{name} = {library}.empty({size}, {dtype})"]
        usual, others = self.pattern
        bad = []
        if self.bad is not None:
            bad = [f"[{self.bad}] = {number(self.values[self.bad])}  # the bad element"]
        if self.is_stored:  # the bad one first, or it would undo a fix such as `data["labels"] - 1`
            lines = [f'data["{name}"]{each}' for each in bad]
            lines.append(f'{name} = {library}.asarray(data["{name}"])')
        else:
            made = f"full({size}, {number(usual)}, {dtype})" if usual else f"zeros({size}, {dtype})"
            lines = [f"{name} = {library}.{made}"]
            lines += [
                f"{name}[{at}] = {number(self.values[at])}" for at in others if at != self.bad
            ]
            lines += [name + each for each in bad]
        if self.written:
            stretch = f"{self.written.start}:{self.written.stop}"
            lines.append(f"values, {name} = {name}, {library}.empty({size}, {dtype})")
            lines.append(f"{name}[{stretch}] = values[{stretch}]")
        return lines


class Listing(NamedTuple):
    imports: str
    kernel: str
    loading: str  # binds `data`, if anything is stored
    launch: list[str]  # statements


@dataclass(frozen=True, eq=False)
class Replay:
    kernel: Kernel
    grid: Dim3
    block: Dim3
    shared_mem: int
    arrays: tuple[CapturedArray, ...]
    args: dict[str, tuple[str, ...]]  # as Python, by library
    real_grid: Dim3 | None = None  # the program's, once `grid` has been made smaller

    @property
    def data(self) -> dict[str, np.ndarray]:
        return {array.name: array.values for array in self.arrays if array.is_stored}

    @property
    def steering(self) -> list[CapturedArray]:
        return [array for array in self.arrays if array.steers]

    def changed(self, array: CapturedArray, **changes: Any) -> "Replay":
        """The same launch, with some fields of one array replaced."""
        arrays = (replace(a, **changes) if a.name == array.name else a for a in self.arrays)
        return replace(self, arrays=tuple(arrays))

    def filled(self, arrays: list[CapturedArray], value: int) -> "Replay":
        replay = self
        for array in arrays:
            replay = replay.changed(array, values=np.full_like(array.values, value))
        return replay

    def listing(self, library: str = "gpulib") -> Listing:
        args = ", ".join(self.args[library]) + "," * (len(self.args[library]) == 1)
        launch = [line for array in self.arrays for line in array.statements(library)]
        sizes = f"{_sizes(self.grid)}, {_sizes(self.block)}"
        launch.append(f"kernel({sizes}, ({args}){keywords(shared_mem=self.shared_mem or None)})")
        if self.real_grid:  # which may be the very bug
            launch[-1] += f"  # the program's grid was {_sizes(self.real_grid)}"
        imports = [f"import {name}" for name in ("ctypes", "struct") if f"{name}." in args]
        imports += [""] if imports else []
        source, name = f"SOURCE = {literal(self.kernel.code)}\n", quote(self.kernel.name)
        if library == "gpulib":
            imports.append("import gpulib")
            options = keywords(options=self.kernel.options or None)
            source += f"kernel = gpulib.Kernel(SOURCE, {name}{options})"
            loading = f'data = gpulib.load_capture("{FILE}")'
        else:
            imports += ["import cupy", "import numpy"]
            source += self._cupy_kernel(name)
            loading = f'stored = numpy.load("{FILE}")\n'
            loading += 'data = {name.removeprefix("data/"): stored[name] for name in stored}'
        return Listing("\n".join(imports), source, loading if self.data else "", launch)

    def script(self, library: str, finds_nan: bool) -> str:
        """A whole program that makes the launch, and waits for it."""
        imports, kernel, loading, steps = self.listing(library)
        if library == "cupy":
            steps.insert(0, "cupy.cuda.set_allocator(None)  # a pool would hide an overrun")
        steps.append(f"{'cupy.cuda.Device()' if library == 'cupy' else library}.synchronize()")
        for array in self.arrays:
            if finds_nan and array.is_output and array.values.dtype.kind == "f":
                is_number = f"({array.name}.get() == {array.name}.get()).all()"
                steps.append(f'assert {is_number}, "{array.name} holds NaN"')
        if loading:
            imports = f"from pathlib import Path\n{imports}"
            loading = loading.replace(f'"{FILE}"', f'Path(__file__).with_name("{FILE}")')
        return "\n\n".join(filter(None, [imports, kernel, loading, "\n".join(steps)]))

    def _cupy_kernel(self, name: str) -> str:
        flags = tuple(flag for flag in self.kernel.options if flag != "-ftz=true")  # CuPy adds it
        module = f"cupy.RawModule(code=SOURCE{keywords(options=flags or None)}"
        lines = [f"kernel = {module}, name_expressions=[{name}]).get_function({name})"]
        if self.shared_mem:  # a lower limit would refuse a fix that asks for more
            limit = "kernel.max_dynamic_shared_size_bytes"
            lines.append(f"{limit} = max({limit}, {self.shared_mem})")
        return "\n".join(lines)


def number(value: np.generic) -> str:
    return str(value) if np.isfinite(value) else f'float("{value}")'


def _sizes(sizes: Dim3) -> tuple[int, ...]:
    """Without the ones at the end."""
    x, y, z = sizes
    if z > 1:
        return sizes
    return (x, y) if y > 1 else (x,)
