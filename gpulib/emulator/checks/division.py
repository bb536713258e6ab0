"""An integer division by zero, once its result is used.

PTX leaves that result open, and hardware raises no error. Compilers divide early, ahead of the test
that guards the division, so making the result is no fault. It becomes an undefined value (see
`../undefined.py`), and its use is the fault.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpulib.emulator import undefined
from gpulib.emulator.batch import Batch
from gpulib.emulator.group import Group
from gpulib.emulator.observer import Check, check
from gpulib.emulator.program import Program
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import DTYPES, Lane, Value, at, choose
from gpulib.faults import Fault, Line

SIGNS = {"div": "/", "rem": "%"}


@dataclass(eq=False, kw_only=True)
class ZeroDivisor(undefined.Origin):
    dividends: Value
    sign: str

    def fault(self, batch: Batch, lane: Lane, effect: str, other_line: Line | None) -> Fault:
        division = f"{at(self.dividends, lane)} {self.sign} 0"
        message = f"the integer division `{division}` has no defined result, and {effect}"
        return batch.fault("division_by_zero", message, self.stack, lane, other_line=other_line)


@check
class DivisionByZero(Check):
    kinds = ("division_by_zero",)
    found: ZeroDivisor | None = None  # in the step that is under way

    @classmethod
    def watches(cls, program: Program, instruction: Instruction) -> bool:
        if instruction.name not in SIGNS or instruction.types[0][0] not in "su":
            return False
        divisor = instruction.operands[2]
        return divisor == "0" or not divisor.lstrip("-").isdigit()

    def before_step(self, group: Group, instruction: Instruction) -> None:
        _, dividend, divisor = instruction.operands
        dtype = DTYPES[instruction.types[0]]
        divisors = group.read(divisor, dtype)
        if divisors.all():
            return
        # A divisor that is itself undefined has an earlier origin.
        is_zero = (undefined.first_guess(divisors) == 0) & ~undefined.doubtful(divisors)
        lanes = group.lanes.where(is_zero)
        if lanes.count:
            dividends = undefined.first_guess(group.read(dividend, dtype))
            sign = SIGNS[instruction.name]
            self.found = ZeroDivisor(
                lanes, group.stack(instruction), dividends=dividends, sign=sign
            )

    def after_step(self, group: Group, instruction: Instruction) -> None:
        origin, self.found = self.found, None
        if origin is None:
            return
        result, dtype = instruction.operands[0], DTYPES[instruction.types[0]]
        # Hardware sets every bit. That comes first, since an allowed run goes on with it.
        guesses = np.invert(undefined.arbitrary(dtype))
        group.write(result, choose(origin.lanes.mask, guesses, group.read(result, dtype)))
        group.batch.observers.undefined_made(group, instruction, origin)


@check
class RemainderFromQuotient(Check):
    """Given `a / b`, a compiler makes `a % b` as `a - a / b * b`. Times 0, the guesses agree."""

    doubtful: Value = np.False_  # in the step that is under way

    @classmethod
    def watches(cls, program: Program, instruction: Instruction) -> bool:
        if instruction.name != "mul" or not instruction.has("lo"):
            return False
        _, quotient, divisor = instruction.operands
        return any(
            writer.name == "div"
            and writer.operands[2] == divisor
            and DivisionByZero.watches(program, writer)
            for writer in program.writers.get(quotient, [])
        )

    def before_step(self, group: Group, instruction: Instruction) -> None:
        dtype = DTYPES[instruction.types[0]]
        self.doubtful = undefined.doubtful(group.read(instruction.operands[1], dtype))

    def after_step(self, group: Group, instruction: Instruction) -> None:
        if self.doubtful.any():
            result, dtype = instruction.operands[0], DTYPES[instruction.types[0]]
            guesses = undefined.arbitrary(dtype)
            group.write(result, choose(self.doubtful, guesses, group.read(result, dtype)))
