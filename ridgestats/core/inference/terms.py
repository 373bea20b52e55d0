"""Effective degrees of freedom and a joint test for each term."""

from collections.abc import Callable

import numpy as np
from scipy import special

from ridgestats.arrays import Floats, Ints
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


def _joint_test(covariance: Covariance, params: Floats, columns: Ints) -> tuple[float, int]:
    """F for "these coefficients are all 0", and its numerator df.

    Only the combinations that the data inform are tested: k - 1 for a fully coded factor of k
    levels, and at most r however many columns a term has.
    """
    mapping = covariance.design.map
    if columns[0] in mapping.free:
        functionals = mapping.units(columns)
    else:
        at = np.searchsorted(mapping.penalised, columns)
        live = ~mapping.inert[at]
        left, singular, _ = np.linalg.svd(mapping.right[at[live]], full_matrices=False)
        functionals = mapping.joined(left[:, singular > INFORMED].T, at[live])
    return wald(functionals @ params, covariance.matrix(functionals)), len(functionals)


def term_tests(
    covariance: Callable[[], Covariance], params: Floats, statistics: Floats, sizes: Ints
) -> tuple[Floats, Ints]:
    """F and its numerator df for each term, of `sizes` consecutive columns, given each one's t."""
    ratios, counts = np.full(len(sizes), np.nan), sizes.copy()
    starts = np.cumsum(sizes) - sizes
    ratios[sizes == 1] = statistics[starts[sizes == 1]] ** 2
    for at in np.flatnonzero(sizes > 1):
        columns = starts[at] + np.arange(sizes[at])
        ratios[at], counts[at] = _joint_test(covariance(), params, columns)
    return ratios, counts
