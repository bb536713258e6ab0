"""Why the driver would not start a launch. Its own word is only "invalid argument"."""

from typing import Any

from cuda.bindings import driver

from gpulib.emulator.gpus import SHARED_WITHOUT_OPT_IN
from gpulib.runtime.backends.protocol import Function
from gpulib.runtime.compilers.ptxas import Resources
from gpulib.runtime.launch import geometry


def explain(name: str, call: Any, status: int) -> str:
    """`call` holds the arguments of the driver's function, which gave `status`."""
    sizes = call.sizes
    grid, block = tuple(sizes.grid), tuple(sizes.block)
    static = _attribute(call.function, "SHARED_SIZE_BYTES")
    granted = static + _attribute(call.function, "MAX_DYNAMIC_SHARED_SIZE_BYTES")
    threads = _attribute(call.function, "MAX_THREADS_PER_BLOCK")
    resources = Resources(_attribute(call.function, "NUM_REGS"))
    function = Function(None, static, threads, None, resources)
    try:
        if threads:  # otherwise the driver knows no such function
            geometry(grid, block, sizes.shared_mem, function, granted, None)
    except ValueError as error:
        if static + sizes.shared_mem > granted == SHARED_WITHOUT_OPT_IN:
            return (
                f"{name}(): {error} To use more than 48 KiB, static memory included, a kernel "
                f"must opt in: in CuPy, set `max_dynamic_shared_size_bytes = {sizes.shared_mem}`."
            )
        return f"{name}(): {error}"
    words = driver.cuGetErrorString(driver.CUresult(status))[1].decode()
    return f"{name}(): {words}, with grid {grid} and block {block}."


def _attribute(function: int, name: str) -> int:
    """A launch may be given a CUkernel in place of a CUfunction."""
    attribute = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
    status, value = driver.cuFuncGetAttribute(attribute, function)
    if status:
        status, value = driver.cuKernelGetAttribute(attribute, function, driver.cuCtxGetDevice()[1])
    return 0 if status else value
