"""Numbers as text, and the tables and facts of a summary."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask
from ridgestats.notes import CHI2, LAM, Worded
from ridgestats.report.model import Fact, Grid, numeric

# A term of up to this many columns is small. It is never folded, and is the last to be left out.
SMALL_TERM = 10
# A table sets at most so many columns of values, such as responses, side by side.
MOST_SIDE_BY_SIDE = 6
# A number that is missing, which a paper shows as a dash.
_MISSING = Worded("nan", "–")
# The labels of facts that are too wide to head a column.
_SHORTER = {"No. Observations": "No. Obs."}


# Numbers as text.


def significant(value: float, digits: int = 4) -> str:
    """A number to at least `digits` significant figures, with an exponent if that is shorter."""
    if value == 0 or not math.isfinite(value):
        return formatted(value, "zg")
    # The exponent is that of the rounded number, since 9.9999 becomes 10.00.
    rounded = float(f"{value:.{digits - 1}e}")
    exponent = math.floor(math.log10(abs(rounded)))
    if -4 <= exponent < 7:
        decimals = max(digits - 1 - exponent, 0)
        return formatted(value, f".{decimals}f")
    return formatted(value, f".{digits - 1}e")


def number(value: float) -> str:
    """A number to statsmodels' four decimals, except where those would hide or pad its figures."""
    if 0.01 <= abs(value) < 1e4:
        return formatted(value, ".4f")
    digits = 3 if 1e-4 <= abs(value) < 0.01 else 4
    return significant(value, digits)


def fixed(value: float, decimals: int) -> str:
    """A number to so many decimals; or if it is huge, to three figures."""
    return formatted(value, f"z.{decimals}f" if abs(value) < 1e9 else ".3g")


def whole(value: float) -> str:
    """A count, with commas between its thousands."""
    return formatted(value, ",.0f")


def formatted(value: float, spec: str = "g") -> str:
    """A number by one of Python's format specifications, as a cell that keeps its value."""
    return numeric(_MISSING if math.isnan(value) else format(value, spec), value)


def probability(value: float, decimals: int = 3) -> str:
    """A p-value to so many decimals. A paper shows a smaller one as "<0.001" or the like."""
    text = fixed(value, decimals)
    least = 10.0**-decimals
    return numeric(Worded(text, f"<{fixed(least, decimals)}"), value) if value < least else text


def _overall_probability(value: float) -> str:
    """An overall test's p-value with its size, as statsmodels gives it, as far as a float can."""
    return significant(value, 3) if value > 1e-300 else "<1e-300"


_FIVE_FIGURES = partial(significant, digits=5)
_THREE_FIGURES = partial(significant, digits=3)
# The columns of a table of coefficients whose format is not `number`.
_COLUMN_FORMATS: dict[str, Callable[[float], str]] = {
    "df": partial(fixed, decimals=1),
    "statistic": partial(fixed, decimals=3),
    "p_value": probability,
    "fmi": partial(fixed, decimals=2),
}
# Each fact that a summary's header may have: its label, and the format of its value.
_FACTS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "response": ("Dep. Variable", str),
    "responses": ("Responses", whole),
    "lam": (Worded(LAM), significant),
    "rule": ("Chosen by", str),
    "scaling": ("Penalty scale", str),
    "event": ("Event", str),
    "ratio": ("exp(coef)", str),
    "edf": ("Effective Df", partial(fixed, decimals=2)),
    "df_resid": ("Df Residuals", partial(fixed, decimals=2)),
    "test_df": ("Df of tests", partial(fixed, decimals=2)),
    "nobs": ("No. Observations", whole),
    "rows": ("Rows with counts", whole),
    "durbin_watson": ("Durbin-Watson", partial(fixed, decimals=3)),
    "weight": ("Sum of weights", partial(formatted, spec=",.6g")),
    "imputations": ("Imputations", whole),
    "imputed": ("Rows imputed", whole),
    "dropped": ("Rows dropped", whole),
    "cov_type": ("Covariance Type", str),
    "rsquared": ("R-squared", partial(fixed, decimals=3)),
    "rsquared_uncentred": ("R-squared (uncentered)", partial(fixed, decimals=3)),
    "rsquared_adj": ("Adj. R-squared", partial(fixed, decimals=3)),
    "F": ("F-statistic", significant),
    "F_pvalue": ("Prob (F-statistic)", _overall_probability),
    "chi2": (Worded(f"Wald {CHI2}"), significant),
    "chi2_pvalue": (Worded(f"Prob ({CHI2})"), _overall_probability),
    "variance": ("Overall LR test", significant),
    "variance_pvalue": ("Prob (overall LR)", _overall_probability),
    "gcv": ("GCV", significant),
    "loo": ("LOO", significant),
    "sigma": ("Residual SD", significant),
    "llf": ("Log-Likelihood", _FIVE_FIGURES),
    "partial_llf": ("Log Partial Lik.", _FIVE_FIGURES),
    "nevents": ("No. Events", whole),
    "strata": ("Strata", whole),
    "ties": ("Ties", str),
    "classes": ("Classes", whole),
    "aic": ("AIC", _FIVE_FIGURES),
    "condition_before": ("Cond. No. before", _THREE_FIGURES),
    "condition_after": ("Cond. No. after", _THREE_FIGURES),
    "family": ("Model Family", str.capitalize),
    "scale": ("Scale", significant),
    "dispersion": ("Dispersion alpha", significant),
    "link": ("Link Function", str),
    "deviance": ("Deviance", _FIVE_FIGURES),
    "pearson_chi2": (Worded(f"Pearson {CHI2}"), _FIVE_FIGURES),
    "loo_deviance": ("LOO mean deviance", significant),
    "ssr": ("Residual SS", _FIVE_FIGURES),
    "l1_share": ("L1 share", formatted),
    "penalised": ("Penalised columns", whole),
    "zero": ("Set to zero", whole),
}


