"""Spline bases that learn their knots from the training rows.

Each follows the protocol that `transforms.py` describes. Those that can be drawn have `curves`.
"""

from typing import Any

import numpy as np
import patsy

from ridgestats.arrays import Floats, thin_svd
from ridgestats.design import limits
from ridgestats.errors import RidgeError, check_flag

# A basis is drawn with this many steps from each knot to the next.
STEPS = 16


class _Spline:
    """One of patsy's splines with a size limit. Its private state is read here and nowhere else."""

    patsy_name = ""

    def __init__(self) -> None:
        self.knots: Floats | None = None
        self.degree: int | None = None
        self.constraints: Floats | None = None
        # patsy's own transform, until it has learnt the three above.
        self.learning: Any = self._patsy_transform()

    def _patsy_transform(self) -> Any:
        return getattr(patsy, self.patsy_name).__patsy_stateful_transform__()

    def memorize_chunk(self, *args: Any, **options: Any) -> None:
        # The number of columns is about the df, or else the largest number given, or the knots.
        settings = [*args[1:], options.get("df"), options.get("degree")]
        numbers: list[Any] = [x for x in settings if isinstance(x, int | float | np.number)]
        size = options.get("df") or max(numbers, default=0)
        knots: Any = args[2] if len(args) > 2 else options.get("knots")
        limits.check_basis(max(size, np.size(knots)), len(args[0]), self.patsy_name)
        self.learning.memorize_chunk(*args, **options)

    def memorize_finish(self) -> None:
        self.learning.memorize_finish()
        learnt = vars(self.learning)
        self.learning = None
        self.knots = learnt.get("_all_knots")
        self.degree = learnt.get("_degree")
        self.constraints = learnt.get("_constraints")

    def transform(self, *args: Any, **options: Any) -> Any:
        spline = self._patsy_transform()
        vars(spline).update(
            _all_knots=self.knots, _degree=self.degree, _constraints=self.constraints
        )
        return np.asarray(spline.transform(*args, **options))


class BSpline(_Spline):
    """`bs`: the B-splines of de Boor (1978), with patsy's options or R's.

    They have no value beyond the outer knots.
    """

    patsy_name = "bs"

    def memorize_chunk(self, *args: Any, **options: Any) -> None:
        if len(args) == 1 and "df" not in options and "knots" not in options:
            options["knots"] = []  # R's default.
        super().memorize_chunk(*args, **_patsy_options(options))

    def transform(self, x: Any, *args: Any, **options: Any) -> Any:
        low, high = np.asarray(self.knots)[[0, -1]]
        values = np.asarray(x, dtype=float)
        outside = values[(values < low) | (values > high)]
        if len(outside):
            raise RidgeError(
                f"{outside[0]:g} is outside the spline's range, {low:g} to {high:g}. Use cr() "
                "or ns(), which continue as lines, or give bs() a wider lower_bound and "
                "upper_bound."
            )
        return super().transform(x, *args, **_patsy_options(options))

    def curves(self, width: int) -> tuple[Floats, Floats] | None:
        """Points over its range, and its `width` columns there; or None if those are steps."""
        if not self.degree:
            return None
        x = _points_between(self.knots)
        return x, super().transform(x, include_intercept=True)[:, -width:]


def _patsy_options(options: dict[str, Any]) -> dict[str, Any]:
    """The options of R's bs under patsy's names."""
    renamed = dict(options)
    if renamed.get("knots") is not None:
        renamed["knots"] = np.atleast_1d(renamed["knots"])
    if "intercept" in renamed:
        renamed["include_intercept"] = renamed.pop("intercept")
    if "Boundary_knots" in renamed:
        renamed["lower_bound"], renamed["upper_bound"] = sorted(renamed.pop("Boundary_knots"))
    return renamed


class NaturalSpline(_Spline):
    """`cr`: mgcv's cubic regression spline (Wood, 2017), which goes on as a line at each end."""

    patsy_name = "cr"

    def curves(self, width: int) -> tuple[Floats, Floats]:
        """Points over its range, and its columns there."""
        x = _points_between(self.knots)
        return x, self.transform(x)


class CyclicSpline(_Spline):
    """`cc`: mgcv's cyclic cubic regression spline (Wood, 2017), whose ends meet smoothly."""

    patsy_name = "cc"


