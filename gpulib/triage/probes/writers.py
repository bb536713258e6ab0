"""Which launch last wrote each word of device memory."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpulib.capture.memory import Memory, Region, words_of
from gpulib.watch import journal
from gpulib.watch.journal import Entry
from gpulib.watch.launches import LaunchRecord, LiveLaunch, Probe

WORD = 4  # bytes
_WINDOW = 256  # launches before the suspect; a bad value is seldom older, and looking is slow
_ROOM = 16 << 20  # bytes that are compared for one launch
_REMEMBERED = 128 << 20  # bytes in all
_SECONDS = 10


@dataclass(frozen=True)
class Wrote(Entry):
    """A launch has changed device memory."""

    record: LaunchRecord
    step: int
    totals: tuple[int, ...]  # for the user's, the last word that it changed in each array


class _Seen(NamedTuple):
    """An allocation's words as last seen, and the number of the launch that wrote each."""

    words: np.ndarray
    writers: np.ndarray


class Writers(Probe):
    """Compares the memory that a launch can reach, before it and after it.

    A word that has changed since then was written by someone else, most likely the host.
    """

    def __init__(self, suspects: tuple[LaunchRecord, ...] = ()) -> None:
        self.is_following = False  # it has seen the launch under way, and those before it
        self._first = min((suspect.number for suspect in suspects), default=0) - _WINDOW
        self._seen: dict[int, _Seen] = {}  # by the allocation's start, oldest first
        self._memory: Memory | None = None
        self._before: list[Region] = []
        self._seconds = 0.0

    def before_launch(self, live: LiveLaunch) -> None:
        self._before = []
        self.is_following = live.record.number >= self._first and self._seconds <= _SECONDS
        if not self.is_following:
            return
        began, self._memory = time.monotonic(), live.memory(_ROOM)
        regions = self._memory.regions(words_of(live.params or b"").tolist())
        self._before = [region for region in regions if region.data is not None]
        for region in self._before:
            if region.start in self._seen:
                self._seen[region.start] = _Seen(_words(region.data), self.of_region(region))
        self._seconds += time.monotonic() - began

    def after_launch(self, live: LiveLaunch) -> None:
        if not (self._before and self._memory):
            return
        began, number = time.monotonic(), live.record.number
        totals = []
        for region in self._before:
            words = _words(self._memory.read(region.start, region.size))
            changed = words != _words(region.data)
            if changed.any():
                writers = np.where(changed, np.uint32(number), self.of_region(region))
                self._seen.pop(region.start, None)
                self._seen[region.start] = _Seen(words, writers)
                totals.append(int(words[np.flatnonzero(changed)[-1]]))
        if totals:
            told = tuple(totals) if live.users else ()
            journal.write(Wrote(live.record, live.step, told))
        while sum(seen.words.nbytes for seen in self._seen.values()) > _REMEMBERED:
            del self._seen[next(iter(self._seen))]
        self._seconds += time.monotonic() - began

    def of_region(self, region: Region) -> np.ndarray:
        """For each word of a region as it is now, the number of the launch that wrote it, or 0."""
        words, known = _words(region.data), self._seen.get(region.start)
        if known is None or known.words.size != words.size:
            return np.zeros(words.size, "u4")
        same = known.words == words
        if 2 * np.count_nonzero(same) < same.size:  # a pool has handed the memory out again
            return np.zeros(words.size, "u4")
        return np.where(same, known.writers, np.uint32(0))


def _words(data: np.ndarray | None) -> np.ndarray:
    return np.empty(0, "u4") if data is None else np.frombuffer(data, "u4", len(data) // WORD)
