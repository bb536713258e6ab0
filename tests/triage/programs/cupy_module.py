"""misaligned_address in `widen<double>`: a template from a RawModule, on aliased views."""

import cupy

SOURCE = """
template <class T> __global__ void widen(T* out, const char* bytes) {
    out[threadIdx.x] = reinterpret_cast<const T*>(bytes)[threadIdx.x];
}
"""
module = cupy.RawModule(code=SOURCE, name_expressions=["widen<float>", "widen<double>"])
memory = cupy.zeros(1024, "u1")
module.get_function("widen<float>")((1,), (8,), (memory, memory[516:]))
module.get_function("widen<double>")((1,), (8,), (memory, memory[516:]))  # culprit
print(memory.sum())
