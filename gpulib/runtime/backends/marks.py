"""Telling which launch a GPU was running when it faulted."""

import ctypes
from collections import deque
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING

from cuda.bindings import driver

from gpulib.faults import Fault
from gpulib.runtime.lines import Site, locate

if TYPE_CHECKING:
    from gpulib.runtime.kernel import Kernel

Launched = tuple["Kernel", Site | None]

_KEPT = 1 << 16  # far more launches than the driver queues
_STREAMS = 1024


class Marks:
    """The GPU writes each launch's number to pinned host memory before it, and 0 after it.

    That memory outlives a fault, so what is not 0 then names the launches that were under way.
    """

    def __init__(self) -> None:
        _, self._address = driver.cuMemHostAlloc(4 * _STREAMS, driver.CU_MEMHOSTALLOC_DEVICEMAP)
        self._words = (ctypes.c_uint32 * _STREAMS).from_address(self._address)
        self._words[:] = [0] * _STREAMS
        self._word_of: dict[int, int] = {}
        self._numbers = count()
        self._log: dict[int, Launched] = {}

    def begin(self, stream: int, launched: Launched) -> None:
        number = next(self._numbers) % _KEPT + 1
        self._log[number] = launched
        self._write(stream, number)

    def end(self, stream: int) -> None:
        self._write(stream, 0)

    def under_way(self) -> list[Launched]:
        return [self._log[number] for number in self._words[:] if number]

    def _write(self, stream: int, number: int) -> None:
        word = self._word_of.setdefault(stream, len(self._word_of) % _STREAMS)
        driver.cuStreamWriteValue32(stream, self._address + 4 * word, number, 0)


def blame(fault: Fault, suspects: list[Launched] | deque[Launched], otherwise: str) -> Fault:
    """Name the cause if there is one suspect, and otherwise say who they are."""
    distinct = {(kernel.name, site): kernel for kernel, site in suspects}
    if len(distinct) == 1:
        kernel, site = suspects[0]
        return replace(kernel._blame(fault), python_line=locate(site))
    names = "".join(f"\nsuspect: `{name}`, at {locate(site)}" for name, site in list(distinct)[:8])
    return replace(fault, message=f"{fault.message}{names}\n{otherwise}")
