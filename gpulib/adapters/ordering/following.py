"""Following a program's steps and waits, and reporting the pairs that nothing orders."""

import itertools
import os
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gpulib.adapters.memory import SharedBuffer, buffer_at, emulator, pinned_at
from gpulib.adapters.ordering import words
from gpulib.adapters.ordering.downloads import Downloads
from gpulib.adapters.ordering.uses import History, Step, Use, is_sure
from gpulib.emulator import Observer
from gpulib.emulator.footprint import Footprint
from gpulib.faults import Fault
from gpulib.runtime.clocks import LEGACY, Clock, Clocks
from gpulib.runtime.launch import Launch, LaunchHook, hooked, start
from gpulib.runtime.lines import locate, user_site

LEGACY_HANDLE, PER_THREAD_HANDLE = 1, 2  # CUDA's. The handle 0 is the legacy stream too
_UPLOADS_KEPT = 8
_BLOCK = 512  # a pool rounds each size up to a multiple of this


class _Upload(NamedTuple):
    """A copy from pinned memory that the host has not waited for."""

    step: Step
    allocation: object  # its `SharedBuffer.identity`
    source: np.ndarray
    sent: bytes
    owner: Any  # keeps `source` alive


class _Thread(threading.local):
    launch: Launch | None = None  # under way, on `stream`
    stream = LEGACY
    footprint: Footprint | None = None


class Order(LaunchHook):
    """Streams are given as their handles."""

    def __init__(self) -> None:
        self.is_following = False  # until it is, no step needs to be told
        self._has_streams = False
        self._handles = itertools.count(0x100, 0x100)
        self._origins: words.Origins = {}
        self._clocks = Clocks()
        self._histories: WeakKeyDictionary[object, History] = WeakKeyDictionary()
        self._freed: dict[object, list[Step]] = {}  # by pool, stream and size
        self._uploads: deque[_Upload] = deque(maxlen=_UPLOADS_KEPT)
        self._this_thread = _Thread()
        self.downloads = Downloads()
        self._hooks: ExitStack | None = None
        self._new_lock()
        os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()

    # Streams and waits.

    def new_stream(self, non_blocking: bool = False) -> int:
        handle = next(self._handles)
        self._origins[handle] = user_site()
        if non_blocking:
            self._clocks.non_blocking.add(handle)
        self.expect_streams()
        return handle

    def expect_streams(self) -> None:
        """There is more than the legacy stream. The first time, all work so far counts as done."""
        self._follow()
        self._has_streams = True

    def record(self, stream: int) -> Clock:
        with self._lock:
            return self._clocks.record(_identity(stream))

    def stream_waits(self, stream: int, event: Clock) -> None:
        with self._lock:
            self._clocks.stream_waits(_identity(stream), event)

    def host_waits(self, event: Clock) -> None:
        with self._lock:
            self._clocks.host_waits(event)
            self._settle_copies()

    def host_waits_for_stream(self, stream: int) -> None:
        if self.is_following:
            with self._lock:
                self._clocks.host_waits_for_stream(_identity(stream))
                self._settle_copies()

    def host_waits_for_all(self) -> None:
        if self.is_following:
            self._start_afresh()

    def _start_afresh(self) -> None:
        with self._lock:
            self._clocks.host_waits_for_all()
            self._settle_copies()
            self._histories.clear()
            self._freed.clear()

    def forget(self) -> None:
        """A new test begins, which is not to blame for what the last one left."""
        self._uploads.clear()
        self.host_waits_for_all()

    # Pools.

    def allocated(self, buffer: SharedBuffer, pool: object, stream: int) -> None:
        """A pool gives a stream the memory that was last freed from that stream, if it fits."""
        buffer.pool = pool, _identity(stream)
        if self._freed and (steps := self._freed.pop(_free_list(buffer), None)):
            with self._lock:
                self._history(buffer).before_free = steps

    def exempt(self, buffer: SharedBuffer) -> None:
        """As after `record_stream`: the pool waits before it gives this memory out again."""
        buffer.pool = None
        if history := self._histories.get(buffer.identity):
            history.on_free = None

    # Steps.

    def step(self, name: str, stream: int, uses: Iterable[Use]) -> Step:
        """Call this once the step has run."""
        with self._lock:
            stream = _identity(stream)
            step = Step(name, user_site(), stream, self._clocks.step(stream))
            uses = [use for use in uses if not isinstance(use.place, np.ndarray) or use.place.size]
            for use in uses:
                if use.is_atomic:
                    self._history(use.buffer).acquire(step, use, self._clocks)
            for use in uses:
                self._check(step, use)
            return step

    def launch(self, launch: Launch, stream: int) -> None:
        """In place of `start(launch)`."""
        if not self.is_following:
            return start(launch)
        self._this_thread.launch, self._this_thread.stream = launch, stream
        try:
            start(launch)
        finally:
            self._this_thread.launch = None

    @contextmanager
    def copying(
        self, name: str, stream: int, uses: Sequence[Use], waits: bool, owner: Any = None
    ) -> Iterator[None]:
        """Around a copy, whose uses include those of pinned memory. `owner` keeps that alive.

        The host's own writes are seen in no other way than by a second look at a pinned source,
        once the copy is known to have ended.
        """
        pinned = next((use for use in uses if use.buffer.is_pinned), None)
        goes_on = pinned if owner is not None and not waits else None
        is_late = goes_on and goes_on.writes and self._comes_late(name)
        if goes_on and (is_late or not goes_on.writes):
            self._follow()
        if not self.is_following:
            yield
            return
        with self._lock:
            if pinned:
                self.downloads.before_use(np.asarray(pinned.place))
            step = self.step(name, stream, uses)
            if waits:
                self.host_waits_for_stream(stream)
            yield
            if goes_on and is_late:
                self.downloads.hold_back(step, np.asarray(goes_on.place), owner)
            elif goes_on and not goes_on.writes:
                source = np.asarray(goes_on.place)
                identity = goes_on.buffer.identity
                self._uploads.append(_Upload(step, identity, source, source.tobytes(), owner))

    def _comes_late(self, name: str) -> bool:
        site, options = user_site(), emulator().options
        self.downloads.lines[site] = name
        lines = filter(None, [locate(site)])
        return options.order is not None and not options.allows("race", name, lines)

    def _follow(self) -> None:
        if not self.is_following:  # waits have gone untold
            self._start_afresh()
        self.is_following = True
        if self._hooks is None:
            self._hooks = ExitStack()  # for as long as the process lives
            self._hooks.enter_context(emulator().observing(self._observers))
            self._hooks.enter_context(hooked(self))
            emulator().on_wait = self.host_waits_for_all

    def _observers(self, launch: Launch) -> Sequence[Observer]:
        this = self._this_thread
        if this.launch is not launch and self.is_following and _is_of_a_kernel_object(launch):
            cupy = sys.modules.get("cupy")
            this.launch, this.stream = launch, cupy.cuda.get_current_stream().ptr if cupy else 0
        if this.launch is not launch:
            self.host_waits_for_all()
            return []
        if self.downloads.late and any(pinned_at(each) for _, each in _pointers(launch)):
            self.downloads.deliver()
        this.footprint = Footprint()
        return [this.footprint]

    def after(self, launch: Launch) -> None:
        this = self._this_thread
        if this.launch is not launch or this.footprint is None:
            return
        footprint, this.launch, this.footprint = this.footprint, None, None
        # A `Kernel` acts as if it were on the streams of its arguments too.
        for other in launch.streams:
            self.stream_waits(this.stream, self.record(other))
        self.step(launch.kernel.name, this.stream, _uses_of(launch, footprint))
        for other in launch.streams:
            self.stream_waits(other, self.record(this.stream))

    def _history(self, buffer: SharedBuffer) -> History:
        identity = buffer.identity
        history = self._histories.get(identity)
        if history is None:
            history = self._histories[identity] = History()
        return history

    def _check(self, step: Step, use: Use) -> None:
        buffer, clocks = use.buffer, self._clocks
        history = self._history(buffer)
        for past in history.racing(step, use, clocks):
            if is_sure(past, use):
                self._report(words.unordered(past, step, use, self._origins), past.step.name)
                break
        if use.writes:
            while history.before_free:
                earlier = history.before_free.pop()
                if not clocks.comes_before(earlier.stream, earlier.tick, step.stream):
                    self._report(words.reused(earlier, step, self._origins), earlier.name)
            if self._uploads:  # this change is not the host's
                others = [each for each in self._uploads if each.allocation is not buffer.identity]
                self._uploads = deque(others, maxlen=_UPLOADS_KEPT)
        if buffer.pool and buffer.pool[1] != step.stream:
            history.on_free = self._freed, _free_list(buffer)
        history.add(step, use, clocks)

    def _settle_copies(self) -> None:
        self.downloads.deliver(self._clocks)
        for _ in range(len(self._uploads)):
            upload = self._uploads.popleft()
            if not self._clocks.is_done(upload.step.stream, upload.step.tick):
                self._uploads.append(upload)
            elif upload.source.tobytes() != upload.sent:
                self._report(words.changed_on_host(upload.step), upload.step.name)
        self.is_following = self._has_streams or bool(self._uploads or self.downloads.late)

    def _report(self, fault: Fault, other_name: str) -> None:
        backend = emulator()
        lines = [line for line in (fault.python_line, fault.other_line) if line]
        names = fault.kernel or "", other_name
        if any(backend.options.allows("race", name, lines) for name in names):
            backend.warn(fault)
        else:
            backend.report(fault)


