"""The result of `fit.effect`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ridgestats.core.inference import effect
from ridgestats.core.inference.clusters import Jackknife, TwoWay
from ridgestats.core.inference.covariance_types import Meat
from ridgestats.core.inference.working_model import Adjusted
from ridgestats.core.tuning.path import HasSpectrum
from ridgestats.errors import RidgeError, check_alpha, check_number
from ridgestats.notes import SIGMA, Alarm, Caveat, Note, announce, ordered
from ridgestats.report.summary import Printable, Summary
from ridgestats.report.tables import effect_grid
from ridgestats.results.labels import column_named
from ridgestats.results.notes.of_covariance import few_units
from ridgestats.results.notes.of_fit import serial_correlation
from ridgestats.state.fit import FitState
from ridgestats.state.reference import COLLINEAR

_BREAKDOWNS = {
    0.0: "The interval holds 0 at every bound.",
    np.inf: "The interval excludes 0 however large the other coefficients are.",
}
_JACKKNIFE = Note("A penalised term lies within the clusters, so the error is CR3's.")

_TOO_SMALL = Alarm(
    "A penalised term lies within two-way clusters, so this error can be far too small.",
    "Leave out rs.Cluster's kind.",
)
# Over the least squared singular value. It leaves a cluster's own level a residual to be scaled.
SLIGHT_PENALTY = 1e-3
_FROM_PRIOR = {"REML": "REML's estimate", "posterior": "taken from its posterior"}


@dataclass(frozen=True, repr=False)
class Effect(Printable):
    """A bias-aware interval for one coefficient.

    Attributes
    ----------
    name, bound, alpha
        As asked for.
    estimate, se, max_bias : float
        The estimate, its standard error, and its largest bias while the bound holds.
    lower, upper, pvalue : float
        The interval and the test of 0, both allowing for that bias.
    notes : tuple of str
    """

    name: str
    bound: float
    alpha: float
    estimate: float
    se: float
    max_bias: float
    lower: float
    upper: float
    pvalue: float
    notes: tuple[str, ...]
    _target: effect.Target = field(compare=False)
    _noise: effect.Noise = field(compare=False)

    @cached_property
    def breakdown_bound(self) -> float:
        """The bound above which the interval holds 0: 0 if it always does, `inf` if never."""
        return effect.breakdown_bound(self._target, self._noise, self.alpha)

    def summary(self) -> Summary:
        """The interval as a table.

        Returns
        -------
        Summary
        """
        sizes, ends = (self.estimate, self.se, self.max_bias), (self.lower, self.upper)
        grid = effect_grid(self.name, sizes, self.pvalue, ends, self.alpha)
        promise = "This is least squares."
        if self.bound < np.inf:
            promise = f"Valid if the other coefficients' norm is at most {self.bound:.4g}."
        lost = f"Significance is lost at a bound of {self.breakdown_bound:.4g}."
        notes = [f"{promise} {_BREAKDOWNS.get(self.breakdown_bound, lost)}", *self.notes]
        return Summary("Bias-Aware Effect", grids=[grid], notes=notes)


def make_effect(
    fit: FitState, name: str, bound: float, alpha: float, sigma: float | None
) -> Effect:
    data = fit.path.require(HasSpectrum, "effect()").data
    if fit.spec.groups is not None:
        raise RidgeError(
            "effect() does not support lam=rs.PerTerm(). Call it on a fit with one lam."
        )
    column, bound, alpha = column_named(fit, name), check_number("bound", bound), check_alpha(alpha)
    if fit.inert[column]:
        raise RidgeError(
            f"{name!r} is constant, or spanned by the unpenalised columns, so it has no effect to "
            "estimate."
        )
    target, robust = effect.target_of(data, column), list[Note]()
    if sigma is None:
        noise, lam, source = effect.plain_noise(data)
        if fit.spec.is_robust:
            meat, robust = _robust(fit, column, lam)
            noise = effect.robust_noise(noise, source, meat.without_negatives())
    elif fit.spec.is_robust:
        raise RidgeError(
            "sigma= asserts even, independent noise, so it cannot go with a robust cov_type."
        )
    else:
        noise, source = effect.Noise(check_number("sigma", sigma, 1e300), np.inf), "given"
    found = effect.shortest_interval(target, noise, bound, alpha)
    sizes = found.estimate, found.se, found.max_bias
    ends = found.estimate - found.half_width, found.estimate + found.half_width
    notes = (*_noise_notes(source), *_bound_notes(fit, column, bound, found.half_width))
    announce(robust)
    notes = tuple(ordered([*notes, *robust, *serial_correlation(fit)]))
    return Effect(name, bound, alpha, *sizes, *ends, found.pvalue, notes, target, noise)


def _robust(fit: FitState, column: int, lam: float) -> tuple[Meat, list[Note]]:
    """Least squares gives a level within a cluster all the noise that the cluster shares."""
    kind = fit.spec.covariance
    if isinstance(kind, Adjusted):
        return _adjusted(fit, column, lam), []
    if fit.spec.nesting is None or isinstance(kind, Jackknife):
        return fit.errors.meat(lam), list(few_units(fit))
    if isinstance(kind, TwoWay):
        return fit.errors.meat(lam), [_TOO_SMALL]
    fit.data.require_rows("effect() beside a penalised term within the clusters")
    return Jackknife().meat(fit.errors.path.scores(fit.solution, lam)), [_JACKKNIFE]


def _adjusted(fit: FitState, column: int, lam: float) -> Meat:
    """With the df of the coefficient's own test, if it has one."""
    df, lack = np.broadcast_to(fit.estimates.df, len(fit.names))[column], fit.account.lack
    if np.isnan(df) and lack and lack != COLLINEAR:
        raise RidgeError(f"effect() has no interval for {fit.names[column]!r}: {lack}.")
    if fit.spec.nesting is not None:
        fit.data.require_rows("effect() beside a penalised term within the clusters")
        lam = max(lam, SLIGHT_PENALTY * fit.design.spectrum.singular.min(initial=1) ** 2)
    meat = fit.errors.meat(lam)
    return replace(meat, df=df) if np.isfinite(df) else meat


def _bound_notes(fit: FitState, column: int, bound: float, half_width: float) -> Iterator[Note]:
    others = fit.solution.params.copy()
    others[column] *= fit.penalty.tied[column]
    if half_width == np.inf:
        yield Caveat("The data do not determine this coefficient, so its estimate means nothing.")
    elif bound < (norm := fit.penalty.norm(others, fit.stats)):
        yield Caveat(
            f"The fit's own estimates of the others have a norm of {norm:.4g}, which is above this "
            "bound. Unless that is noise, the bound is false and the interval does not hold."
        )


def _noise_notes(source: str) -> Iterator[Note]:
    if source in _FROM_PRIOR:
        yield Caveat(
            f"Least squares leaves no residual, so {SIGMA} is {_FROM_PRIOR[source]}, which assumes "
            "that the effects are spread over many columns. Coverage is then approximate.",
            "Give sigma= if it is known.",
        )
