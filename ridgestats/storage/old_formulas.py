"""Rewrite the code of a stored formula whose built-in names have since taken R's meaning."""

import ast
from collections.abc import Collection

# Up to version 5, these names in stored code were NumPy's functions.
_NUMPY_NAMES = {
    "ifelse": "where",
    "mean": "mean",
    "median": "median",
    "pmax": "maximum",
    "pmin": "minimum",
    "round": "round",
    "sd": "std",
}


def with_numpy_named(code: str, callers: Collection[str]) -> str:
    """The same computation in today's names. The `callers` are the user's own functions."""
    tree = _Renamer(callers).visit(ast.parse(code, mode="eval"))
    return ast.unparse(tree)


class _Renamer(ast.NodeTransformer):
    def __init__(self, callers: Collection[str]) -> None:
        self._callers = callers

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = ast.unparse(node.func)
        if name in self._callers:
            return node
        if name == "c":
            return ast.List(node.args)
        if name == "sd":
            node.keywords.append(ast.keyword("ddof", ast.Constant(1)))
        if name in _NUMPY_NAMES:
            node.func = ast.Attribute(ast.Name("np"), _NUMPY_NAMES[name])
        return node
