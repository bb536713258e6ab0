"""Batch normalisation, and the switch from training to inference."""

from typing import Any, TypeVar

from numpy.typing import DTypeLike

from gpulib.array import Array, empty_like, ones, sqrt, square, tape, zeros
from gpulib.array.core import allocate, result_memory
from gpulib.array.dtypes import float_dtype, wide
from gpulib.array.layout import ceil_div
from gpulib.array.operands import require_array
from gpulib.array.tree import Tree
from gpulib.nn.fused import dense, kernel
from gpulib.nn.gradient import custom_gradient, stop_gradient
from gpulib.nn.layers import check_count, check_features

Model = TypeVar("Model")

# Up to this size launches are the cost, and one kernel does it all. Beyond, bandwidth is.
FUSED_ROWS, FUSED_SIZE = 2**14, 2**20


class BatchNorm:
    """Brings each feature of the last axis to mean 0 and variance 1, then scales and shifts it.

    While `training`, it uses the batch's statistics, and moves `running_mean` and
    `running_variance` towards them by `momentum`. Otherwise it uses those: see `inference`.
    """

    def __init__(
        self,
        features: int,
        *,
        momentum: float = 0.1,
        epsilon: float = 1e-5,
        dtype: DTypeLike = "float32",
        memory: str = "device",
    ) -> None:
        check_count("features", features)
        if not (0 <= momentum <= 1 and epsilon >= 0):
            raise ValueError(
                f"BatchNorm needs 0 <= momentum <= 1 and epsilon >= 0, not {momentum}, {epsilon}."
            )
        dtype = float_dtype("BatchNorm", dtype)
        self.scale = ones(features, dtype, memory=memory)
        self.shift = zeros(features, dtype, memory=memory)
        self.running_mean = zeros(features, wide(dtype), memory=memory)
        self.running_variance = ones(features, wide(dtype), memory=memory)
        self.momentum, self.epsilon, self.training = momentum, epsilon, True

    def __call__(self, x: Array) -> Array:
        held = self.scale, self.shift, self.running_mean, self.running_variance
        shapes = {require_array("BatchNorm", array).shape for array in held}
        if shapes != {(self.scale.size,)}:
            raise ValueError(f"a BatchNorm's arrays must be vectors of one length, not {shapes}.")
        check_features(self, x, self.scale.size)
        if not self.training:
            return self._apply(x, *map(stop_gradient, held[2:]))
        rows = x.size // self.scale.size
        if rows < 2:
            raise ValueError(
                f"{self!r} cannot train on the shape {x.shape}: a variance needs two samples. "
                "To predict, call gpulib.nn.inference(model)."
            )
        alike = all(array.dtype == x.dtype and array.contiguous for array in held)
        if alike and x.itemsize > 2 and rows <= FUSED_ROWS and x.size <= FUSED_SIZE:
            saved = allocate((self.scale.size, 2), x.dtype, "device")
            return _fused(dense(x), *held, saved, self.momentum, self.epsilon)
        samples = x.reshape(rows, -1).astype(wide(x.dtype), copy=False)
        mean = samples.mean(0)
        variance = square(samples - mean).mean(0)
        tape.using(None, self._remember, mean, variance * (rows / (rows - 1)))
        return self._apply(x, mean, variance)

    def _apply(self, x: Array, mean: Array, variance: Array) -> Array:
        y = (x - mean) * (self.scale / sqrt(variance + self.epsilon)) + self.shift
        return y.astype(x.dtype, copy=False) if x.dtype == self.scale.dtype else y

    def _remember(self, mean: Array, variance: Array) -> None:
        self.running_mean += self.momentum * (mean - self.running_mean)
        self.running_variance += self.momentum * (variance - self.running_variance)

    def __repr__(self) -> str:
        return f"BatchNorm({self.scale.shape[0]})"


def inference(model: Model) -> Model:
    """A copy of `model` that shares its arrays, and in which no BatchNorm is training."""
    tree = Tree(model)
    copy = Tree(tree.replace({id(array): array for array in tree.arrays.values()}))
    for holder in copy.holders:
        if isinstance(holder, BatchNorm):
            holder.training = False
    return copy.root


def _launch(name: str, x: Array, arrays: tuple[Array, ...], *numbers: float) -> None:
    features = x.shape[-1]
    rows = x.size // features
    block = 32, min(32, ceil_div(rows, 32)), 1
    kernel(name, x.dtype)((features, 1, 1), block, (rows, *[a.ptr for a in arrays], *numbers))


def _fused_gradient(grad: Array, y: Array, x: Array, scale: Array, *rest: Any) -> Any:
    shift, _, _, saved, *_ = rest
    grads = empty_like(x), empty_like(scale), empty_like(shift)
    _launch("batch_norm_gradient", x, (*grads, grad, x, scale, saved))
    return *grads, None, None, None


@custom_gradient(_fused_gradient)
def _fused(x: Array, scale: Array, shift: Array, *rest: Any) -> Array:
    running_mean, running_variance, saved, momentum, epsilon = rest
    y = allocate(x.shape, x.dtype, result_memory(x, scale, shift))
    arrays = y, x, scale, shift, saved, running_mean, running_variance
    _launch("batch_norm", x, arrays, momentum, epsilon)
    return y
