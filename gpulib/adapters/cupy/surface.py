"""CuPy's modules, names and signatures, as `tests/conformance/cupy_surface.py` took them from it.

`surface.json` has each module's names, or null where they are not known. A name's entry is one of:

    null                              nothing more is known of it
    {"value": 2}                      a constant
    {"module": "cupy.cuda"}           a module
    {"is": "numpy:float32"}           another name of that object
    {"exception": "RuntimeError"}     an exception class, by its base
    {"members": {...}}                a class: each method's signature, and null for an attribute
    {"ufunc": "cupy_add", ...}        see `ufuncs.py`
    {"signature": "a, axis=None", "home": "cupy._math.sumprod:sum", "operands": {...}}
                                      see `functions.py`
"""

import inspect
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from gpulib.adapters import refusals

Entry = dict[str, Any]

MODULES: dict[str, dict[str, Any] | None] = json.loads(
    Path(__file__).with_name("surface.json").read_bytes()
)


def entry_of(module: str, name: str) -> Entry:
    return (MODULES.get(module) or {}).get(name) or {}


@cache
def signature_of(parameters: str) -> inspect.Signature:
    return inspect.signature(eval(f"lambda {parameters}: None", {}))


class NeedsGpu(BaseException):
    """CuPy's own Python has reached a kernel or a library. No `except Exception` may catch this."""


class _Running(threading.local):
    function: str | None = None  # the outermost function whose Python is CuPy's own
    uploaded: list[Any] = []  # what the innermost such function has copied to the device


running = _Running()


@contextmanager
def until_it_needs_a_gpu(function: str) -> Iterator[list[Any]]:
    """Run CuPy's own Python for `function`, and leave it at its first kernel or library.

    Gives the host's values that it has copied to the device by then.
    """
    outer, before = running.function, running.uploaded
    running.function, running.uploaded = outer or function, []
    try:
        yield running.uploaded
    except NeedsGpu:
        pass
    finally:
        running.function, running.uploaded = outer, before


def leave_cupys_python() -> None:
    """If it is CuPy's own Python that has come this far, stop it, and let NumPy take over."""
    if running.function:
        raise NeedsGpu


def refuse(what: str) -> NoReturn:
    """Refuse what the user asked for."""
    leave_cupys_python()
    refusals.refuse(what)


class _Missing(refusals.Unserved):
    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(cls.__name__)

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return missing(f"{cls.__name__}.{name}")


def missing(name: str, **served: Any) -> Any:
    """A placeholder for what CuPy has. A call of it, or of a member not `served`, is refused."""
    return _Missing(name, (), served)


class _MissingAttribute:
    """Unlike a property, this gives way to an attribute that the instance has."""

    def __init__(self, placeholder: Any) -> None:
        self._placeholder = placeholder

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self._placeholder()


def complete(kind: type, module: str) -> None:
    """Give one of the stand-in's classes the rest of CuPy's members, each refused by name."""
    for name, signature in entry_of(module, kind.__name__)["members"].items():
        if not hasattr(kind, name):
            placeholder = missing(f"{module}.{kind.__name__}.{name}")
            setattr(
                kind, name, _MissingAttribute(placeholder) if signature is None else placeholder
            )
