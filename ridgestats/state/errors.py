"""What a fit's residuals give, and its errors under the covariance that was asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from ridgestats.arrays import Floats, divided
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.factorise.spectrum import Projection, at_lam
from ridgestats.core.inference.covariance import Covariance, Fitted
from ridgestats.core.inference.covariance_types import CovarianceType, Meat, Nonrobust, OfNewRows
from ridgestats.core.inference.diagnostics import durbin_watson, mean_antilog, spans_constant
from ridgestats.core.inference.path import HasErrors, SolvesForErrors
from ridgestats.core.inference.sandwich import (
    Adjusted,
    Jackknife,
    Nesting,
    Textbook,
    TwoWay,
    WorkingModel,
)
from ridgestats.core.inference.serial import has_serial_noise
from ridgestats.core.inference.statements import WaldTest
from ridgestats.core.rows.blocks import HeldRows, Rows
from ridgestats.core.rows.sums import column_stats
from ridgestats.core.tuning.leave_out import leave_one_out_of_each
from ridgestats.core.tuning.path import (
    FactorisedPath,
    Feature,
    HasSpectrum,
    Path,
    residual_spectrum,
)
from ridgestats.design.structure import logarithm_of
from ridgestats.progress import working
from ridgestats.state.spec import PenaltyGroups, Spec

# PerTerm may have shrunk or dropped a weak term, so new rows allow each group this many more df.
DF_OF_A_PENALTY = 2
# The reasons why a model with lags of its response may have no errors.
FEEDBACK = "the noise is serially correlated, which biases a model with lags of its response"
SHORT_PANEL = "a level for each group biases the lags of the response, in series this short"


@dataclass(frozen=True, eq=False)
class Residuals:
    """The statistics of a linear fit's residuals, each found when it is first wanted."""

    spec: Spec
    path: Path
    solution: Solution

    @property
    def spectrum(self) -> Projection:
        """What gives the RSS, and the statistics that follow from it."""
        return residual_spectrum(self.path, self.solution)

    @cached_property
    def response_moments(self) -> tuple[float, float]:
        """The response's mean and SD, less any offset of the formula's."""
        data = self.path.data
        blueprint = self.spec.blueprint
        # A basis moves its prior into the offset, so it keeps the moments of the data's own.
        data_stats = data.design.penalty.basis.stats
        if data_stats is not None:
            at = len(blueprint.names) + (blueprint.response_at or 0)
            return data_stats.mean[at], data_stats.sd[at]
        if isinstance(data, FactorisedData):
            return data.response.mean, data.response.sd
        stats = column_stats(data.rows)
        return float(stats.mean[-1]), float(stats.sd[-1])

    @cached_property
    def centred(self) -> bool:
        """Whether the columns can fit a constant, so that sums of squares are about the mean."""
        if isinstance(self.path, SolvesForErrors):
            return self.path.spans_constant()
        return spans_constant(self.path.require(FactorisedPath, "this").data.design)

    @property
    def f_test(self) -> WaldTest:
        """Least squares' test of all its slopes."""
        spectrum = self.spectrum
        mean, sd = self.response_moments
        slopes = spectrum.free_count + spectrum.rank
        if self.centred:
            slopes -= 1
            mean_square = sd**2
        else:
            mean_square = sd**2 + mean**2
        total = self.path.data.design.stats.weight * mean_square
        explained = max(total - spectrum.ols_rss, 0)
        ratio = divided(explained, slopes * spectrum.residual_variance(0.0), np.nan)
        return WaldTest(float(ratio), slopes, spectrum.ols_df)

    @cached_property
    def loo(self) -> float:
        """The mean squared error of leave-one-out."""
        path = self.path.require(HasSpectrum, "loo")
        path.data.require_rows("loo")
        return at_lam(partial(path.score, "loo"), self.solution.lam)

    @cached_property
    def cheap_loo(self) -> float | None:
        """The leave-one-out error, if it takes little time and no pass over chunks."""
        is_cheap = isinstance(self.path, HasSpectrum) and self.path.data.rotates_cheaply
        return self.loo if is_cheap else None

    @cached_property
    def durbin_watson(self) -> float:
        """The statistic of Durbin and Watson (1950), from all the rows."""
        return self._durbin_watson(self.path.data.require_rows("durbin_watson"))

    @cached_property
    def cheap_durbin_watson(self) -> tuple[float, int] | None:
        """Durbin and Watson's statistic of the first block of rows, and the number of those.

        It takes no pass over chunks. It is None if the fit has no rows.
        """
        if self.path.data.held_rows is None:
            return None
        head = self.path.data.rows.head(1)
        return self._durbin_watson(HeldRows(head)), len(head)

    def _durbin_watson(self, rows: Rows) -> float:
        (statistic,) = durbin_watson(rows, [self.solution])
        return self.unless_exact(statistic)

    def unless_exact(self, statistic: float) -> float:
        """A statistic of the residuals, or NaN if the fit is exact and they are only round-off."""
        rss = at_lam(self.spectrum.rss, self.solution.lam)
        return float(statistic) if rss else np.nan

    @cached_property
    def smearing(self) -> float | None:
        """Duan's (1983) factor, the mean of the residuals' antilogs, if the response is a log."""
        log = logarithm_of(self.spec.blueprint)
        if log is None:
            return None
        return mean_antilog(self.path.data.require_rows("smear=True"), self.solution, log.per_unit)


