"""An integer division by zero, once its result is used.

PTX leaves that result open, and hardware raises no error. Compilers divide early, ahead of the test
that guards the division, so making the result is no fault. It becomes an undefined value (see
`../undefined.py`), and its use is the fault.
"""

from __future__ import annotations

from dataclasses import dataclass

from gpulib.emulator import undefined
from gpulib.emulator.batch import Batch
from gpulib.emulator.code import Code
from gpulib.emulator.group import Group
from gpulib.emulator.observer import Check, check
from gpulib.emulator.program import Program
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import DTYPES, Lane, Lanes, Value, at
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


def _may_divide_by_zero(instruction: Instruction) -> bool:
    if instruction.name not in SIGNS or instruction.types[0][0] not in "su":
        return False
    divisor = instruction.operands[2]
    return divisor == "0" or not divisor.lstrip("-").isdigit()


def _makes_remainder(program: Program, instruction: Instruction) -> bool:
    """Given `a / b`, a compiler makes `a % b` as `a - a / b * b`. Times 0, the guesses agree."""
    if instruction.name != "mul" or not instruction.has("lo"):
        return False
    _, quotient, divisor = instruction.operands
    return any(
        writer.name == "div" and writer.operands[2] == divisor and _may_divide_by_zero(writer)
        for writer in program.writers.get(quotient, [])
    )


@check
class DivisionByZero(Check):
    """It sleeps, but from just before such an instruction until just after it."""

    kinds = ("division_by_zero",)
    starts_awake = False
    lanes: Lanes  # whose result is about to be undefined
    origin: ZeroDivisor | None

    @classmethod
    def steps_before(cls, code: Code, instruction: Instruction) -> None:
        def look(group: Group) -> None:
            group.batch.observers.of(cls)[0].look(group, instruction)

        if _may_divide_by_zero(instruction):
            dtype = DTYPES[instruction.types[0]]
            divisor = code.source(instruction.operands[2], dtype)
            code.python_if(lambda value: value == 0, look, (divisor, dtype))
        elif _makes_remainder(code.program, instruction):
            code.if_undefined(look, code.register(code.program, instruction.operands[1]))

    @classmethod
    def watches(cls, program: Program, instruction: Instruction) -> bool:
        return _may_divide_by_zero(instruction) or _makes_remainder(program, instruction)

    def look(self, group: Group, instruction: Instruction) -> None:
        dtype = DTYPES[instruction.types[0]]
        left, right = (group.read(name, dtype) for name in instruction.operands[1:])
        if instruction.name == "mul":
            self.lanes, self.origin = group.lanes.where(undefined.doubtful(left)), None
        else:  # a divisor that is itself undefined has an earlier origin
            is_zero = (undefined.first_guess(right) == 0) & ~undefined.doubtful(right)
            self.lanes, stack = group.lanes.where(is_zero), group.stack(instruction)
            dividends, sign = undefined.first_guess(left), SIGNS[instruction.name]
            self.origin = ZeroDivisor(self.lanes, stack, dividends=dividends, sign=sign)
        self.run.set_awake(self, self.lanes.count > 0)

    def after_step(self, group: Group, instruction: Instruction) -> None:
        self.run.set_awake(self, False)
        guesses = undefined.arbitrary(DTYPES[instruction.types[0]])
        # Hardware sets every bit. That comes first, since an allowed run goes on with it.
        group.part(self.lanes).write(instruction.operands[0], ~guesses if self.origin else guesses)
        if self.origin:
            group.batch.observers.undefined_made(group, instruction, self.origin)
