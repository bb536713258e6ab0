"""NumPy's functions, changed where CuPy's give other values, or lay their result out otherwise.

A layout matters because a kernel sees only an address. Each function here takes and gives NumPy's
arrays. It gets CuPy's required arguments by position, and the rest by CuPy's keywords.
"""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from inspect import signature
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gpulib.adapters.cupy import indexing
from gpulib.adapters.cupy.forwarding import words
from gpulib.adapters.cupy.numerics import WIDER, accurate
from gpulib.adapters.cupy.surface import refuse

SCANS = words("cumsum cumprod nancumsum nancumprod")
SUMS = words("sum prod mean var std nansum nanprod nanmean nanvar nanstd")
REDUCTIONS = SUMS | words("all any amax amin max min argmax argmin nanmax nanmin ptp")
BY_CUB = words("sum prod mean amax amin max min ptp")
FFTS = words("""
    fft ifft fft2 ifft2 fftn ifftn rfft irfft rfft2 irfft2 rfftn irfftn hfft ihfft
""")
ND_PLANNING = ContextVar("cupy.fft.config.enable_nd_planning", default=True)

# These take `order`, exist to keep it, or choose it below. Every other result is in C order.
KEEP_ORDER = (SCANS | REDUCTIONS | FFTS) | words("""
    argsort astype copy eigh eye full full_like gradient inv lu_factor lu_solve nan_to_num ones
    ones_like pad require reshape roll solve spectrogram stft tensorinv zeros_like
""")


def _laid_out(x: np.ndarray, axes: Any) -> np.ndarray:
    """A copy of `x` whose axes lie in memory in this order, the outermost first."""
    return np.array(x.transpose(axes).copy().transpose(np.argsort(axes)), order="K")


def _along_last(result: np.ndarray, axis: int) -> np.ndarray:
    """CuPy moves the axis to the end, works on that copy, and moves the axis back."""
    axis %= result.ndim
    return _laid_out(result, [*range(axis), *range(axis + 1, result.ndim), axis])


def _scan(function: Callable[..., Any], a: Any, axis: int | None = None, **options: Any) -> Any:
    result = function(a, axis=axis, **options)
    if "out" in options:
        return result
    # Moving the first axis needs no copy.
    return _along_last(result, axis) if axis and axis != -result.ndim else result.copy("C")


def _reduction(name: str, a: Any, **options: Any) -> Any:
    """CUB reduces the first axes of an array in Fortran's order, and keeps that order."""
    result = _reducing(name)(a, **options)
    if "out" in options or np.ndim(result) < 2:
        return result
    axes = sorted(normalize_axis_tuple(options.get("axis", ()), a.ndim))
    is_by_cub = name in BY_CUB and a.flags.fnc and axes == list(range(len(axes)))
    return np.asarray(result, order="F" if is_by_cub else "C")


def _check_kind(kind: Any) -> None:
    if kind not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")


def _argsort(a: Any, axis: int | None = -1, kind: Any = None) -> np.ndarray:
    _check_kind(kind)
    return _along_last(np.argsort(a, axis, kind="stable"), axis or 0)


def _check_contiguous(a: np.ndarray) -> None:
    if not a.flags.c_contiguous:
        raise NotImplementedError("CuPy cannot sort a non-contiguous array in place.")


def sort_in_place(a: np.ndarray, axis: int = -1, kind: Any = None) -> None:
    _check_kind(kind)
    _check_contiguous(a)
    a.sort(axis)


def partition_in_place(a: np.ndarray, kth: Any, axis: int = -1) -> None:
    _check_contiguous(a)
    a.partition(kth, axis)


def _position_of(find: Callable[..., Any]) -> Callable[..., Any]:
    def position(a: Any, dtype: Any = None, **options: Any) -> Any:
        found = find(a, **options)
        return found if dtype is None or "out" in options else found.astype(dtype)

    return position


