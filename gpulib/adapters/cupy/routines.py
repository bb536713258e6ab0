"""Those of CuPy's functions that work on device arrays themselves, or have no twin in NumPy."""

import time
from collections.abc import Callable
from contextlib import ContextDecorator, nullcontext
from functools import cache, partial, update_wrapper
from importlib import import_module
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpulib.adapters import gpu
from gpulib.adapters.cupy import creation
from gpulib.adapters.cupy.arrays import ndarray
from gpulib.adapters.cupy.forwarding import call, copy_into
from gpulib.adapters.cupy.indexing import as_tuple
from gpulib.adapters.cupy.ufuncs import as_operand
from gpulib.adapters.ordering import order


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return as_operand(condition, "where").nonzero()
    if x is None or y is None:
        raise ValueError("Must provide both 'x' and 'y' or neither.")
    operands = condition.astype(bool, copy=False), x, y
    return call(np.where, "where", tuple(as_operand(each, "where") for each in operands))


def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = None) -> None:
    if isinstance(src, np.ndarray) and src.size == 1:
        src = src.reshape(())[()]
    source = as_operand(src, "copyto")
    if type(source) in (bool, int, float, complex):
        source = np.array(source, np.result_type(dst.dtype, source))
    if not np.can_cast(source.dtype, dst.dtype, casting):
        raise TypeError(f"Cannot cast {source.dtype} to {dst.dtype} in {casting} casting mode")
    if isinstance(where, int | float):
        where = np.bool_(where)
    if where is not None and as_operand(where, "copyto").dtype != bool:
        raise TypeError(f"copyto() takes a mask of bool, and not of {where.dtype}.")
    if where is not None:
        operands = where, creation.asarray(source, dst.dtype), dst
        # This rewrites all of `dst`, which CuPy does not, so it must race with nothing.
        order.host_waits_for_all()
        copy_into(dst, call(np.where, "where", operands), "copyto")
        order.host_waits_for_all()
    else:
        copy_into(dst, source if isinstance(source, ndarray) else np.asarray(source), "copyto")


class broadcast:
    """What is no device array stays as it is."""

    def __init__(self, *arrays: Any) -> None:
        self.shape = np.broadcast_shapes(*(a.shape for a in arrays if isinstance(a, ndarray)))
        self.size, self.nd = prod(self.shape), len(self.shape)
        self.values = tuple(
            call(np.broadcast_to, "broadcast", (a, self.shape)) if isinstance(a, ndarray) else a
            for a in arrays
        )


def broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    return broadcast(*args).values


def in1d(ar1: Any, ar2: Any, **options: Any) -> ndarray:
    return call(np.isin, "in1d", (ar1.ravel(), ar2), options)


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """cuSOLVER writes one factor over its copy of `a`, so that one may have gaps."""
    result = call(np.linalg.svd, "svd", (a, full_matrices, compute_uv))
    if not compute_uv:
        return result
    u, s, vt = result
    if a.ndim > 2:
        return _by_columns(u, u.shape), s, vt
    if len(a) > len(a.T):
        return _by_columns(u, u.shape), s, _by_columns(vt, a.shape if full_matrices else vt.shape)
    return (_by_columns(u.T, a.T.shape).T if full_matrices else u), s, vt


def qr(a: Any, mode: str = "reduced") -> Any:
    result = call(np.linalg.qr, "qr", (a, mode))
    if mode == "raw":
        return result
    if mode == "r":
        return _by_columns(result, a.shape)
    q, r = result
    return _by_columns(q, np.maximum(q.shape, a.shape)), _by_columns(r, a.shape)


def _by_columns(x: Any, room: Any) -> Any:
    """A copy of the matrices `x`, in the corner of Fortran-ordered ones of the shape `room`."""
    whole: Any = creation.zeros((*room[:-2], room[-1], room[-2]), x.dtype)
    corner = whole.mT[..., : x.shape[-2], : x.shape[-1]]
    corner[...] = x
    return corner


# These stand in for NumPy's functions, and take device arrays.
ROUTINES: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (where, copyto, broadcast_arrays, in1d, svd, qr)},
    "nonzero": where,
}


def check_array(obj: Any, arg_name: str) -> None:
    if not isinstance(obj, ndarray):
        raise TypeError(f"`{arg_name}` must be a CuPy array, and not {type(obj)}.")


def byte_bounds(a: ndarray) -> tuple[int, ...]:
    shift = a._buffer.ptr - a._buffer.host_address
    return tuple(bound + shift for bound in np.lib.array_utils.byte_bounds(a._host))


def get_array_module(*args: Any) -> Any:
    return import_module("cupy") if any(isinstance(arg, ndarray) for arg in args) else np


def get_scipy_module(*args: Any) -> Any:
    return import_module("scipy" if get_array_module(*args) is np else "cupyx.scipy")


def scipy_fft(method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    own = getattr(import_module("cupyx.scipy.fft"), method.__name__, None)
    return own(*args, **kwargs) if own and isinstance(args[0], ndarray) else NotImplemented


def memoize(for_each_device: bool = False) -> Callable[[Any], Any]:
    return cache


def fuse(*args: Any, kernel_name: str | None = None) -> Any:
    """Fusing changes no result, so the function runs as it is."""
    if not args:
        return fuse
    fused: Any = update_wrapper(partial(args[0]), args[0])
    fused.clear_cache = gpu.ignore
    return fused


class Indexed:
    """An object that is indexed and not called, such as `cupy.mgrid`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getitem__(self, key: Any) -> Any:
        if self._name in ("r_", "c_") and any(type(part) in (slice, str) for part in as_tuple(key)):
            raise NotImplementedError(f"CuPy's {self._name} takes no slice and no string.")
        return call(getattr(np, self._name).__getitem__, self._name, (key,))


class Inert(nullcontext[None], ContextDecorator):
    """A context that changes no result, such as a profiler's range or an FFT's plan."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()


class Benchmark(NamedTuple):
    name: str
    cpu_times: np.ndarray
    gpu_times: np.ndarray

    def to_str(self, show_gpu: bool = False) -> str:
        return f"{self.name}: {self.cpu_times[0] * 1e6:.0f} us, for one run on the emulator"

    def __str__(self) -> str:
        return self.to_str()


def benchmark(
    func: Any, args: Any = (), kwargs: Any = None, *counts: Any, name: str = "", **options: Any
) -> Benchmark:
    """Runs `func` once. More runs would check nothing more, and time only the emulator."""
    started = time.perf_counter()
    func(*args, **(kwargs or {}))
    gpu.synchronize()
    seconds = np.array([time.perf_counter() - started])
    return Benchmark(name or func.__name__, seconds, seconds[None])
