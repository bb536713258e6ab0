"""The stand-in's modules, and where each of their names comes from.

It has the modules and the names of `surface.py`, and no others. A name is served by the first of
these that has it: its module's table here; its entry, if that is a constant or an exception; CuPy's
own Python, or the NumPy or SciPy module that it mirrors. Any other name is a placeholder, which is
refused when it is called.
"""

import builtins
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module, metadata
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec as find_installed
from importlib.util import spec_from_file_location
from math import prod
from pathlib import Path
from types import ModuleType
from typing import Any

from numpy import broadcast_shapes, dtype
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gpulib.adapters import gpu, imports
from gpulib.adapters.cupy import (
    arrays,
    creation,
    errors,
    fft_plans,
    numerics,
    pointers,
    pools,
    routines,
    rules,
    runtime,
    streams,
    ufuncs,
)
from gpulib.adapters.cupy.compiling import C_TYPES
from gpulib.adapters.cupy.elementwise import ElementwiseKernel
from gpulib.adapters.cupy.forwarding import words
from gpulib.adapters.cupy.functions import Function
from gpulib.adapters.cupy.members import flatiter
from gpulib.adapters.cupy.random import RANDOM, STATES, make_checker
from gpulib.adapters.cupy.raw import RawKernel, RawModule
from gpulib.adapters.cupy.reduction import ReductionKernel
from gpulib.adapters.cupy.surface import (
    MODULES,
    Entry,
    complete,
    entry_of,
    missing,
    refuse,
    running,
)
from gpulib.adapters.refusals import unserved_decorator
from gpulib.faults import CompileError, EmulatorRefusal
from gpulib.runtime.compiler import nvrtc_version
from gpulib.runtime.compilers.headers import include_folders
from gpulib.runtime.compilers.nvcc import find_nvcc

MIRRORS = {
    "cupy": "numpy",
    **{f"cupy.{name}": f"numpy.{name}" for name in words("fft linalg lib.stride_tricks typing")},
    "cupy.testing": "numpy.testing",  # its assertions, where CuPy is not installed
    **{
        f"cupyx.scipy.{name}": f"scipy.{name}"
        for name in words("""
            fft fftpack interpolate linalg ndimage signal signal.windows spatial.distance special
            stats
        """)
    },
}
# Where CuPy is installed, these modules are its own, and so are the private ones of these packages.
OWN_PACKAGES = ("cupy.", *(f"{name}." for name in MIRRORS if name.startswith("cupyx.scipy")))
OWN_MODULES = tuple(
    f"cupy.{name}" for name in words("testing typing exceptions polynomial lib.stride_tricks")
)
# So are these names, each from that module.
OWN_NAMES = {
    **dict.fromkeys(("cupy.mgrid", "cupy.ogrid"), "cupy._creation.ranges"),
    "cupy.who": "cupy._misc.who",
    "cupy.fft.config": "cupy.fft._config",
    "cupyx.scipy.fft.get_fft_plan": "cupyx.scipy.fftpack._fft",
    **{
        f"cupy.random.{name}": home.partition(":")[0]
        for name in RANDOM
        if (home := entry_of("cupy.random", name).get("home"))
    },
}


def _library_kernel(name: str, *args: Any, **kwargs: Any) -> Any:
    """CuPy's own Python makes its ufuncs and reductions as it is imported."""
    public = name.removeprefix("cupy_")
    is_served = entry_of("cupy", public).get("ufunc") == name
    return ufuncs.named(public) if is_served else missing(f"the kernel {name}")


def _normalized_axes(axes: Any, ndim: int, sort_axes: bool = True) -> tuple[int, ...]:
    normalized = normalize_axis_tuple(range(ndim) if axes is None else axes, ndim)
    return tuple(sorted(normalized)) if sort_axes else normalized


def _type_name(kind: Any, declarations: Any = None) -> str:
    name = C_TYPES.get(dtype(kind).name) or refuse(f"a C++ name for the dtype {kind}")
    return name.replace("complex", "thrust::complex")


def _nvcc_path() -> str | None:
    try:
        return find_nvcc()
    except CompileError:
        return None


_PLANS = {
    "get_plan_cache": fft_plans.PlanCache,
    **dict.fromkeys(
        ("clear_plan_cache", "set_plan_cache_size", "set_plan_cache_max_memsize"), gpu.ignore
    ),
}


def _by_name(*values: Any) -> dict[str, Any]:
    return {value.__name__: value for value in values}


