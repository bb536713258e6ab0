"""Says how a NaN was made, and where its infinite operands came from."""

from __future__ import annotations

from math import isinf
from typing import NamedTuple

from gpulib.emulator.checks.nan.origins import Origins, TagOrigin
from gpulib.emulator.naming import name_line
from gpulib.emulator.run import KernelRun
from gpulib.faults import Line, format_value

# Any other instruction, and a maths function, is written as a call.
FORMULAS = {
    "add": "`{} + {}`",
    "sub": "`{} - {}`",
    "mul": "`{} * {}`",
    "div": "`{} / {}`",
    "rcp": "`1 / {}`",
    "fma": "`{} * {} + {}`",
    "mad": "`{} * {} + {}`",
    "ex2": "`exp2({})`",
    "lg2": "`log2({})`",
    "cvt": "converting {}",
    "mma": "a tensor-core product with {} in its row, {} in its column and the addend {}",
    "atom": "an atomic sum that held {} and had {} among its new terms",
    "constant": "a maths function",
}
SUMS = ("add", "sub", "fma", "mad", "mma", "atom")
TYPE_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


class Explanation(NamedTuple):
    sentences: list[str]
    overflow_line: Line | None


def formula(origin: TagOrigin, position: int) -> str:
    name, _, operands = origin.operation
    values = [format_value(operand.value[position].item()) for operand in operands]
    if name == "atom" and [isinf(operand.value[position]) for operand in operands] == [False, True]:
        return "an atomic sum that met both inf and -inf"  # one alone makes no NaN
    if name in FORMULAS:
        return FORMULAS[name].format(*values)
    return f"`{name}({', '.join(values)})`"


def explain_infinities(
    run: KernelRun, origins: Origins, nan: TagOrigin, position: int
) -> Explanation:
    """A sentence on each infinite operand of a NaN, and the line that made the first."""
    here = nan.stack[-1] if nan.stack else None
    sentences, lines = [], []
    for operand in nan.operation.operands:
        value, tag = operand.value[position].item(), int(operand.tag[position])
        if not isinf(value):
            continue
        if tag >= 0:
            sentences.append(f"the {value} was an input or a constant")
            continue
        origin, its_position = origins.find(tag)
        line = origin.stack[-1] if origin.stack else None
        if origin.launch is nan.launch:
            place = name_line(run, line, here)
            lines.append(line)
        else:
            place = f"{origin.place} in an earlier launch, of `{origin.kernel}`"
        sentences.append(f"the {value} comes from {place}{_cause(origin, its_position)}")
    elsewhere = next((line for line in lines if line != here), None)
    return Explanation(list(dict.fromkeys(sentences)), elsewhere)


def _cause(origin: TagOrigin, position: int) -> str:
    name, result_type, operands = origin.operation
    if name == "constant":
        return ""
    if name not in SUMS and any(operand.value[position] == 0 for operand in operands):
        return f", which computed {formula(origin, position)}"  # a pole, such as 1 / 0 or log(0)
    type_name = TYPE_NAMES.get(result_type, result_type)
    return f", where {formula(origin, position)} overflowed {type_name}"
