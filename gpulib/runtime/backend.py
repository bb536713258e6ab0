"""The protocol that both back ends follow, and the choice between them."""

import os
import warnings
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np

from gpulib.faults import BackendError, Fault
from gpulib.runtime.compiler import Compiled
from gpulib.runtime.entry import Entry
from gpulib.runtime.launch import Launch


@dataclass(frozen=True)
class Function:
    """A loaded kernel, and the limits that its code puts on a launch."""

    handle: Any
    static_shared: int
    max_threads: int
    launch_bound: int | None
    registers: int | None = None


class Allocation(Protocol):
    """Memory that is freed when this object is."""

    ptr: int


class Backend(Protocol):
    """Launches return at once. A fault raises DeviceError at the next call that waits or loads."""

    name: str
    device_name: str
    arch: str  # NVRTC's target: "sm_90" on an H100, "compute_80" on the emulator
    multiprocessors: int
    shared_limit: int  # bytes a block may opt in to

    def allocate(self, nbytes: int, memory: str) -> Allocation: ...
    def free_memory(self) -> int: ...
    def upload(self, ptr: int, data: np.ndarray, written: np.ndarray | None = None) -> None: ...
    def download(self, ptr: int, nbytes: int) -> np.ndarray: ...
    def register_host(self, address: int, nbytes: int) -> int: ...
    def unregister_host(self, address: int) -> None: ...
    def load(self, compiled: Compiled, entry: Entry, file: str) -> Function: ...
    def launch(self, function: Function, launch: Launch) -> None: ...
    def synchronize(self) -> None: ...

    def written(self, ptr: int, nbytes: int) -> np.ndarray | None:
        """Which bytes hold a value. None if all do, or if the back end cannot tell."""

    def stream(self) -> int:
        """The handle of the stream that launches go to."""

    def mark_launches(self) -> None:
        """From now on, know exactly which launch faults, even if that slows each one."""

    def running(self) -> Fault | None:
        """The launch in progress, as a `timeout` fault. Another thread may ask."""


def backend_name(choice: str | None = None) -> str:
    """What `choice`, or else `GPULIB_BACKEND`, selects here: "cuda" or "cpu". Opens no context."""
    setting = "the back end" if choice else "GPULIB_BACKEND"
    choice = choice or os.environ.get("GPULIB_BACKEND", "").strip().lower() or "auto"
    if choice not in ("auto", "cuda", "cpu"):
        raise BackendError(f"{setting} is {choice!r}. Set it to auto, cuda or cpu.")
    if choice == "cpu":
        return "cpu"
    problem = gpu_problem()
    if problem is None and find_spec("cupy") is None:
        extra = f"cuda{min(driver_version()[0], 13)}"
        problem = f'there is a GPU, but CuPy is missing. Install gpulib\'s "{extra}" extra'
        if choice == "auto":
            warnings.warn(f"gpulib is using its emulator: {problem}.", stacklevel=1)
    if problem and choice == "cuda":
        raise BackendError(f"the cuda back end cannot run: {problem}. The cpu back end needs none.")
    return "cpu" if problem else "cuda"


@cache
def gpu_problem() -> str | None:
    """Why the driver offers no GPU, or None if it does."""
    from cuda.bindings import driver

    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:
        return "no NVIDIA driver is installed"
    return f"the NVIDIA driver found no usable GPU ({status.name})" if status else None


def driver_version() -> tuple[int, int]:
    """The newest CUDA version that the installed driver supports."""
    from cuda.bindings import driver

    number = driver.cuDriverGetVersion()[1]
    return number // 1000, number % 1000 // 10


@cache
def get_backend() -> Backend:
    """This process's back end. The first call makes the choice, and opens the GPU."""
    if backend_name() == "cuda":
        from gpulib.runtime.backends.cuda import CudaBackend

        return CudaBackend()
    from gpulib.runtime.backends.cpu import CpuBackend

    return CpuBackend()
