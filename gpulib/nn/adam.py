"""The Adam optimiser."""

import struct
from typing import Any

from gpulib.array import Array, zeros
from gpulib.array.dtypes import DType, describe, is_float, wide
from gpulib.array.layout import THREADS, ceil_div
from gpulib.array.operands import stranded
from gpulib.array.tape import check_write
from gpulib.array.tree import Tree
from gpulib.nn.fused import dense, kernel

ARRAYS = 16  # in one launch
MAX_BLOCKS = 1024  # for one array
UPDATE = struct.Struct("3Qq2d")  # an entry of Updates in adam.cu


class Adam:
    """Adam (Kingma and Ba, 2015). It keeps moments by each array's path, so it serves one model."""

    def __init__(
        self, rate: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), epsilon: float = 1e-8
    ) -> None:
        if not hasattr(rate, "__float__"):
            raise TypeError("Adam() takes the learning rate first. The model goes to step().")
        if not (rate >= 0 and epsilon > 0 and len(betas) == 2 and all(0 <= b < 1 for b in betas)):
            raise ValueError(
                "Adam needs rate >= 0, two betas in [0, 1) and epsilon > 0, "
                f"not {rate}, {betas} and {epsilon}."
            )
        self.rate, self.betas, self.epsilon = rate, betas, epsilon
        self._moments: dict[str, Array] = {}
        self._steps: dict[str, int] = {}

    def step(self, model: Any, grads: Any) -> None:
        """Update the model's arrays in place. One whose gradient is None is left as it is."""
        arrays, gradients = Tree(model).arrays, Tree(grads).arrays
        if not gradients:
            raise ValueError("Adam.step() got no gradients. Pass those from value_and_grad.")
        by_dtype: dict[DType, list[tuple[str, Array, Array]]] = {}
        for path, grad in gradients.items():
            array = self._checked(model, grads, path, arrays.get(path), grad)
            if grad.dtype != array.dtype:
                grad = grad.astype(array.dtype)
            by_dtype.setdefault(array.dtype, []).append((path, dense(array), dense(grad)))
        for dtype, updates in by_dtype.items():
            for start in range(0, len(updates), ARRAYS):
                self._launch(dtype, updates[start : start + ARRAYS])
            for path, values, _ in updates:
                if values is not arrays[path]:
                    arrays[path][...] = values

    def _checked(self, model: Any, grads: Any, path: str, array: Any, grad: Any) -> Array:
        if array is None:
            given = f"a gradient for `{path}`, which the model lacks" if path else "a bare array"
            raise ValueError(f"Adam.step() got {given}. Pass the gradients from value_and_grad.")
        if not isinstance(array, Array):
            raise stranded(model, path, array)
        if not isinstance(grad, Array):
            raise stranded(grads, path, grad)
        if array.shape != grad.shape or not is_float(array.dtype):
            raise ValueError(
                f"Adam.step(): `{path}` is {describe(array)} and its gradient {describe(grad)}. "
                "They must be floats of one shape."
            )
        check_write(array, ())
        moments = self._moments.get(path)
        if moments is None:
            self._moments[path], self._steps[path] = zeros((*array.shape, 2), wide(array.dtype)), 0
        elif moments.shape[:-1] != array.shape or moments.dtype != wide(array.dtype):
            raise ValueError(
                f"Adam.step(): `{path}` is now {describe(array)}, which it was not in earlier "
                "steps. Make a new Adam for a new model."
            )
        return array

    def _launch(self, dtype: DType, updates: list[tuple[str, Array, Array]]) -> None:
        entries, largest = b"", 1
        beta1, beta2 = self.betas
        for path, values, grad in updates:
            steps = self._steps[path] = self._steps[path] + 1
            size, moments = values.size, self._moments[path].ptr
            entries += UPDATE.pack(
                values.ptr, grad.ptr, moments, size, 1 - beta1**steps, 1 - beta2**steps
            )
            largest = max(largest, size)
        threads = min(THREADS, largest)
        grid = min(MAX_BLOCKS, ceil_div(largest, threads)), len(updates), 1
        args = entries.ljust(ARRAYS * UPDATE.size, b"\0"), self.rate, beta1, beta2, self.epsilon
        kernel("adam", dtype, ARRAYS)(grid, (threads, 1, 1), args)

    def __repr__(self) -> str:
        return f"Adam(rate={self.rate}, betas={self.betas}, epsilon={self.epsilon})"
