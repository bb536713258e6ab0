"""Follows the source variables of some blocks' threads through a run."""

from __future__ import annotations

from collections.abc import Collection
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.batch import Batch
from gpulib.emulator.debugger.decoding import Bits, PointerNames, decode_bits
from gpulib.emulator.debugger.hooks import Assignment, Hook, View, hooks_of
from gpulib.emulator.group import Group
from gpulib.emulator.memory import Region
from gpulib.emulator.observer import Observer
from gpulib.emulator.program import Program
from gpulib.emulator.ptx.debug import Place, SourceVariable
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.undefined import doubtful, first_guess
from gpulib.emulator.values import U64, Lane, Value, choose, compact, unsigned

MAX_BYTES = 256  # of one variable; the rest of a longer array is not followed


class VariableValues(NamedTuple):
    """The variables at one moment, for every followed lane. It shares what did not change."""

    variables: tuple[SourceVariable, ...]
    contents: list[Bits | None]

    def of_lane(self, lane: Lane, pointers: PointerNames) -> dict[str, Any]:
        """The variables that have a value. An inner one hides an outer one of its name."""
        found = {}
        for variable, bits in zip(self.variables, self.contents, strict=True):
            found[variable.name] = bits and decode_bits(bits, lane, variable.type, pointers)
        return {name: value for name, value in found.items() if value is not None}


class Followed:
    """The state of one batch. Its arrays have a row for each followed block only."""

    def __init__(self, batch: Batch, rows: np.ndarray) -> None:
        self.batch, self.rows = batch, rows
        self.is_whole = len(rows) == batch.shape[0]
        # Each is keyed by the depth of its call too.
        self.registers: dict[tuple[int, str], Bits] = {}
        self.variables: dict[tuple[int, SourceVariable], Bits] = {}
        self.stores: dict[Region, int] = {}  # how many each piece of local memory has had
        self.copied_at: dict[tuple[int, SourceVariable], int] = {}

    def select(self, value: Value) -> Value:
        if self.is_whole or not value.ndim or value.shape[0] == 1:
            return value
        return value[self.rows]

    def carry_out(self, hook: Hook, group: Group, mask: Value) -> None:
        depth = group.depth
        for name in hook.keep:
            value = group.value(name)
            known = np.True_ if value.ndim < 3 else self.select(~doubtful(value))
            bits = Bits(compact(self.select(first_guess(value)), mask), known)
            self.registers[depth, name] = _merged(mask, bits, self.registers.get((depth, name)))
        for variable in hook.forget:
            old = self.variables.get((depth, variable))
            if old and not variable.places[0].symbol:
                self.variables[depth, variable] = Bits(old.value, old.known & ~mask)
        for assignment in hook.assign:
            self.assign(assignment, depth, mask)

    def assign(self, assignment: Assignment, depth: int, mask: Value) -> None:
        variable, place = assignment
        bits = self.registers.get((depth, place.register)) or _constant(place)
        self.variables[depth, variable] = _merged(mask, bits, self.variables.get((depth, variable)))

    def snapshot(self, view: View, program: Program, depth: int) -> VariableValues:
        contents = []
        for variable in view.variables:
            place = variable.places[0]
            if place.symbol and not place.start:
                contents.append(self.from_memory(variable, program, depth))
            elif place.constant is not None and not place.start:
                contents.append(self.variables.setdefault((depth, variable), _constant(place)))
            else:
                contents.append(self.variables.get((depth, variable)))
        return VariableValues(view.variables, contents)

    def from_memory(self, variable: SourceVariable, program: Program, depth: int) -> Bits | None:
        """A copy of a variable in local memory: the last one, if it has not changed since."""
        place, key = variable.places[0], (depth, variable)
        # The emulator may have given it a region of its own, apart from the function's other ones.
        apart = program.body.variables.get(f"{place.symbol}#{place.offset}")
        start = 0 if apart else place.offset
        region = self.batch.region_of(apart or program.body.variables.get(place.symbol), depth)
        if region is None:  # a parameter, which `hooks.py` follows in its register
            return self.variables.get(key)
        if region not in self.stores:
            return None
        old = self.variables.get(key)
        if self.copied_at.get(key) == self.stores[region]:
            return old
        self.copied_at[key] = self.stores[region]
        span = slice(start, start + min(variable.type.size, MAX_BYTES))
        data = self.bytes_of(region.data[:, span])
        known = np.True_ if region.written is None else self.bytes_of(region.written[:, span])
        if not (old and np.array_equal(old.value, data) and np.array_equal(old.known, known)):
            self.variables[key] = Bits(data.copy(), known.copy())
        return self.variables[key]

    def bytes_of(self, table: np.ndarray) -> np.ndarray:
        """A table with a row for each lane, as [block, thread, byte]."""
        return self.select(table[: prod(self.batch.shape)].reshape(*self.batch.shape, -1))


def _constant(place: Place) -> Bits:
    """A place that is no constant either is one that cannot be followed."""
    return Bits(np.uint64((place.constant or 0) % 2**64), np.bool_(place.constant is not None))


def _merged(mask: Value, new: Bits, old: Bits | None) -> Bits:
    if not mask.ndim:
        return new
    if old is None or old.value is new.value:
        return Bits(new.value, np.where(mask, new.known, old.known if old else False))
    if new.value.itemsize != old.value.itemsize:
        new, old = (bits._replace(value=unsigned(bits.value).astype(U64)) for bits in (new, old))
    known = new.known if new.known is old.known else np.where(mask, new.known, old.known)
    return Bits(choose(mask, new.value, old.value), known)


class VariableFollower(Observer):
    """`blocks` are the numbers of those to follow. A subclass takes snapshots."""

    def __init__(self, blocks: Collection[int]) -> None:
        self.blocks = blocks
        self.followed: dict[Batch, Followed] = {}
        self.pointers = PointerNames()

    def line_ended(self, group: Group, followed: Followed, mask: Value, view: View) -> None:
        """The lanes in `mask` have run some instructions of one line. More of it may follow."""

    def start_batch(self, batch: Batch) -> None:
        rows = np.isin(batch.blocks, list(self.blocks)).nonzero()[0]
        if rows.size:
            self.followed[batch] = Followed(batch, rows)

    def end_batch(self, batch: Batch) -> None:
        if self.followed.pop(batch, None):
            self.pointers.learn(batch)

    def finish(self) -> None:
        """Call once the run is over, however it ended."""
        for batch in list(self.followed):
            self.end_batch(batch)

    @classmethod
    def watches(cls, program: Program, instruction: Instruction) -> bool:
        hooks = hooks_of(program)
        return instruction in hooks.before or instruction in hooks.after

    def before_step(self, group: Group, instruction: Instruction) -> None:
        if hook := hooks_of(group.program).before.get(instruction):
            self.carry_out(hook, group)

    def after_step(self, group: Group, instruction: Instruction) -> None:
        if hook := hooks_of(group.program).after.get(instruction):
            self.carry_out(hook, group)

    def carry_out(self, hook: Hook, group: Group) -> None:
        followed = self.followed.get(group.batch)
        if followed is None:
            return
        mask = followed.select(group.lanes.mask)
        if followed.is_whole or mask.any():
            followed.carry_out(hook, group, mask)
            for view in hook.ends:
                self.line_ended(group, followed, mask, view)

    def after_access(self, group: Group, access: MemoryAccess) -> None:
        followed = self.followed.get(group.batch)
        if followed and access.writes and access.region.space == "local":
            followed.stores[access.region] = followed.stores.get(access.region, 0) + 1
