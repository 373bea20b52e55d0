"""Check that the arrays of a stored fit agree in size, as NumPy broadcasts many a misfit."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ridgestats.core.factorise.spectrum import Directions
from ridgestats.core.inference.sandwich import Meat
from ridgestats.design.blueprint import Blueprint
from ridgestats.results.fit import Fit

# An array's name, the array, and the shape that it must have.
Sized = tuple[str, Any, tuple[int, ...]]


def check_shapes(fit: Fit) -> None:
    for name, array, shape in [*_of_numbers(fit), *_of_design(fit.model.blueprint)]:
        if array is not None and np.shape(array) != shape:
            raise ValueError(f"{name} has the shape {np.shape(array)}, and should have {shape}")


def _of_numbers(fit: Fit) -> Iterator[Sized]:
    known, choice, memo = fit.known, fit.choice, fit.memo
    p, spectrum, directions = len(fit.model.blueprint.names), known.spectrum, known.directions
    free, penalised, rank = len(known.penalty.free), len(known.penalty.penalised), spectrum.rank
    yield from _fields(fit.solution, "params shifted", p)
    yield from _fields(known.penalty, "names factors pools", p)
    yield from _fields(known.stats, "mean sd", p + 1)
    yield from _fields(known, "shift", p + 1)
    yield from _fields(spectrum, "free_scores", free)
    yield from _fields(spectrum, "singular scores", rank)
    yield from _fields(choice, "scores se grid", 0 if choice.lams is None else len(choice.lams))
    if isinstance(directions, Directions):
        yield from _fields(directions, "free", free)
        yield from _fields(directions, "penalised inverse_scale", penalised)
        yield from _fields(directions, "free_basis", free, free)
        yield from _fields(directions, "coupling", free, penalised)
        yield from _fields(directions, "right", penalised, rank)
    yield from ((name, memo.get(name), (p,)) for name in ("bse", "column_edf", "inert"))
    for meat in memo.values():
        if isinstance(meat, Meat):
            yield from _fields(meat, "matrix", free + rank, free + rank)
    if trace := memo.get("trace"):
        yield from _fields(trace, "params", p, len(trace.lams))
        yield from ((name, values, (len(trace.lams),)) for name, values in trace.stats.items())


def _of_design(blueprint: Blueprint) -> Iterator[Sized]:
    yield from _fields(blueprint, "term_of", len(blueprint.names))
    yield from _fields(blueprint, "plain_at", len(blueprint.plain))
    for product in blueprint.products:
        for label, contrast in product.parts:
            if contrast is not None:
                yield label, contrast.indptr, (len(blueprint.levels[label]) + 1,)
    for expression in blueprint.expressions.values():
        if expression.probe is not None:
            inputs, outputs = expression.probe
            yield from ((name, np.arange(len(a)), (len(outputs),)) for name, a in inputs.items())
    yield from _of_transforms(blueprint)


def _of_transforms(blueprint: Blueprint) -> Iterator[Sized]:
    for label, expression in blueprint.expressions.items():
        for name, state in expression.transforms:
            if state and name == "poly" and state["degree"]:
                yield label, state["centres"], (state["degree"],)
                yield label, state["lengths"], (state["degree"] + 1,)
            if state and "squares" in state and name not in expression.functions:
                yield label, state["squares"], np.shape(state["mean"])


def _fields(record: Any, names: str, *shape: int) -> list[Sized]:
    return [(name, getattr(record, name), shape) for name in names.split()]
