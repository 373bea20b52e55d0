"""The result of `fit.effect`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ridgestats.core.factorise.routes import Factorisation
from ridgestats.core.inference import effect
from ridgestats.core.inference.sandwich import Meat
from ridgestats.errors import RidgeError, check_alpha, check_number
from ridgestats.report.summary import Grid, Printable, Summary
from ridgestats.report.tables import interval_headers, number, probability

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
        """The interval as a table."""
        header = ["", "estimate", "std err", "max bias", "p-value", *interval_headers(self.alpha)]
        sizes, ends = (self.estimate, self.se, self.max_bias), (self.lower, self.upper)
        row = [self.name, *map(number, sizes), probability(self.pvalue), *map(number, ends)]
        breakdown = {
            0.0: "The interval holds 0 at every bound.",
            np.inf: "The interval excludes 0 however large the other coefficients are.",
        }.get(
            self.breakdown_bound, f"Significance is lost at a bound of {self.breakdown_bound:.4g}."
        )
        condition = f"Valid if the other coefficients' norm is at most {self.bound:.4g}."
        promise = f"{condition if self.bound < np.inf else 'This is least squares.'} {breakdown}"
        return Summary(
            "Bias-Aware Effect", grids=[Grid(header, [row])], notes=[promise, *self.notes]
        )


def make_effect(
    known: Factorisation,
    name: str,
    column: int,
    bound: float,
    alpha: float,
    sigma: float | None,
    meat: Callable[[float], Meat] | None,
) -> Effect:
    bound, alpha = check_number("bound", bound), check_alpha(alpha)
    if column in known.directions.penalised[known.directions.inert]:
        raise RidgeError(
            f"{name!r} is constant, or spanned by the unpenalised columns, so it has no effect to "
            "estimate."
        )
    if sigma is None:
        noise, source = effect.estimated_noise(known, meat)
    elif meat is not None:
        raise RidgeError(
            "sigma= asserts even, independent noise, so it cannot go with a robust cov_type."
        )
    else:
        noise, source = effect.Noise(check_number("sigma", sigma, 1e300), np.inf), "given"
    target = effect.target_of(known, column)
    found = effect.shortest_interval(target, noise, bound, alpha)
    ends = found.estimate - found.half_width, found.estimate + found.half_width
    return Effect(
        name,
        bound,
        alpha,
        found.estimate,
        found.se,
        found.max_bias,
        *ends,
        found.pvalue,
        _noise_notes(source),
        target,
        noise,
    )


def _noise_notes(source: str) -> tuple[str, ...]:
    if source not in _FROM_PRIOR:
        return ()
    return (
        f"Least squares leaves no residual, so sigma is {_FROM_PRIOR[source]}, which assumes that "
        "the effects are spread over many columns. Coverage is then approximate; give sigma= if it "
        "is known.",
    )
