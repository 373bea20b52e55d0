"""Which parts of a fit are stored. That follows from the fit, not from what was asked of it."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ridgestats.core.factorise.factorised import FactorisedData, NotStoredError
from ridgestats.core.inference.effect import plain_noise
from ridgestats.core.paths import PATHS
from ridgestats.errors import RidgeError
from ridgestats.state import FitState
from ridgestats.storage import schema
from ridgestats.storage.shapes import check_shapes


def contents_of(fit: FitState, with_rows: bool, with_map: bool) -> dict[str, Any]:
    """Plain data. What the stored fit will be unable to compute is computed now."""
    data, solution, statistics, meats = fit.data, fit.solution, {}, {}
    if not with_rows:
        design = fit.design if with_map else replace(fit.design, held_map=None)
        data, solution = FactorisedData(design, data.responses), replace(solution, working=None)
        keys = schema.STATISTICS[fit.spec.kind] + ("" if with_map else " trace")
        for key, attribute in schema.attributes(keys).items():
            with contextlib.suppress(NotStoredError):
                statistics[key] = getattr(fit, attribute)
        for lam in _lams_of_meats(fit) if with_map and fit.is_robust else []:
            with contextlib.suppress(NotStoredError):
                meats[lam] = fit.meat(lam)
    parts = {"spec": fit.spec, "data": data, "choice": fit.choice, "solution": solution}
    contents: dict[str, Any] = schema.written(parts | {"statistics": statistics, "meats": meats})
    return contents


def _lams_of_meats(fit: FitState) -> list[float]:
    """The fit's own, and that of the residuals that `effect` uses, if it has any."""
    with contextlib.suppress(RidgeError):
        return [fit.lam, plain_noise(fit.data)[1]]
    return [fit.lam]


def fit_of(contents: dict[str, Any], functions: Mapping[str, Any], index: Any = None) -> FitState:
    parts = schema.read(contents)
    spec = parts["spec"]
    spec = replace(spec, blueprint=replace(spec.blueprint, functions=dict(functions)))
    path = PATHS[spec.kind](parts["data"], **spec.settings)
    fit = FitState(spec, path, parts["choice"], parts["solution"], index, meats=parts["meats"])
    attributes = schema.attributes(f"{schema.STATISTICS[spec.kind]} trace")
    vars(fit).update({attributes[key]: value for key, value in parts["statistics"].items()})
    check_shapes(fit)
    return fit
