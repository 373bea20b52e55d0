"""The caterpillar plot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from ridgestats.errors import RidgeError, as_list, check_alpha, listing, shown
from ridgestats.plots.records import figures_of
from ridgestats.plots.style import (
    COLOURS,
    DARK,
    figure,
    literal,
    name_ticks,
    new_panels,
    shortened,
    shortened_apart,
)

MOST_NAMED_LEVELS, MOST_TERMS = 40, 6


@figure
def plot_random_effects(
    fit: Any, terms: str | Sequence[str] | None = None, *, alpha: float = 0.05, ax: Any = None
) -> Any:
    """Each group's random effect with its interval, in order of size.

    Parameters
    ----------
    fit
    terms : text or list of texts, optional
        The random terms to draw, as `random_effects()` names them. By default, all.
    alpha
    ax : Axes for each term, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    array of Axes
        A panel for each term.

    Examples
    --------
    >>> import ridgestats as rs
    >>> fit = rs.ridge("y ~ (1 | g)", {"g": list("aabb"), "y": [1, 3, 7, 9]})
    >>> rs.plots.plot_random_effects(fit).shape
    (1,)
    """
    figures_of(fit, "random_effects", "plot_random_effects", "a fit with random terms")
    table, reach = fit.random_effects(), -special.ndtri(check_alpha(alpha) / 2)
    known = {name.replace(" ", ""): name for name in table["term"].unique()}
    for term in (named := as_list(terms)):
        if str(term).replace(" ", "") not in known:
            raise RidgeError(
                f"The fit has no random term {shown(term)}; it has {listing(known.values())}."
            )
    names = [known[str(term).replace(" ", "")] for term in named] or list(known.values())
    if len(names) > MOST_TERMS:
        raise RidgeError(
            f"That would be {len(names)} panels; the limit is {MOST_TERMS}. Name some terms."
        )
    parts = [table[table["term"] == name].sort_values("estimate") for name in names]
    tallest = max(len(part) if len(part) <= MOST_NAMED_LEVELS else 20 for part in parts)
    panels = new_panels(ax, 1, len(parts), (1.6 + 3.2 * len(parts), 1.5 + 0.16 * tallest))
    for panel, name, part in zip(panels, names, parts, strict=True):
        places, values, errors = np.arange(len(part)), part["estimate"], reach * part["std_error"]
        is_named, many = len(part) <= MOST_NAMED_LEVELS, len(part) > 500
        style: dict[str, Any] = {"color": COLOURS[0], "rasterized": many}
        width, opacity = (1.3, 1.0) if is_named else (0.6, 0.35)
        panel.hlines(places, values - errors, values + errors, lw=width, alpha=opacity, **style)
        panel.plot(values, places, "o", markersize=4 if is_named else 1.5, **style)
        panel.axvline(0, color=DARK, linewidth=0.6)
        if is_named:
            name_ticks(panel.yaxis, range(len(part)), list(map(shortened, part["level"])))
        else:
            panel.set(yticks=[], ylabel=f"{len(part):,} groups, in order")
            _name_extremes(panel, shortened_apart(part["level"].tolist()))
        panel.set_title(shortened(name), fontsize="medium", **literal([name]))
        panel.set_xlabel(f"Random effect, {100 * (1 - alpha):g}% interval")
    return np.array(panels, dtype=object)


def _name_extremes(ax: Any, levels: list[str]) -> None:
    """In the corners that rising effects leave empty."""
    style = {"transform": ax.transAxes, "size": "small", "color": DARK, **literal(levels)}
    ax.text(0.02, 0.98, "\n".join(["Highest", *levels[:-4:-1]]), va="top", **style)
    ax.text(0.98, 0.02, "\n".join(["Lowest", *levels[:3]]), ha="right", **style)
