"""The records that make up a fit. The results classes are views of these."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ridgestats.core.factorise.refinement import Solution
from ridgestats.core.factorise.routes import Factorisation, Problem
from ridgestats.core.tuning.choice import Choice
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data.table import Tally


@dataclass(frozen=True, eq=False)
class Model:
    """What was asked for and what the data were like: all that does not change with `lam`.

    Under PerTerm, `penalty_groups` gives each penalised column's place in `penalties`.
    `within_cluster` lists the terms that have a column confined to one cluster.
    """

    blueprint: Blueprint
    tally: Tally
    weighted: bool
    referenced: list[str]
    cautions: tuple[str, ...]
    cov_type: str = "bayes"
    penalties: dict[str, float] | None = None
    penalty_groups: Sequence[int] = ()
    within_cluster: Sequence[int] = ()
    l1_share: float = 0.0
    family: str = "gaussian"
    event: Any = None


@dataclass(frozen=True, eq=False)
class FitRows:
    """`index` is None for data in chunks. `owners` keep the user's later edits from the rows."""

    problem: Problem
    index: pd.Index | None
    owners: list[Any] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Fit:
    """`memo` holds lazy statistics by name; a stored fit brings those that need the rows."""

    model: Model
    known: Factorisation
    solution: Solution
    choice: Choice
    rows: FitRows | None
    memo: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelNames:
    """The names that statsmodels' table tools look for on `fit.model`."""

    formula: str
    endog_names: str
    exog_names: list[str]
