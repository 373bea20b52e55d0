"""Find the coefficients that an option names, and read its values for them."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from ridgestats.arrays import Floats, Ints
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data.dtypes import unmasked
from ridgestats.design.term_finder import TermFinder
from ridgestats.errors import RidgeError, counted, listing, shown, spelling, suggestion

_SUBSET_FIRST = (
    "Dropping them from the matrix would fix those coefficients at 0, which is another model. If "
    "it is the inverse of a covariance, such as a kinship, drop them from that, and then invert it."
)


class ColumnFinder:
    def __init__(self, terms: TermFinder, blueprint: Blueprint) -> None:
        self._terms, self.blueprint = terms, blueprint

    @cached_property
    def _by_name(self) -> dict[str, int]:
        places = {name: at for at, name in enumerate(self.blueprint.names)}
        return {spelling(name): at for name, at in places.items()} | places

    @cached_property
    def _by_term(self) -> dict[str, Ints]:
        sizes = np.bincount(self.blueprint.term_of, minlength=len(self.blueprint.terms))
        columns = np.split(np.arange(sizes.sum()), np.cumsum(sizes)[:-1])
        return dict(zip(self.blueprint.terms, columns, strict=True))

    def of_terms(self, terms: list[str]) -> Ints:
        return np.concatenate([self._by_term[term] for term in terms])

    def find(self, argument: str, text: object) -> Ints:
        """A coefficient, or those of some terms in the order in which they are named."""
        for name in (str(text), spelling(text)):
            if name in self._by_name:
                return np.array([self._by_name[name]])
        try:
            return self.of_terms(self._terms.find(argument, text))
        except (RidgeError, KeyError):  # The model may have no intercept.
            advice = suggestion(text, dict.fromkeys([*self.blueprint.names, *self.blueprint.terms]))
            raise RidgeError(
                f"{argument} names {shown(text)}, which is no coefficient or term. {advice}"
            ) from None

    def numbers(self, argument: str, value: Any, at: Ints, square: bool = False) -> Floats:
        """One for each of these columns, or a `square` of them. Labelled values go by name."""
        if isinstance(value, pd.Series | pd.DataFrame | dict):
            value = self._aligned(
                argument, pd.Series(value) if isinstance(value, dict) else value, at
            )
        given = np.asarray(value.toarray() if issparse(value) else unmasked(value), dtype=object)
        try:
            numbers = given.astype(float)
        except (TypeError, ValueError):
            numbers = np.array(np.nan)
        if np.isnan(numbers).any() or any(isinstance(item, str) for item in given.flat[:1]):
            raise RidgeError(f"{argument} must hold numbers; got {shown(value)}.")
        shape = (len(at),) * (1 + square)
        if numbers.shape not in ((), shape):
            names = listing((self.blueprint.names[column] for column in at), 3)
            raise RidgeError(
                f"{argument} has the shape {numbers.shape}, but is for "
                f"{counted(len(at), 'column')}: {names}."
            )
        return np.broadcast_to(numbers, shape)

    def _aligned(self, argument: str, value: Any, at: Ints) -> Any:
        if isinstance(value.index, pd.RangeIndex):
            return value.to_numpy()
        places = {str(label): place for place, label in enumerate(value.index)}
        order = []
        for column in at.tolist():
            name = self.blueprint.names[column]
            level = name.removeprefix(self.blueprint.column_terms[column])[1:-1].removeprefix("T.")
            if name not in places and level not in places:
                raise RidgeError(
                    f"{argument} has no entry for {name!r}. Label it by coefficient or level, or "
                    "pass an array to go by position."
                )
            order.append(places.get(name, places.get(level)))
        if len(order) < len(value):
            extra = np.delete(value.index.to_numpy(), np.array(order)).tolist()
            advice = "Remove them." if value.ndim == 1 else _SUBSET_FIRST
            raise RidgeError(f"{argument} has entries for no column: {listing(extra)}. {advice}")
        values = value.to_numpy()[order]
        return values if values.ndim == 1 or values.shape[1] != len(order) else values[:, order]
