"""The fits of several responses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from ridgestats.arrays import places_of_equals
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.tuning.choice import Choice
from ridgestats.core.tuning.path import solve_each
from ridgestats.state.fit import FitState
from ridgestats.state.residuals import share_passes
from ridgestats.state.spec import Spec


@dataclass(frozen=True, eq=False)
class MultiState:
    """The fits of several responses. Their own gaps or penalties may give them several designs."""

    fits: list[FitState]
    # If their rows differ: the labels of the data's, in its order.
    labels: pd.Index | None = None

    @cached_property
    def parts(self) -> list[list[FitState]]:
        """Those that share each design."""
        sets = places_of_equals(fit.data.design for fit in self.fits)
        return [[self.fits[at] for at in places] for places in sets]

    @property
    def names(self) -> list[str]:
        return [fit.spec.blueprint.response_name for fit in self.fits]

    @property
    def shares_rows(self) -> bool:
        return len(self.fits[0].spec.blueprint.responses) == len(self.fits)

    def own_names(self, part: list[FitState]) -> list[str]:
        """Those of its responses, if it has rows of its own."""
        return [] if self.shares_rows else MultiState(part).names

    def with_lams(self, lams: Sequence[float]) -> "MultiState":
        each = zip(self.fits, solve_each([fit.path for fit in self.fits], lams), strict=True)
        fits = [replace(fit, choice=Choice(one.lam, "fixed"), solution=one) for fit, one in each]
        return MultiState(fits, self.labels)

    @cached_property
    def with_residuals(self) -> "MultiState":
        """Itself, once its fits have shared the passes that their summaries need."""
        for part in self.parts:
            if (data := data_of(part)).held_rows and len(part) > 1:
                share_passes([fit.residuals for fit in part], data)
        return self


def data_of(part: Sequence[FitState]) -> FactorisedData:
    return FactorisedData.joined([fit.factorised for fit in part])


def spec_of(part: Sequence[FitState]) -> Spec:
    """With a blueprint that reads every response."""
    return replace(part[0].spec, blueprint=replace(part[0].spec.blueprint, response_at=None))
