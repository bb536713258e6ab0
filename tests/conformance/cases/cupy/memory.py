"""Pools, raw and pinned memory, and sharing with other libraries."""

import ctypes

import cupy as cp
import cupyx
import numpy as np
from cupy.cuda import MemoryPointer, MemoryPool, UnownedMemory, runtime

FILL = cp.RawKernel('extern "C" __global__ void fill(float* x) { x[threadIdx.x] = 1; }', "fill")


class Lent:
    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


def figures(pool):
    return pool.used_bytes(), pool.free_bytes(), pool.total_bytes()


cp.empty(0).data.ptr
cp.empty(-1)
cp.empty(1 << 45, "uint8")
cp.zeros(1 << 45, "uint8")
cp.cuda.alloc(1 << 45)
cp.cuda.alloc(0).ptr
cp.cuda.Memory(100).size
cp.ones(2).data.device_id, cp.ones(2).data.device.id
cp.ones(2).data.offset
cp.ndarray(2, "float32", np.ones(2))
cp.ndarray(0, "float32", MemoryPointer(UnownedMemory(0, 0, None, 0), 0))
cp.asarray(Lent(cp.arange(4)[::-2]))
cp.asarray(Lent(cp.arange(4), shape=(2, 2)))
cp.asarray(Lent(cp.arange(4), mask=cp.ones(4, "bool")))
cp.ones(2) + Lent(cp.ones(2))
cp.asnumpy(Lent(cp.ones(2)))
cp.from_dlpack(cp.arange(6).reshape(2, 3).T)
cp.from_dlpack(cp.ones(2, "bool"))
cp.from_dlpack(np.ones(2))
cp.from_dlpack(cp.ones(2).toDlpack())
cp.from_dlpack([1])
np.from_dlpack(cp.ones(2))
np.from_dlpack(cp.ones(2), device="cpu")
[int(each) for each in cp.ones(2).__dlpack_device__()]
cp.ones(2).__dlpack__(copy=True)
cupyx.zeros_pinned((2, 3), "float32", "F")
cupyx.zeros_like_pinned(cp.ones(2, "int32"))
cp.cuda.alloc_pinned_memory(100).size()
np.frombuffer(cp.cuda.alloc_pinned_memory(100), "uint8").size
figures(MemoryPool()), MemoryPool().get_limit(), MemoryPool().n_free_blocks()
MemoryPool().set_limit(size=1, fraction=0.5)
MemoryPool().set_limit(fraction=2)
cp.cuda.get_allocator() == cp.get_default_memory_pool().malloc
runtime.pointerGetAttributes(np.ones(2).ctypes.data).type
runtime.free(0)
runtime.malloc(1 << 45)


def the_default_pool_counts_arrays():
    pool = cp.get_default_memory_pool()
    before = pool.used_bytes()
    x = cp.zeros(1000, "float32")
    during = pool.used_bytes() - before
    del x
    return during, pool.used_bytes() - before


def a_pool_keeps_what_was_freed():
    pool = MemoryPool()
    with cp.cuda.using_allocator(pool.malloc):
        x = cp.zeros(1000, "float32")
        seen = [figures(pool)]
        del x
        seen.append(figures(pool))
        pool.free_all_blocks()
    return seen, figures(pool)


def a_pool_has_a_limit():
    pool = MemoryPool()
    pool.set_limit(size=1 << 20)
    with cp.cuda.using_allocator(pool.malloc):
        return cp.ones(1 << 20, "float32").shape


def an_allocator_of_ones_own_is_called():
    sizes, pool = [], MemoryPool()
    with cp.cuda.using_allocator(lambda size: sizes.append(size) or pool.malloc(size)):
        cp.empty(3, "float32")
    return sizes


def unowned_memory_of_unknown_size():
    x = cp.arange(4, dtype="float32")
    return cp.ndarray(3, "float32", MemoryPointer(UnownedMemory(x.data.ptr + 4, 0, x), 0)).copy()


def pointers_move():
    x = cp.arange(4, dtype="float32")
    return (
        cp.ndarray(2, "float32", x.data + 8),
        (x.data + 8).ptr - x.data.ptr,
        x[1:].data.mem.size > 0,
    )


def a_kernel_writes_pinned_memory():
    memory = cp.cuda.alloc_pinned_memory(16)
    FILL((1,), (4,), (memory.ptr,))
    cp.cuda.Device().synchronize()
    return np.frombuffer(memory, "float32", 4).copy()


def a_kernel_writes_a_pinned_array():
    x = cupyx.zeros_pinned(4, "float32")
    FILL((1,), (2,), (x.ctypes.data,))
    cp.cuda.Device().synchronize()
    return x


def the_host_reads_managed_memory():
    memory = cp.cuda.malloc_managed(16)
    FILL((1,), (4,), (memory,))
    cp.cuda.Device().synchronize()
    return list((ctypes.c_float * 4).from_address(memory.ptr))


def copies_by_pointer():
    x, y, host = cp.zeros(2, "int32"), cp.zeros(2, "int32"), np.array([1, 2], "int32")
    x.data.copy_from_host(host.ctypes.data, 8)
    y.data.copy_from_device(x.data + 4, 4)
    x.data.memset(1, 4)
    x.data.copy_to_host(host.ctypes.data_as(ctypes.c_void_p), 8)
    return y, host


def copies_by_the_runtime():
    address, host = runtime.malloc(8), np.zeros(2, "int32")
    runtime.memset(address, 255, 8)
    runtime.memcpy(host.ctypes.data, address, 8, runtime.memcpyDeviceToHost)
    runtime.free(address)
    return host


def a_copy_past_the_end():
    address, host = runtime.malloc(8), np.zeros(1 << 22, "uint8")
    try:
        runtime.memcpy(host.ctypes.data, address, host.size, runtime.memcpyDeviceToHost)
    finally:
        runtime.free(address)


def bfloat16_by_dlpack():
    import ml_dtypes

    return cp.from_dlpack(cp.arange(3).astype(ml_dtypes.bfloat16))


def the_size_of_an_allocation():
    return cp.ones(3, "uint8").data.mem.size


def the_kinds_of_memory():
    x, pinned = cp.ones(2), cp.cuda.alloc_pinned_memory(8)
    return [runtime.pointerGetAttributes(address).type for address in (x.data.ptr, pinned.ptr)]


def arrays_in_managed_memory():
    with cp.cuda.using_allocator(MemoryPool(cp.cuda.malloc_managed).malloc):
        x = cp.zeros(4, "float32") + 2
    FILL((1,), (2,), (x,))
    cp.cuda.Device().synchronize()
    return x, list((ctypes.c_float * 4).from_address(x.data.ptr))


def no_pool():
    with cp.cuda.using_allocator(None):
        return cp.ones((2, 3), order="F") + 1, cp.arange(6).reshape(2, 3).T.astype("int8")
