"""A model without its ridge penalty, from which the statements about its coefficients come.

A smooth's bends, and levels that are taken as sampled, are shrunk as REML finds best. The other
columns are left unpenalised, by a penalty too slight to matter: that needs no choice among
collinear columns, and leaves full coding its meaning.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask
from ridgestats.core.factorise.coefficient_map import NullSpace
from ridgestats.core.factorise.factorised import FactorisedDesign
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.inference.covariance import lacks_scale
from ridgestats.core.inference.path import HasErrors, NoReferenceError
from ridgestats.core.inference.terms import Components, ratio_test
from ridgestats.core.tuning.path import HasSpectrum
from ridgestats.core.tuning.per_term import with_multipliers
from ridgestats.errors import counted

# The penalty that frees columns, over the square of their least singular value.
SLIGHT = 1e-10
# The penalty that removes a group, over the sum of squares of its columns.
PROHIBITIVE = 1e6
# REML is alternated with the fit at most this many times.
MOST_ROUNDS = 12
# That ends when REML's gradient, in degrees of freedom, is within this.
AIMED_GRADIENT = 1e-3
# REML often flattens a weak curve, so a smooth keeps about half or more of so many bends.
LEAST_BENDS = 4
# Sampled levels take this share of REML's penalty in a linear fit, so that a column which varies
# within them is still judged within them.
WITHIN_LEVELS = 1e-3
# The cause that is given where the columns leave no residual degrees of freedom.
NO_ROOM = "without the penalty the columns can fit every row"


@dataclass(frozen=True, eq=False)
class Unpenalised:
    """A model in which only smooths and sampled levels keep a penalty."""

    # The penalised model.
    path: HasErrors
    # The group of each of its penalised columns, (q,).
    groups: Ints
    # The weight of a row that counts as one observation.
    unit: float
    # The groups that are a smooth's bends.
    smooths: Sequence[int] = ()
    # The groups that are left out of the model.
    absent: Sequence[int] = ()
    # The groups whose levels are taken as sampled.
    sampled: Sequence[int] = ()

    @property
    def still_penalised(self) -> list[int]:
        """The groups that keep a penalty."""
        return sorted({*self.smooths, *self.sampled})

    @cached_property
    def _is_free(self) -> Mask:
        """Whether each penalised column loses its penalty."""
        return ~np.isin(self.groups, [*self.still_penalised, *self.absent])

    @cached_property
    def free_design(self) -> FactorisedDesign:
        """The design of the columns that are left unpenalised."""
        data = self.path.data
        if self._is_free.all():
            return data.design
        multipliers = np.where(self._is_free, 1, np.inf)
        without_responses = replace(data, responses=(), canonical=None)
        return with_multipliers(without_responses, multipliers).design

    def check_room(self) -> None:
        """Refuse if the rows or the events are too few for statements to hold."""
        data = self.path.data
        spectrum = self.free_design.spectrum
        columns = spectrum.free_count + spectrum.rank
        copies = sum(response.spectrum.copies for response in data.responses)
        if columns >= spectrum.count - copies:
            raise NoReferenceError(NO_ROOM)
        check_events(self.path.model.events(), columns, least_for_each=1)

    def solve(self) -> tuple[HasErrors, Solution]:
        """The reference fit, with the path that it lies on."""
        self.check_room()
        if self._is_free.all():
            return self.path, self.path.solve_reference(0.0, self.unit)
        lams = self._starting_lams()
        path, solution = self._fit_at(lams)
        if not self.still_penalised:
            return path, solution
        for _ in range(MOST_ROUNDS):
            # The path's columns are scaled by the present penalties, so each variance starts at 1.
            model = self._components(path, solution)
            live = [group for group in self.still_penalised if group in model.roots]
            log_variances = model.variances(live, np.zeros(len(live)), AIMED_GRADIENT)
            if not log_variances.any():
                break
            lams[live] /= np.exp(log_variances)
            path, solution = self._fit_at(lams)
        eased = self._eased(lams, path.column_edf(solution) / path.model.predictors)
        if np.array_equal(eased, lams):
            return path, solution
        return self._fit_at(eased)

    def variance_test(self, group: int) -> tuple[float, float]:
        """The statistic and p-value for the variance of one of the absent groups."""
        path = self.path
        if isinstance(path, HasSpectrum):
            # Its working response is the same at every fit, so the cheapest will do.
            self.check_room()
            solution = path.solve(np.inf)
        else:
            path, solution = self.solve()
        model = self._components(path, solution)
        if group not in model.roots:
            raise NoReferenceError("the other terms' columns span its own")
        return model.test(group, [other for other in self.still_penalised if other in model.roots])

    def _starting_lams(self) -> Floats:
        """Each group's first penalty: slight if it is free, and prohibitive if it is absent."""
        design = self.path.data.design
        column_squares = design.map.right_row_squares(design.spectrum.singular)
        group_squares = np.bincount(self.groups, column_squares)
        free_singular = self.free_design.spectrum.singular
        least_singular = free_singular.min(initial=np.sqrt(group_squares.max()))
        lams = np.full(len(group_squares), SLIGHT * least_singular**2)
        for group in self.still_penalised:
            lams[group] = np.median(column_squares[self.groups == group]) or 1
        for group in self.absent:
            lams[group] = (PROHIBITIVE * group_squares[group]) or 1
        return lams

    def _fit_at(self, lams: Floats) -> tuple[HasErrors, Solution]:
        """The path on which lam = 1 gives each group these penalties, and its fit there."""
        path = self.path.on(with_multipliers(self.path.data, lams[self.groups]))
        return path, path.solve_reference(1.0, self.unit)

    def _components(self, path: HasErrors, solution: Solution) -> Components:
        """The linear model that a fit is near, with the unpenalised columns projected out."""
        response, root = path.components(solution)
        model = Components.beside(response, root, self.groups, self._is_free)
        return replace(model, most_signal=path.model.most_signal)

    def _eased(self, lams: Floats, column_edf: Floats) -> Floats:
        """REML's penalties, made light enough for statements to hold."""
        eased = lams.copy()
        edf = column_edf[self.path.data.design.penalty.penalised]
        for group in self.smooths:
            bend_edf = np.sort(edf[(self.groups == group) & (edf > 0)])
            least = bend_edf[-LEAST_BENDS:].min(initial=0.5)
            # A bend that keeps this share would keep a half at this multiple of its penalty.
            eased[group] *= least / (1 - least)
        if isinstance(self.path, HasSpectrum):
            eased[list(self.sampled)] *= WITHIN_LEVELS
        return eased


