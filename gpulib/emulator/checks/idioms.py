"""Tells from the code around a load what it is for, where that decides if it is a mistake."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from gpulib.emulator.ptx.parse import Instruction

if TYPE_CHECKING:
    from gpulib.emulator.program import Program


def watches_flag(program: Program, load: Instruction) -> bool:
    """Whether a loop that stores nothing repeats a load at one address, or follows it to do so."""
    for block in program.blocks:
        code = [item for member in block.loop for item in member.code]
        changing = {name for item in code for name in program.effects[item][0]}
        if all(item.name != "st" for item in code) and any(
            item.opcode == load.opcode
            and item.operands[1].base not in changing
            and (item.line == load.line or item.operands[1] == load.operands[1])
            for item in code
        ):
            return True
    return False


def starts_swap(program: Program, load: Instruction) -> bool:
    """Whether it only makes the first guess for a loop of compare-and-swap."""
    guesses = {item.operands[2] for item in program.effects if item.has("cas")}
    moves = [item.operands for item in program.effects if item.name == "mov"] if guesses else []
    for _ in range(3):
        guesses |= {str(source) for target, source in moves if str(target) in guesses}
    return str(load.operands[0]) in guesses


@lru_cache(256)
def sets_bit_field(program: Program, load: Instruction) -> bool:
    """Whether it fetches a word only to change some bits, and to store the rest back."""
    users = {item.name for item, (_, read) in program.effects.items() if load.operands[0] in read}
    stores = (item.operands[0] for item in program.effects if item.name == "st")
    return (
        load.name == "ld" and users <= {"and", "or", "bfi", "prmt"} and load.operands[1] in stores
    )


@lru_cache(256)
def copies_struct(program: Program, load: Instruction) -> bool:
    """Whether it is one of several that take neighbouring pieces, any of which may be padding."""
    if load.name != "ld":
        return load.name == "cp"
    base, offset = load.operands[1]
    return any(
        item.name == "ld"
        and item.operands[1].base == base
        and 0 < abs(item.operands[1].offset - offset) < 16
        for item in program.effects
    )
