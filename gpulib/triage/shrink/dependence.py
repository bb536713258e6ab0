"""Which statements must stay, because a failure may depend on them.

A trial shows what the program does *with* its bug. It cannot show what a statement will do once the
bug is mended. A kernel whose guard is the wrong way round writes nothing, so the program fails just
the same without the launch. Such statements are found here, by reading the program.
"""

import ast
from collections.abc import Iterable
from functools import cache, partial
from pathlib import PurePath
from typing import NamedTuple

from gpulib.triage.shrink import names
from gpulib.triage.shrink.names import ATTRIBUTE, FUNCTIONS, IMPORTS, OF_SELF, Name
from gpulib.triage.shrink.outline import Outline, Statement

_OUTPUT = ("print", "pprint", "display", "log", "logger", "logging", "plt", "warnings")
_RUNS_TEXT = ("exec", "globals", "run_cell_magic")
# With these, or with `capture_output=True`, a program can read what it or its child prints.
_READS_OUTPUT = (
    *("PIPE", "check_output", "getoutput", "getstatusoutput", "popen", "doctest"),
    *("redirect_stdout", "redirect_stderr", "capsys", "capfd", "caplog", "assertLogs"),
)
_WRITES_FILES = ("open", "tofile", "to_csv", "write_text", "write_bytes", "touch", "mkdir")
# In a `with`, these catch an exception.
_CATCHING = ("suppress", "raises", "assertRaises", "assertRaisesRegex")
_SIZING = ("cdiv", "ceil", "floor", "int", "len", "max", "min", "next_power_of_2", "prod")
_ARITHMETIC = (ast.Constant, ast.Tuple, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.Load)
_JUMPS = (ast.Return, ast.Yield, ast.YieldFrom, ast.Raise, ast.Break, ast.Continue)
_DEFINITIONS = (*FUNCTIONS, *IMPORTS, ast.ClassDef, ast.Assign, ast.AnnAssign)


class Protection(NamedTuple):
    protected: frozenset[Statement]
    stop: Statement | None = None  # where the cut program must end, if it gets that far


def everything_connected(
    outline: Outline,
    path: Iterable[Statement],
    launches: Iterable[Statement] = (),
    kept: Iterable[Statement] = (),
) -> Protection:
    """Protect all that shares a variable with `path`, directly or through other statements.

    `path` is the failing statement and the calls that led to it. Any statement that mentions an
    array may write to it, or make a view of it, so sharing a name is enough:

        x = zeros(n)          # kept: it binds x
        tail = x[2:]          # kept: it mentions x
        fill(tail)            # kept: it mentions tail
        y = ones(n)           # free: n is a constant, which nothing can change
        size = 4 * n          # kept: a patch may well pass it in place of n
        print(x)              # free: it is output
        assert x.sum() == 3   # the failing statement

    Numbers also reach a failure without a name: through a file, a pipe or a caught exception. So
    the same goes for the `launches` of the user's kernels, and for what is `kept` in any case.
    """
    on_path = _with_ancestors(path)
    needed = on_path | _with_ancestors(kept)
    idle = _idle(outline, on_path, needed)
    active = [each for each in outline.statements if each not in idle]
    actors = [each for each in active if _can_act(outline, each)]
    if any(name.text in _RUNS_TEXT for each in active for name in each.reads):
        needed.update(active)  # there is code in a string, whose names cannot be seen
    needed |= set(launches) - idle
    needed |= _staples(outline)
    needed |= {each for each in actors if _acts_from_afar(outline, each)}
    sizes = [each for each in active if _works_out_a_size(each)]
    is_changeable = cache(partial(_is_changeable, outline))
    while True:
        relevant = {name for each in needed for name in each.binds | each.reads}
        shared = {name for name in relevant if is_changeable(name)}
        more = {each for each in active if each.binds & relevant}
        more |= {each for each in actors if each.reads & shared}
        more |= {each for each in sizes if each.reads & relevant}
        more |= {each for each in active if each.parent in needed and _is_structure(each)}
        more |= _with_ancestors(needed)
        more |= _deciders(outline, needed, on_path) - idle
        if any(map(_reads_output, needed)):
            more.update(active)
        # No trial gets to the code after a kernel's fault, so none shows which files that needs.
        if any(_holds(each, (ast.Call,)) and not outline.ran(each) for each in needed):
            more.update(filter(_may_write_a_file, actors))
        if more <= needed:
            return Protection(frozenset(needed))
        needed |= more


