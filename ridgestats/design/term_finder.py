"""Find the terms that an option such as `penalty=` names."""

from functools import cached_property

from ridgestats.design.inputs import Inputs
from ridgestats.design.plan import INTERCEPT
from ridgestats.design.syntax.formula import parse, term_key
from ridgestats.errors import RidgeError, shown, suggestion


class TermFinder:
    """Finds the terms that an option names, however it spaces them or orders an interaction."""

    def __init__(self, inputs: Inputs) -> None:
        self._formula, self._request = inputs.formula, inputs.request

    @cached_property
    def _names(self) -> dict[object, str]:
        return {term_key(term): ":".join(term) for term in self._formula.terms}

    @cached_property
    def _written(self) -> set[str]:
        return {INTERCEPT, *self._names.values()}

    @cached_property
    def _atoms(self) -> dict[tuple[str, tuple[str, ...]], str]:
        return {(atom.code, atom.variables): label for label, atom in self._formula.atoms.items()}

    @cached_property
    def _columns(self) -> dict[str, None]:
        read = (name for _, variables in self._atoms for name in variables)
        return dict.fromkeys([*self._request.plain, *self._request.others, *read])

    @cached_property
    def _operands(self) -> dict[str, None]:
        return dict.fromkeys(label for term in self._formula.terms for label in term)

    def find(self, argument: str, text: object) -> list[str]:
        if isinstance(text, str) and text in self._written:
            return [text]
        atom = self._formula.atoms.get(self._formula.response or "")
        response = atom.variables if atom else [self._formula.response or ""]
        try:
            named = parse(f"~ {text}", self._columns, response, True, self._operands)
            same = {label: self._atoms[a.code, a.variables] for label, a in named.atoms.items()}
            keys = [term_key(tuple(same.get(x, x) for x in term)) for term in named.terms]
            # A selector may also pick a variable that is only in interactions.
            found = [self._names[key] for key in keys if key in self._names or not named.selects]
        except (RidgeError, KeyError):
            found = []
        if not found:
            raise RidgeError(
                f"{argument} names {shown(text)}, which is not a term of the formula. "
                f"{suggestion(text, list(self._names.values()))}"
            )
        return found
