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
        code = [instruction for member in block.loop for instruction in member.code]
        changing = {name for instruction in code for name in program.effects[instruction].results}
        if all(instruction.name != "st" for instruction in code) and any(
            instruction.opcode == load.opcode
            and instruction.operands[1].base not in changing
            and (instruction.line == load.line or instruction.operands[1] == load.operands[1])
            for instruction in code
        ):
            return True
    return False


def starts_swap(program: Program, load: Instruction) -> bool:
    """Whether it only makes the first guess for a loop of compare-and-swap."""
    guesses = {instruction.operands[2] for instruction in program.effects if instruction.has("cas")}
    moves = (
        [instruction.operands for instruction in program.effects if instruction.name == "mov"]
        if guesses
        else []
    )
    for _ in range(3):
        guesses |= {str(source) for target, source in moves if str(target) in guesses}
    return str(load.operands[0]) in guesses


@lru_cache(256)
def sets_bit_field(program: Program, load: Instruction) -> bool:
    """Whether it fetches a word only to change some bits, and to store the rest back."""
    users = {
        instruction.name
        for instruction, (_, read) in program.effects.items()
        if load.operands[0] in read
    }
    stores = (
        instruction.operands[0] for instruction in program.effects if instruction.name == "st"
    )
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
        instruction.name == "ld"
        and instruction.operands[1].base == base
        and 0 < abs(instruction.operands[1].offset - offset) < 16
        for instruction in program.effects
    )
