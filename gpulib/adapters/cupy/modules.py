"""The stand-in's modules, and where each of their names comes from.

A name is looked for in this order: in the module's own table; among its submodules; in the NumPy
or SciPy module that it mirrors. In a module that mirrors none, any other name is a placeholder,
which is refused when it is called.
"""

from functools import cache
from importlib import import_module, metadata
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec as find_installed
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import numpy.typing

from gpulib.adapters import gpu
from gpulib.adapters.cupy import cuda, functions, testing
from gpulib.adapters.cupy.arrays import from_dlpack, ndarray
from gpulib.adapters.cupy.elementwise import ElementwiseKernel
from gpulib.adapters.cupy.forwarding import ForwardedFunction, Indexed, forwarded, ufunc, words
from gpulib.adapters.cupy.raw import RawKernel, RawModule
from gpulib.adapters.cupy.reduction import ReductionKernel
from gpulib.adapters.refusals import refuse, unserved, unserved_decorator

MODELLED_VERSION = "14.2.0"

MIRRORS = {
    "cupy": "numpy",
    **{f"cupy.{name}": f"numpy.{name}" for name in ("fft", "linalg", "exceptions")},
    "cupy.lib.stride_tricks": "numpy.lib.stride_tricks",
    **{
        f"cupyx.scipy.{name}": f"scipy.{name}"
        for name in words("""
            fft fftpack interpolate linalg ndimage signal signal.windows spatial.distance special
            stats
        """)
    },
}

_KERNELS = {
    "ndarray": ndarray,
    "RawKernel": RawKernel,
    "RawModule": RawModule,
    "ElementwiseKernel": ElementwiseKernel,
    "ReductionKernel": ReductionKernel,
}
_CUPY = {
    **_KERNELS,
    "ufunc": ufunc,
    "array": functions.array,
    "asarray": functions.asarray,
    "asanyarray": functions.asarray,
    "asnumpy": functions.asnumpy,
    "empty": functions.empty,
    "empty_like": functions.empty_like,
    "from_dlpack": from_dlpack,
    "fromDlpack": from_dlpack,
    "vectorize": unserved_decorator("cupy.vectorize"),
    "get_array_module": functions.get_array_module,
    "memoize": functions.memoize,
    "clear_memo": gpu.ignore,
    "fuse": functions.fuse,
    "is_available": lambda: True,
    "show_config": lambda: print(f"CuPy is served by the {gpu.NAME}."),
    "get_default_memory_pool": lambda: cuda.DEFAULT_POOL,
    "get_default_pinned_memory_pool": lambda: cuda.DEFAULT_PINNED_POOL,
    "broadcast": ForwardedFunction(np.broadcast, "broadcast"),
    **{name: Indexed(getattr(np, name), name) for name in ("r_", "c_", "mgrid", "ogrid")},
    "_default_memory_pool": cuda.DEFAULT_POOL,
    "_default_pinned_memory_pool": cuda.DEFAULT_PINNED_POOL,
    # NumPy 2 has dropped these, and CuPy has kept them.
    "float_": np.float64,
    "singlecomplex": np.complex64,
    **dict.fromkeys(("complex_", "cfloat"), np.complex128),
    **dict.fromkeys(("Inf", "Infinity", "infty", "PINF"), np.inf),
    **dict.fromkeys(("NaN", "NAN"), np.nan),
    "NINF": -np.inf,
    "AxisError": np.exceptions.AxisError,
    "ComplexWarning": np.exceptions.ComplexWarning,
    "alltrue": ForwardedFunction(np.all, "all"),
    "sometrue": ForwardedFunction(np.any, "any"),
    "product": ForwardedFunction(np.prod, "prod"),
    "round_": ForwardedFunction(np.round, "round"),
    "trapz": ForwardedFunction(np.trapezoid, "trapz"),
    "in1d": ForwardedFunction(
        lambda x, *args, **kwargs: np.isin(x.ravel(), *args, **kwargs), "isin"
    ),
}
# NumPy's transforms need no plans, so there are none to cache.
_PLAN_CACHE = SimpleNamespace(**dict.fromkeys(("clear", "set_size", "set_memsize"), gpu.ignore))
_GLOBAL_RANDOM = functions.RandomState()
_DISTRIBUTIONS = [name for name in dir(np.random.RandomState) if not name.startswith("_")]
_RANDOM = {
    **{name: getattr(_GLOBAL_RANDOM, name) for name in _DISTRIBUTIONS},
    **dict.fromkeys(("ranf", "sample"), _GLOBAL_RANDOM.random_sample),
    **dict.fromkeys(("default_rng", "Generator"), functions.Generator),
    **dict.fromkeys(("XORWOW", "MRG32k3a", "Philox4x3210"), np.random.PCG64),
    "RandomState": functions.RandomState,
    "get_random_state": lambda: _GLOBAL_RANDOM,
}
_CUPYX = {
    "scatter_add": ForwardedFunction(np.add.at, "scatter_add"),
    "scatter_max": ForwardedFunction(np.maximum.at, "scatter_max"),
    "scatter_min": ForwardedFunction(np.minimum.at, "scatter_min"),
    "rsqrt": ForwardedFunction(lambda x: 1 / np.sqrt(x), "rsqrt"),
    **dict.fromkeys(("empty_pinned", "zeros_pinned"), np.zeros),
    **dict.fromkeys(("empty_like_pinned", "zeros_like_pinned"), np.zeros_like),
    "errstate": functions.Inert,
}

