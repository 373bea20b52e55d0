"""Search a file for the values and labels of marked rows."""

import io
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ridgestats as rs
from tests.oracle import close, quiet, sample

AGE, DOSE, OUTCOME = 28.0137, 250.7731, 3303.4159


def opened(path):
    """All its text, and all the numbers in its arrays."""
    with zipfile.ZipFile(path) as archive:
        text = archive.read("fit.json").decode()
        arrays = [np.load(io.BytesIO(archive.read(name))) for name in archive.namelist()[1:]]
    text += " ".join(str(array.tolist()) for array in arrays if array.dtype.kind == "U")
    return text, [array.astype(float) for array in arrays if array.dtype.kind in "fiu"]


def holds(path, value, rows):
    """As it is, or as the mean or SD of a column that has nothing else."""
    numbers = np.abs(np.concatenate([array.ravel() for array in opened(path)[1]]))
    forms = value * np.array([1, 1 / rows, np.sqrt(rows - 1) / rows, 1 / np.sqrt(rows)])
    return bool(np.isclose(numbers[:, None], forms, 1e-7, 0).any())


def marked(level):
    """The first row is alone in its level, which is the reference if it is "a"."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"age": rng.uniform(20, 40, 90), "dose": rng.uniform(90, 260, 90)})
    data = data.assign(g=np.resize(["b", "c", "d"], 90), c=np.arange(90) % 15)
    data["y"] = 2000 + 30 * data.age + rng.normal(0, 300, 90)
    data.loc[0, ["age", "dose", "g", "y"]] = AGE, DOSE, level, OUTCOME
    data["own"] = np.where(data.index == 0, DOSE, 0)
    return data.set_axis([f"patient-{at}" for at in range(90)])


MODELS = {
    "ridge": lambda right, data: rs.ridge(f"y ~ {right}", data),
    "lasso": lambda right, data: rs.lasso(f"y ~ {right}", data, 50, l1_share=0.5),
    "bounded": lambda right, data: rs.ridge(f"y ~ {right}", data, 5, bounds={"age": (0, None)}),
    "mixed": lambda right, data: rs.ridge(f"y ~ {right} + (1 | c)", data, 5),
    "iterative": lambda right, data: rs.ridge(f"y ~ {right}", data, 5, solver="iterative"),
    "responses": lambda right, data: rs.ridge(f"cbind(y, log(y)) ~ {right}", data),
    "chunks": lambda right, data: rs.ridge(f"y ~ {right}", lambda: [data[:40], data[40:]]),
    "logistic": lambda right, data: rs.ridge_glm(f"I(y > 2900) ~ {right}", data, family="binomial"),
    "gamma": lambda right, data: rs.ridge_glm(f"y ~ {right}", data, family="gamma"),
    "classes": lambda right, data: rs.ridge_glm(f"cut(y, 3) ~ {right}", data, family="multinomial"),
    "cox": lambda right, data: rs.ridge_cox(f"Surv(6000 - y, y > 2500) ~ {right}", data),
}


@pytest.mark.parametrize("right", ["g * age + g * dose", "age + own"])
@pytest.mark.parametrize("model", MODELS)
def test_a_row_that_a_column_singles_out_is_not_in_the_file(model, right, tmp_path):
    if model == "lasso":
        pytest.importorskip("sklearn")
    data, path = marked("z"), tmp_path / "fit"
    with quiet():
        fit = MODELS[model](right, data)
        fit.save(path)
        loaded = rs.load(path)
        close(loaded.predict(data), fit.predict(data), 1e-9)
        shown = [[row[:2] for row in each.summary().grids[0].rows] for each in (fit, loaded)]
        assert shown[0] == shown[1]
        if model == "cox":
            close(loaded.survival(data[:3], 3000), fit.survival(data[:3], 3000))
    assert not [value for value in (AGE, DOSE, OUTCOME) if holds(path, value, 90)]
    assert "patient" not in opened(path)[0]


def test_the_search_would_find_them(tmp_path):
    rs.ridge("y ~ g * age", marked("z")).save(tmp_path / "fit", covariance=True)
    assert holds(tmp_path / "fit", AGE, 90)


@pytest.mark.parametrize("level", ["a", "z"])
def test_neither_the_sums_of_the_means_nor_the_trace_give_it(level, tmp_path):
    data = marked(level)
    fit = rs.ridge("y ~ g * age + dose", data)
    fit.save(tmp_path / "fit")
    loaded = rs.load(tmp_path / "fit")
    assert loaded.standardized_params.filter(like=":").isna().all()
    close(loaded.standardized_params[["age", "dose"]], fit.standardized_params[["age", "dose"]])
    assert list(loaded.trace.params.dropna(axis=1)) == ["age", "dose"]
    assert len(loaded.plot_trace().lines) > 1


def test_the_birth_weights(dataset, tmp_path):
    births = dataset("MASS", "birthwt")
    rs.ridge("bwt ~ C(ftv) * age + C(ftv) * lwt", births).save(tmp_path / "fit")
    assert not holds(tmp_path / "fit", 250, 189)
    assert rs.load(tmp_path / "fit").trace.params.filter(like="ftv").isna().all(axis=None)


def test_a_word_that_one_text_has(tmp_path):
    words = sparse.random(200, 30, 0.2, "lil", random_state=0)
    words[:, 0], words[7, 0] = 0, DOSE
    data = {"y": np.random.default_rng(0).normal(size=200), "words": sparse.csr_array(words)}
    rs.ridge("y ~ words", data, 5, solver="iterative").save(tmp_path / "fit")
    assert not holds(tmp_path / "fit", DOSE, 200)


def test_a_row_that_only_one_of_the_responses_lacks(tmp_path):
    data = marked("b").assign(z=lambda rows: rows.y.mask(rows.age == AGE))
    fits = rs.ridge("cbind(y, z) ~ age + dose", data, missing="each")
    fits.save(tmp_path / "fit")
    assert not holds(tmp_path / "fit", data.age.mean(), 1 + 1e9)
    close(rs.load(tmp_path / "fit").predict(data), fits.predict(data))


@pytest.mark.parametrize("lam", ["auto", "gcv"])
def test_no_note_names_a_row(lam, tmp_path):
    data = sample(15, 40).set_axis([f"patient-{at}" for at in range(15)])
    with quiet():
        fit = rs.ridge("y ~ .", pd.concat([data, data[:1].set_axis(["patient-again"])]), lam)
    assert ("patient-again" in " ".join(fit.summary().notes)) == (lam == "gcv")
    for each in fit, pickle.loads(pickle.dumps(fit)):
        each.save(tmp_path / "fit")
        assert "patient" not in opened(tmp_path / "fit")[0]
        assert "duplicated" in " ".join(rs.load(tmp_path / "fit").summary().notes)


def letters(name):
    return name.str.len()


def test_identifiers_that_are_no_factor_stay_out(tmp_path):
    data = marked("b").reset_index(names="name")
    data["person"] = pd.Categorical("patient-" + (data.index // 9).astype(str))
    with quiet():
        fit = rs.ridge(
            "y ~ letters(name) + lag(age, by=person)", data, cov_type=rs.Cluster("person")
        )
    fit.save(tmp_path / "fit")
    assert "patient" not in opened(tmp_path / "fit")[0]


def test_a_function_that_differs_only_in_the_tail_is_refused(tmp_path):
    data = sample(500, 2)
    top = data.x0.quantile(0.99)

    def cap(x):
        return x.clip(upper=top)

    rs.ridge("y ~ cap(x0)", data).save(tmp_path / "fit")
    assert rs.load(tmp_path / "fit", {"cap": cap}).nobs == 500
    with pytest.raises(rs.RidgeError, match="no longer gives"):
        rs.load(tmp_path / "fit", {"cap": lambda x: x})


def test_pandas_cut_is_stored(tmp_path):
    data = sample(60, 2)
    fit = rs.ridge("y ~ pd.cut(x0, [-99, 0, 1, 99])", data, 1)
    fit.save(tmp_path / "fit")
    close(rs.load(tmp_path / "fit", {"pd": pd}).predict(data), fit.predict(data))


def test_a_pickle_keeps_the_order_of_rows_that_differ_by_response():
    data = sample(30, 2).assign(z=lambda rows: rows.y**2).sample(frac=1, random_state=0)
    data.iloc[:4, data.columns.get_loc("y")] = np.nan
    data.iloc[9:14, data.columns.get_loc("z")] = np.nan
    fits = rs.ridge("cbind(y, z) ~ x0 + x1", data, missing="each")
    for each in fits, pickle.loads(pickle.dumps(fits)).with_lam(1):
        assert each.predict().index.equals(data.index)


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("model", ["ridge", "logistic", "cox"])
def test_copies_of_a_lone_row_do_not_hide_it(model, copies, tmp_path):
    data = marked("a")
    with quiet():
        MODELS[model]("g + age", pd.concat([data] + [data[:1]] * copies)).save(tmp_path / "fit")
    with pytest.raises(rs.RidgeError, match="covariance=True"):
        rs.load(tmp_path / "fit").cov_params()
