"""What a model offers along `lam`. Rules, covariances and results see a model through this."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self, TypeVar, cast

import numpy as np

from ridgestats.arrays import Floats, Ints, places_of_equals
from ridgestats.core.factorise.factorised import FactorisedData, FactorisedDesign
from ridgestats.core.factorise.prepared import PathData, PenalisedDesign, Penalty
from ridgestats.core.factorise.routes import factorise
from ridgestats.core.factorise.solution import Solution, Statistics
from ridgestats.core.factorise.spectrum import Projection, at_lam
from ridgestats.core.link import IDENTITY
from ridgestats.core.rows.blocks import Block, Rows
from ridgestats.core.rows.moments import FoldOf, column_stats
from ridgestats.core.rows.splits import Splits
from ridgestats.core.tuning import search
from ridgestats.core.tuning.choice import Choice
from ridgestats.core.tuning.posterior import Certain, Interpolated, Posterior, posterior_of
from ridgestats.errors import RidgeError
from ridgestats.notes import Note

P = TypeVar("P", bound="Path")
# mypy takes no abstract class for a bare type[P].
Ability = type[P] | tuple[type[P], ...]


@dataclass(frozen=True, eq=False)
class ScoreCurve:
    """A score to minimise, from the `scan` on. `change`, if given, finds the same minimum better.

    The curve is drawn through the minimum if it is `cheap`. `notes` is asked after the search.
    """

    label: str
    score_name: str
    score: search.Curve
    scan: Floats
    refine: search.Refine = "nodes"
    cheap: bool = True
    change: search.Curve | None = None
    notes: Callable[[], tuple[Note, ...]] = tuple


@dataclass(frozen=True, eq=False)
class TraceValues:
    """`params` is (p, L), and each of `stats` is (L,). Plots can take "edf" and "norm"."""

    lams: Floats
    params: Floats
    stats: dict[str, Floats]


class FoldErrors(Protocol):
    @property
    def counts(self) -> Floats:
        """The number of rows scored in each fold, (K,)."""

    @property
    def errors(self) -> Callable[[Floats], Floats]:
        """From `lams` to each fold's total loss, (K, L)."""


class ErrorsOfEach(Protocol):
    """As `FoldErrors`, of several responses."""

    counts: Floats

    def errors_of(self, which: Ints, lams: Floats) -> Floats:
        """For each fold, as `search.Curves`."""


class Path(abc.ABC):
    """Every path solves, traces and scans. What more it can do, it says by its other bases."""

    # Stored fits name their path, so this never changes.
    name: ClassVar[str]
    link = IDENTITY
    # The name of exp(coef), if that means anything.
    ratio: str | None = None
    # The name of the linear predictor, if it predicts no mean of the response.
    predicted: str | None = None
    # The N of core/inference/stretch.py, if outcomes show only the order of the linear predictor.
    saturation: float | None = None

    def __init__(self, data: PathData) -> None:
        self.data = data

    @classmethod
    def prepare(
        cls, rows: Rows, penalty: Penalty, fold_of: Callable[[], FoldOf | None]
    ) -> PathData:
        """The path's `data`. `fold_of` gives the folds whose sums a pass may keep apart."""
        stats = column_stats(rows).of(slice(len(penalty.names)))
        return PathData(PenalisedDesign(penalty, stats), rows)

    def require(self, ability: "Ability[P]", feature: str) -> P:
        """This path as one that has the `ability`, or else a refusal of the `feature`."""
        if not isinstance(self, ability):
            raise RidgeError(self._refusal(feature))
        return self

    def _refusal(self, feature: str) -> str:
        return f"A {self.name} fit does not support {feature}."

    @property
    def block(self) -> Block:
        """All the rows. A path that `TakesChunks` may have none in memory."""
        block = self.data.require_rows("This model at another lam").held
        if block is None:
            raise RidgeError(self._refusal("this for data in chunks"))
        return block

    @property
    def penalises(self) -> bool:
        """Whether `lam` has anything to act on."""
        return len(self.data.design.penalty.penalised) > 0

    @abc.abstractmethod
    def solve(self, lam: float) -> Solution:
        """The fit at any `lam` from 0 to infinity."""

    def solve_each(self, alike: Sequence[Self], lams: Sequence[float]) -> list[Solution]:
        """Of paths that share this one's design, each at its own `lam`."""
        return [path.solve(lam) for path, lam in zip(alike, lams, strict=True)]

    @abc.abstractmethod
    def trace(self, choice: Choice) -> TraceValues: ...

    @abc.abstractmethod
    def scan(self) -> tuple[Floats, search.Refine | None]:
        """Values from 0 to infinity for a search to try, and how to refine its best, if at all."""

    def edf(self, solution: Solution) -> float:
        return solution.statistics.edf

    def kept(self, solution: Solution, is_asked: bool) -> Statistics:
        """For a file with the cross-products. They give no row away, unless that `is_asked`."""
        return solution.statistics

    def bounded(self, choice: Choice) -> Choice:
        """A search's choice, held to where the model has a fit."""
        return choice


class TakesChunks(Path):
    """It reads its rows only by passes, so they need not be in memory."""


class TakesBasis(Path):
    """Its penalty is a sum of squares, which a prior may move and a matrix may rotate."""


class TakesBounds(Path):
    """It keeps its coefficients within `penalty.bounds`."""