TABLES: dict[str, dict[str, Any]] = {
    "cupy": _CUPY,
    **dict.fromkeys(("cupy._core", "cupy._core.core", "cupy._core.raw"), _KERNELS),
    "cupy._util": {"memoize": functions.memoize},
    "cupy.fft.config": {
        "get_plan_cache": lambda: _PLAN_CACHE,
        **dict.fromkeys(("clear_plan_cache", "set_plan_cache_size"), gpu.ignore),
    },
    "cupy.lib": {},
    "cupy.typing": {name: getattr(numpy.typing, name) for name in numpy.typing.__all__},
    "cupy.random": _RANDOM,
    "cupy.testing": testing.TESTING,
    "cupy.cuda": cuda.CUDA,
    "cupy.cuda.compiler": cuda.COMPILER,
    "cupy.cuda.device": cuda.DEVICE,
    "cupy.cuda.memory": cuda.MEMORY,
    "cupy.cuda.nvtx": cuda.NVTX,
    "cupy.cuda.pinned_memory": cuda.PINNED_MEMORY,
    "cupy.cuda.profiler": cuda.PROFILER,
    "cupy.cuda.stream": cuda.STREAM,
    **dict.fromkeys(("cupy.cuda.runtime", "cupy_backends.cuda.api.runtime"), cuda.RUNTIME),
    **dict.fromkeys(("cupy.cuda.driver", "cupy_backends.cuda.api.driver"), cuda.DRIVER),
    **dict.fromkeys(("cupy.cuda.nvrtc", "cupy_backends.cuda.libs.nvrtc"), cuda.NVRTC),
    "cupy.cublas": {},
    "cupyx": _CUPYX,
    "cupyx.jit": {"rawkernel": unserved_decorator("cupyx.jit.rawkernel")},
    "cupyx.scipy": {"get_array_module": functions.get_scipy_module},
    **dict.fromkeys(("cupyx.scipy.fft", "cupyx.scipy.fftpack"), {"get_fft_plan": functions.Inert}),
    "cupyx.scipy.sparse": dict.fromkeys(("issparse", "isspmatrix"), lambda value: False),
    "cupyx.profiler": {
        "benchmark": functions.benchmark,
        "profile": functions.Inert,
        "time_range": functions.Inert,
    },
}

_MODULES = [*TABLES, *MIRRORS]


@cache
def _version() -> str:
    """The installed CuPy's version, whose headers are the ones in use, or else the modelled one."""
    for distribution in ("cupy-cuda13x", "cupy-cuda12x", "cupy"):
        try:
            return metadata.version(distribution)
        except metadata.PackageNotFoundError:
            continue
    return MODELLED_VERSION


def _mirrored(name: str) -> ModuleType | None:
    mirror = MIRRORS.get(name)
    if mirror is None or find_installed(mirror.partition(".")[0]) is None:
        return None
    return import_module(mirror)


def _look_up(module: ModuleType, name: str) -> Any:
    full_name = f"{module.__name__}.{name}"
    if any(other == full_name or other.startswith(full_name + ".") for other in _MODULES):
        return import_module(full_name)
    if name == "__version__":
        return _version()
    if full_name == "cupy.__file__":  # programs look beside it for CuPy's headers
        installed = PathFinder.find_spec("cupy")
        return installed.origin if installed else __file__
    mirror = _mirrored(module.__name__)
    if name == "__all__" and mirror:
        return [*TABLES.get(module.__name__, ()), *filter(_is_public, mirror.__all__)]
    if not _is_public(name) or (mirror and not hasattr(mirror, name)):
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    if mirror is None and module.__name__ in MIRRORS:
        value = unserved(f"{full_name}, unless SciPy is installed,")
    elif mirror is None or not _can_forward(getattr(mirror, name)):
        value = unserved(full_name)
    else:
        value = forwarded(getattr(mirror, name), name)
    setattr(module, name, value)
    return value


def _can_forward(value: Any) -> bool:
    """The objects of a SciPy class, such as an interpolator, would not take device arrays."""
    if isinstance(value, type) and value.__module__.startswith("scipy."):
        return issubclass(value, Exception)
    return not isinstance(value, ModuleType)


def _is_public(name: str) -> bool:
    return not name.startswith(("_", "pytest"))


class _UnservedModule(ModuleType):
    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        """For a name that is missing, `from cupy import name` gives a module of that name."""
        refuse(self.__name__)

    def __reduce__(self) -> Any:
        return import_module, (self.__name__,)


class _Loader(Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return None if spec.name in _MODULES else _UnservedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(
            TABLES.get(module.__name__, {}),
            __emulated__=True,
            __getattr__=lambda name: _look_up(module, name),
        )


def find_spec(name: str) -> ModuleSpec:
    """Any submodule can be imported, so that only the use of what is not served is refused."""
    return ModuleSpec(name, _Loader(), origin="gpulib.adapters", is_package=True)
