"""Which launch last wrote each word of device memory."""

import time
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from gpulib.runtime.launch import Launch
from gpulib.runtime.lines import Site
from gpulib.triage.watch import regions
from gpulib.triage.watch.probe import Probe
from gpulib.triage.watch.regions import SavedAllocation
from gpulib.triage.watch.run import LaunchRecord

WORD = 4  # bytes
_WINDOW = 256  # launches before the suspect; a bad value is seldom older, and looking is slow
_ROOM = 16 << 20  # bytes that are compared for one launch
_REMEMBERED = 128 << 20  # bytes in all
_SECONDS = 10


class Writer(NamedTuple):
    """A launch, as a reader can find it in the program."""

    kernel: str
    site: Site | None
    step: int  # how many launches its line had made of its kernel, itself included


class _Memory(NamedTuple):
    """An allocation's words as last seen, and the number of the launch that wrote each."""

    words: np.ndarray
    writers: np.ndarray


class Writers(Probe):
    """Compares the memory that a launch can reach, before it and after it.

    A word that has changed since then was written by someone else, most likely the host.
    """

    def __init__(self, suspects: tuple[LaunchRecord, ...] = ()) -> None:
        self._first = min((suspect.number for suspect in suspects), default=0) - _WINDOW
        self.records: dict[int, Writer] = {}  # the launches that wrote, by number
        # Those among them that were the user's kernels, or could read what one of those wrote.
        self.downstream: set[int] = set()
        # The last word that each of the user's launches changed in an array: a count or a total.
        self.totals: dict[int, LaunchRecord] = {}
        self._steps: Counter[object] = Counter()
        self._memory: dict[int, _Memory] = {}  # by the allocation's start, oldest first
        self._before: list[SavedAllocation] = []
        self._on_gpu = False
        self._seconds = 0.0

    def before_launch(self, record: LaunchRecord, launch: Launch | None, call: Any) -> None:
        self._before, self._on_gpu = [], call is not None
        self._steps[record.origin] += 1
        if record.number < self._first or self._seconds > _SECONDS:
            return
        began = time.monotonic()
        params = launch.params if launch else regions.packed_parameters(call)
        self._before = regions.regions_of(params or b"", self._on_gpu, _ROOM)
        for region in self._before:
            if region.start in self._memory and region.data is not None:
                self._memory[region.start] = _Memory(_words(region.data), self.of_region(region))
        self._seconds += time.monotonic() - began

    def after_launch(self, record: LaunchRecord, is_users: bool = False) -> None:
        if not self._before:
            return
        began, downstream = time.monotonic(), list(self.downstream)
        known = (self._memory.get(region.start) for region in self._before)
        if is_users or any(np.isin(each.writers, downstream).any() for each in known if each):
            self.downstream.add(record.number)
        for region in self._before:
            if region.data is None:
                continue
            words = _words(regions.read(region.start, region.size, self._on_gpu))
            changed = words != _words(region.data)
            if changed.any():
                writers = np.where(changed, np.uint32(record.number), self.of_region(region))
                self._memory.pop(region.start, None)
                self._memory[region.start] = _Memory(words, writers)
                step = self._steps[record.origin]
                self.records[record.number] = Writer(record.kernel, record.site, step)
                if is_users:
                    self.totals[int(words[np.flatnonzero(changed)[-1]])] = record
        while sum(memory.words.nbytes for memory in self._memory.values()) > _REMEMBERED:
            del self._memory[next(iter(self._memory))]
        self._seconds += time.monotonic() - began

    def of_region(self, region: SavedAllocation) -> np.ndarray:
        """For each word of a region as it is now, the number of the launch that wrote it, or 0."""
        words = _words(np.empty(0, "u1") if region.data is None else region.data)
        known = self._memory.get(region.start)
        if known is None or known.words.size != words.size:
            return np.zeros(words.size, "u4")
        same = known.words == words
        if 2 * np.count_nonzero(same) < same.size:  # a pool has handed the memory out again
            return np.zeros(words.size, "u4")
        return np.where(same, known.writers, np.uint32(0))

    def writer_of(self, address: int) -> Writer | None:
        """The launch that wrote the value that is at `address` now."""
        for start, memory in reversed(self._memory.items()):
            index = (address - start) // WORD
            if 0 <= index < memory.words.size:
                now = _words(regions.read(start + WORD * index, WORD, self._on_gpu))[0]
                is_current = now == memory.words[index]
                return self.records.get(int(memory.writers[index])) if is_current else None
        return None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_memory": {}, "_before": []}


def _words(data: np.ndarray) -> np.ndarray:
    return np.frombuffer(data, "u4", len(data) // WORD)
