"""Skipping a case whose bug cannot happen on this machine."""

from gpulib.faults import GpulibError
from gpulib.runtime.backend import backend_name


class CaseSkipped(GpulibError):
    """Stops a notebook. `gpulib check` reports the case as skipped, with this reason."""

    def _render_traceback_(self) -> list[str]:  # IPython shows this in place of a traceback
        return [f"CaseSkipped: {self}"]


def skip_if_gpu_reads_host_memory() -> None:
    """For a step in which a kernel must fault on an ordinary host address."""
    if backend_name() != "cuda":
        return
    from cuda.bindings import driver

    pageable_access = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS
    _, device = driver.cuDeviceGet(0)
    _, can_read = driver.cuDeviceGetAttribute(pageable_access, device)
    if can_read:
        raise CaseSkipped(
            "this GPU can read any host memory (HMM or ATS), so a host address does not fault on "
            "it. The emulator shows the bug: set GPULIB_BACKEND=cpu."
        )
