"""The functions of `cupy`, `cupy.random` and `cupyx` that are not just NumPy's."""

import time
from collections.abc import Callable
from contextlib import ContextDecorator, nullcontext
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from gpulib.adapters import gpu
from gpulib.adapters.cupy.arrays import from_interface, ndarray, new_array
from gpulib.adapters.cupy.forwarding import call


def empty(shape: Any, dtype: Any = float, order: str = "C") -> ndarray:
    return ndarray(shape, dtype, order=order)


def empty_like(
    prototype: Any, dtype: Any = None, order: str = "K", subok: Any = None, shape: Any = None
) -> ndarray:
    array = call(np.zeros_like, "zeros_like", (prototype, dtype, order), {"shape": shape})
    array._buffer.poison()
    return array


def array(obj: Any, *args: Any, blocking: bool = False, **kwargs: Any) -> ndarray:
    if kwargs.get("copy") is False:  # a host array has to be copied all the same
        kwargs["copy"] = None
    return call(np.array, "array", (obj, *args), kwargs)


def asarray(a: Any, *args: Any, blocking: bool = False, **kwargs: Any) -> ndarray:
    return call(np.asarray, "asarray", (a, *args), kwargs)


def asnumpy(
    a: Any, stream: Any = None, order: Any = "C", out: Any = None, *, blocking: bool = True
) -> np.ndarray:
    if isinstance(a, ndarray):
        return a.get(order=order, out=out)
    if hasattr(a, "__cuda_array_interface__"):
        return from_interface(a).get(order=order, out=out)
    if out is None:
        return np.asarray(a, order=order)
    out[...] = a
    return out


def get_array_module(*args: Any) -> Any:
    return import_module("cupy") if any(isinstance(arg, ndarray) for arg in args) else np


def get_scipy_module(*args: Any) -> Any:
    return import_module("scipy" if get_array_module(*args) is np else "cupyx.scipy")


def memoize(for_each_device: bool = False) -> Callable[[Any], Any]:
    return cache


def fuse(*args: Any, kernel_name: str | None = None) -> Any:
    """Fusing changes no result, so the function stays as it is."""
    return args[0] if args else fuse


class RandomState:
    """NumPy's generator, with results on the device. The numbers differ from CuPy's."""

    def __init__(self, seed: Any = None, method: Any = None) -> None:
        self._generator: Any = np.random.RandomState(_as_seed(seed))

    def seed(self, seed: Any = None) -> None:
        self._generator.seed(_as_seed(seed))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(_draw, getattr(self._generator, name), name)


class Generator(RandomState):
    def __init__(self, bit_generator: Any = None) -> None:
        self._generator = np.random.default_rng(bit_generator)


def _as_seed(seed: Any) -> int | None:
    return None if seed is None else int(seed) % 2**32


def _draw(method: Any, name: str, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    """Each of CuPy's distributions takes a dtype, which few of NumPy's do."""
    if args and isinstance(args[-1], type | np.dtype | str):
        args, dtype = args[:-1], args[-1]
    if dtype is not None and (name in ("randint", "integers") or "out" in kwargs):
        kwargs["dtype"] = dtype
    drawn = call(method, name, args, kwargs)
    if isinstance(drawn, int | float):
        drawn = new_array(np.array(drawn))
    return drawn if dtype is None else drawn.astype(dtype, copy=False)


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
