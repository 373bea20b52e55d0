"""Notes on random terms."""

from collections.abc import Iterator

import numpy as np

from ridgestats.core.tuning.path import LinearPath
from ridgestats.errors import listing
from ridgestats.notes import Alarm, Caveat, Note
from ridgestats.state.fit import FitState

# With fewer groups than this, a variance is too uncertain to be taken as known.
FEW_GROUPS = 30


def zero_variances(fit: FitState) -> Iterator[Note]:
    random = fit.solution.statistics.random
    terms = zip(fit.spec.blueprint.random, () if random is None else random.ratios, strict=True)
    if zero := [term.label for term, ratio in terms if not ratio]:
        yield Note(
            f"REML finds a variance of 0 for {listing(zero)}: the groups differ by no more than "
            "chance. That does not show them to be alike, and the errors take it as known."
        )


def no_noise(fit: FitState) -> Iterator[Note]:
    if fit.spec.blueprint.random and isinstance(fit.path, LinearPath) and fit.df_resid < 1:
        yield Alarm(
            f"REML leaves {max(fit.df_resid, 0):.2g} residual degrees of freedom, so the fit "
            f"passes through its rows, and the data cannot tell the noise from the other "
            f"variances.",
            "Use more rows, or fewer terms.",
        )


def few_groups(fit: FitState) -> Iterator[Note]:
    fewest = min((len(term.cells) for term in fit.spec.blueprint.random), default=FEW_GROUPS)
    if fewest < FEW_GROUPS:
        tests = (
            ""
            if isinstance(fit.path, LinearPath)
            else (
                " Tests take it as known, so for a term that differs between groups, tests can "
                "reject too often."
            )
        )
        yield (Caveat if tests else Note)(
            f"With only {fewest} groups a variance is uncertain, so the random effects' intervals "
            f"can be too narrow.{tests}"
        )


def method(fit: FitState) -> Iterator[Note]:
    if fit.spec.blueprint.random:
        is_linear = isinstance(fit.path, LinearPath)
        fact = "REML chose the variances" + ", by Laplace's approximation" * (not is_linear)
        fact += ". The errors treat the groups as sampled"
        fact += ", and tests have Satterthwaite's degrees of freedom" * np.ndim(fit.estimates.df)
        fact += ". The statistics of fit, such as the likelihood, are given the random effects"
        yield Note(f"{fact}.", "See fit.variance_components() and fit.random_effects().")
