"""A quick test that clears most accesses to shared memory, so that they need only be logged.

Between two barriers, a cell is nearly always one thread's alone, or only read, or only reached by
atomics. One word for each cell says which. At the first access that breaks this, its block is under
suspicion until its next barrier: `comparing.py` then replays the log, and compares in full.
"""

from typing import Any

import numpy as np

from gpulib.emulator.checks.races.block_order import Clock
from gpulib.emulator.checks.races.shadow import each_byte, each_cell, outer_lanes
from gpulib.emulator.engine.transfer import Shape, has_shape, run_start
from gpulib.emulator.native import (
    Variable,
    as_bits,
    as_flags,
    load,
    load_where,
    skip_if,
    store,
    store_where,
    take,
    when,
)
from gpulib.emulator.values import BOOL, I32, LANE

# A word, from its lowest bit: the ways of use, whether there were several threads, the latest
# thread, and 1 more than the time of its access. Two different ways together count as a store.
READ, ATOMIC, STORE, SEVERAL = 1, 2, 3, 4
THREAD_AT, TIME_AT = 3, 13
THREAD, WARP = 1023 << THREAD_AT, 31 << THREAD_AT + 5
LATEST = (1 << 31 - TIME_AT) - 2


class Moment:
    """What `screen` needs of the machine. It is read once, and not for each part."""

    def __init__(self, m: Any) -> None:
        clock, self.block_warps = Clock.of(m), m.block_warps
        self.time, self.barrier, self.warp_met = clock.time, clock.barrier, clock.warp_met


def suspect(m: Any, shadow: Any, row: Any) -> None:
    shadow.suspected[row] = Clock.of(m).barrier[row] + 1


def is_suspected(m: Any, shadow: Any, row: Any) -> Any:
    return shadow.suspected[row] > Clock.of(m).barrier[row]


def screen(now: Moment, part: Any, site: Any, shadow: Any) -> Any:
    """Whether the part clashes with an access since its block's last barrier."""
    words, clashes = shadow.words, Variable(now.time > LATEST)
    barrier, warp_met = (
        (time + 1 << TIME_AT).astype(I32)
        for time in (now.barrier[part.row], now.warp_met[part.warp])
    )
    first_thread = 32 * (part.warp - part.row * now.block_warps)
    first = (now.time + 1 << TIME_AT | first_thread << THREAD_AT | site.way).astype(I32)

    def after(found: Any, mine: Any) -> Any:
        """A cell's word after another use since the barrier."""
        is_ordered = (found ^ mine) & np.where(found < warp_met, np.int32(WARP), THREAD) == 0
        return mine | found & (STORE | SEVERAL) | np.where(is_ordered, np.int32(0), SEVERAL)

    def is_clash(word: Any) -> Any:
        return word & (STORE | SEVERAL) == STORE | SEVERAL

    grain_bits = shadow.grain_bits & 7
    is_run = has_shape(part, Shape.RUN) | has_shape(part, Shape.GAPPED)
    is_row = is_run & (site.width == 1 << grain_bits)
    with when(is_row):
        row, flags = words + 4 * (run_start(part, site.width) >> grain_bits), as_flags(part.mask)
        mine = first | LANE << THREAD_AT
        found = load_where(flags, row, mine)
        used = np.where(found < barrier, mine, after(found, mine))
        store_where(flags, row, used)
        clashes.set(clashes | (as_bits(is_clash(used)) != 0))
    is_quad = (site.width == 4 << grain_bits) & (site.used + 1 == 1 << (site.width & 63))
    with when(is_quad):  # as a float4 among floats: a lane's four cells go together
        found_clash = Variable(np.zeros(4, BOOL))
        for lane, cell in each_cell(part, shadow, 0, outer_lanes(part)):
            mine, found = first | lane.astype(I32) << THREAD_AT, load(words + 4 * cell, I32, 4)
            store(words + 4 * cell, used := np.where(found < barrier, mine, after(found, mine)))
            found_clash.set(found_clash | is_clash(used))
        for position in range(4):
            clashes.set(clashes | take(found_clash, position))
    with when(~is_row & ~is_quad):
        for byte in each_byte(site, shadow):
            for lane, cell in each_cell(part, shadow, byte, outer_lanes(part)):
                mine, found = first | lane.astype(I32) << THREAD_AT, load(words + 4 * cell, I32)
                store(words + 4 * cell, mine)
                skip_if(found < barrier)
                store(words + 4 * cell, used := after(found, mine))
                clashes.set(clashes | is_clash(used))
    return clashes.get()
