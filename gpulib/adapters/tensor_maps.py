"""`cuTensorMapEncodeTiled`, with which a program describes an array to TMA."""

import ctypes
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from gpulib.adapters.memory import emulator
from gpulib.adapters.refusals import refuse, unserved
from gpulib.emulator.gpus import which_would
from gpulib.emulator.tensor_map import HOST_KINDS, SWIZZLES, TensorMap
from gpulib.faults import Fault
from gpulib.runtime.lines import locate, user_site


def encode(
    target: int,
    kind: int,
    address: int,
    sizes: Sequence[Sequence[int]],
    interleave: int,
    swizzle: int,
    fill: int,
) -> bool:
    """Write a map at `target`, unless it is not valid. `sizes` are the driver's four arrays."""
    if emulator().gpu.capability < 90:
        cure = f"{which_would('take it', lambda gpu: gpu.capability >= 90)}."
        refuse(f"a tensor map, which {emulator().gpu.title} lacks,", cure)
    if interleave or kind >= len(HOST_KINDS) or swizzle >= len(SWIZZLES):
        refuse("a tensor map that is interleaved, or for Blackwell,")
    lengths, strides, box, steps = sizes
    tensor = TensorMap(
        address, HOST_KINDS[kind], lengths, strides, box, steps, SWIZZLES[swizzle], bool(fill)
    )
    try:
        packed = tensor.packed()
    except ValueError as error:  # the driver's status does not say why
        emulator().warn(Fault("launch_error", str(error), python_line=locate(user_site())))
        return False
    ctypes.memmove(target, packed, len(packed))
    return True


def adapt(driver: ModuleType) -> None:
    """Serve it in `cuda.bindings`, whose names the parameters have."""

    def encode_tiled(
        tensorDataType: Any,
        tensorRank: Any,
        globalAddress: Any,
        globalDim: Sequence[Any],
        globalStrides: Sequence[Any] | None,
        boxDim: Sequence[Any],
        elementStrides: Sequence[Any],
        interleave: Any,
        swizzle: Any,
        l2Promotion: Any,
        oobFill: Any,
    ) -> tuple[Any, Any]:
        made, rank = driver.CUtensorMap(), int(tensorRank)
        arrays = globalDim, (globalStrides or ())[: rank - 1], boxDim, elementStrides
        sizes = [[int(size) for size in array[:rank]] for array in arrays]
        modes = int(interleave), int(swizzle), int(oobFill)
        if encode(made.getPtr(), int(tensorDataType), int(globalAddress), sizes, *modes):
            return driver.CUresult.CUDA_SUCCESS, made
        return driver.CUresult.CUDA_ERROR_INVALID_VALUE, None

    vars(driver).update(
        cuTensorMapEncodeTiled=encode_tiled,
        cuTensorMapEncodeIm2col=unserved("cuTensorMapEncodeIm2col"),
    )
