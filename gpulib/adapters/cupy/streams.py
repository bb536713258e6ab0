"""CuPy's devices, streams and events."""

import threading
import warnings
from collections.abc import Callable
from functools import total_ordering
from typing import Any, NoReturn, Self

from gpulib.adapters import gpu
from gpulib.adapters.cupy.errors import INVALID_DEVICE, INVALID_HANDLE, CUDARuntimeError
from gpulib.adapters.cupy.surface import entry_of
from gpulib.adapters.ordering import order
from gpulib.adapters.refusals import refuse

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2


class Properties(dict[Any, Any]):
    """A real device has more of them, such as the limits of its textures."""

    def __missing__(self, name: Any) -> NoReturn:
        refuse(f"the device property {name!r}")


class Attributes(Properties):
    def __missing__(self, name: Any) -> NoReturn:
        if not entry_of("cupy.cuda.runtime", f"cudaDevAttr{name}"):
            raise KeyError(name)
        super().__missing__(name)


def check_device(device: int) -> None:
    if device != 0:
        raise CUDARuntimeError(INVALID_DEVICE, f"The emulator has device 0, and no {device}.")


@total_ordering
class Device:
    __module__ = "cupy.cuda.device"

    pci_bus_id = "0000:00:00.0"
    attributes = property(lambda self: self.use() and Attributes(gpu.attributes()))
    compute_capability = property(lambda self: "".join(map(str, gpu.COMPUTE_CAPABILITY)))
    mem_info = property(lambda self: gpu.memory_info())

    def __init__(self, device: Any = None) -> None:
        self.id = 0 if device is None else int(device)

    def use(self) -> Self:
        check_device(self.id)
        return self

    def synchronize(self) -> None:
        gpu.synchronize()

    def __enter__(self) -> Self:
        return self.use()

    def __exit__(self, *exception: object) -> None:
        pass

    def __int__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and other.id == self.id

    def __lt__(self, other: object) -> bool:
        return self.id < other.id if isinstance(other, Device) else NotImplemented

    def __hash__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return f"<CUDA Device {self.id}>"

    def __reduce__(self) -> Any:
        return _device, (self.id,)


def _device(index: int) -> Device:
    return Device(index)


def handle_of(stream: Any) -> int:
    """Like CuPy, this raises AttributeError for what is no stream, such as a bare handle."""
    handle = (_current.stream if stream is None else stream).ptr
    if handle == PER_THREAD_STREAM:
        order.expect_streams()
    return handle


class Event:
    done = property(lambda self: self._event.query())

    def __init__(
        self, block: bool = False, disable_timing: bool = False, interprocess: bool = False
    ) -> None:
        if interprocess and not disable_timing:
            raise ValueError("An interprocess event needs disable_timing=True.")
        self._event, self.ptr = gpu.Event(is_timed=not disable_timing), id(self)

    def record(self, stream: Any = None) -> None:
        self._event.record_on(handle_of(stream))

    def synchronize(self) -> None:
        self._event.synchronize()


def get_elapsed_time(start_event: Event, end_event: Event) -> float:
    if not (start_event._event.has_time and end_event._event.has_time):
        raise CUDARuntimeError(INVALID_HANDLE, "Record both events, without disable_timing.")
    return start_event._event.elapsed_time(end_event._event)


class _BaseStream:
    done = property(lambda self: gpu.query_stream(self.ptr))
    priority = 0
    is_non_blocking = False

    def __init__(self, ptr: int, device_id: int) -> None:
        self.ptr, self.device_id = ptr, device_id

    def __enter__(self) -> Self:
        _current.entered.append(self)
        return self.use()

    def __exit__(self, *exception: object) -> None:
        _current.entered.pop()
        _current.entered[-1].use()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BaseStream) and other.ptr == self.ptr

    def __hash__(self) -> int:
        return self.ptr

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.ptr} (device {self.device_id})>"

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.ptr

    def use(self) -> Self:
        _current.stream = self
        return self

    def synchronize(self) -> None:
        gpu.synchronize_stream(self.ptr)

    def record(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        event._event.hold(self.ptr)

    def launch_host_func(self, callback: Callable[[Any], None], arg: Any) -> None:
        order.host_waits_for_stream(self.ptr)
        callback(arg)

    def add_callback(self, callback: Callable[[Any, int, Any], None], arg: Any) -> None:
        order.host_waits_for_stream(self.ptr)
        callback(self, 0, arg)

    def begin_capture(self, mode: Any = None) -> None:
        refuse("a CUDA graph (cupy.cuda.Stream.begin_capture)")

    def is_capturing(self) -> bool:
        return False


class Stream(_BaseStream):
    __module__ = "cupy.cuda.stream"

    null: "Stream"
    ptds: "Stream"
    _foreign_stream_ref: Any  # keeps another library's stream alive

    def __init__(
        self,
        null: bool = False,
        non_blocking: bool = False,
        ptds: bool = False,
        priority: int | None = None,
    ) -> None:
        if null or ptds:
            super().__init__(0 if null else PER_THREAD_STREAM, -1)
        else:
            super().__init__(order.new_stream(non_blocking), 0)
            self.is_non_blocking, self.priority = non_blocking, priority or 0

    @classmethod
    def from_external(cls, obj: Any) -> Self:
        if not hasattr(obj, "__cuda_stream__"):
            raise TypeError(f"this {type(obj).__name__} does not implement __cuda_stream__.")
        stream = cls(null=True)
        stream.ptr, stream._foreign_stream_ref = obj.__cuda_stream__()[1], obj
        return stream


class ExternalStream(_BaseStream):
    def __init__(self, ptr: int, device_id: int = -1) -> None:
        message = "ExternalStream is deprecated. Use Stream.from_external()."
        warnings.warn(message, DeprecationWarning, stacklevel=2)
        super().__init__(ptr, device_id)


Stream.null, Stream.ptds = Stream(null=True), Stream(ptds=True)


class _Current(threading.local):
    def __init__(self) -> None:
        self.stream: _BaseStream = Stream.null
        self.entered: list[_BaseStream] = [Stream.null]


_current = _Current()


def get_current_stream(device_id: int = -1) -> _BaseStream:
    return _current.stream
