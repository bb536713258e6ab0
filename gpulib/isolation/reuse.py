"""Whether a worker that has run jobs would still run the next one as a new worker would.

It would not if a module or a header that it read has been edited, or if the import path now leads
elsewhere. Nor if a job left a thread or a timer running, redirected the output, or patched a
function.
"""

import operator
import os
import signal
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from gpulib.runtime.compilers.headers import files_read
from gpulib.runtime.lines import is_users, users_modules

_TIMERS = signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF  # `alarm` sets the first


class _Stamp(NamedTuple):
    inode: int
    size: int
    changed: int  # nanoseconds


class _Definitions(NamedTuple):
    """The functions and classes that a module or a class had when it was first seen."""

    holder: Mapping[str, Any]  # its __dict__
    names: list[str]
    values: list[Any]
    is_users: bool


class Reuse(MetaPathFinder):
    """Watches a worker from its start. It sees each import, as a finder on `sys.meta_path`."""

    def __init__(self) -> None:
        self._stamps: dict[str, _Stamp | None] = {}  # of the user's files, before they were read
        self._origins: dict[str, str] = {}  # the file that each top-level module came from
        self._definitions: dict[int, _Definitions] = {}  # by the id of the module or class
        self._seen: set[str] = set()  # the names of modules
        self._loaded_by_path: set[str] = set()
        self._place = _place()
        self._job_began = 0
        self._streams = _streams()
        self._threads = set(threading.enumerate())
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        self._note_libraries()
        for name in self._seen:
            if "." not in name and type(module := sys.modules[name]) is ModuleType:
                spec = module.__spec__
                if spec and spec.name == name and spec.has_location and spec.origin:
                    self._origins[name] = spec.origin

    def is_stale(self) -> bool:
        """Before a job: whether a new worker would import other code than this one has."""
        self._job_began = time.time_ns()
        if any(_stamp(file) != stamp for file, stamp in self._stamps.items()):
            return True
        moved, self._place = _place() != self._place, _place()
        for name, origin in self._origins.items():
            if (moved or is_users(origin)) and name in sys.modules:
                spec = self._find(name, None)
                if spec is None or spec.origin != origin:
                    return True
        return False

    def is_spoiled(self) -> bool:
        """After a job: whether it left something behind that would reach the next one."""
        if _streams() != self._streams or not self._threads.issuperset(threading.enumerate()):
            return True
        if any(signal.getitimer(timer)[0] for timer in _TIMERS):
            return True
        if any(map(_is_patched, self._definitions.values())):
            return True
        self._note_libraries()
        # Headers, and modules loaded by their path, were read unseen: perhaps before an edit.
        for file in (*files_read, *self._loaded_by_path):
            if file not in self._stamps:
                stamp = self._stamps[file] = _stamp(file)
                if stamp and stamp.changed > self._job_began:
                    return True
        return False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = self._find(name, path)
        if spec is None or not spec.has_location or spec.origin is None:
            return spec
        if path is None:
            self._origins[name] = spec.origin
        if is_users(spec.origin):
            self._stamps[spec.origin] = _stamp(spec.origin)
            if type(spec.loader) is SourceFileLoader:
                spec.loader = _UsersLoader(name, spec.origin, self)
        return spec

    def note_definitions(self, module: ModuleType, is_users: bool) -> None:
        owners: list[Any] = [module]
        # The classes of libraries' submodules are too many to look at after every job.
        if is_users or "." not in module.__name__:
            owners += [each for each in list(vars(module).values()) if issubclass(type(each), type)]
        for owner in owners:
            if id(owner) not in self._definitions:
                holder = vars(owner)
                kept = {name: value for name, value in holder.items() if _is_definition(value)}
                own = is_users and (owner is module or owner.__module__ == module.__name__)
                self._definitions[id(owner)] = _Definitions(holder, [*kept], [*kept.values()], own)

    def _note_libraries(self) -> None:
        """Watch the public modules that are new, and the files that were loaded by path."""
        if new := sys.modules.keys() - self._seen:
            self._seen |= new
            for name in new:
                # A subclass of ModuleType may be a lazy module, which a look would load.
                module = sys.modules.get(name)
                if _is_worth_watching(name) and type(module) is ModuleType:
                    self.note_definitions(module, is_users=False)
            self._loaded_by_path = set(users_modules()) - self._stamps.keys()

    def _find(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path)):
                return spec
        return None


class _UsersLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, reuse: Reuse) -> None:
        super().__init__(name, path)
        self._reuse = reuse

    def get_code(self, fullname: str) -> CodeType:
        """Skip the cached bytecode. It passes for current after an edit within the same second."""
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        self._reuse.note_definitions(module, is_users=True)


def _is_worth_watching(module: str) -> bool:
    """Such as `numpy.linalg` or `torch.nn.functional`. A look at all would slow every job."""
    parts = module.split(".")
    return len(parts) <= 3 and not any(part.startswith("_") for part in parts)


def _is_definition(value: Any) -> bool:
    return callable(value) or type(value) in (classmethod, property)


def _is_patched(definitions: _Definitions) -> bool:
    holder, names, values, own = definitions
    if all(map(operator.is_, map(holder.get, names), values)):
        return False
    if own:
        return True
    # Libraries replace their own and each other's functions as they load. That is no patch.
    for name, value in zip(names, values, strict=True):
        if name not in holder:
            return True
        now = holder[name]
        if now is not value and type(now) is FunctionType and is_users(now.__code__.co_filename):
            return True
    return False


def _stamp(file: str) -> _Stamp | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return _Stamp(status.st_ino, status.st_size, status.st_ctime_ns)


def _place() -> tuple[str, list[str]]:
    # Unlike os.getcwd(), this works if the folder has been deleted while a spare was starting.
    return os.readlink("/proc/self/cwd"), list(sys.path)


def _streams() -> list[Any]:
    """The standard streams: Python's objects, and the files behind the descriptors."""
    try:
        files = [os.fstat(stream.fileno()).st_ino for stream in (sys.stdin, sys.stdout, sys.stderr)]
    except (AttributeError, OSError, ValueError):  # one is closed, or is no file
        return []
    return [sys.stdin, sys.stdout, sys.stderr, *files]
