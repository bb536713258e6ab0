"""NumPy's arrays, lists and NumPy's own functions, mixed with device arrays."""

import copy
import pickle

import cupy as cp
import numpy as np

cp.ones(2) + np.ones(2)
np.ones(2) + cp.ones(2)
cp.ones(2) + np.array(1.0)
cp.ones(2) + np.ones(1)
cp.ones(2) + [1, 2]
[1, 2] * cp.ones(2)
cp.ones(2) == [1, 2]
cp.ones(2) == np.ones(2)
cp.ones(2) < np.array(2.0)
cp.ones(2) @ np.ones(2)
cp.ones(2).dot(np.ones(2))
cp.ones(2).dot([1, 2])
cp.ones(2).dot(2)
cp.ones(2).clip(np.zeros(2), 3)
cp.ones(2).take([0])
cp.ones(2).take(np.array([0]))
cp.ones(2).repeat([1, 2])
cp.ones(2).repeat(np.array([1, 2]))
cp.ones(2).searchsorted(1.0)
cp.ones(2).sum(out=np.zeros(()))
cp.add(cp.ones(2), 1, out=np.zeros(2))
cp.maximum([1, 2], cp.ones(2))
cp.exp((1, 2))
cp.add.outer(np.ones(2), [1, 2])
np.asarray(cp.ones(2))
np.array([cp.array(1.0), cp.array(2.0)])
np.sum(cp.ones(2))
np.mean(cp.ones((2, 2)), axis=0)
np.exp(cp.zeros(2))
np.add.reduce(cp.ones(2))
np.maximum.reduce(cp.ones(2))
np.linalg.norm(cp.ones(2))
np.fft.fft(cp.ones(2))
np.insert(cp.ones(2), 0, 1)
np.nanpercentile(cp.ones(2), 50)
np.concatenate([cp.ones(2), np.ones(2)])
np.allclose(cp.ones(2), np.ones(2))
np.zeros_like(cp.ones(2))
np.shape(cp.ones(2))
np.testing.assert_allclose(cp.ones(2), np.ones(2))
np.ones(3)[cp.array([0])]
cp.array([cp.array(1.0), cp.array(2.0)])
cp.array([cp.array(1.0), 2.0])
cp.array([cp.ones(2), np.ones(2)])
cp.array([np.ones(2), np.zeros(2)])
cp.array([cp.ones(2), cp.ones(3)])
cp.asarray(range(3))
cp.asarray(np.ones(2), copy=False)
cp.array(cp.ones(2), "float32", copy=False)
cp.array(np.ones(2), subok=True)
cp.asnumpy([1, 2])
cp.asnumpy(cp.array(1.0))
cp.get_array_module(np.ones(1), cp.ones(1)).__name__
cp.get_array_module([1]).__name__
cp.ones(2).get(out=np.zeros(2, "float32"))
cp.ones(2).get(out=np.zeros(4)[::2])
cp.ones(2).set([1, 2])
cp.ones(4)[::2].set(np.ones(2))
cp.ones(2).fill(np.ones(2))
cp.ones(2).fill(cp.ones(1))
memoryview(cp.ones(2))
cp.fromiter(range(3), "int32")
cp.frombuffer(b"\x01\x02", "uint8")
cp.fromfunction(lambda i: i * 2, (3,))
cp.random.shuffle([1, 2])
cp.random.permutation([1, 2]).shape
cp.random.choice([4, 4], 2)
cp.random.normal(np.zeros(2), 1).shape
cp.testing.assert_allclose(cp.ones(2), np.ones(2))
cp.testing.assert_array_equal(cp.ones(2), [1, 2])
cp.testing.shaped_arange((2, 2), cp, "int8")
cp.testing.shaped_random((2, 2), cp, seed=1)
copy.deepcopy(cp.ones((2, 3)).T)
pickle.loads(pickle.dumps(cp.ones((2, 3)).T))
len(pickle.dumps(cp.zeros(10000)[:2])) < 1000
b"cupy._core.core" in pickle.dumps(cp.ones(2))
pickle.loads(b"ccupy._core.core\narray\n(" + pickle.dumps(np.ones(2), 0)[:-1] + b"tR.")


def pickled_views_are_independent():
    x = cp.zeros(4)
    a, b = pickle.loads(pickle.dumps((x[:2], x[:2])))
    a[0] = 1
    return b


def host_array_in_place():
    x = np.ones(2)
    x += cp.ones(2)
    return x


def host_slice_from_device():
    x = np.zeros(2)
    x[:] = cp.ones(2)
    return x


def host_element_from_device():
    x = np.zeros(2)
    x[0] = cp.array(1.0)
    return x


def upload_is_a_copy():
    host = np.ones(2)
    x = cp.asarray(host)
    cp.cuda.Device().synchronize()
    host[0] = 5
    return x
