"""The driver's calls that concern streams, and waiting without spoiling a graph's capture."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cuda.bindings import driver

from gpulib.runtime.backends.marks import PER_THREAD_STREAM
from gpulib.runtime.lines import Site, user_site
from gpulib.watch import cupti

LEGACY = 0  # the default stream, which waits for every blocking stream, as they do for it


class StreamCall(NamedTuple):
    """Which argument of a driver function is its stream, and what it takes stream 0 to mean."""

    position: int | None
    default: int

    def stream(self, call: cupti.CallbackData) -> int:
        return (self.position is not None and call.argument(self.position)) or self.default


def _both(position: int, *pairs: tuple[int, int]) -> dict[int, StreamCall]:
    """Each pair is CUPTI's numbers for a function, and for its twin with per-thread streams."""
    usual = {number: StreamCall(position, 0) for number, _ in pairs}
    return usual | {number: StreamCall(position, PER_THREAD_STREAM) for _, number in pairs}


# cuMemcpyAsync, and its HtoD, DtoH and DtoD forms: (to, from, bytes, stream).
COPIES = _both(3, (306, 418), (277, 421), (279, 422), (281, 423))
COPIES_TO_HOST = (279, 422, 278, 398)  # cuMemcpyDtoHAsync, and cuMemcpyDtoH
# cuMemsetD8Async, D16 and D32: (to, value, count, stream).
FILLS = _both(3, (216, 428), (218, 429), (220, 430))
# cuMemcpy2DAsync, cuMemcpy3DAsync and cuMemcpyPeerAsync.
OTHER_COPIES = _both(1, (289, 424), (291, 425)) | _both(5, (319, 426))
TRANSFERS = COPIES | FILLS | OTHER_COPIES


class Wait(NamedTuple):
    """`action` is a `StreamEvent`'s. `event` is the position of that argument."""

    action: str
    stream: StreamCall | None = None
    event: int | None = None


def _waits(action: str, calls: dict[int, StreamCall], event: int | None = None) -> dict[int, Wait]:
    return {number: Wait(action, call, event) for number, call in calls.items()}


WAITS = {
    **_waits("record", _both(1, (119, 441), (587, 588)), event=0),  # cuEventRecord
    **_waits("wait", _both(0, (295, 436)), event=1),  # cuStreamWaitEvent
    # cuStreamSynchronize, and cuStreamQuery when it says "done". What a callback does is not seen,
    # so cuStreamAddCallback and cuLaunchHostFunc count too.
    **_waits("host", _both(0, (126, 440), (125, 439), (346, 437), (527, 528))),
    **_waits("host", _both(1, (600, 601))),  # cuMemFreeAsync, whose pool does its own waiting
    **dict.fromkeys((121, 120), Wait("host", event=0)),  # cuEventSynchronize, cuEventQuery
    # The copies to the host that wait: cuMemcpyDtoH, cuMemcpy and cuMemcpy2D.
    **dict.fromkeys((278, 305, 287, 288), Wait("host", StreamCall(None, LEGACY))),
    # cuCtxSynchronize, cuMemFree, cuMemUnmap; and cuStreamWaitValue, which may wait for anything.
    **dict.fromkeys((17, 800, 245, 552, 659, 661), Wait("host")),
}

_CAPTURE_BEGINS = _both(0, (539, 540), (720, 721))
_CAPTURE_ENDS = _both(0, (497, 498))


class Capture(NamedTuple):
    thread: int
    site: Site | None


captures: dict[int, Capture] = {}  # the graphs being captured now, by stream


def follow_captures() -> None:
    """Keep `captures` up to date."""
    cupti.listen(_CAPTURE_BEGINS | _CAPTURE_ENDS, _on_capture)


def _on_capture(number: int, call: cupti.CallbackData) -> None:
    if call.returned and number in _CAPTURE_ENDS:
        captures.pop(_CAPTURE_ENDS[number].stream(call), None)
    elif call.returned and not call.status[0]:
        captures[_CAPTURE_BEGINS[number].stream(call)] = Capture(threading.get_ident(), user_site())


def is_capturing(stream: int) -> bool:
    """Whether work on this stream goes into a graph. The legacy stream's never does."""
    return bool(stream and driver.cuStreamIsCapturing(stream)[1])


@contextmanager
def beside_captures() -> Iterator[None]:
    """Allow calls, such as allocations, that CUDA forbids by default while a graph is captured."""
    if not captures:
        yield
        return
    relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    _, usual = driver.cuThreadExchangeStreamCaptureMode(relaxed)
    try:
        yield
    finally:
        driver.cuThreadExchangeStreamCaptureMode(usual)


def wait_for(stream: int) -> int:
    """Wait for a stream that is not being captured, and give the driver's status."""
    with beside_captures():
        return driver.cuStreamSynchronize(stream)[0]
