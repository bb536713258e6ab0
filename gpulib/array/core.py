"""The Array class: a typed view of GPU memory, and the ways in which it comes to the host.

The methods that compute are the package's functions, which need this class. So the class only
declares them, and `methods.py` attaches them.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpulib.array import tape
from gpulib.array.dtypes import DType, describe
from gpulib.array.layout import Shape, span
from gpulib.runtime.memory import Buffer, Strided
from gpulib.runtime.unwritten import read_elements

Method = Callable[..., "Array"]


class Array(Strided):
    """An n-dimensional array in device or unified memory. Make one with `gpulib.asarray`."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy then leaves `host + array` to this class, which refuses it
    __hash__ = None  # type: ignore[assignment]  # `==` gives an array

    copy: Method
    astype: Method
    view: Method
    reshape: Method
    transpose: Method
    swapaxes: Method
    sum: Method
    prod: Method
    mean: Method
    max: Method
    min: Method
    any: Method
    __eq__: Method  # type: ignore[assignment]
    __getitem__: Method
    __add__: Method
    __radd__: Method
    __sub__: Method
    __rsub__: Method
    __mul__: Method
    __rmul__: Method
    __truediv__: Method
    __floordiv__: Method
    __mod__: Method
    __matmul__: Method
    __neg__: Method
    __setitem__: Callable[[Any, Any], None]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def T(self) -> "Array":
        return self.transpose()

    def get(self) -> np.ndarray:
        """Wait for the GPU, and copy the elements into a NumPy array."""
        if not self.size:
            self.buffer.read(0, 0)  # it waits all the same
            return np.empty(self.shape, self.dtype)
        low, high = span(self.shape, self.strides, self.itemsize)
        if high - low > self.nbytes + 2**20 and not self.buffer.parked:  # mostly gaps
            return self.copy().get()
        return read_elements(self, low, high)

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ValueError(
                f"a {describe(self)} array is not one number or truth value. "
                "Index it, or reduce it with sum(), any() or all()."
            )
        return self.get().item()

    def tolist(self) -> Any:
        return self.get().tolist()

    def flatten(self) -> "Array":
        """A copy with one axis."""
        return self.copy().reshape(-1)

    def fill(self, value: float) -> None:
        self[...] = value

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d array has no length, and nothing to iterate over. Use item().")
        return self.shape[0]

    def __iter__(self) -> Iterator["Array"]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(f"only a 0-d integer array is an index, not {describe(self)}.")
        return self.item()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a gpulib array reaches NumPy only as a copy. Use get().")
        if tape.follows(self):
            raise TypeError(
                "value_and_grad cannot follow an array into NumPy. Use gpulib's functions, "
                "such as stack(), or call get() where a constant is meant."
            )
        return np.asarray(self.get(), dtype)

    def __copy__(self) -> "Array":
        return self.copy()

    def __deepcopy__(self, memo: Any) -> "Array":
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return Array, (self.buffer, self.shape, self.dtype, self.strides, self.offset)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)


def allocate(shape: Shape, dtype: DType, memory: str) -> Array:
    """An array that nothing has written, from arguments that are known to be good."""
    nbytes = dtype.itemsize
    for length in shape:
        nbytes *= length
    return Array(Buffer(nbytes, memory), shape, dtype)


def common_memory(*kinds: str) -> str:
    """Operands in one kind of memory keep it, whatever their ranks. A mixture gives unified."""
    return "unified" if "unified" in kinds else "device"


def result_memory(*operands: Any) -> str:
    """The `common_memory` of those operands that are arrays."""
    return common_memory(*[x.buffer.memory for x in operands if isinstance(x, Array)])
