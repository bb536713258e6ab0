"""What the NVIDIA driver says of itself and of the GPU, asked without opening a context."""

from functools import cache


@cache
def gpu_problem() -> str | None:
    """Why the driver offers no GPU, or None if it does."""
    from cuda.bindings import driver

    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:
        return "no NVIDIA driver is installed"
    return f"the NVIDIA driver found no usable GPU ({status.name})" if status else None


def driver_version() -> tuple[int, int]:
    """The newest CUDA version that the installed driver supports."""
    from cuda.bindings import driver

    number = driver.cuDriverGetVersion()[1]
    return number // 1000, number % 1000 // 10
