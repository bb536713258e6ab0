"""The user's own operators, made with `torch.library`, which often wrap Triton kernels.

PyTorch's dispatcher sees only CPU tensors. So an implementation for "CUDA" is registered for the
CPU, behind a choice by the tensors' marks, and each implementation runs with the mode on.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from gpulib.adapters.torch.mode import active, tensors_in
from gpulib.adapters.torch.storage import is_on_device

_PYTORCHS_OWN = ("aten", "prims", "rngprims", "debugprims", "inductor", "quantized", "c10d")


class _ByDevice:
    """An operator's implementations for "CPU" and "CUDA"."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.implementations: dict[str, Callable[..., Any]] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        on_device = any(map(is_on_device, tensors_in((args, *kwargs.values()))))
        key = "CUDA" if on_device else "CPU"
        if key not in self.implementations:
            raise NotImplementedError(f"Could not run '{self.name}' with the '{key}' backend.")
        return self.implementations[key](*args, **kwargs)


def _with_mode(implementation: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(implementation)
    def run(*args: Any, **kwargs: Any) -> Any:
        with active():
            return implementation(*args, **kwargs)

    return run


def adapt() -> None:
    register = torch.library.Library.impl

    @wraps(register)
    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        key = dispatch_key or library.dispatch_key
        if library.ns in _PYTORCHS_OWN or key == "Meta" or fn is torch.library.fallthrough_kernel:
            return register(library, op_name, fn, dispatch_key, **options)
        if key not in ("CPU", "CUDA"):
            return register(library, op_name, _with_mode(fn), dispatch_key, **options)
        name = f"{library.ns}::{op_name}"
        choices = vars(library).setdefault("_gpulib_choices", {})
        if name not in choices:
            choices[name] = _ByDevice(name)
            register(library, op_name, choices[name], "CPU", **options)
        choices[name].implementations[key] = _with_mode(fn)
        return None

    torch.library.Library.impl = impl
