"""Reverse-mode gradients: record a function's operations, then walk them backwards."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from gpulib.array import Array, ones_like, zeros_like
from gpulib.array import tape as taping
from gpulib.array.dtypes import describe, is_float
from gpulib.array.operands import require_array, stranded
from gpulib.array.tape import Tape, TapeEntry
from gpulib.array.tree import Tree
from gpulib.nn.fused import dense
from gpulib.nn.rules import RULES, GradientRule


def value_and_grad(function: Callable[..., Array]) -> Callable[..., tuple[Array, Any]]:
    """Make `function(model, *args)` return its value, and its gradient by `model`.

    The value must be one float. `model` is an array or anything that holds arrays. The gradient is
    a copy of it that holds each float array's gradient in its place, and None for other arrays.
    """

    @wraps(function)
    def differentiated(model: Any, /, *args: Any, **kwargs: Any) -> tuple[Array, Any]:
        return _differentiate(function, model, args, kwargs)

    return differentiated


def custom_gradient(rule: GradientRule) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """A decorator: `value_and_grad` will ask `rule`, and not look inside the function.

    `rule(grad, result, *args, **kwargs)` gets the gradient of the result, the result and the
    call's arguments. It returns the first argument's gradient, or a tuple with one for each leading
    argument. None means no gradient.
    """

    def decorate(function: Callable[..., Array]) -> Callable[..., Array]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Array:
            return _call_with_rule(function, rule, args, kwargs)

        return call

    return decorate


def stop_gradient(x: Array) -> Array:
    """A view of `x` that `value_and_grad` takes for a constant."""
    require_array("stop_gradient", x)
    return Array(x.buffer, x.shape, x.dtype, x.strides, x.offset)


def _call_with_rule(function: Any, rule: GradientRule, args: tuple[Any, ...], kwargs: Any) -> Array:
    name, tape = getattr(function, "__name__", "function"), taping.current.get()
    if tape is None:
        return function(*args, **kwargs)
    unreachable = kwargs, [x for x in args if not isinstance(x, (Array, int, float))]
    if any(unreachable) and any(id(x) in tape.tracked for x in Tree(unreachable).arrays.values()):
        raise TypeError(
            f"{name}() has a gradient rule, which cannot reach an array given by keyword or "
            "inside another object. Pass each array by position."
        )
    return taping.run(name, function, args, kwargs, rule)


def _differentiate(function: Any, model: Any, args: Any, kwargs: Any) -> tuple[Array, Any]:
    if taping.current.get():
        raise ValueError("value_and_grad cannot be nested: gradients of gradients are not built.")
    tree, sources = Tree(model), {}
    for path, array in tree.arrays.items():
        # The function gets views of its own, so that the same array met elsewhere is a constant.
        if isinstance(array, Array):
            if is_float(array.dtype):
                sources[id(array)] = stop_gradient(array)
        elif not path:
            require_array("value_and_grad", array)
        elif not isinstance(array, np.ndarray) or is_float(array.dtype):
            raise stranded(model, path, array)
    if not sources:
        raise TypeError(
            f"value_and_grad differentiates by the first argument, and this "
            f"{type(model).__name__} holds no gpulib array of floats."
        )
    for path, array in tree.hidden.items():
        if id(array) in sources:
            raise TypeError(
                f"value_and_grad would miss each use of a parameter through `{path}`. "
                "Use a method in place of a closure, and hold the array in an attribute."
            )
    tape = Tape(list(sources.values()))
    value = taping.using(tape, function, tree.replace(sources), *args, **kwargs)
    if not isinstance(value, Array) or value.size != 1 or not is_float(value.dtype):
        got = describe(value) if isinstance(value, Array) else type(value).__name__
        raise TypeError(
            f"value_and_grad needs a function that returns one float in a gpulib array, not {got}. "
            "End it with sum() or mean(), and leave out float() and get()."
        )
    grads = _walk_back(tape, value)

    found: dict[int, Array | None] = dict.fromkeys(map(id, tree.arrays.values()))
    taken = tape.needed | {x.buffer for x in sources.values()}  # a gradient has its own memory
    for key, source in sources.items():
        grad = grads[id(source)] if id(source) in grads else zeros_like(source)
        found[key] = grad if grad.contiguous and grad.buffer not in taken else grad.copy()
        taken.add(grad.buffer)
    return value, tree.replace(found)


def _walk_back(tape: Tape, value: Array) -> dict[int, Array]:
    grads = {id(value): ones_like(value)}
    for step in reversed(tape.steps):
        grad = grads.pop(id(step.result), None)
        if grad is None:
            continue
        if step.rule:
            parts = _ask(step.rule, step, dense(grad))
        else:
            parts = RULES[step.name](grad, step.result, *step.args, **step.kwargs)
        for x, part in zip(step.args, parts, strict=False):
            if part is not None and id(x) in tape.tracked:
                part = _fit(part() if callable(part) else part, x)
                grads[id(x)] = grads[id(x)] + part if id(x) in grads else part
    return grads


def _ask(rule: GradientRule, step: TapeEntry, grad: Array) -> Sequence[Array | None]:
    """What a rule from `custom_gradient` answers, once it is checked."""
    answer = rule(grad, step.result, *step.args, **step.kwargs)
    parts = answer if isinstance(answer, tuple | list) else (answer,)
    floats = [n for n, x in enumerate(step.args, 1) if isinstance(x, Array) and is_float(x.dtype)]
    source = f"the gradient rule of {step.name}()"
    if answer is None or not max(floats) <= len(parts) <= len(step.args):
        raise TypeError(
            f"{source} must return a gradient, or None, for each of {max(floats)} argument(s), "
            f"and returned {0 if answer is None else len(parts)}. Return them as a tuple."
        )
    for number, (x, part) in enumerate(zip(step.args, parts, strict=False), 1):
        if part is None or number not in floats:
            continue
        if not isinstance(part, Array):
            raise TypeError(f"{source} returned a {type(part).__name__}, not a gpulib array.")
        if part.shape != x.shape and not _was_broadcast(x.shape, part.shape, grad.shape):
            raise ValueError(
                f"{source} returned the shape {part.shape} for argument {number}, "
                f"whose shape is {x.shape}."
            )
    return parts


def _was_broadcast(shape: tuple[int, ...], to: tuple[int, ...], result: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return to == result and len(shape) <= len(to) and all(n in (1, m) for n, m in pairs)


def _fit(grad: Array, x: Array) -> Array:
    """`grad`, summed over the axes along which `x` was broadcast, in the type of `x`."""
    if grad.shape != x.shape:
        padded = (1,) * (grad.ndim - x.ndim) + x.shape
        repeated = [axis for axis, length in enumerate(grad.shape) if length != padded[axis]]
        grad = (grad.sum(repeated) if repeated else grad).reshape(x.shape)
    return grad if grad.dtype == x.dtype else grad.astype(x.dtype)
