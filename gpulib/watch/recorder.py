"""Capturing the latest launches on a GPU, in case one has a fault that never comes again.

A fault takes the GPU's memory with it. So before a launch of the user's, its stream is asked to
copy the launch's memory to the host. Nothing waits for that copy, and it arrives before the launch
starts. The driver's core dump cannot serve here: CUPTI switches it off, and while it is on, a wait
for a faulty kernel succeeds, so the program would go on and save wrong results.
"""

import ctypes
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpulib.capture.launch import CapturedLaunch, KernelCode
from gpulib.capture.memory import Memory, Span, drivers_span
from gpulib.capture.replay import Sample
from gpulib.runtime.launch import Launch
from gpulib.runtime.lines import locate
from gpulib.watch import journal, streams
from gpulib.watch.entries import Captured
from gpulib.watch.launches import LaunchRecord, LiveLaunch

_RING = 64 << 20  # bytes of pinned memory, used round and round
_KEPT = 1024  # launches
_BYTES_PER_SECOND = 20e9  # what a copy is taken to cost the stream
# A token bucket: copies may take this share of the run's time, and save up so many seconds.
_SHARE, _SAVED_UP = 0.02, 0.02


class FlightRecorder:
    def __init__(self) -> None:
        self._memory: _RingMemory | None = None
        self._recorded: OrderedDict[int, tuple[Callable[[], KernelCode | None], CapturedLaunch]]
        self._recorded = OrderedDict()
        self.ignored: set[int | None] = {None}  # graphs, and the functions that are not the user's
        self._in_debt_until = 0.0

    def before(
        self, record: LaunchRecord, launch: Launch | None, call: Any, default_stream: int
    ) -> None:
        if streams.captures or (began := time.monotonic()) < self._in_debt_until:
            return
        if self._memory is None:  # at the first launch of all, since it may wait for the GPU
            self._memory, began = _RingMemory(), time.monotonic()
        live = LiveLaunch(record, 1, launch, call)
        if live.users is None or live.params is None:
            self.ignored.add(call.function)
            return
        self._memory.stream = call.stream or default_stream
        captured = live.capture(self._memory, {})
        self._recorded[record.number] = live.users.code, captured
        if len(self._recorded) > _KEPT:
            self._recorded.popitem(last=False)
        copied = sum(region.size for region in captured.regions if region.data is not None)
        cost = time.monotonic() - began + copied / _BYTES_PER_SECOND
        self._in_debt_until = max(self._in_debt_until, began - _SAVED_UP / _SHARE) + cost / _SHARE

    def write(self, record: LaunchRecord) -> None:
        """Put a launch in the journal, if it was recorded. Copies behind a fault never run."""
        with suppress(Exception):  # of any library's compiler; the fault must still be reported
            get_code, captured = self._recorded[record.number]
            if code := get_code():
                stack = tuple(filter(None, [locate(record.site)]))
                journal.write(Captured(record, Sample(code, captured, stack, 1)))


class _RingMemory(Memory):
    """The driver's allocations, which may be whole blocks of a pool. They are read in due time."""

    def __init__(self) -> None:
        super().__init__((), _RING // 2)
        self.stream = self._position = 0
        status, address = driver.cuMemHostAlloc(_RING, driver.CU_MEMHOSTALLOC_PORTABLE)
        if status:  # with ordinary memory, each copy makes the host wait
            self._ring = np.zeros(_RING, "u1")
        else:
            self._ring = np.ctypeslib.as_array((ctypes.c_uint8 * _RING).from_address(address))

    def span_of(self, address: int) -> Span | None:
        return drivers_span(address)

    def read(self, start: int, size: int) -> np.ndarray:
        if self._position + size > _RING:
            self._position = 0
        data = self._ring[self._position : self._position + size]
        self._position += size + -size % 16
        driver.cuMemcpyAsync(data.ctypes.data, start, size, self.stream)
        return data
