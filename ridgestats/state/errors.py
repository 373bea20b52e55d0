"""The errors of a fit, under the covariance that was asked for or the one that must replace it."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ridgestats.arrays import Floats, divided
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.inference.clusters import Jackknife, Nesting, TwoWay
from ridgestats.core.inference.covariance import Covariance, Fitted
from ridgestats.core.inference.covariance_types import CovarianceType, Meat, OfNewRows
from ridgestats.core.inference.path import HasDeletions, HasErrors
from ridgestats.core.inference.sandwich import Sandwich
from ridgestats.core.tuning.path import LinearPath
from ridgestats.state.spec import PenaltyGroups, Spec

# PerTerm may have shrunk or dropped a weak term, so new rows allow each group this many more df.
DF_OF_A_PENALTY = 2


@dataclass(frozen=True, eq=False)
class Errors:
    spec: Spec
    path: HasErrors
    solution: Solution
    meats: dict[float, Meat] = field(default_factory=dict)

    @property
    def pinned(self) -> list[str]:
        """The terms for which the cluster errors that were asked for would be far too small."""
        nesting = self._nesting_at(self.solution.lam)
        return [] if nesting is None else nesting.pinned

    def _nesting_at(self, lam: float) -> Nesting | None:
        matters = 0 < lam < np.inf and not isinstance(self.spec.covariance, Jackknife)
        return self.spec.nesting if matters else None

    @property
    def kind(self) -> CovarianceType:
        """That which was asked for, unless `pinned` terms call for the jackknife."""
        asked = self.spec.covariance
        assert asked is not None
        has_jackknife = isinstance(self.path, HasDeletions) and not isinstance(asked, TwoWay)
        return Jackknife() if self.pinned and has_jackknife else asked

    @property
    def withheld(self) -> bool:
        return bool(self.pinned) and not isinstance(self.kind, Jackknife)

    @property
    def fitted(self) -> Fitted:
        return self.path.fitted(self.solution)

    @cached_property
    def covariance(self) -> Covariance:
        return self._under(self.kind)

    @cached_property
    def of_new_rows(self) -> Covariance:
        """Centred on the fit's own predictions. It allows for the shrinkage, on average."""
        is_shrunk = self.solution.lam > 0 or self.path.data.design.penalty.bounds is not None
        if not (self.spec.debiases and is_shrunk and self.path.penalises):
            return self.covariance
        covariance = self._under(OfNewRows(self.kind))
        if self.spec.groups is None:
            return covariance
        return replace(covariance, added=self._of_chosen_penalties(self.spec.groups))

    def _of_chosen_penalties(self, groups: PenaltyGroups) -> Floats:
        """Variances that give each group back some of the df which its own penalty took."""
        design = self.path.data.design
        at, of_columns = design.penalty.penalised, np.asarray(groups.of_columns)
        sizes = np.bincount(of_columns)
        taken = sizes - np.bincount(of_columns, self.column_edf[at])
        shares = np.clip(taken, 0, DF_OF_A_PENALTY) / sizes
        variances = np.zeros(len(design.stats.sd))
        variances[at] = divided(shares[of_columns], design.stats.sd[at] ** 2)
        return variances * self._variance_of_a_df

    @property
    def _variance_of_a_df(self) -> float:
        """What one more column adds to the variance of an average row's linear predictor."""
        design, events = self.fitted.design, self.solution.statistics.events
        if events:
            return 1 / events
        if isinstance(self.path, LinearPath) or not design.penalty.intercept:
            return self.fitted.scale / design.stats.weight
        constant = np.linalg.pinv(design.map.free_basis)[:, 0]  # Under the working weights.
        return self.fitted.scale / float(constant @ constant)

    def _under(self, kind: CovarianceType) -> Covariance:
        def meat() -> Meat:
            found = self.meat(self.solution.lam)
            return replace(found, matrix=found.matrix * np.nan) if self.withheld else found

        return self.path.covariance(kind, self.solution, meat, self.spec.idle)

    @property
    def noise(self) -> tuple[float, float]:
        """A linear fit's variance of an observation of weight 1, and its degrees of freedom."""
        canonical = self.of_new_rows.canonical
        if canonical.noise is not None:
            return canonical.noise, canonical.df
        # It is estimated from all the residuals, however few the clusters are.
        return self.fitted.scale, self.fitted.df

    @cached_property
    def column_edf(self) -> Floats:
        return self.path.column_edf(self.solution)

    def meat(self, lam: float) -> Meat:
        """The robust covariance's, from the residuals at `lam`."""
        nesting, data = self._nesting_at(lam), self.path.data
        kind = self.kind if nesting else self.spec.covariance
        assert isinstance(kind, Sandwich)
        if lam not in self.meats:
            _ = data.design.map  # A fit stored without it has no meats either, and says so.
            data.require_rows(f"cov_type={kind.name!r} at another lam")
            scores = self.path.scores(self.solution, lam)
            self.meats[lam] = kind.meat(replace(scores, homes=nesting.homes if nesting else {}))
        return self.meats[lam]
