"""What the residuals show: of each row, by exact deletion formulas, and of them all."""

from collections.abc import Sequence

import numpy as np

from ridgestats.arrays import Floats, divided, row_squares
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.rotated import (
    NEAR_ONE,
    Rotated,
    left_out_residuals,
    one_minus_leverages,
    residuals,
)
from ridgestats.core.factorise.solution import Solution, linear_predictors
from ridgestats.core.factorise.spectrum import Projection
from ridgestats.core.rows.blocks import Block, Rows, added, slice_rows
from ridgestats.errors import counted, warn

INFLUENCE_COLUMNS = ["leverage", "loo_resid", "student_resid", "cooks_d"]
# 1 - h by subtraction is trusted from this many times its round-off, and is mended or withheld
# where it could cost more than this relative precision.
GAP_ROOM, PRECISION = 100, 1e-3
# A sum that is 1 in exact arithmetic may fall this far short.
WHOLE_DF = 1 - 1e-9


def raw_residuals(data: FactorisedData, block: Block, solution: Solution) -> Floats:
    """y - fitted for the rows of a ridge fit, accurate even when the fit is nearly exact."""
    spectrum, shift = data.spectrum, data.shift
    if data.canonical is None:
        signed = np.append(-solution.shifted, 1)
        parts = block.slices(slice_rows(len(block.dense_at)))
        return np.concatenate([part.shifted(shift).times(signed) for part in parts])
    lams = np.array([solution.lam])
    weighted = data.rotated.collect(lambda rows: residuals(rows, spectrum, lams)[:, 0])
    return weighted / np.sqrt(block.row_weights)


def influence(spectrum: Projection, lam: float, rows: Rotated) -> Floats:
    """The INFLUENCE_COLUMNS for these rows, (m, 4).

    With t = e / (1 - h), deleting row i moves the fitted values by H[:, i] t, which gives Cook's
    distance, and the RSS and edf of the refit that studentises the residual.
    """
    rows, lams = rows.one_copy(), np.array([lam])
    free, penalised = rows.basis[:, : spectrum.free_count], rows.basis[:, spectrum.free_count :]
    kept, shrunk = spectrum.kept(lams)[:, 0], spectrum.shrunk(lams)[:, 0]
    one_minus_h = one_minus_leverages(rows, spectrum, lams)[:, 0]
    held_out = left_out_residuals(rows, spectrum, lams)[:, 0]
    held_out[rows.unpredictable] = np.nan
    on_free = np.sum(free**2, axis=1)
    leverage, reach = on_free + penalised**2 @ kept, on_free + penalised**2 @ kept**2
    smoothed_resid = penalised @ (kept * shrunk * spectrum.scores)
    rss = spectrum.rss(lams) + 2 * held_out * smoothed_resid
    rss -= held_out**2 * (one_minus_h + penalised**2 @ (kept * shrunk))
    with np.errstate(divide="ignore", invalid="ignore"):
        df = spectrum.df_resid(lams) - 1 + penalised**2 @ (kept * shrunk) / one_minus_h
        variance = np.where(df >= WHOLE_DF, np.maximum(rss, 0) / df, np.nan)
        student = held_out * np.sqrt(one_minus_h / variance)
        cooks = held_out**2 * reach / (spectrum.edf(lams) * spectrum.residual_variance(lam))
    return np.column_stack([leverage, held_out / np.sqrt(rows.block.row_weights), student, cooks])


def influence_of(data: FactorisedData, lam: float, block: Block) -> Floats:
    """`influence` for some of the training rows. Only leverages near one need the other rows."""
    rotate = data.rotator
    parts = [rotate(part) for part in block.slices(slice_rows(len(data.shift)))]
    round_off = GAP_ROOM * data.design.map.null_share if data.spectrum.ols_df else -np.inf
    if data.held_rows is None:
        return np.concatenate([_without_rows(data, lam, rows, round_off) for rows in parts])
    near = [rows.one_minus_h < min(round_off / PRECISION, NEAR_ONE) for rows in parts]
    basis = np.vstack([rows.basis[some] for rows, some in zip(parts, near, strict=True)])
    if len(basis):
        exact = zip(*data.rotated.exact(basis), strict=True)
        for rows, some in zip(parts, near, strict=True):
            for at in np.flatnonzero(some):
                rows.one_minus_h[at], rows.resid[at] = next(exact)
    parts = [rotate.settled(r.block, r.basis, r.resid, r.one_minus_h) for r in parts]
    return np.concatenate([influence(data.spectrum, lam, rows) for rows in parts])


def _without_rows(data: FactorisedData, lam: float, rows: Rotated, round_off: float) -> Floats:
    """A 1 - h below `round_off` may be 0 or not. Unless the penalty dwarfs it, the row gets NaN."""
    doubtful = rows.one_minus_h < round_off
    rounded = np.where(doubtful, 0, rows.one_minus_h)
    rows = data.rotator.settled(rows.block, rows.basis, rows.resid, rounded)
    values = influence(data.spectrum, lam, rows)
    lost = doubtful & (1 - values[:, 0] < round_off / PRECISION)
    if lost.any():
        warn(
            "Without the other rows, a leverage this near one cannot be told from one, so "
            f"{counted(int(lost.sum()), 'row')} got NaN. Use the fit that holds the rows."
        )
        values[lost, 1:] = np.nan
    return values


def mean_antilog(rows: Rows, solution: Solution, per_unit: float) -> float:
    """Duan's smearing factor: the weighted mean of exp(`per_unit` * residual)."""

    def summarise(block: Block) -> tuple[Floats, ...]:
        with np.errstate(over="ignore"):
            antilogs = np.exp(per_unit * (block.y - solution.linear_predictor(block)))
        return block.row_weights @ antilogs, block.row_weights.sum()

    total, weight = rows.reduce(summarise, added)
    return float(total / weight)


def durbin_watson(rows: Rows, solutions: Sequence[Solution]) -> Floats:
    """Of each one's weighted residuals. A row's copies are neighbours, and differ by nothing."""

    def summarise(block: Block) -> Floats:
        """The first and last residuals, and the sums of squares of the steps and of all."""
        resid = block.y.reshape(len(block), -1) - linear_predictors(solutions, block)
        resid *= np.sqrt(block.one_copy().row_weights)[:, None]
        steps = row_squares(np.diff(resid.T))
        return np.array([*resid[[0, -1]], steps, block.row_counts @ resid**2])

    def merge(left: Floats, right: Floats) -> Floats:
        steps = left[2] + (right[0] - left[1]) ** 2 + right[2]
        return np.array([left[0], right[1], steps, left[3] + right[3]])

    _, _, steps, squares = rows.reduce(summarise, merge)
    return divided(steps, squares, np.nan)
