"""bfloat16 behaves as float16 does in NumPy, with float32's range."""

import pickle

import numpy as np
import pytest
from ml_dtypes import bfloat16

import gpulib
from gpulib import nn

VALUES = np.array([[1, 1 + 2**-8, 1 + 3 * 2**-8, -3e38], [0.1, 1e-39, np.inf, -0.0]], "float32")


def assert_is(found, exact, dtype=bfloat16):
    assert found.dtype == dtype
    assert found.get().tobytes() == np.asarray(exact).astype(dtype).tobytes()


def test_conversions_round_to_the_nearest_even():
    x = gpulib.asarray(VALUES).astype("bfloat16")
    assert_is(x, VALUES)
    assert_is(gpulib.asarray(VALUES, bfloat16), VALUES)
    assert_is(x.astype("float32"), VALUES.astype(bfloat16), "float32")
    assert_is(pickle.loads(pickle.dumps(x))[::-1, 1], VALUES[::-1, 1])
    assert x[0, 0].item() == 1 and "dtype=bfloat16" in repr(x)
    assert gpulib.isnan(gpulib.full(1, np.nan, "float32").astype(bfloat16)).item()


def test_result_types():
    x = gpulib.arange(1, 5, dtype="bfloat16")
    assert_is(x * 1e30 + 1, np.arange(1, 5) * float(bfloat16(1e30)))
    assert_is(gpulib.sqrt(x), np.sqrt([1, 2, 3, 4]))
    assert_is(gpulib.where(x > 2, x, 0.5), [0.5, 0.5, 3, 4])
    assert_is(x + x.astype("float16"), [2, 4, 6, 8], "float32")
    assert_is(gpulib.concatenate([x, x.astype("int8")]), [1, 2, 3, 4] * 2)
    assert_is(x @ x.astype("float32"), 30, "float32")
    x += gpulib.ones(4, "float32")
    x[[0]] = 7
    assert_is(x, [7, 3, 4, 5])
    with pytest.raises(TypeError, match="cannot be written in place"):
        gpulib.add(x, 1, out=gpulib.empty(4, "int32"))


def test_reductions_add_in_float32():
    x = gpulib.ones(1000, "bfloat16")  # in bfloat16 itself, 256 + 1 is 256
    assert_is(x.sum(), 1000)
    x[7] = -3e38
    assert_is(x.min(), -3e38)
    assert_is(x.argmin(), 7, "int64")
    assert_is(x[:4].var(), 0)
    assert_is(x[:4].mean(), 1)


def test_random_numbers_stay_below_one():
    x = gpulib.random.default_rng(0).random(4000, "bfloat16").get().astype("float64")
    assert x.min() >= 0 and x.max() < 1 and abs(x.mean() - 0.5) < 0.02


def test_a_model_learns():
    rng = gpulib.random.default_rng(0)
    x = rng.standard_normal((64, 16), "bfloat16")
    labels = (x[:, 0] > 0).astype("int32")
    layers = nn.Dense(16, 16, nn.tanh, dtype="bfloat16", rng=1), nn.BatchNorm(16, dtype="bfloat16")
    model = nn.Chain(*layers, nn.Dense(16, 2, dtype="bfloat16", rng=2))
    gradient = gpulib.value_and_grad(lambda model: nn.logit_cross_entropy(model(x), labels))
    optimiser, losses = nn.Adam(0.05), []
    for _ in range(8):
        loss, grads = gradient(model)
        optimiser.step(model, grads)
        losses.append(loss.item())
    assert loss.dtype == grads[0].weight.dtype == model[0].weight.dtype == bfloat16
    assert losses[-1] < losses[0] / 2


def test_a_kernel_takes_it():
    source = """#include <cuda_bf16.h>
    __global__ void twice(__nv_bfloat16* x) { x[threadIdx.x] = x[threadIdx.x] + x[threadIdx.x]; }"""
    x = gpulib.arange(4, dtype="bfloat16")
    gpulib.Kernel(source, "twice")(1, 4, (x,))
    assert_is(x, [0, 2, 4, 6])


@pytest.mark.gpu
def test_it_passes_to_and_from_pytorch_without_a_copy():
    torch = pytest.importorskip("torch")
    tensor = torch.arange(6, device="cuda", dtype=torch.bfloat16).reshape(2, 3)
    x = gpulib.asarray(tensor.T)
    assert x.ptr == tensor.data_ptr()
    assert_is(x, [[0, 3], [1, 4], [2, 5]])
    x += 0.5
    back = torch.from_dlpack(x)
    assert back.dtype == torch.bfloat16 and back.data_ptr() == x.ptr
    assert back.T.tolist() == tensor.tolist() == [[0.5, 1.5, 2.5], [3.5, 4.5, 5.5]]


def test_a_tensor_on_the_host_is_copied():
    torch = pytest.importorskip("torch")
    x = gpulib.asarray(torch.tensor([1.5, -1e30], dtype=torch.bfloat16))
    assert x.dtype == bfloat16
    assert x.tolist() == np.array([1.5, -1e30], bfloat16).tolist()


def test_a_refusal_calls_it_by_its_name():
    with pytest.raises(TypeError, match="not defined for bfloat16 and int64"):
        gpulib.ones(2, "bfloat16") << 1
