"""Foresees which accesses to shared memory the assembler will join into wider ones.

PTX has `ld.shared.f32` at [%r1], [%r1+4], [%r1+8] and [%r1+12]. If `ptxas` can tell that %r1 is a
multiple of 16, the machine code has one load of 16 bytes. That is why a tiled product takes fewer
wavefronts than its source suggests, until padding spoils the alignment.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from math import gcd

from gpulib.emulator.program import Program
from gpulib.emulator.ptx.flow import BasicBlock
from gpulib.emulator.ptx.parse import Address, Instruction, integer
from gpulib.emulator.values import DTYPES

WIDEST = 16

Neighbours = dict[int, Instruction]  # accesses of one kind through one register, by offset


@lru_cache(64)
def widened(program: Program) -> dict[Instruction, int]:
    """The new width of each joined access's first instruction, and 0 for its others."""
    alignments = _alignments(program)
    widths: dict[Instruction, int] = {}
    for block in program.blocks:
        for base, size, neighbours in _runs(program, block):
            for width in (16, 8):
                if width <= size or _alignment(base, alignments) < width:
                    continue
                for start in [offset for offset in neighbours if offset % width == 0]:
                    offsets = range(start, start + width, size)
                    if all(offset in neighbours for offset in offsets):
                        first, *others = map(neighbours.pop, offsets)
                        widths |= {first: width, **dict.fromkeys(others, 0)}
    return widths


def _runs(program: Program, block: BasicBlock) -> Iterator[tuple[str, int, Neighbours]]:
    """Accesses that could be joined, with their base and size. No load moves past a store."""
    runs: dict[tuple[str, int], Neighbours] = defaultdict(dict)
    direction = ""
    for instruction in block.code:
        if not instruction.has("shared"):
            continue
        if instruction.name != direction:
            yield from ((base, size, found) for (base, size), found in runs.items())
            runs, direction = defaultdict(dict), instruction.name
        if direction in ("ld", "st") and instruction.modifiers in _PLAIN:
            address = next(each for each in instruction.operands if isinstance(each, Address))
            count = {"v2": 2, "v4": 4}.get(instruction.modifiers[-1], 1)
            size = DTYPES[instruction.types[0]].itemsize * count
            if size >= 4:
                runs[address.base, size][address.offset] = instruction
    yield from ((base, size, found) for (base, size), found in runs.items())


_PLAIN = (("shared",), ("shared", "v2"), ("shared", "v4"))


def _alignments(program: Program) -> dict[str, int]:
    """The power of two, up to WIDEST, that each register is sure to be a multiple of."""
    alignments = dict.fromkeys(program.writers, WIDEST)
    changed = True
    while changed:
        changed = False
        for instruction, (results, _) in program.effects.items():
            for name in results:
                found = _of_result(instruction, alignments)
                if found < alignments[name]:
                    alignments[name], changed = found, True
    return alignments


def _alignment(operand: object, alignments: dict[str, int]) -> int:
    if not isinstance(operand, str):
        return 1
    if operand in alignments:
        return alignments[operand]
    if operand.lstrip("-").isdigit():
        return gcd(integer(operand), WIDEST)
    return 1 if operand[0] in "%0" else WIDEST  # the assembler aligns a variable as it likes


def _of_result(instruction: Instruction, alignments: dict[str, int]) -> int:
    name, sources = instruction.name, instruction.operands[1:]
    known = [_alignment(source, alignments) for source in sources]
    # On an H100, the assembler does not follow a difference.
    if name in ("mov", "cvt", "cvta", "add", "or", "xor", "selp"):
        return min(known[:2])
    if name == "and":
        return max(known)
    if name == "shl":
        return (
            min(known[0] << min(integer(sources[1]), 4), WIDEST)
            if sources[1].isdigit()
            else known[0]
        )
    if name in ("mul", "mad") and not instruction.has("hi"):
        return min(known[0] * known[1], *known[2:], WIDEST)
    return 1
