"""The stages that every model shares: from the user's arguments to rows and a penalty."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ridgestats.arrays import Mask
from ridgestats.core.factorise.penalty import Penalty
from ridgestats.core.factorise.routes import Problem
from ridgestats.core.rows.blocks import Block, HeldRows, Rows, joined
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data.sources import Chunks, Source, source_of
from ridgestats.design.data.table import Table
from ridgestats.design.evaluate.scope import caller_scope
from ridgestats.design.evaluate.values import group_codes
from ridgestats.design.inputs import Inputs, read_inputs
from ridgestats.design.layout import INTERCEPT, Layout, Size, TermFinder, lay_out
from ridgestats.design.learn import Learnt, learn
from ridgestats.errors import RidgeError, check_choice, check_flag, check_number, shown, warn
from ridgestats.results.fit import FitRows, Model

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class DesignOptions:
    weights: Any = None
    standardize: bool = True
    unpenalized: Any = ()
    penalty: Mapping[str, float] | None = None
    coding: str = "reference"
    missing: str = "drop"

    def __post_init__(self) -> None:
        check_flag("standardize", self.standardize)
        check_choice("coding", self.coding, ("reference", "full"))
        check_choice("missing", self.missing, ("drop", "raise"))
        if self.penalty is not None and not hasattr(self.penalty, "items"):
            raise RidgeError(
                f"penalty must map terms to factors, as {{'x': 2}} does; got {shown(self.penalty)}."
            )


@dataclass(frozen=True, eq=False)
class Prepared:
    source: Source
    inputs: Inputs
    learnt: Learnt
    layout: Layout
    rows: Rows
    penalty: Penalty

    @property
    def keep(self) -> Mask | None:
        """Which rows of a frame in memory are used, if not all."""
        return self.source.first.keep

    def model(self, **facts: Any) -> Model:
        cautions = (*self.learnt.cautions, *facts.pop("cautions", ()))
        for caution in cautions:
            warn(caution)
        weighted = "weights" in self.inputs.per_row
        layout = self.layout
        return Model(
            layout.blueprint, self.source.tally, weighted, layout.referenced, cautions, **facts
        )

    def fit_rows(self, problem: Problem) -> FitRows:
        if self.source.chunked:
            return FitRows(problem, None)
        return FitRows(problem, self.source.first.index.copy(), self.source.first.owners)


def prepare(
    formula: str,
    data: Any,
    options: DesignOptions,
    groups: Mapping[str, Any],
    text_response: bool = False,
    one_sided: bool = False,
) -> Prepared:
    """`groups` maps a role, "folds" or "cluster", to a column name or a label per row."""
    source = source_of(data)
    per_row = {
        role: value
        for role, value in {"weights": options.weights, **groups}.items()
        if value is not None
    }
    inputs = read_inputs(formula, source, caller_scope(), per_row, options.missing, one_sided)
    factors = _penalty_factors(TermFinder(inputs), options)
    learnt = learn(inputs, source, text_response)
    layout = lay_out(inputs, learnt, factors, options.coding == "full", len(source.first))
    blueprint = layout.blueprint
    penalty = Penalty(
        blueprint.names,
        layout.factors,
        layout.pools,
        blueprint.intercept,
        bool(options.standardize),
        layout.rank,
    )
    build = _BlockBuilder(
        blueprint,
        layout.size,
        {role: (inputs.per_row[role], codes) for role, codes in learnt.groups.items()},
    )
    rows = (
        _ChunkRows(source, build)
        if isinstance(source, Chunks)
        else HeldRows(build(source.first, 0))
    )
    return Prepared(source, inputs, learnt, layout, rows, penalty)


def as_terms(argument: str, value: Any) -> list[Any]:
    if isinstance(value, str):
        return [value]
    if not np.iterable(value):
        raise RidgeError(f"{argument} must be a term or a list of terms; got {shown(value)}.")
    return list(value)


def _penalty_factors(finder: TermFinder, options: DesignOptions) -> dict[str, float]:
    free = () if options.unpenalized is None else options.unpenalized
    given = [("unpenalized", text, 0.0) for text in as_terms("unpenalized", free)]
    for text, value in () if options.penalty is None else options.penalty.items():
        given.append(("penalty", text, check_number(f"penalty[{text!r}]", value, 1e100)))
    factors: dict[str, float] = {}
    for argument, text, factor in given:
        for term in finder.find(argument, text):
            if factors.setdefault(term, factor) != factor:
                raise RidgeError(f"{term!r} is given two penalty factors. Name it once.")
    if factors.pop(INTERCEPT, 0):
        raise RidgeError("The intercept is never penalised. Remove it from penalty=.")
    return factors


@dataclass(frozen=True, eq=False)
class _BlockBuilder:
    """`groups` maps each role to its column and the numbering of its labels."""

    blueprint: Blueprint
    size: Size
    groups: Mapping[str, tuple[str, dict[Any, int]]]

    def __call__(self, table: Table, start: int) -> Block:
        self.size.check(start + len(table), len(table))
        return Block(
            **vars(self.blueprint.build(table)),
            y=self.blueprint.response_of(table),
            weights=table.weights,
            groups={
                role: group_codes(name, table).recoded(codes)
                for role, (name, codes) in self.groups.items()
            },
            start=start,
        )


class _ChunkRows:
    held = None

    def __init__(self, source: Chunks, build: _BlockBuilder) -> None:
        self._source, self._build = source, build
        self._first = build(source.first, 0)

    def head(self, count: int) -> Block:
        if len(self._first) >= count:
            return self._first
        blocks = []
        for table, start in self._source.head():
            blocks.append(self._build(table, start))
            if start + len(table) >= count:
                break
        return joined(blocks)

    def reduce(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        build = self._build
        return self._source.reduce(lambda table, start: summarise(build(table, start)), merge)
