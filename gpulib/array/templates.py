"""Instances of the kernel templates in kernels/, and a launch with a thread for each element."""

from functools import cache
from math import prod

from gpulib.array import layout
from gpulib.array.core import Array
from gpulib.runtime.kernel import LibraryKernel, library_source


@cache
def instance(file: str, name: str, *template_arguments: object) -> LibraryKernel:
    spelt = ", ".join(map(str, template_arguments))
    return LibraryKernel(library_source(file), f"gpulib::{name}<{spelt}>", ("-std=c++17",))


def for_each(
    file: str, name: str, leading: tuple[str, ...], arrays: tuple[Array, ...], *numbers: int
) -> None:
    """Launch `name<leading..., RANK, Index>(layout, arrays..., numbers...)`.

    The arrays have one shape.
    """
    shape = arrays[0].shape
    if size := prod(shape):
        runs = layout.merge_axes(shape, *(x.strides for x in arrays))
        rank, threads = layout.capacity(runs), min(layout.THREADS, size)
        kernel = instance(file, name, *leading, rank, layout.index_type(size))
        args = layout.pack_layout(runs, rank), *(x.ptr for x in arrays), *numbers
        kernel((layout.ceil_div(size, threads), 1, 1), (threads, 1, 1), args)
