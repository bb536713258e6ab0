"""Sending what cloudpickle cannot, or would send in a form that the other side cannot read.

Most of these are rebuilt by calling the library's public constructor on the other side. There,
`cupy` may be the adapters' stand-in, so a kernel made without a GPU runs on the emulator.
"""

import functools
import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import cloudpickle

from gpulib import adapters
from gpulib.isolation.transfer import extensions, numba_arrays, tensors

Reduced = tuple[Any, ...]  # what `__reduce__` gives

NUMBA_ARRAY = "numba.cuda.cudadrv.devicearray.DeviceNDArray"


def class_names(value: Any) -> list[str]:
    """The full names of its class and that one's bases. By name, no library need be imported."""
    return [f"{kind.__module__}.{kind.__qualname__}" for kind in type(value).__mro__]


def reduce(value: Any) -> Reduced | None:
    """How to rebuild `value`, or None to leave it to cloudpickle."""
    for name in class_names(value):
        if name in _REDUCERS:
            return _REDUCERS[name](value)
    return None


def is_decorated(value: Any) -> bool:
    """Whether this is what `@lru_cache` or `@triton.jit` makes of a function."""
    return type(value) is _Cached or "triton.runtime.jit.JITFunction" in class_names(value)


def call(module: str, name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return getattr(import_module(module), name)(*args, **options)


class WorkersModule:
    """Stands in a notebook for a module that only its workers have, such as CuPy with no GPU."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, attribute: str) -> Any:
        raise AttributeError(
            f"`{self.__name__}` is not installed here. Use it in a %%isolate cell with the same "
            "options as the one that imported it."
        )

    def __reduce__(self) -> Reduced:
        return _import, (self.__name__,)

    def __repr__(self) -> str:
        return f"<module {self.__name__!r}, for %%isolate cells only>"


def _import(name: str) -> ModuleType | WorkersModule:
    package = name.partition(".")[0]
    if package not in sys.modules and find_spec(package) is None:
        return WorkersModule(name)
    return import_module(name)


def reduce_module(module: ModuleType) -> Reduced | None:
    """A module that a cell imported. The notebook may lack it, and later cells may still use it."""
    by_value = module.__name__.partition(".")[0] in cloudpickle.list_registry_pickle_by_value()
    if by_value or sys.modules.get(module.__name__) is not module:
        return None
    return extensions.reduce(module) or (_import, (module.__name__,))


def _by_name(value: Any) -> Reduced | None:
    """A decorated function that the other side can import."""
    module, name = sys.modules.get(value.__module__), getattr(value, "__name__", "")
    if value.__module__ != "__main__" and getattr(module, name, None) is value:
        return getattr, (module, name)
    return None


def _cached_function(function: Any) -> Reduced:
    return _by_name(function) or (_cache, (function.__wrapped__, function.cache_parameters()))


def _cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _triton_function(kernel: Any) -> Reduced:
    names = "version do_not_specialize do_not_specialize_on_alignment debug noinline"
    options = _attributes(kernel, f"{names} launch_metadata") | {"repr": kernel._repr}
    kind: Any = type(kernel)
    return _by_name(kernel) or (functools.partial(kind, **options), (kernel.fn,))


def _raw_kernel(kernel: Any) -> Reduced | None:
    state = kernel.__getstate__()
    if state["code"] is None or state["name_expressions"]:  # one of a RawModule's, on a GPU
        return None
    names = ("options", "backend", "translate_cucomplex", "enable_cooperative_groups")
    options = {name: state[name] for name in names}
    return call, ("cupy", "RawKernel", (kernel.code, kernel.name), options)


def _raw_module(module: Any) -> Reduced | None:
    if module.code is None:
        return None
    names = "code options backend enable_cooperative_groups name_expressions"
    return call, ("cupy", "RawModule", (), _attributes(module, names))


def _elementwise_kernel(kernel: Any) -> Reduced:
    options = _attributes(kernel, "operation name reduce_dims preamble no_return return_tuple")
    return call, ("cupy", "ElementwiseKernel", _declarations(kernel), options | kernel.kwargs)


def _reduction_kernel(kernel: Any) -> Reduced:
    names = "map_expr reduce_expr post_map_expr identity name reduce_type reduce_dims preamble"
    options = _attributes(kernel, f"{names} options")
    return call, ("cupy", "ReductionKernel", _declarations(kernel), options)


def _declarations(kernel: Any) -> tuple[str, str]:
    """A CuPy kernel's inputs and outputs as they were typed: "raw T x, float32 y"."""

    def declare(parameter: Any) -> str:
        kind = parameter.ctype if parameter.dtype is None else parameter.dtype.name
        return f"{'raw ' if parameter.raw else ''}{kind} {parameter.name}"

    return ", ".join(map(declare, kernel.in_params)), ", ".join(map(declare, kernel.out_params))


def _numba_array(array: Any) -> Reduced:
    if adapters.installed():
        return numba_arrays.reduce(array)
    return call, ("numba.cuda", "to_device", (array.copy_to_host(),), {})


def _npz_file(archive: Any) -> Reduced | None:
    """The other side opens the same file."""
    path = archive.zip and archive.zip.filename
    if not isinstance(path, str) or not os.path.isfile(path):
        return None
    return call, ("numpy", "load", (os.path.abspath(path),), {"allow_pickle": archive.allow_pickle})


def _attributes(value: Any, names: str) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names.split()}


_Cached = type(functools.cache(len))
_REDUCERS: dict[str, Callable[[Any], Reduced | None]] = {
    "builtins.module": extensions.reduce,
    "functools._lru_cache_wrapper": _cached_function,
    "numpy.lib.npyio.NpzFile": _npz_file,
    "triton.runtime.jit.JITFunction": _triton_function,
    "cupy._core.raw.RawKernel": _raw_kernel,
    "cupy._core.raw.RawModule": _raw_module,
    "cupy._core._kernel.ElementwiseKernel": _elementwise_kernel,
    "cupy._core._reduction.ReductionKernel": _reduction_kernel,
    "torch.storage.TypedStorage": tensors.reduce_typed_storage,
    "torch.storage.UntypedStorage": tensors.reduce_storage,
    NUMBA_ARRAY: _numba_array,
}