def overall_variance_test(path: HasErrors, unit: float) -> tuple[float, float]:
    """The statistic and p-value for the variance of all the penalised columns together."""
    if isinstance(path, HasSpectrum):
        response = path.data.spectrum.distinct
        is_exact_fit = response.ols_df and not response.ols_rss
        if not response.scores.any() or is_exact_fit:
            raise NoReferenceError("the data have no noise")
    else:
        response, _ = path.components(path.solve_reference(np.inf, unit))
    return ratio_test(response, path.model.most_signal)


def check_events(events: float, columns: int, least_for_each: int) -> None:
    """Refuse a fit without the penalty if it has too few events for each of its columns."""
    if events < least_for_each * columns:
        raise NoReferenceError(
            f"the data have {counted(int(events), 'event')} for a design of rank {columns:,}, "
            "which is too few for a fit without the penalty"
        )


def uninformed_directions(design: FactorisedDesign, null_space: NullSpace) -> Floats:
    """Two random changes of the coefficients, (2, p), that move no row. They may be 0."""
    mapping = design.map
    drawn = np.random.default_rng(0).normal(size=(2, len(mapping.penalised)))
    scaled = null_space.parts(drawn * mapping.live)
    shifted = mapping.coefficients(np.zeros((len(mapping.free), 2)), scaled.T)
    # A constant column has no scaled coefficient, but nothing determines its own either.
    is_constant = lacks_scale(design)
    shifted[mapping.penalised[is_constant]] = drawn.T[is_constant]
    return mapping.unshifted(shifted, 0.0).T
