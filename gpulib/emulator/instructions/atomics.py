"""Atomics. The lanes that meet at one address take their turns in order, as one scan."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gpulib.emulator import access
from gpulib.emulator.checks.undefined import require
from gpulib.emulator.instructions.floating import per_half
from gpulib.emulator.instructions.moves import HINTS, SCOPES, SPACES, space_of
from gpulib.emulator.instructions.rounding import flush
from gpulib.emulator.instructions.warp import REDUCTIONS
from gpulib.emulator.program import Program, Registers, Step, Unsupported, rule
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import DTYPES, F32, I64, Value, cast

if TYPE_CHECKING:
    from gpulib.emulator.batch import Group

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


def _take_turns(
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
def atomic(program: Program, item: Instruction) -> Step:
    name, kind = item.which(*UPDATES), item.types[0]
    dtype, update = DTYPES[kind], UPDATES[name]
    if kind.startswith("bf16"):
        raise Unsupported
    if kind == "f16x2":
        update = per_half(update, "f16")
    written: list[Any] = [*item.operands] if item.name == "atom" else ["_", *item.operands]
    result, (base, offset), *rest = written
    readers = [program.reader(operand, dtype) for operand in rest[: 1 + (name == "cas")]]
    site = access.Site(item, space_of(item), dtype, 1, "atomic")
    pointer, out = program.source(base, I64), program.target(result)
    wanted = result in program.read
    releases = name in ("exch", "cas") or bool(item.which("release", "acq_rel"))

    def step(registers: Registers, group: Group) -> None:
        batch, use = group.batch, "an atomic's result"
        operands = [require(group, item, read(registers), use) for read in readers]
        if releases:
            batch.order.happen("release", group.lanes)
        results: list[Any] = []
        for region, offsets, lanes in access.locate(group, site, registers[pointer], offset, True):
            if region.history is not None:
                region.history.note(group, site, True, offsets, lanes)
            table = region.data.view(dtype)
            index = lanes.pick(access.flat_index(batch, region, table, offsets // dtype.itemsize))
            if region.written is not None:
                if name != "exch" or wanted:
                    (old,) = access.read(group, site, region, offsets, lanes)
                    require(group.part(lanes), item, old, use)
                else:
                    region.shadow(len(table)).reshape(-1, dtype.itemsize)[index] = 255
            memory, picked = table.ravel(), [lanes.pick(operand) for operand in operands]
            flushes = dtype is F32 and region.space != "shared"
            if flushes:
                before = memory[index]
                picked, memory[index] = [flush(picked[0], kind)], flush(before, kind)
            if wanted or not isinstance(update, np.ufunc):
                found = _take_turns(name, update, memory, index, picked)
                if flushes:  # the sum drops a subnormal number, but it is still what was there
                    found = np.where(found == flush(before, kind), before, found)
                found = lanes.place(found)
                results.append(np.where(lanes.mask, found, results[-1]) if results else found)
            else:
                update.at(memory, index, picked[0])
            if flushes:
                memory[index] = flush(memory[index], kind)
        if wanted:
            registers[out] = cast(results[-1], dtype)
            batch.order.happen("acquire", group.lanes)

    return step
