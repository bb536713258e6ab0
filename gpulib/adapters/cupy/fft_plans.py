"""cuFFT's plans, as records of what they were made for.

NumPy's transforms need none. But CuPy's own Python holds each call to its plan, and so raises here
what it would on a GPU. NumPy takes over when that Python comes to use the plan.
"""

from contextvars import ContextVar
from typing import Any, Self

from gpulib.adapters import gpu

current: ContextVar["_Plan | None"] = ContextVar("cupy.cuda.cufft's plan", default=None)


class _Plan:
    gpus = None

    def __enter__(self) -> Self:
        current.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        current.set(None)


class Plan1d(_Plan):
    def __init__(self, nx: int, fft_type: int, batch: int, **options: Any) -> None:
        self.nx, self.fft_type, self.batch = nx, fft_type, batch


class PlanNd(_Plan):
    def __init__(self, shape: Any, *layout: Any, **options: Any) -> None:
        self.shape = tuple(shape)
        self.fft_type, _, self.order, self.last_axis, self.last_size = layout[6:]


class PlanCache:
    """It keeps nothing."""

    get = __setitem__ = clear = set_size = set_memsize = gpu.ignore
