"""A factorised design, the responses that it serves, and their rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ridgestats.arrays import Floats, Ints, as_slice
from ridgestats.core.factorise.coefficient_map import CoefficientMap
from ridgestats.core.factorise.null_space import NullSpace
from ridgestats.core.factorise.prepared import NotStoredError, PathData, PenalisedDesign
from ridgestats.core.factorise.rotated import RotatedRows, Rotator
from ridgestats.core.factorise.spectrum import Projection, Spectrum, Stack
from ridgestats.core.rows.blocks import Block, HeldRows, with_responses
from ridgestats.core.rows.moments import FoldOf, Moments

# Rotated rows are kept between passes up to this many cells.
MOST_KEPT_CELLS = 4_000_000


@dataclass(frozen=True, eq=False)
class FactorisedDesign(PenalisedDesign):
    """All that is known of X without its rows. A stored fit may withhold the map."""

    spectrum: Spectrum
    held_map: CoefficientMap | None

    @property
    def map(self) -> CoefficientMap:
        if self.held_map is None:
            raise NotStoredError(
                "This needs the cross-products of the training rows, which the file leaves out: it "
                "was saved with covariance=False, or they would have given a row away (such as the "
                "only row of a level). Save with covariance=True, or use pickle."
            )
        return self.held_map

    @cached_property
    def null_space(self) -> NullSpace:
        return NullSpace(self.spectrum, self.map)

    def functionals(self, rows: Floats) -> Floats:
        """Rows a, (k, p), as those that give a'b, up to a constant, from the shifted theta."""
        return self.map.shifted(self.penalty.basis.functionals(rows))

    def units(self, columns: Ints) -> Floats:
        """The `functionals` that pick out these coefficients."""
        return self.functionals((columns[:, None] == np.arange(self.map.width)).astype(float))

    def formed(self) -> "FactorisedDesign":
        """With V as an array, which is quicker if it is to serve many values of `lam`."""
        return replace(self, held_map=replace(self.map, held_right=self.map.right))

    def canonical_coefficients(self, theta: Floats) -> Floats:
        """Coefficients of the shifted columns, (p, L), that fit [Q, F] @ theta, (M + r, L)."""
        free, singular = self.spectrum.free_count, self.spectrum.singular
        scaled = self.map.right @ (theta[free:] / singular[:, None])
        return self.map.coefficients(theta[:free], scaled)


@dataclass(frozen=True, eq=False)
class Response:
    """One response less its offset. The core fits it less `shift`, as it does the columns.

    `resid` is its column of E, if the rows were decomposed.
    """

    spectrum: Projection
    shift: float
    mean: float
    sd: float
    resid: Floats | None = None


@dataclass(frozen=True, eq=False)
class FactorisedData(PathData):
    """A design with any number of responses, its rows if they are at hand, and what its route kept.

    `canonical` is [Q, F] of the rows. `folds` holds the sums of each fold of `fold_of`.
    """

    design: FactorisedDesign
    responses: tuple[Response, ...] = ()
    canonical: Floats | None = None
    refinable: bool = False
    fold_of: FoldOf | None = None
    folds: dict[int, Moments] | None = None

    @property
    def has_map(self) -> bool:
        return self.design.held_map is not None

    @property
    def response(self) -> Response:
        (only,) = self.responses
        return only

    def of_responses(self, some: Sequence[int]) -> "FactorisedData":
        """The same design, with only some of the responses."""
        if len(some) == len(self.responses):
            return self
        rows = (
            None
            if self.held_rows is None
            else with_responses(self.held_rows, as_slice(np.asarray(some)))
        )
        responses = tuple(self.responses[at] for at in some)
        return FactorisedData(self.design, rows, responses, self.canonical, self.refinable)

    @classmethod
    def joined(cls, each: Sequence["FactorisedData"]) -> "FactorisedData":
        """Of single responses that share a design. It has their rows if those are in memory."""
        first, blocks = each[0], [one.held_rows and one.held_rows.held for one in each]
        if len(each) == 1:
            return first
        ys = [block.y for block in blocks if block]
        rows = HeldRows(replace(first.rows.head(1), y=np.array(ys).T)) if ys else None
        responses = tuple(one.response for one in each)
        return cls(first.design, rows, responses, first.canonical, first.refinable)

    @property
    def spectrum(self) -> Projection:
        return self.response.spectrum

    @cached_property
    def stack(self) -> Stack:
        return Stack.of([response.spectrum for response in self.responses])

    @property
    def shift(self) -> Floats:
        """Of [X, Y]."""
        return np.append(self.design.map.shift, [response.shift for response in self.responses])

    @cached_property
    def rotation(self) -> Floats:
        """The (p + k, M + r + k) matrix that takes shifted rows of [X, Y] to rows of [Q, F, E]."""
        design, count = self.design, len(self.responses)
        free, size = design.spectrum.free_count, design.spectrum.free_count + design.spectrum.rank
        scaled = np.zeros((len(design.map.penalised), size))
        scaled[:, free:] = design.map.right / design.spectrum.singular
        columns = [design.map.coefficients(np.eye(free, size), scaled)]
        columns += [-design.map.ridge_path(self.stack, np.zeros(count))] if count else []
        return np.vstack([np.hstack(columns), np.eye(count, size + count, size)])

    @property
    def rotator(self) -> Rotator:
        """Turns any of the rows, and needs none of the others."""
        shift, rotation = self.shift, self.rotation
        size = rotation.shape[1] - len(self.responses)

        def canonical(part: Block) -> tuple[Floats, Floats]:
            basis, resid = np.hsplit(part.weighted(shift).times(rotation), [size])
            return basis, resid

        return self._rotator(canonical)

    @cached_property
    def rotated(self) -> RotatedRows:
        if self.canonical is None and not self._is_small:
            return RotatedRows(self.rows, self.rotator, kept=False)
        block = self.rows.head(self.design.stats.rows)
        if self.canonical is None:
            basis, resid = self.rotator.canonical(block)
        else:
            residuals: list[Any] = [response.resid for response in self.responses]
            basis, resid = self.canonical, np.reshape(residuals, (len(residuals), len(block))).T
        rotator = self._rotator(lambda part: (basis[part.span], resid[part.span]))
        return RotatedRows(HeldRows(block), rotator, kept=True)

    @property
    def rotates_cheaply(self) -> bool:
        """Whether `rotated` takes little time and no pass over chunks."""
        in_memory = self.held_rows is not None and self.held_rows.held is not None
        return in_memory and (self.canonical is not None or self._is_small)

    @property
    def _is_small(self) -> bool:
        return self.design.stats.rows * len(self.shift) <= MOST_KEPT_CELLS

    def _rotator(self, canonical: Callable[[Block], tuple[Floats, Floats]]) -> Rotator:
        has_residual = np.array([each.spectrum.ols_rss > 0 for each in self.responses], dtype=bool)
        return Rotator(canonical, self.design.spectrum, self.design.map.negligible, has_residual)
