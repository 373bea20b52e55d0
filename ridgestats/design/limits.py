"""Sizes past which a model is refused before anything large is allocated. See docs/limits.md."""

from ridgestats.errors import RidgeError, shown

# The length of a formula.
FORMULA_CHARACTERS = 500_000
# The depth of its brackets.
NESTING = 50
# The terms that its `:`, `*` and `^` make.
TERMS = 200_000
# The names that `.`, `starts_with` and `matches` search, in all.
SEARCHED_NAMES = 10_000_000
# The factors that one term crosses. patsy's coding looks at every subset of them.
FACTORS_PER_TERM = 6
# The columns or knots of one spline, `poly`, `cut` or `lag`.
BASIS_COLUMNS = 1_000
# The levels under a written contrast, which patsy makes as a dense matrix.
CONTRAST_LEVELS = 2_000
# The columns of the design, in all.
COLUMNS = 1_000_000
# The columns under one matrix or difference penalty.
STRUCTURED_COLUMNS = 5_000
# The columns of a model with bounds. Each `lam` of each fold costs their cube.
BOUNDED_COLUMNS = 2_000
# The smaller of the design's rows and columns. Decomposing it takes the cube of that.
SHORTER_SIDE = 15_000
# The cells of a wide design, or the values in the columns that are made from the data's own.
CELLS = 500_000_000
# The correlated coefficients of one group. REML has a parameter for each pair of them.
CORRELATED_EFFECTS = 12
# Those that one `||` gives a group.
UNCORRELATED_EFFECTS = 100
# A kinship's levels times its rank, times the environments that it is crossed with.
KINSHIP_CELLS = 50_000_000
# The random effects of a Cox fit. Every step takes the rows times the square of these.
COX_EFFECTS = 2_000
# The rows times the times of survival curves, which are one array of floats.
SURVIVAL_CELLS = 100_000_000
# The pairs of steps within series, each of which a forecast that is fed from earlier ones links.
FORECAST_CELLS = 25_000_000
# The parts of a fit's equation.
EQUATION_PARTS = 20_000
# The sum of the rows' counts, since a transform learns from each copy of a row.
COPIES = 100_000_000
# The events of a Cox fit, since Efron's likelihood has a term for each copy of one.
EVENTS = 20_000_000


def check(size: float, limit: int, what: str, culprit: str, remedy: str) -> None:
    """Refuse a `size` above its `limit`. `what` is its unit, and `culprit` the term to blame."""
    if size > limit:
        raise RidgeError(
            f"{shown(culprit)} would give {min(size, 10**18):,.0f} {what}; the limit is {limit:,}. "
            f"{remedy}"
        )


def check_basis(columns: float, rows: int, name: str) -> None:
    """Refuse a spline or other basis that has too many columns, or too many cells."""
    check(columns, BASIS_COLUMNS, "columns", name, "Ask for fewer.")
    check(columns * rows, CELLS, "cells", name, "Ask for fewer, or fit in chunks.")
