"""Make a formula's lags again within other data, and say which a forecast can feed.

Fitting makes each lag a column before any row is dropped, and likewise any expression that a lag is
of. Those columns are the parts, and an expression's `derived` says how each is made. So
`lag(log(y))` has two parts: the log of the variable y, and the lag of that.

A series is the rows within which a lag is taken: one group of its `by=`, or else all the rows.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Ints
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data import dtypes
from ridgestats.design.data.frames import Frame
from ridgestats.design.evaluate.as_given import column_of
from ridgestats.design.evaluate.expression import Expression, Variables
from ridgestats.design.evaluate.r_functions import lag_steps
from ridgestats.design.syntax.atoms import placeholder
from ridgestats.errors import RidgeError, counted, listing

# The names in an expression's code. Texts in quotes are matched whole, so they stay as they are.
_WORD = re.compile(r"""'[^']*'|"[^"]*"|\bnp\.|(?<![\w.])[A-Za-z_]\w*""")


class Lags:
    """The lags on a blueprint's right side, and those in its `response` too if that is asked."""

    def __init__(self, blueprint: Blueprint, response: bool = False) -> None:
        lagged = [expression for expression in blueprint.replayed(response) if expression.derived]
        # How each part is made, by its name. Each needs only the `inputs` and earlier parts.
        self.parts: dict[str, Expression] = {}
        for expression in lagged:
            self.parts |= expression.derived
        # The data's variables that the parts read.
        variables = dict.fromkeys(name for part in self.parts.values() for name in part.variables)
        self.inputs = [name for name in variables if name not in self.parts]
        # The blueprint for a frame that has the parts as columns, and so needs no other rows.
        row_wise = {expression.label: replace(expression, row_wise=True) for expression in lagged}
        self.blueprint = replace(blueprint, expressions=blueprint.expressions | row_wise)

    @property
    def _lag_calls(self) -> list[Expression]:
        """The parts that are themselves calls of `lag`."""
        return [part for part in self.parts.values() if part.is_lag]

    @property
    def is_grouped(self) -> bool:
        """Whether any lag is written with `by=`."""
        calls: list[Any] = [part.tree for part in self._lag_calls]
        return any(keyword.arg == "by" for call in calls for keyword in call.keywords)

    @property
    def grouping(self) -> set[str]:
        """The variables that any lag has in its `by=`."""
        names: set[str] = set()
        for part in self._lag_calls:
            names |= set(part.variables) - set(unlagged(part).variables)
        return names

    def input_columns(self, frame: Frame) -> dict[str, Any]:
        """The columns of a frame that the parts are made from."""
        return {name: dtypes.normalised(frame.column(name)) for name in self.inputs}

    def columns(
        self, given: Variables, index: pd.Index, fed: Mapping[str, Any] | None = None, **names: Any
    ) -> dict[str, Any]:
        """The `input_columns` columns, and the parts that are made from them.

        A column that is `fed` is taken as it stands. `names` replace functions, such as `lag`.
        """
        columns = {**given, **(fed or {})}
        for name, part in self.parts.items():
            if name not in columns:
                columns[name] = column_of(part, columns, index, **names)
        return columns

    def added_to(self, frame: Frame, **names: Any) -> Frame:
        """A copy of a frame with the parts as columns, whose lags are taken within that frame."""
        columns = self.columns(self.input_columns(frame), frame.index, **names)
        return with_columns(frame, columns, self.parts)

    def reaches(self, columns: Variables) -> tuple[dict[str, int], list[pd.MultiIndex | None]]:
        """How many rows back each part looks; and for each lag, the rows' groups if it has any."""
        depths: dict[str, int] = {}
        groupings = []
        for name, part in self.parts.items():
            depths[name] = max(depths.get(variable, 0) for variable in part.variables)
            if part.is_lag:
                steps, by = _lag_arguments(part, columns)
                depths[name] += max(steps)
                groupings.append(None if by is None else pd.MultiIndex.from_arrays(by))
        return depths, groupings

    def series(self, frame: Frame) -> Iterator[Ints]:
        """For each way in which the lags group the rows, the code of each row's series."""
        _, groupings = self.reaches(self.columns(self.input_columns(frame), frame.index))
        each = (series_of(groups, len(frame)) for groups in groupings)
        yield from {series.tobytes(): series for series in each}.values()

    def sources(self, name: str) -> list[str]:
        """The data's variables that a column's values come from, and not those that group it."""
        if name not in self.parts:
            return [name]
        return list(dict.fromkeys(self.sources_of_all(unlagged(self.parts[name]).variables)))

    def sources_of_all(self, names: Iterable[str]) -> list[str]:
        """The `sources` of several columns, in order and with any repeats."""
        return [source for name in names for source in self.sources(name)]

    def is_copy(self, name: str) -> bool:
        """Whether a column has a variable's own values, in its rows or in earlier ones."""
        if name not in self.parts:
            return True
        argument = unlagged(self.parts[name])
        return argument.code == placeholder(0) and self.is_copy(argument.variables[0])


