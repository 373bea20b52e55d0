"""Random combinations of models, options, routes and awkward data, against docs/methods.md."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse, special

import ridgestats as rs
from tests.oracle import close, quiet

# Tall and wide have over 200,000 cells, which is where their routes start.
SHAPES = {"small": (80, 6), "scarce": (40, 55), "tall": (9000, 24), "wide": (330, 680)}
GLMS = ["binomial", "poisson", "quasipoisson", "gamma"]
MODELS = ["ridge", "bounded", "responses", *GLMS, "multinomial", "cox", "lasso", "logistic lasso"]
CHANCES = {"unpenalized": 0.4, "prior": 0.3, "raw": 0.25, "full": 0.4, "offset": 0.3, "strata": 0.5}
CHANCES |= {"origin": 0.2, "outlier": 0.25, "copies": 0.25, "gaps": 0.3, "units": 0.3, "moved": 0.3}
CONTRASTS = linalg.null_space(np.ones((1, 3)))


def draw(model, shape, seed):
    """A combination that docs/models.md offers."""
    rng = np.random.default_rng([MODELS.index(model), list(SHAPES).index(shape), seed])
    c = SimpleNamespace(**{name: rng.random() < chance for name, chance in CHANCES.items()})
    c.model, c.shape, c.seed, c.lasso = model, shape, int(rng.integers(2**31)), "lasso" in model
    c.linear = model in ("ridge", "bounded", "responses", "lasso")
    c.family = "gaussian" if c.linear else "binomial" if c.lasso else model
    covs = ["bayes", "sampling", "HC0", "HC1", "cluster", "HAC", "HC2", "HC3"]
    forms = ["pandas", "polars", "float32", "sparse", "chunks"]
    c.cov = str(rng.choice(covs[: 6 if model in ("cox", "multinomial") else 8]))
    c.form = str(rng.choice(forms[: 5 if c.linear or model in GLMS else 4]))
    c.penalty = str(rng.choice(["none", "vector", "difference", "matrix"][: 2 if c.lasso else 4]))
    c.weights, c.lam = str(rng.choice(["none", "w", "counts"])), 10 ** rng.uniform(0, 2.5)
    c.prior &= not c.lasso and model != "multinomial"
    c.offset &= model != "multinomial"
    c.strata &= model == "cox"
    c.origin &= model != "cox"
    # Unscaled, these two would cost the oracle's normal equations their digits.
    c.raw &= not (c.units or c.outlier)
    return c


def ties_of(c):
    """Under Efron's rule, Firth's adjustment of a tie is an approximation."""
    return "efron" if c.cov in ("bayes", "sampling") else "breslow"


def make_data(c):
    rng, (n, p) = np.random.default_rng(c.seed), SHAPES[c.shape]
    x = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1))
    x = x * (rng.random((n, p)) < 0.4) if c.form == "sparse" else x + 2 * rng.normal(size=p)
    d = pd.DataFrame({"g": rng.permutation(np.resize(list("abc"), n)), "u": rng.normal(size=n)})
    d = d.assign(o=0.3 * rng.normal(size=n), k=rng.integers(9, size=n), h=rng.integers(2, size=n))
    d["w"] = rng.integers(1, 4, n) if c.weights == "counts" else rng.uniform(0.3, 3, n)
    eta = (x - x.mean(0)) @ rng.normal(size=p) / p**0.5 / 2 + 0.4 * d.u + 0.5 * (d.g == "b")
    latent, amount = eta + rng.logistic(size=n), np.exp(eta) * rng.gamma(3, 1 / 3, n)
    ys = {"gaussian": 3 + latent, "binomial": 1 * (latent > 0), "gamma": amount}
    ys |= {"multinomial": np.digitize(latent, [-0.7, 0.7]), "cox": np.ceil(3 / amount**0.5)}
    d["y"] = ys.get(c.family, rng.poisson(amount))
    d = d.assign(other=rng.normal(size=n), dead=1 * (rng.random(n) < 0.7))
    if c.outlier:
        x[5, 1] = 1e6 if c.linear else 1e2
    if c.copies:
        x[-3:], d.iloc[-3:] = x[10:13], d.iloc[10:13]
        x[:, 3] = x[:, 2]
    if c.units:
        x *= 10.0 ** rng.integers(-9, 10, p if c.penalty in ("none", "vector") else 1)
    if c.gaps:
        d.loc[[2, 17], "u"], d.loc[20, "g"], d.loc[21, "w"] = np.nan, None, 0
    return d, x.astype(np.float32).astype(float) if c.form == "float32" else x


def present(c, d, x):
    """The data in the form that the case asks for."""
    if c.form == "sparse":
        return {**dict(d.items()), "X": sparse.csr_array(x)}
    columns = pd.DataFrame(x, dtype=np.float32 if c.form == "float32" else float).add_prefix("x")
    frame = pd.concat([d, columns], axis=1)
    if c.form == "polars":
        levels = [g if isinstance(g, str) else None for g in d.g]
        arrays = {name: values.to_numpy() for name, values in frame.items()}
        return pytest.importorskip("polars").DataFrame(arrays | {"g": levels})
    return frame


class Oracle:
    """Dense Newton steps on the repeated rows, in columns that are centred and of unit size."""

    def __init__(self, c, d, x):
        rng, p, cox = np.random.default_rng(c.seed + 1), x.shape[1], c.model == "cox"
        self.used = (d.u.notna() & ((d.w > 0) | (c.weights == "none")) & d.g.notna()).to_numpy()
        rows = np.repeat(np.arange(len(d)), self.used * (d.w if c.weights == "counts" else 1))
        self.c, self.d, self.n, self.p = c, d.iloc[rows], len(rows), p
        self.w = self.d.w.to_numpy() if c.weights == "w" else np.ones(self.n)
        levels = np.column_stack([d.g == g for g in "abc"[0 if c.full or c.origin else 1 :]])
        self.first = first = int(not c.origin and not cox)
        self.all = np.column_stack([np.ones((len(d), first)), levels, d.u, x])
        self.raw, self.offset = self.all[rows], c.offset * self.d.o.to_numpy()
        centre = np.average(self.raw, 0, self.w) * (not c.origin)
        centre[:first] = 0
        size = np.sqrt(np.average((self.raw - centre) ** 2, 0, self.w))
        self.x, self.back, self.size = (self.raw - centre) / size, np.diag(1 / size), size
        self.back[:first] -= centre / size
        s2, factor = np.ones(len(size)) if c.raw else size**2, slice(first, -p - 1)
        if c.full and not c.raw:
            s2[factor] = s2[factor].sum()
        s2[:first], s2[-p - 1] = 0, s2[-p - 1] * (not c.unpenalized)
        self.s, self.f, self.given = np.sqrt(s2), np.ones(len(size)), None
        if c.penalty == "vector":
            self.f[-p:] = self.given = 10 ** rng.uniform(-1, 1, p)
        penalty, self.free = np.diag(self.f * s2), np.sum(s2 == 0)
        if not (c.raw or c.full or c.origin or c.lasso):
            penalty[factor, factor] = np.cov(self.raw[:, factor].T, aweights=self.w, bias=True)
        if c.penalty in ("difference", "matrix"):
            root = np.diff(np.eye(p), 2, axis=0)
            root = root if c.penalty == "difference" else rng.normal(size=(2 * p, p))
            self.given = rs.Difference(2) if c.penalty == "difference" else root.T @ root
            penalty[-p:, -p:] = root.T @ root * (1 if c.raw else s2[-p:].sum())
            self.free += 2 * (c.penalty == "difference")
        self.penalty, self.prior = penalty / np.outer(size, size), np.zeros(len(size))
        self.prior[-p:] = c.prior * 0.2 * rng.normal(size=p) / p**0.5
        self.null = np.zeros((len(size), int(c.full and not c.origin)))
        self.null[factor] = size[factor, None]
        if c.model == "multinomial":
            self.penalty, self.prior = np.kron(np.eye(2), self.penalty), np.tile(self.prior, 2)
            self.free *= 2
            self.null, self.back = np.kron(np.eye(2), self.null), np.kron(CONTRASTS, self.back)

    def likelihood(self, b):
        """The deviance, each row's score, and the observed information."""
        x, y, w, family = self.x, self.d.y.to_numpy(), self.w, self.c.family
        if family == "multinomial":
            logs = special.log_softmax(x @ b.reshape(2, -1).T @ CONTRASTS.T, axis=1)
            mu, mean = np.exp(logs), np.exp(logs) @ CONTRASTS
            v = np.einsum("nk,nki,nkj->ijn", mu, *[CONTRASTS - mean[:, None]] * 2)
            scores = np.hstack([x * (w * e)[:, None] for e in (CONTRASTS[y] - mean).T])
            gram = np.block([[x.T * (w * vij) @ x for vij in vi] for vi in v])
            return -2 * w @ logs[np.arange(self.n), y], scores, gram
        eta = x @ b + self.offset
        if family == "cox":
            return self.efron(eta)
        mu = eta if family == "gaussian" else np.exp(eta)
        mu = special.expit(eta) if family == "binomial" else mu
        if family == "gaussian":
            unit, e, v = (y - mu) ** 2, y - mu, 1
        elif family == "binomial":
            unit, e, v = 2 * (np.logaddexp(0, eta) - y * eta), y - mu, mu * special.expit(-eta)
        elif family == "gamma":
            unit, e, v = 2 * (y / mu - 1 - np.log(y / mu)), y / mu - 1, y / mu
        else:
            unit, e, v = 2 * (special.xlogy(y, y) - y * eta - y + mu), y - mu, mu
        self.e, self.v = e, 1 if family == "gamma" else v
        return w @ unit, x * (w * e)[:, None], x.T * (w * v) @ x

    def efron(self, eta):
        x, w, r = self.x, self.w, self.w * np.exp(eta)
        time, stratum = self.d.y.to_numpy(), self.d.h.to_numpy() * self.c.strata
        event, deviance, scores, gram, hazard = self.d.dead.to_numpy() == 1, 0, 0 * x, 0, 0
        for t, h in sorted(set(zip(time[event], stratum[event], strict=True))):
            risk, dead = (time >= t) & (stratum == h), (time == t) & (stratum == h) & event
            gone, weight = (
                np.arange(dead.sum()) / dead.sum() * (ties_of(self.c) == "efron"),
                w[dead].mean(),
            )
            total = r @ risk - gone * (r @ dead)
            means = (r * risk @ x - np.outer(gone, r * dead @ x)) / total[:, None]
            shares = weight * np.array([1 / total, gone / total])
            exposure = r[:, None] * np.column_stack([risk, -1 * dead])
            deviance -= 2 * (w * dead @ eta - weight * np.log(total).sum())
            scores += (w * dead)[:, None] * (x - means.mean(0)) + exposure @ (shares @ means)
            hazard, gram = hazard + exposure @ shares.sum(1), gram - weight * means.T @ means
        return deviance, scores - hazard[:, None] * x, gram + x.T * hazard @ x

    def solve(self, lam, held=None):
        """Fit at lam, with the coefficients that `held` marks fixed at 0."""
        penalty, b, last = lam * self.penalty, 0 * self.prior, np.inf
        moving, step = np.ones(len(b), bool) if held is None else ~held, 0 * b
        block = np.ix_(moving, moving)
        for _ in range(200):
            with np.errstate(all="ignore"):
                self.deviance, self.scores, gram = self.likelihood(b + step)
            pull = penalty @ (b + step - self.prior)
            self.objective = self.deviance + pull @ (b + step - self.prior)
            if not self.objective <= last * (1 + 1e-9):
                step /= 2
                continue
            b, last, self.gradient = b + step, self.objective, self.scores.sum(0) - pull
            if step.any() and np.abs(step).max() <= 1e-8 * np.abs(b).max():
                break
            root = linalg.cho_factor((gram + penalty)[block])
            step[moving] = linalg.cho_solve(root, self.gradient[moving])
        self.logdet = np.linalg.slogdet(gram + penalty)[1] - (len(b) - self.free) * np.log(lam)
        if self.c.family == "gamma":
            gram = self.x.T * self.w @ self.x
        system, self.a = (gram + penalty)[block], 0 * gram
        unit = np.outer(*[np.diag(system) ** -0.5] * 2)
        self.a[block] = linalg.inv(system * unit) * unit
        self.condition = linalg.norm(system * unit, 1) * linalg.norm(self.a[block] / unit, 1)
        self.b, self.gram, self.lam, self.edf = b, gram, lam, np.sum(self.a * gram)
        return self

    def unpenalised(self, near):
        """The reference fit: least squares, or the root of Firth's score. It lacks a copied x3.

        Beside an outlier that score has several roots. This is the one `near` some coefficients.
        """
        c, columns = self.c, len(self.size)
        is_copy = np.resize(np.arange(columns) == columns - self.p + 3, len(self.prior)) & c.copies
        fixed = np.column_stack([self.penalty @ self.null, np.eye(len(is_copy))[:, is_copy]])
        self.span = linalg.null_space(fixed.T) if fixed.size else np.eye(len(is_copy))
        self.edf, self.b, self.deflation = self.span.shape[1], 0 * self.prior, 1
        self.climb(0)
        if not c.linear:
            # Robust errors ignore the weights' scale.
            unit = 1 if c.cov == "auto" else self.w.mean()
            unit = self.scale() if c.family in ("quasipoisson", "gamma") else unit
            if c.outlier:
                start = np.where(np.isnan(near), self.back @ self.b, near)
                units = np.resize(self.size, len(start))
                mapping = self.back @ self.span * units[:, None]
                self.b = self.span @ np.linalg.lstsq(mapping, start * units, rcond=None)[0]
            self.climb(unit)
        if c.model == "cox":
            self.deflation = np.sqrt(1 - self.edf / np.sqrt(self.n * self.d.dead.sum()))
            self.b = self.b * self.deflation
        self.expand()
        return self

    def climb(self, unit):
        """Fisher's scoring, with `unit` times the adjustment."""
        for _ in range(500):
            score = self.expand()
            step = self.a @ (score + unit * self.adjustment() if unit else score)
            reach = np.abs(self.x @ step.reshape(-1, len(self.size)).T).max()
            self.b = self.b + step / (1 if self.c.linear else max(1, reach))
            if np.abs(step).max() < 1e-10:
                break

    def expand(self):
        """The score at b. It sets the inverse of the expected information."""
        _, self.scores, gram = self.likelihood(self.b)
        gram = self.x.T * self.w @ self.x if self.c.family == "gamma" else gram
        gram = self.span.T @ gram @ self.span
        self.a, self.condition = self.span @ np.linalg.inv(gram) @ self.span.T, np.linalg.cond(gram)
        return self.scores.sum(0)

    def adjustment(self):
        """Firth's. But for the gamma it is half the gradient of the information's log det."""
        if self.c.model in GLMS:
            bend = 1 - 2 * (self.d.y.to_numpy() - self.e) * (self.c.family == "binomial")
            return self.leverage() * bend / 2 @ self.x
        changes = [
            self.likelihood(self.b + step)[2] - self.likelihood(self.b - step)[2]
            for step in 1e-5 * np.eye(len(self.b))
        ]
        return np.sum(self.a * changes, axis=(1, 2)) / 4e-5

    def scale(self):
        is_free = self.c.family in ("gaussian", "quasipoisson", "gamma")
        return self.w @ (self.e**2 / self.v) / (self.n - self.edf) if is_free else 1

    def leverage(self):
        return self.w * self.v * np.sum(self.x @ self.a * self.x, axis=1)

    def covariance(self):
        kind, a, scores, n, df = self.c.cov, self.a, self.scores, self.n, self.n - self.edf
        scale = self.scale()
        if kind == "auto" and self.c.family == "gamma":
            scale = max(scale, 2 * self.w @ (self.e - np.log1p(self.e)) / df)
        if kind == "auto":
            return scale * a / self.deflation
        if kind == "bayes":
            along = np.linalg.inv(self.lam * self.null.T @ self.penalty @ self.null)
            return scale * (a - self.null @ along @ self.null.T)
        if kind == "sampling":
            return scale * a @ self.gram @ a
        if kind in ("HC2", "HC3"):
            scores = scores / (1 - self.leverage()[:, None]) ** (0.5 if kind == "HC2" else 1)
        scores, inflation = scores @ a, n / df if kind == "HC1" else 1
        if kind == "cluster":
            scores = pd.DataFrame(scores).groupby(self.d.k.to_numpy()).sum().to_numpy()
            inflation = len(scores) / (len(scores) - 1) * (n - 1) / df
        meat = scores.T @ scores
        for lag in (1, 2) if kind == "HAC" else ():
            cross = scores[lag:].T @ scores[:-lag]
            meat += (1 - lag / 3) * (cross + cross.T)
        return inflation * meat

    def score(self, rule):
        n, free_scale = self.n, self.c.linear
        if rule == "reml":
            fit = (n - self.free) * np.log(self.objective) if free_scale else self.objective
            return fit + self.logdet
        if rule == "aic":
            return (n * np.log(self.deviance) if free_scale else self.deviance) + 2 * self.edf
        gap = 1 - (self.leverage() if rule == "loo" else self.edf / n)
        return n * np.log(np.mean(self.w * (self.e / gap) ** 2))


