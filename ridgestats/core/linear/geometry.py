"""The constraint picture of a two-predictor fit, in its scaled coefficients."""

from dataclasses import dataclass

import numpy as np

from ridgestats.arrays import Floats
from ridgestats.core.factorise.routes import Factorisation
from ridgestats.core.tuning import search
from ridgestats.errors import RidgeError


@dataclass(frozen=True, eq=False)
class Geometry:
    """RSS exceeds its least value by (b - ols)' gram (b - ols). Points are (2,)."""

    gram: Floats
    ols: Floats
    ridge: Floats
    lasso: Floats


def constraint_geometry(known: Factorisation, fraction: float) -> Geometry:
    """The solutions whose L2 and L1 lengths are `fraction` of least squares'."""
    spectrum, right = known.spectrum, known.directions.right
    if right.shape != (2, 2) or not spectrum.scores.any():
        raise RidgeError(
            "The constraint picture needs exactly two penalised columns that are not collinear; "
            f"this fit has {len(right)}, of rank {spectrum.rank}. Fit a model such as 'y ~ x1 + "
            "x2'."
        )
    gram = (right * spectrum.singular**2) @ right.T
    ols = right @ spectrum.gains(np.zeros(1))[:, 0]
    radius = fraction * float(np.linalg.norm(ols))
    lam = search.crossing(lambda lams: -spectrum.norm(lams), -radius, 0, np.inf)
    corners = fraction * np.abs(ols).sum() * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    edges = np.roll(corners, -1, axis=0) - corners
    along = np.sum((ols - corners) @ gram * edges, axis=1) / np.sum(edges @ gram * edges, axis=1)
    nearest = corners + np.clip(along, 0, 1)[:, None] * edges
    lasso = nearest[np.argmin(np.sum((nearest - ols) @ gram * (nearest - ols), axis=1))]
    return Geometry(gram, ols, right @ spectrum.gains(np.array([lam]))[:, 0], lasso)
