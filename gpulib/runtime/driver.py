"""What the NVIDIA driver says of itself and of the GPU, asked without opening a context."""

import os
from functools import cache

from gpulib.emulator.gpus import VARIABLE, Gpu, chosen_gpu, nearest_gpu
from gpulib.runtime.compilers.nvrtc import nvrtc_version, supported_capabilities

# CUDA 13's packages have other names than CUDA 12's, so installing those leaves these in place.
CUDA_12_CURE = (
    "pip uninstall -y nvidia-cuda-nvrtc nvidia-cuda-runtime nvidia-cuda-crt nvidia-cuda-cccl "
    "nvidia-cuda-cupti nvidia-cuda-nvcc nvidia-nvvm cupy-cuda13x, "
    'then install gpulib\'s "cuda12" extra'
)


@cache
def gpu_problem() -> str | None:
    """Why the driver offers no GPU, or None if it does."""
    from cuda.bindings import driver

    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:
        return "no NVIDIA driver is installed"
    return f"the NVIDIA driver found no usable GPU ({status.name})" if status else None


@cache
def card_problem() -> str | None:
    """Why NVRTC cannot compile for the GPU that the driver offers, or None if it can."""
    from cuda.bindings import driver

    status, _ = driver.cuDeviceGet(0)
    if status:
        return f"the NVIDIA driver cannot open the first GPU ({status.name})"
    capability, supported = card_capability(), supported_capabilities()
    if capability in supported:
        return None
    problem = (
        f"the GPU has compute capability {capability / 10}, for which NVRTC "
        f"{'.'.join(map(str, nvrtc_version()))} does not compile"
    )
    if capability < min(supported) and nvrtc_version()[0] > 12:
        return f"{problem}. CUDA 12's does, from 5.0 on: run {CUDA_12_CURE}"
    return problem


def card_capability() -> int:
    """The first GPU's compute capability, as 90 for 9.0."""
    from cuda.bindings import driver

    names, (_, card) = driver.CUdevice_attribute, driver.cuDeviceGet(0)
    _, major = driver.cuDeviceGetAttribute(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, card)
    _, minor = driver.cuDeviceGetAttribute(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, card)
    return 10 * major + minor


def gpu_for_replays() -> Gpu:
    """What the emulator is, for a launch of the real GPU: the nearest, unless one was chosen."""
    return chosen_gpu() if os.environ.get(VARIABLE) else nearest_gpu(card_capability())


def driver_version() -> tuple[int, int]:
    """The newest CUDA version that the installed driver supports."""
    from cuda.bindings import driver

    number = driver.cuDriverGetVersion()[1]
    return number // 1000, number % 1000 // 10
