"""The plain records that the figures draw. A fit gives them through `__figures__()`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ridgestats.arrays import Floats
from ridgestats.errors import RidgeError


class Lines(NamedTuple):
    """`values` is (L, k), the least penalised first, and `bands` is (L, k, 2).

    The fit, with its `lam` and the `rule` that chose it, lies at `chosen` along `x`. The bands
    are about the `debiased` values, (k,), if those are given.
    """

    x: Floats
    values: Floats
    names: list[str]
    chosen: float
    lam: float
    rule: str
    bands: Floats | None = None
    debiased: Floats | None = None


class ScoreLine(NamedTuple):
    """`curve` has `score` and perhaps `se`, by `lam`. A `scan` runs far beyond where it moves."""

    curve: Any
    score_name: str
    lam: float
    rule: str
    marks: dict[str, float]
    is_scan: bool
    is_density: bool


class Diagnostics(NamedTuple):
    """Each of the `panels` has two columns of the `table`. The last shows the rows' influence."""

    table: Any
    panels: list[tuple[str, str]]
    smooths: dict[tuple[str, str], Floats]


class Drifts(NamedTuple):
    """Each event's time, that transformed, and its `points`, (d, k), about the `levels`, (k,)."""

    times: Floats
    x: Floats
    points: Floats
    levels: Floats
    smooths: Lines
    is_debiased: bool


class Partial(NamedTuple):
    """`table` is `means()`'s. Its `labels` columns tell the curves apart, or its classes."""

    table: Any
    labels: list[str]
    response: str
    is_factor: bool
    has_classes: bool


class Ellipses(NamedTuple):
    """In the plane of two coefficients: `points` (k, 2), and the `shapes` (k, 2, 2) of radius 1.

    If it `is_debiased` there is one shape, about `ols`.
    """

    names: list[str]
    points: Floats
    shapes: Floats
    lams: Sequence[float] = ()
    ols: Floats = np.zeros(2)
    is_debiased: bool = False


def figures_of(
    fit: Any, attribute: str, figure: str, kinds: str = "a linear fit, from rs.ridge"
) -> Any:
    """The source of records, for a fit of a kind that has this `attribute`."""
    if isinstance(fit, Mapping) and hasattr(fit, "params"):
        raise RidgeError(f"{figure} draws one response. Pick it, as in fit[{next(iter(fit))!r}].")
    if np.ndim(getattr(fit, "params", 0)) > 1 and attribute not in ("trace", "selection", "means"):
        raise RidgeError(f"{figure} needs one set of coefficients, and this fit has several.")
    if not (hasattr(type(fit), attribute) and hasattr(fit, "__figures__")):
        raise RidgeError(f"{figure} needs {kinds}; got {type(fit).__name__}.")
    return fit.__figures__()
