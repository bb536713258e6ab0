"""A call of each function, with other dtypes, another order, and each operand on the host.

`cupy_surface.py` reads the recording of these to learn which operands each function accepts.
"""

import re
from functools import partial

import cupy as cp
import numpy as np

NUMBERS = {
    "v": [3, 1, 4, 2],
    "w": [2, 7, 1, 8],
    "u": [1, 2, 4, 8],  # sorted
    "m": [[3, 1, 4, 1], [5, 9, 2, 6], [5, 3, 7, 8]],
    "n": [[2, 7, 1, 8], [2, 8, 1, 8], [4, 5, 9, 1]],
    "s": [[4, 1, 2], [1, 5, 0], [2, 0, 6]],  # symmetric and positive definite
    "r": [[1, 2, 0], [0, 1, 3], [4, 0, 1]],
    "t": np.arange(24).reshape(2, 3, 4).tolist(),
}
FIXED = {"i": [2, 0, 1, 2], "j": [[1], [0], [3]], "b": [True, False, True, False]}
OPERAND = re.compile(r"(?<![\w.'])[vwumnsrtijb](?![\w='])")

ONE_VECTOR = """
    argwhere array_repr array_str array2string asarray asanyarray asarray_chkfinite asfarray asnumpy
    atleast_1d atleast_2d atleast_3d angle common_type cumulative_prod cumulative_sum diag diagflat
    ediff1d flatnonzero imag iscomplex iscomplexobj isneginf isposinf isreal isrealobj
    min_scalar_type ndim real real_if_close roots shape size sort_complex trim_zeros unique
    unique_all unique_counts unique_inverse unique_values unwrap vander fft.fftshift fft.ifftshift
    fft.hfft fft.ihfft poly
"""
ONE_MATRIX = """
    all any amax amin argmax argmin argsort around array ascontiguousarray asfortranarray average
    copy corrcoef count_nonzero cov cumprod cumsum diagonal diff flip fliplr flipud gradient
    isfortran lexsort matrix_transpose max mean median min nan_to_num nanargmax nanargmin nancumprod
    nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd nansum nanvar nonzero ones_like prod
    ptp ravel require rot90 round sort squeeze std sum trace transpose trapezoid tril
    tril_indices_from triu triu_indices_from var zeros_like fft.fft fft.ifft fft.fft2 fft.ifft2
    fft.fftn fft.ifftn fft.rfft fft.irfft fft.rfft2 fft.irfft2 fft.rfftn fft.irfftn linalg.norm
    linalg.matrix_rank linalg.pinv
"""
ONE_SQUARE = """
    diag_indices_from linalg.cholesky linalg.cond linalg.det linalg.eigvalsh linalg.inv
    linalg.slogdet
"""
TWO_VECTORS = """
    allclose append array_equal array_equiv broadcast_arrays convolve correlate in1d inner
    intersect1d isclose isin may_share_memory meshgrid outer polyadd polymul polysub polyval
    result_type setdiff1d setxor1d shares_memory union1d vdot copyto
"""
JOINS = "column_stack concatenate dstack hstack stack vstack"
ALONG_AN_AXIS = "argmax argsort cumsum diff max mean median sort sum var fft.fft fft.rfft"
OTHERS = """
    argpartition(v, 1)[1]; partition(v, 1)[1]; array_split(m, 2); astype(m, 'float64')
    average(m, 1, v); bincount(i, v); broadcast_to(v, (2, 4)); choose(i, m); clip(m, v, w)
    compress(b, v); cross(s, r); delete(v, i); digitize(v, u); dot(m, v); dot(s, r); dsplit(t, 2)
    einsum('ij,kj->ik', m, n); einsum('ij->ji', m); expand_dims(m, 0); extract(b, v)
    fill_diagonal(s, 0); full((3, 4), v); full_like(m, 2); histogram(v, u); histogram(v, 3)
    histogram2d(v, w, 2); histogramdd(s, 2); hsplit(m, 2); interp(v, u, w); ix_(i, b); kron(s, r)
    linspace(v, w, 3); logspace(v, u, 3); matmul(s, r); matmul(t, v); moveaxis(t, 0, 2); pad(m, 1)
    pad(m, 1, 'edge'); percentile(m, v); percentile(m, 30); quantile(m, 0.3, 0); place(v, b, w)
    permute_dims(t, (1, 0, 2)); piecewise(v, b, [1, 0]); polyfit(u, w, 1); put(v, j, w)
    put_along_axis(m, j, 0, 1); putmask(v, b, w); ravel_multi_index((i, i), (3, 3)); repeat(m, 2, 0)
    repeat(v, i); reshape(m, (4, 3)); resize(m, (2, 5)); roll(m, 1, 0); rollaxis(t, 2)
    searchsorted(u, v); select([b], [v]); split(m, 3); swapaxes(t, 0, 1); take(v, i); take(m, i, 1)
    take_along_axis(m, j, 1); tensordot(s, r, 1); tile(m, 2); trapezoid(v, u); packbits(b)
    unravel_index(i, (2, 2)); vsplit(m, 3); where(b, v, w); apply_along_axis(cp.sum, 0, m)
    apply_over_axes(cp.sum, t, [0]); linalg.lstsq(s, r); linalg.matrix_power(s, 2); linalg.qr(s)
    linalg.norm(m, 1, 0); linalg.solve(s, r); linalg.svd(m, compute_uv=False); linalg.cross(s, r)
    linalg.tensorinv(s, 1); linalg.tensorsolve(s, r[0]); add(m, v); sqrt(m); diff(v, prepend=w)
"""
CALLS = [
    *(f"{name}(v)" for name in ONE_VECTOR.split()),
    *(f"{name}(m)" for name in ONE_MATRIX.split()),
    *(f"{name}(s)" for name in ONE_SQUARE.split()),
    *(f"{name}(v, w)" for name in TWO_VECTORS.split()),
    *(f"{name}((m, n))" for name in JOINS.split()),
    *(f"{name}(t, axis=1)" for name in ALONG_AN_AXIS.split()),
    *(call.strip() for call in re.split(r"[;\n]", OTHERS.strip())),
]


