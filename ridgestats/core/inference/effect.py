"""The bias-aware interval of Armstrong, Kolesar and Kwon for one coefficient.

Their estimator regresses the target column x on the others Z with penalty t and uses the weights
a = r / (r'x) of its residual r. That is the ridge estimate at lam = t with the target left
unpenalised, so the fit's own factorisation gives it. For a penalised target with row v of V,
Sherman and Morrison's formula makes a the ridge weights divided by kappa = sum v^2 d^2 / (d^2 + t).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from ridgestats.arrays import Floats, row_squares
from ridgestats.core.factorise.routes import Factorisation
from ridgestats.core.factorise.spectrum import Spectrum
from ridgestats.core.inference.sandwich import Meat
from ridgestats.core.tuning import search
from ridgestats.core.tuning.criteria import reml
from ridgestats.core.tuning.posterior import noise_variance, posterior_of
from ridgestats.errors import RidgeError

# Relative to the bound, whose units are the response's.
BOUND_PRECISION = 1e-10
# Newton's method squares its error, so a step this small in t leaves only round-off.
LAST_STEP = 1e-7


@dataclass(frozen=True, eq=False)
class Noise:
    """The response's SD, its robust covariance in canonical coordinates, or the larger of both."""

    sigma: float
    df: float
    meat: Meat | None = None

    def standard_errors(self, weights: Floats) -> Floats:
        variances = self.sigma**2 * row_squares(weights.T)
        if self.meat is not None:
            variances = np.maximum(variances, self.meat.variances(weights))
        return np.asarray(np.sqrt(variances))


def estimated_noise(
    known: Factorisation, meat: Callable[[float], Meat] | None
) -> tuple[Noise, str]:
    """The noise, and its source: "least squares", or failing that "REML", or the "posterior".

    `meat` gives the robust covariance from the residuals at a `lam`, if the fit has one.
    """
    spectrum = known.spectrum.distinct
    if spectrum.spare and (spectrum.floor or known.directions.width < spectrum.count):
        if meat is None:
            return Noise(np.sqrt(spectrum.floor / spectrum.spare), spectrum.spare), "least squares"
        robust = meat(0.0)
        return Noise(0.0, robust.df, robust), "least squares"
    lam, noise, source = _noise_under_prior(known)
    if meat is None:
        return noise, source
    # Shrunken residuals understate the noise, so the plain error is a lower limit.
    robust = meat(lam)
    return Noise(noise.sigma, min(noise.df, max(robust.df, 1)), robust), source


def _noise_under_prior(known: Factorisation) -> tuple[float, Noise, str]:
    """The `lam` at which the noise was estimated, the estimate, and its source."""
    spectrum = known.spectrum.distinct
    lam = search.minimise(partial(reml, known), search.scan_grid(spectrum)).lam
    df = float(spectrum.df_resid(np.array([lam]))[0])
    if df >= 1:
        variance = spectrum.penalised_rss(np.array([lam]))[0] / spectrum.null_df
        return lam, Noise(float(np.sqrt(variance)), df), "REML"
    if spectrum.null_df <= 2:
        raise RidgeError(
            "The noise level cannot be estimated: least squares fits these data exactly, and they "
            "have under three more rows than unpenalised columns. Give sigma= from outside "
            "knowledge."
        )
    noise = Noise(float(np.sqrt(noise_variance(known))), spectrum.null_df)
    return posterior_of(known).quantile(0.5), noise, "posterior"


@dataclass(frozen=True)
class Interval:
    estimate: float
    se: float
    max_bias: float
    half_width: float
    pvalue: float


@dataclass(frozen=True, eq=False)
class Target:
    """One coefficient as weights on the fit along Q and on g, and what V leaves of it."""

    spectrum: Spectrum
    on_free: Floats
    on_gains: Floats
    unseen: float
    constant: float
    own_scale: float | None

    def estimators(self, penalties: Floats) -> tuple[Floats, Floats]:
        """Weights on the canonical response, (M + r, L), and the worst bias per unit of bound."""
        spectrum, shares = self.spectrum, self.on_gains**2
        on_free = np.outer(self.on_free, np.ones(len(penalties)))
        if self.own_scale is None:
            gains = (self.on_gains / spectrum.singular)[:, None] * spectrum.kept(penalties)
            bias = np.sqrt(shares @ spectrum.shrunk(penalties) ** 2 + self.unseen)
            return np.vstack([on_free, gains]), bias
        # Only ratios of `kept` matter here, and these have a limit at infinity.
        kept = spectrum.squares * spectrum.relative(penalties)
        kappa = shares @ kept
        gains = (self.on_gains / spectrum.singular)[:, None] * kept / kappa
        bias = np.sqrt(shares @ (kept / kappa - 1) ** 2 + self.unseen)
        bias[(penalties == 0) & (self.unseen == 0)] = 0
        return np.vstack([on_free, self.own_scale * gains]), self.own_scale * bias