def fit_case(c, d, x, oracle, lam):
    block = "X" if c.form == "sparse" else "starts_with('x')"
    left = {"cox": "Surv(y, dead)", "responses": "cbind(other, y)"}.get(c.model, "y")
    formula = f"{left} ~ g + u + {block}" + " - 1" * c.origin
    formula += " + offset(o)" * c.offset + " + strata(h)" * c.strata
    names = [f"X[{j}]" if c.form == "sparse" else f"x{j}" for j in range(oracle.p)]
    options = {"standardize": not c.raw, "coding": "full" if c.full else "reference"}
    options["weights"] = {"none": None, "w": "w", "counts": rs.Counts("w")}[c.weights]
    options["unpenalized"] = ["u"] * c.unpenalized
    if c.penalty == "vector" and c.form != "sparse":
        options["penalty"] = dict(zip(names, oracle.given, strict=True))
    elif c.penalty != "none":
        options["penalty"] = {block: oracle.given}
    if c.prior:
        options["prior"] = dict(zip(names[::-1], (oracle.prior / oracle.size)[::-1], strict=False))
    if c.model == "bounded":
        options["bounds"] = dict.fromkeys(names[:5], (0, None))
    if c.lasso:
        pytest.importorskip("sklearn")
        options["l1_share"] = 0.6 if c.moved else 1
    else:
        textbook = {"auto": "nonrobust", "cluster": rs.Cluster("k", "CR1"), "HAC": rs.HAC(2)}
        options["cov_type"] = textbook.get(c.cov, c.cov)
    if not c.linear and c.model != "cox":
        options["family"] = c.family
    if c.model == "cox":
        options["ties"] = ties_of(c)
    function = rs.ridge if c.linear else rs.ridge_cox if c.model == "cox" else rs.ridge_glm
    data, step = present(c, d, x), len(d) // 3 - 1
    if c.form == "chunks":
        data = [data.iloc[i : i + step] for i in range(0, len(d), step)].__iter__
    fit = (rs.lasso if c.lasso else function)(formula, data, lam, **options)
    return fit["y"] if c.model == "responses" else fit


