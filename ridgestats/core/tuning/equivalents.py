"""Other packages' penalties, as multiples of `lam`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ridgestats.core.factorise.routes import Factorisation
from ridgestats.errors import RidgeError, check_choice

# What a fit can have that another package cannot express.
FEATURES: dict[str, Callable[[Factorisation], bool]] = {
    "weights": lambda known: (known.stats.weight, known.stats.log_weight) != (known.stats.count, 0),
    "standardize=False": lambda known: not known.penalty.standardize,
    "a model without an intercept": lambda known: not known.penalty.intercept,
    "unpenalised terms": lambda known: len(known.penalty.free) > known.penalty.intercept,
    "penalty factors": lambda known: bool(np.any(~np.isin(known.penalty.factors, [0, 1]))),
    "the shared scale of coding='full'": lambda known: bool(
        known.penalty.standardize and np.bincount(known.penalty.pools).max() > 1
    ),
}
_SELF_SCALING = tuple(feature for feature in FEATURES if "intercept" not in feature)


def _glmnet(known: Factorisation) -> float:
    # glmnet scales the response, and rescales its penalty factors to average 1.
    return float(known.stats.sd[-1] / known.stats.weight * known.penalty.factors[1:].mean())


@dataclass(frozen=True)
class Package:
    per_lam: Callable[[Factorisation], float]
    lacks: tuple[str, ...] = ()
    ignores_offsets: bool = False


_PER_ROW = Package(lambda known: 1 / known.stats.count, tuple(FEATURES))
_PER_WEIGHT = Package(lambda known: 1 / known.stats.weight)

PACKAGES = {
    "MASS": Package(lambda known: 1.0, _SELF_SCALING),
    "mgcv": Package(lambda known: 1.0),
    "sklearn": Package(lambda known: 1.0, ("unpenalised terms", "penalty factors")),
    "glmnet": Package(
        _glmnet, ("a model without an intercept", "the shared scale of coding='full'")
    ),
    "statsmodels": _PER_WEIGHT,
    "glum": _PER_WEIGHT,
    "lmridge": replace(_PER_ROW, ignores_offsets=True),
    "ridge": replace(_PER_ROW, ignores_offsets=True),
    "SAS": _PER_ROW,
    "hoerl-kennard": _PER_ROW,
}
_SPELLINGS = {name.lower(): name for name in PACKAGES} | {"scikit-learn": "sklearn"}


def package_name(name: object) -> str:
    spelled = _SPELLINGS.get(str(name).lower(), name)
    check_choice("package", spelled, PACKAGES)
    return str(spelled)


def per_lam(known: Factorisation, name: str, has_offset: bool) -> float:
    """The package's parameter that gives the same coefficients as lam = 1."""
    package = PACKAGES[name]
    lacking = [feature for feature in package.lacks if FEATURES[feature](known)]
    if has_offset and package.ignores_offsets:
        lacking.append("an offset")
    if lacking:
        raise RidgeError(
            f"No {name} penalty gives this fit: {name} has no equivalent of "
            f"{' or '.join(lacking)}. Give lam directly, or refit without that setting."
        )
    if np.isinf(known.penalty.factors).any():
        raise RidgeError(f"No {name} penalty gives this fit, from which PerTerm has dropped terms.")
    if not known.spectrum.rank or not known.spectrum.scores.any():
        raise RidgeError(f"No {name} penalty corresponds: every penalty gives these data one fit.")
    return package.per_lam(known)
