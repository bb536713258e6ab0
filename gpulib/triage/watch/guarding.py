"""Guarded memory for a whole program, PyTorch's included."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_int, c_size_t, c_void_p
from typing import Any

from gpulib.runtime.backends.guard import guarded


@contextmanager
def guard_everything(end: str) -> Iterator[None]:
    """PyTorch is guarded if it has been imported, and must not have opened the GPU yet."""
    with guarded(end):
        callbacks = _guard_pytorch() if "torch" in sys.modules else ()
        yield
        del callbacks


def _guard_pytorch() -> tuple[Any, Any]:
    import cupy
    import torch

    guarded_allocation = cupy.cuda.get_allocator()
    live: dict[int, Any] = {}

    @ctypes.CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)
    def allocate(nbytes: int, device: int, stream: int) -> int | None:
        try:
            memory = guarded_allocation(nbytes) if nbytes else None
        except Exception as error:
            # PyTorch would launch kernels on the null pointer, and those would be blamed.
            print(error, file=sys.stderr, flush=True)
            os._exit(1)
        return None if memory is None else live.setdefault(memory.ptr, memory).ptr

    @ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)
    def free(address: int, nbytes: int, device: int, stream: int) -> None:
        live.pop(address, None)

    # torch.cuda.memory.CUDAPluggableAllocator does the same, but wants a compiled library.
    addresses = [ctypes.cast(callback, c_void_p).value for callback in (allocate, free)]
    torch._C._cuda_changeCurrentAllocator(torch._C._cuda_customAllocator(*addresses))
    return allocate, free
