"""What each figure shows of a fit, as the plots' plain records.

The functions in `plots/` only draw. They get their numbers from `Figures`, which a fit's
`__figures__()` gives.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ridgestats.arrays import Floats, Ints, Mask
from ridgestats.core.cox.likelihood import Spells
from ridgestats.core.cox.model import CoxModel
from ridgestats.core.factorise.penalty import NotStoredError
from ridgestats.core.inference.diagnostics import inflation_factors
from ridgestats.core.inference.scores import natural_spline
from ridgestats.core.inference.statements import Estimates
from ridgestats.core.linear.path import bias_and_variance, constraint_geometry
from ridgestats.core.newton.path import WarmPath
from ridgestats.core.tuning.path import Feature, HasSpectrum
from ridgestats.design.data.frames import Frame, frame_of
from ridgestats.design.syntax.shorthand import expanded
from ridgestats.design.variables import Variables
from ridgestats.errors import (
    RidgeError,
    as_list,
    check_choice,
    check_number,
    listing,
    shown,
    suggestion,
    warn,
)
from ridgestats.plots.records import Diagnostics, Drifts, Ellipses, Lines, Partial, ScoreLine
from ridgestats.plots.style import setting
from ridgestats.plots.trace import MOST_NAMED
from ridgestats.results.classical import k_per_lam, response_sd
from ridgestats.results.frames import TIDY, influence_table
from ridgestats.results.margins import means
from ridgestats.results.survival import Curves, displacements, row_residuals, transformed_times
from ridgestats.results.tuning import Selection
from ridgestats.state.fit import FitState

# A trace of more lines than this starts near the chosen `lam`, and not near least squares.
CROWDED = 50
# A line looks flat while it moves by less than this share of the largest coefficient.
FLAT = 0.02
# By default a linear axis ends at this k, or at twice the fit's own.
USUAL_END = 0.1
# It has this many values.
LINEAR_POINTS = 100
# A scatter with fewer points than this, or fewer distinct values of x, is given no smooth.
LEAST_SMOOTHED = 8
# A survival curve is named by its row's values, if no more variables than this differ between rows.
MOST_NAMING_VARIABLES = 3
# A figure of drifts has a panel for each coefficient, up to this many unless terms are named.
MOST_PANELS = 16
# The smooth of a drift has the degrees of freedom of R's.
SMOOTH_DF = 4
# It has fewer if there are not this many distinct event times for each knot.
EVENTS_PER_KNOT = 3
# The default ellipses are at these shares of the way along the trace's grid of `lam`.
ELLIPSE_PLACES = (0.1, 0.3, 0.45, 0.6)


class Figures:
    """The numbers behind each figure of one fit. A method refuses what the fit cannot show."""

    def __init__(self, fit: FitState, starts_at_zero: bool = False) -> None:
        self._fit = fit
        # Whether the axis of the penalty is linear, and so can show a `lam` of 0.
        self._starts_at_zero = starts_at_zero
        self.column_sd = fit.column_sd
        # All the columns, or all the terms, but the intercept.
        self._predictors = slice(1 if fit.penalty.intercept else 0, None)

    def expanded_terms(self, terms: Any) -> Any:
        """The user's `terms`, with each selector replaced by the terms that it picks."""
        if terms is None or isinstance(terms, Mapping):
            return terms
        known = self._fit.spec.blueprint.terms[self._predictors]
        return [name for text in as_list(terms) for name in expanded(text, known)]

    def penalised_names(self) -> pd.Index:
        """The names of the coefficients that the penalty acts on."""
        return self._fit.names[self._fit.penalty.shrunk]

    def traces(self, x: str, betas: bool) -> dict[Any, Lines]:
        """The ridge trace of each class, or else the one trace under the key None.

        Its lines are the coefficients for one SD of their columns, and with `betas` in SDs of the
        response too. `x` is "lam", "k", or one of the trace's statistics.
        """
        params = self._fit.trace.params
        if params.ndim == 2:
            return {None: self._trace(params, x, betas)}
        # The classes are traced together, so that they share one range of `lam`.
        lines = self._trace(params.transpose(1, 0, 2), x, betas)
        class_values = lines.values.transpose(2, 0, 1)
        return {
            name: lines._replace(values=values)
            for name, values in zip(self._fit.spec.blueprint.classes, class_values, strict=True)
        }

    def _trace(self, params: Floats, x: str, betas: bool) -> Lines:
        """The lines of these coefficients, (..., p, L), over the part of the grid worth drawing."""
        fit = self._fit
        trace = fit.trace
        names = list(fit.names[self._predictors])
        if not names:
            raise RidgeError("The model has no predictor, so there is no trace to draw.")
        is_along_penalty = x in ("lam", "k")
        if is_along_penalty:
            unit = self._axis_per_lam(x)
            positions = trace.lams * unit
            chosen = fit.lam * unit
            is_drawn = _fits_log_axis(trace.lams) | self._starts_at_zero
        else:
            check_choice("x", x, ["lam", *trace.stats])
            positions = trace.stats[x]
            chosen = getattr(fit, x)
            is_drawn = np.isfinite(positions)
        values = (params * self.column_sd[:, None]).T[:, self._predictors]

        # A grid that the user gave is drawn whole.
        if fit.choice.grid is None:
            if len(names) > CROWDED and fit.lam < np.inf:
                # Near least squares, so many columns swing widely enough to flatten the chosen fit.
                is_drawn &= trace.lams >= fit.lam / 30
            if is_along_penalty:
                every_line = values[is_drawn].reshape(is_drawn.sum(), -1)
                is_drawn[is_drawn] = _without_flat_ends(trace.lams[is_drawn], every_line, fit.lam)
        values = values[is_drawn]
        if betas:
            values = values / self._response_sd()
        return self._lines(positions[is_drawn], values, names)._replace(chosen=chosen)

    def _axis_per_lam(self, x: str) -> float:
        """What turns `lam` into the axis's units: 1, or for "k" Hoerl and Kennard's (1970)."""
        return k_per_lam(self._fit) if x == "k" else 1.0

    def _response_sd(self) -> float:
        """The SD of a linear fit's response, which standardised betas are divided by."""
        sd = response_sd(self._fit)
        if sd is None:
            raise RidgeError("betas=True needs a ridge or lasso fit of a response that varies.")
        return sd

    def from_zero(self, x: str, upper: float | None) -> "Figures":
        """The figures of this fit along a grid from 0 to `upper`, in the units of the axis `x`."""
        fit = self._fit
        fit.path.require(HasSpectrum, "scale='linear'")
        if upper is None:
            # Past k = 0.1 a trace has usually settled.
            eigenvalues = fit.typical.design.spectrum.singular**2
            end = USUAL_END * eigenvalues.mean() if len(eigenvalues) else 1.0
            if fit.lam < np.inf:
                end = max(end, 2 * fit.lam)
        elif 0 < check_number("upper", upper) < np.inf:
            end = upper / self._axis_per_lam(x)
        else:
            raise RidgeError(f"upper must be above 0, and finite; got {shown(upper)}.")
        # The steps are shortest near 0, where the lines move fastest.
        grid = end * np.linspace(0, 1, LINEAR_POINTS) ** 4
        return Figures(replace(fit, choice=replace(fit.choice, grid=grid)), starts_at_zero=True)

    def trace_band(self, terms: str | Sequence[str], alpha: float) -> Lines:
        """The traces of some terms' coefficients for one SD, with their intervals at each `lam`."""
        columns = self._columns(terms)
        lams = self._some_lams(40)
        contrasts = np.equal.outer(columns, np.arange(len(self.column_sd))).astype(float)
        sd = self.column_sd[columns]
        along_lams = [self._fit.with_lam(lam).inference.singly(contrasts) for lam in lams.tolist()]
        values = np.array([at_lam.estimates * sd for at_lam in along_lams])
        bands = np.array([at_lam.interval(alpha) * sd[:, None] for at_lam in along_lams])
        lines = self._lines(lams, values, list(self._fit.names[columns]))._replace(bands=bands)
        if along_lams[0].shrunk is None:
            return lines
        # The intervals are about the reference fit, which every `lam` shares.
        return lines._replace(debiased=along_lams[0].debiased * sd)

    def vif(self, x: str) -> Lines:
        """Each predictor's variance inflation factor, along "lam" or "k"."""
        self._fit.require_one_sample("plot_vif")
        self._fit.path.require(HasSpectrum, "plot_vif")
        lams = self._fit.trace.lams if self._starts_at_zero else self._some_lams(60)
        design = self._fit.design.formed()
        values = np.array([inflation_factors(design, lam) for lam in lams])
        if np.isinf(values[0]).any():
            # Columns that are exact sums of others have no VIF at 0.
            lams = lams[1:]
            values = values[1:]
        is_drawn = np.isfinite(values).all(axis=0)
        if self._fit.penalty.intercept:
            is_drawn[0] = False
        if not is_drawn.any():
            raise RidgeError("The model has no predictor that varies, so there is no VIF to draw.")
        unit = self._axis_per_lam(x)
        lines = self._lines(lams * unit, values[:, is_drawn], list(self._fit.names[is_drawn]))
        return lines._replace(chosen=lines.lam * unit)

    def bias_variance(self) -> Lines:
        """The variance, the squared bias and their sum along `lam`, if this fit were the truth."""
        fit = self._fit
        fit.require_one_sample("plot_bias_variance")
        spectrum = fit.path.require(HasSpectrum, "plot_bias_variance").data.spectrum
        has_noise = spectrum.residual_variance(fit.lam) > 0
        if fit.lam == np.inf or not has_noise or not len(fit.penalty.penalised):
            raise RidgeError(
                "Bias and variance need a finite lam, a penalised term and a noise estimate. Use "
                "with_lam()."
            )
        lams = self._some_lams(100)
        squared_bias, variance = bias_and_variance(spectrum, fit.lam, lams)
        values = np.column_stack([variance, squared_bias, squared_bias + variance])
        return self._lines(lams, values, ["Variance", "Squared bias", "Sum"])

    def selection(self) -> ScoreLine:
        """The curve of the score that chose `lam`."""
        choice = self._fit.choice
        curve = Selection(choice).curve
        if curve.empty:
            raise RidgeError(
                f"This fit's lam ({choice.label}) was not found along one curve. Fit with a rule "
                "such as lam='cv'."
            )
        curve = curve[_fits_log_axis(curve.index.to_numpy()) & np.isfinite(curve["score"])]
        if curve.empty:
            raise RidgeError("The score is not finite at any lam, as when the fit is exact.")
        marks = {"Minimum": choice.lam_min, "One SE": choice.lam_one_se}
        return ScoreLine(
            curve=curve,
            score_name=choice.score_name,
            lam=choice.lam,
            rule=choice.label,
            marks={name: lam for name, lam in marks.items() if lam is not None},
            is_scan=choice.grid is None,
            is_density=choice.rule in ("bayes", "blend"),
        )

    def constraint(self, fraction: float) -> Ellipses:
        """The ridge and lasso solutions with a `fraction` of least squares' length.

        Each comes with the contour of the residual sum of squares that passes through it.
        """
        self._fit.path.require(Feature.SIZE, "plot_constraint")
        penalty = self._fit.penalty
        ols, points, shapes = constraint_geometry(self._fit.factorised, fraction)
        if penalty.tied.any():
            raise RidgeError(
                "The constraint picture needs each column to be penalised by itself. Refit with "
                "coding='columns', and no matrix in penalty=."
            )
        if np.any(penalty.factors[penalty.penalised] != 1) or not penalty.basis.is_plain:
            raise RidgeError(
                "The constraint picture does not support penalty factors or a prior. Refit without "
                "them."
            )
        return Ellipses(list(self._fit.names[penalty.penalised]), points, shapes, ols=ols)

    def ellipses(
        self, terms: Sequence[str], lams: Sequence[float] | None, alpha: float
    ) -> Ellipses:
        """Two coefficients, each for one SD, with their joint region at each of some `lams`."""
        fit = self._fit
        columns = self._columns(terms)
        grid = fit.trace.lams
        if len(columns) != 2:
            raise RidgeError(
                f"An ellipse needs exactly two coefficients; these terms have {len(columns)}."
            )
        if lams is None:
            on_grid = [grid[int(len(grid) * share)] for share in ELLIPSE_PLACES]
            # One significant figure makes a short label.
            lams = [float(f"{lam:.1g}") for lam in on_grid]
        lams = [check_number("lams", lam) for lam in as_list(lams)]
        contrasts = np.equal.outer(columns, np.arange(len(self.column_sd))) * self.column_sd
        refits = [fit.with_lam(lam) for lam in lams]
        points = np.array([contrasts @ refit.params for refit in refits])
        names = list(fit.names[columns])
        if fit.spec.debiases:
            # Every lam has the same statement, so there is one ellipse.
            shape = _confidence_shape(fit, columns, contrasts, alpha)
            centre = contrasts @ fit.inference.centre
            return Ellipses(names, points, shape[None], lams, ols=centre, is_debiased=True)
        squared_radius = special.chdtri(2, alpha)
        shapes = [
            squared_radius * _covariance_of(refit, columns, contrasts, "Give other lams=.")
            for refit in refits
        ]
        return Ellipses(names, points, np.array(shapes), lams)

    def partial(self, variable: str, by: Any, at: Any, data: Any, alpha: float) -> Partial:
        """The adjusted means along one variable, with a curve for each group or class."""
        fit = self._fit
        table = means(fit, variable, by=by, at=at, data=data, pairs=False, adjust=None, alpha=alpha)
        if fit.is_own_reference and fit.at_bound.any() and not np.ptp(table["estimate"]):
            warn(f"The bounds hold {variable!r} at no effect. The band is for the level alone.")
        return Partial(
            table=pd.DataFrame(table),
            labels=[name for name in table.columns[1:] if name not in TIDY],
            response=_mean_label(fit),
            is_factor=Variables(fit.spec.blueprint).levels(variable) is not None,
            has_classes=fit.params.ndim > 1,
        )

    def diagnostics(self) -> Diagnostics:
        """The residuals and the influence of each row, and the panels that show them."""
        fit = self._fit
        block, _ = fit.rows_and_index("plot_diagnostics")
        linear_predictor = fit.solution.linear_predictor(block)
        if isinstance(fit.path.model, CoxModel):
            return _cox_diagnostics(fit, linear_predictor)
        return _deletion_diagnostics(fit, linear_predictor)

    def survival(
        self, new: Any, unseen: str, most: int, alpha: float | None
    ) -> tuple[list[pd.DataFrame], list[str]]:
        """Each new row's survival curve by time, with any band; and a name for each curve."""
        frame = frame_of(new, "The new data")
        request = self._fit.spec.blueprint.request()
        if not len(frame):
            raise RidgeError("new has no rows, so there is no curve to draw.")
        if len(frame) > most:
            raise RidgeError(
                f"That would be {len(frame):,} curves; the limit is {most}. Give fewer rows."
            )
        curves = Curves(self._fit, new, None, unseen)
        by_time = curves.frame()
        without_curve = by_time.columns[by_time.isna().all()]
        if len(without_curve):
            raise RidgeError(
                f"A row of new has no curve ({listing(without_curve)}). Fill in its missing values."
            )

        # A long table, with each row's times in turn.
        table = pd.DataFrame({"estimate": by_time.to_numpy().T.ravel()})
        has_bands = isinstance(self._fit.path, WarmPath) and self._fit.spec.imputation is None
        if alpha is not None and has_bands:
            try:
                table = curves.table(alpha).drop(columns=["row", "time"])
            except NotStoredError:
                warn("This stored fit has no errors for its curves, so they have no bands.")
        curve_tables = []
        for values in table.to_numpy(float).reshape(len(frame), len(by_time), -1):
            curve = pd.DataFrame(values, by_time.index, table.columns)
            curve_tables.append(curve.dropna(subset="estimate"))
        variables = [*request.plain, *request.others]
        return curve_tables, _curve_names(frame, variables, by_time.columns)

    def drifts(self, terms: Any, transform: Any, alpha: float) -> Drifts:
        """How the log hazard ratios of some terms, or of all, drift along a transform of time."""
        fit = self._fit
        fit.require_one_sample("plot_hazards")
        columns: Ints
        if terms is None:
            if len(fit.names) > MOST_PANELS:
                raise RidgeError(f"That would be {len(fit.names):,} panels. Name some terms.")
            columns = np.flatnonzero(~fit.inert)
        else:
            columns = self._columns(terms)
        # A fit with no coefficient at all is refused later, in other words.
        all_are_inert = len(fit.names) > 0 and len(columns) == 0
        if all_are_inert or fit.inert[columns].any():
            raise RidgeError(
                "A column that is constant within the risk sets has no hazard ratio to draw."
            )
        return _drifts(fit, columns, transform, alpha)

    def _lines(self, x: Floats, values: Floats, names: list[str]) -> Lines:
        """Lines that mark this fit's own `lam`, and name the rule that chose it."""
        fit = self._fit
        return Lines(x, values, names, chosen=fit.lam, lam=fit.lam, rule=fit.choice.label)

    def _some_lams(self, count: int) -> Floats:
        """At most `count` values of `lam`, over the part of the trace that fits a log axis."""
        grid = self._fit.trace.lams
        lams = grid[_fits_log_axis(grid)]
        return lams if len(lams) <= count else np.geomspace(lams[0], lams[-1], count)

    def _columns(self, terms: str | Sequence[str]) -> Ints:
        """The predictors' columns that `terms` names, singly or by their term."""
        blueprint = self._fit.spec.blueprint
        predictors = range(len(blueprint.names))[self._predictors]
        columns = []
        for name in as_list(self.expanded_terms(terms)):
            matches = [
                column
                for column in predictors
                if name in (blueprint.names[column], blueprint.terms[blueprint.term_of[column]])
            ]
            if not matches:
                advice = suggestion(name, blueprint.names[self._predictors])
                raise RidgeError(f"The fit has no predictor {shown(name)}. {advice}")
            columns += matches
        if not 0 < len(columns) <= MOST_NAMED:
            raise RidgeError(
                f"Choose from 1 to {MOST_NAMED} coefficients; these terms have {len(columns)}."
            )
        return np.array(columns)


