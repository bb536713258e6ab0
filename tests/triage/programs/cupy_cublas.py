"""illegal_address in `gemm`: cuBLAS is given a matrix whose memory is gone."""

import cupy

a = cupy.ones((512, 512), "f4")
address = cupy.cuda.runtime.malloc(64 << 20)
memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, 64 << 20, None), 0)
b = cupy.ndarray((512, 512), "f4", memory)
b.fill(1)
print((a @ b).sum())
cupy.cuda.runtime.free(address)
c = a @ b  # culprit
print(cupy.tanh(c).sum())
