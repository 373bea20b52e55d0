"""Tuners: rules for `lam`, with what they need of the design, such as its folds or its terms."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ridgestats.arrays import Floats, Ints, places_of_equals
from ridgestats.core.rows.blocks import HeldRows, slices
from ridgestats.core.rows.splits import Partition
from ridgestats.core.rows.sums import FoldOf
from ridgestats.core.tuning.folds import CV, KFold, SplitRows, fold_labels, is_a_number
from ridgestats.core.tuning.many import alike, choose_each
from ridgestats.core.tuning.path import FactorisedPath, Feature, HasSpectrum, Path
from ridgestats.core.tuning.per_term import shared_ratios, with_multipliers
from ridgestats.core.tuning.refits import RidgeRefits, most_responses, prefers_deletion
from ridgestats.core.tuning.rules import HOLDING_OUT, NAMED_RULES, Rule
from ridgestats.core.tuning.search import Choice
from ridgestats.design.plan import TermFinder
from ridgestats.errors import RidgeError, counted
from ridgestats.models.design import Design
from ridgestats.models.options import PerTerm
from ridgestats.models.penalties import as_terms
from ridgestats.notes import LAM, Note
from ridgestats.progress import tracked
from ridgestats.state.spec import PenaltyGroups

# Up to this many folds, the factorising pass keeps each one's sums apart, and so serves them too.
MOST_FUSED_FOLDS = 20
# It does so only up to this many columns, since each fold has its own cross-products.
MOST_FUSED_COLUMNS = 3000
# PerTerm searches over at most this many penalties.
MOST_GROUPS = 500
# Each set of PerTerm's penalties has a design of its own. More responses than this share so many.
MOST_DESIGNS = 32
# They share fewer if the designs would take more cells than this.
MOST_CELLS = 300_000_000
# They may have this many designs, however large.
LEAST_DESIGNS = 4
# What a summary calls PerTerm's choice.
_PER_TERM_LABEL = "REML per term"


@dataclass(frozen=True, eq=False)
class Tuned:
    """One response's choice of `lam`, with the path on which to solve for it."""

    # Under PerTerm, its penalty has been multiplied by each group's.
    path: Path
    choice: Choice
    # Each group's penalty, under PerTerm.
    groups: PenaltyGroups | None = None


class Tuner:
    """A rule for `lam` that needs only the path. Subclasses also read the design."""

    # Whether one lam serves all the terms.
    gives_one_lam = True
    # Whether the user left the rule to the model.
    is_default = False

    def __init__(self, rule: Rule, holds_rows_out: bool = False) -> None:
        self.rule = rule
        self.holds_rows_out = holds_rows_out or rule.name in HOLDING_OUT
        # By role, a column name or a label for each row, as a covariance has.
        self.labels: dict[str, Any] = {}

    def fold_of(self, design: Design) -> FoldOf | None:
        """The folds whose sums the factorising pass should keep apart, if any."""
        return None

    def tune(self, path: Path, design: Design) -> Tuned:
        """Choose `lam` on the path of one response."""
        return Tuned(path, self.rule(path))

    def tune_each(self, whole: HasSpectrum, design: Design) -> Iterator[Tuned]:
        """Choose `lam` for each response of a path that has several."""
        paths = whole.each_response()
        return map(Tuned, paths, choose_each(self.rule, whole, paths))

    def tune_all(self, path: Path, design: Design) -> Iterator[Tuned]:
        """Choose `lam` for each of the path's responses, be they one or several."""
        if design.blueprint.responses:
            return self.tune_each(path.require(HasSpectrum, "several responses"), design)
        return iter([self.tune(path, design)])


class GivenTuner(Tuner):
    """A fixed `lam` for each response, or one for them all."""

    def __init__(self, lams: list[float]) -> None:
        self._choices = [Choice(lam, "fixed") for lam in lams]
        super().__init__(Rule("fixed", Path, lambda path: self._choices[0], has_target=True))

    def tune_each(self, whole: HasSpectrum, design: Design) -> Iterator[Tuned]:
        return map(Tuned, whole.each_response(), itertools.cycle(self._choices))


