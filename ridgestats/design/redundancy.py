"""How the terms overlap: which lie within which, and what full coding leaves unidentified."""

import functools
import itertools
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ridgestats.design.blueprint import Blueprint
from ridgestats.design.coding import Product


def operands_of_terms(blueprint: Blueprint) -> list[frozenset[str]]:
    operands = [frozenset[str]()] * len(blueprint.terms)
    for product in _every_product(blueprint):
        operands[blueprint.term_of[product.start]] |= {label for label, _ in product.parts}
    return operands


def containing_terms(blueprint: Blueprint) -> list[list[int]]:
    """For each term but the intercept, the interactions that it is part of."""
    operands, crossed = operands_of_terms(blueprint), dict[str, list[int]]()
    for at, labels in enumerate(operands):
        for label in labels if len(labels) > 1 else ():
            crossed.setdefault(label, []).append(at)
    return [
        [at for at in crossed.get(min(labels, default=""), ()) if labels < operands[at]]
        for labels in operands
    ]


def idle_directions(blueprint: Blueprint) -> sparse.csr_array:
    """(p, k): changes of the coefficients that change no prediction, whatever the data.

    A fully coded factor can make a constant, as the intercept does, and an interaction can make
    its margins. Each time that a term makes a column that an earlier one made, they can cancel.
    """
    if blueprint.strata is not None:
        return idle_directions(_with_intercept(blueprint))[1:]
    width = len(blueprint.names)
    shared = {_numbers(each) for each in blueprint.products if any(map(_is_full, each.parts))}
    if not shared:
        return sparse.csr_array((width, 0))
    reduced = {
        label: coding
        for each in blueprint.products
        for label, coding in each.parts
        if coding is not None and not _is_full((label, coding))
    }
    makers, first, pairs = [sparse.csr_array((width, 0))], dict[Any, int](), []
    places = itertools.count()
    for product in _every_product(blueprint):
        if _numbers(product) in shared:
            maker, keys = _maker(blueprint, product, reduced)
            makers.append(maker)
            for key, at in zip(keys, places, strict=False):
                if first.setdefault(key, at) != at:
                    pairs.append((at, first[key]))
    later, earlier = np.array(pairs, dtype=int).reshape(-1, 2).T
    every = sparse.csc_array(sparse.hstack(makers))
    return sparse.csr_array(every[:, later] - every[:, earlier])


def _with_intercept(blueprint: Blueprint) -> Blueprint:
    """A baseline hazard takes up a constant, as an intercept would."""
    return replace(
        blueprint,
        intercept=True,
        strata=None,
        names=["", *blueprint.names],
        plain_at=blueprint.plain_at + 1,
        products=[replace(each, start=each.start + 1) for each in blueprint.products],
    )


def _every_product(blueprint: Blueprint) -> list[Product]:
    plain = zip(blueprint.plain, blueprint.plain_at.tolist(), strict=True)
    simple = [Product(0, ())] * blueprint.intercept + [Product(at, ((n, None),)) for n, at in plain]
    return simple + blueprint.products


def _numbers(product: Product) -> frozenset[str]:
    return frozenset(label for label, coding in product.parts if coding is None)


def _is_full(part: tuple[str, Any]) -> bool:
    return part[1] is not None and part[1].shape[0] == part[1].shape[1]


def is_indicators(coding: sparse.csr_array) -> bool:
    """Whether a coding gives each level a column of its own."""
    levels, columns = coding.shape
    return bool(levels == columns and not (coding != sparse.csr_array(sparse.identity(levels))).nnz)


def _maker(
    blueprint: Blueprint, product: Product, reduced: dict[str, Any]
) -> tuple[sparse.csr_array, list[frozenset[Any]]]:
    """The coefficients that make each column of the reference coding, and a key for each."""
    matrices, keys = [sparse.identity(1)], list[list[Any]]()
    for label, coding in product.parts:
        if not _is_full((label, coding)):
            count = blueprint.widths.get(label, 1) if coding is None else coding.shape[1]
            matrices.append(sparse.identity(count))
            keys.append([(label, at) for at in range(count)])
            continue
        assert coding is not None
        identity = sparse.csr_array(sparse.identity(coding.shape[0]))
        wanted = sparse.hstack([np.ones((coding.shape[0], 1)), reduced.get(label, identity[:, 1:])])
        is_plain = is_indicators(coding)
        matrices.append(wanted if is_plain else np.linalg.pinv(coding.toarray()) @ wanted.toarray())
        keys.append([None, *((label, at) for at in range(wanted.shape[1] - 1))])
    # The first part varies fastest.
    kronecker = sparse.coo_array(
        functools.reduce(lambda fast, slow: sparse.kron(slow, fast), matrices)
    )
    shape = len(blueprint.names), kronecker.shape[1]
    maker = sparse.csr_array(
        (kronecker.data, (kronecker.row + product.start, kronecker.col)), shape=shape
    )
    return maker, [frozenset(each) - {None} for each in itertools.product(*keys[::-1])]
