"""Python source without what only people and type checkers read.

Annotations in class bodies stay, since dataclasses and records are built from them.
"""

from __future__ import annotations

import ast


def minify(source: bytes) -> ast.Module:
    tree = ast.parse(source)
    _Minifier(source).visit(tree)
    return ast.fix_missing_locations(tree)


class _Minifier(ast.NodeTransformer):
    def __init__(self, source: bytes) -> None:
        self._source = source.decode()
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
        return node.value and self.generic_visit(ast.Assign([node.target], node.value))

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        """Python 3.12 and later would reuse quotes inside braces, which 3.9 cannot parse."""
        inner = (value.value for value in node.values if isinstance(value, ast.FormattedValue))
        leaves = (leaf for value in inner for leaf in ast.walk(value))
        if any(isinstance(leaf, (ast.Constant, ast.JoinedStr)) for leaf in leaves):
            return ast.Name(f"({ast.get_source_segment(self._source, node)})")
        return node

    def _visit_scope(self, node: ast.AST, is_class: bool) -> ast.AST:
        outer, self._in_class = self._in_class, is_class
        self.generic_visit(node)
        self._in_class = outer
        return node
