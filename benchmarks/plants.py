"""Kernels with one planted fault each, and correct controls, for `planted_faults.py`."""

import numpy as np
from numpy import int32
from plant import REFUSED, Plant, kernel, ones
from plants_silent import GLOBAL_RACES, WRONG_NUMBERS


def bytes_at(index, size=256):
    return ones(size, size, then=[index], dtype="u1")


BYTES = "unsigned char* x, unsigned char* y, int i"
WRITE, READ = kernel(BYTES, "x[i] = y[0];"), kernel(BYTES, "y[0] = x[i];")
SHARED = kernel(BYTES, "volatile __shared__ char s[256];\ns[i] = 1;\ny[0] = s[i];")
TWO_SHARED = kernel(
    BYTES,
    "volatile __shared__ char a[256], b[256];\na[0] = b[0] = 1;\na[i] = 2;\ny[0] = a[0] + b[0];",
)
LOCAL = kernel(
    BYTES, "volatile char a[64];\nfor (int k = 0; k < 64; k++) a[k] = x[k];\ny[0] = a[i];"
)
CONSTANT = kernel(BYTES, "y[0] = table[i];", "__constant__ char table[64] = {1, 2};")
VARIABLE = kernel(BYTES, "table[i] = x[0];", "__device__ char table[64];")
VECTOR = kernel("float* x, float* y, int i", "*(float4*)y = *(float4*)(x + i);")
SHARED_WORD = kernel(
    BYTES, "__shared__ int s[8];\n*(volatile int*)((char*)s + i) = 1;\ny[0] = s[x[0]];"
)
COPY = kernel("const float* x, float* y", "y[threadIdx.x] = x[threadIdx.x] + 1;")
MOVE = kernel("const float* x, float* y", "y[threadIdx.x] = x[threadIdx.x];")
ATOMIC = kernel(BYTES, "atomicAdd((int*)(x + i), y[0]);")
DYNAMIC = kernel(BYTES, "extern volatile __shared__ char s[];\ns[i] = 1;\ny[0] = s[i];")
UNSET = kernel(BYTES, "int at;\nif (i) at = x[0];\nfor (int k = 0; k < x[1]; k++) y[at++] = 1;")
STACK = kernel(
    BYTES,
    "y[0] = descend(x, i);",
    """__device__ __noinline__ int descend(volatile unsigned char* above, int depth) {
        volatile unsigned char frame[64] = {above[0]};
        return depth ? descend(frame, depth - 1) ^ above[0] : 0;
    }""",
)
GATHER = kernel(
    "const float* x, const int* at, float* y", "y[threadIdx.x] = x[at[threadIdx.x] & 31];"
)
LABEL = kernel("float* x, int label", "assert(label < 10);\nx[label] = 0;")
WIDE = kernel("float* x, int row, int width", "x[row * width] = 0;")
FIELD = kernel("Job job, float* y", "y[0] = job.scale;", "struct Job { char on; double scale; };")
TILE = kernel(
    "const half* a, float* c, int i",
    """fragment<matrix_a, 16, 16, 16, half, row_major> fa;
    fragment<matrix_b, 16, 16, 16, half, col_major> fb;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0);
    load_matrix_sync(fa, a + i, 16);
    load_matrix_sync(fb, a, 16);
    mma_sync(sum, fa, fb, sum);
    store_matrix_sync(c, sum, 16, mem_row_major);""",
    "#include <mma.h>\nusing namespace nvcuda::wmma;",
)


def tile_at(offset):
    return lambda lib: (lib.array(np.ones(512, "f2")), lib.empty(256), int32(offset))


def on_heap(statements):
    """A kernel that works on 64 bytes `p` from the device's own `malloc`."""
    return kernel(BYTES, f"volatile char* p = (char*)malloc(64);\np[0] = 1;\n{statements}")


def after_free(lib):
    y = lib.empty(1)  # first, so that it cannot take the freed block
    return lib.dangling(1), y


def staged(*statements):
    """A kernel in which thread `t` works on shared memory `s`."""
    start = "__shared__ float s[64];\nint t = threadIdx.x;\n"
    return kernel("float* x", start + "\n".join(statements))


