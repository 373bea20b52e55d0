"""What a reader of this particular fit must be told."""

import numpy as np

from ridgestats.arrays import Floats, Mask
from ridgestats.core.tuning.choice import edge_cautions
from ridgestats.design.data.table import describe_missing
from ridgestats.errors import counted, listing
from ridgestats.results.fit import Fit, Model

# With fewer residual degrees of freedom than this, a fit passes through its rows.
_NO_FREEDOM = 0.01
_ROUGH = (
    "They hold only roughly, and on average over the coefficients; a large one is covered less "
    "often."
)
_BIASED = "They ignore the bias from shrinkage, so they can cover far less often than stated."
_EFFECT = " For a valid interval for one coefficient, use fit.effect(name, bound)."
_EXACT = "The fit is exact to round-off, so its standard errors are 0 and it has no tests."
_COVARIANCES = {
    "integrated": f"Intervals are Bayesian, and allow for not knowing lam or sigma. {_ROUGH}",
    "bayes": f"Intervals are Bayesian and take lam as known. {_ROUGH}",
    "sampling": f"Intervals use the sampling covariance. {_BIASED}",
    "cluster": f"Intervals are cluster-robust. {_BIASED}",
}
_COUNT_COPIES_ONCE = ("reml", "bayes", "perterm")


def inert_columns(fit: Fit) -> Mask:
    """The columns that the unpenalised ones span, and so get 0."""
    if "inert" not in fit.memo:
        known = fit.known
        inert = np.zeros(len(known.penalty.names), dtype=bool)
        inert[known.directions.penalised] = known.directions.inert
        fit.memo["inert"] = inert
    return np.asarray(fit.memo["inert"])


def cautions(fit: Fit) -> list[str]:
    """The notes about this `lam` that are also warned."""
    found, spectrum = [*fit.choice.cautions, *edge_cautions(fit.choice)], fit.known.spectrum
    rank = spectrum.free_count + spectrum.rank
    searched = fit.choice.lams is not None or fit.choice.rule == "perterm"
    if searched and fit.model.family == "gaussian" and _interpolates(fit):
        found.append(
            "At the chosen penalty the fit passes through every row, so its statistics of fit mean "
            "little. Compare the rules with lam_table(), or choose with lam='bayes'."
        )
    if fit.solution.lam == 0 and rank < np.count_nonzero(~inert_columns(fit)):
        errors = " Coefficients that are not estimable have no errors or tests."
        found.append(
            f"The unpenalised fit is not unique ({len(fit.solution.params):,} columns of rank "
            f"{rank:,}); this is the solution of smallest norm."
            + ("" if fit.model.cov_type == "integrated" else errors + _offer_integrated(fit))
        )
    return found


def _interpolates(fit: Fit) -> bool:
    spectrum, lams = fit.known.spectrum, np.array([fit.solution.lam])
    return fit.model.l1_share == 0 and bool(
        spectrum.rank and spectrum.df_resid(lams)[0] < _NO_FREEDOM
    )


def rows_notes(model: Model) -> list[str]:
    tally, notes = model.tally, []
    if tally.dropped:
        notes.append(
            f"Dropped {counted(tally.dropped, 'row')} for missing values in "
            f"{describe_missing(tally.missing)}."
        )
    if tally.weightless:
        notes.append(f"Left out {counted(tally.weightless, 'row')} of weight 0.")
    return notes


def scale_note(fit: Fit) -> list[str]:
    penalty = fit.known.penalty
    if not 0 < fit.solution.lam < np.inf or not len(penalty.penalised):
        return []
    if not penalty.standardize:
        return ["lam acts on the coefficients in the data's own units (standardize=False)."]
    spread = "SD" if penalty.intercept else "root mean square"
    return [
        f"lam acts on columns scaled to unit {spread}; coefficients are in the data's own units."
    ]


def interval_notes(fit: Fit, se: Floats, df_resid: float) -> list[str]:
    lam, kind, linear = fit.solution.lam, fit.model.cov_type, fit.model.family == "gaussian"
    if kind == "integrated":
        return _integrated_notes(fit)
    if linear and df_resid < 1:
        return [
            "There are no errors or tests: under one residual degree of freedom is left to "
            f"estimate the noise.{_offer_integrated(fit)}"
        ]
    notes = []
    if linear and lam == 0 and fit.known.spectrum.floor == 0:
        notes.append(_EXACT)
    if lam == np.inf and np.isnan(se).any():
        notes.append(
            "At lam = inf the penalised coefficients are fixed at 0, so they have no errors or "
            f"tests.{_offer_integrated(fit)}"
        )
    if 0 < lam < np.inf and fit.known.spectrum.rank:
        text = _COVARIANCES.get(
            kind, f"Intervals are heteroscedasticity-robust ({kind}). {_BIASED}"
        )
        notes.append(text + _EFFECT * linear)
    return notes


def _integrated_notes(fit: Fit) -> list[str]:
    spectrum = fit.known.spectrum.distinct
    if spectrum.null_df <= 2:
        return [
            "There are no errors or tests: cov_type='integrated' needs three more distinct rows "
            "than unpenalised columns."
        ]
    if spectrum.floor == 0 and spectrum.spare:
        return ["The data are free of noise, so each error is the distance from least squares."]
    return [_COVARIANCES["integrated"] + _EFFECT] if spectrum.rank else []


def _offer_integrated(fit: Fit) -> str:
    model, spectrum = fit.model, fit.known.spectrum.distinct
    ridge = model.family == "gaussian" and model.l1_share == 0 and model.penalties is None
    if ridge and spectrum.rank and spectrum.null_df > 2:
        return " cov_type='integrated' gives errors that allow for not knowing lam."
    return ""


def design_notes(fit: Fit) -> list[str]:
    model, blueprint = fit.model, fit.model.blueprint
    notes = [*cautions(fit), *fit.choice.notes, *model.cautions, *rows_notes(model)]
    copies = fit.known.spectrum.copies
    if copies and (fit.choice.rule in _COUNT_COPIES_ONCE or model.cov_type == "integrated"):
        notes.append(
            f"Exact copies of other rows ({copies:,}) are fitted, but are not taken as evidence "
            "that there is no noise."
        )
    spanned = inert_columns(fit) & (fit.known.penalty.factors < np.inf)
    if spanned.any():
        names = listing(blueprint.names[at] for at in np.flatnonzero(spanned))
        notes.append(f"Set to 0 because constant, or spanned by the unpenalised columns: {names}.")
    if single := [label for label, levels in blueprint.levels.items() if len(levels) == 1]:
        notes.append(f"Constant, with only one level in the rows used: {listing(single)}.")
    if dropped := [name for name, lam in (model.penalties or {}).items() if lam == np.inf]:
        notes.append(
            f"Dropped by REML, with an infinite lam and so no errors or tests: {listing(dropped)}."
        )
    if model.referenced and 0 < fit.solution.lam < np.inf:
        notes.append(
            f"The fit depends on the reference level of {listing(model.referenced)}, towards which "
            "the other levels shrink. coding='full' treats all levels alike."
        )
    return notes
