"""What the rest of gpulib asks of a back end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from gpulib.emulator.gpus import Gpu
from gpulib.faults import Checked, CheckOptions, Fault, Line
from gpulib.runtime.compilers.ptxas import Resources
from gpulib.runtime.entry import Entry
from gpulib.runtime.source import Compiled

if TYPE_CHECKING:
    from gpulib.runtime.launch import Launch


@dataclass
class Function:
    """A loaded kernel, and the limits that its code puts on a launch."""

    handle: Any
    static_shared: int
    max_threads: int
    launch_bound: int | None
    resources: Resources | None = None  # None if ptxas has not told

    @property
    def registers(self) -> int | None:
        return self.resources.registers if self.resources else None

    def takes(self, threads: int) -> bool:
        """Whether a block may have so many."""
        return threads <= self.max_threads


class Allocation(Protocol):
    """Memory that is freed when this object is."""

    @property
    def ptr(self) -> int: ...


class Backend(Protocol):
    """Launches return at once. A fault raises DeviceError at the next call that waits or loads."""

    name: str
    device_name: str
    arch: str  # the compiler's target: "sm_90" on an H100, "compute_90" on the emulator of one
    model: Gpu | None  # the GPU that is emulated
    multiprocessors: int
    shared_limit: int  # bytes a block may opt in to
    fault_is_known: bool  # whether the fault, if there is one, has been raised or asked for

    def __hash__(self) -> int: ...
    def free_memory(self) -> int: ...
    def upload(self, ptr: int, data: np.ndarray, written: np.ndarray | None = None) -> None: ...
    def download(self, ptr: int, nbytes: int) -> np.ndarray: ...
    def register_host(self, address: int, nbytes: int) -> int: ...
    def unregister_host(self, address: int) -> None: ...
    def launch(self, function: Function, launch: "Launch") -> None: ...
    def synchronize(self) -> None: ...

    def allocate(self, nbytes: int, memory: str, origin: Line | None = None) -> Allocation:
        """`origin` is the line that made the array, if that was in another process."""

    def origin(self, ptr: int) -> Line | None:
        """The user's line that made the allocation at `ptr`, if the back end keeps that."""

    def reaches(self, address: int) -> bool:
        """Whether another library's array at this address can be given to a kernel."""

    def load(self, compiled: Compiled, file: str, debug_ptx: Callable[[], str | None]) -> Any:
        """Load a module, with a fresh copy of its variables, and return a handle to it.

        `debug_ptx` compiles the debug build, for a back end that needs it to explain a fault.
        """

    def function(self, module: Any, symbol: str, entry: Entry) -> Function:
        """A kernel of a loaded module."""

    def variable(self, module: Any, symbol: str) -> tuple[int, int]:
        """The address and the size of a loaded module's `__device__` or `__constant__` variable."""

    def written(self, ptr: int, nbytes: int) -> np.ndarray | None:
        """Which bytes hold a value. None if all do, or if the back end cannot tell."""

    def stream(self) -> int:
        """A number for the stream that launches go to, which no other stream ever has."""

    def capturing(self) -> bool:
        """Whether launches are going into a CUDA graph."""

    def wait_for_stream(self, stream: int) -> None:
        """Start later launches only when the stream with this handle has done its work so far."""

    def mark_launches(self) -> None:
        """From now on, know exactly which launch faults, even if that slows each one."""

    def begin(self, options: CheckOptions) -> None:
        """Start a new tally, and check the launches from here on as `options` says."""

    def checked(self) -> Checked:
        """The tally since `begin`: the launches, what was looked for in all, and the warnings."""

    def warn(self, fault: Fault) -> None:
        """Add a warning to the tally. Before any `begin`, show it as a Python warning."""

    def fault(self) -> Fault | None:
        """Wait for every launch so far, and return the fault of one of them. Nothing is raised."""

    def running(self) -> Fault | None:
        """The launch in progress, as a `timeout` fault. Another thread may ask."""
