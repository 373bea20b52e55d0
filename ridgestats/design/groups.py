"""The groups of the random terms."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data.table import Table
from ridgestats.design.kinship import Kinship
from ridgestats.design.syntax.random import RandomTerm
from ridgestats.errors import RidgeError


def with_groups(
    blueprint: Blueprint, terms: list[RandomTerm], kinships: Mapping[str, Kinship], table: Table
) -> Blueprint:
    """With these random terms, whose groups are those in the `table`, or in their kinship."""
    levels = {label: own.levels_like(blueprint.levels[label]) for label, own in kinships.items()}
    # A truth value is a slope of 0 or 1.
    truths = {label: 1 for term in terms for label in term.slopes if _is_truth(blueprint, label)}
    blueprint = replace(
        blueprint, levels=blueprint.levels | levels, widths=blueprint.widths | truths
    )
    found = []
    for term in terms:
        if any(blueprint.widths.get(label) != 1 for label in term.slopes):
            raise RidgeError(
                f"The slope of {term.label} must be one number. For a factor f, write (1 | g:f)."
            )
        cells = observed = np.unique(blueprint.cells_of(table, list(term.factors)))
        if len(cells) < 2:
            raise RidgeError(f"{term.label} has only one group in the rows used. Leave it out.")
        if kinships.keys() & {*term.factors}:
            if len(term.factors) > 1:
                raise RidgeError(f"In {term.label}, a factor with cov= cannot be crossed.")
            cells = np.arange(len(levels[term.factors[0]]))
        found.append(replace(term, cells=cells, unobserved=len(cells) - len(observed)))
    return replace(blueprint, random=found)


def _is_truth(blueprint: Blueprint, label: str) -> bool:
    return [type(level) for level in blueprint.levels.get(label, ())] == [bool, bool]
