"""Launch sizes, arguments, types and arithmetic in kernels."""

import math

import numpy as np
from numba import cuda, float32, vectorize


@cuda.jit
def count(y):
    cuda.atomic.add(y, 0, 1)


@cuda.jit
def store(y, x):
    y[0] = x


@cuda.jit
def convert(y, x):
    i = cuda.grid(1)
    y[i] = x[i]


@cuda.jit
def edges(y, a, b):
    y[0], y[1], y[2], y[3] = a // b, a % b, a / b, a**b


@cuda.jit
def first_of(y, pair):
    y[0] = len(pair)


def counted(*configuration):
    y = cuda.to_device(np.zeros(1, "int32"))
    count[configuration](y)
    return y


def stored(x, dtype="float64"):
    y = np.zeros(1, dtype)
    store[1, 1](y, x)
    return y


def converted(dtype):
    x, y = np.array([np.nan, np.inf, -1.5, 300, 3e9], "float32"), np.zeros(5, dtype)
    convert[1, 5](y, x)
    return y


def at_edges(a, b):
    y = np.zeros(4)
    edges[1, 1](y, a, b)
    return y


counted(2, 3)
counted((2, 2), (2, 1, 2))
counted([2], [3])
counted(np.int64(2), 3)
counted(0, 32)
counted(1, 0)
counted(-1, 32)
counted(2.0, 32)
counted(1, 1025)
counted(1, (32, 33))
counted((1, 65536), 1)
counted((1, 1, 1, 1), 1)
counted(1, 1, 0, 48 * 1024)
counted(1, 1, 0, 1 << 20)
counted(1)
count(np.zeros(1, "int32"))
count[1, 1]()
count[1, 1]([0])
count.forall(0)(np.zeros(1, "int32"))
count.forall(-1)
stored(2.5)
stored(2**40)
stored(True)
stored(2**70)
stored("text")
stored(None)
converted("int32")
converted("uint8")
at_edges(7, -2)
at_edges(7, 0)
at_edges(7.0, 0.0)
first_of[1, 1](np.zeros(1), (1, 2.0))
first_of[1, 1](np.zeros(1), ())


def a_host_view_is_copied_back():
    y = np.zeros(4, "int32")
    count[1, 3](y[1:])
    return y


def a_strided_host_view():
    y = np.zeros(4, "int32")
    count[1, 3](y[::2])
    return y


def a_read_only_host_array():
    x, y = np.ones(1, "float32"), np.zeros(1, "int32")
    x.flags.writeable = False
    convert[1, 1](y, x)
    return y


def a_signature_and_another_dtype():
    @cuda.jit("void(float32[:])")
    def one(y):
        y[0] = 1

    one[1, 1](cuda.device_array(1, "float64"))


def a_kernel_returns_nothing():
    @cuda.jit
    def one(y):
        return 1

    one[1, 1](np.zeros(1))


def shared_memory_and_warps():
    @cuda.jit
    def mix(y):
        tile, i = cuda.shared.array(32, float32), cuda.threadIdx.x
        tile[i] = math.sqrt(i)
        cuda.syncthreads()
        y[i] = tile[31 - i] + cuda.shfl_xor_sync(-1, i, 1) + cuda.popc(cuda.ballot_sync(-1, i < 3))

    y = np.zeros(32, "float32")
    mix[1, 32](y)
    return y


def a_record_is_passed():
    @cuda.jit
    def total(y, x):
        y[0] = x[1].a + x[1].b

    y = np.zeros(1)
    total[1, 1](y, np.array([(1, 2), (3, 4)], np.dtype([("a", "i1"), ("b", "f8")], align=True)))
    return y


def debug_raises_in_a_kernel():
    @cuda.jit(debug=True, opt=False)
    def divide(y, n):
        y[0] = 1 // n

    divide[1, 1](np.zeros(1), 0)


def a_cooperative_grid_too_large():
    @cuda.jit
    def together(y):
        cuda.cg.this_grid().sync()

    together[100000, 1024](np.zeros(1))


def a_ufunc():
    @vectorize(["float32(float32, float32)"], target="cuda")
    def add(a, b):
        return a + b

    x = np.arange(3, dtype="float32")
    return add(x, x), add(cuda.to_device(x), x)


def figures_of_a_kernel():
    counted(1, 1)
    shared, threads = count.get_shared_mem_per_block(), count.get_max_threads_per_block()
    return min(shared.values()), min(threads.values())


def registers_of_a_kernel():
    counted(1, 1)
    return min(count.get_regs_per_thread().values()) > 0


def a_mapped_array_that_is_not_aligned():
    host = np.zeros(1024, "int32")[1:3]
    with cuda.mapped(host) as y:
        count[1, 3](y)
        cuda.synchronize()
    return host


def a_managed_array():
    y = cuda.managed_array(1, "int32")
    y[0] = 4
    count[1, 3](y)
    cuda.synchronize()
    return int(y[0])


def a_callback_sets_a_linked_variable():
    from cuda.bindings import driver

    def set_up(code):
        _, address, size = driver.cuLibraryGetGlobal(code.handle, b"level")
        driver.cuMemcpyHtoD(address, np.array([9], "int32"), size)

    code = '__device__ int level; extern "C" __device__ int get(int* y) { *y = level; return 0; }'
    get = cuda.declare_device("get", "int32()", link=cuda.CUSource(code, setup_callback=set_up))

    @cuda.jit
    def read(y):
        y[0] = get()

    y = np.zeros(1, "int32")
    read[1, 1](y)
    return y


def a_linked_file_of_no_known_kind():
    cuda.jit("void()", link=["library"])(lambda: None)