class TensorProduct(_Spline):
    """`te`: the products of the columns of several bases, its margins (Wood, 2017)."""

    patsy_name = "te"

    def memorize_chunk(self, *args: Any, **options: Any) -> None:
        if all(np.ndim(margin) == 1 for margin in args):
            raise RidgeError(
                "te multiplies bases, so this would be a plain product and not mgcv's smooth. "
                "Write te(cr(x, 4), cr(z, 4))."
            )
        widths = [np.size(margin) / len(margin) for margin in args]
        limits.check_basis(float(np.prod(widths)), len(args[0]), "te")
        self.learning.memorize_chunk(*args, **options)


class NaturalBSpline:
    """`ns`, as R's: cubic B-splines with no curvature at the boundary knots, continued as lines."""

    def __init__(self) -> None:
        # While it learns: the training values, whose quantiles place the knots.
        self.chunks: list[Floats] = []
        # While it learns: the number of inner knots, and any inner and boundary knots given.
        self.asked: list[Any] = []
        # The inner knots, with each boundary knot four times.
        self.knots: Floats = np.empty(0)

    def memorize_chunk(
        self,
        x: Any,
        df: Any = None,
        knots: Any = None,
        intercept: bool = False,
        Boundary_knots: Any = None,
    ) -> None:
        check_flag("intercept", intercept)
        if np.ndim(x) != 1 or (Boundary_knots is not None and np.shape(Boundary_knots) != (2,)):
            raise RidgeError("ns takes one variable, and two Boundary.knots if any.")
        df_without_knots = 2 if intercept else 1
        if knots is not None:
            knot_count = np.size(knots)
        elif df is not None:
            knot_count = df - df_without_knots
        else:
            knot_count = 0
        if knot_count < 0 or knot_count % 1 or df not in (None, knot_count + df_without_knots):
            raise RidgeError("df must be the number of knots plus 1, or plus 2 with an intercept.")
        limits.check_basis(knot_count + 1, len(x), "ns")
        self.asked = [int(knot_count), knots, Boundary_knots]
        self.chunks.append(np.asarray(x, dtype=float))

    def memorize_finish(self) -> None:
        x = np.concatenate(self.chunks)
        knot_count, inner, boundary = self.asked
        self.chunks = []
        self.asked = []
        low, high = (x.min(), x.max()) if boundary is None else sorted(boundary)
        if inner is None:
            inner = self._quantile_knots(x, knot_count, low, high)
        inner = np.sort(np.ravel(inner))
        if low == high or np.any((inner <= low) | (inner >= high)):
            raise RidgeError(
                f"the knots must lie strictly between {low:g} and {high:g}. If x has many ties, "
                "use a smaller df, or give knots=."
            )
        self.knots = np.concatenate([[low] * 4, inner, [high] * 4]).astype(float)

    def _quantile_knots(self, x: Floats, count: int, low: float, high: float) -> Any:
        """Inner knots at evenly spaced quantiles of the values from `low` to `high`.

        If ties force other knots, the state gains a `caution`, which the fit passes on.
        """
        shares = np.arange(1, count + 1) / (count + 1)
        knots = np.quantile(x[(low <= x) & (x <= high)], shares)
        if not np.isin(knots, [low, high]).any():
            return knots
        distinct = np.unique(x[(low < x) & (x < high)])
        if len(distinct) < count:
            return knots
        knots = np.quantile(distinct, shares)
        self.caution = (
            "ties put a knot on the boundary, so the knots are at quantiles of the "
            f"distinct values inside it: {', '.join(f'{knot:.4g}' for knot in knots)}."
        )
        return knots

    def transform(
        self,
        x: Any,
        df: Any = None,
        knots: Any = None,
        intercept: bool = False,
        Boundary_knots: Any = None,
    ) -> Floats:
        from scipy import interpolate

        # Each column combines the B-splines, of which the first is left out without an intercept.
        splines = np.eye(len(self.knots) - 4)
        if not intercept:
            splines = splines[:, 1:]
        ends = self.knots[[0, -1]]
        # Adding 0 turns -0 into 0, whose sign would flip a reflection and so the basis.
        curvature = interpolate.BSpline(self.knots, splines, 3)(ends, 2) + 0.0
        # All but the first two columns of Q span the combinations with no curvature at the ends.
        rotation, _ = np.linalg.qr(curvature.T, mode="complete")
        return _continued(self.knots, splines @ rotation[:, 2:], x)

    def curves(self, width: int) -> tuple[Floats, Floats]:
        """Points over its range, and its `width` columns there."""
        x = _points_between(self.knots)
        inner_count = len(self.knots) - 8
        return x, self.transform(x, intercept=width == inner_count + 2)


