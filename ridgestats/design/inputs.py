"""Read a formula against the first rows of the data, and settle what every pass will read."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ridgestats.design import dtypes
from ridgestats.design.blueprint import variables_of
from ridgestats.design.expression import Expression, Functions
from ridgestats.design.formula import Formula, parse
from ridgestats.design.frames import Frame
from ridgestats.design.scope import Binder
from ridgestats.design.sources import Source
from ridgestats.design.table import Request, Tally, describe_missing
from ridgestats.errors import RidgeError


@dataclass(frozen=True, eq=False)
class Inputs:
    """`operands` are the labels that need evaluating; `per_row` names each role's column."""

    formula: Formula
    expressions: dict[str, Expression]
    functions: Functions
    operands: list[str]
    per_row: dict[str, str]
    request: Request


def read_inputs(
    text: object,
    source: Source,
    scope: Mapping[str, Any],
    per_row: Mapping[str, Any],
    missing: str,
    one_sided: bool = False,
) -> Inputs:
    """`per_row` maps "weights" and the roles of groups to a column name or a value per row."""
    frames = source.frames()
    first = next(frames, None)
    if first is None:
        raise RidgeError("The data function yielded no chunks. Open the file inside the function.")
    named = [value for value in per_row.values() if isinstance(value, str)]
    formula = parse(text, first.positions, named, one_sided)
    binder = Binder(first, scope)
    bound = {label: binder.bind(atom) for label, atom in formula.atoms.items()}

    columns = {
        role: value if isinstance(value, str) else f"the {role} argument"
        for role, value in per_row.items()
    }
    vectors = binder.vectors | {columns[r]: v for r, v in per_row.items() if not isinstance(v, str)}
    for name, values in vectors.items():
        if source.chunked:
            raise RidgeError(f"With data in chunks, {name} must be a column of the chunks.")
        first.attach(name, values)

    tally = Tally(0, 0, 0, {})
    for frame in itertools.chain([first], frames):
        plain, operands = _split_operands(formula, frame)
        others, optional = variables_of(operands, bound)
        groups = [name for role, name in columns.items() if role != "weights"]
        request = Request(
            plain,
            [*dict.fromkeys(others + groups)],
            optional.difference(groups),
            columns.get("weights"),
            missing,
        )
        table = request.read(frame)
        tally += table.tally
        if len(table):
            request = replace(
                request, kinds={n: dtypes.kind_of(c) for n, c in table.columns.items()}
            )
            source.settle(request, table)
            expressions = {label: bound[label] for label in operands if label in bound}
            return Inputs(formula, expressions, binder.functions, operands, columns, request)
    raise _no_rows_error(tally)


def _split_operands(formula: Formula, frame: Frame) -> tuple[list[str], list[str]]:
    """The terms that are just a numeric column, and the labels that all the others use."""
    bare = [term[0] for term in formula.terms if len(term) == 1 and term[0] not in formula.atoms]
    plain = [
        name
        for name, numeric in zip(bare, frame.numeric(bare), strict=True)
        if numeric or dtypes.is_numeric(dtypes.normalised(frame.column(name)))
    ]
    taken = set(plain)
    mixed = formula.terms if len(plain) < len(formula.terms) else []
    rest = [term for term in mixed if len(term) > 1 or term[0] not in taken]
    response = [] if formula.response is None else [formula.response]
    return plain, [*dict.fromkeys(itertools.chain(response, formula.offsets, *rest))]


def _no_rows_error(tally: Tally) -> RidgeError:
    if tally.dropped:
        return RidgeError(
            f"No rows are left: values are missing in {describe_missing(tally.missing)}. Remove "
            "the emptiest columns from the formula, or fill them in."
        )
    if tally.weightless:
        return RidgeError("No rows are left: every weight is 0. Give some rows a positive weight.")
    return RidgeError("data has no rows. Check the filter or file that it came from.")
