import pickle

import numpy as np
import pytest
from array_cases import sample

import gpulib
from gpulib import nn


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual.get(), expected, rtol=tolerance, atol=tolerance)


def softmax(a, axis=-1):
    powers = np.exp(a.astype("float64") - a.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@pytest.mark.parametrize("leading", [(), (0,), (5,), (2, 3)])
def test_dense_takes_any_leading_axes(leading):
    layer, a = nn.Dense(4, 3, nn.tanh, rng=0), sample((*leading, 4), "float32") / 50
    layer.bias[...] = [0.1, 0.2, 0.3]
    assert_close(layer(gpulib.asarray(a)), np.tanh(a @ layer.weight.get().T + layer.bias.get()))


@pytest.mark.parametrize(
    ("options", "given", "result"),
    [
        ({"dtype": "float16"}, "float16", "float16"),
        ({"precision": "tf32", "bias": False}, "float32", "float32"),
        ({}, "float64", "float64"),
    ],
)
def test_dense_options(options, given, result):
    layer, a = nn.Dense(16, 8, nn.relu, rng=0, **options), sample((5, 16), given) / 50
    y = layer(gpulib.asarray(a, memory="unified"))
    assert (y.dtype, y.memory) == (result, "unified")
    assert_close(y, np.maximum(a @ layer.weight.get().T, 0), 5e-3)


@pytest.mark.parametrize("shape", [(300, 2), (5, 19), (2, 3, 200), (0, 3)])
def test_softmax(shape):
    a = sample(shape, "float32") + 1000
    assert_close(nn.softmax(gpulib.asarray(a)), softmax(a))
    assert_close(nn.log_softmax(gpulib.asarray(a).T, 0), np.log(softmax(a)).T)


def test_softmax_takes_one_axis():
    with pytest.raises(TypeError, match="'tuple' object cannot be interpreted as an integer"):
        nn.softmax(gpulib.ones((2, 2)), axis=(0, 1))


def test_losses():
    a, labels = sample((6, 3), "float32") / 10, np.array([0, 2, 1, 1, 0, 2])
    x, y = gpulib.asarray(a), gpulib.asarray(labels)
    expected = -np.log(softmax(a)[range(6), labels]).mean()
    assert_close(nn.cross_entropy(nn.softmax(x), y), expected)
    assert_close(nn.cross_entropy(nn.softmax(x), nn.one_hot(y, 3)), expected)
    assert_close(nn.logit_cross_entropy(x, y), expected)
    assert_close(nn.mse(x, x[::-1]), ((a - a[::-1]) ** 2).mean())


def test_losses_stay_finite_at_the_extremes():
    logits, labels = gpulib.asarray([[500, -500, -np.inf]], "float32"), gpulib.asarray([1])
    assert nn.logit_cross_entropy(logits, labels).item() == 1000
    loss, grad = gpulib.value_and_grad(lambda x: nn.cross_entropy(nn.softmax(x), labels))(logits)
    assert np.isfinite([loss.item(), *grad.get()[0]]).all()


def test_a_label_out_of_range_is_a_fault():
    outcome = gpulib.isolate(lambda: nn.one_hot(gpulib.asarray([0, 3]), 3).get())
    assert outcome.fault.kind == "device_assert"


@pytest.mark.parametrize("fused_rows", [0, 2000])
def test_batch_norm_trains_and_then_infers(fused_rows, monkeypatch):
    monkeypatch.setattr(nn.batch_norm, "FUSED_ROWS", fused_rows)
    layer, a = nn.BatchNorm(3, momentum=0.5), sample((2, 550, 3), "float32") + 100
    layer.scale[...], layer.shift[...] = 2, 1
    rows = a.reshape(-1, 3).astype("float64")
    assert_close(layer(gpulib.asarray(a)), 2 * (a - rows.mean(0)) / rows.std(0) + 1)
    mean, variance = rows.mean(0) / 2, (1 + rows.var(0, ddof=1)) / 2
    frozen = nn.inference(nn.Chain(layer))
    assert_close(frozen(gpulib.asarray(a[0, 0])), 2 * (a[0, 0] - mean) / np.sqrt(variance) + 1)
    assert_close(layer.running_mean, mean)
    assert layer.training and frozen[0].scale is layer.scale
    _, grads = gpulib.value_and_grad(lambda model: model(gpulib.asarray(a)).sum())(frozen)
    assert grads[0].running_mean.tolist() == [0, 0, 0]


def test_adam_follows_its_formula():
    hosts = [sample(shape, "float32", n) for n, shape in enumerate([(3, 100), (), (0,), *[2] * 16])]
    model = [gpulib.asarray(host.T).T for host in hosts] + [gpulib.ones(1, "float32")]
    optimiser, firsts, seconds = nn.Adam(0.1), [0] * len(hosts), [0] * len(hosts)
    for step in (1, 2, 3):
        grads = [sample(host.shape, "float32", 100 * step + n) for n, host in enumerate(hosts)]
        optimiser.step(model, [*map(gpulib.asarray, grads), None])
        optimiser = pickle.loads(pickle.dumps(optimiser))
        for n, grad in enumerate(grads):
            firsts[n], seconds[n] = 0.9 * firsts[n] + 0.1 * grad, 0.999 * seconds[n] + grad**2 / 1e3
            spread = np.sqrt(seconds[n] / (1 - 0.999**step)) + 1e-8
            hosts[n] = hosts[n] - 0.1 * firsts[n] / (1 - 0.9**step) / spread
    for array, host in zip(model, [*hosts, [1]], strict=True):
        assert_close(array, host)


def test_the_quick_start_model_learns_xor_and_pickles():
    rng = gpulib.random.default_rng(1)
    x = rng.random((1000, 2), "float32")
    labels = (x[:, 0] > 0.5) ^ (x[:, 1] > 0.5)
    first, last = nn.Dense(2, 3, gpulib.tanh, rng=rng), nn.Dense(3, 2, rng=rng)
    model, optimiser = nn.Chain(first, nn.BatchNorm(3), last, nn.softmax), nn.Adam(0.2)
    gradient = gpulib.value_and_grad(lambda model: nn.cross_entropy(model(x), labels))
    for _ in range(80):
        optimiser.step(model, gradient(model)[1])
    model = pickle.loads(pickle.dumps(model))
    assert repr(model) == "Chain(Dense(2, 3, tanh), BatchNorm(3), Dense(3, 2), softmax)"
    assert (nn.inference(model)(x).argmax(-1) == labels).get().mean() > 0.9


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda x: nn.Dense(2, 5)(x), r"Dense\(2, 5\) takes 2 features .* shape \(2, 3\)"),
        (lambda x: nn.Dense(0, 5), "in_features must be a positive integer"),
        (lambda x: nn.Dense(2, 5, "tanh"), "a function such as gpulib.tanh"),
        (lambda x: nn.Dense(2, 5, dtype="int8"), "not in int8"),
        (lambda x: nn.Chain([nn.relu]), r"Chain\(\*layers\)"),
        (lambda x: nn.BatchNorm(3)(x[0]), "needs two samples"),
        (lambda x: nn.mse(x[0], x[:1]), r"\(3,\), and the targets \(1, 3\)"),
        (lambda x: nn.cross_entropy(x, x[:, 0]), "integer labels of the shape"),
        (lambda x: nn.Adam(betas=(0.9, 1)), "two betas"),
        (lambda x: nn.Adam().step([x], [x.T]), r"`\[0\]` is float32\[2, 3\] and its gradient"),
        (lambda x: nn.Adam().step([x], {"w": x}), "which the model lacks"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mistake(gpulib.ones((2, 3), "float32"))
