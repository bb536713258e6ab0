"""A program's statements, and its text without some of them.

A cut only deletes lines, and the imports of what they defined. What remains stands as the user
wrote it, so their patch applies.
"""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpulib.runtime.lines import Site
from gpulib.triage.shrink import names
from gpulib.triage.shrink.names import FUNCTIONS, Locals, Name

Texts = dict[str, str]  # Python by file name, the script first


@dataclass(eq=False, repr=False)
class Statement:
    """The smallest thing that can be cut. Statements that share a line count as one."""

    file: str
    nodes: list[ast.stmt]
    lines: range
    parent: "Statement | None"
    block: list["Statement"]  # itself and its neighbours
    children: list["Statement"] = field(default_factory=list)
    parts: list[ast.AST] = field(default_factory=list)  # all its nodes, but not its children's
    binds: set[Name] = field(default_factory=set)
    defines: set[Name] = field(default_factory=set)  # what it binds, other than by importing it
    reads: set[Name] = field(default_factory=set)
    mentions: set[Name] = field(default_factory=set)  # what it defines, reads or hints at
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


Cut = frozenset[Statement]


class Rendered(NamedTuple):
    texts: Texts
    origins: dict[Site, Site]  # for each line, where it stood before the cuts


class Outline:
    """`ran` is the lines that the failing run reached, if that is known.

    A function that it never entered is one statement, and is not cut inside. It may be a Triton
    or Numba kernel.
    """

    def __init__(self, texts: Texts, ran: set[Site] | None = None) -> None:
        self.texts, self._ran = texts, ran
        self.statements: list[Statement] = []
        self._filler: dict[str, set[int]] = {}
        for file, text in texts.items():
            tree = ast.parse(text)
            self._filler[file] = _blank_and_comment_lines(text, tree)
            self._add_block(file, tree.body, None, {})

    def at(self, site: Site) -> Statement | None:
        """The innermost statement that holds a line."""
        file, line = site
        holders = [each for each in self.statements if each.file == file and line in each.lines]
        return holders[-1] if holders else None

    def was_never_entered(self, statement: Statement) -> bool:
        node = statement.nodes[0]
        if self._ran is None or not isinstance(node, FUNCTIONS):
            return False
        body = range(node.body[0].lineno, statement.lines.stop)
        return not any((statement.file, line) in self._ran for line in body)

    def with_consequences(self, cut: Iterable[Statement]) -> Cut:
        """`cut`, what lies inside it, and what reads a name that nothing would bind any more."""
        gone: set[Statement] = set()
        fresh = set(cut)
        while fresh:
            gone |= fresh | {inner for statement in fresh for inner in statement.descendants()}
            left = [each for each in self.statements if each not in gone]
            lost = {name for each in gone for name in each.binds}
            lost -= {name for each in left for name in each.binds}
            fresh = {each for each in left if each.reads & lost}
        return frozenset(gone)

    def render(self, gone: Cut = frozenset()) -> Rendered:
        """The texts without `gone`, comment lines or most blank ones.

        Each text begins with a line break, so that it starts on a line of its own in a literal.
        """
        lost = {name for each in gone for name in each.defines}
        lost -= {name for each in self.statements if each not in gone for name in each.mentions}
        texts: Texts = {}
        origins: dict[Site, Site] = {}
        for file in self.texts:
            lines = sorted(self._kept_lines(file, gone, lost).items())
            texts[file] = "\n".join(["", *(line for _, line in lines), ""])
            origins |= {(file, new): (file, old) for new, (old, _) in enumerate(lines, 2)}
        return Rendered(texts, origins)

    def _kept_lines(self, file: str, gone: Cut, lost: set[Name]) -> dict[int, str]:
        original = dict(enumerate(self.texts[file].split("\n"), 1))
        lines = {n: line for n, line in original.items() if n not in self._filler[file]}
        for statement in self.statements:
            if statement.file != file or statement.parent in gone:
                continue
            above = statement.lines.start - 1
            if statement in gone:
                _delete(statement, lines, gone)
                continue
            if original.get(above) == "" and min(lines) < above:
                lines[above] = ""
            if shorter := _import_without(lost, statement):
                _replace(statement, lines, shorter)
        return lines

    def _add_block(
        self, file: str, nodes: list[ast.stmt], parent: Statement | None, variables: Locals
    ) -> list[Statement]:
        block: list[Statement] = []
        for group in _by_line(nodes):
            lines = range(_first_line(group[0]), _last_line(group[-1]) + 1)
            statement = Statement(file, group, lines, parent, block)
            block.append(statement)
            self.statements.append(statement)
            is_whole = self._stays_whole(statement)
            walk = ast.walk if is_whole else names.header
            statement.parts = [part for node in group for part in walk(node)]
            inside = variables
            if isinstance(group[0], FUNCTIONS):
                inside = variables | names.locals_of(group[0])
            _note_names(statement, variables, inside)
            if not is_whole:
                self._add_children(statement, inside)
        return block

    def _add_children(self, statement: Statement, variables: Locals) -> None:
        (node,) = statement.nodes
        previous_end = 0
        for nodes in _blocks(node):
            block = self._add_block(statement.file, nodes, statement, variables)
            statement.children += block
            if nodes is getattr(node, "orelse", None):
                for child in block:
                    child.else_lines = range(previous_end + 1, block[-1].lines.stop)
            previous_end = _last_line(nodes[-1])

    def _stays_whole(self, statement: Statement) -> bool:
        for first, *_ in _blocks(statement.nodes[0]):
            line = self.texts[statement.file].split("\n")[first.lineno - 1]
            if line.encode()[: first.col_offset].strip():  # `if x: y`
                return True
        return len(statement.nodes) > 1 or self.was_never_entered(statement)


