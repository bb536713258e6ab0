"""The benchmark's rows for broadcasting, reductions and a training step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpulib import nn
from gpulib.array import Array, asarray
from gpulib.bench.work import Contest, TimedCall, Work, installed

SHAPE = 65536, 128
STEPS_CHECKED = 100


def _streaming(operation: Callable[[Any, Any], Any]) -> Contest:
    """`operation(x, b)` against a copy of `x`, by the bytes that each must read and write."""
    rng, cupy, torch = np.random.default_rng(0), installed("cupy"), installed("torch")
    host = rng.standard_normal(SHAPE, "float32"), rng.standard_normal(SHAPE[1], "float32")
    x, b = map(asarray, host)
    result = operation(x, b)
    expected = operation(*(each.astype("float64") for each in host))
    np.testing.assert_allclose(result.get(), expected, atol=1e-6 * np.abs(expected).max())
    source = cupy.asarray(x)
    target = cupy.empty_like(source)  # the driver's own copy, which is quicker than CuPy's kernel
    copy = partial(target.data.copy_from_device_async, source.data, x.nbytes)
    peers: dict[str, TimedCall] = {"copy": copy}
    peers["CuPy"] = partial(operation, source, cupy.asarray(b))
    if torch:
        peers["PyTorch"] = partial(operation, torch.from_dlpack(x), torch.from_dlpack(b))
    moved = x.nbytes + result.nbytes
    return Contest(partial(operation, x, b), peers, moved, "GB/s", {"copy": 2 * x.nbytes})


def _training_step() -> Contest:
    """Noisy XOR on 1000 points. Both libraries start from the same weights, and must learn it."""
    rng = np.random.default_rng(0)
    points = rng.random((1000, 2), "float32")
    truth = (points[:, 0] > 0.5) ^ (points[:, 1] > 0.5)
    x, targets = asarray(points), asarray(np.eye(2, dtype="float32")[truth.astype(int)])
    first, last = nn.Dense(2, 3, nn.tanh, rng=1), nn.Dense(3, 2, rng=2)
    model, optimiser = nn.Chain(first, nn.BatchNorm(3), last, nn.softmax), nn.Adam(0.01)
    gradient = nn.value_and_grad(lambda model: nn.cross_entropy(model(x), targets))

    def step() -> Array:
        loss, grads = gradient(model)
        optimiser.step(model, grads)
        return loss

    torch = installed("torch")
    peers = {"PyTorch": _torch_step(torch, first, last, x, targets)} if torch else {}
    losses = [float(step()) for _ in range(STEPS_CHECKED)]
    if not losses[-1] < losses[0]:
        raise AssertionError(f"the loss went from {losses[0]} to {losses[-1]}.")
    for peer in peers.values():
        np.testing.assert_allclose(losses, [peer().item() for _ in losses], rtol=1e-2)
    return Contest(step, peers)


def _torch_step(
    torch: Any, first: nn.Dense, last: nn.Dense, x: Array, targets: Array
) -> Callable[[], Any]:
    """The same step as PyTorch's users write it, with its softmax inside the loss."""
    layers = torch.nn.Linear(2, 3), torch.nn.Tanh(), torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 2)
    model = torch.nn.Sequential(*layers).cuda()
    for theirs, ours in (layers[0], first), (layers[3], last):
        theirs.load_state_dict({name: torch.from_dlpack(a) for name, a in nn.arrays(ours).items()})
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    points, labels = torch.from_dlpack(x), torch.from_dlpack(targets).argmax(1)

    def step() -> Any:
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(points), labels)
        loss.backward()
        optimiser.step()
        return loss

    return step


WORKS = [
    *(
        Work(f"{name}, 65536×128 float32", partial(_streaming, operation), {"copy": 0.9})
        for name, operation in {
            "x + b": lambda x, b: x + b,
            "sum over axis 0": lambda x, b: x.sum(0),
            "sum over axis 1": lambda x, b: x.sum(1),
        }.items()
    ),
    Work("one quick-start training step", _training_step, {"PyTorch": 1.0}),
]
