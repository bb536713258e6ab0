"""Replaying a captured launch, and making it smaller: fewer blocks, and constants for data."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from gpulib.faults import CompileError, Fault
from gpulib.triage.capture import FILE, LIMIT, pack_capture
from gpulib.triage.investigation import Finding
from gpulib.triage.report.reproducer import Reproducer, keywords
from gpulib.triage.script import run_files
from gpulib.triage.shrink.replay import Held, Replay, replay_of
from gpulib.triage.shrink.trials import Trials
from gpulib.triage.watch.runs import Runner
from gpulib.triage.watch.snapshot import Snapshot

_REPLAY_LIMIT = 30  # seconds
_EMULATED_BYTES = 1 << 30
_NEAR = 4096  # bytes


class LaunchShrinker:
    """`reproducer` is always the best so far."""

    def __init__(self, finding: Finding, fault: Fault, snapshot: Snapshot, trials: Trials) -> None:
        self.finding, self.fault, self.snapshot, self.trials = finding, fault, snapshot, trials
        self.guard = finding.plan.guard or "end"
        self.timeout = min(_REPLAY_LIMIT, finding.plan.timeout or _REPLAY_LIMIT)
        self.faults: dict[str, Fault] = {}  # what `best` gives, by back end
        self.seconds = 0.0
        self.best: Replay

    def verify(self) -> bool:
        """Whether the launch faults in the same way without the rest of the program."""
        try:
            self.best = replay_of(self.snapshot, _arch(self.finding.plan.backend))
        except CompileError:
            return False
        self.trials.say("replaying the launch alone")
        self._replay_on("cpu")
        if self.finding.plan.backend == "cuda":
            self._replay_on("cuda")
            if "cuda" not in self.faults and self.guard == "end":
                self.guard = "start"
                self._replay_on("cuda")
        self.whole = self.best, self.faults
        return any(map(self._is_the_fault, self.faults.values()))

    def shrink(self) -> None:
        """Trials run on the emulator if it shows the fault. The other back end has its say last."""
        if self.fault.kind == "timeout":
            return
        self.backend = next(name for name, seen in self.faults.items() if self._is_the_fault(seen))
        self.trials.widen(lambda runner: bool(self._test(runner, self.best)))
        self._shrink_grid()
        self._take(self._zeroed())
        for held in self.best.arrays:
            self._shrink_data(held)
        self._shrink_grid()

    def conclude(self) -> None:
        """Replay the result on the other back end. If that has lost the fault, undo the cuts."""
        whole, before = self.whole
        if self.best is not whole and self.finding.plan.backend == "cuda":
            self._replay_on("cpu" if self.backend == "cuda" else "cuda")
            if before.keys() - self.faults.keys():
                self.best, self.faults = whole, before

    @property
    def replayed(self) -> Fault | None:
        """The emulator's account of the whole launch, if it is of the same fault."""
        seen = self.faults.get("cpu")
        return seen if seen and self._is_the_fault(seen) else None

    @property
    def reproducer(self) -> Reproducer:
        imports, source, launch = self.best.code()
        only = next(iter(self.faults)) if len(self.faults) == 1 else None
        options = keywords(
            guard=None if only == "cpu" else self.guard,
            backend=only,
            timeout=self.timeout if self.fault.kind == "timeout" else None,
        )
        cells = source, f"{launch}\n\n\noutcome = gpulib.isolate(launch{options})"
        notes = []
        if any(region.data is None for region in self.snapshot.regions):
            notes.append(f"Zeros stand for the arrays that pass a capture's {LIMIT >> 20} MiB.")
        return Reproducer("launch", imports, cells, self.faults, self.best.data, notes)

    def _is_the_fault(self, seen: Fault) -> bool:
        """A GPU knows no CUDA line, except an assertion's."""
        known = self.finding.plan.backend == "cpu" and self.fault.kind != "timeout"
        known = known and seen.source == self.fault.source  # inlined headers move the lines
        return seen.kind == self.fault.kind and (
            not known or seen.cuda_line == self.fault.cuda_line
        )

    def _replay_on(self, backend: str) -> None:
        if backend == "cpu" and sum(a.values.nbytes for a in self.best.arrays) > _EMULATED_BYTES:
            return
        seen, seconds = self._run(self.trials.runner, self.best, backend, self.timeout)
        if seen and seen.kernel and (seen.kind == self.fault.kind or seen.kind != "timeout"):
            self.faults[backend], self.seconds = seen, max(self.seconds, seconds)

    def _run(
        self, runner: Runner, replay: Replay, backend: str, timeout: float
    ) -> tuple[Fault | None, float]:
        files: dict[str, str | bytes] = {"replay.py": "\n".join([*replay.code(), "launch()"])}
        if data := replay.data:
            files[FILE] = pack_capture(data)
        preload = ("elftools.dwarf.dwarfinfo", *["cupy"] * (backend == "cuda"))
        options = {"backend": backend, "guard": self.guard, "preload": preload}
        run = run_files(runner, files, (), timeout=timeout, blocking=True, **options)
        return run.fault, run.seconds

    def _test(self, runner: Runner, replay: Replay) -> tuple[Replay, Fault] | None:
        seen, _ = self._run(runner, replay, self.backend, self.trials.limit(self.seconds))
        wanted = self.faults[self.backend]
        return (replay, seen) if seen and _signature(seen) == _signature(wanted) else None

    def _take(self, candidates: Iterator[Replay]) -> bool:
        if not (found := self.trials.first(self._test, candidates)):
            return False
        self.best, self.faults = found[0], {self.backend: found[1]}
        stored = sum(values.nbytes for values in self.best.data.values())
        self.trials.show(f"a grid of {prod(self.best.grid):,}, and {stored:,} bytes of data")
        return True

    def _shrink_grid(self) -> None:
        while self._take(self._smaller_grids()):
            pass

    def _smaller_grids(self) -> Iterator[Replay]:
        x, y, z = grid = self.best.grid
        grids = [(1, 1, 1)]
        if block := self.faults[self.backend].block:
            grids.append((block[0] + 1, block[1] + 1, block[2] + 1))
        grids += [(-(-x // 2), y, z), (x, -(-y // 2), z), (x, y, -(-z // 2))]
        return (replace(self.best, grid=g) for g in dict.fromkeys(grids) if g != grid)

    def _zeroed(self) -> Iterator[Replay]:
        replay = self.best
        for held in filter(_varies, replay.arrays):
            replay = replay.with_values(held, _constant(held, 0))
        return iter([replay] if replay is not self.best else [])

    def _shrink_data(self, held: Held) -> None:
        """A constant if one will do. Otherwise zeros, except in the stretch that matters."""
        if not _varies(held):
            return
        values = held.values
        constants = dict.fromkeys([0, 1, values.max(), values.min()])
        if self._take(self.best.with_values(held, _constant(held, value)) for value in constants):
            return
        start, stop = 0, values.size
        while stop - start > 1:
            middle, before = (start + stop) // 2, self.best
            for part in (slice(start, middle), slice(middle, stop)):
                kept = np.zeros_like(values)
                kept[part] = values[part]
                if self._take(iter([self.best.with_values(held, kept)])):
                    start, stop = part.start, part.stop
                    break
            if self.best is before:
                return


def _varies(held: Held) -> bool:
    return held.written != () and held.values.size > 0 and len(held.exceptions[1]) > 0


def _constant(held: Held, value: object) -> np.ndarray:
    return np.broadcast_to(np.array(value, held.values.dtype), held.values.size)


def _signature(fault: Fault) -> tuple[object, ...]:
    """An access just outside its array is another bug than one far away, or on its other side."""
    access, side = fault.access, None
    if access and access.offsets:
        offset = access.offsets[0]
        side = offset < 0, -_NEAR <= offset < access.buffer_size + _NEAR
    return fault.kind, fault.kernel, fault.cuda_line, fault.other_line, fault.argument, side


def _arch(backend: str) -> str:
    if backend == "cpu":
        return "compute_80"
    from cuda.bindings import driver

    names = driver.CUdevice_attribute
    major = driver.cuDeviceGetAttribute(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0)[1]
    minor = driver.cuDeviceGetAttribute(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0)[1]
    return f"compute_{major}{minor}"
