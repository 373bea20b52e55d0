import copy
import dataclasses
import inspect
import io
import json
import os
import pickle
import re
import subprocess
import sys
import time
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ridgestats as rs
from ridgestats.design.evaluate.transforms import TRANSFORMS
from ridgestats.storage import schema
from ridgestats.storage.migrations import with_numpy_named
from tests.oracle import A, Dense, close, penalty_diagonal, quiet, sample, with_extras
from tests.stored import make_stored

DATA = with_extras(sample(60, 3))
STORED = Path(make_stored.__file__).parent


def sq(x):
    return x**2


def reloaded(fit, path, **options):
    fit.save(path / "fit", **options)
    return rs.load(path / "fit")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("package", "name", "formula"),
    [
        ("ISLR", "Hitters", "log(Salary) ~ ."),
        (
            "modeldata",
            "ames",
            "log(Sale_Price) ~ Neighborhood*log(Gr_Liv_Area) + bs(Year_Built, df=5)",
        ),
        ("modeldata", "permeability_qsar", "permeability ~ ."),
    ],
)
def test_real_fits_work_in_another_process(dataset, package, name, formula, tmp_path):
    data = dataset(package, name)
    with quiet():
        fit = rs.ridge(formula, data)
    fit.save(tmp_path / "fit")
    data.to_pickle(tmp_path / "data")
    code = (
        "import json, pandas, ridgestats; fit = ridgestats.load('fit'); data = "
        "pandas.read_pickle('data');print(json.dumps([str(fit.summary()), "
        "fit.predict(data).tolist(), fit.loo, len(fit.trace.lams)]))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    summary, predictions, loo, _ = json.loads(done.stdout)
    assert (summary, loo) == (str(fit.summary()), fit.loo)
    close(predictions, fit.predict(data), 1e-14)


def check_sandwich_of_the_penalised_fit(stored, fresh, data):
    """An earlier format keeps these errors, which no fresh fit has."""
    x, names = fresh.design().to_numpy(), fresh.params.index
    diagonal = penalty_diagonal(x, data.w, names != "x")
    dense, estimated = Dense(x, data.y, fresh.lam, data.w, diagonal), fresh.params.to_numpy() != 0
    covariance = dense.covariance("HC1")
    close(stored.params, dense.params, 1e-7)
    close(stored.bse[estimated], np.sqrt(np.diag(covariance)[estimated]), 1e-7)
    found = stored.get_prediction(data).summary_frame().mean_se
    close(found, np.sqrt(np.diag(x @ covariance @ x.T)), 1e-7)


@pytest.mark.parametrize("kind", make_stored.KINDS)
@pytest.mark.parametrize("suffix", ["ridge", "pickle"])
def test_version_1_still_opens(kind, suffix, monkeypatch):
    """Against a fresh fit of the same data, which the other tests hold to the definitions."""
    for name in ("ridge", "ridge_glm"):
        monkeypatch.setattr(
            rs, name, partial(getattr(rs, name), cov_type="bayes", coding="columns")
        )
    expected, data = make_stored.fit_of(kind), make_stored.data()
    path = STORED / f"{kind}-v1.{suffix}"
    fit = rs.load(path) if suffix == "ridge" else pickle.loads(path.read_bytes())
    assert type(fit) is type(expected)
    # A file of version 1 has neither the rows nor their Durbin-Watson statistic.
    whole = expected.summary()
    right = [fact for fact in whole.right if suffix == "pickle" or fact[0] != "Durbin-Watson"]
    if kind == "ridge":
        left = [fact for fact in whole.left if fact[0] != "Df of tests"]  # It has no reference fit.
        assert (list(fit.summary().left), list(fit.summary().right)) == (left, right)
        check_sandwich_of_the_penalised_fit(fit, expected, data)
    else:
        assert str(fit.summary()) == str(dataclasses.replace(whole, right=right))
    close(fit.predict(data), expected.predict(data), 1e-7)
    close(fit.glance(), expected.glance(), 1e-7)
    close(fit.trace.params, expected.trace.params, 1e-6)
    if kind not in ("ridge", "lasso"):
        close(
            fit.get_prediction(data).summary_frame(),
            expected.get_prediction(data).summary_frame(),
            1e-7,
        )
    if suffix == "pickle":
        close(fit.with_lam(2).fittedvalues, expected.with_lam(2).fittedvalues, 1e-7)


RELEASED = {
    name: views
    for path in sorted(STORED.glob("views-v*.json"))
    for name, views in json.loads(path.read_text()).items()
}


def exact_t_quantile(df, level, rough=special.stdtrit):
    """SciPy 1.12's has nine digits, too few for a bound near 0. A Newton step gives the rest."""
    t = rough(df, level)
    return t - (special.stdtr(df, t) - level) / stats.t.pdf(t, df)


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_fit_gives_all_that_it_gave_then(name, tmp_path, monkeypatch):
    monkeypatch.setattr(special, "stdtrit", exact_t_quantile)
    if "lasso" in name:
        pytest.importorskip("sklearn")
    fit, expected = make_stored.opened(STORED / name), dict(RELEASED[name])
    table, cells = expected.pop("table"), slice(None)
    if name.startswith("perterm-v1"):
        # Full coding's errors were corrected; the test above holds them to a fresh fit's.
        del expected["errors"], expected["terms"]
        cells = slice(2)
    # These were too narrow, and are corrected from the rows or refused: see the upgrade page.
    if name.startswith(("clusters-v1", "clusters-v3")):
        expected.pop("effect", None)
    if name in ("ridge-v1.pickle", "ridge-v3.pickle"):
        del expected["conformal"]
    # A pickle works from its rows. Beside random terms, those give a trace at the fit's own
    # variances, and the marginal likelihood: see the upgrade page.
    if name.startswith(("random", "kinship")) and name.endswith("v5.pickle"):
        del expected["trace"]
        glance = pd.Series(expected.pop("glance"), fit.glance().columns)
        unchanged = glance.index.difference(["llf", "aic", "bic"])
        close(fit.glance()[unchanged].iloc[0], glance[unchanged], 1e-7)
    if name.endswith(".ridge"):
        fit.save(tmp_path / "again.ridge", covariance="withheld" not in name)
    else:
        (tmp_path / "again.pickle").write_bytes(pickle.dumps(fit))
    for each in (fit, make_stored.opened(next(tmp_path.iterdir()))):
        with quiet():
            found = make_stored.views(each)
        assert [row[cells] for row in found["table"]] == [row[cells] for row in table]
        for view, values in expected.items():
            # The test of a multinomial's intercept was corrected: see the upgrade page.
            first = 3 if re.search("classes-v[35]", name) and view == "terms" else 0
            close(found[view][first:], values[first:], 1e-7)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda fit: pickle.loads(pickle.dumps(fit))])
