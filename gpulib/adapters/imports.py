"""What happens when each library is imported: CuPy is replaced, and the others are adapted."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

from gpulib.adapters import cudart
from gpulib.adapters.hooks import after_import, before_import
from gpulib.adapters.unadapted import REFUSED

# CuPy is compiled against the driver through and through, so a stand-in takes its place.
REPLACED = ("cupy", "cupyx", "cupy_backends")

# These stay themselves. After each is imported, `adapt()` of the module beside it runs.
ADAPTED = {
    "torch": "gpulib.adapters.torch",
    "triton": "gpulib.adapters.triton",
    "numba.cuda": "gpulib.adapters.numba",
}
# The same for parts of a library that have adapters of their own.
ADAPTED_PARTS = {
    "torch.utils.cpp_extension": "gpulib.adapters.cudart.extensions",
    "torch": "gpulib.adapters.inductor",
}


def install() -> None:
    """Make the libraries run on the emulator, for the rest of this process's life.

    This selects the `cpu` back end, and imports nothing: a library is adapted when the program
    imports it. Calling it again does nothing.
    """
    if installed():
        return
    os.environ["GPULIB_BACKEND"] = "cpu"
    for name in list(sys.modules):
        if name.partition(".")[0] in REPLACED:
            del sys.modules[name]
    sys.meta_path.insert(0, _FINDER)
    cudart.install()
    for name in ADAPTED:
        before_import(name, _check_version)
    for name, adapter in (*ADAPTED.items(), *ADAPTED_PARTS.items()):
        after_import(name, partial(_adapt, adapter))
    after_import("cuda.bindings.driver", _serve_tensor_maps)
    for name, refuse_its_gpu in REFUSED.items():
        after_import(name, refuse_its_gpu)


def installed() -> bool:
    """Whether `install` has been called in this process."""
    return _FINDER in sys.meta_path


def _check_version(name: str) -> None:
    import_module("gpulib.adapters.versions").check_version(name)  # late, as it is slow to import


def _serve_tensor_maps(driver: ModuleType) -> None:
    import_module("gpulib.adapters.tensor_maps").adapt(driver)


def _adapt(adapter: str, library: ModuleType) -> None:
    if library.__name__ == "triton" and find_spec("torch") is None:
        return  # Triton itself needs PyTorch for a launch, and says so then
    import_module(adapter).adapt()


class _StandInFinder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in REPLACED:
            return None
        return import_module("gpulib.adapters.cupy.modules").find_spec(name)


_FINDER = _StandInFinder()
