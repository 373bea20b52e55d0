"""Recognise a response that is a logarithm."""

import ast
import math
from typing import NamedTuple

from ridgestats.design.blueprint import Blueprint

_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}


class Logarithm(NamedTuple):
    """The response is log(y + added) / per_unit."""

    per_unit: float
    added: float


def logarithm_of(blueprint: Blueprint) -> Logarithm | None:
    expression = blueprint.expressions.get(blueprint.response or "")
    if expression is None or blueprint.responses:
        return None
    call = expression.tree
    if isinstance(call, ast.Call) and ast.unparse(call.func) == "I" and len(call.args) == 1:
        call = call.args[0]
    if not isinstance(call, ast.Call) or not call.args:
        return None
    name = ast.unparse(call.func).removeprefix("np.")
    if name not in _BASES or name in expression.functions:
        return None

    def constant(node: ast.expr) -> float | None:
        value = expression.constants.get(getattr(node, "id", ""), getattr(node, "value", None))
        return float(value) if isinstance(value, int | float) else None

    inner, *others = [*call.args, *(keyword.value for keyword in call.keywords)]
    base = constant(others[0]) if others else _BASES[name]
    added = float(name == "log1p")
    if isinstance(inner, ast.BinOp) and isinstance(inner.op, ast.Add):
        added += constant(inner.left) or constant(inner.right) or 0
    elif isinstance(inner, ast.BinOp) and isinstance(inner.op, ast.Sub):
        added -= constant(inner.right) or 0
    return None if base is None else Logarithm(math.log(base), added)
