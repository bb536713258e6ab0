"""Atomics. The lanes take their turns in order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpulib.emulator import access
from gpulib.emulator.code import Code
from gpulib.emulator.engine.machine import SPACE_BITS
from gpulib.emulator.instructions.floating import per_half
from gpulib.emulator.instructions.moves import COUNTED, HINTS, SCOPES, SPACES, pointer_to, site_of
from gpulib.emulator.instructions.rounding import as_number, flush, narrow, odd_sum
from gpulib.emulator.instructions.warp import REDUCTIONS
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.rules import rule
from gpulib.emulator.values import DTYPES, F64, Value

UPDATES: dict[str, Callable[..., Value]] = {
    **REDUCTIONS,
    "exch": lambda old, new: new,
    "inc": lambda old, limit: (old + 1) * (old < limit),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
}


@rule("atom red", f"noftz v2 v4 v8 {' '.join(UPDATES)} {COUNTED} {SPACES} {SCOPES} {HINTS}")
def atomic(code: Code, instruction: Instruction) -> None:
    name, kind = instruction.which(*UPDATES), instruction.types[0]
    dtype, element = DTYPES[kind], kind.removesuffix("x2")

    def of_bfloats(old: Value, term: Value) -> Value:
        old, term = (as_number(value, "bf16").astype(F64) for value in (old, term))
        return narrow(odd_sum(old, term), "bf16")

    def update(span: Any, old: Value, *operands: Value) -> Value:
        function = of_bfloats if element == "bf16" else UPDATES[name]
        function = per_half(function, element) if kind != element else function
        if kind != "f32":
            return function(old, *operands)
        # In global memory, a float sum takes subnormal numbers for zeros.
        flushed = flush(function(flush(old, kind), flush(operands[0], kind)), kind)
        return np.where(span.space == SPACE_BITS["shared"], function(old, *operands), flushed)

    sink: list[Any] = ["_"] if instruction.name == "red" else []
    result, address, *rest = sink + instruction.operands
    operands = [code.operand(text, dtype) for text in rest[: 1 + (name == "cas")]]
    site, looks = site_of(instruction, dtype, 1, "atomic"), result in code.program.read
    code.require("an atomic's result", *operands)
    reads = looks or name != "exch"
    found = access.update(code, site, pointer_to(code, address), update, operands, looks, reads)
    if looks:
        code.move(code.target(result), found)
