"""What a reader of this particular fit must be told."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ridgestats.arrays import Mask, divided
from ridgestats.core.inference.covariance_types import SEE_EFFECT
from ridgestats.core.inference.sandwich import Sandwich
from ridgestats.core.tuning.choice import edge_cautions
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data.table import Tally, describe_missing
from ridgestats.errors import counted, listing, warn
from ridgestats.report.model import Worded
from ridgestats.report.typeset import headed
from ridgestats.state import FitState, MultiState

# With fewer residual degrees of freedom than this, a fit passes through its rows.
_NO_FREEDOM = 0.01
_EXACT = "The fit is exact to round-off, so its standard errors are 0 and it has no tests."
_COUNT_COPIES_ONCE = ("reml", "bayes", "perterm")
_PRIOR_CODING = (
    " It is read in this fit's own coding: other data can have another reference level, and give "
    "poly(), s() or scale() another meaning."
)
_TAKES_UP = (
    "A term can take up what a correlated one lost to shrinkage, so its test can reject far too "
    "often. Put strong predictors in unpenalized=."
)
MOST_POOLED = 4
# This many columns are rare if half of them are not 0 in only this share of the rows.
MANY_COLUMNS, RARE = 20, 0.05
# The independent units that robust errors need: in all, for each df spent, and for each tested.
LEAST_UNITS, UNITS_PER_SPENT, UNITS_PER_TESTED = 50, 20, 50
UNITS_FOR_LONG_TAILS = 2000
# Pearson's statistic over its df, beyond which a family's errors are clearly too small.
OVERDISPERSED, LEAST_GROUPED_DF = 1.5, 3
# Neighbouring residuals are noted if their correlation is beyond both this and this many errors.
SERIAL_CORRELATION, SERIAL_Z = 0.2, 3.5

State = TypeVar("State", FitState, MultiState)


def announced(fit: State) -> State:
    for caution in (
        pooled(fit, _lam_cautions) if isinstance(fit, MultiState) else _lam_cautions(fit)
    ):
        warn(caution)
    return fit


def pooled(several: MultiState, notes_of: Callable[[FitState], list[str]]) -> list[str]:
    """Each note once, with the responses that it is for unless that is all of them."""
    owners: dict[str, list[str]] = {}
    for fit in several.fits:
        for note in notes_of(fit):
            owners.setdefault(note, []).append(fit.spec.blueprint.response_name)
    shared = [note for note, names in owners.items() if len(names) == len(several.fits)]
    own = [(names, note) for note, names in owners.items() if note not in shared]
    notes = [
        *shared,
        *(headed(f"For {listing(names, 3)}", note) for names, note in own[:MOST_POOLED]),
    ]
    if rest := dict.fromkeys(name for names, _ in own[MOST_POOLED:] for name in names):
        notes.append(f"There are more such notes in the summaries of {listing(rest, 3)}.")
    return notes


def _is_shaped(fit: FitState) -> bool:
    return bool(fit.spec.blueprint.smooths or fit.basis.turns)


def _infinite_limit(fit: FitState) -> str:
    """What the penalised coefficients are at lam = inf."""
    limit = "0" if fit.basis.prior is None else "the prior"
    if fit.design.penalty.bounds is not None:
        limit += ", or the nearest bound"
    return f"as smooth as they can be, or else {limit}" if _is_shaped(fit) else limit


def _lam_cautions(fit: FitState) -> list[str]:
    separated = bool(fit.solution.statistics.get("separated"))
    found = [*fit.choice.cautions, *edge_cautions(fit.choice, _infinite_limit(fit), separated)]
    spectrum = fit.design.spectrum
    rank = spectrum.free_count + spectrum.rank
    searched = fit.choice.lams is not None or fit.choice.rule == "perterm"
    if searched and fit.path.offers("spectrum") and spectrum.rank and fit.df_resid < _NO_FREEDOM:
        found.append(
            "At the chosen penalty the fit passes through every row, so its statistics of fit mean "
            "little. Compare the rules with lam_table(), or choose with lam='bayes'."
        )
    if fit.lam == 0 and rank + fit.idle.shape[1] < np.count_nonzero(~fit.inert):
        errors = " Coefficients that are not estimable have no errors or tests."
        found.append(
            f"The unpenalised fit is not unique ({len(fit.names):,} columns of rank {rank:,}); "
            "this is the solution of smallest norm."
            + ("" if _averages_lam(fit) else errors + _offer_integrated(fit))
        )
    return found


def _averages_lam(fit: FitState) -> bool:
    return fit.spec.covariance is not None and fit.spec.covariance.averages_lam


def rows_notes(tally: Tally) -> list[str]:
    notes: list[str] = []
    if tally.dropped:
        notes.append(
            Worded(
                f"Dropped {counted(tally.dropped, 'row')} for missing values in "
                f"{describe_missing(tally.missing)}."
            )
        )
    if tally.weightless:
        notes.append(f"Left out {counted(tally.weightless, 'row')} of weight 0.")
    return notes


def scale_note(fit: FitState) -> list[str]:
    penalty = fit.design.penalty
    if not 0 < fit.lam < np.inf or not len(penalty.penalised):
        return []
    if fit.basis.turns and penalty.standardize:
        return ["lam acts on scaled columns; those of a structured penalty share one scale."]
    if not penalty.standardize:
        fact = "acts on the coefficients in the data's own units"
        return [Worded(f"lam {fact} (standardize=False).", f"λ {fact}.")]
    spread = "SD" if penalty.intercept or fit.basis.centre is not None else "root mean square"
    return [
        f"lam acts on columns scaled to unit {spread}; coefficients are in the data's own units."
    ]


def interval_notes(fit: FitState, offer_effect: bool = True) -> list[str]:
    kind, fitted = fit.covariance_type, fit.path.fitted(fit.solution)
    if fit.withholds_errors:
        return []
    if (own := kind.own_notes(fitted)) is not None:
        return own if offer_effect else [note.removesuffix(SEE_EFFECT) for note in own]
    if fitted.df < 1:
        return [
            "There are no errors or tests: under one residual degree of freedom is left to "
            f"estimate the noise.{_offer_integrated(fit)}"
        ]
    if fit.df_resid < 1 and np.isnan(fit.estimates.se).all():
        return [
            f"There are no errors or tests: {kind.name} errors divide by the residual degrees of "
            "freedom, and under one is left. Use a larger lam, or cov_type='bayes'."
        ]
    if (
        kind.name == "two-way cluster"
        and fit.lam < np.inf
        and np.isnan(fit.estimates.se[~fit.inert & ~fit.at_bound]).any()
    ):
        return [
            "Two-way clusters give some coefficients a negative variance, and so no error, as they "
            "can when one way has few clusters. Cluster by that way alone."
        ]
    if fit.lam == 0:
        return [_EXACT] if fitted.scale == 0 else []
    if fit.lam == np.inf and _is_shaped(fit):
        return ["At lam = inf the errors and tests are of the unpenalised parts alone."]
    if fit.lam == np.inf and np.isnan(fit.estimates.se).any():
        return [
            f"At lam = inf the penalised coefficients are fixed at {_infinite_limit(fit)}, so they "
            "have no errors or tests. Other intervals take that as certain, so they can cover far "
            f"less often than stated.{_offer_integrated(fit)}"
        ]
    if fit.lam == np.inf or not fit.design.spectrum.rank:
        return []
    return [kind.note + (SEE_EFFECT if offer_effect and fit.path.offers("spectrum") else "")]


def _takes_up(fit: FitState) -> list[str]:
    penalty = fit.design.penalty
    is_shrunk = fit.lam > 0 and fit.design.spectrum.rank and not fit.withholds_errors
    return [_TAKES_UP] if is_shrunk and len(fit.names) > 1 + penalty.intercept else []


def few_units(fit: FitState, tested: int = 1) -> list[str]:
    """A sandwich comes from its clusters, stretches or rows, and is noisy if they are few."""
    kind, statistics = fit.spec.covariance and fit.covariance_type, fit.solution.statistics
    if not isinstance(kind, Sandwich) or fit.withholds_errors:
        return []
    units, name = kind.units(statistics.get("events", fit.design.stats.count), fit.estimates.df)
    if tested > 1:
        joint = (
            f"With {units:,.0f} {name}, a robust test of {tested:,} coefficients together can "
            "reject far too often. Test them one at a time."
        )
        return [joint] if units < UNITS_PER_TESTED * tested else []
    outside = np.isin(fit.spec.blueprint.term_of, fit.spec.untestable, invert=True)
    spent = min(fit.edf, outside.sum() * fit.params[0].size)
    is_spread = statistics.get("pearson_chi2", 0) > OVERDISPERSED * fit.df_resid > 0
    if is_spread and fit.path.link.name == "log" and units < UNITS_FOR_LONG_TAILS:
        cause, advice = "so spread an outcome", ""
    elif not kind.deletes and units < max(LEAST_UNITS, UNITS_PER_SPENT * spent):
        cause, advice = "a model of this size", kind.safer * fit.path.offers("deletions")
    else:
        return []
    far = "far " if units < UNITS_PER_SPENT / 4 * spent else ""
    return [
        f"Robust errors from {units:,.0f} {name} can be {far}too small for {cause}, so tests can "
        f"reject {far}too often.{advice}"
    ]


def of_coefficients(fit: FitState, offer_effect: bool = True) -> list[str]:
    """On their errors, intervals and tests."""
    return [*interval_notes(fit, offer_effect), *_takes_up(fit), *few_units(fit)]


def _offer_integrated(fit: FitState) -> str:
    one_lam = fit.path.offers("spectrum") and fit.spec.groups is None
    if one_lam and fit.data.spectrum.rank and fit.data.spectrum.distinct.null_df > 2:
        return " cov_type='integrated' gives errors that allow for not knowing lam."
    return ""


def caveats(fit: FitState) -> list[str]:
    """What must follow the fit's numbers wherever they go."""
    return [*serial_note(fit), *_model_cautions(fit), *_lam_cautions(fit), *fit.spec.cautions]


