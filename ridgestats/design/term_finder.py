"""Find the terms that an option such as `penalty=` names."""

from functools import cached_property

from ridgestats.design.by_level import names_of
from ridgestats.design.inputs import Inputs
from ridgestats.design.learn import Learnt
from ridgestats.design.plan import INTERCEPT
from ridgestats.design.syntax.formula import parse, term_key
from ridgestats.errors import RidgeError, shown, suggestion


class TermFinder:
    """Finds the terms that an option names, however it spaces them or orders an interaction."""

    def __init__(self, inputs: Inputs, learnt: Learnt) -> None:
        self._formula, self._request, self._learnt = inputs.formula, inputs.request, learnt

    @cached_property
    def _names(self) -> dict[object, list[str]]:
        formula = self._formula
        return {term_key(term): names_of(term, formula, self._learnt) for term in formula.terms}

    @cached_property
    def _written(self) -> dict[str, None]:
        return dict.fromkeys(name for names in self._names.values() for name in names)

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
        if isinstance(text, str) and (text == INTERCEPT or text in self._written):
            return [text]
        atom = self._formula.atoms.get(self._formula.response or "")
        response = atom.variables if atom else [self._formula.response or ""]
        try:
            named = parse(f"~ {text}", self._columns, response, True, self._operands)
            same = {label: self._atoms[a.code, a.variables] for label, a in named.atoms.items()}
            keys = [term_key(tuple(same.get(x, x) for x in term)) for term in named.terms]
            # A selector may also pick a variable that is only in interactions.
            keys = [key for key in keys if key in self._names or not named.selects]
            found = [name for key in keys for name in self._names[key]]
        except (RidgeError, KeyError):
            found = []
        if not found:
            raise RidgeError(
                f"{argument} names {shown(text)}, which is not a term of the formula. "
                f"{suggestion(text, list(self._written))}"
            )
        return found