def share_passes(residuals: Sequence[Residuals], data: FactorisedData) -> None:
    """Fill in the statistics of the `data`'s responses that would otherwise take a pass each."""
    solutions = [response.solution for response in residuals]
    rows = data.design.stats.rows
    lams = np.array([[solution.lam] for solution in solutions])
    loos = leave_one_out_of_each(data, np.arange(len(residuals)), lams)[:, 0].tolist()
    statistics = durbin_watson(data.rows, solutions)
    for response, loo, statistic in zip(residuals, loos, statistics, strict=True):
        serial = response.unless_exact(statistic)
        vars(response).update(loo=loo, durbin_watson=serial, cheap_durbin_watson=(serial, rows))


@dataclass(frozen=True, eq=False)
class Errors:
    """The covariance of a fit's own estimates, and that of its predictions of new rows."""

    spec: Spec
    path: HasErrors
    solution: Solution
    # The meats that have been found or were stored, by the `lam` of their residuals.
    meats: dict[float, Meat] = field(default_factory=dict)

    @property
    def tied_terms(self) -> list[str]:
        """The terms for which the cluster errors that were asked for would be far too small."""
        nesting = self._nesting_at(self.solution.lam)
        return [] if nesting is None else nesting.tied_terms

    def _nesting_at(self, lam: float) -> Nesting | None:
        """What the penalty acts on within clusters, if that matters to the errors at this `lam`."""
        allows_for_it = isinstance(self.spec.covariance, Jackknife | Adjusted)
        return self.spec.nesting if 0 < lam < np.inf and not allows_for_it else None

    @property
    def kind(self) -> CovarianceType:
        """The covariance that was asked for, unless `tied_terms` terms call for the jackknife."""
        asked = self.spec.covariance
        assert asked is not None
        has_jackknife = self.path.offers(Feature.DELETIONS) and not isinstance(asked, TwoWay)
        return Jackknife() if self.tied_terms and has_jackknife else asked

    @property
    def withheld(self) -> bool:
        """Whether it gives no errors, since `tied_terms` call for a jackknife that it lacks."""
        return bool(self.tied_terms) and not isinstance(self.kind, Jackknife)

    @property
    def fitted(self) -> Fitted:
        """The linear model that the fit is, or is near."""
        return self.path.fitted(self.solution)

    @cached_property
    def covariance(self) -> Covariance:
        """The covariance of the coefficients."""
        return self._covariance_of(self.kind)

    def _covariance_of(self, kind: CovarianceType) -> Covariance:
        """The covariance of any kind. A sandwich is all NaN if the errors are `withheld`."""

        def own_meat() -> Meat:
            meat = self.meat(self.solution.lam)
            return replace(meat, matrix=meat.matrix * np.nan) if self.withheld else meat

        return self.path.covariance(kind, self.solution, own_meat, self.spec.idle)

    @cached_property
    def coefficient_errors(self) -> tuple[Floats, Floats | float]:
        """The standard error of each coefficient, and its degrees of freedom."""
        return self.covariance.coefficient_errors()

    @cached_property
    def column_edf(self) -> Floats:
        """Each column's share of the effective degrees of freedom."""
        return self.path.column_edf(self.solution)

    @property
    def why_missing(self) -> str:
        """Why an adjusted sandwich leaves some coefficients without errors, if it does."""
        if not isinstance(self.kind, Adjusted):
            return ""
        is_estimable = ~np.isnan(self.covariance.coefficient_variances())
        _, dfs = self.coefficient_errors
        lacks_df = np.isnan(np.asarray(dfs))
        if not lacks_df[is_estimable].any():
            return ""
        if self.spec.feeds_back and lacks_df.all():
            return SHORT_PANEL if self.spec.is_short_panel else FEEDBACK
        unit = "cluster" if self.kind.roles else "row"
        return f"what rests on a single {unit} leaves no residual to show its noise"

    # New rows.

    @cached_property
    def of_new_rows(self) -> Covariance:
        """The covariance for intervals about the fit's own predictions.

        It allows for the shrinkage, on average.
        """
        is_shrunk = self.solution.lam > 0 or self.path.data.design.penalty.bounds is not None
        if not (self.spec.debiases and is_shrunk and self.path.penalises):
            return self.covariance
        covariance = self._covariance_of(OfNewRows(self.kind))
        if self.spec.groups is None:
            return covariance
        return replace(covariance, added=self._variances_for_groups(self.spec.groups))

    def _variances_for_groups(self, groups: PenaltyGroups) -> Floats:
        """Variances that give each group back some of the df which its own penalty took."""
        design = self.path.data.design
        penalised = design.penalty.penalised
        group_of = np.asarray(groups.of_columns)
        sizes = np.bincount(group_of)
        taken_df = sizes - np.bincount(group_of, self.column_edf[penalised])
        df_per_column = np.clip(taken_df, 0, DF_OF_A_PENALTY) / sizes
        variances = np.zeros(len(design.stats.sd))
        variances[penalised] = divided(df_per_column[group_of], design.stats.sd[penalised] ** 2)
        return variances * self._variance_of_a_df

    @property
    def _variance_of_a_df(self) -> float:
        """What one more column adds to the variance of an average row's linear predictor."""
        fitted = self.fitted
        events = self.solution.statistics.events
        if events:
            return 1 / events
        if self.path.model.is_linear or not fitted.design.penalty.intercept:
            return fitted.scale / fitted.design.stats.weight
        return fitted.scale / fitted.information_of_intercept

    @property
    def _new_rows_average_lam(self) -> bool:
        """Whether `of_new_rows` is an average over `lam` that stands in for the fit's own."""
        return self.of_new_rows.canonical.averaged and self.spec.debiases

    @property
    def stretch(self) -> float:
        """The factor for each end of a new row's interval that points away from 0."""
        if not self._new_rows_average_lam:
            return 1.0
        return self.path.stretch(self.solution, self.of_new_rows.canonical)

    @property
    def noise(self) -> tuple[float, float]:
        """A linear fit's variance of an observation of weight 1, and its degrees of freedom."""
        covariance = self.of_new_rows
        if self._new_rows_average_lam:
            covariance = self._covariance_of(OfNewRows(Nonrobust()))
        canonical = covariance.canonical
        if canonical.noise is not None:
            return canonical.noise, canonical.df
        # It is estimated from all the residuals, however few the clusters are.
        return self.fitted.scale, self.fitted.df

    # Sandwiches.

    def meat(self, lam: float) -> Meat:
        """The meat of the robust covariance, from the residuals at `lam`."""
        if lam not in self.meats:
            with working("finding robust errors", self.path.data.cells):
                self.meats[lam] = self._new_meat(lam)
        return self.meats[lam]

    def _new_meat(self, lam: float) -> Meat:
        """The meat by a pass over the rows, or a refusal if the fit has none."""
        nesting = self._nesting_at(lam)
        data = self.path.data
        kind = self.kind if nesting else self.spec.covariance
        assert isinstance(kind, Textbook | Adjusted)
        _ = data.design.map  # A fit stored without it has no meats either, and says so.
        data.require_rows(f"cov_type={kind.name!r} at another lam")
        if not isinstance(kind, Adjusted):
            scores = self.path.scores(self.solution, lam)
            return kind.meat(replace(scores, cluster_of=nesting.cluster_of if nesting else {}))
        meat = kind.meat(self.working_model(lam, kind.roles))
        if self._is_biased_by_lags(lam):
            return replace(meat, coefficient_dfs=np.full(self.solution.params.shape, np.nan))
        return meat

    def _is_biased_by_lags(self, lam: float) -> bool:
        """Whether a lag of the response is correlated with the noise, so that no error holds."""
        if self.spec.is_short_panel:
            return True
        return self.spec.feeds_back and has_serial_noise(self.working_model(lam))

    def working_model(self, lam: float, roles: tuple[str, ...] = ()) -> WorkingModel:
        """Each row's score and information at `lam`. The groups of the `roles` are clusters.

        A row of trials is one observation, since its trials may share their noise.
        """
        model = self.path.working_model(self.solution, lam, roles)
        return model.whole() if self.spec.blueprint.has_trials else model
