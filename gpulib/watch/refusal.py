"""Why the driver would not start a launch. Its own word is only "invalid argument"."""

from types import SimpleNamespace
from typing import Any, cast

from cuda.bindings import driver

from gpulib.emulator.gpus import SHARED_WITHOUT_OPT_IN
from gpulib.runtime.backends.protocol import Function
from gpulib.runtime.compilers.ptxas import Resources
from gpulib.runtime.launch import check_geometry


def explain(name: str, call: Any, status: int) -> str:
    """`call` holds the arguments of the driver's function, which gave `status`."""
    sizes = call.sizes
    static = _attribute(call.function, "SHARED_SIZE_BYTES")
    granted = static + _attribute(call.function, "MAX_DYNAMIC_SHARED_SIZE_BYTES")
    threads = _attribute(call.function, "MAX_THREADS_PER_BLOCK")
    resources = Resources(_attribute(call.function, "NUM_REGS"))
    function, backend = (
        Function(None, static, threads, None, resources),
        SimpleNamespace(model=None),
    )
    kernel = cast(Any, SimpleNamespace(name=name, function=function, backend=backend))
    try:
        if threads:  # otherwise the driver knows no such function
            check_geometry(kernel, tuple(sizes.grid), tuple(sizes.block), sizes.shared_mem, granted)
    except ValueError as error:
        if static + sizes.shared_mem > granted == SHARED_WITHOUT_OPT_IN:
            return (
                f"{error} To use more than 48 KiB, static memory included, a kernel must opt in: "
                f"in CuPy, set `max_dynamic_shared_size_bytes = {sizes.shared_mem}`."
            )
        return str(error)
    words = driver.cuGetErrorString(driver.CUresult(status))[1].decode()
    return f"{name}(): {words}, with grid {tuple(sizes.grid)} and block {tuple(sizes.block)}."


def _attribute(function: int, name: str) -> int:
    """A launch may be given a CUkernel in place of a CUfunction."""
    attribute = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
    status, value = driver.cuFuncGetAttribute(attribute, function)
    if status:
        status, value = driver.cuKernelGetAttribute(attribute, function, driver.cuCtxGetDevice()[1])
    return 0 if status else value
