"""`gpulib.trace`: makes the launch in its library's own way, with a recorder attached."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gpulib import adapters
from gpulib.emulator.observer import Observer
from gpulib.faults import BackendError, CheckOptions, check_options
from gpulib.runtime.backend import get_backend
from gpulib.runtime.backends.cpu import CpuBackend
from gpulib.runtime.driver import gpu_for_replays
from gpulib.runtime.kernel import Kernel
from gpulib.runtime.launch import Launch, LaunchHook, hooked, start
from gpulib.tracing.arguments import arrays_of_cpp_launch
from gpulib.tracing.mirror import ADVICE, intercept, mirrored
from gpulib.tracing.recorder import Recorder
from gpulib.tracing.result import Trace


def trace(
    kernel: Any,
    grid: Any,
    block: Any,
    args: Sequence[Any],
    shared_mem: int = 0,
    *,
    blocks: Iterable[Any] | None = None,
    nan: bool = False,
    allow: str | Iterable[str] = (),
    **constants: Any,
) -> Trace:
    """Launch a kernel on the emulator, and record what its threads do.

    `kernel` is a `gpulib.Kernel` or, with the adapters on, a CuPy, Numba or Triton kernel. For
    Triton, `block` is None and `constants` are the launch's keywords. It may also be a function
    that makes the launch itself, as an extension's does: then `grid` is None too. `blocks` picks
    those whose steps are recorded. `nan` and `allow` add to the checks' options, as for `isolate`.

    A fault is not raised and does not stick: it is `trace.fault`.
    """
    if not isinstance(args, tuple | list):
        raise TypeError(
            f"trace(): the arguments go in a tuple, but got {type(args).__name__}. "
            "For one argument, write (x,)."
        )
    if isinstance(blocks, str):
        raise TypeError("trace(): blocks is a list of blocks, such as [0, (1, 2)] or range(8).")
    if blocks is not None and not isinstance(blocks, Iterable):
        raise TypeError(f"trace(): blocks is a list of blocks. Write blocks=[{blocks!r}].")
    options, chosen = check_options(nan, allow), None if blocks is None else list(blocks)
    call = partial(_launch, kernel, grid, block, args, shared_mem, constants)
    backend = get_backend()
    backend.synchronize()  # an earlier launch's fault is not this one's
    if isinstance(backend, CpuBackend):
        return _Tracer(backend, args, chosen).run(call, options)
    if not isinstance(kernel, Kernel):
        raise BackendError(
            f"in a process that uses the GPU, trace() takes only a gpulib.Kernel. {ADVICE}"
        )
    return trace_elsewhere(call, args, chosen, options)


def trace_elsewhere(
    call: Callable[[], None], args: Sequence[Any], blocks: list[Any] | None, options: CheckOptions
) -> Trace:
    """Trace a launch on an emulator of its own, in place of the back end that it is for."""
    emulator = CpuBackend(get_backend().model or gpu_for_replays())
    with mirrored(intercept(call), emulator) as launch:
        return _Tracer(emulator, args, blocks).run(partial(start, launch), options)


def _launch(
    kernel: Any, grid: Any, block: Any, args: Sequence[Any], shared: int, constants: dict[str, Any]
) -> None:
    """Each library has its own way to write a launch."""
    classes = type(kernel).__mro__
    libraries = {cls.__module__.partition(".")[0] for cls in classes}
    if libraries & {"triton", "numba", "numba_cuda", "cupy"} and not adapters.installed():
        raise BackendError(f"that kernel needs the adapters, which are off here. {ADVICE}")
    if grid is None and block is None and callable(kernel):
        kernel(*args, **constants)
        get_backend().synchronize()  # C++ leaves its errors for the next wait
    elif "triton" in libraries:
        kernel[grid](*args, **constants)
    elif constants:
        raise TypeError(f"trace() has no option `{next(iter(constants))}`.")
    elif libraries & {"numba", "numba_cuda"}:
        kernel[grid, block, 0, shared](*args)
    elif isinstance(kernel, Kernel) or any(cls.__name__ == "RawKernel" for cls in classes):
        kernel(grid, block, args, shared_mem=shared)
    else:
        raise TypeError(
            "trace() takes a kernel: a gpulib.Kernel, a cupy.RawKernel, or one of Numba's or "
            f"Triton's. It got {type(kernel).__name__}. For a function that launches one, give "
            "None as the grid and the block."
        )


class _Tracer(LaunchHook):
    """An autotuner launches several times. The first that faults counts, or else the last."""

    def __init__(self, backend: CpuBackend, passed: Sequence[Any], blocks: list[Any] | None):
        self.backend, self.passed, self.blocks = backend, passed, blocks
        self.recorder: Recorder | None = None
        self.trace: Trace | None = None

    def run(self, call: Callable[[], None], options: CheckOptions) -> Trace:
        backend, before = self.backend, self.backend.options
        backend.options = replace(
            before, nan=before.nan or options.nan, allow=before.allow | options.allow
        )
        try:
            with hooked(self), backend.observing(self.observers):
                call()
        finally:
            backend.options = before
        if self.trace is None:
            raise ValueError("trace(): the kernel launched nothing on the emulator.")
        return self.trace

    def before(self, launch: Launch) -> None:
        if not launch.kernel.is_library:
            if launch.arrays is None and not launch.args:
                launch.arrays = arrays_of_cpp_launch(launch, self.backend, self.passed)
            self.recorder = Recorder(self.backend, launch, self.blocks)

    def observers(self, launch: Launch) -> list[Observer]:
        return self.recorder.observers if self.recorder else []

    def after(self, launch: Launch) -> None:
        # This cannot wait until the library's call returns: by then Numba has freed its copies.
        recorder, self.recorder = self.recorder, None
        if recorder:
            fault = self.backend.fault()
            self.backend.reset()
            if not (self.trace and self.trace.fault):
                self.trace = recorder.finish(fault, self.passed)
