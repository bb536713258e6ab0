"""Strides, flags, and whether a result is a view. A kernel sees only an address."""

import cupy as cp
import numpy as np


def cube(xp=cp):
    return xp.arange(24, dtype="float32").reshape(2, 3, 4)


def turned(xp=cp):
    """Neither in C order nor in Fortran's."""
    return cube(xp).transpose(2, 0, 1)


def square(order="C"):
    return cp.array([[4, 1, 2], [1, 5, 0], [2, 0, 6]], "float32", order=order)


def shares(function, dtype="float32"):
    x = cube().astype(dtype)
    return function(x).data.mem.ptr == x.data.mem.ptr


def layouts(arrays):
    return [(x.shape, x.dtype, x.strides) for x in arrays]


cp.asarray(turned(np))
cp.array(turned(np))
cp.asarray(cube(np).T)
cp.asarray(cube(np).T[::2])
cp.asarray(cube(np)[::-1])
cp.asarray(cube(np), order="F")
cp.asarray(np.broadcast_to(np.ones(3), (2, 3)))
cp.array([cube(np).T])
cp.array([cube().T])
cp.array(turned())
cp.asarray(turned())
cp.asarray(turned(), "float64")
cp.array(cube(), ndmin=4)
turned().copy()
turned().copy("K")
cube().T.copy("A")
cp.copy(turned())
turned().astype("float64")
cube()[::-1, :, ::2].astype("int32")
cp.broadcast_to(cp.ones(3), (2, 3)).astype("float32")
cp.zeros_like(turned())
cp.empty_like(turned()).strides
cp.empty_like(cube(np).T).strides
cp.empty_like(cube().T, shape=(2, 2)).strides
cp.full_like(turned(), 1)
cp.zeros((2, 3), order="F")
cp.ones((2, 3), order="F")
cp.full((2, 3), 1, order="F")
cp.eye(2, 3, order="F")
cp.zeros((2, 3), order="K")
cp.ndarray((2, 3), "float32", order="F").strides
cp.ndarray((2, 3), "float32", strides=(4, 8)).strides
turned() + 1
cube().T * cube().T
cp.where(cube().T > 3, cube().T, 0)
turned().sum(0)
turned().cumsum(1)
turned().round()
turned().clip(1, 5)
turned().reshape(4, 6)
turned().reshape(24)
cube().reshape(4, 6, order="F")
cube().T.reshape(4, 6, order="A")
cube().T.ravel("K")
cube()[0, 0, ::2].ravel()
cube()[0, 0, ::2].reshape(-1)
cube().flatten("F")
cube().reshape(5, -1)
cube().view("uint8").strides
cube().T.view("uint8")
cube().view("complex64").real
cp.ascontiguousarray(cp.array(1.0))
cp.require(cube(), requirements="F")
cp.meshgrid(cp.arange(2), cp.arange(3), copy=False)
cp.concatenate([cube().T, cube().T])
cp.stack([cube(), cube()], axis=-1)
cp.sort(cube(), axis=0)
cp.lib.stride_tricks.sliding_window_view(cp.arange(5), 3)
cp.lib.stride_tricks.as_strided(cp.arange(6), (2, 2), (16, 8))
cp.fft.fft(cube(), axis=0)
cp.fft.ifft(cube().T)
cp.fft.fft2(cube(), axes=(0, 1))
cp.fft.fftn(turned())
cp.fft.rfft(cube(), axis=0)
cp.fft.irfft(cube(), axis=0)
cp.fft.rfft2(cube(), axes=(0, 1))
cp.fft.fft(cube(), n=6, axis=1)
cp.linalg.inv(cp.stack([square(), square()]))
cp.linalg.solve(cp.stack([square(), square()]), cp.stack([square(), square()]))
cp.linalg.solve(square(), cp.ones(3, "float32"))
cp.linalg.cholesky(cp.stack([square(), square()]))
layouts(cp.linalg.eigh(square()))
layouts(cp.linalg.eigh(cp.stack([square(), square()])))
layouts(cp.linalg.eig(square()))
layouts(cp.linalg.svd(cube()[0]))
layouts(cp.linalg.svd(cube()[0].T))
layouts(cp.linalg.svd(cube()[0], full_matrices=False))
layouts(cp.linalg.svd(cube()))
layouts(cp.linalg.qr(cube()[0].T))
layouts(cp.linalg.qr(cube()))
square("F") @ square("F")
cube() @ cube().transpose(0, 2, 1)
cp.einsum("ijk,ilk->lji", cube(), cube())
cp.einsum("ijk->kj", cube())
turned().get()
cube().T.get(order="A")
cp.asnumpy(cube(), order="F")
turned().flags.c_contiguous, cube().T.flags["F_CONTIGUOUS"], cube().flags.owndata, cube().flags.forc
cp.ones(2).flags.owndata
cp.ones(2).flags.writeable
cp.ones(2).base, cube()[0].base.shape
turned().__cuda_array_interface__["strides"], cube().__cuda_array_interface__["strides"]
cube().__cuda_array_interface__["stream"]
turned().reduced_view()
shares(cp.asarray)
shares(cp.ravel)
shares(cp.flip)
shares(cp.real)
shares(cp.conj)
shares(lambda x: x.conj())
shares(lambda x: x.round(), "int32")
shares(lambda x: x.astype("float32", copy=False))
shares(lambda x: x.flatten())
shares(lambda x: x[:, ::2].reshape(2, 2, 2, 2))
shares(lambda x: cp.split(x, 2)[1])
shares(lambda x: cp.diff(x, 0))
shares(lambda x: cp.nan_to_num(x, copy=False))
shares(lambda x: cp.from_dlpack(x))
cube()[1].data.ptr % 256, cp.ones(3, "uint8").data.ptr % 256


def shape_is_set_in_place():
    x = cube()
    x.shape = (6, 4)
    return x


def sort_in_place_of_a_view():
    x = cube()[0, :, ::-2]
    x.sort()
    return x


def subclass_is_kept():
    class Tagged(cp.ndarray):
        pass

    x = cube().view(Tagged)
    return [type(each) for each in (x[0], x + 1, x.T, x.sum(), x.copy(), cp.exp(x))]
