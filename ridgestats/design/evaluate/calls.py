"""Give a call to a built-in function R's meaning, or refuse it."""

import ast
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from ridgestats.design.evaluate.r_functions import R_FUNCTIONS
from ridgestats.design.evaluate.vocabulary import BUILT_IN
from ridgestats.errors import RidgeError

# A call with one of these keywords is written for that library, and keeps its meaning there.
_NUMPY_KEYWORDS = frozenset(["axis", "decimals", "keepdims", "dtype"])
_PYTHON_KEYWORDS = frozenset(["key", "default", "start"])
_PATSY_KEYWORDS = frozenset(["rescale", "ddof"])


def as_in_r(call: ast.Call, constants: Mapping[str, Any]) -> ast.Call:
    """`call` is to a built-in function or to NumPy's."""
    name = ast.unparse(call.func)
    keywords = {keyword.arg for keyword in call.keywords}
    if name in ("round", "mean", "median") and keywords & _NUMPY_KEYWORDS:
        return ast.Call(ast.Attribute(ast.Name("np"), name), call.args, call.keywords)
    if name in ("min", "max", "sum") and keywords & _PYTHON_KEYWORDS:
        return call
    if name in R_FUNCTIONS:
        _check_arguments(name, call)
        return ast.Call(ast.Name(f"_r_{name}"), call.args, call.keywords)
    if (
        name == "scale"
        and not keywords & _PATSY_KEYWORDS
        and 1 < len(call.args) + len(keywords) < 4
    ):
        return ast.Call(ast.Name("_r_scale"), call.args, call.keywords)
    if name == "lag":
        named = [
            ast.keyword("k" if keyword.arg == "n" else keyword.arg, keyword.value)
            for keyword in call.keywords
        ]
        return ast.Call(call.func, call.args, named)
    if name == "factor":
        return _factor(call, constants)
    function = vars(np).get(name[3:]) if name.startswith("np.") else BUILT_IN.get(name)
    if isinstance(function, np.ufunc) and (len(call.args) > function.nin or "out" in keywords):
        raise RidgeError(
            f"{name} takes {'one argument' if function.nin == 1 else 'two arguments'}; NumPy would "
            "write its result into another. For the least or greatest of several, use pmin or pmax."
        )
    return call


def _check_arguments(name: str, call: ast.Call) -> None:
    signature = inspect.signature(R_FUNCTIONS[name])
    try:
        signature.bind(*call.args, **{str(keyword.arg): None for keyword in call.keywords})
    except TypeError as error:
        taken = ", ".join(signature.parameters).replace("_", ".")
        raise RidgeError(f"{name} cannot be called so ({error}). It takes {taken}.") from None


def _factor(call: ast.Call, constants: Mapping[str, Any]) -> ast.Call:
    """R's factor(x, levels, labels) as patsy's C(x, contrast, levels)."""
    arguments, keywords = call.args, {keyword.arg: keyword.value for keyword in call.keywords}
    if 1 < len(arguments) < 4 and _is_flat_list(arguments[1], constants):
        keywords |= dict(zip(["levels", "labels"], arguments[1:], strict=False))
        arguments = arguments[:1]
    if arguments and (labels := keywords.pop("labels", None)):
        levels = keywords.get("levels", ast.Constant(None))
        arguments = [ast.Call(ast.Name("_relabelled"), [arguments[0], levels, labels], [])]
        keywords["levels"] = labels
    return ast.Call(call.func, arguments, [ast.keyword(*pair) for pair in keywords.items()])


def _is_flat_list(node: ast.expr, constants: Mapping[str, Any]) -> bool:
    if isinstance(node, ast.List | ast.Tuple):
        return not any(isinstance(item, ast.List | ast.Tuple) for item in node.elts)
    if isinstance(node, ast.Name):
        return np.ndim(constants.get(node.id, 0)) == 1
    return isinstance(node, ast.Call) and ast.unparse(node.func) == "_r_c"
