"""FP8: conversions and products against ml_dtypes, and the way of a NaN through them."""

import ml_dtypes
import numpy as np
import pytest

import gpulib

TYPES = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
SOURCE = """
__device__ unsigned short pair(float high, float low) {
  unsigned short bytes;
  asm("cvt.rn.satfinite.KINDx2.f32 %0, %1, %2;" : "=h"(bytes) : "f"(high), "f"(low));
  return bytes;
}
__global__ void narrow(const float* x, unsigned short* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = pair(x[2 * i + 1], x[2 * i]);
}
__global__ void widen(const unsigned short* x, unsigned* y) {
  asm("cvt.rn.f16x2.KINDx2 %0, %1;" : "=r"(y[threadIdx.x]) : "h"(x[threadIdx.x]));
}
__global__ void product(const unsigned* a, const unsigned* b, float* c) {
  int row = threadIdx.x / 4, n = threadIdx.x % 4, at = row * 8 + n;
  c += row * 8 + 2 * n;
  asm("mma.sync.aligned.m16n8k32.row.col.f32.KIND.KIND.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%10, %10, %10, %10};" : "=f"(c[0]), "=f"(c[1]), "=f"(c[64]), "=f"(c[65])
      : "r"(a[at]), "r"(a[at + 64]), "r"(a[at + 4]), "r"(a[at + 68]), "r"(b[at]), "r"(b[at + 4]),
        "f"(0.f));
}
__global__ void quantise(const float* x, unsigned char* y, int byte) {
  float ratio = x[threadIdx.x] / x[0];
  y[threadIdx.x] = pair(ratio, 1) >> 8 * byte;
}"""
each_kind = pytest.mark.parametrize("kind", TYPES)


def launch(name, kind, grid, block, *args):
    kernel = gpulib.Kernel(SOURCE.replace("KIND", kind), name)
    arrays = [gpulib.asarray(x) if isinstance(x, np.ndarray) else x for x in args]
    kernel(grid, block, arrays)
    return next(x for x in arrays[::-1] if not isinstance(x, int)).get()


@each_kind
def test_every_half_rounds_to_the_nearest_and_saturates(h100, kind):
    x = np.arange(2**16, dtype="uint16").view("float16").astype("float32")
    found = launch("narrow", kind, 128, 256, x, np.zeros(2**15, "uint16")).view("uint8")
    largest = float(ml_dtypes.finfo(TYPES[kind]).max)
    with np.errstate(invalid="ignore"):
        exact = x.clip(-largest, largest).astype(TYPES[kind]).view("uint8")
    np.testing.assert_array_equal(found, np.where(np.isnan(x), 0x7F, exact))


@each_kind
def test_every_byte_widens_exactly(h100, kind):
    x = np.arange(256, dtype="uint8")
    found = launch("widen", kind, 1, 128, x.view("uint16"), np.zeros(128, "uint32"))
    np.testing.assert_array_equal(found.view("float16"), x.view(TYPES[kind]).astype("float16"))


@each_kind
def test_a_product(h100, kind):
    draw = np.random.default_rng(0)
    a, b = (draw.integers(-4, 5, (rows, 32)).astype(TYPES[kind]) for rows in (16, 8))
    found = launch("product", kind, 1, 32, a.view("u4"), b.view("u4"), np.zeros((16, 8), "f4"))
    np.testing.assert_array_equal(found, a.astype("f4") @ b.astype("f4").T)


def test_a_nan_is_a_fault_only_if_its_byte_is_stored(h100):
    h100.begin(gpulib.faults.check_options(nan=True))
    x, y = np.zeros(32, "float32"), np.zeros(32, "uint8")
    assert (launch("quantise", "e4m3", 1, 32, x, y, 0) == 0x38).all()
    with pytest.raises(gpulib.DeviceError, match="`0 / 0` made a NaN.* stored it in `y`"):
        launch("quantise", "e4m3", 1, 32, x, y, 1)


def test_an_a100_names_the_gpus_that_have_it(emulator):
    kernel = gpulib.Kernel(SOURCE.replace("KIND", "e4m3") + "\n", "widen")
    with pytest.raises(gpulib.EmulatorRefusal, match="8.9.*an A100.*--gpu rtx4090 or h100"):
        kernel.compile()
