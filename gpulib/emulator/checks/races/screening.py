"""A quick test that clears most accesses to shared memory, so that they need only be logged.

Between two barriers, a cell is nearly always one thread's alone, or only read, or only reached by
atomics. One word for each cell says which. At the first access that breaks this, its block is under
suspicion until its next barrier: `comparing.py` then replays the log, and compares in full.
"""

from typing import Any

import numpy as np

from gpulib.emulator.checks.races.block_order import Clock
from gpulib.emulator.checks.races.shadow import each_byte, each_cell, is_row_of_cells, outer_lanes
from gpulib.emulator.native import Variable, as_bits, load, routine, store, when
from gpulib.emulator.values import I32, LANE

# A word, from its lowest bit: the ways of use, whether there were several threads, the latest
# thread, and 1 more than the time of its access. Two different ways together count as a store.
READ, ATOMIC, STORE, SEVERAL = 1, 2, 3, 4
THREAD_AT, TIME_AT = 3, 13
THREAD, WARP = 1023 << THREAD_AT, 31 << THREAD_AT + 5
LATEST = (1 << 31 - TIME_AT) - 2


def suspect(m: Any, shadow: Any, row: Any) -> None:
    shadow.suspected[row] = Clock.of(m).barrier[row] + 1


def is_suspected(m: Any, shadow: Any, row: Any) -> Any:
    return shadow.suspected[row] > Clock.of(m).barrier[row]


@routine
def screen(m: Any, part: Any, site: Any, shadow: Any) -> None:
    clock, words, clashes = Clock.of(m), shadow.words, Variable(Clock.of(m).time > LATEST)
    barrier, warp_met = (
        (time + 1 << TIME_AT).astype(I32)
        for time in (clock.barrier[part.row], clock.warp_met[part.warp])
    )
    first_thread = 32 * (part.warp - part.row * m.block_warps)
    first = (clock.time + 1 << TIME_AT | first_thread << THREAD_AT | site.way).astype(I32)

    def use(address: Any, lane: Any, lanes: int = 0) -> Any:
        mine, found = first | lane << THREAD_AT, load(address, I32, lanes)
        found = np.where(found < barrier, mine, found)
        is_ordered = (found ^ mine) & np.where(found < warp_met, np.int32(WARP), THREAD) == 0
        word = mine | found & (STORE | SEVERAL) | np.where(is_ordered, np.int32(0), SEVERAL)
        store(address, word)
        return word & (STORE | SEVERAL) == STORE | SEVERAL

    is_row = is_row_of_cells(part, site, shadow)
    with when(is_row):
        row = words + 4 * (part.start >> shadow.grain_bits)
        clashes.set(clashes | (as_bits(use(row, LANE, 32)) != 0))
    with when(~is_row):
        for byte in each_byte(site, shadow):
            for lane, cell in each_cell(part, shadow, byte, outer_lanes(part)):
                clashes.set(clashes | use(words + 4 * cell, lane.astype(I32)))
    with when(clashes):
        suspect(m, shadow, part.row)
