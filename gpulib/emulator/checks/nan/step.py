"""One instruction's view of the marks: its operands' marks, and the making of new ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from gpulib.emulator.access import ON_CHIP, AccessSite, MemoryAccess, locate
from gpulib.emulator.batch import Batch
from gpulib.emulator.checks.nan import maths
from gpulib.emulator.checks.nan.marks import (
    NO_MARK,
    Marked,
    MemoryMarks,
    Number,
    RegisterMarks,
    numbers_in,
)
from gpulib.emulator.checks.nan.origins import Operation, Origin, Origins, judge
from gpulib.emulator.group import Group
from gpulib.emulator.naming import name_line
from gpulib.emulator.program import Program, Registers, literal
from gpulib.emulator.ptx.lower import words
from gpulib.emulator.ptx.names import demangle
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.undefined import first_guess
from gpulib.emulator.values import DTYPES, F32, F64, I16, Lanes, Value, cast

COPIES = ("mov", "selp", "setparam")  # whose constants become values that are followed


@dataclass
class DeviceMarks:
    """What outlasts a launch: an infinity in global memory may become a NaN in a later one."""

    origins: Origins = field(default_factory=Origins)
    memory: MemoryMarks = field(default_factory=MemoryMarks)


@dataclass
class BatchMarks:
    registers: RegisterMarks = field(default_factory=RegisterMarks)
    memory: MemoryMarks = field(default_factory=MemoryMarks)  # shared and local


@dataclass
class LaunchMarks:
    device: DeviceMarks
    batches: dict[Batch, BatchMarks] = field(default_factory=dict)
    identity: object = field(default_factory=object)
    # A debugger sets this, to have what it gives kept with each origin.
    witness: Callable[[Group, Instruction], Any] | None = None

    def memory_of(self, access: MemoryAccess) -> MemoryMarks:
        is_on_chip = access.region.space in ON_CHIP
        return self.batches[access.batch].memory if is_on_chip else self.device.memory


@dataclass
class Step:
    launch: LaunchMarks
    group: Group
    instruction: Instruction
    registers: Registers  # as they were before the instruction

    @property
    def marks(self) -> RegisterMarks:
        return self.launch.batches[self.group.batch].registers

    def key(self, register: str) -> object:
        return register_key(self.group.program, len(self.group.callers), register)

    def read(self, operand: str, dtype: np.dtype) -> Value:
        return first_guess(self.group.program.reader(operand, dtype)(self.registers))

    def in_registers(self, operands: Iterable[str]) -> list[Marked]:
        return [self.operand(name) for name in operands if name in self.group.program.slots]

    def operand(self, name: str, dtype: np.dtype | None = None) -> Marked:
        """`dtype` is that of a constant, if it is not the instruction's last type."""
        slots = self.group.program.slots
        if name in slots:
            return Marked(self.registers[slots[name]], self.marks.get(self.key(name), {}))
        if name[0] not in "-.0123456789":  # an address, or a special register
            return Marked(np.int64(0), {})
        kind = self.instruction.types[-1]
        value = literal(name, dtype or DTYPES[kind])
        if self.instruction.name not in COPIES or value.itemsize < 4:
            return Marked(value, {})
        top, constant = value.itemsize // 2 - 1, Operation("constant", kind, [])
        if np.isinf(cast(value, F32 if value.itemsize == 4 else F64)):
            return Marked(value, {top: -self.make(self.group.lanes, constant)})
        if maths.is_library_nan(self.group.program, self.instruction, name):
            return Marked(value, {top: self.make(self.group.lanes, constant)})
        return Marked(value, {})

    def follow(self, lanes: Lanes, result: Value, operation: Operation) -> Value:
        """The mark of the result of arithmetic: an operand's, or a new one."""
        marks, made_nan, made_infinity = judge(result, operation.operands)
        for sign, condition in ((1, made_nan), (-1, made_infinity)):
            made = lanes.where(condition)
            if made.count:
                marks = np.where(made.mask, sign * self.make(made, operation), marks)
        return marks

    def make(self, lanes: Lanes, operation: Operation) -> Value:
        """Record that this step made NaNs, or infinities, in `lanes`. It gives their marks."""
        group, witness = self.group, self.launch.witness
        if call := maths.call_under_way(group):
            operation = Operation(call.name, operation.result_type, self.arguments_of(call))
        operands = [Number(*map(lanes.pick, operand)) for operand in operation.operands]
        origin = Origin(
            kernel=demangle(group.batch.run.kernel.program.function.name),
            place=name_line(group.batch.run, group.line(self.instruction), None),
            launch=self.launch.identity,
            stack=group.stack(self.instruction),
            lanes=lanes.flat,
            operation=operation._replace(operands=operands),
            witnessed=witness(group, self.instruction) if witness else None,
        )
        return self.launch.device.origins.add(origin, lanes)

    def arguments_of(self, call: maths.Call) -> list[Number]:
        caller = self.group.callers[call.depth]
        numbers: list[Number] = []
        for name, kind, by_reference in call.arguments:
            value = caller.registers[caller.program.slots[name]]
            marks = self.marks.get(register_key(caller.program, call.depth, name), {})
            operand = self.half_at(value) if by_reference else Marked(value, marks)
            numbers += numbers_in(operand, kind).values()
        return numbers

    def half_at(self, pointer: Value) -> Marked:
        """What memory holds. No observer hears of this look."""
        site = AccessSite(self.instruction, "", I16)
        value: Value = np.int16(0)
        mark: Value = NO_MARK
        for region, offsets, lanes in locate(self.group, site, pointer, 0, False):
            access = MemoryAccess(self.group.batch, site, region, offsets, lanes, True, False, [])
            marks = self.launch.memory_of(access).load(access, 0)
            value = np.where(lanes.mask, access.peek()[0], value)
            mark = np.where(lanes.mask, marks.get(0, NO_MARK), mark)
        return Marked(value, {0: mark})


def register_key(program: Program, depth: int, register: str) -> tuple[int, str | int]:
    """A parameter goes by its position, since a call through a pointer cannot know its name."""
    return depth, _parameter_positions(program).get(register, register)


@lru_cache(64)
def _parameter_positions(program: Program) -> dict[str, int]:
    parameters = program.function.parameters
    names = [word for variable in parameters for word in words(variable.name, variable)]
    return {name: position for position, name in enumerate(names)}