def series_of(groups: pd.MultiIndex | None, rows: int) -> Ints:
    """The code of each row's series. Without `groups`, the rows are all one."""
    if groups is None:
        return np.zeros(rows, dtype=int)
    # Its own `factorize` would make a tuple for each row.
    codes = np.zeros(rows, dtype=int)
    for of_level, level in zip(groups.codes, groups.levels, strict=True):
        codes, _ = pd.factorize(codes * (len(level) + 1) + of_level)
    return codes


def unlagged(part: Expression) -> Expression:
    """The expression that a lag is of; or any other part as it is."""
    if not part.is_lag:
        return part
    call: Any = part.tree
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    return part.part(arguments[0])


def with_columns(frame: Frame, columns: Variables, names: Iterable[str]) -> Frame:
    """A copy of a frame, with the `columns` of these `names` added."""
    frame = frame.shallow_copy()
    for name in names:
        frame.derive(name, columns[name])
    return frame


def steady(x: Any, k: Any = 1, *, by: Any = None) -> Any:
    """A stand-in for `lag` where a value has lasted, so that each lag of it is the value itself."""
    if not np.ndim(k):
        return x
    return pd.DataFrame(dict.fromkeys(lag_steps(k), x)).astype(float)


def _lag_arguments(part: Expression, columns: Variables) -> tuple[list[int], Any]:
    """The steps of a call of `lag`, and the list of columns in its `by=`, or None."""

    def arguments(x: Any, k: Any = 1, *, by: Any = None) -> tuple[list[int], Any]:
        is_one_column = not isinstance(by, list | tuple | None)
        return lag_steps(k), [by] if is_one_column else by

    # Evaluate the call, with a `lag` that only hands back what it was given.
    steps, by = part.evaluate(columns, {}, lag=arguments)
    return steps, by


def response_sources(blueprint: Blueprint) -> list[str]:
    """The data's variables that the left side is made from."""
    label = str(blueprint.response)
    response = blueprint.expressions.get(label)
    variables = response.variables if response else [label]
    return Lags(blueprint, response=True).sources_of_all(variables)


def feeds_back(blueprint: Blueprint) -> bool:
    """Whether the right side has a lag of something that the left side is made from."""
    return any(_lags_response(operand, blueprint) for operand in blueprint.replayed(False))


def fed_back_terms(blueprint: Blueprint) -> list[int]:
    """The places of the terms that have a lag of something that the left side is made from."""
    if not Lags(blueprint).parts:
        return []
    operands = blueprint.replayed(False)
    labels = {operand.label for operand in operands if _lags_response(operand, blueprint)}
    starts = [product.start for product in blueprint.products if labels & set(product.labels)]
    return list(dict.fromkeys(blueprint.term_of[starts].tolist()))


def _lags_response(expression: Expression, blueprint: Blueprint) -> bool:
    """Whether an expression has a lag of something that the left side is made from."""
    names = [name for name, part in expression.derived.items() if part.is_lag]
    if not names:
        return False
    lagged = set(Lags(blueprint).sources_of_all(names))
    return not lagged.isdisjoint(response_sources(blueprint))


def has_levels_of_series(blueprint: Blueprint) -> bool:
    """Whether a factor or a random term is made from a variable that a lag has as its `by=`."""
    grouping = Lags(blueprint).grouping
    for label in blueprint.levels:
        expression = blueprint.expressions.get(label)
        variables = expression.variables if expression else [label]
        if not grouping.isdisjoint(variables):
            return True
    return False


