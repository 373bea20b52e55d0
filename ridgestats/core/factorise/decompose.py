"""Three ways to the decomposition of spectrum.py: from rows, cross-products or a kernel.

`from_root` is the most accurate. `from_gram`, for tall data, and `from_kernel`, for wide data, are
quicker but square the condition number, so they give None where that would cost too many digits.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import linalg

from ridgestats.arrays import EPS, Floats, Ints, as_slice, divided, row_squares, tall_product
from ridgestats.core.factorise.coefficient_map import CoefficientMap, RightVectors, ScaledColumns
from ridgestats.core.factorise.penalty import Whitening
from ridgestats.core.factorise.spectrum import Projection, Spectrum, Stack
from ridgestats.core.factorise.svd import TRUSTED_CONDITION, Svd, kernel_svd, revealing_svd
from ridgestats.core.rows.blocks import Block, Matrix, slices
from ridgestats.core.rows.sums import Slabs

# Up to this many cells, the most accurate method is also quick.
SMALL = 200_000
# Cross-products of this condition number give singular vectors that are orthogonal to 12 digits.
MILD_CONDITION = 1e4
# An error names the columns of a dependency that have this share of its largest multiplier.
NAMED_LINK = 1e-8
# A projection changes about this many cells at a time, which keeps its temporaries small.
PROJECTED_CELLS = 50_000


@dataclass(frozen=True, eq=False)
class ColumnRoles:
    """What a decomposition must know of the columns of X, beside their values."""

    # The positions of the free columns, (M,).
    free: Ints
    # The positions of the penalised columns, (q,).
    penalised: Ints
    # What has been taken from each column, (p,).
    shift: Floats
    # What each penalised column is to be multiplied by, (q,).
    inverse_scale: Floats
    # A bound on the rank of X.
    rank: int
    # n, the number of observations.
    count: int
    # What follows the scaling, to make each factor's columns uncorrelated.
    whitening: Whitening = field(default_factory=Whitening)

    @property
    def penalised_rank(self) -> int:
        """A bound on r, the rank of the penalised columns once the free ones are projected out."""
        return min(self.rank, self.count) - len(self.free)

    def map(
        self, free_basis: Floats, coupling: Floats, right: Floats, error: float
    ) -> CoefficientMap:
        """The coefficient map of these columns, given what their decomposition found."""
        return CoefficientMap(
            free=self.free,
            penalised=self.penalised,
            shift=self.shift,
            inverse_scale=self.inverse_scale,
            free_basis=free_basis,
            coupling=coupling,
            held_right=right,
            error=error,
            whitening=self.whitening,
        )


@dataclass(frozen=True, eq=False)
class Decomposition:
    """The factorisation of a design and its responses."""

    spectrum: Spectrum
    map: CoefficientMap
    # One for each response.
    projections: list[Projection]
    # [Q, F] of the rows that were decomposed, or None if only cross-products were.
    canonical: Floats | None = None
    # E, least squares' residuals of those rows, with a column for each response.
    resid: Floats | None = None


@dataclass(frozen=True, eq=False)
class _FreePart:
    """The free columns, made orthonormal."""

    # Q, (n, M).
    basis: Floats
    # The matrix that takes the free columns to Q, (M, M).
    to_basis: Floats
    # The length of each free column's round-off, (M,).
    noise: Floats
    # The relative error of Q.
    error: float

    def noise_after(self, coupling: Floats, noise: Floats) -> Floats:
        """The round-off in some columns, given their own `noise`, once Q is projected out.

        What is left of a column also carries the noise of the free ones that were taken from it.
        """
        return np.maximum(noise, self.noise @ np.abs(self.to_basis @ coupling))


class DependentColumnsError(Exception):
    """Free columns, at these positions of X, are linearly dependent."""

    def __init__(self, columns: Ints) -> None:
        super().__init__(columns)
        self.columns = columns


def from_root(root: Floats, roles: ColumnRoles, noise: Floats) -> Decomposition:
    """Decompose any matrix with the cross-products of [X, Y]. `root` is overwritten.

    `noise`, (p + k,), is the length below which a change in each column is round-off.
    """
    free = _free_part(root[:, roles.free], roles, noise)
    penalised = root[:, as_slice(roles.penalised)]
    coupling, squares = _project_out(free.basis, penalised)
    column_noise = free.noise_after(coupling, noise[roles.penalised])
    # A column of which the free ones leave only round-off is dropped.
    scale = roles.inverse_scale * (squares > column_noise**2)
    penalised *= scale
    whitened = roles.whitening.times(penalised.T).T
    scaled_noise = roles.whitening.spread(column_noise * scale)
    rank = min(roles.penalised_rank, len(root) - len(roles.free))
    svd = best_svd(whitened, scaled_noise, rank)
    targets = root[:, len(roles.shift) :]
    return _with_targets(targets, roles=roles, noise=noise, free=free, coupling=coupling, svd=svd)


def best_svd(matrix: Floats, noise: Floats, rank: int) -> Svd:
    """The SVD of `revealing_svd`, but by way of cross-products if that is quicker and accurate."""
    is_wide = len(matrix) <= matrix.shape[1]
    if is_wide and matrix.size > SMALL:
        wide = Matrix.of(matrix)
        svd = kernel_svd(wide, wide.kernel(), noise, rank)
        if svd is not None:
            return replace(svd, right=tall_product(matrix.T, svd.right))
    if not is_wide and matrix.size > SMALL and rank == matrix.shape[1]:
        values, vectors = np.linalg.eigh(matrix.T @ matrix)
        if values[0] > max(values[-1] / MILD_CONDITION, noise @ noise):
            singular = np.sqrt(values[::-1])
            right = vectors[:, ::-1].copy()
            error = 10 * EPS * float(values[-1] / values[0])
            return Svd(tall_product(matrix, right / singular), singular, right, error)
    return revealing_svd(matrix, noise, rank)


def from_gram(gram: Floats, roles: ColumnRoles, squares: Floats) -> Decomposition | None:
    """Decompose the cross-products of [X, Y], or return None if fewer than nine digits are left.

    Only the rows of X are read. The round-off in entry (i, j) is about eps * sqrt(squares[i] *
    squares[j]). The caller checks `ols_rss`, if it needs it, with `keeps_ols_rss`.
    """
    free = roles.free
    penalised = roles.penalised
    targets = np.arange(len(roles.shift), len(squares))
    free_basis, free_condition = _free_basis_of_gram(gram[np.ix_(free, free)], squares[free])
    if free_basis is None:
        return None
    coupling = free_basis.T @ gram[free][:, penalised]
    free_scores = free_basis.T @ gram[free][:, targets]

    # The eigenvectors of the scaled columns' cross-products, once Q is projected out, are V.
    live = np.flatnonzero(roles.inverse_scale * (squares[penalised] > 0))
    columns = penalised[live]
    along_q = coupling[:, live]
    scale = roles.inverse_scale[live]
    whitening = roles.whitening.of_columns(live)
    scaled_gram = (gram[np.ix_(columns, columns)] - along_q.T @ along_q) * np.outer(scale, scale)
    rank = min(roles.penalised_rank, len(live))
    values, vectors = _leading_eigenpairs(scaled_gram, whitening, rank)
    stretched = whitening.times(vectors)
    before_cancelling = (squares[columns] + squares[free] @ (free_basis @ along_q) ** 2) * scale**2
    condition = _condition_of_gram(values, stretched, before_cancelling.max(initial=0))
    if condition >= TRUSTED_CONDITION:
        return None

    singular = np.sqrt(values)
    right = np.zeros((len(penalised), rank))
    right[live] = vectors
    target_products = gram[columns][:, targets] - along_q.T @ free_scores
    scores = (stretched * scale[:, None] / singular).T @ target_products
    ols_rss = squares[targets] - row_squares(free_scores.T) - row_squares(scores.T)
    spectrum = Spectrum(roles.count, len(free), singular)
    projections = spectrum.with_responses(free_scores, scores, ols_rss)
    error = 10 * EPS * max(free_condition, condition)
    return Decomposition(spectrum, roles.map(free_basis, coupling, right, error), projections)


def _free_basis_of_gram(gram: Floats, squares: Floats) -> tuple[Floats | None, float]:
    """The matrix that takes the free columns to Q, and the condition number of their `gram`.

    The matrix is None if that number is too large for it to be trusted.
    """
    to_unit_length = divided(1.0, np.sqrt(squares))
    values, vectors = np.linalg.eigh(gram * np.outer(to_unit_length, to_unit_length))
    condition = max(values.max(initial=1), 1) / max(values.min(initial=1), EPS)
    if condition > TRUSTED_CONDITION:
        return None, condition
    return to_unit_length[:, None] * vectors / np.sqrt(values), condition


def _leading_eigenpairs(gram: Floats, whitening: Whitening, rank: int) -> tuple[Floats, Floats]:
    """The `rank` largest eigenvalues of the whitened `gram`, largest first, and their vectors."""
    values, vectors = np.linalg.eigh(whitening.times(whitening.times(gram).T))
    return values[::-1][:rank], vectors[:, ::-1][:, :rank]


def _condition_of_gram(values: Floats, stretched: Floats, largest_entry: float) -> float:
    """The most that round-off in the cross-products is magnified in any of their eigenvalues.

    `stretched` is the whitening times the eigenvectors. `largest_entry` is the size of the
    cross-products before Q was projected out, which sets the size of their round-off.
    """
    largest = max(values.max(initial=0), largest_entry)
    # The round-off in a direction is stretched with it.
    sizes = np.maximum(largest, largest_entry * row_squares(stretched.T))
    condition: float = divided(sizes, values.clip(0), np.inf).max(initial=0)
    return condition


def keeps_ols_rss(decomposition: Decomposition, squares: Floats) -> bool:
    """Whether RSS survives the cancellation that cross-products bring to a nearly exact fit."""
    if not decomposition.projections:
        return True
    stack = Stack.of(decomposition.projections)
    x_squares, y_squares = np.split(squares, [decomposition.map.width])
    zero_lams = np.zeros(len(y_squares))
    squared_coefficients = decomposition.map.ridge_path(stack, zero_lams) ** 2
    before_cancelling = y_squares + x_squares @ squared_coefficients
    return bool(np.all(stack.ols_rss * TRUSTED_CONDITION > before_cancelling))


def from_kernel(
    block: Block, roles: ColumnRoles, shift: Floats, noise: Floats
) -> Decomposition | None:
    """Decompose wide rows by their n-by-n kernel, or return None if under nine digits are left.

    The result is that of `from_root` on the weighted rows, but X is read a slab at a time and V is
    not formed.
    """
    free = _free_part(_weighted_columns(block, roles.free, shift), roles, noise)
    slabs = Slabs(block, roles.penalised, shift)
    column_noise = noise[roles.penalised]
    coupling = np.empty((len(roles.free), len(roles.penalised)))
    scale = roles.inverse_scale.copy()
    kernel: Floats = np.zeros((len(block), len(block)))
    for at, slab in slabs:
        squares = slab.column_squares()
        along_q = slab.transposed_times(free.basis)
        remaining = squares - row_squares(along_q)
        # Subtraction cannot tell whether the free columns span these, or only nearly do.
        doubtful = np.flatnonzero(remaining * TRUSTED_CONDITION < squares)
        if len(doubtful):
            columns = _weighted_columns(block, roles.penalised[at[doubtful]], shift)
            _, remaining[doubtful] = _project_out(free.basis, columns)
        coupling[:, at] = along_q.T
        column_noise[at] = free.noise_after(along_q.T, column_noise[at])
        scale[at] *= remaining > column_noise[at] ** 2
        kernel += slab.scale_columns(scale[at]).kernel()

    whitening = roles.whitening
    matrix = ScaledColumns(slabs, scale, free.basis, whitening)
    kernel = matrix.projected(matrix.projected(kernel).T)
    if len(whitening.mixed):
        kernel += _change_by_whitening(matrix)
    cancelled = float(np.sum(whitening.times((coupling * scale).T) ** 2))
    scaled_noise = whitening.spread(column_noise * scale)
    svd = kernel_svd(matrix, kernel, scaled_noise, roles.penalised_rank, cancelled)
    if svd is None:
        return None
    targets = block.weighted_targets(shift)
    result = _with_targets(targets, roles=roles, noise=noise, free=free, coupling=coupling, svd=svd)
    # A kernel's SVD has only the weights that give V.
    mapping = replace(result.map, held_right=RightVectors(matrix, svd.right))
    return replace(result, map=mapping)


def _weighted_columns(block: Block, at: Ints, shift: Floats) -> Floats:
    """The columns of sqrt(w) (X - shift) at these positions, as a new dense array."""
    return block.of_columns(at).weighted(shift[at]).toarray()


def _change_by_whitening(matrix: ScaledColumns) -> Floats:
    """The kernel of the whitened columns less that of the merely scaled ones, (n, n)."""
    mixed = matrix.whitening.mixed
    after = matrix.columns_at(mixed)
    before = matrix.whitening.of_columns(mixed).times(after.T, power=-1).T
    return np.asarray(after @ after.T - before @ before.T)


def _free_part(columns: Floats, roles: ColumnRoles, noise: Floats) -> _FreePart:
    """Make the free `columns` orthonormal, or raise `DependentColumnsError`.

    This is the pivoted QR of Businger and Golub (1965). The columns are measured in units of their
    own round-off, so a pivot of 1 or less is null whatever their scales.
    """
    free = roles.free
    if not len(free):
        return _FreePart(columns, np.empty((0, 0)), noise[free], EPS)
    per_noise = divided(1.0, noise[free])
    basis, triangle, order = linalg.qr(columns * per_noise, mode="economic", pivoting=True)
    rank = int(np.count_nonzero(np.abs(np.diag(triangle)) > 1))
    if rank < len(free):
        raise DependentColumnsError(np.sort(free[_dependent_places(triangle, order, rank)]))
    to_basis = np.empty((rank, rank))
    to_basis[order] = linalg.solve_triangular(triangle, np.eye(rank))
    error = float(1 / abs(triangle[-1, -1]))
    return _FreePart(basis, per_noise[:, None] * to_basis, noise[free], error)


def _dependent_places(triangle: Floats, order: Ints, rank: int) -> Ints:
    """The columns that take part in any linear dependency, from their pivoted QR."""
    # Each column beyond the rank is a combination of the earlier ones, with these multipliers.
    multipliers = np.abs(np.linalg.solve(triangle[:rank, :rank], triangle[:rank, rank:]))
    is_involved = np.any(multipliers > NAMED_LINK * multipliers.max(axis=0, initial=0), axis=1)
    return np.append(order[:rank][is_involved], order[rank:])


def _project_out(basis: Floats, columns: Floats) -> tuple[Floats, Floats]:
    """Remove the orthonormal `basis` from `columns` in place.

    Returns the coordinates that were removed, and the squared length that each column has left.
    """
    removed = np.zeros((basis.shape[1], columns.shape[1]))
    # One round leaves a trace of the basis in a column that lay mostly along it, two do not, and
    # columns that the shift has centred need none.
    for rounds_done in range(3):
        along = basis.T @ columns
        squares = row_squares(columns.T)
        if rounds_done == 2 or np.all(row_squares(along.T) <= (8 * EPS) ** 2 * squares):
            break
        removed += along
        batch_width = max(PROJECTED_CELLS // len(columns), basis.shape[1], 1)
        for batch in slices(columns.shape[1], batch_width):
            columns[:, batch] -= np.dot(along[:, batch].T, basis.T).T
    return removed, squares


def _with_targets(
    targets: Floats, roles: ColumnRoles, noise: Floats, free: _FreePart, coupling: Floats, svd: Svd
) -> Decomposition:
    """Finish a decomposition of the columns with the coordinates of the responses, `targets`."""
    resids = np.array(targets, order="F")
    left = np.array(svd.left)
    free_scores, _ = _project_out(free.basis, resids)
    # Round-off leaves a trace of Q in the weak singular vectors.
    _project_out(free.basis, left)
    scores, _ = _project_out(left, resids)
    spectrum = Spectrum(roles.count, len(roles.free), svd.singular)

    # An exact fit has no residuals, and no scores either if the free columns alone give it.
    round_off = noise[len(roles.shift) :] ** 2
    is_exact = row_squares(resids.T) <= round_off
    if not spectrum.ols_df:
        is_exact[:] = True
    resids[:, is_exact] = 0
    scores[:, is_exact & (row_squares(scores.T) <= round_off)] = 0

    projections = spectrum.with_responses(free_scores, scores, np.sum(resids**2, axis=0))
    mapping = roles.map(free.to_basis, coupling, svd.right, max(svd.error, free.error))
    canonical = np.hstack([free.basis, left])
    return Decomposition(spectrum, mapping, projections, canonical, resids)