class HasFolds(Path):
    loss = "mean squared error"

    @property
    def people(self) -> int:
        """How many sets of rows, under the role "folds", even the default folds must keep whole."""
        return 0

    @abc.abstractmethod
    def fold_errors(self, splits: Splits) -> FoldErrors: ...


class HasSize(Path):
    @abc.abstractmethod
    def lam_for_size(self, bound: float) -> float:
        """The least `lam` at which the sum that it multiplies is at most `bound`."""


class HasEquivalents(Path):
    @abc.abstractmethod
    def conversion(self, package: str, has_offset: bool) -> tuple[float, bool]:
        """The package's parameter is this factor times `lam`; or over `lam`, if it is inverted."""


class HasCriteria(Path):
    @abc.abstractmethod
    def score(self, name: str, lams: Floats) -> Floats:
        """The "edf", the "deviance" or "gcv", or the score of a rule that it has."""

    @abc.abstractmethod
    def criterion(self, name: str) -> ScoreCurve:
        """Of "aic" or "reml"; and if it `HasSpectrum`, of any of CRITERIA."""

    @abc.abstractmethod
    def reml_scale(self, solution: Solution) -> float:
        """1, or the free scale at which REML is least."""


class HasPosterior(Path):
    @abc.abstractmethod
    def posterior(self) -> Posterior | Certain | Interpolated:
        """That of `lam`."""

    def separates_classes(self) -> bool:
        return False


class HasLeaveOneOut(HasCriteria):
    @abc.abstractmethod
    def leave_one_out(self) -> ScoreCurve: ...


class FactorisedPath(Path):
    """It works in the canonical coordinates of its design."""

    data: FactorisedData

    @classmethod
    def prepare(
        cls, rows: Rows, penalty: Penalty, fold_of: Callable[[], FoldOf | None]
    ) -> PathData:
        return factorise(rows, penalty, with_responses=False)

    def on(self, data: FactorisedData) -> Self:
        """The same model of other data."""
        return type(self)(data)

    @property
    def predictors(self) -> int:
        """How many free linear predictors a row has."""
        return 1

    @property
    def penalises(self) -> bool:
        return self.data.design.spectrum.rank > 0

    def design_at(self, solution: Solution) -> FactorisedDesign:
        """The design that gives the errors and the degrees of freedom."""
        return solution.working or self.data.design

    def edf(self, solution: Solution) -> float:
        edf, spectrum = solution.statistics.edf, self.design_at(solution).spectrum
        return at_lam(spectrum.edf, solution.lam) if np.isnan(edf) else edf


class HasEdf(FactorisedPath):
    @abc.abstractmethod
    def lam_for_edf(self, edf: float) -> float: ...


class HasGroups(FactorisedPath):
    @abc.abstractmethod
    def group_penalties(self, groups: Ints) -> tuple[Floats, bool]:
        """Each group's `lam`, and whether the search converged. `groups` labels the q columns."""


class LinearPath(Path):
    """Its loss is squared error."""

    @abc.abstractmethod
    def response_moments(self) -> tuple[float, float]:
        """The response's mean and SD, less any offset."""

    def spectrum_at(self, solution: Solution) -> Projection:
        """One that has the solution's RSS and edf at its `lam`: here, of a least-squares fit."""
        none, found, count = np.empty(0), solution.statistics, self.data.design.stats.count
        return Projection(count, cast(int, found.edf), none, none, none, found.ssr)


class HasProbes(LinearPath):
    @abc.abstractmethod
    def by_probes(self, name: str, grid: Floats | None = None) -> Choice:
        """The choice of "gcv", "reml" or "auto", whose scores it can only estimate."""

    @abc.abstractmethod
    def spans_constant(self) -> bool:
        """Whether the columns can fit a constant."""


class ProjectedPath(LinearPath, FactorisedPath):
    """Its response is factorised with the design."""

    @classmethod
    def prepare(
        cls, rows: Rows, penalty: Penalty, fold_of: Callable[[], FoldOf | None]
    ) -> PathData:
        return factorise(rows, penalty, fold_of())

    def response_moments(self) -> tuple[float, float]:
        return self.data.response.mean, self.data.response.sd


class HasSpectrum(ProjectedPath, HasLeaveOneOut, HasPosterior):
    """Its fit is the ridge fit of `data.spectrum`, so it may have several responses."""

    def posterior(self) -> Posterior | Certain:
        return posterior_of(self.data.spectrum)

    def spectrum_at(self, solution: Solution) -> Projection:
        return self.data.spectrum

    def each_response(self) -> list[Self]:
        places = range(len(self.data.responses))
        return [self.on(self.data.of_responses([at])) for at in places]


def solve_each(paths: Sequence[Path], lams: Sequence[float]) -> list[Solution]:
    found: dict[int, Solution] = {}
    for places in places_of_equals(path.data.design for path in paths):
        alike = [paths[at] for at in places]
        found |= zip(places, alike[0].solve_each(alike, [lams[at] for at in places]), strict=True)
    return [found[at] for at in range(len(paths))]


def trace_grid(choice: Choice, low: float, high: float, count: int) -> Floats:
    """The user's grid, or `count` values over the range in which the fit moves, with the choice."""
    if choice.grid is not None:
        return choice.grid
    if not 0 < choice.lam < np.inf:
        return np.geomspace(low, high, count)
    lams = np.geomspace(min(low, choice.lam / 10), max(high, choice.lam * 3), count)
    lams[np.argmin(np.abs(np.log(lams / choice.lam)))] = choice.lam
    return lams
