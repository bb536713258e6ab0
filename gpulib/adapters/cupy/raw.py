"""`cupy.RawKernel` and `cupy.RawModule`."""

import re
from collections.abc import Sequence
from functools import cache, cached_property
from math import prod
from operator import index
from pathlib import Path
from typing import Any

from gpulib.adapters import gpu
from gpulib.adapters.cupy.arguments import pack_arguments
from gpulib.adapters.cupy.compiling import PRELUDE, cupy_source, load_source
from gpulib.adapters.cupy.errors import (
    FILE_NOT_FOUND,
    INVALID_VALUE,
    NOT_FOUND,
    OUT_OF_RESOURCES,
    CompileException,
    CUDADriverError,
)
from gpulib.adapters.cupy.pointers import MemoryPointer, UnownedMemory
from gpulib.adapters.cupy.streams import Device, Properties, handle_of
from gpulib.adapters.cupy.surface import leave_cupys_python
from gpulib.adapters.memory import emulator
from gpulib.adapters.ordering import order
from gpulib.adapters.origins import calling_sites, find_origins
from gpulib.adapters.refusals import refuse
from gpulib.emulator.ptx.names import demangle
from gpulib.faults import CompileError, Line
from gpulib.runtime.launch import Launch, TooManyRegisters, check_geometry
from gpulib.runtime.lines import warn_user
from gpulib.runtime.loading import KernelDescription, LoadedModule
from gpulib.runtime.source import Source

_CU_COMPLEX = re.compile(r"#\s*include\s*<\s*cuComplex\.h\s*>")


class RawModule:
    def __init__(
        self,
        *,
        code: str | None = None,
        path: Any = None,
        options: tuple[str, ...] = (),
        backend: Any = "nvrtc",
        translate_cucomplex: bool = False,
        enable_cooperative_groups: bool = False,
        name_expressions: Sequence[str] | None = None,
        jitify: bool | None = None,
    ) -> None:
        if (code is None) == (path is None):
            raise TypeError("Exactly one of `code` and `path` must be given.")
        for name, value, kind in (
            ("code", code, str),
            ("path", path, str),
            ("options", options, tuple),
        ):
            if not isinstance(value, kind | None):
                raise TypeError(f"{name} is a {kind.__name__}, and not a {type(value).__name__}.")
        if (name_expressions is not None or jitify) and (code is None or backend != "nvrtc"):
            raise ValueError('name_expressions and jitify need code, and the backend "nvrtc".')
        self.code, self.file_path, self.options, self.backend = code, path, options, backend
        self.enable_cooperative_groups = enable_cooperative_groups
        self.name_expressions = None if name_expressions is None else tuple(name_expressions)
        self._translates, self._jitify = translate_cucomplex, bool(jitify)
        self._file_stem = "module"
        self._sites = calling_sites()

    @cached_property
    def _origins(self) -> dict[int, Line]:
        return find_origins(self.code, self._sites) if self.code else {}

    @cached_property
    def _loaded(self) -> LoadedModule:
        leave_cupys_python()
        return load_source(self._source(), self._jitify)

    def _source(self) -> Source:
        if self.backend not in ("nvrtc", "nvcc"):
            raise ValueError(f'backend is "nvrtc" or "nvcc", and not {self.backend!r}.')
        if self.code is not None:
            code, options, names = self.code, self.options, self.name_expressions or ()
            if self._translates:  # by flags, so that the lines keep their numbers
                code = _CU_COMPLEX.sub("#include <cupy/cuComplex_bridge.h>", code)
                options = (*options, *(f"--pre-include={header}" for header in PRELUDE))
            return cupy_source(code, self._file_stem, options, names, self.backend)
        path = Path(self.file_path)
        if not path.exists():
            raise CUDADriverError(FILE_NOT_FOUND, str(path))
        if path.suffix != ".ptx":
            refuse(f"machine code, as in cupy.RawModule(path={str(path)!r}),")
        return Source(path.read_text("utf-8", "replace"), str(path), compiler=None)

    def compile(self, log_stream: Any = None) -> None:
        log = self._loaded.compiled.log
        if log_stream is not None:
            log_stream.write(log)

    def get_function(self, name: str) -> "RawKernel":
        kernel = RawKernel.__new__(RawKernel)
        kernel.name, kernel._module = self._loaded.compiled.symbols.get(name, name), self
        kernel._plain_name = name
        kernel.compile()
        return kernel

    def get_global(self, name: str) -> MemoryPointer:
        symbol = self._loaded.compiled.symbols.get(name, name)
        try:
            address, size = emulator().variable(self._loaded.handle, symbol)
        except KeyError as error:
            raise CUDADriverError(NOT_FOUND, error.args[0]) from None
        return MemoryPointer(UnownedMemory(address, size, self._loaded), 0)

    def __getstate__(self) -> dict[str, Any]:
        _ = self._origins  # another process may not have the files
        return {name: value for name, value in vars(self).items() if name != "_loaded"}


