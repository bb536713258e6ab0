"""Reading and writing by slices, index arrays and masks."""

import cupy as cp
import cupyx
import numpy as np


def grid(rows=3, dtype="int64"):
    return cp.arange(rows * 4, dtype=dtype).reshape(rows, 4)


def assigned(key, value, dtype="int64"):
    x = grid(3, dtype)
    x[key] = value
    return x


def after(change, dtype="float32"):
    x = grid(3, dtype)
    change(x)
    return x


grid()[3]
grid()[-4]
grid()[0, 0, 0]
grid()[1.0]
grid()["a"]
grid()[::0]
grid()[::-1, ::2]
grid()[1:100]
grid()[0.0:2.0]
grid()[cp.array(1) :]
grid()[None, ..., None]
grid()[True]
grid()[()]
grid()[[0, 5]]
grid()[[]]
grid()[cp.array([0, -7])]
grid()[cp.array(7)]
grid()[np.array([0, 1])]
grid()[np.int32(1)]
grid()[cp.array([0.0])]
grid()[cp.array([1], "uint8")]
grid()[:, [3, 0]]
grid()[:, cp.array([[3], [0]])]
grid()[[0, 1], [1, 9]]
grid()[5, [1, 2]]
grid()[[0, 1], [1, 2, 3]]
grid()[range(2)]
grid()[(0, 1), (1, 2)]
grid()[[cp.array(0), cp.array(1)]]
grid()[grid() > 8]
grid()[np.array([True, False, True])]
grid()[[True, False, True]]
grid()[cp.array([True, False])]
grid()[:, cp.array([True, False, True, False])]
grid()[cp.array([True, False, True]), cp.array([0, 1])]
grid()[cp.ix_([0, 2], [1, 3])]
grid().reshape(3, 2, 2)[[0, 1], :, [1, 0]]
grid().T[[0, 1]]
cp.zeros(0)[cp.array([0])]
grid().take(cp.array([13, -14]))
grid().take(20)
grid().take(cp.array([1]), mode="clip")
cp.take_along_axis(grid(), cp.array([[5], [0], [1]]), 1)
grid().flat[5]
grid().flat[2:5]
grid().flat[[1, 2]]
grid().flat[20]
list(grid(1).flat)
grid().diagonal(1)
cp.choose(cp.array([0, 3]), cp.ones((2, 2)))
cp.where(grid() > 9)
cp.where(grid() > 9, 1)
cp.array(1).nonzero()
assigned(0, 9)
assigned(0, 2.7)
assigned(0, 1j)
assigned(0, 300, "uint8")
assigned(0, -1, "uint8")
assigned(0, float("nan"))
assigned(0, [1, 2, 3, 4])
assigned(0, np.ones(4))
assigned(0, np.array(7))
assigned((0, 0), np.ones(1))
assigned((0, 0), cp.ones(1))
assigned(0, cp.ones((1, 1, 4)))
assigned(0, cp.ones(3))
assigned(0, cp.array([-1.5, 2.5, float("nan"), 1e30]), "int32")
assigned(slice(None), np.ones((3, 4)))
assigned(7, 0)
assigned([0, 4], 9)
assigned([0], np.ones(4))
assigned([0], [1, 2, 3, 4])
assigned(cp.array([0]), cp.array([-1.5, 2.5, float("nan"), 1e30]), "uint8")
assigned(grid() > 8, 0)
assigned(grid() > 8, np.array([1, 2, 3]))
assigned(grid() > 8, cp.array([1, 2]))
assigned((slice(None), [0, 1]), cp.array([7, 8]))
after(lambda x: x.diagonal().fill(0))
after(lambda x: cp.diag(x).fill(0))
after(lambda x: cp.einsum("ii->i", x[:, :3]).fill(0))
after(lambda x: cp.broadcast_to(x[0], (1, 4)).fill(0))
after(lambda x: x.imag.fill(1))
after(lambda x: x[1, 1].fill(0))
after(lambda x: x[cp.array(1)].fill(0))
after(lambda x: x.flat.__setitem__(slice(None, None, 5), 0))
after(lambda x: x.put(cp.array([13]), 0))
after(lambda x: x.put([13], 0, mode="raise"))
after(lambda x: x.__setitem__(slice(1, None), x[:-1]))
after(lambda x: x.__iadd__(x[::-1]))
after(lambda x: cp.copyto(x, 0, where=x > 5))
after(lambda x: cp.copyto(x, cp.full(4, 0.5)), "int32")
after(lambda x: cp.add.at(x, cp.array([0, 0, 4]), 1))
after(lambda x: cp.add.at(x, [0, 0], 1), "int8")
after(lambda x: cp.add.at(x, [0, 0], 1), "int64")
after(lambda x: cp.add.at(x, [0, 0], 1), "complex64")
after(lambda x: cp.subtract.at(x, [0, 0], 1))
after(lambda x: cp.multiply.at(x, [0, 0], 2))
after(lambda x: cp.maximum.at(x, [0, 0], 2))
after(lambda x: cp.bitwise_or.at(x, [0, 0], 2), "int32")
after(lambda x: cupyx.scatter_add(x, ([0, 0], [1, 1]), cp.array([1, 2])))
cp.add.reduce(grid())
cp.add.accumulate(grid())
cp.add.reduceat(grid(), [0, 2])
cp.maximum.reduce(grid())
cp.maximum.accumulate(grid())
cp.logical_or.reduce(grid() > 0)
cp.subtract.outer(cp.arange(2), cp.arange(3))
