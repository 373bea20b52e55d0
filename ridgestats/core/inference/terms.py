"""Effective degrees of freedom and a joint test for each term."""

import numpy as np
from scipy import special

from ridgestats.arrays import Floats, Ints
from ridgestats.core.factorise.refinement import Solution
from ridgestats.core.factorise.routes import Factorisation
from ridgestats.core.inference.covariance import Covariance

# A correlation matrix whose eigenvalues span more than this is singular to working precision.
SINGULAR = 1e-13
# Rows of V have length at most 1; a combination that they show less than this is not estimated.
INFORMED = 1e-7


def column_edf(known: Factorisation, lam: float) -> Floats:
    """The diagonal of A G, (p,), which sums to edf."""
    directions = known.directions
    edf = np.ones(directions.width)
    kept = known.spectrum.kept(np.array([lam]))[:, 0]
    edf[directions.penalised] = np.einsum("ij,j,ij->i", directions.right, kept, directions.right)
    return edf


def wald(estimates: Floats, covariance: Floats) -> float:
    """The Wald statistic over the number of estimates; NaN if their covariance is singular."""
    errors = np.sqrt(np.diag(covariance))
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


def joint_test(covariance: Covariance, solution: Solution, columns: Ints) -> tuple[float, int]:
    """F for "these coefficients are all 0", and its numerator df.

    Only the combinations that the data inform are tested: k - 1 for a fully coded factor of k
    levels, and at most r however many columns a term has.
    """
    directions = covariance.known.directions
    if columns[0] in directions.free:
        functionals = covariance.units(columns)
    else:
        at = np.searchsorted(directions.penalised, columns)
        live = ~directions.inert[at]
        left, singular, _ = np.linalg.svd(directions.right[at[live]], full_matrices=False)
        informed = left[:, singular > INFORMED]
        functionals = np.zeros((informed.shape[1], directions.width))
        functionals[:, columns[live]] = informed.T / directions.inverse_scale[at[live]]
    return wald(functionals @ solution.shifted, covariance.matrix(functionals)), len(functionals)
