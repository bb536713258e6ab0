"""The one path that every launch takes, its hooks, and the limits that a launch must keep."""

from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import floor, prod
from numbers import Real
from operator import index
from typing import Any, NamedTuple

from gpulib.emulator.gpus import REGISTERS, Gpu, which_would
from gpulib.faults import Dim3, Fault
from gpulib.runtime.backends.protocol import Function
from gpulib.runtime.lines import Call, Site, locate, site_of, stack_of
from gpulib.runtime.loading import KernelDescription

MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
_GOOD_SIZES_KEPT = 64


class TooManyRegisters(ValueError):
    """A block that the driver refuses with its error 701, "too many resources requested"."""


class ArrayArgument(NamedTuple):
    """An array that a launch was given, as a fault should name it."""

    name: str
    address: int  # of its first element
    dtype: str = ""  # empty where only the address is known
    shape: tuple[int, ...] = ()
    itemsize: int = 1
    strides: tuple[int, ...] | None = None  # in bytes; None for C order
    parameter: int | None = None  # where its pointer lies in the parameter buffer
    has_members: bool = False  # the kernel takes its elements for structs


@dataclass(slots=True)
class Launch:
    """Sizes are checked, and the arguments packed, before one of these is made."""

    kernel: KernelDescription
    grid: Dim3
    block: Dim3
    params: bytes  # the kernel's parameter buffer
    shared_mem: int = 0
    args: Sequence[Any] = ()  # the Python value behind each parameter, where there is one each
    arrays: Sequence[ArrayArgument] | None = None  # if None, they are worked out from `args`
    streams: Set[int] = frozenset()  # other libraries', with work on the arguments
    blocks: Sequence[int] | None = None  # the emulator runs only these; x counts fastest
    cluster: Dim3 | None = None  # in blocks, for the emulator, where the kernel does not say
    rewind: Any = None  # once the emulator has run it, that can put memory back as it was


class Launched(NamedTuple):
    """What is kept of a launch in case it faults. It holds no array alive."""

    kernel: KernelDescription
    calls: Sequence[Call]  # the user's, from the innermost outwards

    @property
    def site(self) -> Site | None:
        return site_of(self.calls[0]) if self.calls else None

    def blame(self, fault: Fault) -> Fault:
        """`fault`, as caused by this launch."""
        line, stack = locate(self.site), stack_of(self.calls)
        return replace(self.kernel.blame(fault), python_line=line, python_stack=stack)


class LaunchHook:
    """Override either method, and pass an instance to `hooked`."""

    def before(self, launch: Launch) -> None:
        """Called before the back end gets the launch."""

    def after(self, launch: Launch) -> None:
        """Called once the back end has taken it. `Backend.fault()` tells how it went."""


_hooks: list[LaunchHook] = []


@contextmanager
def hooked(hook: LaunchHook) -> Iterator[None]:
    """Call `hook` around each launch, from any thread, that is made inside the `with`."""
    _hooks.append(hook)
    try:
        yield
    finally:
        _hooks.remove(hook)


def start(launch: Launch) -> None:
    """Hand a launch to its kernel's back end. A fault surfaces at the next call that waits."""
    for hook in _hooks:
        hook.before(launch)
    launch.kernel.backend.launch(launch.kernel.function, launch)
    for hook in _hooks:
        hook.after(launch)


def check_geometry(
    kernel: KernelDescription,
    grid: Any,
    block: Any,
    shared_mem: Any,
    shared_limit: int | None = None,
) -> tuple[Dim3, Dim3, int]:
    """The launch's sizes as plain integers, or an error that shows which limit they pass."""
    asked = grid, block, shared_mem, shared_limit
    try:
        return kernel.good_sizes[asked]
    except (KeyError, TypeError):
        pass
    limit = kernel.backend.shared_limit if shared_limit is None else shared_limit
    try:
        sizes = geometry(grid, block, shared_mem, kernel.function, limit, kernel.backend.model)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{kernel.name}(): {error}") from None
    if len(kernel.good_sizes) >= _GOOD_SIZES_KEPT:
        kernel.good_sizes.clear()
    if _cannot_change(asked):
        kernel.good_sizes[asked] = sizes
    return sizes


def _cannot_change(size: Any) -> bool:
    """A list can, and so can a tensor of one element."""
    if isinstance(size, tuple):
        return all(map(_cannot_change, size))
    return size is None or isinstance(size, int | Real)


def geometry(
    grid: Any, block: Any, shared_mem: Any, function: Function, shared_limit: int, gpu: Gpu | None
) -> tuple[Dim3, Dim3, int]:
    """`check_geometry` for any function. `gpu` is the emulator's, if it is on that."""
    grid, block = _dimensions("grid", grid, MAX_GRID), _dimensions("block", block, MAX_BLOCK)
    threads = prod(block)
    asked = f"a block of {' × '.join(map(str, block))} = {threads} threads"
    if threads > MAX_THREADS:
        raise ValueError(f"{asked} is over the limit of {MAX_THREADS}. Use a smaller block.")
    if not function.takes(threads):
        cure = f"Use at most {function.max_threads} threads."
        if function.launch_bound is not None and threads > function.launch_bound:
            bound = f"__launch_bounds__({function.launch_bound})"
            raise ValueError(f"{asked} is over the kernel's {bound}. {cure}")
        raise TooManyRegisters(
            f"{asked} × {function.registers} registers each = "
            f"{threads * (function.registers or 0):,} registers, handed out by the warp, does not "
            f"fit in {REGISTERS:,}, and no GPU has more for a block. {cure}"
        )
    shared_mem = _whole("shared_mem", shared_mem)
    if shared_mem < 0:
        raise ValueError(f"shared_mem is {shared_mem}. It is a number of bytes, 0 or more.")
    total = function.static_shared + shared_mem
    if total > shared_limit:
        message = (
            f"{function.static_shared:,} bytes of static + {shared_mem:,} of dynamic shared memory "
            f"= {total:,}, over the limit of {shared_limit:,} for a block. Lower shared_mem."
        )
        if gpu and shared_limit < gpu.shared_limit:
            message += " The kernel has not opted in to more, which it must do on any GPU."
        raise ValueError(f"{message} {about_shared(total, gpu)}".strip() if gpu else message)
    return grid, block, shared_mem


def about_shared(nbytes: int, gpu: Gpu) -> str:
    """For a block's shared memory that is over the emulated GPU's limit, or else ""."""
    if nbytes <= gpu.shared_limit:
        return ""
    others = which_would("take it", lambda other: nbytes <= other.shared_limit)
    return f"The emulator is {gpu.title}, which grants {gpu.shared_limit:,} bytes. {others}."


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
