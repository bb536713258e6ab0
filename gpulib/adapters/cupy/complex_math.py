"""The quotient and the magnitude of complex numbers, computed by the C++ that kernels use.

Each takes several roundings, which NumPy makes otherwise, and tests expect a kernel's result to
equal CuPy's to the bit. The launch is on a device of its own, since it is not the program's.
"""

import struct
from functools import cache
from typing import Any

import numpy as np

from gpulib.adapters.cupy.compiling import C_TYPES, cupy_source
from gpulib.adapters.memory import address_of
from gpulib.emulator import Device, PtxModule
from gpulib.emulator.gpus import DEFAULT, GPUS
from gpulib.runtime.compiler import compile_source

EXPRESSIONS: dict[Any, str] = {np.divide: "x[i] / y[i]", np.absolute: "abs(x[i])"}

_CODE = """
#include <cupy/complex.cuh>
extern "C" __global__ void compute(size_t n, {result}* out, const {given}* x, const {given}* y) {{
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = {expression};
}}"""
_THREADS = 256


@cache
def _loaded(expression: str, given: str, result: str) -> tuple[Device, PtxModule]:
    code = _CODE.format(expression=expression, given=C_TYPES[given], result=C_TYPES[result])
    source, device = cupy_source(code, "compute"), Device()
    return device, device.load(compile_source(source, GPUS[DEFAULT].arch).ptx, source.file)


def compute(expression: str, dtype: np.dtype[Any], *operands: np.ndarray) -> np.ndarray:
    inputs = [np.array(each, order="C") for each in np.broadcast_arrays(*operands)]
    out = np.empty(inputs[0].shape, dtype)
    if not out.size:
        return out
    device, module = _loaded(expression, inputs[0].dtype.name, dtype.name)
    addresses = [device.adopt(address_of(each), each.nbytes) for each in (out, *inputs)]
    params = struct.pack("<4q", out.size, *addresses[:2], addresses[-1])
    grid = -(-out.size // _THREADS), 1, 1
    try:
        device.launch(module, "compute", grid, (_THREADS, 1, 1), params, 0, lambda *span: [])
    finally:
        for address in addresses:
            device.free(address)
    return out
