"""This process's back end: the choice between the two, and its last word when the process ends."""

import atexit
import ctypes
import os
import sys
import warnings
from functools import cache
from importlib.util import find_spec

from gpulib.faults import BackendError, Fault
from gpulib.runtime.backends.protocol import Backend
from gpulib.runtime.backends.verdict import FaultWarning
from gpulib.runtime.driver import CUDA_12_CURE, card_problem, driver_version, gpu_problem
from gpulib.runtime.lines import warn_user


class GpuUnavailable(BackendError):
    """The `cuda` back end was asked for on a machine where it cannot run."""


def backend_name(choice: str | None = None) -> str:
    """What `choice`, or else `GPULIB_BACKEND`, selects here: "cuda" or "cpu". Opens no context."""
    setting = "the back end" if choice else "GPULIB_BACKEND"
    choice = choice or os.environ.get("GPULIB_BACKEND", "").strip().lower() or "auto"
    if choice not in ("auto", "cuda", "cpu"):
        raise BackendError(f"{setting} is {choice!r}. Set it to auto, cuda or cpu.")
    if choice == "cpu":
        return "cpu"
    problem = gpu_problem()
    if problem is None:
        problem = card_problem() or _cupy_problem()
        if problem and choice == "auto":
            warnings.warn(f"gpulib is using its emulator: {problem}.", stacklevel=1)
    if problem and choice == "cuda":
        raise GpuUnavailable(
            f"the cuda back end cannot run: {problem}. The cpu back end needs none."
        )
    return "cpu" if problem else "cuda"


def _cupy_problem() -> str | None:
    if find_spec("cupy") is not None:
        return None
    if driver_version()[0] < 13:
        return f"there is a GPU, but CuPy is missing. For its driver, run {CUDA_12_CURE}"
    return 'there is a GPU, but CuPy is missing. Install gpulib\'s "cuda13" extra'


@cache
def get_backend() -> Backend:
    """This process's back end. The first call makes the choice, and opens the GPU."""
    backend: Backend
    if backend_name() == "cuda":
        from gpulib.runtime.backends.cuda import CudaBackend  # CuPy is slow to import, or absent

        backend = CudaBackend()
    else:
        from gpulib.runtime.backends.cpu import CpuBackend

        backend = CpuBackend()
    atexit.register(_fail_for_unnoticed_fault, os.getpid())
    return backend


def opened_backend() -> Backend | None:
    """The back end, if this process has used one."""
    return get_backend() if get_backend.cache_info().currsize else None


def report_warning(fault: Fault) -> None:
    """As `Backend.warn`, without opening a back end for it."""
    if backend := opened_backend():
        backend.warn(fault)
    else:
        warn_user(str(fault), FaultWarning)


def unnoticed_fault() -> Fault | None:
    """Wait for the launches, and give a fault that has been neither raised nor asked for."""
    backend = opened_backend()
    if backend is None or backend.fault_is_known:
        return None
    return backend.fault()


def _fail_for_unnoticed_fault(opener: int) -> None:
    if os.getpid() != opener:  # a fork has no GPU, and its parent will speak
        return
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        return  # the user may be leaving a kernel that never ends, so do not wait for it
    if fault := unnoticed_fault():
        print(f"gpulib: a kernel faulted, and nothing waited for it.\n{fault}", file=sys.stderr)
        # Python gives an exit handler no say in the status, and `os._exit` would lose what open
        # files have not yet written. So have the C library call exit(1) once Python has shut down.
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc.exit, ctypes.c_void_p(1), None)
