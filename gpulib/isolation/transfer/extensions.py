"""Sending a compiled module that no import finds, such as the one that `load_inline` gives.

It goes as its library's bytes. A path would not do: the next build of that name replaces the file,
and a process that had loaded it would go on with the old code.
"""

from importlib import import_module
from importlib.machinery import ExtensionFileLoader, PathFinder
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

from gpulib.adapters.cxx import file_in_memory

_modules: dict[bytes, ModuleType] = {}  # that this process has sent or received


def reduce(module: ModuleType) -> tuple[Any, ...] | None:
    name, loader = module.__name__, module.__loader__
    if not isinstance(loader, ExtensionFileLoader) or "." in name or PathFinder.find_spec(name):
        return None
    built = next((built for built, known in _modules.items() if known is module), None)
    if built is None:
        built = Path(loader.path).read_bytes()
        _modules[built] = module
    return _load, (name, built)


def _load(name: str, built: bytes) -> ModuleType:
    if built not in _modules:
        if b"libtorch" in built:
            import_module("torch")  # which alone knows where its libraries are
        path = file_in_memory(built)
        loader = ExtensionFileLoader(name, path)
        spec: Any = spec_from_loader(name, loader, origin=path)
        _modules[built] = module_from_spec(spec)
        loader.exec_module(_modules[built])
    return _modules[built]
