"""Which of a notebook's names a cell reads, and which it binds."""

import ast
import symtable

_ALWAYS_BIND = (ast.Assign, ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)


def names_read(statements: list[ast.stmt], bound: set[str]) -> set[str]:
    """The global names that may be read before they are bound. Adds to `bound` as it goes."""
    read: set[str] = set()
    for statement in statements:
        if isinstance(statement, ast.With):
            for item in statement.items:
                read |= _loads(item.context_expr) - bound
                if item.optional_vars:
                    read |= _bind_target(item.optional_vars, bound)
            read |= names_read(statement.body, bound)
        elif isinstance(statement, ast.For):
            inside = set(bound)
            read |= _loads(statement.iter) - bound
            read |= _bind_target(statement.target, inside)
            read |= names_read(statement.body, inside) | names_read(statement.orelse, set(bound))
        elif isinstance(statement, ast.If | ast.While):
            read |= _loads(statement.test) - bound
            read |= names_read(statement.body, set(bound))
            read |= names_read(statement.orelse, set(bound))
        else:
            read |= _loads(statement) - bound
            if isinstance(statement, _ALWAYS_BIND):
                bound |= names_bound(statement)
    return read


def names_bound(node: ast.AST) -> set[str]:
    symbols = _table(node).get_symbols()
    return {s.get_name() for s in symbols if s.is_assigned() or s.is_imported()}


def _bind_target(target: ast.expr, bound: set[str]) -> set[str]:
    return names_read([ast.Assign([target], ast.Constant(None), lineno=1)], bound)


class _Generators(ast.NodeTransformer):
    """From Python 3.12, only a generator's variables keep a symbol table of their own."""

    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node, ast.DictComp):
            return ast.GeneratorExp(ast.Tuple([node.key, node.value]), node.generators)
        if isinstance(node, ast.ListComp | ast.SetComp):
            return ast.GeneratorExp(node.elt, node.generators)
        return node


def _table(node: ast.AST) -> symtable.SymbolTable:
    # Parsing gives a copy to change. `deepcopy` would follow whatever hangs on the nodes, and the
    # code that renders IPython's tracebacks hangs whole trees on the `Load` that all trees share.
    copy = ast.parse(ast.unparse(node))
    source = ast.unparse(_Generators().visit(copy))
    return symtable.symtable(source, "<cell>", "exec")


def _loads(node: ast.AST) -> set[str]:
    names, tables = set(), [_table(node)]
    for table in tables:
        tables += table.get_children()
        top = table is tables[0]
        reaches_out = top or table.get_type() == "class"
        for symbol in table.get_symbols():
            looked_up = symbol.is_referenced() and (reaches_out or symbol.is_global())
            if looked_up or (not top and symbol.is_declared_global()):
                names.add(symbol.get_name())
    # The symbol table counts `x += 1` and `del x` as writes alone.
    targets = [target for n in ast.walk(node) if isinstance(n, ast.Delete) for target in n.targets]
    targets += [n.target for n in ast.walk(node) if isinstance(n, ast.AugAssign)]
    changed = {target.id for target in targets if isinstance(target, ast.Name)}
    return names | (changed & names_bound(node))
