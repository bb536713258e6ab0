"""A program's statements: which need which, and the program without some of them.

While a program is being cut, each statement has a line of its own. One that is just MARK stands
before the statement at fault, and one that is just ON_THE_WAY before each call that leads to it.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from gpulib.triage.report.reproducer import literal

MARK, ON_THE_WAY = MARKS = "__at_fault__", "__on_the_way__"
Texts = dict[str, str]  # by file name, the script first
Name = tuple[object, str]  # a scope, or "." for any attribute, or "self", and a name in it

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_WRAPPERS = (ast.For, ast.While, ast.If, ast.With, ast.Try)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)
_CHATTER = ("print(", "get_ipython().", "log.", "logger.", "logging.", "plt.", "assert ", "'", '"')


@dataclass(eq=False, repr=False)
class Statement:
    file: str
    node: Any
    parent: "Statement | None"
    binds: set[Name] = field(default_factory=set)
    reads: set[Name] = field(default_factory=set)
    inner: list["Statement"] = field(default_factory=list)  # at any depth
    needed: bool = False  # it is a mark, or follows one, or holds one

    def __repr__(self) -> str:
        return f"{self.file}:{self.node.lineno}"


# What to do to a statement: "drop" it, or put its "body" or its "orelse" in its place.
Cuts = frozenset[tuple[Statement, str]]


class Outline:
    def __init__(self, texts: Texts) -> None:
        self.texts, self.statements = texts, list[Statement]()
        for file, text in texts.items():
            self._add(file, ast.parse(text), None, [])

    def single_cuts(self) -> Iterator[Cuts]:
        """The most promising first: loops around the fault, then the largest, then the last."""
        statements = sorted(reversed(self.statements), key=lambda s: (not s.needed, -len(s.inner)))
        for statement in statements:
            if not statement.needed:
                yield frozenset([(statement, "drop")])
            if isinstance(statement.node, _WRAPPERS):
                parts = [part for part in ("body", "orelse") if getattr(statement.node, part, None)]
                yield from (frozenset([(statement, part)]) for part in parts)

    def never_run(self, lines: set[tuple[str, int]]) -> Cuts:
        """Functions that were never called, and statements that were never reached."""

        def ran(s: Statement) -> bool:
            first = s.node.body[0] if isinstance(s.node, _FUNCTIONS) else s.node
            return any((s.file, n) in lines for n in range(first.lineno, s.node.end_lineno + 1))

        silent = (ast.Global, ast.Nonlocal, ast.AnnAssign)
        idle = [
            s for s in self.statements if not (s.needed or isinstance(s.node, silent) or ran(s))
        ]
        return frozenset((s, "drop") for s in idle if not s.parent or ran(s.parent))

    def unused(self) -> Cuts:
        """Output, and definitions that nothing else reads."""
        free = [s for s in self.statements if not s.needed]
        found = {s for s in free if not s.inner and ast.unparse(s.node).startswith(_CHATTER)}
        free = [s for s in free if isinstance(s.node, _DEFINITIONS) and s.binds]
        free = [s for s in free if not (s.parent and isinstance(s.parent.node, ast.ClassDef))]
        while True:
            gone = found | {inner for s in found for inner in s.inner}
            read = {name for s in self.statements if s not in gone for name in s.reads}
            idle = {s for s in free if s not in gone and not _outer(s) & read}
            if not idle:
                return frozenset((s, "drop") for s in found)
            found |= idle

    def without(self, cuts: Cuts) -> Texts | None:
        """The texts after `cuts`, less what needs a name that they take. None if the fault does."""
        how = dict(sorted(cuts, key=lambda cut: cut[1] == "drop"))
        binders = Counter(name for s in self.statements for name in s.binds if name[0] != ".")
        while True:
            gone = self._gone(frozenset(how.items()))
            if any(s.needed and s not in how for s in gone) or any(
                s.needed and how[s] == "drop" for s in how
            ):
                return None
            taken = Counter(name for s in gone for name in s.binds)
            lost = {name for name, count in taken.items() if binders[name] == count}
            if not (broken := [s for s in self.statements if s not in gone and s.reads & lost]):
                break
            how |= dict.fromkeys(broken, "drop")
        places = {(s.file, s.node.lineno): part for s, part in how.items()}
        texts = {}
        for file, text in self.texts.items():
            tree = ast.parse(text)
            _cut(tree, {line: part for (name, line), part in places.items() if name == file})
            texts[file] = ast.unparse(tree)
        return texts

    def undefined(self) -> set[str]:
        bound = {name for s in self.statements for name in s.binds}
        return {n[1] for s in self.statements for n in s.reads - bound if n[0] not in (".", "self")}

    def _gone(self, cuts: Cuts) -> set[Statement]:
        gone = set()
        for statement, part in cuts:
            kept = getattr(statement.node, part, [])
            lines = range(kept[0].lineno, kept[-1].end_lineno + 1) if kept else range(0)
            gone |= {statement, *(s for s in statement.inner if s.node.lineno not in lines)}
        return gone

    def _add(
        self, file: str, node: Any, parent: Statement | None, scopes: list[tuple[Any, set[str]]]
    ) -> None:
        marked = False
        for child in _children(node):
            statement = Statement(file, child, parent)
            statement.needed, marked = marked or _is_mark(child), _is_mark(child)
            self.statements.append(statement)
            holder = parent
            while holder:
                holder.inner.append(statement)
                holder.needed |= statement.needed
                holder = holder.parent
            self._note_names(statement, scopes)
            within = scopes
            if isinstance(child, _FUNCTIONS):
                within = [(child, set(_bound_in(child.args, *child.body))), *scopes]
                statement.binds |= {(child, name) for name in _bound_in(child.args)}
            self._add(file, child, statement, within)

    def _note_names(self, statement: Statement, scopes: list[tuple[Any, set[str]]]) -> None:
        def scoped(name: str) -> Name:
            return next((scope for scope, own in scopes if name in own), statement.file), name

        node, parent = statement.node, statement.parent
        in_class = parent and isinstance(parent.node, ast.ClassDef)
        for part in _header(node):
            stored = isinstance(getattr(part, "ctx", None), ast.Store)
            names = statement.binds if stored and not isinstance(node, ast.AugAssign) else None
            names = statement.reads if names is None else names
            if isinstance(part, ast.Name):
                names.add(scoped(part.id))
            elif isinstance(part, ast.Attribute):
                own = isinstance(part.value, ast.Name) and part.value.id == "self"
                names |= {("self", part.attr)} if own else set()
                names |= {(".", part.attr)} if own or not stored else set()
            elif isinstance(part, ast.alias) and isinstance(node, ast.ImportFrom):
                statement.reads.add((".", part.name))
            if name := _defined_by(part):
                statement.binds.add(scoped(name))
        if not scopes and (in_class or statement.file != next(iter(self.texts))):
            statement.binds |= {(".", name) for _, name in statement.binds}


def tidy(texts: Texts) -> Texts:
    """`texts` without what is plainly of no use to the fault."""
    while True:
        lean = {f: _without_idle_imports(_without_idle_arguments(t)) for f, t in texts.items()}
        outline = Outline(lean)
        if not (unused := outline.unused()) or (cut := outline.without(unused)) in (None, texts):
            return outline.texts
        texts = cut or texts


def _without_idle_imports(text: str) -> str:
    """Of the names that one statement imports, keep those that the file reads, if it reads any."""
    tree = ast.parse(text)
    read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            node.names = [alias for alias in node.names if _defined_by(alias) in read] or node.names
    return ast.unparse(tree)


def _without_idle_arguments(text: str) -> str:
    """Pass None for each parameter that one of the file's own functions never reads."""
    tree, idle = ast.parse(text), {}
    for node in tree.body:
        methods = node.body if isinstance(node, ast.ClassDef) else []
        function = next((m for m in methods if getattr(m, "name", "") == "__init__"), node)
        if isinstance(function, ast.FunctionDef) and not function.decorator_list:
            read = {part.id for part in ast.walk(function) if isinstance(part, ast.Name)}
            idle[_defined_by(node)] = [
                a.arg not in read for a in function.args.args[bool(methods) :]
            ]
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            plain = takewhile(lambda arg: not isinstance(arg, ast.Starred), call.args)
            for at, (arg, unread) in enumerate(
                zip(plain, idle.get(call.func.id, []), strict=False)
            ):
                if unread and isinstance(arg, ast.Name | ast.Attribute):
                    call.args[at] = ast.Constant(None)
    return ast.unparse(tree)


