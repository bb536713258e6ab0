"""Two ways to make a kernel's transposed arrays contiguous, to learn whether it relies on that.

No access shows such a mistake: the kernel reaches the array's own elements, in the wrong order.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np

from gpulib.adapters.memory import buffer_at, view_of
from gpulib.runtime.launch import ArrayArgument
from gpulib.runtime.strided import is_contiguous


def is_transposed(array: ArrayArgument) -> bool:
    """Whether its elements leave no gap, and lie in another order than C's."""
    if not array.strides or is_contiguous(array.shape, tuple(array.strides), array.itemsize):
        return False
    strides, shape = zip(*sorted(zip(array.strides, array.shape, strict=True))[::-1], strict=True)
    return is_contiguous(shape, strides, array.itemsize)


@contextmanager
def in_c_order(array: ArrayArgument) -> Iterator[None]:
    """Move a transposed array's elements, on the emulator. That mends a kernel with no strides."""
    buffer, dtype = buffer_at(array.address), np.dtype(f"V{array.itemsize}")
    offset = array.address - buffer.ptr
    usual = view_of(buffer, offset, array.shape, dtype, array.strides)
    moved = view_of(buffer, offset, (prod(array.shape),), dtype).reshape(array.shape)
    moved[...] = usual.copy()
    try:
        yield
    finally:
        usual[...] = moved.copy()


def copy_transposes(torch: Any) -> None:
    """Have PyTorch give copies for transposed tensors. That mends a kernel with some strides."""

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = function(*args, **(kwargs or {}))
            is_new = type(result) is torch.Tensor and not any(result is each for each in args)
            if not (is_new and result.is_cuda and result.layout == torch.strided):
                return result
            is_dense = torch.ops.aten.is_non_overlapping_and_dense(result)
            return result.contiguous() if is_dense else result

    Mode().__enter__()
