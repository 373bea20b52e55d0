"""Every path, by the name that a stored fit has for it."""

from ridgestats.core.bounded.path import BoundedPath
from ridgestats.core.cox.path import BoundedCoxPath, CoxPath
from ridgestats.core.glm.bounded import BoundedGlmPath
from ridgestats.core.glm.lasso import GlmLassoPath
from ridgestats.core.glm.path import GlmPath
from ridgestats.core.iterative.path import IterativeGlmPath, IterativeLinearPath
from ridgestats.core.lasso.path import LassoPath
from ridgestats.core.linear.path import RidgePath
from ridgestats.core.mixed.paths import MixedCoxPath, MixedGlmPath, MixedLinearPath
from ridgestats.core.multinomial.path import MultinomialPath
from ridgestats.core.tuning.path import Path


def _by_name(*paths: type[Path]) -> dict[str, type[Path]]:
    """mypy refuses a path here if it lacks a method that one of its bases promises."""
    return {path.name: path for path in paths}


PATHS = _by_name(
    RidgePath,
    BoundedPath,
    LassoPath,
    GlmPath,
    GlmLassoPath,
    MultinomialPath,
    CoxPath,
    MixedLinearPath,
    MixedGlmPath,
    MixedCoxPath,
    IterativeLinearPath,
    IterativeGlmPath,
    BoundedGlmPath,
    BoundedCoxPath,
)
# Each plain path, and the one that replaces it under bounds, with random terms, or to iterate.
BOUNDED: dict[type[Path], type[Path]] = {
    RidgePath: BoundedPath,
    GlmPath: BoundedGlmPath,
    CoxPath: BoundedCoxPath,
}
MIXED: dict[type[Path], type[Path]] = {
    RidgePath: MixedLinearPath,
    GlmPath: MixedGlmPath,
    CoxPath: MixedCoxPath,
}
ITERATIVE: dict[type[Path], type[Path]] = {
    RidgePath: IterativeLinearPath,
    GlmPath: IterativeGlmPath,
}