def _fits_log_axis(lams: Floats) -> Mask:
    """Which values of `lam` are positive and finite. It is an error if none is."""
    is_drawable = (lams > 0) & (lams < np.inf)
    if not is_drawable.any():
        raise RidgeError("The grid has no positive, finite lam for a log axis. Give it some.")
    return is_drawable


def _without_flat_ends(lams: Floats, values: Floats, chosen: float) -> Mask:
    """Which `lams` to draw: all but the ends at which every line of `values`, (L, k), is flat.

    There is always room about the `chosen` one.
    """
    visible = FLAT * np.abs(values).max()
    has_left_start = np.abs(values - values[0]).max(axis=1) > visible
    is_short_of_end = np.abs(values - values[-1]).max(axis=1) > visible
    if not has_left_start.any() or not is_short_of_end.any():
        return np.full(len(lams), True)
    low = lams[has_left_start][0] / 3
    high = lams[is_short_of_end][-1] * 1.5
    if 0 < chosen < np.inf:
        low = min(low, chosen / 3)
        high = max(high, chosen * 3)
    return np.asarray((low <= lams) & (lams <= high))


def _confidence_shape(fit: FitState, columns: Ints, contrasts: Floats, alpha: float) -> Floats:
    """The shape, (2, 2), of the ellipse of values that a joint test of two contrasts accepts."""
    df, factor = fit.inference.covariance.joint_null(contrasts)
    if np.isnan(df):
        raise RidgeError("The errors have too few degrees of freedom for an ellipse, or none.")
    if df == np.inf:
        squared_radius = special.chdtri(2, alpha)
    else:
        squared_radius = 2 * special.fdtri(2, df, 1 - alpha) / factor
    remedy = "Under cov_type='bayes' each lam has its own."
    return np.asarray(squared_radius * _covariance_of(fit, columns, contrasts, remedy))


