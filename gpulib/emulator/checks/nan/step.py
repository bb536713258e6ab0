"""One instruction's view of the tags: its operands' tags, and the making of new ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from gpulib.emulator.access import AccessSite, MemoryAccess, Transfer, find_region
from gpulib.emulator.batch import Batch
from gpulib.emulator.checks.nan import maths
from gpulib.emulator.checks.nan.origins import Operation, Origins, TagOrigin, judge
from gpulib.emulator.checks.nan.tags import (
    MemoryTags,
    Number,
    RegisterTags,
    Tagged,
    numbers_in,
)
from gpulib.emulator.engine.machine import Operand, Span
from gpulib.emulator.group import Group
from gpulib.emulator.memory import ON_CHIP
from gpulib.emulator.naming import name_line
from gpulib.emulator.program import Program, literal
from gpulib.emulator.ptx.lower import words
from gpulib.emulator.ptx.names import demangle
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.undefined import first_guess
from gpulib.emulator.values import DTYPES, F32, F64, I16, Lanes, Value, at, cast

COPIES = ("mov", "selp", "setparam")  # whose constants become values that are followed


@dataclass
class DeviceTags:
    """What outlasts a launch: an infinity in global memory may become a NaN in a later one."""

    origins: Origins = field(default_factory=Origins)
    memory: MemoryTags = field(default_factory=MemoryTags)


@dataclass
class BatchTags:
    registers: RegisterTags = field(default_factory=RegisterTags)
    memory: MemoryTags = field(default_factory=MemoryTags)  # shared and local


@dataclass
class LaunchTags:
    device: DeviceTags
    batches: dict[Batch, BatchTags] = field(default_factory=dict)
    identity: object = field(default_factory=object)
    # A debugger sets this, to have what it gives kept with each origin.
    witness: Callable[[Group, Instruction], Any] | None = None

    def memory_of(self, access: MemoryAccess) -> MemoryTags:
        is_on_chip = access.region.space in ON_CHIP
        return self.batches[access.batch].memory if is_on_chip else self.device.memory


@dataclass
class TaggedStep:
    launch: LaunchTags
    group: Group
    instruction: Instruction
    saved: dict[str, Operand] = field(default_factory=dict)  # sources that it has overwritten

    @property
    def tags(self) -> RegisterTags:
        return self.launch.batches[self.group.batch].registers

    def key(self, register: str) -> object:
        return register_key(self.group.program, self.group.depth, register)

    def read(self, operand: str, dtype: np.dtype) -> Value:
        if operand in self.saved:
            return first_guess(self.group.get(self.saved[operand], dtype))
        return first_guess(self.group.read(operand, dtype))

    def in_registers(self, operands: Iterable[str]) -> list[Tagged]:
        return [self.operand(name) for name in operands if name in self.group.program.slots]

    def operand(self, name: str, dtype: np.dtype | None = None) -> Tagged:
        """`dtype` is that of a constant, if it is not the instruction's last type."""
        if name in self.group.program.slots:
            value = (
                self.group.get(self.saved[name]) if name in self.saved else self.group.value(name)
            )
            return Tagged(value, self.tags.get(self.key(name), {}))
        if name[0] not in "-.0123456789":  # an address, or a special register
            return Tagged(np.int64(0), {})
        kind = self.instruction.types[-1]
        value = literal(name, dtype or DTYPES[kind])
        if self.instruction.name not in COPIES or value.itemsize < 4:
            return Tagged(value, {})
        top, constant = value.itemsize // 2 - 1, Operation("constant", kind, [])
        if np.isinf(cast(value, F32 if value.itemsize == 4 else F64)):
            return Tagged(value, {top: -self.make(self.group.lanes, constant)})
        if maths.is_library_nan(self.group.program, self.instruction, name):
            return Tagged(value, {top: self.make(self.group.lanes, constant)})
        return Tagged(value, {})

    def follow(self, lanes: Lanes, result: Value, operation: Operation) -> Value:
        """The tag of the result of arithmetic: an operand's, or a new one."""
        tags, made_nan, made_infinity = judge(result, operation.operands)
        for sign, condition in ((1, made_nan), (-1, made_infinity)):
            made = lanes.where(condition)
            if made.count:
                tags = np.where(made.mask, sign * self.make(made, operation), tags)
        return tags

    def make(self, lanes: Lanes, operation: Operation) -> Value:
        """Record that this step made NaNs, or infinities, in `lanes`. It gives their tags."""
        group, witness = self.group, self.launch.witness
        if call := maths.call_under_way(group):
            operation = Operation(call.name, operation.result_type, self.arguments_of(call))
        operands = [Number(*map(lanes.pick, operand)) for operand in operation.operands]
        origin = TagOrigin(
            kernel=demangle(group.batch.run.kernel.program.function.name),
            place=name_line(group.batch.run, group.line(self.instruction), None),
            launch=self.launch.identity,
            stack=group.stack(self.instruction),
            lanes=lanes.flat,
            operation=operation._replace(operands=operands),
            witnessed=witness(group, self.instruction) if witness else None,
        )
        return self.launch.device.origins.add(origin, lanes)

    def arguments_of(self, call: maths.MathsCall) -> list[Number]:
        caller = self.group.caller(call.depth)
        numbers: list[Number] = []
        for name, kind, by_reference in call.arguments:
            value = caller.value(name)
            tags = self.tags.get(register_key(caller.program, call.depth, name), {})
            operand = self.half_at(value) if by_reference else Tagged(value, tags)
            numbers += numbers_in(operand, kind).values()
        return numbers

    def half_at(self, pointer: Value) -> Tagged:
        """What memory holds. No observer hears of this look."""
        group, pointer = self.group, first_guess(pointer)
        region, base = find_region(group.batch, at(pointer, group.lanes.first))
        if region is None:
            return Tagged(np.int16(0), {})
        transfer = Transfer(AccessSite(self.instruction, "", I16), True, False, [])
        access = MemoryAccess(group, transfer, Span.of(region))
        access.offsets, access.lanes = np.clip(pointer - base, 0, region.size - 2), group.lanes
        return Tagged(access.peek()[0], self.launch.memory_of(access).load(access, 0))


def register_key(program: Program, depth: int, register: str) -> tuple[int, str | int]:
    """A parameter goes by its position, since a call through a pointer cannot know its name."""
    return depth, _parameter_positions(program).get(register, register)


@lru_cache(64)
def _parameter_positions(program: Program) -> dict[str, int]:
    parameters = program.function.parameters
    names = [word for variable in parameters for word in words(variable.name, variable)]
    return {name: position for position, name in enumerate(names)}
