"""Launching a compiled Numba kernel on the emulator."""

import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial, wraps
from typing import Any, NamedTuple

import numpy as np
from cuda.core._utils.cuda_utils import CUDAError
from llvmlite import ir
from numba import cuda
from numba.cuda import debuginfo, dispatcher, types, vectorizers
from numba.cuda.args import ArgHint, In, Out
from numba.cuda.codegen import CUDACodeLibrary
from numba.cuda.core.errors import NumbaDebugInfoWarning
from numba.cuda.cudadrv import devicearray
from numba.cuda.cudadrv.driver import is_device_memory

from gpulib.adapters import gpu
from gpulib.adapters.memory import emulator
from gpulib.adapters.numba.debug import NumbaModule
from gpulib.adapters.numba.driver import handle_of
from gpulib.adapters.numba.linking import kernel_ptx
from gpulib.adapters.ordering import order
from gpulib.adapters.refusals import refuse
from gpulib.faults import Dim3
from gpulib.runtime.launch import ArrayArgument, Launch, TooManyRegisters, check_geometry
from gpulib.runtime.loading import KernelDescription
from gpulib.runtime.source import Source


class Word(NamedTuple):
    """The value for one parameter of the PTX: an integer, or the bytes of a float."""

    value: int | bytes
    array: ArrayArgument | None = None  # if it is the address of one


class LoadedKernel:
    """Stands for Numba's function in a loaded module, and for the attributes of that."""

    regs = property(lambda self: gpu.resources(self.description).registers)
    local = property(lambda self: gpu.resources(self.description).local_bytes)
    const = property(lambda self: gpu.resources(self.description).constant_bytes)

    def __init__(self, description: KernelDescription) -> None:
        self.description, self.attrs = description, self
        self.shared = description.function.static_shared
        self.maxthreads = description.function.max_threads

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f"`{name}` of a Numba kernel's machine code")


class ObjectCode:
    """What the `setup_callback` and the `teardown_callback` of linked code are given."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        refuse(f"`{name}` of the module that a setup_callback or a teardown_callback is given")


def _describe(kernel: Any) -> KernelDescription:
    """Load the kernel, if this is its first use."""
    library = kernel._codelibrary
    if "_gpulib_loaded" not in vars(library):
        name = kernel.py_func.__name__
        limit = (f"-maxrregcount={library._max_registers}",) if library._max_registers else ()
        source = Source(kernel_ptx(library), f"{name}.ptx", compiler=None, options=limit)
        description = KernelDescription(
            NumbaModule(source, emulator(), kernel),
            name,
            symbol=kernel.entry_name,
            wording={"__sync": "cuda.sync", "__threadfence": "cuda.threadfence"},
            cooperative=kernel.cooperative,
        )
        code = ObjectCode()
        for setup in library._setup_functions:
            setup(code)
        for teardown in library._teardown_functions:
            weakref.finalize(description, teardown, code)
        library._gpulib_loaded = LoadedKernel(description)
    return library._gpulib_loaded.description


def _checked_sizes(
    description: KernelDescription, grid: Any, block: Any, shared_mem: int
) -> tuple[Dim3, Dim3, int]:
    """cuda.core raises ValueError for what it checks itself, and CUDAError for the driver."""
    try:
        sizes = check_geometry(description, grid, block, shared_mem, gpu.SHARED_WITHOUT_OPT_IN)
        gpu.check_cooperative(description, *sizes)
    except gpu.GridTooLarge as error:
        raise ValueError(str(error)) from None
    except TooManyRegisters as error:
        raise CUDAError(f"CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: {error}") from None
    except ValueError as error:
        if min(*grid, *block) < 1:
            raise
        raise CUDAError(f"CUDA_ERROR_INVALID_VALUE: {error}") from None
    return sizes


def _on_device(value: Any, stream: Any, afterwards: list[Callable[[], Any]]) -> Any:
    """A host array is copied to the device, and back after the launch, as Numba copies it."""
    host = value.value if isinstance(value, ArgHint) else value
    array, is_copy = devicearray.auto_device(host, stream, copy=type(value) is not Out)
    if is_copy and not isinstance(value, In) and host.flags.writeable:
        afterwards.append(partial(array.copy_to_host, host, stream))
    afterwards.append(lambda: array)  # keeps it alive until then
    return array


def _words(
    name: str, kind: Any, value: Any, stream: Any, afterwards: list[Callable[[], Any]]
) -> Iterator[Word]:
    """One argument as Numba's calling convention spreads it over parameters."""
    if isinstance(kind, types.Array | types.Record):
        array = _on_device(value, stream, afterwards)
        address, itemsize = array.device_ctypes_pointer.value or 0, array.dtype.itemsize
        layout = str(array.dtype), array.shape, itemsize, array.strides
        has_members = array.dtype.fields is not None
        pointer = Word(address, ArrayArgument(name, address, *layout, has_members=has_members))
        if isinstance(kind, types.Record):
            yield pointer
            return
        # Two pointers that only the host uses, and then the size, the data, the shape, the strides.
        yield from map(Word, (0, 0, array.size, itemsize))
        yield pointer
        yield from map(Word, (*array.shape, *array.strides))
    elif isinstance(kind, types.BaseTuple):
        for index, (part, item) in enumerate(zip(kind, value, strict=True)):
            yield from _words(f"{name}[{index}]", part, item, stream, afterwards)
    elif isinstance(kind, types.Complex):
        for part in (value.real, value.imag):
            yield from _words(name, kind.underlying_float, part, stream, afterwards)
    elif isinstance(kind, types.Float):
        yield Word(np.array(value, f"float{kind.bitwidth}").tobytes())
    elif isinstance(kind, types.EnumMember):
        yield from _words(name, kind.dtype, value.value, stream, afterwards)
    elif isinstance(kind, types.NPDatetime | types.NPTimedelta):
        yield Word(int(value.view(np.int64)))
    elif isinstance(kind, types.CPointer):
        yield Word(int(value), ArrayArgument(name, int(value)))
    elif isinstance(kind, types.Integer | types.Boolean):
        yield Word(int(value))
    else:
        raise NotImplementedError(kind, value)


