"""The errors of a fit with random terms: of its effects, predictions and coefficients.

A term that lies within the clusters is part of their noise. Any other adds its modelled variance.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, Mask, divided, row_squares
from ridgestats.core.factorise.elimination import Eliminated
from ridgestats.core.factorise.penalty import NotStoredError
from ridgestats.core.factorise.random import Layout, RandomFit, by_term, inverse_hessian
from ridgestats.core.factorise.spectrum import Spectrum, at_lam
from ridgestats.core.inference.covariance import Covariance, Fitted
from ridgestats.core.inference.sandwich import WorkingModel, WorkingRows
from ridgestats.core.mixed.reml import Point
from ridgestats.core.newton.model import reduce_working_rows, whitener_of
from ridgestats.core.rows.blocks import Block, HeldRows, slice_rows, slices

# A variance with fewer degrees of freedom than this is vague: it cannot be taken as known.
LEAST_DF = 10
# A vague variance is raised by this many of its own errors, at which normal intervals cover in the
# calibration benchmark.
RAISED_BY = 1.5


def with_vague_variances_raised(point: Point, inside: Point, hessian: Floats) -> Point | None:
    """The point with its vague variances raised, or None if it has none.

    `hessian` is REML's. `inside` is a point close by, with no variance of 0.
    """
    count = len(point.ratios) - 1
    is_vague = (point.ratios[:-1] == 0) | (np.diag(inverse_hessian(hessian))[:count] > 1 / LEAST_DF)
    if not is_vague.any():
        return None
    curvatures = np.abs(np.diag(inside.expected_hessian))[:count]
    errors = inside.ratios[:-1] * np.sqrt(divided(2.0, curvatures))
    return point.reweighted(point.ratios + np.append(RAISED_BY * errors * is_vague, 0))


def effect_variances(point: Point, layout: Layout) -> Floats:
    """The variance of each random effect's error, at a scale of 1.

    It allows for the errors of the fixed coefficients, but takes the terms' variances as known.
    """
    joint = point.joint
    count = sum(block.size for block in layout.blocks)
    from_fixed = joint.links @ joint.whitener
    identity = csr_array(sparse.identity(count))
    width = len(joint.random.lower) + len(joint.whitener)
    variances = []
    for effects in slices(count, slice_rows(width)):
        rows = layout.columns(identity[effects])
        variances.append(joint.random.variances(rows) + row_squares(rows.times(from_fixed)))
    return np.concatenate(variances)


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedCovariance(Covariance):
    """The fixed coefficients' covariance, with df that allow for the estimated variances."""

    random: RandomFit
    fitted: Fitted
    # The model's own covariance, from which tests have Satterthwaite's degrees of freedom. It is
    # None if they keep the `common_df`.
    model: Covariance | None

    def _satterthwaite(self, slopes: Sequence[Floats], variances: Floats) -> Floats:
        """Satterthwaite's (1946) degrees of freedom for each of some estimated `variances`.

        They are those of the chi-squared whose log varies as much as that of the estimate.
        `slopes` are as in `RandomFit`, with a row for each variance.
        """
        random = self.random
        spectrum = self.design.spectrum
        squares = self.fitted.scale * np.column_stack([row_squares(slope) for slope in slopes])
        of_ratios, of_shears = np.hsplit(squares, [len(random.ratios)])
        growth = np.hstack([of_ratios, of_shears[:, ::2] - of_shears[:, 1::2]])
        # The slope of each log variance in each parameter, less what the profiled scale gives back.
        log_slopes = divided(growth, variances[:, None]) - random.edf / random.df
        hessian = random.hessian if random.information is None else random.information
        from_ratios = np.sum(log_slopes @ inverse_hessian(hessian) * log_slopes, axis=1)
        penalised_edf = at_lam(spectrum.edf, self.lam) - spectrum.free_count if self.lam else 0
        most_df = max(min(random.df, spectrum.count) - penalised_edf, 1)
        return np.asarray(1 / (1 / most_df + from_ratios))

    def dfs(self, functionals: Floats) -> Floats | float:
        """Satterthwaite's df for each functional, or the `common_df` if there is no `model`."""
        if self.model is None:
            return self.common_df
        slopes = [functionals @ slope for slope in self.random.slopes]
        return self._satterthwaite(slopes, self.model.variances(functionals))

    def coefficient_dfs(self) -> Floats | float:
        """Satterthwaite's df for each coefficient, or the `common_df` if there is no `model`."""
        if self.model is None:
            return self.common_df
        mapping = self.design.map
        basis = self.design.penalty.basis
        slopes = [basis.directions(mapping.unshifted(slope, 0.0)) for slope in self.random.slopes]
        return self._satterthwaite(slopes, self.model.coefficient_variances())

    def joint_df(self, functionals: Floats) -> float:
        """The df of a joint test, by Fai and Cornelius (1996), as lmerTest has it.

        They are those of the F whose mean is that of the mean t^2 of uncorrelated contrasts.
        """
        if self.model is None:
            return self.common_df
        covariance = self.model.matrix(functionals)
        if not np.isfinite(covariance).all():
            return self.common_df
        _, vectors = np.linalg.eigh(covariance)
        dfs = np.asarray(self.dfs(vectors.T @ functionals))
        if len(dfs) < 2 or dfs.min() <= 2:
            return float(dfs.min(initial=self.random.df))
        return float(2 + len(dfs) / np.sum(1 / (dfs - 2)))

    def row_errors(self, block: Block) -> tuple[Floats, Floats | float]:
        """The variance of each row's fitted mean, with its random effects, and its df."""
        if block.random is None:
            return super().row_errors(block)
        spread = self.random.spread
        if spread is None:
            raise NotStoredError(
                "Intervals for rows need the sums of each group, which the file leaves out, since "
                "they would give a row away, as in a group of one row. Save with covariance=True, "
                "or use pickle."
            )
        parts = []
        for part, rows in block.design_slices(self.design.map.shift):
            columns = spread.layout.columns(part.random)
            from_fixed = self.variances(rows - columns.times(spread.links) @ spread.root)
            from_random = self.fitted.scale * spread.eliminated.variances(columns)
            parts.append(from_fixed + from_random)
        variances = np.concatenate(parts)
        if self.fitted.df == np.inf:
            return variances, self.canonical.df
        return variances, self._row_dfs(block.random, spread.layout, variances)

    def _row_dfs(self, random_columns: csr_array, layout: Layout, variances: Floats) -> Floats:
        """Satterthwaite's df for rows with these `variances`, some of which may be of new groups.

        A new group's variance has about as many degrees of freedom as its component spends.
        """
        random = self.random
        df = self.canonical.df
        # Each term's last effect is that of a group which the fit has not seen.
        new_groups = np.cumsum([block.size for block in layout.blocks]) - 1
        # Its error is its SD, which for a kinship is more than the root of the term's variance.
        sizes = divided(random.errors[new_groups], np.sqrt(random.term_ratios))
        loadings = random_columns[:, new_groups].toarray() * sizes @ random.turn
        new_variances = loadings**2 * random.ratios
        component_dfs = np.maximum(random.component_edf, 1)
        uncertainty = new_variances**2 @ (1 / component_dfs) + variances**2 / df
        return divided(variances**2, uncertainty, float(df))


