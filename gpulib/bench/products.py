"""The benchmark's matrix products and Dense layers."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

import gpulib
from gpulib import nn
from gpulib.array.core import Array
from gpulib.array.gemm import Planner, gemm, portable
from gpulib.bench.work import Contest, TimedCall, Work, installed

# The largest ‖found − exact‖ / ‖exact‖ that each precision may show.
TOLERANCE = {"int8": 0.0, "float16": 2e-3, "tf32": 2e-3, "float32": 1e-6}
TOLERANCE |= {"bfloat16": 4e-3, "float64": 1e-14}
ROWS, FEATURES = 65536, 128


def random(shape: tuple[int, ...], dtype: str, seed: int) -> Array:
    rng = gpulib.random.default_rng(seed)
    if dtype == "int8":
        return rng.integers(-128, 128, shape).astype(dtype)
    return rng.standard_normal(shape, dtype)


def sample(x: Array) -> np.ndarray:
    """Some 64 rows in float64, from the last one upwards by an odd step."""
    return x[:: -(len(x) // 64 | 1)].get().astype("float64")


def require_close(found: Array, exact: np.ndarray, kind: str) -> None:
    """Hold the sampled rows of `found` to their exact values."""
    require_within(float(np.linalg.norm(sample(found) - exact) / np.linalg.norm(exact)), kind)


def require_within(error: float, kind: str) -> None:
    if not error <= TOLERANCE[kind]:
        raise AssertionError(f"relative error {error:.1e}, where {TOLERANCE[kind]} is allowed")


def cupy_with_cublas() -> Any:
    """CuPy, if it can multiply matrices. gpulib's own needs leave cuBLAS out."""
    cupy = installed("cupy")
    try:
        cupy.ones((2, 2)) @ cupy.ones((2, 2))
    except (ImportError, RuntimeError):
        return None
    return cupy


def product(
    dtype: str, m: int, n: int, k: int, b_column_major: bool = False, path: Planner | None = None
) -> Contest:
    a = random((m, k), dtype, 1)
    b = random((n, k), dtype, 2).T if b_column_major else random((k, n), dtype, 2)
    ours = partial(gemm, a, b, path=path) if path else partial(gpulib.matmul, a, b)
    require_close(ours(), sample(a) @ b.get().astype("float64"), dtype)
    peers: dict[str, TimedCall] = {}
    if torch := installed("torch"):
        multiply = torch._int_mm if dtype == "int8" else torch.matmul
        peers["PyTorch"] = partial(multiply, torch.from_dlpack(a), torch.from_dlpack(b))
    if dtype != "int8" and (cupy := cupy_with_cublas()):  # CuPy's int8 product is int8
        peers["CuPy"] = partial(cupy.matmul, cupy.from_dlpack(a), cupy.from_dlpack(b))
    return Contest(ours, peers, 2 * m * n * k, "TOP/s" if dtype == "int8" else "TFLOP/s")


def dense_chain(kind: str) -> Contest:
    dtype, precision = ("float32", "tf32") if kind == "tf32" else (kind, "full")
    x = random((ROWS, FEATURES), dtype, 0)
    exact, layers = sample(x), []
    for seed in (1, 2, 3):
        layer = nn.Dense(
            FEATURES, FEATURES, gpulib.tanh, precision=precision, dtype=dtype, rng=seed
        )
        layer.bias = bias = random((FEATURES,), dtype, seed + 3)
        exact = np.tanh(exact @ layer.weight.get().T + bias.get())
        layers.append(layer)
    model = nn.Chain(*layers)
    require_close(model(x), exact, kind)

    def peer(library: Any, affine: Callable[..., Any]) -> TimedCall:
        first = library.from_dlpack(x)
        held = [[library.from_dlpack(y) for y in (each.weight, each.bias)] for each in layers]
        return lambda: reduce(lambda y, pair: library.tanh(affine(y, *pair)), held, first)

    peers = {}
    if torch := installed("torch"):
        torch.backends.cuda.matmul.allow_tf32 = kind == "tf32"
        peers["PyTorch"] = peer(torch, torch.nn.functional.linear)
    if kind != "tf32" and (cupy := cupy_with_cublas()):
        peers["CuPy"] = peer(cupy, lambda y, weight, bias: y @ weight.T + bias)
    return Contest(partial(model, x), peers)


SQUARES = (4096, 8192)
WORKS = [
    *(
        Work(f"float16, {s}³", partial(product, "float16", s, s, s), {"PyTorch": 1, "CuPy": 1})
        for s in SQUARES
    ),
    *(
        Work(
            f"float16, {s}³, WMMA alone",
            partial(product, "float16", s, s, s, path=portable.wmma),
            {"PyTorch": 0.5, "CuPy": 0.5},
        )
        for s in SQUARES
    ),
    *(
        Work(f"int8, {s}³, B {order}", partial(product, "int8", s, s, s, turned), {"PyTorch": goal})
        for order, turned, goal in (("column-major", True, 1.3), ("row-major", False, 6))
        for s in SQUARES
    ),
    *(
        Work(f"float16, {m}×{n}×{k}", partial(product, "float16", m, n, k), {"PyTorch": 0.9})
        for m, n, k in ((4097, 4095, 4099), (ROWS, FEATURES, FEATURES))
    ),
    *(
        Work(f"3 Dense with tanh, {kind}", partial(dense_chain, kind), {"PyTorch": 1.5} | more)
        for kind, more in (("float32", {"CuPy": 2.5}), ("tf32", {}), ("float16", {}))
    ),
]
