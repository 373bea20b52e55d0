"""What an expression's syntax tells of the rows that its value for one row depends on."""

import ast
from collections import Counter
from collections.abc import Collection

import numpy as np

from ridgestats.design.evaluate.vocabulary import (
    AGGREGATES,
    BUILT_IN,
    MISSING_AWARE,
    ROW_WISE_ATTRIBUTES,
)
from ridgestats.design.syntax.tokens import is_column, placeholder

# Functions and methods that look at other rows, whatever a test on these rows would find.
_ACROSS = frozenset(
    "lag shift diff pct_change rolling expanding ewm cumsum cumprod cummin cummax cumcount ffill "
    "bfill interpolate rank groupby".split()
)
_ROW_WISE_NUMPY = frozenset("pi e inf nan where clip round around nan_to_num float64".split())
_ROW_WISE_NODES = (
    *(ast.Expression, ast.Constant, ast.Name, ast.Load, ast.keyword, ast.List, ast.Tuple),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop),
)


def columns_in(node: ast.AST) -> list[int]:
    """The positions, among the expression's variables, of those that `node` reads."""
    names = [part.id for part in ast.walk(node) if isinstance(part, ast.Name) and is_column(part)]
    return sorted({int(name.removeprefix("_column")) for name in names})


def _name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def looks_across(node: ast.AST, callers: Collection[str]) -> bool:
    """Whether some part of `node` is known to look at other rows. `callers` names are not ours."""
    calls = [part for part in ast.walk(node) if isinstance(part, ast.Call)]
    return any(_call_looks_across(call, callers) for call in calls)


def _call_looks_across(call: ast.Call, callers: Collection[str]) -> bool:
    name = _name(call.func)
    if name == "fillna":
        return any(keyword.arg in ("method", "limit") for keyword in call.keywords)
    axes = [ast.unparse(keyword.value) for keyword in call.keywords if keyword.arg == "axis"]
    if ast.unparse(call.func) == "np.diff" or {"1", "-1", "'columns'"}.intersection(axes):
        return False  # It may run along a matrix's rows, which a test will show.
    return name in _ACROSS and (isinstance(call.func, ast.Attribute) or name not in callers)


def is_known_row_wise(node: ast.AST, callers: Collection[str]) -> bool:
    """Whether this one operation is sure to treat each row by itself. A summary counts as one."""
    if isinstance(node, ast.Attribute):
        return _is_known_attribute(node)
    if not isinstance(node, ast.Call):
        return isinstance(node, _ROW_WISE_NODES) and not isinstance(node, ast.MatMult)
    name = _name(node.func)
    if name == "isin":
        return not any(map(columns_in, [*node.args, *node.keywords]))
    if _call_looks_across(node, callers):
        return False
    if isinstance(node.func, ast.Name):
        return name not in callers and (name in BUILT_IN or name.startswith("_learnt"))
    return isinstance(node.func, ast.Attribute)


def _is_known_attribute(node: ast.Attribute) -> bool:
    if _name(node.value) == "np":
        function = vars(np).get(node.attr)
        by_element = isinstance(function, np.ufunc) and function.signature is None
        return by_element or node.attr in _ROW_WISE_NUMPY | AGGREGATES
    if node.attr == "cat":
        return is_column(node.value)  # Categories that an expression makes come from its rows.
    return node.attr in ROW_WISE_ATTRIBUTES


def gap_tolerant(node: ast.AST, fillers: Collection[str]) -> set[int]:
    """The positions of the variables whose missing values `node` deals with itself.

    `fillers` are what it calls `impute`.
    """
    calls = [part for part in ast.walk(node) if isinstance(part, ast.Call)]
    filled = {at for call in calls if _name(call.func) in fillers for at in columns_in(call)}
    if filled:
        # Outside impute(), a gap in a comparison would pass for False.
        uses = Counter(part.id for part in ast.walk(node) if isinstance(part, ast.Name))
        uses.subtract(ast.unparse(c.args[0]) for c in calls if _name(c.func) in fillers)
        filled = {at for at in filled if not uses[placeholder(at)]}
    aware = [call for call in calls if _name(call.func) in MISSING_AWARE]
    tolerant = {at for call in aware for at in columns_in(call)}
    for call in calls:
        if aware and _name(call.func) in ("_r_ifelse", "where"):
            # A gap in a branch shows in the result; in a comparison it would pass for False.
            tests = [part for part in ast.walk(call) if isinstance(part, ast.Compare)]
            tolerant |= set(columns_in(call)) - {at for test in tests for at in columns_in(test)}
    return tolerant | filled


def reads_codes(node: ast.AST) -> bool:
    return any(_name(part) == "codes" for part in ast.walk(node))