def check_reference(fit, o):
    debiased, bse = np.ravel(fit.debiased.T), np.ravel(fit.bse.T)
    if o.c.shape in ("scarce", "wide"):
        assert np.isnan(bse).all()
        return
    o.unpenalised(debiased)
    tolerance = 1e-7 + 100 * np.finfo(float).eps * o.condition
    size, place = np.resize(o.size, len(bse)), np.arange(len(o.size)) - len(o.size) + o.p
    known = ~np.resize(np.isin(place, [2, 3]) & o.c.copies, len(bse))
    errors = np.sqrt(np.sum(o.back @ o.covariance() * o.back, axis=1))
    close((debiased * size)[known], (o.back @ o.b * size)[known], tolerance, tolerance)
    close(bse[known] / errors[known], 1, tolerance)
    assert np.isnan(bse[~known]).all()


CASES = [(m, "small", seed) for m in MODELS for seed in range(4)]
CASES += [(m, "scarce", seed) for m in MODELS for seed in range(2)]
CASES += [(m, "tall", 0) for m in MODELS] + [("ridge", "wide", seed) for seed in range(3)]
CASES += [("multinomial", "scarce", 80)]  # Its edf exceeds its rows.


@pytest.mark.parametrize(("model", "shape", "seed"), CASES)
@quiet()
@pytest.mark.sweep
def test_a_fit_is_the_oracles(model, shape, seed, tmp_path):
    c = draw(model, shape, seed)
    d, x = make_data(c)
    o = Oracle(c, d, x)
    fit = fit_case(c, d, x, o, c.lam * (7 if c.moved else 1))
    fit = fit.with_lam(c.lam) if c.moved else fit
    params, tolerance = np.ravel(fit.params.T), 1e-7
    if c.lasso:
        b, share = np.linalg.solve(o.back, params), 0.6 if c.moved else 1
        pull = 2 * o.likelihood(b)[1].sum(0) - 2 * c.lam * (1 - share) * o.penalty @ b
        limit = c.lam * share * o.f * o.s / o.size
        excess = np.where(b == 0, abs(pull) - limit, abs(pull - limit * np.sign(b)))
        assert excess.max() <= tolerance * abs(2 * o.likelihood(0 * b)[1].sum(0)).max()
    else:
        held, known = (params == 0) & (model == "bounded"), np.ones(len(params), bool)
        o.solve(c.lam, held if model == "bounded" else None)
        # The oracle's last step is 1e-8, and its normal equations lose the condition number.
        tolerance += 100 * np.finfo(float).eps * o.condition
        if model == "bounded":
            assert (o.b[-o.p :][:5] >= 0).all() and (o.gradient[held] <= tolerance * o.n).all()
            known = ~held
            if held.any() and c.penalty in ("difference", "matrix"):
                known[: o.first] = known[-o.p :] = False
        size = np.resize(o.size, len(params))
        close(params * size, o.back @ o.b * size, tolerance, tolerance)
        close(fit.edf, o.edf, tolerance)
        if c.cov in ("bayes", "sampling"):
            errors = np.sqrt(np.sum(o.back @ o.covariance() * o.back, axis=1))
            close(np.ravel(fit.bse.T)[known] / errors[known], 1, tolerance)
        else:
            check_reference(fit, Oracle(c, d, x))
    if shape == "small" and seed == 0:
        fit.save(tmp_path / "fit.ridge")
        fit = rs.load(tmp_path / "fit.ridge")
    eta = o.all[o.used] @ params.reshape(-1, len(o.size)).T + c.offset * d[["o"]].to_numpy()[o.used]
    eta -= np.average(o.raw, 0, o.w) @ params if model == "cox" else 0
    means = {
        "gaussian": eta,
        "binomial": special.expit(eta),
        "multinomial": special.softmax(eta, 1),
    }
    found = np.asarray(fit.predict(present(c, d, x)))[o.used].reshape(eta.shape)
    expected = means[c.family] if c.family in means else np.exp(eta)
    if model == "cox" and c.offset:
        expected *= found[0] / expected[0]
    close(found, expected, tolerance, tolerance)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("model", "shape", "seed"),
    [c for c in CASES if "lasso" not in c[0] and c[:2] != ("cox", "tall")],
)
@quiet()
def test_the_default_errors_are_the_oracles(model, shape, seed):
    c = draw(model, shape, seed)
    c.cov = "auto"
    d, x = make_data(c)
    o = Oracle(c, d, x)
    check_reference(fit_case(c, d, x, o, c.lam), o)


