"""CUPTI callbacks for this process's calls to the CUDA driver, whichever library makes them."""

import ctypes
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_int, c_uint, c_void_p
from functools import lru_cache
from typing import Any

from gpulib.faults import BackendError
from gpulib.runtime.backends.marks import PER_THREAD_STREAM

_DRIVER_API, _RUNTIME_API = 1, 2  # CUpti_CallbackDomain
RUNTIME = 1 << 16  # added to the number of one of the runtime's functions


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
    function = None
    _fields_ = (("graph", c_void_p), ("stream", ctypes.c_uint64))


class CallbackData(ctypes.Structure):
    """CUpti_CallbackData. `returned` is 0 before the driver's function runs, and 1 after."""

    _fields_ = (
        ("returned", c_int),
        ("api", c_char_p),
        ("arguments", c_void_p),
        ("status", POINTER(c_int)),
        ("symbol", c_char_p),
        ("context", c_void_p),
    )

    def argument(self, position: int) -> int:
        """One of the arguments of a function whose arguments, up to that one, take 8 bytes each."""
        return read_word(self.arguments + 8 * position)


# By CUPTI's number for each driver function: its arguments, and what it takes stream 0 to mean.
LAUNCHES: dict[int, tuple[Any, int]] = {
    307: (KernelLaunch, 0),
    442: (KernelLaunch, PER_THREAD_STREAM),
    477: (KernelLaunch, 0),
    478: (KernelLaunch, PER_THREAD_STREAM),
    514: (GraphLaunch, 0),
    515: (GraphLaunch, PER_THREAD_STREAM),
    652: (ExtendedLaunch, 0),
    653: (ExtendedLaunch, PER_THREAD_STREAM),
}

Handler = Callable[[int, CallbackData], None]  # gets the function's number, and the call


class _Thread(threading.local):
    unseen = False


_thread = _Thread()
_handlers: dict[int, list[Handler]] = {}
_subscriber = c_void_p()


def library() -> ctypes.CDLL:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib("cupti").abs_path)
    except DynamicLibNotFoundError:
        raise BackendError(
            "CUPTI is missing, and triage watches a GPU's launches through it. "
            'Install gpulib\'s "cuda12" or "cuda13" extra.'
        ) from None


def listen(functions: Iterable[int], handler: Handler) -> None:
    """Call `handler` before and after each call of these driver functions.

    The calls that a handler itself makes are not reported.
    """
    cupti = library()
    if not _subscriber and (status := cupti.cuptiSubscribe(byref(_subscriber), _dispatch, None)):
        raise BackendError(
            f"CUPTI refuses to report launches (its error {status}). It serves one tool at a "
            "time: run triage outside any profiler or compute-sanitizer."
        )
    for number in functions:
        _handlers.setdefault(number, []).append(handler)
        domain = _RUNTIME_API if number >= RUNTIME else _DRIVER_API
        cupti.cuptiEnableCallback(1, _subscriber, domain, number % RUNTIME)


def stop() -> None:
    """End all callbacks. One that came while Python shuts down would crash it."""
    if _subscriber:
        library().cuptiUnsubscribe(_subscriber)
        _subscriber.value = None
        _handlers.clear()


@contextmanager
def unseen() -> Iterator[None]:
    """Keep triage's own GPU work, on this thread, from passing for the program's."""
    before, _thread.unseen = _thread.unseen, True
    try:
        yield
    finally:
        _thread.unseen = before


@ctypes.CFUNCTYPE(None, c_void_p, c_int, c_int, c_void_p)
def _dispatch(_user: Any, domain: int, number: int, address: int) -> None:
    if _thread.unseen:
        return
    _thread.unseen = True  # as `unseen` does, which would be too slow for each launch
    try:
        call = view(CallbackData, address)
        number += RUNTIME if domain == _RUNTIME_API else 0
        for handler in _handlers.get(number, ()):
            handler(number, call)
    finally:
        _thread.unseen = False


def is_unseen() -> bool:
    return _thread.unseen


@lru_cache(maxsize=1024)
def view(kind: Any, address: int) -> Any:
    """The live memory at `address`. A few places on the stack recur, and a new view is slow."""
    return kind.from_address(address)


def read_word(address: int) -> int:
    return view(ctypes.c_uint64, address).value
