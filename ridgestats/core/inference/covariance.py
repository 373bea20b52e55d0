"""Covariances of the coefficients, kept in canonical coordinates so that none is p by p.

The notation is that of `factorise/spectrum.py`. A *contrast* is a row of weights on the
coefficients. Its *functional* is the same row as weights on the shifted theta, which is what the
core fits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, Mask, row_squares
from ridgestats.core.factorise.coefficient_map import CANCELLING, NullSpace, RightVectors
from ridgestats.core.factorise.factorised import FactorisedDesign
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.factorise.spectrum import Projection, at_lam
from ridgestats.core.inference.statements import JointNull, hotelling
from ridgestats.core.rows.blocks import Block, slice_rows, slices

# The relative error of a row of numerical slopes.
ROUGH_ROWS = 1e-8
# A variance further below 0 than this share of its terms is not round-off.
NEGATIVE = 1e-9
# A known scale is one that this many degrees of freedom have estimated.
KNOWN_SCALE_DF = 10**8


class DfModel(Protocol):
    """A model of how noisy a sandwich is, which gives its tests their degrees of freedom.

    Each column of `weights` is a contrast of the canonical response.
    """

    def dfs(self, weights: Floats) -> Floats:
        """Satterthwaite's df for each column; NaN if the residuals cannot show its variance."""

    def joint_df(self, weights: Floats) -> float:
        """The df of the Wishart matrix that varies as much as the columns' estimated covariance."""


@dataclass(frozen=True, eq=False)
class CanonicalCovariance:
    """The covariance of the fit along Q, and of g, the scaled coefficients along V."""

    # The covariance in the directions that the data inform: (M + r) square, or its diagonal.
    informed: Floats
    # The variance of a scaled coefficient in a direction that the data do not inform.
    uninformed: float
    # Tests use t with these degrees of freedom. If it `is_adjusted`, they are only typical.
    df: float
    # Whether it is averaged over `lam`. It then holds at the limits of `lam` too, where the others
    # leave some coefficients without a variance.
    averaged: bool = False
    # Rows whose outer products add to `informed`. Kept apart, they cannot drown the rest.
    added_root: Floats | None = None
    # The variance of a new observation of weight 1, if that is averaged over `lam` too.
    noise: float | None = None
    # Each contrast takes the least df that these give it.
    df_models: Sequence[DfModel] = ()
    # In their place, each coefficient's df. A contrast takes the least of those that it involves.
    coefficient_dfs: Floats | None = None

    @property
    def is_adjusted(self) -> bool:
        """Whether each contrast has degrees of freedom of its own."""
        return bool(self.df_models) or self.coefficient_dfs is not None


