"""The slice: the statements that must stay, because the failure or its fix may depend on them.

A trial shows what the program does *with* its bug. It cannot show what a statement will do once the
bug is mended. A kernel whose guard is the wrong way round writes nothing, so the program fails just
the same without the launch. So the slice comes from reading the program, and errs towards more:

    torch.manual_seed(0)   # stays: it is there for its effect, and nothing tells what that reaches
    x = zeros(n)           # stays: the failing statement mentions x
    tail = x[2:]           # stays: whatever mentions x may change it, or make a view of it
    size = 4 * n           # stays: it mentions n, and a patch may well use it in the place of n
    noise = ones(8)        # can go
    print(noise.sum())     # can go
    assert x.sum() == 3    # the failing statement
"""

import ast
from collections.abc import Iterable

from gpulib.triage.shrink.names import FUNCTIONS
from gpulib.triage.shrink.outline import Outline, Statement

# These decide how the code around them goes on, or what its names mean.
_CONTROL = (ast.Return, ast.Yield, ast.YieldFrom, ast.Raise, ast.Assert, ast.Break, ast.Continue)
_DECLARATIONS = (ast.Import, ast.ImportFrom, ast.Global, ast.Nonlocal)


class Slicer:
    """`path` is the failing statement and the calls that led to it.

    `launches` are the statements that launch the user's own kernels. If `output_is_read`, as by a
    parent process, a `print` has an effect like any other call.
    """

    def __init__(
        self,
        outline: Outline,
        path: Iterable[Statement],
        launches: Iterable[Statement] = (),
        output_is_read: bool = False,
    ) -> None:
        self._outline, self._path = outline, _with_ancestors(path)
        # Libraries do not count: two statements that both use NumPy share nothing by that.
        self._variables = {name for each in outline.statements for name in each.defines}
        # A function that never ran can matter only to code that names it.
        self._uncalled = set(filter(outline.was_never_entered, outline.statements))
        effects = {each for each in outline.statements if _has_effect(each, output_is_read)}
        # A decorator may register its function, as a fixture or a hook.
        decorated = [s for s in outline.statements if getattr(s.nodes[0], "decorator_list", None)]
        self._roots = {*launches, *(effects - self._uncalled), *decorated}

    def slice(self, also: Iterable[Statement] = ()) -> set[Statement]:
        """All that must stay, if the statements `also` do."""
        kept = self._path | _with_ancestors(also)
        too_late = _with_descendants(self._after_the_failure() - kept)
        candidates = set(self._outline.statements) - too_late
        kept |= self._roots & candidates
        while True:
            shared = {name for each in kept for name in each.mentions} & self._variables
            more = _with_ancestors(kept)
            for each in candidates - kept:
                linked_by = each.defines if each in self._uncalled else each.mentions
                if linked_by & shared or _belongs_to(each, kept):
                    more.add(each)
            if more == kept:
                return kept
            kept = more

    def _after_the_failure(self) -> set[Statement]:
        """The rest of the script, and the tests that follow the failing one."""
        script = next(iter(self._outline.texts))
        outermost = [each for each in self._path if not each.parent and each.file == script]
        later: set[Statement] = set()
        if outermost:
            last = max(outermost, key=lambda each: each.lines.start)
            later.update(last.following())
        for test in filter(_is_test, self._path):
            later.update(filter(_is_test, test.following()))
        return later


def _has_effect(statement: Statement, output_is_read: bool) -> bool:
    """Whether it is there for more than the variables that it binds."""
    for part in statement.parts:
        if isinstance(part, ast.Expr) and isinstance(part.value, ast.Call | ast.Await):
            if output_is_read or not _is_print(part.value):
                return True
        elif isinstance(part, ast.Attribute | ast.Subscript):
            if not isinstance(part.ctx, ast.Load):  # `os.environ["A"] = "1"`
                return True
        elif isinstance(part, ast.withitem) and not part.optional_vars:
            return True
    return False


def _belongs_to(statement: Statement, kept: set[Statement]) -> bool:
    """Whether it is part of what is around it, whatever names it uses."""
    parent = statement.parent
    if parent and parent not in kept:
        return False
    if parent and parent.is_a(ast.ClassDef):  # Python and libraries use members without naming them
        return True
    if any(outer.is_a(ast.Try, ast.TryStar, ast.With) for outer in statement.ancestors()):
        return True  # it may count by raising an exception that is caught
    if statement.is_a(*FUNCTIONS, ast.ClassDef):
        return False
    parts = (part for each in _with_descendants([statement]) for part in each.parts)
    return any(isinstance(part, (*_CONTROL, *_DECLARATIONS)) for part in parts)


def _is_print(value: ast.expr) -> bool:
    if not isinstance(value, ast.Call) or any(each.arg == "file" for each in value.keywords):
        return False
    return isinstance(value.func, ast.Name) and value.func.id == "print"


def _is_test(statement: Statement) -> bool:
    """By the rule of both pytest and unittest."""
    node = statement.nodes[0]
    return isinstance(node, FUNCTIONS) and node.name.startswith("test")


def _with_ancestors(statements: Iterable[Statement]) -> set[Statement]:
    return {outer for each in statements for outer in (each, *each.ancestors())}


def _with_descendants(statements: Iterable[Statement]) -> set[Statement]:
    return {inner for each in statements for inner in (each, *each.descendants())}
