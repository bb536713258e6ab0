"""Runs a C++ expression on each element of broadcast operands."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from math import prod
from string import Template, ascii_lowercase
from typing import Any, NamedTuple

import numpy as np

from gpulib.array import layout
from gpulib.array.core import Array, allocate
from gpulib.array.dtypes import C_NAMES, DType, as_dtype, wide
from gpulib.array.layout import Run, Shape
from gpulib.array.operands import refusal, require_array
from gpulib.array.tape import check_write
from gpulib.runtime.kernel import LibraryKernel, library_source
from gpulib.runtime.memory import c_strides

# All that a launch depends on: (dtype, shape, strides, memory, aligned) for an array, and (dtype,)
# for a number. A Python number has `int` or `float` for its dtype, and yields to the arrays'.
Signature = tuple[Any, ...]


class Plan(NamedTuple):
    kernel: LibraryKernel | None  # None if the result is empty
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    layout: bytes
    numbers: tuple[tuple[int, Any], ...]  # each number's place among the arguments, and its type
    shape: Shape
    dtype: DType
    memory: str


def promote(*dtypes: Any) -> DType:
    """NumPy's common type, in which `int` and `float` stand for Python numbers."""
    return np.result_type(*(each() if isinstance(each, type) else each for each in dtypes))


def common_type(*dtypes: Any) -> Sequence[DType]:
    return [promote(*dtypes)] * (len(dtypes) + 1)


class Elementwise:
    """An expression in the operands `a`, `b`, ..., the flat index `i` and the result's type `T`.

    `resolve` maps the operands' dtypes to those they are converted to, then the result's.
    Numbers reach the kernel by value.
    """

    def __init__(
        self,
        name: str,
        expression: str,
        resolve: Callable[..., Sequence[DType]] = common_type,
        header: str = "arithmetic.cuh",
        casting: Any = "same_kind",
    ) -> None:
        self.name, self.expression, self.resolve = name, expression, resolve
        self.header, self.casting = header, casting

    def __call__(self, *operands: Any, out: Array | None = None) -> Array:
        if out is not None:
            check_write(require_array(self.name, out), operands)
            operands = tuple(x.copy() if _clashes(x, out) else x for x in operands)
        args: list[Any] = [None, None]
        signatures: list[Signature] = []
        for x in operands if out is None else (*operands, out):
            if isinstance(x, Array):
                buffer = x.buffer
                ptr = buffer.ptr + x.offset
                signatures.append((x.dtype, x.shape, x.strides, buffer.memory, not ptr & 15))
                args.append(ptr)
            else:
                signatures.append((self._number_type(x),))
                args.append(x)
        plan = _plan(self, out is not None, *signatures)
        for place, number in plan.numbers:
            args[place] = number(args[place]).tobytes()
        if out is None:
            out = allocate(plan.shape, plan.dtype, plan.memory)
            args[1] = out.buffer.ptr
        else:
            args[1] = args.pop()
        if plan.kernel:
            args[0] = plan.layout
            plan.kernel(plan.grid, plan.block, tuple(args))
        return out

    def _number_type(self, x: Any) -> Any:
        if isinstance(x, np.generic | bool):
            return as_dtype(type(x))
        if isinstance(x, int | float):
            return int if isinstance(x, int) else float
        raise refusal(self.name, x)


def _clashes(x: Any, out: Array) -> bool:
    """Whether one thread might write an element of `out` that another reads from `x`."""
    if not isinstance(x, Array) or x is out:
        return False
    apart = x.ptr - out.ptr
    if not apart and (x.shape, x.strides, x.itemsize) == (out.shape, out.strides, out.itemsize):
        return False
    low, high = layout.span(x.shape, x.strides, x.itemsize)
    out_low, out_high = layout.span(out.shape, out.strides, out.itemsize)
    return apart + low < out_high and out_low < apart + high


