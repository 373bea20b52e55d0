"""Linear ridge along `lam`: every answer is a diagonal operation on the spectrum.

The path is followed by the exact deletion of clusters, for CR3, and by the numbers behind the
figures of bias and variance and of the constraint.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, row_squares
from ridgestats.core.factorise.decompose import MILD_CONDITION
from ridgestats.core.factorise.factorised import (
    NEAR_ONE,
    FactorisedData,
    Rotated,
    left_out_residuals,
    residuals,
)
from ridgestats.core.factorise.solution import Solution, refined
from ridgestats.core.factorise.spectrum import Projection, Stack, at_lam
from ridgestats.core.inference.covariance import Fitted
from ridgestats.core.inference.diagnostics import influence
from ridgestats.core.inference.path import HasErrors
from ridgestats.core.inference.sandwich import RowScores, Scores, canonical_columns
from ridgestats.core.inference.terms import VarianceTest, column_edf, linear_test
from ridgestats.core.rows.blocks import Block, Keyed, gram_rows, merged_lazily, sweep
from ridgestats.core.rows.splits import Splits
from ridgestats.core.rows.sums import compressed
from ridgestats.core.tuning import criteria, search
from ridgestats.core.tuning.criteria import CRITERIA
from ridgestats.core.tuning.leave_out import GroupDeletion, leave_one_out
from ridgestats.core.tuning.path import (
    Feature,
    FoldErrors,
    HasSpectrum,
    ScoreCurve,
    TraceValues,
    trace_grid,
)
from ridgestats.core.tuning.per_term import group_penalties
from ridgestats.core.tuning.refits import fold_errors
from ridgestats.core.tuning.rules import per_lam
from ridgestats.core.tuning.search import Choice, UndefinedRuleError, require_residual, skipped_note
from ridgestats.errors import RidgeError
from ridgestats.notes import Note

# The clusters are shared among passes so that each holds about this many numbers.
MOST_HELD_CELLS = 20_000_000
# The values of `lam` in a trace.
TRACED = 100
# Cross-products may be rotated after they are summed if the map's relative error is below this.
MOST_MAP_ERROR = 1e-11


class RidgePath(HasSpectrum, HasErrors):
    """The exact solver of linear ridge."""

    features = ~(Feature.BOUNDS | Feature.PROBES)

    def solve(self, lam: float) -> Solution:
        """The ridge fit at any `lam` from 0 to infinity."""
        return self.solve_each([self], [lam])[0]

    def solve_each(self, alike: Sequence[Self], lams: Sequence[float]) -> list[Solution]:
        """The fits of paths that share this design, each at its own `lam`, from one product."""
        mapping = self.data.design.map
        stack = Stack.of([path.data.spectrum for path in alike])
        coefficients = mapping.ridge_path(stack, np.array(lams)).T.copy()
        solutions = []
        for path, lam, shifted in zip(alike, lams, coefficients, strict=True):
            start = Solution.of(lam, mapping, shifted, path.data.response.shift)
            solutions.append(refined(path.data, start))
        return solutions

    def solve_reference(self, lam: float, unit: float) -> Solution:
        """The fit that statements come from, which is refined only for small data.

        Refining tall data would cost many passes, for digits that no test needs.
        """
        is_small = self.data.canonical is not None
        data = replace(self.data, refinable=self.data.refinable and is_small)
        return self.on(data).solve(lam)

    def trace(self, choice: Choice) -> TraceValues:
        """The coefficients, edf, GCV, RSS and norm at a range of `lam`."""
        spectrum = self.data.spectrum
        mapping = self.data.design.map
        squares = spectrum.singular**2 if spectrum.rank else np.ones(1)
        # Beyond this range, no direction is more than 1% from its limit.
        lams = trace_grid(choice, squares[-1] / 100, squares[0] * 100, TRACED)
        params = mapping.unshifted(mapping.ridge_path(spectrum, lams), self.data.response.shift)
        stats = {
            "edf": spectrum.edf(lams),
            "gcv": self.score("gcv", lams),
            "rss": spectrum.rss(lams),
            "norm": spectrum.norm(lams),
        }
        return TraceValues(lams, params, stats)

    def scan(self) -> tuple[Floats, search.Refine]:
        """The values of `lam` for a search to try. Each dip is refined by a polynomial's nodes."""
        return search.scan_grid(self.data.spectrum), "nodes"

    def score(self, name: str, lams: Floats) -> Floats:
        """The "edf", the leave-one-out error "loo", or a criterion's score, at each `lam`."""
        if name == "edf":
            return self.data.spectrum.edf(lams)
        if name == "loo":
            errors, _ = leave_one_out(self.data, lams)
            return errors
        return criteria.score(name, self.data.spectrum, self.data.design.stats.log_weight, lams)

    def criterion(self, name: str) -> ScoreCurve:
        """The named criterion's curve along `lam`, or a refusal if the data do not define it."""
        criterion = CRITERIA[name]
        spectrum = self.data.spectrum
        label = criterion.label
        score = partial(self.score, name)
        if criterion.needs_residual:
            require_residual(spectrum, label)
        if at_lam(score, np.inf) == np.inf:
            reason = "it needs at least three more rows than unpenalised columns"
            raise UndefinedRuleError(label, reason, ". Use lam='auto'.")
        # The change from least squares' score locates a minimum better, unless that fit is exact.
        to_minimise = criterion.change if spectrum.ols_rss > 0 else criterion.score
        scan, refine = self.scan()
        return ScoreCurve(
            label=label,
            score_name=label,
            score=score,
            scan=scan,
            refine=refine,
            change=partial(to_minimise, spectrum),
        )

    def reml_scale(self, solution: Solution) -> float:
        """The noise's variance at which REML is least: RSS plus the penalty, over `null_df`."""
        spectrum = self.data.spectrum.distinct
        return at_lam(spectrum.penalised_rss, solution.lam) / spectrum.null_df

    def leave_one_out(self) -> ScoreCurve:
        """The curve of the exact leave-one-out mean squared error along `lam`."""
        cheap = self.data.rotated.is_held
        # The number of rows that have no held-out prediction, which the scoring finds.
        skipped = 0

        def score(lams: Floats) -> Floats:
            nonlocal skipped
            scores, skipped = leave_one_out(self.data, lams)
            return scores

        def notes() -> tuple[Note, ...]:
            return skipped_note(skipped)

        return ScoreCurve(
            label="LOO",
            score_name="Leave-one-out mean squared error",
            score=score,
            scan=search.scan_grid(self.data.spectrum, costly=not cheap),
            refine="nodes" if cheap else "scan",
            cheap=cheap,
            notes=notes,
        )

    def fold_errors(self, splits: Splits) -> FoldErrors:
        """The held-out squared error of each split, as a function of `lam`."""
        return fold_errors(self.data, splits)

    def conversion(self, package: str, has_offset: bool) -> tuple[float, bool]:
        """The factor from `lam` to a package's parameter, and False: the two are in proportion."""
        return per_lam(self.data, package, has_offset), False

    def influence(self, solution: Solution, by_trial: bool) -> Floats:
        """The INFLUENCE_COLUMNS of each row, as an exact refit without it would give them."""
        return self.data.rotated.collect(partial(influence, self.data.spectrum, solution.lam))

    def lam_for_size(self, bound: float) -> float:
        """The least `lam` at which the scaled coefficients' squared norm is at most `bound`."""
        return search.falls_to(self.data.spectrum.norm, np.sqrt(bound))

    def lam_for_edf(self, edf: float) -> float:
        """The `lam` that gives these effective degrees of freedom, the free columns included."""
        spectrum = self.data.spectrum

        def penalised_edf(lams: Floats) -> Floats:
            return np.asarray(spectrum.kept(lams).sum(axis=0))

        return search.falls_to(penalised_edf, edf - spectrum.free_count)

    def group_penalties(self, groups: Ints) -> tuple[Floats, bool]:
        """Each group's `lam` by REML, and whether the search converged."""
        return group_penalties(self.data, groups)

    def variance_test(self, term_of: Ints) -> VarianceTest:
        """The test of a term's variance, given the term of each penalised column."""
        return linear_test(self.data, term_of)

    def fitted(self, solution: Solution) -> Fitted:
        """What a covariance needs to know of a solution, all of which the spectrum gives."""
        spectrum = self.data.spectrum
        lam = solution.lam
        scale = spectrum.residual_variance(lam)
        df = at_lam(spectrum.df_resid, lam)
        return Fitted(self.data.design, lam, scale, df, spectrum)

    def scores(self, solution: Solution, lam: float) -> Scores:
        """The rows' scores from the residuals at `lam`, for the textbook sandwiches."""
        spectrum = self.data.spectrum
        rotated = self.data.rotated
        lams = np.array([lam])

        def row_scores(rows: Rotated) -> RowScores:
            single = rows.one_copy()
            return RowScores(
                basis=single.basis,
                resid=residuals(single, spectrum, lams),
                held_out=partial(left_out_residuals, single, spectrum, lams),
                extreme=(single.one_minus_h > 0) & (single.one_minus_h < NEAR_ONE),
                groups=single.block.groups,
                counts=rows.block.row_counts,
            )

        def reduce(summarise: Callable[[RowScores], Any], merge: Callable[[Any, Any], Any]) -> Any:
            return rotated.reduce(lambda rows: summarise(row_scores(rows)), merge)

        def of_columns(at: Ints) -> tuple[Floats, float]:
            design = self.data.design
            coefficients = design.map.ridge_path(spectrum, lams)
            fits = canonical_columns(design, at) * coefficients[at]
            return fits, column_edf(design, lam)[at].sum()

        df = at_lam(spectrum.df_resid, lam)
        return Scores(
            count=spectrum.count,
            df_resid=df,
            df=df,
            reduce=reduce,
            of_columns=of_columns,
            deletions=partial(_cluster_deletions, self.data, lam),
            gram=partial(_gram_of_scores, self.data, lam),
        )


