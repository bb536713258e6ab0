"""Tells which of a launch's arrays the user means, when they hand over an array and not a name."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpulib.runtime.backends.cpu import CpuBackend
from gpulib.runtime.launch import ArrayArgument, Launch
from gpulib.runtime.naming import array_argument, array_arguments
from gpulib.tracing.touches import NOBODY, TracedArray


class Arguments:
    """It knows the objects that were passed. A copy in another process goes by its contents."""

    def __init__(self, arrays: list[TracedArray], passed: Sequence[Any] | None = None) -> None:
        self.arrays, self.is_copy = arrays, passed is None
        self.passed: list[tuple[weakref.ref[Any], TracedArray]] = []
        waiting = list(arrays)
        for value in passed or ():
            if alike := _alike(waiting, value):
                waiting = waiting[waiting.index(alike[0]) + 1 :]
                if type(value).__weakrefoffset__:
                    self.passed.append((weakref.ref(value), alike[0]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Arguments, (self.arrays,)

    def matching(self, wanted: Any) -> list[TracedArray]:
        if same := [array for reference, array in self.passed if reference() is wanted]:
            return same
        alike = _alike(self.arrays, wanted)
        if not alike or (self.is_copy and len(alike) == 1):
            return alike
        contents = _on_host(wanted)
        return [array for array in alike if _could_hold(array, contents)]


def arrays_of_cpp_launch(
    launch: Launch, backend: CpuBackend, passed: Sequence[Any]
) -> list[ArrayArgument]:
    """C++ passes only addresses. One of no tensor in `passed` is a row, to its allocation's end."""
    tensors = {each.data_ptr(): each for each in passed if getattr(each, "is_cuda", False)}
    kernel, arrays = launch.kernel, []
    pairs = zip(kernel.slots, kernel.parameters, strict=True)
    pointees = {slot.offset: parameter.type.pointee for slot, parameter in pairs}
    for array in array_arguments(launch):
        region = backend.device.heap.find(array.address)
        pointee = pointees.get(array.parameter or 0)
        if array.address in tensors:
            whole = array_argument(array.name, array.address, tensors[array.address])
            array = whole._replace(parameter=array.parameter)
        elif region and pointee and [each.length for each in pointee.fields] == [1]:
            count = max(0, region.base + region.size - array.address) // pointee.size
            dtype = pointee.fields[0].element
            array = array._replace(dtype=dtype, shape=(count,), itemsize=pointee.size)
        arrays.append(array)
    return arrays


def _alike(arrays: list[TracedArray], value: Any) -> list[TracedArray]:
    if not (hasattr(value, "shape") and hasattr(value, "dtype")) or isinstance(value, np.generic):
        return []
    kind = tuple(value.shape), str(value.dtype).removeprefix("torch.")
    return [array for array in arrays if (array.shape, array.dtype) == kind]


def _on_host(array: Any) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # of elements that nothing wrote
        for method in ("get", "copy_to_host", "tolist"):  # CuPy's and gpulib's, Numba's, PyTorch's
            if hasattr(array, method):
                return np.asarray(getattr(array, method)())
    return np.asarray(array)


def _could_hold(array: TracedArray, contents: np.ndarray) -> bool:
    """Whether it has those contents wherever the launch touched it."""
    if array.touches is None:
        return True
    touched = (array.touches.writer != NOBODY) | (array.touches.reader != NOBODY)
    if not touched.any():  # or else any array at all would pass for this one
        touched = ~touched
    known = array.numbers(array.touches.contents)[touched]
    return known.tobytes() == contents[touched].astype(known.dtype).tobytes()