TABLES: dict[str, dict[str, Any]] = {
    "cupy": {
        **_by_name(arrays.ndarray, arrays.from_dlpack, flatiter, ufuncs.ufunc),
        **_by_name(RawKernel, RawModule, ElementwiseKernel, ReductionKernel),
        **_by_name(creation.array, creation.asarray, creation.asnumpy, creation.load),
        **_by_name(creation.ascontiguousarray, creation.asfortranarray),
        **_by_name(creation.empty, creation.empty_like, creation.zeros),
        "get_array_module": routines.get_array_module,
        **_by_name(routines.memoize, routines.fuse, routines.broadcast),
        **{name: routines.Indexed(name) for name in ("r_", "c_", "mgrid", "ogrid")},
        "asanyarray": creation.asarray,
        "fromDlpack": lambda dltensor: arrays.from_dlpack(dltensor),
        "vectorize": unserved_decorator("cupy.vectorize"),
        "clear_memo": lambda: None,
        "is_available": lambda: True,
        "show_config": lambda *, _full=False: print(f"CuPy is served by the {gpu.NAME}."),
        "get_default_memory_pool": lambda: pools.DEFAULT_POOL,
        "get_default_pinned_memory_pool": lambda: pools.DEFAULT_PINNED_POOL,
        "_default_memory_pool": pools.DEFAULT_POOL,
        "_default_pinned_memory_pool": pools.DEFAULT_PINNED_POOL,
    },
    "cupy.fft": {"config": missing("cupy.fft.config", **_PLANS)},
    "cupy.fft._cache": _PLANS | _by_name(fft_plans.PlanCache),
    "cupy.fft._callback": {"get_current_callback_manager": gpu.ignore},
    "cupy.random": RANDOM,
    "cupy.random._generator": STATES | {"_random_states": {}},
    "cupy.cuda": {
        **_by_name(streams.Device, streams.Event, streams.Stream, streams.ExternalStream),
        **_by_name(streams.get_current_stream, streams.get_elapsed_time),
        **_by_name(pointers.BaseMemory, pointers.Memory, pointers.ManagedMemory),
        **_by_name(pointers.UnownedMemory, pointers.MemoryPointer, pointers.PinnedMemoryPointer),
        **_by_name(pointers.malloc_managed, pointers.alloc_pinned_memory),
        **_by_name(pools.MemoryPool, pools.MemoryAsyncPool, pools.PinnedMemoryPool),
        **_by_name(pools.alloc, pools.get_allocator, pools.set_allocator, pools.using_allocator),
        "malloc_async": pointers.malloc,
        "set_pinned_memory_allocator": gpu.ignore,
        "get_device_id": lambda: 0,
        "is_available": lambda: True,
        "get_cuda_path": lambda: str(Path(include_folders()[0]).parent),
        "get_nvcc_path": _nvcc_path,
        "get_local_runtime_version": gpu.cuda_version,
    },
    "cupy.cuda.compiler": _by_name(errors.CompileException),
    "cupy.cuda.cufft": {
        **_by_name(fft_plans.Plan1d, fft_plans.PlanNd),
        "get_current_plan": fft_plans.current.get,
    },
    "cupy.cuda.device": {"get_compute_capability": lambda: streams.Device().compute_capability},
    "cupy.cuda.memory": _by_name(errors.OutOfMemoryError),
    "cupy.cuda.nvtx": dict.fromkeys(words("Mark MarkC RangePush RangePushC RangePop"), gpu.ignore),
    "cupy.cuda.nccl": {"available": False},  # so that a library takes its other path
    "cupy.cuda.profiler": dict.fromkeys(("start", "stop"), gpu.ignore),
    "cupy.cuda.runtime": runtime.RUNTIME,
    "cupy_backends.cuda.api.driver": runtime.DRIVER,
    "cupy_backends.cuda.libs.nvrtc": {"getVersion": nvrtc_version},
    "cupyx": {
        "scatter_add": lambda a, slices, value: ufuncs.named("add").at(a, slices, value),
        "scatter_max": lambda a, slices, value: ufuncs.named("maximum").at(a, slices, value),
        "scatter_min": lambda a, slices, value: ufuncs.named("minimum").at(a, slices, value),
        **dict.fromkeys(("empty_pinned", "zeros_pinned"), creation.zeros_pinned),
        **dict.fromkeys(("empty_like_pinned", "zeros_like_pinned"), creation.zeros_like_pinned),
        "errstate": rules.errstate,
    },
    "cupyx.cusolver": {"check_availability": lambda name: True},
    "cupyx.jit": {"rawkernel": unserved_decorator("cupyx.jit.rawkernel")},
    "cupyx.scipy": {"get_array_module": routines.get_scipy_module},
    "cupyx.scipy.fft": {"get_fft_plan": routines.Inert},
    "cupyx.scipy.sparse": dict.fromkeys(("issparse", "isspmatrix"), lambda value: False),
    "cupyx.profiler": {
        "benchmark": routines.benchmark,
        **dict.fromkeys(("profile", "time_range"), routines.Inert),
    },
    # What CuPy's own Python needs of its compiled core.
    "cupy._core": {
        **dict.fromkeys(("create_ufunc", "create_reduction_func"), _library_kernel),
        "create_comparison": _library_kernel,
        "array": creation.array,
        **dict.fromkeys(("get_routine_accelerators", "get_reduction_accelerators"), list),
    },
    "cupy._core._fusion_thread_local": {"is_fusing": lambda: False},
    "cupy._core.internal": {
        "prod": prod,
        "_broadcast_shapes": lambda shapes: broadcast_shapes(*shapes),
        "_normalize_axis_index": normalize_axis_index,
        "_normalize_axis_indices": _normalized_axes,
    },
    "cupy._core._scalar": {"get_typename": _type_name},
    "cupy._core._memory_range": {"get_bound": routines.byte_bounds},
    "cupy._util": {
        "check_array": routines.check_array,
        "bf16_loop": lambda *args, **kwargs: (),
        "experimental": gpu.ignore,
    },
}


