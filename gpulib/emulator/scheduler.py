"""Runs a launch's blocks, a batch at a time.

A batch normally runs to its end before the next one starts. One whose threads keep going round a
loop may be waiting for other blocks, so it is paused, and further batches start beside it, as long
as a GPU would have room for them. Paused batches then take turns.

Batches are small, so that their registers stay in the cache. But a call to Python costs as much
for few threads as for many, so after a batch that made some, the next is larger.
"""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np

from gpulib.emulator.assemble import assemble
from gpulib.emulator.batch import FUEL, Batch, current_batch, drive
from gpulib.emulator.code import Code
from gpulib.emulator.engine.machine import Launch, Machine, Request
from gpulib.emulator.machines import get_machine, give_back
from gpulib.emulator.meetings import wake
from gpulib.emulator.memory import ON_CHIP_LIMIT
from gpulib.emulator.module import MAX_DEPTH
from gpulib.emulator.observer import Check, Observer, Observers, watches_closely
from gpulib.emulator.run import KernelRun
from gpulib.emulator.values import I64, coordinate
from gpulib.faults import KINDS, Checked, DeviceError, EmulatorRefusal, Fault

GRID_WORKSPACE_BYTES = 64
LARGEST_CLUSTER = 16  # an H100 takes more than 8 blocks only on request
FEWEST_WARPS, MOST_WARPS = 32, 512  # in a batch, if its blocks are smaller than that


class Progress(Observer):
    """Tells now and then how many blocks have ended, and of how many."""

    def __init__(self, tell: Callable[[int, int], None]) -> None:
        self.tell = tell

    def tick(self, run: KernelRun) -> None:
        self.tell(max(run.machine.first - run.paused_blocks, 0), len(run.blocks))

    def end_batch(self, batch: Batch) -> None:
        self.tick(batch.run)

    def end_launch(self, run: KernelRun) -> None:
        self.tell(len(run.blocks), len(run.blocks))


class LaunchResult(NamedTuple):
    fault: Fault | None
    checked: Checked


def execute(run: KernelRun, observers: Sequence[Observer]) -> LaunchResult:
    """Run a launch to its end or its fault."""
    wanted = [cls(run) for cls in run.checks if cls.wanted(run)]
    run.observers, heap, fault = Observers([*observers, *wanted]), run.module.heap, None
    if run.cooperative:
        workspace = heap.allocate(GRID_WORKSPACE_BYTES)
        workspace.written, run.grid_workspace = None, workspace.base
    with np.errstate(all="ignore"):
        try:
            _prepare(run)
            _run_blocks(run, any(map(watches_closely, map(type, observers))))
        except DeviceError as error:  # it is not passed on, since its frames hold the machines
            fault = error.fault
            if hasattr(run, "machine"):
                fault = run.observers.faulted(current_batch(run), fault)
                run.machine.batch.close()
        finally:
            run.finish()
            if run.cooperative:
                heap.free(run.grid_workspace)
    looked_for = _looked_for(tuple(map(type, wanted)), frozenset(run.unchecked))
    return LaunchResult(fault, Checked(1, looked_for, tuple(run.warnings.values())))


@cache
def _looked_for(checks: tuple[type[Check], ...], unchecked: frozenset[str]) -> tuple[str, ...]:
    kinds = {"device_assert", *(kind for one in checks for kind in one.kinds)} - unchecked
    return tuple(kind for kind in KINDS if kind in kinds)


def _prepare(run: KernelRun) -> None:
    kernel, allow, seed = run.kernel, run.options.allow, run.options.order
    if run.dynamic_shared > ON_CHIP_LIMIT:
        raise EmulatorRefusal(f"the emulator cannot hold {run.dynamic_shared:,} shared bytes.")
    key = run.observers.classes, allow, bool(allow) and run.name
    if key not in kernel.code:
        classes = tuple(dict.fromkeys(run.observers.classes))
        make = next((cls.code_class for cls in classes if cls.code_class is not Code), Code)
        code = make(run.module, kernel, classes, run.allowing())
        assemble(code)
        kernel.code[key] = code
    run.code = kernel.code[key]

    if run.cluster != (1, 1, 1):
        run.blocks = _by_cluster(run)
    launch = run.launch = Launch(
        0, *run.grid, len(run.blocks), *run.cluster, fuel=FUEL, workspace=run.grid_workspace
    )
    launch.dynamic_shared = run.dynamic_shared
    launch.total_shared = run.dynamic_shared + kernel.static_shared
    run.parameters = run.parameters.ljust(kernel.parameter_bytes, b"\0")
    launch.point("parameters", bytearray(run.parameters or 1))
    run.make_span_table(64)
    launch.awake = run.code.awake_at_start
    if seed is not None:
        draw = np.random.default_rng(seed)
        # Triton has several warps load a small tile, and uses one's values. If they ran apart,
        # the others' loads would seem to race with a store to that tile.
        launch.shuffles = int(not kernel.program.function.maps_tiles)
        launch.seed = int(draw.integers(1 << 62))
        clusters = draw.permutation(np.reshape(run.blocks, (-1, run.cluster_size)))
        run.blocks = clusters.ravel()  # type: ignore[assignment]
    if not isinstance(run.blocks, range):
        launch.point("blocks", np.array(run.blocks, I64))