def _gram_of_scores(data: FactorisedData, lam: float) -> Floats | None:
    """The scores' cross-products, summed in the data's own columns and only then rotated.

    That saves rotating every row. It is None if there is nothing to save, or digits would be lost.
    """
    design = data.design
    if data.rotates_cheaply or design.map.error > MOST_MAP_ERROR:
        return None
    shift = data.shift
    # The shifted [X, y] times this is the residual.
    signed = np.append(-design.map.ridge_path(data.spectrum, np.array([lam])), 1)

    def summarise(block: Block) -> Floats:
        matrix = block.weighted(shift)
        resid = matrix.times(signed) / np.sqrt(block.row_counts)
        return matrix.scaled(resid).gram()

    size = gram_rows(len(shift), len(data.rows.head(1).dense_at))
    to_canonical = data.rotation[:, :-1]
    gram: Floats = to_canonical.T @ sweep(data.rows, summarise, operator.add, size) @ to_canonical
    values = np.linalg.eigvalsh(gram)
    is_accurate = data.spectrum.ols_rss > 0 and values[0] * MILD_CONDITION > values[-1]
    return gram if is_accurate else None


def _cluster_deletions(data: FactorisedData, lam: float) -> Iterator[Floats]:
    """What deleting each cluster takes from the canonical response, some clusters at a time.

    Each item is (G, M + r): the sums over G clusters of [Q, F] times the held-out residuals.
    """
    passes = _pass_count(data)
    for turn in range(passes):
        clusters, rows = _clusters_of_turn(data, turn, passes)
        held_out, _ = GroupDeletion(data, clusters, rows).residuals(lam)
        members = np.flatnonzero(clusters >= 0)
        shape = (clusters.max() + 1, len(rows))
        residuals_by_cluster = csr_array((held_out[members], (clusters[members], members)), shape)
        basis = rows[:, :-1]
        yield residuals_by_cluster @ basis


