"""The parameters that several public functions share, described once."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

# The type and the meaning of each parameter. A key is its name, with a sense in brackets if the
# name has several.
SHARED = {
    "formula": (
        "str",
        'As in R and patsy, such as `"log(y) ~ . - id"`, with any random terms as in lme4. '
        "It is run as Python code.",
    ),
    "solver": (
        '{"auto", "exact", "iterative"}',
        '"iterative" uses only products with the design, and has errors only for what you name. '
        '"auto" takes it for a large sparse design, and within the limits of "exact" factorises '
        "that when errors are first wanted.",
    ),
    "data": (
        "table, function or Dask DataFrame",
        "A pandas or polars frame, a pyarrow table or a dict of arrays; or a function that returns "
        "an iterator of them, for data beyond memory.",
    ),
    "weights": (
        "column name, array or Counts, optional",
        "Precision weights `w`, not normalised; or `Counts` of repeated rows. A row of weight 0 is "
        "deleted.",
    ),
    "standardize": (
        "bool",
        "Whether the penalty's scale `s` is each column's SD or 1. Coefficients are in the data's "
        "units either way.",
    ),
    "unpenalized": ("term or list of terms", "Terms left out of the penalty, as the intercept is."),
    "penalty": (
        "mapping of term to number, vector, matrix or Difference, optional",
        "Factors `f` that multiply the penalty, 1 by default; or for ridge, a structure instead.",
    ),
    "bounds": (
        "mapping of coefficient or term to (lower, upper), optional",
        'None is no bound, and "." is every penalised coefficient. Then `lam` is a number, a '
        'sequence or K-fold, and "auto" is "cv".',
    ),
    "coding": (
        '{"reference", "full", "columns"}',
        '"full" gives every level of a penalised factor a column, in interactions too. "columns" '
        "penalises each column of a factor or a spline by itself, as glmnet does.",
    ),
    "missing": (
        '{"drop", "raise", "each"} or Impute',
        'Drop and count the rows that have a gap, or refuse them. In `ridge`, "each" fits each of '
        "several responses on the rows that have it. `Impute` pools fits to several imputations.",
    ),
    "prior": (
        "mapping of coefficient or term to number or vector, optional",
        "What the coefficients shrink towards, in the data's units. It is 0 for the others.",
    ),
    "**unsupported": ("any", "Refused, with the name of our option for the same thing."),
    "new": (
        "table, optional",
        "Rows with the formula's variables; one with a gap gets NaN. By default, those of the fit.",
    ),
    "unseen": (
        '{"raise", "average"}',
        '"average" gives a level that the fit never saw the pooled prediction. It needs '
        '`coding="full"`, or a random term.',
    ),
    "which": ('{"mean", "linear"}', "The response's mean, or the linear predictor."),
    "which (parts)": (
        '{"mean", "linear", "terms"}',
        "The response's mean; the linear predictor; or that in parts, one for each term and one "
        "for any offset.",
    ),
    "between": (
        "mapping of variable to a pair of values or a list of pairs, optional",
        "Give the ratio for going from the first value to the second, through every term that "
        "uses the variable.",
    ),
    "at (between)": (
        "mapping of variable to a value, optional",
        "Hold there the variables that those in `between` interact with.",
    ),
    "data (cohort)": (
        "table, optional",
        "Score the fit as it stands on these other rows, with no refit and no folds.",
    ),
    "which (Cox)": ('{"risk", "linear"}', "The hazard over the average row's, or the log of that."),
    "alpha": ("float", "Intervals have the level `1 - alpha`."),
    "max_rows": ("int or None", "Beyond this many coefficients, only the largest are shown."),
    "r_matrix": (
        "str, list of str, array or (array, values)",
        'As in statsmodels: `"x1 = x2, x3 = 1"`, or a row of multipliers for each hypothesis. '
        "A term's name alone stands for all its coefficients.",
    ),
    "test": (
        '{"wald", "variance"}, optional',
        '"variance" refits without each wholly penalised term of several columns, and tests that '
        "its variance is 0. By default that is done where `edf < 0.9 df`, since Wald's test has "
        "little power there.",
    ),
    "package": (
        "str",
        '"MASS", "mgcv", "sklearn", "glmnet", "statsmodels", "glum", "lmridge", "ridge", "SAS" or '
        '"hoerl-kennard".',
    ),
    "folds": (
        "int, column name, array, scikit-learn splitter or list of pairs",
        "A number of folds (at most one for each row or group); a fold label for each row; a "
        "splitter, whose own training rows are used; or (training, test) positions in the data.",
    ),
    "groups": (
        "column name or array, optional",
        "Rows of one group stay in one fold, and are resampled together for a score's interval. A "
        "splitter receives them as its `groups`.",
    ),
    "transform": (
        '{"km", "rank", "identity", "log"} or function',
        'The scale of time along which a coefficient may drift. "km" is the share that has failed.',
    ),
    "seed": ("int", "Seeds the dealing of rows or groups into a number of folds."),
    "repeats": ("int", "Deal a number of folds this often, with seeds from `seed` on."),
    "stratify": ("bool", "Spread each class, or each part of the response's range, evenly."),
    "forward": (
        "bool, optional",
        "Predict each stretch of the later half from the rows before it. By default, a fit with "
        "lags or `HAC` errors does.",
    ),
    "variable": ("name", "A column of the data. Give its values in `at`, if the grid will not do."),
    "by": (
        "name or list of names, optional",
        "A variable of the model is set to each of its levels too. Any other splits the rows.",
    ),
    "at": (
        "mapping of variable to a value or a list of values, optional",
        "Hold variables at each combination of these, in every row.",
    ),
    "data (averaged)": (
        "table, function or Dask DataFrame, optional",
        "The rows to average over. By default, those of the fit, with its weights.",
    ),
    "path (document)": (
        "str or path",
        'It ends in ".docx", ".xlsx", ".tex", ".html" or ".md". The first two need the extra '
        "`office`. A file of that name is replaced.",
    ),
    "caption": ("str, optional", "It replaces the title."),
    "fit": ("results", "What a fitting function returned, for one response."),
    "fits": ("results, or mapping of name to results", "Ours or statsmodels'."),
    "rows": (
        "list of coefficients, or mapping of coefficient to label, optional",
        "By default all but the intercept. Beyond 25, a large factor has one line, with a tick for "
        "each level; if there are still too many, the largest are shown.",
    ),
    "rows (report)": (
        "list of coefficients or terms, or mapping of those to labels, optional",
        "Which to show, in what order, and under what names. By default all, or beyond 60 the "
        "largest.",
    ),
    "standardized": ("bool", "Multiply each coefficient by its column's SD."),
    "terms": (
        "coefficient or term, or a list of them, optional",
        "Those to name; the rest are grey. By default, the ten largest.",
    ),
    "labels": ("mapping of coefficient or term to text, optional", "Names to show in their place."),
    "x": (
        '{"lam", "k", "edf", "norm"}',
        'The axis. "k", for `ridge` alone, is what Hoerl and Kennard add to the diagonal of the '
        "correlation matrix.",
    ),
    "scale": (
        '{"log", "linear"}',
        'The scale of "lam" or "k". A linear one, for `ridge` alone, starts at least squares.',
    ),
    "upper": (
        "float, optional",
        "Where a linear axis ends. By default at k = 0.1, or if more, twice the fit's own.",
    ),
    "ax": ("Axes, optional", "Where to draw. By default, a new figure."),
    "X": ("array or frame", "Numbers; or with a formula, a frame that has its variables."),
    "y": ("array, optional", "The response, unless the formula names a column of `X`."),
    "sample_weight": (
        "array, optional",
        "Whole ones are `Counts`, so that 2 is a repeated row. Any others are precision weights.",
    ),
}

# The description of each type that may stand alone under Returns.
RETURNED = {
    "Summary": "It prints, and has `save`, `as_text`, `as_html`, `as_latex` and `as_markdown`.",
    "Axes": "Those that it drew on.",
}


def documented(function: F) -> F:
    """Describe each shared parameter, or result, that the function's docstring only names."""
    if not function.__doc__:
        return function
    text = inspect.cleandoc(function.__doc__)
    unindented_line = r"(?m)^\S.*"
    text = re.sub(unindented_line, _described_parameters, text)
    # A line that has only the type, with no indented description under it.
    bare_result = rf"(?m)^({'|'.join(RETURNED)})$(?!\n )"
    function.__doc__ = re.sub(bare_result, _described_result, text)
    return function


def _described_parameters(match: re.Match[str]) -> str:
    """The numpydoc entries for a line that lists keys of `SHARED`. Any other line is unchanged."""
    line = match[0]
    keys = line.split(", ")
    if not all(key in SHARED for key in keys):
        return line
    entries = []
    for key in keys:
        name = key.split()[0]
        kind, meaning = SHARED[key]
        description = textwrap.indent(textwrap.fill(meaning, 88), "    ")
        entries.append(f"{name} : {kind}\n{description}")
    return "\n".join(entries)


def _described_result(match: re.Match[str]) -> str:
    """The numpydoc entry for a key of `RETURNED`."""
    kind = match[0]
    return f"{kind}\n    {RETURNED[kind]}"


class Documented:
    """A class whose public methods are all `documented`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, member in vars(cls).items():
            if inspect.isfunction(member) and not name.startswith("_"):
                documented(member)
