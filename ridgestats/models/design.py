"""From the user's formula, data and options to rows and a penalty for the core."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ridgestats.core.factorise.penalty import Penalty
from ridgestats.core.rows.blocks import Block, HeldRows, Rows, joined
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data.sources import Chunks, Source, source_of
from ridgestats.design.data.table import Table
from ridgestats.design.evaluate.scope import caller_scope
from ridgestats.design.evaluate.values import group_codes
from ridgestats.design.inputs import Inputs, read_inputs
from ridgestats.design.learn import Learnt, learn
from ridgestats.design.plan import INTERCEPT, DesignPlan, Size, plan_design
from ridgestats.design.term_finder import TermFinder
from ridgestats.errors import RidgeError, check_choice, check_flag, check_number, shown
from ridgestats.models.options import Counts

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
class Design:
    source: Source
    inputs: Inputs
    learnt: Learnt
    plan: DesignPlan
    rows: Rows
    penalty: Penalty


def build_design(
    formula: str,
    data: Any,
    options: DesignOptions,
    groups: Mapping[str, Any],
    text_response: bool = False,
    one_sided: bool = False,
) -> Design:
    """`groups` maps a role, such as "folds" or "cluster", to a column name or a label per row."""
    source = source_of(data)
    counted = isinstance(options.weights, Counts)
    given = {"weights": options.weights.counts if counted else options.weights, **groups}
    per_row = {role: value for role, value in given.items() if value is not None}
    scope = caller_scope()
    inputs = read_inputs(formula, source, scope, per_row, options.missing, one_sided, counted)
    return learn_design(source, inputs, options, text_response)


def learn_design(
    source: Source, inputs: Inputs, options: DesignOptions, text_response: bool
) -> Design:
    penalty_factors = _penalty_factors(TermFinder(inputs), options)
    learnt = learn(inputs, source, text_response)
    plan = plan_design(inputs, learnt, penalty_factors, options.coding == "full", len(source.first))
    blueprint = plan.blueprint
    penalty = Penalty(
        blueprint.names,
        plan.penalty_factors,
        plan.pools,
        blueprint.intercept,
        bool(options.standardize),
        plan.rank,
    )
    roles = {role: (inputs.per_row[role], codes) for role, codes in learnt.groups.items()}
    build = _BlockBuilder(blueprint, plan.size, roles, inputs.request.counted)
    if isinstance(source, Chunks):
        return Design(source, inputs, learnt, plan, _ChunkRows(source, build), penalty)
    return Design(source, inputs, learnt, plan, HeldRows(build(source.first, 0)), penalty)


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
    penalty_factors: dict[str, float] = {}
    for argument, text, factor in given:
        for term in finder.find(argument, text):
            if penalty_factors.setdefault(term, factor) != factor:
                raise RidgeError(f"{term!r} is given two penalty factors. Name it once.")
    if penalty_factors.pop(INTERCEPT, 0):
        raise RidgeError("The intercept is never penalised. Remove it from penalty=.")
    return penalty_factors


@dataclass(frozen=True, eq=False)
class _BlockBuilder:
    """`groups` maps each role to its column and the numbering of its labels."""

    blueprint: Blueprint
    size: Size
    groups: Mapping[str, tuple[str, dict[Any, int]]]
    counted: bool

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
            counts=table.weights if self.counted else None,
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
