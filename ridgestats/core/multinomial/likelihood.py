"""The multinomial likelihood, and the covariance of its classes' coefficients.

The penalty is least when each coefficient sums to 0 over the K classes. So theta holds K - 1
orthonormal contrasts of the classes for each canonical column, and eta is (n, K).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, special

from ridgestats.arrays import Floats, Ints, Mask, tall_product, tall_rows, thin_svd
from ridgestats.core.factorise.coefficient_map import CoefficientMap
from ridgestats.core.factorise.factorised import FactorisedDesign
from ridgestats.core.factorise.spectrum import Spectrum
from ridgestats.core.factorise.svd import triangle_of
from ridgestats.core.inference.covariance import (
    CanonicalCovariance,
    Covariance,
    canonical_weights,
    variances_under,
)
from ridgestats.core.newton.solver import Fit, Likelihood
from ridgestats.core.rows.blocks import slice_rows, slices
from ridgestats.errors import RidgeError, counted

# Weights that are alike in every class cancel in a contrast, to round-off of at most this share.
CANCELLED = 1e-14


def class_contrasts(classes: int) -> Floats:
    """Helmert's orthonormal contrasts of K classes, (K, K - 1)."""
    return np.asarray(linalg.helmert(classes).T)


@dataclass(frozen=True, eq=False)
class Multinomial(Likelihood):
    """The likelihood of the multinomial logit, for rows in memory."""

    # The rows' canonical coordinates, without their weights, (n, M + r).
    rows: Floats
    # The number of each row's class.
    y: Ints

    @cached_property
    def contrasts(self) -> Floats:
        """The contrasts of the classes that theta is in, (K, K - 1)."""
        return class_contrasts(self.offset.shape[1])

    @cached_property
    def _observed(self) -> tuple[Ints, Ints]:
        """The index of each row's own class in an (n, K) array."""
        return np.arange(len(self.y)), self.y

    @property
    def scan_depth(self) -> float:
        """How much lower than usual the best `lam` may lie.

        One class is often separated while the others overlap, and those need little penalty.
        """
        return 0.01

    def by_class(self, theta: Floats) -> Floats:
        """Each class's canonical coefficients, (M + r, K)."""
        return theta.reshape(self.rows.shape[1], -1) @ self.contrasts.T

    def change(self, step: Floats) -> Floats:
        """The change in each row's eta for each class, (n, K), that a step in theta makes."""
        return np.asfortranarray(tall_product(self.rows, self.by_class(step)))

    def deviance(self, eta: Floats) -> float:
        """Minus twice the weighted sum of the log probability of each row's own class."""
        return -2 * float(self.weights @ special.log_softmax(eta, axis=1)[self._observed])

    def residuals(self, eta: Floats) -> Floats:
        """Each row's weighted residuals, in the contrasts of the classes, (n, K - 1)."""
        residuals = -special.softmax(eta, axis=1)
        # The own class's is the sum of the others' chances, which does not cancel as 1 - p would.
        residuals[self._observed] = 0
        residuals[self._observed] = -residuals.sum(axis=1)
        return np.asarray((residuals @ self.contrasts) * self.weights[:, None])

    def score(self, eta: Floats) -> Floats:
        """Minus half the deviance's gradient in theta, with each column's contrasts in turn."""
        return np.ravel(self.rows.T @ self.residuals(eta))

    def gram(self, eta: Floats) -> Floats:
        """The information in theta: half the deviance's Hessian."""
        width = self.rows.shape[1]
        classes = eta.shape[1]
        size = classes * width
        weighted_chances = special.softmax(eta, axis=1) * np.sqrt(self.weights)[:, None]
        # The block of two classes k and l is minus the sum of w p_k p_l x x'.
        products = np.zeros((size, size))
        for at in self._slices(size):
            by_class = (weighted_chances[at].T[:, None] * self.rows[at].T).reshape(size, -1)
            products += by_class @ by_class.T
        blocks = -products.reshape(classes, width, classes, width)
        # A class's own block is minus the sum of its blocks with the others, which does not cancel.
        diagonal = np.arange(classes)
        blocks[diagonal, :, diagonal] = 0
        blocks[diagonal, :, diagonal] = -blocks.sum(axis=2)
        gram = np.einsum("kalb,kc,ld->acbd", blocks, self.contrasts, self.contrasts, optimize=True)
        return np.asarray(gram.reshape(len(self.precision), -1))

    def _centred_contrasts(self, chances: Floats) -> Floats:
        """Each class's contrasts, less their mean under each row's `chances`, (m, K, K - 1)."""
        return self.contrasts - (chances @ self.contrasts)[:, None]

    def _class_roots(self, eta: Floats, at: slice) -> Floats:
        """For each row, B with B'B = its weight times the variance of its class, (m, K, K - 1)."""
        chances = special.softmax(eta[at], axis=1)
        roots = np.sqrt(chances * self.weights[at, None])
        return np.asarray(roots[:, :, None] * self._centred_contrasts(chances))

    def symmetric_roots(self, eta: Floats, at: slice) -> Floats:
        """The root of each row's weight times the variance of its class, (m, K - 1, K - 1)."""
        _, singular, right = thin_svd(self._class_roots(eta, at))
        return np.asarray((right.swapaxes(1, 2) * singular[:, None]) @ right)

    def root(self, eta: Floats, columns: Mask) -> Floats:
        """A triangle R with R'R = the information of these elements of theta, by QR in slices."""
        classes = eta.shape[1]
        # A canonical column is used in all its contrasts, or in none.
        is_used = columns.reshape(self.rows.shape[1], -1)[:, 0]
        root: Floats = np.empty((0, columns.sum()))
        for at in self._slices(len(columns) * classes):
            rows = self.rows[at][:, is_used]
            row_roots = np.einsum("ia,ikc->ikac", rows, self._class_roots(eta, at))
            root = triangle_of(np.vstack([root, row_roots.reshape(len(rows) * classes, -1)]))
        return root

    def _predictor_roots(self, whitener: Floats, at: slice) -> Floats:
        """For each row, a root of the covariance of its K - 1 linear predictors, (m, K - 1, ...).

        The `whitener` is a root of the covariance of theta, with a row for each canonical column.
        """
        rows = self.rows[at]
        return (rows @ whitener).reshape(len(rows), self.contrasts.shape[1], -1)

    def bias_score(self, eta: Floats, whitener: Floats) -> Floats:
        """Firth's (1993) addition to the score: half the slope of the information's log det."""
        by_column = whitener.reshape(self.rows.shape[1], -1)
        chances = special.softmax(eta, axis=1)
        slopes = np.empty(eta.shape)
        for at in self._slices(by_column.shape[1]):
            # The variance of each class's linear predictor, less the row's mean one.
            roots = self._centred_contrasts(chances[at]) @ self._predictor_roots(by_column, at)
            variances = np.sum(roots**2, axis=2)
            mean = np.sum(chances[at] * variances, axis=1, keepdims=True)
            slopes[at] = chances[at] * (variances - mean) * self.weights[at, None] / 2
        return np.ravel(self.rows.T @ slopes @ self.contrasts)

    def adverse_change(self, change: Floats) -> Floats:
        """How far a change in eta makes the foremost other class gain on each row's own."""
        others = change.copy(order="K")
        others[self._observed] = -np.inf
        return np.asarray(others.max(axis=1) - change[self._observed])

    def start(self) -> Floats:
        """The least-squares fit of the free columns to the log of each class's share."""
        log_shares = np.log(np.bincount(self.y, self.weights)) @ self.contrasts
        start = np.outer(self.weights @ self.rows, log_shares).ravel()
        return np.asarray(start * (self.precision == 0))

    def take(self, rows: Ints) -> "Multinomial":
        """The likelihood of only these rows."""
        return replace(
            self,
            weights=self.weights[rows],
            counts=self.counts[rows],
            offset=tall_rows(self.offset, rows),
            rows=tall_rows(self.rows, rows),
            y=self.y[rows],
        )

    def rotated(self, rotation: Floats, precision: Floats) -> "Multinomial":
        """The likelihood in u, where theta = `rotation` @ u, with this `precision` on u."""
        # The rotation treats every contrast alike, so the first one's part of it will do.
        copies = self.contrasts.shape[1]
        rows = tall_product(self.rows, rotation[::copies, ::copies])
        return replace(self, rows=rows, precision=precision)

    def check_training(self, train: Ints) -> None:
        """Refuse a fold whose training rows lack a class."""
        lacking = np.setdiff1d(self.y, self.y[train])
        if len(lacking):
            rows = counted(int(np.count_nonzero(self.y == lacking[0])), "row")
            raise RidgeError(
                f"One class has only {rows}, and a fold's training rows lack it. Use lam='loo', or "
                "pool the rare classes and use lam=rs.CV(stratify=True)."
            )

    def leave_one_out(self, fit: Fit["Multinomial"]) -> float:
        """The mean deviance after one Newton step towards each row's deletion.

        This is the approximate leave-one-out of Rad and Maleki (2020), with a matrix for h.
        """
        identity = np.eye(self.contrasts.shape[1])
        whitener = fit.whitener.reshape(self.rows.shape[1], -1)
        eta = fit.eta.copy(order="K")
        residuals = self.residuals(fit.eta)[:, :, None]
        for at in self._slices(whitener.shape[1]):
            predictor_roots = self._predictor_roots(whitener, at)
            # Only one copy of a row is left out.
            covariances = predictor_roots @ predictor_roots.swapaxes(1, 2)
            covariances /= self.counts[at, None, None]
            class_roots = self._class_roots(fit.eta, at)
            one_minus_h = identity - covariances @ (class_roots.swapaxes(1, 2) @ class_roots)
            # Round-off must not make a leverage of one exact.
            one_minus_h += self.null_share * identity
            shifts = np.linalg.solve(one_minus_h, covariances @ residuals[at])
            eta[at] -= shifts[:, :, 0] @ self.contrasts.T
        return self.deviance(eta) / float(self.counts.sum())

    def _slices(self, width: int) -> list[slice]:
        """Slices of the rows that bound the size of arrays with `width` numbers for each."""
        return slices(len(self.y), slice_rows(width))


