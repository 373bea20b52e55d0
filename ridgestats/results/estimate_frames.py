"""Estimates as frames with broom's column names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.core.inference.estimates import Estimates
from ridgestats.core.rows.blocks import slice_rows, slices
from ridgestats.errors import RidgeError, check_alpha, check_choice
from ridgestats.notes import Caveat
from ridgestats.report.frame import interval_headings, reported
from ridgestats.results import notes
from ridgestats.state.fit import FitState

TIDY = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
_AS_IN_R = {"BH": "fdr_bh", "fdr": "fdr_bh", "BY": "fdr_by", "hochberg": "simes-hochberg"}
_ADJUSTMENTS = (
    "holm bonferroni sidak holm-sidak simes-hochberg hommel fdr_bh fdr_by fdr_tsbh fdr_tsbky"
)
EMPTY_CELL = Caveat(
    "Some estimates need a combination of values that the data lack, such as an empty cell. Its "
    "coefficient is taken as 0, and the errors do not allow for that."
)


def tidy_frame(
    labels: pd.DataFrame, found: Estimates, alpha: float, title: str, told: Sequence[str]
) -> pd.DataFrame:
    labels = labels.rename(columns={name: f"{name}_" for name in TIDY})
    frame = labels.assign(**dict(zip(TIDY, found.table(alpha).T, strict=True)))
    headings = interval_headings("conf_low conf_high", alpha) | {"statistic": found.letter}
    return reported(frame, title, told, headings)


def averages_frame(
    fit: FitState,
    title: str,
    labels: pd.DataFrame,
    found: Floats,
    alpha: float,
    more: Sequence[str] = (),
) -> pd.DataFrame:
    """`found` has each estimate and then its gradient. A lasso has the estimates alone."""
    check_alpha(alpha)
    if fit.spec.covariance is None:
        return reported(labels.assign(estimate=found[:, 0]), title, [*more, *notes.caveats(fit)])
    covariance = fit.errors.covariance.for_rough_rows()
    parts = [found[some, 1:] for some in slices(len(found), slice_rows(found.shape[1]))]
    each, dfs = zip(*map(covariance.errors, parts), strict=True)
    errors = np.concatenate(each)
    estimates = Estimates(found[:, 0], errors, np.hstack(dfs) if np.ndim(dfs[0]) else dfs[0])
    if fit.path.predicted:
        more = [f"These are of the {fit.path.predicted}, relative to the average row.", *more]
    if fit.spec.blueprint.random:
        more = ["These are for a group whose random effects are 0.", *more]
    told = [*more, *notes.of_coefficients(fit)]
    if fit.lam == 0 and np.isnan(errors[~np.isnan(found).any(axis=1)]).any():
        told.append("An estimate that has no error is not determined by the data.")
    elif any(covariance.needs_constant_column(covariance.functionals(p)).any() for p in parts):
        told.append(EMPTY_CELL)
    return tidy_frame(labels, estimates, alpha, title, told)


def adjusted(
    fit: FitState,
    title: str,
    labels: pd.DataFrame,
    found: Floats,
    alpha: float,
    adjust: Any,
    more: Sequence[str],
) -> pd.DataFrame:
    """As `averages_frame`, with the p-values adjusted within each run of the first label."""
    if adjust is None:
        return averages_frame(fit, title, labels, found, alpha, more)
    from statsmodels.stats.multitest import multipletests, multitest_methods_names

    check_choice("adjust", adjust, [*_ADJUSTMENTS.split(), *_AS_IN_R])
    if fit.spec.covariance is None:
        raise RidgeError("This fit does not support adjust=: its means have no p-values.")
    method = _AS_IN_R.get(adjust, adjust)
    known = {"holm": "h", "bonferroni": "b", "sidak": "s", "holm-sidak": "hs", "hommel": "ho"}
    name = multitest_methods_names[(known | {"simes-hochberg": "sh"}).get(method, method)]
    families = labels.groupby([np.zeros(len(labels)), *labels.columns[1:]], sort=False).ngroup()
    within = ", within each group" if families.any() else ""
    note = f"P-values are adjusted ({name}{within}); the intervals are not."
    frame = averages_frame(fit, title, labels, found, alpha, [*more, note])
    for _, pvalues in frame["p_value"].dropna().groupby(families):
        frame.loc[pvalues.index, "p_value"] = multipletests(pvalues, alpha, method)[1]
    return frame
