"""What each row does to the fit, by exact deletion formulas."""

import numpy as np

from ridgestats.arrays import Floats
from ridgestats.core.factorise.refinement import Solution
from ridgestats.core.factorise.rotated import (
    NEAR_ONE,
    Rotated,
    Rotator,
    left_out_residuals,
    residuals,
)
from ridgestats.core.factorise.routes import Factorisation, Problem
from ridgestats.core.factorise.spectrum import rotation
from ridgestats.core.inference.covariance import residual_variance
from ridgestats.core.rows.blocks import Block, slice_rows
from ridgestats.errors import counted, warn

COLUMNS = ["leverage", "loo_resid", "student_resid", "cooks_d"]
# 1 - h by subtraction is trusted from this many times its round-off, and is mended or withheld
# where it could cost more than this relative precision.
GAP_ROOM, PRECISION = 100, 1e-3
# A sum that is 1 in exact arithmetic may fall this far short.
WHOLE_DF = 1 - 1e-9


def predicted(block: Block, shift: Floats, shifted: Floats) -> Floats:
    """X b + offset, from the coefficients of the shifted columns."""
    padded = np.append(shifted, 0)
    parts = block.slices(slice_rows(len(block.dense_at)))
    fitted = np.concatenate([np.empty(0), *(part.shifted(shift).times(padded) for part in parts)])
    return np.asarray(fitted + shift[-1] + (0 if block.offset is None else block.offset))


def raw_residuals(problem: Problem, block: Block, solution: Solution) -> Floats:
    """y - fitted for the rows of the fit, accurate even when the fit is nearly exact."""
    spectrum, shift = problem.spectrum, problem.factorisation.shift
    if problem.canonical is None:
        signed = np.append(-solution.shifted, 1)
        parts = block.slices(slice_rows(len(block.dense_at)))
        return np.concatenate([part.shifted(shift).times(signed) for part in parts])
    lams = np.array([solution.lam])
    weighted = problem.rotated.collect(lambda rows: residuals(rows, spectrum, lams)[0][:, 0])
    return weighted / np.sqrt(block.row_weights)


def influence(known: Factorisation, lam: float, rows: Rotated) -> Floats:
    """The COLUMNS for these rows, (m, 4).

    With t = e / (1 - h), deleting row i moves the fitted values by H[:, i] t, which gives Cook's
    distance, and the RSS and edf of the refit that studentises the residual.
    """
    spectrum, lams = known.spectrum, np.array([lam])
    free, penalised = rows.basis[:, : spectrum.free_count], rows.basis[:, spectrum.free_count :]
    kept, shrunk = spectrum.kept(lams)[:, 0], spectrum.shrunk(lams)[:, 0]
    gap = residuals(rows, spectrum, lams)[1][:, 0]
    held_out = left_out_residuals(rows, spectrum, lams)[:, 0]
    held_out[rows.unpredictable] = np.nan
    on_free = np.sum(free**2, axis=1)
    leverage, reach = on_free + penalised**2 @ kept, on_free + penalised**2 @ kept**2
    smoothed_resid = penalised @ (kept * shrunk * spectrum.scores)
    rss = spectrum.rss(lams) + 2 * held_out * smoothed_resid
    rss -= held_out**2 * (gap + penalised**2 @ (kept * shrunk))
    with np.errstate(divide="ignore", invalid="ignore"):
        df = spectrum.df_resid(lams) - 1 + penalised**2 @ (kept * shrunk) / gap
        variance = np.where(df >= WHOLE_DF, np.maximum(rss, 0) / df, np.nan)
        student = held_out * np.sqrt(gap / variance)
        cooks = held_out**2 * reach / (spectrum.edf(lams) * residual_variance(known, lam))
    return np.column_stack([leverage, held_out / np.sqrt(rows.block.row_weights), student, cooks])


def influence_of(known: Factorisation, lam: float, block: Block, problem: Problem | None) -> Floats:
    """`influence` for some of the training rows. Only leverages near one need the `problem`."""
    spectrum, turn = known.spectrum, rotation(known.spectrum, known.directions)
    rotate = Rotator(
        lambda part: part.weighted(known.shift).times(turn), spectrum, known.directions.negligible
    )
    parts = [rotate(part) for part in block.slices(slice_rows(turn.shape[1]))]
    blurred = GAP_ROOM * known.directions.null_share if spectrum.spare else -np.inf
    if problem is None:
        return np.concatenate([_without_rows(known, lam, rotate, rows, blurred) for rows in parts])
    near = [rows.gap < min(blurred / PRECISION, NEAR_ONE) for rows in parts]
    basis = np.vstack([rows.basis[some] for rows, some in zip(parts, near, strict=True)])
    if len(basis):
        exact = iter(np.column_stack(problem.rotated.exact(basis)))
        for rows, some in zip(parts, near, strict=True):
            for at in np.flatnonzero(some):
                rows.gap[at], rows.resid[at] = next(exact)
    return np.concatenate([influence(known, lam, rotate.with_gap(r, r.gap)) for r in parts])


def _without_rows(
    known: Factorisation, lam: float, rotate: Rotator, rows: Rotated, blurred: float
) -> Floats:
    """A 1 - h below `blurred` may be 0 or not. Unless the penalty dwarfs it, the row gets NaN."""
    doubtful = rows.gap < blurred
    rows = rotate.with_gap(rows, np.where(doubtful, 0, rows.gap))
    values = influence(known, lam, rows)
    lost = doubtful & (1 - values[:, 0] < blurred / PRECISION)
    if lost.any():
        warn(
            f"Without the other rows, a leverage this near one cannot be told from one, so "
            f"{counted(int(lost.sum()), 'row')} got NaN. Use the fit that holds the rows."
        )
        values[lost, 1:] = np.nan
    return values
