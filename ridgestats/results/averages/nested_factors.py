"""Notice when an average sets a factor across another that lies within it, as towns in regions."""

import itertools
from collections.abc import Set

import numpy as np
import pandas as pd

from ridgestats.design.data.table import Table
from ridgestats.notes import Alarm, Note, announce
from ridgestats.results.averages.averaged_rows import AveragedRows
from ridgestats.state.fit import FitState


def nesting_cautions(fit: FitState, rows: AveragedRows, held: Set[str]) -> list[Note]:
    """Warn of each such pair. `held` has the variables that the average sets."""
    blueprint, uses = fit.spec.blueprint, rows.variables.uses
    read = {label: {name for name in uses if label in uses[name]} for label in blueprint.levels}
    # An unpenalised outer factor takes all that its inner levels share, so it can be set.
    pairs = [
        (inner, outer)
        for inner, outer in itertools.permutations(filter(read.get, read), 2)
        if read[inner].isdisjoint(read[outer])
        and (held & read[inner] or (held & read[outer] and _is_penalised(fit, outer)))
    ]
    if not pairs:
        return []
    factors = list(dict.fromkeys(itertools.chain(*pairs)))

    def cells(table: Table, start: int = 0) -> pd.DataFrame:
        codes = {label: blueprint.cells_of(table, [label]) for label in factors}
        return pd.DataFrame(codes).drop_duplicates()

    seen = (fit.source or rows).reduce(cells, lambda a, b: pd.concat([a, b]).drop_duplicates())
    cautions: list[Note] = [
        Alarm(
            f"No level of {inner!r} occurs with two levels of {outer!r}, so these estimates are of "
            "combinations that the data lack, and depend on how the penalty shares the effect "
            "between the two.",
            "Average fit.predict() over each level's own rows.",
        )
        for inner, outer in pairs
        if seen[outer].nunique() > 1 and seen.groupby(inner)[outer].nunique().max() == 1
    ]
    announce(cautions)
    return cautions


def _is_penalised(fit: FitState, label: str) -> bool:
    blueprint = fit.spec.blueprint
    starts = [
        product.start for product in blueprint.products if [x for x, _ in product.parts] == [label]
    ]
    return not starts or bool(np.any(fit.penalty.factors[starts] > 0))
