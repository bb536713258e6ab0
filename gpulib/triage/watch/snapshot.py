"""A launch as it stood just before it ran: its kernel, its parameters and the memory they reach."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from gpulib.faults import Dim3
from gpulib.runtime.kernel import Kernel
from gpulib.runtime.launch import Launch
from gpulib.triage.shrink.headers import self_contained
from gpulib.triage.watch import cupy_calls, regions, sources
from gpulib.triage.watch.files import Reads
from gpulib.triage.watch.probe import Probe
from gpulib.triage.watch.regions import SavedAllocation
from gpulib.triage.watch.run import LaunchRecord
from gpulib.triage.watch.writers import Writers


@dataclass
class Snapshot:
    kernel: Kernel
    grid: Dim3
    block: Dim3
    shared_mem: int
    params: bytes
    regions: list[SavedAllocation]


class Capturer(Probe):
    """Takes a snapshot of the launch that faults, and notes what led up to it.

    `suspects` are the launches that faulted in an earlier run, or () if any may. A program may
    not repeat itself exactly, so other launches from their lines are taken while that is cheap.
    """

    def __init__(self, suspects: tuple[LaunchRecord, ...]) -> None:
        self._suspects = suspects
        self.writers = Writers(suspects)
        self.record: LaunchRecord | None = None  # of the last launch, unless it ended well
        self.snapshot: Snapshot | None = None  # of that launch
        self.step = 0  # how many launches its line had made of its kernel, itself included
        self.unreadable = False  # the driver would not give its parameters
        # The user's kernels that ran to their end, by name. None if one is not editable.
        self.earlier: dict[str, Kernel | None] = {}
        self._current: _Identity | None = None
        self._identities: dict[object, _Identity] = {}
        self._steps: Counter[object] = Counter()
        self._began = self._seconds = 0.0

    def start(self) -> None:
        self._began = time.monotonic()

    def before_launch(self, record: LaunchRecord, launch: Launch | None, call: Any) -> None:
        self._steps[record.origin] += 1
        self.record, self.step, self.snapshot = record, self._steps[record.origin], None
        self.writers.before_launch(record, launch, call)
        key = launch.kernel if launch else call.function
        if key not in self._identities:
            self._identities[key] = _identify(launch, call)
        self._current = self._identities[key]
        if self._current.editable and self._is_wanted(record):
            began = time.monotonic()
            self.snapshot = self._take(self._current.editable, launch, call)
            self._seconds += time.monotonic() - began

    def after_launch(self, record: LaunchRecord) -> None:
        self.writers.after_launch(record, bool(self._current and self._current.is_users))
        if self._current and self._current.is_users:
            self.earlier[record.kernel] = self._current.editable
        self.record = self.snapshot = self._current = None

    @property
    def saw_users_kernel(self) -> bool:
        return bool(self.earlier or (self._current and self._current.is_users))

    def _is_wanted(self, record: LaunchRecord) -> bool:
        if record in self._suspects:
            return True
        origins = {suspect.origin for suspect in self._suspects}
        is_cheap = self._seconds < 1 + (time.monotonic() - self._began) / 2
        return is_cheap and (record.origin in origins or not origins)

    def _take(self, kernel: Kernel, launch: Launch | None, call: Any) -> Snapshot | None:
        sizes = launch or call.sizes
        params = launch.params if launch else regions.packed_parameters(call)
        if params is None:
            self.unreadable = True
            return None
        reached = regions.regions_of(params, on_gpu=call is not None)
        for region in reached:
            region.writers = self.writers.of_region(region)
        grid, block = tuple(sizes.grid), tuple(sizes.block)
        return Snapshot(kernel, grid, block, sizes.shared_mem, params, reached)  # type: ignore[arg-type]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_identities": {}, "_steps": Counter()}


def evidence_probes(suspects: tuple[LaunchRecord, ...]) -> tuple[Probe, ...]:
    """What a run must carry, for a reproducer to be made from it."""
    return Capturer(suspects), Reads()


@dataclass
class _Identity:
    """Whose a kernel is. It is `editable` if its source can stand alone in a notebook."""

    is_users: bool
    editable: Kernel | None = None


def _identify(launch: Launch | None, call: Any) -> _Identity:
    users = sources.identify(launch, call)
    if users is None:
        return _Identity(False)
    # An adapter lists the arrays of a kernel that a library generated from the user's Python.
    cupy_call = cupy_calls.current()
    is_written_out = launch.arrays is None if launch else cupy_call and cupy_call.is_raw
    code = users.code() if is_written_out else None
    if code is None or code.cooperative or code.source.compiler == "nvcc":
        return _Identity(True)
    source = code.source
    if source.compiler is None:
        return _Identity(True, Kernel.from_ptx(source.code, code.symbol or code.name))
    return _Identity(True, self_contained(source.code, code.name, source.options, source.file))