# The facts of a header.


def facts(values: Mapping[str, Any]) -> list[Fact]:
    """The lines of a summary's header, from values under the keys of `_FACTS`."""
    lines = []
    for key, value in values.items():
        label, show = _FACTS[key]
        # Where each term has a penalty of its own, those words stand in for the number.
        lines.append((label, value if value == "by term" else show(value)))
    return lines


def facts_grid(names: Sequence[str], values: Sequence[Mapping[str, Any]]) -> Grid:
    """A table of the same facts of several fits, with a row for each."""
    rows = []
    for name, of_fit in zip(names, values, strict=True):
        texts = [text for _, text in facts(of_fit)]
        rows.append([name, *texts])
    headings = [_SHORTER.get(label, label) for label, _ in facts(values[0])]
    return Grid(["", *headings], rows)


# The tables.


def _interval_headers(alpha: float) -> list[str]:
    """statsmodels' headings for the ends of an interval, such as "[0.025" and "0.975]"."""
    return [f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]


def coefficient_headers(letter: str, alpha: float) -> dict[str, str]:
    """statsmodels' heading for each of broom's names. `letter` is the statistic's, "t" or "z"."""
    low, high = _interval_headers(alpha)
    return {
        "estimate": "coef",
        "debiased": "debiased",
        "std_error": "std err",
        "df": "df",
        "statistic": letter,
        "p_value": f"P>|{letter}|",
        "conf_low": low,
        "conf_high": high,
        "fmi": "fmi",
    }


def coefficient_grid(
    names: list[str], columns: Mapping[str, Floats], letter: str, alpha: float
) -> Grid:
    """The table of coefficients, from `columns` under broom's names and perhaps "df"."""
    header = [""]
    cells = []
    for key, heading in coefficient_headers(letter, alpha).items():
        if key in columns:
            show = _COLUMN_FORMATS.get(key, number)
            header.append(heading)
            cells.append([show(value) for value in columns[key].tolist()])
    return Grid(header, [list(row) for row in zip(names, *cells, strict=True)])


def effect_grid(
    name: str, sizes: Sequence[float], p: float, ends: Sequence[float], alpha: float
) -> Grid:
    """The table of one effect. Its `sizes` are its estimate, its error and its greatest bias."""
    header = ["", "estimate", "std err", "max bias", "p-value", *_interval_headers(alpha)]
    row = [name, *map(number, sizes), probability(p), *map(number, ends)]
    return Grid(header, [row])


def penalty_grid(lams: Mapping[str, float], edf: Iterable[float]) -> Grid:
    """The table of the groups of terms that have their own penalty, with each one's `edf`."""
    pairs = zip(lams.items(), edf, strict=True)
    rows = [[name, significant(lam), fixed(df, 2)] for (name, lam), df in pairs]
    return Grid(["Penalty on", Worded(LAM), "edf"], rows)


def variance_grid(
    names: Sequence[str], groups: Mapping[str, int], variances: Floats, shares: Floats
) -> Grid:
    """The table of variance components. `groups` has the number of each random term's."""
    has_shares = any(math.isfinite(share) for share in shares)
    header = ["Variance of", "groups", "variance", "SD"]
    if has_shares:
        header.append("share")
    rows = []
    for name, variance, share in zip(names, variances.tolist(), shares.tolist(), strict=True):
        group_count = whole(groups[name]) if name in groups else ""
        row = [name, group_count, significant(variance), significant(variance**0.5)]
        if has_shares:
            row.append(fixed(share, 3))
        rows.append(row)
    return Grid(header, rows)