def _identity(handle: int) -> int:
    if handle == PER_THREAD_HANDLE:
        return -threading.get_ident()
    return LEGACY if handle == LEGACY_HANDLE else handle


def _is_of_a_kernel_object(launch: Launch) -> bool:
    """One of the user's `gpulib.Kernel`s, which runs on CuPy's current stream."""
    return bool(launch.args) and launch.arrays is None and not launch.kernel.is_library


def _free_list(buffer: SharedBuffer) -> object:
    return buffer.pool, -(-buffer.nbytes // _BLOCK)


def _pointers(launch: Launch) -> Iterator[tuple[str, int]]:
    """Each argument's name, with the address that it holds if it is a pointer."""
    if launch.arrays is not None:
        yield from ((array.name, array.address) for array in launch.arrays)
        return
    if launch.kernel.module.is_from_cpp:  # its names would take a second compile of a whole file
        return
    for parameter, slot in zip(launch.kernel.parameters, launch.kernel.slots, strict=False):
        word = launch.params[slot.offset : slot.offset + 8]
        yield parameter.name, int.from_bytes(word, "little")


def _uses_of(launch: Launch, footprint: Footprint) -> Iterator[Use]:
    heap = emulator().device.heap
    names = {heap.find(address): name for name, address in _pointers(launch)}
    for region, place, writes, is_atomic in footprint.touched:
        if heap.find(region.base + region.skip) is region:  # the kernel may have freed it
            buffer = buffer_at(region.base + region.skip)
            yield Use(buffer, place, writes, is_atomic=is_atomic, argument=names.get(region))


order = Order()
