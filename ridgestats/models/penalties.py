"""Give each column its penalty: from `unpenalized=`, `penalty=`, `prior=` and `bounds=`.

Splines and factors have penalties of their own by default, and those are made here too.
"""

import functools
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.sparse import csr_array, issparse

from ridgestats.arrays import Floats, Ints, thin_svd
from ridgestats.core.factorise.penalty import (
    ROUNDED,
    Basis,
    MainEffect,
    Penalty,
    eigen_of_matrix,
    eigen_of_root,
    is_symmetric,
    without_idle,
)
from ridgestats.design import limits
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.coding import INTERCEPT, Product
from ridgestats.design.data.dtypes import unmasked
from ridgestats.design.plan import TermFinder
from ridgestats.design.structure import idle_directions
from ridgestats.errors import (
    RidgeError,
    check_number,
    counted,
    listing,
    shown,
    spelling,
    suggestion,
)
from ridgestats.models.options import Difference
from ridgestats.state.spec import BENDS

# The largest penalty factor that a user may give.
MOST_FACTOR = 1e100
# A spline's term is penalised by its bends up to this many columns. A wider one, as beside a
# factor of many levels, would lose its sparse columns.
MOST_COLUMNS = 200
# The variance that the penalty allows a term's bends, beside a number's of 1. It is that of s().
BENDS_VARIANCE = 0.5
# The advice for a labelled matrix that has rows for no column.
_SUBSET_FIRST = (
    "Dropping them from the matrix would fix those coefficients at 0, which is another model. If "
    "it is the inverse of a covariance, such as a kinship, drop them from that, and then invert it."
)


@dataclass(frozen=True, eq=False)
class Bends:
    """The penalty of a term with `ns`, `bs` or `cr`: as in `s()`, only the bends are shrunk.

    The line is free. Shrinking the basis's own coefficients would draw the curve towards its value
    at one end, and so bend a straight effect.
    """

    # The penalty on the term's coefficients b is |root b|^2.
    root: Floats


@dataclass(frozen=True, eq=False)
class Shaped:
    """A penalty that is more than a number: an entry of `penalty=`, or a spline's by default."""

    # As the user wrote it, or the spline's term.
    key: str
    # The terms that it spans.
    terms: list[str]
    # A factor for each column, a matrix, a `Difference` or `Bends`.
    value: Any

    @property
    def is_vector(self) -> bool:
        """Whether it only gives each column a factor, and so mixes no columns."""
        if isinstance(self.value, Difference | Bends):
            return False
        shape = getattr(self.value, "shape", None) or np.asarray(self.value, dtype=object).shape
        return len(shape) < 2

    @property
    def in_words(self) -> str:
        """What the penalty acts on, as a methods paragraph says it."""
        if isinstance(self.value, Bends):
            return BENDS
        if isinstance(self.value, Difference):
            return f"differences of order {self.value.order} between successive coefficients"
        if self.is_vector:
            return "each coefficient with a factor that we gave"
        return "a quadratic form in the coefficients, whose matrix we gave"


