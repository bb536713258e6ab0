"""Finds the loads from shared memory that cannot race, whatever their addresses.

Between two barriers, the threads of a block stay within one phase: a set of basic blocks that are
connected without passing a `__syncthreads()`. If nothing in a phase writes shared memory, as in
the inner loop of a tiled product, its loads need no check.
"""

from gpulib.emulator.instructions.barriers import is_syncthreads
from gpulib.emulator.program import Program, remembered
from gpulib.emulator.ptx.flow import BasicBlock
from gpulib.emulator.ptx.parse import Address, Instruction


def _may_write_shared(instruction: Instruction) -> bool:
    if instruction.name in ("call", "cp"):
        return True
    reads = instruction.name in ("ld", "ldu", "ldmatrix") or instruction.has("load")
    has_address = any(isinstance(operand, Address) for operand in instruction.operands)
    return has_address and not (reads or instruction.which("global", "local"))


@remembered
def only_reading(program: Program) -> set[BasicBlock]:
    """The blocks of a kernel's phases that write no shared memory."""
    if not program.function.is_kernel or any(one.has("arrive") for one in program.effects):
        return set()  # threads that only arrive at a barrier stay in the phase before it
    neighbours: dict[BasicBlock, set[BasicBlock]] = {
        block: set()
        for block in program.blocks
        if not (block.code and is_syncthreads(block.code[0]))
    }
    for block in neighbours:
        for successor in filter(neighbours.__contains__, block.successors):
            neighbours[block].add(successor)
            neighbours[successor].add(block)
    writing = {block for block in neighbours if any(map(_may_write_shared, block.code))}
    pending = list(writing)
    while pending:
        further = neighbours[pending.pop()] - writing
        writing |= further
        pending += further
    return neighbours.keys() - writing
