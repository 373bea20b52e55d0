"""New data as a block for the core, and results back on every one of its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats, Mask
from ridgestats.core.rows.blocks import Block
from ridgestats.design.data.frames import frame_of
from ridgestats.design.data.sources import is_chunked
from ridgestats.errors import RidgeError, check_choice
from ridgestats.state.fit import FitState
from ridgestats.state.spec import block_of


@dataclass(frozen=True, eq=False)
class NewRows:
    """`block` holds the rows that have every input, and is None if none has."""

    block: Block | None
    index: pd.Index
    keep: Mask | None = None
    owners: Sequence[Any] = ()
    averaged: bool = False

    @classmethod
    def read(
        cls,
        fit: FitState,
        new: Any,
        unseen: str = "raise",
        weights: Any = None,
        response: bool = False,
        strata: bool = False,
    ) -> Self:
        blueprint = fit.spec.blueprint
        check_choice("unseen", unseen, ("raise", "average"))
        if unseen == "average" and blueprint.levels and not blueprint.averaged:
            raise RidgeError("unseen='average' needs a penalised factor fitted with coding='full'.")
        if is_chunked(new):
            raise RidgeError("Give new data one frame at a time, as in fit.predict(chunk).")
        frame = frame_of(new, "The new data")
        if weights is not None and not isinstance(weights, str):
            values = np.full(len(frame), weights) if np.ndim(weights) == 0 else weights
            frame.attach(weights := "the weights argument", values)
        table = blueprint.read_new(frame, weights, response)
        if not len(table):
            return cls(None, frame.index.copy())
        block = block_of(blueprint, table, unseen, response)
        if strata:
            cells = blueprint.cells_of(table, blueprint.strata or [])
            block = replace(block, groups={"strata": cells})
        return cls(
            fit.basis.block(block),
            frame.index.copy(),
            table.keep,
            table.owners,
            unseen == "average" and blueprint.has_unseen_level(table),
        )

    @classmethod
    def of(
        cls,
        fit: FitState,
        new: Any,
        weights: Any = None,
        unseen: str = "raise",
        strata: bool = False,
    ) -> Self:
        """The rows to predict: `new`, or by default the fit's own."""
        if new is not None:
            return cls.read(fit, new, unseen, weights, strata=strata)
        if weights is not None:
            raise RidgeError("weights= are for new rows; the rows of the fit have their own.")
        return cls(*fit.held("Prediction without new data"))

    def spread(self, compute: Callable[[Block], Floats], *columns: int) -> Floats:
        """`compute` of the complete rows, in their places among NaN."""
        values = np.full((len(self.index), *columns), np.nan)
        if self.block is not None:
            values[slice(None) if self.keep is None else self.keep] = compute(self.block)
        return values
