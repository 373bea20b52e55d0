"""The degrees of freedom of terms, and their tests: Wald's, and that of a variance.

Wald's test spreads itself evenly over a term's columns, most of which the data may hardly inform.
The test that a penalised term's variance is 0, by the restricted likelihood ratio, weighs them as
the penalty does. The other terms are refitted without it, each with a variance of its own, or else
the term would take up what they had lost to shrinkage.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
from scipy import linalg, special

from ridgestats.arrays import Floats, Ints, Mask, divided, row_squares, thin_svd
from ridgestats.core.factorise.coefficient_map import UNMOVED, CoefficientMap
from ridgestats.core.factorise.factorised import FactorisedData, FactorisedDesign
from ridgestats.core.factorise.spectrum import Projection, Spectrum, at_lam
from ridgestats.core.factorise.svd import triangle_of
from ridgestats.core.inference.covariance import Covariance
from ridgestats.core.inference.statements import SINGULAR, Inference, WaldTest
from ridgestats.core.tuning import search
from ridgestats.core.tuning.criteria import reml, reml_lam
from ridgestats.core.tuning.per_term import GroupReml, roots_of_groups, typical_ratios

# Rows of V have length at most 1; a combination that they show less than this is not estimated.
INFORMED = 1e-7
# A smooth is tested on its edf, rounded up unless the excess is as slight as this.
SLIGHT_EDF = 0.05
# The null distribution of the variance test is simulated with this many draws.
DRAWS = 20_000
# They are made in this many batches, which bounds their memory.
DRAW_BATCHES = 10
# A term with more singular values than this has them pooled for those draws.
MOST_UNPOOLED = 200
# It then has this many pools or more, none of which is wider than this in their logs.
POOLS = 30
POOL_WIDTH = 0.1
# The draws are seeded, so that a p-value is the same every time.
SEED = 0
# Beyond this share of the draws, p-values follow a tail that is fitted to them.
TAIL = 0.01
# The gradient, in degrees of freedom, at which the other terms' variances are close enough.
AIMED_GRADIENT = 1e-2
# A direction this far below a term's longest, as it was before whitening, is round-off.
ROUND_OFF = 1e-9

# From a term, and the terms that its test takes as 0, to the statistic and its p-value.
VarianceTest = Callable[[int, list[int]], tuple[float, float]]


def column_edf(design: FactorisedDesign, lam: float) -> Floats:
    """Each column's share of the effective degrees of freedom: the diagonal of A G, (p,)."""
    mapping = design.map
    edf = np.ones(mapping.width)
    kept = design.spectrum.kept(np.array([lam]))[:, 0]
    edf[mapping.penalised] = mapping.right_row_squares(np.sqrt(kept))
    for columns, rotation in design.penalty.basis.rotations:
        # Column j of A G is the fit to the response that column j of the design would be.
        fits = mapping.root(design.spectrum.singular)[:, columns]
        fits[design.spectrum.free_count :] *= kept[:, None]
        in_theta = design.canonical_coefficients(fits)[columns]
        edf[columns] = np.sum((rotation @ in_theta) * rotation, axis=1)
    return edf


def joint_pvalues(ratios: Floats, counts: Ints, df: Floats | float) -> tuple[Floats, Floats]:
    """The statistics and p-values of Wald's `ratios`: F, or chi-squared if `df` is infinite."""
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
    tested, of_interactions = _hypotheses(covariance, columns, above)
    if not adjusted and _has_empty_cell(covariance, above):
        return WaldTest(np.nan, len(covariance.as_contrasts(tested)), np.nan)
    if most is not None:
        kept = covariance.design.spectrum.kept(np.array([covariance.lam]))[:, 0]
        tested = _informed(covariance.design.map, tested, np.sqrt(kept))[:most]
    taken_as_zero = covariance.as_contrasts(of_interactions) if adjusted else None
    return inference.jointly(covariance.as_contrasts(tested), given=taken_as_zero)


