"""Effective degrees of freedom, and joint tests of hypotheses and of terms."""

import numpy as np
from scipy import linalg, special

from ridgestats.arrays import Floats, Ints
from ridgestats.core.factorise.coefficient_map import CoefficientMap
from ridgestats.core.factorise.factorised import FactorisedDesign
from ridgestats.core.inference.covariance import Covariance

# A correlation matrix whose eigenvalues span more than this is singular to working precision.
SINGULAR = 1e-13
# Rows of V have length at most 1; a combination that they show less than this is not estimated.
INFORMED = 1e-7


def column_edf(design: FactorisedDesign, lam: float) -> Floats:
    """The diagonal of A G, (p,), which sums to edf."""
    mapping = design.map
    edf = np.ones(mapping.width)
    kept = design.spectrum.kept(np.array([lam]))[:, 0]
    edf[mapping.penalised] = mapping.seen_squares(np.sqrt(kept))
    return edf


def wald(estimates: Floats, covariance: Floats) -> float:
    """The Wald statistic over the number of estimates; NaN if their covariance is singular."""
    errors = np.sqrt(np.maximum(np.diag(covariance), 0))
    if not len(estimates) or not np.all(errors > 0):
        return np.nan
    values, vectors = np.linalg.eigh(covariance / np.outer(errors, errors))
    if values[0] <= SINGULAR * values[-1]:
        return np.nan
    return float(np.mean((estimates / errors @ vectors) ** 2 / values))


def joint_pvalues(ratios: Floats, counts: Ints, df: float) -> tuple[Floats, Floats]:
    """The statistics and their p-values: F, or chi-squared if `df` is infinite."""
    if df == np.inf:
        return ratios * counts, special.chdtrc(counts, ratios * counts)
    return ratios, special.fdtrc(counts, df, ratios)


def term_test(
    covariance: Covariance, params: Floats, columns: Ints, above: Ints, adjusted: bool
) -> tuple[float, int]:
    """F for "this term is 0", and its numerator df. `above` has its interactions' columns.

    An `adjusted` test is of Type II: it takes those interactions to be 0.
    """
    own, given = _hypotheses(covariance, columns, above)
    if not adjusted or not len(given):
        return wald(own @ params, covariance.matrix(own)), len(own)
    both = np.vstack([own, given])
    matrix, count = covariance.matrix(both), len(own)
    if np.isnan(wald(given @ params, matrix[count:, count:])):
        return np.nan, count
    unit = np.diag(matrix)[count:, None] ** -0.5
    links = unit * np.linalg.solve(
        unit * matrix[count:, count:] * unit.T, unit * matrix[count:, :count]
    )
    rest = own - links.T @ given
    return wald(rest @ params, covariance.matrix(rest)), count


def _hypotheses(covariance: Covariance, columns: Ints, above: Ints) -> tuple[Floats, Floats]:
    """The combinations that the data inform, of a term and of its interactions.

    Under full coding an interaction holds part of its margins. Then its own combinations are those
    that no idle direction moves, and a margin's are the others that none moves: its means.
    """
    mapping, idle = covariance.design.map, covariance.null_space.idle
    inert = mapping.penalised[mapping.inert]
    columns, above = np.setdiff1d(columns, inert), np.setdiff1d(above, inert)
    both = np.append(columns, above)
    if not idle[both].nnz:
        return _of_columns(mapping, columns), _of_columns(mapping, above)
    moved = idle[both].toarray()
    given = np.pad(_unmoved(moved[len(columns) :]), [(len(columns), 0), (0, 0)])
    own = _unmoved(np.hstack([moved, given])) if len(columns) else given[:, :0]
    return _informed(mapping, both, own), _informed(mapping, both, given)


def _unmoved(directions: Floats) -> Floats:
    return np.asarray(linalg.null_space(directions.T, INFORMED)) if len(directions) else np.eye(0)


def _of_columns(mapping: CoefficientMap, columns: Ints) -> Floats:
    """At most r combinations of the penalised ones, however many they are."""
    free = np.isin(columns, mapping.free)
    at = np.searchsorted(mapping.penalised, columns[~free])
    left, singular, _ = np.linalg.svd(mapping.right[at], full_matrices=False)
    penalised = mapping.joined(left[:, singular > INFORMED].T, at)
    return np.vstack([mapping.units(columns[free]), penalised])


def _informed(mapping: CoefficientMap, columns: Ints, basis: Floats) -> Floats:
    functionals = np.zeros((basis.shape[1], mapping.width))
    functionals[:, columns] = basis.T
    if not len(functionals):
        return functionals
    weights, triangle = np.linalg.qr(np.hstack(mapping.split(functionals)).T)
    on_free, scaled = np.hsplit(weights.T, [len(mapping.free)])
    left, singular, _ = np.linalg.svd(np.hstack([on_free, scaled @ mapping.right]), False)
    return np.asarray(np.linalg.solve(triangle, left[:, singular > INFORMED]).T @ functionals)