def _launch(
    kernel: Any, args: Sequence[Any], grid: Any, block: Any, stream: Any = 0, shared_mem: int = 0
) -> None:
    description = _describe(kernel)
    grid, block, shared_mem = _checked_sizes(description, grid, block, shared_mem)
    afterwards: list[Callable[[], Any]] = []
    words: list[Word] = []
    for name, kind, value in zip(kernel.fndesc.args, kernel.argument_types, args, strict=True):
        for extension in reversed(kernel.extensions):
            kind, value = extension.prepare_args(kind, value, stream=stream, retr=afterwards)
        words += _words(name, kind, value, stream, afterwards)
    params = bytearray()
    for slot, (value, _) in zip(description.slots, words, strict=True):
        if isinstance(value, int):
            value = (value % 2 ** (8 * slot.size)).to_bytes(slot.size, "little")
        params += bytes(slot.offset - len(params)) + value.ljust(slot.size, b"\0")
    arrays = [word.array for word in words if word.array]
    launch = Launch(description, grid, block, bytes(params), shared_mem, arrays=arrays)
    order.launch(launch, handle_of(stream))
    if kernel.debug:
        _raise_kernels_exception(kernel, description)
    for step in afterwards:
        step()


def _raise_kernels_exception(kernel: Any, description: KernelDescription) -> None:
    """A debug kernel leaves the exception that it raised, and its thread, in variables."""
    backend, module = emulator(), description.module.handle

    def take(variable: str) -> int:
        address, size = backend.variable(module, f"{description.symbol}__{variable}__")
        number = backend.download(address, size).view(np.int32).item()
        backend.upload(address, np.zeros(size, np.uint8))
        return number

    if code := take("errcode"):
        thread, block = ([take(index + axis) for axis in "zyx"] for index in ("tid", "ctaid"))
        kind, args, place = kernel.call_helper.get_exception(code)
        where = "In function {!r}, file {}, line {}, ".format(*place) if place else ""
        first, *rest = args or ("",)
        raise kind(f"{where}tid={thread} ctaid={block}: {first}".removesuffix(": "), *rest)


def _adapt_dispatcher() -> None:
    kernels = dispatcher.CUDADispatcher
    create, call = kernels.__init__, kernels.call
    compile_kernel, type_of = kernels.compile, kernels.typeof_pyval

    @wraps(create)
    def create_with_lines(self: Any, py_func: Any, targetoptions: Any, **options: Any) -> None:
        lines = {"lineinfo": not targetoptions.get("debug"), "lto": False}
        create(self, py_func, targetoptions | lines, **options)

    @wraps(call)
    def call_with_arrays(self: Any, args: Sequence[Any], *configuration: Any) -> Any:
        return call(self, tuple(map(_as_numbas, args)), *configuration)

    @wraps(compile_kernel)
    def compile_quietly(self: Any, signature: Any) -> Any:
        with warnings.catch_warnings():  # of a lambda's lines, which the user did not ask for
            warnings.simplefilter("ignore", NumbaDebugInfoWarning)
            return compile_kernel(self, signature)

    kernels.__init__, kernels.call = create_with_lines, call_with_arrays
    kernels.compile = compile_quietly
    kernels.typeof_pyval = lambda self, value: type_of(self, _as_numbas(value))
    kernels.enable_caching = gpu.ignore  # Numba's cache holds machine code, and no PTX


def _as_numbas(value: Any) -> Any:
    """Numba would take another library's array through DLPack, which asks the driver."""
    if type(value) is tuple:
        return tuple(map(_as_numbas, value))
    if not is_device_memory(value) and hasattr(value, "__cuda_array_interface__"):
        return cuda.as_cuda_array(value)
    return value


def _compile_apart(vectorizer: Any, signature: Any) -> tuple[Any, Any]:
    """Numba would inline a `vectorize` function into a kernel with no file, and lose its lines."""
    function = cuda.jit(signature, device=True)(vectorizer.pyfunc)
    return function, function.overloads[signature.args].signature.return_type


def _describe_empty_types() -> None:
    """With lines switched on, Numba divides by the size of a tuple's items, which may be 0."""
    describe = debuginfo.DIBuilder._var_type

    @wraps(describe)
    def describe_any(self: Any, lltype: Any, size: int, datamodel: Any = None) -> Any:
        return describe(self, lltype, size, datamodel) if size else describe(self, ir.IntType(8), 1)

    debuginfo.DIBuilder._var_type = describe_any


def adapt() -> None:
    vectorizers.CUDAVectorize._compile_core = _compile_apart
    dispatcher._Kernel.bind = _describe
    dispatcher._Kernel.launch = _launch
    CUDACodeLibrary.get_cufunc = lambda library: library._gpulib_loaded
    _describe_empty_types()
    _adapt_dispatcher()
