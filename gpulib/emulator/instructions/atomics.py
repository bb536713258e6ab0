"""Atomics. The lanes that meet at one address take their turns in order, as one scan."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gpulib.emulator import access
from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.instructions.floating import per_half
from gpulib.emulator.instructions.moves import HINTS, SCOPES, SPACES, site_of
from gpulib.emulator.instructions.rounding import flush
from gpulib.emulator.instructions.warp import REDUCTIONS
from gpulib.emulator.program import Action, Program, Registers, Unsupported, rule
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.undefined import require
from gpulib.emulator.values import DTYPES, F32, I64, Value, cast, choose

if TYPE_CHECKING:
    from gpulib.emulator.group import Group

Update = Callable[..., Value]

UPDATES: dict[str, Update] = {
    **REDUCTIONS,
    "exch": lambda old, new: new,
    "inc": lambda old, limit: (old + 1) * (old < limit),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
}
CROWD = 16  # lanes at one address, from which a scan of their own pays


def _scan(name: str, update: Update, start: Value, operands: list[np.ndarray]) -> np.ndarray:
    """The values that one address holds: at first, and after each lane's turn."""
    first, count = operands[0], len(operands[0])
    values = np.concatenate([[start], first])
    if isinstance(update, np.ufunc):
        return update.accumulate(values, dtype=values.dtype)
    if name in ("inc", "dec") and (first == first[0]).all():
        steps = np.arange(count) * (1 if name == "inc" else -1)
        values[1:] = (int(update(start, first[0])) + steps) % (int(first[0]) + 1)
    elif name == "cas":
        done, changes = 0, first != operands[1]
        while True:
            values[done + 1 :] = values[done]
            hits = ((first[done:] == values[done]) & changes[done:]).nonzero()[0]
            if not hits.size:
                break
            done += hits[0] + 1
            values[done] = operands[1][done - 1]
    elif name != "exch":
        for turn in range(count):
            values[turn + 1] = update(values[turn], first[turn])
    return values


def take_turns(
    name: str, update: Update, memory: np.ndarray, index: np.ndarray, operands: list[np.ndarray]
) -> np.ndarray:
    """Update `memory`, and return what each lane found there."""
    found = np.empty(len(index), memory.dtype)
    order = index.argsort(kind="stable")
    ordered = index[order]
    edges = np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]).nonzero()[0]
    starts, ends = edges[:-1], edges[1:]
    crowded = ends - starts >= max(min(CROWD, len(starts)), 2)
    for start, end in zip(starts[crowded], ends[crowded], strict=True):
        lanes, cell = order[start:end], ordered[start]
        values = _scan(name, update, memory[cell], [operand[lanes] for operand in operands])
        found[lanes], memory[cell] = values[:-1], values[-1]
    starts, ends = starts[~crowded], ends[~crowded]
    while starts.size:
        lanes, cells = order[starts], ordered[starts]
        found[lanes] = memory[cells]
        memory[cells] = update(found[lanes], *[operand[lanes] for operand in operands])
        more = starts + 1 < ends
        starts, ends = starts[more] + 1, ends[more]
    return found


@rule("atom red", f"noftz {' '.join(UPDATES)} {SPACES} {SCOPES} {HINTS}")
def atomic(program: Program, instruction: Instruction) -> Action:
    name, kind = instruction.which(*UPDATES), instruction.types[0]
    dtype, update = DTYPES[kind], UPDATES[name]
    if kind.startswith("bf16"):
        raise Unsupported
    if kind == "f16x2":
        update = per_half(update, "f16")
    written: list[Any] = (
        [*instruction.operands] if instruction.name == "atom" else ["_", *instruction.operands]
    )
    result, (base, offset), *rest = written
    readers = [program.reader(operand, dtype) for operand in rest[: 1 + (name == "cas")]]
    site = site_of(instruction, dtype, 1, "atomic")
    pointer, out = program.source(base, I64), program.target(result)
    wanted = result in program.read
    reads = wanted or name != "exch"

    def apply(memory: np.ndarray, index: np.ndarray, operands: list[np.ndarray]) -> Value:
        """Update memory and, if anyone wants it, give what each lane found there."""
        if isinstance(update, np.ufunc) and not wanted:
            return update.at(memory, index, operands[0])
        return take_turns(name, update, memory, index, operands)

    def apply_flushing(memory: np.ndarray, index: np.ndarray, operands: list[np.ndarray]) -> Value:
        """In global memory, a float sum takes subnormal numbers for zeros."""
        before = memory[index]
        memory[index] = flushed = flush(before, kind)
        found = apply(memory, index, [flush(operands[0], kind)])
        memory[index] = flush(memory[index], kind)
        # The sum drops a subnormal number, but it is still what was there.
        return np.where(found == flushed, before, found) if wanted else None

    def step(registers: Registers, group: Group) -> None:
        batch, use = group.batch, "an atomic's result"
        operands = [require(group, instruction, read(registers), use) for read in readers]
        results = None
        for region, offsets, lanes in access.locate(group, site, registers[pointer], offset, True):
            one = MemoryAccess(batch, site, region, offsets, lanes, reads, True, operands)
            batch.observers.before_access(group, one)
            flushes = dtype is F32 and region.space != "shared"
            found = (apply_flushing if flushes else apply)(
                region.data.view(dtype).ravel(),
                one.flat_index(),
                [lanes.pick(operand) for operand in operands],
            )
            if wanted:
                one.found = lanes.place(found)
                results = one.found if results is None else choose(lanes.mask, one.found, results)
            batch.observers.after_access(group, one)
        if wanted:
            registers[out] = cast(results, dtype)

    return step