def correlation_grid(correlations: Mapping[tuple[str, str], float]) -> Grid:
    """The table of the correlation of each pair of random terms."""
    rows = [[first, second, fixed(value, 3)] for (first, second), value in correlations.items()]
    return Grid(["Correlation of", "with", "correlation"], rows, aligns="llr")


def lasso_grid(names: Iterable[str], params: Floats, sds: Floats, zero: Mask) -> Grid:
    """The table of a lasso's coefficients, as they are and for one SD, with its zeros marked."""
    rows = []
    for name, coefficient, sd, is_zero in zip(names, params, sds, zero, strict=True):
        if is_zero:
            rows.append([name, number(0), number(0), "zero"])
        else:
            standardized = number(coefficient * sd) if sd else ""
            rows.append([name, number(coefficient), standardized, ""])
    return Grid(["", "coef", "standardized", ""], rows)


def values_grid(frame: Any) -> Grid:
    """A DataFrame of numbers as a table."""
    rows = [[name, *map(number, values)] for name, *values in frame.itertuples()]
    return Grid(["", *frame.columns], rows)


def with_bounds_marked(grid: Grid, at_bound: Mask) -> Grid:
    """A table of coefficients in which any that is at a bound says so, in place of its errors."""
    blanks = [""] * (len(grid.header) - 3)
    rows = [
        [*row[:2], "at bound", *blanks] if is_at_bound else row
        for row, is_at_bound in zip(grid.rows, at_bound, strict=True)
    ]
    return Grid(grid.header, rows)


# Shortening a long table of coefficients.


@dataclass(frozen=True, eq=False)
class Shortened:
    """Which of a model's coefficients a table shows."""

    # The positions of those that have a row of their own.
    kept: Ints
    # For each factor's term that is folded into one line, the positions of its coefficients.
    folded: dict[str, Ints]
    # The number of all the model's coefficients.
    total: int

    @property
    def omitted(self) -> int:
        """The number of coefficients that are neither kept nor folded."""
        folded_count = sum(len(positions) for positions in self.folded.values())
        return self.total - len(self.kept) - folded_count

    def lines(self) -> list[int | str]:
        """What each line shows, in the model's order: a kept position, or a folded term's name."""
        term_starting_at = {int(positions[0]): term for term, positions in self.folded.items()}
        positions = sorted([*self.kept.tolist(), *term_starting_at])
        return [term_starting_at.get(at, at) for at in positions]

    def label(self, term: str) -> str:
        """The text of a folded term's line."""
        return f"{term}: {len(self.folded[term]):,} coefficients"


def shortened_rows(terms: Sequence[str], of_factor: Mask, sizes: Floats, most: int) -> Shortened:
    """Fold the largest factors until `most` rows will do, or else keep the largest `sizes`.

    Each of the first three arguments has an entry for each coefficient.
    """
    column_terms = np.array(terms, dtype=object)
    is_unfolded = np.full(len(terms), True)
    folded: dict[str, Ints] = {}
    for term, width in Counter(column_terms[of_factor]).most_common():
        if is_unfolded.sum() + len(folded) <= most or width <= SMALL_TERM:
            break
        folded[term] = np.flatnonzero(column_terms == term)
        is_unfolded[folded[term]] = False
    kept = np.flatnonzero(is_unfolded)
    if len(kept) + len(folded) > most:
        widths = Counter(terms)
        is_small = np.array([widths[term] <= SMALL_TERM for term in column_terms[kept]], dtype=bool)
        kept = np.sort(kept[_leading(sizes[kept], is_small, most)])
    return Shortened(kept, folded, len(terms))


def _leading(sizes: Floats, is_small: Mask, most: int) -> Ints:
    """Which of too many coefficients to show: those of small terms first, and then the largest."""
    count = most
    if len(sizes) >= 5 * most:
        # A model this large is read for its leading coefficients, so show fewer than the limit.
        count = min(most, 25 + most // 20)
    small_count = int(is_small.sum())
    if small_count <= most:
        count = max(count, small_count)
    order = np.lexsort([-sizes, ~is_small])  # It sorts by its last key first.
    return np.asarray(order[:count])


def with_folded(grid: Grid, shown: Shortened) -> Grid:
    """A grid of the coefficients that are kept, with a line added for each folded factor."""
    kept_rows = iter(grid.rows)
    blanks = [""] * (len(grid.header) - 1)
    rows: list[Sequence[str]] = []
    for line in shown.lines():
        if isinstance(line, str):
            rows.append([shown.label(line), *blanks])
        else:
            rows.append(next(kept_rows))
    return Grid(grid.header, rows)
