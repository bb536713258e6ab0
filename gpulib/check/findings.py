"""What a case's kernel knows at its end, and no cell has shown. This runs inside that kernel."""

import os
from typing import NamedTuple

from gpulib.adapters import refusals
from gpulib.faults import KIND_OF_CODE
from gpulib.runtime.backend import opened_backend, unnoticed_fault


class UnshownFindings(NamedTuple):
    fault: str | None = None  # of a launch that no cell waited for
    refusal: str | None = None  # by the adapters, even if a cell caught it
    warnings: tuple[str, ...] = ()


def collect() -> UnshownFindings:
    refusal = refusals.recorded[0] if refusals.recorded else None
    backend = opened_backend()
    if backend is None:
        return UnshownFindings(None, refusal, _dead_context())
    fault = unnoticed_fault()
    warnings = tuple(str(warning) for warning in backend.checked().warnings)
    return UnshownFindings(str(fault) if fault else None, refusal, warnings)


def _dead_context() -> tuple[str, ...]:
    """A warning if another library's kernel faulted on the GPU. A cell may have meant it to."""
    if os.environ.get("GPULIB_BACKEND") != "cuda":
        return ()
    from cuda.bindings import driver

    (status,) = driver.cuCtxSynchronize()
    if status.value not in KIND_OF_CODE:
        return ()
    kind = KIND_OF_CODE[status.value]
    return (f"a kernel ended the notebook's GPU context: {kind} (CUDA error {status.value}).",)