def least_shrunk(covariance: Covariance, contrasts: Floats, most: int) -> Floats:
    """The `most` combinations of some contrasts that the penalty shrinks least."""
    design = covariance.design
    kept = design.spectrum.kept(np.array([covariance.lam]))[:, 0]
    functionals = _informed(design.map, design.penalty.basis.functionals(contrasts), np.sqrt(kept))
    return covariance.as_contrasts(functionals[:most])


def _has_empty_cell(covariance: Covariance, above: Ints) -> bool:
    """Whether a margin's means need a fully coded cell that least squares knows nothing of."""
    mapping = covariance.design.map
    empty_cells = np.intersect1d(above, mapping.penalised[mapping.inert])
    if covariance.lam != 0 or not len(empty_cells):
        return False
    return bool(covariance.null_space.idle[above].nnz)


def _hypotheses(covariance: Covariance, columns: Ints, above: Ints) -> tuple[Floats, Floats]:
    """The combinations that the data inform, of a term and of its interactions.

    Under full coding an interaction holds part of its margins. Then its own combinations are those
    that no idle direction moves, and a margin's are the others that none moves: its means.
    """
    mapping = covariance.design.map
    basis = covariance.design.penalty.basis
    idle = covariance.null_space.idle
    structured = covariance.design.penalty.structured
    inert = np.setdiff1d(mapping.penalised[mapping.inert], np.flatnonzero(structured))
    columns = np.setdiff1d(columns, inert)
    above = np.setdiff1d(above, inert)
    involved = np.append(columns, above)
    if not idle[involved].nnz and not structured[involved].any():
        return _informed_columns(mapping, columns), _informed_columns(mapping, above)

    idle_moves = basis.directions(idle.toarray())[involved]
    idle_moves[np.abs(idle_moves) < UNMOVED] = 0
    # Each combination is a column of weights on the `involved` coefficients.
    within_interactions = _orthogonal_to(idle_moves[len(columns) :])
    of_interactions = np.pad(within_interactions, [(len(columns), 0), (0, 0)])
    if len(columns):
        of_term = _orthogonal_to(np.hstack([idle_moves, of_interactions]))
    else:
        of_term = of_interactions[:, :0]

    def informed(combinations: Floats) -> Floats:
        contrasts = np.zeros((combinations.shape[1], mapping.width))
        contrasts[:, involved] = combinations.T
        return _informed(mapping, basis.functionals(contrasts))

    return informed(of_term), informed(of_interactions)


def _orthogonal_to(directions: Floats) -> Floats:
    """A basis of the combinations that none of these directions moves. Both are columns."""
    if not directions.any():
        return np.eye(len(directions))
    return np.asarray(linalg.null_space(directions.T, INFORMED))


def _informed_columns(mapping: CoefficientMap, columns: Ints) -> Floats:
    """The functionals that the data inform among some columns, where no direction is idle.

    Each free column has one. The penalised ones have at most r, however many they are.
    """
    is_free = np.isin(columns, mapping.free)
    places = np.searchsorted(mapping.penalised, columns[~is_free])
    left, singular, _ = thin_svd(mapping.right[places])
    of_penalised = mapping.functionals_of_scaled(left[:, singular > INFORMED].T, places)
    of_free = np.equal.outer(columns[is_free], np.arange(mapping.width))
    return np.vstack([of_free, of_penalised])


def _informed(mapping: CoefficientMap, functionals: Floats, shares: Floats | float = 1.0) -> Floats:
    """The combinations of these functionals that the data inform, the best informed first.

    The `shares` weigh the columns of V.
    """
    if not len(functionals):
        return functionals
    # They are first made orthonormal, as weights on Q's fit and on the scaled coefficients.
    rotation, lengths, orthonormal = thin_svd(np.hstack(mapping.split(functionals)))
    # A dropped column has no scale, so some combinations may be of nothing.
    is_real = lengths > SINGULAR * lengths[0]
    to_orthonormal = rotation[:, is_real] / lengths[is_real]
    on_free, scaled = np.hsplit(orthonormal[is_real], [len(mapping.free)])
    canonical = np.hstack([on_free, (scaled @ mapping.right) * shares])
    left, singular, _ = thin_svd(canonical)
    combinations = to_orthonormal @ left[:, singular > INFORMED]
    return np.asarray(combinations.T @ functionals)


