import numpy as np
import statsmodels.api as sm
from scipy import optimize, stats

import ridgestats as rs
from tests.oracle import close, quiet


def test_a_dispersion_that_alternation_crawls_towards(dataset):
    data = dataset("carData", "Depredations")
    with quiet():
        fit = rs.ridge_glm("late ~ .", data, 0, family="negativebinomial")

    def profile(log_alpha):
        family = sm.families.NegativeBinomial(alpha=np.exp(log_alpha))
        mean = sm.GLM(data.late, x, family).fit(fit.params.to_numpy(), tol=1e-12).mu
        size = np.exp(-log_alpha)
        return -stats.nbinom.logpmf(data.late, size, size / (size + mean)).sum()

    x = fit.design().to_numpy()
    close(fit.dispersion, np.exp(optimize.minimize_scalar(profile, bounds=(-9, 1)).x), 1e-3)
