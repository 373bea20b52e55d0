"""The one optimiser of several penalties, by REML (Patterson and Thompson, 1971).

A `ratio` is a variance over the scale, and so one over a `lam`. Slopes are in its log, and so in
degrees of freedom. The steps are Newton's, on the average information of Gilmour, Thompson and
Cullis (1995). The optimiser sees a model only as a `RemlPoint`, so it knows nothing of how that is
factorised. A point with correlated terms also has `shears`, which turn their axes.
"""

import abc
import contextlib
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask, divided
from ridgestats.core.tuning.search import NoFitError
from ridgestats.progress import tracked

MOST_STEPS = 200
# The relative step in the ratios at which the search has settled.
SETTLED = 1e-6
# A term with less edf than this has no variance.
DROPPED_EDF = 1e-6
# The noise has no variance if it has less df than this.
NO_NOISE = 1e-4
# A ratio goes no further above its typical size than this.
MOST_GROWTH = 1e11
# A search that ends with a steeper gradient than this has not converged.
ACCEPTED_GRADIENT = 1e-2
# The least that one step multiplies a ratio by, so that it stays positive.
LEAST_STEP = 0.02
# The most that one step adds to a ratio, as a multiple of it.
MOST_STEP = 1000.0
# The most that one step shears an axis.
MOST_SHEAR = 1.0
# After a relative step this small, REML is as good as a parabola.
NEAR = 0.3


class RemlPoint(abc.ABC):
    """A model's fit at some `ratios`, with REML's criterion and its slopes there."""

    # Each term's variance over the scale.
    ratios: Floats

    @property
    @abc.abstractmethod
    def null_df(self) -> float:
        """The observations, less the unpenalised columns."""

    @property
    @abc.abstractmethod
    def free_scale(self) -> bool:
        """Whether the noise's variance is estimated too. It is then profiled out."""

    @property
    @abc.abstractmethod
    def value(self) -> float:
        """Minus twice the log of the restricted likelihood, up to a constant."""

    @property
    @abc.abstractmethod
    def edf(self) -> Floats:
        """The effective degrees of freedom of the columns that each ratio acts on."""

    @property
    @abc.abstractmethod
    def penalties(self) -> Floats:
        """Each ratio's part of the penalty, over the scale."""

    @property
    @abc.abstractmethod
    def average_information(self) -> Floats:
        """The mean of the observed and the expected Hessian of the `value`, in its parameters."""

    @abc.abstractmethod
    def moved(self, ratios: Floats) -> Self:
        """The point at other ratios. It may raise `NoFitError`."""

    @property
    def pairs(self) -> Ints:
        """For each shear, the ratio whose axis it moves and that of the axis it adds, (k, 2)."""
        return np.empty((0, 2), dtype=int)

    def stepped(self, ratios: Floats, shears: Floats) -> Self:
        """The point at other ratios, after these shears. It may raise `NoFitError`."""
        return self.moved(ratios)

    def gradient(self, at: Ints) -> Floats:
        """The slope of the `value` in these parameters: the log ratios, and then any shears."""
        return np.asarray(self.edf - self.penalties)[at]


R = TypeVar("R", bound=RemlPoint)


@dataclass(frozen=True, eq=False)
class Optimum(Generic[R]):
    """The point at which a search ended, and how it ended."""

    point: R
    # Whether each of the chosen ratios is on its way to 0.
    is_dropped: Mask
    converged: bool


def minimise_reml(
    point: R, chosen: Ints, typical: Floats, aim: float = 0.0, settled: float = SETTLED
) -> Optimum[R]:
    """Search from the `point` over the `chosen` ratios.

    It ends when the gradient is within the `aim`, or a relative step is below `settled`.
    At its `typical` ratio, a term keeps about half its degrees of freedom.
    """
    # The slopes have an entry for each chosen variance, one for the noise's, and then the shears'.
    noise = len(chosen)
    least_df = np.append(np.full(noise, DROPPED_EDF), NO_NOISE)
    sheared = np.searchsorted(chosen, point.pairs[:, 0])
    is_shear = np.arange(noise + 1 + len(sheared)) > noise
    damping = 1.0
    last_growth = np.zeros(len(is_shear))
    for _ in tracked(iter(range(MOST_STEPS)), "REML steps"):
        df, gradient, information = _slopes_with_noise(point, chosen)
        is_dropped = (df < least_df) & (gradient[~is_shear] > -least_df * SETTLED**0.5)
        is_huge = point.ratios[chosen] > MOST_GROWTH * typical[chosen]
        may_move = np.append(~is_huge | (gradient[:noise] > 0), not is_huge.any())
        moves = np.append(may_move & ~is_dropped, ~is_dropped[sheared])
        # A free scale is profiled out, so one variance may stand still: the best known. Otherwise
        # the noise's does.
        standing = np.argmax(df) if point.free_scale else noise
        moves[standing] = False
        # A shear of a large variance counts for much, so it is measured in its own errors.
        units = np.sqrt(np.maximum(np.diag(information) * is_shear, 1))
        steepest = np.abs(gradient / units)[moves].max(initial=0)
        if steepest < aim:
            break
        growth = np.zeros(len(moves))
        growth[moves] = _newton_step(
            information=information[np.ix_(moves, moves)],
            gradient=gradient[moves],
            df=np.append(df, df[sheared])[moves],
            is_shear=is_shear[moves],
        )
        largest = np.abs(growth * units).max()
        if largest < settled:
            break
        if 0 < np.abs(last_growth).max() < NEAR:
            damping = _corrected_damping(damping, growth * units, last_growth)
        first_length = damping if largest < NEAR else 1
        point, length = _halved_step(point, chosen, growth, first_length)
        if length < SETTLED:
            break
        damping = length
        last_growth = growth * units
    converged = steepest <= ACCEPTED_GRADIENT + SETTLED * point.null_df
    return Optimum(point, is_dropped[:-1], bool(converged))


