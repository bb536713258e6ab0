"""The two things that a worker can be asked to run: a function call, or a notebook's cell."""

import ast
import builtins
import importlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from io import IOBase
from types import ModuleType
from typing import Any, ClassVar

from gpulib.faults import Line, TransferError
from gpulib.isolation import magics, supervised
from gpulib.isolation.display import display, show_figures
from gpulib.isolation.names import names_bound, names_read
from gpulib.isolation.transfer.changes import Before, Change
from gpulib.isolation.transfer.pickling import Namespace, Pickler, is_definition, pack
from gpulib.isolation.transfer.states import state_access
from gpulib.runtime.backend import get_backend
from gpulib.runtime.lines import locate, runner_files, user_site

RESULT = "the result"

runner_files.add(__file__)  # the user's calls start here


@dataclass
class Results:
    """What a clean job has to say, besides its values."""

    unsendable: list[TransferError] = field(default_factory=list)
    handles: set[str] = field(default_factory=set)  # those among them that have a `close`
    deleted: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    changed_otherwise: list[str] = field(default_factory=list)  # changes that cannot come back


@dataclass
class Delivery:
    """A clean job's values, on their way back."""

    values: Namespace
    make_pickler: Callable[[], Pickler]
    results: Results = field(default_factory=Results)
    display_result: bool = False  # if it cannot be sent

    def send(self) -> Results:
        """Send as many values as can be. Some fail only when the parent tries to unpickle them."""
        while error := self._try_to_send():
            value = self.values.pop(error.name)
            if error.name == RESULT and self.display_result:
                display(value)
            else:
                self.results.unsendable.append(error)
                if hasattr(type(value), "close"):
                    self.results.handles.add(error.name)
        return self.results

    def _try_to_send(self) -> TransferError | None:
        try:
            return supervised.ask(pack(self.values, self.make_pickler(), "back from"))
        except TransferError as error:
            return error


@dataclass
class CallJob:
    """Calls the first value sent, with the others as its arguments."""

    in_place: ClassVar[bool] = False

    def ending(self) -> Line | None:
        """Where a fault is noticed if the job never waits: at the caller's call."""
        return locate(user_site())

    def run(self, values: Namespace, namespace: Namespace, twins: list[Any]) -> Delivery:
        received = set(namespace)
        function, *args = values.values()
        with _users_code():
            result = function(*args)
        return Delivery({RESULT: result}, partial(Pickler, namespace, twins, held_back=received))


@dataclass
class CellJob:
    """Runs a cell. It travels as text, since other code may hang anything on a tree's nodes."""

    python: str  # what `magics.to_python` gives
    file: str
    timed: bool = False  # it began with %%time
    submodules: list[str] = field(default_factory=list)
    in_place: ClassVar[bool] = True

    def tree(self) -> ast.Module:
        return magics.parse(self.python, self.file)

    def inputs(self, namespace: Namespace) -> Namespace:
        """What the cell reads from `namespace`. Notes the submodules that it reaches through it."""
        tree = self.tree()
        read = names_read(tree.body, set())
        for text in magics.magic_arguments(tree):
            read |= set(re.findall(r"\w+", text))
        values = {name: namespace[name] for name in sorted(read) if name in namespace}
        used = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        modules = [value.__name__ for value in values.values() if isinstance(value, ModuleType)]
        for module in modules:
            modules += [f"{module}.{attr}" for attr in used if f"{module}.{attr}" in sys.modules]
        self.submodules = modules
        return values

    def ending(self) -> Line | None:
        last = max((statement.end_lineno or 1 for statement in self.tree().body), default=1)
        return locate((self.file, last))

    def run(self, values: Namespace, namespace: Namespace, twins: list[Any]) -> Delivery:
        for module in self.submodules:
            if module.partition(".")[0] in sys.modules and module not in sys.modules:
                with suppress(ImportError):  # the cell's own use of it will say so
                    importlib.import_module(module)
        # A GPU's array arrives on the emulator as another kind of object, which is no twin.
        twins = [twin if is_definition(twin) or state_access(twin) else object() for twin in twins]
        namespace.update(values)
        received, before = dict(namespace), Before(namespace, twins)
        tree = self.tree()
        with _users_code():
            result = self._execute(tree, namespace)

        assigned = names_bound(tree)
        bound = {
            name: value
            for name, value in namespace.items()
            if not name.startswith("__")
            and not (isinstance(value, IOBase) and value.closed)  # as `with open() as f` leaves
            and (name in assigned or name not in received or received[name] is not value)
        }
        results = Results(
            deleted=[name for name in values if name not in namespace],
            changes=before.changes(),
            changed_otherwise=[
                name for name in before.changed_otherwise() if name in namespace.keys() - bound
            ],
        )
        make_pickler = partial(Pickler, namespace, twins, held_back=namespace, in_place=True)
        shown = not magics.ends_quietly(self.python)
        return Delivery({**bound, RESULT: result}, make_pickler, results, shown)

    def _execute(self, tree: ast.Module, namespace: Namespace) -> Any:
        """Run the statements, and give the value of the last one, if that is an expression."""
        body, last, result = tree.body, None, None
        if body and isinstance(final := body[-1], ast.Expr):
            body, last = body[:-1], ast.Expression(final.value)
        vars(builtins)["get_ipython"] = lambda: magics.make_shell(namespace)
        try:
            if self.timed:
                magics.start()
            exec(compile(ast.Module(body, []), self.file, "exec"), namespace)
            if last:
                result = eval(compile(last, self.file, "eval"), namespace)
            if self.timed:
                magics.stop()
        finally:
            vars(builtins).pop("get_ipython", None)
        return result


@contextmanager
def _users_code() -> Iterator[None]:
    """Afterwards, show its figures, and raise the fault of any kernel that it did not wait for."""
    try:
        yield
    finally:
        show_figures()
    get_backend().synchronize()
