"""`cupy.random`: NumPy's generators, under CuPy's names and signatures. The numbers differ.

Where CuPy is installed, the module's functions are its own, and its own `RandomState` checks the
arguments of each method here.
"""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from gpulib.adapters.cupy.arrays import as_shape, ndarray, new_array
from gpulib.adapters.cupy.forwarding import call
from gpulib.adapters.cupy.surface import NeedsGpu, entry_of, signature_of, until_it_needs_a_gpu
from gpulib.adapters.cupy.ufuncs import as_operand

# cuRAND makes these itself.
_BY_CURAND = ("rand", "randn", "random_sample", "random", "normal", "standard_normal", "lognormal")


class RandomState:
    def __init__(self, seed: Any = None, method: Any = None) -> None:
        self.seed(seed)

    def seed(self, seed: Any = None) -> None:
        _check("seed", seed)
        words = None if seed is None else np.array([seed], np.uint64).ravel().astype(np.uint32)
        self._numpy: Any = np.random.RandomState(words)


class Generator:
    _numpy = property(lambda self: np.random.Generator(self.bit_generator))

    def __init__(self, bit_generator: Any) -> None:
        self.bit_generator = bit_generator


def default_rng(seed: Any = None) -> Generator:
    if isinstance(seed, Generator):
        return seed
    return Generator(np.random.default_rng(seed).bit_generator)


def make_checker(module: ModuleType) -> None:
    """Replace CuPy's own `RandomState`, and keep one whose methods stop where they need a state."""

    def stop(self: Any, name: str) -> NoReturn:
        raise NeedsGpu

    checker: Any = object.__new__(type("Checker", (module.RandomState,), {"__getattr__": stop}))
    vars(module).update(RandomState=RandomState, _checker=checker)


def _check(name: str, /, *args: Any, **kwargs: Any) -> None:
    with until_it_needs_a_gpu(name):
        if method := getattr(vars(_keeper()).get("_checker"), name, None):
            method(*args, **kwargs)


def _check_as_compiled_code(name: str, arguments: dict[str, Any]) -> None:
    """What `Generator` and cuRAND demand, which have no Python that could check it."""
    if name != "integers" and np.dtype(arguments.get("dtype")).char not in "fd":
        raise TypeError("cupy.random only supports float32 and float64")
    for key in arguments.keys() - {"size", "low", "high", "dtype", "method", "out"}:
        as_operand(arguments[key], name)


def _dirichlet(generator: Any, alpha: Any, size: Any = None) -> np.ndarray:
    """NumPy's takes only a vector for `alpha`."""
    drawn = generator.standard_gamma(alpha, as_shape(size or ()) + np.shape(alpha))
    return drawn / np.sum(drawn, axis=-1, keepdims=True)


def _hypergeometric(generator: Any, size: Any = None, **counts: Any) -> np.ndarray:
    """CuPy takes floats, and a sample that is larger than the whole."""
    good, bad, sample = (np.asarray(counts[name], int) for name in ("ngood", "nbad", "nsample"))
    return generator.hypergeometric(good, bad, np.minimum(sample, good + bad), size)


_WIDER_THAN_NUMPYS: dict[str, Callable[..., Any]] = {
    "dirichlet": _dirichlet,
    "hypergeometric": _hypergeometric,
}


def _draw(generator: Any, name: str, arguments: dict[str, Any]) -> Any:
    """Each of CuPy's distributions takes a dtype, which few of NumPy's do."""
    arguments |= arguments.pop("kwarg", {})
    args = arguments.pop("size", ()) if name in ("rand", "randn") else ()
    if name in ("shuffle", "permutation"):
        args = (as_operand(arguments.pop("a"), name),)
    if isinstance(generator, RandomState):
        _check(name, *args, **arguments)
    if isinstance(generator, Generator) or name in _BY_CURAND:
        _check_as_compiled_code(name, arguments)
    if name == "choice" and arguments.get("size") is None:  # also where CuPy is not installed
        raise NotImplementedError("CuPy's choice() needs a size.")
    dtype = arguments.pop("dtype", None)
    arguments.pop("method", None)
    if dtype is not None and (name in ("randint", "integers") or "out" in arguments):
        arguments["dtype"] = dtype
    function = _WIDER_THAN_NUMPYS.get(name) or getattr(type(generator._numpy), name)
    drawn = call(partial(function, generator._numpy), name, args, arguments)
    if isinstance(drawn, int | float):
        drawn = new_array(np.array(drawn))
    is_cast = dtype is not None and isinstance(drawn, ndarray)
    return drawn.astype(dtype, copy=False) if is_cast else drawn


def _method(name: str, parameters: str) -> Callable[..., Any]:
    def draw(*args: Any, **kwargs: Any) -> Any:
        arguments = signature_of(parameters).bind(*args, **kwargs).arguments
        return _draw(arguments.pop("self"), name, arguments)

    return draw


def _function(name: str) -> Callable[..., Any]:
    def draw(*args: Any, **kwargs: Any) -> Any:
        signature = signature_of(entry_of("cupy.random", name)["signature"])
        return _draw(get_random_state(), name, signature.bind(*args, **kwargs).arguments)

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
