"""Knowing which of the user's kernels the real CuPy is launching, and with which Python values.

CuPy's kernel classes are compiled, so a call to one leaves no Python frame to look at. Here each
is replaced by a subclass that only notes the call while it lasts.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from gpulib.adapters.hooks import after_import
from gpulib.adapters.origins import calling_sites
from gpulib.runtime.lines import Site


@dataclass(slots=True)
class CupyCall:
    kernel: Any  # a RawKernel, an ElementwiseKernel or a ReductionKernel
    name: str
    args: Any
    sites: tuple[Site, ...]  # the calls under way when the kernel was made
    is_raw: bool


class _Thread(threading.local):
    call: CupyCall | None = None


_thread = _Thread()
# The source and flags that CuPy made of an ElementwiseKernel or a ReductionKernel, by the handle
# of the function. Within a call CuPy may launch kernels of its own too, which are not here.
generated: dict[int, tuple[str, tuple[str, ...]]] = {}
# Each is called before a RawKernel's launch, which CuPy or the driver may yet refuse.
listeners: list[Callable[[CupyCall], None]] = []


def install() -> None:
    after_import("cupy", _replace_classes)


def current() -> CupyCall | None:
    return _thread.call


def _noting(call: CupyCall, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    if call.is_raw:
        for listener in listeners:
            listener(call)
    _thread.call = call
    try:
        return function(*args, **keywords)
    finally:
        _thread.call = None


def _maker() -> tuple[Site, ...] | None:
    """The calls that are making a kernel, or None if CuPy is making one of its own."""
    package = sys._getframe(2).f_globals.get("__name__", "").partition(".")[0]
    return None if package in ("cupy", "cupyx") else calling_sites()


def _replace_classes(cupy: ModuleType) -> None:
    class RawKernel(cupy.RawKernel):  # type: ignore[name-defined]
        _sites = None

        def __init__(self, *args: Any, **keywords: Any) -> None:
            super().__init__(*args, **keywords)
            self._sites = _maker()

        def __call__(self, grid: Any, block: Any, args: Any, **keywords: Any) -> Any:
            if self._sites is None:
                return super().__call__(grid, block, args, **keywords)
            call = CupyCall(self, self.name, args, self._sites, is_raw=True)
            return _noting(call, super().__call__, grid, block, args, **keywords)

    class RawModule(cupy.RawModule):  # type: ignore[name-defined]
        _sites = None

        def __init__(self, *args: Any, **keywords: Any) -> None:
            super().__init__(*args, **keywords)
            self._sites = _maker()

        def get_function(self, name: str) -> Any:
            kernel = super().get_function(name)
            if self._sites is None:
                return kernel
            return _ModuleFunction(kernel, name, self._sites, RawKernel)

    vars(cupy).update(
        RawKernel=RawKernel,
        RawModule=RawModule,
        ElementwiseKernel=_noting_subclass(cupy.ElementwiseKernel),
        ReductionKernel=_noting_subclass(cupy.ReductionKernel),
    )
    for name in ("RawKernel", "RawModule", "ElementwiseKernel", "ReductionKernel"):
        kind = getattr(cupy, name)
        kind.__module__, kind.__name__, kind.__qualname__ = "cupy", name, name  # for pickle
    _note_generated_source(cupy.cuda.compiler, cupy.cuda.driver)


def _noting_subclass(base: Any) -> type:
    class Generated(base):
        _sites = None

        def __init__(self, *args: Any, **keywords: Any) -> None:
            super().__init__(*args, **keywords)
            self._sites = _maker()

        def __call__(self, *args: Any, **keywords: Any) -> Any:
            if self._sites is None:
                return super().__call__(*args, **keywords)
            call = CupyCall(self, self.name, args, self._sites, is_raw=False)
            return _noting(call, super().__call__, *args, **keywords)

    return Generated


class _ModuleFunction:
    """Stands for the RawKernel that a RawModule gives, which is not of the subclass."""

    def __init__(self, kernel: Any, name: str, sites: tuple[Site, ...], kind: type) -> None:
        vars(self).update(_kernel=kernel, _name=name, _sites=sites, _kind=kind)

    def __call__(self, grid: Any, block: Any, args: Any, **keywords: Any) -> Any:
        call = CupyCall(self._kernel, self._name, args, self._sites, is_raw=True)
        return _noting(call, self._kernel, grid, block, args, **keywords)

    def __getattribute__(self, name: str) -> Any:
        own = object.__getattribute__(self, "__dict__")
        if name == "__dict__":
            return own
        if name == "__class__":  # for `isinstance`
            return own["_kind"]
        return own[name] if name in own else getattr(own["_kernel"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._kernel, name, value)


def _note_generated_source(compiler: Any, driver: Any) -> None:
    usual = compiler._compile_module_with_cache

    def compile_and_note(source: str, options: Any = (), **keywords: Any) -> Any:
        module = usual(source, options, **keywords)
        if (call := _thread.call) and not call.is_raw:
            with suppress(driver.CUDADriverError):  # the module of one of CuPy's own
                generated[module.get_function(call.name).ptr] = source, tuple(options)
        return module

    compiler._compile_module_with_cache = compile_and_note
