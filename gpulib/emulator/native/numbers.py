"""NumPy's functions on traced values, and a few that NumPy lacks.

They give what NumPy gives, and none can trap. `//` and `%` are for numbers that are not negative.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpulib.emulator.native.ir import (
    FUNCTIONS,
    Traced,
    emit,
    intrinsic,
    traced,
    type_name,
    writing,
)
from gpulib.emulator.values import BOOL, F16, F32, F64, I32, I64, LANE, U16, U32


def _is_word(value: Any) -> bool:
    return isinstance(value, Traced) and value.dtype is I64 and not value.lanes


def _alike(*values: Any) -> list[Any]:
    """The operands in their common type, and in as many lanes as any has."""
    first, last = values[0], values[-1]
    # Each process traces thousands of sums of addresses, and asking NumPy takes longer.
    if len(values) == 2 and _is_word(first) and (type(last) is int or _is_word(last)):
        return [first, traced(last, I64)]
    dtype = np.result_type(*(one.dtype if isinstance(one, Traced) else one for one in values))
    values = tuple(traced(value, dtype) for value in values)
    lanes = max(value.lanes for value in values)
    return [traced(value, None, lanes) for value in values]


def _operation(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let `function` count on operands of one type. A float16 is computed as a float32."""

    def apply(*values: Any) -> Any:
        operands = _alike(*values)
        if operands[0].dtype is not F16:
            return function(*operands)
        result = function(*(operand.astype(F32) for operand in operands))
        return result if result.dtype is BOOL else result.astype(F16)

    return apply


def _binary(floating: str, signed: str, unsigned: str = "") -> Callable[..., Any]:
    def apply(a: Traced, b: Traced) -> Any:
        name = {"f": floating, "i": signed}.get(a.dtype.kind, unsigned or signed)
        return emit(f"{name} {a}, {b.name}", BOOL if "cmp" in name else a.dtype, a.lanes)

    return _operation(apply)


def _shift(signed: str, unsigned: str) -> Callable[..., Any]:
    """Past the width, the result is 0 or the sign."""
    plain = _binary("", signed, unsigned)

    def apply(a: Any, distance: Any) -> Any:
        if isinstance(distance, int) and 0 <= distance < 8 * a.itemsize:
            return plain(a, distance)
        a, distance = _alike(a, distance)
        top = 8 * a.itemsize - 1
        fits = distance.view(f"u{a.itemsize}") <= top
        if signed == "ashr" and a.dtype.kind == "i":
            return plain(a, np.where(fits, distance, top))
        return np.where(fits, plain(a, distance & top), 0)

    return apply


def _where(condition: Any, a: Any, b: Any) -> Any:
    condition, (a, b) = traced(condition, BOOL), _alike(a, b)
    a, b = traced(a, None, condition.lanes), traced(b, None, condition.lanes)
    return emit(f"select {condition}, {a}, {b}", a.dtype, a.lanes)


def _extreme(is_better: np.ufunc) -> Callable[..., Any]:
    def apply(a: Any, b: Any) -> Any:
        wins = is_better(a, b)
        return np.where(wins | (a != a) if a.dtype.kind == "f" else wins, a, b)

    return _operation(apply)


def _absolute(a: Any) -> Any:
    return intrinsic("fabs", a) if a.dtype.kind == "f" else np.where(a < 0, -a, a)


def _negative(a: Any) -> Any:
    return emit(f"fneg {a}", a.dtype, a.lanes) if a.dtype.kind == "f" else 0 - a


def _from_half(half: Any) -> Any:
    bits = half.view(U16).astype(U32)
    size = (bits & 0x7FFF) << 13
    normal = size + (127 - 15 << 23)
    subnormal = ((normal + (1 << 23)).view(F32) - 2.0**-14).view(U32)
    result = np.where(size >= 31 << 23, size | 255 << 23, normal)
    return (np.where(size < 1 << 23, subnormal, result) | (bits & 0x8000) << 16).view(F32)


