"""The threads of a batch that are at the same place in the code, with their registers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpulib.emulator.ptx.flow import BasicBlock
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import Lane, Lanes, Value, cast, choose
from gpulib.faults import DeviceError, Line

if TYPE_CHECKING:
    from gpulib.emulator.batch import Batch
    from gpulib.emulator.program import Program, Registers

CodePosition = tuple[int, ...]  # the rank of each caller's basic block, and then of the group's own
Stack = tuple[Line, ...]  # the calls under way, outermost first, and then the line itself


class Frame(NamedTuple):
    """A caller, waiting in the call that ends `block`."""

    program: Program
    block: BasicBlock
    registers: Registers


@dataclass(slots=True, eq=False)
class Group:
    batch: Batch
    lanes: Lanes
    program: Program
    block: BasicBlock
    registers: Registers  # each has a value for every lane of the batch; only `lanes` count
    callers: tuple[Frame, ...] = ()

    @property
    def position(self) -> CodePosition:
        if not self.callers:
            return (self.block.rank,)
        return (*(frame.block.rank for frame in self.callers), self.block.rank)

    def part(self, lanes: Lanes) -> Group:
        registers = self.registers.copy()
        return Group(self.batch, lanes, self.program, self.block, registers, self.callers)

    def absorb(self, other: Group) -> None:
        """Take in a group that has come to the same position."""
        mask = other.lanes.mask
        self.registers = _merged(mask, other.registers, self.registers, self.block)
        if self.callers is not other.callers:
            self.callers = tuple(
                mine._replace(
                    registers=_merged(
                        mask, theirs.registers, mine.registers, mine.block.successors[0]
                    )
                )
                for mine, theirs in zip(self.callers, other.callers, strict=True)
            )
        self.lanes |= other.lanes

    def read(self, operand: str, dtype: np.dtype) -> Value:
        """For observers: a register, or a number or a symbol that the instruction names."""
        return self.program.reader(operand, dtype)(self.registers)

    def write(self, register: str, value: Value) -> None:
        """For observers: replace a result."""
        slot = self.program.target(register)
        self.registers[slot] = cast(value, self.registers[slot].dtype)

    def line(self, instruction: Instruction) -> Line | None:
        """The innermost line of the user's own that led to an instruction."""
        if instruction.line:
            return instruction.line
        calls = (frame.block.code[-1].line for frame in reversed(self.callers))
        return next(filter(None, calls), None)

    def stack(self, instruction: Instruction) -> Stack:
        """The user's lines that led to an instruction, through real calls and inlined ones."""
        lines: list[Line] = []
        for one in (*(frame.block.code[-1] for frame in self.callers), instruction):
            inlined = one.location.stack() if one.location else []
            if one.line and inlined[-1:] != [one.line]:
                inlined = [one.line]
            lines += inlined
        return tuple(lines)

    def fault(
        self,
        kind: str,
        message: str,
        instruction: Instruction,
        lane: Lane | None = None,
        **fields: Any,
    ) -> DeviceError:
        """A fault that no thread can run past, for the caller to raise."""
        stack = self.stack(instruction)
        return DeviceError(
            self.batch.fault(kind, message, stack, lane or self.lanes.first, **fields)
        )

    def report(
        self,
        kind: str,
        message: str,
        instruction: Instruction,
        lane: Lane | None = None,
        **fields: Any,
    ) -> None:
        """Raise a fault or, if the user allows its kind, warn of it and return."""
        self.batch.run.report(self.fault(kind, message, instruction, lane, **fields).fault)


def _merged(mask: Value, inside: Registers, outside: Registers, block: BasicBlock) -> Registers:
    """The registers that are live at `block`, from `inside` in the lanes of the mask."""
    merged = outside.copy()
    for slot in block.live_slots:
        theirs, mine = inside[slot], outside[slot]
        if theirs is mine or theirs is None:
            continue
        if mine is None:
            merged[slot] = theirs
        elif theirs.itemsize == mine.itemsize:
            merged[slot] = choose(mask, theirs, mine)
    return merged
