"""Which launch a GPU was running when it faulted, whichever library made it.

After each launch the GPU writes that launch's number to pinned host memory, which outlives a
fault. The first launch on a stream whose number never arrived is that stream's suspect.
"""

import ctypes
import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple

from cuda.bindings import driver

from gpulib.faults import KIND_OF_CODE, Fault
from gpulib.runtime.backend import Function, get_backend
from gpulib.runtime.launch import Launch
from gpulib.runtime.lines import Site, locate, user_site
from gpulib.triage.watch import cupti

_WORDS = 1 << 16
_STREAMS = 1024  # past this many, the words of idle streams are used again
_QUEUED = 1 << 13  # several times the launches that the driver queues on one stream
_WRAP = 0xFFFFFFFF


class Seen(NamedTuple):
    """A launch. Launches are numbered from 1. A whole graph's `symbol` is None."""

    number: int
    symbol: bytes | None
    site: Site | None

    @property
    def kernel(self) -> str:
        return cupti.demangle(self.symbol.decode()) if self.symbol else "a CUDA graph"


@dataclass(slots=True)
class _Stream:
    word: int
    queued: deque[Seen] = field(default_factory=lambda: deque(maxlen=_QUEUED))


class Watcher:
    """Follows every launch from now on.

    With `on_fault` it also waits for each one, follows the launches inside graphs, and calls
    `on_fault` at the first fault. `before` then gets each kernel's launch and the driver's
    arguments.
    """

    def __init__(
        self,
        on_fault: Callable[[], None] | None = None,
        before: Callable[[Seen, Any], None] | None = None,
    ) -> None:
        self.launches, self.code = 0, 0
        self._on_fault, self._before = on_fault, before
        self._streams: dict[tuple[int, int, int], _Stream] = {}
        self._in_graphs: dict[int, Seen] = {}  # by the word that is 1 while it runs
        self._contexts: set[int] = set()
        self._words: Any = None
        self._address = 0
        self._fresh_words = count()
        self._numbers = count(1)
        self._write = ctypes.CDLL("libcuda.so.1").cuStreamWriteValue32_v2
        self._write.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_uint)
        self.stop = cupti.subscribe(self._on_call)

    def wait(self) -> Fault | None:
        """Wait for all launches, and give a kernel's fault if there was one."""
        for context in list(self._contexts):
            if not self.code and not driver.cuCtxSetCurrent(context)[0]:
                self._note(driver.cuCtxSynchronize()[0])
        if not self.code:
            return None
        words = driver.cuGetErrorString(driver.CUresult(self.code))[1].decode()
        return self._blame(Fault(KIND_OF_CODE[self.code], words, self.code))

    def running(self) -> Fault | None:
        """The launch in progress, as a `timeout` fault. Another thread may ask."""
        return self._blame(Fault("timeout", "")) if self.suspects() else None

    def _blame(self, fault: Fault) -> Fault:
        suspects = self.suspects()
        if len({seen[1:] for seen in suspects}) != 1 or not suspects[0].symbol:
            return fault
        return replace(fault, kernel=suspects[0].kernel, python_line=locate(suspects[0].site))

    def suspects(self) -> list[Seen]:
        """The launches that may be under way. One in a graph stands in for the graph."""
        firsts = [self._first_unfinished(stream) for stream in list(self._streams.values())]
        inner = [seen for word, seen in self._in_graphs.items() if self._words[word]]
        return inner or sorted(filter(None, firsts), key=lambda seen: seen.number)

    def _first_unfinished(self, stream: _Stream) -> Seen | None:
        done = self._words[stream.word]
        return next((s for s in list(stream.queued) if 0 < (s.number - done) & _WRAP < 2**31), None)

    def _on_call(self, _user: Any, _domain: int, api: int, address: int) -> None:
        call = cupti.Call.from_address(address)
        if self.code or not (call.returned or self._on_fault):
            return
        layout, default_stream = cupti.LAUNCHES[api]
        arguments = layout.from_address(call.arguments)
        handle = arguments.stream or default_stream
        symbol = None if layout is cupti.GraphLaunch else call.symbol
        if handle and driver.cuStreamIsCapturing(handle)[1]:
            if self._on_fault:
                self._mark_in_graph(handle, symbol, call.returned)
        elif not call.returned:
            if self._before and symbol:
                self._before(Seen(self.launches + 1, symbol, _site()), arguments)
        elif not call.status[0]:
            self._mark(call.context, handle, symbol)

    def _mark(self, context: int, handle: int, symbol: bytes | None) -> None:
        key = context, handle, handle == 2 and threading.get_ident()
        stream = self._streams.get(key) or self._add_stream(key)
        self.launches = number = next(self._numbers)
        stream.queued.append(Seen(number, symbol, _site()))
        if not self._on_fault:
            status = self._write(handle, self._address + 4 * stream.word, number, 0)
            if status and status not in KIND_OF_CODE:  # unmarked, it would pass for the cause
                stream.queued.pop()
        elif self._note(driver.cuStreamSynchronize(handle)[0]):
            self._streams = {key: stream}
            self._on_fault()
        else:
            stream.queued.pop()

    def _mark_in_graph(self, handle: int, symbol: bytes | None, returned: int) -> None:
        if not returned:
            word = self._new_word()
            self._in_graphs[word] = Seen(0, symbol, _site())
        word = next(reversed(self._in_graphs))
        self._write(handle, self._address + 4 * word, not returned, 0)

    def _add_stream(self, key: tuple[int, int, int]) -> _Stream:
        self._contexts.add(key[0])
        crowd = list(self._streams.items()) if len(self._streams) >= _STREAMS else []
        idle = next((old for old, stream in crowd if not self._first_unfinished(stream)), None)
        stream = _Stream(self._streams.pop(idle).word if idle else self._new_word())
        self._words[stream.word] = self.launches
        self._streams[key] = stream
        return stream

    def _new_word(self) -> int:
        if not self._address:
            # Allocating would otherwise spoil a graph that is being captured.
            relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            _, usual = driver.cuThreadExchangeStreamCaptureMode(relaxed)
            flags = driver.CU_MEMHOSTALLOC_DEVICEMAP | driver.CU_MEMHOSTALLOC_PORTABLE
            _, address = driver.cuMemHostAlloc(4 * _WORDS, flags)
            driver.cuThreadExchangeStreamCaptureMode(usual)
            ctypes.memset(address, 0, 4 * _WORDS)
            self._words, self._address = (ctypes.c_uint32 * _WORDS).from_address(address), address
        return next(self._fresh_words) % _WORDS

    def _note(self, status: int) -> int:
        if status in KIND_OF_CODE:
            self.code = int(status)
        return self.code


