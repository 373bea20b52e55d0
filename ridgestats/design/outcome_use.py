"""Find the operands that are made from the outcome which they should predict. A lag is not one."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ridgestats.design.data.frames import Frame
from ridgestats.design.data.table import gaps_of, subset
from ridgestats.design.evaluate import reach, row_test
from ridgestats.design.evaluate.as_given import AsGiven, columns_of
from ridgestats.design.evaluate.expression import Expression, Functions
from ridgestats.design.syntax.formula import Formula
from ridgestats.design.syntax.survival import surv_arguments
from ridgestats.errors import RidgeError

# The shares of the rows at which the outcome is altered, to see whether earlier rows change.
CUTS = (0.3, 0.6, 0.9)


def made_from_outcome(
    formula: Formula,
    bound: Mapping[str, Expression],
    split: Mapping[str, Expression],
    frame: Frame,
    functions: Functions,
    has_trials: bool,
) -> tuple[list[str], list[str]]:
    """Those that are; and those that look ahead at one of its variables, which may be a baseline.

    `bound` has the expressions as written, and `split` with their parts made into columns.
    """
    response = formula.response
    if response is None:
        return [], []
    outcomes = _outcomes(bound[response], has_trials) if response in bound else [{response}]
    # A response such as y.shift(-1) belongs to another row, so this row's y may predict it.
    same_row = response not in split or split[response].row_wise
    # Successes and failures together give the trials, which are no outcome.
    trials = set(bound[response].variables) if has_trials else None

    def leaks(label: str, outcome: set[str]) -> bool:
        if label not in bound:
            return same_row and outcome == {label}
        used = set(bound[label].variables)
        if not outcome <= used or (trials and trials <= used):
            return False
        if same_row and outcome <= set(_read_by_row(split[label], split[label].tree)):
            return True
        return not split[label].row_wise and _looks_ahead(
            bound[label], outcome, frame, functions, same_row
        )

    names = set().union(*outcomes)
    operands = [*formula.offsets, *(formula.strata or ()), *(x for t in formula.terms for x in t)]
    operands += [label for term in formula.random for label in term.slopes + term.factors]
    suspects = dict.fromkeys(label for label in operands if label in bound or label in names)
    sure = [label for label in suspects if any(leaks(label, variables) for variables in outcomes)]
    parts = {name for variables in outcomes if len(variables) > 1 for name in variables}
    return sure, [
        label
        for label in suspects
        if label not in sure and label in bound and not split[label].row_wise
        if (used := parts.intersection(bound[label].variables))
        and _looks_ahead(bound[label], used, frame, functions, same_row)
    ]


def _outcomes(response: Expression, has_trials: bool) -> list[set[str]]:
    """The variables of each part. One of them alone does not give away a change, as y - base."""
    tree = response.tree
    parts: list[ast.expr] = [tree]
    if isinstance(tree, ast.Call) and ast.unparse(tree.func) == "_surv":
        parts = surv_arguments(tree)[-2:]  # A start is known beforehand.
    elif isinstance(tree, ast.Call) and ast.unparse(tree.func) == "cbind":
        parts = [*tree.args, *(keyword.value for keyword in tree.keywords)]
    found = [{response.variables[at] for at in reach.columns_in(part)} for part in parts]
    return [names for names in found[: 1 if has_trials else None] if names]


def _read_by_row(expression: Expression, node: ast.AST) -> Iterator[str]:
    """The variables that `node` reads outside any summary, which each split learns for itself."""
    summaries = expression.calls_of("_aggregate")
    if isinstance(node, ast.Name):
        yield from (expression.variables[at] for at in reach.columns_in(node))
    elif not isinstance(node, ast.Call) or ast.unparse(node.func) not in summaries:
        for child in ast.iter_child_nodes(node):
            yield from _read_by_row(expression, child)


def _looks_ahead(
    expression: Expression, outcome: set[str], frame: Frame, functions: Functions, same_row: bool
) -> bool:
    """Whether a row's value changes with the outcomes of later rows, or with its own."""
    columns, rows = columns_of(expression, frame), np.arange(len(frame))
    # Two in a row, so that they cannot all fall between groups.
    for cut in {int(share * (len(frame) - 1)) + step for share in CUTS for step in (0, 1)}:
        altered = columns | {name: _altered(columns[name], cut) for name in outcome}
        try:
            before, after = (
                AsGiven(expression, version, frame.index, functions, rows < cut).columns
                for version in (columns, altered)
            )
        except RidgeError:
            continue  # Made-up outcomes may be more than a function can take, which shows nothing.
        for old, new in zip(before.values(), after.values(), strict=False):
            if not row_test.same(
                *(row_test.comparable(values[: cut + same_row]) for values in (new, old))
            ):
                return True
    return False


def _altered(column: Any, cut: int) -> Any:
    """From the cut on, every row has the greatest value; or the least, if the cut's has that."""
    order, rows = row_test.ranking(column), np.arange(len(column))
    least, greatest = order[~gaps_of(column)[order]][[0, -1]]
    values = row_test.comparable(subset(column, np.array([cut, greatest])))
    far = least if np.array_equal(*values) else greatest
    return subset(column, np.where(rows < cut, rows, far))
