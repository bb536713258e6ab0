"""The elementwise functions, with NumPy's names and NumPy's result types."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import numpy as np

from gpulib.array import tape
from gpulib.array.core import Array
from gpulib.array.dtypes import DType, promote
from gpulib.array.elementwise import Elementwise


def _ufunc(
    name: str, expression: str, prepare: Callable[..., tuple[Any, ...]] | None = None
) -> Callable[..., Array]:
    """NumPy's function `name`. `prepare` sees the operands first, and may change them."""
    model = getattr(np, name)  # asked for its types alone

    def resolve(*dtypes: Any) -> Sequence[DType]:
        if all(isinstance(each, type) for each in dtypes):
            dtypes = tuple(map(np.dtype, dtypes))
        try:
            return model.resolve_dtypes((*dtypes, None))
        except TypeError:
            given = " and ".join(np.dtype(each).name for each in dtypes)
            raise TypeError(f"{name}() is not defined for {given}. Use astype() first.") from None

    operation, arity = Elementwise(name, expression, resolve), model.nin

    def function(*operands: Any, out: Array | None = None) -> Array:
        if len(operands) != arity:
            raise TypeError(f"{name}() takes {arity} operand(s), and got {len(operands)}.")
        if prepare:
            operands = prepare(*operands)
        if out is None:
            return tape.run(name, operation, operands, {})
        return operation(*operands, out=out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`numpy.{name}` for gpulib arrays and numbers."
    return function


def _is_integer(x: Any) -> bool:
    return isinstance(x, Array) and x.dtype.kind in "iu"


def _comparable(a: Any, b: Any) -> tuple[Any, Any]:
    """A Python integer beyond an array's type compares as an infinity does."""

    def bound(x: Any, other: Any) -> Any:
        if type(x) is int and _is_integer(other):
            limits = np.iinfo(other.dtype)
            return inf if x > limits.max else -inf if x < limits.min else x
        return x

    return bound(a, b), bound(b, a)


def _whole_power(a: Any, b: Any) -> tuple[Any, Any]:
    if _is_integer(a) and isinstance(b, int | np.integer) and b < 0:
        raise ValueError(f"power(): integers cannot be raised to {b}. Convert them to floats.")
    return a, b


add = _ufunc("add", "a + b")
subtract = _ufunc("subtract", "a - b")
multiply = _ufunc("multiply", "a * b")
divide = _ufunc("divide", "a / b")
floor_divide = _ufunc("floor_divide", "numpy::floor_divide(a, b)")
remainder = _ufunc("remainder", "numpy::remainder(a, b)")
power = _ufunc("power", "numpy::power(a, b)", _whole_power)
maximum = _ufunc("maximum", "numpy::maximum(a, b)")
minimum = _ufunc("minimum", "numpy::minimum(a, b)")
negative = _ufunc("negative", "numpy::negative(a)")
positive = _ufunc("positive", "a")
absolute = _ufunc("absolute", "numpy::absolute(a)")
sign = _ufunc("sign", "a != a ? a : T((a > 0) - (a < 0))")
square = _ufunc("square", "a * a")
reciprocal = _ufunc("reciprocal", "numpy::is_float<T> || a != 0 ? 1 / a : 0")

sqrt = _ufunc("sqrt", "::sqrt(a)")
exp = _ufunc("exp", "::exp(a)")
expm1 = _ufunc("expm1", "::expm1(a)")
log = _ufunc("log", "::log(a)")
log1p = _ufunc("log1p", "::log1p(a)")
log2 = _ufunc("log2", "::log2(a)")
log10 = _ufunc("log10", "::log10(a)")
sin = _ufunc("sin", "::sin(a)")
cos = _ufunc("cos", "::cos(a)")
tan = _ufunc("tan", "::tan(a)")
arcsin = _ufunc("arcsin", "::asin(a)")
arccos = _ufunc("arccos", "::acos(a)")
arctan = _ufunc("arctan", "::atan(a)")
arctan2 = _ufunc("arctan2", "::atan2(a, b)")
hypot = _ufunc("hypot", "::hypot(a, b)")
sinh = _ufunc("sinh", "::sinh(a)")
cosh = _ufunc("cosh", "::cosh(a)")
tanh = _ufunc("tanh", "::tanh(a)")

floor = _ufunc("floor", "ROUNDED(::floor, a)")
ceil = _ufunc("ceil", "ROUNDED(::ceil, a)")
trunc = _ufunc("trunc", "ROUNDED(::trunc, a)")
rint = _ufunc("rint", "::rint(a)")
isnan = _ufunc("isnan", "a != a")
isinf = _ufunc("isinf", "::isinf(f64(a))")
isfinite = _ufunc("isfinite", "::isfinite(f64(a))")

equal = _ufunc("equal", "numpy::equal(a, b)", _comparable)
not_equal = _ufunc("not_equal", "!numpy::equal(a, b)", _comparable)
less = _ufunc("less", "numpy::less(a, b)", _comparable)
less_equal = _ufunc("less_equal", "numpy::less(a, b) || numpy::equal(a, b)", _comparable)
greater = _ufunc("greater", "numpy::less(b, a)", _comparable)
greater_equal = _ufunc("greater_equal", "numpy::less(b, a) || numpy::equal(a, b)", _comparable)

logical_and = _ufunc("logical_and", "a && b")
logical_or = _ufunc("logical_or", "a || b")
logical_xor = _ufunc("logical_xor", "!a != !b")
logical_not = _ufunc("logical_not", "!a")
bitwise_and = _ufunc("bitwise_and", "a & b")
bitwise_or = _ufunc("bitwise_or", "a | b")
bitwise_xor = _ufunc("bitwise_xor", "a ^ b")
invert = _ufunc("invert", "numpy::invert(a)")
left_shift = _ufunc("left_shift", "numpy::left_shift(a, b)")
right_shift = _ufunc("right_shift", "numpy::right_shift(a, b)")

_where = Elementwise("where", "a ? b : c", lambda _, b, c: [np.dtype(bool), *[promote(b, c)] * 3])


@tape.recorded
def where(condition: Any, x: Any, y: Any, /) -> Array:
    """`x` where the condition holds, and `y` elsewhere."""
    return _where(condition, x, y)


def clip(x: Array, min: Any = None, max: Any = None) -> Array:
    """`x`, held between two bounds. None leaves that side open."""
    if _is_integer(x):  # an integer bound beyond the array's type binds nothing
        limits = np.iinfo(x.dtype)
        min = None if type(min) is int and min < limits.min else min
        max = None if type(max) is int and max > limits.max else max
    if min is None and max is None:
        return positive(x)
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def round(x: Array, decimals: int = 0) -> Array:
    """`x` to the nearest multiple of `10**-decimals`, with ties to the even one."""
    if _is_integer(x) and decimals >= 0:
        return positive(x)
    if decimals >= 0:
        return rint(x * 10.0**decimals) / 10.0**decimals if decimals else rint(x)
    return (rint(x / 10.0**-decimals) * 10.0**-decimals).astype(x.dtype, copy=False)
