"""Gradients, layers, losses and an optimiser, on gpulib's arrays.

Start at `layers.py`. `gradient.py` differentiates a function by walking back through the operations
that it ran, with the table of derivatives in `rules.py`.
"""

from gpulib.array import mean, tanh
from gpulib.nn.activations import log_softmax, relu, sigmoid, softmax
from gpulib.nn.adam import Adam
from gpulib.nn.batch_norm import BatchNorm, inference
from gpulib.nn.gradient import custom_gradient, stop_gradient, value_and_grad
from gpulib.nn.layers import Chain, Dense
from gpulib.nn.losses import cross_entropy, logit_cross_entropy, mse, one_hot
from gpulib.nn.moving import arrays, move

__all__ = [
    "Adam",
    "BatchNorm",
    "Chain",
    "Dense",
    "arrays",
    "cross_entropy",
    "custom_gradient",
    "inference",
    "log_softmax",
    "logit_cross_entropy",
    "mean",
    "move",
    "mse",
    "one_hot",
    "relu",
    "sigmoid",
    "softmax",
    "stop_gradient",
    "tanh",
    "value_and_grad",
]
