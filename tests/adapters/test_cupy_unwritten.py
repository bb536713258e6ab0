"""What CuPy's own operations do with unwritten memory: a copy carries it, and a use is told."""

import numpy as np
import pytest

import gpulib
from gpulib.adapters.cupy.modules import look_up
from gpulib.adapters.memory import emulator
from gpulib.faults import CheckOptions
from gpulib.runtime.unwritten import POISON

pytestmark = pytest.mark.skipif(gpulib.backend_name() != "cpu", reason="needs the cpu back end")


class Cupy:
    def __getattr__(self, name):
        return look_up("cupy", name)


cp = Cupy()


def half_written(dtype="float32"):
    x = cp.empty(4, dtype)
    x[:2] = 1
    return x


def written(x):
    return x._buffer.written_elements(x._host).astype(int).tolist()


def assigned(key, value):
    x = cp.empty(4, "float32")
    x[key] = value
    return x


@pytest.fixture
def warnings():
    emulator().begin(CheckOptions())
    yield lambda: [warning.message for warning in emulator().checked().warnings]
    emulator().begin(CheckOptions())


@pytest.mark.parametrize(
    "make, expected",
    [
        (lambda: half_written("bool"), [1, 1, 0, 0]),
        (lambda: half_written().copy(), [1, 1, 0, 0]),
        (lambda: half_written().astype("int8"), [1, 1, 0, 0]),
        (lambda: half_written()[::-1].ravel(), [0, 0, 1, 1]),
        (lambda: half_written()[cp.asarray([3, 0])], [0, 1]),
        (lambda: half_written().reshape(2, 2).T.reshape(4), [1, 0, 1, 0]),
        (lambda: cp.concatenate([half_written()[1:3], cp.zeros(1)]), [1, 0, 1]),
        (lambda: cp.where(cp.asarray([0, 1, 0, 1]), half_written(), 0), [1, 1, 1, 0]),
        (lambda: half_written().compress([False, True, True]), [1, 0]),
        (lambda: cp.zeros_like(half_written()), [1, 1, 1, 1]),
        (lambda: cp.add(cp.zeros(4), 1, out=cp.empty(4)), [1, 1, 1, 1]),
        (lambda: cp.sum(cp.zeros((2, 2)), axis=0, out=cp.empty(4)[1:3]).base, [0, 1, 1, 0]),
        (lambda: half_written()[:2] * 2, [1, 1]),
        (lambda: assigned(cp.asarray([0, 3]), half_written()[1:3]), [1, 0, 0, 0]),
        (lambda: assigned(cp.asarray([True, False, True, False]), 5), [1, 0, 1, 0]),
        (lambda: cp.asarray(np.full(2, POISON, np.uint32)), [1, 1]),
    ],
)
def test_what_is_written_afterwards(make, expected, warnings):
    assert written(make()) == expected
    assert warnings() == []


@pytest.mark.parametrize(
    "use, name",
    [
        (lambda x: x.sum(), "sum"),
        (lambda x: x * 0, "multiply"),
        (lambda x: x.__iadd__(1), "add"),
        (lambda x: cp.where(x, 1, 0), "where"),
    ],
)
def test_a_use_is_a_warning(use, name, warnings):
    assert all(np.ravel(written(use(half_written()))))
    (message,) = warnings()
    assert f"was read by `{name}`, but nothing wrote 2 of its 4 elements" in message
