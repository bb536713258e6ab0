"""Random products in every layout, and their check against float64 or exact integers."""

from contextlib import contextmanager
from unittest import mock

import ml_dtypes
import numpy as np

import gpulib
import gpulib.array.gemm as product
from gpulib.array.core import Array
from gpulib.array.dtypes import is_float
from gpulib.runtime.memory import Buffer

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
}

# Each layout as the shape of a parent, and the view of it that has shape (r, c).
LAYOUTS = {
    "rows": lambda r, c: ((r, c), lambda x: x),
    "columns": lambda r, c: ((c, r), lambda x: x.T),
    "padded rows": lambda r, c: ((r + 1, c // 16 * 16 + 32), lambda x: x[1:, 16 : 16 + c]),
    "padded columns": lambda r, c: ((c + 1, r // 16 * 16 + 32), lambda x: x[1:, 16 : 16 + r].T),
    "offset": lambda r, c: ((r + 1, c // 16 * 16 + 32), lambda x: x[1:, 1 : 1 + c]),
    "stepped": lambda r, c: ((2 * r, 3 * c), lambda x: x[::2, 1::3]),
    "reversed": lambda r, c: ((r, c), lambda x: x[::-1, ::-1]),
    "broadcast": lambda r, c: ((1, c), lambda x: np.broadcast_to(x, (r, c))),
}


def random(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if is_float(dtype):
        return rng.standard_normal(shape).astype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.2
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def upload(values, layout="rows", memory="device"):
    """`values` as a view of a parent whose other elements would spoil a sum that read them."""
    shape, view = LAYOUTS[layout](*values.shape)
    parent = np.full(shape, np.nan if is_float(values.dtype) else 77).astype(values.dtype)
    seen = view(parent)
    if layout == "broadcast":
        parent[: len(values)] = values[:1]
    else:
        seen[...] = values
    buffer = Buffer(parent.nbytes, memory)
    buffer.write(parent)
    offset = seen.ctypes.data - parent.ctypes.data if seen.size else 0
    return Array(buffer, seen.shape, seen.dtype, seen.strides, offset), seen


@contextmanager
def poisoned_outputs():
    """Results start as NaN, or as -1, so that an element that is never written shows."""

    def poisoned(nbytes, memory):
        buffer = Buffer(nbytes, memory)
        buffer.write(np.full(nbytes, 0xFF, "u1"))
        return buffer

    with mock.patch.object(product, "Buffer", poisoned):
        yield


def check(kind, m, n, k, layouts=("rows", "rows"), activation=None, biased=False, **options):
    """Multiply random (m, k) and (k, n) of a dtype, or of "tf32", and check every element."""
    case = f"{kind} {m}×{n}×{k} {layouts} {activation} biased={biased} {options}"
    dtype, rng = np.dtype("float32" if kind == "tf32" else kind), np.random.default_rng([m, n, k])
    result, memory = np.dtype("int32" if kind == "int8" else dtype), options.get("memory", "device")
    left = random(rng, (m, k), dtype)
    if is_float(dtype):
        left /= dtype.type(max(k, 1) ** 0.5)
    a, left = upload(left, layouts[0], memory)
    b, right = upload(random(rng, (k, n), dtype), layouts[1], memory)
    row, shift = upload(random(rng, (1, n), result), "stepped")
    bias = Array(row.buffer, (n,), result, row.strides[1:], row.offset) if biased else None
    shift = shift * biased
    precision = "tf32" if kind == "tf32" else "full"
    with poisoned_outputs():
        out = product.gemm(a, b, bias=bias, activation=activation, precision=precision, **options)
    assert (out.shape, out.dtype, out.memory) == ((m, n), result, memory), case
    found = out.get()

    if not is_float(dtype):
        wide = np.dtype("float64") if kind == "int8" else dtype  # exact, and far quicker
        exact = (left.astype(wide) @ right.astype(wide)).astype(result) + shift
        np.testing.assert_array_equal(found, ACTIVATIONS[activation](exact), case)
        return
    left, right = left.astype("float64"), right.astype("float64")
    exact = ACTIVATIONS[activation](left @ right + shift)
    # Rounding errors add like a random walk: those of the operands, of the sum, and of the result.
    spread = np.sqrt(left**2 @ right**2) + abs(shift)
    unit = np.finfo("float64" if kind == "float64" else "float32").eps
    operand = 2**-11 if kind == "tf32" else 0  # a broadcast operand's errors all lean one way
    walk = 4 * operand + unit * (8 + 4 * k**0.5)
    allowed = walk * spread + (float(ml_dtypes.finfo(result).eps) + operand) * abs(exact) + 4 * unit
    wrong = ~(abs(found - exact) <= allowed)
    assert not wrong.any(), (
        f"{case}: {wrong.sum()} wrong, first at {np.argwhere(wrong)[0]}: "
        f"{found[wrong][0]} for {exact[wrong][0]}"
    )


# Each batch as the shapes of two parents, and the views of them that are multiplied.
BATCHES = {
    "plain": lambda m, n, k: ((5, m, k), (5, k, n), lambda a, b: (a, b)),
    "b turned": lambda m, n, k: ((5, m, k), (5, n, k), lambda a, b: (a, b.swapaxes(-1, -2))),
    "a turned": lambda m, n, k: ((5, k, m), (5, k, n), lambda a, b: (a.swapaxes(-1, -2), b)),
    "one a": lambda m, n, k: ((m, k), (5, k, n), lambda a, b: (a, b)),
    "one b": lambda m, n, k: ((2, 3, m, k), (k, n), lambda a, b: (a, b)),
    "one b, with gaps": lambda m, n, k: ((3, m + 1, k), (k, n), lambda a, b: (a[:, 1:], b)),
    "crossed": lambda m, n, k: ((3, 1, m, k), (2, k, n), lambda a, b: (a, b)),
    "heads": lambda m, n, k: (
        (2, m, 3, k),
        (2, n, 3, k),
        lambda a, b: (a.transpose(0, 2, 1, 3), b.transpose(0, 2, 3, 1)),
    ),
    "reversed": lambda m, n, k: ((3, m, k), (3, k, n), lambda a, b: (a[::-1], b)),
    "three axes": lambda m, n, k: ((2, 1, 2, m, k), (3, 1, k, n), lambda a, b: (a, b)),
}


def check_batch(kind, m, n, k, batch, **options):
    """Multiply a batch of small whole numbers, whose product is exact in every dtype's sums."""
    *shapes, view = BATCHES[batch](m, n, k)
    rng, dtype = np.random.default_rng([m, n, k]), "float32" if kind == "tf32" else kind
    hosts = [rng.integers(-3, 4, shape).astype("float64") for shape in shapes]
    a, b = view(*(gpulib.asarray(host.astype(dtype)) for host in hosts))
    with poisoned_outputs():
        out = product.gemm(a, b, precision="tf32" if kind == "tf32" else "full", **options)
    exact = np.matmul(*view(*hosts)).astype(out.dtype)
    case = f"{kind} {m}×{n}×{k} {batch} {options}"
    np.testing.assert_array_equal(out.get().astype("f8"), exact.astype("f8"), case, strict=True)


def check_every_path():
    """Ragged products whose operands end with their allocations, for the memory checkers."""
    for kind in ("float32", "float16", "tf32", "int8"):
        for layouts in (("rows", "columns"), ("columns", "rows")):
            for shape in ((304, 272, 336), (131, 77, 205), (131, 77, 1023), (48, 16, 4112)):
                check(kind, *shape, layouts, biased=True)
                if kind != "float32":
                    check(kind, *shape, layouts, biased=True, path=product.portable.wmma)
    for kind in ("float32", "float16"):
        check(kind, 4090, 4088, 72)  # the large tiles, and clusters
    check("float16", 4090, 4088, 72, path=product.portable.wmma)
    check("float32", 1001, 509, 300, ("rows", "columns"), biased=True)  # cut in thirds, on Hopper
    check("float64", 301, 264, 334, biased=True)
    check("bfloat16", 40, 72, 20_008, biased=True)  # split into parts
    for batch in ("heads", "crossed"):
        check_batch("float16", 72, 88, 40, batch)
        check_batch("float16", 67, 35, 41, batch)
    check("float32", 1001, 3, 2, biased=True)
    check("float32", 2, 3, 10_001, biased=True)