@dataclass(frozen=True, eq=False)
class MixedScores:
    """What the sandwiches need of a fit with random terms: its rows' scores and information."""

    point: Point
    layout: Layout
    # The rows of the data.
    block: Block
    # The row of the `block` that each of the likelihood's came from.
    origin: Ints
    # From the likelihood's fixed columns to the canonical coordinates of the errors.
    rotation: Floats
    # The groups of these are the clusters.
    roles: Sequence[str]
    # The variance of the noise, of which the terms' variances are multiples.
    scale: float

    @cached_property
    def _effect_clusters(self) -> dict[str, Ints]:
        """For each role, the cluster of each random coefficient, or -1 if its term crosses them."""
        return {role: self._clusters_of_effects(self.block.groups[role]) for role in self.roles}

    def _clusters_of_effects(self, row_clusters: Ints) -> Ints:
        """The cluster of each random coefficient, given each row's. A kinship crosses any."""
        assert self.block.random is not None
        blocks = self.layout.blocks
        clusters = []
        for block, columns in zip(blocks, by_term(blocks, self.block.random), strict=True):
            row_levels = columns.indices
            level_clusters = np.full(block.size, -1)
            level_clusters[row_levels] = row_clusters
            is_nested = np.array_equal(level_clusters[row_levels], row_clusters)
            lies_within = is_nested and block.root is None
            clusters.append(level_clusters if lies_within else np.full(block.width, -1))
        return self.layout.in_place(np.concatenate(clusters))

    @cached_property
    def crosses(self) -> Mask:
        """Whether each term crosses the clusters of every role."""
        crosses = np.full(len(self.layout.blocks), True)
        for clusters in self._effect_clusters.values():
            crosses[self.layout.term_of[clusters >= 0]] = False
        return crosses

    @cached_property
    def _crossing_links(self) -> Floats:
        """How the crossing terms' coefficients fall with the fixed ones. The others have 0."""
        is_crossing = self.crosses[self.layout.term_of, None]
        return np.asarray(self.point.joint.links @ self.rotation * is_crossing)

    @property
    def scores(self) -> Floats:
        """Each data row's score, (n, r), for the fixed columns less what crossing terms take."""
        likelihood = self.point.likelihood
        columns = likelihood.change(np.vstack([self.rotation, -self._crossing_links]))
        return self._by_row(likelihood.scores(self.point.mode.eta, columns))

    @property
    def modelled(self) -> Floats:
        """The meat that the crossing terms add."""
        weights = divided(self.scale, self.point.ratios[:-1])[self.layout.term_of]
        return np.asarray(self._crossing_links.T * weights @ self._crossing_links)

    def _by_row(self, values: Floats) -> Floats:
        """Values for the likelihood's rows, summed into the data's rows that they came from."""
        sums = np.zeros((len(self.block), *values.shape[1:]))
        np.add.at(sums, self.origin, values)
        return sums

    def working_model(self, spectrum: Spectrum, lam: float) -> WorkingModel:
        """The model that adjusted sandwiches read.

        It has the rows less their random effects, and then a row for each effect's own penalty.
        """
        likelihood = self.point.likelihood
        mode = self.point.mode
        rank = self.rotation.shape[1]
        weights, columns = likelihood.weighted_columns(
            mode.eta, likelihood.fixed.change(self.rotation)
        )
        nuisances = columns.shape[1] - rank
        random_precision = mode.precision[likelihood.width :]
        eliminated = likelihood.random.products(weights).eliminated(random_precision)
        roots, penalty_roots = self._roots(weights, columns, eliminated)
        whitener = whitener_of(roots.T @ roots + penalty_roots.T @ penalty_roots, nuisances)
        roots = (roots @ whitener)[:, None]

        residuals = self._by_row(likelihood.residuals(mode.eta))
        baseline_scores = residuals[:, None] * np.diag(whitener)[rank:]
        scores = np.hstack([self.scores, baseline_scores])
        if not self.roles:  # The effects take a share of each row's residual too.
            leverages = self._by_row(weights * eliminated.variances(likelihood.random))
            scores /= np.sqrt(1 - leverages / self.block.row_counts)[:, None]
        penalty_rows = WorkingRows(
            scores=0 * penalty_roots,
            roots=(penalty_roots @ whitener)[:, None],
            groups=self._effect_clusters,
            counts=np.ones(len(penalty_roots)),
        )

        def of_part(part: Block) -> tuple[Floats, Floats]:
            return scores[part.span], roots[part.span]

        def reduce(summarise: Callable[[WorkingRows], Any], merge: Any) -> Any:
            summary = reduce_working_rows(HeldRows(self.block), of_part, summarise, merge)
            return merge(summary, summarise(penalty_rows)) if self.roles else summary

        return WorkingModel(reduce, len(scores), spectrum, lam, nuisances, self.modelled)

    def _roots(
        self, weights: Floats, columns: Floats, eliminated: Eliminated
    ) -> tuple[Floats, Floats]:
        """Roots of the information that the random effects leave to these weighted `columns`.

        The first has a row for each of the data's, and the second one for each effect's penalty.
        """
        likelihood = self.point.likelihood
        links = eliminated.solve(likelihood.random.transposed_times(columns * weights[:, None]))
        roots = np.empty((len(self.block), columns.shape[1]))
        roots[self.origin] = columns - likelihood.random.times(links)
        roots *= np.sqrt(self._by_row(weights))[:, None]
        random_precision = self.point.mode.precision[likelihood.width :]
        return roots, links * np.sqrt(random_precision)[:, None]
