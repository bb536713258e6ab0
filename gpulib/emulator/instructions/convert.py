"""`cvt`: between integers and floating-point formats, with rounding and saturation."""

from collections.abc import Callable

import numpy as np

from gpulib.emulator.code import Code
from gpulib.emulator.instructions.floating import finish
from gpulib.emulator.instructions.rounding import (
    FORMATS,
    FP8,
    TO_INTEGER,
    as_number,
    directed,
    flush,
    narrow,
    odd_sum,
    two_sum,
)
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.rules import rule
from gpulib.emulator.values import DTYPES, F32, F64, I32, Value, cast, choose, join, resize, split

Conversion = Callable[[Value], Value]


def _between_integers(instruction: Instruction, to: np.dtype, source: np.dtype) -> Conversion:
    if instruction.has("sat"):
        low = max(np.iinfo(to).min, np.iinfo(source).min)
        high = min(np.iinfo(to).max, np.iinfo(source).max)
        return lambda a: np.clip(a, low, high).astype(to)
    return lambda a: a.astype(to)


def _from_integer(kind: str, mode: str, source: np.dtype) -> Conversion:
    if mode == "rn" and kind in ("f32", "f64"):
        return lambda a: a.astype(DTYPES[kind])
    if source.itemsize < 8:
        return lambda a: narrow(a.astype(F64), kind, mode)

    def convert(a: Value) -> Value:
        high, low = (a >> 32 << 32).astype(F64), (a & 2**32 - 1).astype(F64)
        if kind == "f64":
            return directed(*two_sum(high, low), mode)
        return narrow(odd_sum(high, low), kind, mode)

    return convert


def _to_integer(to: np.dtype, mode: str, kind: str) -> Conversion:
    limits = np.iinfo(to)
    # NaN gives 0, except that with 64 bits on either side it gives the top bit alone.
    wide = kind == "f64" or to.itemsize == 8
    for_nan = (to.type(1) << limits.bits - 1) if wide else to.type(0)

    def convert(a: Value) -> Value:
        whole = TO_INTEGER[mode](a.astype(F64))
        result = np.maximum(whole, limits.min).astype(to)
        result = choose(whole >= float(limits.max), to.type(limits.max), result)
        return choose(whole != whole, for_nan, result)

    return convert


def _between_floats(instruction: Instruction, to: str, kind: str, mode: str) -> Conversion:
    if instruction.which("rni", "rzi", "rmi", "rpi"):
        if to in ("f32", "f64"):
            return lambda a: TO_INTEGER[mode](a).astype(DTYPES[to])
        return lambda a: narrow(TO_INTEGER[mode](a.astype(F64)), to)
    if to in ("f32", "f64") and mode == "rn":
        return lambda a: a.astype(DTYPES[to])
    if instruction.has("satfinite"):
        largest = FORMATS[to].largest
        return lambda a: narrow(np.clip(a.astype(F64), -largest, largest), to, mode)
    return lambda a: narrow(a.astype(F64), to, mode)


def _conversion(instruction: Instruction, to: str, kind: str) -> Conversion:
    mode = (
        instruction.which("rn", "rz", "rm", "rp", "rna", "rni", "rzi", "rmi", "rpi").rstrip("i")
        or "rn"
    )
    if to not in FORMATS and kind not in FORMATS:
        return _between_integers(instruction, DTYPES[to], DTYPES[kind])
    if kind not in FORMATS:
        core = _from_integer(to, mode, DTYPES[kind])
    elif to not in FORMATS:
        core = _to_integer(DTYPES[to], mode, kind)
    else:
        core = _between_floats(instruction, to, kind, mode)
    if kind != "bf16" and not instruction.which("ftz", "sat", "relu"):
        return core
    # `.ftz` applies to the float32 side only.
    last = instruction if to == "f32" else Instruction(instruction.opcode.replace(".ftz", ""), [])

    def convert(a: Value) -> Value:
        a = flush(a, kind) if kind == "f32" and instruction.has("ftz") else as_number(a, kind)
        return finish(last, to, core(a)) if to in FORMATS else core(a)

    return convert


def _with_fp8(code: Code, instruction: Instruction) -> None:
    """Two numbers at a time. A conversion to FP8 saturates, so it makes no infinity."""
    to, kind = (name.removesuffix("x2") for name in instruction.types)

    def one(a: Value) -> Value:
        number = as_number(cast(a, DTYPES[kind]), kind).astype(F64)
        if instruction.has("relu"):
            number = choose(number <= 0, np.float64(0), number)
        if to in FP8:
            number = np.clip(number, -FORMATS[to].largest, FORMATS[to].largest)
        return narrow(number, to)

    if kind == "f32":
        return code.compute(instruction, lambda a, b: join(one(b), one(a)), F32, F32)
    pair = DTYPES[instruction.types[1]]
    return code.compute(instruction, lambda a: join(*map(one, split(a, 2))), pair)


def _pack(code: Code, instruction: Instruction) -> None:
    bits, signed = int(instruction.types[0][1:]), instruction.types[0][0] == "s"
    low = -(1 << bits - 1) if signed else 0

    def pack(a: Value, b: Value, rest: Value = 0) -> Value:
        a, b = (np.clip(x, low, low + (1 << bits) - 1) & (1 << bits) - 1 for x in (a, b))
        return rest << 2 * bits | a << bits | b

    return code.compute(instruction, pack, *[I32] * (len(instruction.operands) - 1))


@rule("cvt", "r[nzmp]i? rna ftz sat satfinite relu pack")
def convert(code: Code, instruction: Instruction) -> None:
    if instruction.has("pack"):
        return _pack(code, instruction)
    to, kind = instruction.types
    if not {to[:4], kind[:4]}.isdisjoint(FP8):
        return _with_fp8(code, instruction)
    source, size = DTYPES[kind], code.size(instruction.operands[0])
    one = _conversion(instruction, to.removesuffix("x2"), kind)
    if to.endswith("x2"):
        return code.compute(instruction, lambda a, b: join(one(b), one(a)), source, source)
    if size > DTYPES[to].itemsize:
        return code.compute(instruction, lambda a: resize(one(a), size), source)
    return code.compute(instruction, one, source)