def _covariance_of(fit: FitState, columns: Ints, contrasts: Floats, remedy: str) -> Floats:
    """The covariance of some contrasts of these `columns`, or a refusal if one has no error."""
    if not np.isfinite(fit.estimates.se[columns]).all():
        raise RidgeError(f"These coefficients have no covariance at lam = {fit.lam:g}. {remedy}")
    return fit.inference.joint(contrasts)


def _mean_label(fit: FitState) -> str:
    """An axis's label for what the fit predicts: the response, a probability, or another scale."""
    if fit.path.model.predicted:
        return fit.path.model.predicted
    response = fit.spec.blueprint.response_name
    if fit.params.ndim > 1:
        return f"P({response})"
    event = fit.spec.outcome.event
    if event is None:
        return response
    return f"P({response})" if event == 1 else f"P({response} = {event})"


def _cox_diagnostics(fit: FitState, linear_predictor: Floats) -> Diagnostics:
    """A Cox fit's martingale and deviance residuals, and each row's displacement."""
    table = row_residuals(fit, "this")
    table = table.assign(index=linear_predictor, displacement=displacements(fit))
    smoothed = [("index", "martingale"), ("index", "deviance")]
    panels = [*smoothed, ("displacement", "deviance"), ("position", "displacement")]
    smooths = {(x, y): _lowess(table[x], table[y]) for x, y in smoothed}
    return Diagnostics(table, panels, smooths)


