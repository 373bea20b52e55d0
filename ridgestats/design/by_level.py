"""`s(x, by=g)`: a term for each level of the factor."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ridgestats.design.blueprint import Blueprint
from ridgestats.design.coding import Product, level_name
from ridgestats.design.data.sources import Source
from ridgestats.design.data.table import Table
from ridgestats.design.learn import Learnt
from ridgestats.design.syntax.formula import Formula, Term
from ridgestats.errors import RidgeError, listing

LEAST_VALUES = 3


def names_of(term: Term, formula: Formula, learnt: Learnt) -> list[str]:
    """Of the terms that this one becomes."""
    if term[0] not in formula.by:
        return [":".join(term)]
    smooth, factor = term
    if not learnt.expressions[smooth].is_smooth:
        raise RidgeError(f"In {smooth}, by= needs the built-in s. Rename your own function.")
    if factor not in learnt.factors:
        raise RidgeError(
            f"In {smooth}, by= takes a factor. For one whose levels are numbers, write "
            f"by=C({factor}); for a slope that varies, write {factor} + {factor}:s(x)."
        )
    return [f"{smooth}[{level_name(level)}]" for level in learnt.factors[factor].levels]


def product_of(term: Term, level: int, levels: int, start: int) -> Product:
    coding = csr_array((np.arange(levels) == level)[:, None].astype(float))
    return Product(start, ((term[0], None), (term[1], coding)))


def check_values(formula: Formula, blueprint: Blueprint, source: Source) -> None:
    for smooth, factor in formula.by.items():
        if (smooth, factor) in formula.terms and (
            scarce := _scarce(smooth, factor, blueprint, source)
        ):
            raise RidgeError(
                f"{smooth} needs {LEAST_VALUES} distinct values within each level, and has fewer "
                f"in {listing(scarce)}. Pool the rare levels."
            )


def _scarce(smooth: str, factor: str, blueprint: Blueprint, source: Source) -> list[object]:
    def few(*pairs: pd.DataFrame) -> pd.DataFrame:
        return pd.concat(pairs).drop_duplicates().groupby("level").head(LEAST_VALUES)

    def summarise(table: Table, start: int) -> pd.DataFrame:
        line = blueprint.floats(table, smooth)[:, 0]
        return few(pd.DataFrame({"level": blueprint.cells_of(table, [factor]), "line": line}))

    counts = source.reduce(summarise, few)["level"].value_counts()
    return [blueprint.levels[factor][at] for at in sorted(counts.index[counts < LEAST_VALUES])]
