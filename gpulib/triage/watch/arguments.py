"""Checking the arguments that the real CuPy gives a RawKernel, with the adapter's own check."""

from dataclasses import replace
from typing import Any

from gpulib.adapters.cupy.arguments import ArgumentMismatch, pack_arguments
from gpulib.faults import Fault, GpulibError
from gpulib.runtime.backends.cpu import CpuBackend
from gpulib.runtime.entry import Slot
from gpulib.runtime.lines import locate, user_site
from gpulib.runtime.loading import KernelDescription, LoadedModule
from gpulib.runtime.signature import Parameter
from gpulib.triage.watch import cupy_calls, process, sources
from gpulib.triage.watch.cupy_calls import CupyCall
from gpulib.triage.watch.probe import Probe

Signature = tuple[tuple[Parameter, ...], tuple[Slot, ...]]


class ArgumentCheck(Probe):
    """The launch goes ahead either way, as it would in a plain run.

    If that `may_crash` the process, a mismatch is reported before the launch.
    """

    def __init__(self, may_crash: bool = False) -> None:
        self._may_crash = may_crash
        self.fault: Fault | None = None  # the first mismatch
        self.checked = 0
        self._signatures: dict[tuple[Any, ...], Signature | None] = {}

    def start(self) -> None:
        cupy_calls.listeners.append(self._check)

    def _check(self, call: CupyCall) -> None:
        if self.fault or not isinstance(call.args, tuple | list):
            return
        key = call.kernel.code, call.name, call.kernel.options
        if key not in self._signatures:
            self._signatures[key] = _signature(call)
        if signature := self._signatures[key]:
            self.checked += 1
            try:
                pack_arguments(call.name, *signature, call.args)
            except ArgumentMismatch as error:
                fault = Fault(
                    "exception", f"ArgumentMismatch: {error}", python_line=locate(user_site())
                )
                self.fault = replace(fault, kernel=error.kernel, argument=error.argument)
                if self._may_crash and process.current:
                    process.current.on_fault()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_signatures": {}}


def _signature(call: CupyCall) -> Signature | None:
    """None for a kernel that only a GPU can take. Its replay then says why."""
    code = sources.raw_kernel_code(call)
    try:
        kernel = code and KernelDescription(LoadedModule(code.source, CpuBackend()), code.name)
        return (kernel.parameters, kernel.slots) if kernel else None
    except (GpulibError, LookupError):
        return None
