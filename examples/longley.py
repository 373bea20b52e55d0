import statsmodels.api as sm

import ridgestats as rs

longley = sm.datasets.longley.load_pandas().data
fit = rs.ridge("TOTEMP ~ GNP + UNEMP + ARMED + POP + YEAR", longley)
print(fit.summary())
fit.plot_trace().figure.savefig("trace.png")
