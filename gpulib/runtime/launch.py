"""One launch of a kernel, and the limits that it must keep."""

from collections.abc import Callable, Sequence
from math import floor, prod
from numbers import Real
from operator import index
from typing import TYPE_CHECKING, Any, NamedTuple

from gpulib.faults import Dim3

if TYPE_CHECKING:
    from gpulib.runtime.backend import Function
    from gpulib.runtime.kernel import Kernel

MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
REGISTERS_PER_BLOCK = 65536


class Launch(NamedTuple):
    kernel: "Kernel"
    grid: Dim3
    block: Dim3
    args: Sequence[Any]
    params: bytes  # the arguments, packed as the kernel's parameter buffer
    shared_mem: int


# Each is called just before every launch, which lets triage capture one.
observers: list[Callable[[Launch], None]] = []


def check_geometry(
    grid: Any, block: Any, shared_mem: Any, function: "Function", shared_limit: int
) -> tuple[Dim3, Dim3, int]:
    """The launch's sizes as plain integers, or an error that shows which limit they pass."""
    grid, block = _dimensions("grid", grid, MAX_GRID), _dimensions("block", block, MAX_BLOCK)
    threads = prod(block)
    asked = f"a block of {' × '.join(map(str, block))} = {threads} threads"
    if threads > MAX_THREADS:
        raise ValueError(f"{asked} is over the limit of {MAX_THREADS}. Use a smaller block.")
    if threads > function.max_threads:
        if function.launch_bound is not None and threads > function.launch_bound:
            reason = f"is over the kernel's __launch_bounds__({function.launch_bound})"
        else:
            reason = (
                f"× {function.registers} registers each = {threads * (function.registers or 0):,} "
                f"registers, handed out by the warp, does not fit in {REGISTERS_PER_BLOCK:,}"
            )
        raise ValueError(f"{asked} {reason}. Use at most {function.max_threads} threads.")
    shared_mem = _whole("shared_mem", shared_mem)
    if shared_mem < 0:
        raise ValueError(f"shared_mem is {shared_mem}. It is a number of bytes, 0 or more.")
    total = function.static_shared + shared_mem
    if total > shared_limit:
        raise ValueError(
            f"{function.static_shared:,} bytes of static + {shared_mem:,} of dynamic shared memory "
            f"= {total:,}, over the limit of {shared_limit:,} for a block. Lower shared_mem."
        )
    return grid, block, shared_mem


def _dimensions(what: str, sizes: Any, limits: Dim3) -> Dim3:
    sizes = sizes if isinstance(sizes, tuple | list) else (sizes,)
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"{what} is {sizes!r}. Give one, two or three sizes.")
    x, y, z = (_whole(f"each size of the {what}", size) for size in (*sizes, 1, 1)[:3])
    for axis, size, limit in zip("xyz", (x, y, z), limits, strict=True):
        if not 1 <= size <= limit:
            raise ValueError(f"{what}.{axis} is {size}. It must be from 1 to {limit}.")
    return x, y, z


def _whole(what: str, number: Any) -> int:
    try:
        return index(floor(number) if isinstance(number, Real) and number % 1 == 0 else number)
    except TypeError:
        raise TypeError(f"{what} must be a whole number, not {number!r}. Divide with //.") from None
