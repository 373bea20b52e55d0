"""What a solution keeps of its random terms: effects, variances, and the errors of both."""

from dataclasses import replace

import numpy as np

from ridgestats.arrays import Floats
from ridgestats.core.factorise.factorised import FactorisedDesign
from ridgestats.core.factorise.random import Curvature, EffectErrors, Layout, RandomFit
from ridgestats.core.factorise.svd import triangle_of
from ridgestats.core.mixed.errors import effect_variances, with_vague_variances_raised
from ridgestats.core.mixed.likelihood import is_estimated
from ridgestats.core.mixed.reml import Point

# A ratio that is just above 0, as a share of that at which its component keeps half its df.
NEAR_ZERO = 0.02
# A correlation cannot pass 1, which pushes correlated variances up. With their curvature divided by
# this, their intervals cover in the calibration benchmark.
FLATTENED_BY = 1.15


def random_fit_at(
    point: Point,
    best: Point,
    design: FactorisedDesign,
    layout: Layout,
    row_turn: Floats,
    typical: Floats,
    scale: float,
) -> RandomFit:
    """The effects at a point and their errors at this `scale`, with REML's curvature at its `best`.

    At its `typical` ratio a component keeps half its df.
    """
    likelihood = point.likelihood
    layout = replace(layout, turn=likelihood.turn)
    theta = point.mode.theta * is_estimated(point.mode.precision)
    hessian = best.hessian(typical)
    # A variance of 0 is uncertain too, which shows only a little way from it.
    least_ratios = np.append(typical[:-1] * NEAR_ZERO, 0)
    inside = point.reweighted(np.maximum(point.ratios, least_ratios))
    raised = with_vague_variances_raised(point, inside, hessian)
    root = design.map.root(design.spectrum.singular)

    def errors_at(variances: Point) -> Floats:
        return np.asarray(np.sqrt(scale * effect_variances(variances, layout)))

    return RandomFit(
        effects=layout.effects(theta[likelihood.width :]),
        errors=errors_at(point),
        ratios=point.ratios[:-1],
        turn=likelihood.turn,
        row_turn=row_turn,
        pairs=point.pairs,
        edf=point.random_edf,
        scale=best.scale,
        df=point.null_df if point.free_scale else np.inf,
        hessian=hessian,
        slopes=_covariance_slopes(point if likelihood.is_linear else inside, design),
        spread=EffectErrors(layout, point.joint.random, point.joint.links, root),
        information=None if likelihood.is_linear else inside.expected_hessian,
        wider_errors=None if raised is None else errors_at(raised),
        inside=_curvature(inside) if len(point.pairs) else None,
    )


def _curvature(point: Point) -> Curvature:
    """The expected curvature at a point that has no variance of 0."""
    # The ratios may differ by many orders, so the inverse is taken in their own units.
    units = np.sqrt(np.outer(point.ratios[:-1], point.ratios[:-1]))
    mean_squares = units * np.linalg.pinv(units * point.covariance_gradient, hermitian=True)
    hessian = point.expected_hessian / FLATTENED_BY
    return Curvature(point.ratios[:-1], point.random_edf, hessian, mean_squares)


def _covariance_slopes(point: Point, design: FactorisedDesign) -> list[Floats]:
    """The `slopes` of a `RandomFit`: how each parameter moves the coefficients' covariance."""
    joint = point.joint
    likelihood = point.likelihood
    ratios = point.ratios[:-1]
    # Each component's columns against the fixed ones, under the inverse of the rows' covariance.
    products = joint.links * point.mode.precision[likelihood.width :, None]
    parts = [products[places] for places in likelihood.places]
    roots = [part * np.sqrt(ratio) for part, ratio in zip(parts, ratios, strict=True)]
    for moved, added in point.pairs:
        # A shear adds a'b + b'a, which is half the difference of two squares.
        size = np.sqrt(ratios[moved] / 2)
        roots.append((parts[moved] + parts[added]) * size)
        roots.append((parts[moved] - parts[added]) * size)
    covariance = joint.whitener @ joint.whitener.T
    roots = [triangle_of(root) if len(root) > len(covariance) else root for root in roots]
    return [design.canonical_coefficients(covariance @ root.T) for root in roots]
