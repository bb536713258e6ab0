"""A captured launch, and the Python that makes it again, with gpulib or with CuPy."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpulib.capture.stored import FILE
from gpulib.faults import Dim3
from gpulib.runtime.kernel import Kernel
from gpulib.triage.report.reproducer import keywords, literal, quote
from gpulib.triage.shrink.arrays import CapturedArray


class Spellings(NamedTuple):
    """A piece of Python, as each library wants it. CuPy converts no argument by itself."""

    gpulib: str
    cupy: str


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
    links: tuple[Spellings, ...]  # statements that put addresses into arrays
    args: tuple[Spellings, ...]
    steering: frozenset[str]  # the names of the arrays whose values can make the kernel fault
    outputs: frozenset[str]  # of those that it may write
    real_grid: Dim3 | None = None  # the program's, once `grid` has been made smaller

    @property
    def data(self) -> dict[str, np.ndarray]:
        return {array.name: array.values for array in self.arrays if array.is_stored}

    def changed(self, name: str, **changes: Any) -> "Replay":
        """The same launch, with some fields of one array replaced."""
        arrays = (replace(each, **changes) if each.name == name else each for each in self.arrays)
        return replace(self, arrays=tuple(arrays))

    def listing(self, library: str = "gpulib") -> Listing:
        args = ", ".join(getattr(argument, library) for argument in self.args)
        if len(self.args) == 1:
            args += ","
        launch = [line for array in self.arrays for line in array.statements(library)]
        launch += [getattr(link, library) for link in self.links]
        sizes = f"{_sizes(self.grid)}, {_sizes(self.block)}"
        launch.append(f"kernel({sizes}, ({args}){keywords(shared_mem=self.shared_mem or None)})")
        if self.real_grid:  # which may be the very bug
            launch[-1] += f"  # the program's grid was {_sizes(self.real_grid)}"
        imports = [f"import {name}" for name in ("ctypes", "struct") if f"{name}." in args]
        imports += [""] if imports else []
        source = f"SOURCE = {literal(self.kernel.code)}\n"
        if library == "gpulib":
            imports.append("import gpulib")
            source += self._gpulib_kernel()
            loading = f'data = gpulib.load_capture("{FILE}")'
        else:
            imports += ["import cupy", "import numpy"]
            source += self._cupy_kernel()
            loading = f'stored = numpy.load("{FILE}")\n'
            loading += 'data = {name.removeprefix("data/"): stored[name] for name in stored}'
        return Listing("\n".join(imports), source, loading if self.data else "", launch)

    def script(self, library: str, finds_nan: bool) -> str:
        """A whole program that makes the launch, and waits for it."""
        if self.kernel.is_ptx:
            library = "gpulib"
        listing = self.listing(library)
        steps = list(listing.launch)
        if library == "cupy":
            steps.insert(0, "cupy.cuda.set_allocator(None)  # a pool would hide an overrun")
            steps.append("cupy.cuda.Device().synchronize()")
        else:
            steps.append("gpulib.synchronize()")
        for array in self.arrays:
            if finds_nan and array.name in self.outputs and array.values.dtype.kind == "f":
                is_number = f"({array.name}.get() == {array.name}.get()).all()"
                steps.append(f'assert {is_number}, "{array.name} holds NaN"')
        loading = listing.loading.replace(f'"{FILE}"', f'Path(__file__).with_name("{FILE}")')
        imports = f"from pathlib import Path\n{listing.imports}" if loading else listing.imports
        return "\n\n".join(filter(None, [imports, listing.kernel, loading, "\n".join(steps)]))

    def _gpulib_kernel(self) -> str:
        build = "gpulib.Kernel.from_ptx" if self.kernel.is_ptx else "gpulib.Kernel"
        options = keywords(options=self.kernel.options or None)
        return f"kernel = {build}(SOURCE, {quote(self.kernel.name)}{options})"

    def _cupy_kernel(self) -> str:
        name = quote(self.kernel.name)
        flags = tuple(flag for flag in self.kernel.options if flag != "-ftz=true")  # CuPy adds it
        module = f"cupy.RawModule(code=SOURCE{keywords(options=flags or None)}"
        lines = [f"kernel = {module}, name_expressions=[{name}]).get_function({name})"]
        if self.shared_mem:  # a lower limit would refuse a fix that asks for more
            limit = "kernel.max_dynamic_shared_size_bytes"
            lines.append(f"{limit} = max({limit}, {self.shared_mem})")
        return "\n".join(lines)


def _sizes(sizes: Dim3) -> tuple[int, ...]:
    """Without the ones at the end."""
    x, y, z = sizes
    if z > 1:
        return sizes
    return (x, y) if y > 1 else (x,)
