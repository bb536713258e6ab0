"""Hearing of every launch in this process, whichever library makes it, through CUPTI."""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_uint, c_void_p
from typing import Any

from gpulib.faults import BackendError

_DRIVER_API = 1  # CUpti_CallbackDomain
_PER_THREAD_STREAM = 2  # CU_STREAM_PER_THREAD


class Sizes(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_mem", c_uint),
        ("stream", ctypes.c_uint64),
    )


class KernelLaunch(ctypes.Structure):
    """The arguments of cuLaunchKernel and cuLaunchCooperativeKernel."""

    _anonymous_ = ("sizes",)
    _fields_ = (("function", c_void_p), ("sizes", Sizes), ("params", POINTER(c_void_p)))


class ExtendedLaunch(ctypes.Structure):
    """The arguments of cuLaunchKernelEx."""

    _fields_ = (("config", POINTER(Sizes)), ("function", c_void_p), ("params", POINTER(c_void_p)))

    @property
    def sizes(self) -> Sizes:
        return self.config[0]

    @property
    def stream(self) -> int:
        return self.config[0].stream


class GraphLaunch(ctypes.Structure):
    _fields_ = (("graph", c_void_p), ("stream", ctypes.c_uint64))


class Call(ctypes.Structure):
    """CUpti_CallbackData. `returned` is 0 before the driver's function runs, and 1 after."""

    _fields_ = (
        ("returned", c_int),
        ("api", c_char_p),
        ("arguments", c_void_p),
        ("status", POINTER(c_int)),
        ("symbol", c_char_p),
        ("context", c_void_p),
    )


# By CUPTI's number for each driver function: its arguments, and what it takes stream 0 to mean.
LAUNCHES: dict[int, tuple[Any, int]] = {
    307: (KernelLaunch, 0),
    442: (KernelLaunch, _PER_THREAD_STREAM),
    477: (KernelLaunch, 0),
    478: (KernelLaunch, _PER_THREAD_STREAM),
    514: (GraphLaunch, 0),
    515: (GraphLaunch, _PER_THREAD_STREAM),
    652: (ExtendedLaunch, 0),
    653: (ExtendedLaunch, _PER_THREAD_STREAM),
}

_Callback = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_int, c_void_p)


def library() -> ctypes.CDLL:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib("cupti").abs_path)
    except DynamicLibNotFoundError:
        raise BackendError(
            "CUPTI is missing, and triage watches a GPU's launches through it. "
            'Install gpulib\'s "cuda12" or "cuda13" extra.'
        ) from None


def subscribe(listener: Callable[[Any, int, int, int], None]) -> Callable[[], None]:
    """Call `listener(_, _, number, address of a Call)` around launches. Gives the way to stop."""
    cupti, callback, subscriber = library(), _Callback(listener), c_void_p()
    if status := cupti.cuptiSubscribe(ctypes.byref(subscriber), callback, None):
        raise BackendError(
            f"CUPTI refuses to report launches (its error {status}). It serves one tool at a "
            "time: run triage outside any profiler or compute-sanitizer."
        )
    for number in LAUNCHES:
        cupti.cuptiEnableCallback(1, subscriber, _DRIVER_API, number)

    def stop(keep_alive: object = callback) -> None:
        cupti.cuptiUnsubscribe(subscriber)

    return stop


def demangle(symbol: str) -> str:
    """A kernel's C++ name, with template arguments, and without return type and parameters."""
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype = c_char_p
    text = symbol.startswith("_Z") and function(symbol.encode(), None, None, None)
    if not text:
        return symbol
    name, depth = text.decode().removeprefix("void "), 0
    for at in reversed(range(len(name))):
        depth += {")": 1, "(": -1}.get(name[at], 0)
        if depth == 0:
            return name[:at]
    return name
