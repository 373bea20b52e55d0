"""What the teaching figures show of a linear fit, in its scaled coefficients."""

import numpy as np

from ridgestats.arrays import Floats, row_squares
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.spectrum import Projection
from ridgestats.core.tuning import search
from ridgestats.errors import RidgeError


def bias_and_variance(spectrum: Projection, pilot: float, lams: Floats) -> tuple[Floats, Floats]:
    """Squared bias and variance, if the fit at `pilot` is the truth."""
    bias = row_squares((spectrum.shrunk(lams) * spectrum.gains(np.array([pilot]))).T)
    variance = (spectrum.kept(lams) ** 2 / spectrum.squares).sum(axis=0)
    return bias, spectrum.residual_variance(pilot) * variance


def constraint_geometry(data: FactorisedData, fraction: float) -> tuple[Floats, Floats, Floats]:
    """Least squares; the two solutions with `fraction` of its L2 and L1 length; their contours.

    Each contour of RSS is the ellipse about least squares that has this (2, 2) shape and radius 1.
    """
    spectrum, right = data.spectrum, data.design.map.right
    if right.shape != (2, 2) or not spectrum.scores.any():
        raise RidgeError(
            "The constraint picture needs exactly two penalised columns that are not collinear; "
            f"this fit has {len(right)}, of rank {spectrum.rank}. Fit a model such as 'y ~ x1 + "
            "x2'."
        )
    gram = (right * spectrum.singular**2) @ right.T
    ols = right @ spectrum.gains(np.zeros(1))[:, 0]
    lam = search.falls_to(spectrum.norm, fraction * float(np.linalg.norm(ols)))
    corners = fraction * np.abs(ols).sum() * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    edges = np.roll(corners, -1, axis=0) - corners
    along = np.sum((ols - corners) @ gram * edges, axis=1) / np.sum(edges @ gram * edges, axis=1)
    nearest = corners + np.clip(along, 0, 1)[:, None] * edges
    lasso = nearest[np.argmin(np.sum((nearest - ols) @ gram * (nearest - ols), axis=1))]
    points = np.array([right @ spectrum.gains(np.array([lam]))[:, 0], lasso])
    excess = np.sum((points - ols) @ gram * (points - ols), axis=1)
    return ols, points, np.multiply.outer(excess, np.linalg.inv(gram))
