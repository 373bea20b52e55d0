"""The report of collinearity diagnostics, and linear combinations of columns as text.

The condition indices and variance proportions are those of Belsley, Kuh and Welsch (1980).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgestats.arrays import Floats, Ints, divided
from ridgestats.notes import Note
from ridgestats.report.model import Grid
from ridgestats.report.summary import Summary
from ridgestats.report.tables import fixed, formatted, significant, whole

# Belsley's threshold for the condition index of a harmful near dependency.
HIGH_INDEX = 30
# His threshold for the variance proportion of a column that takes part in one.
HIGH_SHARE = 0.5
# A report shows at most so many VIFs.
MOST_VIFS = 40
# It shows at most so many eigenvalues: the largest, and the least.
MOST_EIGENVALUES = 12
# It shows at most so many near dependencies.
MOST_NEAR = 10
# It names at most so many columns in each of those.
MOST_SHARING = 5
# It writes out at most so many exact dependencies.
MOST_EXACT = 5
# A combination is cut short after so many columns, and a list of hypotheses after so many of those.
MOST_PARTS = 8


@dataclass(frozen=True, eq=False)
class CollinearityValues:
    """The collinearity diagnostics of a design with p columns and rank r."""

    # The names of the columns.
    names: list[str]
    # Their variance inflation factors, (p,).
    vif: Floats
    # The eigenvalues of the predictors' correlation matrix, falling.
    eigenvalues: Floats
    # The condition indices, (r,), rising.
    indices: Floats
    # The variance proportions, (r, p): each coefficient's share that goes with each index.
    shares: Floats
    # The exact dependencies: a column, the earlier ones that sum to it, and their multipliers.
    relations: list[tuple[int, Ints, Floats]]

    @property
    def equations(self) -> list[str]:
        """The exact dependencies as text."""
        return [
            f"{self.names[column]} = {combination(self.names, others, multipliers)}"
            for column, others, multipliers in self.relations
        ]


def collinearity_report(
    found: CollinearityValues, vif: Any, rows: int, told: Sequence[str]
) -> Summary:
    """The summary of the diagnostics that were `found` on so many rows.

    `vif` is a Series of the predictors' factors, without the intercept. `told` are further notes.
    """
    rank = len(found.indices)
    exact_count = len(found.names) - rank
    largest = vif.sort_values(ascending=False, kind="stable")[:MOST_VIFS]
    grids = [
        Grid(["", "VIF"], [[name, formatted(value, ",.1f")] for name, value in largest.items()])
    ]
    grids.append(_eigenvalue_grid(found.eigenvalues))
    near = _near_dependencies(found)
    if near:
        grids.append(Grid(["Near dependency (variance proportions)", "Belsley's index"], near))

    notes = [
        f"A VIF above 10, or an index of Belsley's above {HIGH_INDEX} with two or more variance "
        f"proportions above {HIGH_SHARE}, is the usual sign of harmful collinearity.",
        "The condition number is the root of the largest eigenvalue over the least. "
        "Belsley's indices are of the uncentred columns and the intercept.",
    ]
    notes += [f"Exact dependency: {equation}" for equation in found.equations[:MOST_EXACT]]
    if exact_count > MOST_EXACT:
        notes.append(f"{exact_count - MOST_EXACT:,} more exact dependencies are not shown.")
    if len(vif) > MOST_VIFS:
        notes.append(f"The {MOST_VIFS} largest of {len(vif):,} VIFs are shown.")

    if len(found.eigenvalues) > MOST_EIGENVALUES:
        fact = f"The largest eigenvalue and the {MOST_EIGENVALUES - 1} least are shown."
        notes.append(Note(fact, "Its .eigenvalues has them all."))
    left = [
        ("No. Observations", whole(rows)),
        ("Columns", whole(len(found.names))),
        ("Rank", whole(rank)),
    ]
    ratio = divided(found.eigenvalues.max(initial=0), found.eigenvalues.min(initial=np.inf), np.inf)
    largest_index = np.inf if exact_count else found.indices[-1]
    right = [
        ("Condition No.", significant(float(np.sqrt(ratio)), 3)),
        ("Belsley's largest index", formatted(largest_index, ",.1f")),
    ]
    return Summary("Collinearity Diagnostics", left, right, grids, [*notes, *told])


def _eigenvalue_grid(eigenvalues: Floats) -> Grid:
    """The table of the correlations' eigenvalues, each with its share of their sum."""
    rows = [
        [str(place), significant(value), fixed(value / eigenvalues.sum(), 4)]
        for place, value in enumerate(eigenvalues.tolist(), 1)
    ]
    shown = rows[:1] + rows[1:][-(MOST_EIGENVALUES - 1) :]
    return Grid(["Component of the correlations", "Eigenvalue", "Share"], shown)


def _near_dependencies(values: CollinearityValues) -> list[list[str]]:
    """A row for each high condition index, from the highest down, with the columns in it."""
    high = np.flatnonzero(values.indices > HIGH_INDEX)
    return [
        [_columns_sharing(values.names, values.shares[at]), formatted(values.indices[at], ",.1f")]
        for at in high[::-1][:MOST_NEAR]
    ]


def _columns_sharing(names: list[str], shares: Floats) -> str:
    """The columns with a high variance proportion as text, or else the two with the largest."""
    largest_first = np.argsort(-shares, kind="stable")
    high = [at for at in largest_first[:MOST_SHARING] if shares[at] > HIGH_SHARE]
    columns = high if high else list(largest_first[:2])
    listed = ", ".join(f"{names[at]} ({shares[at]:.2f})" for at in columns)
    return listed if high else f"Spread thinly; most in {listed}"


def combination(names: list[str], columns: Ints, multipliers: Floats) -> str:
    """A linear combination of some columns as text, such as "x1 - 2 * x2"."""
    parts = []
    for at, multiplier in zip(columns[:MOST_PARTS], multipliers, strict=False):
        sign = "-" if multiplier < 0 else "+"
        size = f"{abs(multiplier):.6g}"
        parts.append(f"{sign} {names[at]}" if size == "1" else f"{sign} {size} * {names[at]}")
    text = " ".join(parts).removeprefix("+ ") or "0"
    if len(columns) > MOST_PARTS:
        text += f" + ... ({len(columns):,} columns in all)"
    return text


def hypotheses(names: list[str], matrix: Floats, values: Floats) -> str:
    """The first few of the equations `matrix` @ b = `values`, as text."""
    equations = [
        f"{combination(names, np.flatnonzero(row), row[row != 0])} = {value:zg}"
        for row, value in zip(matrix[:MOST_PARTS], values, strict=False)
    ]
    if len(matrix) > MOST_PARTS:
        equations.append("...")
    return "; ".join(equations)