def _slopes_with_noise(point: RemlPoint, at: Ints) -> tuple[Floats, Floats, Floats]:
    """The df, the gradient and an information, in the variances at `at` and then in the noise's.

    The last two go on to any shears. The average information is scaled to stand for Fisher's far
    from the optimum too.
    """
    df = np.append(point.edf[at], point.null_df - point.edf[at].sum())
    penalties = np.append(point.penalties[at], point.null_df - point.penalties[at].sum())
    shear_count = len(point.pairs)
    parameters = np.append(at, len(point.ratios) + np.arange(shear_count))
    # Raising the noise lowers every ratio.
    of_noise = np.append(-np.ones(len(at)), np.zeros(shear_count))
    of_parameters = np.insert(np.eye(len(parameters)), len(at), of_noise, axis=0)
    scales = np.append(np.sqrt(np.abs(divided(df, penalties))), np.ones(shear_count))
    scaled = of_parameters * scales[:, None]
    information = scaled @ point.average_information[np.ix_(parameters, parameters)] @ scaled.T
    gradient = of_parameters @ point.gradient(parameters)

    # A shear's square is variance along the axis that it adds. At a correlation of 1, where the
    # slope along that axis is not 0, this is much of the curvature.
    moved, added = point.pairs.T
    slopes = gradient[np.searchsorted(at, added)] / point.ratios[added]
    shears = len(df) + np.arange(shear_count)
    information[shears, shears] += 2 * np.abs(slopes) * point.ratios[moved]
    return df, gradient, information


def _corrected_damping(damping: float, growth: Floats, last_growth: Floats) -> float:
    """The length for the next step, given that the last one had the length `damping`.

    The information can be some times off, and the share of the last step that is left shows by how
    much.
    """
    share_left = float(growth @ last_growth / (last_growth @ last_growth))
    return float(np.clip(damping / (1 - min(share_left, 0.9)), 0.05, 3))


def _newton_step(information: Floats, gradient: Floats, df: Floats, is_shear: Mask) -> Floats:
    """The relative step in the variances themselves, in which REML is nearer to a parabola.

    It is the minimum of that parabola above LEAST_STEP, which non-negative least squares finds.
    """
    from scipy.optimize import nnls

    if not len(gradient):
        return gradient
    unit = np.sqrt(np.maximum(np.diag(information), 1e-9 * np.maximum(df, DROPPED_EDF) ** 2))
    values, vectors = np.linalg.eigh(information / np.outer(unit, unit))
    lengths = np.sqrt(np.maximum(values, 1e-8))
    root = (vectors * lengths).T
    target = -(gradient / unit) @ vectors / lengths
    least = np.where(is_shear, -MOST_SHEAR, LEAST_STEP - 1) * unit
    above_least, _ = nnls(root, target - root @ least)
    step = (above_least + least) / unit
    most = np.where(is_shear, MOST_SHEAR, MOST_STEP)
    return np.asarray(step / max(np.max(step / most), 1))


def _halved_step(point: R, at: Ints, growth: Floats, length: float) -> tuple[R, float]:
    """The first point along a step, halved each time, that lowers REML; and the step's length."""
    round_off = 1e-11 * (abs(point.value) + point.null_df)
    of_ratios, of_noise, shears = np.split(growth, [len(at), len(at) + 1])
    while True:
        ratios = point.ratios.copy()
        ratios[at] *= (1 + length * of_ratios) / (1 + length * of_noise)
        with contextlib.suppress(NoFitError):
            trial = point.stepped(ratios, length * shears)
            if trial.value <= point.value + round_off or length < SETTLED:
                return trial, length
        if length < SETTLED:
            return point, length
        length /= 2
