"""Receiving a call of the CUDA runtime, and keeping its errors as the runtime does.

A function that serves a call takes the C arguments in order, and may leave out the last ones.
Its annotations say how to read them. It gives nothing for success, and raises for an error.

No exception can pass through the caller's C++. So the caller gets an error's code, and the
exception is left pending in the back end, for the next time that Python waits for the device.
"""

import ctypes
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from inspect import signature
from typing import Any, NewType, NoReturn, TypeVar

from cuda.bindings.runtime import cudaError_t, cudaGetErrorName, cudaGetErrorString

from gpulib.adapters import gpu
from gpulib.adapters.cudart import host_lines
from gpulib.adapters.memory import emulator
from gpulib.adapters.ordering.following import PER_THREAD_HANDLE, order
from gpulib.adapters.refusals import refuse
from gpulib.faults import DeviceError, Dim3, Fault
from gpulib.runtime.lines import user_calls

Int = NewType("Int", int)  # an `int`, an `unsigned` or an enum. A plain `int` here has 64 bits
Stream = NewType("Stream", int)  # a handle, with 0 replaced by the caller's default stream
Configuration = tuple[Dim3, Dim3, int, int]  # a grid, a block, shared memory and a stream
Function = TypeVar("Function", bound=Callable[..., int | None])

_VARIANT = re.compile(r"(_v\d)?(_ptsz|_ptds)?$")
_PER_THREAD = ("_ptsz", "_ptds")  # as `--default-stream per-thread` renames the functions
_one_at_a_time = threading.RLock()  # the emulator has one launch under way at most
_served: dict[str, tuple[Callable[..., int | None], list[Any]]] = {}


class CudaError(Exception):
    """An error that a program may expect and handle, such as "MemoryAllocation"."""

    def __init__(self, name: str) -> None:
        self.code = code_of(name)


@dataclass
class HostThread:
    """Not a `threading.local`, which a thread that C++ has started would lose after each call."""

    last_error: int = 0
    default_stream: int = 0  # of the call that is being served
    saw_fault: bool = False
    pending: BaseException | None = None  # the back end's, while a call is being served
    configurations: list[Configuration] = field(default_factory=list)  # `<<<...>>>`
    in_chevrons: bool = False  # the next launch is theirs, and they drop its result


_threads: defaultdict[int, HostThread] = defaultdict(HostThread)


def this_thread() -> HostThread:
    return _threads[threading.get_ident()]


def code_of(name: str) -> int:
    return int(getattr(cudaError_t, f"cudaError{name}"))


def serves(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        kinds = [each.annotation for each in signature(function).parameters.values()]
        _served.update(dict.fromkeys(names, (function, kinds)))
        return function

    return register


def call(name: str, words: int) -> int:
    """`words` is the address of the arguments. Gives what the C function returns."""
    with _one_at_a_time:
        return _call(name, words)


def _call(name: str, words: int) -> int:
    backend, thread = emulator(), this_thread()
    thread.pending, backend.pending = backend.pending, None  # the C++ may yet read its error
    thread.default_stream = PER_THREAD_HANDLE if name.endswith(_PER_THREAD) else 0
    try:
        function, kinds = _function(name)
        serve = partial(function, *_arguments(kinds, words))
        if name.startswith("__cudaRegister") or user_calls(sys._getframe(), only_innermost=True):
            return serve() or 0
        return host_lines.call_from_sites(serve) or 0  # a whole program has no Python line
    except CudaError as error:
        thread.last_error = error.code
    except DeviceError as error:
        thread.saw_fault, backend.fault_is_known = True, False  # the C++ may ignore the code
        return _code_of_fault(error.fault)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        thread.pending = thread.pending or error
        thread.last_error = code_of("NotSupported")
    finally:
        backend.pending, thread.pending = thread.pending, None
    return thread.last_error


@cache
def _function(name: str) -> tuple[Callable[..., int | None], list[Any]]:
    name = _VARIANT.sub("", name)
    if name in _served:
        return _served[name]
    if f"{name}Async" in _served:
        function, kinds = _served[f"{name}Async"]
        return partial(_on_default_stream, function, name.startswith("cudaMemcpy")), kinds[:-1]
    return partial(refuse, name), []


def _on_default_stream(function: Callable[..., object], waits: bool, *arguments: Any) -> None:
    """A copy or a fill is its `Async` twin, less the stream. The host waits for a copy."""
    function(*arguments, stream_of())
    if waits:
        gpu.synchronize_stream(stream_of())


def _arguments(kinds: list[Any], address: int) -> list[Any]:
    words = (ctypes.c_uint64 * (2 * len(kinds))).from_address(address)  # as far as they are read
    values, position = [], 0
    for kind in kinds:
        value: Any = words[position]
        if kind is Int:
            value = ctypes.c_int32(value).value
        elif kind is Stream:
            value = stream_of(value)
        elif kind is Dim3:  # it takes two
            position += 1
            value = value & 0xFFFFFFFF, value >> 32, words[position] & 0xFFFFFFFF
        values.append(value)
        position += 1
    return values


def stream_of(handle: int = 0) -> Stream:
    stream = Stream(handle or this_thread().default_stream)
    if stream == PER_THREAD_HANDLE:
        order.expect_streams()
    return stream


def store(address: int, value: Any, kind: Any = ctypes.c_uint64) -> None:
    """Give a result through a pointer."""
    if not address:
        raise CudaError("InvalidValue")
    kind.from_address(address).value = value


def fail(fault: Fault) -> NoReturn:
    """Stop the device for a mistake in this call, as for one in a kernel."""
    emulator().report(fault)
    raise DeviceError(fault)


def is_refused() -> bool:
    """Whether something was left undone, so that a later launch could only raise false alarms."""
    return not isinstance(this_thread().pending, DeviceError | None)


def _code_of_fault(fault: Fault) -> int:
    return fault.code or code_of("LaunchFailure")  # a GPU has no code for a race


@serves("cudaPeekAtLastError")
def _peek_at_last_error() -> int:
    thread = this_thread()
    if thread.saw_fault:  # no call clears that error
        emulator().synchronize()
        thread.saw_fault = False  # but a test's end has
    if isinstance(thread.pending, DeviceError):  # a failed launch, which is now the program's own
        fault, thread.pending = thread.pending.fault, None
        emulator().warn(replace(fault, message=fault.message.partition("\n")[0]))
        thread.last_error = _code_of_fault(fault)
    return thread.last_error


@serves("cudaGetLastError")
def _get_last_error() -> int:
    error, this_thread().last_error = _peek_at_last_error(), 0
    return error


@serves("cudaGetErrorString")
def _get_error_string(code: Int) -> int:
    return _describe(cudaGetErrorString, code)


@serves("cudaGetErrorName")
def _get_error_name(code: Int) -> int:
    return _describe(cudaGetErrorName, code)


def _describe(ask: Any, code: int) -> int:
    is_known = code in cudaError_t.__members__.values()
    return _c_string(ask(cudaError_t(code))[1] if is_known else b"unrecognized error code")


@serves("gpulib_explain")
def _explain() -> int:
    """What to add to the exception that PyTorch is about to raise for an error's code."""
    thread = this_thread()
    reason, thread.pending = thread.pending or emulator().fault(), None
    return _c_string(str(reason or "").encode(errors="replace"))


def _c_string(text: bytes) -> int:
    return ctypes.addressof(_kept(text))


_kept = cache(ctypes.create_string_buffer)