def run(call, dtype="float32", order="C", **elsewhere):
    """`elsewhere` says what an operand is if not a device array: "host", "list" or "number"."""
    operands = {}
    for name in OPERAND.findall(call):
        host = (
            np.array(NUMBERS[name], dtype, order=order)
            if name in NUMBERS
            else np.array(FIXED[name])
        )
        kinds = {"host": host, "list": host.tolist(), "number": 1}
        operands[name] = kinds[elsewhere[name]] if name in elsewhere else cp.asarray(host)
    result = eval(f"cp.{call}", {"cp": cp, **operands})
    return next(iter(operands.values())) if result is None else result


def _accepts(call, **elsewhere):
    """The values are those of the plain call, so only the side of the result is kept."""
    result = run(call, **elsewhere)
    while isinstance(result, tuple | list) and result:
        result = result[0]
    if isinstance(result, np.ndarray | np.generic):
        return "host"
    return "device" if isinstance(result, cp.ndarray) else "other"


def variants(call):
    names = dict.fromkeys(OPERAND.findall(call))
    yield call, partial(run, call)
    for dtype in ("int32", "float16", "bool", "uint8"):
        yield f"{call} {dtype}", partial(run, call, dtype)
    if names.keys() & set("mnsrt"):
        yield f"{call} F", partial(run, call, order="F")
    for name in names:
        for kind in ("host", "list", "number"):
            yield f"{call} {name}={kind}", partial(_accepts, call, **{name: kind})


ALONG_EACH_AXIS = """
    all amax argmax argsort count_nonzero cumprod cumsum flip mean median nanmax nanmean nansum prod
    ptp sort std sum fft.ifft fft.irfft linalg.norm
"""

CASES = {name: case for call in CALLS for name, case in variants(call)}
CASES |= {
    f"{name}(t, axis={axis}) in {order}": partial(run, f"{name}(t, axis={axis})", order=order)
    for name in ALONG_EACH_AXIS.split()
    for axis in (0, 1, 2)
    for order in "CF"
}
CASES |= {
    f"{call} in {order}": partial(run, call, order=order)
    for name in ("fftn", "rfftn", "irfftn")
    for call in (f"fft.{name}(t, axes={axes})" for axes in ((0, 1), (0, 2), (2, 1), (0, 1, 2)))
    for order in "CF"
}
