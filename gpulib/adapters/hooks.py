"""Running a function before or after a module is imported, without importing it."""

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[ModuleType], object]]] = {}
_checks: dict[str, Callable[[str], None]] = {}


def before_import(name: str, check: Callable[[str], None]) -> None:
    """Call `check(name)` at each try to import `name`, or now if it has been. It may raise."""
    if sys.modules.get(name) is not None:  # None there forbids the import
        check(name)
    else:
        _checks[name] = check
        after_import(name, lambda module: _checks.pop(name))


def after_import(name: str, callback: Callable[[ModuleType], object]) -> None:
    """Call `callback(module)` as soon as `name` is imported, or now if it has been."""
    if sys.modules.get(name) is not None:  # None there forbids the import
        callback(sys.modules[name])
        return
    _waiting.setdefault(name, []).append(callback)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path, target)
            if spec is not None and spec.loader is not None:
                spec.loader = _CallingLoader(spec.loader, name)
                return spec
        return None


class _CallingLoader(Loader):
    """Loads a module as its own loader would, and then calls those who wait for it."""

    def __init__(self, loader: Loader, name: str) -> None:
        self._loader, self._name = loader, name

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        if self._name in _checks:
            _checks[self._name](self._name)
        self._loader.exec_module(module)
        for callback in _waiting.pop(self._name, []):
            callback(sys.modules[self._name])


_FINDER = _Finder()
