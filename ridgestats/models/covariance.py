"""What a fit's errors take from its design: the automatic kind, and what lies within clusters."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from ridgestats.arrays import Ints, Mask
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.glm.criteria import fit_statistics
from ridgestats.core.glm.model import GlmModel, LinearModel
from ridgestats.core.inference.adjusted import Robust, SeriesJackknife
from ridgestats.core.inference.covariance_types import CovarianceType, Nonrobust
from ridgestats.core.inference.sandwich import Nesting, Textbook
from ridgestats.core.inference.serial import Cosines, has_serial_noise
from ridgestats.core.linear.bounded import BoundedPath
from ridgestats.core.linear.path import RidgePath
from ridgestats.core.newton.path import BoundedNewtonPath, NewtonPath, WarmPath
from ridgestats.core.tuning.path import Path
from ridgestats.design.blueprint import Blueprint, Columns
from ridgestats.design.data.table import Table
from ridgestats.design.dates import dates_of
from ridgestats.design.evaluate.values import group_codes
from ridgestats.design.lags import Lags, feeds_back, has_levels_of_series
from ridgestats.design.structure import is_indicators
from ridgestats.errors import listing
from ridgestats.models.design import Design
from ridgestats.notes import CHI2, Alarm, Note
from ridgestats.state.spec import OVERDISPERSED, Automatic

# Counts are overdispersed if Pearson's statistic over its df is above this. Below it a 5% test
# rejects at most 6.2%.
LEAST_OVERDISPERSED = 1.1
# The statistic must also be significant at this level.
OVERDISPERSION_LEVEL = 0.05
# A penalty that takes fewer degrees of freedom than this leaves Pearson's statistic as it is.
SLIGHT_SHRINKAGE = 0.5
# Nickell's (1981) bias is about sqrt(3 groups / periods) errors. At this ratio the size is 6.4%.
PERIODS_PER_GROUP = 25
# In this many rows, nearly every column of numbers has met two clusters.
FIRST_ROWS = 1000
# It stands in place of a cluster's code for what does not lie in just one, as `Nesting` has it.
NOT_NESTED = -1


def automatic_errors(design: Design, path: Path, tuned: Path, solution: Solution) -> Automatic:
    """The kind of errors that cov_type="auto" takes, and the reason for it.

    The `solution` is on the `tuned` path, which is the `path` unless PerTerm has scaled it.
    """
    if Lags(design.blueprint, response=True).parts:
        if "series" in design.rows.head(1).groups:
            return Automatic(SeriesJackknife(), "the formula has lags within groups")
        return Automatic(Cosines(), "the formula has lags")
    if _is_serial_in_time(design, tuned, solution):
        return Automatic(Cosines(), "the noise is correlated from one date to the next")
    is_weighted = (
        "weights" in design.inputs.per_row and not design.inputs.request.weights_are_counts
    )
    if is_weighted and not path.model.is_linear:
        return Automatic(Robust(), "the rows have weights")
    dispersion = _overdispersion(path, solution, design.blueprint.has_trials)
    if dispersion is not None:
        pearson = f"Pearson {CHI2} / df = {dispersion:.3g}"
        return Automatic(Robust(), f"{OVERDISPERSED} ({pearson})")
    return Automatic(Nonrobust())


def is_short_panel(design: Design) -> bool:
    """Whether a level for each group biases the lags of the response by much of their errors.

    That is the bias of Nickell (1981), which fades as each group has more periods.
    """
    if not (feeds_back(design.blueprint) and has_levels_of_series(design.blueprint)):
        return False
    series = design.rows.head(1).groups.get("series")
    if series is None:
        return False
    groups = len(np.unique(series))
    return len(series) < PERIODS_PER_GROUP * groups**2


def _is_serial_in_time(design: Design, path: Path, solution: Solution) -> bool:
    """Whether the rows have rising dates, and noise that is correlated from one to the next.

    Only dates show that the rows' order is one of time, and not, say, of the response.
    """
    if design.source.chunked or design.blueprint.responses:
        return False
    if not isinstance(path, RidgePath | BoundedPath | WarmPath):
        return False
    if not isinstance(path.model, LinearModel | GlmModel):
        return False
    dates = dates_of(design.source.first.index)
    if dates is None or not (dates.is_unique and dates.is_monotonic_increasing):
        return False
    lam = 0.0 if isinstance(path, RidgePath) else solution.lam
    return has_serial_noise(path.working_model(solution, lam, ()))


def _overdispersion(path: Path, solution: Solution, has_trials: bool) -> float | None:
    """Pearson's statistic over its df, if that shows counts to be overdispersed; otherwise None.

    It is judged without the penalty, where there is room. Single trials cannot show it.
    """
    if not isinstance(path.model, GlmModel) or not path.model.family.quasi_name:
        return None
    if path.model.family.is_binomial and not has_trials:
        return None
    stats = path.data.design.stats
    count = stats.rows if has_trials else stats.count
    statistics = solution.statistics
    edf = path.edf(solution)

    unbounded = path.unbounded if isinstance(path, BoundedNewtonPath) else path
    if isinstance(unbounded, NewtonPath):
        spectrum = unbounded.data.design.spectrum
        rank = spectrum.free_count + spectrum.rank
        if edf + SLIGHT_SHRINKAGE < rank < count - 1:
            unpenalised = unbounded.fits.try_fit(0.0)
            if unpenalised is not None:
                edf = unpenalised.edf
                statistics = fit_statistics(unpenalised, edf)

    pearson = statistics.grouped_chi2 if has_trials else statistics.pearson_chi2
    df = max(count - edf, 1)
    if pearson > LEAST_OVERDISPERSED * df and special.chdtrc(df, pearson) < OVERDISPERSION_LEVEL:
        return pearson / df
    return None


@dataclass(frozen=True)
class Nested:
    """What lies within single clusters, and so needs care under cluster errors."""

    # The terms that have a column which lies in one cluster.
    untestable: tuple[int, ...] = ()
    # An alarm about those, if the errors are a textbook sandwich.
    cautions: tuple[Note, ...] = ()
    # The penalised columns and factors that lie within clusters, if there are any.
    penalised: Nesting | None = None


def nested_in_clusters(design: Design, kind: CovarianceType | None) -> Nested:
    """Find the columns and the factors that lie within the clusters of this kind of errors."""
    if not kind or not kind.labels:
        return Nested()
    blueprint = design.blueprint
    penalty = design.penalty
    structured = penalty.structured
    width = len(structured)
    is_shrunk_singly = (penalty.factors > 0) & ~structured
    tied_factors = _tied_factors(blueprint, penalty.shrunk, structured)

    in_one_cluster = np.full(width, False)
    clusters_by_role = {}
    nested_terms: list[str] = []
    for role in kind.labels:
        of_columns, *of_cells = _sole_clusters(design, role, tied_factors)
        cluster_of = of_columns.reindex(range(width), fill_value=NOT_NESTED).to_numpy()
        in_one_cluster |= cluster_of != NOT_NESTED
        clusters_by_role[role] = np.where(is_shrunk_singly, cluster_of, NOT_NESTED)
        for term, cluster_of_cell in zip(tied_factors, of_cells, strict=True):
            if _is_mostly_true(cluster_of_cell != NOT_NESTED):
                nested_terms.append(term)
        cluster_count = len(design.learnt.groups[role])
        nested_terms += _dummies_of_clusters(blueprint, clusters_by_role[role], cluster_count)

    cautions: tuple[Note, ...] = ()
    if in_one_cluster.any() and isinstance(kind, Textbook):
        cautions = (_one_cluster_alarm(blueprint, in_one_cluster),)
    nesting = None
    if nested_terms or any(np.any(codes != NOT_NESTED) for codes in clusters_by_role.values()):
        nesting = Nesting(clusters_by_role, list(dict.fromkeys(nested_terms)))
    untestable = np.unique(blueprint.term_of[in_one_cluster]).tolist()
    return Nested(tuple(untestable), cautions, nesting)


def _one_cluster_alarm(blueprint: Blueprint, columns: Mask) -> Note:
    """The alarm that a textbook sandwich understates these columns' errors."""
    names = np.array(blueprint.names)[columns].tolist()
    return Alarm(
        f"Each of {listing(names, 3)} occurs in one cluster only, so its cluster-robust error is "
        "far too small. Do not test these, or trust the error of a prediction that needs them."
    )


