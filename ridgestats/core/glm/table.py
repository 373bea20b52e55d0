"""Every `family`, by name."""

from ridgestats.core.glm.families import BINOMIAL, POISSON

FAMILIES = {"binomial": BINOMIAL, "poisson": POISSON}