@dataclass(frozen=True, eq=False)
class Components:
    """A linear model in which each penalised term is a variance component."""

    # The response's canonical scores.
    response: Projection
    # For each term, a root, (k, r), of its part of their variance.
    roots: dict[int, Floats]
    # The most signal that a test allows a term, as `ratio_test` takes it.
    most_signal: float = np.inf

    @classmethod
    def beside(
        cls, response: Projection, root: Floats, groups: Ints, is_free: Mask
    ) -> "Components":
        """The model with some penalised columns left unpenalised, and so projected out.

        `root` has each penalised column's, (q, c, r), as `HasErrors.components` gives it. A group
        that the freed columns span is left out.
        """
        rows = root.reshape(-1, response.rank)
        groups = np.repeat(groups, root.shape[1])
        is_free = np.repeat(is_free, root.shape[1])
        lengths = np.sqrt(row_squares(rows))[:, None]
        _, singular, right = np.linalg.svd(triangle_of(divided(rows, lengths)[is_free]))
        freed_rank = int(np.count_nonzero(singular > ROUND_OFF))
        complement = right[freed_rank:].T if freed_rank else np.eye(response.rank)
        projected = rows[~is_free] @ complement
        is_real = np.sqrt(row_squares(projected))[:, None] > ROUND_OFF * lengths[~is_free]
        projected *= is_real
        response = replace(
            response,
            free_count=response.free_count + freed_rank,
            singular=response.singular[freed_rank:],
            scores=response.scores @ complement,
        )
        roots = roots_of_groups(projected, groups[~is_free])
        return cls(response, {group: roots[group] for group in roots if roots[group].any()})

    def variances(
        self, terms: list[int], start: Floats | None = None, aim: float = AIMED_GRADIENT
    ) -> Floats:
        """The log of each term's variance over the noise's, by REML, in a model of these alone.

        The search begins at any logs in `start`, and ends when the gradient is within the `aim`.
        """
        if not terms:
            return np.empty(0)
        roots = [self.roots[term] for term in terms]
        ratios = typical_ratios(roots) if start is None else np.exp(start)
        best = GroupReml(self.response, roots, ratios).minimised(aim)
        return np.log(best.point.ratios)

    def test(self, term: int, others: list[int], logs: Floats | None = None) -> tuple[float, float]:
        """The statistic and p-value for a term's variance, in a model that has the `others` too.

        The term and the response are whitened by those, whose log variances may be given as `logs`.
        """
        root = self.roots[term]
        response = self.response
        columns = root.T
        scores = response.scores
        if others:
            if logs is None:
                logs = self.variances(others)
            null = GroupReml(response, [self.roots[other] for other in others], np.exp(logs))
            whitened = null.whitened(np.column_stack([columns, scores]))
            columns = whitened[:, :-1]
            scores = whitened[:, -1]
        left, singular, _ = thin_svd(columns)
        is_real = singular > ROUND_OFF * np.linalg.norm(root)
        term_scores = scores @ left[:, is_real]
        ols_rss = response.ols_rss
        # A term that spans all the scores leaves only round-off of them.
        if len(term_scores) < len(scores):
            ols_rss = ols_rss + np.sum((scores - left[:, is_real] @ term_scores) ** 2)
        alone = replace(response, singular=singular[is_real], scores=term_scores, ols_rss=ols_rss)
        return ratio_test(alone, self.most_signal)


def linear_test(data: FactorisedData, term_of: Ints) -> VarianceTest:
    """A linear fit's test of any term's variance, beside the other penalised terms."""
    model = Components(data.spectrum.distinct, roots_of_terms(data, term_of))

    def test(term: int, left_out: list[int]) -> tuple[float, float]:
        others = sorted(model.roots.keys() - {term, *left_out})
        return model.test(term, others)

    return test


