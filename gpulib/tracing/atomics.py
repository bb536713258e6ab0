"""Tells the lanes that an atomic lets write from those that only read."""

from __future__ import annotations

import numpy as np

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.instructions.atomics import UPDATES, take_turns
from gpulib.emulator.values import Lanes

CONDITIONAL = ("cas", "min", "max")


def writing_lanes(access: MemoryAccess) -> Lanes:
    """Of an access that is about to write: all but those that lose a compare-and-swap, min or max.

    A kernel need not ask what its atomic found, so the turns are played out here, on a copy.
    """
    instruction, lanes = access.site.instruction, access.lanes
    name = instruction.which(*CONDITIONAL) if instruction.name in ("atom", "red") else None
    if not name:
        return lanes
    cells, index = np.unique(access.flat_index(), return_inverse=True)
    copy = access.region.data.view(access.site.dtype).ravel()[cells]
    operands = [lanes.pick(operand) for operand in access.values]
    found = take_turns(name, UPDATES[name], copy, index, operands)
    if name == "cas":
        return lanes.where(lanes.place(found == operands[0]))
    return lanes.where(lanes.place(found != UPDATES[name](found, operands[0])))
