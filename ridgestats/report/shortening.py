"""Which coefficients of a large model to show."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask

# A term of up to this many columns is small.
SMALL_TERM = 10


@dataclass(frozen=True, eq=False)
class Shortened:
    """The positions of the coefficients that stay, and of those of each factor that is one line."""

    kept: Ints
    folded: dict[str, Ints]
    total: int

    @property
    def omitted(self) -> int:
        return self.total - len(self.kept) - sum(map(len, self.folded.values()))

    def lines(self) -> list[int | str]:
        """Positions and factors, in the model's order."""
        starts = {int(columns[0]): term for term, columns in self.folded.items()}
        return [starts.get(at, at) for at in sorted([*self.kept.tolist(), *starts])]

    def label(self, term: str) -> str:
        return f"{term}: {len(self.folded[term]):,} coefficients"


def shortened(terms: Sequence[str], of_factor: Mask, sizes: Floats, most: int) -> Shortened:
    """Fold the largest factors until `most` rows will do, or else keep the largest `sizes`.

    Each of the arguments has an entry for each coefficient.
    """
    counts, named = Counter(terms), np.array(terms, dtype=object)
    left, folded = np.full(len(terms), True), dict[str, Ints]()
    for term, count in Counter(named[of_factor]).most_common():
        if left.sum() + len(folded) <= most or count <= SMALL_TERM:
            break
        folded[term] = np.flatnonzero(named == term)
        left[folded[term]] = False
    rest = np.flatnonzero(left)
    if len(rest) + len(folded) > most:
        small = np.array([counts[term] <= SMALL_TERM for term in named[rest]], dtype=bool)
        # A model this large is read for its leading coefficients, so show fewer than the limit.
        count = most if len(rest) < 5 * most else min(most, 25 + most // 20)
        count = max(count, small.sum()) if small.sum() <= most else count
        rest = np.sort(rest[np.lexsort([-sizes[rest], ~small])[:count]])
    return Shortened(rest, folded, len(terms))
