"""The dtype of a result, and the dtypes that a function refuses."""

from functools import partial

import cupy as cp
import numpy as np

cp.array([1, 2])
cp.array([1.0, 2])
cp.array([])
cp.array(["a"])
cp.array([None])
cp.array([[1, 2], [3]])
cp.array([2**63])
cp.asarray(np.array(["2020-01-01"], "datetime64[D]")).dtype
cp.asarray(np.ones(2, ">f4"))
cp.zeros(2, "longdouble").dtype
cp.zeros(2, object)
cp.zeros(2, [("a", "f4"), ("b", "i4")])["b"]
cp.arange(3, dtype="float16")
cp.arange(0, 1, 0.25)
cp.arange(np.int32(3))
cp.arange(np.float32(3))
cp.arange(0, 5, 1.5, dtype="int32")
cp.arange(1, 1, 0)
cp.linspace(0, 5, 3, dtype="int32")
cp.linspace(0, 1, 3, retstep=True)
cp.eye(2, dtype="bool")
cp.identity(2)
cp.tri(2)
cp.indices((2, 2))
cp.hanning(4)
float(cp.ones(1))
cp.fft.fftfreq(4)
cp.mgrid[0:2, 0:1:3j]
cp.r_[cp.ones(2, "float32"), 3]
cp.r_[0:3]
cp.c_[cp.ones(2), cp.zeros(2)]
cp.ones(2, "int32") + cp.ones(2, "float32")
cp.ones(2, "int64") + cp.ones(2, "uint64")
cp.ones(2, "int8") + cp.ones(2, "float16")
cp.ones(2, "int8") / cp.ones(2, "int8")
cp.ones(2, "int32") / cp.ones(2, "float32")
cp.ones(2, "bool") / cp.ones(2, "bool")
cp.ones(2, "bool") - cp.ones(2, "bool")
-cp.ones(2, "bool")
+cp.ones(2, "bool")
~cp.ones(2, "float32")
cp.ones(2, "float32") << 1
cp.ones(2, "complex64") // 2
cp.array([1j, 2]) < cp.array([2j, 1])
cp.array([-1], "int64") < cp.array([2**63], "uint64")
cp.add(cp.ones(2), 1, dtype="float32")
cp.add(cp.ones(2), 1.5, dtype="int32")
cp.add(cp.ones(2), 1.5, out=cp.zeros(2, "int32"))
cp.add(cp.ones(2), 1.5, out=cp.zeros(2, "int32"), casting="unsafe")
cp.add(cp.ones(2), 1, out=cp.zeros((2, 2)))
cp.add(cp.ones(2), 1, out=cp.zeros(3))
cp.ones(2, "uint8").sum()
cp.ones(2, "bool").sum()
cp.ones(2, "bool").cumsum()
cp.ones(2, "bool").mean()
cp.ones(2, "uint8").cumsum()
cp.ones(2, "complex64").var()
cp.full(3, 100, "int8").sum(dtype="int8")
cp.ones(2, "float32").sum(out=cp.zeros((), "float64"))
cp.arange(3).argmax(dtype="int32")
cp.ones((2, 2), "int8") @ cp.ones((2, 2), "int8")
cp.ones((2, 2), "bool") @ cp.ones((2, 2), "bool")
cp.ones((2, 2), "float32") @ cp.ones((2, 2), "float64")
cp.concatenate([cp.ones(1, "int32"), cp.ones(1, "float32")])
cp.ones(2, "bool").round()
cp.array([15, 25]).round(-1)
cp.sort(cp.array([True, False]))
cp.sort(cp.array([2j, 1j], "complex64"))
cp.bincount(cp.array([1, 1], "uint8"))
cp.bincount(cp.array([1.0]))
cp.bincount(cp.array([-1]))
cp.linalg.inv(cp.eye(2, dtype="complex64"))
cp.fft.fft(cp.ones(2, "float64"))
cp.random.rand(2, dtype="float32").dtype
cp.random.rand(2, dtype="float16").dtype
cp.random.randn(2).dtype
cp.random.randn().shape
cp.random.randint(0, 5, 2).dtype
cp.random.randint(0, 5).shape
cp.random.normal(0, 1, 2, "float32").dtype
cp.random.uniform(size=2, dtype="float32").dtype
cp.random.permutation(3).dtype
cp.random.poisson(2, 3).dtype
cp.random.binomial(2, 0.5, 3).dtype
cp.random.choice(3, 2).dtype
cp.random.choice(3)
cp.random.choice(3, 2, replace=False, p=[0.5, 0.25, 0.25]).shape
cp.random.default_rng(0).integers(0, 5, 2).dtype
cp.random.default_rng(0).random(2, "float32").dtype
cp.random.default_rng(0).standard_normal(2, dtype="float32").dtype
cp.random.default_rng(0).uniform(0, 1, 2).dtype
cp.random.RandomState(0).rand(2, 3).shape
cp.random.Generator(cp.random.XORWOW(1)).random(2).shape


def in_place_keeps_the_dtype():
    x = cp.ones(2, "float32")
    x += cp.ones(2, "float64")
    return x


def in_place_float_into_int():
    x = cp.ones(2, "int32")
    x *= 0.5
    return x


def in_place_division_of_int():
    x = cp.ones(2, "int32")
    x /= 2
    return x


def in_place_product_makes_a_new_array():
    x = first = cp.ones((2, 2))
    x @= cp.ones((2, 2))
    return x is first, first


def bfloat16_arithmetic():
    import ml_dtypes

    x = cp.arange(3).astype(ml_dtypes.bfloat16)
    return x + x, x * 2.0, x.sum()


def _apply(name, dtype):
    function = getattr(cp, name)
    return function(*[cp.array([1, 2, 3]).astype(dtype)] * function.nin)


UFUNCS = """
    absolute arctan2 cbrt ceil conjugate copysign divide exp fabs fix float_power floor floor_divide
    fmod frexp gcd heaviside i0 isnan ldexp logical_and maximum modf power reciprocal rint sign
    signbit sinc square trunc
"""
CASES = {
    f"{name} of {dtype}": partial(_apply, name, dtype)
    for name in UFUNCS.split()
    for dtype in ("bool", "int8", "int32", "complex64")
}
