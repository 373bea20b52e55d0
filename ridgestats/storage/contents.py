"""Which parts of a fit are stored. That follows from the fit, not from what was asked of it."""

import contextlib
import itertools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.prepared import NotStoredError, PathData
from ridgestats.core.inference.covariance_types import Meat
from ridgestats.core.inference.effect import plain_noise
from ridgestats.core.paths import PATHS
from ridgestats.core.tuning.path import HasSpectrum, Path
from ridgestats.errors import RidgeError
from ridgestats.state.fit import FitState, MultiState, data_of, spec_of
from ridgestats.state.spec import Spec
from ridgestats.storage import schema
from ridgestats.storage.shapes import check_shapes


def contents_of(fit: FitState | MultiState, with_rows: bool, with_map: bool) -> dict[str, Any]:
    """Plain data. The responses of a part share one spec and one design."""
    if isinstance(fit, FitState):
        shared = {"spec": fit.spec, "data": _kept(fit, fit.data, with_rows, with_map)}
        return dict(schema.written(shared | _solved(fit, with_rows, with_map)))
    parts = [
        {
            "spec": spec_of(part),
            "data": _kept(part[0], data_of(part), with_rows, with_map),
            "each": {
                one.spec.blueprint.response_at: _solved(one, with_rows, with_map) for one in part
            },
        }
        for part in (fit if with_rows else fit.with_residuals).parts
    ]
    return dict(schema.written({"parts": parts, "responses": fit.names}))


def _kept(fit: FitState, data: PathData, with_rows: bool, with_map: bool) -> PathData:
    if with_rows or not isinstance(data, FactorisedData):
        return data if with_rows else replace(data, held_rows=None)
    design = fit.design if with_map else replace(fit.design, held_map=None)
    design = replace(design, penalty=replace(design.penalty, random=()))
    return FactorisedData(design, None, tuple(replace(y, resid=None) for y in data.responses))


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
    contents: dict[str, Any], functions: Mapping[str, Any], indexes: Sequence[Any] = ()
) -> FitState | MultiState:
    """Each part has one of the `indexes`, if it has its rows."""
    read, fits = schema.read(contents), {}
    for part, index in itertools.zip_longest(read.get("parts", [read]), indexes):
        spec = part["spec"]
        spec = replace(spec, blueprint=replace(spec.blueprint, functions=dict(functions)))
        path = PATHS[spec.kind](part["data"], **spec.settings)
        if "each" not in part:
            return _one_fit(spec, path, part, index)
        paths = path.require(HasSpectrum, "several responses").each_response()
        for own, (at, solved) in zip(paths, part["each"].items(), strict=True):
            fits[spec.blueprint.responses[at]] = _one_fit(spec.of_response(at), own, solved, index)
    return MultiState([fits[name] for name in read["responses"]])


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
