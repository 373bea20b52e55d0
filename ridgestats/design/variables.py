"""The user's own variables, and what setting or nudging one does to the design's columns."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, issparse

from ridgestats.arrays import Floats, Mask
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data.frames import Frame
from ridgestats.design.data.table import Table, gaps_of
from ridgestats.design.derivative import derivative
from ridgestats.design.evaluate.expression import Expression
from ridgestats.design.evaluate.values import Coded
from ridgestats.design.lags import Lags, steady
from ridgestats.errors import RidgeError, listing, shown, suggestion

# Runs of columns, each with its first position; and the offset.
Change = tuple[list[tuple[int, Any]], Floats | float]
_AS_IT_STANDS = re.compile(r"_column0|(?:(?:C|factor|relevel|impute)\()+_column0[,)].*")


class Variables:
    """`uses` gives the operands that read each variable, and `predictors` omits offsets' own."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._lags = Lags(blueprint)
        self._blueprint = blueprint = self._lags.blueprint
        self._plain = {name: at for at, name in enumerate(blueprint.plain)}
        self.uses: dict[str, list[str]] = {}
        starts = [(at, name) for name, at in zip(blueprint.plain, blueprint.plain_at, strict=True)]
        starts += [(each.start, label) for each in blueprint.products for label, _ in each.parts]
        self._note([label for _, label in sorted(starts, key=lambda pair: pair[0])])
        self.predictors = list(self.uses)
        self._note(blueprint.offsets)

    def _note(self, labels: list[str]) -> None:
        for label in dict.fromkeys(labels):
            for name in self._read_by(label):
                self.uses.setdefault(name, []).append(label)

    def _read_by(self, label: str) -> tuple[str, ...]:
        expression = self._blueprint.expressions.get(label)
        names = (label,) if expression is None else expression.variables
        return tuple(dict.fromkeys(x for name in names for x in self._lags.sources(name)))

    @property
    def lagged(self) -> set[str]:
        return {name for part in self._lags.parts for name in self._lags.sources(part)}

    @cached_property
    def filled(self) -> set[str]:
        every = [*self._blueprint.expressions.values(), *self._lags.parts.values()]
        return {name for expression in every for name in expression.optional}

    @property
    def fed_back(self) -> list[str]:
        """The variables of the response whose lags are predictors."""
        return [
            name
            for name in self._read_by(str(self._blueprint.response))
            if name in self.lagged & {*self.predictors}
        ]

    @property
    def stratifying(self) -> set[str]:
        return {name for label in self._blueprint.strata or () for name in self._read_by(label)}

    @property
    def grouping(self) -> set[str]:
        factors = (label for term in self._blueprint.random for label in term.factors)
        return {name for label in factors for name in self._read_by(label)}

    def check(self, argument: str, name: object) -> str:
        if not isinstance(name, str) or name not in self.uses:
            raise RidgeError(
                f"{argument} names {shown(name)}, which is not a variable of the model. "
                f"{suggestion(name, self.uses)}"
            )
        return name

    def step(
        self, name: str, pair: list[Any], at: Mapping[str, Any]
    ) -> tuple[Floats, float, list[str]]:
        """The change in the columns and the offset from one value to another; and what was held."""
        whole, labels = self._blueprint, set(self.uses[name])
        products = [each for each in whole.products if labels & {x for x, _ in each.parts}]
        offsets = [label for label in whole.offsets if label in labels]
        lags = Lags(
            replace(whole, plain=[], products=products, offsets=offsets, strata=None, random=[])
        )
        read = [*(label for each in products for label, _ in each.parts), *offsets]
        held = [*dict.fromkeys(x for label in read for x in self._read_by(label) if x != name)]
        if lacking := [other for other in held if other not in at]:
            raise RidgeError(
                f"The ratio for {name!r} depends on {listing(lacking)}. Say where to hold that, as "
                f"in at={{{lacking[0]!r}: ...}}."
            )
        values = dict.fromkeys(lags.inputs, 0) | {other: [at[other]] * 2 for other in held}
        frame = lags.added_to(Frame(values | {name: pair}, "between="), lag=steady)
        table = replace(lags.blueprint.request(), plain=[name] * (name in self._plain)).read(frame)
        if table.tally.dropped:
            raise RidgeError(f"The values of {listing(table.tally.missing)} must not be missing.")
        row = np.zeros(len(whole.names))
        if name in self._plain:
            row[self._position(name)] = np.diff(np.ravel(table.plain[0]).astype(float))[0]
        for product in products:
            first, second = csr_array(whole.product(table, product), dtype=float).toarray()
            row[product.start : product.start + len(first)] = second - first
        return row, float(sum(np.diff(whole.floats(table, x)[:, 0])[0] for x in offsets)), held

    def levels(self, name: str) -> list[Any] | None:
        """If the variable is a factor as it stands."""
        for label in self.uses.get(name, ()):
            expression = self._blueprint.expressions.get(label)
            direct = expression is None or (
                _AS_IT_STANDS.fullmatch(_with_impute(expression))
                and self._lags.is_copy(expression.variables[0])
            )
            if direct and label in self._blueprint.levels and self._read_by(label)[0] == name:
                return self._blueprint.levels[label]
        return None

    def smooth_uses(self, name: str) -> list[str]:
        return [label for label in self.uses[name] if label not in self._blueprint.levels]

    def column(self, table: Table, name: str) -> Any:
        """A Series, or a matrix."""
        if name in table.columns:
            return table.columns[name]
        at = self._plain[name]
        pieces: list[Any] = table.plain
        for piece in pieces:
            if at < piece.shape[1]:
                values = piece[:, [at]].toarray() if issparse(piece) else np.asarray(piece)[:, at]
                return pd.Series(np.ravel(values))
            at -= piece.shape[1]
        raise KeyError(name)

    def gaps(self, table: Table, name: str) -> Mask:
        """The rows that lack a variable, and were kept because the formula fills it in."""
        is_filled = name in self.filled and name in table.columns
        return gaps_of(table.columns[name]) if is_filled else np.full(len(table), False)

    def with_values(self, table: Table, values: Mapping[str, Any]) -> Table:
        """Each variable set to one value. `plain` is left as it was."""
        columns = {name: as_column(value, len(table)) for name, value in values.items()}
        changed = {label for name in values for label in self.uses[name]}
        kept = {label: value for label, value in table.values.items() if label not in changed}
        table = replace(table, columns=table.columns | columns, values=kept)
        # What is the same in every row is computed on one. A lag differs in the first rows.
        constants = values.keys() - self.lagged
        for label in changed:
            if constants.issuperset(self._read_by(label)):
                one = self._blueprint.value(table.take(slice(1)), label)
                table.values[label] = _repeated(one, len(table))
        return table

    def change(self, table: Table, other: Table, names: list[str]) -> Change:
        """From `table` to `other`, which differs in these variables."""
        blueprint, labels = self._blueprint, {label for name in names for label in self.uses[name]}
        runs = [
            (self._position(name), self._floats(other, name) - self._floats(table, name))
            for name in names
            if name in self._plain
        ]
        for product in blueprint.products:
            if labels.intersection(label for label, _ in product.parts):
                new, old = (
                    blueprint.product(rows, product).astype(float) for rows in (other, table)
                )
                runs.append((product.start, new - old))
        offsets = (
            blueprint.floats(other, label)[:, 0] - blueprint.floats(table, label)[:, 0]
            for label in labels.intersection(blueprint.offsets)
        )
        return runs, sum(offsets, 0.0)

    def slope(
        self, table: Table, name: str, span: tuple[float, float], held: Mapping[str, Any]
    ) -> Change:
        """The derivative in one variable, whose values lie within `span`. Factors stay still.

        The `table` has the values that are `held`.
        """
        blueprint, offset = self._blueprint, np.zeros(len(table))
        runs = [(self._position(name), np.ones((len(table), 1)))] if name in self._plain else []
        for label, rate in self._rates(table, name, span, held):
            offset += rate[:, 0] if label in blueprint.offsets else 0
            # A product is linear in each of its parts.
            nudged = replace(table, values=table.values | {label: rate})
            for product in blueprint.products:
                if any(label == operand for operand, _ in product.parts):
                    runs.append((product.start, blueprint.product(nudged, product)))
        return runs, offset

    def _rates(
        self, table: Table, name: str, span: tuple[float, float], held: Mapping[str, Any]
    ) -> Iterator[tuple[str, Floats]]:
        """How fast each operand moves with the variable."""
        return ((label, self._rate(table, name, label, span)) for label in self.smooth_uses(name))

    def _rate(self, table: Table, name: str, label: str, span: tuple[float, float]) -> Floats:
        if label not in self._blueprint.expressions:
            return np.ones((len(table), 1))

        def operand(values: Floats) -> Floats:
            return self._operand(table, label, table.columns | {name: pd.Series(values)})

        x = self._floats(table, name)[:, 0]
        if np.isnan(x).all():
            return 0 * operand(x)
        return derivative(operand, x, span, label)

    def _operand(self, table: Table, label: str, columns: Mapping[str, Any]) -> Floats:
        return self._blueprint.floats(replace(table, columns=dict(columns), values={}), label)

    def _position(self, name: str) -> int:
        return int(self._blueprint.plain_at[self._plain[name]])

    def _floats(self, table: Table, name: str) -> Floats:
        return np.asarray(self.column(table, name), dtype=float)[:, None]


def as_column(value: Any, rows: int) -> pd.Series:
    return pd.Series([value]).repeat(rows).reset_index(drop=True)


def _repeated(value: Any, rows: int) -> Any:
    if isinstance(value, Coded):
        return replace(value, codes=np.repeat(value.codes, rows))
    return np.broadcast_to(value, (rows, value.shape[1]))


def _with_impute(expression: Expression) -> str:
    fillers = expression.calls_of("impute")
    return expression.code.replace(f"{fillers[0]}(", "impute(") if fillers else expression.code