class ColumnFinder:
    """Finds the columns that an option names, and reads the values that it gives for them."""

    def __init__(self, terms: TermFinder, blueprint: Blueprint) -> None:
        self._terms = terms
        self.blueprint = blueprint

    @cached_property
    def _by_name(self) -> dict[str, int]:
        """Each coefficient's column, by its name and by that name's plain spelling."""
        places = {name: at for at, name in enumerate(self.blueprint.names)}
        return {spelling(name): at for name, at in places.items()} | places

    @cached_property
    def _by_term(self) -> dict[str, Ints]:
        """Each term's columns."""
        widths = np.bincount(self.blueprint.term_of, minlength=len(self.blueprint.terms))
        columns = np.split(np.arange(widths.sum()), np.cumsum(widths)[:-1])
        return dict(zip(self.blueprint.terms, columns, strict=True))

    def of_terms(self, terms: list[str]) -> Ints:
        """The columns of these terms, in the order in which they are listed."""
        return np.concatenate([self._by_term[term] for term in terms])

    def find(self, argument: str, text: object) -> Ints:
        """The column of a coefficient, or those of some terms in the order that they are named."""
        for name in (str(text), spelling(text)):
            if name in self._by_name:
                return np.array([self._by_name[name]])
        try:
            return self.of_terms(self._terms.find(argument, text))
        except (RidgeError, KeyError):  # The model may have no intercept.
            known = dict.fromkeys([*self.blueprint.names, *self.blueprint.terms])
            advice = suggestion(text, known)
            raise RidgeError(
                f"{argument} names {shown(text)}, which is no coefficient or term. {advice}"
            ) from None

    def values_for(self, argument: str, value: Any, columns: Ints, square: bool = False) -> Floats:
        """The user's `value` as a number for each of the `columns`, or as a `square` matrix.

        One number serves them all. Labelled values go by name.
        """
        if isinstance(value, dict):
            value = pd.Series(value)
        if isinstance(value, pd.Series | pd.DataFrame):
            value = self._aligned(argument, value, columns)
        values = _as_floats(argument, value)
        count = len(columns)
        shape = (count, count) if square else (count,)
        if values.shape not in ((), shape):
            names = listing((self.blueprint.names[column] for column in columns), 3)
            raise RidgeError(
                f"{argument} has the shape {values.shape}, but is for "
                f"{counted(count, 'column')}: {names}."
            )
        return np.broadcast_to(values, shape)

    def _aligned(self, argument: str, labelled: Any, columns: Ints) -> Any:
        """A Series' or a frame's values, in the order of the `columns`.

        A label is a coefficient's name or a factor's level. The default index goes by position.
        """
        if isinstance(labelled.index, pd.RangeIndex):
            return labelled.to_numpy()
        places = {str(label): place for place, label in enumerate(labelled.index)}
        order = []
        for column in columns.tolist():
            name = self.blueprint.names[column]
            bracketed = name.removeprefix(self.blueprint.column_terms[column])
            level = bracketed[1:-1].removeprefix("T.")
            if name not in places and level not in places:
                raise RidgeError(
                    f"{argument} has no entry for {name!r}. Label it by coefficient or level, or "
                    "pass an array to go by position."
                )
            order.append(places[name] if name in places else places[level])
        if len(order) < len(labelled):
            extra = np.delete(labelled.index.to_numpy(), np.array(order)).tolist()
            advice = "Remove them." if labelled.ndim == 1 else _SUBSET_FIRST
            raise RidgeError(f"{argument} has entries for no column: {listing(extra)}. {advice}")
        values = labelled.to_numpy()[order]
        is_square = values.ndim == 2 and values.shape[1] == len(order)
        return values[:, order] if is_square else values


