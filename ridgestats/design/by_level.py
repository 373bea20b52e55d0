"""`s(x, by=g)`: a term for each level of the factor."""

from collections.abc import Iterator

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
from ridgestats.notes import Alarm, Note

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


def level_cautions(formula: Formula, blueprint: Blueprint, source: Source) -> Iterator[Note]:
    """A level with too few values is refused."""
    if not formula.by:
        return
    others = [label for term in formula.terms if term[0] not in formula.by for label in term]
    others += [*(formula.strata or ()), *(x for term in formula.random for x in term.factors)]

    def variables(*labels: str) -> set[str]:
        atoms = formula.atoms
        return {
            x for label in labels for x in (atoms[label].variables if label in atoms else [label])
        }

    for smooth, factor in (pair for pair in formula.by.items() if pair in formula.terms):
        if scarce := _scarce(smooth, factor, blueprint, source):
            raise RidgeError(
                f"{smooth} needs {LEAST_VALUES} distinct values within each level, and has fewer "
                f"in {listing(scarce)}. Pool the rare levels."
            )
        if not variables(factor) <= variables(*others):
            yield Alarm(
                f"The curves of {smooth} are centred, so without {factor} as a term, every level "
                "has the same height.",
                f"Add {factor} to the formula.",
            )


def _scarce(smooth: str, factor: str, blueprint: Blueprint, source: Source) -> list[object]:
    def few(*pairs: pd.DataFrame) -> pd.DataFrame:
        return pd.concat(pairs).drop_duplicates().groupby("level").head(LEAST_VALUES)

    def summarise(table: Table, start: int) -> pd.DataFrame:
        line = blueprint.floats(table, smooth)[:, 0]
        return few(pd.DataFrame({"level": blueprint.cells_of(table, [factor]), "line": line}))

    counts = source.reduce(summarise, few)["level"].value_counts()
    return [blueprint.levels[factor][at] for at in sorted(counts.index[counts < LEAST_VALUES])]
