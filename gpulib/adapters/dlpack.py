"""DLPack capsules of the emulator's memory.

NumPy and PyTorch make and take the capsules, as for any memory on the CPU. On its way between two
libraries, a capsule is rewritten to name the GPU and the address that kernels see.
"""

from typing import Any

import numpy as np

from gpulib.adapters.memory import SharedBuffer, buffer_at
from gpulib.adapters.ordering import order
from gpulib.array.exchange import DLPACK_BFLOAT, DLPACK_CUDA, DLPACK_UINT, tensor_in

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
    order.host_waits_for_all()  # on a GPU the consumer's stream waits for the producer's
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


class _Twin(np.ndarray):
    """A capsule keeps this alive, and this the device array, whose address then stays valid."""

    owner: Any


def export_array(host: np.ndarray, buffer: SharedBuffer, owner: Any, **options: Any) -> Any:
    """`export` for a NumPy array. NumPy exports no bfloat16, so that goes as uint16."""
    is_bfloat16 = host.dtype.name == "bfloat16"
    twin = host.view(np.uint16 if is_bfloat16 else host.dtype, _Twin)
    twin.owner = owner
    capsule = export(twin, buffer, **options)
    if is_bfloat16:
        tensor_in(capsule).type_code = DLPACK_BFLOAT
    return capsule


class Taken:
    """A producer's capsule, rewritten for a consumer on the CPU.

    `buffer` is the allocation that it lies in, or None if it was the host's memory all along.
    """

    def __init__(self, producer: Any) -> None:
        """`producer` has `__dlpack__`, or is a capsule."""
        order.host_waits_for_all()  # as in `export`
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

    def as_array(self) -> np.ndarray:
        """The tensor as a NumPy array. It is read-only, and keeps the producer's memory alive."""
        tensor = tensor_in(self.capsule)
        if tensor.type_code != DLPACK_BFLOAT:
            return np.from_dlpack(self)
        import ml_dtypes

        tensor.type_code = DLPACK_UINT
        return np.from_dlpack(self).view(ml_dtypes.bfloat16)

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return HOST