def of_errors(fit: FitState) -> list[str]:
    """For a table of errors and intervals that stands apart from the summary."""
    return [*of_coefficients(fit, offer_effect=False), *caveats(fit)]


def of_predictions(fit: FitState) -> list[str]:
    return [*interval_notes(fit, offer_effect=False), *few_units(fit), *caveats(fit)]


def of_tests(fit: FitState, tested: int) -> list[str]:
    """Of joint tests, the largest of which has `tested` degrees of freedom."""
    joint = few_units(fit, tested) if tested > 1 else []
    if not 0 < fit.lam < np.inf or fit.withholds_errors:
        return [*joint, *of_errors(fit)]
    errors = f"Tests are approximate under a penalty. Errors: {fit.covariance_type.caveat}."
    return [*joint, errors, *_takes_up(fit), *few_units(fit), *caveats(fit)]


def serial_note(fit: FitState) -> list[str]:
    kind = fit.spec.covariance
    if not (kind and kind.assumes_independence and fit.path.SQUARED_ERROR) or fit.counted:
        return []
    statistic, rows = fit.cheap_durbin_watson or (np.nan, 1)
    if not abs(1 - statistic / 2) > max(SERIAL_CORRELATION, SERIAL_Z / np.sqrt(rows)):
        return []
    where = f" in the first {rows:,} rows" if rows < fit.design.stats.rows else ""
    return [
        f"Neighbouring residuals are correlated (Durbin-Watson {statistic:.3f}{where}), but the "
        "errors take the rows as independent, so they can be far off if the order is one of time "
        "or of groups. Use cov_type=rs.HAC(lags) or rs.Cluster(groups)."
    ]


