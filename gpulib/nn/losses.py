"""Losses. Each hands its terms to `reduce`, which may be any function of an array."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpulib.array import Array, empty, mean, tape
from gpulib.array.dtypes import describe, is_float
from gpulib.array.elementwise import Elementwise
from gpulib.array.operands import require_array
from gpulib.nn.activations import in_floats, log_softmax
from gpulib.nn.layers import check_count

Reduce = Callable[[Array], Array]

_squared_error = Elementwise("squared_error", "(a - b) * (a - b)", in_floats)
# The tiny addend keeps the loss finite where a probability has underflowed to zero.
_cross_entropy = Elementwise("cross_entropy", "-b * log(a + T(1e-30))", in_floats)
_logit_cross_entropy = Elementwise("logit_cross_entropy", "b == 0 ? 0 : -b * a", in_floats)
_one_hot = Elementwise(
    "one_hot",
    '(assert(0 <= a && a < b && "a label must be at least 0 and below the number of classes"),'
    " i % b == a)",
    lambda *_: [np.dtype("int64")] * 3,
    casting="unsafe",
)


def one_hot(labels: Array, classes: int, dtype: DTypeLike = "float32") -> Array:
    """A new last axis that is 1 at each label. A label out of range fails a device assert."""
    if is_float(require_array("one_hot", labels).dtype):
        raise TypeError(f"one_hot() takes integer labels, not {labels.dtype}. Use astype(int).")
    check_count("classes", classes)
    out = empty((*labels.shape, classes), dtype, memory=labels.memory)
    return _one_hot(labels[..., None], classes, out=out)


def mse(predictions: Array, targets: Array, reduce: Reduce = mean) -> Array:
    """The mean squared error between two arrays of one shape."""
    if require_array("mse", predictions).shape != require_array("mse", targets).shape:
        raise ValueError(
            f"mse(): the predictions have the shape {predictions.shape}, and the targets "
            f"{targets.shape}. Reshape one of them."
        )
    return reduce(_terms(_squared_error, predictions, targets))


def cross_entropy(probabilities: Array, targets: Array, reduce: Reduce = mean) -> Array:
    """The mean of `-log(probability of the target)`, for the output of `softmax`.

    Classes lie along the last axis. `targets` holds integer labels, or has the same shape and
    holds each class's weight, as from `one_hot`.
    """
    weights = _weights("cross_entropy", probabilities, targets)
    return reduce(_terms(_cross_entropy, probabilities, weights).sum(-1))


def logit_cross_entropy(logits: Array, targets: Array, reduce: Reduce = mean) -> Array:
    """`cross_entropy(softmax(logits), targets)`, accurate for confident mistakes too."""
    weights = _weights("logit_cross_entropy", logits, targets)
    return reduce(_terms(_logit_cross_entropy, log_softmax(logits), weights).sum(-1))


def _terms(operation: Elementwise, *operands: Any) -> Array:
    return tape.run(operation.name, operation, operands, {})


def _weights(name: str, scores: Array, targets: Array) -> Array:
    require_array(name, scores)
    if scores.shape and require_array(name, targets).shape == scores.shape:
        return targets if is_float(targets.dtype) else targets.astype(scores.dtype)
    if scores.shape and targets.shape == scores.shape[:-1] and not is_float(targets.dtype):
        return one_hot(targets, scores.shape[-1], scores.dtype)
    raise ValueError(
        f"{name}() of {describe(scores)} takes integer labels of the shape {scores.shape[:-1]} or "
        f"weights of the shape {scores.shape}, not {describe(targets)}."
    )
