"""Finds the accesses to shared memory that cannot race, whatever their addresses.

Between two barriers, the threads of a block stay within one phase: a set of basic blocks that are
connected without passing a `__syncthreads()`. A phase needs no check if it only reads shared
memory, as in the inner loop of a tiled product, or has only atomics there, as in a histogram.
"""

from gpulib.emulator.instructions.barriers import is_syncthreads
from gpulib.emulator.program import Program, remembered
from gpulib.emulator.ptx.flow import BasicBlock
from gpulib.emulator.ptx.parse import Address, Instruction


def _use_of_shared(instruction: Instruction) -> str | None:
    """It is "read", "atomic" or "other", or None if there can be none."""
    if instruction.name in ("call", "cp"):
        return "other"
    has_address = any(isinstance(operand, Address) for operand in instruction.operands)
    if not has_address or instruction.which("global", "local", "param", "const"):
        return None
    if instruction.name in ("ld", "ldu", "ldmatrix") or instruction.has("load"):
        return "read"
    return "atomic" if instruction.name in ("atom", "red") else "other"


@remembered
def free_of_races(program: Program) -> set[BasicBlock]:
    """The blocks of a kernel's phases that need no check."""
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
    free: set[BasicBlock] = set()
    while neighbours:
        phase = [next(iter(neighbours))]
        for block in phase:  # it grows
            phase += neighbours.pop(block, ())
        uses = {_use_of_shared(one) for block in set(phase) for one in block.code} - {None}
        if uses in ({"read"}, {"atomic"}):
            free.update(phase)
    return free