def _to_half(number: Any) -> Any:
    if number.dtype is not F32:  # round to odd first, so that the second rounding is right
        wide = number.astype(F64)
        near = wide.astype(F32)
        number = ((near.view(I32) - (abs(near) > abs(wide))) | (near != wide)).view(F32)
    size = abs(number).view(U32)
    normal = size - (127 - 15 << 23) + 0xFFF + (size >> 13 & 1) >> 13
    subnormal = (abs(number) + 0.5).view(U32) - (126 << 23)  # the addition rounds it
    result = np.where(size < 127 - 14 << 23, subnormal, np.minimum(normal, 0x7C00))
    result = np.where(number != number, 0x7FFF, result)
    return (result | number.view(U32) >> 16 & 0x8000).astype(U16).view(F16)


def _astype(value: Any, to: np.dtype) -> Any:
    source = value.dtype
    if to is BOOL and source is not BOOL:
        return value != 0
    if to == source:
        return value
    if source is F16:
        return _from_half(value).astype(to)
    if to is F16:
        return _to_half(value)
    grows = to.itemsize > source.itemsize or source is BOOL
    if source.kind == "f":
        name = {"f": "fpext" if grows else "fptrunc", "i": "fptosi", "u": "fptoui"}[to.kind]
    elif to.kind == "f":
        name = "sitofp" if source.kind == "i" else "uitofp"
    elif grows:
        name = "sext" if source.kind == "i" else "zext"
    elif to.itemsize == source.itemsize:
        return value.view(to)
    else:
        name = "trunc"
    result = emit(f"{name} {value} to {type_name(to, value.lanes)}", to, value.lanes)
    # Out of range, the result must be some number, and not LLVM's poison.
    return emit(f"freeze {result}", to, value.lanes) if name.startswith("fpto") else result


def _called(name: str) -> Callable[..., Any]:
    return _operation(lambda *values: intrinsic(name, *values))


def _tanh(a: Any) -> Any:
    """LLVM has none before version 19. This is good for a result that is rounded to float32."""
    falling = intrinsic("exp", -2 * abs(a))
    size = np.where(abs(a) < 1e-3, abs(a) * (1 - a * a / 3), (1 - falling) / (1 + falling))
    return np.copysign(size, a)


_divided = _binary("", "sdiv", "udiv")


@_operation
def quotient(a: Any, b: Any) -> Any:
    """Of integers, rounded towards zero. Anything divided by 0 is itself."""
    negates = (b == -1) & (a.dtype.kind == "i")  # the least number by -1 would trap
    divisor = np.where((b == 0) | negates, 1, b)
    if a.lanes and a.itemsize < 8:  # processors divide vectors of floats only; these are exact
        result = (a.astype(F64) / divisor.astype(F64)).astype(a.dtype)
    else:
        result = _divided(a, divisor)
    return np.where(negates, -a, result)


fma, reverse_bits = _called("fma"), _called("bitreverse")


def lowest_bit(mask: Any) -> Any:
    return intrinsic("cttz", mask, flag="false")


def highest_bit(mask: Any) -> Any:
    """-1 if there is none."""
    return 8 * mask.itemsize - 1 - intrinsic("ctlz", mask, flag="false")


def extremes(vector: Any) -> list[Any]:
    """The least and the largest of 32 signed integers."""
    kind, found = type_name(vector.dtype), []
    for which in ("smin", "smax"):
        name = f"{kind} @llvm.vector.reduce.{which}.v32{kind}"
        writing[-1].declarations[f"declare {name}({vector.type})"] = None
        found.append(emit(f"call {name}({vector})", vector.dtype))
    return found


def as_bits(flags: Any) -> Any:
    """A bit for each of 32 lanes, in a 64-bit integer."""
    return emit(f"bitcast {traced(flags, BOOL, 32)} to i32", U32).astype(I64)


