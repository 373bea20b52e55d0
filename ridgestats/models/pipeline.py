"""The one pipeline: data, design, factorisation, choice of `lam`, solution."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ridgestats.arrays import Floats
from ridgestats.core.factorise.routes import factorise
from ridgestats.core.paths import PATHS
from ridgestats.design.data.sources import is_chunked
from ridgestats.errors import RidgeError, warn
from ridgestats.models.arguments import read_cov_type, read_lam
from ridgestats.models.cautions import data_cautions
from ridgestats.models.design import DesignOptions, build_design
from ridgestats.results.notes import announced
from ridgestats.state import FitState, Spec


@dataclass(frozen=True, eq=False)
class Model:
    """`function` is its public name. `kind` and `settings` make its path; see core/paths.py.

    `check_response` is as a family's `check`, and only a model that `takes_text` is given levels.
    """

    function: str
    kind: str
    settings: dict[str, Any] = field(default_factory=dict)
    check_response: Callable[[str, Floats, list[Any] | None], Any] | None = None
    takes_text: bool = False


def fit_model(
    model: Model, formula: str, data: Any, lam: Any, cov_type: Any, options: DesignOptions
) -> FitState:
    path_type = PATHS[model.kind]
    tuner, covariance = read_lam(lam, model.function, path_type), None
    if path_type.offers("errors"):
        covariance = read_cov_type(cov_type, model.function, path_type, tuner)
    if is_chunked(data) and not path_type.offers("chunks"):
        raise RidgeError(
            f"{model.function} does not support data in chunks or in Dask. Pass one frame."
        )

    labels = {**tuner.labels, **(covariance.labels if covariance else {})}
    design = build_design(formula, data, options, labels, model.takes_text)
    blueprint, event = design.plan.blueprint, None
    if model.check_response:
        y = design.rows.head(1).y
        event = model.check_response(str(blueprint.response), y, blueprint.response_levels)
    if covariance:
        covariance.check_groups({role: len(codes) for role, codes in design.learnt.groups.items()})

    fold_of = tuner.fold_of(design) if path_type.SQUARED_ERROR else None
    factorised = factorise(design.rows, design.penalty, fold_of, path_type.SQUARED_ERROR)
    tuned = tuner.tune(path_type(factorised, **model.settings), design)
    solution = tuned.path.solve(tuned.choice.lam)

    cautions = (*design.learnt.cautions, *data_cautions(design, tuned.path.data, tuned.choice))
    untestable: list[int] = []
    if covariance:
        columns, told = covariance.untestable(factorised.rows, blueprint.names)
        untestable, cautions = np.unique(blueprint.term_of[columns]).tolist(), cautions + told
    spec = Spec(
        model.kind,
        model.settings,
        blueprint,
        design.source.tally,
        "weights" in design.inputs.per_row,
        design.plan.referenced,
        cautions,
        covariance,
        event,
        tuned.groups,
        untestable,
    )
    for caution in cautions:
        warn(caution)
    first = design.source.first
    held = () if design.source.chunked else (first.index.copy(), first.owners)
    return announced(FitState(spec, tuned.path, tuned.choice, solution, *held))