RULES = [("ridge", rule) for rule in ("gcv", "loo", "reml", "aic")]
RULES += [
    (m, rule) for m in ("binomial", "poisson", "multinomial", "cox") for rule in ("reml", "aic")
]


@pytest.mark.parametrize(("model", "rule"), RULES)
def test_a_rule_minimises_the_oracles_score(model, rule):
    c = draw(model, "small", 4)
    c.form, c.penalty, c.outlier, c.cov = "pandas", "vector", False, "bayes"
    check_minimum(c, rule)


def test_a_score_that_falls_without_end_hides_no_true_minimum():
    check_minimum(draw("multinomial", "scarce", 548), "reml")


def test_a_minimum_below_the_scan_is_found():
    check_minimum(draw("binomial", "small", 1005), "aic")


@quiet()
def check_minimum(c, rule):
    d, x = make_data(c)
    o = Oracle(c, d, x)
    # Beyond these the oracle's determinant loses its digits.
    lam = np.clip(fit_case(c, d, x, o, rule).lam, 1e-9, 1e9)
    others = (lam * 0.8, lam * 1.25, 1e-2, 1, 1e2, 1e4)
    scores = [o.solve(other).score(rule) for other in (lam, *others)]
    # The scores are on a deviance's scale, and flat at their minimum.
    assert scores[0] <= min(scores) + 1e-4


@quiet()
def test_copies_leave_no_residual_however_large_the_round_off():
    c = draw("ridge", "scarce", 543)
    d, x = make_data(c)
    with pytest.raises(rs.RidgeError, match="least squares fits exactly"):
        fit_case(c, d, x, Oracle(c, d, x), "aic")