class Function:
    """The driver's side of a kernel. Equal kernels share one, and so their attributes."""

    def __init__(self, description: KernelDescription) -> None:
        self.ptr, self.description = id(self), description
        self.dynamic_limit = gpu.SHARED_WITHOUT_OPT_IN - description.function.static_shared

    def opt_in(self, nbytes: int) -> None:
        _check_geometry(self.description, (1,), (1,), nbytes)
        self.dynamic_limit = nbytes

    def blocks_per_multiprocessor(self, threads: int, dynamic_shared: int) -> int:
        if dynamic_shared > self.dynamic_limit:
            return 0
        return gpu.blocks_that_fit(self.description, threads, dynamic_shared)


functions: dict[int, Function] = {}  # by their handles


@cache
def _handles(module: LoadedModule) -> dict[str, Function]:
    return {}


def _check_geometry(*launch: Any) -> Any:
    try:
        return check_geometry(*launch)
    except ValueError as error:
        status = OUT_OF_RESOURCES if isinstance(error, TooManyRegisters) else INVALID_VALUE
        raise CUDADriverError(status, str(error)) from None


class RawKernel:
    preferred_shared_memory_carveout = -1
    cache_mode_ca = 0

    def __init__(
        self,
        code: str,
        name: str,
        options: tuple[str, ...] = (),
        backend: str = "nvrtc",
        *,
        translate_cucomplex: bool = False,
        enable_cooperative_groups: bool = False,
        jitify: bool | None = None,
    ) -> None:
        self.name = self._plain_name = name
        self._module = RawModule(
            code=code,
            options=options,
            backend=backend,
            translate_cucomplex=translate_cucomplex,
            enable_cooperative_groups=enable_cooperative_groups,
            jitify=jitify,
        )
        self._module._file_stem = name

    __name__ = property(lambda self: self.name)
    code = property(lambda self: self._module.code)
    file_path = property(lambda self: self._module.file_path)
    options = property(lambda self: self._module.options)
    backend = property(lambda self: self._module.backend)
    enable_cooperative_groups = property(lambda self: self._module.enable_cooperative_groups)
    shared_size_bytes = property(lambda self: self._description.function.static_shared)
    max_threads_per_block = property(lambda self: self._description.function.max_threads)
    num_regs = property(lambda self: gpu.resources(self._description).registers)
    local_size_bytes = property(lambda self: gpu.resources(self._description).local_bytes)
    const_size_bytes = property(lambda self: gpu.resources(self._description).constant_bytes)
    ptx_version = binary_version = property(lambda self: int(Device().compute_capability))

    @cached_property
    def _description(self) -> KernelDescription:
        module = self._module._loaded
        try:
            return KernelDescription(
                module,
                demangle(self._plain_name),
                symbol=self.name,
                origins=lambda: self._module._origins,
                cooperative=self.enable_cooperative_groups,
            )
        except CompileError as error:
            if self.name in module.handle.entries:  # it is there, and ptxas refuses it
                raise CompileException(str(error), module.source.code) from None
            advice = """Declare it extern "C", or list it in a RawModule's name_expressions."""
            raise CUDADriverError(NOT_FOUND, f"{error} {advice}") from None

    @cached_property
    def kernel(self) -> Function:
        known = _handles(self._description.module)
        function = known.setdefault(self.name, Function(self._description))
        return functions.setdefault(function.ptr, function)

    @property
    def max_dynamic_shared_size_bytes(self) -> int:
        return self.kernel.dynamic_limit

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, nbytes: int) -> None:
        self.kernel.opt_in(nbytes)

    @property
    def attributes(self) -> dict[str, Any]:
        names = ["max_threads_per_block", "shared_size_bytes", "max_dynamic_shared_size_bytes"]
        names += ["ptx_version", "binary_version", "preferred_shared_memory_carveout"]
        if self._description.function.resources:
            names += ["num_regs", "local_size_bytes", "const_size_bytes"]
        return Properties({name: getattr(self, name) for name in [*names, "cache_mode_ca"]})

    def compile(self, log_stream: Any = None) -> None:
        self._module.compile(log_stream)
        _ = self._description

    def __call__(
        self, grid: Any, block: Any, args: Any, *, shared_mem: int = 0, stream: Any = None
    ) -> None:
        leave_cupys_python()  # something else may have compiled one of CuPy's own kernels
        kernel = self._description
        grid, block = self._sizes("grid", grid), self._sizes("block", block)
        if not isinstance(args, tuple | list):
            raise TypeError(
                f"{self.name}(): the arguments go in a tuple, but got {type(args).__name__}. "
                "For one argument, write (x,)."
            )
        if shared_mem < 0:
            raise OverflowError(f"{self.name}(): shared_mem is {shared_mem}, which is negative.")
        handle = handle_of(stream)
        grid, block, shared_mem = _check_geometry(kernel, grid, block, int(shared_mem))
        self._check_opt_in(shared_mem)
        if self.enable_cooperative_groups:
            grid = self._resident_grid(grid, prod(block), shared_mem)
        params = pack_arguments(self._plain_name, kernel.parameters, kernel.slots, args)
        launch = Launch(kernel, grid, block, params, shared_mem, args[: len(kernel.slots)])
        order.launch(launch, handle)

    def _sizes(self, what: str, sizes: Any) -> tuple[int, ...]:
        """CuPy reads three sizes, and raises each to 1. So a grid of 0 runs one block."""
        if not isinstance(sizes, tuple):
            raise TypeError(f"{self.name}(): CuPy takes the {what} as a tuple, not {sizes!r}.")
        if not sizes:
            raise IndexError(f"{self.name}(): the {what} is empty. Give one, two or three sizes.")
        try:
            return tuple([index(max(1, size)) for size in sizes[:3]])
        except TypeError:
            message = f"the {what} is {sizes!r}, and its sizes must be ints. Divide with //."
            raise TypeError(f"{self.name}(): {message}") from None

    def _resident_grid(self, grid: Any, threads: int, shared_mem: int) -> Any:
        """All blocks of a cooperative launch run at once. CuPy shrinks a 1-D grid to fit."""
        limit = gpu.MULTIPROCESSORS * self.kernel.blocks_per_multiprocessor(threads, shared_mem)
        if prod(grid) <= limit:
            return grid
        if grid[1:] != (1, 1):
            raise ValueError(
                f"{self.name}(): the cooperative grid {grid} exceeds the limit ({limit})."
            )
        warn_user(f"The grid size will be reduced from {grid[0]} to {limit}.", UserWarning)
        return limit, 1, 1

    def _check_opt_in(self, dynamic: int) -> None:
        if dynamic <= self.max_dynamic_shared_size_bytes:
            return
        static = self.shared_size_bytes
        limit = static + self.max_dynamic_shared_size_bytes
        raise CUDADriverError(
            INVALID_VALUE,
            f"{self.name}(): {dynamic:,} bytes of dynamic + {static:,} "
            f"of static shared memory = {dynamic + static:,}, over this kernel's limit of "
            f"{limit:,}. Opt in to more: set its max_dynamic_shared_size_bytes to {dynamic}.",
        )

    def __repr__(self) -> str:
        return f"<RawKernel {self._plain_name}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("name", "_plain_name", "_module")}
