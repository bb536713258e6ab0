"""`cuTensorMapEncodeTiled` of `cuda.bindings`, with which a program describes an array to TMA."""

import ctypes
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from gpulib.adapters.memory import emulator
from gpulib.adapters.refusals import refuse, unserved
from gpulib.emulator.tensor_map import HOST_KINDS, SWIZZLES, TensorMap
from gpulib.faults import Fault
from gpulib.runtime.lines import locate, user_site


def adapt(driver: ModuleType) -> None:
    def encode_tiled(
        tensorDataType: Any,
        tensorRank: Any,
        globalAddress: Any,
        globalDim: Sequence[Any],
        globalStrides: Sequence[Any],
        boxDim: Sequence[Any],
        elementStrides: Sequence[Any],
        interleave: Any,
        swizzle: Any,
        l2Promotion: Any,
        oobFill: Any,
    ) -> tuple[Any, Any]:
        if emulator().gpu.capability < 90:
            cure = "An H100 would take it (--gpu h100)."
            refuse(f"a tensor map, which {emulator().gpu.title} lacks,", cure)
        if int(interleave) or int(tensorDataType) >= len(HOST_KINDS) or int(swizzle) > 3:
            refuse("a tensor map that is interleaved, or for Blackwell,")
        rank = int(tensorRank)
        tensor = TensorMap(
            int(globalAddress),
            HOST_KINDS[int(tensorDataType)],
            [*map(int, globalDim)][:rank],
            [*map(int, globalStrides or ())][: rank - 1],
            [*map(int, boxDim)][:rank],
            [*map(int, elementStrides)][:rank],
            SWIZZLES[int(swizzle)],
            bool(int(oobFill)),
        )
        try:
            packed = tensor.packed()
        except ValueError as error:  # the driver's status does not say why
            emulator().warn(Fault("launch_error", str(error), python_line=locate(user_site())))
            return driver.CUresult.CUDA_ERROR_INVALID_VALUE, None
        made = driver.CUtensorMap()
        ctypes.memmove(made.getPtr(), packed, len(packed))
        return driver.CUresult.CUDA_SUCCESS, made

    vars(driver).update(
        cuTensorMapEncodeTiled=encode_tiled,
        cuTensorMapEncodeIm2col=unserved("cuTensorMapEncodeIm2col"),
    )
