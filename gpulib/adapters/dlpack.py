"""DLPack capsules of the emulator's memory.

NumPy and PyTorch make and take the capsules, as for any memory on the CPU. On its way between two
libraries, a capsule is rewritten to name the GPU and the address that kernels see.
"""

from typing import Any

import numpy as np

from gpulib.adapters.memory import SharedBuffer, buffer_at
from gpulib.array.exchange import DLPACK_CUDA, tensor_in

HOST, DEVICE = (1, 0), (DLPACK_CUDA, 0)


def export(
    array: Any,
    buffer: SharedBuffer,
    *,
    stream: Any = None,
    dl_device: Any = None,
    copy: bool | None = None,
    **options: Any,
) -> Any:
    """The `__dlpack__` of a device array. `array` is its twin on the host, within `buffer`.

    If `copy` is true, the caller has made the copy.
    """
    if dl_device is not None and tuple(dl_device) == HOST:
        if copy is False:
            raise BufferError("a device array reaches the CPU only by a copy.")
        buffer.wait()
        return array.__dlpack__(copy=True, **options)
    capsule = array.__dlpack__(**options)
    tensor = tensor_in(capsule)
    is_empty = 0 in array.shape
    tensor.data = 0 if is_empty else buffer.ptr + tensor.data - buffer.host_address
    tensor.device_type, tensor.device_id = DEVICE
    return capsule


class Taken:
    """A producer's capsule, rewritten for a consumer on the CPU.

    `buffer` is the allocation that it lies in, or None if it was the host's memory all along.
    """

    def __init__(self, producer: Any) -> None:
        """`producer` has `__dlpack__`, or is a capsule."""
        self.capsule = producer.__dlpack__() if hasattr(producer, "__dlpack__") else producer
        self.buffer: SharedBuffer | None = None
        try:
            tensor = tensor_in(self.capsule)
        except (KeyError, ValueError):
            raise TypeError(
                f"this {type(producer).__name__} has no __dlpack__, and is no fresh capsule."
            ) from None
        if tensor.device_type != DLPACK_CUDA:
            return
        self.buffer = buffer_at(tensor.data) if tensor.data else SharedBuffer(np.empty(0, "u1"))
        tensor.data = self.buffer.host_address + (tensor.data or 0) - self.buffer.ptr
        tensor.device_type, tensor.device_id = HOST

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return HOST
