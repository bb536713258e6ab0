"""A program's statements, and its text without some of them.

A cut only ever deletes lines. What remains stands as the user wrote it, so their patch applies.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpulib.runtime.lines import Site
from gpulib.triage.shrink import names
from gpulib.triage.shrink.names import ATTRIBUTE, FUNCTIONS, IMPORTS, OF_SELF, FunctionScope, Name

Texts = dict[str, str]  # Python by file name, the script first
STOP = "raise SystemExit  # the failing run got no further"


@dataclass(eq=False, repr=False)
class Statement:
    """The smallest thing that can be cut. Statements that share a line count as one."""

    file: str
    nodes: list[ast.stmt]
    lines: range
    parent: "Statement | None"
    block: list["Statement"]  # itself and its neighbours
    children: list["Statement"] = field(default_factory=list)
    binds: set[Name] = field(default_factory=set)
    reads: set[Name] = field(default_factory=set)
    else_lines: range = range(0)  # if it stands in an `else`, all the lines of that

    def is_a(self, *kinds: type[ast.stmt]) -> bool:
        return all(isinstance(node, kinds) for node in self.nodes)

    def ancestors(self) -> Iterator["Statement"]:
        if self.parent:
            yield self.parent
            yield from self.parent.ancestors()

    def descendants(self) -> Iterator["Statement"]:
        for child in self.children:
            yield child
            yield from child.descendants()

    def following(self) -> list["Statement"]:
        return self.block[self.block.index(self) + 1 :]

    def __repr__(self) -> str:
        return f"{self.file}:{self.lines.start}"


class Rendered(NamedTuple):
    texts: Texts
    origins: dict[Site, Site]  # for each line, where it stood before the cuts


class Outline:
    """`ran` is the lines that the failing run reached.

    A function that it never entered is one statement, and is not cut inside. It may be a Triton
    or Numba kernel, or have run in another process.
    """

    def __init__(self, texts: Texts, ran: Iterable[Site] = ()) -> None:
        self.texts, self._ran = texts, set(ran)
        self.statements: list[Statement] = []
        self._filler: dict[str, set[int]] = {}
        for file, text in texts.items():
            tree = ast.parse(text)
            self._filler[file] = _blank_and_comment_lines(text, tree)
            self._add_block(file, tree.body, None, [])
        self.binders: dict[Name, list[Statement]] = defaultdict(list)
        for statement in self.statements:
            for name in statement.binds:
                self.binders[name].append(statement)
        for statement in self.statements:
            statement.reads |= {
                Name(ATTRIBUTE, n.text) for n in statement.reads if self._is_foreign(n)
            }

    def at(self, site: Site) -> Statement | None:
        """The innermost statement that holds a line."""
        file, line = site
        holders = [each for each in self.statements if each.file == file and line in each.lines]
        return holders[-1] if holders else None

    def ran(self, statement: Statement) -> bool:
        return any((statement.file, line) in self._ran for line in statement.lines)

    def with_consequences(self, cut: Iterable[Statement]) -> frozenset[Statement]:
        """`cut`, what lies inside it, and what reads a name that nothing would bind any more."""
        gone: set[Statement] = set()
        fresh = set(cut)
        while fresh:
            gone |= fresh | {inner for statement in fresh for inner in statement.descendants()}
            lost = {
                name
                for name, binders in self.binders.items()
                if name.scope != ATTRIBUTE and gone.issuperset(binders)
            }
            fresh = {each for each in self.statements if each not in gone and each.reads & lost}
        return frozenset(gone)

    def render(self, gone: frozenset[Statement], stop: Statement | None = None) -> Rendered:
        """The texts without `gone`, comment lines or most blank ones. STOP replaces `stop`.

        Each text begins with a line break, so that it starts on a line of its own in a literal.
        """
        read = {name for each in self.statements if each not in gone for name in each.reads}
        texts: Texts = {}
        origins: dict[Site, Site] = {}
        for file in self.texts:
            lines = sorted(self._kept_lines(file, gone, stop, read).items())
            texts[file] = "\n".join(["", *(line for _, line in lines), ""])
            origins |= {(file, new): (file, old) for new, (old, _) in enumerate(lines, 2)}
        return Rendered(texts, origins)

    def _kept_lines(
        self, file: str, gone: frozenset[Statement], stop: Statement | None, read: set[Name]
    ) -> dict[int, str]:
        original = dict(enumerate(self.texts[file].split("\n"), 1))
        lines = {n: line for n, line in original.items() if n not in self._filler[file]}
        for statement in self.statements:
            if statement.file != file or statement.parent in gone:
                continue
            _edit(lines, original, statement, gone, stop, read)
            above = statement.lines.start - 1
            if statement not in gone and original.get(above) == "" and min(lines) < above:
                lines[above] = ""
        return lines

    def _is_foreign(self, name: Name) -> bool:
        """Whether a global comes from another file, where it is an attribute of the module."""
        binders = self.binders.get(name, [])
        return name.scope in self.texts and all(each.is_a(*IMPORTS) for each in binders)

    def _add_block(
        self,
        file: str,
        nodes: list[ast.stmt],
        parent: Statement | None,
        scopes: list[FunctionScope],
    ) -> list[Statement]:
        block: list[Statement] = []
        for group in _by_line(nodes):
            lines = range(_first_line(group[0]), _last_line(group[-1]) + 1)
            statement = Statement(file, group, lines, parent, block)
            block.append(statement)
            self.statements.append(statement)
            is_whole = len(group) > 1 or self._stays_whole(file, group[0])
            for node in group:
                self._note_names(statement, node, scopes, is_whole)
            if not is_whole:
                self._add_children(statement, scopes)
        return block

    def _add_children(self, statement: Statement, scopes: list[FunctionScope]) -> None:
        (node,) = statement.nodes
        if isinstance(node, FUNCTIONS):
            scopes = [names.scope_of(node), *scopes]
        previous_end = 0
        for nodes in _blocks(node):
            block = self._add_block(statement.file, nodes, statement, scopes)
            statement.children += block
            if nodes is getattr(node, "orelse", None):
                for child in block:
                    child.else_lines = range(previous_end + 1, block[-1].lines.stop)
            previous_end = _last_line(nodes[-1])

    def _stays_whole(self, file: str, node: ast.stmt) -> bool:
        lines = self.texts[file].split("\n")
        for first in (block[0] for block in _blocks(node)):
            if lines[first.lineno - 1].encode()[: first.col_offset].strip():  # `if x: y`
                return True
        if isinstance(node, FUNCTIONS):
            body = range(node.body[0].lineno, _last_line(node) + 1)
            return not any((file, line) in self._ran for line in body)
        return False

    def _note_names(
        self, statement: Statement, node: ast.stmt, scopes: list[FunctionScope], is_whole: bool
    ) -> None:
        def resolve(text: str, within: list[FunctionScope]) -> Name:
            owners = (scope.function for scope in within if text in scope.variables)
            return Name(next(owners, statement.file), text)

        inside = [names.scope_of(node), *scopes] if isinstance(node, FUNCTIONS) else scopes
        in_class = statement.parent is not None and statement.parent.is_a(ast.ClassDef)
        is_exported = not scopes and statement.file != next(iter(self.texts))
        for part in ast.walk(node) if is_whole else names.header(node):
            text = names.bound_by(part)
            within = scopes if part is node else inside
            if isinstance(part, ast.arg):
                if inside is not scopes:
                    statement.binds.add(resolve(part.arg, inside))
            elif text and in_class and within is scopes:
                statement.binds |= {Name(ATTRIBUTE, text), Name(OF_SELF, text)}
            elif text:
                statement.binds.add(resolve(text, within))
                if is_exported and within is scopes:
                    statement.binds.add(Name(ATTRIBUTE, text))
            elif isinstance(part, ast.Name):
                statement.reads.add(resolve(part.id, within))
            elif isinstance(part, ast.Attribute):
                _note_attribute(statement, part, in_function=inside is not scopes)
            if isinstance(part, ast.alias) and part.asname:
                statement.reads.add(Name(ATTRIBUTE, part.name))
        if isinstance(node, ast.AugAssign):  # it needs the name to be bound already
            statement.reads |= statement.binds
            statement.binds = set()


def count_lines(texts: Texts) -> int:
    return sum(1 for text in texts.values() for line in text.split("\n") if line.strip())


def _note_attribute(statement: Statement, node: ast.Attribute, in_function: bool) -> None:
    if in_function and isinstance(node.ctx, ast.Store):  # the function never ran
        return
    noted = statement.binds if isinstance(node.ctx, ast.Store) else statement.reads
    noted.add(Name(ATTRIBUTE, node.attr))
    if isinstance(node.value, ast.Name) and node.value.id == "self":
        noted.add(Name(OF_SELF, node.attr))


def _edit(
    lines: dict[int, str],
    original: dict[int, str],
    statement: Statement,
    gone: frozenset[Statement],
    stop: Statement | None,
    read: set[Name],
) -> None:
    """Change `lines` as far as one statement is concerned."""
    first = original[statement.lines.start]
    indent = first[: len(first) - len(first.lstrip())]
    removed, replacement = statement.lines, None
    if statement not in gone:
        replacement = _shorter_import(statement, read)
        if replacement is None:
            return
    elif statement is stop:
        replacement = STOP
    elif statement is statement.block[0] and gone.issuperset(statement.block):
        if statement.else_lines:
            removed = statement.else_lines
        elif statement.parent:
            replacement = "pass"
    for number in removed:
        lines.pop(number, None)
    if replacement:
        lines[statement.lines.start] = indent + replacement


def _shorter_import(statement: Statement, read: set[Name]) -> str | None:
    """An import of several names, with only those that are still read."""
    node, *others = statement.nodes
    if others or not isinstance(node, IMPORTS):
        return None
    wanted = {name.text for name in statement.binds & read}
    aliases = [
        alias for alias in node.names if names.bound_by(alias) in wanted or names.is_staple(alias)
    ]
    if len(aliases) in (0, len(node.names)):
        return None
    if isinstance(node, ast.Import):
        return ast.unparse(ast.Import(aliases))
    return ast.unparse(ast.ImportFrom(node.module, aliases, node.level))


def _by_line(nodes: list[ast.stmt]) -> list[list[ast.stmt]]:
    groups: list[list[ast.stmt]] = []
    for node in nodes:
        if groups and node.lineno == _last_line(groups[-1][-1]):
            groups[-1].append(node)
        else:
            groups.append([node])
    return groups


def _blocks(node: ast.stmt) -> list[list[ast.stmt]]:
    """The lists of statements inside a statement, in the order of the text."""
    clauses = [*getattr(node, "handlers", []), *getattr(node, "cases", [])]
    blocks = [getattr(node, "body", []), *(clause.body for clause in clauses)]
    blocks += [getattr(node, "orelse", []), getattr(node, "finalbody", [])]
    return [block for block in blocks if block]


def _first_line(node: ast.stmt) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", [])))


def _last_line(node: ast.stmt | ast.expr) -> int:
    return node.end_lineno or node.lineno


def _blank_and_comment_lines(text: str, tree: ast.Module) -> set[int]:
    lines = enumerate(text.split("\n"), 1)
    found = {number for number, line in lines if line.strip()[:1] in ("", "#")}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant | ast.JoinedStr):  # `#include`, in a kernel's source
            found -= set(range(node.lineno, _last_line(node) + 1))
    return found
