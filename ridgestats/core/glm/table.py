"""Every `family`, by name."""

import functools

from ridgestats.core.glm.families import BINOMIAL, POISSON, QUASI_BINOMIAL, QUASI_POISSON, Family

_OURS = {
    "binomial": BINOMIAL,
    "poisson": POISSON,
    "quasibinomial": QUASI_BINOMIAL,
    "quasipoisson": QUASI_POISSON,
}
# Those that `family=` takes as text, and those that come only as statsmodels' objects.
NAMED = [*_OURS, "gamma", "negativebinomial"]
FAMILIES = [*NAMED, "gaussian", "inversegaussian", "tweedie"]


@functools.cache
def family_of(family: str, link: str | float | None = None, shape: float | None = None) -> Family:
    """The link is by default the log, or for our own the canonical one. It may be a power."""
    if family in _OURS and link in (None, _OURS[family].link.name):
        return _OURS[family]
    from ridgestats.core.glm.from_statsmodels import built

    return built(family, "log" if link is None else link, 1.0 if shape is None else shape)