FILL, SYNC, REVERSE = "s[t] = x[t];", "__syncthreads();", "x[t] = s[63 - t];"
FETCH = """asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
    :: "r"(unsigned(__cvta_generic_to_shared(s + t))), "l"(x + t) : "memory");"""
AWAIT = 'asm volatile("cp.async.wait_all;" ::: "memory");'
WARP_SUM = "for (int k = 16; k; k /= 2) {{ {} if (t < k) s[t] += s[t + k]; }}\nx[t] = s[t];"
PACKED_JOB = np.array([(1, 2.0)], [("on", "i1"), ("scale", "f8")])

ADDRESS, ALIGNMENT, UNWRITTEN = "illegal_address", "misaligned_address", "uninitialized_read"

# fmt: off
ADDRESSES = [
    Plant("Global: write 1 byte past 256", ADDRESS, WRITE, bytes_at(256)),
    Plant("Global: write 1 byte past 101", ADDRESS, WRITE, bytes_at(101, size=101)),
    Plant("Global: read 1 byte past 256", ADDRESS, READ, bytes_at(256)),
    Plant("Global: read 1 byte before", ADDRESS, READ, bytes_at(-1)),
    Plant("Global: write into the next array", ADDRESS, WRITE, bytes_at(512)),
    Plant("Global: write 1 GiB past", ADDRESS, WRITE, bytes_at(2**30)),
    Plant("Global: `int` index wraps to -8 GiB", ADDRESS, WIDE, ones(64, then=[2**16, 2**15])),
    Plant("Global: read after free", ADDRESS, COPY, after_free),
    Plant("Global: null pointer", ADDRESS, COPY, lambda lib: (None, lib.empty(1))),
    Plant("Global: atomic just past the end", ADDRESS, ATOMIC, bytes_at(256)),
    Plant("Global: WMMA tile over the end", ADDRESS, TILE, tile_at(272), 32),
    Plant("Global: `cp.async` over the end", ADDRESS, staged(FETCH, AWAIT), ones(32), 33),
    Plant("Heap: write 1 byte past", ADDRESS, on_heap("p[i] = 1;"), bytes_at(64)),
    Plant("Heap: read after free", ADDRESS, on_heap("free((void*)p); y[0] = p[i];"), bytes_at(0)),
    Plant("Shared: write 1 byte past", ADDRESS, SHARED, bytes_at(256)),
    Plant("Shared: write 1 byte before", ADDRESS, SHARED, bytes_at(-1)),
    Plant("Shared: write into the next array", ADDRESS, TWO_SHARED, bytes_at(256)),
    Plant("Shared: write 1 MiB past", ADDRESS, SHARED, bytes_at(2**20)),
    Plant("Shared: no `shared_mem` given", ADDRESS, DYNAMIC, bytes_at(0)),
    Plant("Local: read 1 byte past", ADDRESS, LOCAL, bytes_at(64)),
    Plant("Local: read 1 byte before", ADDRESS, LOCAL, bytes_at(-1)),
    Plant("Local: read 1 MiB past", ADDRESS, LOCAL, bytes_at(2**20)),
    Plant("Local: recursion overflows the stack", ADDRESS, STACK, bytes_at(5000)),
    Plant("Constant: read 1 byte past", ADDRESS, CONSTANT, bytes_at(64)),
    Plant("Constant: read 1 MiB past", ADDRESS, CONSTANT, bytes_at(2**20)),
    Plant("`__device__` array: write 1 byte past", ADDRESS, VARIABLE, bytes_at(64)),
    Plant("Misaligned `float4`", ALIGNMENT, VECTOR, ones(8, 8, then=[1])),
    Plant("Misaligned `int` in shared memory", ALIGNMENT, SHARED_WORD, bytes_at(2)),
    Plant("Misaligned WMMA tile", ALIGNMENT, TILE, tile_at(1), 32),
    Plant("Correct: the last byte", None, WRITE, bytes_at(100, size=101)),
    Plant("Correct: WMMA tile", None, TILE, tile_at(16), 32),
]