class FoldTuner(Tuner):
    """Cross-validation, in the folds that an `rs.CV` describes."""

    def __init__(self, option: CV) -> None:
        super().__init__(NAMED_RULES["cv"])
        self._option = option
        self._folds: KFold | None = None
        labels = fold_labels(option)
        # The user's own splits take the role even without labels, so that clusters do not.
        if labels is not None or not is_a_number(option):
            self.labels = {"folds": labels}

    def fold_of(self, design: Design) -> FoldOf | None:
        # Rows in chunks cannot be dealt into folds until a pass has counted them.
        if design.source.chunked and not self.labels and is_a_number(self._option):
            return None
        splits = self._folds_of(design).repeats[0]
        if splits.count > MOST_FUSED_FOLDS or len(design.penalty.names) > MOST_FUSED_COLUMNS:
            return None
        return splits.fold_of if isinstance(splits, Partition) else None

    def tune(self, path: Path, design: Design) -> Tuned:
        rule = Rule("cv", Path, self._folds_of(design).choose)
        return Tuned(path, rule(path))

    def tune_each(self, whole: HasSpectrum, design: Design) -> Iterator[Tuned]:
        """Choose each response's `lam`. Batches of them share their refits, if that is cheaper."""
        folds = self._folds_of(design)
        paths = whole.each_response()
        if not whole.penalises or prefers_deletion(whole.data, folds.repeats[0]):
            return (self.tune(path, design) for path in tracked(paths, "responses"))
        batch_size = most_responses(whole.data, folds.repeats[0]) // len(folds.repeats)
        by_response: dict[int, Choice] = {}
        for batch in slices(len(paths), max(batch_size, 1)):
            places = np.arange(len(paths))[batch]
            batch_paths = paths[batch]
            data = whole.data.of_responses(places.tolist())
            refits = [RidgeRefits(data, splits) for splits in folds.repeats]
            for same_scan in alike(batch_paths):
                choices = folds.choose_each(batch_paths[same_scan[0]], refits, np.array(same_scan))
                by_response |= zip(places[same_scan].tolist(), choices, strict=True)
        return (Tuned(path, by_response[at]) for at, path in enumerate(paths))

    def _folds_of(self, design: Design) -> KFold:
        """The folds of the design's rows.

        They are made once: a splitter may deal afresh each time, and a pass knows its folds.
        """
        if self._folds is None:
            option = forward_if_in_time(self._option, design)
            self._folds = KFold(option, self._rows_to_split(design))
        return self._folds

    def _rows_to_split(self, design: Design) -> SplitRows:
        """The rows, with any groups of them that a fold must keep whole."""
        has_role = "folds" in design.learnt.groups
        # The choice's label names the groups, unless they are the option's own.
        if self.labels or not design.unit_count:
            unit = ""
        elif has_role:
            unit = "cluster"
        else:
            unit = "sample"
        return SplitRows(
            rows=design.rows,
            count=design.row_count,
            keep=design.source.first.keep,
            groups=design.unit_count,
            labels_of=design.outcome.labels_of,
            times=design.times,
            codes=None if has_role else design.replicates,
            unit=unit,
        )


def forward_if_in_time(option: CV, design: Design) -> CV:
    """The option with forward splits, if the rows are in time.

    It is left alone if the user has said how to split, or the rows are in clusters.
    """
    is_plain = option.repeats == 1 and not option.seed and not option.stratify
    is_open = is_a_number(option) and option.groups is None and option.forward is None
    if is_plain and is_open and design.is_in_time and "cluster" not in design.inputs.per_row:
        return replace(option, forward=True)
    return option


def without_repeats(design: Design) -> Design:
    """The design in which each set of copies is one row with their summed weight.

    That gives the same coefficients. Rows that differ only in the response become its `replicates`.
    """
    sets = design.repeated_sets
    if sets is None:
        return design
    copies, replicates = sets
    block = design.rows.head(1)
    _, firsts = np.unique(copies, return_index=True)
    if replicates.max() < copies.max():
        design = replace(design, replicates=replicates[firsts])
    if len(firsts) == block.row_counts.sum():
        return design
    weights = np.bincount(copies, block.row_weights).astype(float)
    merged = replace(block.take(firsts), weights=weights, counts=None)
    times = design.times()[firsts]
    return replace(design, rows=HeldRows(merged), known_times=times, is_merged=True)