def stacked_design(design: FactorisedDesign, copies: int) -> FactorisedDesign:
    """A design whose coefficients are this one's fit along Q and its g, each several times.

    With a copy for each contrast of the classes, a multinomial's errors are those of one response.
    """
    singular = np.repeat(design.spectrum.singular, copies)
    free = design.spectrum.free_count * copies
    rank = len(singular)
    identity = CoefficientMap(
        free=np.arange(free),
        penalised=np.arange(free, free + rank),
        shift=np.zeros(free + rank),
        inverse_scale=np.ones(rank),
        free_basis=np.eye(free),
        coupling=np.zeros((free, rank)),
        held_right=np.eye(rank),
        error=design.map.error,
    )
    spectrum = Spectrum(design.spectrum.count, free, singular)
    return replace(design, spectrum=spectrum, held_map=identity)


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassCovariance(Covariance):
    """The covariance of every class's coefficients.

    Weights on the coefficients have each class's in turn. Functionals are (k, K - 1, p).
    """

    # The covariance of the `stacked_design`'s coefficients.
    of_stacked: Covariance
    # The same as an array, (M + r, K - 1, M + r, K - 1).
    between: Floats
    # The contrasts of the classes, (K, K - 1).
    contrasts: Floats

    def of(self, weights: Floats) -> Covariance:
        """The covariance of the sum of the classes' coefficients under these `weights`, (K,)."""
        contrast = weights @ self.contrasts
        informed = np.einsum("acbd,c,d->ab", self.between, contrast, contrast, optimize=True)
        return self._of_one_contrast(informed, float(contrast @ contrast))

    def errors_of(self, weights: Floats) -> tuple[Floats, Floats | float]:
        """For each column, the error and df of the sum of its coefficients under the `weights`."""
        errors = np.sqrt(self.of(weights).coefficient_variances())
        if not self.canonical.is_adjusted:
            return errors, self.common_df
        return self.with_own_dfs(errors, lambda picks: np.kron(weights, picks))

    def of_rows(self, rows: Floats, weights: Floats) -> Floats:
        """The variances, (m, k), of each row's predictors under its k sets of `weights`."""
        canonical = canonical_weights(self.design, rows)
        contrasts = weights @ self.contrasts
        # Each row's covariance of its K - 1 linear predictors.
        covariances = np.einsum("icbd,ib->icd", np.tensordot(canonical, self.between, 1), canonical)
        uninformed = self._uninformed.variances(rows)
        covariances += uninformed[:, None, None] * np.eye(covariances.shape[1])
        variances = np.sum((contrasts @ covariances) * contrasts, axis=2)
        return np.where(variances < 0, np.nan, variances)

    def coefficient_variances(self) -> Floats:
        """The variance of each class's coefficient of each column, (p, K)."""
        classes = np.eye(len(self.contrasts))
        return np.column_stack([self.of(weights).coefficient_variances() for weights in classes])

    def functionals(self, contrasts: Floats) -> Floats:
        """Rows of weights on all classes' coefficients, as weights on each contrast's theta."""
        by_class = contrasts.reshape(len(contrasts), len(self.contrasts), self.design.map.width)
        rows = self.contrasts.T @ by_class
        sizes = np.abs(self.contrasts.T) @ np.abs(by_class)
        rows[np.abs(rows) <= CANCELLED * sizes] = 0
        return self.design.functionals(rows.reshape(-1, rows.shape[2])).reshape(rows.shape)

    def as_contrasts(self, functionals: Floats) -> Floats:
        """Weights on the coefficients, for each of these on theta in each contrast of classes."""
        return np.kron(self.contrasts.T, super().as_contrasts(functionals))

    def contrast_variances(self, contrasts: Floats) -> Floats:
        """The variance of each contrast; NaN if it involves only coefficients fixed at 0."""
        functionals = self.functionals(contrasts)
        is_estimated = np.delete(functionals, self.fixed_at_zero(), axis=2).any(axis=(1, 2))
        return np.where(is_estimated, self.variances(functionals), np.nan)

    def variances(self, functionals: Floats) -> Floats:
        """The variance of each functional, (k,), with the part that the data do not inform."""
        rows = self._on_stacked(functionals)
        uninformed = sum(self._uninformed.variances(part) for part in _by_contrast(functionals))
        return np.asarray(variances_under(self._stacked_matrix, rows) + uninformed)

    def matrix(self, functionals: Floats) -> Floats:
        """The covariance of k functionals, (k, k), with the part that the data do not inform."""
        rows = self._on_stacked(functionals)
        uninformed = sum(self._uninformed.matrix(part) for part in _by_contrast(functionals))
        return np.asarray(rows @ self._stacked_matrix @ rows.T + uninformed)

    def response_weights(self, functionals: Floats) -> Floats:
        """Each estimate's weights on the canonical coordinates of the stacked design's response."""
        return self.of_stacked.response_weights(self._on_stacked(functionals))

    def needs_constant_column(self, functionals: Floats) -> Mask:
        """Whether each functional depends, in any contrast, on a column that has no scale."""
        needs = [self._uninformed.needs_constant_column(part) for part in _by_contrast(functionals)]
        return np.asarray(np.any(needs, axis=0))

    def _on_stacked(self, functionals: Floats) -> Floats:
        """The functionals as weights on the stacked design's coefficients."""
        parts = [canonical_weights(self.design, part) for part in _by_contrast(functionals)]
        rows = np.stack(parts, axis=2)
        return rows.reshape(len(rows), rows.shape[1] * rows.shape[2])

    @property
    def _stacked_matrix(self) -> Floats:
        """The covariance of the stacked design's coefficients, as a square matrix."""
        size = self.between.shape[0] * self.between.shape[1]
        return self.between.reshape(size, size)

    @cached_property
    def _uninformed(self) -> Covariance:
        """The covariance of one contrast of the classes in the directions that the data miss.

        In those directions the contrasts are independent, and alike.
        """
        return self._of_one_contrast(np.zeros(len(self.between)), 1.0)

    def _of_one_contrast(self, informed: Floats, squared_length: float) -> Covariance:
        """The covariance of one contrast of the classes, from its canonical one and its length."""
        uninformed = self.canonical.uninformed * squared_length
        canonical = CanonicalCovariance(informed, uninformed, self.canonical.df)
        return Covariance(self.design, self.lam, canonical, self.idle)


def _by_contrast(functionals: Floats) -> Floats:
    """The functionals' part in each contrast of the classes, (K - 1, k, p)."""
    return functionals.swapaxes(0, 1)
