"""Replaying launches that were captured on a GPU, on the emulator, with all its checks.

The emulator is far slower than a GPU. So each sample first runs on a few of its
blocks, those at the edges of the grid among them. Time that is left goes to more blocks.
"""

import pickle
import time
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from pathlib import Path

import numpy as np

from gpulib.faults import CheckOptions, Dim3, Fault, Outcome
from gpulib.isolation.isolate import isolate
from gpulib.runtime.backend import get_backend
from gpulib.runtime.launch import ArrayArgument, Launch, start
from gpulib.runtime.lines import locate
from gpulib.runtime.loading import KernelDescription, LoadedModule
from gpulib.runtime.naming import array_arguments
from gpulib.triage.watch.sampling import OVERTIME, CapturedLaunch, Sample

_FIRST_THREADS = 8192  # about as many as a first replay runs
_MOST_BYTES = 2 << 30
_GROWTH = 8  # from one round of replays to the next
_LEAST_SECONDS = 15  # for a first replay, which compiles, even when the budget is spent


@dataclass
class Replays:
    """What the emulator made of some samples."""

    fault: Fault | None = None
    sample: Sample | None = None  # the one that has that fault
    blocks: dict[Sample, int] = field(default_factory=dict)  # how many ran without a fault
    skipped: dict[str, str] = field(default_factory=dict)  # by kernel, why it gave no verdict
    warnings: list[Fault] = field(default_factory=list)


