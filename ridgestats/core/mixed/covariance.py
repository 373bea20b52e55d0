"""The errors of a fit with random terms: of its predictions, and their degrees of freedom."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ridgestats.arrays import Floats, divided, row_squares
from ridgestats.core.factorise.prepared import NotStoredError
from ridgestats.core.factorise.random import RandomFit, inverse_of
from ridgestats.core.factorise.spectrum import at_lam
from ridgestats.core.inference.covariance import Covariance, Fitted
from ridgestats.core.rows.blocks import Block


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedCovariance(Covariance):
    """With a `model` covariance, tests have Satterthwaite's degrees of freedom."""

    random: RandomFit
    fitted: Fitted
    model: Covariance | None

    def _satterthwaite(self, slopes: Sequence[Floats], variances: Floats) -> Floats:
        """Those of the chi-squared whose log varies as much as that of the estimated variance."""
        random, spectrum = self.random, self.design.spectrum
        squares = self.fitted.scale * np.column_stack(list(map(row_squares, slopes)))
        shares = divided(squares, variances[:, None]) - random.edf / random.df
        hessian = random.hessian if random.information is None else random.information
        through = np.sum(shares @ inverse_of(hessian) * shares, axis=1)
        penalised = at_lam(spectrum.edf, self.lam) - spectrum.free_count if self.lam else 0
        most = max(min(random.df, spectrum.count) - penalised, 1)
        return np.asarray(1 / (1 / most + through))

    def dfs(self, functionals: Floats) -> Floats | float:
        if self.model is None:
            return self.common_df
        slopes = [functionals @ own for own in self.random.slopes]
        return self._satterthwaite(slopes, self.model.variances(functionals))

    def coefficient_dfs(self) -> Floats | float:
        if self.model is None:
            return self.common_df
        mapping, basis = self.design.map, self.design.penalty.basis
        slopes = [basis.directions(mapping.unshifted(own, 0.0)) for own in self.random.slopes]
        return self._satterthwaite(slopes, self.model.coefficient_variances())

    def joint_df(self, functionals: Floats) -> float:
        """Fai and Cornelius's, as lmerTest has it: the F whose mean is that of the sum of t^2."""
        if self.model is None or not np.isfinite(matrix := self.model.matrix(functionals)).all():
            return self.common_df
        dfs = np.asarray(self.dfs(np.linalg.eigh(matrix)[1].T @ functionals))
        if len(dfs) < 2 or dfs.min() <= 2:
            return float(dfs.min(initial=self.random.df))
        return float(2 + len(dfs) / np.sum(1 / (dfs - 2)))

    def row_errors(self, block: Block) -> tuple[Floats, Floats | float]:
        """A new group's variance has about as many degrees of freedom as its term spends."""
        if block.random is None:
            return super().row_errors(block)
        if (spread := self.random.spread) is None:
            raise NotStoredError(
                "Intervals for rows need the sums of each group, which the file leaves out, since "
                "they would give away a group of one row. Save with covariance=True, or use pickle."
            )
        variances = []
        for part, rows in block.design_slices(self.design.map.shift):
            columns = spread.layout.columns(part.random)
            through = self.variances(rows - columns.times(spread.links) @ spread.root)
            variances.append(through + self.fitted.scale * spread.eliminated.variances(columns))
        total, random = np.concatenate(variances), self.random
        if self.fitted.df == np.inf:
            return total, self.canonical.df
        news = np.cumsum([own.size for own in spread.layout.blocks]) - 1
        new = block.random[:, news].power(2).toarray() * random.errors[news] ** 2
        doubt = new**2 @ (1 / np.maximum(random.edf, 1)) + total**2 / self.canonical.df
        return total, divided(total**2, doubt, float(self.canonical.df))
