"""A notebook's cases: the parameter sets that its `cases` cell lists."""

import ast
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from gpulib.emulator.gpus import GPUS, VARIABLE, gpu_named
from gpulib.notebook import form, values
from gpulib.notebook.form import NotebookError
from gpulib.notebook.parameters import unknown_name

MAX_CASES = 10_000


@dataclass(frozen=True)
class Case:
    """One run of a notebook. A case with a `problem` was written wrongly, and fails unrun."""

    path: Path
    notebook: NotebookNode
    parameters: dict[str, Any]
    problem: str | None = None
    usual_gpu: str | None = field(default_factory=lambda: os.environ.get(VARIABLE))

    @property
    def gpu(self) -> str | None:
        """For the emulator: the case's own `gpu`, or else the choice where it was read."""
        own = str(self.parameters.get("gpu"))
        return own if own in GPUS else self.usual_gpu


def read_cases(path: Path) -> list[Case]:
    """Every case of a notebook. Raises NotebookError where none can be read."""
    notebook = form.load(path)
    language = notebook.metadata.get("kernelspec", {}).get("language", "python")
    if not str(language).lower().startswith("python"):
        raise NotebookError(f"its language is {language!r:.60}, and gpulib runs only Python.")
    defaults = read_defaults(notebook)
    try:
        items = _listed(form.tagged(notebook, "cases"))
    except NotebookError as error:
        raise NotebookError(f"the `cases` cell: {error}") from None
    raw = (cell.source for cell in notebook.cells if cell.cell_type == "raw")
    if not items and any(re.search(r"^ *- +\{?\w+:", text, re.MULTILINE) for text in raw):
        warnings.warn(f"{path}: a raw cell looks like cases, but has no tag `cases`.", stacklevel=1)
    cases = []
    for item in items:
        try:
            cases.append(Case(path, notebook, _parameters(_given(item), defaults)))
        except ValueError as error:
            problem = f"the `cases` cell, case at line {item.start_mark.line + 1}: {error}"
            cases.append(Case(path, notebook, {}, problem))
    return cases or [Case(path, notebook, {})]


def read_case(path: Path, typed: Mapping[str, str]) -> Case:
    """The case whose values were typed on a command line."""
    notebook = form.load(path)
    given = [(name, values.typed_value(text)) for name, text in typed.items()]
    try:
        return Case(path, notebook, _parameters(given, read_defaults(notebook)))
    except ValueError as error:
        raise NotebookError(f"{path}: {error}") from None


def read_defaults(notebook: NotebookNode) -> dict[str, Any]:
    """What the `parameters` cell assigns. A default that is not a literal reads as None."""
    from IPython.core.inputtransformer2 import TransformerManager

    cell = form.tagged(notebook, "parameters")
    try:
        tree = ast.parse(TransformerManager().transform_cell(cell.source) if cell else "")
    except SyntaxError as error:
        raise NotebookError(f"the `parameters` cell: line {error.lineno}: {error.msg}.") from None
    defaults: dict[str, Any] = {}
    for statement in tree.body:
        if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
            continue
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        for target in targets:
            pairs: Iterable[tuple[ast.expr, ast.expr]] = [(target, statement.value)]
            if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
                pairs = zip(target.elts, statement.value.elts, strict=False)
            defaults |= {k.id: _literal(v) for k, v in pairs if isinstance(k, ast.Name)}
    return defaults


def _literal(expression: ast.expr) -> Any:
    try:
        return ast.literal_eval(expression)
    except (ValueError, TypeError):
        return None


def _listed(cell: NotebookNode | None) -> list[Node]:
    if cell and cell.cell_type != "raw":
        raise NotebookError(f"it is a {cell.cell_type} cell. Make it a raw cell.")
    root = values.compose(cell.source) if cell else None
    if isinstance(root, MappingNode) and [key.value for key, _ in root.value] == ["cases"]:
        root = root.value[0][1]
    if root is None:
        return []
    if isinstance(root, MappingNode):
        return [root]
    if not isinstance(root, SequenceNode) or not root.value:
        raise NotebookError("it lists no case. Write one a line, as `- {name: value}`.")
    if len(root.value) > MAX_CASES:
        raise NotebookError(f"it lists {len(root.value):,} cases; the limit is {MAX_CASES:,}.")
    return root.value


def _given(item: Node) -> list[tuple[str, Node]]:
    if isinstance(item, MappingNode):
        return values.entries(item)
    found = repr(item.value) if isinstance(item, ScalarNode) else "a list"
    raise ValueError(
        f"a case is `name: value`, with a space after the colon, or `{{}}`, not {found:.60}."
    )


def _parameters(given: list[tuple[str, Node]], defaults: dict[str, Any]) -> dict[str, Any]:
    parameters = {}
    for typed, node in given:
        names = [typed] if typed in defaults else [n for n in defaults if _same(n, typed)]
        if not names and typed == "gpu":  # every notebook takes this one
            parameters[typed] = gpu_named(node.value).name
            continue
        if len(names) != 1:
            raise ValueError(unknown_name(typed, list(defaults)))
        if (name := names[0]) in parameters:
            raise ValueError(f"{name} is given twice. Start each case with a dash.")
        try:
            parameters[name] = values.convert(node, defaults[name])
        except ValueError as error:
            raise ValueError(f"{name} {error}.") from None
    return parameters


def _same(name: str, typed: str) -> bool:
    return name.casefold() == typed.casefold().replace("-", "_").replace(" ", "_")
