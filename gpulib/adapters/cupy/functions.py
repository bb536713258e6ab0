"""CuPy's functions and its arrays' methods, apart from the ufuncs.

Where CuPy is installed, a function's own Python runs first, at its `home`. Many need no more than
other functions, and the rest at least check their arguments. Once that Python reaches a kernel or
one of CUDA's libraries, the call starts over with NumPy's function, held to CuPy's `signature` and
to its `operands`: what CuPy did on a GPU with a host array, a list or a number for each parameter.
"""

import builtins
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from inspect import Signature
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from gpulib.adapters.cupy.arrays import ndarray
from gpulib.adapters.cupy.forwarding import DeviceFunction, call, leaves
from gpulib.adapters.cupy.raw import RawKernel
from gpulib.adapters.cupy.reduction import ReductionKernel
from gpulib.adapters.cupy.routines import ROUTINES
from gpulib.adapters.cupy.rules import KEEP_ORDER
from gpulib.adapters.cupy.surface import Entry, refuse, signature_of, until_it_needs_a_gpu

_USERS_CODE = FunctionType, RawKernel, ReductionKernel
_ADVICE = {
    "host": "a host array. Copy it to the device with cupy.asarray()",
    "list": "a list. Make it an array with cupy.asarray()",
    "number": "a number. Make it an array with cupy.asarray()",
}


class Function(DeviceFunction):
    def __init__(self, path: str, entry: Entry, by_numpy: Callable[..., Any] | None) -> None:
        self._path, self._entry, self._by_numpy = path, entry, by_numpy
        self.__module__, _, self.__name__ = path.rpartition(".")
        self.__doc__ = getattr(by_numpy, "__doc__", None)

    @property
    def __signature__(self) -> Signature:
        return signature_of(self._entry.get("signature") or "*args, **kwargs")

    @cached_property
    def _own(self) -> Callable[..., Any] | None:
        if "home" not in self._entry:
            return None
        module, name = self._entry["home"].split(":")
        try:
            return getattr(import_module(module), name)
        except (ImportError, AttributeError):  # another release of CuPy keeps it elsewhere
            return None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        uploaded: list[Any] = []
        if "home" in self._entry:
            # Starting over would call a function of the user's again, and NumPy takes no kernel.
            given = (*args, *kwargs.values())
            if any(isinstance(arg, _USERS_CODE) for arg in given) and self._own:
                return self._own(*args, **kwargs)
            with until_it_needs_a_gpu(self.__name__) as uploaded:
                if self._own:
                    return self._own(*args, **kwargs)
        if self._by_numpy is None:
            refuse(self._path)
        arguments = self._bind(args, kwargs)
        stays_on_host = self._check_operands(arguments, uploaded)
        args, kwargs = self._for_numpy(arguments)
        if self._by_numpy in ROUTINES.values():
            return self._by_numpy(*args, **kwargs)
        if stays_on_host and not any(isinstance(each, ndarray) for each in leaves(args)):
            return self._by_numpy(*args, **kwargs)
        name = self.__name__
        return call(self._by_numpy, name, args, kwargs, keep_order=name in KEEP_ORDER)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            return self.__signature__.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self.__name__}() {error}") from None

    def _for_numpy(self, arguments: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """NumPy has other names for what is required, and another order for what is optional."""
        parameters, args = self.__signature__.parameters, []
        kwargs: dict[str, Any] = {}
        for name, value in arguments.items():
            parameter = parameters[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                args += value
            elif parameter.kind is parameter.VAR_KEYWORD:
                kwargs |= value
            elif parameter.default is parameter.empty:
                args.append(value)
            elif value is not parameter.default and name != "plan":  # NumPy's FFTs need no plan
                kwargs[name] = value
        return tuple(args), kwargs

    def _check_operands(self, arguments: dict[str, Any], uploaded: list[Any]) -> bool:
        """Raise what CuPy would. Says whether CuPy would leave this call's result on the host."""
        stays_on_host = False
        rules = {"out": {"host": "TypeError"}} | self._entry.get("operands", {})
        for parameter, outcomes in rules.items():
            value = arguments.get(parameter.lstrip("*"))
            is_several = parameter.startswith("*") and isinstance(value, tuple | list)
            for operand in value if is_several else [value]:  # type: ignore[union-attr]
                kind = "device" if any(operand is each for each in uploaded) else _kind_of(operand)
                if outcomes.get(kind) == "host":
                    stays_on_host = True
                elif outcomes.get(kind) == "ValueError" and getattr(operand, "size", 0) == 1:
                    continue  # CuPy objects to the shape, and takes one element as a number
                elif kind in outcomes:
                    error = getattr(builtins, outcomes[kind], np.linalg.LinAlgError)
                    raise error(
                        f"Unsupported type {type(operand)}: `{parameter.lstrip('*')}` of "
                        f"{self.__name__}() got {_ADVICE[kind]}."
                    )
        return stays_on_host

    def __repr__(self) -> str:
        return f"<function {self._path}>"

    def __reduce__(self) -> str:
        return self.__name__


class Method(Function):
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


def _kind_of(operand: Any) -> str:
    if isinstance(operand, np.ndarray):
        return "host"
    if isinstance(operand, tuple | list):
        return "list"
    return "number" if isinstance(operand, int | float | complex) else "device"
