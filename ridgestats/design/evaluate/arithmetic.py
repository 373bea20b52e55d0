"""Evaluate operators and calls so that no integer wraps, and truth values count as in R."""

import ast
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.design.data.dtypes import FLOAT
from ridgestats.errors import RidgeError

# Below this, a result in float64 shows that the same result in int64 has not wrapped.
SAFE_INTEGER = 2.0**62

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "MatMult": operator.matmul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "Pow": operator.pow,
    "LShift": lambda value, places: value * 2**places,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "Eq": operator.eq,
    "NotEq": operator.ne,
}
# NumPy's functions and pandas' methods that can outgrow an integer, and those that cast to one.
_GROWING = frozenset(
    "add subtract multiply power pow square negative sub mul radd rsub rmul rpow sum nansum prod "
    "nanprod product cumsum nancumsum cumprod nancumprod dot matmul diff ptp polyval".split()
)
_CASTS = frozenset("astype array asarray to_numpy".split())


@lru_cache(maxsize=256)
def compiled(code: str) -> CodeType:
    """`code`, with each operation going through one of the GUARDS."""
    tree = _Guarding().visit(ast.parse(code, mode="eval"))
    program: CodeType = compile(ast.fix_missing_locations(tree), "<formula>", "eval")
    return program


class _Guarding(ast.NodeTransformer):
    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        return node  # It is called for each value, and is the user's own Python.

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        name = type(node.op).__name__
        if name not in _OPERATIONS:
            return node
        guard = "_logic" if name.startswith("Bit") else "_binary"
        return _guarded(guard, ast.Constant(name), node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _guarded("_negative", node.operand) if isinstance(node.op, ast.USub) else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        name = type(node.ops[0]).__name__
        if len(node.ops) > 1 or name not in _OPERATIONS:
            return node
        return _guarded("_equality", ast.Constant(name), node.left, node.comparators[0])

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        return _guarded("_widened", node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        return ast.Call(ast.Name("_called", ast.Load()), [node.func, *node.args], node.keywords)


def _guarded(guard: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(guard, ast.Load()), list(arguments), [])


def kind(value: Any) -> str:
    """NumPy's letter for a column's or a number's type, with "i" for any integer; or else ""."""
    if isinstance(value, bool | int | float):
        return "b" if isinstance(value, bool) else "i" if isinstance(value, int) else "f"
    letter = getattr(getattr(value, "dtype", None), "kind", "")
    if not isinstance(letter, str):
        return ""  # NumPy itself has a `dtype`, and so do its classes.
    return "i" if letter == "u" else letter


def as_number(value: Any) -> Any:
    """Truth values as 0 and 1: NumPy would add them as a logical or."""
    return value.astype(FLOAT) if kind(value) == "b" and hasattr(value, "astype") else value


def bits(value: Any) -> Any:
    """An operand of `&` or `|` beside a comparison, which only a bit mask may leave unbracketed."""
    if kind(value) != "i":
        raise RidgeError(
            "R and Python read & and | beside a comparison differently. Bracket each comparison, "
            "as in (k == 1) | p."
        )
    return value


def _binary(name: str, left: Any, right: Any) -> Any:
    # A product of truth values is itself one, and so stays a factor.
    return _unwrapped(_OPERATIONS[name], [left, right if name == "Mult" else as_number(right)])


def _negative(value: Any) -> Any:
    return _unwrapped(operator.neg, [as_number(value)])


def _logic(name: str, left: Any, right: Any) -> Any:
    """Bitwise on two integers; beside a truth value, any number but 0 is true."""
    kinds = {kind(left), kind(right)}
    if kinds in ({"b", "i"}, {"b", "f"}):
        left, right = left != 0, right != 0
    elif kinds in ({"f"}, {"f", "i"}):
        raise RidgeError(
            "& and | between numbers are logical in R and bitwise in Python. Compare each, as in "
            "(a != 0) & (b != 0), or write a bit mask as k.astype(int) & 4."
        )
    return _OPERATIONS[name](left, right)


def _equality(name: str, left: Any, right: Any) -> Any:
    if {_text_or_number(left), _text_or_number(right)} == {"text", "number"}:
        raise RidgeError(
            "it compares text with a number, which R would convert and Python never finds equal. "
            "Add or remove the quotes."
        )
    return _OPERATIONS[name](left, right)


def _text_or_number(value: Any) -> str:
    if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype):
        value = value.dtype.categories
    if kind(value) in ("b", "i", "f"):
        return "number"
    is_text_column = kind(value) in ("O", "U") and pd.api.types.infer_dtype(value) == "string"
    return "text" if is_text_column or isinstance(value, str) else ""


def _called(function: Any, /, *arguments: Any, **options: Any) -> Any:
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    operands = list(arguments)
    if kind(owner) and (name in _GROWING or name in _CASTS):
        function, operands = getattr(type(owner), name), [owner, *arguments]
    elif function is not vars(np).get(name) and not isinstance(function, np.ufunc):
        return _widened(function(*arguments, **options))
    operation = partial(function, **options)
    result = _unwrapped(operation, operands) if name in _GROWING else operation(*operands)
    if isinstance(function, np.ufunc) and getattr(result, "dtype", None) == np.dtype(np.float16):
        result = operation(*map(as_number, operands))  # NumPy gives truth values three digits.
    if operands and (name in _CASTS or isinstance(function, type)):
        _check_cast(operands[0], result)
    return _widened(result)


def _check_cast(source: Any, result: Any) -> None:
    from_number = kind(result) == "i" and kind(source) in ("i", "f")
    if from_number and not np.all(np.abs(np.ravel(_as_float(source)) - np.ravel(result)) < 1):
        raise RidgeError(f"{result.dtype} cannot hold these values. Leave them as floats.")


def _unwrapped(operation: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """The result in int64 if it fits there, or else in float64."""
    if not any(map(_can_wrap, operands)):
        return operation(*operands)
    rough = operation(*map(_as_float, operands))
    fits = kind(rough) == "f" and np.all(np.abs(rough) < SAFE_INTEGER)
    if fits and np.all(rough == np.floor(rough)):
        return operation(*map(_widened, operands))
    return rough


def _can_wrap(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_can_wrap, value))
    return kind(value) == "i" and hasattr(value, "astype")


def _as_float(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_as_float, value))
    return value.astype(FLOAT) if _can_wrap(value) else value


def _widened(value: Any) -> Any:
    """Integers as int64, or as float64 where that cannot hold them."""
    if kind(value) != "i" or not hasattr(value, "astype"):
        return value
    if value.dtype == np.dtype(np.int64):
        return value
    rough = value.astype(FLOAT)
    return value.astype(np.dtype(np.int64)) if np.all(np.abs(rough) < SAFE_INTEGER) else rough


GUARDS = {
    guard.__name__: guard for guard in (_binary, _negative, _logic, _equality, _called, _widened)
}