def only_the_path(outline: Outline, path: Iterable[Statement], indices: set[Name]) -> Protection:
    """Protect little, for a failure that the trials can vouch for by comparing its inputs.

    That leaves three things that a trial cannot see. A statement may be meant to change the
    `indices`, and fail to, like `labels.clamp(0, 9)`. A loop must still end once the failure no
    longer ends it. And the code after the failure has never run, so the program stops there.
    """
    path = [outer for statement in path for outer in (statement, *statement.ancestors())]
    watched = set(indices)
    needed = set(path) | _staples(outline)
    for loop in (each for each in path if each.is_a(ast.For, ast.While)):
        exits = (ast.Continue,) if _is_counted(loop) else (ast.Continue, ast.Break, ast.Return)
        needed |= {each for each in loop.descendants() if _holds(each, exits)}
        if loop.is_a(ast.While):
            watched |= {name for name in loop.reads if name.scope != ATTRIBUTE}
    for statement in outline.statements:
        is_bare = statement.is_a(ast.Expr, ast.AugAssign) and not is_output(outline, statement)
        may_change = outline.ran(statement) and is_bare and statement.reads & watched
        if may_change or statement.binds & watched:
            needed.add(statement)
    unreached = [_unreached_after(outline, statement) for statement in path]
    needed -= {
        inner for tail in unreached for each in tail for inner in (each, *each.descendants())
    }
    needed |= {ancestor for each in needed for ancestor in each.ancestors()}
    needed |= {each for each in outline.statements if each.parent in needed and _declares(each)}
    stop = next((tail[0] for tail in unreached if tail), None)
    return Protection(frozenset(needed), stop if stop and stop.parent else None)


def unused(outline: Outline, gone: frozenset[Statement], kept: set[Statement]) -> set[Statement]:
    """What is of no use without `gone`: output, code that never ran, and unread definitions."""
    free = [each for each in outline.statements if each not in gone and each not in kept]
    found = {each for each in free if is_output(outline, each) or not outline.ran(each)}
    definitions = [each for each in free if each.is_a(*_DEFINITIONS) and not _is_implicit(each)]
    while True:
        away = gone | found | {inner for each in found for inner in each.descendants()}
        read = {name for each in outline.statements if each not in away for name in each.reads}
        idle = {each for each in definitions if each not in away and not _visible(each) & read}
        if not idle:
            return found
        found |= idle


def is_output(outline: Outline, statement: Statement) -> bool:
    """Printing, logging, an `assert` that passed or a bare value, with no call of the user's."""
    for node in statement.nodes:
        calls = [part for part in ast.walk(node) if isinstance(part, ast.Call)]
        if isinstance(node, ast.Expr):
            if calls and names.root_name(node.value) not in _OUTPUT:
                return False
        elif not isinstance(node, ast.Assert):
            return False
        called = {getattr(call.func, "attr", None) or names.root_name(call.func) for call in calls}
        for name in (name for name in statement.reads if name.text in called):
            if not all(each.is_a(*IMPORTS) for each in outline.binders.get(name, [])):
                return False
    return not _holds(statement, (*_JUMPS, ast.Await))


def is_in_handler(statement: Statement) -> bool:
    """Whether it stands in an `except` clause, and so runs only because something else failed."""
    handlers = [
        handler
        for outer in statement.ancestors()
        for handler in getattr(outer.nodes[0], "handlers", [])
    ]
    return any(
        handler.lineno <= statement.lines.start <= handler.end_lineno for handler in handlers
    )


def _with_ancestors(statements: Iterable[Statement]) -> set[Statement]:
    return {outer for each in statements for outer in (each, *each.ancestors())}