def _as_floats(argument: str, value: Any) -> Floats:
    """The value as a dense array of floats, or a refusal of text or gaps."""
    dense = value.toarray() if issparse(value) else unmasked(value)
    items = np.asarray(dense, dtype=object)
    try:
        values = items.astype(float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    # Text such as "1" would convert.
    is_text = any(isinstance(item, str) for item in items.flat[:1])
    if np.isnan(values).any() or is_text:
        raise RidgeError(f"{argument} must hold numbers; got {shown(value)}.")
    return values


def as_terms(argument: str, value: Any) -> list[Any]:
    """An argument that takes one term or several, as a list."""
    if isinstance(value, str):
        return [value]
    if not np.iterable(value):
        raise RidgeError(f"{argument} must be a term or a list of terms; got {shown(value)}.")
    return list(value)


def read_penalty(
    finder: TermFinder, unpenalized: Any, penalty: Mapping[str, Any] | None
) -> tuple[dict[str, float], list[Shaped]]:
    """The factor of each term that was given one, and the entries that are more than a number.

    The factors are needed to code the terms, while the other entries must wait for the columns.
    """
    entries: list[tuple[str, Any, Any]] = []
    if unpenalized is not None:
        entries += [("unpenalized", text, 0.0) for text in as_terms("unpenalized", unpenalized)]
    if penalty is not None:
        for text, value in penalty.items():
            if isinstance(value, numbers.Number | str | None):
                value = check_number(f"penalty[{text!r}]", value, MOST_FACTOR)
            entries.append(("penalty", text, value))

    by_term: dict[str, float | Shaped] = {}
    shaped = []
    for argument, text, value in entries:
        terms = finder.find(argument, text)
        if not isinstance(value, float):
            value = Shaped(str(text), terms, value)
            shaped.append(value)
        for term in terms:
            if by_term.setdefault(term, value) != value:
                raise RidgeError(f"{term!r} is given two penalty factors. Name it once.")
    if by_term.pop(INTERCEPT, 0):
        raise RidgeError("The intercept is never penalised. Remove it from penalty=.")
    factors = {term: value for term, value in by_term.items() if isinstance(value, float)}
    return factors, shaped


def spline_entries(penalty: Penalty, shaped: list[Shaped], blueprint: Blueprint) -> list[Shaped]:
    """An entry of `Bends` for each penalised spline's term to which the user gave no shape."""
    already_shaped = {term for entry in shaped for term in entry.terms}
    penalised = {blueprint.column_terms[at] for at in penalty.penalised}
    return [
        Shaped(term, [term], bends)
        for term, bends in _bends_of_terms(blueprint)
        if term in penalised and term not in already_shaped
    ]


def _bends_of_terms(blueprint: Blueprint) -> Iterator[tuple[str, Bends]]:
    """Each term that has a spline and no `s()`, with the penalty on its bends."""
    roots = {}
    for label, expression in blueprint.expressions.items():
        curves = expression.curves(blueprint.widths.get(label, 0))
        if curves is None:
            continue
        x, basis = curves
        root = _curvature_root(x, basis, _has_constant(blueprint))
        if root is not None:
            roots[label] = root

    products_by_term: dict[str, list[Product]] = {}
    for product in blueprint.products:
        has_spline = any(label in roots for label, _ in product.parts)
        if has_spline and not blueprint.of_smooth[product.start]:
            term = blueprint.column_terms[product.start]
            products_by_term.setdefault(term, []).append(product)

    for term, products in products_by_term.items():
        if blueprint.column_terms.count(term) <= MOST_COLUMNS:
            blocks = [_root_of_product(product, roots, blueprint) for product in products]
            yield term, Bends(linalg.block_diag(*blocks))


def _has_constant(blueprint: Blueprint) -> bool:
    """Whether the model has a free constant: an intercept, or a baseline hazard."""
    return blueprint.intercept or blueprint.strata is not None


def _curvature_root(x: Floats, basis: Floats, has_constant: bool) -> Floats | None:
    """The root of a spline's penalty, from its `basis` at rising `x`; or None if it cannot bend.

    The penalty is the integral of the squared second derivative, as in O'Sullivan (1986), summed
    over the steps of `x`. It is scaled so that its prior gives the bends `BENDS_VARIANCE`.
    """
    steps = np.diff(x)
    slopes = np.diff(basis, axis=0) / steps[:, None]
    curvature = np.diff(slopes, axis=0) / np.sqrt(steps[1:] + steps[:-1])[:, None]
    line = np.column_stack([np.ones(len(x)), (x - x.mean()) / x.std()])
    curved = basis - line @ np.linalg.lstsq(line, basis, rcond=None)[0]
    bend_count = np.linalg.matrix_rank(curved, ROUNDED * np.linalg.norm(basis))
    if not bend_count:
        return None
    _, stiffness, directions = thin_svd(curvature)
    stiffness = stiffness[:bend_count]
    directions = directions[:bend_count]
    # The core multiplies the penalty by the sum of the columns' variances.
    scale = basis.var(axis=0).sum()
    unit_bends = curved @ directions.T / stiffness
    prior_variance = np.sum(unit_bends.var(axis=0)) / scale
    root = stiffness[:, None] * directions * np.sqrt(prior_variance / BENDS_VARIANCE)
    if has_constant and bend_count + 1 < basis.shape[1]:
        # The basis spans the constant too, which cannot be free twice.
        root = np.vstack([root, basis.mean(axis=0) / np.sqrt(scale * BENDS_VARIANCE)])
    return np.asarray(root)


def _root_of_product(product: Product, roots: dict[str, Floats], blueprint: Blueprint) -> Floats:
    """The root of a product's penalty: each spline's bends, at every column of the other parts."""
    identities = {}
    for label, coding in product.parts:
        width = blueprint.widths.get(label, 1) if coding is None else coding.shape[1]
        identities[label] = np.eye(width)
    blocks = []
    for label in identities:
        if label in roots:
            matrices = identities | {label: roots[label]}
            # The first part varies fastest, so it comes last in the Kronecker product.
            blocks.append(functools.reduce(np.kron, reversed(matrices.values())))
    return np.vstack(blocks)


def with_main_effects(penalty: Penalty, shaped: list[Shaped], blueprint: Blueprint) -> Penalty:
    """The penalty in which a factor's main effect, beside a constant, is penalised by its variance.

    That does not depend on the reference level. It is for factors of three levels or more that are
    coded by contrasts, and to which the user gave no shape.
    """
    if not penalty.standardize or not _has_constant(blueprint):
        return penalty
    already_shaped = {term for entry in shaped for term in entry.terms}
    effects = []
    for product in blueprint.products:
        label, coding = product.parts[0]
        if coding is None or len(product.parts) > 1 or label in already_shaped:
            continue
        levels, width = coding.shape
        columns = product.start + np.arange(width)
        if width < 2 or width != levels - 1 or not penalty.factors[columns].all():
            continue
        if blueprint.column_terms[product.start] != label:
            continue  # It is the margin of an interaction.
        if _is_dummies(coding):
            effects.append(MainEffect(columns))
            continue
        contrast = coding.toarray()
        tells_levels_apart = np.linalg.matrix_rank(np.diff(contrast, axis=0)) == width
        if tells_levels_apart:
            effects.append(MainEffect(columns, contrast))
    return replace(penalty, main_effects=effects)


def _is_dummies(coding: csr_array) -> bool:
    """Whether each column of a factor's coding is 1 at a level of its own, and otherwise 0."""
    width = coding.shape[1]
    return bool(coding.nnz == width and np.all(coding.data == 1) and coding.sum(axis=1).max() == 1)


def with_shapes(penalty: Penalty, shaped: list[Shaped], finder: ColumnFinder) -> Penalty:
    """The penalty with its `shaped` entries applied.

    A vector gives its columns' factors. A matrix becomes a rotation of its columns to its
    eigenvectors, which then share one scale and have its eigenvalues in their factors.
    """
    factors = penalty.factors.copy()
    pools = penalty.pools.copy()
    rotations: list[tuple[Ints, Floats]] = []
    for entry in shaped:
        columns = finder.of_terms(entry.terms)
        argument = f"penalty[{entry.key!r}]"
        if entry.is_vector:
            vector = finder.values_for(argument, entry.value, columns).tolist()
            name = f"Each value of {argument}"
            factors[columns] = [check_number(name, factor, MOST_FACTOR) for factor in vector]
            continue
        _check_can_rotate(argument, entry, columns, finder.blueprint)
        rotation, eigenvalues = _eigen_directions(argument, entry, columns, finder)
        so_far = Basis(rotations=tuple(rotations))
        idle = _idle_within(columns, factors, so_far, finder.blueprint)
        rotation, eigenvalues = without_idle(rotation, eigenvalues, idle)
        # A basis takes its columns in rising order, whatever the order in which they were named.
        order = np.argsort(columns)
        factors[columns[order]] *= eigenvalues
        pools[columns] = columns.min()
        rotations.append((columns[order], rotation[order]))
    basis = Basis(rotations=tuple(rotations))
    term_factors = penalty.factors if rotations else None
    return replace(penalty, factors=factors, pools=pools, basis=basis, term_factors=term_factors)


def _check_can_rotate(argument: str, entry: Shaped, columns: Ints, blueprint: Blueprint) -> None:
    """Refuse a matrix or a difference on a smooth, several wide terms, or too many columns."""
    if len(entry.terms) not in (1, len(columns)) or blueprint.of_smooth[columns].any():
        raise RidgeError(
            f"{argument} must be for one term that is no s(), or for terms of one column each."
        )
    limits.check(len(columns), limits.STRUCTURED_COLUMNS, "columns", argument, "Split it in parts.")


def _eigen_directions(
    argument: str, entry: Shaped, columns: Ints, finder: ColumnFinder
) -> tuple[Floats, Floats]:
    """The eigenvectors and the eigenvalues of an entry's penalty matrix."""
    if isinstance(entry.value, Bends):
        return eigen_of_root(entry.value.root)
    if isinstance(entry.value, Difference):
        return eigen_of_root(
            _difference_root(argument, entry.value.order, columns, finder.blueprint)
        )
    matrix = finder.values_for(argument, entry.value, columns, square=True)
    if not np.isfinite(matrix).all() or not is_symmetric(matrix):
        raise RidgeError(f"{argument} must be finite and symmetric. For a root D, give D.T @ D.")
    rotation, eigenvalues = eigen_of_matrix(matrix)
    if eigenvalues.min() < 0:
        raise RidgeError(
            f"{argument} must be positive semi-definite, but has the eigenvalue "
            f"{eigenvalues.min():.3g}. If rounding did that, give it with more digits."
        )
    return rotation, eigenvalues


def _difference_root(argument: str, order: int, columns: Ints, blueprint: Blueprint) -> Floats:
    """The matrix D for which D b are the differences of this `order`: Eilers and Marx (1996)."""
    effects = _successive_effects(argument, columns, blueprint)
    if len(effects) <= order:
        raise RidgeError(
            f"{argument} takes differences of order {order}, which needs more than "
            f"{len(effects)} columns or levels. To span several terms, name them in one key, "
            "as 'a + b + c' or starts_with('x_') does."
        )
    return np.diff(effects, order, axis=0)


def _successive_effects(argument: str, columns: Ints, blueprint: Blueprint) -> Floats:
    """Rows that give, from the coefficients, a factor's effect at each level; or else each one."""
    products = [product for product in blueprint.products if product.start in columns]
    codings = [coding for product in products for _, coding in product.parts if coding is not None]
    spans_terms = len(np.unique(blueprint.term_of[columns])) > 1
    if not codings or spans_terms:
        return np.eye(len(columns))
    if len(codings) > 1 or codings[0].shape[1] != len(columns):
        raise RidgeError(
            f"{argument} crosses a factor with more than numbers, so its columns have no one "
            "order. Give a matrix."
        )
    return np.asarray(codings[0].toarray())


def _idle_within(columns: Ints, factors: Floats, so_far: Basis, blueprint: Blueprint) -> Floats:
    """The directions among these `columns` that unpenalised columns of other terms can cancel.

    The `factors` are in the basis of the rotations that have been made `so_far`.
    """
    idle = idle_directions(blueprint)
    if so_far.rotations and idle.shape[1]:
        rotated = so_far.functionals(idle.T.toarray()).T
        idle = csr_array(rotated * (np.abs(rotated) > ROUNDED))
    other_penalised = np.setdiff1d(np.flatnonzero(factors), columns)
    elsewhere = idle[other_penalised]
    within = idle[columns].toarray()
    if not elsewhere.nnz:
        return np.asarray(within)
    # Keep only the combinations that move no other penalised column.
    return np.asarray(within @ linalg.null_space(elsewhere.toarray(), ROUNDED))


def with_prior(penalty: Penalty, prior: Mapping[str, Any], finder: ColumnFinder) -> Penalty:
    """The penalty that draws the coefficients that `prior=` names towards its values, and not 0."""
    # NaN marks a coefficient that no entry has named yet.
    values = np.full(len(penalty.names), np.nan)
    is_shrunk = penalty.shrunk | finder.blueprint.of_smooth
    for key, value in prior.items():
        columns = finder.find("prior", key)
        given = finder.values_for(f"prior[{key!r}]", value, columns)
        if not is_shrunk[columns].all():
            raise RidgeError(
                f"prior names {shown(key)}, which is not penalised, so nothing would draw it "
                "there. Leave it out, as params.drop('Intercept') does, or fix it with offset()."
            )
        earlier = values[columns]
        disagrees = ~np.isnan(earlier) & (earlier != given)
        if np.isinf(given).any() or disagrees.any():
            raise RidgeError(
                f"prior[{key!r}] must be finite, and agree with any other entry for it."
            )
        values[columns] = given
    values = np.nan_to_num(values)
    if not values.any():
        return penalty
    return replace(penalty, basis=replace(penalty.basis, prior=values))


def with_class_priors(penalty: Penalty, prior: Mapping[Any, Any], finder: ColumnFinder) -> Penalty:
    """The penalty of a multinomial model, whose `prior=` maps each class to its coefficients.

    What all the classes share changes no probability, so it is taken out.
    """
    classes = finder.blueprint.classes
    values = np.zeros((len(penalty.names), len(classes)))
    for key, of_class in prior.items():
        if key not in classes or not hasattr(of_class, "items"):
            raise RidgeError(
                f"With classes, prior must map each of {listing(classes, 3)} to its coefficients, "
                f"as {{{classes[0]!r}: {{'x': 0.5}}}} does; got the key {shown(key)}."
            )
        given = with_prior(penalty, of_class, finder).basis.prior
        values[:, classes.index(key)] = 0 if given is None else given
    centred = None
    if values.any():
        centred = values - values.mean(axis=1, keepdims=True)
    return replace(penalty, basis=replace(penalty.basis, prior=centred))


def with_bounds(penalty: Penalty, bounds: Mapping[str, Any], finder: ColumnFinder) -> Penalty:
    """The penalty with the limits that `bounds=` sets on its coefficients.

    The key "." is every penalised coefficient, and any other key overrides it.
    """
    width = len(penalty.names)
    limits.check(width, limits.BOUNDED_COLUMNS, "columns", "bounds=", "Fit fewer, or without it.")
    all_ends = np.array([[-np.inf], [np.inf]]).repeat(width, axis=1)
    is_named = np.full(width, False)
    dot_first = sorted(bounds.items(), key=lambda entry: entry[0] != ".")
    for key, pair in dot_first:
        columns = np.flatnonzero(penalty.shrunk) if key == "." else finder.find("bounds", key)
        ends = _read_ends(f"bounds[{key!r}]", pair, columns, finder)
        lower, upper = ends
        is_empty = (lower > upper) | (lower == np.inf) | (upper == -np.inf)
        disagrees = is_named[columns] & np.any(all_ends[:, columns] != ends, axis=0)
        clashing = columns[is_empty | disagrees]
        if len(clashing):
            raise RidgeError(
                f"The bounds of {listing(penalty.names[column] for column in clashing)} "
                f"contradict each other; got {shown(pair)}. Give each one pair, the lower first."
            )
        all_ends[:, columns] = ends
        is_named[columns] = key != "."
    return replace(penalty, bounds=all_ends)


def _read_ends(argument: str, pair: Any, columns: Ints, finder: ColumnFinder) -> Floats:
    """The lower and the upper bound of each of the `columns`, (2, k). None leaves an end open."""
    if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
        raise RidgeError(f"{argument} must be (lower, upper), as (0, None) is; got {shown(pair)}.")
    if finder.blueprint.of_smooth[columns].any():
        raise RidgeError(
            f"{argument}, or positive=True, covers a smooth, whose coefficients' signs mean "
            "nothing. Name the other terms in bounds=."
        )
    lower, upper = pair
    lower = finder.values_for(argument, -np.inf if lower is None else lower, columns)
    upper = finder.values_for(argument, np.inf if upper is None else upper, columns)
    return np.array([lower, upper])
