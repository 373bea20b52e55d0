"""Find the columns and factors that lie within clusters, which cluster errors must allow for."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ridgestats.arrays import Ints, Mask
from ridgestats.core.inference.clusters import Nesting
from ridgestats.core.inference.covariance_types import CovarianceType
from ridgestats.core.inference.sandwich import Textbook
from ridgestats.design.blueprint import Blueprint, Columns
from ridgestats.design.data.table import Table
from ridgestats.design.evaluate.values import group_codes
from ridgestats.design.redundancy import is_indicators
from ridgestats.errors import listing
from ridgestats.models.design import Design
from ridgestats.notes import Alarm, Note

# In this many rows, nearly every column of numbers has met two clusters.
FIRST_ROWS = 1000


@dataclass(frozen=True)
class Nested:
    """The `untestable` terms have a column that lies in one cluster."""

    untestable: tuple[int, ...] = ()
    cautions: tuple[Note, ...] = ()
    penalised: Nesting | None = None


def nested_in_clusters(design: Design, kind: CovarianceType | None) -> Nested:
    roles = list(kind.labels) if kind else []
    if not roles:
        return Nested()
    blueprint, penalty = design.blueprint, design.penalty
    structured = penalty.structured
    factors = _factors_to_watch(blueprint, penalty.shrunk, structured)
    homes, pinned, alone = {}, list[str](), np.full(len(structured), False)
    for role in roles:
        of_columns, *of_cells = _homes(design, role, factors)
        home = of_columns.reindex(range(len(structured)), fill_value=-1).to_numpy()
        alone |= home >= 0
        homes[role] = np.where((penalty.factors > 0) & ~structured, home, -1)
        pinned += [term for term, cells in zip(factors, of_cells, strict=True) if _most(cells >= 0)]
        pinned += _dummies_but_one(blueprint, homes[role], len(design.learnt.groups[role]))
    caution = Alarm(
        f"Each of {listing(np.array(blueprint.names)[alone].tolist(), 3)} occurs in one cluster "
        "only, so its cluster-robust error is far too small. Do not test these, or trust the error "
        "of a prediction that needs them."
    )
    matters = pinned or any(np.any(places >= 0) for places in homes.values())
    return Nested(
        tuple(np.unique(blueprint.term_of[alone]).tolist()),
        (caution,) if alone.any() and isinstance(kind, Textbook) else (),
        Nesting(homes, list(dict.fromkeys(pinned))) if matters else None,
    )


def _factors_to_watch(blueprint: Blueprint, shrunk: Mask, structured: Mask) -> dict[str, list[str]]:
    """The factors of each penalised term that does not shrink its levels one by one."""
    found = {}
    for product in blueprint.products:
        term = blueprint.term_of == blueprint.term_of[product.start]
        codings = {label: coding for label, coding in product.parts if coding is not None}
        is_plain = all(map(is_indicators, codings.values())) and not structured[term].any()
        if codings and shrunk[term].any() and not is_plain:
            found[blueprint.column_terms[product.start]] = list(codings)
    return found


def _dummies_but_one(blueprint: Blueprint, homes: Ints, clusters: int) -> list[str]:
    """A factor that the user has coded as numbers shows by the few clusters that it leaves out."""
    at = np.flatnonzero((homes >= 0) & ~blueprint.of_factor)
    has_column = np.isin(np.arange(clusters), homes[at])
    return [
        blueprint.column_terms[column]
        for column in at
        if _most(has_column) and not has_column.all()
    ]


def _most(marks: Mask) -> bool:
    return bool(np.mean(marks) > 0.5)


def _homes(design: Design, role: str, factors: Mapping[str, list[str]]) -> list[pd.Series]:
    """The cluster of each column, and then of each term's cells; or -1 if it has several."""
    blueprint, source = design.blueprint, design.source
    name, numbering = design.inputs.per_row[role], design.learnt.groups[role]

    def summarise(table: Table, start: int) -> list[pd.Series]:
        clusters = group_codes(name, table).recoded(numbering)
        cells = [
            pd.Series(clusters, blueprint.cells_of(table, labels)) for labels in factors.values()
        ]
        return list(map(_sole, [_clusters_of(blueprint.build(table), clusters), *cells]))

    def merge(left: list[pd.Series], right: list[pd.Series]) -> list[pd.Series]:
        return [_sole(pd.concat(pair)) for pair in zip(left, right, strict=True)]

    first = summarise(source.first.take(slice(FIRST_ROWS)), 0)
    is_settled = not factors and np.sum(first[0] < 0) == len(blueprint.names)
    return first if is_settled else source.reduce(summarise, merge)


def _clusters_of(columns: Columns, clusters: Ints) -> pd.Series:
    """By column: clusters in which it is not 0, with -1 standing for several."""
    nonzero = np.hstack(
        [np.empty((len(clusters), 0), bool), *(np.asarray(x) != 0 for x in columns.pieces)]
    )
    first = clusters[nonzero.argmax(axis=0)]
    several = np.any(nonzero & (clusters[:, None] != first), axis=0)
    found = pd.Series(np.where(several, -1, first), columns.dense_at)[nonzero.any(axis=0)]
    if columns.sparse is None:
        return found
    row, column = columns.sparse.nonzero()
    return pd.concat([found, pd.Series(clusters[row], columns.sparse_at[column])])


def _sole(clusters: pd.Series) -> pd.Series:
    by_key = clusters.groupby(level=0)
    return by_key.min().where(by_key.min() == by_key.max(), -1)
