"""Keeping what the latest launches were given, in case one has a fault that never comes again.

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
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver

from gpulib.runtime.launch import Launch
from gpulib.triage.watch import regions, sources, streams
from gpulib.triage.watch.regions import SavedAllocation
from gpulib.triage.watch.sampling import CapturedLaunch
from gpulib.triage.watch.sources import KernelCode

_RING = 64 << 20  # bytes of pinned memory, used round and round
_KEPT = 1024  # launches
_BYTES_PER_SECOND = 20e9  # what a copy is taken to cost the stream
_SHARE, _HEAD_START = 0.02, 0.02  # of the run's time, and seconds, that recording may take


class _Recorded(NamedTuple):
    code: Callable[[], KernelCode | None]
    launch: dict[str, Any]  # the other fields of a CapturedLaunch


class FlightRecorder:
    def __init__(self) -> None:
        self._ring: np.ndarray | None = None
        self._position = 0
        self._recorded: OrderedDict[int, _Recorded] = OrderedDict()
        self._libraries: set[int] = set()  # the functions that are not the user's
        self._in_debt_until = 0.0

    def before(self, number: int, launch: Launch | None, call: Any, default_stream: int) -> None:
        if call.function in self._libraries or (began := time.monotonic()) < self._in_debt_until:
            return
        if streams.captures:
            return
        if self._ring is None:  # at the first launch of all, since it may wait for the GPU
            self._ring, began = _pinned(_RING), time.monotonic()
        users = sources.identify(launch, call)
        params = regions.packed_parameters(call) if users else None
        if users is None or params is None:
            self._libraries.add(call.function)
            return
        reached = self._copy_memory(self._ring, params, call.stream or default_stream)
        sizes = {"grid": tuple(call.sizes.grid), "block": tuple(call.sizes.block)}
        given = {"shared_mem": call.sizes.shared_mem, "params": params, "arrays": users.arrays()}
        self._recorded[number] = _Recorded(users.code, {**sizes, **given, "regions": reached})
        if len(self._recorded) > _KEPT:
            self._recorded.popitem(last=False)
        copied = sum(region.size for region in reached if region.data is not None)
        cost = time.monotonic() - began + copied / _BYTES_PER_SECOND
        # Each second of the run pays off _SHARE of a second, and at most _HEAD_START is saved up.
        self._in_debt_until = max(self._in_debt_until, began - _HEAD_START / _SHARE) + cost / _SHARE

    def captured(self, number: int) -> CapturedLaunch | None:
        """The launch, if it was recorded. The copies queued behind a fault never run."""
        with suppress(Exception):  # of any library's compiler; the fault must still be reported
            recorded = self._recorded[number]
            if code := recorded.code():
                return CapturedLaunch(code, variables={}, **recorded.launch)
        return None

    def _copy_memory(self, ring: np.ndarray, params: bytes, stream: int) -> list[SavedAllocation]:
        """Each of the driver's allocations that a parameter points into, as far as they fit."""
        words = np.frombuffer(params, "u8", len(params) // 8).tolist()
        spans = dict.fromkeys(filter(None, map(regions.drivers_span, words)))
        reached, room = [], _RING // 2
        for start, end in spans:
            region = SavedAllocation(start, end - start)
            if region.size <= room:
                room -= region.size
                if self._position + region.size > _RING:
                    self._position = 0
                region.data = ring[self._position : self._position + region.size]
                self._position += region.size + -region.size % 16
                driver.cuMemcpyAsync(region.data.ctypes.data, start, region.size, stream)
            reached.append(region)
        return reached


def _pinned(nbytes: int) -> np.ndarray:
    """Ordinary memory, if the driver has none to give. Then each copy makes the host wait."""
    status, address = driver.cuMemHostAlloc(nbytes, driver.CU_MEMHOSTALLOC_PORTABLE)
    if status:
        return np.zeros(nbytes, "u1")
    return np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address))
