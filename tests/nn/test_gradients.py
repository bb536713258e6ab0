import copy

import cloudpickle
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as hnp

import gpulib
from gpulib import nn, value_and_grad
from gpulib.array import ufuncs
from gpulib.nn.rules import RULES


def uniform(*shape, seed=0, dtype="float64"):
    return gpulib.asarray(np.random.default_rng(seed).uniform(0.1, 0.9, shape), dtype)


def assert_gradient(function, model, step=1e-6, tolerance=1e-6):
    """Hold each array's gradient to a central difference along a random direction."""
    rng = np.random.default_rng(0)
    value = function(model)
    weights = gpulib.asarray(rng.uniform(0.5, 1.5, value.shape), value.dtype)
    _, grads = value_and_grad(lambda model: (function(model) * weights).sum())(model)
    grads = nn.arrays(grads)
    for path, array in nn.arrays(model).items():
        assert (grads[path].shape, grads[path].dtype) == (array.shape, array.dtype)
        start, direction = array.get(), rng.uniform(0.5, 1.5, array.shape)
        ends = []
        for distance in (step, -step, 0):
            array[...] = gpulib.asarray(start + distance * direction, array.dtype)
            ends.append((function(model).get().astype(float) * weights.get()).sum())
        slope = (ends[0] - ends[1]) / (2 * step)
        found = (grads[path].get() * direction).sum()
        assert found == pytest.approx(slope, rel=tolerance, abs=tolerance), path


ELEMENTWISE = [name for name in RULES if hasattr(ufuncs, name) and name != "where"]


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_functions(name):
    operands = [uniform(2, 1, dtype="float32"), uniform(3, seed=1, dtype="float32")]
    function, operands = getattr(gpulib, name), operands[: getattr(np, name).nin]
    assert_gradient(lambda xs: function(*xs), operands, step=2e-3, tolerance=2e-3)


def test_every_function_that_gives_floats_has_a_rule():
    for name in set(gpulib.__all__) & set(vars(ufuncs)):
        signatures = getattr(getattr(np, name, None), "types", [])
        assert name in RULES or not any(each.endswith("->f") for each in signatures)


@settings(max_examples=15)
@given(hnp.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=3))
def test_broadcasting_is_undone(shapes):
    operands = [uniform(*shape, seed=n) for n, shape in enumerate(shapes.input_shapes)]
    assert_gradient(lambda xs: xs[0] * xs[1] + xs[0], operands)


