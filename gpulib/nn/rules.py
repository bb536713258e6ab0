"""The gradient rule of each array operation.

A rule takes the gradient of the result, the result, and the operation's own arguments. It gives a
gradient for each leading argument: an array, None, or a function that is called only if that
gradient is needed. The walk undoes broadcasting and promotion afterwards.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpulib.array import Array, broadcast_to, where, zeros_like
from gpulib.array.creation import pieces
from gpulib.array.elementwise import Elementwise
from gpulib.array.gemm import affine
from gpulib.array.indexing import scattered_sum
from gpulib.array.layout import as_axes

GradientRule = Callable[..., Any]

# The derivative of an elementwise function by each operand, as C++ in its operands `c` and `d` and
# its result `b`. Each becomes one kernel, which also multiplies by the incoming gradient `a`.
DERIVATIVES: dict[str, tuple[str, ...]] = {
    "divide": ("1 / d", "-b / d"),
    "remainder": ("1", "-numpy::floor_divide(c, d)"),
    "power": ("d == 0 ? 0 : d * numpy::power(c, d - 1)", "c == 0 ? 0 : b * log(c)"),
    "maximum": ("c == d ? T(0.5) : c > d", "c == d ? T(0.5) : d > c"),
    "minimum": ("c == d ? T(0.5) : c < d", "c == d ? T(0.5) : d < c"),
    "arctan2": ("d / (c * c + d * d)", "-c / (c * c + d * d)"),
    "hypot": ("c / b", "d / b"),
    "absolute": ("(c > 0) - (c < 0)",),
    "square": ("2 * c",),
    "reciprocal": ("-b * b",),
    "sqrt": ("T(0.5) / b",),
    "exp": ("b",),
    "expm1": ("b + 1",),
    "log": ("1 / c",),
    "log1p": ("1 / (1 + c)",),
    "log2": (f"T({1 / math.log(2)}) / c",),
    "log10": (f"T({1 / math.log(10)}) / c",),
    "sin": ("cos(c)",),
    "cos": ("-sin(c)",),
    "tan": ("1 + b * b",),
    "arcsin": ("rsqrt(1 - c * c)",),
    "arccos": ("-rsqrt(1 - c * c)",),
    "arctan": ("1 / (1 + c * c)",),
    "sinh": ("cosh(c)",),
    "cosh": ("sinh(c)",),
    "tanh": ("1 - b * b",),
    "sigmoid": ("b * (1 - b)",),
    "relu": ("b > 0",),
    "squared_error": ("2 * (c - d)", "2 * (d - c)"),
    "cross_entropy": ("-d / (c + T(1e-30))", "-log(c + T(1e-30))"),
    "logit_cross_entropy": ("-d", "-c"),
}
KERNELS = {
    name: [Elementwise(f"{name}_gradient", f"a * ({derivative})") for derivative in derivatives]
    for name, derivatives in DERIVATIVES.items()
}


def _by_derivatives(name: str, grad: Array, result: Array, *operands: Any) -> Any:
    return [partial(kernel, grad, result, *operands) for kernel in KERNELS[name]]


def _subscript(grad: Array, result: Array, x: Array, index: Any) -> Any:
    whole = zeros_like(x)
    whole[index] = grad
    return (whole,)


def _transpose(grad: Array, result: Array, x: Array, axes: Any = None) -> Any:
    if axes is None:
        return (grad.T,)
    order = as_axes(axes, x.ndim)
    return (grad.transpose([order.index(axis) for axis in range(x.ndim)]),)


def _spread(reduced: Array, x: Array, axes: tuple[int, ...]) -> Array:
    """A reduction's result, repeated along the axes of `x` that it lacks."""
    kept = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
    return broadcast_to(reduced.reshape(kept), x.shape)


def _sum(grad: Array, result: Array, x: Array, name: str, axes: tuple[int, ...], *_: Any) -> Any:
    if name == "mean":
        count = math.prod(x.shape[axis] for axis in axes)
        grad = grad / (np.float32(count) if grad.itemsize == 2 else count)
    return (_spread(grad, x, axes),)


def _extreme(
    grad: Array, result: Array, x: Array, name: str, axes: tuple[int, ...], *_: Any
) -> Any:
    """Equal winners share the gradient."""
    winners = x == _spread(result, x, axes)
    return (where(winners, _spread(grad, x, axes) / winners.sum(axes, keepdims=True), 0),)


def _prod(grad: Array, result: Array, x: Array, name: str, axes: tuple[int, ...], *_: Any) -> Any:
    """The product of the other elements, without dividing by a zero."""
    is_zero = x == 0
    factors = where(is_zero, 1, x)
    others = factors.prod(axes, keepdims=True) / factors
    no_other_zero = is_zero.sum(axes, keepdims=True) == is_zero
    return (where(no_other_zero, _spread(grad, x, axes) * others, 0),)


def _affine(
    grad: Array,
    result: Array,
    a: Array,
    b: Array,
    bias: Any,
    activation: Any,
    precision: str,
    *_: Any,
) -> Any:
    if activation:
        grad = KERNELS[activation][0](grad, result)

    def times(left: Array, right: Array, like: Array) -> Array:
        """`left @ right`, in the order in memory that `like` has."""
        if like.contiguous or like.ndim > 2:
            return affine(left, right, None, None, precision)
        return _turned(affine(_turned(right), _turned(left), None, None, precision))

    def by_b() -> Array:
        if b.ndim > 2:
            return times(_turned(a), grad, b)
        # One b met every row of a, so one product sums over all of them.
        count = math.prod(a.shape[:-1])
        return times(a.reshape(count, a.shape[-1]).T, grad.reshape(count, b.shape[-1]), b)

    return lambda: times(grad, _turned(b), a), by_b, grad


def _turned(matrices: Array) -> Array:
    return matrices.T if matrices.ndim == 2 else matrices.swapaxes(-1, -2)


RULES: dict[str, GradientRule] = {
    **{name: partial(_by_derivatives, name) for name in DERIVATIVES},
    **dict.fromkeys(("positive", "convert", "broadcast_to"), lambda grad, *_, **__: (grad,)),
    **dict.fromkeys(("sign", "floor", "ceil", "trunc", "rint", "floor_divide"), lambda *_: ()),
    "add": lambda grad, *_: (grad, grad),
    "subtract": lambda grad, *_: (grad, lambda: -grad),
    "negative": lambda grad, *_: (-grad,),
    "multiply": lambda grad, _, a, b: (lambda: grad * b, lambda: grad * a),
    "where": lambda grad, _, on, a, b: (
        None,
        lambda: where(on, grad, 0),
        lambda: where(on, 0, grad),
    ),
    "subscript": _subscript,
    "gather": lambda grad, _, x, items: (scattered_sum(grad, x, items),),
    "reshape": lambda grad, _, x, shape: (grad.reshape(x.shape),),
    "transpose": _transpose,
    "join": lambda grad, _, *arrays, axis: pieces(grad, arrays, axis),
    "sum": _sum,
    "mean": _sum,
    "max": _extreme,
    "min": _extreme,
    "prod": _prod,
    "affine": _affine,
}