def _idle(outline: Outline, on_path: set[Statement], needed: set[Statement]) -> set[Statement]:
    """What had not run by the time of the failure, and so cannot have led to it."""
    ends = [each for each in on_path if not each.parent and each.file == next(iter(outline.texts))]
    afterwards = max(ends, key=lambda each: each.lines.start).following() if ends else []
    tests = [each for each in on_path if _is_test(each)]
    later_tests = {later for test in tests for later in test.following() if _is_test(later)}
    # A function that nothing names may still have run: a test runner finds it by itself.
    unnamed = _unnamed_functions(outline)
    uncalled = [each for each in unnamed if _was_never_entered(each) or each in later_tests]
    idle = {*afterwards, *uncalled} - needed
    return idle | {inner for statement in idle for inner in statement.descendants()}


def _was_never_entered(function: Statement) -> bool:
    """The outline leaves such a function whole. Of one on a single line, that tells nothing."""
    return not function.children and len(function.lines) > 1


def _deciders(outline: Outline, needed: set[Statement], on_path: set[Statement]) -> set[Statement]:
    """The statements that count by whether they raise, since the exception would be caught.

        try:
            check()           # kept, and so is each `assert` in it
        except AssertionError:
            failed += 1       # the failing statement sees only this

    The same holds in a test other than the failing one. With a part cut, it might fail for ever.
    """
    found: set[Statement] = set()
    is_caught = False
    for statement in needed:
        body = getattr(statement.nodes[0], "body", [])
        lets_it_out = any(each in on_path and each.nodes[0] in body for each in statement.children)
        if not lets_it_out and _catches(statement):
            found.update(statement.descendants())
            is_caught = True
        elif _is_test(statement) and statement not in on_path:
            found.update(statement.descendants())
    if is_caught:
        called = (each for each in outline.statements if _function_of(each) in needed)
        found.update(each for each in called if _holds(each, (ast.Assert,)))
    return {each for each in found if _holds(each, (ast.Assert,)) or _can_act(outline, each)}


def _catches(statement: Statement) -> bool:
    if statement.is_a(ast.With):
        return any(name.text in _CATCHING for name in statement.reads)
    return bool(getattr(statement.nodes[0], "handlers", None))


def _function_of(statement: Statement) -> Statement | None:
    return next((each for each in statement.ancestors() if each.is_a(*FUNCTIONS)), None)


def _is_test(statement: Statement) -> bool:
    """By the rule of both pytest and unittest."""
    node = statement.nodes[0]
    return isinstance(node, FUNCTIONS) and node.name.startswith("test")


def _reads_output(statement: Statement) -> bool:
    if statement.is_a(*IMPORTS):
        return False
    keywords = [part.arg for part in _parts(statement) if isinstance(part, ast.keyword)]
    return "capture_output" in keywords or any(n.text in _READS_OUTPUT for n in statement.reads)


def _may_write_a_file(statement: Statement) -> bool:
    return any(name.text in _WRITES_FILES for name in statement.reads)


def _staples(outline: Outline) -> set[Statement]:
    imports = (each for each in outline.statements if each.is_a(ast.Import) and not each.parent)
    return {each for each in imports if any(map(names.is_staple, _parts(each)))}


def _can_act(outline: Outline, statement: Statement) -> bool:
    """Output changes nothing. A method counts through its object, where that is used."""
    is_method = statement.is_a(*FUNCTIONS) and _is_member(statement)
    return not is_method and not _only_reports(outline, statement)


def _only_reports(outline: Outline, statement: Statement) -> bool:
    """Output, or an `if` that calls nothing and holds only output."""
    if statement.is_a(ast.If) and statement.children and not _holds(statement, (ast.Call,)):
        return all(_only_reports(outline, child) for child in statement.children)
    return is_output(outline, statement)


def _is_member(statement: Statement) -> bool:
    return statement.parent is not None and statement.parent.is_a(ast.ClassDef)


def _acts_from_afar(outline: Outline, statement: Statement) -> bool:
    """It changes a module's state, as `torch.manual_seed(0)` does, or is a fixture or the like."""
    if statement.children and getattr(statement.nodes[0], "decorator_list", None):
        return True
    roots = set()
    for node in statement.nodes:
        if isinstance(node, ast.Expr):
            roots.add(names.root_name(node.value))
        for part in names.header(node):
            if isinstance(part, ast.Attribute | ast.Subscript) and isinstance(part.ctx, ast.Store):
                roots.add(names.root_name(part))
    binders = (outline.binders.get(name, []) for name in statement.reads if name.text in roots)
    return any(binder.is_a(*IMPORTS) for found in binders for binder in found)


