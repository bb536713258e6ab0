"""Capturing some of the user's launches on a GPU, each in a file, to replay them on the emulator.

Of the launches that one line makes of one kernel with one grid, the 1st, 2nd, 4th, 8th and so on
are taken. So a loop is seen early and late, and an odd last batch has a sample of its own.
"""

import os
import pickle
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpulib.faults import Dim3, Line
from gpulib.runtime.compiler import compile_source
from gpulib.runtime.launch import ArrayArgument, Launch
from gpulib.triage.watch import regions, sources
from gpulib.triage.watch.poison import written_bytes
from gpulib.triage.watch.probe import Probe
from gpulib.triage.watch.regions import SavedAllocation
from gpulib.triage.watch.run import LaunchRecord, users_stack
from gpulib.triage.watch.sources import KernelCode, UsersLaunch

OVERTIME = 20  # seconds past the budget, for the first launch from each line
_MOST_BYTES = 2 << 30  # on disk, for each process
_MAPPED = range(0x70 << 40, 1 << 48)  # where Linux maps memory, a GPU's included


@dataclass
class CapturedLaunch:
    code: KernelCode
    grid: Dim3
    block: Dim3
    shared_mem: int
    params: bytes
    regions: list[SavedAllocation]
    variables: dict[str, bytes]  # the module's, by symbol
    arrays: list[ArrayArgument]


class Sample(NamedTuple):
    """A captured launch's file, and what is needed to choose it without opening that."""

    path: Path
    record: LaunchRecord
    name: str
    grid: Dim3
    threads: int  # in a block
    rank: int  # 0 for the first from its line, 1 for the next one taken...
    is_whole: bool  # no array was too large to capture
    has_loose_pointers: bool  # it seems to hold addresses of memory that was not captured
    taken_at: float
    step: int = 1  # how many launches its line had made of its kernel, itself included
    stack: tuple[Line, ...] | None = None  # the user's calls at the launch


class Sampler(Probe):
    """Takes samples into `folder`, for up to `seconds`, or OVERTIME more for a line's first.

    With `only`, it takes that launch, and the latest from its line, since runs may differ.
    """

    def __init__(self, folder: Path, seconds: float, only: LaunchRecord | None = None) -> None:
        self.samples: list[Sample] = []
        self.skipped: dict[str, str] = {}  # by kernel, why it could not be captured
        self._folder, self._seconds, self._only = folder, seconds, only
        self._bytes = 0
        self._counts: Counter[object] = Counter()
        self._steps: Counter[object] = Counter()
        self._ranks: Counter[object] = Counter()
        self._codes: dict[int, KernelCode | None] = {}  # by the function's handle

    def start(self) -> None:
        os.register_at_fork(after_in_child=self.samples.clear)

    def before_launch(self, record: LaunchRecord, launch: Launch | None, call: Any) -> None:
        self._steps[record.origin] += 1
        users = sources.identify(launch, call)
        if users is None or not self._wants(record, call):
            return
        began = time.monotonic()
        try:
            self._take(record, users, call)
        except Exception as error:  # of any library's compiler; the program must go on
            self.skipped[users.name] = str(error).strip().partition("\n")[0] or type(error).__name__
        self._seconds -= time.monotonic() - began

    def _wants(self, record: LaunchRecord, call: Any) -> bool:
        has_room = self._seconds > 0 and self._bytes < _MOST_BYTES
        if self._only:
            return record == self._only or (has_room and record.origin == self._only.origin)
        key = record.origin, call.function, tuple(call.sizes.grid), tuple(call.sizes.block)
        self._counts[key] += 1
        if not self._ranks[record.origin]:
            return self._seconds > -OVERTIME and self._bytes < _MOST_BYTES
        return has_room and self._counts[key].bit_count() == 1

    def _take(self, record: LaunchRecord, users: UsersLaunch, call: Any) -> None:
        if call.function not in self._codes:
            self._codes[call.function] = None  # and stays so, if it does not compile
            self._codes[call.function] = users.code()
        code, params = self._codes[call.function], regions.packed_parameters(call)
        if code is None or params is None:
            reason = "the driver is older than 550" if code else "its source is not known"
            self.skipped.setdefault(users.name, reason)
            return
        variables = _variables(call.function, code)
        pointers = b"".join(data + bytes(-len(data) % 8) for data in (params, *variables.values()))
        reached = regions.regions_of(pointers, on_gpu=True)
        for region in reached:
            region.written = written_bytes(region.data)
        sizes = call.sizes
        grid, block = tuple(sizes.grid), tuple(sizes.block)
        captured = CapturedLaunch(
            code, grid, block, sizes.shared_mem, params, reached, variables, users.arrays()
        )
        if self._only and self.samples and self.samples[-1].record != self._only:
            self.samples.pop().path.unlink()
        sample = save(self._folder, captured, record, self._ranks[record.origin])
        self.samples.append(sample._replace(step=self._steps[record.origin], stack=users_stack()))
        self._ranks[record.origin] += 1
        self._bytes += 0 if self._only else self.samples[-1].path.stat().st_size

    def __getstate__(self) -> dict[str, Any]:
        counters = {name: Counter[object]() for name in ("_counts", "_steps", "_ranks")}
        return vars(self) | counters | {"_codes": {}}


def save(folder: Path, captured: CapturedLaunch, record: LaunchRecord, rank: int = 0) -> Sample:
    descriptor, name = tempfile.mkstemp(".launch", dir=folder)
    with open(descriptor, "wb") as file:
        pickle.dump(captured, file, protocol=5)
    is_whole = all(region.data is not None for region in captured.regions)
    about = captured.code.name, captured.grid, prod(captured.block)
    is_loose = _has_loose_pointers(captured)
    return Sample(Path(name), record, *about, rank, is_whole, is_loose, time.monotonic())


def _has_loose_pointers(captured: CapturedLaunch) -> bool:
    held = [np.frombuffer(data, "u1") for data in (captured.params, *captured.variables.values())]
    moved_whole = len(held)  # a replay moves every pointer in these
    held += [region.data for region in captured.regions if region.data is not None]
    followed = {address for region in captured.regions for address in region.pointers.values()}
    for position, data in enumerate(held):
        words = data[: data.size // 8 * 8].view("u8")
        for word in np.unique(words[(words >= _MAPPED.start) & (words < _MAPPED.stop)]).tolist():
            is_inside = any(0 <= word - each.start <= each.size for each in captured.regions)
            if not is_inside or (position >= moved_whole and word not in followed):
                return True
    return False


def _variables(function: int, code: KernelCode) -> dict[str, bytes]:
    """What the `__device__` and `__constant__` variables of a kernel's module hold now."""
    if code.source.compiler is None:
        return {}
    held = regions.variables_of(function, compile_source(code.source, "compute_80").ptx)
    # The compiler's own, such as an assertion's text, may differ from one build to the next.
    return {symbol: data for symbol, data in held.items() if not symbol.startswith(("$", "__"))}
