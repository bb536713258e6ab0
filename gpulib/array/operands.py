"""The refusal of an operand that is not a gpulib array, naming where a model holds it."""

import sys
from types import FrameType
from typing import Any

import numpy as np

from gpulib.array.core import Array
from gpulib.array.dtypes import describe
from gpulib.array.tree import Tree


def require_array(name: str, value: Any) -> Array:
    """`value`, if it is an array that the function `name` can work on."""
    if not isinstance(value, Array):
        raise refusal(name, value)
    return value


def refusal(name: str, value: Any) -> TypeError:
    if not hasattr(value, "__dlpack__"):
        return TypeError(
            f"{name}() takes gpulib arrays, and got a value of type {type(value).__name__}. "
            "Make an array with gpulib.asarray()."
        )
    if owner := _owner(value):
        return stranded(*owner, value)
    return TypeError(f"{name}() got {_kind(value)}. Pass gpulib.asarray() of it.")


def stranded(model: Any, path: str, array: Any) -> TypeError:
    """The error for a model that holds, at `path`, an array which gpulib's kernels cannot take."""
    return TypeError(
        f"`{path}` of this {type(model).__name__} is {_kind(array)}. "
        "Move the whole model with gpulib.nn.move(model)."
    )


def _kind(array: Any) -> str:
    if isinstance(array, np.ndarray):
        return f"a host array (NumPy {describe(array)}), which a kernel cannot read"
    return f"a {type(array).__module__.partition('.')[0]} array, not a gpulib array"


def _owner(array: Any) -> tuple[Any, str] | None:
    """The outermost object that holds `array` among the methods now running, and the path to it.

    A model's class need not be gpulib's, so the stack is the only place to learn of it. The search
    ends at the second caller that is neither a holder nor gpulib's own.
    """
    owner, strangers = None, 0
    frame: FrameType | None = sys._getframe()
    while frame and strangers < 2:
        code, path = frame.f_code, None
        if code.co_argcount and code.co_varnames[0] == "self":
            model = frame.f_locals.get("self")
            path = next((p for p, held in Tree(model).arrays.items() if held is array), None)
        if path:
            owner = model, path
        elif not frame.f_globals.get("__name__", "").startswith("gpulib."):
            strangers += 2 if code.co_name == "<module>" else 1
        frame = frame.f_back
    return owner