def _pass_count(data: FactorisedData) -> int:
    """The number of passes among which the clusters must be shared to fit in memory."""
    width = data.spectrum.free_count + data.spectrum.rank + 1
    if data.design.stats.rows * width <= MOST_HELD_CELLS:
        return 1

    def cluster_sizes(block: Block) -> Ints:
        return np.bincount(block.groups["cluster"])

    def merge(left: Ints, right: Ints) -> Ints:
        total = np.zeros(max(len(left), len(right)), dtype=int)
        total[: len(left)] += left
        total[: len(right)] += right
        return total

    sizes = data.rows.reduce(cluster_sizes, merge)
    # A cluster is compressed to at most as many rows as there are columns.
    cells = np.minimum(sizes, width).sum() * width
    return min(math.ceil(cells / MOST_HELD_CELLS), len(sizes))


def _clusters_of_turn(data: FactorisedData, turn: int, passes: int) -> Keyed:
    """The compressed rows of [Q, F, E] by cluster, from one of the `passes`.

    The clusters of this `turn` are numbered from 0, and all other rows make up cluster -1.
    """

    def summarise(rows: Rotated) -> list[Keyed]:
        number_in_turn, turn_of_row = np.divmod(rows.block.groups["cluster"], passes)
        clusters = np.where(turn_of_row == turn, number_in_turn, -1)
        matrix = np.column_stack([rows.basis, rows.resid])
        return [compressed([(clusters, matrix)])]

    return compressed(data.rotated.reduce(summarise, partial(merged_lazily, compressed)))


