"""Tells the lanes that an atomic let write from those that only read."""

from __future__ import annotations

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.instructions.atomics import UPDATES
from gpulib.emulator.values import Lanes

CONDITIONAL = ("cas", "min", "max")


def writing_lanes(access: MemoryAccess) -> Lanes:
    """Of an access that has written: all but those that lost a compare-and-swap, min or max."""
    instruction, lanes = access.site.instruction, access.lanes
    name = instruction.which(*CONDITIONAL) if instruction.name in ("atom", "red") else None
    if not name:
        return lanes
    found, operand = access.found, access.values[0]
    return lanes.where(
        found == operand if name == "cas" else found != UPDATES[name](found, operand)
    )
