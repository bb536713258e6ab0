"""A program's statements, the variables that each uses, and its text without some of them.

A cut only deletes lines, and the imports of what they defined. What remains stands as the user
wrote it, so their patch applies.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpulib.runtime.lines import Site
from gpulib.watch.program import syntax_problem

Texts = dict[str, str]  # Python by file name, the script first

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
_GAP = "# cut by gpulib"  # holds a line's place, so that all trials number their lines alike


class Name(NamedTuple):
    """Globals and attributes go by their spelling alone, since `helpers.scale` may be either."""

    text: str
    function: ast.AST | None = None  # whose local variable it is


@dataclass(eq=False, repr=False)
class Statement:
    """The smallest thing that can be cut. Statements that share a line count as one."""

    file: str
    nodes: list[ast.stmt]
    lines: range
    ancestors: list["Statement"]  # the innermost first
    block: list["Statement"]  # itself and its neighbours
    variables: dict[str, Name]  # the local ones of the functions around it
    children: list["Statement"] = field(default_factory=list)
    parts: list[ast.AST] = field(default_factory=list)  # all its nodes, but not its children's
    defines: set[Name] = field(default_factory=set)  # what it binds, other than by importing it
    reads: set[Name] = field(default_factory=set)
    uses: set[Name] = field(default_factory=set)  # also its attributes, and words in its strings

    def is_a(self, *kinds: type[ast.stmt]) -> bool:
        return all(isinstance(node, kinds) for node in self.nodes)

    def is_inside(self, *kinds: type[ast.stmt]) -> bool:
        return any(outer.is_a(*kinds) for outer in self.ancestors)

    def name(self, text: str) -> Name:
        return self.variables.get(text, Name(text))

    @property
    def following(self) -> list["Statement"]:
        return self.block[self.block.index(self) + 1 :]

    @property
    def is_decorated(self) -> bool:
        return bool(getattr(self.nodes[0], "decorator_list", None))

    @property
    def has_effect(self) -> bool:
        """Whether it is there for more than the variables that it binds."""
        for part in self.parts:
            if isinstance(part, ast.Expr) and isinstance(part.value, ast.Call | ast.Await):
                return True
            if isinstance(part, ast.Attribute | ast.Subscript) and type(part.ctx) is not ast.Load:
                return True  # `os.environ["A"] = "1"`
            if isinstance(part, ast.withitem) and not part.optional_vars:
                return True
        return self.is_decorated  # that may register it, as a fixture or a hook

    def __repr__(self) -> str:
        return f"{self.file}:{self.lines.start}"


class Outline:
    def __init__(self, texts: Texts) -> None:
        self.statements: list[Statement] = []
        self._holders: dict[Site | None, Statement] = {}
        self._lines = {file: text.split("\n") for file, text in texts.items()}
        for file, text in texts.items():
            tree = ast.parse(text)
            _clear_comments(self._lines[file], tree)
            self._add_block(file, tree.body, [], {})

    def at(self, site: Site | None) -> Statement | None:
        """The innermost statement that holds a line."""
        return self._holders.get(site)

    def with_consequences(self, cut: Iterable[Statement]) -> set[Statement]:
        """`cut`, what lies inside it, and what reads a name that nothing would bind any more."""
        gone: set[Statement] = set()
        while fresh := with_descendants(cut) - gone:
            gone |= fresh
            left = [each for each in self.statements if each not in gone]
            lost = {name for each in gone for name in each.defines}
            lost -= {name for each in left for name in each.defines - each.reads}
            cut = [each for each in left if each.reads & lost]
        return gone

    def render(self, gone: set[Statement]) -> Texts:
        """The texts with gaps in the place of `gone`. `closed_up` takes those out."""
        left = [each for each in self.statements if each not in gone]
        lost = {name for each in gone for name in each.defines}
        lost -= {name for each in left for name in each.defines | each.uses}
        files = {file: list(lines) for file, lines in self._lines.items()}
        for each in self.statements:
            lines = files[each.file]
            if each in gone and not gone.intersection(each.ancestors):
                is_elif = re.match(r"\s*elif\b", lines[each.lines.start - 1])
                empties_block = each is each.block[0] and gone.issuperset(each.block)
                needs_pass = empties_block and each.ancestors and not is_elif
                _replace(lines, each, "pass" if needs_pass else "")
            elif each not in gone and (shorter := _import_without(lost, each)):
                _replace(lines, each, shorter)
        return {file: "\n".join(lines) for file, lines in files.items()}

    def _add_block(
        self, file: str, nodes: list[ast.stmt], outer: list[Statement], variables: dict[str, Name]
    ) -> list[Statement]:
        block: list[Statement] = []
        for group in _by_line(nodes):
            node = group[0]
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", [])))
            lines = range(first, _last_line(group[-1]) + 1)
            statement = Statement(file, group, lines, outer, block, variables)
            block.append(statement)
            self.statements.append(statement)
            self._holders |= {(file, line): statement for line in lines}
            inner = _blocks(node)
            if len(group) > 1 or any(self._shares_a_line(file, each[0]) for each in inner):
                statement.parts, inner = [part for each in group for part in ast.walk(each)], []
            else:
                statement.parts = list(_walk(node, ast.stmt))
            inside = variables | _locals_of(node) if isinstance(node, FUNCTIONS) else variables
            _note_names(statement, inside)
            for each in inner:
                statement.children += self._add_block(file, each, [statement, *outer], inside)
        return block

    def _shares_a_line(self, file: str, node: ast.stmt) -> bool:
        """As `y` does in `if x: y`. Columns count bytes."""
        return bool(self._lines[file][node.lineno - 1].encode()[: node.col_offset].strip())


def closed_up(text: str) -> str:
    """A rendered text without its gaps. It begins with a line break, as it will in a literal."""
    text = re.sub(rf"^(?:{_GAP}\n|\n)*{_GAP}\n", "", f"{text.rstrip()}\n", flags=re.MULTILINE)
    return "\n" + text.lstrip("\n")


def with_descendants(statements: Iterable[Statement]) -> set[Statement]:
    return {inner for each in statements for inner in (each, *with_descendants(each.children))}


def with_ancestors(statements: Iterable[Statement]) -> set[Statement]:
    return {outer for each in statements for outer in (each, *each.ancestors)}


def _note_names(statement: Statement, inside: dict[str, Name]) -> None:
    """`inside` differs from its own variables for a `def`, whose parameters lie there."""
    for part in statement.parts:
        if isinstance(part, ast.arg):
            statement.defines.add(inside.get(part.arg, Name(part.arg)))
        elif text := _bound_by(part):
            statement.defines.add(statement.name(text))
        elif isinstance(part, ast.Name):
            statement.reads.add(statement.name(part.id))
        elif isinstance(part, ast.Attribute):
            is_stored = isinstance(part.ctx, ast.Store)
            (statement.defines if is_stored else statement.uses).add(Name(part.attr))
        elif isinstance(part, ast.alias) and part.asname:  # another file's, under a new name
            statement.uses.add(Name(part.name))
            if statement.is_a(ast.ImportFrom):
                statement.defines.add(Name(part.asname))
        elif isinstance(part, ast.Constant) and not syntax_problem(str(part.value), ""):
            # A string that is Python may be run, as by `exec` or `%%time`.
            statement.uses.update(map(Name, re.findall(r"\w+", str(part.value))))
    if statement.is_a(ast.AugAssign):
        statement.reads |= statement.defines
    statement.uses |= statement.reads


def _bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, (*DEFINITIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
        return node.name
    return node.arg if isinstance(node, ast.arg) else None


def _locals_of(function: ast.FunctionDef | ast.AsyncFunctionDef) -> dict[str, Name]:
    nodes = list(_walk(function, *DEFINITIONS, ast.Lambda, ast.comprehension))[1:]
    declarations = [node for node in nodes if isinstance(node, ast.Global | ast.Nonlocal)]
    outer = {text for node in declarations for text in node.names}
    return {text: Name(text, function) for text in set(map(_bound_by, nodes)) - outer if text}


def _walk(node: ast.AST, *skipped: type[ast.AST]) -> Iterator[ast.AST]:
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, skipped):
            yield from _walk(child, *skipped)


def _replace(lines: list[str], statement: Statement, text: str) -> None:
    start, count = statement.lines.start - 1, len(statement.lines)
    indent = lines[start].removesuffix(lines[start].lstrip())
    lines[start : start + count] = [indent + text if text else _GAP] + [_GAP] * (count - 1)


def _import_without(lost: set[Name], statement: Statement) -> str | None:
    """`from helpers import a, b` without the names whose definitions are cut, if it has any."""
    node, *others = statement.nodes
    if others or not isinstance(node, ast.ImportFrom):
        return None
    left = [alias for alias in node.names if Name(alias.name) not in lost]
    # With no name left, the module must still run. Every module has a `__name__`.
    shorter = ast.ImportFrom(node.module, left or [ast.alias("__name__", "_module")], node.level)
    return ast.unparse(shorter) if left != node.names else None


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


def _last_line(node: ast.stmt | ast.expr) -> int:
    return node.end_lineno or node.lineno


def _clear_comments(lines: list[str], tree: ast.Module) -> None:
    """But not `#include`, in a kernel's source."""
    strings = (node for node in ast.walk(tree) if isinstance(node, ast.Constant | ast.JoinedStr))
    quoted = {number for node in strings for number in range(node.lineno, _last_line(node) + 1)}
    for number, line in enumerate(lines, 1):
        if line.lstrip().startswith("#") and number not in quoted:
            lines[number - 1] = _GAP
