"""What the launchers of the layers' own kernels share."""

from functools import cache

from gpulib.array import Array
from gpulib.array.dtypes import C_NAMES, DType
from gpulib.array.templates import instance
from gpulib.runtime.kernel import LibraryKernel


@cache
def kernel(name: str, dtype: DType, *template_arguments: object) -> LibraryKernel:
    """The kernel `name` for `dtype`. One named `x_gradient` is in x.cu, beside `x`."""
    file = name.removesuffix("_gradient") + ".cu"
    return instance(file, name, C_NAMES[dtype], *template_arguments)


def dense(x: Array) -> Array:
    """`x` with its elements one after another, as these kernels and the user's take them."""
    return x if x.contiguous else x.copy()
