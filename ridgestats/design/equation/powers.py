"""A spline's or a polynomial's columns as sums of powers of its variable."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import polynomial
from scipy import special

from ridgestats.arrays import EPS, Floats
from ridgestats.design.equation.text import less

# Plain parts, and how much of each is in every column, (parts, columns). "" is a constant.
Expansion = tuple[list[str], Floats]
# Powers may cancel until they leave this relative error; a jump this small is round-off.
PRECISION = 1e-9


def as_powers(
    columns: Callable[[Floats], Floats], x: str, centre: float, reach: float, degree: int
) -> Expansion | None:
    """Of a polynomial whose data lie within `reach` of `centre`; None if the powers cancel."""
    found = _polynomial(columns, centre, -reach, reach, degree)
    grid = np.linspace(-reach, reach, 50)
    names = [
        "",
        *(_power(f"({less(x, centre)})" if centre else x, d) for d in range(1, degree + 1)),
    ]
    values = polynomial.polyvander(grid, degree)
    return (names, found) if _reproduces(values, found, columns(centre + grid)) else None


def as_truncated_powers(
    columns: Callable[[Floats], Floats], x: str, knots: Floats, degree: int, lines: bool
) -> Expansion:
    """Of a spline between its outer `knots`, which may go on as `lines` beyond them."""
    knots, span = np.unique(knots), float(np.ptp(knots))
    ends = np.array([knots[0] - span, *knots, knots[-1] + span]) if lines else knots
    starts, widths = ends[:-1], np.diff(ends)
    pieces = [_polynomial(columns, a, 0, w, degree) for a, w in zip(starts, widths, strict=True)]
    grid = np.ravel(starts[:, None] + widths[:, None] * [0.1, 0.5, 0.9])
    names, values, rows = ["", x], [np.ones(len(grid)), grid], [pieces[0][0], 0 * pieces[0][0]]
    if lines:
        rows = [pieces[0][0] - starts[0] * pieces[0][1], pieces[0][1]]
    for at in range(int(lines), len(pieces)):
        before = (
            _moved(pieces[at - 1], widths[at - 1])
            if at
            else pieces[0] * (np.arange(degree + 1) == 0)[:, None]
        )
        for order, jump in enumerate(pieces[at] - before):
            if np.abs(jump).max() * widths[
                max(at - 1, 0) : at + 1
            ].min() ** order > PRECISION**1.2 or (order == degree and at):
                knot = float(starts[at])
                names.append(
                    _power(f"pmax({less(x, knot)}, 0)", order) if order else f"({x} >= {knot!r})"
                )
                values.append(np.maximum(grid - knot, 0) ** order * (grid >= knot))
                rows.append(jump)
    if _reproduces(np.array(values).T, np.array(rows), columns(grid)):
        return names, np.array(rows)
    return _piece_by_piece(x, knots, pieces, lines)


def _piece_by_piece(x: str, knots: Floats, pieces: list[Floats], lines: bool) -> Expansion:
    """Crowded knots make truncated powers cancel. Each piece's own rise does not."""
    inner = pieces[1:-1] if lines else pieces
    names, rows = [""], [inner[0][0]]
    for start, width, piece in zip(knots.tolist(), np.diff(knots).tolist(), inner, strict=False):
        within = f"(-pmax(-pmax({less(x, start)}, 0), {-width!r}))"
        names += [_power(within, order) for order in range(1, len(piece))]
        rows += list(piece[1:])
    if lines:
        names += [f"pmax({float(knots[0])!r} - {x}, 0)", f"pmax({less(x, knots[-1])}, 0)"]
        rows += [-pieces[0][1], pieces[-1][1]]
    return names, np.array(rows)


def _polynomial(
    columns: Callable[[Floats], Floats], origin: float, low: float, high: float, degree: int
) -> Floats:
    """Of each power of the distance from `origin`, (degree + 1, columns), from `low` to `high`."""
    nodes = (low + high + (high - low) * np.polynomial.chebyshev.chebpts1(degree + 1)) / 2
    points = origin + nodes
    found = np.linalg.solve(
        polynomial.polyvander((points - origin) / high, degree), columns(points)
    )
    return np.asarray(found / high ** np.arange(degree + 1.0)[:, None])


def _moved(piece: Floats, distance: float) -> Floats:
    """The same polynomial about a point further on."""
    orders = np.arange(len(piece))
    rise = np.maximum(orders - orders[:, None], 0)
    return np.asarray(special.comb(orders, orders[:, None]) * distance**rise @ piece)


def _reproduces(values: Floats, multipliers: Floats, expected: Floats) -> bool:
    error = np.abs(values @ multipliers - expected) + EPS * np.abs(values) @ np.abs(multipliers)
    return bool(error.max() <= PRECISION * np.abs(expected).max())


def _power(base: str, order: int) -> str:
    return base if order == 1 else f"{base} ** {order}"
