"""The description of a product that plans are made from, and what all plans share."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import numpy as np

from gpulib.array.dtypes import is_float
from gpulib.array.layout import ceil_div
from gpulib.runtime.backend import get_backend
from gpulib.runtime.kernel import LibraryKernel, library_source
from gpulib.runtime.memory import Buffer

ProductLauncher = Callable[[int, int, int, int], None]  # given the addresses of a, b, bias and c

WIDE_FROM = 2**15  # results that keep a large GPU busy even when a thread adds up four

ACTIVATIONS = {None: "none", "relu": "relu", "sigmoid": "sigmoid", "tanh": "hyperbolic"}

# The C++ types of an operand, of a running sum and of the result. Narrow sums wrap when stored.
TYPES = {
    "float16": ("Half", "float", "Half"),
    "bfloat16": ("BFloat", "float", "BFloat"),
    "float32": ("float",) * 3,
    "float64": ("double",) * 3,
    "bool": ("bool", "long long", "bool"),
    "int8": ("signed char", "int", "int"),
    "int16": ("short", "int", "short"),
    "int32": ("int",) * 3,
    "int64": ("long long",) * 3,
    "uint8": ("unsigned char", "unsigned", "unsigned char"),
    "uint16": ("unsigned short", "unsigned", "unsigned short"),
    "uint32": ("unsigned",) * 3,
    "uint64": ("unsigned long long",) * 3,
}


@dataclass(frozen=True)
class Operand:
    """a's rows or b's columns: `lines` lines of k elements. Strides count elements."""

    lines: int
    line_stride: int
    step: int
    aligned: bool  # whether the first element lies at a multiple of 16 bytes
    outer_stride: int = 0  # from matrix to matrix along each axis of the batch; 0 if broadcast
    inner_stride: int = 0

    @property
    def along_k(self) -> bool:
        """Whether neighbours in memory are neighbours along k."""
        return self.lines == 1 or abs(self.step) <= abs(self.line_stride)

    @property
    def pitch(self) -> int:
        """The larger stride."""
        return self.line_stride if self.along_k else self.step

    def packed(self, itemsize: int) -> bool:
        """Whether it can be read 16 aligned bytes at a time."""
        stride = self.step if self.along_k else self.line_stride
        larger = self.pitch, self.outer_stride, self.inner_stride
        return self.aligned and stride == 1 and all(n * itemsize % 16 == 0 for n in larger)


@dataclass(frozen=True)
class Product:
    """`outer` × `inner` products of an m × k and a k × n matrix."""

    a: Operand
    b: Operand
    k: int
    dtype: np.dtype[Any]
    result: np.dtype[Any]
    biased: bool
    bias_step: int
    activation: str | None
    tf32: bool
    outer: int = 1
    inner: int = 1

    @property
    def full_float32(self) -> bool:
        return self.dtype == np.float32 and not self.tf32

    @property
    def m(self) -> int:
        return self.a.lines

    @property
    def n(self) -> int:
        return self.b.lines

    @property
    def matrices(self) -> int:
        return self.outer * self.inner

    @property
    def results(self) -> int:
        """The number of elements in c."""
        return self.matrices * self.m * self.n

    def distinct(self, x: Operand) -> tuple[int, int]:
        """How many different matrices the operand has, along the outer and the inner axis."""
        return self.outer if x.outer_stride else 1, self.inner if x.inner_stride else 1

    @property
    def operand_bytes(self) -> int:
        """One copy of the operands, which is all the scratch memory that a plan may take."""
        lines = sum(prod(self.distinct(x)) * x.lines for x in (self.a, self.b))
        return lines * self.k * self.dtype.itemsize

    @property
    def sum_dtype(self) -> np.dtype[Any]:
        """A dtype as wide as the running sums."""
        bits = 64 if self.dtype.itemsize == 8 or self.dtype == bool else 32
        return np.dtype(f"float{bits}" if is_float(self.dtype) else f"int{bits}")

    @property
    def part_bytes(self) -> int:
        """The scratch memory for one part of a split sum."""
        return self.results * self.sum_dtype.itemsize

    def tiles(self, rows: int, columns: int) -> int:
        return self.matrices * ceil_div(self.m, rows) * ceil_div(self.n, columns)

    def split(self, parts: int, depth: int) -> tuple[int, int]:
        """The k of each part, in whole slices of `depth`, and how many parts that makes."""
        if parts == 1:
            return self.k, 1
        k_part = ceil_div(self.k, parts * depth) * depth
        return k_part, ceil_div(self.k, k_part)

    def as_struct(self, k_part: int, parts: int) -> bytes:
        """The `Product` of gemm.cuh."""
        a, b = self.a, self.b
        sizes = self.m, self.n, self.k, k_part, parts
        strides = a.line_stride, a.step, b.line_stride, b.step, self.bias_step
        batch_strides = a.outer_stride, a.inner_stride, b.outer_stride, b.inner_stride
        return struct.pack("16q", *sizes, *strides, self.matrices, self.inner, *batch_strides)


def capability() -> int:
    """The compute capability that kernels are compiled for, such as 90."""
    return int(get_backend().arch.partition("_")[2])


def combined(
    launch_parts: ProductLauncher, p: Product, parts: int, sizes: bytes
) -> ProductLauncher:
    """Launches a kernel that stores the sums of each part, and a second that adds them up."""
    _, total, result = TYPES[p.dtype.name]
    width = 4 if p.n % 4 == 0 and p.results >= WIDE_FROM else 1
    form = total, result, ACTIVATIONS[p.activation], width
    combine = instance("gemm_dot.cu", "gemm_combine", *form, starts_early=capability() >= 90)
    grid, nbytes = (ceil_div(p.results // width, 256), 1, 1), parts * p.part_bytes

    def launch(a: int, b: int, bias: int, c: int) -> None:
        partial = Buffer(nbytes)
        launch_parts(a, b, 0, partial.ptr)
        combine(grid, (256, 1, 1), (partial.ptr, bias, c, sizes))

    return launch


def in_turn(
    launch: ProductLauncher, count: int, a_step: int, b_step: int, c_step: int
) -> ProductLauncher:
    """`launch`, `count` times over, with the addresses moved on by these many bytes each time."""

    def launch_each(a: int, b: int, bias: int, c: int) -> None:
        for n in range(count):
            launch(a + n * a_step, b + n * b_step, bias, c + n * c_step)

    return launch_each


@cache
def instance(
    file: str,
    name: str,
    *arguments: object,
    arch: str | None = None,
    starts_early: bool = False,
    macros: str = "",
) -> LibraryKernel:
    """The kernel `name`, with these template arguments, and `macros` ahead of its source."""
    spelt = (str(int(x) if isinstance(x, bool) else x) for x in arguments)
    name += f"<{', '.join(spelt)}>" if arguments else ""
    return LibraryKernel(macros + library_source(file), name, arch=arch, starts_early=starts_early)
