"""Layers. A layer is any callable, and its parameters are the float arrays that it holds."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpulib.array import Array, random, tanh, zeros
from gpulib.array.dtypes import float_dtype, promote
from gpulib.array.gemm import check_precision
from gpulib.array.operands import require_array
from gpulib.array.products import rows_times
from gpulib.nn.activations import relu, sigmoid

Layer = Callable[[Array], Array]

FUSED = ((tanh, "tanh"), (relu, "relu"), (sigmoid, "sigmoid"))


def check_features(layer: Any, x: Array, features: int) -> None:
    if require_array(type(layer).__name__, x).shape[-1:] != (features,):
        raise ValueError(
            f"{layer!r} takes {features} features on the last axis, and got the shape {x.shape}."
        )


def check_count(name: str, count: Any) -> None:
    if not isinstance(count, int | np.integer) or count < 1:
        raise ValueError(f"{name} must be a positive integer, not {count!r}.")


def _name(layer: Any) -> str:
    return getattr(layer, "__name__", None) or repr(layer)


class Dense:
    """`activation(x @ weight.T + bias)`, from (..., in_features) to (..., out_features).

    `weight` is (out_features, in_features), Glorot-uniform from `rng`, a generator or a seed.
    `bias` is (out_features,) and starts at zero, or is None.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        activation: Layer | None = None,
        *,
        bias: bool = True,
        precision: str = "full",
        dtype: DTypeLike = "float32",
        memory: str = "device",
        rng: random.Generator | int | None = None,
    ) -> None:
        check_count("in_features", in_features)
        check_count("out_features", out_features)
        if activation is not None and not callable(activation):
            raise TypeError(f"an activation is a function such as gpulib.tanh, not {activation!r}.")
        dtype, limit = float_dtype("Dense", dtype), math.sqrt(6 / (in_features + out_features))
        shape = out_features, in_features
        self.weight = random.default_rng(rng).uniform(-limit, limit, shape, dtype, memory=memory)
        self.bias = zeros(out_features, dtype, memory=memory) if bias else None
        self.activation, self.precision = activation, check_precision(precision)

    def __call__(self, x: Array) -> Array:
        x, weight, bias = self._operands(x)
        for function, name in FUSED:
            if self.activation is function:  # the product's kernel applies it
                return rows_times(x, weight.T, bias, name, self.precision)
        y = rows_times(x, weight.T, bias, None, self.precision)  # x @ weight.T + bias
        return y if self.activation is None else self.activation(y)

    def _operands(self, x: Array) -> tuple[Array, Array, Array | None]:
        """The input, the weight and the bias, checked and brought to one dtype."""
        weight, bias = require_array("Dense", self.weight), self.bias
        if bias is not None and require_array("Dense", bias).shape != weight.shape[:1]:
            raise ValueError(f"{self!r} has a bias of shape {bias.shape}, not {weight.shape[:1]}.")
        check_features(self, x, weight.shape[1])
        if x.dtype != weight.dtype or (bias is not None and bias.dtype != x.dtype):
            dtype = promote(*(each.dtype for each in (x, weight, bias) if each is not None))
            x, weight = x.astype(dtype, copy=False), weight.astype(dtype, copy=False)
            bias = None if bias is None else bias.astype(dtype, copy=False)
        return x, weight, bias

    def __repr__(self) -> str:
        activation = "" if self.activation is None else f", {_name(self.activation)}"
        return f"Dense({self.weight.shape[1]}, {self.weight.shape[0]}{activation})"


class Chain:
    """Layers, or any functions, called one after another. They are in the tuple `layers`."""

    def __init__(self, *layers: Layer) -> None:
        for number, layer in enumerate(layers):
            if not callable(layer):
                raise TypeError(
                    f"Chain(): layer {number} is a {type(layer).__name__}, which cannot be called. "
                    "For a list of layers, write Chain(*layers)."
                )
        self.layers = layers

    def __call__(self, x: Array) -> Array:
        for layer in self.layers:
            x = layer(x)
        return x

    def __getitem__(self, index: int | slice) -> Any:
        return Chain(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers)

    def __repr__(self) -> str:
        return f"Chain({', '.join(map(_name, self.layers))})"
