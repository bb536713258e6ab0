"""The Array class. Its methods hand over to the package's functions."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import gpulib.array as functions
from gpulib.array import tape
from gpulib.array.dtypes import DType, describe
from gpulib.array.layout import Axes, Shape, span
from gpulib.runtime.memory import Buffer, Strided


def _operators(name: str) -> tuple[Callable[["Array", Any], "Array"], ...]:
    """The plain, reflected and in-place methods for the function `name`."""
    return (
        lambda self, other: getattr(functions, name)(self, other),
        lambda self, other: getattr(functions, name)(other, self),
        lambda self, other: getattr(functions, name)(self, other, out=self),
    )


def _method(name: str) -> Callable[..., "Array"]:
    """The method that calls the function `name` on the array."""

    def method(self: "Array", *args: Any, **kwargs: Any) -> "Array":
        if kwargs:  # numpy.sum(x) and its kin pass `out=None` and `dtype=None`
            kwargs = {key: value for key, value in kwargs.items() if value is not None}
        return getattr(functions, name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"See `gpulib.{name}`."
    return method


class Array(Strided):
    """An n-dimensional array in device or unified memory. Make one with `gpulib.asarray`."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy then leaves `host + array` to this class, which refuses it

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
        return functions.transpose(self)

    def get(self) -> np.ndarray:
        """Wait for the GPU, and copy the elements into a NumPy array."""
        if self.contiguous:
            data = self.buffer.read(self.offset if self.size else 0, self.nbytes)
            return data.view(self.dtype).reshape(self.shape)
        low, high = span(self.shape, self.strides, self.itemsize)
        if high - low > self.nbytes + 2**20 and not self.buffer.parked:
            return self.copy().get()
        data = self.buffer.read(self.offset + low, high - low)
        return np.ndarray(self.shape, self.dtype, data, -low, self.strides).copy()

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

    def copy(self) -> "Array":
        """A new array in C order, in the same kind of memory."""
        return functions.creation.convert(self, self.dtype, self.memory)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "Array":
        """The elements as `dtype`. With `copy=False`, the array itself if it has that type."""
        return functions.asarray(self, dtype, copy=copy or None)

    def flatten(self) -> "Array":
        """A copy with one axis."""
        return self.copy().reshape(-1)

    def fill(self, value: float) -> None:
        self[...] = value

    def reshape(self, *shape: Any) -> "Array":
        """See `gpulib.reshape`."""
        return functions.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> "Array":
        """See `gpulib.transpose`."""
        order: Axes = axes[0] if len(axes) == 1 else axes or None
        return functions.transpose(self, order)

    def sum(
        self, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False
    ) -> "Array":
        """See `gpulib.sum`. It goes straight to the launch, which costs more than the kernel."""
        if out is not None:
            raise TypeError("sum() takes no `out`. Assign its result.")
        return functions.reducer.reduce(self, "sum", axis, keepdims, dtype)

    ravel, squeeze, swapaxes = map(_method, ("ravel", "squeeze", "swapaxes"))
    clip, round = map(_method, ("clip", "round"))
    prod, mean, var, std = map(_method, ("prod", "mean", "var", "std"))
    max, min, argmax, argmin = map(_method, ("max", "min", "argmax", "argmin"))
    any, all = map(_method, ("any", "all"))

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("power")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("right_shift")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __lt__, __le__, __gt__, __ge__ = map(
        _method, ("less", "less_equal", "greater", "greater_equal")
    )
    __neg__, __pos__, __abs__, __invert__ = map(
        _method, ("negative", "positive", "absolute", "invert")
    )

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, str | None) else functions.equal(self, other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, str | None) else functions.not_equal(self, other)

    def __getitem__(self, index: Any) -> "Array":
        return functions.indexing.get_items(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        functions.indexing.set_items(self, index, value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d array has no length, and nothing to iterate over. Use item().")
        return self.shape[0]

    def __iter__(self) -> Iterator["Array"]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(functions.any(self == value))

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

    def __dlpack__(self, **options: Any) -> Any:
        return functions.exchange.to_dlpack(self, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return functions.exchange.dlpack_device()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return functions.exchange.to_interface(self)

    def __copy__(self) -> "Array":
        return self.copy()

    def __deepcopy__(self, memo: Any) -> "Array":
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return Array, (self.buffer, self.shape, self.dtype, self.strides, self.offset)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __str__(self) -> str:
        return functions.printing.elements(self)

    def __repr__(self) -> str:
        return functions.printing.represent(self)


def allocate(shape: Shape, dtype: DType, memory: str) -> Array:
    """An array that nothing has written, from arguments that are known to be good."""
    nbytes = dtype.itemsize
    for length in shape:
        nbytes *= length
    return Array(Buffer(nbytes, memory), shape, dtype)


def result_memory(*operands: Any) -> str:
    """Operands in one kind of memory keep it, whatever their ranks. A mixture gives unified."""
    for operand in operands:
        if isinstance(operand, Array) and operand.buffer.memory == "unified":
            return "unified"
    return "device"