def test_pickle_keeps_the_whole_fit(duplicate, each_route):
    data = DATA.set_index([DATA.g.rename("level"), pd.date_range("2020", periods=60, tz="UTC")])
    fit = rs.ridge(
        "y ~ sq(x0) + pd.cut(x1, [-99, 0, 99]) + C(g, Sum)",
        data,
        "cv",
        weights="w",
        cov_type=rs.Cluster("c"),
    )
    twin = duplicate(fit)
    assert twin.resid.index.equals(data.index)
    for view in (
        lambda f: f.influence(),
        lambda f: f.with_lam(3).bse,
        lambda f: f.predict(DATA),
        lambda f: f.selection.curve,
    ):
        close(view(twin), view(fit), 1e-12)


def test_joblib(tmp_path):
    joblib, fit = pytest.importorskip("joblib"), rs.ridge("y ~ x0 + g", DATA)
    joblib.dump(fit, tmp_path / "fit")
    close(joblib.load(tmp_path / "fit", mmap_mode="r").influence(), fit.influence())


@pytest.mark.parametrize("kind", make_stored.KINDS)
def test_a_pickle_names_no_module_that_could_move(kind):
    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            names.add((module, name))
            return super().find_class(module, name)

    names = set()
    Recorder(io.BytesIO(pickle.dumps(make_stored.fit_of(kind)))).load()
    assert names == {("ridgestats", "_restore")}


