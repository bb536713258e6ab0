"""Arrays in device and unified memory, with NumPy's names. Every operation is a CUDA kernel.

Start at `core.py`, which has the class. `elementwise.py`, `reducer.py` and `gemm/` choose and
launch the three families of kernels, whose sources are in `gpulib/kernels`.
"""

# fmt: off
# ruff: noqa: I001
from gpulib.array import methods, random  # noqa: F401  (`methods` completes the class)
from gpulib.array.core import Array
from gpulib.array.creation import (
    arange, asarray, concatenate, empty, empty_like, eye, full, full_like, linspace, ones,
    ones_like, stack, zeros, zeros_like,
)
from gpulib.array.exchange import from_dlpack
from gpulib.array.products import matmul
from gpulib.array.reductions import all, any, argmax, argmin, max, mean, min, prod, std, sum, var
from gpulib.array.ufuncs import (
    absolute, add, arccos, arcsin, arctan, arctan2, bitwise_and, bitwise_or, bitwise_xor, ceil,
    clip, cos, cosh, divide, equal, exp, expm1, floor, floor_divide, greater, greater_equal, hypot,
    invert, isfinite, isinf, isnan, left_shift, less, less_equal, log, log10, log1p, log2,
    logical_and, logical_not, logical_or, logical_xor, maximum, minimum, multiply, negative,
    not_equal, positive, power, reciprocal, remainder, right_shift, rint, round, sign, sin, sinh,
    sqrt, square, subtract, tan, tanh, trunc, where,
)
from gpulib.array.views import (
    broadcast_to, expand_dims, ravel, reshape, squeeze, swapaxes, transpose,
)

abs = absolute

__all__ = [
    "Array", "abs", "absolute", "add", "all", "any", "arange", "arccos", "arcsin", "arctan",
    "arctan2", "argmax", "argmin", "asarray", "bitwise_and", "bitwise_or", "bitwise_xor",
    "broadcast_to", "ceil", "clip", "concatenate", "cos", "cosh", "divide", "empty", "empty_like",
    "equal", "exp", "expand_dims", "expm1", "eye", "floor", "floor_divide", "from_dlpack", "full",
    "full_like", "greater", "greater_equal", "hypot", "invert", "isfinite", "isinf", "isnan",
    "left_shift", "less", "less_equal", "linspace", "log", "log10", "log1p", "log2", "logical_and",
    "logical_not", "logical_or", "logical_xor", "matmul", "max", "maximum", "mean", "min",
    "minimum", "multiply", "negative", "not_equal", "ones", "ones_like", "positive", "power",
    "prod", "random", "ravel", "reciprocal", "remainder", "reshape", "right_shift", "rint", "round",
    "sign", "sin", "sinh", "sqrt", "square", "squeeze", "stack", "std", "subtract", "sum",
    "swapaxes", "tan", "tanh", "transpose", "trunc", "var", "where", "zeros", "zeros_like",
]