def count_lines(texts: Texts) -> int:
    return sum(1 for text in texts.values() for line in text.split("\n") if line.strip())


def _note_names(statement: Statement, outside: Locals, inside: Locals) -> None:
    """The scopes differ for a `def`, whose name and default values lie outside it."""
    node = statement.nodes[0]
    defaults = [*node.args.defaults, *node.args.kw_defaults] if isinstance(node, FUNCTIONS) else []
    outer_parts = {node, *(part for value in defaults if value for part in ast.walk(value))}
    for part in statement.parts:
        variables = outside if part in outer_parts else inside
        if text := names.bound_by(part):
            statement.binds.add(variables.get(text, Name(text)))
        elif isinstance(part, ast.Name):
            statement.reads.add(variables.get(part.id, Name(part.id)))
        statement.mentions.update(map(Name, names.hinted_by(part)))
    if statement.is_a(ast.AugAssign):  # it needs the name to be bound already
        statement.reads, statement.binds = statement.reads | statement.binds, set()
    imported = [text for part in statement.parts for text in names.imported_by(part)]
    statement.defines = {name for name in statement.binds if name.text not in imported}
    statement.mentions |= statement.defines | statement.reads


def _delete(statement: Statement, lines: dict[int, str], gone: Cut) -> None:
    """An `else` goes with the last of its statements. Any other empty block gets a `pass`."""
    empties_block = statement is statement.block[0] and gone.issuperset(statement.block)
    if empties_block and statement.parent and not statement.else_lines:
        _replace(statement, lines, "pass")
        return
    for number in [*statement.lines, *(statement.else_lines if empties_block else ())]:
        lines.pop(number, None)


def _replace(statement: Statement, lines: dict[int, str], text: str) -> None:
    first = lines[statement.lines.start]
    for number in statement.lines:
        lines.pop(number, None)
    lines[statement.lines.start] = first.removesuffix(first.lstrip()) + text


def _import_without(lost: set[Name], statement: Statement) -> str | None:
    """`from helpers import a, b` without the names whose definitions are cut, if it has any."""
    node, *others = statement.nodes
    if others or not isinstance(node, ast.ImportFrom) or not statement.binds & lost:
        return None
    left = [alias for alias in node.names if Name(alias.name) not in lost]
    # With no name left, the module must still run. Every module has a `__name__`.
    return ast.unparse(
        ast.ImportFrom(node.module, left or [ast.alias("__name__", "_module")], node.level)
    )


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
