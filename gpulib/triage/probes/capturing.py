"""Capturing the user's launches: one that goes wrong, and a sample to replay on the emulator.

Of the launches that one line makes of one kernel with one grid, the sample has the 1st, 2nd, 4th,
8th and so on. So a loop is seen early and late, and an odd last batch has a capture of its own.
"""

import re
import time
from collections import Counter
from dataclasses import dataclass
from functools import cache

from gpulib.capture.launch import KernelCode
from gpulib.capture.memory import GpuMemory
from gpulib.capture.replay import OVERTIME, Sample
from gpulib.emulator.gpus import chosen_gpu
from gpulib.emulator.ptx.parse import read_source
from gpulib.runtime.compiler import compile_source
from gpulib.runtime.source import Source
from gpulib.triage.probes.writers import Writers
from gpulib.watch import journal
from gpulib.watch.entries import Captured
from gpulib.watch.journal import Entry
from gpulib.watch.launches import LaunchRecord, LiveLaunch, Probe

_MAY_DECLARE = re.compile(r'__(constant|device|managed)__|#\s*include\s*"')
_MOST_BYTES = 2 << 30  # of samples on disk, for each process


@dataclass(frozen=True)
class UsersKernel(Entry):
    """One of the user's kernels has run to its end for the first time."""

    name: str
    code: KernelCode | None  # if the user wrote it out as CUDA or PTX


@dataclass(frozen=True)
class NotCaptured(Entry):
    kernel: str
    reason: str


class Capturing(Probe):
    """`targets` are launches of an earlier run. A sample is taken for `seconds`, if given.

    With `writers`, a capture also tells which launch wrote each word of it.
    """

    def __init__(
        self,
        targets: tuple[LaunchRecord, ...] = (),
        seconds: float | None = None,
        writers: bool = False,
    ) -> None:
        self._targets, self._seconds = targets, seconds
        self._writers = Writers(targets) if writers else None
        self._held: dict[int, Captured | None] = {}  # by launch under way; None once it is written
        self._codes: dict[object, KernelCode | None] = {}
        self._counts: Counter[object] = Counter()
        self._known: set[str] = set()
        self._bytes, self._seconds_holding = 0, 0.0

    def start(self) -> None:
        self._began = time.monotonic()

    def before_launch(self, live: LiveLaunch) -> None:
        if self._writers:
            self._writers.before_launch(live)
        if not live.users:
            return
        began = time.monotonic()
        if any(live.record.identity == each.identity for each in self._targets):
            self._write(live, self._take(live))
        elif self._seconds is not None and self._is_in_sample(live):
            self._write(live, self._take(live))
            self._seconds -= time.monotonic() - began
        elif live.call is not None and self._may_hold(live):
            self._held[id(live)] = self._take(live)
            self._seconds_holding += time.monotonic() - began

    def after_launch(self, live: LiveLaunch) -> None:
        self.after_fault(live)
        if self._writers:
            self._writers.after_launch(live)
        if live.users and live.users.name not in self._known:
            self._known.add(live.users.name)
            code = self._code(live) if live.users.is_written_out else None
            journal.write(UsersKernel(live.users.name, code))

    def after_fault(self, live: LiveLaunch) -> None:
        """A GPU's memory had to be copied beforehand. The emulator can put its own back."""
        rewind = live.launch and live.launch.rewind
        if id(live) in self._held:
            if (held := self._held.pop(id(live))) and live.is_suspect:
                journal.write(held)
        elif live.is_suspect and rewind and rewind.is_complete and live.users:
            with rewind.rewound():
                captured = self._take(live)
            if captured:
                journal.write(captured)

    def _is_in_sample(self, live: LiveLaunch) -> bool:
        assert self._seconds is not None
        sizes = live.call.sizes
        key = live.record.origin, live.call.function, tuple(sizes.grid), tuple(sizes.block)
        self._counts[key] += 1
        has_time = self._seconds > (-OVERTIME if live.step == 1 else 0)
        return has_time and self._bytes < _MOST_BYTES and self._counts[key].bit_count() == 1

    def _may_hold(self, live: LiveLaunch) -> bool:
        """Any launch may be the one that faults, so each is taken for as long as that is cheap."""
        is_cheap = self._seconds_holding < 1 + (time.monotonic() - self._began) / 2
        origins = {target.origin for target in self._targets}
        is_likely = self._seconds is not None or not origins or live.record.origin in origins
        return is_cheap and is_likely

    def _write(self, live: LiveLaunch, captured: Captured | None) -> None:
        self._held[id(live)] = None
        if captured:
            journal.write(captured)
            regions = captured.sample.launch.regions
            self._bytes += sum(region.size for region in regions if region.data is not None)

    def _take(self, live: LiveLaunch) -> Captured | None:
        assert live.users
        if not (code := self._code(live)):
            return None
        if live.params is None:
            reason = "only a driver of version 550 or later tells the sizes of its parameters"
            journal.write(NotCaptured(live.users.name, reason))
            return None
        variables = _variables(live.call.function, code) if live.call is not None else {}
        launch = live.capture(live.memory(), variables)
        is_traced = self._writers is not None and self._writers.is_following
        for region in launch.regions if is_traced else ():
            region.writers = self._writers.of_region(region)  # type: ignore[union-attr]
        sample = Sample(code, launch, live.stack, live.step)
        return Captured(live.record, sample, live.users.is_written_out, is_traced)

    def _code(self, live: LiveLaunch) -> KernelCode | None:
        assert live.users
        key = live.launch.kernel if live.launch else live.call.function
        if key not in self._codes:
            self._codes[key], reason = None, "its source is not known"
            try:
                self._codes[key] = live.users.code()
            except Exception as error:  # of any library's compiler; the program must go on
                while error.__cause__ and isinstance(error.__cause__, Exception):
                    error = error.__cause__
                last_words = str(error).strip().rpartition("\n")[2] or type(error).__name__
                reason = f"it does not compile for the emulator: {last_words}"
            if self._codes[key] is None:
                journal.write(NotCaptured(live.users.name, reason))
        return self._codes[key]


@cache
def _declared_in(source: Source) -> list[str]:
    """Most files declare none, and one with PyTorch's headers takes long to compile."""
    if source.compiler is None:
        return []
    if source.compiler == "nvcc" and not _MAY_DECLARE.search(source.code):
        return []
    return list(read_source(compile_source(source, chosen_gpu().arch).ptx).declarations)


def _variables(function: int, code: KernelCode) -> dict[str, bytes]:
    """What the `__device__` and `__constant__` variables of a kernel's module hold on the GPU."""
    from cuda.bindings import driver

    status, module = driver.cuFuncGetModule(function)
    if status:  # the runtime passes a CUkernel
        status, loaded = driver.cuKernelGetFunction(function)
        status, module = (status, None) if status else driver.cuFuncGetModule(loaded)
    if status:
        return {}
    values = {}
    for symbol in _declared_in(code.source):
        status, address, size = driver.cuModuleGetGlobal(module, symbol.encode())
        if not status:
            values[symbol] = GpuMemory.read(int(address), size).tobytes()
    return values
