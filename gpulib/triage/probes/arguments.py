"""Checking the arguments that the real CuPy gives a RawKernel, with the adapter's own check."""

from dataclasses import dataclass, replace
from typing import Any

from gpulib.adapters.cupy.arguments import ArgumentMismatch, pack_arguments
from gpulib.faults import Fault, GpulibError
from gpulib.runtime.backends.cpu import CpuBackend
from gpulib.runtime.entry import Slot
from gpulib.runtime.lines import locate, user_site
from gpulib.runtime.loading import KernelDescription, LoadedModule
from gpulib.runtime.signature import Parameter
from gpulib.watch import cupy_calls, journal, sources
from gpulib.watch.cupy_calls import CupyCall
from gpulib.watch.journal import Entry
from gpulib.watch.launches import Probe

Signature = tuple[tuple[Parameter, ...], tuple[Slot, ...]]


@dataclass(frozen=True)
class Mismatch(Entry):
    """The first launch whose arguments do not fit. It goes ahead, as it would in a plain run."""

    fault: Fault


class ArgumentCheck(Probe):
    def start(self) -> None:
        self._signatures: dict[tuple[Any, ...], Signature | None] = {}
        self._has_found_one = False
        cupy_calls.listeners.append(self._check)

    def _check(self, call: CupyCall) -> None:
        if self._has_found_one or not isinstance(call.args, tuple | list):
            return
        key = call.kernel.code, call.name, call.kernel.options
        if key not in self._signatures:
            self._signatures[key] = _signature(call)
        if signature := self._signatures[key]:
            try:
                pack_arguments(call.name, *signature, call.args)
            except ArgumentMismatch as error:
                self._has_found_one = True
                words, line = f"ArgumentMismatch: {error}", locate(user_site())
                fault = Fault("exception", words, kernel=error.kernel, python_line=line)
                journal.write(Mismatch(replace(fault, argument=error.argument)))


def _signature(call: CupyCall) -> Signature | None:
    """None for a kernel that only a GPU can take. Its replay then says why."""
    code = sources.raw_kernel_code(call)
    try:
        kernel = code and KernelDescription(LoadedModule(code.source, CpuBackend()), code.name)
        return (kernel.parameters, kernel.slots) if kernel else None
    except (GpulibError, LookupError):
        return None