def _model_cautions(fit: FitState) -> list[str]:
    found, statistics = _pinned_note(fit), fit.solution.statistics
    if fit.at_bound.any():
        found.append(
            f"At a bound, and so with no error or test: {listing(fit.names[fit.at_bound])}. The "
            "other errors take those as fixed, and so understate the uncertainty: their tests can "
            "reject too often."
        )
    if fit.basis.tied_to(fit.at_bound).any():
        found.append(
            "What the penalty ties to a coefficient at its bound has no error or test either."
        )
    classes = fit.spec.blueprint.classes
    sizes = zip(classes, statistics.get("class_sizes", ()), strict=False)
    if single := [name for name, size in sizes if size == 1]:
        found.append(
            f"A class with one row ({listing(single)}) cannot be predicted from the others, so "
            "held-out error flatters it, and its coefficients mean little. Pool it with another."
        )
    if statistics.get("separated"):
        found.append(
            "The predictors give perfect separation of the outcome for some rows. The penalty "
            "alone keeps the coefficients finite, so their size depends on lam."
        )
    found += _few_events(fit)
    if (
        "pearson_chi2" in statistics
        and fit.path.family.wider
        and (fit.spec.blueprint.has_trials or not fit.is_robust)
    ):
        found += _overdispersion(fit)
    return found


