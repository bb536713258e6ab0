"""A launch as a run sees it, and `Probe`, with which a run learns more."""

import ctypes
import sys
import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from gpulib.adapters.cudart import host_lines
from gpulib.capture.launch import CapturedLaunch
from gpulib.capture.memory import EmulatorMemory, GpuMemory, Memory
from gpulib.capture.stored import LIMIT
from gpulib.faults import Line
from gpulib.isolation.coredump.dump import kernel_name
from gpulib.runtime.launch import Launch
from gpulib.runtime.lines import Site, locate, stack_of, user_calls, user_site
from gpulib.watch import sources

_MOST_PARAMETERS = 4096


class LaunchRecord(NamedTuple):
    """Each process numbers its own launches from 1. A whole graph's `symbol` is None."""

    number: int
    symbol: str | None
    site: Site | None

    @property
    def kernel(self) -> str:
        return kernel_name(self.symbol) if self.symbol else "a CUDA graph"

    @property
    def origin(self) -> tuple[str | None, int | None]:
        """What the launches of one kernel from one line have in common, in a copy too."""
        return self.symbol, self.site and self.site[1]

    @property
    def identity(self) -> tuple[object, ...]:
        return self.number, self.origin


@dataclass
class LiveLaunch:
    """A launch that this thread is making now.

    `launch` is given if it goes through gpulib's runtime, and `call` if CUPTI reports it.
    """

    record: LaunchRecord
    step: int  # how many launches its line has made of its kernel, itself included
    launch: Launch | None
    call: Any = None
    is_suspect: bool = False  # it has faulted, or a probe has seen it go wrong

    @cached_property
    def users(self) -> sources.UsersLaunch | None:
        """None for a kernel of a library's, or one whose source triage cannot know."""
        return sources.identify(self.launch, self.call, self.record.symbol)

    @cached_property
    def params(self) -> bytes | None:
        return self.launch.params if self.launch else packed_parameters(self.call)

    @property
    def stack(self) -> tuple[Line, ...]:
        """A launch in PyTorch's backward pass has only the line of `backward()`."""
        calls = stack_of(user_calls(sys._getframe()))
        return calls or tuple(filter(None, [locate(self.record.site)]))

    def memory(self, room: int = LIMIT) -> Memory:
        if self.call is not None:
            return GpuMemory(room)
        return EmulatorMemory(self.launch.kernel.backend.device, room)  # type: ignore[union-attr]

    def capture(self, memory: Memory, variables: dict[str, bytes]) -> CapturedLaunch:
        assert self.users and self.params is not None
        given = self.launch or self.call.sizes
        sizes: Any = tuple(given.grid), tuple(given.block), given.shared_mem
        return CapturedLaunch.take(memory, sizes, self.params, self.users.arrays(), variables)


class Probe:
    """Each process of a run gets a copy, which writes what it learns to the journal."""

    def start(self) -> None:
        """Called on the main thread, just before the program."""

    def before_launch(self, live: LiveLaunch) -> None:
        """Called in a run that waits for each launch, as the emulator's always does."""

    def after_launch(self, live: LiveLaunch) -> None:
        """Called once that launch has ended without a fault."""

    def after_fault(self, live: LiveLaunch) -> None:
        """Called instead if it has faulted. A GPU is unusable by then."""

    def finish(self) -> None:
        """Called at an exception, at a fault and at the process's end. It may never be."""


def launch_site(skipping: int = 1) -> Site | None:
    """The user's line. `skipping` frames, this one included, are known not to be the user's."""
    if host_lines.programs and (sites := host_lines.calling_sites()):
        return sites[0]
    try:
        if site := user_site(sys._getframe(skipping)):
            return site
    except ValueError:  # the thread is not Python's
        pass
    # PyTorch's backward pass has a thread of its own, which another waits for.
    frames = sys._current_frames()
    del frames[threading.get_ident()]  # a cycle, which would keep the others' tensors alive
    waiting = [f for f in frames.values() if "/torch/autograd/" in f.f_code.co_filename]
    main = frames.get(threading.main_thread().ident or 0)
    return next(filter(None, map(user_site, [*waiting, main])), None)


def packed_parameters(call: Any) -> bytes | None:
    """The parameter buffer of a launch that CUPTI reports, or None if it cannot be read.

    The driver gets a pointer to each parameter. Only from version 550 does it tell their sizes.
    """
    from cuda.bindings import driver

    if not call.params:
        return None
    params = b""
    for index in range(_MOST_PARAMETERS):
        try:
            status, offset, size = driver.cuFuncGetParamInfo(call.function, index)
            if status == driver.CUresult.CUDA_ERROR_INVALID_HANDLE:  # PyTorch passes a CUkernel
                status, offset, size = driver.cuKernelGetParamInfo(call.function, index)
        except RuntimeError:  # the bindings found no such function in the driver
            return None
        if status:
            # An index past the last one is an invalid value. Anything else is a failure.
            return params if status == driver.CUresult.CUDA_ERROR_INVALID_VALUE else None
        if not call.params[index]:  # the caller gave too few
            return None
        params = params.ljust(offset, b"\0") + ctypes.string_at(call.params[index], size)
    return params
