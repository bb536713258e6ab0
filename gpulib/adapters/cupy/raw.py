"""`cupy.RawKernel` and `cupy.RawModule`."""

from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from gpulib.adapters import gpu
from gpulib.adapters.cupy.arguments import pack_arguments
from gpulib.adapters.cupy.compiling import CUDADriverError, cupy_source
from gpulib.adapters.cupy.pointers import MemoryPointer, UnownedMemory
from gpulib.adapters.memory import emulator
from gpulib.adapters.origins import calling_sites, find_origins
from gpulib.adapters.refusals import refuse, unserved_method
from gpulib.emulator.ptx.names import demangle
from gpulib.faults import CompileError, Line
from gpulib.runtime.launch import Launch, check_geometry, start
from gpulib.runtime.loading import KernelDescription, LoadedModule, load
from gpulib.runtime.source import Source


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
        jitify: bool = False,
    ) -> None:
        if (code is None) == (path is None):
            raise TypeError("Exactly one of `code` and `path` must be given.")
        if not isinstance(options, tuple):
            raise TypeError(f"options is a tuple of flags, and not a {type(options).__name__}.")
        if backend not in ("nvrtc", "nvcc"):
            raise ValueError(f'backend is "nvrtc" or "nvcc", and not {backend!r}.')
        self.code, self.file_path, self.options, self.backend = code, path, options, backend
        self.enable_cooperative_groups = enable_cooperative_groups
        self.name_expressions = tuple(name_expressions or ())
        self._file_stem = "module"
        self._sites = calling_sites()

    @cached_property
    def _origins(self) -> dict[int, Line]:
        return find_origins(self.code, self._sites) if self.code else {}

    @cached_property
    def module(self) -> LoadedModule:
        if self.code is not None:
            names = self.name_expressions
            source = cupy_source(self.code, self._file_stem, self.options, names, self.backend)
        elif Path(self.file_path).suffix == ".ptx":
            ptx = Path(self.file_path).read_text("utf-8", "replace")
            source = Source(ptx, str(self.file_path), compiler=None)
        else:
            refuse(f"machine code, as in cupy.RawModule(path={str(self.file_path)!r}),")
        return load(source, emulator())

    def compile(self, log_stream: Any = None) -> None:
        _ = self.module

    def get_function(self, name: str) -> "RawKernel":
        kernel = RawKernel.__new__(RawKernel)
        kernel.name, kernel._module = name, self
        kernel.compile()
        return kernel

    def get_global(self, name: str) -> MemoryPointer:
        symbol = self.module.compiled.symbols.get(name, name)
        try:
            address, size = emulator().variable(self.module.handle, symbol)
        except KeyError as error:
            raise CUDADriverError(f"CUDA_ERROR_NOT_FOUND: {error.args[0]}") from None
        return MemoryPointer(UnownedMemory(address, size, self.module), 0)

    get_texref = unserved_method("a texture (cupy.RawModule.get_texref)")

    def __getstate__(self) -> dict[str, Any]:
        _ = self._origins  # another process may not have the files
        return {name: value for name, value in vars(self).items() if name != "module"}


class Function:
    """The driver's side of a kernel. Equal kernels share one, and so their attributes."""

    def __init__(self) -> None:
        self.opted_in: int | None = None  # bytes of dynamic shared memory

    @property
    def ptr(self) -> "Function":
        return self


@cache
def _function(source: Source, name: str) -> Function:
    return Function()


