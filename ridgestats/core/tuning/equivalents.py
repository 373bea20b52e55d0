"""Other packages' penalties, as multiples of `lam`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.prepared import Penalty
from ridgestats.core.rows.moments import ColumnStats
from ridgestats.errors import RidgeError, check_choice

# What a fit can have that another package cannot express.
FEATURES: dict[str, Callable[[Penalty, ColumnStats], bool]] = {
    "weights": lambda penalty, stats: (stats.weight, stats.log_weight) != (stats.count, 0),
    "standardize=False": lambda penalty, stats: not penalty.standardize,
    "a model without an intercept": lambda penalty, stats: not penalty.intercept,
    "unpenalised terms": lambda penalty, stats: len(penalty.free) > penalty.intercept,
    "penalty factors": lambda penalty, stats: bool(np.any(~np.isin(penalty.factors, [0, 1]))),
    "the shared scale of coding='full'": lambda penalty, stats: bool(
        penalty.standardize and np.bincount(penalty.pools).max() > 1
    ),
}
_SELF_SCALING = tuple(feature for feature in FEATURES if "intercept" not in feature)


def _glmnet(data: FactorisedData) -> float:
    # glmnet scales a linear model's response, and rescales its penalty factors to average 1.
    sd = data.response.sd if data.responses else 1.0
    return float(sd / data.design.stats.weight * data.design.penalty.factors[1:].mean())


@dataclass(frozen=True)
class Package:
    per_lam: Callable[[FactorisedData], float]
    lacks: tuple[str, ...] = ()
    ignores_offsets: bool = False


_PER_ROW = Package(lambda data: 1 / data.design.stats.count, tuple(FEATURES))
_PER_WEIGHT = Package(lambda data: 1 / data.design.stats.weight)

PACKAGES = {
    "MASS": Package(lambda data: 1.0, _SELF_SCALING),
    "mgcv": Package(lambda data: 1.0),
    "sklearn": Package(lambda data: 1.0, ("unpenalised terms", "penalty factors")),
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
WITH_GLMS = ("glmnet", "sklearn", "mgcv", "statsmodels", "glum")
_SPELLINGS = {name.lower(): name for name in PACKAGES} | {"scikit-learn": "sklearn"}


def package_name(name: object) -> str:
    spelled = _SPELLINGS.get(str(name).lower(), name)
    check_choice("package", spelled, PACKAGES)
    return str(spelled)


def per_lam(data: FactorisedData, name: str, has_offset: bool) -> float:
    """The package's parameter that gives the same coefficients as lam = 1."""
    package, penalty, stats = PACKAGES[name], data.design.penalty, data.design.stats
    lacking = [feature for feature in package.lacks if FEATURES[feature](penalty, stats)]
    if not penalty.basis.is_plain:
        lacking.append("this prior=, structured penalty or spline")
    if penalty.main_effects:
        lacking.append("the penalty on a factor's variance")
    if has_offset and package.ignores_offsets:
        lacking.append("an offset")
    if lacking:
        raise RidgeError(
            f"No {name} penalty gives this fit: {name} has no equivalent of "
            f"{' or '.join(lacking)}. Give lam directly, or refit without that setting. "
            "coding='columns' penalises factors and splines as other packages do."
        )
    if np.isinf(data.design.penalty.factors).any():
        raise RidgeError(f"No {name} penalty gives this fit, from which PerTerm has dropped terms.")
    if not data.design.spectrum.rank or (data.responses and not data.spectrum.scores.any()):
        raise RidgeError(f"No {name} penalty corresponds: every penalty gives these data one fit.")
    return package.per_lam(data)
