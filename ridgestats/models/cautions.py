"""What every model warns of in its data: leaks, repeated rows, dropped rows and wrong orders."""

from collections.abc import Iterator
from numbers import Real

import numpy as np

from ridgestats.arrays import Ints, numbers_in
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.penalty import PathData
from ridgestats.core.factorise.routes import scarce_copies
from ridgestats.core.inference.covariance_types import CovarianceType
from ridgestats.core.inference.diagnostics import repeated_rows, response_repeats, was_centred
from ridgestats.core.inference.serial import Cosines, NeweyWest
from ridgestats.core.rows.blocks import Block
from ridgestats.core.rows.sums import ColumnStats
from ridgestats.core.tuning.search import Choice
from ridgestats.design.dates import splits_out_of_time, unsorted_dates
from ridgestats.design.lags import Lags
from ridgestats.errors import counted, listing
from ridgestats.models.design import Design
from ridgestats.models.options import Difference
from ridgestats.models.penalties import Shaped
from ridgestats.models.random import kinship_notes
from ridgestats.models.traits import trait_notes
from ridgestats.models.tuner import Tuner
from ridgestats.notes import CLOSE, LAM, OPEN, Alarm, Note

# Without a factorisation, copies are warned of above this share of the rows. Short texts repeat by
# chance, so a few copies are not.
MANY_COPIES = 0.05
# The harm that is done when a row is known from others.
_FLATTERS = f"flatters GCV and held-out error, and pulls their choice of {LAM} towards 0"
# The end of the advice on rows that belong together.
_ONE_FOLD = "one fold with lam=rs.CV(groups=...)."
# The advice on copies.
_REMOVE_COPIES = f"Remove the copies if they were entered twice, or keep them in {_ONE_FOLD}"


def data_cautions(
    design: Design, data: PathData, choice: Choice, covariance: CovarianceType | None, tuner: Tuner
) -> Iterator[Note]:
    """Every note on a fit's data, in the order in which they are shown. One may come twice."""
    yield from design.learnt.cautions
    yield from _leaks(design, data)
    is_searched_by_row = choice.lams is not None and "folds" not in design.learnt.groups
    if is_searched_by_row:
        yield from _parted_rows(design, data, choice, tuner)
    yield from trait_notes(design, choice.lam)
    yield from kinship_notes(design)
    yield from _dropped_rows(design)
    yield from _order_of_levels(design)
    yield from _spacing_of_columns(design)
    yield from _order_of_dates(design, covariance)
    yield from splits_out_of_time(choice.label, design.source.first.index)


def _leaks(design: Design, data: PathData) -> Iterator[Note]:
    """Alarms for a response that the other rows, or a predictor, give away."""
    if isinstance(data, FactorisedData) and was_centred(data):
        yield Alarm(
            "The data were centred beforehand and the model has no intercept, so each row is known "
            f"from the others. With this many columns that {_FLATTERS}.",
            "Keep the intercept: remove '- 1' from the formula.",
        )
    leaking = design.inputs.possible_leaks
    if leaking:
        yield Alarm(
            "A predictor is made from later rows of a variable of the response: "
            f"{listing(leaking, 3)}. Unless that variable is known beforehand, the fit's tests and "
            "scores mean nothing."
        )


def _parted_rows(design: Design, data: PathData, choice: Choice, tuner: Tuner) -> Iterator[Note]:
    """Alarms for rows that belong together, but that the search for `lam` took one by one."""
    alarms = list(_repeats(design, data))
    # A rule that holds rows out has kept together any that it can see to be equal.
    if alarms and not (tuner.holds_rows_out and design.repeated_sets is not None):
        yield from alarms
    if choice.rule == "cv" and design.blueprint.has_starts:
        yield Alarm(
            "The rows have start times but no groups, so if a person has several, the folds that "
            f"chose {LAM} may part them.",
            "Name the person with lam=rs.CV(groups=...) or cov_type=rs.Cluster(...), or use "
            "lam='reml'.",
        )


def _repeats(design: Design, data: PathData) -> Iterator[Note]:
    """Alarms for copies and replicates, where the columns are so many that they mislead a rule."""
    if not isinstance(data, FactorisedData):
        if design.rows.held:
            yield from _many_copies(design.rows.held, data.design.stats)
        return
    copies, replicates = repeated_rows(data)
    random = design.rows.head(1).random
    if random is not None:
        # A group's effect is what its replicates share, so a set within one group does no harm.
        replicates = [
            rows for rows in replicates if np.bincount(random[rows].indices).max() < len(rows)
        ]
    if copies:
        yield Alarm(
            f"The data have {counted(len(copies), 'set')} of duplicated rows"
            f"{_row_labels(design, copies)}. {_predicted_from('copy')}",
            _REMOVE_COPIES,
        )
    if replicates:
        yield Alarm(
            f"The data have {counted(len(replicates), 'set')} of replicates, rows with the same "
            f"predictors and different responses{_row_labels(design, replicates)}. "
            f"{_predicted_from('replicate')}",
            f"To predict new samples, keep each set in {_ONE_FOLD}",
        )
    if not copies and not replicates and response_repeats(data):
        yield Alarm(
            "Most values of the response recur, as those of replicates do. "
            f"{_predicted_from('replicates')}",
            f"If they are replicates, keep each set in {_ONE_FOLD}",
        )


def _many_copies(block: Block, stats: ColumnStats) -> Iterator[Note]:
    """An alarm if many rows are copies, for a fit that has no factorisation to show them."""
    copies = scarce_copies(block, stats)
    if copies > MANY_COPIES * len(block):
        yield Alarm(
            f"Of the rows, {copies:,} are copies of others. {_predicted_from('copy')}",
            _REMOVE_COPIES,
        )


