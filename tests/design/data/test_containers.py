"""One table gives one fit and one prediction, whatever holds it."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ridgestats as rs
from tests.oracle import close, sample, with_extras

pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
dd = pytest.importorskip("dask.dataframe")
RidgeRegressor = pytest.importorskip("ridgestats.sklearn").RidgeRegressor

ROWS, LEVELS = 24, ["lo", "mid", "hi"]


def dummies(k):
    return np.eye(3)[k % 3, 1:]


def declared(levels, index=pa.int8(), values=None):  # noqa: B008
    def build(k):
        return pa.DictionaryArray.from_arrays(pa.array(k % 3, index), pa.array(levels, values))

    return build


def times(unit, zone):
    def build(k):
        clock = pd.Timestamp("2021-03-13") + pd.to_timedelta(k + 3, "h")
        return pa.array(clock.tz_localize(zone).as_unit(unit))

    return build


def cast(kind):
    return lambda k: pa.array(k).cast(kind)


# From whole numbers k below 20: an Arrow column, the term that uses it, and that term's columns.
TYPES = {
    **{
        kind: (cast(kind), "v + I(v^7)", lambda k: np.column_stack([k, k**7.0]))
        for kind in ["int8", "uint8", "int32", "int64", "uint64", "float32", "float64"]
    },
    "integer levels": (lambda k: pa.array(k % 3, pa.int16()), "C(v)", dummies),
    "decimal": (lambda k: pa.array([Decimal(int(v)) / 4 for v in k]), "v", lambda k: k / 4),
    "bool": (lambda k: pa.array(k % 2 == 0), "v", lambda k: k % 2 == 0),
    **{
        kind: (
            lambda k, kind=kind: pa.array(np.array(list("abc"))[k % 3].tolist(), kind),
            "v",
            dummies,
        )
        for kind in [pa.string(), pa.large_string(), pa.string_view()]
    },
    "dictionary": (declared(LEVELS), "v", dummies),
    "unsigned dictionary": (declared(LEVELS, pa.uint32(), pa.large_string()), "v", dummies),
    "dictionary of integers": (declared([30, 10, 20]), "v", dummies),
    "dictionary of digits": (declared(["02", "01", "03"]), "v", dummies),
    **{
        f"{unit} {zone}": (times(unit, zone), "I(v.dt.hour)", lambda k: k + 3)
        for unit in ["s", "ms", "us", "ns"]
        for zone in [None, "Asia/Tokyo", "America/New_York"]
    },
    "date": (
        lambda k: pa.array([datetime.date(2020, 1, int(v) + 1) for v in k]),
        "I(v.dt.day)",
        lambda k: k + 1,
    ),
    **{
        f"duration {unit}": (
            lambda k, unit=unit: pa.array(pd.to_timedelta(k, "D").as_unit(unit)),
            "I(v.dt.days)",
            lambda k: k,
        )
        for unit in ["s", "ns"]
    },
}


def as_polars(table):
    kind = table["v"].type
    if not pa.types.is_dictionary(kind):
        return pl.from_arrow(table)
    levels = [str(level) for level in table["v"].chunk(0).dictionary.to_pylist()]
    values = [None if v is None else str(v) for v in table["v"].to_pylist()]
    return pl.DataFrame({"v": pl.Series(values, dtype=pl.Enum(levels)), "y": table["y"].to_numpy()})


def as_dask(table):
    """Dask turns a column of objects into text, so decimals must stay on Arrow."""
    on_arrow = pa.types.is_decimal(table["v"].type)
    held = table.to_pandas(types_mapper=pd.ArrowDtype) if on_arrow else as_pandas(table)
    return dd.from_pandas(held, npartitions=3)


def as_pandas(table):
    if pa.types.is_dictionary(table["v"].type):
        signed = pa.dictionary(pa.int32(), table["v"].type.value_type)
        table = table.set_column(0, "v", table["v"].cast(signed))
    return table.to_pandas(date_as_object=False)


FRAMES = {
    "pandas": as_pandas,
    "pandas on Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": as_polars,
    "table": lambda table: table,
    "table in pieces": lambda table: pa.Table.from_batches(table.to_batches(7)),
    "batch": lambda table: table.to_batches()[0],
    "dict of Arrow arrays": lambda table: {"v": table["v"], "y": table["y"]},
    "dict of polars Series": lambda table: as_polars(table).to_dict(),
}
SOURCES = {
    "batches": lambda table: lambda: table.to_batches(7),
    "polars chunks": lambda table: lambda: as_polars(table).iter_slices(7),
    "pandas chunks": lambda table: lambda: (as_pandas(table[at : at + 7]) for at in (0, 7, 14, 21)),
    "dask": as_dask,
}


@pytest.mark.sweep
@pytest.mark.parametrize("kind", TYPES, ids=str)
@settings(max_examples=2)
@given(st.integers(0, 10**6))
def test_every_type_in_every_container(kind, seed):
    (build, term, columns), rng = TYPES[kind], np.random.default_rng(seed)
    k, y = rng.permutation(np.arange(ROWS) % 20), rng.normal(size=ROWS)
    gaps = np.isin(np.arange(ROWS), rng.choice(ROWS, 2 * (seed % 2)))
    column = build(k)
    nothing = pa.nulls(1, column.type)
    if gaps.any() and pa.types.is_dictionary(column.type):
        column = column.take(pa.array(np.arange(ROWS), mask=gaps))
    elif gaps.any():
        column = pa.concat_arrays(
            [nothing if gap else column[at : at + 1] for at, gap in enumerate(gaps)]
        )
    table = pa.table({"v": column, "y": y})
    x = np.column_stack([np.ones(ROWS), columns(k)])[~gaps]
    penalty = np.diag(2 * x.var(axis=0))
    if columns is dummies:
        penalty = 2 * np.cov(x.T, bias=True)
    params = np.linalg.solve(x.T @ x + penalty, x.T @ y[~gaps])
    predictions = np.full(ROWS, np.nan)
    predictions[~gaps] = x @ params

    frames, reference = (
        [frame(table) for frame in FRAMES.values()],
        rs.ridge(f"y ~ {term}", table, 2),
    )
    for data in [*frames, *(source(table) for source in SOURCES.values())]:
        fit = rs.ridge(f"y ~ {term}", data, 2)
        close(fit.params, params, 1e-7, 0)
    for name, data in zip(FRAMES, frames, strict=True):
        # A polars Enum holds text alone.
        if not ("polars" in name and kind == "dictionary of integers"):
            close(reference.predict(data), predictions, 1e-7)
        if not gaps.any() and not isinstance(data, dict):
            close(RidgeRegressor(term, 2).fit(data, y).predict(data), predictions, 1e-7)


@pytest.mark.parametrize("levels", [["b", "c", "a"], ["02", "03", "01"]])
def test_a_polars_categorical_is_a_factor_with_sorted_levels(levels):
    data = pl.DataFrame({"g": levels * 2, "y": [3.0, 9, 0] * 2}).cast({"g": pl.Categorical})
    estimator = RidgeRegressor("g", 0).fit(data.select("g"), data["y"])
    for fit in (rs.ridge("y ~ g", data, 0), estimator.results_):
        close(fit.params, [0, 3, 9])
        assert list(fit.params.index[1:]) == [f"g[T.{level}]" for level in levels[:2]]


def test_dictionaries_that_differ_declare_no_order():
    pieces = [pa.array(list(text)).dictionary_encode() for text in ("cbc", "aba")]
    table = pa.table({"g": pa.chunked_array(pieces), "y": [9, 3, 9, 0, 3, 0]})
    for data in (table, table.to_batches):
        close(rs.ridge("y ~ g", data, 0).params, [0, 3, 9])


def test_wide_integers_and_encoded_runs_are_numbers():
    y = [97, 99, 101, 103]
    runs = pa.RunEndEncodedArray.from_arrays([2, 4], [-1, 1])
    for x in (pl.Series([-1, -1, 1, 1], dtype=pl.Int128), runs):
        close(rs.ridge("y ~ x", {"x": x, "y": y}, 4).params, [100, 1])
    huge = pl.DataFrame({"x": pl.Series([-(2**70)] * 2 + [2**70] * 2, dtype=pl.Int128), "y": y})
    close(rs.ridge("y ~ x", huge, 4).params, [100, 2.0**-70], floor=0)


@pytest.mark.parametrize(
    "column",
    [
        pl.Series([[1, 2]] * 2, dtype=pl.Array(pl.Int64, 2)),
        pl.Series([{"a": 1}] * 2),
        pl.Series([[1]] * 2),
    ],
)
def test_nested_columns_are_refused(column):
    data = pl.DataFrame({"x": column, "y": [1, 2]})
    for held in (data, data.to_arrow(), data.to_pandas(use_pyarrow_extension_array=True)):
        with pytest.raises(rs.RidgeError, match="'x' holds lists or other containers"):
            rs.ridge("y ~ x", held, 1)


def test_a_saved_row_number_is_refused_whatever_read_it(tmp_path):
    from pyarrow import csv

    data = sample(12, 1)
    data.to_csv(tmp_path / "data.csv")
    tables = [pl.read_csv(tmp_path / "data.csv"), csv.read_csv(tmp_path / "data.csv")]
    for table in [*tables, pa.Table.from_pandas(data.sample(frac=1, random_state=0))]:
        with pytest.raises(rs.RidgeError, match="saved row number"):
            rs.ridge("y ~ .", table, 1)
    assert len(rs.ridge("y ~ . - ``", tables[0], 1).params) == 2


@pytest.mark.parametrize("term", ["NIR", "exp(NIR / 9)"])
@pytest.mark.parametrize("held", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_frame_as_one_term_is_matched_by_its_column_names(term, held, tmp_path):
    data = sample(20, 3)
    spectra, reordered = data[["x0", "x1", "x2"]], data[["x2", "y", "x0", "x1"]]
    fit = rs.ridge(f"y ~ {term}", {"NIR": held(spectra), "y": data.y}, 1)
    fit.save(tmp_path / "fit")
    for new in (held(reordered), spectra.to_numpy()):
        close(rs.load(tmp_path / "fit").predict({"NIR": new}), fit.fittedvalues)
    with pytest.raises(rs.RidgeError, match="'NIR' lacks the column 'x1'"):
        fit.predict({"NIR": held(spectra.rename(columns={"x1": "z"}))})
    if term == "NIR":
        assert list(fit.params.index[1:]) == ["NIR[x0]", "NIR[x1]", "NIR[x2]"]
        close(fit.params, rs.ridge("y ~ .", data, 1).params)


def test_a_frame_as_one_term_must_have_the_rows_in_order():
    data = sample(20, 3)
    with pytest.raises(rs.RidgeError, match="different indexes"):
        rs.ridge("y ~ NIR", {"NIR": data[["x0", "x1"]][::-1], "y": data.y}, 1)


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(with_extras(sample(120_000, 10)), npartitions=8).to_parquet(folder)
    return folder


LOOKUP = pd.DataFrame({"c": range(7), "extra": np.sin(np.arange(7))})
STEPS = {
    "as read": lambda d: d,
    "filter": lambda d: d[d.x5 > -1],
    "assign": lambda d: d.assign(x1=d.x1 * d.x7),
    "rename": lambda d: d.rename(columns={"x1": "other", "x9": "x1"}),
    "sample": lambda d: d.sample(frac=0.8, random_state=1),
    "merge": lambda d: d.merge(LOOKUP, on="c"),
    "persisted shuffle": lambda d: d.shuffle("c").persist(),
}


@pytest.mark.sweep
@pytest.mark.parametrize("step", STEPS)
def test_dask_after_what_people_do_to_parquet(parquet, step):
    data = STEPS[step](dd.read_parquet(parquet))
    fit, expected = (
        rs.ridge("y ~ x0 + x1 + g", d, 9, cov_type="HC1") for d in (data, data.compute())
    )
    assert fit.nobs == expected.nobs
    close([*fit.params, *fit.bse], [*expected.params, *expected.bse])


def test_dask_rows_that_move_between_runs_get_advice_to_persist():
    data = dd.from_pandas(with_extras(sample(60)), npartitions=2)
    rng = np.random.default_rng(0)
    moving = data.map_partitions(lambda part: part.iloc[rng.permutation(len(part))])
    with pytest.raises(rs.RidgeError, match=r"merge or a shuffle.*persist\(\)"):
        rs.ridge("y ~ x0 + g", moving)
