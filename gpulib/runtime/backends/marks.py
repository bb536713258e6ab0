"""Launch marks: telling which launch a GPU was running when it faulted.

After a fault the driver answers nothing more, but pinned host memory can still be read. So each
stream has a word there, and the GPU itself writes to it, in the stream's order: 2n - 1 just before
launch n, and 2n just after. Take a stream that holds launches 4, 7 and 9, and a word of 13:

    launch      4     7     9
    before      7    13    17
    after       8    14    18

Launch 4 has finished, 7 was under way, and 9 never started.

The mark before a launch costs time, and one who sees every launch can do without it: had the word
been 8, launch 7 would still be the suspect, as the first that did not finish. gpulib's back end
sees only its own launches, so it needs both marks to rule out another library's launch in between.

Streams may share a queue on the GPU, as all do with CUDA_DEVICE_MAX_CONNECTIONS=1. A mark holds up
its queue until the launch before it has ended, so it can hide a race between two streams.
"""

import ctypes
import threading
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, Generic, Protocol, TypeVar

from gpulib.faults import KIND_OF_CODE

LEGACY_STREAM = 1  # CU_STREAM_LEGACY: the default stream, which is also written 0
PER_THREAD_STREAM = 2  # CU_STREAM_PER_THREAD: one handle, but a stream for each thread
WORDS = 1 << 16
BUSY_STREAMS = 1024  # past this many, a new stream takes over the word of an idle one
_QUEUED = 1 << 13  # several times the launches that the driver queues on one stream
_WRAP = 1 << 32

Payload = TypeVar("Payload")  # whatever the caller wants to know about a launch
WriteMark = Callable[[int, int], int]  # queues a value, with flags, and gives the driver's status


class Words(Protocol):
    """32-bit words that the host can read at any time, and a stream can write in its turn."""

    values: Any

    def writer(self, stream: int, index: int) -> WriteMark:
        """How `stream` writes one word."""


class PinnedWords:
    def __init__(self) -> None:
        from cuda.bindings import driver

        # In the usual mode, allocating would spoil a graph that is being captured.
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        _, usual = driver.cuThreadExchangeStreamCaptureMode(relaxed)
        flags = driver.CU_MEMHOSTALLOC_DEVICEMAP | driver.CU_MEMHOSTALLOC_PORTABLE
        _, self._address = driver.cuMemHostAlloc(4 * WORDS, flags)
        driver.cuThreadExchangeStreamCaptureMode(usual)
        ctypes.memset(self._address, 0, 4 * WORDS)
        self.values = (ctypes.c_uint32 * WORDS).from_address(self._address)
        self._write = ctypes.CDLL("libcuda.so.1").cuStreamWriteValue32_v2

    def writer(self, stream: int, index: int) -> WriteMark:
        # Converting these two at each call would cost as much as the rest of a mark.
        address = self._address + 4 * index
        return partial(self._write, ctypes.c_void_p(stream), ctypes.c_void_p(address))


# A launch's number, its record, and whether it has a mark before it. A named tuple would add a
# tenth to the cost of the marks.
_Queued = tuple[int, Any, bool]


@dataclass(slots=True)
class _Queue:
    word: int
    write: WriteMark
    launches: deque[_Queued] = field(default_factory=lambda: deque(maxlen=_QUEUED))
    reusable: bool = True


def has_passed(word: int, mark: int) -> bool:
    """Whether a stream that wrote `word` last has written `mark`. Both wrap round at 2**32."""
    return (word - mark) % _WRAP < _WRAP // 2


class Marks(Generic[Payload]):
    """The launches queued on each stream, and how far the GPU has come with them.

    Put `begin` and `end` around a launch, or, if every launch is seen, call `follow` after it.
    """

    def __init__(self, words: Words | None = None, first_number: int = 1) -> None:
        self._words = words or PinnedWords()
        self._numbers = count(first_number)
        self._fresh_words = count()
        self._queues: dict[Hashable, _Queue] = {}
        self._begun: dict[Hashable, tuple[WriteMark, int]] = {}  # what `end` must write

    def begin(self, stream: int, record: Payload, in_graph: bool = False) -> None:
        """A launch that is captured `in_graph` runs later, often, and on any stream. So it gets a
        word to itself."""
        key, number = _key(0, stream), next(self._numbers)
        if in_graph:
            queue = self._add_queue(("graph", number), stream, number)
            queue.reusable = False
        else:
            queue = self._queues.get(key) or self._add_queue(key, stream, number)
        queue.launches.append((number, record, True))
        self._begun[key] = queue.write, 2 * number % _WRAP
        queue.write((2 * number - 1) % _WRAP, 0)

    def end(self, stream: int) -> None:
        write, mark = self._begun[_key(0, stream)]
        write(mark, 0)

    def follow(self, stream: int, record: Payload, context: int = 0) -> None:
        key, number = _key(context, stream), next(self._numbers)
        queue = self._queues.get(key) or self._add_queue(key, stream, number)
        status = queue.write(2 * number % _WRAP, 0)
        # A launch with no mark would never seem to finish, and so would pass for the cause.
        if not status or status in KIND_OF_CODE:
            queue.launches.append((number, record, False))

    def under_way(self) -> list[Payload]:
        """At most one launch for each stream, the earliest first. Any thread may ask."""
        found = {}
        for queue in list(self._queues.values()):
            word = self._words.values[queue.word]
            if launch := _first_unfinished(queue, word):
                number, record, marked_before = launch
                if not marked_before or has_passed(word, 2 * number - 1):
                    found[number] = record
        return [found[number] for number in sorted(found)]

    def _add_queue(self, key: Hashable, stream: int, number: int) -> _Queue:
        word = self._take_idle_word() if len(self._queues) >= BUSY_STREAMS else None
        if word is None:
            word = next(self._fresh_words) % WORDS
        self._words.values[word] = 2 * (number - 1) % _WRAP  # as if all before it had finished
        queue = self._queues[key] = _Queue(word, self._words.writer(stream, word))
        return queue

    def _take_idle_word(self) -> int | None:
        for key, queue in list(self._queues.items()):
            if queue.reusable and not _first_unfinished(queue, self._words.values[queue.word]):
                return self._queues.pop(key).word
        return None


def _key(context: int, stream: int) -> Hashable:
    if stream == PER_THREAD_STREAM:
        return context, stream, threading.get_ident()
    return (context, stream) if context else stream


def _first_unfinished(queue: _Queue, word: int) -> _Queued | None:
    for number, record, marked_before in list(queue.launches):  # another thread may add to it
        if not has_passed(word, 2 * number):
            return number, record, marked_before
    return None
