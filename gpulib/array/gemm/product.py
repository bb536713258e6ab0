"""The description of a product that plans are made from, and what all plans share."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from gpulib.runtime.kernel import LibraryKernel, library_source

Launcher = Callable[[int, int, int, int], None]  # given the addresses of a, b, bias and c

ACTIVATIONS = {None: "none", "relu": "relu", "sigmoid": "sigmoid", "tanh": "hyperbolic"}

# The C++ types of an operand, of a running sum and of the result. Narrow sums wrap when stored.
TYPES = {
    "float16": ("Half", "float", "Half"),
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
        return self.aligned and stride == 1 and self.pitch * itemsize % 16 == 0


@dataclass(frozen=True)
class Product:
    a: Operand
    b: Operand
    k: int
    dtype: np.dtype[Any]
    result: np.dtype[Any]
    biased: bool
    bias_step: int
    activation: str | None
    tf32: bool

    @property
    def full_float32(self) -> bool:
        return self.dtype == np.float32 and not self.tf32

    @property
    def operand_bytes(self) -> int:
        """One copy of the operands, which is all the scratch memory that a plan may take."""
        return (self.m + self.n) * self.k * self.dtype.itemsize

    @property
    def m(self) -> int:
        return self.a.lines

    @property
    def n(self) -> int:
        return self.b.lines

    def tiles(self, rows: int, columns: int) -> int:
        return ceil_div(self.m, rows) * ceil_div(self.n, columns)

    def as_struct(self, k_part: int) -> bytes:
        """The `Product` of gemm.cuh."""
        strides = (self.a.line_stride, self.a.step, self.b.line_stride, self.b.step, self.bias_step)
        return struct.pack("9q", self.m, self.n, self.k, k_part, *strides)


def ceil_div(x: int, y: int) -> int:
    return -(-x // y)


@cache
def instance(
    file: str, name: str, *arguments: object, arch: str | None = None, starts_early: bool = False
) -> LibraryKernel:
    """The kernel `name`, with these template arguments."""
    spelt = (str(int(x) if isinstance(x, bool) else x) for x in arguments)
    name += f"<{', '.join(spelt)}>" if arguments else ""
    return LibraryKernel(library_source(file), name, arch=arch, starts_early=starts_early)
