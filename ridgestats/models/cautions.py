"""What every model warns of in its data."""

from numbers import Real

import numpy as np
import pandas as pd

from ridgestats.arrays import Ints, numbers_in
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.inference.collinearity import repeated_rows, response_repeats, was_centred
from ridgestats.core.inference.covariance_types import CovarianceType
from ridgestats.core.inference.serial import NeweyWest
from ridgestats.core.tuning.choice import Choice
from ridgestats.errors import counted, listing
from ridgestats.models.design import Design
from ridgestats.models.options import Difference
from ridgestats.models.penalties import Shaped

_CENTRED = (
    "The data were centred beforehand and the model has no intercept, so each row is known from "
    "the others. With this many columns that flatters GCV and held-out error, and pulls the choice "
    "of lam towards 0. Keep the intercept: remove '- 1' from the formula."
)
_PULL = "which flatters GCV and held-out error, and pulls their choice of lam towards 0"


def data_cautions(design: Design, data: FactorisedData, choice: Choice) -> tuple[str, ...]:
    cautions = [_CENTRED] if was_centred(data) else []
    if leaks := design.inputs.from_outcome:
        cautions.append(
            f"A predictor is made from the outcome: {listing(leaks, 3)}. The fit then explains the "
            "outcome by itself, so its tests and scores mean nothing. Use only what is known "
            "beforehand, such as a lag."
        )
    if choice.lams is not None and "folds" not in design.learnt.groups:
        cautions += _repeat_cautions(design, data)
    return (
        *cautions,
        *_dropping_cautions(design),
        *_order_cautions(design),
        *_spacing_cautions(design),
    )


def time_cautions(design: Design, covariance: CovarianceType | None) -> tuple[str, ...]:
    """Lags and Newey and West's errors go by the rows' order, and not by their dates."""
    index, expressions = design.source.first.index, design.inputs.expressions.values()
    is_dated = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex)
    if not is_dated or index.is_monotonic_increasing or not index.is_unique:
        return ()
    if all(own.row_wise for own in expressions) and not isinstance(covariance, NeweyWest):
        return ()
    return (
        "The dates in the index are not in rising order, but the model takes each row to follow "
        "the one above it. Sort them with data.sort_index().",
    )


def _dropping_cautions(design: Design) -> list[str]:
    """Gaps that take most rows, or all of one outcome, leave a sample of something else."""
    tally = design.source.tally
    lost = _lost_outcomes(design) if tally.dropped else ""
    if not lost and tally.dropped <= tally.used:
        return []
    rows = lost or f"Most rows ({tally.dropped:,} of {tally.dropped + tally.used:,}) were"
    return [
        f"{rows} dropped for missing values, most often in "
        f"{max(tally.missing, key=tally.missing.__getitem__).rstrip()!r}, so the fit may not "
        "describe the data. Leave such columns out, or fill them in."
    ]


def _lost_outcomes(design: Design) -> str:
    """Words for the classes, or the kinds of status, that no complete row has."""
    blueprint, table = design.plan.blueprint, design.source.first
    response = blueprint.expressions.get(str(blueprint.response))
    name = response.variables[-1] if response else str(blueprint.response)
    if design.inputs.reading not in ("classes", "survival") or table.columns[name].ndim > 1:
        return ""
    kept = set(table.columns[name].tolist())
    if len(kept) > len(blueprint.response_levels or [0, 1]):
        return ""  # The outcome is cut from a number.
    every = next(design.source.frames()).column(name).dropna().unique().tolist()
    lost = [value for value in every if value not in kept]
    return f"Every row in which {name!r} is {listing(lost, 3)} was" if lost else ""


def _order_cautions(design: Design) -> list[str]:
    """A difference takes a factor's levels as equal steps, in the order in which they stand."""
    blueprint, cautions = design.plan.blueprint, []
    stepped = [term for own in _differences(design) for term in own.terms]
    products = [p for p in blueprint.products if blueprint.column_terms[p.start] in stepped]
    for label in dict.fromkeys(label for product in products for label, _ in product.parts):
        levels = blueprint.levels.get(label, [])
        if len(levels) < 3:
            continue
        if all(isinstance(level, str) for level in levels) and levels == sorted(levels):
            cautions.append(
                f"rs.Difference takes the levels of {label} in alphabetical order: "
                f"{listing(levels)}. For another order, give C(..., levels=[...])."
            )
        elif all(isinstance(level, Real) for level in levels):
            steps = np.diff(np.array(levels, dtype=float))
            if not np.allclose(steps, steps[0], atol=0):
                cautions.append(
                    f"The levels of {label} are unevenly spaced, but rs.Difference takes each step "
                    "as equal. To allow for the gaps, smooth the number with s()."
                )
    return cautions


def _spacing_cautions(design: Design) -> list[str]:
    """Columns that are named by their wavelength or lag show whether they are equal steps."""
    blueprint, cautions = design.plan.blueprint, []
    # A key that lists its terms has chosen their order.
    for own in (own for own in _differences(design) if "+" not in own.key):
        at = np.flatnonzero(np.isin(blueprint.column_terms, own.terms))
        names = [blueprint.names[column] for column in at]
        steps = np.diff(numbers_in(names))
        if blueprint.of_factor[at].any() or len(at) < 3 or np.isnan(steps).any():
            continue
        usual = np.median(steps)
        if len(odd := np.flatnonzero(np.abs(steps - usual) > abs(usual) / 2)) and usual:
            cautions.append(
                f"rs.Difference takes {listing(names[odd[0] : odd[0] + 2])} as neighbours, one "
                "step apart like the rest. Put the columns in order, and give each side of a gap "
                "an entry of its own in penalty=."
            )
    return cautions


def _differences(design: Design) -> list[Shaped]:
    return [own for own in design.shaped if isinstance(own.value, Difference)]


def _repeat_cautions(design: Design, data: FactorisedData) -> list[str]:
    copies, replicates = repeated_rows(data)
    cautions = []
    if copies:
        cautions.append(
            f"The data have {counted(len(copies), 'set')} of duplicated rows: "
            f"{_named(design, copies)}. With this many columns a row is predicted from its copy, "
            f"{_PULL}. Remove the copies if they were entered twice, or keep them in one fold with "
            "lam=rs.CV(groups=...)."
        )
    if replicates:
        cautions.append(
            f"The data have {counted(len(replicates), 'set')} of replicates, rows with the same "
            f"predictors and different responses: {_named(design, replicates)}. With this many "
            f"columns a row is predicted from its replicate, {_PULL}. To predict new samples, keep "
            "each set in one fold with lam=rs.CV(groups=...)."
        )
    if not cautions and response_repeats(data):
        cautions.append(
            "Most values of the response recur, as those of replicates do. With "
            f"this many columns a row is predicted from its replicates, {_PULL}. If they are "
            "replicates, keep each set in one fold with lam=rs.CV(groups=...)."
        )
    return cautions


def _named(design: Design, sets: list[Ints]) -> str:
    index = None if design.source.chunked else design.source.first.index
    return listing((tuple((rows if index is None else index[rows]).tolist()) for rows in sets), 4)
