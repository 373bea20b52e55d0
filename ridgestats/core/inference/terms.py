"""Effective degrees of freedom, and joint tests of hypotheses and of terms."""

import numpy as np
from scipy import linalg, special

from ridgestats.arrays import Floats, Ints
from ridgestats.core.factorise.coefficient_map import CoefficientMap
from ridgestats.core.factorise.factorised import FactorisedDesign
from ridgestats.core.factorise.null_space import UNMOVED
from ridgestats.core.inference.covariance import Covariance
from ridgestats.core.inference.statements import SINGULAR, Inference, WaldTest

# Rows of V have length at most 1; a combination that they show less than this is not estimated.
INFORMED = 1e-7
# A smooth is tested on its edf, rounded up unless the excess is as slight as this.
SLIGHT_EDF = 0.05


def column_edf(design: FactorisedDesign, lam: float) -> Floats:
    """The diagonal of A G, (p,), which sums to edf."""
    mapping = design.map
    edf = np.ones(mapping.width)
    kept = design.spectrum.kept(np.array([lam]))[:, 0]
    edf[mapping.penalised] = mapping.seen_squares(np.sqrt(kept))
    for at, rotation in design.penalty.basis.rotations:
        # Column j of A G is the fit to the response that column j of the design would be.
        canonical, free = mapping.root(design.spectrum.singular)[:, at], design.spectrum.free_count
        canonical[free:] *= kept[:, None]
        edf[at] = np.sum(rotation @ design.canonical_coefficients(canonical)[at] * rotation, axis=1)
    return edf


def joint_pvalues(ratios: Floats, counts: Ints, df: Floats | float) -> tuple[Floats, Floats]:
    """The statistics and their p-values: F, or chi-squared if `df` is infinite."""
    if np.all(df == np.inf):
        return ratios * counts, special.chdtrc(counts, ratios * counts)
    return ratios, special.fdtrc(counts, df, ratios)


def term_test(
    inference: Inference,
    covariance: Covariance,
    columns: Ints,
    above: Ints,
    adjusted: bool,
    most: int | None = None,
) -> WaldTest:
    """Wald's test that the term with these `columns` is 0. `above` has its interactions' columns.

    An `adjusted` test is of Type II: it takes those interactions to be 0. A smooth is tested in
    the `most` directions that the penalty shrinks least, since the others would only dilute them.
    """
    tested, given = hypotheses(covariance, columns, above)
    if not adjusted and _has_empty_cell(covariance, above):
        return WaldTest(np.nan, len(covariance.as_contrasts(tested)), np.nan)
    if most is not None:
        kept = covariance.design.spectrum.kept(np.array([covariance.lam]))[:, 0]
        tested = _informed(covariance.design.map, tested, np.sqrt(kept))[:most]
    taken_as_zero = covariance.as_contrasts(given) if adjusted else None
    return inference.jointly(covariance.as_contrasts(tested), given=taken_as_zero)


def _has_empty_cell(covariance: Covariance, above: Ints) -> bool:
    """Whether a margin's means need a fully coded cell that least squares knows nothing of."""
    mapping = covariance.design.map
    empty = np.intersect1d(above, mapping.penalised[mapping.inert])
    return covariance.lam == 0 and bool(len(empty) and covariance.null_space.idle[above].nnz)


def hypotheses(covariance: Covariance, columns: Ints, above: Ints) -> tuple[Floats, Floats]:
    """The combinations that the data inform, of a term and of its interactions.

    Under full coding an interaction holds part of its margins. Then its own combinations are those
    that no idle direction moves, and a margin's are the others that none moves: its means.
    """
    mapping, basis = covariance.design.map, covariance.design.penalty.basis
    idle, structured = covariance.null_space.idle, covariance.design.penalty.structured
    inert = np.setdiff1d(mapping.penalised[mapping.inert], np.flatnonzero(structured))
    columns, above = np.setdiff1d(columns, inert), np.setdiff1d(above, inert)
    both = np.append(columns, above)
    if not idle[both].nnz and not structured[both].any():
        return _of_columns(mapping, columns), _of_columns(mapping, above)
    moved = basis.directions(idle.toarray())[both]
    moved[np.abs(moved) < UNMOVED] = 0
    given = np.pad(_unmoved(moved[len(columns) :]), [(len(columns), 0), (0, 0)])
    tested = _unmoved(np.hstack([moved, given])) if len(columns) else given[:, :0]

    def informed(combinations: Floats) -> Floats:
        rows = np.zeros((combinations.shape[1], mapping.width))
        rows[:, both] = combinations.T
        return _informed(mapping, basis.functionals(rows))

    return informed(tested), informed(given)


def _unmoved(directions: Floats) -> Floats:
    if not directions.any():
        return np.eye(len(directions))
    return np.asarray(linalg.null_space(directions.T, INFORMED))


def _of_columns(mapping: CoefficientMap, columns: Ints) -> Floats:
    """At most r combinations of the penalised ones, however many they are."""
    free = np.isin(columns, mapping.free)
    at = np.searchsorted(mapping.penalised, columns[~free])
    left, singular, _ = np.linalg.svd(mapping.right[at], full_matrices=False)
    penalised = mapping.joined(left[:, singular > INFORMED].T, at)
    units = np.equal.outer(columns[free], np.arange(mapping.width))
    return np.vstack([units, penalised])


def _informed(mapping: CoefficientMap, functionals: Floats, shares: Floats | float = 1.0) -> Floats:
    """Combinations of these, the best informed first. `shares` weigh the columns of V."""
    if not len(functionals):
        return functionals
    # A dropped column has no scale, so some combinations may be of nothing.
    rotation, lengths, weights = np.linalg.svd(np.hstack(mapping.split(functionals)), False)
    real = lengths > SINGULAR * lengths[0]
    on_free, scaled = np.hsplit(weights[real], [len(mapping.free)])
    left, singular, _ = np.linalg.svd(np.hstack([on_free, scaled @ mapping.right * shares]), False)
    return np.asarray(
        (rotation[:, real] / lengths[real] @ left[:, singular > INFORMED]).T @ functionals
    )
