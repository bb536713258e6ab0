"""Refusing, by name, what the adapters do not serve.

Each refusal is recorded as well as raised. A program's own `except Exception` may catch it and
fall back to something else, and the run must not count as checked after that.
"""

from collections.abc import Callable
from typing import Any, NoReturn

from gpulib.faults import EmulatorRefusal
from gpulib.runtime.lines import locate, user_site

recorded: list[str] = []
listeners: list[Callable[[], None]] = []  # each is called once a refusal is in `recorded`


def refuse(what: str, cure: str = "Run this on a GPU.") -> NoReturn:
    """Refuse a feature, named as the user's code spells it."""
    message = f"{what} is not served by the emulator. {cure}"
    line = locate(user_site())
    recorded.append(f"{line}: {message}" if line else message)
    for listener in listeners:
        listener()
    raise EmulatorRefusal(message)


class Unserved(type):
    """The type of a placeholder. Code may import one, name it, or test `isinstance` against it.

    Only a call is refused, so a library that mentions cuBLAS in one function still imports.
    """

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(cls.__name__)

    def __getattr__(cls, name: str) -> "Unserved":
        if name.startswith("_"):
            raise AttributeError(name)
        return unserved(f"{cls.__name__}.{name}")

    def __getitem__(cls, configuration: Any) -> "Unserved":
        return cls  # a kernel's `[grid, block]`, which a call follows


def unserved(name: str) -> Any:
    return Unserved(name, (), {})


def unserved_method(name: str) -> Any:
    def method(*args: Any, **kwargs: Any) -> NoReturn:
        refuse(name)

    return method


def unserved_decorator(name: str) -> Any:
    """A decorator, with or without arguments, that refuses only when its function is used."""

    def decorator(*args: Any, **kwargs: Any) -> Any:
        if args and callable(args[0]):
            return unserved(name)
        return decorator

    return decorator
