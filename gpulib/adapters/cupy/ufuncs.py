"""`cupy.ufunc`: NumPy's arithmetic, in the types that CuPy's own table of loops chooses.

A ufunc's entry in the surface has its `loops`, such as "ff->f", of which the first that fits is
taken; other `loops_by_dtype`, for a call with `dtype=`; its default `casting`; whether it
`compares`; and what its `at` does.
"""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from gpulib.adapters.cupy import creation, indexing, numerics
from gpulib.adapters.cupy.arrays import ndarray, on_device, view_as
from gpulib.adapters.cupy.forwarding import DeviceFunction, call, copy_into
from gpulib.adapters.cupy.surface import Entry, entry_of

Loop = tuple[list[np.dtype[Any]], list[np.dtype[Any]]]

# A Python number is weak: it takes the type of the arrays, if that is of its kind or a higher one.
_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 2}
# The dtypes that a GPU has an atomic instruction for, by what `at` does.
_ATOMICS = {"add": "ilqILQefd", "sub": "iI", "max": "ilqILQfd", "min": "ilqILQfd"}
_BITWISE_ATOMICS = "ilqILQ"


def as_operand(value: Any, name: str) -> Any:
    """A device array or a number, which is all that CuPy's kernels take."""
    if type(value) in (bool, int, float, complex) or isinstance(value, np.generic):
        return value
    if (array := on_device(value)) is not None:
        return array
    raise TypeError(
        f"Unsupported type {type(value)}: {name}() takes CuPy arrays and numbers. "
        "Copy it to the device with cupy.asarray()."
    )


