"""R's order for `&` and `|` beside a comparison. Python reads `k == 1 | p` as `k == (1 | p)`."""

import ast

from ridgestats.design.syntax.tokens import is_column

_JOINS = {ast.BitAnd: "&", ast.BitOr: "|"}
_COMPARISONS = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}


def in_r_order(code: str) -> str:
    """`code` with the brackets that give it R's meaning."""
    return ast.unparse(_Regrouper(code).visit(ast.parse(code, mode="eval")))


class _Regrouper(ast.NodeTransformer):
    def __init__(self, code: str) -> None:
        self._text = code.encode()  # Nodes give their places in bytes.

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        sides = [node.left, *node.comparators]
        joined = [side for side in sides if self._is_bare_join(side)]
        if not joined or not all(type(op) in _COMPARISONS for op in node.ops):
            return self.generic_visit(node)
        operands = [operand for side in joined for operand in self._operands(side)]
        # A bare column is never an integer, so it cannot be part of a bit mask.
        may_be_mask = len(sides) == 2 and not any(map(_is_column_or_test, operands))
        pieces = [self._written(side, may_be_mask) for side in sides]
        text = pieces[0]
        for op, piece in zip(node.ops, pieces[1:], strict=True):
            text += f" {_COMPARISONS[type(op)]} {piece}"
        return ast.parse(f"({text})", mode="eval").body

    def _written(self, node: ast.expr, as_mask: bool, in_join: bool = False) -> str:
        """A side of a comparison. Between its joins, R's reading closes a bracket and opens one."""
        if isinstance(node, ast.BinOp) and self._is_bare_join(node):
            left, right = (self._written(side, as_mask, True) for side in (node.left, node.right))
            join = _JOINS[type(node.op)]
            return f"{left} {join} {right}" if as_mask else f"{left}) {join} ({right}"
        return f"{'_bits' if as_mask and in_join else ''}({ast.unparse(self.visit(node))})"

    def _operands(self, node: ast.expr) -> list[ast.expr]:
        if isinstance(node, ast.BinOp) and self._is_bare_join(node):
            return [*self._operands(node.left), *self._operands(node.right)]
        return [node]

    def _is_bare_join(self, node: ast.expr) -> bool:
        if not isinstance(node, ast.BinOp) or type(node.op) not in _JOINS:
            return False
        before, after = self._text[: node.col_offset], self._text[node.end_col_offset :]
        return not (before.rstrip().endswith(b"(") and after.lstrip().startswith(b")"))


def _is_column_or_test(node: ast.expr) -> bool:
    return is_column(node) or isinstance(node, ast.Compare)
