"""Between a GLM's canonical coordinates and the columns of its design."""

from dataclasses import replace

import numpy as np

from ridgestats.arrays import Floats
from ridgestats.core.factorise.penalty import Penalty
from ridgestats.core.factorise.refinement import Solution
from ridgestats.core.factorise.routes import Factorisation, Problem, factorise
from ridgestats.core.glm.irls import GlmFit
from ridgestats.core.rows.blocks import Block, HeldRows

# A working weight can underflow to 0, but the row must still count towards n.
LEAST_WEIGHT = 1e-200


def prior_problem(block: Block, penalty: Penalty) -> Problem:
    """The design alone, under the prior weights: it sets the scales and the coordinates."""
    problem = factorise(HeldRows(_design_only(block, block.weights)), penalty)
    return replace(problem, rows=HeldRows(block))


def coefficients_of(prior: Factorisation, theta: Floats) -> Floats:
    """The coefficients of the shifted columns, (p, L), from canonical ones, (M + r, L)."""
    free, directions = prior.spectrum.free_count, prior.directions
    scaled = directions.right @ (theta[free:] / prior.spectrum.singular[:, None])
    return directions.coefficients(theta[:free], scaled)


def working_fit(prior: Factorisation, block: Block, fit: GlmFit) -> tuple[Factorisation, Solution]:
    """The design under the final working weights and the prior scales, which gives A and edf."""
    weights = np.maximum(fit.glm.working_weights(fit.eta), LEAST_WEIGHT)
    rows, scale = HeldRows(_design_only(block, weights)), prior.directions.inverse_scale
    working = factorise(rows, prior.penalty, scale=scale).factorisation
    shifted = coefficients_of(prior, fit.theta[:, None])[:, 0]
    params = prior.unshifted(shifted)
    shifted[0] += (working.shift - prior.shift)[:-1] @ shifted
    return replace(working, stats=prior.stats), Solution(fit.lam, params, shifted)


def _design_only(block: Block, weights: Floats | None) -> Block:
    return replace(block, y=np.zeros(len(block)), offset=None, weights=weights)
