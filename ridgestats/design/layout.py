"""Lay the terms out as columns, with the penalty factor of each."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ridgestats.arrays import Floats, Ints
from ridgestats.design import limits
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.coding import Coder, Product, Subterm, ordered_terms
from ridgestats.design.data.dtypes import plain_level
from ridgestats.design.inputs import Inputs
from ridgestats.design.learn import Learnt
from ridgestats.design.syntax.formula import Term, parse, term_key
from ridgestats.errors import RidgeError, listing, shown, suggestion

INTERCEPT = "Intercept"
_REMEDY = "Pool rare levels, or remove terms."


@dataclass(frozen=True, eq=False)
class Layout:
    """Per column: its penalty factor, and the pool whose scale it shares. `rank` bounds X's.

    `referenced` lists the penalised factors whose fit depends on their reference level.
    """

    blueprint: Blueprint
    factors: Floats
    pools: Ints
    rank: int
    referenced: list[str]
    size: "Size"


@dataclass(frozen=True)
class Size:
    """The columns, the values a row holds beyond the data's own, and the term to blame."""

    columns: int
    derived: int
    culprit: str

    def check(self, rows: int, held: int) -> None:
        """Refuse a design that has at least `rows` rows, of which `held` are built at once."""
        shorter = min(rows, self.columns)
        limits.check(
            shorter, limits.SHORTER_SIDE, "columns and as many rows", self.culprit, _REMEDY
        )
        # Wide data are decomposed as a dense matrix; tall data store only the derived values.
        cells = rows * self.columns if rows <= self.columns + 1 else held * self.derived
        remedy = f"{_REMEDY} Tall data can be fitted in chunks, or in smaller ones."
        limits.check(cells, limits.CELLS, "cells", self.culprit, remedy)