WITHIN_A_BLOCK = [
    Plant("Race: read after write", "race", staged(FILL, REVERSE), ones(64), 64),
    Plant("Race: write after read", "race",
          staged(FILL, SYNC, REVERSE, "s[t] = t;", SYNC, "x[t] += s[0];"), ones(64), 64),
    Plant("Race: two writes", "race", staged("s[t % 32] = t;", SYNC, "x[t] = s[0];"), ones(64), 64),
    Plant("Race: within a warp", "race", staged(FILL, WARP_SUM.format("")), ones(32), 32),
    Plant("Race: `volatile` in place of a barrier", "race",
          staged("volatile float* v = s;", "v[t] = x[t];", "x[t] = v[63 - t];"), ones(64), 64),
    Plant("Race: `cp.async` not waited for", "race",
          staged(FILL, SYNC, FETCH, SYNC, "float v = s[63 - t];", AWAIT, SYNC, "x[t] = v;"),
          ones(64), 64),
    Plant("Unwritten global memory", UNWRITTEN, COPY,
          lambda lib: (lib.empty(32), lib.empty(32)), 32),
    Plant("Unwritten global memory, only copied", UNWRITTEN, MOVE,
          lambda lib: (lib.empty(32), lib.empty(32)), 32, copies_back=True),
    Plant("Unwritten indices", UNWRITTEN, GATHER,
          lambda lib: (lib.array(np.ones(32, "f4")), lib.empty(32, "i4"), lib.empty(32)), 32),
    Plant("Unwritten shared memory", UNWRITTEN, staged(FILL, SYNC, REVERSE), ones(32), 32),
    Plant("Address from an unset variable", UNWRITTEN, UNSET, bytes_at(0)),
    Plant("WMMA with one thread", "partial_warp", TILE, tile_at(0)),
    Plant("Shuffle from lanes that have exited", "partial_warp",
          staged("if (t >= 20) return;", "x[t] = __shfl_down_sync(~0u, x[t], 16);"), ones(32), 32),
    Plant("`__syncwarp` mask without its caller", "partial_warp",
          staged(FILL, "if (t <= x[0]) __syncwarp(1);", "x[t] = s[t];"), ones(32), 32),
    Plant("Barrier that one warp skips", "deadlock",
          staged(FILL, "if (t < 32) __syncthreads();", "x[t] = s[t] + 1;"), ones(64), 64),
    Plant("Barrier that half a warp skips", "deadlock",
          staged(FILL, "if (t < 16) __syncthreads();", "x[t] = s[t] + 1;"), ones(32), 32,
          could_hang=True),
    Plant("Threads wait at different barriers", "deadlock",
          staged(FILL, "if (t < 32) __barrier_sync(1); else __barrier_sync(2);"), ones(64), 64,
          could_hang=True),
    Plant("Failed `assert`", "device_assert", LABEL, ones(64, then=[10])),
    Plant("Correct: warp sum with `__syncwarp`", None,
          staged(FILL, WARP_SUM.format("__syncwarp();")), ones(32), 32),
]

ARGUMENTS = [
    Plant("float64 array for `float*`", REFUSED, COPY, ones(32, 32, dtype="f8"), 32),
    Plant("Strided view", REFUSED, COPY,
          lambda lib: (lib.array(np.ones(64, "f4"))[::2], lib.empty(32)), 32),
    Plant("2⁴⁰ for an `int`", REFUSED, LABEL, lambda lib: (lib.empty(64), 2**40)),
    Plant("Host array for a pointer", REFUSED, COPY,
          lambda lib: (np.ones(32, "f4"), lib.empty(32))),
    Plant("Missing argument", REFUSED, COPY, ones(32)),
    Plant("Struct without C's padding", REFUSED, FIELD, lambda lib: (PACKED_JOB, lib.empty(1))),
]
# fmt: on

GROUPS = {
    "Addresses": ADDRESSES,
    "Within a block": WITHIN_A_BLOCK,
    "Races in global memory": GLOBAL_RACES,
    "Wrong numbers": WRONG_NUMBERS,
    "Arguments": ARGUMENTS,
}
PLANTS = [plant for group in GROUPS.values() for plant in group]
