"""Libraries that call the driver themselves and have no adapter. Their use of a GPU is refused."""

from functools import wraps
from types import ModuleType
from typing import Any

from gpulib.adapters.refusals import refuse, unserved


def refuse_cuda_core(core: ModuleType) -> None:
    """Every use of a GPU starts from a Device. Numba needs the rest, such as the compiler."""
    vars(core)["Device"] = unserved("cuda.core.Device")


def refuse_warp(warp: ModuleType) -> None:
    """Warp's own CPU device still works."""
    runtime = getattr(warp, "_src", warp).context.Runtime  # it moved to `_src` in Warp 1.10
    get_device = runtime.get_device

    @wraps(get_device)
    def get_cpu_device(self: Any, ident: Any = None) -> Any:
        if str(ident).startswith("cuda"):
            refuse(f"Warp's device {str(ident)!r}")
        return get_device(self, ident)

    runtime.get_device = get_cpu_device
    runtime.get_current_cuda_device = lambda self: refuse("Warp's device 'cuda'")


REFUSED = {"cuda.core": refuse_cuda_core, "warp": refuse_warp}
