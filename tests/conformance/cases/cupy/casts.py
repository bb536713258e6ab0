"""Casts, sums and arithmetic at the edges of a type."""

from functools import partial

import cupy as cp
import numpy as np

NAN, INF = float("nan"), float("inf")
EDGES = [NAN, INF, -INF, -1.5, -0.5, 2.9, 200, 300, -200, 40000, 70000, 3e9, -3e9, 5e9, 1e19, 1e30]


def floats(*values, dtype="float32"):
    return cp.array(values, dtype)


def bits(x):
    return x.view(f"uint{8 * x.itemsize}")


def _cast(source, target):
    return cp.asarray(np.array(EDGES, source)).astype(target)


CASES = {
    f"{source} to {target}": partial(_cast, source, target)
    for source in ("float16", "float32", "float64")
    for target in ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
}

cp.asarray(np.array([-1.5, 300.0]), "uint8")
cp.asarray(floats(-1.5, NAN), "uint32")
cp.array(floats(-1.5, NAN), "uint32")
cp.ascontiguousarray(floats(-1.5, NAN), "uint32")
cp.rint(floats(-1.5, NAN), out=cp.zeros(2, "uint32"), casting="unsafe")
cp.array([-1, 300]).astype("uint8")
cp.array([1 + 2j]).astype("float32")
cp.array([2j]).astype("bool")
cp.ones(2).astype("int32", casting="safe")
cp.ones(2).astype(str)
floats(70000, 1e-8, 2049).astype("float16")
cp.ones((5000, 2), "float16").sum(axis=0)
cp.ones((5000, 2), "float16").mean(axis=0)
cp.full(5000, 100, "float16").mean()
cp.full(5000, 100, "float16").sum()
cp.ones((5000, 2), "float16").sum(axis=0, dtype="float16")
cp.nansum(cp.ones((5000, 2), "float16"), axis=0)
(cp.arange(10000) % 3).astype("float16").reshape(5000, 2).var(axis=0)
cp.full((400000, 2), 0.1, "float32").sum(axis=0)
cp.full((400000, 2), 0.1, "float32").mean(axis=0)
cp.full((400000, 2), 0.1, "complex64").sum(axis=0)
cp.average(cp.full((400000, 2), 0.1, "float32"), axis=0)
cp.linalg.norm(cp.full((400000, 2), 0.1, "float32"), axis=0)
cp.full(400000, 0.1, "float32").cumsum()[-1]
cp.ones(5000, "float16") @ cp.ones(5000, "float16")
cp.einsum("ij->j", cp.ones((5000, 2), "float16"))
bits(floats(1e-40) * 1)
bits(floats(1e-20) * floats(1e-20))
bits(floats(1e-40) + floats(1e-40))
bits(floats(1e-40).copy())
bits(floats(1e-40)[cp.array([0])])
bits(floats(1e-40, 1e-40).sum())
bits(cp.exp(floats(-100)))
bits(floats(1e-40, dtype="float64").astype("float32"))
bits(floats(1e-310, dtype="float64") * 1)
bits(floats(1e-6, dtype="float16") * 1)
floats(1e-40) > 0
bits(floats(-2e-38, 2e-38) * 0.5)
bits(floats(1, -1) / floats(1e-40, 1e-40))
bits(cp.sqrt(floats(1e-40)))
bits(abs(floats(-1e-40)))
bits(cp.maximum(floats(1e-40), 0))
(cp.arange(1, 25, dtype="complex64") * (1 + 0.375j) / (0.3 - 7j)).view("int32")
(cp.arange(1, 25, dtype="complex128") * (1 + 0.375j) / (0.3 - 7j)).view("int64")
abs(cp.arange(1, 25, dtype="complex64") + 0.3j).view("int32")
abs(cp.arange(1, 25, dtype="complex128") + 0.3j).view("int64")
cp.array([1 + 1j, 0j]) / 0
floats(1e-40).astype("float64")
cp.log(floats(1e-40))
1 / floats(1e-38, 1e-39)
cp.array([5, -5, 0]) // 0
cp.array([5, -5, 0]) % 0
cp.array([5, -5, 0]) / 0
cp.array([7, -7]) // -2, cp.array([7, -7]) % -2, cp.fmod(cp.array([7, -7]), -2)
floats(1, -1, 0) // 0
floats(1, -1, 0) % 0
floats(1.0, dtype="float64") // 0.1, floats(1.0, dtype="float64") % 0.1
floats(5, -5) % INF
cp.array([1, -8], "int32") << 33
cp.array([1, -8], "int32") >> 33
cp.array([3]) ** 39
cp.array([2, 1, -1]) ** cp.array([-1, -1, -1])
cp.abs(cp.array([-128], "int8"))
cp.sign(floats(NAN, -0.0, 2))
cp.maximum(floats(NAN, 1), floats(1, NAN)), cp.fmax(floats(NAN, 1), floats(1, NAN))
floats(1, NAN, 3).max(), floats(1, NAN, 3).argmax(), floats(1, NAN, 3).argmin()
cp.nanmax(floats(NAN, NAN))
cp.nanargmax(floats(NAN, NAN))
cp.median(floats(1, NAN, 3))
cp.clip(floats(NAN, 5), 0, 1)
cp.clip(floats(1, 5), 3, 2)
cp.sort(floats(NAN, 1, -INF)), cp.argsort(floats(NAN, 1, 1, -INF))
cp.unique(floats(NAN, 1, NAN))
cp.nan_to_num(floats(NAN, INF, -INF))
floats(0.5, 1.5, 2.5, 2.675).round(), floats(2.675, 1e30).round(2)
cp.sqrt(floats(-1)), cp.log(floats(0, -1))
cp.zeros(0).sum(), cp.zeros(0).mean(), cp.zeros(0).all()
cp.zeros(0).max()
cp.zeros(0).argmax()
cp.ones(1).var(ddof=1)
cp.ones((2, 2)).sum(axis=2)
cp.isfinite(cp.linalg.inv(cp.ones((2, 2)))).all()
cp.isfinite(cp.linalg.solve(cp.ones((2, 2)), cp.arange(2.0))).all()
cp.isfinite(cp.linalg.cholesky(-cp.eye(2))).all()
cp.linalg.det(cp.ones((2, 2))) == 0
cp.linalg.inv(cp.ones((2, 3)))
cp.linalg.inv(cp.ones(2))


def singular_matrix_raises_on_request():
    import cupyx

    with cupyx.errstate(linalg="raise"):
        return cp.linalg.inv(cp.ones((2, 2)))


def random_numbers():
    return cp.random.RandomState(0).rand(3)


def a_long_scan_in_float16():
    return cp.ones(4096, "float16").cumsum()[-1]