def test_a_loaded_fit_says_what_needs_the_rows(tmp_path):
    fit = rs.ridge("y ~ x0 + g", DATA)
    loaded = reloaded(fit, tmp_path)
    close(loaded.with_lam(3).bse, fit.with_lam(3).bse)
    close(loaded.effect("x0", 1).upper, fit.effect("x0", 1).upper)
    needs = [
        lambda f: f.resid,
        lambda f: f.influence(),
        lambda f: f.with_lam(3).loo,
        lambda f: f.get_prediction(DATA).conformal(),
    ]
    for need in needs:
        with pytest.raises(rs.RidgeError, match="needs the training rows"):
            need(loaded)


@pytest.mark.parametrize("shape", [(211, 3), (23, 40)])
def test_the_file_has_nothing_with_an_entry_for_each_row(shape, tmp_path):
    data = with_extras(sample(*shape)).set_axis([f"secret {at}" for at in range(shape[0])])
    rs.ridge(
        "y ~ . - g - x0", data, 30, weights="w", cov_type=rs.Cluster("c"), unpenalized="x1"
    ).save(tmp_path / "fit")
    with zipfile.ZipFile(tmp_path / "fit") as archive:
        assert b"secret" not in archive.read("fit.json")
        arrays = [
            np.load(archive.open(name)) for name in archive.namelist() if name.endswith(".npy")
        ]
    assert not np.isin(
        np.concatenate([array.ravel() for array in arrays]), data[["x1", "x2", "y", "w"]]
    ).any()
    # A wide robust covariance is square with side n, but its axes are directions and not rows.
    assert all(shape[0] not in array.shape or array.shape == (shape[0],) * 2 for array in arrays)


def test_cross_products_that_would_give_a_row_away_are_left_out(tmp_path):
    data = DATA.assign(g=["a only", *DATA.g[1:]])
    fit = rs.ridge("y ~ x0 + g", data, cov_type="HC1")
    loaded = reloaded(reloaded(fit, tmp_path), tmp_path)
    assert str(loaded.summary()) == str(fit.summary())
    close(loaded.trace.params["x0"], fit.trace.params["x0"])
    with pytest.raises(rs.RidgeError, match="covariance=True"):
        loaded.cov_params()
    close(reloaded(fit, tmp_path, covariance=True).cov_params(), fit.cov_params())


def test_functions_must_be_passed_and_be_the_same(tmp_path, monkeypatch):
    fit = rs.ridge("y ~ sq(x0)", DATA, 1)
    fit.save(tmp_path / "fit")
    close(rs.load(tmp_path / "fit", {"sq": sq}).predict(DATA), fit.fittedvalues)
    for functions in (None, {"sq": np.abs}):
        with pytest.raises(rs.RidgeError, match="'sq'"):
            rs.load(tmp_path / "fit", functions)
    pickled = pickle.dumps(fit)
    monkeypatch.setattr(sys.modules[sq.__module__], "sq", np.abs)
    with pytest.raises(rs.RidgeError, match="'sq' no longer"):
        pickle.loads(pickled).predict(DATA)