def _described_at(module: str, name: str) -> tuple[str, ...]:
    """Of all the names of one object, the one whose entry describes it."""
    return tuple(entry_of(module, name).get("is", f"{module}:{name}").split(":"))


_SERVED = {
    _described_at(module, name): value
    for module, table in TABLES.items()
    for name, value in table.items()
}


@cache
def _installed() -> tuple[Path, str] | None:
    """The folder and the version of the real CuPy."""
    spec = PathFinder.find_spec("cupy")  # on the disk, whatever stands for it in `sys.modules`
    if spec is None or spec.origin is None:
        return None
    folder = Path(spec.origin).parent
    found = metadata.distributions(path=[str(folder.parent)])
    versions = [each.version for each in found if "cupy" in each._path.name]  # type: ignore[attr-defined]
    return (folder, versions[0]) if versions else None


def _own_file(module: str) -> Path | None:
    """The module's file in the real CuPy, if the stand-in can run that."""
    installed, modelled = _installed(), entry_of("cupy", "__version__")["value"]
    if not (installed and imports.installed()) or installed[1][:3] != modelled[:3]:
        return None
    is_private = module.startswith(OWN_PACKAGES) and "._" in module and module != "cupy._core"
    if not is_private and not module.startswith(OWN_MODULES):
        return None
    path = installed[0].parent.joinpath(*module.split("."))
    files = path / "__init__.py", path.with_suffix(".py")
    return next((file for file in files if file.exists()), None)


def _mirrored(module: str, name: str) -> Any:
    mirror = MIRRORS.get(module)
    if mirror is None or find_installed(mirror.partition(".")[0]) is None:
        return None
    return getattr(import_module(mirror), name, None)


@cache
def look_up(module: str, name: str) -> Any:
    if (described := _described_at(module, name)) != (module, name):
        return look_up(*described)
    entry, path = entry_of(module, name), f"{module}.{name}"
    if module not in MODULES:  # it is NumPy's own
        return getattr(import_module(module), name)
    if path in OWN_NAMES and _own_file(OWN_NAMES[path]):
        return getattr(import_module(OWN_NAMES[path]), name)
    if described in _SERVED:
        return _SERVED[described]
    if "value" in entry:
        return entry["value"]
    if "module" in entry or path in MODULES:
        return import_module(entry.get("module", path))
    if "exception" in entry:
        return type(name, (getattr(builtins, entry["exception"]),), {"__module__": module})
    if "ufunc" in entry and module == "cupy":
        return ufuncs.named(name)
    return _forwarded(module, name, entry)


