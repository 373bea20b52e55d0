"""The passes in which transforms learn from the training rows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ridgestats.design.evaluate.expression import Expression, Functions, Variables
from ridgestats.errors import RidgeError


def memorised(
    expressions: Mapping[str, Expression],
    functions: Functions,
    chunks: Callable[[], Iterable[Variables]],
) -> dict[str, Expression]:
    """The expressions with their transforms learnt, in one pass for each depth of nesting."""
    learnt = dict(expressions)
    while learning := [
        _LearningTransform(expression, at, call, functions)
        for expression in learnt.values()
        if expression.transforms
        for at, call in expression.ready_calls().items()
    ]:
        for columns in chunks():
            for transform in learning:
                transform.read(columns)
        for transform in learning:
            learnt[transform.label] = transform.stored_in(learnt[transform.label])
    return learnt


class _LearningTransform:
    """Transform `at` of an expression, while it learns."""

    def __init__(self, expression: Expression, at: int, call: str, functions: Functions) -> None:
        self.label = expression.label
        self._expression, self._at, self._call, self._functions = expression, at, call, functions
        self._transform = expression.new_transform(expression.transforms[at][0], functions)
        self._settings: dict[Any, Any] | None = None

    def read(self, columns: Variables) -> None:
        rows = columns[self._expression.variables[0]].shape[0]

        def memorise(*arguments: Any, **options: Any) -> None:
            self._transform.memorize_chunk(*arguments, **options)
            self._check_settings(dict(enumerate(arguments)) | options, rows)

        learner = {f"_learnt{self._at}": memorise}
        self._expression.evaluate(columns, self._functions, self._call, **learner)

    def _check_settings(self, arguments: dict[Any, Any], rows: int) -> None:
        """Arguments without a value for each row, such as knots, must not come from the chunk."""
        settings = {key: a for key, a in arguments.items() if np.shape(a)[:1] != (rows,)}
        before = self._settings = settings if self._settings is None else self._settings
        for key in before.keys() & settings.keys():
            if repr(np.asarray(before[key]).tolist()) != repr(np.asarray(settings[key]).tolist()):
                raise RidgeError(
                    "it would differ from chunk to chunk. Give its settings as numbers."
                )

    def stored_in(self, expression: Expression) -> Expression:
        with expression.blamed():
            self._transform.memorize_finish()
        states = list(expression.transforms)
        states[self._at] = (states[self._at][0], vars(self._transform))
        return replace(expression, transforms=tuple(states))