def _ignoring_nan(find: Callable[..., Any]) -> Callable[..., Any]:
    """Where all are NaN, CuPy gives -1."""

    def position(a: Any, **options: Any) -> Any:
        is_empty = np.isnan(a).all(options.get("axis"), keepdims=True)
        found = find(np.where(is_empty, 0, a), **options)
        return np.where(is_empty.reshape(found.shape), -1, found)

    return position


def _linspace(start: Any, stop: Any, **options: Any) -> Any:
    result = np.linspace(start, stop, **options)
    has_one_step = isinstance(result, tuple) and not np.ndim(result[1])
    return (result[0], float(result[1])) if has_one_step else result


def _quantile(function: Callable[..., Any], a: np.ndarray, q: Any, **options: Any) -> Any:
    """NumPy cannot interpolate between bools."""
    is_interpolated = options.get("method", "linear") in ("linear", "midpoint")
    return function(a.astype(float) if a.dtype == bool and is_interpolated else a, q, **options)


def _as_array(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy gives a Python number or a bool, and CuPy a 0-d array."""
    return lambda *args, **options: np.array(function(*args, **options))


def transform(function: Callable[..., Any], a: Any, **options: Any) -> np.ndarray:
    """One of the FFTs. cuFFT does neighbouring axes at once, and any other on a swapped copy."""
    a, name = np.asarray(a), function.__name__
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # CuPy has none
        result = function(a.astype(np.float32) if a.dtype == np.float16 else a, **options)
    if name.endswith(("2", "n")):
        count = 2 if name.endswith("2") else len(options.get("s") or a.shape)
        given = options.get("axes")
        axes = normalize_axis_tuple(
            range(-count, 0) if given is None else given, a.ndim, None, True
        )
    else:
        axes = normalize_axis_tuple(options.get("axis", -1), a.ndim)
    if not axes:
        return a
    is_like_numpy = function.__module__.startswith("numpy")  # `cupyx.scipy.fft` keeps float32
    if is_like_numpy and a.dtype == np.float16 and result.dtype.kind == "f" and len(axes) == 1:
        result = result.astype(np.float16)
    first, last, is_real = min(axes), max(axes), "rfft" in name
    are_neighbours = 1 < len(axes) == last - first + 1 <= 3 and (first == 0 or last == a.ndim - 1)
    is_at_once = are_neighbours and ND_PLANNING.get()
    if is_at_once and not (is_real and (a.flags.f_contiguous or axes[-1] != last)):
        return np.asarray(result, order="F" if a.flags.f_contiguous else "C")
    final = axes[-2] if name.startswith("rfft") and len(axes) > 1 else axes[-1]
    order = list(range(a.ndim))
    order[final], order[-1] = order[-1], order[final]
    return _laid_out(result, order)


class _Settings(threading.local):
    linalg = "ignore"


_settings = _Settings()


@contextmanager
def errstate(*, linalg: str | None = None, **others: Any) -> Iterator[None]:
    """`cupyx.errstate`"""
    if any(others.values()):
        raise NotImplementedError("CuPy's errstate supports only `linalg`.")
    before, _settings.linalg = _settings.linalg, linalg or _settings.linalg
    try:
        yield
    finally:
        _settings.linalg = before


def _unchecked(function: Callable[..., Any], a: np.ndarray, *b: np.ndarray) -> np.ndarray:
    """CuPy does not wait to see whether a matrix was singular. Its result is then not finite."""
    try:
        return function(a, *b)
    except np.linalg.LinAlgError:
        if _settings.linalg == "raise" or a.ndim < 2:
            raise
    # This raises again if it was a shape that is wrong.
    usual = function(np.broadcast_to(np.eye(*a.shape[-2:], dtype=a.dtype), a.shape), *b)
    if a.ndim == 2:
        return np.full_like(usual, np.nan)
    for position, matrix in enumerate(a):
        rest = [each if each.ndim == 1 else each[position] for each in b]
        usual[position] = _unchecked(function, matrix, *rest)
    return usual


def _by_columns(x: np.ndarray) -> np.ndarray:
    """cuSOLVER's matrices are in Fortran's order."""
    return x if x.ndim < 2 else _laid_out(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _inv(a: np.ndarray) -> np.ndarray:
    inverse = _unchecked(np.linalg.inv, a)
    return _by_columns(inverse) if a.ndim == 2 and a.flags.f_contiguous else inverse


def _tensorinv(a: np.ndarray, ind: int = 2) -> np.ndarray:
    return _inv(a.reshape(prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


def _widened(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """For a function that sums on its way, which NumPy does in the operands' own type."""
    arrays = [each for each in (*args, *options.values()) if isinstance(each, np.ndarray)]
    narrow = np.result_type(*arrays) if arrays else np.dtype(float)
    if narrow.char not in WIDER or options.keys() & {"dtype", "out", "returned"}:
        return function(*args, **options)
    wider: Any = WIDER[narrow.char]
    wide: list[Any] = [x.astype(wider) if isinstance(x, np.ndarray) else x for x in args]
    result = function(*wide, **options)
    if any(np.may_share_memory(result, x) for x in wide if isinstance(x, np.ndarray)):
        return function(*args, **options)  # `einsum` gives a view if it sums nothing
    return result.astype(narrow if result.dtype.kind == "c" else np.empty(0, narrow).real.dtype)


def _with_float16(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Where SciPy's function lacks float16, and CuPy's has it."""
    are_half = [getattr(each, "dtype", None) == np.float16 for each in args]
    wide = [x.astype(np.float32) if half else x for x, half in zip(args, are_half, strict=True)]
    result = function(*wide, **options)
    is_like_input = any(are_half[:1]) and "output" not in options
    is_widened = is_like_input and getattr(result, "dtype", None) == np.float32
    return result.astype(np.float16) if is_widened else result


@cache
def _parameters_of(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(signature(function).parameters)


def _around_ndimage(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    if own := options.keys() - _parameters_of(function):  # such as `texture_memory`
        refuse(f"the option `{min(own)}` of cupyx.scipy.ndimage.{function.__name__}")
    # For binary morphology, CuPy takes a size or a shape as a `structure` of ones.
    shape = options.get("structure")
    if function.__name__.startswith("binary_") and isinstance(shape, int | tuple | list):
        rank = np.size(options["axes"]) if "axes" in options else args[0].ndim
        options["structure"] = np.ones((shape,) * rank if isinstance(shape, int) else shape, bool)
    return _with_float16(function, *args, **options)


def _without_state(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """A filter's state has other elements in CuPy than in SciPy."""
    if "zi" in options or function.__name__ in ("lfilter_zi", "sosfilt_zi", "lfiltic"):
        refuse(f"a filter's state, as in cupyx.scipy.signal.{function.__name__},")
    return function(*args, **options)


def _around_linalg(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    # SciPy would take a batch of right-hand vectors for one matrix.
    if function.__name__ == "solve_triangular" and 1 < args[1].ndim < args[0].ndim:
        return function(args[0], args[1][..., None], **options)[..., 0]
    if function.__name__ == "bandwidth":
        return _with_float16(function, *args, **options)
    return function(*args, **options)


# Each gets SciPy's function of that module, and then the arguments.
AROUND_SCIPY: dict[str, Callable[..., Any]] = {
    "cupyx.scipy.linalg": _around_linalg,
    "cupyx.scipy.ndimage": _around_ndimage,
    "cupyx.scipy.signal": _without_state,
}


def matmul(a: np.ndarray, b: np.ndarray, *out: Any, **options: Any) -> Any:
    """NumPy's product of bfloat16 is float32."""
    result = np.matmul(a, b, *out, **options)
    is_widened = a.dtype == b.dtype and a.dtype.char == "E" and not (out or options)
    return result.astype(a.dtype) if is_widened else result


def _dot(a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None) -> Any:
    """CuPy's `out` may have any shape."""
    result = np.dot(a, b)
    if out is None:
        return result
    if out.size != result.size or out.dtype != result.dtype or not out.flags.c_contiguous:
        raise ValueError("`out` must have the result's size and dtype, and be in C order.")
    out[...] = np.reshape(result, out.shape)
    return out


def _can_cast(source: Any, target: Any, **options: Any) -> bool:
    """To NumPy, a device array is an object with a dtype, and so it may be the target too."""
    return np.can_cast(source, target.dtype if type(target) is np.ndarray else target, **options)


def _histogram(x: Any, weights: Any = None, **options: Any) -> Any:
    """CuPy adds weights in the widest type of their kind."""
    if weights is not None:
        weights = weights.astype({"f": float, "c": complex}.get(weights.dtype.kind, int))
    return np.histogram(x, weights=weights, **options)


def _min_scalar_type(a: Any) -> np.dtype[Any]:
    """CuPy does not look at an array's value."""
    return np.asarray(a).dtype if isinstance(a, np.ndarray | list) else np.min_scalar_type(a)


def _shares_memory(a: Any, b: Any, max_work: Any = None) -> bool:
    return (np.may_share_memory if max_work == "MAY_SHARE_BOUNDS" else np.shares_memory)(a, b)


def _hermitian(function: Callable[..., Any], a: np.ndarray, **options: Any) -> Any:
    """Unlike the rest of `linalg`, these take float16."""
    result = function(a.astype(np.float32) if a.dtype == np.float16 else a, **options)
    parts = [x.astype(a.dtype) if a.dtype == np.float16 else x for x in _parts(result)]
    return parts[0] if len(parts) == 1 else type(result)(parts[0], _by_columns(parts[1]))


def _complex(function: Callable[..., Any], a: np.ndarray) -> Any:
    parts = [x.astype(np.result_type(x, np.complex64)) for x in _parts(function(a))]
    return parts[0] if len(parts) == 1 else tuple(parts)


def _parts(result: Any) -> Any:
    return result if isinstance(result, tuple) else [result]


def _reducing(name: str) -> Callable[..., Any]:
    function = getattr(np, name)
    if name in SUMS:
        return accurate(function)
    return _position_of(function) if name.startswith("arg") else function


RULES: dict[str, Callable[..., Any]] = {
    **{name: partial(_reduction, name) for name in REDUCTIONS},
    **{name: partial(_scan, accurate(getattr(np, name))) for name in SCANS},
    **{n: _position_of(_ignoring_nan(getattr(np, n))) for n in ("nanargmax", "nanargmin")},
    **{n: _as_array(getattr(np, n)) for n in words("allclose array_equal array_equiv")},
    **{name: partial(_quantile, getattr(np, name)) for name in ("quantile", "percentile")},
    "count_nonzero": _as_array(np.count_nonzero),
    "argsort": _argsort,
    "take": indexing.take,
    "take_along_axis": indexing.take_along_axis,
    "put": indexing.put,
    "matmul": matmul,
    "dot": _dot,
    "can_cast": _can_cast,
    "min_scalar_type": _min_scalar_type,
    "inv": _inv,
    "tensorinv": _tensorinv,
    "unique_values": lambda x: np.unique(x, equal_nan=False),  # NumPy's own is not sorted
    "solve": lambda a, b: _by_columns(_unchecked(np.linalg.solve, a, b)),
    "cholesky": partial(_unchecked, np.linalg.cholesky),
    **{each.__name__: partial(_widened, each) for each in (np.linalg.norm, np.average, np.einsum)},
    "linspace": _linspace,
    "histogram": _histogram,
    "shares_memory": _shares_memory,
    **{name: partial(_hermitian, getattr(np.linalg, name)) for name in ("eigh", "eigvalsh")},
    **{name: partial(_complex, getattr(np.linalg, name)) for name in ("eig", "eigvals")},
}
