"""Python source without what only people and type checkers read. What it does is unchanged.

Docstrings and annotations go, except those in class bodies, from which dataclasses and records are
built. Local variables get short names; functions keep theirs, so that a fault can still be placed.
"""

from __future__ import annotations

import ast
import builtins
import itertools
import string
from collections.abc import Iterator, Mapping


def minify(sources: Mapping[str, bytes]) -> dict[str, ast.Module]:
    """`sources` must hold every module that calls into any of them."""
    trees = {path: _Stripper().visit(ast.parse(source, path)) for path, source in sources.items()}
    nodes = [node for tree in trees.values() for node in ast.walk(tree)]
    # A parameter keeps its name if any caller might use that, even by way of a dict.
    keywords: set[object] = {node.arg for node in nodes if isinstance(node, ast.keyword)}
    keywords |= {node.value for node in nodes if isinstance(node, ast.Constant)}
    for tree in trees.values():
        at_top = _walk_outside(tree, (ast.FunctionDef, ast.ClassDef))
        shared = {*dir(builtins), *map(_bound_name, at_top)}
        for node in _walk_outside(tree, (ast.FunctionDef,)):
            if isinstance(node, ast.FunctionDef):
                _shorten_locals(node, shared, keywords)
    return trees


class _Stripper(ast.NodeTransformer):
    def __init__(self) -> None:
        self._in_class = False

    def generic_visit(self, node: ast.AST) -> ast.AST:
        blocks = [name for name in ("body", "finalbody") if getattr(node, name, None)]
        super().generic_visit(node)
        for name in blocks:
            if not getattr(node, name):
                setattr(node, name, [ast.Pass()])
        return node

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.AST | None:
        for_checkers = isinstance(node.test, ast.Name) and node.test.id == "TYPE_CHECKING"
        return None if for_checkers and not node.orelse else self.generic_visit(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return self._visit_scope(node, is_class=True)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self._visit_scope(node, is_class=False)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        if self._in_class:
            return self.generic_visit(node)
        if node.value is None:
            return None
        return self.generic_visit(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        """Python 3.12 and later may write quotes inside braces in ways that 3.9 cannot parse."""
        values: list[ast.expr] = []
        template = _template(node, values)
        leaves = (leaf for value in values for leaf in ast.walk(value))
        if not any(isinstance(getattr(leaf, "value", None), (str, bytes)) for leaf in leaves):
            return node
        method = ast.Attribute(ast.Constant(template), "format", ast.Load())
        return self.generic_visit(ast.Call(method, values, []))

    def _visit_scope(self, node: ast.AST, is_class: bool) -> ast.AST:
        outer, self._in_class = self._in_class, is_class
        self.generic_visit(node)
        self._in_class = outer
        return node


def _template(node: ast.expr, values: list[ast.expr]) -> str:
    """An f-string as `str.format` would take it. Its expressions are added to `values`."""
    if isinstance(node, ast.JoinedStr):
        return "".join(_template(piece, values) for piece in node.values)
    if isinstance(node, ast.FormattedValue):
        values.append(node.value)
        conversion = f"!{chr(node.conversion)}" if node.conversion > 0 else ""
        style = f":{_template(node.format_spec, values)}" if node.format_spec else ""
        return "{" + conversion + style + "}"
    return str(ast.literal_eval(node)).replace("{", "{{").replace("}", "}}")


def _walk_outside(node: ast.AST, scopes: tuple[type, ...]) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, scopes):
            yield from _walk_outside(child, scopes)


def _bound_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    return node.arg if isinstance(node, ast.arg) else getattr(node, "name", None)


def _shorten_locals(
    function: ast.FunctionDef, shared: set[str | None], keywords: set[object]
) -> None:
    """One renaming serves all its inner scopes too, so no name can come to hide another."""
    parameters = [node for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)]
    nodes = [*parameters, *(node for statement in function.body for node in ast.walk(statement))]
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    if "locals" in used or any(isinstance(node, (ast.ClassDef, ast.Global)) for node in nodes):
        return
    fixed = {_bound_name(node) for node in nodes if not isinstance(node, (ast.Name, ast.arg))}
    fixed |= {node.arg for node in nodes if isinstance(node, ast.arg) and node.arg in keywords}
    bound = dict.fromkeys(filter(None, map(_bound_name, nodes)))
    free = [name for name in bound if name not in shared and name not in fixed]
    taken = used.union(bound).difference(free)
    new = dict(zip(free, (name for name in _short_names() if name not in taken), strict=False))
    for node in nodes:
        if isinstance(node, ast.Name):
            node.id = new.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = new.get(node.arg, node.arg)
        elif isinstance(node, ast.Nonlocal):
            node.names = [new.get(name, name) for name in node.names]


def _short_names() -> Iterator[str]:
    yield from string.ascii_lowercase
    yield from (f"a{number}" for number in itertools.count())
