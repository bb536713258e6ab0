"""Launching a compiled Numba kernel on the emulator."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

import numpy as np
from cuda.core._utils.cuda_utils import CUDAError
from cuda.core.utils import StridedMemoryView
from llvmlite import ir
from numba import cuda
from numba.cuda import debuginfo, dispatcher, types, vectorizers
from numba.cuda.args import ArgHint, In, Out
from numba.cuda.codegen import CUDACodeLibrary
from numba.cuda.core.errors import NumbaDebugInfoWarning
from numba.cuda.cudadrv import devicearray
from numba.cuda.cudadrv import driver as numba_driver
from numba.cuda.memory_management import nrt

from gpulib.adapters import gpu
from gpulib.adapters.memory import emulator
from gpulib.adapters.numba import driver
from gpulib.adapters.numba.debug import NumbaModule
from gpulib.adapters.numba.driver import handle_of
from gpulib.adapters.numba.linking import Linker, kernel_ptx
from gpulib.adapters.ordering import order
from gpulib.adapters.refusals import unserved_method
from gpulib.faults import Dim3
from gpulib.runtime.entry import pack_parameters
from gpulib.runtime.launch import ArrayArgument, Launch, TooManyRegisters, check_geometry
from gpulib.runtime.loading import KernelDescription, LoadedModule, load
from gpulib.runtime.source import Source


class ObjectCode:
    """Stands for cuda.core's, within Numba's own module. `options` describe its kernels."""

    def __init__(self, module: LoadedModule, name: str | None = None, **options: Any) -> None:
        self._module, self._name, self._options = module, name, options
        self.handle = id(self)
        driver.modules[self.handle] = module.handle

    def get_kernel(self, symbol: str) -> KernelDescription:
        return KernelDescription(self._module, self._name or symbol, symbol=symbol, **self._options)


class Function(numba_driver.Function):
    """Numba's, whose handle is the kernel's description. It is its own `attrs`."""

    attrs = property(lambda self: self)
    regs = property(lambda self: gpu.resources(self.handle).registers)
    local = property(lambda self: gpu.resources(self.handle).local_bytes)
    const = property(lambda self: gpu.resources(self.handle).constant_bytes)
    shared = property(lambda self: self.handle.function.static_shared)
    maxthreads = property(lambda self: self.handle.function.max_threads)

    def __init__(self, module: Any, description: KernelDescription, name: str) -> None:
        self.module, self.handle, self.name = module, description, name


def _describe(kernel: Any) -> KernelDescription:
    """Load the kernel, if this is its first use. Numba then finds it, and links no machine code."""
    library = kernel._codelibrary
    if not library._cufunc_cache:
        name = kernel.py_func.__name__
        limit = (f"-maxrregcount={library._max_registers}",) if library._max_registers else ()
        source = Source(kernel_ptx(library), f"{name}.ptx", compiler=None, options=limit)
        code = ObjectCode(
            NumbaModule(source, emulator(), kernel),
            name,
            wording={"__sync": "cuda.sync", "__threadfence": "cuda.threadfence"},
            cooperative=kernel.cooperative,
        )
        callbacks = library._setup_functions, library._teardown_functions
        module = cuda.current_context().create_module_image(code, *callbacks)
        library._cufunc_cache[0] = module.get_function(kernel.entry_name)
    return library._cufunc_cache[0].handle


def _load_nrt_counters() -> None:
    """The kernels with which NRT counts its allocations."""
    linker = Linker()
    linker.add_cu_file(str(Path(nrt.__file__).with_name("memsys.cu")))
    code = ObjectCode(load(Source(linker.modules[0], "memsys.ptx", compiler=None), emulator()))
    nrt.rtsys._memsys_module = cuda.current_context().create_module_image(code)


def _launch_for_nrt(module: Any, stream: Any, name: str, pointers: Sequence[Any] = ()) -> None:
    kernel = module.get_function(name).handle
    params = pack_parameters(kernel.slots, [pointer.value for pointer in pointers])
    order.launch(Launch(kernel, (1, 1, 1), (1, 1, 1), params, arrays=[]), handle_of(stream))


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
    if is_copy and handle_of(stream):  # Numba takes this view, which some releases fail to make
        devicearray._make_strided_memory_view(host, stream_ptr=stream.handle)
    if is_copy and not isinstance(value, In) and host.flags.writeable:
        afterwards.append(partial(array.copy_to_host, host, stream))
    afterwards.append(lambda: array)  # keeps it alive until then
    return array


_name_of = cache(str)  # NumPy takes microseconds to spell a dtype


def _words(
    name: str, kind: Any, value: Any, stream: Any, afterwards: list[Callable[[], Any]]
) -> Iterator[int | bytes | ArrayArgument]:
    """One argument as Numba's calling convention spreads it over parameters.

    A float is its bytes, and an array stands for its address.
    """
    if isinstance(kind, (types.Array, types.Record)):
        array = _on_device(value, stream, afterwards)
        address, itemsize = array.device_ctypes_pointer.value or 0, array.dtype.itemsize
        layout = _name_of(array.dtype), array.shape, itemsize, array.strides
        pointer = ArrayArgument(name, address, *layout, has_members=array.dtype.fields is not None)
        if isinstance(kind, types.Array):
            # The first two are pointers that only the host uses.
            yield from (0, 0, array.size, itemsize, pointer, *array.shape, *array.strides)
        else:
            yield pointer
    elif isinstance(kind, types.Float):
        yield np.array(value, f"float{kind.bitwidth}").tobytes()
    elif isinstance(kind, (types.Integer, types.Boolean)):
        yield int(value)
    elif isinstance(kind, types.BaseTuple):
        for index, (part, item) in enumerate(zip(kind, value, strict=True)):
            yield from _words(f"{name}[{index}]", part, item, stream, afterwards)
    elif isinstance(kind, types.Complex):
        for part in (value.real, value.imag):
            yield from _words(name, kind.underlying_float, part, stream, afterwards)
    elif isinstance(kind, types.EnumMember):
        yield from _words(name, kind.dtype, value.value, stream, afterwards)
    elif isinstance(kind, types.NPDatetime | types.NPTimedelta):
        yield int(value.view(np.int64))
    elif isinstance(kind, types.CPointer):
        yield ArrayArgument(name, int(value))
    else:
        raise NotImplementedError(kind, value)


def _launch(
    kernel: Any, args: Sequence[Any], grid: Any, block: Any, stream: Any = 0, shared_mem: int = 0
) -> None:
    description = _describe(kernel)
    grid, block, shared_mem = _checked_sizes(description, grid, block, shared_mem)
    afterwards: list[Callable[[], Any]] = []
    words: list[Any] = []
    names = kernel.py_func.__code__.co_varnames  # which start with the parameters
    for name, kind, value in zip(names, kernel.argument_types, args, strict=False):
        for extension in reversed(kernel.extensions):
            kind, value = extension.prepare_args(kind, value, stream=stream, retr=afterwards)
        words += _words(name, kind, value, stream, afterwards)
    arrays = [word for word in words if type(word) is ArrayArgument]
    values = [word.address if type(word) is ArrayArgument else word for word in words]
    params = pack_parameters(description.slots, values)
    launch = Launch(description, grid, block, params, shared_mem, arrays=arrays)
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
            kernel = compile_kernel(self, signature)
        kernel.py_func = self.py_func  # one from the cache lacks it
        _describe(kernel)
        return kernel

    kernels.__init__, kernels.call = create_with_lines, call_with_arrays
    kernels.compile = compile_quietly
    kernels.typeof_pyval = lambda self, value: type_of(self, _as_numbas(value))


def _keep_cache_apart() -> None:
    """A kernel that was cached on a GPU has no lines, and one of a copied file the original's."""
    key = dispatcher.CUDACache._index_key

    @wraps(key)
    def key_with_file(cache: Any, *args: Any) -> tuple[Any, ...]:
        return *key(cache, *args), "gpulib", cache._py_func.__code__.co_filename

    dispatcher.CUDACache._index_key = key_with_file