def _tied_factors(blueprint: Blueprint, shrunk: Mask, structured: Mask) -> dict[str, list[str]]:
    """The factors of each penalised term that does not shrink its levels one by one.

    Such a term ties its levels to a reference, or to each other.
    """
    factors_by_term = {}
    for product in blueprint.products:
        in_term = blueprint.term_of == blueprint.term_of[product.start]
        codings = {label: coding for label, coding in product.parts if coding is not None}
        is_one_by_one = all(map(is_indicators, codings.values())) and not structured[in_term].any()
        if codings and shrunk[in_term].any() and not is_one_by_one:
            factors_by_term[blueprint.column_terms[product.start]] = list(codings)
    return factors_by_term


def _dummies_of_clusters(blueprint: Blueprint, cluster_of: Ints, cluster_count: int) -> list[str]:
    """The terms of numbers that are really the dummies of a factor, with some reference level.

    A factor that the user has coded so shows by the few clusters that it leaves out.
    """
    columns = np.flatnonzero((cluster_of != NOT_NESTED) & ~blueprint.of_factor)
    if not len(columns):
        return []
    has_column = np.isin(np.arange(cluster_count), cluster_of[columns])
    if has_column.all() or not _is_mostly_true(has_column):
        return []
    return [blueprint.column_terms[column] for column in columns]


