"""`cupy.random`: NumPy's generators, under CuPy's names and signatures. The numbers differ."""

import os
from collections.abc import Callable
from importlib import import_module
from operator import index
from typing import Any

import numpy as np

from gpulib.adapters.cupy.arrays import ndarray, new_array
from gpulib.adapters.cupy.forwarding import call
from gpulib.adapters.cupy.surface import entry_of, signature_of
from gpulib.adapters.cupy.ufuncs import as_operand

# cuRAND makes these itself, and only as float32 and float64.
_BY_CURAND = ("rand", "randn", "random_sample", "random", "normal", "standard_normal", "uniform")


def _whole(seed: Any) -> int:
    return index(seed.item() if hasattr(seed, "item") else seed)


class RandomState:
    def __init__(self, seed: Any = None, method: Any = None) -> None:
        self.seed(seed)

    def seed(self, seed: Any = None) -> None:
        self._numpy: Any = np.random.RandomState(None if seed is None else _whole(seed) % 2**32)


class Generator:
    _numpy = property(lambda self: np.random.Generator(self.bit_generator))

    def __init__(self, bit_generator: Any) -> None:
        self.bit_generator = bit_generator


def default_rng(seed: Any = None) -> Generator:
    if isinstance(seed, Generator):
        return seed
    return Generator(np.random.default_rng(seed).bit_generator)


def _check(name: str, arguments: dict[str, Any], dtype: Any) -> None:
    if name in _BY_CURAND and dtype is not None and np.dtype(dtype).char not in "fd":
        raise TypeError("cupy.random only supports float32 and float64")
    if name in ("shuffle", "permutation", "normal"):
        for key in arguments.keys() - {"size"}:
            as_operand(arguments[key], name)
    if name == "choice" and arguments.get("size") is None:
        raise NotImplementedError("CuPy's choice() needs a size.")
    if name == "choice" and arguments.get("p") is not None and not arguments.get("replace", True):
        raise NotImplementedError("CuPy's choice() does not take `p` with replace=False.")


def _draw(generator: Any, name: str, arguments: dict[str, Any]) -> Any:
    """Each of CuPy's distributions takes a dtype, which few of NumPy's do."""
    arguments |= arguments.pop("kwarg", {})
    dtype = arguments.pop("dtype", None)
    arguments.pop("method", None)
    _check(name, arguments, dtype)
    args = arguments.pop("size", ()) if name in ("rand", "randn") else ()
    if name in ("shuffle", "permutation"):
        args = (arguments.pop("a"),)
    if dtype is not None and (name in ("randint", "integers") or "out" in arguments):
        arguments["dtype"] = dtype
    drawn = call(getattr(generator, name), name, args, arguments)
    if isinstance(drawn, int | float):
        drawn = new_array(np.array(drawn))
    is_cast = dtype is not None and isinstance(drawn, ndarray)
    return drawn.astype(dtype, copy=False) if is_cast else drawn


def _method(name: str, parameters: str) -> Callable[..., Any]:
    def draw(*args: Any, **kwargs: Any) -> Any:
        arguments = signature_of(parameters).bind(*args, **kwargs).arguments
        return _draw(arguments.pop("self")._numpy, name, arguments)

    return draw


def _function(name: str) -> Callable[..., Any]:
    def draw(*args: Any, **kwargs: Any) -> Any:
        signature = signature_of(entry_of("cupy.random", name)["signature"])
        return _draw(get_random_state()._numpy, name, signature.bind(*args, **kwargs).arguments)

    return draw


for _kind, _numpys in ((RandomState, np.random.RandomState), (Generator, np.random.Generator)):
    for _name, _parameters in entry_of("cupy.random", _kind.__name__)["members"].items():
        if hasattr(_numpys, _name) and not hasattr(_kind, _name):
            setattr(_kind, _name, _method(_name, _parameters))


def _keeper() -> Any:
    """The module that has each device's state, which `cupy.testing.fix_random` puts back."""
    return import_module("cupy.random._generator")


def get_random_state() -> RandomState:
    states = _keeper()._random_states
    if 0 not in states:
        seed = os.environ.get("CUPY_SEED")
        states[0] = RandomState(int(seed) if seed else None)
    return states[0]


STATES: dict[str, Any] = {
    "RandomState": RandomState,
    "seed": lambda seed=None: get_random_state().seed(seed),
    "get_random_state": get_random_state,
    "set_random_state": lambda rs: _keeper()._random_states.update({0: rs}),
    "reset_states": lambda: setattr(_keeper(), "_random_states", {}),
}
RANDOM: dict[str, Any] = {
    **{
        name: _function(name)
        for name in dir(np.random.RandomState)
        if "signature" in entry_of("cupy.random", name)
    },
    **dict.fromkeys(("XORWOW", "MRG32k3a", "Philox4x3210"), np.random.PCG64),
    "Generator": Generator,
    "default_rng": default_rng,
    **STATES,
}
