"""Notices, in machine code, an instruction that makes a NaN or an infinity. Few ever do."""

from functools import reduce
from operator import or_

import numpy as np

from gpulib.emulator.checks.nan.rules import ARITHMETIC, converts_fp8, is_floating
from gpulib.emulator.checks.nan.tags import Tagged, numbers_in
from gpulib.emulator.code import Code, Python
from gpulib.emulator.engine.machine import Operand
from gpulib.emulator.instructions.rounding import FORMATS
from gpulib.emulator.ptx.lower import listed
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import DTYPES, Value


def add_alarm(
    code: Code, instruction: Instruction, saved: dict[str, Operand], wake: Python
) -> None:
    """`saved` has the sources that the instruction has overwritten."""
    is_product = instruction.name == "mma" or instruction.has("mma")
    if not ((is_product or instruction.name in ARITHMETIC) and is_floating(instruction)):
        return
    if converts_fp8(instruction):
        return
    result_type, source_type = instruction.types[0], instruction.types[-1]
    if is_product and result_type == "f16":
        result_type = "f16x2"
    names = listed(instruction.operands[0])
    results = [code.source(name, DTYPES[result_type]) for name in names if name != "_"]
    # Where a register holds two numbers, or for a product, any that is not finite will do.
    is_simple = not is_product and source_type in FORMATS and not result_type.endswith("x2")
    sources = [
        saved.get(name) or code.source(name, DTYPES[source_type])
        for name in (instruction.operands[1:] if is_simple else ())
    ]

    def makes_one(*values: Value) -> Value:
        def any_is(test: np.ufunc, registers: tuple[Value, ...], kind: str) -> Value:
            numbers = (
                one for value in registers for one in numbers_in(Tagged(value, {}), kind).values()
            )
            return reduce(or_, (test(number.value) for number in numbers), np.False_)

        made, given = values[: len(results)], values[len(results) :]
        is_nan = any_is(np.isnan, made, result_type) & ~any_is(np.isnan, given, source_type)
        return is_nan | any_is(np.isinf, made, result_type) & ~any_is(np.isinf, given, source_type)

    typed = [(one, DTYPES[result_type]) for one in results]
    code.python_if(makes_one, wake, *typed, *((one, DTYPES[source_type]) for one in sources))


def add_atomic_alarm(code: Code, instruction: Instruction, wake: Python) -> None:
    """Before a sum. A term of less than half the largest number's last bit cannot overflow it."""
    kind = instruction.types[0]
    precision, _, largest = FORMATS[kind.removesuffix("x2")]

    def is_large(term: Value) -> Value:
        numbers = numbers_in(Tagged(term, {}), kind).values()
        return reduce(or_, (abs(one.value) >= largest / 2 ** (precision + 1) for one in numbers))

    term = instruction.operands[1 if instruction.name == "red" else 2]
    code.python_if(is_large, wake, (code.source(term, DTYPES[kind]), DTYPES[kind]))
