"""The rules for `lam` in a linear ridge fit. Each is a function from a problem to a choice."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ridgestats.arrays import Floats
from ridgestats.core.factorise.routes import Factorisation, Problem
from ridgestats.core.rows.splits import random_partition
from ridgestats.core.tuning import criteria, search
from ridgestats.core.tuning.choice import Choice, best_on_grid, skipped_note
from ridgestats.core.tuning.cross_validation import KFold
from ridgestats.core.tuning.leave_out import leave_one_out
from ridgestats.core.tuning.posterior import posterior_of
from ridgestats.core.tuning.refits import fold_errors
from ridgestats.errors import RidgeError

Rule = Callable[[Problem], Choice]

ZERO = np.zeros(1)
# GCV has collapsed if its lam lies below this quantile of the posterior, and leaves few df.
COLLAPSE_QUANTILE = 0.05


def by_criterion(name: str, problem: Problem) -> Choice:
    known, criterion = problem.factorisation, criteria.CRITERIA[name]
    spectrum = known.spectrum
    if criterion.needs_residual:
        _require_residual(known, criterion.label)
    curve = criterion.change if spectrum.floor > 0 else criterion.score
    best = search.minimise(partial(curve, known), search.scan_grid(spectrum))
    if np.all(best.scores == np.inf):
        raise RidgeError(
            f"{criterion.label} is undefined: it needs at least three more rows than unpenalised "
            "columns. Use lam='auto'."
        )
    lams = _with(best.lams, best.lam)
    scores = criterion.score(known, lams)
    return Choice(best.lam, criterion.label, lams, scores, score_name=criterion.label, rule=name)


def by_gcv_on_grid(grid: Floats, problem: Problem) -> Choice:
    scores = criteria.gcv(problem.factorisation, grid)
    lam = float(grid[best_on_grid(scores)])
    choice = Choice(lam, "GCV on a grid", grid, scores, score_name="GCV", grid=grid)
    return _warned_of_collapse(problem.factorisation, choice)


def by_gcv(problem: Problem) -> Choice:
    return _warned_of_collapse(problem.factorisation, by_criterion("gcv", problem))


def by_posterior(problem: Problem) -> Choice:
    posterior = posterior_of(problem.factorisation)
    lam, (lams, density) = posterior.quantile(0.5), posterior.curve()
    lams = np.concatenate([[0], lams, [np.inf]])
    name = "Posterior density of log(lam)"
    return Choice(lam, "Bayes", lams, np.pad(density, 1), score_name=name, rule="bayes")


def by_gcv_unless_collapsed(problem: Problem) -> Choice:
    choice = by_criterion("gcv", problem)
    if not has_collapsed(problem.factorisation, choice.lam):
        return choice
    note = (
        f"{_collapse(problem.factorisation, choice.lam)} So lam is its posterior median, as with "
        "lam='bayes'."
    )
    return replace(by_posterior(problem), notes=(note,))


def has_collapsed(known: Factorisation, lam: float) -> bool:
    """Whether `lam` spends most of the degrees of freedom, and the posterior rules it out."""
    spectrum = known.spectrum.distinct
    if spectrum.df_resid(np.array([lam]))[0] >= spectrum.null_df / 2:
        return False
    return lam < posterior_of(known).quantile(COLLAPSE_QUANTILE)


def _warned_of_collapse(known: Factorisation, choice: Choice) -> Choice:
    if not has_collapsed(known, choice.lam):
        return choice
    caution = (
        f"{_collapse(known, choice.lam)} Such a fit can predict far worse than its score suggests. "
        "Use lam='auto' or lam='bayes'."
    )
    return replace(choice, cautions=(caution,))


def _collapse(known: Factorisation, lam: float) -> str:
    edf = known.spectrum.edf(np.array([lam]))[0]
    return (
        f"GCV has collapsed, as it can when rows are scarce: its minimum, lam = {lam:.3g}, spends "
        f"{edf:.1f} degrees of freedom on {known.spectrum.count:,} rows."
    )


def by_leave_one_out(problem: Problem) -> Choice:
    costly, skipped = not problem.rotated.kept, 0

    def curve(lams: Floats) -> Floats:
        nonlocal skipped
        scores, skipped = leave_one_out(problem, lams)
        return scores

    best = search.minimise(
        curve, search.scan_grid(problem.spectrum, costly), "scan" if costly else "nodes"
    )
    lams = best.lams if costly else _with(best.lams, best.lam)
    scores = best.scores if costly else curve(lams)
    name = "Leave-one-out mean squared error"
    return Choice(best.lam, "LOO", lams, scores, score_name=name, notes=skipped_note(skipped))


def by_folds(plan: KFold, problem: Problem) -> Choice:
    folds = fold_errors(problem, plan.splits)
    return plan.choose(folds, search.scan_grid(problem.spectrum), "mean squared error")


def by_ten_folds(problem: Problem) -> Choice:
    count = problem.spectrum.count
    return by_folds(KFold(random_partition(count, 10, 0, False), count, None, False), problem)


def by_constraint(bound: float, problem: Problem) -> Choice:
    """The multiplier of sum f (s b)^2 <= bound."""
    lam = _lam_for(problem.spectrum.norm, np.sqrt(bound))
    slack = ("The constraint does not bind: least squares already satisfies it.",)
    return Choice(lam, f"Constraint({bound:g})", notes=slack if lam == 0 else ())


def by_fraction(fraction: float, problem: Problem) -> Choice:
    norm = problem.spectrum.norm
    return Choice(_lam_for(norm, fraction * float(norm(ZERO)[0])), f"Fraction({fraction:g})")


def by_edf(edf: float, problem: Problem) -> Choice:
    spectrum = problem.spectrum
    least, most = spectrum.free_count, spectrum.free_count + spectrum.rank
    if not least <= edf <= most:
        raise RidgeError(
            f"EffectiveDF({edf:g}) is out of reach: edf runs from {least}, the unpenalised columns "
            f"(intercept counted), to {most}, the rank of the design."
        )
    lam = _lam_for(lambda lams: spectrum.kept(lams).sum(axis=0), edf - least)
    return Choice(lam, f"EffectiveDF({edf:g})")


def _lam_for(falling: search.Curve, level: float) -> float:
    """Where a curve that falls to 0 at infinity reaches `level`."""
    if falling(ZERO)[0] <= level:
        return 0.0
    return search.crossing(lambda lams: -falling(lams), -level, 0, np.inf) if level else np.inf


def by_hkb(problem: Problem) -> Choice:
    """Hoerl, Kennard and Baldwin: r sigma^2 / norm^2, both from least squares."""
    signal = float(problem.spectrum.norm(ZERO)[0]) ** 2
    return Choice(_noise_to_signal(problem.factorisation, signal, "HKB"), "HKB")


def by_lw(problem: Problem) -> Choice:
    """Lawless and Wang: as HKB, with the explained sum of squares over a column's for norm^2."""
    known, spectrum = problem.factorisation, problem.spectrum
    per_column = np.sum(spectrum.singular**2) / max(int(np.sum(~known.directions.inert)), 1)
    signal = float(spectrum.scores @ spectrum.scores / per_column) if spectrum.rank else 0.0
    return Choice(_noise_to_signal(known, signal, "LW"), "LW")


def _noise_to_signal(known: Factorisation, signal: float, label: str) -> float:
    _require_residual(known, label)
    spectrum = known.spectrum
    return spectrum.rank * spectrum.floor / spectrum.spare / signal if signal else np.inf


def _require_residual(known: Factorisation, label: str) -> None:
    if known.spectrum.floor == 0:
        raise RidgeError(
            f"{label} is undefined: least squares fits exactly, so it leaves no "
            "residual variance. Use lam='auto', 'loo', 'reml' or 'aicc'."
        )


def _with(lams: Floats, lam: float) -> Floats:
    return np.union1d(lams, [lam])


NAMED_RULES: dict[str, Rule] = {
    **{name: partial(by_criterion, name) for name in criteria.CRITERIA},
    "gcv": by_gcv,
    "loo": by_leave_one_out,
    "cv": by_ten_folds,
    "hkb": by_hkb,
    "lw": by_lw,
    "bayes": by_posterior,
    "auto": by_gcv_unless_collapsed,
}
