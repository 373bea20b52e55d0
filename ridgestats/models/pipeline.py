"""The one pipeline: data, design, factorisation, choice of `lam`, solution."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ridgestats.core.factorise.routes import factorise
from ridgestats.core.inference.covariance_types import CovarianceType
from ridgestats.core.paths import PATHS
from ridgestats.core.tuning.path import Path
from ridgestats.design.data.sources import is_chunked
from ridgestats.errors import RidgeError
from ridgestats.models.arguments import read_cov_type, read_lam
from ridgestats.models.cautions import data_cautions
from ridgestats.models.design import Design, DesignOptions, build_design
from ridgestats.models.nesting import nested_in_clusters
from ridgestats.models.options import Difference, snapshot
from ridgestats.models.outcomes import Outcome
from ridgestats.models.tuner import GivenTuner, Tuner
from ridgestats.models.validator import Validator
from ridgestats.notes import announce
from ridgestats.results.labels import lams_by_response
from ridgestats.results.notes import announced
from ridgestats.state import FitState, MultiState, Spec


@dataclass(frozen=True, eq=False)
class Model:
    """`function` is its public name. `kind` and `settings` make its path; see core/paths.py."""

    function: str
    kind: str
    settings: dict[str, Any] = field(default_factory=dict)
    outcome: Outcome = field(default_factory=Outcome)


def fit_model(
    model: Model, formula: str, data: Any, lam: Any, cov_type: Any, options: DesignOptions
) -> Any:
    """A `FitState`, or a `MultiState` for several responses."""
    path_type, lam = PATHS[model.kind], snapshot(lam)
    tuner, covariance = read_lam(lam, model.function, path_type), None
    if path_type.offers("errors"):
        covariance = read_cov_type(cov_type, model.function, path_type, tuner)
    if is_chunked(data) and not path_type.offers("chunks"):
        raise RidgeError(
            f"{model.function} does not support data in chunks or in Dask. Pass one frame."
        )

    labels = {**tuner.labels, **(covariance.labels if covariance else {})}
    outcome = model.outcome
    design = build_design(formula, data, options, labels, outcome.reading, trials=outcome.trials)
    validator = Validator(design, options, lam, partial(_refit, model))
    return _fit_design(model, design, lam, tuner, covariance, validator)


def _refit(model: Model, design: Design, lam: Any) -> Any:
    return _fit_design(model, design, lam, read_lam(lam, model.function, PATHS[model.kind]))


def _fit_design(
    model: Model,
    design: Design,
    lam: Any,
    tuner: Tuner,
    covariance: CovarianceType | None = None,
    validator: Validator | None = None,
) -> Any:
    path_type, blueprint = PATHS[model.kind], design.plan.blueprint
    if own_lams := lams_by_response(lam, blueprint):
        tuner = GivenTuner(own_lams)
    if blueprint.responses:
        _check_several_responses(model.function, path_type, tuner, str(blueprint.response))
    if design.penalty.basis.turns and not path_type.offers("structure"):
        raise RidgeError(
            f"{model.function} does not support a matrix or rs.Difference in penalty=."
        )
    if design.penalty.basis.prior is not None and not path_type.offers("prior"):
        raise RidgeError(f"{model.function} does not support prior=.")
    event = model.outcome.check(design)
    fold_of = tuner.fold_of(design) if path_type.SQUARED_ERROR else None
    factorised = factorise(design.rows, design.penalty, fold_of, path_type.SQUARED_ERROR)
    if covariance:
        groups = {role: len(codes) for role, codes in design.learnt.groups.items()}
        covariance.check_sizes(factorised.design.stats.count, groups)
    path, several = path_type(factorised, **model.settings), bool(blueprint.responses)
    each = list(tuner.tune_each(path, design)) if several else [tuner.tune(path, design)]
    solved = [(tuned.path, tuned.choice, tuned.path.solve(tuned.choice.lam)) for tuned in each]

    tuned_data = factorised if several else each[0].path.data
    cautions = tuple(data_cautions(design, tuned_data, each[0].choice, covariance))
    cautions += model.outcome.cautions(design, factorised.design.stats, covariance)
    nested = nested_in_clusters(design, list(covariance.labels) if covariance else [])
    cautions += nested.cautions
    spec = Spec(
        model.kind,
        model.settings,
        blueprint,
        design.source.tally,
        design.source.first.weights is not None,
        _referenced(design),
        cautions,
        covariance,
        event,
        each[0].groups,
        nested.untestable,
        design.inputs.per_row.get("weights"),
        nested.penalised,
    )
    announce(cautions)
    index = None if design.source.chunked else design.source.first.index.copy()
    held = index, design.source, validator
    fits = [FitState(own, *parts, *held) for own, parts in zip(spec.each(), solved, strict=True)]
    return announced(MultiState(spec, factorised, fits)) if several else announced(fits[0])


def _check_several_responses(function: str, path: type[Path], tuner: Tuner, label: str) -> None:
    if not path.offers("responses") or not tuner.gives_one_lam:
        refuser = "lam=rs.PerTerm()" if path.offers("responses") else function
        raise RidgeError(
            f"{refuser} does not support several responses, as in {label}. Fit one at a time."
        )


def _referenced(design: Design) -> list[str]:
    """Differences between levels have no reference."""
    apart = [entry.terms for entry in design.shaped if isinstance(entry.value, Difference)]
    return [label for label in design.plan.referenced if [label] not in apart]
