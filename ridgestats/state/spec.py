"""What a fit was asked to be, and its rows as that makes them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ridgestats.core.inference.covariance_types import CovarianceType
from ridgestats.core.inference.sandwich import Nesting, Sandwich
from ridgestats.core.inference.serial import Cosines, NeweyWest
from ridgestats.core.paths import method_named
from ridgestats.core.rows.blocks import Block
from ridgestats.core.tuning.path import Method
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data.table import Table, Tally
from ridgestats.design.lags import Lags
from ridgestats.design.structure import idle_directions
from ridgestats.notes import Note
from ridgestats.outcomes.base import Outcome
from ridgestats.version import VERSION

# One of the reasons for which `cov_type="auto"` takes robust errors.
OVERDISPERSED = "the counts are overdispersed"
# What a spline's penalty acts on, as `Spec.shapes` says it.
BENDS = "the bends of the spline"


@dataclass(frozen=True, eq=False)
class PenaltyGroups:
    """The penalties that `PerTerm` chose for groups of columns."""

    # Each group's `lam`, by its name.
    lams: dict[str, float]
    # Each penalised column's place among the groups.
    of_columns: Sequence[int]


@dataclass(frozen=True, eq=False)
class Automatic:
    """The errors that `cov_type="auto"` took."""

    kind: CovarianceType
    # Why it took them, if they are not the textbook's.
    reason: str = ""


@dataclass(frozen=True, eq=False)
class Imputation:
    """The multiple imputation that a fit pools."""

    # The number of completed sets of data.
    count: int
    # The number of values that were imputed in each variable.
    gaps: dict[str, int]
    # The number of rows that have any.
    rows: int
    # The auxiliary variables; or None if the data were completed elsewhere.
    using: Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Spec:
    """What was asked for and what the data were like: all that does not change with `lam`."""

    # The name of the method, which is a solver with a model.
    kind: str
    # The method's further arguments, such as its family.
    settings: dict[str, Any]
    blueprint: Blueprint
    # How many rows were used, and how many dropped.
    tally: Tally
    # Whether the rows have weights.
    weighted: bool
    # The factors whose reference level changes the fit, since the penalty shrinks towards it.
    reference_coded: list[str]
    # The notes that fitting gave rise to.
    cautions: tuple[Note, ...]
    # The kind of errors, or None if the solver has no covariance at hand.
    covariance: CovarianceType | None = None
    # The kind of response.
    outcome: Outcome = field(default_factory=Outcome)
    # None unless `PerTerm` chose the penalties.
    groups: PenaltyGroups | None = None
    # The terms whose errors mean nothing, since they have a column that lies in one cluster.
    untestable: Sequence[int] = ()
    # The name of the column that the weights came from, if any.
    weights_column: str | None = None
    # What the penalty acts on within clusters, if anything.
    nesting: Nesting | None = None
    # The number of clusters in each way of clustering.
    clusters: Sequence[int] = ()
    # Whether its statements are those of the reference fit, and not centred on its own estimates.
    debiases: bool = False
    # Whether impute() filled any gap. Those rows have the code 1 under the role "filled".
    filled: bool = False
    # What `cov_type="auto"` took, or None if the user named the errors.
    automatic: Automatic | None = None
    # Whether a term is made from a lag of the response.
    feeds_back: bool = False
    # Whether it does so beside a level for each group, in series so short that this biases it.
    is_short_panel: bool = False
    # In a stored fit: a term whose text in an equation would not give its values.
    unwritable: str = ""
    # If the data were `rs.Moments`, the most that they gave: "correlations", "sds" or "means".
    moments: str = ""
    # For each term whose penalty is more than a number, what that acts on, in words.
    shapes: dict[str, str] = field(default_factory=dict)
    # None unless the fit pools several imputations.
    imputation: Imputation | None = None
    # The version of the package that made the fit.
    version: str = VERSION

    @property
    def method(self) -> Method:
        """The solver and the model, which make a path of any data."""
        return method_named(self.kind, self.settings)

    def of_response(self, at: int) -> "Spec":
        """The spec of one of several responses."""
        spec = replace(self, blueprint=replace(self.blueprint, response_at=at))
        vars(spec)["idle"] = self.idle  # Thousands of responses share it.
        return spec

    @cached_property
    def fixed(self) -> "Spec":
        """The spec without any random terms, so that rows have the effects of an average group."""
        return replace(self, blueprint=replace(self.blueprint, random=[]))

    @cached_property
    def idle(self) -> csr_array:
        """The directions, (p, k), that full coding leaves unidentified."""
        return idle_directions(self.blueprint)

    @property
    def errors_kind(self) -> CovarianceType | None:
        """The kind of errors that its statements have.

        An iterative fit has no `covariance`, but its reference fit takes the automatic one.
        """
        return self.automatic.kind if self.automatic else self.covariance

    @property
    def is_in_time(self) -> bool:
        """Whether lags or serial errors take the rows to follow one another."""
        has_lags = bool(Lags(self.blueprint, response=True).parts)
        return has_lags or isinstance(self.covariance, Cosines | NeweyWest)

    @property
    def is_robust(self) -> bool:
        """Whether its errors come from a sandwich."""
        return isinstance(self.errors_kind, Sandwich)


def block_of(
    blueprint: Blueprint, table: Table, unseen: str = "raise", response: bool = False, **more: Any
) -> Block:
    """The table's rows as the core takes them, before any basis.

    Their `y` is 0 unless the `response` is asked for. `more` are the block's other fields.
    """
    y = blueprint.response_of(table) if response else np.zeros(len(table))
    columns = blueprint.build(table, unseen)
    return Block(**vars(columns), y=y, weights=table.weights, **more)
