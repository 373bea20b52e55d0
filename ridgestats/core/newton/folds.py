"""Held-out deviance, from a path of fits to each fold's training rows."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ridgestats.arrays import Floats, Ints
from ridgestats.core.newton.fits import WarmFits
from ridgestats.core.newton.likelihood import Likelihood
from ridgestats.core.newton.solver import Fit, SeparationError
from ridgestats.errors import RidgeError
from ridgestats.progress import tracked

# From a fold's fits, `lams` and a measure, to that measure of a model's fit at each.
Along = Callable[[WarmFits[Any], Floats, Callable[[Fit[Any]], float]], Floats]


class FoldFits:
    """Training rows are taken afresh for each call. Only the coefficients are kept, as starts."""

    def __init__(
        self, model: Likelihood, pairs: Iterable[tuple[Ints, Ints]], along: Along = WarmFits.along
    ) -> None:
        self._model, self._along = model, along
        self._folds = [(*model.places(*pair), dict[float, Floats]()) for pair in pairs]
        self.counts = np.array([model.counts[test].sum() for _, test, _ in self._folds])

    def errors(self, lams: Floats) -> Floats:
        return np.array([self._of_fold(*fold, lams) for fold in tracked(self._folds, "folds")])

    def _of_fold(self, train: Ints, test: Ints, known: dict[float, Floats], lams: Floats) -> Floats:
        self._model.check_training(train)
        try:
            fits = WarmFits(self._model.take(train), known)
        except SeparationError as error:
            raise RidgeError(
                f"In the training rows of a fold: {error} Or use a rule without folds, such as "
                "lam='reml'."
            ) from None
        loss = self._model.held_out_loss(train, test)
        return self._along(fits, lams, lambda fit: loss(fit.theta) if len(test) else 0.0)
