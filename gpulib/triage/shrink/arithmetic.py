"""The arithmetic that a bad index cannot depend on.

In a training loop, nearly every statement shares a variable with every other. But where a library
refuses an index, only integers and shapes decide that. What merely computes floats, after the
failing statement, can reach those neither with the bug nor without it:

    for ids in batches:
        x = table(ids)           # the failing statement
        x = x + attend(x)        # can go, and `attend` with it
        loss = x.mean()          # stays, since something that stays reads it
        losses.append(loss)      # stays, as all does that is there for its effect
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


class Arithmetic:
    """`lines` are the statements that ran, each with what was seen there."""

    def __init__(
        self, outline: Outline, path: list[Statement], lines: list[tuple[Statement, Covered]]
    ) -> None:
        self._all, self._ran = outline.statements, {statement for statement, _ in lines}
        seen = {
            (at.name(text), flag) for at, each in lines for text, flag in each.holds_floats.items()
        }
        self._floats = {name for name, _ in seen if (name, False) not in seen}
        on_path = [each for each in with_ancestors(path) if not each.is_a(*DEFINITIONS)]
        self._later = with_descendants(later for each in on_path for later in each.following)
        # The table that is indexed has floats too, and a loop may be meant to let it grow.
        in_loops = {n for each in path if each.is_inside(ast.For, ast.While) for n in each.reads}
        free = self._floats - in_loops - {n for each in path for n in each.reads if not n.function}
        variables = {name for each in self._all for name in each.defines}
        self.statements: set[Statement] = set()
        for each in (self._later & self._ran) - set(on_path):
            is_assignment = each.is_a(ast.Assign, ast.AugAssign) and not each.has_effect
            touched = each.defines if is_assignment else each.reads & variables
            if touched and touched <= free and (is_assignment or _is_aside(each)):
                self.statements.add(each)
        while more := set(filter(self._only_serves_it, self._all)) - self.statements:
            self.statements |= more

    def may_matter_to(self, statement: Statement) -> bool:
        """Whether a statement might fail without the arithmetic, where no trial would show that."""
        tests_floats = (
            statement.is_a(ast.If, ast.While, ast.Assert) and statement.reads & self._floats
        )
        return bool(tests_floats) or (statement in self._later and statement not in self._ran)

    def _only_serves_it(self, statement: Statement) -> bool:
        """A loop of nothing but arithmetic, or a definition that nothing else uses."""
        if statement.is_a(ast.For):
            return bool(statement.children) and self.statements.issuperset(statement.children)
        sets_attribute = statement.is_a(ast.Assign) and Name("self") != statement.name("self")
        if not (statement.is_a(*DEFINITIONS) or sets_attribute):
            return False
        names = {name for name in statement.defines if not name.function}
        users = [
            each for each in self._all if each.uses & names and statement not in each.ancestors
        ]
        return bool(users) and with_descendants(self.statements).issuperset(users)


def _is_aside(statement: Statement) -> bool:
    """Whether it is an `if` that at most ends a loop which would end anyway."""
    parts = [part for each in with_descendants([statement]) for part in each.parts]
    if any(isinstance(part, ast.Return | ast.Yield | ast.Continue) for part in parts):
        return False
    loops = [outer.nodes[0] for outer in statement.ancestors if outer.is_a(ast.For, ast.While)]
    is_counted = all(" in range(" in ast.unparse(loop).partition("\n")[0] for loop in loops)
    return statement.is_a(ast.If) and is_counted
