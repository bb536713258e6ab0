"""Runs a C++ expression on each element of broadcast operands."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from math import prod
from string import Template, ascii_lowercase
from typing import Any, NamedTuple

import numpy as np

from gpulib.array import layout
from gpulib.array.core import Array, allocate, common_memory
from gpulib.array.dtypes import C_NAMES, DType, apply_rule, as_dtype, can_cast, promote, wide
from gpulib.array.layout import Shape, StridedRun
from gpulib.array.operands import refusal, require_array
from gpulib.array.tape import check_write
from gpulib.runtime.kernel import LibraryKernel, library_source
from gpulib.runtime.memory import c_strides


class OperandKey(NamedTuple):
    """All that a launch depends on, of one operand. A number has a dtype and nothing else."""

    dtype: Any  # `int` or `float` for a Python number, whose type yields to the arrays'
    shape: Shape = ()
    strides: Shape = ()
    memory: str = ""
    aligned: bool = True  # to 16 bytes

    @property
    def is_array(self) -> bool:
        return bool(self.memory)


class Input(NamedTuple):
    """How the kernel takes one operand."""

    stored: DType
    loaded: int  # elements that a thread loads; 0 for a number, which is passed by value
    converted: DType


class ElementwisePlan(NamedTuple):
    kernel: LibraryKernel | None  # None if the result is empty
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    layout: bytes
    numbers: tuple[tuple[int, Any], ...]  # each number's place among the arguments, and its type
    out: OperandKey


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
        args: list[Any] = [None, None]  # the layout and the output, then the operands
        signatures: list[tuple[Any, ...]] = []  # plain tuples are quicker to make than Signatures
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
            out = allocate(plan.out.shape, plan.out.dtype, plan.out.memory)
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
def _plan(operation: Elementwise, has_out: bool, *signatures: tuple[Any, ...]) -> ElementwisePlan:
    inputs = [OperandKey(*fields) for fields in signatures]
    out = inputs.pop() if has_out else None
    arrays = [x for x in inputs if x.is_array]
    *types, result = map(as_dtype, apply_rule(operation.resolve, *(x.dtype for x in inputs)))
    out = out or _fresh_output(operation.name, arrays, result)
    if not can_cast(result, out.dtype, operation.casting):
        raise TypeError(
            f"{operation.name}() gives {result}, which cannot be written in place into "
            f"{out.dtype}. Make a new array, or convert with astype()."
        )
    steps = [layout.broadcast_strides(x.shape, x.strides, out.shape) for x in arrays]
    numbers = tuple((2 + n, types[n].type) for n, x in enumerate(inputs) if not x.is_array)
    size = prod(out.shape)
    if not size:
        return ElementwisePlan(None, (0, 0, 0), (0, 0, 0), b"", numbers, out)
    layout.check_writable(out.shape, out.strides)

    runs = layout.merge_axes(out.shape, out.strides, *steps)
    vector = _vector_length(runs, [out, *arrays]) if size >= layout.VECTOR_FROM else 1
    rank, index = layout.capacity(runs), layout.index_type(size)
    row_strides = iter(runs[0].strides[1:])  # each input array's, along the fastest axis
    taken = []
    for x, converted in zip(inputs, types, strict=True):
        if not x.is_array:
            taken.append(Input(converted, 0, converted))
        elif next(row_strides):
            taken.append(Input(x.dtype, vector, converted))
        else:  # it is broadcast along the row, so one element serves the whole vector
            taken.append(Input(x.dtype, 1, converted))
    kernel = _kernel(operation, tuple(taken), result, out.dtype, vector, rank, index)
    threads = min(layout.THREADS, size // vector)
    grid = layout.ceil_div(size // vector, threads), 1, 1
    packed = layout.pack_layout(layout.in_vectors(runs, vector), rank)
    return ElementwisePlan(kernel, grid, (threads, 1, 1), packed, numbers, out)


def _fresh_output(name: str, arrays: list[OperandKey], dtype: DType) -> OperandKey:
    shapes = [x.shape for x in arrays]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"{name}(): the shapes {' and '.join(map(str, shapes))} do not broadcast. "
            "Counted from the last axis, lengths must be equal or 1."
        ) from None
    memory = common_memory(*(x.memory for x in arrays))
    return OperandKey(dtype, shape, c_strides(shape, dtype.itemsize), memory)


def _vector_length(runs: list[StridedRun], arrays: list[OperandKey]) -> int:
    """How many elements a thread can take, if every array is dense or constant along the row."""
    vector = layout.VECTOR_BYTES // max(x.dtype.itemsize for x in arrays)
    row, *slower = runs
    for n, x in enumerate(arrays):
        rows_aligned = all(run.strides[n] % (vector * x.dtype.itemsize) == 0 for run in slower)
        dense = row.strides[n] == x.dtype.itemsize and x.aligned and rows_aligned
        if row.strides[n] and not dense:
            return 1
    return 1 if row.length % vector else vector


@cache
def _kernel(
    operation: Elementwise,
    inputs: tuple[Input, ...],
    result: DType,
    out: DType,
    vector: int,
    rank: int,
    index: str,
) -> LibraryKernel:
    parameters, values = [], []
    loads: list[str] = []
    for name, (stored, loaded, dtype) in zip(ascii_lowercase, inputs, strict=False):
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
