"""A fit as the package holds it. The results classes put labels on this, and storage writes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Mask
from ridgestats.core.factorise.basis import Basis
from ridgestats.core.factorise.factorised import FactorisedData, FactorisedDesign
from ridgestats.core.factorise.penalty import Penalty
from ridgestats.core.factorise.prepared import PathData
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.factorise.spectrum import Projection, at_lam
from ridgestats.core.inference.clusters import Jackknife, Nesting, TwoWay
from ridgestats.core.inference.collinearity import condition_numbers, spans_constant
from ridgestats.core.inference.covariance import Covariance
from ridgestats.core.inference.covariance_types import CovarianceType, Meat
from ridgestats.core.inference.estimates import Estimates
from ridgestats.core.inference.path import HasDeletions, HasErrors
from ridgestats.core.inference.residuals import durbin_watson, mean_antilog
from ridgestats.core.inference.sandwich import Sandwich
from ridgestats.core.rows.blocks import Block, HeldRows, Rows
from ridgestats.core.rows.moments import ColumnStats
from ridgestats.core.tuning.choice import Choice
from ridgestats.core.tuning.path import FactorisedPath, HasSpectrum, LinearPath, Path, TraceValues
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data.sources import Source
from ridgestats.design.data.table import Tally
from ridgestats.design.logarithm import logarithm_of
from ridgestats.design.redundancy import idle_directions
from ridgestats.errors import RidgeError
from ridgestats.notes import Note


@dataclass(frozen=True, eq=False)
class PenaltyGroups:
    """PerTerm's `lam` for each group, and each penalised column's place among them."""

    lams: dict[str, float]
    of_columns: Sequence[int]


@dataclass(frozen=True, eq=False)
class Spec:
    """What was asked for and what the data were like: all that does not change with `lam`.

    `kind` and `settings` make the path. `untestable` lists the terms whose errors mean nothing.
    """

    kind: str
    settings: dict[str, Any]
    blueprint: Blueprint
    tally: Tally
    weighted: bool
    referenced: list[str]
    cautions: tuple[Note, ...]
    covariance: CovarianceType | None = None
    event: Any = None
    groups: PenaltyGroups | None = None
    untestable: Sequence[int] = ()
    weights_column: str | None = None
    nesting: Nesting | None = None

    def each(self) -> list["Spec"]:
        """That of each response."""
        places = range(len(self.blueprint.responses))
        return [replace(self, blueprint=replace(self.blueprint, own=at)) for at in places] or [self]


@dataclass(frozen=True, eq=False)
class FitState:
    """`index` labels the rows if they are in memory, and `source` has their variables.

    `validator` refits the model to some of them. Neither is stored.
    A stored fit is given the cached properties and the `meats` that it could not compute.
    """

    spec: Spec
    path: Path
    choice: Choice
    solution: Solution
    index: pd.Index | None = None
    source: Source | None = None
    validator: Any = None
    meats: dict[float, Meat] = field(default_factory=dict)

    @property
    def data(self) -> PathData:
        return self.path.data

    @property
    def penalty(self) -> Penalty:
        return self.data.design.penalty

    @property
    def stats(self) -> ColumnStats:
        return self.data.design.stats

    @property
    def design(self) -> FactorisedDesign:
        """The design that gives the errors and the degrees of freedom."""
        return self.path.require(FactorisedPath, "this").design_at(self.solution)

    @property
    def lam(self) -> float:
        return self.solution.lam

    def with_lam(self, lam: float) -> "FitState":
        solution = self.path.solve(lam)
        return replace(self, choice=Choice(lam, "fixed"), solution=solution, meats={})

    def held(self, need: str) -> tuple[Block, pd.Index]:
        block = self.data.require_rows(need).held
        if block is None or self.index is None:
            raise RidgeError(
                f"{need} has a value for each row, and these data came in chunks. Get the values "
                "chunk by chunk: fit.predict(chunk) for fitted values, the response less that for "
                "residuals, and fit.influence(chunk) for a ridge fit's diagnostics."
            )
        return block, self.index.copy()

    @cached_property
    def names(self) -> pd.Index:
        return pd.Index(self.spec.blueprint.names)

    @property
    def counted(self) -> bool:
        """Whether some row stands for several."""
        return self.stats.count > self.stats.rows

    @property
    def edf(self) -> float:
        return self.path.edf(self.solution)

    @property
    def df_resid(self) -> float:
        if not np.isnan(self.solution.statistics.edf):
            return self.stats.count - self.edf
        return at_lam(self.design.spectrum.df_resid, self.lam)

    @property
    def norm(self) -> float:
        return self.penalty.norm(self.solution.params, self.stats)

    @cached_property
    def params(self) -> Floats:
        params, bounds = self.basis.params(self.solution.params), self.penalty.bounds
        if bounds is None or (sides := self.solution.statistics.sides) is None:
            return params
        return np.select([sides < 0, sides > 0], list(bounds), np.clip(params, *bounds))

    @property
    def basis(self) -> Basis:
        return self.penalty.basis

    @property
    def at_bound(self) -> Mask:
        sides = self.solution.statistics.sides
        return np.full(len(self.names), False) if sides is None else sides != 0

    @property
    def column_sd(self) -> Floats:
        return self.data.design.data_stats.sd

    @property
    def response_moments(self) -> tuple[float, float]:
        """The mean and SD of a linear fit's response, less any offset of the formula's."""
        stats, at = self.basis.stats, len(self.names) + (self.spec.blueprint.own or 0)
        own = self.factorised.response
        return (own.mean, own.sd) if stats is None else (stats.mean[at], stats.sd[at])

    @property
    def spectrum(self) -> Projection:
        """What gives a linear fit's RSS, and the statistics that follow from it."""
        return self.path.require(LinearPath, "this").spectrum_at(self.solution)

    @property
    def factorised(self) -> FactorisedData:
        return self.path.require(FactorisedPath, "this").data

    @property
    def with_errors(self) -> HasErrors:
        return self.path.require(HasErrors, "standard errors")

    @property
    def term_lams(self) -> Floats:
        """The `lam` of each term, times its factor if it has just one; 0 if it is unpenalised."""
        penalty, term_of = self.penalty, self.spec.blueprint.term_of
        factors = pd.Series(penalty.factors[penalty.penalised]).groupby(term_of[penalty.penalised])
        own = factors.max().where(factors.max() == factors.min(), 1.0)
        lams = own.reindex(range(len(self.spec.blueprint.terms)), fill_value=0.0).to_numpy(
            copy=True
        )
        by_column = np.ones(len(term_of))
        if groups := self.spec.groups:
            by_column[penalty.penalised] = np.array([*groups.lams.values()])[groups.of_columns]
            uneven = np.isin(term_of, own.index[factors.max() != factors.min()]) & (
                penalty.factors > 0
            )
            lams[term_of[uneven]] = by_column[uneven]
        for at, _ in self.basis.turns:
            lams[term_of[at]] = by_column[at][penalty.factors[at].argmax()]
        lams[(lams > 0) & (lams < np.inf)] *= self.lam
        return np.asarray(lams)

    @cached_property
    def trace(self) -> TraceValues:
        trace = self.path.trace(self.choice)
        params, bounds = self.basis.params(trace.params), self.penalty.bounds
        return replace(trace, params=params if bounds is None else np.clip(params.T, *bounds).T)

    @cached_property
    def inert(self) -> Mask:
        """The columns that the unpenalised ones span, and so get 0."""
        inert = np.zeros(len(self.names), dtype=bool)
        if isinstance(self.path, FactorisedPath):
            inert[self.design.map.penalised] = self.design.map.inert
        return inert & ~self.basis.turned(len(inert))

    @cached_property
    def centred(self) -> bool:
        return spans_constant(self.design)

    @cached_property
    def conditioning(self) -> tuple[float, float]:
        return condition_numbers(self.design, self.lam)

    @cached_property
    def column_edf(self) -> Floats:
        return self.with_errors.column_edf(self.solution)

    @cached_property
    def loo(self) -> float:
        path = self.path.require(HasSpectrum, "loo")
        self.data.require_rows("loo")
        return at_lam(partial(path.score, "loo"), self.lam)

    @cached_property
    def cheap_loo(self) -> float | None:
        """`loo`, if it takes little time and no pass over chunks."""
        is_cheap = isinstance(self.path, HasSpectrum) and self.path.data.rotates_cheaply
        return self.loo if is_cheap else None

    @cached_property
    def durbin_watson(self) -> float:
        return self._durbin_watson(self.data.require_rows("durbin_watson"))

    @cached_property
    def cheap_durbin_watson(self) -> tuple[float, int] | None:
        """With no pass over chunks: that of the first rows, and their number."""
        if self.data.held_rows is None:
            return None
        head = self.data.rows.head(1)
        return self._durbin_watson(HeldRows(head)), len(head)

    def _durbin_watson(self, rows: Rows) -> float:
        is_exact = at_lam(self.spectrum.rss, self.lam) == 0
        return np.nan if is_exact else durbin_watson(rows, self.solution)

    @cached_property
    def smearing(self) -> float | None:
        """The mean of the residuals' antilogs, if the response is a log."""
        log = logarithm_of(self.spec.blueprint)
        if log is None:
            return None
        return mean_antilog(self.data.require_rows("smear=True"), self.solution, log.per_unit)

    @property
    def pinned(self) -> list[str]:
        """The terms for which the cluster errors that were asked for would be far too small."""
        nesting = self._nesting_at(self.lam)
        return [] if nesting is None else nesting.pinned

    def _nesting_at(self, lam: float) -> Nesting | None:
        matters = 0 < lam < np.inf and not isinstance(self.spec.covariance, Jackknife)
        return self.spec.nesting if matters else None

    @property
    def covariance_type(self) -> CovarianceType:
        """That which was asked for, unless `pinned` terms call for the jackknife."""
        asked = self.spec.covariance
        assert asked is not None
        has_jackknife = isinstance(self.path, HasDeletions) and not isinstance(asked, TwoWay)
        return Jackknife() if self.pinned and has_jackknife else asked

    @property
    def withholds_errors(self) -> bool:
        return bool(self.pinned) and not isinstance(self.covariance_type, Jackknife)

    @cached_property
    def covariance(self) -> Covariance:
        def meat() -> Meat:
            found = self.meat(self.lam)
            return replace(found, matrix=found.matrix * np.nan) if self.withholds_errors else found

        return self.with_errors.covariance(self.covariance_type, self.solution, meat, self.idle)

    @cached_property
    def idle(self) -> csr_array:
        """The directions, (p, k), that full coding leaves unidentified."""
        return idle_directions(self.spec.blueprint)

    @cached_property
    def errors(self) -> tuple[Floats, float]:
        """The standard errors, and their tests' degrees of freedom."""
        return np.sqrt(self.covariance.coefficient_variances()), self.covariance.canonical.df

    @property
    def estimates(self) -> Estimates:
        return Estimates(self.params, *self.errors)

    def combinations(self, rows: Floats) -> Estimates:
        """Of `rows` @ params, (k, p). A bound that binds has cut off one side of their errors."""
        errors = np.sqrt(self.covariance.contrast_variances(rows))
        errors[rows[:, self.at_bound].any(axis=1)] = np.nan
        return Estimates(rows @ self.params, errors, self.covariance.canonical.df)

    @property
    def is_robust(self) -> bool:
        return isinstance(self.spec.covariance, Sandwich)

    def meat(self, lam: float) -> Meat:
        """The robust covariance's, from the residuals at `lam`."""
        nesting = self._nesting_at(lam)
        kind = self.covariance_type if nesting else self.spec.covariance
        assert isinstance(kind, Sandwich)
        if lam not in self.meats:
            _ = self.design.map  # A fit stored without it has no meats either, and says so.
            self.data.require_rows(f"cov_type={kind.name!r} at another lam")
            scores = self.with_errors.scores(self.solution, lam)
            self.meats[lam] = kind.meat(replace(scores, homes=nesting.homes if nesting else {}))
        return self.meats[lam]


@dataclass(frozen=True, eq=False)
class MultiState:
    """The fits of several responses, and what they share."""

    spec: Spec
    data: FactorisedData
    fits: list[FitState]

    @property
    def design(self) -> FactorisedDesign:
        return self.data.design

    @property
    def index(self) -> pd.Index | None:
        return self.fits[0].index
