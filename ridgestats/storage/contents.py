"""Which parts of a fit are stored. That follows from the fit, not from what was asked of it."""

import contextlib
import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.prepared import NotStoredError
from ridgestats.core.inference.covariance_types import Meat
from ridgestats.core.inference.effect import plain_noise
from ridgestats.core.paths import PATHS
from ridgestats.core.tuning.path import HasSpectrum, Path
from ridgestats.errors import RidgeError
from ridgestats.state.fit import FitState, MultiState
from ridgestats.state.spec import Spec
from ridgestats.storage import schema
from ridgestats.storage.shapes import check_shapes


def contents_of(fit: FitState | MultiState, with_rows: bool, with_map: bool) -> dict[str, Any]:
    """Plain data. The fits of several responses share one spec and one design."""
    data = fit.data if with_rows else replace(fit.data, held_rows=None)
    if not with_rows and isinstance(data, FactorisedData):
        design = fit.design if with_map else replace(fit.design, held_map=None)
        design = replace(design, penalty=replace(design.penalty, random=()))
        data = FactorisedData(design, None, tuple(replace(y, resid=None) for y in data.responses))
    if isinstance(fit, MultiState):
        solved: dict[str, Any] = {"each": [_solved(each, with_rows, with_map) for each in fit.fits]}
    else:
        solved = _solved(fit, with_rows, with_map)
    contents: dict[str, Any] = schema.written({"spec": fit.spec, "data": data} | solved)
    return contents


def _solved(fit: FitState, with_rows: bool, with_map: bool) -> dict[str, Any]:
    """One response's part. What the stored fit will be unable to compute is computed now."""
    solution, statistics, meats = fit.solution, {}, {}
    if not with_rows:
        found = solution.statistics
        random = found.random and replace(found.random, slopes=(), spread=None)
        found = (
            found
            if with_map
            else replace(found, information=None, hazard_errors=None, random=random)
        )
        solution = replace(solution, working=None, statistics=found)
        for key, attribute in schema.statistics_of(fit.path, with_map).items():
            with contextlib.suppress(NotStoredError):
                statistics[key] = operator.attrgetter(attribute)(fit)
        if with_map and fit.spec.is_robust:
            meats = _meats(fit)
    return {"choice": fit.choice, "solution": solution, "statistics": statistics, "meats": meats}


def _meats(fit: FitState) -> dict[float, Meat]:
    """At the fit's own `lam`, and at that of the residuals that `effect` uses, if it has them."""
    meats = {}
    with contextlib.suppress(NotStoredError):
        meats[fit.lam] = fit.errors.meat(fit.lam)
    with contextlib.suppress(RidgeError):
        if isinstance(fit.path, HasSpectrum):
            lam = plain_noise(fit.path.data)[1]
            meats[lam] = fit.errors.meat(lam)
    return meats


def fit_of(
    contents: dict[str, Any], functions: Mapping[str, Any], index: Any = None
) -> FitState | MultiState:
    parts = schema.read(contents)
    spec = parts["spec"]
    spec = replace(spec, blueprint=replace(spec.blueprint, functions=dict(functions)))
    path = PATHS[spec.kind](parts["data"], **spec.settings)
    if "each" not in parts:
        return _one_fit(spec, path, parts, index)
    whole = path.require(HasSpectrum, "several responses")
    each = zip(spec.each(), whole.each_response(), parts["each"], strict=True)
    return MultiState(spec, whole.data, [_one_fit(*one, index=index) for one in each])


def _one_fit(spec: Spec, path: Path, parts: dict[str, Any], index: Any) -> FitState:
    fit = FitState(spec, path, parts["choice"], parts["solution"], index)
    attributes = schema.statistics_of(path, with_map=False)
    for key, value in parts["statistics"].items():
        *part, name = attributes[key].split(".")
        vars(getattr(fit, *part) if part else fit)[name] = value
    if parts["meats"]:
        fit.errors.meats.update(parts["meats"])
    check_shapes(fit, parts["statistics"], parts["meats"].values())
    return fit
