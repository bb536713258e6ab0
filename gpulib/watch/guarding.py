"""Guarded memory for a whole program, PyTorch's included."""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import c_int, c_size_t, c_void_p
from typing import Any

import cupy
from cuda.bindings import driver

from gpulib.adapters.hooks import after_import
from gpulib.capture.memory import POISON
from gpulib.runtime.backends.guard import guarded
from gpulib.watch import cupti, streams

_CU_MEM_ALLOC = 243  # CUPTI's number for it. Numba allocates with it, and has no pool.

_kept: list[Any] = []  # until the process ends


def guard_everything(end: str, has_cupti: bool) -> None:
    """Guard and poison each allocation from now on. PyTorch must not have opened the GPU yet."""
    forever = ExitStack()
    forever.enter_context(guarded(end))
    _kept.append(forever)
    guarded_allocation = cupy.cuda.get_allocator()

    def allocate(nbytes: int) -> Any:
        if cupti.is_unseen():  # triage's own scratch space needs no guard, which is slow
            return cupy.get_default_memory_pool().malloc(nbytes)
        with cupti.unseen(), streams.beside_captures():
            memory = guarded_allocation(nbytes)
            if not nbytes:
                return memory
            _poison(memory.ptr, nbytes)
        owned = cupy.cuda.UnownedMemory(memory.ptr, nbytes, _Owner(memory), memory.device_id)
        return cupy.cuda.MemoryPointer(owned, 0)

    cupy.cuda.set_allocator(allocate)
    after_import("torch", lambda torch: _guard_pytorch(torch, allocate))
    if has_cupti:
        cupti.listen([_CU_MEM_ALLOC], _on_allocation)


def _on_allocation(_function: int, call: cupti.CallbackData) -> None:
    if call.returned and not call.status[0]:
        _poison(cupti.read_word(call.argument(0)), call.argument(1))


def _poison(address: int, nbytes: int) -> None:
    """A GPU cannot tell what nothing has written. A word that still holds this was not."""
    if not streams.captures:
        driver.cuMemsetD32(address, POISON, nbytes // 4)
        driver.cuStreamSynchronize(0)


class _Owner:
    """Never frees memory that came or went while a graph was captured: the graph may use it."""

    def __init__(self, memory: Any) -> None:
        self._memory = memory
        if streams.captures:
            _kept.append(memory)

    def __del__(self, captures: Any = streams.captures, kept: list[Any] = _kept) -> None:
        if captures:
            kept.append(self._memory)


def _guard_pytorch(torch: Any, guarded_allocation: Callable[[int], Any]) -> None:
    if not torch.backends.cuda.is_built():
        return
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
    # PyTorch frees tensors while Python shuts down, so the callbacks must outlive this module.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((allocate, free)))
    # It frees more once Python has gone, which crashes. C's buffered files must be written by then.
    ctypes.pythonapi.Py_AtExit(ctypes.CDLL(None).fcloseall)