def _forwarded(module: str, name: str, entry: Entry) -> Any:
    path, twin = f"{module}.{name}", _mirrored(module, name)
    if module == "cupy.typing":
        return twin
    # The objects of a class, such as SciPy's interpolators, would not take device arrays.
    if isinstance(twin, type) or not callable(twin):
        twin = None
    if "ufunc" in entry and (function := twin or numerics.ELEMENTWISE.get(name)):
        return ufuncs.ufunc(name, entry, function)
    if twin and name in rules.FFTS and "fftpack" not in module:
        twin = partial(rules.transform, twin)
    elif twin and module in ("cupy", "cupy.linalg"):
        twin = rules.RULES.get(name, twin)
    elif twin and module in rules.AROUND_SCIPY:
        twin = partial(rules.AROUND_SCIPY[module], twin)
    if module in ("cupy", "cupy.linalg"):
        twin = routines.ROUTINES.get(name, twin)
    if module.startswith("cupyx.scipy") and entry.get("signature"):
        first = entry["signature"].partition(",")[0].partition("=")[0]
        operands = {"matrix": {"host": "ValueError"}, first: {"host": "TypeError"}}
        entry = entry | {"operands": operands}
    home = entry.get("home", "").partition(":")[0]
    is_tried = twin or module in ("cupy", "cupy.linalg")
    if is_tried and home and _own_file(home):
        return Function(path, entry, twin)
    if twin is None:
        return missing(path + _cure(module))
    return Function(path, {key: value for key, value in entry.items() if key != "home"}, twin)


def _cure(module: str) -> str:
    if module.startswith("cupyx.scipy") and module in MIRRORS and not find_installed("scipy"):
        return ", unless SciPy is installed,"
    return ", unless CuPy 14 is installed," if module == "cupy.testing" else ""


def _attribute(module: ModuleType, name: str) -> Any:
    names, installed = MODULES[module.__name__], _installed()
    if name == "__all__":
        return [each for each in dir(module) if not each.startswith("_")]
    if module.__name__ == "cupy" and name == "__file__":  # programs look beside it for headers
        return str(installed[0] / "__init__.py") if installed else __file__
    if module.__name__ == "cupy" and name == "__version__" and installed:
        return installed[1]
    if name.startswith("__") if names is None else name not in names:
        return _submodule(module, name)
    setattr(module, name, look_up(module.__name__, name))
    return vars(module)[name]


def _submodule(module: ModuleType, name: str) -> ModuleType:
    """CuPy's own Python counts on the modules that the real `import cupy` would have loaded."""
    path = f"{module.__name__}.{name}"
    if path not in MODULES or not running.function:
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    return import_module(path)


def _pass_refusals_on(module: ModuleType) -> None:
    """`cupy.testing` would take a refusal for an error that NumPy lacks, and fail the test."""

    def call(*args: Any, own: Any = module._call_func) -> Any:
        result, error = own(*args)
        if isinstance(error, EmulatorRefusal):
            raise error
        return result, error

    vars(module)["_call_func"] = call


# What is done to one of CuPy's own modules, once it is loaded.
_CHANGES: dict[str, Callable[[ModuleType], None]] = {
    "cupy.fft._config": lambda own: setattr(own.config, "_enable_nd_planning", rules.ND_PLANNING),
    "cupy.random._generator": make_checker,
    "cupy.testing._loops": _pass_refusals_on,
}


class _OwnLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_submodule, module)
        super().exec_module(module)
        _CHANGES.get(module.__name__, gpu.ignore)(module)


class _Loader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(
            __emulated__=True,
            __getattr__=partial(_attribute, module),
            __dir__=lambda: list(MODULES[module.__name__] or ()),
        )
        if module.__name__ == "cupy.fft":  # CuPy lets this object be imported as a module
            sys.modules["cupy.fft.config"] = module.config
        if module.__name__ == "cupyx.scipy.fft":  # it is a back end for `scipy.fft.set_backend`
            vars(module).update(__ua_domain__="numpy.scipy.fft", __ua_function__=routines.scipy_fft)


def find_spec(name: str) -> ModuleSpec | None:
    """Any of CuPy's modules can be imported, so that only the use of what it lacks is refused."""
    if file := _own_file(name):
        return spec_from_file_location(name, file, loader=_OwnLoader(name, str(file)))
    if name not in MODULES:
        return None
    return ModuleSpec(name, _Loader(), origin="gpulib.adapters", is_package=True)


for (_module, _name), _value in _SERVED.items():
    if getattr(_value, "__name__", "") == _name and "members" in entry_of(_module, _name):
        complete(_value, _module)
