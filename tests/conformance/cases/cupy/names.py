"""The names, keywords and exception classes that CuPy has, and those that it lacks."""

from importlib import import_module
from importlib.util import find_spec

import cupy as cp
import cupyx
import numpy as np


def bases(kind):
    return [each.__name__ for each in kind.__mro__]


cp.insert
cp.errstate
cp.nanpercentile
cp.block
cp.matrix
cp.geomspace
cp.longdouble
cp.linalg.multi_dot
cp.linalg.vector_norm
cp.random.default_rng(0).normal
cp.random.default_rng(0).choice
cp.random.default_rng(0).permutation
cp.random.get_state
cp.random.PCG64
cp.cuda.no_such_thing
cp.cuda.runtime.no_such_thing
cp.ones(2).numpy
cp.ones(2).resize
cp.ones(2).ctypes
cp.ones(2).setflags
cp.add.identity
cp.add.nin, cp.modf.nout, cp.sqrt.types, cp.add.name
isinstance(cp.add, cp.ufunc), isinstance(cp.sum, cp.ufunc), isinstance(cp.sinc, cp.ufunc)
cp.float32 is np.float32, cp.pi, cp.newaxis, cp.float_, cp.NaN
find_spec("cupy.cuda.cudnn") is None, find_spec("cupy.anything") is None
find_spec("cupyx.scipy.sparse") is None, find_spec("cupy.cuda.texture") is None
import_module("cupy.cudnn")
import_module("cupyx.scipy.optimize")
import_module("cupy.cuda.runtime").getDeviceCount() > 0
hasattr(import_module("cupyx.scipy.ndimage"), "geometric_transform")
hasattr(import_module("cupyx.scipy.stats"), "norm")
import_module("cupyx.scipy.special").erf(cp.ones(2, "float32"))
import_module("cupyx.scipy.ndimage").uniform_filter(cp.ones((2, 2), "float32"), 2)
import_module("cupyx.scipy.ndimage").uniform_filter(np.ones((2, 2), "float32"), 2)
cupyx.rsqrt(cp.full(2, 4, "float32"))
cp.add(cp.ones(2), 1, where=cp.array([True, False]))
cp.add(cp.ones(2), 1, order="F")
cp.sum(cp.ones(2), where=cp.array([True, False]))
cp.ones(2).sum(initial=1)
cp.ones(2).max(initial=3)
cp.ones(2).mean(where=True)
cp.std(cp.ones(2), correction=1)
cp.argmax(cp.ones((2, 2)), 0, None, None, True)
cp.sort(cp.ones(2), kind="quicksort")
cp.sort(cp.ones(2), stable=True)
cp.argsort(cp.ones(2), kind="stable")
cp.zeros(2, like=cp.ones(2))
cp.zeros(2, device="cuda")
cp.zeros_like(cp.ones(2), subok=True)
cp.reshape(cp.ones(2), shape=(2, 1))
cp.reshape(cp.ones(2), newshape=(2, 1))
cp.concatenate(tup=[cp.ones(1)] * 2)
cp.clip(cp.ones(2), min=2)
cp.count_nonzero(cp.ones(2), keepdims=True)
cp.unique(cp.ones((2, 2)), axis=0)
cp.percentile(cp.arange(4.0), 50, method="nearest")
cp.percentile(cp.arange(4.0), 50, method="hazen")
cp.pad(cp.ones(2), 1, mode="median")
cp.histogram(cp.arange(4.0), bins="auto")
cp.packbits(cp.ones((2, 2), "uint8"), axis=0)
cp.einsum("i,i", cp.ones(2), cp.ones(2), out=cp.zeros(()))
cp.fft.fft(cp.ones(2), out=cp.zeros(2, "complex128"))
cp.linalg.cholesky(cp.eye(2), upper=True)
cp.linalg.pinv(cp.eye(2), hermitian=True)
cp.random.rand(2, size=2)
cp.random.randint(5, 5, 2)
cp.fuse()(lambda x, y: x * y + y)(cp.ones(2), cp.ones(2))
bases(cp.cuda.memory.OutOfMemoryError)
(
    bases(cp.cuda.compiler.CompileException)[0],
    issubclass(cp.cuda.compiler.CompileException, Exception),
)
bases(cp.cuda.runtime.CUDARuntimeError)
bases(cp.cuda.driver.CUDADriverError)
bases(cp.linalg.LinAlgError)
bases(cp.exceptions.AxisError)
cp.cuda.runtime.CUDARuntimeError(1).status, str(cp.cuda.runtime.CUDARuntimeError(1))
cp.cuda.driver.CUDADriverError(1).status, str(cp.cuda.driver.CUDADriverError(1))
cp.cuda.runtime.cudaDevAttrMultiProcessorCount, cp.cuda.runtime.memcpyDeviceToHost
cp.cuda.runtime.deviceGetAttribute(cp.cuda.runtime.cudaDevAttrWarpSize, 0)
[(kind.__module__, kind.__name__) for kind in (cp.ndarray, cp.cuda.Stream, cp.cuda.Device)]
callable(cp.testing.slow())


cp.poly(cp.arange(1.0, 6))
cp.linalg.eigvalsh(cp.stack([cp.eye(2), cp.ones((2, 2))]))
np.diff(cp.byte_bounds(cp.ones(8)[::2]))
setattr(cp.ones(1), "label", 1)  # noqa: B010
cp.random.seed(1.5)
bytes(cp.arange(2, dtype="int16"))
next(cp.arange(3, 6).flat)
cp.r_["-1", cp.ones(1), cp.ones(1)]
cp.array(5.0).take(0, axis=0)
cp.zeros(2, "i4,f4") == cp.ones(2, "i4,f4")
cp.ones(1).__dlpack__(dl_device=(1, 0), copy=False)


def a_fixed_seed_is_put_back():
    from cupy import testing

    before = cp.random.get_random_state()
    draws = []

    @testing.fix_random()
    def test_draw(self):
        draws.append(cp.random.rand(2))

    test_draw(None)
    test_draw(None)
    return draws[0] == draws[1], cp.random.get_random_state() is before


def a_generator_takes_another_source():
    generator = cp.random.default_rng(0)
    first = generator.random(2)
    generator.bit_generator = cp.random.XORWOW(0)
    return generator.random(2) == first


def a_copy_where_a_number_says():
    x = cp.zeros(2)
    cp.copyto(x, cp.ones(2), where=4)
    return x


def long_sums_of_bfloat16():
    from ml_dtypes import bfloat16

    x = (cp.arange(4000) % 4).astype(bfloat16)
    return x.sum(), x.mean()
