"""From the user's formula, data and options to rows and a penalty for the core."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ridgestats.arrays import Ints
from ridgestats.core.factorise.penalty import Basis, Penalty, centre_of
from ridgestats.core.factorise.random import RandomBlock
from ridgestats.core.factorise.routes import equal_sets
from ridgestats.core.rows.blocks import Block, HeldRows, Rows, joined
from ridgestats.core.rows.sums import column_stats
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data.dtypes import group_cautions
from ridgestats.design.data.sources import Chunks, Source, source_of
from ridgestats.design.data.table import Table
from ridgestats.design.dates import check_lags, dates_of
from ridgestats.design.evaluate.scope import caller_scope
from ridgestats.design.evaluate.values import group_codes
from ridgestats.design.inputs import Inputs, read_inputs
from ridgestats.design.lags import Lags
from ridgestats.design.learn import Learnt, learn, level_cautions
from ridgestats.design.plan import Size, TermFinder, coder_for, plan_design
from ridgestats.design.random import Kinship, root_of_groups, with_groups
from ridgestats.design.structure import filled_rows, filled_through_lags
from ridgestats.errors import RidgeError, check_choice, check_flag, shown
from ridgestats.models.options import Counts, Difference, Impute, snapshot
from ridgestats.models.penalties import (
    ColumnFinder,
    Shaped,
    read_penalty,
    spline_entries,
    with_bounds,
    with_class_priors,
    with_main_effects,
    with_prior,
    with_shapes,
)
from ridgestats.outcomes.base import Outcome, Sample
from ridgestats.state.spec import block_of

# The options that map terms to something, each with the words that an error has for that.
_MAPPINGS = {
    "penalty": "factors, as {'x': 2}",
    "prior": "coefficients, as {'x': 0.5}",
    "bounds": "pairs, as {'x': (0, None)}",
}

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class DesignOptions:
    """The options that shape a design. All but the last two are `rs.ridge`'s, by the same names."""

    weights: Any = None
    standardize: bool = True
    unpenalized: Any = ()
    penalty: Mapping[str, Any] | None = None
    coding: str = "reference"
    missing: str | Impute = "drop"
    prior: Mapping[str, Any] | None = None
    bounds: Mapping[str, Any] | None = None
    solver: str = "exact"
    # Whether factors and splines are penalised column by column, whatever the coding.
    by_column: bool = False
    # Whether the errors take the rows as a series in time.
    is_serial: bool = False

    def __post_init__(self) -> None:
        check_flag("standardize", self.standardize)
        check_choice("coding", self.coding, ("reference", "full", "columns"))
        if not isinstance(self.missing, Impute):
            check_choice(
                "missing", self.missing, ("drop", "raise", "each"), " Or give rs.Impute()."
            )
        check_choice("solver", self.solver, ("auto", "exact", "iterative"))
        for name, example in _MAPPINGS.items():
            given = getattr(self, name)
            if given is not None and not hasattr(given, "items"):
                raise RidgeError(f"{name} must map terms to {example} does; got {shown(given)}.")
        # validate() reads these again, perhaps much later.
        for name in ("unpenalized", *_MAPPINGS):
            object.__setattr__(self, name, snapshot(getattr(self, name)))


@dataclass(frozen=True, eq=False)
class Design(Sample):
    """The rows and the penalty that the core fits, with all that was learnt in making them."""

    # The parsed formula, and the columns that it and the options read.
    inputs: Inputs
    # The kind of response.
    outcome: Outcome
    # The transforms, levels and groups that were learnt from these rows.
    learnt: Learnt
    # The factors whose penalty depends on which level is the reference.
    referenced: list[str]
    penalty: Penalty
    # The terms' penalties that are more than a number: the user's, and then the splines'.
    shaped: list[Shaped]
    # What the limits on size are checked against.
    size: Size
    # Whether the user gave some term a penalty factor other than 0.
    has_penalty_factors: bool = False
    # Whether it has lags, or errors that take the rows as a series.
    is_in_time: bool = False
    # The `times`, if the rows are only some of those that would show them.
    known_times: Ints | None = None
    # Whether each set of copies has become one row.
    is_merged: bool = False
    # Each row's code among those with equal predictors, if such sets must be held out whole.
    replicates: Ints | None = None

    @cached_property
    def repeated_sets(self) -> tuple[Ints, Ints] | None:
        """Each row's code among the sets of copies, and among the sets with equal predictors.

        It is None if no row repeats, by a copy or by a count, or if chance explains those that do.
        """
        block = self.rows.held
        blueprint = self.blueprint
        if block is None or not block.width or block.random is not None or blueprint.has_trials:
            return None
        return equal_sets(block, numbers=int(np.sum(~blueprint.of_factor)))

    @property
    def row_count(self) -> int:
        """The number of rows. For rows in chunks, it is known only after a pass."""
        return self.source.tally.used if self.rows.held is None else len(self.rows.held)

    @property
    def cells(self) -> float:
        """The size of the design with its responses. Rows in chunks may be any number."""
        if self.rows.held is None:
            return np.inf
        return self.row_count * (self.penalty.width + len(self.blueprint.responses))

    @property
    def unit_count(self) -> int:
        """How many groups of rows a fold must keep whole, or 0 if it takes single rows."""
        groups = len(self.learnt.groups.get("folds", ()))
        if groups or self.replicates is None:
            return groups
        return int(self.replicates.max()) + 1

    def times(self) -> Ints:
        """Each row's place in time: by its date, or else counted back from its series' end."""
        if self.known_times is not None:
            return self.known_times
        index = self.source.first.index
        dates = dates_of(index)
        if dates is not None:
            ranks, _ = pd.factorize(dates, sort=True)
            return np.asarray(ranks)
        roles = self.rows.head(1).groups
        series = pd.Series(roles.get("series", np.zeros(len(index))))
        rows_to_end = series.groupby(series).cumcount(ascending=False)
        return np.asarray(-rows_to_end)


