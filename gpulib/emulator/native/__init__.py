"""Turns Python functions into machine code, by running them once on stand-ins for their values.

    def total(numbers, length):                 both are `Traced`: 64-bit integers, as addresses are
        result = Variable(0)
        for i in count(length):                 a loop in the machine code; its body runs once here
            with when(numbers[i] > 0):          likewise a branch
                result.set(result + numbers[i])
        return result

Python's own `if` and `for` are decided while the code is written, and leave no trace in it.

    ir.py        traced values, as LLVM IR
    numbers.py   NumPy's functions and operators on them
    memory.py    loads, stores and records
    control.py   branches and loops
    jit.py       compiles, caches and loads

Nothing here knows of PTX, and nothing here checks an address.
"""

from gpulib.emulator.native.control import (
    Gap,
    Target,
    Variable,
    bits,
    break_if,
    count,
    forever,
    give,
    skip_if,
    when,
)
from gpulib.emulator.native.ir import Traced, traced
from gpulib.emulator.native.jit import call, callable_from_python, compile_function, routine
from gpulib.emulator.native.memory import Record, fill, load, load_where, record, store, store_where
from gpulib.emulator.native.numbers import (
    as_bits,
    as_flags,
    extremes,
    fma,
    highest_bit,
    lowest_bit,
    quotient,
    reverse_bits,
    take,
    take_by_halves,
)

__all__ = [
    "Gap",
    "Record",
    "Target",
    "Traced",
    "Variable",
    "as_bits",
    "as_flags",
    "bits",
    "break_if",
    "call",
    "callable_from_python",
    "compile_function",
    "count",
    "extremes",
    "fill",
    "fma",
    "forever",
    "give",
    "highest_bit",
    "load",
    "load_where",
    "lowest_bit",
    "quotient",
    "record",
    "reverse_bits",
    "routine",
    "skip_if",
    "store",
    "store_where",
    "take",
    "take_by_halves",
    "traced",
    "when",
]