class ufunc(DeviceFunction):
    def __init__(self, name: str, entry: Entry, function: Callable[..., Any]) -> None:
        self.name = self.__name__ = entry["ufunc"]
        self._short_name, self._entry, self._function = name, entry, function
        self.types = [loop.rstrip("!") for loop in entry["loops"]]
        self.nin, self.nout = map(len, self.types[0].split("->"))
        self.nargs = self.nin + self.nout
        self._loop: Callable[..., Loop] = cache(self._choose_loop)

    def __call__(self, *args: Any, out: Any = None, dtype: Any = None, casting: Any = None) -> Any:
        if not self.nin <= len(args) <= (self.nargs if out is None else self.nin):
            raise TypeError(f"{self.name} takes {self.nin} inputs, and got {len(args)} arguments.")
        operands = [as_operand(arg, self._short_name) for arg in args[: self.nin]]
        outs = args[self.nin :] or (out if isinstance(out, tuple) else (out,))
        outs = (*outs, *[None] * self.nout)[: self.nout]
        given = [as_operand(each, self._short_name) for each in outs if each is not None]
        if self._entry["compares"]:
            operands = [np.uint64(x) if type(x) is int and x >= 2**63 else x for x in operands]
        kinds = tuple(getattr(each, "dtype", type(each)) for each in operands)
        loop = self._loop(kinds, None if dtype is None else np.dtype(dtype))
        compute = partial(self._compute, loop)
        results = call(compute, self._short_name, tuple(operands), is_scratch=bool(given))
        if given:
            shape = np.broadcast_shapes(*(each.shape for each in (*results, *given)))
        for position, result in enumerate(results):
            if outs[position] is not None:
                results[position] = target = as_operand(outs[position], self._short_name)
                self._check_output(target, shape, result.dtype, casting or self._entry["casting"])
                copy_into(target, result, self._short_name)
            elif template := [each for each in operands if _is_of_subclass(each)]:
                results[position] = view_as(type(template[0]), result, template[0])
        return results[0] if self.nout == 1 else tuple(results)

    def _compute(self, loop: Loop, *operands: Any) -> list[np.ndarray]:
        inputs = [_converted(value, dtype) for value, dtype in zip(operands, loop[0], strict=True)]
        return numerics.elementwise(self._function, inputs, loop[1])

    def _check_output(self, out: Any, shape: Any, dtype: np.dtype[Any], casting: Any) -> None:
        if not isinstance(out, ndarray):
            raise TypeError(f"The output of {self.name} is a CuPy array, and not {out!r}.")
        if out.shape != shape:
            raise ValueError(f"Out shape is mismatched: {out.shape}, and not {shape}.")
        if not np.can_cast(dtype, out.dtype, casting):
            raise TypeError(
                f"Cannot cast output operand from {dtype!r} to {out.dtype!r} "
                f"according to the rule {casting!r}"
            )

    def _choose_loop(self, kinds: tuple[Any, ...], dtype: np.dtype[Any] | None) -> Loop:
        """`kinds` has each array's dtype, and the class of each Python number."""
        by_dtype = self._entry["loops_by_dtype"] if dtype is not None else None
        for text in by_dtype or self._entry["loops"]:
            if "E" in text and "ml_dtypes" not in sys.modules:  # so no array is a bfloat16
                continue
            inputs, outputs = (list(map(_dtype, side)) for side in text.rstrip("!").split("->"))
            if self._fits(kinds, inputs) if dtype is None else set(outputs) == {dtype}:
                if text.endswith("!"):
                    break
                return inputs, outputs
        names = ", ".join(str(np.dtype(kind)) for kind in ([dtype] if dtype else kinds))
        raise TypeError(f"Wrong type ({names}) of arguments for {self.name}")

    def _fits(self, kinds: tuple[Any, ...], inputs: list[np.dtype[Any]]) -> bool:
        numbers = [_RANKS[np.dtype(kind).kind] for kind in kinds if isinstance(kind, type)]
        arrays = [_RANKS.get(kind.kind, 3) for kind in kinds if not isinstance(kind, type)]
        are_weak = bool(arrays) and max(numbers, default=0) <= max(arrays)
        if self._entry["compares"] and arrays == [_RANKS["i"]]:  # `uint8 < -1` is no overflow
            are_weak = False
        for kind, wanted in zip(kinds, inputs, strict=True):
            if isinstance(kind, type) and are_weak and np.result_type(kind(0), wanted) == wanted:
                continue
            if not np.can_cast(np.dtype(kind), wanted):
                return False
        return True

    def outer(self, A: Any, B: Any, **kwargs: Any) -> Any:
        first: Any = creation.asarray(A)
        second = creation.asarray(B)
        return self(first.reshape(first.shape + (1,) * second.ndim), second, **kwargs)

    def at(self, a: Any, indices: Any, b: Any = None) -> None:
        if self._entry["at"] is None:
            raise NotImplementedError(f"`{self.name}.at` is not supported by CuPy.")
        letters = _ATOMICS.get(self._entry["at"], _BITWISE_ATOMICS)
        is_mask = getattr(indices, "dtype", None) == np.bool_  # which needs no atomics
        if as_operand(a, "at").dtype.char not in letters and not is_mask:
            raise TypeError(f"`{self.name}.at` does not support {a.dtype}.")
        values = creation.asarray(b, a.dtype)
        call(partial(indexing.at, self._function), self._short_name, (a, indices, values))

    def reduce(
        self, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> Any:
        return self._method(array, "reduce", add="sum", multiply="prod")(axis, dtype, out, keepdims)

    def accumulate(self, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
        return self._method(array, "accumulate", add="cumsum", multiply="cumprod")(axis, dtype, out)

    def reduceat(
        self, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
    ) -> Any:
        return self._method(array, "reduceat", add="_add_reduceat")(indices, axis, dtype, out)

    def _method(self, array: Any, what: str, **methods: str) -> Any:
        if self._short_name not in methods:
            raise NotImplementedError(f"`{self.name}.{what}` is not supported by CuPy.")
        return getattr(array, methods[self._short_name])

    def __repr__(self) -> str:
        return f"<ufunc '{self.name}'>"

    def __reduce__(self) -> Any:
        if self._entry is entry_of("cupy", self._short_name):
            return named, (self._short_name,)
        return ufunc, (self._short_name, self._entry, self._function)


def _dtype(letter: str) -> np.dtype[Any]:
    return np.dtype("bfloat16" if letter == "E" else letter)


def _is_of_subclass(value: Any) -> bool:
    return isinstance(value, ndarray) and type(value) is not ndarray


def _converted(value: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.char == "V":  # any struct
        return value
    if isinstance(value, np.ndarray):
        return numerics.cast(value, dtype)
    return np.array(value, dtype)  # an int that does not fit raises


@cache
def named(name: str) -> ufunc:
    """The ufunc `cupy.name`."""
    function = numerics.ELEMENTWISE.get(name) or getattr(np, name)
    return ufunc(name, entry_of("cupy", name), function)
