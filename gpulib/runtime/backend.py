"""The choice between the two back ends."""

import os
import warnings
from functools import cache
from importlib.util import find_spec

from gpulib.faults import BackendError
from gpulib.runtime.backends.protocol import Backend, Function
from gpulib.runtime.driver import driver_version, gpu_problem

__all__ = ["Function", "backend_name", "driver_version", "get_backend", "gpu_problem"]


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
def get_backend() -> Backend:
    """This process's back end. The first call makes the choice, and opens the GPU."""
    if backend_name() == "cuda":
        from gpulib.runtime.backends.cuda import CudaBackend

        return CudaBackend()
    from gpulib.runtime.backends.cpu import CpuBackend

    return CpuBackend()
