"""What a model offers along `lam`. Rules, covariances and results see a model through this."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ridgestats.arrays import Floats
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.factorise.spectrum import Projection, at_lam
from ridgestats.core.link import IDENTITY
from ridgestats.core.rows.blocks import Block
from ridgestats.core.tuning import search
from ridgestats.core.tuning.choice import Choice
from ridgestats.notes import Note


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
    """`params` is (p, L), and each of `stats` is (L,)."""

    lams: Floats
    params: Floats
    stats: dict[str, Floats]


class Path(abc.ABC):
    """Every path solves, traces and scans. `OFFERS` names what more a rule or covariance may need:

    "gcv", "loo", ...   `criterion(name)` gives a `ScoreCurve`
    "folds"             `fold_errors(splits)` gives `FoldErrors`
    "size"              `lam_for_size(bound)` gives a `lam`
    "edf"               `lam_for_edf(edf)` gives a `lam`
    "groups"            `group_penalties(groups)` gives each group of columns its `lam`
    "packages"          other packages' penalties convert
    "spectrum"          the fit is the ridge fit of `data.spectrum`
    "errors"            `fitted(solution)` gives a covariance its `Fitted`; without bounds,
                        `variance_test(term_of)` gives a `VarianceTest`
    "covariance"        `covariance(kind, solution, meat, idle)` replaces the usual one
    "scores"            `scores(solution, lam)` gives a sandwich its `Scores`
    "leverages"         those `Scores` have `held_out` residuals
    "deletions"         those `Scores` have their `deletions`
    "prior", "structure"  the penalty's basis may have a prior, or turns
    "chunks"            the rows need not be in memory
    "responses"         `each_response()` gives their paths; `each_fold_errors(splits)` shares work
    """

    OFFERS: ClassVar[frozenset[str]]
    # The named rule that searches a sequence of `lam`, and that "auto" is where there is no GCV.
    GRID_RULE: ClassVar[str]
    # Whether the response is factorised with the design, as it is for squared error.
    SQUARED_ERROR: ClassVar[bool] = True
    link = IDENTITY
    # The name of exp(coef), if that means anything.
    ratio: str | None = None
    # The name of the linear predictor, if it predicts no mean of the response.
    predicted: str | None = None

    def __init__(self, data: FactorisedData) -> None:
        self.data = data

    @classmethod
    def offers(cls, need: str | None) -> bool:
        return need is None or need in cls.OFFERS

    def on(self, data: FactorisedData) -> "Path":
        """The same model of other data."""
        return type(self)(data)

    @property
    def block(self) -> Block:
        """The rows, if they are in memory; otherwise the first of them."""
        return self.data.require_rows("This model at another lam").head(1)

    @property
    def predictors(self) -> int:
        """How many free linear predictors a row has."""
        return 1

    @property
    def penalises(self) -> bool:
        """Whether `lam` has anything to act on."""
        return self.data.design.spectrum.rank > 0

    @abc.abstractmethod
    def solve(self, lam: float) -> Solution: ...

    @abc.abstractmethod
    def trace(self, choice: Choice) -> TraceValues: ...

    @abc.abstractmethod
    def scan(self) -> tuple[Floats, search.Refine | None]:
        """Values from 0 to infinity for a search to try, and how to refine its best, if at all."""

    def edf(self, solution: Solution) -> float:
        spectrum = (solution.working or self.data.design).spectrum
        edf = solution.statistics.edf
        return at_lam(spectrum.edf, solution.lam) if np.isnan(edf) else edf

    def spectrum_at(self, solution: Solution) -> Projection:
        """What gives a linear fit's RSS, and the statistics that follow from it."""
        return self.data.spectrum

    def bounded(self, choice: Choice) -> Choice:
        """A search's choice, held to where the model has a fit."""
        return choice


def trace_grid(choice: Choice, low: float, high: float, count: int) -> Floats:
    """The user's grid, or `count` values over the range in which the fit moves, with the choice."""
    if choice.grid is not None:
        return choice.grid
    if not 0 < choice.lam < np.inf:
        return np.geomspace(low, high, count)
    lams = np.geomspace(min(low, choice.lam / 10), max(high, choice.lam * 3), count)
    lams[np.argmin(np.abs(np.log(lams / choice.lam)))] = choice.lam
    return lams