def roots_of_terms(data: FactorisedData, term_of: Ints) -> dict[int, Floats]:
    """For each term that the penalty acts on, a root of its part of the scores' variance."""
    mapping = data.design.map
    terms = term_of[mapping.penalised]
    is_acted_on = np.isin(terms, terms[~mapping.inert])
    root = mapping.right * data.design.spectrum.singular
    return roots_of_groups(root[is_acted_on], terms[is_acted_on])


def ratio_test(term: Projection, most_signal: float = np.inf) -> tuple[float, float]:
    """The statistic and p-value for the variance of all the penalised columns of this model.

    The statistic is the restricted likelihood ratio of Crainiceanu and Ruppert (2004), over the
    values of `lam` at which sum(d^2) / lam is at most `most_signal`.
    """
    if not term.rank:
        return np.nan, np.nan
    criterion = partial(reml, term)
    best_lam = reml_lam(term)
    finite_lams = search.scan_grid(term)[1:-1]
    if most_signal < np.inf:
        least_lam = float(term.squares.sum()) / most_signal
        finite_lams = np.unique(finite_lams.clip(least_lam))
        if best_lam < least_lam:
            best_lam = finite_lams[criterion(finite_lams).argmin()]
    statistic = at_lam(criterion, np.inf) - at_lam(criterion, best_lam)
    if statistic <= 0:
        return 0.0, 1.0
    null_draws = _null_ratios(term.null_df, tuple(term.singular), tuple(finite_lams))
    tail_start = np.quantile(null_draws, 1 - TAIL)
    if statistic <= tail_start:
        return statistic, float(np.mean(null_draws >= statistic))
    # The tail has the shape of chi-squared on one degree of freedom.
    return statistic, float(TAIL * special.chdtrc(1, statistic) / special.chdtrc(1, tail_start))


@lru_cache(maxsize=8)  # Several responses share one.
def _null_ratios(null_df: int, singular: tuple[float, ...], scan: tuple[float, ...]) -> Floats:
    """Draws of the statistic under the null, as Crainiceanu and Ruppert (2004) simulate them.

    Without the term, its scores are noise like the rest. Each draw is the best over the `scan`.
    """
    rng = np.random.default_rng(SEED)
    lams = np.array(scan)
    pooled, sizes = _pooled(np.array(singular))
    term = Spectrum(count=null_df, free_count=0, singular=pooled)
    kept = term.kept(lams)
    shrunk = term.shrunk(lams)
    log_det = sizes @ np.log(shrunk)
    is_single = sizes == 1
    ratios = []
    for _ in range(DRAW_BATCHES):
        squares = np.empty((DRAWS // DRAW_BATCHES, len(sizes)))
        squares[:, is_single] = rng.standard_normal((len(squares), is_single.sum())) ** 2
        squares[:, ~is_single] = rng.chisquare(sizes[~is_single], squares[:, ~is_single].shape)
        # This is chi-squared on `ols_df` degrees of freedom, which may be none.
        ols_rss = 2 * rng.standard_gamma((null_df - len(singular)) / 2, (len(squares), 1))
        gain = divided(squares @ kept, ols_rss + squares @ shrunk)
        ratios.append(np.max(term.null_df * np.log1p(gain) + log_det, axis=1))
    return np.concatenate(ratios)


def _pooled(singular: Floats) -> tuple[Floats, Ints]:
    """Falling singular values, of which neighbours are pooled if there are many; and their counts.

    A pool takes one draw. It has a small share of the values, and of any stretch of their logs.
    """
    count = len(singular)
    if count <= MOST_UNPOOLED:
        return singular, np.ones(count, dtype=int)
    logs = np.log(singular)
    by_place = np.arange(count) * POOLS // count
    by_size = np.floor((logs[0] - logs) / POOL_WIDTH)
    _, pool_of, sizes = np.unique(by_place + by_size, return_inverse=True, return_counts=True)
    return np.exp(np.bincount(pool_of, logs) / sizes), sizes
