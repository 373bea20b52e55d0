"""A `lam` for each group of columns and each of many responses, from ratios that they share.

A set of ratios costs a decomposition, which then scores every response at every common multiple.
So the responses propose ratios, on a lattice, by Fellner and Schall's update from the best that
they have met. The commonest proposals are tried, and each response keeps its best by REML.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from ridgestats.arrays import EPS, Floats, Ints, divided
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.spectrum import Stack
from ridgestats.core.tuning import search
from ridgestats.core.tuning.criteria import reml
from ridgestats.core.tuning.per_term import roots_of_groups
from ridgestats.progress import tracked

# Ratios are powers of BASE, up to this one.
BASE, MOST_POWER = 3.0, 12
ROUNDS, TRIED_A_ROUND = 6, 16
# The update is slow to drop a group, so a proposal goes this many times as far.
STRIDE = 2


def shared_ratios(data: FactorisedData, groups: Ints, most: int) -> tuple[Floats, Ints]:
    """At `most` so many sets of ratios, (C, G), whose least is 1; and each response's set."""
    root = data.design.map.right * data.design.spectrum.singular
    roots = list(roots_of_groups(root, groups).values())
    count = len(roots)
    # A group that alone matters can be lost among the rest under one penalty.
    new = [
        (0,) * count,
        *map(tuple, 4 - 4 * np.eye(count, dtype=int)[: TRIED_A_ROUND * (count > 1)]),
    ]
    tried, scores = [], []
    least = np.full(len(data.responses), np.inf)
    proposals = np.zeros((len(data.responses), count), int)
    for _ in tracked(range(ROUNDS), "rounds"):
        for powers in new:
            score, proposed = _tried(data.stack, roots, np.array(powers))
            proposals[score < least], least = proposed[score < least], np.minimum(score, least)
            tried.append(powers)
            scores.append(score)
        wanted = Counter(own for own in map(tuple, proposals.tolist()) if own not in tried)
        new = [powers for powers, _ in wanted.most_common(TRIED_A_ROUND)]
    wins = np.bincount(np.argmin(scores, axis=0))
    kept = np.argsort(-wins, kind="stable")[: min(most, np.count_nonzero(wins))]
    return BASE ** np.array(tried)[kept], np.argmin(np.array(scores)[kept], axis=0)


def _tried(stack: Stack, roots: list[Floats], powers: Ints) -> tuple[Floats, Ints]:
    """Each response's least REML under these powers, and those that it would try next."""
    sizes = list(map(len, roots))
    root = np.vstack(roots) * np.repeat(BASE ** (-powers / 2), sizes)[:, None]
    squares, left = (part[..., ::-1] for part in np.linalg.eigh(root.T @ root))
    singular = np.sqrt(np.maximum(squares, EPS * squares[0]))
    stack = replace(stack, singular=singular, scores=stack.scores @ left)
    low, high = np.log(singular[[-1, 0]] ** 2 * [1e-4, 1e4])
    lams = np.exp(np.arange(low, high, search.FINE_STEP))
    scores = reml(stack.crossed, lams)
    best, right = lams[scores.argmin(axis=1)], root @ left / singular
    members = np.repeat(np.eye(len(roots)), sizes, axis=1)
    edf, squared = members @ right**2 @ stack.kept(best), members @ (right @ stack.gains(best)) ** 2
    wanted = powers + STRIDE * np.log(divided(edf, squared, 1.0).T.clip(1e-300)) / np.log(BASE)
    wanted -= wanted.min(axis=1, keepdims=True)
    return scores.min(axis=1), wanted.round().clip(max=MOST_POWER).astype(int)