class RawKernel:
    preferred_shared_memory_carveout = -1
    ptx_version = binary_version = 10 * gpu.COMPUTE_CAPABILITY[0]
    num_regs = property(unserved_method("cupy.RawKernel.num_regs"))

    def __init__(
        self,
        code: str,
        name: str,
        options: tuple[str, ...] = (),
        backend: str = "nvrtc",
        *,
        translate_cucomplex: bool = False,
        enable_cooperative_groups: bool = False,
        jitify: bool = False,
    ) -> None:
        self.name = name
        self._module = RawModule(
            code=code,
            options=options,
            backend=backend,
            enable_cooperative_groups=enable_cooperative_groups,
        )
        self._module._file_stem = name

    code = property(lambda self: self._module.code)
    options = property(lambda self: self._module.options)
    backend = property(lambda self: self._module.backend)
    enable_cooperative_groups = property(lambda self: self._module.enable_cooperative_groups)
    shared_size_bytes = property(lambda self: self.description.function.static_shared)
    max_threads_per_block = property(lambda self: self.description.function.max_threads)

    @cached_property
    def description(self) -> KernelDescription:
        module = self._module.module
        try:
            return KernelDescription(
                module,
                demangle(self.name),
                symbol=module.compiled.symbols.get(self.name, self.name),
                origins=self._module._origins,
                cooperative=self.enable_cooperative_groups,
            )
        except CompileError as error:
            raise CUDADriverError(
                f'CUDA_ERROR_NOT_FOUND: {error} Declare it extern "C", or list it in a '
                "RawModule's name_expressions."
            ) from None

    @cached_property
    def kernel(self) -> Function:
        return _function(self.description.source, self.name)

    @property
    def max_dynamic_shared_size_bytes(self) -> int:
        if self.kernel.opted_in is None:
            return gpu.SHARED_WITHOUT_OPT_IN - self.shared_size_bytes
        return self.kernel.opted_in

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, nbytes: int) -> None:
        self._check(check_geometry, self.description, 1, 1, nbytes)
        self.kernel.opted_in = nbytes

    @property
    def attributes(self) -> dict[str, int]:
        names = ["max_threads_per_block", "shared_size_bytes", "max_dynamic_shared_size_bytes"]
        names += ["ptx_version", "binary_version", "preferred_shared_memory_carveout"]
        return {name: getattr(self, name) for name in names}

    def compile(self, log_stream: Any = None) -> None:
        _ = self.description

    def prepare(self, grid: Any, block: Any, args: Any, shared_mem: int = 0) -> Launch:
        """The launch that this call makes, held to what CuPy and the driver would accept."""
        for what, value in (("grid", grid), ("block", block)):
            if not isinstance(value, tuple):
                raise TypeError(f"{self.name}(): CuPy takes the {what} as a tuple, not {value!r}.")
        if not isinstance(args, tuple | list):
            raise TypeError(
                f"{self.name}(): the arguments go in a tuple, but got {type(args).__name__}. "
                "For one argument, write (x,)."
            )
        kernel = self.description
        grid, block, shared_mem = self._check(check_geometry, kernel, grid, block, shared_mem)
        self._check_opt_in(shared_mem)
        params = pack_arguments(self.name, kernel.parameters, kernel.slots, args)
        return Launch(kernel, grid, block, params, shared_mem, args[: len(kernel.slots)])

    def __call__(
        self, grid: Any, block: Any, args: Any, *, shared_mem: int = 0, stream: Any = None
    ) -> None:
        if isinstance(grid, tuple) and 0 in grid:  # CuPy launches nothing, and says nothing
            return
        start(self.prepare(grid, block, args, shared_mem))

    @staticmethod
    def _check(check: Any, *args: Any) -> Any:
        try:
            return check(*args)
        except ValueError as error:
            raise CUDADriverError(f"CUDA_ERROR_INVALID_VALUE: {error}") from None

    def _check_opt_in(self, dynamic: int) -> None:
        if dynamic <= self.max_dynamic_shared_size_bytes:
            return
        static = self.shared_size_bytes
        limit = static + self.max_dynamic_shared_size_bytes
        raise CUDADriverError(
            f"CUDA_ERROR_INVALID_VALUE: {self.name}(): {dynamic:,} bytes of dynamic + {static:,} "
            f"of static shared memory = {dynamic + static:,}, over this kernel's limit of "
            f"{limit:,}. Opt in to more: set its max_dynamic_shared_size_bytes to {dynamic}."
        )

    def __repr__(self) -> str:
        return f"<RawKernel {self.name}>"

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "_module": self._module}