class PerTermTuner(Tuner):
    """A penalty for each term, or group of terms, by REML."""

    gives_one_lam = False

    def __init__(self, option: PerTerm) -> None:
        super().__init__(NAMED_RULES["reml"])
        self._option = option

    def tune(self, path: Path, design: Design) -> Tuned:
        """Multiply each group's penalty by its own `lam`, which leaves the common one at 1."""
        path = path.require(Feature.GROUPS, "rs.PerTerm")
        path = path.require(FactorisedPath, "rs.PerTerm")
        names, groups = _column_groups(design, self._option)
        lams, converged = path.group_penalties(groups)
        if not converged:
            raise RidgeError(
                "PerTerm's REML search did not converge. Use fewer groups, or lam='reml'."
            )
        scaled = path.on(with_multipliers(path.data, lams[groups]))
        choice = Choice(1.0, _PER_TERM_LABEL, rule="perterm")
        return Tuned(scaled, choice, _group_penalties(design, names, groups, lams))

    def tune_each(self, whole: HasSpectrum, design: Design) -> Iterator[Tuned]:
        if len(whole.data.responses) <= MOST_DESIGNS or not whole.penalises:
            return (self.tune(path, design) for path in tracked(whole.each_response(), "responses"))
        return self._tune_with_shared_ratios(whole, design)

    def _tune_with_shared_ratios(self, whole: HasSpectrum, design: Design) -> Iterator[Tuned]:
        """Give each response the best of a few sets of ratios, and then a `lam` of its own."""
        names, groups = _column_groups(design, self._option)
        ratio_sets, set_of = shared_ratios(whole.data, groups, _most_designs(whole, len(groups)))
        note = Note(
            f"The responses share {counted(len(ratio_sets), 'set')} of ratios between the terms' "
            f"penalties. Each took the best by REML, and then its own {LAM}, which is the least "
            "of its penalties.",
            "fit.penalties has them. A response that is fitted alone gets ratios of its own.",
        )
        by_response: dict[int, Tuned] = {}
        for places in tracked(places_of_equals(set_of.tolist()), "sets of ratios"):
            ratios = ratio_sets[set_of[places[0]]]
            scaled = whole.on(with_multipliers(whole.data.of_responses(places), ratios[groups]))
            paths = scaled.each_response()
            penalties = _group_penalties(design, names, groups, ratios)
            by_reml = choose_each(self.rule, scaled, paths)
            for at, path, best in zip(places, paths, by_reml, strict=True):
                choice = Choice(best.lam, _PER_TERM_LABEL, notes=(note,), rule="perterm")
                by_response[at] = Tuned(path, choice, penalties)
        return (by_response[at] for at in range(len(by_response)))


def _most_designs(whole: HasSpectrum, penalised_columns: int) -> int:
    """How many sets of ratios there is memory for, since each needs a design of its own."""
    design = whole.data.design
    height = penalised_columns
    if whole.data.rotates_cheaply:
        height += design.stats.rows
    cells = height * design.spectrum.rank
    return int(np.clip(MOST_CELLS // cells, LEAST_DESIGNS, MOST_DESIGNS))


def _column_groups(design: Design, option: PerTerm) -> tuple[list[str], Ints]:
    """The names of PerTerm's groups, and each penalised column's place among those.

    A term that is in no named group is a group by itself.
    """
    terms = [design.blueprint.column_terms[at] for at in design.penalty.penalised]
    group_of = _named_groups(design, option)
    labels = [group_of.get(term, term) for term in terms]
    places = {label: at for at, label in enumerate(dict.fromkeys(labels))}
    if not 0 < len(places) <= MOST_GROUPS:
        raise RidgeError(
            f"PerTerm needs from 1 to {MOST_GROUPS} penalised terms or groups; this model has "
            f"{len(places):,}. Gather terms with rs.PerTerm(groups={{'name': [...]}})."
        )
    return list(places), np.array([places[label] for label in labels])


def _named_groups(design: Design, option: PerTerm) -> dict[str, str]:
    """The name of the group of each term that the option, or a shared penalty, puts in one."""
    column_terms = np.array(design.blueprint.column_terms)
    penalised = set(column_terms[design.penalty.shrunk].tolist())
    finder = TermFinder(design.inputs, design.learnt)
    group_of: dict[str, str] = {}
    for name, texts in (option.groups or {}).items():
        argument = f"PerTerm's group {name!r}"
        terms = [term for text in as_terms(argument, texts) for term in finder.find(argument, text)]
        if not terms:
            raise RidgeError(f"{argument} has no terms. Remove it.")
        for term in terms:
            if term not in penalised:
                raise RidgeError(f"{argument} holds {term!r}, which has no penalised column.")
            if group_of.setdefault(term, str(name)) != str(name):
                raise RidgeError(f"{term!r} is in two of PerTerm's groups. Name it once.")

    # A matrix or a difference mixes the columns of its terms, so those must share a lam.
    for entry in design.shaped:
        if not entry.is_vector and len(entry.terms) > 1:
            for term in entry.terms:
                group_of.setdefault(term, entry.key)
            if len({group_of[term] for term in entry.terms}) > 1:
                raise RidgeError(
                    f"The terms of penalty[{entry.key!r}] must be in one of PerTerm's groups."
                )

    clashes = penalised.intersection(group_of.values()).difference(group_of)
    if clashes:
        clash = next(iter(clashes))
        raise RidgeError(f"PerTerm's group {clash!r} has the name of a term outside it. Rename it.")
    return group_of


def _group_penalties(design: Design, names: list[str], groups: Ints, lams: Floats) -> PenaltyGroups:
    """The record of each group's penalty, as `fit.penalties` reports it.

    A factor that a whole group shares is part of its penalty, as it is without PerTerm.
    """
    factors = design.penalty.factors[design.penalty.penalised]
    shared_factors = np.ones(len(names))
    for group in range(len(names)):
        distinct = np.unique(factors[groups == group])
        if len(distinct) == 1:
            shared_factors[group] = distinct[0]
    penalties = (lams * shared_factors).tolist()
    return PenaltyGroups(dict(zip(names, penalties, strict=True)), groups.tolist())
