"""Held-out predictions against what was observed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ridgestats.arrays import Floats
from ridgestats.plots.style import (
    COLOURS,
    DARK,
    MARKERS,
    figure,
    legend,
    line_style,
    literal,
    new_axes,
    shortened,
)

MANY = 2000


@figure
def plot_observed(y: Floats, predicted: Floats, name: str, ax: Axes | None) -> Axes:
    ax, many = new_axes(ax, (5, 4.8)), len(y) > MANY
    ax.scatter(
        predicted, y, 4 if many else 13, COLOURS[0], alpha=0.6, linewidths=0, rasterized=many
    )
    ends = min(y.min(), predicted.min()), max(y.max(), predicted.max())
    ax.plot(ends, ends, color=DARK, linewidth=0.8, linestyle="--")
    ax.set_xlabel(f"Held-out prediction of {shortened(name)}", **literal([name]))
    ax.set_ylabel("Observed")
    return ax


@figure
def plot_calibration(y: Floats, predicted: Floats, bins: Floats, ax: Axes | None) -> Axes:
    """`bins` has each one's mean prediction, rate and interval. Ticks show the rows."""
    ax, (mean, rate, low, high) = new_axes(ax, (5, 4.8)), bins.T
    top = min(1.08 * max(high.max(), predicted.max()), 1)
    ax.plot([0, top], [0, top], color=DARK, linewidth=0.8, linestyle="--")
    ax.vlines(mean, low, high, color=COLOURS[0], linewidth=1)
    ax.plot(mean, rate, "o-", color=COLOURS[0], linewidth=1.5, markersize=4.5)
    heights = np.where(y == 1, 1.03, -0.03) * top
    ax.plot(predicted, heights, "|", color=DARK, alpha=0.3, ms=6, rasterized=len(y) > MANY)
    ax.set(xlabel="Held-out probability", ylabel="Observed rate, 95% interval")
    return ax


@figure
def plot_class_calibration(bins: Sequence[Floats], classes: Sequence[Any], ax: Axes | None) -> Axes:
    ax, handles = new_axes(ax, (5, 4.8)), []
    ax.plot([0, 1], [0, 1], color=DARK, linewidth=0.8, linestyle="--")
    for at, of_class in enumerate(bins):
        marker = MARKERS[at % len(MARKERS)]
        handles += ax.plot(*of_class.T[:2], marker=marker, linewidth=1.3, ms=4.5, **line_style(at))
    ax.set(xlabel="Held-out probability of the class", ylabel="Observed rate")
    legend(ax, handles, list(map(shortened, classes)))
    return ax