def _deletion_diagnostics(fit: FitState, linear_predictor: Floats) -> Diagnostics:
    """The studentised residuals, with their normal quantiles, leverages and Cook's distances."""
    fit.path.require(Feature.INFLUENCE, "plot_diagnostics")
    table = influence_table(fit).assign(fitted=linear_predictor)
    residuals = table["student_resid"].where(np.isfinite(table["student_resid"]))
    if not residuals.count():
        raise RidgeError(
            "Too few residual degrees of freedom are left to studentise. Use a larger lam."
        )
    quantiles = special.ndtri((residuals.rank(method="first") - 0.5) / residuals.count())
    table = table.assign(student_resid=residuals, quantile=quantiles)
    panels = [
        ("fitted", "student_resid"),
        ("quantile", "student_resid"),
        ("leverage", "student_resid"),
        ("position", "cooks_d"),
    ]
    smooths = {(x, "student_resid"): _lowess(table[x], residuals) for x in ("fitted", "leverage")}
    return Diagnostics(table, panels, smooths)


def _lowess(x: pd.Series, y: pd.Series) -> Floats:
    """Up to 500 points, (k, 2), on the lowess of Cleveland (1979), as in R's diagnostic plots."""
    from statsmodels.nonparametric.smoothers_lowess import lowess

    if y.count() < LEAST_SMOOTHED or x.round(12).nunique() < LEAST_SMOOTHED:
        return np.empty((0, 2))
    # Without its reweighting, which would hide the skew and the outliers that are being looked for.
    with np.errstate(invalid="ignore"):
        points = lowess(y.to_numpy(), x.to_numpy(), it=0, delta=0.01 * np.ptp(x))
    stride = len(points) // 500 + 1
    return np.asarray(points[::stride])


