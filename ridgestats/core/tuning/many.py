"""A rule's search for many responses at once: each `lam` of a scan is one product for them all."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ridgestats.arrays import Floats, Ints, places_of_equals
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.spectrum import Projection, Stack
from ridgestats.core.tuning import criteria, search
from ridgestats.core.tuning.criteria import (
    CRITERIA,
    Interpolated,
    Score,
    blend_grid,
    blended_log_density,
    can_blend,
)
from ridgestats.core.tuning.leave_out import leave_one_out_of_each, leave_one_out_scan
from ridgestats.core.tuning.path import HasSpectrum
from ridgestats.core.tuning.rules import NAMED_RULES, Rule, default_for, median_of
from ridgestats.core.tuning.search import Choice, best_on_grid, with_point
from ridgestats.progress import tracked

# Fewer responses than this are quicker one by one.
MANY = 20
# From so many responses on, a leave-one-out scan is quicker row by row than `lam` by `lam`.
VERY_MANY = 100


def alike(paths: Sequence[HasSpectrum]) -> list[list[int]]:
    """The positions of each set of responses with the same scan and the same form of each score."""

    def kind_of(spectrum: Projection) -> tuple[object, ...]:
        scan_ends = search.search_range(spectrum, 1e5, by_decades=True)
        return scan_ends, spectrum.copies, spectrum.ols_rss > 0, spectrum.scores.any()

    return places_of_equals(kind_of(path.data.spectrum) for path in paths)


def choose_each(rule: Rule, whole: HasSpectrum, paths: Sequence[HasSpectrum]) -> list[Choice]:
    """The choice of the `rule` on each of the `paths`, which are the `whole`'s responses.

    Large sets of like responses are searched together, and the others one by one.
    """
    if rule.name == "auto":
        rule = NAMED_RULES[default_for(whole.data.design.spectrum)]
    name = "gcv" if rule.name == "grid" else rule.name
    joint_choices: dict[int, Choice] = {}
    if whole.penalises and name in (*CRITERIA, "loo", "blend"):
        for positions in alike(paths):
            if len(positions) < MANY:
                continue
            data = whole.data.of_responses(positions)
            if name == "blend":
                choices = _blend_each(data)
            else:
                choices = _search_each(name, rule, data, paths[positions[0]])
            if choices is not None:
                joint_choices.update(zip(positions, choices, strict=True))
    numbered = enumerate(tracked(paths, "responses"))
    return [joint_choices.get(at) or rule(path) for at, path in numbered]


def _search_each(name: str, rule: Rule, data: FactorisedData, first: HasSpectrum) -> list[Choice]:
    """The choice that `by_curve` would make for each response, by the score of this `name`.

    The `first` response's curve has all that they share.
    """
    if name == "loo":
        curve = first.leave_one_out()
        curve.score(curve.scan[-1:])  # Its notes wait for a pass.
    else:
        curve = first.criterion(name)
    score, change = _curves(name, data)
    responses = np.arange(len(data.responses))
    if rule.grid is None:
        lams = curve.scan
        label = curve.label
        refine = curve.refine
        if name == "loo" and len(responses) >= VERY_MANY:
            # The scan is then cheaper than fresh nodes, and fine enough to be refined through.
            scores = leave_one_out_scan(data, lams)
            refine = "scan"
        else:
            scores = score(responses, lams)
        changes = scores if change is score else change(responses, lams)
        best = search.minimise_each(change, lams, refine, changes)
    else:
        lams = rule.grid
        label = f"{curve.label} on a grid"
        scores = score(responses, lams)
        best = lams[best_on_grid(scores)]
    # For each response, a row of `lams` and a row of scores.
    drawn = list(np.stack(np.broadcast_arrays(lams, scores), axis=1))
    if curve.cheap:
        minima = np.column_stack([best, score(responses, best[:, None])])
        drawn = list(map(with_point, drawn, minima))
    notes = curve.notes()
    return [
        Choice(
            lam=lam,
            label=label,
            lams=drawn_lams,
            scores=drawn_scores,
            score_name=curve.score_name,
            grid=rule.grid,
            notes=notes,
            rule=rule.name,
        )
        for lam, (drawn_lams, drawn_scores) in zip(best.tolist(), drawn, strict=True)
    ]


def _curves(name: str, data: FactorisedData) -> tuple[search.Curves, search.Curves]:
    """The responses' score of this `name`, and the form of it that is best to minimise."""
    if name == "loo":
        loo = partial(leave_one_out_of_each, data)
        return loo, loo
    stack = data.stack
    log_weight = data.design.stats.log_weight

    def full_score(spectrum: Projection, lams: Floats) -> Floats:
        return criteria.score(name, spectrum, log_weight, lams)

    score = partial(_scores_of_stack, full_score, stack)
    if not np.all(stack.ols_rss):
        return score, score  # A change is relative to least squares' RSS.
    return score, partial(_scores_of_stack, CRITERIA[name].change, stack)


def _scores_of_stack(score: Score, stack: Stack, responses: Ints, lams: Floats) -> Floats:
    """The `score` of D of the stack's responses, (D, N), at `lams` of shape (N,) or (D, N)."""
    chosen = stack.take(responses)
    if lams.ndim == 1:
        return score(chosen.crossed, lams)
    return np.column_stack([score(chosen, column) for column in lams.T])


def _blend_each(data: FactorisedData) -> list[Choice] | None:
    """The choice of `by_blend` for each response, or None unless it is by plain leave-one-out."""
    first = data.responses[0].spectrum
    if first.copies or not can_blend(first):
        return None
    lams = blend_grid(first)
    loo = leave_one_out_scan(data, lams)
    if not np.all(loo > 0):
        return None
    log_densities = blended_log_density(data.stack.crossed, lams, loo)
    return [median_of(Interpolated(lams, row), "Blend") for row in log_densities]
