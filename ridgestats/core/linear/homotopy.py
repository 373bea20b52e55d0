"""The lasso's whole path, by the homotopy of Osborne, Presnell and Turlach (2000).

It minimises |y - X u|^2 + 2 bound |u|, where the bound is also the most that any column may
correlate with the residuals. Between the knots at which a column enters or leaves, u is linear in
it. scikit-learn's version stops early on dependent columns, which wide 0/1 data are full of. Here
such a column just waits, since its correlation keeps pace with those that span it.
"""

import numpy as np
from scipy import linalg

from ridgestats.arrays import Floats, divided

# A column is in the span of others if they leave less than this share of its length.
SPANNED = 1e-8
# A correlation keeps pace with the bound if their rates differ by less than this.
IN_STEP = 1e-9
# Ties could make the path go round for ever, so it has at most this many knots for each row.
KNOTS_PER_ROW = 30


class Homotopy:
    """A lasso path, which is followed only as far down as it is asked for."""

    def __init__(self, columns: Floats, y: Floats) -> None:
        self._columns = columns
        self._correlations = y @ columns
        rows, width = columns.shape
        self._steps_left = KNOTS_PER_ROW * rows + 100
        # The columns that are in, the signs of their correlations, and their full QR.
        self._active = np.arange(0)
        self._signs = np.empty(0)
        self._q = np.eye(rows, order="F")
        self._r = np.empty((rows, 0), order="F")
        # The columns that cannot enter: those that are in, or that those span.
        self._is_barred = np.full(width, False)
        # The falling bound at each knot so far, and the active columns there with their values.
        self._bounds = [float(np.abs(self._correlations).max(initial=0))]
        self._knots = [(self._active, np.empty(0))]
        self._u = np.zeros(width)

    def at(self, bound: float) -> Floats | None:
        """The coefficients at a bound, or None if the path could not be followed so far."""
        while self._bounds[-1] > bound:
            if not self._steps_left:
                return None
            self._steps_left -= 1
            self._step()
        after = int(np.searchsorted(-np.array(self._bounds), -bound))
        u = np.zeros(len(self._u))
        if after:
            high, low = self._bounds[after - 1 : after + 1]
            share = (bound - low) / (high - low)
            high_columns, high_values = self._knots[after - 1]
            low_columns, low_values = self._knots[after]
            u[high_columns] = share * high_values
            u[low_columns] += (1 - share) * low_values
        return u

    def _step(self) -> None:
        """Go to the next knot, and there let a column in or out."""
        bound = self._bounds[-1]
        active = self._active
        direction, rates = self._direction()
        # How far the bound falls before each correlation meets it, from below or from above.
        sides = np.array([[1.0], [-1.0]])
        closing = 1 - sides * rates
        may_enter = (closing > IN_STEP) & ~self._is_barred
        gaps = np.maximum(bound - sides * self._correlations, 0)
        to_enter = divided(gaps, closing * may_enter, np.inf)
        is_shrinking = direction * self._signs < 0
        to_leave = divided(-self._u[active], direction * is_shrinking, np.inf)

        entering_fall = to_enter.min()
        leaving_fall = to_leave.min(initial=np.inf)
        fall = float(np.clip(min(entering_fall, leaving_fall), 0, bound))
        self._u[active] += fall * direction
        self._correlations -= fall * rates
        if leaving_fall <= fall:
            self._drop(int(to_leave.argmin()))
        elif entering_fall <= fall:
            side, column = divmod(int(to_enter.argmin()), len(rates))
            self._add(column, sides[side, 0])
        self._bounds.append(bound - fall)
        self._knots.append((self._active, self._u[self._active]))

    def _direction(self) -> tuple[Floats, Floats]:
        """How fast the active coefficients rise as the bound falls, and all correlations fall."""
        count = len(self._active)
        if not count:
            return np.empty(0), np.zeros(len(self._u))
        triangle = np.asfortranarray(self._r[:count])
        along_q = linalg.blas.dtrsv(triangle, self._signs, trans=1)
        direction = linalg.blas.dtrsv(triangle, along_q)
        return direction, (self._q[:, :count] @ along_q) @ self._columns

    def _add(self, column: int, sign: float) -> None:
        """Let a column in, unless the active ones span it."""
        self._is_barred[column] = True
        values = self._columns[:, column]
        count = len(self._active)
        if np.linalg.norm(values @ self._q[:, count:]) <= SPANNED * np.linalg.norm(values):
            return
        self._q, self._r = linalg.qr_insert(
            self._q, self._r, values.copy(), count, "col", overwrite_qru=True, check_finite=False
        )
        self._active = np.append(self._active, column)
        self._signs = np.append(self._signs, sign)

    def _drop(self, place: int) -> None:
        """Let out the active column at this place. The others may then span fewer."""
        self._u[self._active[place]] = 0
        self._q, self._r = linalg.qr_delete(
            self._q, self._r, place, which="col", overwrite_qr=True, check_finite=False
        )
        self._active = np.delete(self._active, place)
        self._signs = np.delete(self._signs, place)
        self._is_barred[:] = False
        self._is_barred[self._active] = True
