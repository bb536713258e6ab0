"""Clusters: blocks that run together, meet at a barrier, and reach each other's shared memory.

A batch is one cluster, and a block's row is its rank. Each shared variable has a further window for
each rank, which shows that block's copy to all. So `mapa` only moves an address to another window.
"""

import numpy as np

from gpulib.emulator.batch import Batch
from gpulib.emulator.code import Code, Collective
from gpulib.emulator.engine.machine import Operand
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.moves import SPACES
from gpulib.emulator.memory import ON_CHIP_BITS, ON_CHIP_WINDOWS
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.rules import rule
from gpulib.emulator.values import DTYPES, I32, I64, Value, spread

CLUSTER_BARRIER = 16  # its number for observers, after a block's own 0 to 15
BARRIERS = 17


class Passes:
    """How often each thread has arrived at the cluster's barrier, and has waited there."""

    def __init__(self, batch: Batch) -> None:
        self.arrivals, self.waits = np.zeros((2, *batch.shape), I32)


def cluster_barrier(code: Code, instruction: Instruction) -> None:
    waits = instruction.has("wait")

    def count(group: Group) -> None:
        passes, mask = group.batch.state(Passes), spread(group.lanes.mask, group.lanes.shape)
        (passes.waits if waits else passes.arrivals)[mask] += 1
        group.batch.machine.progress = 1

    def have_all_arrived(group: Group) -> Value:
        batch, passes = group.batch, group.batch.state(Passes)
        arrivals = np.where(batch.living.mask, passes.arrivals, np.iinfo(I32).max)
        size = batch.run.cluster_size
        fewest = arrivals.reshape(len(arrivals) // size, -1).min(axis=1).repeat(size)
        return passes.waits < fewest[:, None]

    def complete(result: Operand, sources: list[Operand]) -> None:
        code.python(lambda group: group.put(result, have_all_arrived(group)))

    def perform(results: list[Operand], sources: list[Operand]) -> None:
        code.python(count)
        code.hook("steps_at_numbered_barrier", code.word(CLUSTER_BARRIER), waits)

    if waits:
        code.collective(Collective(instruction, "cluster", [], [], complete, perform, True, True))
    else:
        perform([], [])


def _window(address: Value) -> Value:
    """Counted from 0."""
    return (address >> ON_CHIP_BITS & ON_CHIP_WINDOWS.stop - 1) - 1


@rule("mapa", SPACES)
def map_address(code: Code, instruction: Instruction) -> None:
    def moved(address: Value, rank: Value, size: Value, windows: Value) -> Value:
        window = _window(address) % windows + (rank + 1) * windows
        return address + ((window - _window(address)) * ((size > 1) | (rank != 0)) << ON_CHIP_BITS)

    result, address, rank = instruction.operands
    dtype = DTYPES[instruction.types[0]]
    sources = [
        (code.operand(address, dtype), I64),
        (code.operand(rank, I32), I64),
        (code.operand("%cluster_nctarank", I32), I64),
        (code.word(max(len(code.windows), 1)), I64),
    ]
    code.apply(moved, [code.target(result)], *sources)


@rule("getctarank", SPACES)
def rank_of_address(code: Code, instruction: Instruction) -> None:
    def rank(address: Value, own: Value, windows: Value) -> Value:
        return np.where(_window(address) < windows, own, _window(address) // windows - 1)

    result, address = instruction.operands
    sources = [
        (code.operand(address, DTYPES[instruction.types[0]]), I64),
        (code.operand("%cluster_ctarank", I32), I64),
        (code.word(max(len(code.windows), 1)), I64),
    ]
    code.apply(rank, [code.target(result)], *sources)
