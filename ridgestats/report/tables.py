"""Numbers as text, and the table of coefficients."""

import math

from ridgestats.arrays import Floats
from ridgestats.report.summary import Grid


def significant(value: float, digits: int = 4) -> str:
    """At least `digits` significant figures, with an exponent only where that is shorter."""
    if value == 0 or not math.isfinite(value):
        return f"{value + 0.0:g}"
    magnitude = math.floor(math.log10(abs(float(f"{value:.{digits - 1}e}"))))
    if -4 <= magnitude < 7:
        return f"{value:.{max(digits - 1 - magnitude, 0)}f}"
    return f"{value:.{digits - 1}e}"


def number(value: float) -> str:
    """As statsmodels' four decimals, except where those would hide or pad the figures."""
    if 0.01 <= abs(value) < 1e4:
        return f"{value:.4f}"
    return significant(value, 3 if 1e-4 <= abs(value) < 0.01 else 4)


def fixed(value: float, decimals: int) -> str:
    return f"{value:z.{decimals}f}" if not abs(value) >= 1e9 else f"{value:.3g}"


def probability(value: float) -> str:
    return fixed(value, 3)


def interval_headers(alpha: float) -> list[str]:
    return [f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]


def coefficient_grid(names: list[str], table: Floats, letter: str, alpha: float) -> Grid:
    """`table` has the estimate, its error, statistic and p-value, and the interval's ends."""
    header = ["", "coef", "std err", letter, f"P>|{letter}|", *interval_headers(alpha)]
    rows = [
        [
            name,
            number(value),
            number(se),
            fixed(statistic, 3),
            probability(p),
            number(low),
            number(high),
        ]
        for name, (value, se, statistic, p, low, high) in zip(names, table.tolist(), strict=True)
    ]
    return Grid(header, rows)