def build_design(
    formula: str,
    data: Any,
    options: DesignOptions,
    groups: Mapping[str, Any],
    outcome: Outcome,
    one_sided: bool = False,
) -> Design:
    """Read the user's formula and data, and make their design.

    `groups` maps a role, such as "folds" or "cluster", to a column name or a label for each row.
    A `one_sided` formula may leave out the response.
    """
    source = source_of(data)
    is_counted = isinstance(options.weights, Counts)
    weights = options.weights.counts if is_counted else options.weights
    by_role = {"weights": weights, **groups}
    inputs = read_inputs(
        formula,
        source,
        scope=caller_scope(),
        per_row={role: value for role, value in by_role.items() if value is not None},
        missing=str(options.missing),
        reading=outcome.reading,
        one_sided=one_sided,
        counted=is_counted,
    )
    return _whole_design(source, inputs, options, groups, outcome)


def rebuild_design(
    design: Design, options: DesignOptions, groups: Mapping[str, Any], outcome: Outcome
) -> Design:
    """Make a design again from the rows that it read, under other options or with other folds."""
    source = design.source
    per_row = {role: name for role, name in design.inputs.per_row.items() if role != "folds"}
    if groups.get("folds") is not None:
        if source.chunked:
            raise RidgeError(
                "with_lam() cannot read a column of groups or folds from chunks. Fit again, and "
                "give the rule as lam=."
            )
        per_row["folds"] = "the folds argument"
        source = source.with_labels(per_row["folds"], groups["folds"])
    inputs = replace(design.inputs, per_row=per_row)
    return _whole_design(source, inputs, options, groups, outcome)


def _whole_design(
    source: Source,
    inputs: Inputs,
    options: DesignOptions,
    groups: Mapping[str, Any],
    outcome: Outcome,
) -> Design:
    """The design of all the user's rows, with the roles that their clusters and lags give them."""
    if "cluster" in groups and "folds" not in groups:
        # A cluster's rows must share a fold.
        inputs = replace(inputs, per_row={**inputs.per_row, "folds": inputs.per_row["cluster"]})
    design = learn_design(source, inputs, options, outcome)
    lags = Lags(design.blueprint, response=True)
    if lags.parts:
        design = _with_lags_checked(design, lags)
        design = _with_roles_of_lags(design, lags)
    return design


