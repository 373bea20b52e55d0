"""The definitions written out plainly, in float64 and in 80 digits, and data to try them on."""

import contextlib
import warnings

import mpmath
import numpy as np
import pandas as pd
from scipy import integrate, interpolate, linalg

import ridgestats as rs

A = {"x": [-1, -1, 1, 1], "y": [97, 99, 101, 103]}
B = {"x": [-10, -10, 10, 10], "z": [-1, 1, -1, 1], "y": A["y"]}
G = {"g": list("aabbcc"), "y": [0, 0, 3, 3, 9, 9]}


def close(found, expected, rtol=1e-9, floor=None):
    """Entries agree to `rtol`, or to `floor` (by default rtol / 100) of the largest."""
    expected = np.asarray(expected, dtype=float)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    atol = largest * (rtol / 100 if floor is None else floor)
    np.testing.assert_allclose(np.asarray(found, dtype=float), expected, rtol=rtol, atol=atol)


@contextlib.contextmanager
def quiet():
    with warnings.catch_warnings(action="ignore", category=rs.RidgeWarning):
        yield


def sample(n=40, p=5, seed=0, noise=1.0):
    """Correlated columns x0... in different units, and a response y."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1))
    y = 3 + x @ rng.normal(size=p) / np.sqrt(p) + noise * rng.normal(size=n)
    return frame(x * rng.uniform(0.3, 5, p) + rng.normal(size=p), y)


def frame(x, y):
    return pd.DataFrame(x, columns=[f"x{j}" for j in range(x.shape[1])]).assign(y=y)


def with_extras(data, seed=0):
    """Add weights w, a factor g and clusters c."""
    rng, n = np.random.default_rng(seed + 1), len(data)
    g = rng.permutation(np.resize(list("abcd"), n))
    return data.assign(
        y=data.y + (g == "b") - 0.5 * (g == "d"),
        w=rng.uniform(0.3, 3, n),
        g=g,
        c=rng.permutation(n) % 7,
    )


def design(data, intercept=True):
    x = data.filter(regex=r"^x\d+$").to_numpy(float)
    return np.column_stack([np.ones(len(x)), x]) if intercept else x


def penalty_diagonal(x, w, factors=None, standardize=True, intercept=True):
    """f s^2."""
    centre = np.average(x, axis=0, weights=w) if intercept else 0
    squares = (
        np.average((x - centre) ** 2, axis=0, weights=w) if standardize else np.ones(x.shape[1])
    )
    diagonal = squares * (1 if factors is None else np.asarray(factors))
    diagonal[0] *= not intercept
    return diagonal


class Dense:
    def __init__(self, x, y, lam, w=None, diagonal=None):
        self.x, self.y, self.lam, self.n = x, np.asarray(y, dtype=float), lam, len(x)
        self.w = np.ones(self.n) if w is None else np.asarray(w, dtype=float)
        self.diagonal = penalty_diagonal(x, self.w) if diagonal is None else diagonal
        self.gram = x.T @ (x * self.w[:, None])
        roots = np.sqrt(self.w)
        q, r = np.linalg.qr(np.vstack([x * roots[:, None], np.diag(np.sqrt(lam * self.diagonal))]))
        self.params = np.linalg.solve(r, (self.y * roots) @ q[: self.n])
        self.a = np.linalg.inv(r) @ np.linalg.inv(r).T
        self.resid = self.y - x @ self.params
        self.leverage = np.sum(q[: self.n] ** 2, axis=1)
        self.edf, self.rss = self.leverage.sum(), self.w @ self.resid**2
        self.df = self.n - self.edf
        self.scale, self.gcv = self.rss / self.df, self.n * self.rss / self.df**2
        self.llf = (np.log(self.w).sum() - self.n * (np.log(2 * np.pi * self.rss / self.n) + 1)) / 2
        self.norm = np.sqrt(self.diagonal @ self.params**2)

    def at(self, lam):
        return Dense(self.x, self.y, lam, self.w, self.diagonal)

    def on(self, rows):
        return Dense(self.x[rows], self.y[rows], self.lam, self.w[rows], self.diagonal)

    def held_out(self, pairs):
        """Each fold's weighted squared errors, by refitting."""
        return [self.w[b] * (self.y[b] - self.x[b] @ self.on(a).params) ** 2 for a, b in pairs]

    def cv(self, labels):
        labels = np.asarray(labels)
        return np.concatenate(
            self.held_out((labels != k, labels == k) for k in np.unique(labels))
        ).mean()

    def score(self, rule):
        k, free = self.edf + 1, np.sum(self.diagonal == 0)
        if rule == "reml":
            fit = (self.n - free) * np.log(self.rss + self.lam * self.norm**2)
            return fit - np.linalg.slogdet(self.a)[1] - (len(self.params) - free) * np.log(self.lam)
        return {
            "gcv": self.gcv,
            "loo": np.mean(self.w * (self.resid / (1 - self.leverage)) ** 2),
            "aic": 2 * self.edf - 2 * self.llf,
            "bic": np.log(self.n) * self.edf - 2 * self.llf,
            "aicc": 2 * k * self.n / (self.n - k - 1) - 2 * self.llf if self.n > k + 1 else np.inf,
        }[rule]

    def covariance(self, kind, clusters=None):
        if kind in ("bayes", "sampling"):
            return self.scale * (self.a if kind == "bayes" else self.a @ self.gram @ self.a)
        scores, gap = self.x * (self.w * self.resid)[:, None], 1 - self.leverage[:, None]
        if kind == "cluster":
            scores = pd.DataFrame(scores).groupby(np.asarray(clusters)).sum().to_numpy()
            inflation = len(scores) / (len(scores) - 1) * (self.n - 1) / self.df
        else:
            inflation = {"HC0": 1, "HC1": self.n / self.df, "HC2": 1 / gap, "HC3": gap**-2}[kind]
        return self.a @ (scores * inflation).T @ scores @ self.a


