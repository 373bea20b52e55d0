"""Recognise a response that is a logarithm."""

import ast
import math
from typing import NamedTuple

import numpy as np
import pandas as pd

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

    inner, *others = [*call.args, *(keyword.value for keyword in call.keywords)]

    def constant(node: ast.expr) -> float | None:
        columns = dict.fromkeys(expression.variables, pd.Series([1.0, 2.0]))
        value = expression.evaluate(columns, blueprint.functions, ast.unparse(node))
        return None if np.ndim(value) else float(value)

    def added(node: ast.expr) -> float:
        if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)):
            return constant(node) or 0.0
        return added(node.left) + added(node.right) * (1 if isinstance(node.op, ast.Add) else -1)

    base = constant(others[0]) if others else _BASES[name]
    shift = added(inner) if isinstance(inner, ast.BinOp) else 0.0
    return None if base is None else Logarithm(math.log(base), shift + (name == "log1p"))