class Smooth:
    """`s`: the P-spline of Eilers and Marx (1996) on mgcv's knots, centred, continued as lines.

    Column 0 is the straight line, with variance 1. The others' variances sum to 1, and the sum of
    their squared coefficients is a multiple of the penalty on second differences.
    """

    def __init__(self) -> None:
        # While it learns: the training values.
        self.chunks: list[Floats] = []
        # The number of B-splines.
        self.k = 0
        # Evenly spaced, with three more beyond each end of the range.
        self.knots: Floats = np.empty(0)
        # Each column as a combination of the B-splines, (k, k - 1).
        self.weights: Floats = np.empty((0, 0))

    def memorize_chunk(self, x: Any, k: Any = 10, bs: str = "ps", by: Any = "") -> None:
        # Where the smooth is a whole term, the parser has put the factor's name in its place.
        if not isinstance(by, str):
            raise RidgeError("s takes by= only where it is a whole term.")
        if np.ndim(x) != 1 or np.ndim(k) or k % 1 or k < 4 or np.ndim(bs) or bs != "ps":
            raise RidgeError(
                "s takes one variable, a whole k of 4 or more, by=g, and no bs but 'ps'."
            )
        limits.check_basis(k, len(x), "s")
        self.k = int(k)
        self.chunks.append(np.asarray(x, dtype=float))

    def memorize_finish(self) -> None:
        from scipy import interpolate

        x = np.concatenate(self.chunks)
        k = self.k
        self.chunks = []
        if len(np.unique(x)) < 3:
            raise RidgeError("a smooth needs three distinct values. Use the variable as it is.")
        margin = np.ptp(x) / 1000
        spacing = (np.ptp(x) + 2 * margin) / (k - 3)
        self.knots = x.min() - margin + spacing * np.arange(-3, k + 1)
        line = np.arange(k)
        weights = np.column_stack([line, _bends(k)])
        splines = interpolate.BSpline.design_matrix(x, self.knots, 3)
        # The B-splines sum to 1, so taking a constant from the weights takes it from the column.
        weights -= splines.mean(axis=0) @ weights
        variances = np.sum(weights * (splines.T @ splines @ weights), axis=0) / len(x)
        # The bends share one scale, so that the penalty keeps its shape.
        scales = np.full(k - 1, variances[1:].sum())
        scales[0] = variances[0]
        self.weights = weights / np.sqrt(scales)

    def transform(self, x: Any, k: Any = 10, bs: str = "ps", by: Any = "") -> Floats:
        return _continued(self.knots, self.weights, x)


def _bends(k: int) -> Floats:
    """Weights on k B-splines whose second differences are orthonormal, (k, k - 2).

    So a ridge penalty on their coefficients is the penalty on second differences. The smoothest
    comes first.
    """
    second_differences = np.diff(np.eye(k), 2, axis=0)
    _, singular, right = thin_svd(second_differences)
    # The sign of a singular vector is arbitrary, so each is made to start above 0.
    signs = np.where(right[:, 0] < 0, -1, 1)
    return np.asarray(right.T / singular * signs)[:, ::-1]


def _points_between(knots: Any) -> Floats:
    """Equally many points from each knot to the next. At quantiles, they spread as the data do."""
    distinct = np.unique(knots)
    places = np.arange(STEPS * (len(distinct) - 1) + 1) / STEPS
    return np.asarray(np.interp(places, np.arange(len(distinct)), distinct))


def _continued(knots: Floats, weights: Floats, x: Any) -> Floats:
    """Cubic splines with these `weights` on the B-splines, at `x`; lines beyond their range."""
    from scipy import interpolate

    basis = interpolate.BSpline(knots, weights, 3)
    values = np.asarray(x, dtype=float)
    inside = np.clip(values, knots[3], knots[-4])
    overshoot = values - inside
    return np.asarray(basis(inside) + overshoot[:, None] * basis(inside, nu=1))