@dataclass(frozen=True, eq=False)
class Fitted:
    """What a covariance needs to know of a fit, whatever its model."""

    # The design under the fit's final weights.
    design: FactorisedDesign
    lam: float
    # The variance of the noise.
    scale: float
    # The degrees of freedom of the `scale`, which are infinite if it is known.
    df: float
    # The response, if the model is linear in it.
    response: Projection | None = None
    # The coefficients of the shifted columns, unless the fit is the ridge fit of the `response`.
    shifted: Floats | None = None
    # The slope of the log-likelihood in each coefficient, if there is no `response`.
    gradient: Floats | None = None

    @classmethod
    def near(cls, design: FactorisedDesign, solution: Solution, df: float) -> "Fitted":
        """The linear model that a likelihood's solution is near, on its working `design`."""
        scale = solution.statistics.scale
        gradient = solution.statistics.gradient
        return cls(design, solution.lam, scale, df, shifted=solution.shifted, gradient=gradient)

    @property
    def bread(self) -> Floats:
        """How the fit along Q, and g, respond to the canonical response, (M + r,)."""
        return self.design.spectrum.bread(self.lam)

    @property
    def information_of_intercept(self) -> float:
        """The sum of the working weights."""
        constant = np.linalg.pinv(self.design.map.free_basis)[:, 0]
        return float(constant @ constant)

    @property
    def gains(self) -> Floats:
        """The fit's scaled coefficients along V, (r,)."""
        if self.shifted is None:
            assert self.response is not None
            return self.response.gains(np.array([self.lam]))[:, 0]
        mapping = self.design.map
        scaled = mapping.scaled(self.shifted)
        return np.ravel(mapping.along_right(scaled[None]))

    @property
    def working_response(self) -> Projection:
        """The response of the linear model that the fit is near.

        A known scale is given to that model as `KNOWN_SCALE_DF` residuals of just that variance.
        """
        if self.response is not None:
            return self.response.distinct
        mapping = self.design.map  # A file without this has no gradient either, and says so.
        assert self.gradient is not None
        spectrum = self.design.spectrum
        _, slopes = mapping.split(mapping.shifted(self.gradient[None]))
        resid = mapping.along_right(slopes)[0] / spectrum.singular
        scores = spectrum.singular * self.gains + resid
        if self.df == np.inf:
            count = KNOWN_SCALE_DF + spectrum.free_count + spectrum.rank
            ols_rss = KNOWN_SCALE_DF * self.scale
        else:
            count = round(self.df + at_lam(spectrum.edf, self.lam))
            ols_rss = max(self.scale * self.df - resid @ resid, 0)
        return Projection(
            count=count,
            free_count=spectrum.free_count,
            singular=spectrum.singular,
            free_scores=np.empty(0),
            scores=scores,
            ols_rss=ols_rss,
        )


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of a fit's coefficients, which gives the error and df of any contrast."""

    design: FactorisedDesign
    lam: float
    canonical: CanonicalCovariance
    # The idle directions of a full coding. They have no variance: no estimate moves along them.
    idle: csr_array | None = None
    # A further variance of each element of theta, (p,), which is independent of the rest.
    added: Floats | None = None

    @cached_property
    def null_space(self) -> NullSpace:
        """The directions that the data do not inform, less the idle ones."""
        if self.idle is None or not self.idle.shape[1]:
            return self.design.null_space
        basis = self.design.penalty.basis
        idle = self.idle
        if basis.rotations:
            idle = csr_array(basis.functionals(idle.T.toarray()).T)
        return NullSpace(self.design.spectrum, self.design.map, idle)

    def for_rough_rows(self) -> "Covariance":
        """The same covariance, for rows of numerical slopes.

        Their own error must not look like a direction that the data do not inform.
        """
        mapping = replace(self.design.map, error=max(self.design.map.error, ROUGH_ROWS))
        return replace(self, design=replace(self.design, held_map=mapping))

    def functionals(self, contrasts: Floats) -> Floats:
        """Rows of weights on the coefficients, as weights on the shifted theta."""
        return self.design.functionals(contrasts)

    def as_contrasts(self, functionals: Floats) -> Floats:
        """Weights on the coefficients, from those on the unshifted theta."""
        return self.design.penalty.basis.directions(functionals.T).T

    def errors(self, contrasts: Floats) -> tuple[Floats, Floats | float]:
        """The standard error of each contrast, and its df. One without df has no error."""
        dfs = self._contrast_dfs(contrasts)
        errors = np.sqrt(self.contrast_variances(contrasts))
        return np.where(np.isnan(dfs), np.nan, errors), dfs

    def coefficient_errors(self) -> tuple[Floats, Floats | float]:
        """The standard error of each coefficient, and its degrees of freedom."""
        errors = np.sqrt(self.coefficient_variances())
        if not self.canonical.is_adjusted:
            return errors, self.coefficient_dfs()
        # Contrasts have each class's coefficients in turn.
        by_class = errors.T
        flat_errors, flat_dfs = self.with_own_dfs(np.ravel(by_class), np.asarray)
        return flat_errors.reshape(by_class.shape).T, flat_dfs.reshape(by_class.shape).T

    def with_own_dfs(
        self, errors: Floats, contrasts_of: Callable[[Floats], Floats]
    ) -> tuple[Floats, Floats]:
        """The `errors`, with NaN for any that has no degrees of freedom, and the df of each.

        `contrasts_of` takes the rows of the identity that pick out some errors to their contrasts.
        """
        dfs = np.full(len(errors), np.nan)
        defined = np.flatnonzero(~np.isnan(errors))
        for batch in slices(len(defined), slice_rows(len(errors))):
            picks = np.equal.outer(defined[batch], np.arange(len(errors))).astype(float)
            dfs[defined[batch]] = self._contrast_dfs(contrasts_of(picks))
        return np.where(np.isnan(dfs), np.nan, errors), dfs

    def row_errors(self, block: Block) -> tuple[Floats, Floats | float]:
        """The variance of each row's fitted mean, and its degrees of freedom."""
        parts = block.design_slices(self.design.map.shift)
        variances = [self.variances(rows) for _, rows in parts]
        return np.concatenate(variances), self.canonical.df

    def joint(self, contrasts: Floats) -> Floats:
        """The contrasts' covariance, (k, k), with NaN for any that has no degrees of freedom."""
        matrix = self.matrix(self.functionals(contrasts))
        if self.canonical.is_adjusted:
            lacks_df = np.isnan(self._contrast_dfs(contrasts))
            matrix[lacks_df] = np.nan
            matrix[:, lacks_df] = np.nan
        return matrix

    def joint_null(self, contrasts: Floats) -> JointNull:
        """The null distribution of a test of all the contrasts: Hotelling's, if it is adjusted."""
        functionals = self.functionals(contrasts)
        model_df = self.joint_df(functionals)
        if not self.canonical.is_adjusted or not len(contrasts):
            return JointNull(model_df)
        if self.canonical.coefficient_dfs is None:
            weights = self.response_weights(functionals)
            wishart_df = np.min([model.joint_df(weights) for model in self.canonical.df_models])
        else:
            wishart_df = np.min(self._contrast_dfs(contrasts))
        df, factor = hotelling(float(wishart_df), len(contrasts))
        return JointNull(float(np.minimum(df, model_df)), factor)

    @property
    def common_df(self) -> float:
        """The degrees of freedom that every test has, before any of its own."""
        return np.inf if self.canonical.is_adjusted else self.canonical.df

    def dfs(self, functionals: Floats) -> Floats | float:
        """The degrees of freedom that the model gives each row's test, or one number for all."""
        return self.common_df

    def coefficient_dfs(self) -> Floats | float:
        """The degrees of freedom that the model gives each coefficient, or one number for all."""
        return self.common_df

    def joint_df(self, functionals: Floats) -> float:
        """The degrees of freedom that the model gives a test of all these rows."""
        return self.common_df

    def _contrast_dfs(self, contrasts: Floats) -> Floats | float:
        """Each contrast's df: the least of the model's, and of any that a sandwich gives it."""
        coefficient_dfs = self.canonical.coefficient_dfs
        if coefficient_dfs is not None:
            involved = np.where(contrasts != 0, np.ravel(coefficient_dfs.T), np.inf)
            return np.asarray(involved.min(axis=1))
        functionals = self.functionals(contrasts)
        dfs = self.dfs(functionals)
        for model in self.canonical.df_models:
            dfs = np.minimum(dfs, model.dfs(self.response_weights(functionals)))
        return dfs

    def response_weights(self, functionals: Floats) -> Floats:
        """Each estimate's weights on the response's canonical coordinates, (M + r, k)."""
        rows = canonical_weights(self.design, functionals)
        return np.asarray((rows * self.design.spectrum.bread(self.lam)).T)

    def variances(self, functionals: Floats) -> Floats:
        """The variance of each row of `functionals` @ b, for rows in shifted coordinates."""
        on_free, scaled = self.design.map.split(functionals)
        on_gains = self.design.map.along_right(scaled)
        uninformed = self.null_space.squares(scaled, on_gains)
        variances = self._canonical_variances(np.hstack([on_free, on_gains]), uninformed)
        if self.added is not None:
            variances += functionals**2 @ self.added
        if self._is_at(0):
            variances[self.needs_constant_column(functionals)] = np.nan
        return variances

    def contrast_variances(self, contrasts: Floats) -> Floats:
        """The variance of each contrast; NaN if it involves only coefficients fixed at 0."""
        functionals = self.design.functionals(contrasts)
        is_estimated = np.delete(functionals, self.fixed_at_zero(), axis=1).any(axis=1)
        return np.where(is_estimated, self.variances(functionals), np.nan)

    def coefficient_variances(self) -> Floats:
        """The diagonal of the covariance, (p,); NaN where a coefficient is not estimated."""
        mapping = self.design.map
        variances = np.empty(mapping.width)
        variances[mapping.free] = self.variances(mapping.units(mapping.free))
        scaled = self._without_right_vectors()
        if scaled is None:
            right = mapping.whitening.times(mapping.right)
            uninformed = self.null_space.column_squares
            scaled = self._canonical_variances(right, uninformed, first=len(mapping.free))
        variances[mapping.penalised] = mapping.unscaled_variances(scaled)
        variances[self.fixed_at_zero()] = np.nan
        # Under a rotation, a coefficient is a combination of several elements of theta.
        for columns, _ in self.design.penalty.basis.rotations:
            picks = np.equal.outer(columns, np.arange(mapping.width)).astype(float)
            variances[columns] = self.contrast_variances(picks)
        return variances

    def _without_right_vectors(self) -> Floats | None:
        """The scaled coefficients' variances by one sum of squares, where V is not yet formed.

        It gives None where that would not do, and V is needed.
        """
        mapping = self.design.map
        canonical = self.canonical
        is_diagonal = canonical.informed.ndim == 1 and canonical.added_root is None
        if not isinstance(mapping.held_right, RightVectors) or not is_diagonal:
            return None
        if len(mapping.whitening.mixed):
            return None
        of_gains = canonical.informed[len(mapping.free) :]
        prior = canonical.uninformed
        if self._is_at(0) or np.isnan(prior + of_gains.sum()):
            null_space = self.null_space
            if (
                not null_space.plainly_moves_all
                and not null_space.column_squares[~mapping.inert].all()
            ):
                return None
            return np.full(len(mapping.penalised), np.nan)
        if not prior:
            return mapping.right_row_squares(np.sqrt(of_gains))
        # The prior's variance, less what the data take from it, and less its idle part.
        variances = prior - mapping.right_row_squares(np.sqrt(np.abs(prior - of_gains)))
        variances -= prior * row_squares(self.null_space.idle_basis)
        is_accurate = np.all(of_gains <= prior) and np.all(variances > CANCELLING * prior)
        return variances if is_accurate else None

    def _canonical_variances(self, rows: Floats, uninformed: Floats, first: int = 0) -> Floats:
        """The variance of each row of weights on the canonical coordinates from `first` on.

        `uninformed` is the squared length of each row's part in the null space.
        """
        canonical = self.canonical
        if canonical.informed.ndim == 1:
            variances = np.einsum("ij,ij,j->i", rows, rows, canonical.informed[first:])
        else:
            variances = variances_under(canonical.informed[first:, first:], rows)
        if canonical.added_root is not None:
            variances += row_squares(rows @ canonical.added_root[:, first:].T)
        if self._is_at(0):
            return np.where(uninformed > 0, np.nan, variances)
        return np.asarray(variances + canonical.uninformed * uninformed)

    def matrix(self, functionals: Floats) -> Floats:
        """The covariance of `functionals` @ b, (k, k)."""
        mapping = self.design.map
        canonical = self.canonical
        on_free, scaled = mapping.split(functionals)
        rows = np.hstack([on_free, scaled @ mapping.right])
        matrix: Floats
        if canonical.informed.ndim == 1:
            matrix = (rows * canonical.informed) @ rows.T
        else:
            matrix = rows @ canonical.informed @ rows.T
        if canonical.added_root is not None:
            along = rows @ canonical.added_root.T
            matrix += along @ along.T
        if self.added is not None:
            matrix += (functionals * self.added) @ functionals.T
        null_parts = self.null_space.parts(scaled)
        is_uninformed = null_parts.any(axis=1)
        if self._is_at(0):
            matrix[is_uninformed] = np.nan
            matrix[:, is_uninformed] = np.nan
        elif canonical.uninformed and is_uninformed.any():
            matrix += canonical.uninformed * (null_parts @ null_parts.T)
        return (matrix + matrix.T) / 2

    def needs_constant_column(self, functionals: Floats) -> Mask:
        """Whether each row depends on a column that has no scale, such as an empty cell's."""
        mapping = self.design.map
        columns = mapping.penalised[lacks_scale(self.design)]
        round_off = ROUGH_ROWS * np.abs(mapping.shift[columns])
        return np.asarray(np.any(np.abs(functionals[:, columns]) > round_off, axis=1))

    def fixed_at_zero(self) -> Ints:
        """The coefficients that are 0 whatever the response is."""
        mapping = self.design.map
        if self._is_at(np.inf):
            return mapping.penalised
        return mapping.penalised[mapping.inert]

    def _is_at(self, limit: float) -> bool:
        """Whether it is the covariance at this limit of `lam`, and no average over `lam`."""
        return self.lam == limit and not self.canonical.averaged


def lacks_scale(design: FactorisedDesign) -> Mask:
    """Which penalised columns, (q,), have no scale, though no infinite penalty drops them."""
    mapping = design.map
    return ~mapping.live & (design.penalty.factors[mapping.penalised] < np.inf)


def canonical_weights(design: FactorisedDesign, functionals: Floats) -> Floats:
    """Each functional as weights on the fit along Q and on g, (k, M + r)."""
    on_free, scaled = design.map.split(functionals)
    return np.hstack([on_free, design.map.along_right(scaled)])


def variances_under(covariance: Floats, rows: Floats) -> Floats:
    """The variance of each row's combination; NaN where a robust covariance makes it negative."""
    variances = np.einsum("ij,ij->i", rows @ covariance, rows)
    sizes = np.einsum("ij,ij,j->i", rows, rows, np.abs(np.diag(covariance)))
    return np.where(variances < -NEGATIVE * sizes, np.nan, np.maximum(variances, 0))
