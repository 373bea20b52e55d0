"""Transforms that learn from the training rows, in patsy's protocol for stateful transforms."""

from typing import Any

import numpy as np
import patsy

from ridgestats.arrays import Floats
from ridgestats.design import limits
from ridgestats.errors import RidgeError


class Standardize:
    """As patsy's, which loops over the rows."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Any = 0.0
        self.squares: Any = 0.0

    def memorize_chunk(self, x: Any, *_: Any, **__: Any) -> None:
        values = np.asarray(x, dtype=float)
        mean, total = values.mean(axis=0), self.count + len(values)
        between = (mean - self.mean) ** 2 * (self.count * len(values) / total)
        self.squares = self.squares + np.sum((values - mean) ** 2, axis=0) + between
        self.mean, self.count = self.mean + (mean - self.mean) * (len(values) / total), total

    def memorize_finish(self) -> None:
        pass

    def transform(self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0) -> Floats:
        sd = np.sqrt(self.squares / (self.count - ddof))
        if rescale and np.any(sd <= 1e-15 * np.abs(self.mean)):
            raise RidgeError("a constant has no scale. Remove the term.")
        values = np.asarray(x, dtype=float) - (self.mean if center else 0)
        return np.asarray(values / sd if rescale else values)


class Center(Standardize):
    def transform(self, x: Any) -> Floats:  # type: ignore[override]
        return super().transform(x, rescale=False)


class Poly:
    """R's orthogonal polynomials, replayed through their three-term recurrence."""

    def __init__(self) -> None:
        self.chunks: list[Floats] = []
        self.degree = 0
        self.centres: list[float] = []
        self.lengths: list[float] = []

    def memorize_chunk(self, x: Any, degree: Any = 1, raw: bool = False) -> None:
        if np.ndim(x) != 1 or np.ndim(degree) or degree != int(degree) or degree < 1:
            raise RidgeError("poly takes one variable and a whole degree of 1 or more.")
        _check_columns(degree, len(x), "poly")
        if not raw:
            self.degree = int(degree)
            self.chunks.append(np.asarray(x, dtype=float))

    def memorize_finish(self) -> None:
        if not self.degree:
            return
        x, self.chunks = np.concatenate(self.chunks), []
        if self.degree >= len(np.unique(x)):
            raise RidgeError("the degree must be below the number of distinct values.")
        self.lengths = [float(np.sqrt(len(x)))]
        before, last = np.zeros(len(x)), np.full(len(x), 1 / self.lengths[0])
        for _ in range(self.degree):
            self.centres.append(float(x.mean() + (x - x.mean()) @ last**2))
            following = (x - self.centres[-1]) * last - self.lengths[-1] * before
            self.lengths.append(float(np.linalg.norm(following)))
            before, last = last, following / self.lengths[-1]

    def transform(self, x: Any, degree: Any = 1, raw: bool = False) -> Floats:
        values = np.asarray(x, dtype=float)
        if raw:
            return np.asarray(values[:, None] ** np.arange(1, int(degree) + 1))
        columns = [np.zeros(len(values)), np.full(len(values), 1 / self.lengths[0])]
        for at, centre in enumerate(self.centres):
            following = (values - centre) * columns[-1] - self.lengths[at] * columns[-2]
            columns.append(following / self.lengths[at + 1])
        return np.column_stack(columns[2:])


class _Spline:
    """One of patsy's splines with a size limit. Its private state is read here and nowhere else."""

    patsy_name = ""

    def __init__(self) -> None:
        self.knots: Floats | None = None
        self.degree: int | None = None
        self.constraints: Floats | None = None
        self.learning: Any = self._new()

    def _new(self) -> Any:
        return getattr(patsy, self.patsy_name).__patsy_stateful_transform__()

    def memorize_chunk(self, *args: Any, **options: Any) -> None:
        numbers = [*args[1:], options.get("df"), options.get("degree")]
        size = max((number for number in numbers if isinstance(number, int | float)), default=0)
        _check_columns(options.get("df") or size, len(args[0]), self.patsy_name)
        self.learning.memorize_chunk(*args, **options)

    def memorize_finish(self) -> None:
        self.learning.memorize_finish()
        learnt, self.learning = vars(self.learning), None
        self.knots, self.degree = learnt.get("_all_knots"), learnt.get("_degree")
        self.constraints = learnt.get("_constraints")

    def transform(self, *args: Any, **options: Any) -> Any:
        spline = self._new()
        vars(spline).update(
            _all_knots=self.knots, _degree=self.degree, _constraints=self.constraints
        )
        return np.asarray(spline.transform(*args, **options))


class BSpline(_Spline):
    patsy_name = "bs"

    def transform(self, x: Any, *args: Any, **options: Any) -> Any:
        low, high = np.asarray(self.knots)[[0, -1]]
        values = np.asarray(x, dtype=float)
        outside = values[(values < low) | (values > high)]
        if len(outside):
            raise RidgeError(
                f"{outside[0]:g} is outside the spline's range, {low:g} to {high:g}. Use cr(), "
                "which continues as a straight line, or give bs() a wider lower_bound and "
                "upper_bound."
            )
        return super().transform(x, *args, **options)


class NaturalSpline(_Spline):
    patsy_name = "cr"


class CyclicSpline(_Spline):
    patsy_name = "cc"


class TensorProduct(_Spline):
    patsy_name = "te"

    def memorize_chunk(self, *args: Any, **options: Any) -> None:
        columns = np.prod([np.size(margin) / len(margin) for margin in args])
        _check_columns(float(columns), len(args[0]), "te")
        self.learning.memorize_chunk(*args, **options)


class Aggregate:
    """Keeps a summary of the training rows, such as x.mean(), from being recomputed on new ones."""

    def __init__(self) -> None:
        self.value: Any = None

    def memorize_chunk(self, value: Any) -> None:
        if self.value is not None:
            raise RidgeError("it would differ from chunk to chunk. Use center() or standardize().")
        if np.ndim(value) == 0:
            self.value = value

    def memorize_finish(self) -> None:
        pass

    def transform(self, value: Any) -> Any:
        return value if self.value is None else self.value


def _check_columns(columns: float, rows: int, name: str) -> None:
    limits.check(columns, limits.BASIS_COLUMNS, "columns", name, "Ask for fewer.")
    limits.check(columns * rows, limits.CELLS, "cells", name, "Ask for fewer, or fit in chunks.")


TRANSFORMS: dict[str, Any] = {
    "center": Center,
    "standardize": Standardize,
    "scale": Standardize,
    "poly": Poly,
    "bs": BSpline,
    "cr": NaturalSpline,
    "cc": CyclicSpline,
    "te": TensorProduct,
    "_aggregate": Aggregate,
}
