"""Casts, sums and arithmetic on NumPy arrays, with the results that CuPy's kernels give."""

import ctypes
import operator
import platform
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpulib.adapters.cupy import complex_math

# By a dtype's letter, of which "E" is bfloat16's.
WIDER = {"e": np.float64, "E": np.float64, "f": np.float64, "F": np.complex128}

_LIBM = ctypes.PyDLL("libm.so.6")  # which keeps the GIL, as these calls are short
_Environment = ctypes.c_uint32 * 8  # C's fenv_t
# Its word that controls the processor, and the bits there that flush subnormals to zero.
_CONTROL, _FLUSH = {"x86_64": (7, 0x8040), "aarch64": (0, 1 << 24)}[platform.machine()]
# NumPy computes these by one instruction, which obeys those bits.
_INSTRUCTIONS = {np.add, np.subtract, np.multiply, np.divide, np.square, np.sqrt}
_INSTRUCTIONS |= {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}


def _flushing(function: Callable[..., Any], *operands: Any) -> Any:
    """Call it while the processor takes subnormals as zero, and gives zero for them."""
    usual = _Environment()
    _LIBM.fegetenv(usual)
    flushing = _Environment.from_buffer_copy(usual)
    flushing[_CONTROL] |= _FLUSH
    try:
        _LIBM.fesetenv(flushing)
        return function(*operands)
    finally:
        _LIBM.fesetenv(usual)


def flushed(x: np.ndarray) -> np.ndarray:
    """CuPy compiles with -ftz, so to its kernels a subnormal float32 is zero."""
    return np.asarray(_flushing(np.multiply, x, np.float32(1))) if x.dtype == np.float32 else x


def elementwise(function: Callable[..., Any], inputs: list[np.ndarray], dtypes: Any) -> list[Any]:
    """The results of a ufunc, as arrays of `dtypes`."""
    if function in _INSTRUCTIONS and inputs[0].dtype == np.float32:
        return [np.asarray(_flushing(function, *inputs))]
    if function in complex_math.EXPRESSIONS and inputs[0].dtype.kind == "c":
        function = partial(complex_math.compute, complex_math.EXPRESSIONS[function], dtypes[0])
    if inputs[0].dtype.char == "V":  # NumPy compares structs only by its operators
        function = operator.eq if function is np.equal else operator.ne
    results = function(*map(flushed, inputs))
    pairs = zip(results if len(dtypes) > 1 else [results], dtypes, strict=True)
    return [flushed(np.asarray(result, dtype)) for result, dtype in pairs]


def cast(x: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """`x` itself if it has that dtype, and otherwise a new array."""
    if x.dtype == dtype:
        return x
    with np.errstate(all="ignore"):
        if dtype.kind in "iu" and x.dtype.kind in "fc":
            # The step from complex to real gives NumPy's warning, which is CuPy's too.
            return _to_integer(x.astype(x.real.dtype, copy=False), dtype)
        return flushed(flushed(x).astype(dtype))


def _to_integer(x: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """A GPU saturates at 32 or 64 bits. A narrower type keeps the low bits of that."""
    wide = np.dtype(f"{dtype.kind}{max(dtype.itemsize, 4)}")
    limits = np.iinfo(wide)
    if x.size and limits.min <= float(x.min()) and float(x.max()) < limits.max:  # the usual case
        return x.astype(wide).astype(dtype, copy=False)
    whole = np.trunc(x, dtype=np.float64)
    result = np.asarray(np.maximum(whole, limits.min)).astype(wide)
    result[whole >= float(limits.max)] = limits.max
    # NaN gives 0, except that with 64 bits on either side it gives the top bit alone.
    result[np.isnan(whole)] = (
        wide.type(1) << limits.bits - 1 if 8 in (x.itemsize, wide.itemsize) else 0
    )
    return result.astype(dtype, copy=False)


def accurate(reduce: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy adds row after row in the array's own type. CuPy's trees lose far less than that."""

    def in_wider_type(a: Any, dtype: Any = None, out: Any = None, **options: Any) -> Any:
        a = np.asarray(a)
        wanted = a.dtype if dtype is None else np.dtype(dtype)
        if wanted.char not in WIDER or (out is not None and out.dtype != wanted):
            return reduce(a, dtype=dtype, out=out, **options)
        result = reduce(a, dtype=WIDER[wanted.char], **options)
        if reduce in (np.var, np.std, np.nanvar, np.nanstd):
            result, wanted = result.real, np.empty(0, wanted).real.dtype
        if out is None:
            return result.astype(wanted)
        if out.shape != result.shape:
            raise ValueError(f"Out shape is mismatched: {out.shape}, and not {result.shape}.")
        out[...] = result
        return out

    return in_wider_type


def floor_divide(x: np.ndarray, y: np.ndarray) -> Any:
    return np.floor(x / y) if x.dtype.kind == "f" else np.floor_divide(x, y)


def remainder(x: np.ndarray, y: np.ndarray) -> Any:
    """For floats CuPy has `x - floor(x / y) * y`, whose product is fused, and so not rounded."""
    if x.dtype.kind != "f":
        return np.remainder(x, y)
    return x - np.floor(x / y).astype(WIDER.get(x.dtype.char, np.longdouble)) * y


def power(x: np.ndarray, y: np.ndarray) -> Any:
    """A negative power of an integer is no error. It is 0, unless the base is 1 or -1."""
    if y.dtype.kind != "i":
        return np.power(x, y)
    return np.where((y < 0) & (abs(x) != 1), 0, np.power(x, abs(y)))


def clip(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> Any:
    """A bound that is NaN has no effect."""
    return np.where(low > high, high, np.where(x < low, low, np.where(x > high, high, x)))


def sinc(x: np.ndarray) -> Any:
    if x.dtype.kind == "c":
        return np.sinc(x)
    return np.where((x % 1 == 0) & (x != 0), 0, np.sinc(x.astype(np.float64)))


# CuPy's ufuncs that are not NumPy's of the same name.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "floor_divide": floor_divide,
    "remainder": remainder,
    "divmod": lambda x, y: (floor_divide(x, y), remainder(x, y)),
    "power": power,
    "sinc": sinc,
    "fix": np.trunc,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