def as_flags(mask: Any) -> Any:
    """The inverse of `as_bits`."""
    return emit(f"bitcast {mask.astype(U32)} to <32 x i1>", BOOL, 32)


def take(vector: Any, lanes: Any) -> Any:
    """The lanes of a vector with these numbers. A traced number wraps round."""
    if not isinstance(lanes, Traced):
        if not np.ndim(lanes):
            return emit(f"extractelement {vector}, i32 {lanes}", vector.dtype)
        picked = f"shufflevector {vector}, {vector.type} undef, {traced(lanes, I32)}"
        return emit(picked, vector.dtype, len(lanes))
    lanes = lanes.astype(I32) & vector.lanes - 1
    if not lanes.lanes:
        return emit(f"extractelement {vector}, {lanes}", vector.dtype)
    if max(vector.lanes, lanes.lanes) <= 16:  # LLVM knows this for one permutation
        result = Traced("undef", vector.dtype, lanes.lanes)
        for lane in range(lanes.lanes):
            picked = emit(f"extractelement {vector}, {take(lanes, lane)}", vector.dtype)
            result = emit(
                f"insertelement {result}, {picked}, i32 {lane}", vector.dtype, lanes.lanes
            )
        return result
    return take_by_halves([vector, vector], lanes)


def take_by_halves(vectors: list[Any], lanes: Any) -> Any:
    """As `take`, but each half of the 32 lanes picks from a vector of its own."""
    picked = []
    for vector, some in zip(vectors, _halves(lanes), strict=True):
        low, high = _halves(vector)
        picked.append(np.where(some < 16, take(low, some), take(high, some)))
    return emit(f"shufflevector {picked[0]}, {picked[1]}, {traced(LANE)}", picked[0].dtype, 32)


def _halves(vector: Any) -> list[Any]:
    return [take(vector, LANE[:16]), take(vector, LANE[16:])]


FUNCTIONS.update(
    {
        "astype": _astype,
        np.add: _binary("fadd", "add"),
        np.subtract: _binary("fsub", "sub"),
        np.multiply: _binary("fmul", "mul"),
        np.true_divide: _binary("fdiv", ""),
        np.floor_divide: quotient,
        np.remainder: lambda a, b: a - quotient(a, b) * b,
        np.negative: _operation(_negative),
        np.absolute: _operation(_absolute),
        np.sign: lambda a: np.where(a != a, a, (a > 0).astype(a.dtype) - (a < 0)),
        np.minimum: _extreme(np.less),
        np.maximum: _extreme(np.greater),
        np.clip: lambda a, low, high: np.minimum(np.maximum(a, low), high),
        np.where: _where,
        np.bitwise_and: _binary("", "and"),
        np.bitwise_or: _binary("", "or"),
        np.bitwise_xor: _binary("", "xor"),
        np.invert: lambda a: a ^ (True if a.dtype is BOOL else -1),
        np.left_shift: _shift("shl", "shl"),
        np.right_shift: _shift("ashr", "lshr"),
        np.bitwise_count: _called("ctpop"),
        np.equal: _binary("fcmp oeq", "icmp eq"),
        np.not_equal: _binary("fcmp une", "icmp ne"),
        np.less: _binary("fcmp olt", "icmp slt", "icmp ult"),
        np.less_equal: _binary("fcmp ole", "icmp sle", "icmp ule"),
        np.greater: _binary("fcmp ogt", "icmp sgt", "icmp ugt"),
        np.greater_equal: _binary("fcmp oge", "icmp sge", "icmp uge"),
        np.isnan: lambda a: a != a,
        np.isinf: lambda a: abs(a) == np.inf,
        np.isfinite: lambda a: abs(a) < np.inf,
        np.tanh: _tanh,
        **{
            getattr(np, name): _called(name)
            for name in ("sqrt", "rint", "trunc", "floor", "ceil", "copysign", "sin", "cos", "log2")
        },
    }
)
