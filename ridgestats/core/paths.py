"""Each kind of model's path. A fit's `settings` are its further arguments."""

from ridgestats.core.bounded.path import BoundedPath
from ridgestats.core.cox.path import CoxPath
from ridgestats.core.glm.lasso import GlmLassoPath
from ridgestats.core.glm.path import GlmPath
from ridgestats.core.lasso.path import LassoPath
from ridgestats.core.linear.path import RidgePath
from ridgestats.core.multinomial.path import MultinomialPath
from ridgestats.core.tuning.path import Path

PATHS: dict[str, type[Path]] = {
    "ridge": RidgePath,
    "bounded": BoundedPath,
    "lasso": LassoPath,
    "glm": GlmPath,
    "glm lasso": GlmLassoPath,
    "multinomial": MultinomialPath,
    "cox": CoxPath,
}