def bias_and_variance(spectrum: Projection, pilot: float, lams: Floats) -> tuple[Floats, Floats]:
    """The scaled coefficients' total squared bias and total variance at each `lam`.

    These are the two parts of the mean squared error in Hoerl and Kennard (1970), with the fit at
    the `pilot` value of `lam` taken for the truth.
    """
    true_gains = spectrum.gains(np.array([pilot]))
    squared_bias = row_squares((spectrum.shrunk(lams) * true_gains).T)
    variance_per_noise = (spectrum.kept(lams) ** 2 / spectrum.squares).sum(axis=0)
    return squared_bias, spectrum.residual_variance(pilot) * variance_per_noise


def constraint_geometry(data: FactorisedData, fraction: float) -> tuple[Floats, Floats, Floats]:
    """The points and ellipses that picture ridge and the lasso as constraints on two coefficients.

    Returns, in the scaled coefficients: least squares, (2,); the ridge and lasso solutions that
    have `fraction` of its L2 and L1 length, (2, 2); and the contour of RSS through each, (2, 2, 2).
    A contour is the ellipse about least squares that has this shape matrix and radius 1.
    """
    spectrum = data.spectrum
    right = data.design.map.right
    if right.shape != (2, 2) or not spectrum.scores.any():
        raise RidgeError(
            "The constraint picture needs exactly two penalised columns that are not collinear; "
            f"this fit has {len(right)}, of rank {spectrum.rank}. Fit a model such as 'y ~ x1 + "
            "x2'."
        )

    def ridge_at(lam: float) -> Floats:
        return right @ spectrum.gains(np.array([lam]))[:, 0]

    gram = (right * spectrum.singular**2) @ right.T
    ols = ridge_at(0.0)
    ridge = ridge_at(search.falls_to(spectrum.norm, fraction * float(np.linalg.norm(ols))))
    lasso = _best_on_diamond(ols, gram, radius=fraction * np.abs(ols).sum())
    points = np.array([ridge, lasso])
    excess_rss = _inner_products(points - ols, points - ols, gram)
    return ols, points, np.multiply.outer(excess_rss, np.linalg.inv(gram))


def _best_on_diamond(ols: Floats, gram: Floats, radius: float) -> Floats:
    """The point of least RSS among those of the plane whose L1 length is `radius`."""
    corners = radius * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    edges = np.roll(corners, -1, axis=0) - corners
    # Project least squares on each edge, in the metric of RSS, and stop at the edge's ends.
    along = _inner_products(ols - corners, edges, gram) / _inner_products(edges, edges, gram)
    candidates = corners + np.clip(along, 0, 1)[:, None] * edges
    excess_rss = _inner_products(candidates - ols, candidates - ols, gram)
    return np.asarray(candidates[np.argmin(excess_rss)])


def _inner_products(left: Floats, right: Floats, gram: Floats) -> Floats:
    """The product a' `gram` b for each row a of `left` and the same row b of `right`."""
    return np.asarray(np.sum(left @ gram * right, axis=1))
