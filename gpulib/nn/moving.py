"""Moving every array of a model from one kind of memory to another."""

from typing import Any, TypeVar

import numpy as np

from gpulib.array import Array, asarray
from gpulib.array.tree import Tree

Model = TypeVar("Model")


def move(model: Model, memory: str = "device") -> Model:
    """A copy of `model` with every array in "device", "unified" or "host" memory (NumPy's).

    It goes through any class, and keeps sharing and cycles. An array that it cannot move is an
    error that names it. The model itself is not changed.
    """
    if memory not in ("device", "unified", "host"):
        raise ValueError(f'memory must be "device", "unified" or "host", not {memory!r}.')
    tree = Tree(model, classes=True)
    for path, array in tree.hidden.items():
        if _memory(array) != memory:
            raise TypeError(
                f"move() cannot replace the array at `{path}`, so it would stay behind. "
                "Hold it in an attribute, a list, a tuple or the values of a dict."
            )
    moved = {}
    for path, array in tree.arrays.items():
        try:
            if _memory(array) != memory:
                moved[id(array)] = _moved(array, memory)
        except (TypeError, ValueError, BufferError, RuntimeError) as error:
            raise TypeError(f"move() cannot move `{path or 'the array'}`: {error}") from error
    return tree.replace(moved)


def arrays(model: Any) -> dict[str, Any]:
    """Every array that `model` holds, of any library, by its path, such as `layers[0].bias`."""
    tree = Tree(model, classes=True)
    return tree.arrays | tree.hidden


def _memory(array: Any) -> str | None:
    if isinstance(array, Array):
        return array.memory
    return "host" if isinstance(array, np.ndarray) and array.dtype != object else None


def _moved(array: Any, memory: str) -> Any:
    return asarray(array).get() if memory == "host" else asarray(array, memory=memory)
