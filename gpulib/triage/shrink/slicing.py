"""The slice: the statements that must stay, because the failure or its fix may depend on them.

A trial shows what the program does *with* its bug. It cannot show what a statement will do once the
bug is mended. A kernel whose guard is the wrong way round writes nothing, so the program fails just
the same without the launch. So the slice comes from reading the program, and errs towards more:

    torch.manual_seed(0)   # stays: it is there for its effect, and nothing tells what that reaches
    x = zeros(n)           # stays: the failing statement mentions x
    tail = x[2:]           # stays: whatever mentions x may change it, or make a view of it
    size = 4 * n           # stays: it mentions n, and a patch may well use it in the place of n
    noise = ones(8)        # can go
    print(x.sum())         # can go
    assert x.sum() == 3    # the failing statement
"""

import ast
from collections.abc import Iterable, Iterator

from gpulib.triage.shrink.arithmetic import Arithmetic
from gpulib.triage.shrink.coverage import Covered
from gpulib.triage.shrink.outline import (
    DEFINITIONS,
    FUNCTIONS,
    Outline,
    Statement,
    with_ancestors,
    with_descendants,
)

# These decide how the code around them goes on, or what its names mean.
_CONTROL = (ast.Return, ast.Yield, ast.YieldFrom, ast.Raise, ast.Assert, ast.Break, ast.Continue)
_DECLARATIONS = (ast.Import, ast.ImportFrom, ast.Global, ast.Nonlocal)


class Slicer:
    """`path` is the failing statement and the calls that led to it.

    If `output_is_read`, as by a parent process, a `print` has an effect like any other call.
    """

    def __init__(
        self,
        outline: Outline,
        path: list[Statement],
        covered: list[Covered],
        output_is_read: bool = False,
        floats_matter: bool = True,
    ) -> None:
        self._statements, self._path = outline.statements, with_ancestors(path)
        # Libraries do not count: two statements that both use NumPy share nothing by that.
        self._variables = {name for each in self._statements for name in each.defines}
        definitions = [each for each in self._statements if each.is_a(*DEFINITIONS)]
        self._callables = {name for each in definitions for name in each.defines}
        self._prints = set() if output_is_read else set(filter(_is_print, self._statements))
        lines = [(at, each) for each in covered if (at := outline.at(each.site))]
        ran = {statement for statement, _ in lines}
        self._roots = {statement for statement, each in lines if each.launches}
        self._roots |= {each for each in self._statements if each.has_effect} - self._prints
        # A function that was never entered stays whole or goes whole. It may be a Triton kernel.
        self._unentered = {
            each for each in definitions if each.children and ran.isdisjoint(each.children)
        }
        self._too_late = set(self._after_the_failure())
        self._arithmetic = None if floats_matter else Arithmetic(outline, path, lines)

    def slice(self, also: Iterable[Statement] = ()) -> set[Statement]:
        """All that must stay, if the statements `also` do."""
        start = self._path | with_ancestors(also)
        uncalled = {each for each in self._unentered if not each.is_decorated}
        if self._arithmetic:
            kept = self._closure(start, uncalled | self._arithmetic.statements)
            if not any(map(self._arithmetic.may_matter_to, kept)):
                return kept
        return self._closure(start, uncalled)

    def _closure(self, kept: set[Statement], on_demand: set[Statement]) -> set[Statement]:
        """Those `on_demand` stay only to give a name that is used its first value."""
        too_late = with_descendants(self._too_late - kept)
        while True:
            used = {name for each in kept for name in each.uses}
            shared = used.union(*(each.defines for each in kept)) & self._variables
            asleep, more = with_descendants(on_demand - kept), set()
            for each in set(self._statements) - kept - too_late:
                if each.ancestors and self._is_member(each, kept):
                    stays = True
                elif each in asleep:
                    outer = asleep.intersection(each.ancestors)
                    is_hidden = any(one.is_a(*DEFINITIONS) for one in outer)
                    stays = not is_hidden and bool(used & (each.defines - each.reads))
                elif each in self._prints:  # only the user's own functions may do more in one
                    stays = bool(each.uses & shared & self._callables)
                else:
                    is_linked = bool((each.defines | each.uses) & shared)
                    stays = is_linked or each in self._roots or _steers(each, kept)
                if stays:
                    more.add(each)
            if not more:
                return kept
            kept = kept | with_ancestors(more)

    def _is_member(self, statement: Statement, kept: set[Statement]) -> bool:
        """Whether it is part of what is around it, whatever names it uses."""
        parent = statement.ancestors[0]
        return parent in kept and (
            parent.is_a(ast.ClassDef)  # Python and libraries use members without naming them
            or statement.is_inside(ast.Try, ast.TryStar, ast.With)  # what it raises may be caught
            or not self._unentered.isdisjoint(statement.ancestors)
        )

    def _after_the_failure(self) -> Iterator[Statement]:
        """The rest of the script and of its `main()`, and the tests that follow the failing one."""
        for test in filter(_is_test, self._path):
            yield from filter(_is_test, test.following)
        block = self._statements[0].block
        while calls := [each for each in block if each in self._path]:
            last = calls[-1]
            yield from last.following
            if last.is_a(ast.If):
                block = next((each.block for each in last.children if each in self._path), [])
            else:
                block = self._body_run_only_by(last)

    def _body_run_only_by(self, statement: Statement) -> list[Statement]:
        """That of `main`, if the statement is `main()` and no other names it."""
        call = getattr(statement.nodes[0], "value", None)
        if not (statement.is_a(ast.Expr) and isinstance(call, ast.Call)):
            return []
        name = statement.name(ast.unparse(call.func))
        naming = [each for each in self._statements if name in each.defines | each.uses]
        others = [each for each in naming if each is not statement]
        is_plain = len(others) == 1 and others[0].is_a(*FUNCTIONS) and not others[0].is_decorated
        return others[0].children if is_plain else []


def _steers(statement: Statement, kept: set[Statement]) -> bool:
    """Whether it decides how a block that stays goes on."""
    if statement.is_a(*DEFINITIONS) or not kept.issuperset(statement.ancestors):
        return False
    parts = (part for each in with_descendants([statement]) for part in each.parts)
    return any(isinstance(part, (*_CONTROL, *_DECLARATIONS)) for part in parts)


def _is_print(statement: Statement) -> bool:
    goes_to_a_file = any(getattr(part, "arg", None) == "file" for part in statement.parts)
    is_call = all(ast.unparse(node).startswith("print(") for node in statement.nodes)
    return is_call and not goes_to_a_file


def _is_test(statement: Statement) -> bool:
    """By the rule of both pytest and unittest."""
    node = statement.nodes[0]
    return isinstance(node, FUNCTIONS) and node.name.startswith("test")