def _by_cluster(run: KernelRun) -> list[int]:
    """The chosen blocks and the others of their clusters, each cluster's in the order of rank."""
    if any(part < 1 or size % part for size, part in zip(run.grid, run.cluster, strict=True)):
        message = f"the grid {run.grid} is no whole number of clusters of {run.cluster} blocks"
        raise DeviceError(Fault("launch_error", message, code=912))
    if run.cluster_size > LARGEST_CLUSTER:
        message = f"a cluster has {run.cluster_size} blocks, and may have {LARGEST_CLUSTER}"
        raise DeviceError(Fault("launch_error", message, code=912))
    steps = 1, run.grid[0], run.grid[0] * run.grid[1]
    chosen, ranks, firsts, members = np.array(run.blocks, I64), np.arange(run.cluster_size), 0, 0
    for axis, step in enumerate(steps):
        firsts += coordinate(chosen, run.grid, axis) // run.cluster[axis] * run.cluster[axis] * step
        members += coordinate(ranks, run.cluster, axis) * step
    return np.add.outer(np.unique(firsts), members).ravel().tolist()


def _run_blocks(run: KernelRun, is_watched: bool) -> None:
    total = len(run.blocks)
    most = _blocks_per_batch(run) if total > 1 else 1
    calls_python = run.kernel.polls or run.kernel.has_fences or run.kernel.has_background
    if is_watched or calls_python or run.cluster_size > 1:
        per_batch = most
    else:
        per_batch = min(max(FEWEST_WARPS // -(-run.threads // 32), 1), most)
    started = living = 0  # blocks; `living` counts those in paused batches
    paused: deque[tuple[Batch, int]] = deque()
    run.observers.tell("start_launch", run)
    while started < total or paused:
        count = min(per_batch, total - started)
        if paused or run.kernel.polls:
            count = min(count, run.room - living) // run.cluster_size * run.cluster_size
        if count > 0:
            m = run.machine = get_machine(run, count)
            m.first, m.rows, m.step, m.resume = started, count, 0, 0
            m.limit, m.may_pause = started + count if paused else total, count < prod(run.grid)
            if run.cooperative or run.cluster_size > 1:
                current_batch(run)
        else:
            if started < prod(run.grid):
                run.observers.no_room([batch for batch, _ in paused], total - started)
            batch, its_living = paused.popleft()
            m, living = batch.machine, living - its_living
            run.machine, run.paused_blocks = m, run.paused_blocks - m.rows
        has_ended = _run_batches(run, m)
        started = max(started, m.first + m.rows)
        if m.batch and m.batch.requests:
            per_batch = min(4 * per_batch, most)
        if not has_ended:
            batch = current_batch(run)
            paused.append((batch, batch.living_blocks()))
            living, run.paused_blocks = living + paused[-1][1], run.paused_blocks + m.rows
            continue
        if m.batch:
            run.observers.end_batch(m.batch)
            m.batch.close()
        give_back(run, m)
    run.observers.tell("end_launch", run)


def _run_batches(run: KernelRun, m: Machine) -> bool:
    """Until its threads have ended, or until some seem to wait for other blocks (False)."""
    request = drive(run, m, m.resume)
    while request == Request.WAITS:
        batch = current_batch(run)
        batch.requests += 1
        wake(batch)
        run.observers.tick(run)
        request = drive(run, m, run.code.pick.address)
    return request == Request.END


def _blocks_per_batch(run: KernelRun) -> int:
    """At most: enough to hide the cost of a call to Python."""
    if run.cluster_size > 1:
        return run.cluster_size
    kernel, warps = run.kernel, -(-run.threads // 32)
    most = MOST_WARPS if kernel.registers < 96 else MOST_WARPS // 2
    if kernel.retries or kernel.recurses:  # a round of a contended loop lets one thread through
        most = 64
    stack = kernel.local * (MAX_DEPTH if kernel.recurses else 1)
    on_chip = 8 * (kernel.static_shared + run.dynamic_shared) + run.threads * stack
    return max(1, min(most // warps, (32 << 20) // (on_chip + 1)))
