import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from array_cases import DTYPES, assert_same, sample

import gpulib
from gpulib.runtime.backend import get_backend


@pytest.mark.parametrize(
    "create",
    [
        lambda lib: lib.zeros((2, 0, 3)),
        lambda lib: lib.ones((), "float32"),
        lambda lib: lib.full((2, 3), 7),
        lambda lib: lib.full((2, 2), [1.5, 2]),
        lambda lib: lib.full_like(lib.ones(3, "int32"), 2.9),
        lambda lib: lib.full((2, 2), np.array([1, 2], "int32")),
        lambda lib: lib.arange(5),
        lambda lib: lib.arange(lib.asarray(3)),
        lambda lib: lib.arange(2**60 + 9, 2**60, -4),
        lambda lib: lib.arange(3, 1),
        lambda lib: lib.arange(0.5, 3, 0.25, "float32"),
        lambda lib: lib.linspace(-1, 1, 9),
        lambda lib: lib.linspace(0, 1, 4, endpoint=False),
        lambda lib: lib.linspace(2, 3, 1),
        lambda lib: lib.eye(3, 5, 1),
        lambda lib: lib.asarray([[1, 2], [3, 4.5]]),
        lambda lib: lib.asarray([]),
        lambda lib: lib.asarray(True),
    ],
)
def test_creation_matches_numpy(create):
    assert_same(create(gpulib), create(np))


@pytest.mark.parametrize("dtype", DTYPES)
def test_host_views_go_in_and_come_back(dtype):
    a = sample((4, 6), dtype).T[::-2]
    assert_same(gpulib.asarray(a), a)
    assert_same(gpulib.asarray(a.astype(a.dtype.newbyteorder())), a)


def test_asarray_copies_only_when_it_must():
    x = gpulib.ones(3, "float32")
    assert gpulib.asarray(x) is x.astype("float32", copy=False) is x
    others = gpulib.asarray(x, copy=True), gpulib.asarray(x, memory="unified"), x.astype("float32")
    for other in (*others, copy.copy(x), copy.deepcopy(x)):
        other[0] = 5
        assert other.tolist() == [5, 1, 1]
    assert x.tolist() == [1, 1, 1]


def test_printing():
    x = gpulib.asarray([1.5, 2], "float32", memory="unified")
    assert repr(x) == "Array([1.5, 2. ], dtype=float32, memory='unified')"
    assert f"{x} {x[0]:.2f}" == "[1.5 2. ] 1.50"
    assert (round(x[0] / 7, 2), round(x[0])) == (0.21, 2)
    assert repr(gpulib.empty((0, 5))) == "Array([], shape=(0, 5), dtype=float64, memory='device')"


@pytest.mark.parametrize("shape", [(), (1001,), (2, 7, 8, 9, 30), (700, 900)])
def test_large_arrays_print_their_ends(shape):
    a = sample(shape, "float32")
    assert str(gpulib.asarray(a).T) == str(a.T)


def test_an_array_that_nothing_wrote_can_be_printed():
    assert "shape=(2000, 2000)" in repr(gpulib.empty((2000, 2000), "float32"))
    gpulib.synchronize()


def test_unified_memory_is_refused_past_what_is_free(monkeypatch):
    backend, allocated = get_backend(), []
    column = gpulib.ones((40, 1), "float32", memory="unified")
    monkeypatch.setattr(backend, "free_memory", lambda: 1000)
    assert gpulib.empty(1000, "int8", memory="unified").nbytes == 1000
    monkeypatch.setattr(backend, "allocate", lambda *args: allocated.append(args))
    for ask in (
        lambda: gpulib.empty(1001, "int8", memory="unified"),
        lambda: gpulib.asarray(np.ones(200), memory="unified"),
        lambda: column + column.T,
    ):
        with pytest.raises(MemoryError, match="larger than the 1,000 bytes that are free"):
            ask()
    assert not allocated


def test_pickled_views_still_share_their_memory():
    x = gpulib.asarray([1, 2, 3], "int32", memory="unified")
    whole, part = pickle.loads(pickle.dumps((x, x[1:])))
    part[0] = 9
    assert (whole.tolist(), whole.memory, x.tolist()) == ([1, 9, 3], "unified", [1, 2, 3])


def test_an_unpickled_array_is_read_without_a_back_end():
    sparse = gpulib.asarray(np.arange(2**19, dtype="int32"))[:: -(2**19) + 1]
    script = "import pickle, sys; x = pickle.load(sys.stdin.buffer); print(x.shape, repr(x))"
    printed = subprocess.check_output(
        [sys.executable, "-c", script],
        input=pickle.dumps(sparse),
        env=os.environ | {"GPULIB_BACKEND": "none that exists"},
    )
    assert printed.decode().startswith("(2,) Array([524287,      0], dtype=int32")


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: gpulib.empty(2, memory="host"), ValueError, '"device" or "unified"'),
        (lambda: gpulib.empty((2, -1)), ValueError, "negative length"),
        (lambda: gpulib.empty(2.0), TypeError, "a shape is an integer"),
        (lambda: gpulib.asarray([1j]), TypeError, "cannot hold complex128"),
        (lambda: gpulib.asarray(["a"]), TypeError, "cannot hold <U1"),
        (lambda: gpulib.asarray(np.ma.masked_less([1, 2], 2)), TypeError, "mask"),
        (lambda: gpulib.asarray([1], copy=False), ValueError, "needs a copy"),
        (lambda: gpulib.arange(0, 1, 0), ValueError, "step cannot be zero"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
