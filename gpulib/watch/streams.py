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

    position: int
    default: int

    def stream(self, call: cupti.CallbackData) -> int:
        return call.argument(self.position) or self.default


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

# A query that says "done" orders the host's later work, as a wait does.
STREAM_WAITS = _both(0, (126, 440), (125, 439))  # cuStreamSynchronize, cuStreamQuery
EVENT_RECORDS = _both(1, (119, 441), (587, 588))  # (event, stream)
STREAM_WAITS_FOR_EVENT = _both(0, (295, 436))  # (stream, event)
EVENT_WAITS = (121, 120)  # cuEventSynchronize, cuEventQuery
CONTEXT_WAITS = (17, 800)  # cuCtxSynchronize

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
