"""The two things a worker can be asked to run: a function call, or a notebook cell."""

import ast
import importlib
import sys
from dataclasses import dataclass, field
from io import IOBase
from types import ModuleType
from typing import Any

from gpulib.faults import Line
from gpulib.isolation.names import names_bound, names_read
from gpulib.isolation.transfer import Namespace
from gpulib.runtime.lines import cell_name, locate, user_site

RESULT = "the result"


@dataclass
class Call:
    """Calls the first value sent, with the others as its arguments."""

    def run(self, values: Namespace, namespace: Namespace) -> Namespace:
        function, *args = values.values()
        return {RESULT: function(*args)}

    def ending(self) -> Line | None:
        """Where a fault is noticed if the job never waits: at the caller's call."""
        return locate(user_site())


@dataclass
class Cell:
    tree: ast.Module
    file: str
    submodules: list[str] = field(default_factory=list)

    def inputs(self, namespace: Namespace) -> Namespace:
        """What the cell reads from `namespace`. Notes the submodules that it reaches through it."""
        read = sorted(names_read(self.tree.body, set()))
        values = {name: namespace[name] for name in read if name in namespace}
        used = {node.attr for node in ast.walk(self.tree) if isinstance(node, ast.Attribute)}
        modules = [value.__name__ for value in values.values() if isinstance(value, ModuleType)]
        for module in modules:
            modules += [f"{module}.{attr}" for attr in used if f"{module}.{attr}" in sys.modules]
        self.submodules = modules
        return values

    def ending(self) -> Line | None:
        last = max((statement.end_lineno or 1 for statement in self.tree.body), default=1)
        return Line(cell_name(self.file) or self.file, last, "# the end of the cell")

    def run(self, values: Namespace, namespace: Namespace) -> Namespace:
        """Run the cell, and give the names that it bound and the value of its last expression."""
        for module in self.submodules:
            if module.partition(".")[0] in sys.modules and module not in sys.modules:
                importlib.import_module(module)
        namespace.update(values)
        before = dict(namespace)
        body, last = self.tree.body, None
        if body and isinstance(final := body[-1], ast.Expr):
            body, last = body[:-1], ast.Expression(final.value)
        exec(compile(ast.Module(body, []), self.file, "exec"), namespace)
        result: Any = last and eval(compile(last, self.file, "eval"), namespace)
        assigned = names_bound(self.tree)
        bound = {
            name: value
            for name, value in namespace.items()
            if not name.startswith("__")
            and not (isinstance(value, IOBase) and value.closed)  # as `with open() as f` leaves
            and (name in assigned or name not in before or before[name] is not value)
        }
        return {**bound, RESULT: result}