def marked(text: str, lines: Iterable[int], mark: str = MARK) -> str:
    """`text` in the standard layout, with `mark` before the statements that hold `lines`."""
    tree = ast.parse(text)
    blocks = [block for node in ast.walk(tree) for block in _blocks(node)]
    for node in ast.walk(tree):  # a docstring is the one thing that the layout spreads over lines
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value = ast.Constant(" ".join(str(node.value.value).split()))
    places = [(block, statement) for block in blocks for statement in block]
    for line in lines:
        for block, statement in [p for p in places if p[1].lineno <= line <= p[1].end_lineno][-1:]:
            if not (at := block.index(statement)) or not _is_mark(block[at - 1]):
                block.insert(at, ast.Expr(ast.Name(mark)))
    return ast.unparse(tree)


class Shown(NamedTuple):
    """A text as a reproducer holds it. Lines are numbered from 1."""

    text: str
    origins: dict[int, int]  # for each line, the line that it was
    at_fault: set[int]


@lru_cache(maxsize=256)
def shown(text: str) -> Shown:
    """`text` without the mark and blank lines, and with long strings laid out in lines."""
    long_strings: list[str] = []

    class SetAside(ast.NodeTransformer):
        def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
            return node

        def visit_Constant(self, node: ast.Constant) -> ast.expr:
            if not isinstance(node.value, str) or node.value.count("\n") < 2:
                return node
            long_strings.append(literal(node.value))
            return ast.Name(f"{MARK}{len(long_strings) - 1}_")

    lines = ast.unparse(SetAside().visit(ast.parse(text))).split("\n")
    kept, origins, at_fault = [""], {}, set()
    for origin, line in enumerate(lines, 1):
        if line.strip() in ("", *MARKS):
            continue
        for part in re.sub(rf"{MARK}(\d+)_", lambda m: long_strings[int(m[1])], line).split("\n"):
            kept.append(part)
            origins[len(kept)] = origin
            if origin > 1 and lines[origin - 2].strip() == MARK:
                at_fault.add(len(kept))
    return Shown("\n".join([*kept, ""]), origins, at_fault)


