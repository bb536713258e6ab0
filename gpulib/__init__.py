"""Reproduce, survive, diagnose and shrink GPU failures, with a GPU or without."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from gpulib import array as _array
from gpulib import nn
from gpulib.array import *  # noqa: F403
from gpulib.array.module import Module
from gpulib.capture.stored import load_capture
from gpulib.check.declare import parameters
from gpulib.faults import (
    BackendError,
    CompileError,
    DeviceError,
    EmulatorRefusal,
    ExpectationError,
    Fault,
    GpulibError,
    Outcome,
    PackageUnavailable,
    TransferError,
)
from gpulib.isolation.isolate import isolate
from gpulib.nn import custom_gradient, stop_gradient, value_and_grad
from gpulib.notebook.expect import expect
from gpulib.notebook.magic import register as load_ipython_extension
from gpulib.runtime.backend import backend_name
from gpulib.runtime.kernel import Kernel
from gpulib.runtime.lines import current_shell as _current_shell
from gpulib.runtime.memory import register_host, synchronize, unregister_host
from gpulib.watch.script import run_script

if TYPE_CHECKING:
    from gpulib.adapters.cudart.program import run_main
    from gpulib.tracing import trace

__all__ = [
    "BackendError",
    "CompileError",
    "DeviceError",
    "EmulatorRefusal",
    "ExpectationError",
    "Fault",
    "GpulibError",
    "Kernel",
    "Module",
    "Outcome",
    "PackageUnavailable",
    "TransferError",
    "backend_name",
    "custom_gradient",
    "expect",
    "isolate",
    "load_capture",
    "nn",
    "parameters",
    "register_host",
    "run_main",
    "run_script",
    "stop_gradient",
    "synchronize",
    "trace",
    "unregister_host",
    "value_and_grad",
]
__all__ += _array.__all__


def __getattr__(name: str) -> object:
    """These are imported at their first use, since they would slow the start of every worker."""
    modules = {"trace": "gpulib.tracing", "run_main": "gpulib.adapters.cudart.program"}
    if name not in modules:
        raise AttributeError(f"module 'gpulib' has no attribute {name!r}", name=name)
    return getattr(_import_module(modules[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if _current_shell():
    load_ipython_extension(_current_shell())