def _is_mostly_true(marks: Mask) -> bool:
    return bool(np.mean(marks) > 0.5)


def _sole_clusters(design: Design, role: str, factors: Mapping[str, list[str]]) -> list[pd.Series]:
    """The one cluster in which each column, and each cell of some terms' `factors`, lies.

    The first series is by column, and lacks any that is all 0. Each of the others is by one term's
    cells. Whatever lies in several clusters has `NOT_NESTED`.
    """
    blueprint = design.blueprint
    source = design.source
    name = design.inputs.per_row[role]
    numbering = design.learnt.groups[role]

    def summarise(table: Table, start: int) -> list[pd.Series]:
        clusters = group_codes(name, table).recoded(numbering)
        by_cell = [
            pd.Series(clusters, blueprint.cells_of(table, labels)) for labels in factors.values()
        ]
        by_column = _clusters_by_column(blueprint.build(table), clusters)
        return [_sole_by_key(series) for series in [by_column, *by_cell]]

    def merge(left: list[pd.Series], right: list[pd.Series]) -> list[pd.Series]:
        return [_sole_by_key(pd.concat(pair)) for pair in zip(left, right, strict=True)]

    # No pass is needed if every column has met two clusters in the first rows.
    of_first_rows = summarise(source.first.take(slice(FIRST_ROWS)), 0)
    spanning_columns = np.sum(of_first_rows[0] == NOT_NESTED)
    if not factors and spanning_columns == len(blueprint.names):
        return of_first_rows
    return source.reduce(summarise, merge)


def _clusters_by_column(columns: Columns, clusters: Ints) -> pd.Series:
    """The clusters in which each column is not 0, indexed by the column.

    A dense column has one entry, which is `NOT_NESTED` for several. A sparse one has an entry for
    each of its values.
    """
    no_columns = np.empty((len(clusters), 0), bool)
    nonzero = np.hstack([no_columns, *(np.asarray(piece) != 0 for piece in columns.pieces)])
    first_cluster = clusters[nonzero.argmax(axis=0)]
    has_several = np.any(nonzero & (clusters[:, None] != first_cluster), axis=0)
    of_dense = pd.Series(np.where(has_several, NOT_NESTED, first_cluster), columns.dense_at)
    of_dense = of_dense[nonzero.any(axis=0)]
    if columns.sparse is None:
        return of_dense
    row, column = columns.sparse.nonzero()
    of_sparse = pd.Series(clusters[row], columns.sparse_at[column])
    return pd.concat([of_dense, of_sparse])


def _sole_by_key(clusters: pd.Series) -> pd.Series:
    """The cluster of each key of the index, or `NOT_NESTED` if its entries differ."""
    by_key = clusters.groupby(level=0)
    least = by_key.min()
    return least.where(least == by_key.max(), NOT_NESTED)
