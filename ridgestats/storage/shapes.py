"""Check that the arrays of a stored fit agree in size, as NumPy broadcasts many a misfit."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.inference.covariance_types import Meat
from ridgestats.design.blueprint import Blueprint
from ridgestats.state.fit import FitState

# An array's name, the array, and the shape that it must have.
Sized = tuple[str, Any, tuple[int, ...]]


def check_shapes(fit: FitState, kept: dict[str, Any], meats: Iterable[Meat]) -> None:
    for name, array, shape in [*_of_numbers(fit, kept, meats), *_of_design(fit.spec.blueprint)]:
        if array is not None and np.shape(array) != shape:
            raise ValueError(f"{name} has the shape {np.shape(array)}, and should have {shape}")


def _of_numbers(fit: FitState, kept: dict[str, Any], meats: Iterable[Meat]) -> Iterator[Sized]:
    design, choice, p = fit.data.design, fit.choice, len(fit.names)
    classes = (len(columns),) if (columns := fit.spec.outcome.columns(fit.spec.blueprint)) else ()
    yield from _fields(fit.solution, "params shifted", p, *classes)
    yield from _fields(fit.solution, "shift", p)
    yield from _fields(design.penalty, "names factors pools term_factors", p)
    yield from _fields(design.stats, "mean sd", p)
    yield from _fields(design.penalty, "bounds", 2, p)
    yield from _fields(fit.basis, "prior", p, *classes)
    yield from _fields(fit.basis, "centre", p)
    yield from (("rotation", rotation, (len(at), len(at))) for at, rotation in fit.basis.rotations)
    for effect in design.penalty.main_effects:
        term_of = fit.spec.blueprint.term_of
        yield "main effect", effect.columns, (np.sum(term_of == term_of[effect.columns[0]]),)
    if stats := fit.basis.stats:
        yield from _fields(stats, "mean", len(stats.sd))
    yield "sides", fit.solution.statistics.sides, (p,)
    yield from _fields(choice, "scores se grid", 0 if choice.lams is None else len(choice.lams))
    yield from ((name, kept.get(name), (p,)) for name in ("column_edf", "inert"))
    yield from (("standard", own, (p, *classes)) for own in kept.get("standard", ())[:2])
    if random := fit.solution.statistics.random:
        terms = fit.spec.blueprint.random
        yield from _fields(random, "effects errors wider_errors", sum(term.size for term in terms))
        yield from _fields(random, "ratios edf sizes", len(terms))
        yield from _fields(random, "hessian information", len(terms), len(terms))
    if variances := kept.get("variances"):
        yield from _fields(variances, "variances shares reliabilities dfs", len(variances.names))
    if isinstance(fit.data, FactorisedData):
        yield from _of_factorisation(fit, classes, meats)
    if trace := kept.get("trace"):
        yield from _fields(trace, "params", p, *classes, len(trace.lams))
        yield from ((name, values, (len(trace.lams),)) for name, values in trace.stats.items())


def _of_factorisation(
    fit: FitState, classes: tuple[int, ...], meats: Iterable[Meat]
) -> Iterator[Sized]:
    design, rank, p = fit.design, fit.design.spectrum.rank, len(fit.names)
    free, penalised = len(design.penalty.free), len(design.penalty.penalised)
    for response in fit.factorised.responses:
        yield from _fields(response.spectrum, "free_scores", free)
        yield from _fields(response.spectrum, "singular scores", rank)
    if mapping := design.held_map:
        yield from _fields(mapping, "shift", p)
        if (directions := mapping.whitening.directions) is not None:
            yield from _fields(mapping.whitening, "stretches", directions.shape[1])
        yield from _fields(mapping, "free", free)
        yield from _fields(mapping, "penalised inverse_scale", penalised)
        yield from _fields(mapping, "free_basis", free, free)
        yield from _fields(mapping, "coupling", free, penalised)
        yield from _fields(mapping, "right", penalised, rank)
    unknowns = (free + rank) * (classes[0] - 1 if classes else 1)
    yield "information", fit.solution.statistics.information, (unknowns, unknowns)
    found = fit.solution.statistics
    yield "gradient", found.gradient, (unknowns if classes else p,)
    yield "undetermined", found.undetermined, (2, p, *classes)
    if found.hazard_errors and found.hazards:
        variances, steps, means = found.hazard_errors
        yield "hazard variances", variances, found.hazards[0].shape
        yield "hazard means", means, (len(steps), p)
    for meat in meats:
        yield from _fields(meat, "matrix", unknowns, unknowns)
        yield from _fields(meat, "coefficient_dfs", p, *classes)


def _of_design(blueprint: Blueprint) -> Iterator[Sized]:
    yield from _fields(blueprint, "term_of", len(blueprint.names))
    yield from _fields(blueprint, "plain_at", len(blueprint.plain))
    for product in blueprint.products:
        for label, contrast in product.parts:
            if contrast is not None:
                yield label, contrast.indptr, (len(blueprint.levels[label]) + 1,)
    for label, expression in blueprint.expressions.items():
        if expression.probe is not None:
            inputs, outputs = expression.probe
            yield from ((name, np.arange(len(a)), (len(outputs),)) for name, a in inputs.items())
        for name, state in expression.transforms:
            if state and name == "poly" and state["degree"]:
                yield label, state["centres"], (state["degree"],)
                yield label, state["lengths"], (state["degree"] + 1,)
            if state and "squares" in state and name not in expression.functions:
                yield label, state["squares"], np.shape(state["mean"])


def _fields(record: Any, names: str, *shape: int) -> list[Sized]:
    return [(name, getattr(record, name), shape) for name in names.split()]
