"""The record of array operations that `value_and_grad` walks backwards."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

from gpulib.array.dtypes import is_float
from gpulib.runtime.memory import Buffer, Strided

Decorated = TypeVar("Decorated", bound=Callable[..., Any])


class TapeEntry(NamedTuple):
    name: str
    rule: Callable[..., Any] | None  # None for an operation in gpulib's own table
    result: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Tape:
    """The operations so far on float arrays that depend on the differentiated argument."""

    def __init__(self, sources: list[Any]) -> None:
        self.steps: list[TapeEntry] = []
        self.tracked = {id(array): array for array in sources}
        self.needed: set[Buffer] = set()  # what the rules may read

    def record(self, step: TapeEntry) -> Any:
        result = step.result
        if not isinstance(result, Strided):
            raise TypeError(
                f"{step.name}() has a gradient rule, so it must return one gpulib array, "
                f"not {type(result).__name__}."
            )
        if not is_float(result.dtype):
            return result
        # Arrays are told apart by identity, and a function may hand back one that it was given.
        if step.rule or id(result) in self.tracked:
            view = result.buffer, result.shape, result.dtype, result.strides, result.offset
            result = type(result)(*view)
            step = step._replace(result=result)
        self.steps.append(step)
        self.tracked[id(result)] = result
        self.needed.update(x.buffer for x in (result, *step.args) if isinstance(x, Strided))
        return result


current: ContextVar[Tape | None] = ContextVar("tape", default=None)


def using(tape: Tape | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` with `tape` recording, or with nothing recording."""
    token = current.set(tape)
    try:
        return function(*args, **kwargs)
    finally:
        current.reset(token)


def run(
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    rule: Callable[..., Any] | None = None,
) -> Any:
    """Call `function` as one step of the tape, if there is one. Its insides are not recorded."""
    tape = current.get()
    if tape is None or tape.tracked.keys().isdisjoint(map(id, args)):
        return function(*args, **kwargs)
    return tape.record(TapeEntry(name, rule, using(None, function, *args, **kwargs), args, kwargs))


def recorded(function: Decorated) -> Decorated:
    """Make `function` one step of the tape. It must take its arrays by position."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if current.get() is None:
            return function(*args, **kwargs)
        return run(function.__name__, function, args, kwargs)

    return cast(Decorated, call)


def follows(x: Strided | None) -> bool:
    """Whether `x` depends on what is being differentiated."""
    tape = current.get()
    return tape is not None and id(x) in tape.tracked


def check_write(target: Strided, sources: tuple[Any, ...]) -> None:
    """Refuse a write in place that would make a gradient wrong."""
    tape = current.get()
    if tape and (
        target.buffer in tape.needed or any(id(x) in tape.tracked for x in (target, *sources))
    ):
        raise ValueError(
            "value_and_grad cannot follow a write in place that involves an array which the "
            "gradient needs. Make a new array: `x = x + y`, gpulib.where or gpulib.concatenate. "
            "To update a layer's state, take stop_gradient() of it and of the new values."
        )
