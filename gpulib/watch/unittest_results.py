"""Under unittest, a program's fault is that of its first failing test, and not its exit status."""

from collections.abc import Callable
from functools import wraps
from typing import Any


def follow(result_module: Any, on_failure: Callable[[BaseException], None]) -> None:
    """unittest has no plugins, but its runners tell each outcome to a `TestResult`."""
    for name in ("addError", "addFailure", "addSubTest"):
        usual = getattr(result_module.TestResult, name)
        setattr(result_module.TestResult, name, _telling(usual, on_failure))


def _telling(
    usual: Callable[..., None], on_failure: Callable[[BaseException], None]
) -> Callable[..., None]:
    @wraps(usual)
    def add(*args: Any, **keywords: Any) -> None:
        # The last parameter is `err`: a `sys.exc_info()`, or None for a subtest that passed.
        err = keywords.get("err", args[-1])
        if isinstance(err, tuple) and isinstance(err[1], BaseException):
            on_failure(err[1])
        usual(*args, **keywords)

    return add