def _few_events(fit: FitState) -> list[str]:
    """Where docs/prediction.md finds that a search predicts badly."""
    statistics = fit.solution.statistics
    if fit.choice.lams is not None and fit.edf > statistics.get("events", np.inf) / 2:
        return [
            f"The search spent {fit.edf:.1f} degrees of freedom on "
            f"{counted(statistics['events'], 'event')}. Such a fit often predicts worse than none "
            "at all. Choose its size beforehand with lam=rs.EffectiveDF(k)."
        ]
    is_binary = fit.spec.kind == "glm" and fit.path.family.is_binomial
    if is_binary and statistics.get("separated") and fit.choice.rule in ("reml", "aic", "perterm"):
        return [
            "Under separation REML and AIC can choose far too small a lam, above all with few "
            "events. To predict, use lam='loo'."
        ]
    return []


def _pinned_note(fit: FitState) -> list[str]:
    if not fit.pinned:
        return []
    outcome = "there are no errors or tests" if fit.withholds_errors else "the errors are CR3's"
    return [
        f"The penalty ties together levels of {listing(fit.pinned, 3)} that lie within clusters, "
        f"which makes the usual cluster errors far too small. So {outcome}. With coding='full' and "
        "a plain penalty, each level is a random intercept and the usual errors serve."
    ]


def _overdispersion(fit: FitState) -> list[str]:
    """Single trials cannot show it, so groups of them are judged whole."""
    family, statistics = fit.path.family, fit.solution.statistics
    dispersion = statistics["pearson_chi2"] / max(fit.df_resid, 1) * (not family.is_binomial)
    if fit.spec.blueprint.has_trials and fit.design.stats.rows - fit.edf >= LEAST_GROUPED_DF:
        dispersion = statistics["grouped_chi2"] / (fit.design.stats.rows - fit.edf)
    found = []
    if dispersion > OVERDISPERSED:
        found.append(
            f"The counts are overdispersed (Pearson chi2 / df = {dispersion:.3g}), so the standard "
            "errors are too small, and AIC and REML choose too small a lam. "
            f"Use family={family.wider!r}."
        )
    return found


def design_notes(fit: FitState) -> list[str]:
    spec, blueprint = fit.spec, fit.spec.blueprint
    notes = [*_model_cautions(fit), *_lam_cautions(fit), *fit.choice.notes, *spec.cautions]
    notes += rows_notes(spec.tally)
    copies = sum(response.spectrum.copies for response in fit.data.responses)
    if copies and (fit.choice.rule in _COUNT_COPIES_ONCE or _averages_lam(fit)):
        notes.append(
            f"Exact copies of other rows ({copies:,}) are fitted, but are not taken as evidence "
            "that there is no noise."
        )
    spanned = fit.inert & (fit.design.penalty.factors < np.inf)
    if spanned.any():
        names = listing(blueprint.names[at] for at in np.flatnonzero(spanned))
        where = " within the risk sets" if spec.kind == "cox" else ""
        notes.append(
            f"Set to 0 because constant{where}, or spanned by the unpenalised columns: {names}."
        )
    if single := [label for label, levels in blueprint.levels.items() if len(levels) == 1]:
        notes.append(f"Constant, with only one level in the rows used: {listing(single)}.")
    notes += _group_notes(fit) + _rare_columns(fit)
    if spec.referenced and 0 < fit.lam < np.inf:
        notes.append(
            f"The fit depends on the reference level of {listing(spec.referenced)}, towards which "
            "the other levels shrink. coding='full' treats all levels alike."
        )
    if fit.basis.prior is not None:
        notes.append(
            "The penalty draws the coefficients towards the prior, which stands for 0 in any note "
            "on their size. Tests are of 0 itself, and take the prior as known."
            + _PRIOR_CODING
            * bool(blueprint.products)
        )
    if fit.idle.shape[1] and spec.covariance:
        notes.append(
            "A fully coded factor's coefficients are departures from the mean of its levels."
        )
    if 0 < fit.lam < np.inf and (far := _far_from_origin(fit)):
        fact = (
            f"The fit depends on the origin of {listing(far)}, since the penalty acts on its "
            "interactions where it is 0, away from the data."
        )
        notes.append(Worded(f"{fact} Write center({far[0]}) to measure it from its mean.", fact))
    return notes