FUNCTIONS = {
    "slices": lambda x: x[1, ::-2, None] * x[0, :2, 1:2],
    "picks": lambda x: x[[1, 1, 0], :, [3, -1, 2]] * x[x > 0.5].sum(),
    "axes": lambda x: x.transpose(1, 2, 0).reshape(3, -1).T,
    "broadcast": lambda x: gpulib.broadcast_to(x[:, :1], shape=(3, 2, 5, 4)),
    "join": lambda x: gpulib.concatenate([x, x[:, :1] * x[:, 2:]], 1),
    "lists": lambda x: gpulib.asarray([[x[0, 0, 0], 2.0], list(x[1, 0, :2])]),
    "copies": lambda x: copy.deepcopy(x) * gpulib.full_like(x, x[0, 0]),
    "where": lambda x: gpulib.where(x > 0.5, x * x, x[0]),
    "sum": lambda x: x.sum((0, 2)) * x.mean(-1, keepdims=True).sum(),
    "max": lambda x: x.max(1) * x.min(),
    "prod": lambda x: x.prod(0),
    "std": lambda x: x.std(-1),
    "matmul": lambda x: x @ x[0].T,
    "batches": lambda x: x.swapaxes(1, 2) @ x,
    "broadcast batches": lambda x: x[0].T @ x + x[:, None].swapaxes(2, 3) @ x,
    "vector and batch": lambda x: x[0, :, 0] @ x,
    "vectors": lambda x: x[0, :, 0] @ x[0] @ x[1, 0],
    "activations": lambda x: nn.relu(x - 0.5) * nn.sigmoid(x),
    "softmax": lambda x: nn.softmax(x, 1) + nn.log_softmax(x),
    "mse": lambda x: nn.mse(x[0], x[1]),
    "cross_entropy": lambda x: nn.cross_entropy(x[0], x[1]),
    "logits": lambda x: nn.logit_cross_entropy(x[0], x[1]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_array_functions(name):
    assert_gradient(FUNCTIONS[name], uniform(2, 3, 4))


@pytest.mark.parametrize("activation", [None, nn.tanh, nn.relu, nn.sigmoid, nn.softmax])
def test_dense(activation):
    layer = nn.Dense(4, 3, activation, dtype="float64", rng=0)
    assert_gradient(lambda pair: pair[0](pair[1]), (layer, uniform(2, 5, 4)))


@pytest.mark.parametrize("fused_rows", [0, 100])
def test_batch_norm(fused_rows, monkeypatch):
    monkeypatch.setattr(nn.batch_norm, "FUSED_ROWS", fused_rows)
    layer = nn.BatchNorm(3, dtype="float64")
    layer.scale = uniform(3)
    assert_gradient(lambda pair: pair[0](pair[1]), (layer, uniform(2, 20, 3)))


def gradient(function, values):
    return value_and_grad(function)(gpulib.asarray(values, "float64"))[1].tolist()


def test_ties_and_zeros():
    assert gradient(gpulib.max, [2, 1, 2]) == [0.5, 0, 0.5]
    assert gradient(gpulib.prod, [2, 0, 3]) == [0, 6, 0]
    assert gradient(lambda x: (x**2 + x**0).sum(), [-3, 0]) == [-6, 0]


def test_only_the_first_argument_is_differentiated():
    x = gpulib.asarray([3.0])
    assert value_and_grad(lambda w, other: w * other * x)(x, x)[1].item() == 9
    assert gradient(lambda x: x * gpulib.stop_gradient(x), [3]) == [3]


def test_gradients_are_shaped_like_the_model():
    shared, other = uniform(2), uniform(2, dtype="float32")
    model = {"a": shared, "b": [shared], "c": other, "unused": uniform(3), "n": gpulib.arange(2)}
    _, grads = value_and_grad(lambda m: (m["a"] + m["b"][0] + m["c"]).sum())(model | {"tag": "x"})
    assert grads["a"] is grads["b"][0] and grads["a"].tolist() == [2, 2]
    assert (grads["c"].dtype, grads["c"].tolist()) == (np.float32, [1, 1])
    assert (grads["unused"].tolist(), grads["n"], grads["tag"]) == ([0, 0, 0], None, "x")


def test_gradients_do_not_share_memory():
    _, (a, b) = value_and_grad(lambda xs: xs[0] + xs[1])([uniform(), uniform()])
    a *= 5.0
    assert (a.item(), b.item()) == (5, 1)


def test_a_rule_of_the_users_launches_their_kernel_inside_a_loss():
    source = "__global__ void fill(double* out, double value) { out[threadIdx.x] = value; }"
    fill = gpulib.Kernel(source, "fill")

    def doubled(grad, result, x):
        out = gpulib.empty_like(x)
        fill(1, x.size, (out, 2 * float(grad) / x.size))
        return out

    mean = cloudpickle.loads(cloudpickle.dumps(gpulib.custom_gradient(doubled)(gpulib.mean)))
    x, targets = uniform(5, 2), uniform(5, 2, seed=1)
    for loss in nn.mse, nn.cross_entropy:
        value, plain = value_and_grad(loss)(x, targets)
        same_value, custom = value_and_grad(loss)(x, targets, reduce=mean)
        assert value.item() == same_value.item()
        np.testing.assert_allclose(custom.get(), 2 * plain.get())


def test_a_layer_of_the_users_keeps_state():
    def loss(model):
        state = gpulib.stop_gradient(model["seen"])
        state += gpulib.stop_gradient(model["weight"] * 2)
        return (model["weight"] * model["seen"]).sum()

    model = {"weight": gpulib.asarray([3.0]), "seen": gpulib.ones(1)}
    _, grads = value_and_grad(loss)(model)
    assert (model["seen"].item(), grads["weight"].item()) == (7, 7)


def ruled(rule):
    return gpulib.custom_gradient(rule)(lambda x, *_, **__: x)


def test_a_rule_for_a_function_that_returns_its_argument():
    reverse = ruled(lambda grad, *_: -grad)
    assert gradient(lambda x: (reverse(x) * 3.0 + x).sum(), [1, 1]) == [-2, -2]


def overwrite_a_factor(x):
    factor = gpulib.ones_like(x)
    gpulib.multiply(x, factor)
    factor[0] = 2


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x, r"one float in a gpulib array, not float64\[2\]"),
        (lambda x: float(x.sum()), "not float. End it"),
        (lambda x: x.fill(0), "write in place"),
        (lambda x: gpulib.empty(2).__setitem__(..., x), "write in place"),
        (lambda x: x.__setitem__([0], 1), "write in place"),
        (lambda x: gpulib.asarray([1.0, x[0]]).sum(), "into NumPy"),
        (overwrite_a_factor, "write in place"),
        (lambda x: value_and_grad(gpulib.sum)(x), "cannot be nested"),
        (lambda x: ruled(lambda *_: None)(x).sum(), "returned 0"),
        (lambda x: ruled(lambda grad, *_: grad)(x, x).sum(), "each of 2 argument"),
        (lambda x: ruled(lambda grad, *_: grad.get())(x).sum(), "returned a ndarray"),
        (lambda x: ruled(lambda grad, *_: grad[0])(x).sum(), r"shape \(\) for argument 1"),
        (lambda x: ruled(None)(x, other=x), "by position"),
        (lambda x: ruled(None)(x, [x]), "by position"),
    ],
)
def test_mistakes_are_named(function, words):
    with pytest.raises((TypeError, ValueError), match=words):
        value_and_grad(function)(uniform(2))
    assert gradient(gpulib.sum, [5]) == [1]


def test_a_parameter_that_the_model_also_holds_in_a_closure_is_named():
    weight, mask = uniform(2), gpulib.asarray([0.0, 1.0])
    loss = value_and_grad(lambda model: model["layer"](model["weight"]).sum())
    assert loss({"weight": weight, "layer": lambda x: x * mask})[1]["weight"].tolist() == [0, 1]
    with pytest.raises(TypeError, match="closure variable weight"):
        loss({"weight": weight, "layer": lambda x: x * weight})


def test_there_must_be_floats_to_differentiate():
    with pytest.raises(TypeError, match="holds no gpulib array of floats"):
        value_and_grad(gpulib.sum)(gpulib.arange(3))