def _as_numbas(value: Any) -> Any:
    """Numba would take another library's array through DLPack, which asks the driver."""
    if type(value) is tuple:
        return tuple(map(_as_numbas, value))
    if not numba_driver.is_device_memory(value) and hasattr(value, "__cuda_array_interface__"):
        return cuda.as_cuda_array(value)
    if isinstance(value, StridedMemoryView) and value.is_device_accessible:
        strides = value.strides and tuple(n * value.dtype.itemsize for n in value.strides)
        layout = {"shape": value.shape, "strides": strides, "typestr": value.dtype, "version": 3}
        return cuda.from_cuda_array_interface({"data": (value.ptr, False), **layout}, value)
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
    bind = dispatcher._Kernel.bind

    def load_and_bind(kernel: Any) -> None:
        _describe(kernel)
        bind(kernel)

    dispatcher._Kernel.bind, dispatcher._Kernel.launch = load_and_bind, _launch
    numba_driver.Function = Function
    context = numba_driver.Context
    context.get_max_potential_block_size = lambda self, func, *args, **kw: (0, func.maxthreads)
    context.create_module_ptx = unserved_method("loading a module through Numba")
    CUDACodeLibrary.get_cubin = unserved_method("a Numba kernel's machine code")
    vars(nrt.rtsys).update(
        _compile_memsys_module=_load_nrt_counters, _single_thread_launch=_launch_for_nrt
    )
    vectorizers.CUDAVectorize._compile_core = _compile_apart
    _describe_empty_types()
    _adapt_dispatcher()
    _keep_cache_apart()
