"""The result of `collinearity()`."""

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats, Ints
from ridgestats.report.summary import Grid, Printable, Summary
from ridgestats.results.fit import Model
from ridgestats.results.notes import rows_notes

# Belsley's thresholds for a harmful near dependency.
HIGH_INDEX, HIGH_SHARE = 30, 0.5
MOST_SHOWN = 40


class Collinearity(Printable):
    """Collinearity diagnostics. Printing it gives a readable report."""

    def __init__(
        self,
        model: Model,
        vif: Floats,
        indices: Floats,
        shares: Floats,
        relations: list[tuple[int, Ints, Floats]],
    ) -> None:
        self._model, self._names = model, model.blueprint.names
        self._vif, self._indices, self._shares, self._relations = vif, indices, shares, relations

    @property
    def vif(self) -> pd.Series:
        """Variance inflation factors; infinite for a column in an exact dependency."""
        return pd.Series(self._vif, self._names, copy=True).iloc[
            int(self._model.blueprint.intercept) :
        ]

    @property
    def condition_indices(self) -> pd.Series:
        """Of the uncentred, unit-length columns, rising. Exact dependencies are listed apart."""
        return pd.Series(self._indices, copy=True).rename_axis("dimension")

    @property
    def variance_proportions(self) -> pd.DataFrame:
        """Belsley's share of each coefficient's variance that goes with each condition index."""
        return pd.DataFrame(self._shares, self.condition_indices.index, self._names, copy=True)

    @property
    def dependencies(self) -> list[str]:
        """The first 20 exact dependencies, as equations."""
        return [self._equation(*relation) for relation in self._relations]

    def summary(self) -> Summary:
        """The diagnostics as a table."""
        vif, exact = (
            self.vif.sort_values(ascending=False, kind="stable"),
            len(self._names) - len(self._indices),
        )
        grids = [
            Grid(["", "VIF"], [[name, f"{value:,.1f}"] for name, value in vif[:MOST_SHOWN].items()])
        ]
        near = [
            [", ".join(self._sharing(at)) or "(no single column)", f"{self._indices[at]:,.1f}"]
            for at in np.flatnonzero(self._indices > HIGH_INDEX)[::-1][:10]
        ]
        if near:
            grids.append(Grid(["Near dependency (variance proportions)", "Condition index"], near))
        notes = [
            f"A VIF above 10, or a condition index above {HIGH_INDEX} with two or more variance "
            f"proportions above {HIGH_SHARE}, is the usual sign of harmful collinearity.",
            *(f"Exact dependency: {equation}" for equation in self.dependencies[:5]),
            *[f"{exact - 5:,} more exact dependencies are not shown."] * (exact > 5),
            *[f"The {MOST_SHOWN} largest of {len(vif):,} VIFs are shown."]
            * (len(vif) > MOST_SHOWN),
            *rows_notes(self._model),
        ]
        facts = [
            ("No. Observations", f"{self._model.tally.used:,}"),
            ("Columns", f"{len(self._names):,}"),
        ]
        largest = "inf" if exact else f"{self._indices[-1]:,.1f}"
        return Summary(
            "Collinearity Diagnostics",
            facts,
            [("Condition No.", largest), ("Rank", f"{len(self._indices):,}")],
            grids,
            notes,
        )

    def _sharing(self, dimension: int) -> list[str]:
        shares = self._shares[dimension]
        high = [at for at in np.argsort(-shares)[:5] if shares[at] > HIGH_SHARE]
        return [f"{self._names[at]} ({shares[at]:.2f})" for at in high]

    def _equation(self, column: int, others: Ints, multipliers: Floats) -> str:
        parts = [
            f"{'-' if value < 0 else '+'} {_times(abs(value))}{self._names[at]}"
            for at, value in zip(others[:8], multipliers, strict=False)
        ]
        rest = f" + ... ({len(others):,} columns in all)" if len(others) > 8 else ""
        return f"{self._names[column]} = {' '.join(parts).removeprefix('+ ') or 0}{rest}"


def _times(multiplier: float) -> str:
    text = f"{multiplier:.6g}"
    return "" if text == "1" else f"{text} * "