def target_of(known: Factorisation, column: int) -> Target:
    directions, spectrum = known.directions, known.spectrum
    if column in directions.penalised:
        at = int(np.searchsorted(directions.penalised, column))
        unseen, scale = (
            float(known.null_space.column_squares[at]),
            float(directions.inverse_scale[at]),
        )
        on_free: Floats = np.zeros(spectrum.free_count)
        return Target(spectrum, on_free, directions.right[at], unseen, 0.0, scale)
    on_free, scaled = directions.split(known.shifted(np.eye(1, directions.width, column)))
    seen = scaled @ directions.right
    constant = float(known.shift[-1]) if column == 0 else 0.0
    unseen = float(known.null_space.squares(scaled, seen)[0])
    return Target(spectrum, on_free[0], seen[0], unseen, constant, None)


def shortest_interval(target: Target, noise: Noise, bound: float, alpha: float) -> Interval:
    def parts(penalties: Floats) -> tuple[Floats, Floats, Floats]:
        weights, unit_bias = target.estimators(penalties)
        bias = np.multiply(bound, unit_bias, out=np.zeros(len(penalties)), where=unit_bias > 0)
        return weights, noise.standard_errors(weights), bias

    def half_widths(penalties: Floats) -> Floats:
        _, se, bias = parts(penalties)
        return half_width(se, bias, noise.df, alpha)

    spectrum = target.spectrum
    best = search.minimise(half_widths, search.scan_grid(spectrum)).lam if bound < np.inf else 0.0
    weights, se, bias = parts(np.array([best]))
    response = np.concatenate([spectrum.free_scores, spectrum.scores])
    estimate = target.constant + float(response @ weights[:, 0])
    with np.errstate(divide="ignore", invalid="ignore"):
        pvalue = _beyond(abs(estimate) / se, bias / se, noise.df)
    reach = half_width(se, bias, noise.df, alpha)
    return Interval(estimate, *(float(value[0]) for value in (se, bias, reach, pvalue)))


def breakdown_bound(target: Target, noise: Noise, alpha: float) -> float:
    """The bound above which the interval holds 0; 0 if it always does, infinite if never."""
    from scipy.optimize import brentq

    def margin(bound: float) -> float:
        interval = shortest_interval(target, noise, bound, alpha)
        return abs(interval.estimate) - interval.half_width

    if margin(np.inf) > 0:
        return np.inf
    # The estimate moves with the bound, so significance can come and go: take its last loss.
    spectrum = target.spectrum
    # A coefficient that matters is as large as the response over the strongest direction, and
    # at most as large as the response over the weakest.
    response = np.sqrt(spectrum.penalised_rss(np.array([np.inf]))[0]) or noise.sigma or 1.0
    singular = spectrum.singular if spectrum.rank else np.ones(1)
    least, most = response / singular[0] / 1e6, response / singular[-1] * 1e8
    bounds = np.append(0, np.geomspace(least, most, int(4 * np.log10(most / least))))
    for low, high in zip(bounds[-2::-1], bounds[:0:-1], strict=True):
        if margin(low) > 0:
            lost = margin(high) <= 0
            return float(brentq(margin, low, high, xtol=BOUND_PRECISION * high) if lost else high)
    return 0.0


def half_width(se: Floats, bias: Floats, df: float, alpha: float) -> Floats:
    """se times the 1 - alpha quantile of |T + bias / se|."""
    regular = (se > 0) & np.isfinite(bias)
    centre = np.minimum(bias[regular] / se[regular], 1e9)
    # The quantile lies above `centre` by between the one-sided and two-sided critical values.
    low, high = special.stdtrit(df, [1 - alpha, 1 - alpha / 2])
    excess = np.maximum(low, high - centre)
    for _ in range(50):
        density = _density(excess, df) + _density(excess + 2 * centre, df)
        step = (_beyond(centre + excess, centre, df) - alpha) / density
        excess = np.clip(excess + step, low, high)
        if np.all(np.abs(step) < LAST_STEP):
            break
    widths = bias.copy()
    widths[regular] += se[regular] * excess
    return widths


def _beyond(value: Floats, centre: Floats, df: float) -> Floats:
    """P(|T + centre| > value)."""
    return np.asarray(special.stdtr(df, centre - value) + special.stdtr(df, -centre - value))


def _density(value: Floats, df: float) -> Floats:
    df = min(df, 1e9)
    log_constant = -special.betaln(df / 2, 0.5) - np.log(df) / 2
    return np.asarray(np.exp(log_constant - (df + 1) / 2 * np.log1p(value**2 / df)))