def learn_design(
    source: Source, inputs: Inputs, options: DesignOptions, outcome: Outcome
) -> Design:
    """Learn the columns and their penalty from rows that have been read, such as a training set."""
    learnt = learn(inputs, source)
    terms = TermFinder(inputs, learnt)
    term_factors, shaped = read_penalty(terms, options.unpenalized, options.penalty)
    plan = plan_design(
        inputs,
        learnt,
        term_factors,
        full=options.coding == "full",
        rows=len(source.first),
        may_iterate=options.solver != "exact",
    )
    blueprint = plan.blueprint
    cautions = [*learnt.cautions, *level_cautions(inputs.formula, blueprint, source)]
    learnt = replace(learnt, cautions=cautions)
    if inputs.formula.random:
        coder_with = partial(coder_for, inputs, learnt)
        blueprint = with_groups(
            blueprint, inputs.formula.random, inputs.kinships, source.first, coder_with
        )

    penalty = Penalty(
        names=blueprint.names,
        factors=plan.penalty_factors,
        pools=plan.pools,
        intercept=blueprint.intercept,
        standardize=bool(options.standardize),
        rank=plan.rank,
        random=_random_blocks(blueprint, inputs.kinships),
    )
    if options.coding != "columns" and not options.by_column:
        shaped += spline_entries(penalty, shaped, blueprint)
        penalty = with_main_effects(penalty, shaped, blueprint)
    penalty = _with_options(penalty, shaped, ColumnFinder(terms, blueprint), options, outcome)

    # A rotated column is stored beside the data's own.
    rotated = sum(len(columns) for columns, _ in penalty.basis.rotations)
    size = replace(plan.size, derived=plan.size.derived + rotated)
    rows_in = partial(_rows_in_basis, source, inputs, learnt, blueprint, size)
    penalty = _with_measured_basis(penalty, blueprint, rows_in)
    return Design(
        source=source,
        blueprint=blueprint,
        rows=rows_in(penalty.basis),
        inputs=inputs,
        outcome=outcome,
        learnt=learnt,
        referenced=_still_referenced(plan.referenced, shaped, penalty, blueprint),
        penalty=penalty,
        shaped=shaped,
        size=size,
        has_penalty_factors=any(term_factors.values()),
        is_in_time=options.is_serial or bool(Lags(blueprint, response=True).parts),
    )


def designs_on(design: Design, sources: Sequence[Source]) -> list[Design]:
    """The design on each of some versions of its rows. All have its columns and its penalty."""
    rows_in = [
        partial(_rows_in_basis, source, design.inputs, design.learnt, design.blueprint, design.size)
        for source in sources
    ]
    shared = design.penalty.basis
    if shared.centre is not None:
        centres = [centre_of(rows_of(Basis()).head(1)) for rows_of in rows_in]
        shared = replace(
            shared, centre=centres[0] + np.mean(np.array(centres) - centres[0], axis=0)
        )
    designs = []
    for source, rows_of in zip(sources, rows_in, strict=True):
        basis = shared if shared.is_plain else replace(shared, stats=column_stats(rows_of(Basis())))
        penalty = replace(design.penalty, basis=basis)
        designs.append(replace(design, source=source, rows=rows_of(basis), penalty=penalty))
    return designs


def has_filled_gaps(design: Design) -> bool:
    """Whether impute() filled a gap that reaches any of the rows used."""
    fillings = design.blueprint.fillings.values()
    if fillings and design.rows.held is not None:
        return bool(design.rows.held.groups["filled"].any())
    return any(count for _, count in fillings)


def _random_blocks(blueprint: Blueprint, kinships: Mapping[str, Kinship]) -> list[RandomBlock]:
    """The random terms as the core takes them."""
    blocks: list[RandomBlock] = []
    bracket = None
    for term in blueprint.random:
        if term.bracket == bracket:
            blocks.append(replace(blocks[-1], is_correlated=term.is_correlated))
        else:
            root, copies = root_of_groups(term, blueprint, kinships)
            blocks.append(RandomBlock(term.size, root, copies))
        bracket = term.bracket
    return blocks


def _with_options(
    penalty: Penalty,
    shaped: list[Shaped],
    finder: ColumnFinder,
    options: DesignOptions,
    outcome: Outcome,
) -> Penalty:
    """The penalty with its `shaped` entries, and with any `prior=` and `bounds=`."""
    penalty = with_shapes(penalty, shaped, finder)
    if options.prior is not None:
        if outcome.columns(finder.blueprint):
            penalty = with_class_priors(penalty, options.prior, finder)
        else:
            penalty = with_prior(penalty, options.prior, finder)
    if options.bounds is not None:
        penalty = with_bounds(penalty, options.bounds, finder)
    return penalty


def _with_measured_basis(
    penalty: Penalty, blueprint: Blueprint, rows_in: Callable[[Basis], Rows]
) -> Penalty:
    """The penalty whose basis has what it needs of the data's own columns.

    That is their centre in a Cox model, and their statistics wherever the basis changes them.
    """
    if blueprint.strata is not None:
        centre = centre_of(rows_in(Basis()).head(1))
        penalty = replace(penalty, basis=replace(penalty.basis, centre=centre))
    if not penalty.basis.is_plain:
        stats = column_stats(rows_in(Basis()))
        penalty = replace(penalty, basis=replace(penalty.basis, stats=stats))
    return penalty


