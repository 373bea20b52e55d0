"""Answer a call or a member that we lack with our name for what was probably meant."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from ridgestats.errors import RidgeError, near_match
from ridgestats.parameters import F, documented

# statsmodels' and R's names, and ours.
_OURS = {
    **dict.fromkeys(["exog", "newdata", "new_data", "data", "X", "newx"], "new"),
    **dict.fromkeys(["type", "linear"], "which"),
    **dict.fromkeys(["column", "cols"], "columns"),
    **dict.fromkeys(["cv", "nfolds", "k"], "folds"),
    **dict.fromkeys(["s", "lambda_"], "lam"),
    "maxlags": "lags",
    "specs": "variable",
    "random_state": "seed",
    "title": "caption",
}
_ADVICE = {
    **dict.fromkeys(["level", "conf_level"], "For 95%, write alpha=0.05."),
    **dict.fromkeys(["interval", "se_fit"], "Intervals come from get_prediction()."),
    **dict.fromkeys(["cov_p", "use_t"], "Tests follow the fit's cov_type=."),
    "scalar": "Its numbers are always scalars.",
    "typ": "anova() is of Type II, and terms() tests each term's own coefficients.",
    "smear": "That is for predict() of a linear fit of one response, such as fit[name].",
}
_ONLY_SOME = (
    "bse pvalues conf_int t_test f_test anova get_prediction margins means vif effect influence "
    "lam_as lam_table ratios resid rsquared terms cov_params forecast equation "
    "icc contributions"
)
_FIGURES = (
    "vif bias_variance coefficients ratios profile diagnostics trace_band ellipses constraint "
    "hazards random_effects"
)
_INSTEAD = {
    **dict.fromkeys(_ONLY_SOME.split(), "See the manual's page on which model offers what."),
    **{f"plot_{name}": f"Use rs.plots.plot_{name}(fit)." for name in _FIGURES.split()},
    **dict.fromkeys(["fvalue", "f_pvalue"], "Use fit.f_test('a = 0, b = 0') or fit.anova()."),
    **dict.fromkeys(["coef", "coef_", "coefficients", "intercept_"], "Use fit.params."),
    **dict.fromkeys(["alpha", "alpha_", "lambda_"], "Use fit.lam."),
    "predict_proba": "Use fit.predict(new).",
    "condition_number": "Use rs.collinearity(formula, data).",
    "get_influence": "Use fit.influence().",
    "get_margeff": "Use fit.margins().",
    "get_robustcov_results": "Fit again with cov_type=.",
    "wald_test_terms": "Use fit.terms().",
    "summary2": "Use fit.summary() or fit.tidy().",
    **dict.fromkeys(["tables", "as_csv"], "Use to_frame() for a summary, or fit.tidy()."),
    **dict.fromkeys(["predicted_mean", "se_mean", "se_obs"], "Use summary_frame()."),
    "score": "Use fit.validate().",
}


class ArgumentError(RidgeError, TypeError):
    """A `TypeError` too, as Python's own would be."""


def explained(function: F) -> F:
    """Of a function, or of a class's constructor."""
    if isinstance(function, type):
        setattr(function, "__init__", explained(vars(function)["__init__"]))  # noqa: B010
        return cast(F, documented(function))

    @functools.wraps(function)
    def called(*arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise  # It came from within, and not from the call.
            raise ArgumentError(f"{error}. {_advice(function, options)}") from None

    return cast(F, documented(called))


def _advice(function: Callable[..., Any], options: dict[str, Any]) -> str:
    known = [name for name in inspect.signature(function).parameters if name != "self"]
    takes = f"It takes {', '.join(known) or 'no arguments'}."
    for name in (name for name in options if name not in known):
        ours = _OURS.get(name) if _OURS.get(name) in known else near_match(name, known)
        if name in _ADVICE or ours:
            return _ADVICE.get(name, f"Write {ours}=.")
    return takes


class Explained:
    """A class whose public methods are all `explained`, as is the lack of a well-known one."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name == "conf_int" and hasattr(self, "summary_frame"):
                raise AttributeError("A prediction has no 'conf_int'. Use summary_frame().")
            if advice := instead_of(name):
                raise AttributeError(f"{type(self).__name__} has no {name!r}. {advice}")
            return object.__getattribute__(self, name)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, explained(member))


def instead_of(name: str) -> str | None:
    return _INSTEAD.get(name)
