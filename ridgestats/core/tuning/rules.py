"""The rules for `lam`. Each chooses on any path of the type that it needs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from ridgestats.arrays import Floats, divided
from ridgestats.core.factorise.spectrum import Projection, at_lam
from ridgestats.core.tuning import search
from ridgestats.core.tuning.choice import (
    Choice,
    UndefinedRuleError,
    best_on_grid,
    require_residual,
    with_point,
)
from ridgestats.core.tuning.cross_validation import KFold
from ridgestats.core.tuning.equivalents import package_name
from ridgestats.core.tuning.folds import CV, SplitRows
from ridgestats.core.tuning.path import (
    Ability,
    HasCriteria,
    HasEdf,
    HasEquivalents,
    HasFolds,
    HasLeaveOneOut,
    HasProbes,
    HasSize,
    HasSpectrum,
    P,
    Path,
    ScoreCurve,
)
from ridgestats.core.tuning.posterior import Certain, Posterior, posterior_of
from ridgestats.errors import RidgeError
from ridgestats.notes import LAM, Alarm, Note

# GCV has collapsed only if its lam lies below this quantile of the posterior.
COLLAPSE_QUANTILE = 0.05
# With fewer rows than this for each unit of rank, leverage can be so uneven that GCV, which takes
# it as even, falls short of leave-one-out's error by this factor.
SCARCE, FLATTERED = 5, 1.25


class Rule:
    """It serves every path of the type that it `needs`. An `aimed` rule has no search."""

    def __init__(
        self,
        name: str,
        needs: Ability[P],
        choose: Callable[[P], Choice],
        aimed: bool = False,
        grid: Floats | None = None,
    ) -> None:
        self.name, self.aimed, self.grid = name, aimed, grid
        self.needs: Ability[Path] = needs
        self._choose: Callable[[Path], Choice] = lambda path: choose(path.require(needs, name))

    def __call__(self, path: Path) -> Choice:
        if not self.aimed and not path.penalises:
            return Choice(0.0, "nothing to penalise", rule=self.name)
        choice = path.bounded(self._choose(path))
        if not choice.lam >= 0:
            raise UndefinedRuleError(choice.label, f"it gave lam = {choice.lam}", ". Use another.")
        return replace(choice, rule=self.name) if choice.rule == "fixed" else choice


def by_curve(curve: ScoreCurve, grid: Floats | None = None) -> Choice:
    if grid is not None:
        lams, scores, label = grid, curve.score(grid), f"{curve.label} on a grid"
        lam = float(grid[best_on_grid(scores)])
    else:
        best = search.minimise(curve.change or curve.score, curve.scan, curve.refine)
        lam, lams, scores, label = best.lam, best.lams, best.scores, curve.label
        if curve.change:
            lams = np.union1d(lams, [lam])
            scores = curve.score(lams)
        elif curve.cheap and lam not in lams:
            lams, scores = with_point(np.array([lams, scores]), [lam, at_lam(curve.score, lam)])
    return Choice(lam, label, lams, scores, None, curve.score_name, grid, notes=curve.notes())


def by_criterion(name: str, needs: Ability[HasCriteria]) -> Rule:
    return Rule(name, needs, lambda path: by_curve(path.criterion(name)))


def or_by_probes(rule: Rule, name: str) -> Rule:
    def choose(path: Any) -> Choice:
        return path.by_probes(name) if isinstance(path, HasProbes) else rule(path)

    return Rule(rule.name, cast(Any, (rule.needs, HasProbes)), choose)


def by_grid(grid: Floats, path: HasLeaveOneOut | HasProbes) -> Choice:
    if isinstance(path, HasProbes):
        return path.by_probes("gcv", grid)
    if isinstance(path, HasSpectrum):
        return by_gcv(path, grid)
    return by_curve(path.leave_one_out(), grid)


def by_folds(path: HasFolds) -> Choice:
    used = SplitRows(path.data.rows, path.data.design.stats.rows, groups=path.people)
    return KFold(CV(), used).choose(path)


def by_gcv(path: HasSpectrum, grid: Floats | None = None) -> Choice:
    choice = by_curve(path.criterion("gcv"), grid)
    if _collapsed_under(path, choice.lam) is None:
        return choice
    alarm = Alarm(
        f"{_collapse_note(path.data.spectrum, choice.lam)} Such a fit can predict far worse than "
        "its score suggests.",
        "Use lam='auto' or lam='bayes'.",
    )
    return replace(choice, notes=(alarm,))


def by_gcv_unless_collapsed(path: HasSpectrum) -> Choice:
    choice = by_curve(path.criterion("gcv"))
    posterior = _collapsed_under(path, choice.lam)
    if posterior is None:
        return choice
    collapse = _collapse_note(path.data.spectrum, choice.lam)
    note = Note(f"{collapse} So {LAM} is its posterior median.", "That is lam='bayes'.")
    return replace(_median_of(posterior), notes=(note,))


def _collapsed_under(path: HasSpectrum, lam: float) -> Posterior | Certain | None:
    """The posterior, if it rules out a `lam` that spends most df or that GCV flatters."""
    spectrum = path.data.spectrum
    spends_most = at_lam(spectrum.distinct.df_resid, lam) < spectrum.distinct.null_df / 2
    is_scarce = spectrum.distinct.count < SCARCE * spectrum.rank and path.data.held_rows is not None
    if not spends_most and not is_scarce:
        return None
    posterior = posterior_of(spectrum)
    if lam >= posterior.quantile(COLLAPSE_QUANTILE):
        return None
    if spends_most:
        return posterior
    loo, gcv = (at_lam(partial(path.score, name), lam) for name in ("loo", "gcv"))
    return posterior if loo > FLATTERED * gcv else None


def _collapse_note(spectrum: Projection, lam: float) -> str:
    return (
        f"GCV has collapsed, as it can when rows are scarce: its minimum, {LAM} = {lam:.3g}, "
        f"spends {at_lam(spectrum.edf, lam):.1f} degrees of freedom on {spectrum.count:,} rows."
    )


def by_posterior(path: HasSpectrum) -> Choice:
    return _median_of(posterior_of(path.data.spectrum))


def _median_of(posterior: Posterior | Certain) -> Choice:
    lam, (lams, density) = posterior.quantile(0.5), posterior.curve()
    lams, name = np.concatenate([[0], lams, [np.inf]]), "Posterior density of log(lam)"
    return Choice(lam, "Bayes", lams, np.pad(density, 1), score_name=name, rule="bayes")


def by_constraint(bound: float, path: HasSize) -> Choice:
    """The multiplier at which the sum that it multiplies is at most `bound`."""
    lam = path.lam_for_size(bound)
    slack = (Note("The constraint does not bind: least squares already satisfies it."),)
    return Choice(lam, f"Constraint({bound:g})", notes=slack if lam == 0 else ())


def by_fraction(fraction: float, path: HasSpectrum) -> Choice:
    norm = path.data.spectrum.norm
    return Choice(search.falls_to(norm, fraction * at_lam(norm, 0)), f"Fraction({fraction:g})")


def by_edf(edf: float, path: HasEdf) -> Choice:
    spectrum = path.data.design.spectrum
    least = spectrum.free_count * path.predictors
    most = least + spectrum.rank * path.predictors
    if not least <= edf <= most:
        raise RidgeError(
            f"EffectiveDF({edf:g}) is out of reach: edf runs from {least}, the unpenalised columns "
            f"(intercept counted), to {most}, the rank of the design."
        )
    lam = 0.0 if edf == most else np.inf if edf == least else path.lam_for_edf(edf)
    return Choice(lam, f"EffectiveDF({edf:g})")


def by_equivalent(package: str, value: float, path: HasEquivalents) -> Choice:
    package, has_offset = package_name(package), path.data.rows.head(1).offset is not None
    factor, inverted = path.conversion(package, has_offset)
    lam = float(divided(factor, value, np.inf) if inverted else value / factor)
    return Choice(lam, f"{package} {value:g}")


def by_hkb(path: HasSpectrum) -> Choice:
    """Hoerl, Kennard and Baldwin: r sigma^2 / norm^2, both from least squares."""
    return _noise_to_signal(path.data.spectrum, at_lam(path.data.spectrum.norm, 0) ** 2, "HKB")


def by_lw(path: HasSpectrum) -> Choice:
    """Lawless and Wang: as HKB, with the explained sum of squares over a column's for norm^2."""
    spectrum = path.data.spectrum
    per_column = np.sum(spectrum.singular**2) / np.count_nonzero(~path.data.design.map.inert)
    return _noise_to_signal(spectrum, float(spectrum.scores @ spectrum.scores / per_column), "LW")


def _noise_to_signal(spectrum: Projection, signal: float, label: str) -> Choice:
    require_residual(spectrum, label)
    noise = spectrum.rank * spectrum.ols_rss / spectrum.ols_df
    return Choice(noise / signal if signal else np.inf, label)


NAMED_RULES = {
    "gcv": or_by_probes(Rule("gcv", HasSpectrum, by_gcv), "gcv"),
    "reml": or_by_probes(by_criterion("reml", HasCriteria), "reml"),
    "aic": by_criterion("aic", HasCriteria),
    "aicc": by_criterion("aicc", HasSpectrum),
    "bic": by_criterion("bic", HasSpectrum),
    "loo": Rule("loo", HasLeaveOneOut, lambda path: by_curve(path.leave_one_out())),
    "cv": Rule("cv", HasFolds, by_folds),
    "hkb": Rule("hkb", HasSpectrum, by_hkb),
    "lw": Rule("lw", HasSpectrum, by_lw),
    "bayes": Rule("bayes", HasSpectrum, by_posterior),
    "auto": or_by_probes(Rule("gcv", HasSpectrum, by_gcv_unless_collapsed), "auto"),
}
