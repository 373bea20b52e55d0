"""`ridge_cox()`."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from ridgestats.core.cox.path import CoxPath
from ridgestats.design import limits
from ridgestats.design.data.dtypes import normalised
from ridgestats.design.syntax.survival import event_column
from ridgestats.errors import RidgeError, counted, listing
from ridgestats.models.arguments import refuse_unsupported
from ridgestats.models.design import Design, DesignOptions
from ridgestats.models.options import HAC, Cluster, Lam
from ridgestats.models.outcomes import Outcome
from ridgestats.models.pipeline import Model, fit_model
from ridgestats.results.fits.cox import CoxResults


def ridge_cox(
    formula: str,
    data: Any,
    lam: Lam = "cv",
    *,
    weights: Any = None,
    standardize: bool = True,
    unpenalized: str | Sequence[str] = (),
    penalty: Mapping[str, Any] | None = None,
    coding: str = "reference",
    cov_type: str | Cluster | HAC = "bayes",
    missing: str = "drop",
    prior: Mapping[str, Any] | None = None,
    **unsupported: Any,
) -> CoxResults:
    """Fit Cox's model: minimise `-2 log(partial likelihood) + lam * sum f (s b)^2`.

    Tied times are treated by Efron's method.

    Parameters
    ----------
    formula : str
        As `"Surv(time, event) ~ x + strata(g)"`. The event is bool, 0/1, or 1/2 with 2 the event.
    data : table
    lam : float, sequence, {"cv", "reml", "aic"}, CV or EffectiveDF
        "cv" is Verweij and van Houwelingen's cross-validated partial likelihood, in ten folds. It
        also searches a sequence.
    weights, standardize, unpenalized, penalty, coding, missing, prior
        As for `ridge`.
    cov_type : {"bayes", "sampling", "HC0", "HC1"}, Cluster or HAC

    Returns
    -------
    CoxResults

    Examples
    --------
    >>> data = {"time": [1, 2, 3], "died": [1, 1, 1], "x": [1, 0, 1]}
    >>> rs.ridge_cox("Surv(time, died) ~ x", data, 0).ratios()["ratio"].round(4).tolist()
    [0.7071]
    """
    refuse_unsupported("rs.ridge_cox", unsupported)
    model = Model("rs.ridge_cox", CoxPath, {}, Outcome("survival", _check_times, free_scale=False))
    options = DesignOptions(weights, standardize, unpenalized, penalty, coding, missing, prior)
    return cast(CoxResults, fit_model(model, formula, data, lam, cov_type, options))


def _check_times(design: Design) -> int:
    """Returns the status of an event."""
    block, label = design.rows.head(1), str(design.plan.blueprint.response)
    time, status = block.y.T
    if len(rows := design.source.first.index[time < 0]):
        raise RidgeError(
            f"{label} has a negative time in {counted(len(rows), 'row')} ({listing(rows, 3)}). "
            "Correct or remove those."
        )
    codes = set(np.unique(status).tolist()) | _dropped_codes(design)
    if not (codes <= {0, 1} or codes == {1, 2} or codes == {2}):
        raise RidgeError(
            f"The event of {label} must be bool, 0/1 or 1/2, but holds "
            f"{listing(sorted(codes), 4)}. Write the time first, and say which is the "
            "event, as in Surv(time, status == 2)."
        )
    if codes == {0} or max(codes) not in status:
        raise RidgeError(
            f"{label} has no events in the rows used, so there is nothing to fit. Check its coding."
        )
    events = block.row_counts @ (status == max(codes))
    limits.check(events, limits.EVENTS, "events", label, "Give the counts as plain weights.")
    return int(max(codes))


def _dropped_codes(design: Design) -> set[float]:
    """Whether 1 is an event or a censoring must not depend on which rows are complete."""
    name, frame = event_column(design.inputs.formula), next(design.source.frames())
    if design.source.first.keep is None or name is None or name not in frame.positions:
        return set()
    return set(normalised(frame.column(name)).dropna().astype(float).unique().tolist())
