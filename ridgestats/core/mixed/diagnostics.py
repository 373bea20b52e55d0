"""What each row does to a fit with random terms, while their variances are held.

A row's leverage counts its own groups' effects, so its residual is its distance from what the
groups' other rows predict.
"""

from dataclasses import replace

import numpy as np

from ridgestats.arrays import Floats, Ints, divided, row_squares
from ridgestats.core.glm.model import deletion_residuals
from ridgestats.core.mixed.reml import Point
from ridgestats.core.rows.blocks import Block


def influence(
    point: Point, block: Block, origin: Ints, edf: float, scale: float, by_trial: bool
) -> Floats:
    """The INFLUENCE_COLUMNS of the block's rows, from one Newton step towards each one's deletion.

    In a linear model that step is exact. `origin` has the row that each of the likelihood's came
    from. Rows of trials are left out whole if `by_trial`, and otherwise one copy of a row is.
    """
    likelihood = point.likelihood
    joint = point.joint
    whitened_fixed = likelihood.whitened(joint)
    variances = np.empty(len(block))
    variances[origin] = joint.random.variances(likelihood.random) + row_squares(whitened_fixed)
    eta = np.empty(len(block))
    eta[origin] = point.mode.eta

    single = (replace(block, counts=None) if by_trial else block).one_copy()
    family = likelihood.fixed.family.of_proportions or likelihood.fixed.family
    information = family.information(eta)
    weights = single.row_weights * information
    leverage = weights * variances
    held_out = divided(family.score(single.y, eta), information * (1 - leverage), np.nan)
    held_out_resid, student_resid = deletion_residuals(
        single, family, eta, weights, leverage, held_out, scale
    )
    if likelihood.is_linear:
        # The row leaves the scale too.
        df = point.null_df
        student_resid *= np.sqrt(divided(df - 1, np.maximum(df - student_resid**2, 0), np.nan))
    cooks = weights * held_out**2 * leverage / (edf * scale)
    return np.column_stack([leverage, held_out_resid, student_resid, cooks])


def displacements(point: Point, origin: Ints) -> Floats:
    """How far, in deviance, one Newton step without each row would move a Cox fit's theta."""
    likelihood = point.likelihood
    columns = likelihood.change(np.eye(len(point.mode.theta)))
    # A row that stands for several loses only one copy.
    scores = likelihood.scores(point.mode.eta, columns) / likelihood.fixed.counts[:, None]
    return np.asarray(np.sum(scores * point.joint.solve(scores.T).T, axis=1)[np.argsort(origin)])