def copies_of_left_side(blueprint: Blueprint, outcomes: Collection[str]) -> list[str]:
    """The columns that go into a lag, and are written just as the left side is.

    A forecast is of the left side, so these are the columns that it can be fed into. In
    `log(y) ~ lag(log(y)) + lag(y)`, the part log(y) is one, and the variable y is not.
    """
    lags = Lags(blueprint)
    left_side = _spelt_left_side(blueprint)
    lagged_outcomes = [name for name in lags.inputs if name in outcomes]
    candidates = [*lagged_outcomes, *lags.parts]
    return [name for name in candidates if _spelt_column(name, lags.parts) == left_side]


def check_fed(
    blueprint: Blueprint,
    columns: Variables,
    outcomes: Collection[str],
    fed: Collection[str],
    steps: int,
    feeds: bool,
) -> None:
    """Refuse a forecast if, within so many `steps`, a term needs an outcome that is not `fed`.

    `feeds` is whether the model can take its own forecasts at all.
    """
    lags = Lags(blueprint)
    horizons = _horizons(lags, columns, outcomes, fed)
    for expression in blueprint.replayed(False):
        parts = [name for name in expression.variables if name in lags.parts]
        horizon = min((horizons[name] for name in parts), default=np.inf)
        if steps > horizon:
            sources = lags.sources_of_all(expression.variables)
            needed = dict.fromkeys(source for source in sources if source in outcomes)
            raise RidgeError(
                f"After {counted(int(horizon), 'step')}, {expression.label} needs forecasts of "
                f"{listing(needed)}. {_why_not_fed(blueprint, feeds)} Or forecast no more than "
                "that."
            )


def _horizons(
    lags: Lags, columns: Variables, outcomes: Collection[str], fed: Collection[str]
) -> dict[str, float]:
    """For how many steps ahead each input and part is known, given which columns are `fed`."""
    horizons: dict[str, float] = {}
    for name in lags.inputs:
        is_unknown = name in outcomes and name not in fed
        horizons[name] = 0 if is_unknown else np.inf
    for name, part in lags.parts.items():
        delay = 0
        if part.is_lag:
            steps, _ = _lag_arguments(part, columns)
            delay = min(steps)
        if name in fed:
            horizons[name] = np.inf
        else:
            horizons[name] = delay + min(horizons[variable] for variable in part.variables)
    return horizons


def _why_not_fed(blueprint: Blueprint, feeds: bool) -> str:
    """Why a forecast cannot supply an outcome that a lag needs, and what to do."""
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


def _spelt_left_side(blueprint: Blueprint) -> str:
    """The fit's own response, spelt out. Of several in a `cbind()`, that is one argument."""
    expression = blueprint.expressions.get(str(blueprint.response))
    if expression is None:
        return repr(blueprint.response)
    call = expression.tree
    at = blueprint.response_at
    if at is not None and isinstance(call, ast.Call) and len(call.args) == len(blueprint.responses):
        expression = expression.part(call.args[at])
    return _spelt_out(expression, expression.derived)


def _spelt_column(name: str, parts: Mapping[str, Expression]) -> str:
    """A part, spelt out; or a variable's name, in quotes."""
    return _spelt_out(parts[name], parts) if name in parts else repr(name)


def _spelt_out(expression: Expression, parts: Mapping[str, Expression]) -> str:
    """An expression's code in terms of the data's own variables, with all that it has learnt.

    Equal texts mean equal values, however the formula wrote them.
    """

    def meaning(match: re.Match[str]) -> str:
        word = match[0]
        if word.startswith("_column"):
            variable = expression.variables[int(word.removeprefix("_column"))]
            return f"({_spelt_column(variable, parts)})"
        # The second repr makes a literal of the first, so that the whole still parses.
        if word.startswith("_learnt"):
            transform = expression.transforms[int(word.removeprefix("_learnt"))]
            return repr(repr(transform))
        if word in expression.constants:
            return repr(repr(expression.constants[word]))
        # I(x) is x, and np.log is log.
        return "" if word in ("I", "np.") else word

    code = _WORD.sub(meaning, expression.code)
    # Parsing it drops needless brackets and spaces.
    return ast.unparse(ast.parse(code, mode="eval"))