def rewritten(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old.encode() in members["fit.json"]
    members["fit.json"] = members["fit.json"].replace(old.encode(), new.encode())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(
    "code",
    [
        "__import__('os')",
        "open('x')",
        "np.load('x')",
        "_column0.to_pickle('x')",
        "_column0.__class__",
        "(lambda f: f)(1)",
        "(lambda: open('f'))()",
        "[np][0].load('x')",
        "I(np).save",
        "f'{1}'",
        "log(",
        "log.__globals__",
    ],
)
def test_a_file_cannot_run_code(code, tmp_path):
    rs.ridge("y ~ log(w)", DATA, 1).save(tmp_path / "fit")
    with pytest.raises(rs.RidgeError, match="not a built-in|damaged"):
        rs.load(rewritten(tmp_path / "fit", "log(_column0)", code))


def test_a_formula_that_a_file_cannot_hold_is_refused_when_saving(tmp_path):
    with pytest.raises(rs.RidgeError, match="wrap it in a function"):
        rs.ridge("y ~ x0.map(lambda v: v * v)", DATA, 1).save(tmp_path / "fit")


def test_damaged_and_newer_files(tmp_path):
    path = tmp_path / "fit"
    rs.ridge("y ~ x", A, 1).save(path)
    whole = path.read_bytes()
    for content in (b"", whole[:100], whole[:-10], whole.replace(b"<f8", b"<f4"), pickle.dumps(1)):
        path.write_bytes(content)
        with pytest.raises(rs.RidgeError, match="truncated or damaged"):
            rs.load(path)
    path.write_bytes(whole)
    with pytest.raises(rs.RidgeError, match="version 7.*Upgrade"):
        rs.load(rewritten(path, '"version": 6', '"version": 7'))
    with pytest.raises(rs.RidgeError, match="version 4, which no release wrote"):
        rs.load(rewritten(path, '"version": 7', '"version": 4'))


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    rs.ridge("y ~ x", A, 1).save(tmp_path / "fit")

    def disk_full(*args, **options):
        raise OSError(28, "No space left")

    monkeypatch.setattr(np, "save", disk_full)
    with pytest.raises(OSError, match="No space"):
        rs.ridge("y ~ x", A, 2).save(tmp_path / "fit")
    assert rs.load(tmp_path / "fit").lam == 1
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]


@pytest.mark.skipif(os.name != "posix", reason="modes and links are POSIX's")
def test_saving_keeps_a_files_mode_and_its_link(tmp_path):
    path, link = tmp_path / "private", tmp_path / "latest"
    path.touch(0o600)
    link.symlink_to(path)
    for lam, target in enumerate([path, link], 1):
        rs.ridge("y ~ x", A, lam).save(target)
        assert (path.stat().st_mode & 0o777, link.is_symlink(), rs.load(path).lam) == (
            0o600,
            True,
            lam,
        )


def test_a_penalty_given_as_a_numpy_number(tmp_path):
    fit = rs.ridge("y ~ x0 + x1", DATA, rs.Equivalent("glmnet", np.float64(0.1)), cov_type="HC1")
    expected = fit.get_prediction(DATA).summary_frame()
    close(reloaded(fit, tmp_path).get_prediction(DATA).summary_frame(), expected)


@pytest.mark.parametrize("kind", [*make_stored.KINDS, "clusters", "chunks", "robust"])
def test_one_fit_gives_one_file_whatever_was_asked_of_it(kind, tmp_path, monkeypatch):
    make = make_stored.MORE_KINDS.get(kind, lambda: make_stored.fit_of(kind))
    with quiet():
        fresh, used = make(), make()
        make_stored.views(used)
    fresh.save(tmp_path / "fresh")
    monkeypatch.setattr(time, "time", lambda: 2e9)
    used.save(tmp_path / "used")
    rs.load(tmp_path / "used").save(tmp_path / "again")
    assert len({(tmp_path / name).read_bytes() for name in ("fresh", "used", "again")}) == 1
    assert pickle.dumps(fresh) == pickle.dumps(used)


@pytest.mark.parametrize("shape", [(60, 3), (25, 60)])
def test_a_loaded_robust_fit_has_its_effects(shape, tmp_path):
    fit = rs.ridge("y ~ .", sample(*shape, seed=4), 30, cov_type="HC1")
    close(reloaded(fit, tmp_path).effect("x0", 1).upper, fit.effect("x0", 1).upper)


def test_the_schema_lists_every_field():
    """A field that it lacks would be lost in silence."""
    rebuilt = {"blueprint": {"functions"}, "data": {"fold_of", "folds"}, "meat": {"df_models"}}
    for name, (kind, keys) in schema.RECORDS.items():
        fields = set(inspect.signature(kind).parameters) - rebuilt.get(name, set())
        assert fields == set(schema.attributes(keys).values())
    assert schema.TRANSFORM_STATES.keys() == TRANSFORMS.keys()