class EmulatorWatcher:
    """The same for the emulator, which runs one launch at a time and knows which one faults."""

    def __init__(
        self,
        on_fault: Callable[[], None] | None = None,
        before: Callable[[Seen, Any], None] | None = None,
    ) -> None:
        self.launches = 0
        self._on_fault, self._before = on_fault, before
        self._unfinished: list[Seen] = []
        self._backend: Any = get_backend()
        self._launch = self._backend.launch
        self._backend.launch = self._on_launch  # type: ignore[method-assign]
        self.running = self._backend.running

    def wait(self) -> Fault | None:
        return self._backend._fault

    def suspects(self) -> list[Seen]:
        return self._unfinished

    def stop(self) -> None:
        self._backend.launch = self._launch

    def _on_launch(self, function: Function, launch: Launch) -> None:
        if self.wait():
            return
        self.launches += 1
        self._unfinished = [Seen(self.launches, launch.kernel.name.encode(), user_site())]
        if self._before:
            self._before(self._unfinished[0], None)
        self._launch(function, launch)
        if not self.wait():
            self._unfinished = []
        elif self._on_fault:
            self._on_fault()


def _site() -> Site | None:
    """The user's line. PyTorch's backward pass has a thread of its own, which another waits for."""
    if site := user_site():
        return site
    frames = sys._current_frames()
    waiting = [f for f in frames.values() if "/torch/autograd/" in f.f_code.co_filename]
    main = frames.get(threading.main_thread().ident or 0)
    return next(filter(None, map(user_site, [*waiting, main])), None)