def _curve_names(frame: Frame, variables: list[str], row_labels: pd.Index) -> list[str]:
    """A name for each row's curve: the values that set the row apart, or else its label."""
    differing = {}
    for name in dict.fromkeys(variables):
        column = frame.column(name)
        if column.ndim == 1 and column.nunique() > 1:
            differing[name] = column.tolist()
    look_alike = not differing and len(frame) > 1
    if look_alike or len(differing) > MOST_NAMING_VARIABLES:
        return [label if isinstance(label, str) else f"Row {label}" for label in row_labels]
    names = []
    for row in range(len(frame)):
        settings = [setting(name, values[row]) for name, values in differing.items()]
        names.append(", ".join(settings))
    return names


def _drifts(fit: FitState, columns: Ints, transform: Any, alpha: float) -> Drifts:
    """Each event's scaled Schoenfeld residual in these columns, and a spline through those.

    A coefficient plus such a residual estimates the coefficient at that time (Grambsch and
    Therneau, 1994).
    """
    stated = fit.stated or fit
    newton_fit, times = transformed_times(stated, transform, "plot_hazards")
    likelihood = newton_fit.likelihood
    events = likelihood.sets.events
    weights = likelihood.weights[events]
    x = times[events]
    levels = stated.params[columns]

    # The inverse information, from a score in canonical coordinates to these coefficients.
    design = stated.factorised.design
    whitener = newton_fit.whitener
    inverse = design.units(columns) @ design.canonical_coefficients(whitener) @ whitener.T
    schoenfeld = Spells(likelihood.sets, newton_fit.eta).schoenfeld(likelihood.rows)
    residuals = schoenfeld @ inverse.T * weights.sum()
    # Under a penalty they do not sum to 0.
    residuals -= np.average(residuals, axis=0, weights=weights)

    grid, smooths, leverages = _spline_smooth(x, residuals, weights)
    curves = levels + smooths
    # The level has the coefficient's own error, and the departures from it that of the residuals.
    model_variances = np.sum(inverse @ newton_fit.gram * inverse, axis=1)
    departure_variances = np.outer(np.maximum(leverages - 1, 0), model_variances)
    se = np.sqrt(fit.estimates.se[columns] ** 2 + departure_variances)
    dfs = np.broadcast_to(fit.estimates.df, len(fit.names))[columns]
    bands = Estimates(curves.ravel(), se.ravel(), np.tile(dfs, len(grid))).interval(alpha)
    lines = Lines(
        x=grid,
        values=curves,
        names=list(fit.names[columns]),
        chosen=0,
        lam=fit.lam,
        rule="",
        bands=bands.reshape(*se.shape, 2),
    )
    return Drifts(
        times=likelihood.time[events],
        x=x,
        points=levels + residuals,
        coefficients=levels,
        smooths=lines,
        is_debiased=stated is not fit,
    )


def _spline_smooth(x: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """The weighted regression of each column of `y` on a natural spline of `x`.

    It gives a grid over `x`, the fitted curves there, and their variances over that of a mean.
    """
    affordable_knots = max(len(np.unique(x)) // EVENTS_PER_KNOT, 2)
    knot_count = min(SMOOTH_DF, affordable_knots)
    knots = np.unique(np.quantile(x, np.linspace(0, 1, knot_count)))
    spline = natural_spline(knots)
    grid = np.linspace(x.min(), x.max(), 100)
    basis = spline(x)
    grid_basis = spline(grid)
    weighted_basis = basis.T * weights
    smoother = grid_basis @ np.linalg.pinv(weighted_basis @ basis)
    curves = smoother @ (weighted_basis @ y)
    leverages = np.sum(smoother * grid_basis, axis=1) * weights.sum()
    return grid, curves, leverages