def _is_changeable(outline: Outline, name: Name) -> bool:
    """Whether using a name can affect others who use it. A number or a library cannot."""
    if name.scope in (ATTRIBUTE, OF_SELF):  # the object that has it is mentioned as well
        return False
    return not all(_binds_a_constant(outline, each) for each in outline.binders.get(name, []))


def _binds_a_constant(outline: Outline, statement: Statement) -> bool:
    own = {part for file in outline.texts for part in PurePath(file).with_suffix("").parts}
    for node in statement.nodes:
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules = [node.module]
        elif isinstance(node, ast.Assign) and _is_literal(node.value):
            modules = []
        else:
            return False
        if any(module.partition(".")[0] in own for module in modules):
            return False
    # `n += 1` binds nothing new, but makes a variable of `n`.
    updates = (each for each in outline.statements if _holds(each, (ast.AugAssign,)))
    return not any(each.reads & statement.binds & _updated(each) for each in updates)


def _updated(statement: Statement) -> set[Name]:
    updates = (part for part in _parts(statement) if isinstance(part, ast.AugAssign))
    roots = {names.root_name(update.target) for update in updates}
    return {name for name in statement.reads if name.text in roots}


def _is_literal(value: ast.expr) -> bool:
    return all(isinstance(part, _ARITHMETIC) for part in ast.walk(value))


def _works_out_a_size(statement: Statement) -> bool:
    """An assignment of plain arithmetic, such as `blocks = math.ceil(n / 64)`."""
    node = statement.nodes[0]
    if not isinstance(node, ast.Assign | ast.AnnAssign) or not node.value:
        return False
    for part in ast.walk(node.value):
        if isinstance(part, ast.Call):
            if ast.unparse(part.func).rpartition(".")[2] not in _SIZING:
                return False
        elif not isinstance(part, (*_ARITHMETIC, ast.Name, ast.Attribute)):
            return False
    return True


def _is_structure(statement: Statement) -> bool:
    """Whether a statement belongs to its parent, whatever names it uses."""
    inside = (statement, *statement.descendants())
    jumps = not statement.is_a(*FUNCTIONS) and any(_holds(each, _JUMPS) for each in inside)
    return jumps or _declares(statement) or _is_implicit(statement)


def _declares(statement: Statement) -> bool:
    return statement.is_a(ast.Global, ast.Nonlocal)


def _is_implicit(statement: Statement) -> bool:
    """A member of a class that Python or a library uses without the program's naming it."""
    if not statement.parent or not _is_member(statement):
        return False
    if statement.is_a(*FUNCTIONS):
        is_special = any(name.text.startswith("__") for name in statement.binds)
        has_base = bool(statement.parent.reads)
        return is_special or has_base
    return not statement.is_a(ast.Expr)


def _unnamed_functions(outline: Outline) -> list[Statement]:
    """Functions that nothing names, such as tests."""
    read = {name for each in outline.statements for name in each.reads}
    return [
        each
        for each in outline.statements
        if each.is_a(*FUNCTIONS)
        and not each.parent
        and not _visible(each) & read
        and not (each.children and getattr(each.nodes[0], "decorator_list", None))
    ]


def _unreached_after(outline: Outline, statement: Statement) -> list[Statement]:
    tail = statement.following()
    while any(outline.ran(each) for each in tail):
        tail = tail[1:]
    return tail


def _is_counted(loop: Statement) -> bool:
    node = loop.nodes[0]
    return isinstance(node, ast.For) and names.root_name(node.iter) == "range"


def _visible(statement: Statement) -> set[Name]:
    """What a statement binds for others. A function's parameters are its own."""
    return {name for name in statement.binds if name.scope not in statement.nodes}


def _parts(statement: Statement) -> list[ast.AST]:
    walk = names.header if statement.children else ast.walk
    return [part for node in statement.nodes for part in walk(node)]


def _holds(statement: Statement, kinds: tuple[type[ast.AST], ...]) -> bool:
    return any(isinstance(part, kinds) for part in _parts(statement))
