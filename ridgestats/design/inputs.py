"""Read a formula against the first rows of the data, and settle what every pass will read."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ridgestats.arrays import Mask
from ridgestats.design.blueprint import variables_of
from ridgestats.design.data import dtypes
from ridgestats.design.data.frames import Frame
from ridgestats.design.data.sources import Source
from ridgestats.design.data.table import Request, Table, Tally, describe_missing
from ridgestats.design.evaluate.as_given import AsGiven, columns_of
from ridgestats.design.evaluate.expression import Expression, Functions
from ridgestats.design.evaluate.reach import looks_across
from ridgestats.design.evaluate.replay import chunk_dependent_error
from ridgestats.design.evaluate.scope import Binder
from ridgestats.design.evaluate.trials import Trials
from ridgestats.design.kinship import Kinship, read_kinship
from ridgestats.design.outcome_use import made_from_outcome
from ridgestats.design.syntax.formula import Formula, parse
from ridgestats.design.syntax.slips import row_numbers_error
from ridgestats.design.syntax.survival import as_survival
from ridgestats.errors import RidgeError, listing

# So many rows that count up from 0 or 1 are row numbers, if their name says so too.
LEAST_NUMBERED = 10


@dataclass(frozen=True)
class Reading:
    """What the response may be besides numbers: `text`, numbers `as_labels`, or a `timed` event.

    If `trials` is given, a cbind response has them, and they act as "counts" or as "weights".
    """

    text: bool = False
    as_labels: bool = False
    timed: bool = False
    trials: str | None = None


@dataclass(frozen=True, eq=False)
class Inputs:
    """`operands` are the labels that need evaluating; `per_row` names each role's column.

    The `doubted` expressions are not yet known to treat each row by itself. The `marked`
    columns are text whose type says that it is a factor. The operands made `from_part` of
    the outcome may give it away.
    """

    formula: Formula
    expressions: dict[str, Expression]
    doubted: list[str]
    functions: Functions
    operands: list[str]
    marked: list[str]
    per_row: dict[str, str]
    request: Request
    reading: Reading
    from_part: Sequence[str] = ()
    kinships: Mapping[str, Kinship] = field(default_factory=dict)


def _argument(role: str) -> str:
    """The name of a column that was given as a value for each row."""
    return f"the {role} argument"


def read_inputs(
    text: object,
    source: Source,
    scope: Mapping[str, Any],
    per_row: Mapping[str, Any],
    missing: str,
    reading: Reading,
    one_sided: bool,
    counted: bool,
) -> Inputs:
    """`per_row` maps "weights" and the roles of groups to a column name or a value per row."""
    frames = source.frames()
    first = next(frames, None)
    if first is None:
        raise RidgeError("The data function yielded no chunks. Open the file inside the function.")
    named = [value for value in per_row.values() if isinstance(value, str)]
    formula = parse(text, first.positions, [*named, *first.reserved], one_sided)
    formula = replace(formula, bound=[*first.responses] or formula.bound)
    formula = as_survival(formula) if reading.timed else formula
    if reading.as_labels and formula.offsets:
        raise RidgeError(
            "family='multinomial' does not support an offset: one that all the classes share "
            "changes no probability. Remove it."
        )
    _check_row_numbers(formula, first)
    binder = Binder(first, scope)
    bound = {label: binder.bind(atom) for label, atom in formula.atoms.items()}

    if formula.response in bound and bound[formula.response].calls_of("impute"):
        raise RidgeError(
            "impute() is for predictors: an outcome that is made up would bias the fit. Leave it "
            "out of the response, and those rows are dropped."
        )
    columns = {
        role: value if isinstance(value, str) else _argument(role)
        for role, value in per_row.items()
    }
    vectors = binder.vectors | {columns[r]: v for r, v in per_row.items() if not isinstance(v, str)}
    for name, values in vectors.items():
        if source.chunked:
            raise RidgeError(f"With data in chunks, {name} must be a column of the chunks.")
        first.attach(name, values)

    bound = {label: expression.with_headers(first.headers) for label, expression in bound.items()}
    functions = binder.functions
    groups = [name for role, name in columns.items() if role != "weights"]

    trials = reading.trials if formula.bound else None
    if trials and "weights" in columns and counted != (trials == "counts"):
        raise RidgeError(
            f"The trials of {formula.response} are already its {trials}, so weights= must be "
            f"{'rs.Counts' if trials == 'counts' else 'plain'} too, or left out."
        )

    def read(frame: Frame, keep: Mask | None) -> tuple[Inputs, Table]:
        plain, operands = _split_operands(formula, frame)
        used = {label: bound[label] for label in operands if label in bound}
        expressions, doubted = _as_given(used, frame, functions, keep, source.chunked)
        others, optional = variables_of(operands, expressions)
        others, optional = [*dict.fromkeys(others + groups)], optional.difference(groups)
        request = Request(plain, others, optional, columns.get("weights"), missing, counted=counted)
        if trials:
            whole, response = trials == "counts", expressions[str(formula.response)]
            request = replace(request, counted=whole, trials=Trials(response, functions, whole))
        table = request.read(frame)
        marked = [name for name in others if frame.is_marked_as_factor(name)]
        inputs = Inputs(
            formula, expressions, doubted, functions, operands, marked, columns, request, reading
        )
        return inputs, table

    tally = Tally(0, 0, 0, {})
    for frame in itertools.chain([first], frames):
        inputs, table = read(frame, None)
        if len(table) and table.keep is not None and _learns_as_given(inputs):
            inputs, table = read(frame, table.keep)
        tally += table.tally
        if len(table):
            inputs = _with_types(inputs, frame, table)
            source.settle(inputs.request, table)
            split = inputs.expressions
            sure, part = made_from_outcome(formula, bound, split, frame, functions, bool(trials))
            if sure:
                raise _outcome_error(sure)
            read_once = {name: read_kinship(name, scope) for name in {*formula.kinships.values()}}
            kinships = {label: read_once[name] for label, name in formula.kinships.items()}
            return replace(inputs, from_part=part, kinships=kinships)
    raise _no_rows_error(tally)


def _check_row_numbers(formula: Formula, frame: Frame) -> None:
    for name in formula.doubted:
        column = dtypes.normalised(frame.column(name))
        is_whole = dtypes.is_numeric(column) and column.dtype.kind != "f" and not column.hasnans
        if not is_whole or len(column) < LEAST_NUMBERED or not column.is_unique:
            continue
        if column.min() in (0, 1) and column.max() - column.min() == len(column) - 1:
            raise row_numbers_error(name)


def _outcome_error(operands: Sequence[str]) -> RidgeError:
    return RidgeError(
        f"A predictor is made from the outcome: {listing(operands, 3)}. The fit would explain the "
        "outcome by itself. Use only what is known beforehand, such as a lag; for a group's mean, "
        "fit its factor. If you do mean it, compute it as a column first."
    )


def _as_given(
    bound: dict[str, Expression],
    frame: Frame,
    functions: Functions,
    keep: Mask | None,
    chunked: bool,
) -> tuple[dict[str, Expression], list[str]]:
    """The expressions, less any part that looks at other rows, and the labels still in doubt."""
    expressions, doubted = dict(bound), []
    for label, expression in bound.items():
        if expression.is_known_row_wise:
            continue
        if chunked:
            if looks_across(expression.tree, expression.callers_names):
                raise chunk_dependent_error(label)
            doubted.append(label)
            continue
        split = AsGiven(expression, columns_of(expression, frame), frame.index, functions, keep)
        for name, column in split.columns.items():
            frame.derive(name, column)
        expressions[label] = split.expression
        if not split.decided:
            doubted.append(label)
    return expressions, doubted


def _learns_as_given(inputs: Inputs) -> bool:
    """Whether a part that looks at other rows may hold a summary, which needs the rows kept."""
    return any(each.transforms and not each.row_wise for each in inputs.expressions.values())


def _with_types(inputs: Inputs, frame: Frame, table: Table) -> Inputs:
    """The inputs, with what their columns must go on being like in other chunks and new data."""
    kinds = {name: dtypes.kind_of(column) for name, column in table.columns.items()}
    headers = {name: frame.headers[name] for name in kinds if name in frame.headers}
    return replace(
        inputs,
        request=replace(inputs.request, kinds=kinds, headers=headers),
        expressions={label: e.with_forms(table.columns) for label, e in inputs.expressions.items()},
    )


def _split_operands(formula: Formula, frame: Frame) -> tuple[list[str], list[str]]:
    """The terms that are just a numeric column, and the labels that all the others use."""
    bare = [term[0] for term in formula.terms if len(term) == 1 and term[0] not in formula.atoms]
    plain = [
        name
        for name, numeric, sparse in zip(bare, frame.numeric(bare), frame.sparse(bare), strict=True)
        if numeric or sparse or dtypes.is_numeric(dtypes.normalised(frame.column(name)))
    ]
    taken = set(plain)
    mixed = formula.terms if len(plain) < len(formula.terms) else []
    rest = [term for term in mixed if len(term) > 1 or term[0] not in taken]
    response = [] if formula.response is None else [formula.response]
    random = (term.slopes + term.factors for term in formula.random)
    others = itertools.chain(response, formula.offsets, formula.strata or (), *rest, *random)
    return plain, [*dict.fromkeys(others)]


def _no_rows_error(tally: Tally) -> RidgeError:
    if tally.dropped:
        return RidgeError(
            f"No rows are left: values are missing in {describe_missing(tally.missing)}. Remove "
            "the emptiest columns from the formula, or fill them in."
        )
    if tally.weightless:
        return RidgeError("No rows are left: every weight is 0. Give some rows a positive weight.")
    return RidgeError("data has no rows. Check the filter or file that it came from.")
