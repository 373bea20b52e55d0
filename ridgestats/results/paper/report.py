"""A fit's report, put together from its methods, its tables and its trace."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ridgestats.errors import RidgeError, check_alpha, shown
from ridgestats.report.comparison import Rows
from ridgestats.report.document import Document
from ridgestats.report.model import Picture
from ridgestats.results.classical import k_of, response_sd
from ridgestats.results.paper import tables
from ridgestats.results.paper.methods import Names, methods_of, plain_label
from ridgestats.state.fit import FitState

# A report has a section for at most this many responses.
MOST_RESPONSES = 10


def report_of(
    sections: list[tuple[Any, FitState]], rows: Rows | None, alpha: float, response: str | None
) -> Document:
    """The report of some results, each with its state. `response` replaces the only one's name."""
    check_alpha(alpha)
    if not isinstance(response, str | None):
        raise RidgeError(f"response must be text; got {shown(response)}.")
    if len(sections) > MOST_RESPONSES:
        raise RidgeError(
            f"report() takes at most {MOST_RESPONSES} responses, and this fit has "
            f"{len(sections):,}. Use fit[name].report(), or fit.tidy().save(path) for them all."
        )
    paragraphs = []
    all_tables = []
    pictures = []
    for results, fit in sections:
        name = response or fit.spec.blueprint.response_name
        names = Names(name, rows if isinstance(rows, Mapping) else {})
        has_errors = False
        if len(fit.names):
            coefficients = tables.coefficients(results, fit, rows, alpha, names)
            has_errors = "p" in coefficients.grids[0].header
            all_tables.append(coefficients)
        all_tables.append(tables.statistics_of_fit(fit, name))
        tests = tables.tests_of_terms(fit, names)
        if tests is not None:
            all_tables.append(tests)
        paragraphs.append(methods_of(fit, names, has_errors))
        picture = _trace(results, fit, rows, name)
        if picture is not None:
            pictures.append(picture)
    return Document(paragraphs, all_tables, pictures)


def _trace(results: Any, fit: FitState, rows: Rows | None, response: str) -> Picture | None:
    """The figure of the trace; or None if nothing is penalised, or there are too many classes."""
    from ridgestats.plots import plot_trace
    from ridgestats.plots.style import MOST_PANELS, detached_panels
    from ridgestats.results.figures import CROWDED

    panel_count = fit.params.shape[1] if fit.params.ndim > 1 else 1
    if not fit.path.penalises or panel_count > MOST_PANELS:
        return None
    betas = response_sd(fit) is not None
    # The classical picture needs a k, and would hide the chosen fit among many columns.
    is_classical = k_of(fit) is not None and fit.data.has_map and len(fit.names) <= CROWDED
    is_classical &= fit.spec.imputation is None
    panels: Any = detached_panels(panel_count)
    labels = _line_labels(fit, rows, panels[0])
    plot_trace(
        results,
        x="k" if is_classical else "lam",
        ax=panels if panel_count > 1 else panels[0],
        terms=list(labels) or None,
        labels=labels,
        betas=betas,
        scale="linear" if is_classical else "log",
    )
    lines = "standardised coefficient (β)" if betas else "coefficient for one SD of its predictor"
    axis = "the ridge constant k" if is_classical else "the penalty λ"
    if fit.spec.groups is not None:
        axis = "a common multiplier λ of the terms' penalties"
    caption = f"Trace for {response}: each {lines} against {axis}. A vertical line marks this fit."
    if panel_count > 1:
        caption += " Each is a departure from its mean over the classes."
    return Picture(caption, panels[0].figure)


def _line_labels(fit: FitState, rows: Rows | None, ax: Any) -> dict[str, str]:
    """The table's labels for the largest of its predictors, as many as a figure has room for."""
    from ridgestats.plots.style import line_labels, room_for_labels
    from ridgestats.plots.trace import MOST_NAMED

    names = fit.spec.blueprint.names
    if rows is None:
        labels = {name: plain_label(name) for name in names}
    else:
        labels = tables.labels_of(rows, names)
    sizes = np.abs(fit.params).reshape(len(names), -1).max(axis=1) * fit.column_sd
    largest_first = [names[at] for at in np.argsort(-sizes)]
    named = [name for name in largest_first if name in labels and name != "Intercept"]
    count = room_for_labels(ax, line_labels(named[:MOST_NAMED], labels))
    return {name: labels[name] for name in named[:count]}
