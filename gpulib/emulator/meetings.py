"""Lets waiting threads go on where machine code cannot.

It sees only the threads that wait at one instruction. But those at different instructions of one
family meet too, as at a `__syncwarp()` in each arm of a branch. And after a deadlock that the user
allows, threads go on without having met.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

from gpulib.emulator.batch import Batch
from gpulib.emulator.code import Collective
from gpulib.emulator.engine.control import DEPTH_SHIFT, Queued, Status
from gpulib.emulator.engine.machine import Operand, Step
from gpulib.emulator.group import Group
from gpulib.emulator.values import BOOL, choose


@dataclass
class _Entry:
    """Some threads of the queue, and the step that they are to go on at."""

    group: Group
    step: int
    waits: bool

    @property
    def collective(self) -> Collective:
        return self.group.batch.run.code.collectives[self.group.block]


def wake(batch: Batch) -> None:
    """No thread is ready. Make some ready, or raise the fault that says why none can be."""
    m = batch.machine
    entries = [
        _Entry(batch.group_of(one), one.step, one.status == Status.WAITING)
        for one in batch.entries()
    ]
    families: dict[object, list[_Entry]] = {}
    for entry in entries:
        if entry.waits:
            families.setdefault(entry.collective.family, []).append(entry)
    released = [entry for family in families.values() if len(family) > 1 for entry in _meet(family)]
    is_stuck = not (released or m.progress)
    if is_stuck:
        batch.observers.stuck(batch)
        _force(entries)
    m.progress = is_stuck or bool(released)
    _requeue(batch, [*entries, *released])


def _meet(family: list[_Entry]) -> list[_Entry]:
    """Carry out a collective for the lanes that lack nobody, and take them out of `family`."""
    collective, code = family[0].collective, family[0].group.batch.run.code
    party = family[0].group.part(reduce(or_, (entry.group.lanes for entry in family)))
    values = [family[0].group.get(source) for source in collective.sources]
    for entry in family[1:]:
        theirs = map(entry.group.get, entry.collective.sources)
        pairs = zip(theirs, values, strict=True)
        values = [choose(entry.group.lanes.mask, their, other) for their, other in pairs]

    def with_copies(key: str, emit: Callable[[list[Operand]], Any]) -> Any:
        """The instructions have different operands, so side code works on copies of them."""

        def emit_all() -> tuple[list[Operand], Any]:
            copies = [code.temporary(source.size) for source in collective.sources]
            return copies, emit(copies)

        for copy, value in zip(party.prepare(key, emit_all)[0], values, strict=True):
            party.put(copy, value)
        return party.call(key, emit_all)[1]

    def complete(sources: list[Operand]) -> Operand:
        collective.complete(result := code.temporary(1), sources)
        return result

    def perform(sources: list[Operand]) -> list[Operand]:
        results = [code.temporary(result.size) for result in collective.results]
        collective.perform(results, sources)
        return results

    party = party.part(party.lanes.where(party.plain(with_copies("complete", complete), BOOL)))
    if not party.lanes.count:
        return []
    results, released = [party.get(one) for one in with_copies("perform", perform)], []
    for entry in family:
        group = entry.group.part(entry.group.lanes.where(party.lanes.mask))
        entry.group = entry.group.part(entry.group.lanes.where(~party.lanes.mask))
        for register, value in zip(entry.collective.results, results, strict=True):
            group.put(register, value)
        released.append(_Entry(group, entry.collective.done.address, False))
    return released


def _force(entries: list[_Entry]) -> None:
    """Go on after a deadlock that is allowed: part of a warp first, or else every barrier."""
    entries = sorted(entries, key=lambda entry: entry.group.position)
    in_warp = [entry for entry in entries if not entry.collective.block_wide]
    if not in_warp:
        everyone = entries[0].group.part(reduce(or_, (entry.group.lanes for entry in entries)))
        code, instruction = everyone.batch.run.code, everyone.place.instruction
        everyone.call("forced", lambda: code.hook("steps_at_barrier", instruction))
    for entry in in_warp[:1] or entries:
        entry.step = entry.collective.met.address


def _requeue(batch: Batch, entries: list[_Entry]) -> None:
    m = batch.machine
    for old in batch.entries():
        batch.masks_in(old)[:] = 0
    entries = [entry for entry in entries if entry.group.lanes.count]
    for number, entry in enumerate(entries):
        new, depth = Queued.within(m.array("queue"), number), entry.group.depth
        new.step, new.depth, new.status = entry.step, depth, Status.WOKEN
        new.priority = Step.from_address(entry.step).rank - (depth << DEPTH_SHIFT)
        batch.masks_in(new)[: m.warps] = m.masks_of(entry.group.lanes)
    m.queued = len(entries)