@pytest.mark.parametrize("name", ["glm", "poisson", "sampling"])
def test_a_name_from_a_later_release_asks_for_an_upgrade(name, tmp_path):
    rs.ridge_glm("y ~ x", A, 1, family="poisson", cov_type="sampling").save(tmp_path / "fit")
    with pytest.raises(rs.RidgeError, match="'later'.*Upgrade"):
        rs.load(rewritten(tmp_path / "fit", f'"{name}"', '"later"'))


def test_a_large_file_is_announced(tmp_path, monkeypatch):
    monkeypatch.setattr("ridgestats.results.fits.base.LARGE_MEGABYTES", 0.1)
    fit = rs.ridge("y ~ .", sample(20, 1000), 1)
    with pytest.warns(rs.RidgeWarning, match="covariance=False"):
        fit.save(tmp_path / "fit")
    fit.save(tmp_path / "small", covariance=False)


@pytest.mark.parametrize("release", ["f2a5e72", "6e41dda"])
def test_a_released_estimator_opens(release):
    """With a formula and without, at lam = 4 on the data below; and one that was never fitted."""
    base = pytest.importorskip("sklearn.base")
    *fitted, unfitted = pickle.loads((STORED / f"estimators-{release}.pkl").read_bytes())
    x, y = pd.DataFrame({"x": [-1, -1, 1, 1]}), [97, 99, 101, 103]
    for estimator in fitted:
        for each in estimator, base.clone(estimator).fit(x, y):
            close(each.predict(x), [99, 99, 101, 101])
    assert base.clone(unfitted).lam.folds == 2


@pytest.mark.parametrize(
    ("old", "callers", "new"),
    [
        ("ifelse(x > mean(x), pmax(x, z), 0)", [], "np.where(x > np.mean(x), np.maximum(x, z), 0)"),
        ("C(x, levels=c(1, 2)) * c", [], "C(x, levels=[1, 2]) * c"),
        ("sd(round(x, 1))", ["round"], "np.std(round(x, 1), ddof=1)"),
        ("_r_mean(x) + x.mean()", [], "_r_mean(x) + x.mean()"),
    ],
)
def test_old_code_keeps_the_meaning_that_it_had(old, callers, new):
    assert with_numpy_named(old, callers) == new


def test_effect_of_a_released_fit_beside_levels_within_its_clusters():
    with quiet():
        expected = rs.ridge(
            "y ~ x + z + C(k)",
            make_stored.data(),
            "reml",
            coding="columns",
            cov_type=rs.Cluster("k", "CR1"),
        ).effect("x", 1)
        close(make_stored.opened(STORED / "clusters-v3.pickle").effect("x", 1).se, expected.se)
    with pytest.raises(rs.RidgeError, match="within the clusters needs the training rows"):
        make_stored.opened(STORED / "clusters-v3.ridge").effect("x", 1)


@pytest.mark.parametrize("options", [{}, {"lam": "reml"}, {"lam": 0}, {"cov_type": "bayes"}])
def test_a_file_of_many_responses_finds_their_errors_again(tmp_path, options):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 4)) + 100
    data = {"X": np.column_stack([x, x[:, 0] - x[:, 1]]), "g": list("abcd") * 20}
    data["Y"] = x @ rng.normal(size=(4, 25)) + rng.normal(size=(80, 25))
    with quiet():
        fit = rs.ridge("Y ~ X + g", data, **options)
        fit.save(tmp_path / "first")
        rs.load(tmp_path / "first").save(tmp_path / "second")
        loaded = rs.load(tmp_path / "second")
        close(loaded.bse, fit.bse)
        for name in list(fit)[::8]:
            assert str(loaded[name].summary()) == str(fit[name].summary())
            assert str(loaded[name].report()) == str(fit[name].report())
    with zipfile.ZipFile(tmp_path / "first") as archive:
        assert b"column_edf" not in archive.read("fit.json")