def _still_referenced(
    labels: list[str], shaped: list[Shaped], penalty: Penalty, blueprint: Blueprint
) -> list[str]:
    """Those of the factors whose penalty still depends on the reference level.

    Neither a variance nor differences between levels have a reference. Interactions do.
    """
    interactions = [product for product in blueprint.products if len(product.parts) > 1]
    crossed = {label for product in interactions for label, _ in product.parts}
    main_effects = {blueprint.column_terms[effect.columns[0]] for effect in penalty.main_effects}
    by_variance = main_effects - crossed
    by_differences = [entry.terms for entry in shaped if isinstance(entry.value, Difference)]
    return [label for label in labels if label not in by_variance and [label] not in by_differences]


def _with_lags_checked(design: Design, lags: Lags) -> Design:
    """Check the lags against the data, and add any cautions on the ids in their `by=`."""
    frame = next(design.source.frames())
    cautions = list(design.learnt.cautions)
    for name in sorted(lags.grouping.intersection(lags.inputs)):
        ids = frame.column(name).dropna().unique().tolist()
        cautions += group_cautions(name, ids)
    check_lags(frame, lags)
    return replace(design, learnt=replace(design.learnt, cautions=cautions))


def _with_roles_of_lags(design: Design, lags: Lags) -> Design:
    """The design with what its lags say of each row, under the roles "filled" and "series".

    A lag carries a filled value on to later rows, and its `by=` gives each row a series.
    """
    blueprint = design.blueprint
    block = design.rows.head(1)
    frame = next(design.source.frames())
    keep = design.source.first.keep
    used = slice(None) if keep is None else keep
    groups = dict(block.groups)
    if blueprint.fillings and Lags(blueprint).parts:
        groups["filled"] = groups["filled"] | filled_through_lags(blueprint, frame)[used]
    if lags.is_grouped:
        # Lags may be grouped in different ways. Take the coarsest that parts the rows at all.
        series_by_lag = (codes[used] for codes in lags.series(frame))
        series = min(series_by_lag, key=_count_if_several)
        if np.ptp(series):
            groups["series"] = series
    return replace(design, rows=HeldRows(replace(block, groups=groups)))


def _count_if_several(series: Ints) -> float:
    """The number of distinct series, or infinity if there is only one."""
    return len(np.unique(series)) if np.ptp(series) else np.inf


def _rows_in_basis(
    source: Source, inputs: Inputs, learnt: Learnt, blueprint: Blueprint, size: Size, basis: Basis
) -> Rows:
    """The source's rows as the core takes them: built now if they are in memory, or else lazily."""
    groups = {role: (inputs.per_row[role], codes) for role, codes in learnt.groups.items()}
    build = _BlockBuilder(
        blueprint=blueprint,
        size=size,
        groups=groups,
        counted=inputs.request.weights_are_counts,
        basis=basis,
    )
    if isinstance(source, Chunks):
        return _ChunkRows(source, build)
    return HeldRows(build(source.first, 0))


@dataclass(frozen=True, eq=False)
class _BlockBuilder:
    """A function from a table, and the position of its first row, to its block."""

    blueprint: Blueprint
    # The rows so far are checked against its limits before each block is built.
    size: Size
    # Each role's column, and the code of each of its labels.
    groups: Mapping[str, tuple[str, dict[Any, int]]]
    # Whether the weights are counts.
    counted: bool
    # The coordinates that the block's columns are in.
    basis: Basis

    def __call__(self, table: Table, start: int) -> Block:
        self.size.check(start + len(table), len(table))
        groups = {
            role: group_codes(name, table).recoded(codes)
            for role, (name, codes) in self.groups.items()
        }
        groups |= self.blueprint.strata_of(table)
        if self.blueprint.fillings:
            groups["filled"] = filled_rows(self.blueprint, table).astype(int)
        counts = table.weights if self.counted else None
        block = block_of(
            self.blueprint, table, "raise", response=True, groups=groups, start=start, counts=counts
        )
        return self.basis.block(block)


class _ChunkRows:
    """`Rows` in chunks, whose blocks are built afresh on each pass. Only the first is kept."""

    held = None

    def __init__(self, source: Chunks, build: _BlockBuilder) -> None:
        self._source = source
        self._build = build
        self._first = build(source.first, 0)

    def head(self, count: int) -> Block:
        """The first `count` rows or more; all of them if there are fewer."""
        if len(self._first) >= count:
            return self._first
        blocks = []
        for table, start in self._source.head():
            blocks.append(self._build(table, start))
            if start + len(table) >= count:
                break
        return joined(blocks)

    def reduce(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        """Summarise each chunk's block in one pass, and merge the summaries."""
        build = self._build  # A name of its own, so that a scheduler does not ship the source.
        return self._source.reduce(lambda table, start: summarise(build(table, start)), merge)
