"""What to use in place of a member that users of other packages, or of our other models, expect."""

_ONLY_SOME = (
    "bse pvalues conf_int t_test f_test anova get_prediction margins means vif effect influence "
    "lam_as lam_table ratios resid rsquared"
)
_FIGURES = (
    "vif bias_variance coefficients ratios profile diagnostics trace_band ellipses constraint"
)
_INSTEAD = {
    **dict.fromkeys(_ONLY_SOME.split(), "See the manual's page on which model offers what."),
    **{f"plot_{name}": f"Use rs.plots.plot_{name}(fit)." for name in _FIGURES.split()},
    **dict.fromkeys(["fvalue", "f_pvalue"], "Use fit.f_test('a = 0, b = 0') or fit.anova()."),
    **dict.fromkeys(["coef", "coef_", "coefficients", "intercept_"], "Use fit.params."),
    **dict.fromkeys(["alpha", "alpha_", "lambda_"], "Use fit.lam."),
    **dict.fromkeys(["predict_proba", "forecast"], "Use fit.predict(new)."),
    "condition_number": "Use rs.collinearity(formula, data).",
    "get_influence": "Use fit.influence().",
    "get_margeff": "Use fit.margins().",
    "get_robustcov_results": "Fit again with cov_type=.",
    "score": "Use fit.validate().",
}


def instead_of(name: str) -> str | None:
    return _INSTEAD.get(name)
