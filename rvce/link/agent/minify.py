"""Python source without what only people and type checkers read. What it does is unchanged.

Docstrings and annotations go, except those in class bodies, from which dataclasses and records are
built. So do spaces, spare brackets, assertions, and imports that nothing then uses. Every name
stays as it is.
"""

from __future__ import annotations

import ast
import re
from collections import Counter

# In what `ast.unparse` writes: a string, an indent, or a space or line that means nothing.
_SPACING = re.compile(
    r"""(?s)("{3}(?:\\.|[^\\])*?"{3}|'{3}(?:\\.|[^\\])*?'{3}|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
    r"|(?m:^((?: {4})+))| (?=[-+*/%&|^<>=!(\[{])|(?<=[-+*/%&|^<>=,:)\]}]) |(?<=\n)\n"
)


def minify(source: bytes) -> str:
    module = _Stripper().visit(ast.parse(source))
    _drop_private_aliases(module)
    used = {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
    if any(isinstance(node, ast.AnnAssign) for node in ast.walk(module)):
        used.add("annotations")
    for statement in list(module.body):  # what only the annotations needed
        if isinstance(statement, ast.ImportFrom):
            statement.names = [it for it in statement.names if (it.asname or it.name) in used]
            if not statement.names:
                module.body.remove(statement)
    return unparse(module) + "\n"


def _drop_private_aliases(module: ast.Module) -> None:
    """Those such as `_Pair = tuple[int, int]`, if only annotations named them."""
    uses = Counter(node.id for node in ast.walk(module) if isinstance(node, ast.Name))
    for statement in list(module.body):
        match statement:
            case ast.Assign([ast.Name(name)], ast.Subscript(ast.Name("Callable" | "tuple"))):
                if name.startswith("_") and uses[name] == 1:
                    module.body.remove(statement)


def unparse(module: ast.Module) -> str:
    """Short text that parses to this tree. The tree is used up."""
    text = ast.unparse(_Unbracketer().visit(module))
    return _SPACING.sub(lambda found: found[1] or "\t" * (len(found[2] or "") // 4), text)


class _Unbracketer(ast.NodeTransformer):
    """Drops brackets that `ast.unparse` writes and Python 3.9 does not need."""

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        return node

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        match node:
            case ast.Assign(value=ast.Tuple() as items) | ast.Return(ast.Tuple() as items):
                node.value = _bare(items) if len(items.elts) > 1 else items
            case ast.Call(args=[ast.GeneratorExp() as only], keywords=[]):
                node.args = [_bare(only)]
            case ast.If(ast.NamedExpr()) | ast.While(ast.NamedExpr()):
                node.test = _bare(node.test)
            case ast.BoolOp():
                node.values = [
                    ast.Name(ast.unparse(it)) if isinstance(it, (ast.UnaryOp, ast.Compare)) else it
                    for it in node.values
                ]
        return node


def _bare(node: ast.expr) -> ast.Name:
    """Its text without the outer brackets, as a name, since that is written out as it is."""
    return ast.Name(ast.unparse(node)[1:-1])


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

    def visit_Assert(self, node: ast.Assert) -> None:
        return None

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