@lru_cache(maxsize=4096)
def _plan(operation: Elementwise, has_out: bool, *signatures: Signature) -> Plan:
    inputs = signatures[:-1] if has_out else signatures
    arrays = [each for each in inputs if len(each) > 1]
    *types, result = map(as_dtype, operation.resolve(*(each[0] for each in inputs)))
    out = signatures[-1] if has_out else _fresh_output(operation.name, arrays, result)
    dtype, shape, strides, memory, _ = out
    if not np.can_cast(result, dtype, operation.casting):
        raise TypeError(
            f"{operation.name}() gives {result}, which cannot be written in place into {dtype}. "
            "Make a new array, or convert with astype()."
        )
    steps = [layout.broadcast_strides(each[1], each[2], shape) for each in arrays]
    numbers = tuple((2 + n, types[n].type) for n, each in enumerate(inputs) if len(each) == 1)
    size = prod(shape)
    if not size:
        return Plan(None, (0, 0, 0), (0, 0, 0), b"", numbers, shape, dtype, memory)
    layout.check_writable(shape, strides)

    runs = layout.merge_axes(shape, strides, *steps)
    vector = _vector_length(runs, [out, *arrays]) if size >= layout.VECTOR_FROM else 1
    rank = layout.capacity(runs)
    fastest = iter(runs[0][1][1:])
    operands = tuple(
        (each[0], vector if next(fastest) else 1, to) if len(each) > 1 else (to, 0, to)
        for each, to in zip(inputs, types, strict=True)
    )
    kernel = _kernel(operation, operands, result, dtype, vector, rank, layout.index_type(size))
    threads = min(layout.THREADS, size // vector)
    grid = layout.ceil_div(size // vector, threads), 1, 1
    packed = layout.pack_layout(layout.in_vectors(runs, vector), rank)
    return Plan(kernel, grid, (threads, 1, 1), packed, numbers, shape, dtype, memory)


def _fresh_output(name: str, arrays: list[Signature], dtype: DType) -> Signature:
    shapes = [each[1] for each in arrays]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"{name}(): the shapes {' and '.join(map(str, shapes))} do not broadcast. "
            "Counted from the last axis, lengths must be equal or 1."
        ) from None
    memory = "unified" if any(each[3] == "unified" for each in arrays) else "device"
    return dtype, shape, c_strides(shape, dtype.itemsize), memory, True


def _vector_length(runs: list[Run], arrays: list[Signature]) -> int:
    """How many elements a thread can take, if every array is dense or constant along the row."""
    vector = layout.VECTOR_BYTES // max(each[0].itemsize for each in arrays)
    length, steps = runs[0]
    for n, (dtype, *_, aligned) in enumerate(arrays):
        rows_aligned = all(slower[n] % (vector * dtype.itemsize) == 0 for _, slower in runs[1:])
        if steps[n] and not (steps[n] == dtype.itemsize and aligned and rows_aligned):
            return 1
    return 1 if length % vector else vector


@cache
def _kernel(
    operation: Elementwise,
    operands: tuple[tuple[DType, int, DType], ...],
    result: DType,
    out: DType,
    vector: int,
    rank: int,
    index: str,
) -> LibraryKernel:
    """An operand is its stored type, the elements a thread loads (0 for a number), and its type."""
    parameters, values = [], []
    loads: list[str] = []
    for name, (stored, loaded, dtype) in zip(ascii_lowercase, operands, strict=False):
        if loaded:
            parameters.append(f"const {C_NAMES[stored]}* {name}_array")
            loads.append(f"auto {name}_pack = load<{loaded}>({name}_array, at[{len(loads) + 1}]);")
        else:
            parameters.append(f"Pack<{C_NAMES[stored]}, 1> {name}_pack")
        converted = f"widen(convert<{C_NAMES[dtype]}>({name}_pack[k]))"
        values.append(f"{C_NAMES[wide(dtype)]} {name} = {converted};")
    source = Template(library_source("elementwise.cu")).substitute(
        name=operation.name,
        expression=operation.expression,
        header=operation.header,
        parameters=", ".join(parameters),
        loads="\n  ".join(loads),
        values="\n    ".join(values),
        arrays=len(loads) + 1,
        result=C_NAMES[result],
        out=C_NAMES[out],
        vector=vector,
        rank=rank,
        index=index,
    )
    return LibraryKernel(source, f"gpulib::{operation.name}", ("-std=c++17",))
