"""What an adapter tells a buffer of its library's operations, and what kernels then see."""

import pickle

import numpy as np
import pytest
from adapter_tools import python

import gpulib
from gpulib.adapters.memory import SharedBuffer, buffer_at, view_of
from gpulib.runtime.unwritten import POISON


def empty(shape, dtype):
    buffer = SharedBuffer(np.zeros(np.prod(shape) * np.dtype(dtype).itemsize, np.uint8))
    buffer.mark_unwritten()
    return view_of(buffer, 0, shape, np.dtype(dtype)), buffer


@pytest.mark.parametrize("dtype", ["?", "f2", "f4", "c16"])
def test_marks_follow_any_view(dtype):
    x, buffer = empty((3, 5), dtype)
    expected = np.zeros((3, 5), bool)
    for index in (np.s_[::2, ::-2], np.s_[1, 1:2], np.s_[:0]):
        buffer.mark_written(x[index])
        expected[index] = True
        assert buffer.written_elements(x.T).tolist() == expected.T.tolist()
    assert not buffer.all_written
    buffer.mark_written(x[::-1])
    assert buffer.all_written


def test_data_says_nothing_of_what_is_written():
    x, buffer = empty((4,), "u4")
    x[:] = [POISON, POISON, 1, 1]
    buffer.mark_written(x[1:3])
    assert buffer.written_elements(x).tolist() == [False, True, True, False]


def test_a_copy_carries_the_state_to_the_byte():
    x, source = empty((2,), "i4")
    source.mark_written(source.host[:5])
    y, target = empty((2, 2), "i4")
    target.mark_written()
    target.carry(y, source, x)
    assert target.written(0, 16).tolist() == ([True] * 5 + [False] * 3) * 2
    wide, cast = empty((2,), "f8")
    cast.carry(wide, source, x)
    assert cast.written_elements(wide).tolist() == [True, False]


def test_a_pickle_keeps_the_state():
    x, buffer = empty((3,), "u1")
    buffer.mark_written(x[1:2])
    assert pickle.loads(pickle.dumps(buffer)).written(0, 3).tolist() == [False, True, False]


def test_a_large_array_is_tracked_too():
    x, buffer = empty((1 << 30,), "u1")
    buffer.mark_written(x[-1:])
    assert buffer.written_elements(x[-2:]).tolist() == [False, True]


@pytest.mark.skipif(gpulib.backend_name() != "cpu", reason="needs the cpu back end")
def test_an_array_of_gpulibs_own_shares_its_state():
    x = gpulib.empty(3, "f4")
    x[0] = 1
    buffer = buffer_at(x.ptr, x)
    view = buffer.host.view("f4")
    assert buffer.written_elements(view).tolist() == [True, False, False]
    buffer.mark_written(view[2:])
    assert x.buffer.written(0, 12)[::4].tolist() == [True, False, True]


PROGRAM = """
import cupy as cp
from gpulib.runtime.backend import get_backend

SOURCE = 'extern "C" __global__ void k(const %s* x, int* y) { if (*x) *y = 1; }'


def fault_of(element, x):
    cp.RawKernel(SOURCE % element, "k")((1,), (1,), (x, cp.zeros(1, "i")))
    fault = get_backend().fault()
    get_backend().reset()
    return fault and fault.kind


print(fault_of("int", cp.full(1, POISON, "i")))
print(fault_of("bool", cp.empty(1, "?")))
large = cp.empty(300 << 20, "b")
large[-2] = 1
print(fault_of("char", large[-2:]), fault_of("char", large[-1:].copy()))
"""


def test_what_a_kernel_sees_of_a_librarys_arrays(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM.replace("POISON", str(POISON)))
    run = python(tmp_path, "-m", "gpulib", "run", "program.py")
    expected = ["None", "uninitialized_read", "None", "uninitialized_read"]
    assert run.stdout.split() == expected, run.stderr