def _predicted_from(repeat: str) -> str:
    """The sentence that says what harm this kind of repeated row does."""
    return f"With this many columns a row is predicted from its {repeat}, which {_FLATTERS}."


def _row_labels(design: Design, sets: list[Ints]) -> str:
    """The labels of the first few sets of rows, marked so that a file leaves them out."""
    if design.source.chunked:
        labels = (tuple(rows.tolist()) for rows in sets)
    else:
        index = design.source.first.index
        labels = (tuple(index[rows].tolist()) for rows in sets)
    return f"{OPEN}: {listing(labels, 4)}{CLOSE}"


def _dropped_rows(design: Design) -> Iterator[Note]:
    """An alarm if gaps took most rows, or all of one outcome. That leaves another sample."""
    tally = design.source.tally
    if not tally.dropped:
        return
    subject = _lost_outcomes(design)
    if not subject and tally.dropped > tally.used:
        subject = f"Most rows ({tally.dropped:,} of {tally.dropped + tally.used:,}) were"
    if subject:
        most_missing = max(tally.missing, key=lambda name: tally.missing[name])
        yield Alarm(
            f"{subject} dropped for missing values, most often in {most_missing.rstrip()!r}, so "
            "the fit may not describe the data.",
            "Leave such columns out, or fill them in.",
        )


def _lost_outcomes(design: Design) -> str:
    """Words for the classes, or the kinds of status, that no complete row has; or "" if none."""
    blueprint = design.blueprint
    table = design.source.first
    response = blueprint.expressions.get(str(blueprint.response))
    name = response.variables[-1] if response else str(blueprint.response)
    reading = design.inputs.reading
    if not (reading.as_labels or reading.timed) or table.columns[name].ndim > 1:
        return ""
    remaining = set(table.columns[name].tolist())
    if len(remaining) > len(blueprint.response_levels or [0, 1]):
        return ""  # The outcome is cut from a number.
    frame = next(design.source.frames())
    outcomes = frame.column(name).dropna().unique().tolist()
    lost = [value for value in outcomes if value not in remaining]
    return f"Every row in which {name!r} is {listing(lost, 3)} was" if lost else ""


def _order_of_levels(design: Design) -> Iterator[Note]:
    """Alarms for a factor under `rs.Difference` whose levels seem out of order, or uneven.

    A difference takes the levels as equal steps, in the order in which they stand.
    """
    blueprint = design.blueprint
    terms = [term for entry in _differences(design) for term in entry.terms]
    products = [
        product for product in blueprint.products if blueprint.column_terms[product.start] in terms
    ]
    labels = dict.fromkeys(label for product in products for label, _ in product.parts)
    for label in labels:
        levels = blueprint.levels.get(label, [])
        if len(levels) < 3:
            continue
        if all(isinstance(level, str) for level in levels) and levels == sorted(levels):
            yield Alarm(
                f"The penalty takes the levels of {label} in alphabetical order: "
                f"{listing(levels)}.",
                "For another order, give C(..., levels=[...]).",
            )
        elif all(isinstance(level, Real) for level in levels):
            steps = np.diff(np.array(levels, dtype=float))
            if not np.allclose(steps, steps[0], atol=0):
                yield Alarm(
                    f"The levels of {label} are unevenly spaced, but the penalty takes each step "
                    "as equal.",
                    "To allow for the gaps, smooth the number with s().",
                )


def _spacing_of_columns(design: Design) -> Iterator[Note]:
    """Alarms for columns under `rs.Difference` that are not equal steps apart.

    Only columns that are named by a number, such as their wavelength or lag, can show that.
    """
    blueprint = design.blueprint
    for entry in _differences(design):
        if "+" in entry.key:
            continue  # A key that lists its terms has chosen their order.
        columns = np.flatnonzero(np.isin(blueprint.column_terms, entry.terms))
        names = [blueprint.names[column] for column in columns]
        steps = np.diff(numbers_in(names))
        if blueprint.of_factor[columns].any() or len(columns) < 3 or np.isnan(steps).any():
            continue
        usual_step = np.median(steps)
        odd_steps = np.flatnonzero(np.abs(steps - usual_step) > abs(usual_step) / 2)
        if len(odd_steps) and usual_step != 0:
            first = odd_steps[0]
            yield Alarm(
                f"The penalty takes {listing(names[first : first + 2])} as neighbours, one step "
                "apart like the rest.",
                "Put the columns in order, and give each side of a gap an entry of its own in "
                "penalty=.",
            )


def _differences(design: Design) -> list[Shaped]:
    """The entries of `penalty=` that are an `rs.Difference`."""
    return [entry for entry in design.shaped if isinstance(entry.value, Difference)]


def _order_of_dates(design: Design, covariance: CovarianceType | None) -> Iterator[Note]:
    """Alarms for rows that are taken as a series, but are not in its order.

    pandas' shift and the errors of rs.HAC go by the rows' order, and not by their dates.
    """
    lags = Lags(design.blueprint, response=True)
    is_serial = isinstance(covariance, NeweyWest | Cosines)
    if not lags.parts:
        is_by_row = all(expression.row_wise for expression in design.inputs.expressions.values())
        if is_serial or not is_by_row:
            yield from unsorted_dates(design.source.first.index, is_serial)
    elif is_serial:
        series_by_lag = lags.series(next(design.source.frames()))
        if any(np.any(np.diff(series) < 0) for series in series_by_lag):
            yield Alarm(
                "The rows of the lags' groups alternate, but these errors take all the rows as one "
                "series, so they can be too small.",
                "Sort by group and then by date, or use cov_type=rs.Cluster(group).",
            )