def size(texts: Texts) -> int:
    """Lines of Python, not counting those inside strings."""
    lines = [line.strip() for text in texts.values() for line in text.split("\n")]
    return sum(line not in ("", *MARKS) for line in lines)


def _cut(node: Any, how: dict[int, str]) -> None:
    for child in ast.iter_child_nodes(node):
        _cut(child, how)
    for block in _blocks(node):
        kept: list[Any] = []
        for statement in block:
            part = how.get(getattr(statement, "lineno", 0))
            kept += getattr(statement, part, []) if part else [statement]
        block[:] = [statement for statement in kept if not isinstance(statement, ast.Pass)]
        optional = block is getattr(node, "orelse", None) or isinstance(node, ast.Module)
        if not block and not optional:
            block.append(ast.Pass())


def _blocks(node: Any) -> list[list[Any]]:
    blocks = (getattr(node, part, None) for part in ("body", "orelse", "finalbody"))
    return [block for block in blocks if block and isinstance(block, list)]


def _children(node: Any) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from _children(child)


def _header(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a statement, without the statements inside it or a function's parameters."""
    yield node
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.arg):
            yield from _header(child.annotation) if child.annotation else ()
        elif not isinstance(child, ast.stmt):
            yield from _header(child)


def _defined_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    return node.name if isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.ExceptHandler)) else None


def _bound_in(*roots: ast.AST) -> Iterator[str]:
    for node in (node for root in roots for node in ast.walk(root)):
        if isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif name := _defined_by(node):
            yield name


def _outer(statement: Statement) -> set[Name]:
    """What a statement binds for others: a function's parameters are its own."""
    return {name for name in statement.binds if name[0] is not statement.node}


def _is_mark(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and getattr(node.value, "id", None) in MARKS
