"""The arithmetic that a bad index cannot depend on.

In a training loop, nearly every statement shares a variable with every other. But where a library
refuses an index, only integers and shapes decide that. What merely computes floats, after the
failing statement, can reach those neither with the bug nor without it:

    for ids in batches:
        x = table(ids)           # the failing statement
        x = x + attend(x)        # can go, and `attend` with it
        loss = x.mean()          # stays, since something that stays reads it
        losses.append(loss)      # stays, as all does that is there for its effect

With `ids = x.argmax()` in that loop, floats would make the next indices, and nothing could go.
"""

import ast

from gpulib.triage.shrink.coverage import Covered
from gpulib.triage.shrink.outline import (
    DEFINITIONS,
    Name,
    Outline,
    Statement,
    with_ancestors,
    with_descendants,
)

_LOOPS = (ast.For, ast.While)


class Arithmetic:
    """`lines` are the statements that ran, each with what was seen there."""

    def __init__(
        self, outline: Outline, path: list[Statement], lines: list[tuple[Statement, Covered]]
    ) -> None:
        self._all, self._path = outline.statements, path
        self._ran = {statement for statement, _ in lines}
        seen = {(at.name(text), b) for at, each in lines for text, b in each.holds_floats.items()}
        self._floats = {name for name, _ in seen if (name, False) not in seen}
        self._variables = {name for each in self._all for name in each.defines}
        on_path = [each for each in with_ancestors(path) if not each.is_a(*DEFINITIONS)]
        self._later = with_descendants(later for each in on_path for later in each.following)
        # The variables that the failing statement's indices may come from.
        self._sources = {name for each in path for name in each.uses} & self._variables
        while more := self._reads_of(self._sources - self._floats) - self._sources:
            self._sources |= more
        self.statements = set(filter(self._only_computes, (self._later & self._ran) - {*on_path}))
        while serving := set(filter(self._only_serves_it, self._all)) - self.statements:
            self.statements |= serving

    def may_matter_to(self, statement: Statement) -> bool:
        """Whether it may need the arithmetic once the bug is mended, which no trial would show."""
        is_later, takes_floats = statement in self._later, bool(statement.reads & self._floats)
        if is_later and statement not in self._ran:
            return True
        if statement.is_a(ast.If, ast.While, ast.Assert):
            return takes_floats
        if statement.is_a(ast.Return):  # of several results, one may be an index
            return is_later and takes_floats and isinstance(statement.parts[1], ast.Tuple)
        # A call on the path gets floats from inside, and a loop brings them round to earlier lines.
        comes_after = takes_floats and (is_later or statement.is_inside(*_LOOPS))
        calls = sum(isinstance(part, ast.Call) for part in statement.parts)
        takes_result = statement in self._path and not (statement.is_a(ast.Expr) and calls == 1)
        if not (comes_after or takes_result) or statement.defines & self._floats:
            return False
        changed = statement.defines | (statement.reads if statement.has_effect else set())
        return bool(changed & self._sources - self._floats)

    def _reads_of(self, names: set[Name]) -> set[Name]:
        makers = [each for each in self._all if each.defines & names]
        return {name for each in makers for name in each.uses} & self._variables

    def _only_computes(self, statement: Statement) -> bool:
        """An assignment of floats, or an `if` on floats that at most ends a loop early."""
        if statement.is_a(ast.Assign, ast.AugAssign) and not statement.has_effect:
            touched = statement.defines
        elif statement.is_a(ast.If) and _is_aside(statement):
            touched = statement.reads & self._variables
        else:
            return False
        # The table that is indexed has floats too, and a loop may be meant to let it grow.
        reads = ((each, name) for each in self._path for name in each.reads)
        tables = {name for each, name in reads if each.is_inside(*_LOOPS) or not name.function}
        return bool(touched) and touched <= self._floats - tables

    def _only_serves_it(self, statement: Statement) -> bool:
        """A loop of nothing but arithmetic, or a definition that nothing else uses."""
        if statement.is_a(ast.For):
            return bool(statement.children) and self.statements.issuperset(statement.children)
        sets_attribute = statement.is_a(ast.Assign) and "self" in statement.variables
        if not (statement.is_a(*DEFINITIONS) or sets_attribute):
            return False
        names = {name for name in statement.defines if not name.function}
        users = [one for one in self._all if one.uses & names and statement not in one.ancestors]
        return bool(users) and with_descendants(self.statements).issuperset(users)


def _is_aside(statement: Statement) -> bool:
    """Whether the code around it would end without it, and give the same kind of result."""
    parts = [part for each in with_descendants([statement]) for part in each.parts]
    if any(isinstance(part, ast.Return | ast.Yield | ast.Continue) for part in parts):
        return False
    loops = [outer.nodes[0] for outer in statement.ancestors if outer.is_a(*_LOOPS)]
    return all(" in range(" in ast.unparse(loop).partition("\n")[0] for loop in loops)
