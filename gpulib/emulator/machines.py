"""Makes the machines that run a launch's batches, and keeps a few for later launches."""

from typing import Any

import numpy as np

from gpulib.emulator.code import on_chip_key
from gpulib.emulator.engine.control import Queued, Spin
from gpulib.emulator.engine.machine import (
    PLANES,
    SLOT_BYTES,
    WHOLE,
    Machine,
    MachineState,
    untouched,
)
from gpulib.emulator.engine.transfer import PART_BYTES
from gpulib.emulator.memory import ON_CHIP_BITS, ON_CHIP_WINDOWS, Region
from gpulib.emulator.module import RESERVED
from gpulib.emulator.run import KernelRun
from gpulib.emulator.values import I32, I64, U8, address_of, coordinate
from gpulib.faults import EmulatorRefusal

KEPT, KEPT_WARPS = 32, 1024  # idle machines, and the warps of all of them together

_idle: dict[object, Machine] = {}  # in the order of their last use


def _key(run: KernelRun, rows: int) -> object:
    return run.code, run.block, run.cluster, run.dynamic_shared, rows


def get_machine(run: KernelRun, rows: int) -> Machine:
    m = _idle.pop(_key(run, rows), None) or _new_machine(run, rows)
    goes_on = m.launch == run.launch.address and m is getattr(run, "machine", None)
    m.launch, m.start = run.launch.address, m.restart if goes_on else run.code.start.address
    for region in m.placed.values():
        if region.space == "param":
            start = run.kernel.program.function.offsets[region.name]
            region.data[0, : region.size] = np.frombuffer(run.parameters, U8, region.size, start)
    return m


def give_back(run: KernelRun, m: Machine) -> None:
    """All its threads must have ended."""
    if run.kernel.recurses or m.is_spoilt:
        return
    _idle[_key(run, m.capacity)] = m
    if m.warps > KEPT_WARPS // KEPT or len(_idle) > KEPT:
        while len(_idle) > KEPT or sum(one.warps for one in list(_idle.values())) > KEPT_WARPS:
            _idle.pop(next(iter(_idle)), None)


def _new_machine(run: KernelRun, rows: int) -> Machine:
    code, threads = run.code, run.threads
    m = Machine(capacity=rows, threads=threads, block_warps=-(-threads // 32), windows=1)
    m.placed, m.spans, m.kept, m.batch = {}, {}, {}, None
    m.restart, m.spin_count = code.restart.address, len(code.loops) + 1
    warps = rows * m.block_warps
    lanes = 32 * warps

    numbers = np.arange(32 * m.block_warps, dtype=I32)
    m.point("thread_index", np.stack([coordinate(numbers, run.block, n) for n in range(3)]))
    m.point("block_size", np.array(run.block, I64))
    m.point("row_of", np.arange(warps) // m.block_warps)
    full = m.point("full", np.full(warps, WHOLE, I64))
    full[m.block_warps - 1 :: m.block_warps] >>= -threads % 32

    m.frame_bytes = code.frame_bytes
    slots = m.frame_bytes // SLOT_BYTES * (run.kernel.depth + 2)  # the deepest passes arguments too
    m.warp_bytes = SLOT_BYTES * (slots | 1)  # an odd number spreads the warps over a cache
    m.plane_bytes = warps * m.warp_bytes
    m.point("registers", untouched(PLANES * m.plane_bytes, U8))
    m.point("has_guesses", untouched(m.warp_bytes >> 5, U8))

    m.queued_masks = untouched((lanes + 1, warps))  # each thread could be a group of its own
    queue = m.point("queue", np.zeros((lanes + 1, Queued.nbytes() // 8), I64))
    queue[:, -1] = address_of(m.queued_masks) + 8 * warps * np.arange(lanes + 1)
    m.memo_count = code.memo_count
    m.point("parts", untouched((m.memo_count * warps + lanes, PART_BYTES // 8)))
    m.fresh_parts = m.parts + m.memo_count * warps * PART_BYTES
    lengths: dict[str, Any] = {
        "masks": 2 * warps,  # see `scratch_masks`
        "active": warps + 1,
        "living": warps,
        "barriers": warps,
        "memos": m.memo_count + 1,
        "block_index": 3 * rows,
        "spins": m.spin_count * Spin.nbytes() // 8,
        "on_chip": ON_CHIP_WINDOWS.stop,
        "states": len(MachineState.kinds),
    }
    for name, length in lengths.items():
        m.point(name, np.zeros(length, I64))

    for variable in run.kernel.variables:
        key = on_chip_key(variable)
        if key in code.windows and key not in m.placed:
            size = run.dynamic_shared if key == "dynamic" else variable.size
            copies = {"shared": rows, "local": rows * threads, "param": 1}[variable.space]
            region = Region(code.bases[key], size, variable.space, variable.name, copies)
            region.align, region.internal = variable.align, variable is RESERVED
            if region.internal or region.space == "param":
                region.written = None
            m.place(key, region)
    if run.cluster_size > 1:
        _add_cluster_views(m, len(code.windows))
    for kind in code.states:
        m.state(kind)
    return m


def _add_cluster_views(m: Machine, windows: int) -> None:
    """See `instructions/clusters.py`. The window of what is not shared stays empty."""
    if windows * (m.capacity + 1) >= ON_CHIP_WINDOWS.stop:
        raise EmulatorRefusal("the kernel has too many shared and local arrays for this cluster.")
    for key, region in list(m.placed.items()):
        for rank in range(m.capacity):
            base = region.base + ((rank + 1) * windows << ON_CHIP_BITS)
            is_shared = region.space == "shared"
            view = region.seen_from_cluster(rank, base) if is_shared else Region(base, 0, "local")
            m.place((key, "of rank", rank), view)
    for span in m.spans.values():
        span.is_aliased = True
    m.is_spoilt = True  # no step resets the views