def exact(data, lam, standardize=True):
    """Coefficients, GCV and LOO in 80 digits; lam = 0 is taken as a limit."""
    with mpmath.workdps(160 if lam == 0 else 80):
        x, y = mpmath.matrix(design(data).tolist()), mpmath.matrix(data.y.tolist())
        n, system = x.rows, x.T * x
        for j in range(1, x.cols):
            variance = system[j, j] / n - (system[0, j] / n) ** 2 if standardize else 1
            system[j, j] += (lam or mpmath.mpf(10) ** -60) * variance
        solver = system**-1 * x.T
        params = solver * y
        resid = y - x * params
        gaps = [1 - (x[i, :] * solver[:, i])[0] for i in range(n)]
        gcv = n * sum(e**2 for e in resid) / sum(gaps) ** 2
        loo = sum((e / gap) ** 2 for e, gap in zip(resid, gaps, strict=True)) / n
        return np.array([float(b) for b in params]), float(gcv), float(loo)


class Integrated:
    """The posterior of lam by Simpson's rule, from the n-by-n covariance of the response.

    For `new_rows` the prior of the signal's share leans to 1.
    """

    def __init__(self, x, y, w=None, diagonal=None, low=-22, high=30, new_rows=False):
        self.dense = dense = Dense(x, y, 1, w, diagonal)
        free, roots = dense.diagonal == 0, np.sqrt(dense.w)
        contrasts = linalg.null_space((x[:, free] * roots[:, None]).T)
        z = contrasts.T @ (x[:, ~free] * roots[:, None] / np.sqrt(dense.diagonal[~free]))
        response, kernel, self.m = contrasts.T @ (dense.y * roots), z @ z.T, len(z)
        self.logs, self.q, density = np.linspace(low, high, 2601), [], []
        lean = 2 + 4 * np.linalg.matrix_rank(z) / self.m if new_rows else 0
        for lam in np.exp(self.logs):
            root = np.linalg.qr(np.vstack([z.T / np.sqrt(lam), np.eye(self.m)]), mode="r")
            self.q.append(np.sum(np.linalg.solve(root.T, response) ** 2))
            share = np.trace(kernel) / (np.trace(kernel) + self.m * lam)
            prior = np.log(share ** (2 + lean) * self.m * lam / np.trace(kernel))
            fit = self.m / 2 * np.log(self.q[-1]) + np.log(np.abs(np.diag(root))).sum()
            density.append(prior - fit)
        self.density = np.exp(density - np.max(density))
        self.density /= integrate.simpson(self.density, x=self.logs)

    def quantile(self, level):
        below = interpolate.CubicSpline(self.logs, self.density).antiderivative()
        return np.exp(below.solve(level, extrapolate=False)[0])

    def mean(self, values):
        return integrate.simpson(np.moveaxis(values, 0, -1) * self.density, x=self.logs)

    def covariance(self, params):
        fits = [self.dense.at(lam) for lam in np.exp(self.logs)]
        return self.mean(
            [
                q / (self.m - 2) * fit.a + np.outer(fit.params - params, fit.params - params)
                for q, fit in zip(self.q, fits, strict=True)
            ]
        )


def columns_of(fit):
    """The design that a fit in memory was given."""
    block = fit._fit.data.rows.held
    return block.shifted(np.zeros(block.width)).toarray()


def precise(array):
    """An array of 80-digit numbers, for use under `mpmath.workdps(80)`."""
    return np.frompyfunc(lambda value: mpmath.mpf(float(value)), 1, 1)(array)


def precise_inverse(matrix):
    return np.array((mpmath.matrix(matrix.tolist()) ** -1).tolist())