class TermFinder:
    """Finds the terms that an option names, however it spaces them or orders an interaction."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs

    def find(self, argument: str, text: object) -> list[str]:
        formula = self._inputs.formula
        names = {term_key(term): ":".join(term) for term in formula.terms}
        if isinstance(text, str) and (text in names.values() or text == INTERCEPT):
            return [text]
        atoms = {(atom.code, atom.variables): label for label, atom in formula.atoms.items()}
        read = (name for atom in formula.atoms.values() for name in atom.variables)
        columns = dict.fromkeys([*self._inputs.request.plain, *self._inputs.request.others, *read])
        try:
            named = parse(f"~ {text}", columns, [formula.response or ""], one_sided=True)
            same = {label: atoms[a.code, a.variables] for label, a in named.atoms.items()}
            found = [names[term_key(tuple(same.get(x, x) for x in term))] for term in named.terms]
        except (RidgeError, KeyError):
            found = []
        if not found:
            raise RidgeError(
                f"{argument} names {shown(text)}, which is not a term of the formula. "
                f"{suggestion(text, list(names.values()))}"
            )
        return found


def lay_out(
    inputs: Inputs, learnt: Learnt, penalty: Mapping[str, float], full: bool, rows: int
) -> Layout:
    """`penalty` maps term names to factors other than 1. `rows` is how many are held at once."""
    formula, plain = inputs.formula, list(inputs.request.plain)
    simple = len(plain) == len(formula.terms)
    terms = formula.terms if simple else ordered_terms(formula.terms, learnt.factors)
    coder = Coder(learnt.factors, learnt.widths, inputs.request.headers, formula.intercept)
    lead, is_plain = [INTERCEPT] * formula.intercept, set(plain)
    term_names = lead + (plain if simple else [":".join(term) for term in terms])

    crossed = _operands(term for term in terms if len(term) > 1)
    plans: dict[int, tuple[Term, list[Subterm]]] = {}
    sizes, pooled, redundant = np.ones(len(term_names), dtype=int), [], 0
    for at, term in enumerate([] if simple else terms, len(lead)):
        if len(term) == 1 and term[0] in is_plain:
            if term[0] in crossed:
                coder.reference(term)  # It covers the margin of its interactions.
            continue
        subterms = coder.reference(term)
        recoded = coder.full(term, subterms) if full and penalty.get(term_names[at], 1) else None
        size = sum(coder.width(term, subterm) for subterm in recoded or subterms)
        limits.check(
            size, limits.COLUMNS, "columns", term_names[at], "Pool rare levels, or remove it."
        )
        if recoded:
            pooled.append(at)
            redundant += size - sum(coder.width(term, subterm) for subterm in subterms)
        plans[at], sizes[at] = (term, recoded or subterms), size
    design_size = _size(coder, plans, sizes, term_names)
    design_size.check(rows, rows)

    starts = np.cumsum(sizes) - sizes
    term_of = np.repeat(np.arange(len(sizes)), sizes)
    names = term_names if simple else [term_names[at] for at in term_of]
    products: list[Product] = []
    for at, (term, subterms) in plans.items():
        start = int(starts[at])
        for subterm in subterms:
            product, columns = coder.product(term, subterm, start)
            names[start : start + len(columns)], start = columns, start + len(columns)
            products += [product] if columns else []
    _check_names(names)

    factors = np.ones(len(term_names))
    places = {} if simple and not penalty else {name: at for at, name in enumerate(term_names)}
    factors[[places[name] for name in penalty]] = list(penalty.values())
    factors[: len(lead)] = 0
    by_default = [label for label, factor in learnt.factors.items() if factor.contrast is None]
    unpooled = _operands(term for at, (term, _) in plans.items() if at not in pooled)
    reduced = _operands(
        [label for subterm in subterms for label in subterm if not subterm[label]]
        for at, (_, subterms) in plans.items()
        if factors[at]
    )
    blueprint = Blueprint(
        formula=formula.text,
        response=formula.response,
        response_levels=learnt.response_levels,
        intercept=formula.intercept,
        names=names,
        terms=term_names,
        term_of=term_of,
        plain=plain,
        plain_at=starts[len(lead) :] if simple else starts[[places[name] for name in plain]],
        products=products,
        offsets=formula.offsets,
        expressions=learnt.expressions,
        levels={label: list(map(plain_level, f.levels)) for label, f in learnt.factors.items()},
        widths=learnt.widths,
        kinds={n: k for n, k in inputs.request.kinds.items() if n not in inputs.per_row.values()},
        headers={name: list(within) for name, within in inputs.request.headers.items()},
        averaged=[label for label in by_default if label not in unpooled],
        functions={
            n: inputs.functions[n] for e in learnt.expressions.values() for n in e.functions
        },
    )
    pools = np.where(np.isin(term_of, pooled), starts[term_of], np.arange(len(names)))
    referenced = [
        label
        for label in by_default
        if label in reduced and (label in crossed or len(learnt.factors[label].levels) > 2)
    ]
    if len(by_default) < len(learnt.factors):
        redundant = 0  # Under a written contrast, full coding may span more than patsy's does.
    return Layout(
        blueprint, factors[term_of], pools, len(names) - max(redundant, 0), referenced, design_size
    )


def _operands(terms: Iterable[Collection[str]]) -> set[str]:
    return {label for term in terms for label in term}


def _size(
    coder: Coder,
    plans: Mapping[int, tuple[Term, list[Subterm]]],
    sizes: Ints,
    term_names: list[str],
) -> Size:
    columns = int(sizes.sum())
    if not columns:
        raise RidgeError("The model has no columns: neither an intercept nor a predictor. Add one.")
    widest = term_names[int(sizes.argmax())]
    culprit = widest if sizes.max() > 1 else "the formula"
    limits.check(columns, limits.COLUMNS, "columns in all", culprit, _REMEDY)
    derived = sum(coder.nonzeros(term, part) for term, parts in plans.values() for part in parts)
    return Size(columns, derived, culprit)


def _check_names(names: list[str]) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise RidgeError(
            f"Two coefficients would be named {listing(repeated)}. Rename the column or level."
        )