def _rare_columns(fit: FitState) -> list[str]:
    """Counts of words, say. An indicator's mean^2 over its mean square is the share that is 1."""
    penalty, stats = fit.design.penalty, fit.design.data_stats
    own = (penalty.factors > 0) & ~fit.spec.blueprint.of_factor & (stats.sd > 0)
    if not penalty.standardize or not 0 < fit.lam < np.inf or own.sum() < MANY_COLUMNS:
        return []
    shares = 1 / (1 + divided(stats.sd[own], stats.mean[own], np.inf) ** 2)
    if stats.mean[own].min() <= 0 or np.median(shares) > min(RARE, shares.max() / 10):
        return []
    return [
        "Most columns are nearly always 0, and scaling them to unit SD all but frees them from the "
        "penalty. For counts or indicators, standardize=False often predicts better."
    ]


def _group_notes(fit: FitState) -> list[str]:
    if fit.spec.groups is None:
        return []
    notes, blueprint = [], fit.spec.blueprint
    shaped = blueprint.of_smooth | fit.basis.turned(len(fit.names))
    partly_free = {blueprint.terms[at] for at in blueprint.term_of[shaped]}
    infinite = [name for name, lam in fit.spec.groups.lams.items() if lam == np.inf]
    if dropped := [name for name in infinite if name not in partly_free]:
        notes.append(
            f"Dropped by REML, with an infinite lam and so no errors or tests: {listing(dropped)}."
        )
    if flat := [name for name in infinite if name in partly_free]:
        notes.append(f"Reduced by REML to the unpenalised part, such as a line: {listing(flat)}.")
    if partly_free:
        notes.append("The edf beside a lam leaves out any unpenalised part; terms() includes it.")
    return notes


def _far_from_origin(fit: FitState) -> list[str]:
    """Numbers in a penalised interaction whose mean is over an SD from 0, indicators aside."""
    blueprint, stats = fit.spec.blueprint, fit.design.data_stats
    crossed = _crossed_numbers(blueprint, fit.design.penalty.factors > 0)
    places = {name: at for at, name in enumerate(blueprint.names) if name in crossed}
    sizes = {name: (stats.mean[at], stats.sd[at]) for name, at in places.items()}
    return [
        name
        for name, (mean, sd) in sizes.items()
        if abs(mean) > sd > 0 and not np.isclose(sd**2, mean * (1 - mean))
    ]


def _crossed_numbers(blueprint: Blueprint, penalised: Mask) -> set[str]:
    starts = {tuple(label for label, _ in each.parts): each.start for each in blueprint.products}
    starts |= {(name,): at for name, at in zip(blueprint.plain, blueprint.plain_at, strict=True)}
    crossed = set()
    for labels, start in starts.items():
        for label in labels if len(labels) > 1 else ():
            # Moving its origin mixes the interaction with the term of its other parts.
            margin = starts.get(tuple(other for other in labels if other != label), start)
            if label not in blueprint.levels and (penalised[start] or penalised[margin]):
                crossed.add(label)
    return crossed
