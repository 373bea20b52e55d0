"""Which lags a forecast can feed from its own earlier steps. The formula alone decides."""

import ast
import re
from collections.abc import Collection, Mapping

import numpy as np

from ridgestats.design.blueprint import Blueprint
from ridgestats.design.evaluate.expression import Expression, Variables
from ridgestats.design.lags import Lags, lag_arguments
from ridgestats.errors import RidgeError, counted, listing


def copies_of_left_side(blueprint: Blueprint, outcomes: Collection[str]) -> list[str]:
    """The columns that go into a lag, and are written just as the left side is."""
    lags, left = Lags(blueprint), _left_side(blueprint)
    names = [*(name for name in lags.inputs if name in outcomes), *lags.parts]
    return [name for name in names if _spelt(name, lags.parts) == left]


def check_fed(
    blueprint: Blueprint,
    columns: Variables,
    outcomes: Collection[str],
    fed: Collection[str],
    steps: int,
    feeds: bool,
) -> None:
    """Refuse if within so many `steps` a term needs a future outcome that is not `fed`."""
    lags = Lags(blueprint)
    # The first step at which each column needs one.
    soonest = {name: 0 if name in outcomes and name not in fed else np.inf for name in lags.inputs}
    for name, part in lags.parts.items():
        delay = min(lag_arguments(part, columns)[0]) if part.is_lag else 0
        soonest[name] = (
            np.inf if name in fed else delay + min(map(soonest.__getitem__, part.variables))
        )
    for expression in blueprint.replayed(False):
        most = min((soonest[x] for x in expression.variables if x in lags.parts), default=np.inf)
        if steps > most:
            sources = [x for name in expression.variables for x in lags.sources(name)]
            needed = listing(dict.fromkeys(x for x in sources if x in outcomes))
            raise RidgeError(
                f"After {counted(int(most), 'step')}, {expression.label} needs forecasts of "
                f"{needed}. {_why_not(blueprint, feeds)} Or forecast no more than that."
            )


def _why_not(blueprint: Blueprint, feeds: bool) -> str:
    left = blueprint.response_name
    if not feeds:
        return "Only a linear fit's own response is fed from earlier forecasts: use rs.ridge."
    if blueprint.responses:
        return f"This fit forecasts only {left}: give it no lag of another response."
    response = blueprint.expressions.get(str(blueprint.response))
    if response and response.derived:
        return (
            f"The left side, {left}, is itself made from a lag. Fit the level, with that lag on "
            "the right, as in y ~ offset(lag(y)) + lag(y)."
        )
    return f"What is fed from earlier forecasts is {left}, just as written: use lag({left})."


def _left_side(blueprint: Blueprint) -> str:
    expression = blueprint.expressions.get(str(blueprint.response))
    if expression is None:
        return repr(blueprint.response)
    call, at = expression.tree, blueprint.response_at
    if at is not None and isinstance(call, ast.Call) and len(call.args) == len(blueprint.responses):
        expression = expression.part(call.args[at])
    return _spelt_out(expression, expression.derived)


def _spelt(name: str, parts: Mapping[str, Expression]) -> str:
    return _spelt_out(parts[name], parts) if name in parts else repr(name)


def _spelt_out(expression: Expression, parts: Mapping[str, Expression]) -> str:
    """In the data's own variables, with what it has learnt. Equal texts mean equal values."""

    def meaning(found: re.Match[str]) -> str:
        word = found[0]
        if word.startswith("_column"):
            return f"({_spelt(expression.variables[int(word.removeprefix('_column'))], parts)})"
        if word.startswith("_learnt"):
            return repr(repr(expression.transforms[int(word.removeprefix("_learnt"))]))
        if word in expression.constants:
            return repr(repr(expression.constants[word]))
        return "" if word in ("I", "np.") else word

    # Texts in quotes stay as they are.
    words = r"""'[^']*'|"[^"]*"|\bnp\.|(?<![\w.])[A-Za-z_]\w*"""
    return ast.unparse(ast.parse(re.sub(words, meaning, expression.code), mode="eval"))
