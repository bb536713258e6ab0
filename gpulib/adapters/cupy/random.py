"""`cupy.random`: NumPy's generators, under CuPy's names and signatures. The numbers differ."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpulib.adapters.cupy.arrays import ndarray, new_array
from gpulib.adapters.cupy.forwarding import call
from gpulib.adapters.cupy.surface import entry_of, signature_of
from gpulib.adapters.cupy.ufuncs import as_operand

# cuRAND makes these itself, and only as float32 and float64.
_BY_CURAND = ("rand", "randn", "random_sample", "random", "normal", "standard_normal", "uniform")


class RandomState:
    def __init__(self, seed: Any = None, method: Any = None) -> None:
        self.seed(seed)

    def seed(self, seed: Any = None) -> None:
        self._numpy: Any = np.random.RandomState(None if seed is None else int(seed) % 2**32)


class Generator:
    def __init__(self, bit_generator: Any) -> None:
        self._numpy = np.random.default_rng(bit_generator)


def default_rng(seed: Any = None) -> Generator:
    return seed if isinstance(seed, Generator) else Generator(seed)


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
        return _draw(_states[0]._numpy, name, signature.bind(*args, **kwargs).arguments)

    return draw


for _kind, _numpys in ((RandomState, np.random.RandomState), (Generator, np.random.Generator)):
    for _name, _parameters in entry_of("cupy.random", _kind.__name__)["members"].items():
        if hasattr(_numpys, _name) and not hasattr(_kind, _name):
            setattr(_kind, _name, _method(_name, _parameters))

_states = {0: RandomState()}  # by device

RANDOM: dict[str, Any] = {
    **{
        name: _function(name)
        for name in dir(np.random.RandomState)
        if "signature" in entry_of("cupy.random", name)
    },
    **dict.fromkeys(("XORWOW", "MRG32k3a", "Philox4x3210"), np.random.PCG64),
    "RandomState": RandomState,
    "Generator": Generator,
    "default_rng": default_rng,
    "seed": lambda seed=None: _states[0].seed(seed),
    "get_random_state": lambda: _states[0],
    "set_random_state": lambda rs: _states.update({0: rs}),
}