def replay_samples(
    samples: list[Sample], checks: CheckOptions, seconds: float, finished_on_gpu: bool = True
) -> Replays:
    """Stop at the first fault. The first sample from each line may run past the time."""
    replays, deadline = Replays(), time.monotonic() + seconds
    # Each sample that has blocks left to run, and the seconds that its next round should take.
    waiting = dict.fromkeys(sorted(samples, key=lambda each: (each.rank, each.taken_at)), 0.0)
    threads = _FIRST_THREADS
    while waiting:
        this_round, waiting = waiting, {}
        for sample, expected in this_round.items():
            began = time.monotonic()
            left = deadline - began
            if sample.rank == 0 and threads == _FIRST_THREADS:
                left = max(left, min(_LEAST_SECONDS, left + OVERTIME))
            if left <= expected or sample.name in replays.skipped:
                continue
            blocks = chosen_blocks(sample.grid, max(2, threads // sample.threads))
            _replay(sample, blocks, checks, left, finished_on_gpu, replays)
            if replays.fault:
                return replays
            if blocks and replays.blocks.get(sample) == len(blocks):
                # Part of a round is a fixed cost, so the time grows less than the blocks do.
                waiting[sample] = (time.monotonic() - began) * _GROWTH / 2
        threads *= _GROWTH
    return replays


def chosen_blocks(grid: Dim3, count: int) -> list[int] | None:
    """The numbers of about `count` blocks, or None for all of them.

    Most bugs show at a corner of the grid, or between two neighbours. So it takes the corners, and
    pairs spread evenly from the first block to the last: 8 of 100 are 0 1, 33 34, 65 66 and 98 99.
    """
    total = prod(grid)
    if total <= count:
        return None
    width, height, _ = grid
    ends = [(0, size - 1) for size in grid]
    corners = {x + width * (y + height * z) for x, y, z in product(*ends)}
    starts = np.linspace(0, total - 2, max(2, -(-count // 2))).round().astype(int).tolist()
    return sorted({*corners, *starts, *(first + 1 for first in starts)})


def _replay(
    sample: Sample,
    blocks: list[int] | None,
    checks: CheckOptions,
    seconds: float,
    finished_on_gpu: bool,
    replays: Replays,
) -> None:
    deadline = time.monotonic() + seconds
    outcome = _isolated(sample, blocks, checks, seconds)
    if blocks and outcome.fault and _may_need_other_blocks(outcome.fault):
        left = max(deadline - time.monotonic(), _LEAST_SECONDS)
        blocks, outcome = None, _isolated(sample, None, checks, left)
    fault, line = outcome.fault, locate(sample.record.site)
    lines = {"python_line": line, "surfaced_at": None, "python_stack": sample.stack}
    for warning in outcome.warnings:
        if warning.kernel and not any(_is_alike(warning, other) for other in replays.warnings):
            replays.warnings.append(replace(warning, **lines))  # type: ignore[arg-type]
    if fault is None:
        replays.blocks[sample] = len(blocks) if blocks else prod(sample.grid)
    elif fault.kind == "timeout":
        if sample not in replays.blocks:
            replays.skipped[sample.name] = "the emulator did not finish it in time"
    elif not fault.kernel:
        replays.skipped[sample.name] = fault.message.partition("\n")[0]
    elif finished_on_gpu and sample.has_loose_pointers and _is_outside_capture(fault):
        replays.skipped[sample.name] = "it reaches memory that the capture does not hold"
    else:
        replays.fault, replays.sample = replace(fault, **lines), sample  # type: ignore[arg-type]


def _may_need_other_blocks(fault: Fault) -> bool:
    """A block may wait for, or read from, another one that was left out."""
    return fault.kind in ("deadlock", "uninitialized_read") or fault.error == "EmulatorRefusal"


def _is_alike(first: Fault, second: Fault) -> bool:
    return (first.kind, first.cuda_line) == (second.kind, second.cuda_line)


def _is_outside_capture(fault: Fault) -> bool:
    """The address lies near nothing that the emulator knows, and yet the GPU found memory there."""
    return fault.kind == "illegal_address" and fault.access is None


def _isolated(
    sample: Sample, blocks: list[int] | None, checks: CheckOptions, seconds: float
) -> Outcome:
    """In a worker, so that a launch that is too slow can be stopped."""
    options = {"nan": checks.nan, "allow": checks.allow, "backend": "cpu", "timeout": seconds}
    return isolate(launch_again, sample.path, blocks, **options)  # type: ignore[arg-type]


def launch_again(path: Path, blocks: list[int] | None) -> None:
    """Make a captured launch on this process's back end, with its pointers moved to new memory."""
    captured: CapturedLaunch = pickle.loads(path.read_bytes())
    code, backend = captured.code, get_backend()
    module = LoadedModule(code.source, backend)
    kernel = KernelDescription(
        module, code.name, symbol=code.symbol, origins=code.origins, cooperative=code.cooperative
    )
    if sum(slot.offset + slot.size for slot in kernel.slots[-1:]) != len(captured.params):
        raise ValueError("it takes other parameters when it is compiled for the emulator")
    if sum(region.size for region in captured.regions) > _MOST_BYTES:
        raise ValueError(f"its arrays hold more than {_MOST_BYTES >> 30} GiB")
    memory = _MovedMemory(captured)
    for symbol, data in captured.variables.items():
        address, nbytes = backend.variable(module.handle, symbol)
        backend.upload(address, np.frombuffer(memory.with_pointers_moved(data)[:nbytes], "u1"))
    params = memory.with_pointers_moved(captured.params)
    shared_mem = captured.shared_mem if code.shared_mem is None else code.shared_mem
    launch = Launch(kernel, captured.grid, captured.block, params, shared_mem, blocks=blocks)
    launch.arrays = _named_arrays(captured, memory, launch)
    start(launch)
    backend.synchronize()


class _MovedMemory:
    """A new allocation for each of a capture's regions."""

    def __init__(self, captured: CapturedLaunch) -> None:
        backend = get_backend()
        # From the highest down, so that the end of one is not mistaken for the start of the next.
        self._regions = sorted(captured.regions, key=lambda region: -region.start)
        self._allocations = {r.start: backend.allocate(r.size, "device") for r in self._regions}
        for region in self._regions:
            data = np.zeros(region.size, "u1") if region.data is None else region.data.copy()
            for offset, address in region.pointers.items():
                data[offset : offset + 8].view("u8")[0] = self.moved(address)
            backend.upload(self._allocations[region.start].ptr, data, region.written)

    def moved(self, address: int) -> int:
        for region in self._regions:
            if 0 <= address - region.start <= region.size:
                return self._allocations[region.start].ptr + address - region.start
        return address

    def with_pointers_moved(self, data: bytes) -> bytes:
        words = np.frombuffer(data, "u8", len(data) // 8)
        moved = np.array([self.moved(word) for word in words.tolist()], "u8")
        return moved.tobytes() + data[words.nbytes :]


def _named_arrays(
    captured: CapturedLaunch, memory: _MovedMemory, launch: Launch
) -> list[ArrayArgument]:
    """The shapes that Python knew. A RawKernel's arrays get their names from its signature."""
    known = [array._replace(address=memory.moved(array.address)) for array in captured.arrays]
    named = []
    for parameter in array_arguments(launch):
        array = next((array for array in known if array.address == parameter.address), None)
        if array is None:
            named.append(parameter)
            continue
        known.remove(array)
        name = array.name if array.name.isidentifier() else parameter.name
        named.append(array._replace(name=name, parameter=parameter.parameter))
    return named
