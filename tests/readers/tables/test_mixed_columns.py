"""Categories, dates and logarithms, against the same features prepared by hand with pandas."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr

import dkmeans
from dkmeans.errors import ClusteringWarning, DataError, OptionError
from dkmeans.readers.rows import read_rows
from dkmeans.results.importing import import_store

pytestmark = pytest.mark.filterwarnings("error::dkmeans.errors.ClusteringWarning")
OPTIONS = {"columns": "age,city,income,joined", "categories": "zone", "log": "income"}


def customers(rows=600, cities=4, seed=0):
    random = np.random.default_rng(seed)
    names = np.array(["Zürich", "Oslo", "Lima", None, *(f"town {n}" for n in range(cities - 4))], object)
    return pd.DataFrame(
        {
            "id": np.arange(rows) + 1,
            "age": random.integers(18, 80, rows),
            "city": pd.array(random.permutation(names[np.arange(rows) % cities]), "str"),
            "income": (random.lognormal(8, 1, rows) - 900).round(2),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 1500, rows), "D"),
            "zone": random.choice([0, 2, 10], rows),
        }
    )


def by_hand(frame, like=None):
    """Standardised numbers beside dummies, with the scales and the values of `like`."""

    def features(frame):
        days = (frame["joined"] - pd.Timestamp(0)) / pd.Timedelta(days=1)
        numbers = {"age": frame["age"], "log(income)": np.sign(frame["income"]) * np.log1p(frame["income"].abs())}
        dummies = pd.get_dummies(frame[["city", "zone"]].astype("str").fillna("(empty)"), prefix_sep="=", dtype=float)
        return pd.DataFrame(numbers | {"joined": days}), dummies

    (numbers, dummies), (known, values) = features(frame), features(frame if like is None else like)
    return (numbers / known.std(ddof=0)).join(dummies.reindex(columns=values.columns, fill_value=0.0))


def saved(frame, kind, folder):
    path = folder / f"rows.{kind}"
    if kind == "csv":
        frame.to_csv(path, index=False)
    elif kind == "xlsx":
        frame.to_excel(path, index=False)
    elif kind == "parquet":
        frame.to_parquet(path, row_group_size=170)
    elif kind == "dask":
        return dd.from_pandas(frame, npartitions=3)
    elif kind in ("arrow", "stream"):
        table = pa.Table.from_pandas(frame)
        return table if kind == "arrow" else table.to_reader(170)
    return frame if kind == "pandas" else path


def values_of(source):
    rows = read_rows(source.data, 0, source.rows)
    return pd.DataFrame(rows.to_dense() if source.sparsity else rows, columns=source.feature_names)


@pytest.mark.parametrize("cities", [4, 150])
@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet", "pandas", "dask", "arrow", "stream", "store"])
def test_labels_equal_those_of_features_prepared_by_hand(tmp_path, kind, cities):
    frame = customers(cities=cities)
    if kind == "store":
        source = import_store(saved(frame, "csv", tmp_path), tmp_path / "store.zarr", **OPTIONS)
    else:
        source = dkmeans.open(saved(frame, kind, tmp_path), **OPTIONS)
    assert bool(source.sparsity) == (cities > 4) and source.stored <= 10 * len(frame)
    prepared = by_hand(frame)[list(source.feature_names)]
    model = dkmeans.KMeans(5, init=values_of(source)[:5].to_numpy(), scale="standard", tol=0).fit(source)
    expected = dkmeans.KMeans(5, init=prepared[:5].to_numpy(), tol=0).fit(prepared.to_numpy())
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    assert model.inertia_ == pytest.approx(expected.inertia_)

    model.save(tmp_path / "model")
    later = customers(50, seed=1).replace({"city": {"Oslo": "Bergen"}}).iloc[:, ::-1]
    points = by_hand(later, frame)[prepared.columns].to_numpy()
    given = saved(later, "parquet" if kind == "store" else kind, tmp_path)
    with pytest.warns(ClusteringWarning, match="never saw 'Bergen' in 'city'"):
        np.testing.assert_array_equal(dkmeans.load(tmp_path / "model").predict(given), expected.predict(points))


def test_every_method_applies_the_models_features(tmp_path):
    frame, later = customers(), customers(80, seed=1).query("city != 'Lima'")
    model = dkmeans.KMeans(4, scale="standard", random_state=0).fit(dkmeans.open(frame, **OPTIONS))
    names = list(model.feature_names_in_)
    assert names == [
        *("age", "city=Lima", "city=Oslo", "city=Zürich", "city=(empty)"),
        *("log(income)", "joined", "zone=0", "zone=2", "zone=10"),
    ]
    points, centres = by_hand(later, frame)[names].to_numpy(), model.cluster_centers_ * model._model.space.factors
    distances = np.linalg.norm(points[:, None] - centres, axis=2)
    np.testing.assert_allclose(model.transform(later), distances)
    np.testing.assert_allclose(model.transform(dkmeans.open(later, **OPTIONS)), distances)
    assert model.score(later) == pytest.approx(-(distances.min(axis=1) ** 2).sum())
    totals = model.cluster_sizes_ @ centres + points.sum(axis=0)
    model.partial_fit(later)
    np.testing.assert_allclose(model.cluster_sizes_ @ model.cluster_centers_ * model._model.space.factors, totals)
    with pytest.raises(DataError, match="must be a dense table with the columns 'age', 'city'"):
        model.predict(np.zeros((2, 5)))
    model.save(tmp_path / "model")
    assert '"format_version": 2' in (tmp_path / "model/zarr.json").read_text()


def test_the_features_do_not_depend_on_the_order_of_the_files(tmp_path):
    frame = customers().sort_values("city")
    for at, part in enumerate((frame[:200], frame[200:])):
        part.to_csv(tmp_path / f"{at}.csv", index=False)
    one, other = (values_of(dkmeans.open([tmp_path / f"{at}.csv" for at in turn], **OPTIONS)) for turn in ("01", "10"))
    pd.testing.assert_frame_equal(one, pd.concat([other[400:], other[:400]], ignore_index=True))


@pytest.mark.parametrize("weight", [0, 3])
def test_a_category_is_two_apart_times_its_weight(weight):
    frame = pd.DataFrame({"size": [1.0, 1.0, 1.0, 5.0], "colour": ["red", "blue", "red", "red"]})
    source = dkmeans.open(frame, columns="size,colour", feature_weights={"colour": weight})
    model = dkmeans.KMeans(2 + bool(weight), scale="standard", random_state=0).fit(source)
    assert model.transform(frame)[1, model.labels_[0]] ** 2 == pytest.approx(2 * weight)


def test_a_store_can_be_given_categories_and_logarithms_later(tmp_path):
    frame = customers()
    import_store(saved(frame, "parquet", tmp_path), tmp_path / "store.zarr", columns="age,city,income,joined,zone")
    stored, direct = (values_of(dkmeans.open(each, **OPTIONS)) for each in (tmp_path / "store.zarr", frame))
    pd.testing.assert_frame_equal(stored, direct)


def test_nodata_and_empty_rows_leave_categories_alone(tmp_path):
    (path := tmp_path / "rows.csv").write_text("x,kind\n1.5,a\n,\n0,b\n2.5,\n4.5,a\n")
    values = values_of(dkmeans.open(path, categories="kind", nodata=0)).fillna(-1)
    assert list(values) == ["x", "kind=a", "kind=b", "kind=(empty)"]
    assert values.to_numpy().tolist() == [[1.5, 1, 0, 0], [-1] * 4, [-1, 0, 1, 0], [2.5, 0, 0, 1], [4.5, 1, 0, 0]]


@pytest.mark.parametrize("kind", ["csv", "parquet", "pandas"])
def test_yes_and_no_are_one_feature_unless_asked_to_be_a_category(tmp_path, kind):
    frame = pd.DataFrame({"x": [1.5, 2.5, 0.5], "paid": ["yes", "no", "yes"], "new": [True, False, False]})
    given = saved(frame, kind, tmp_path)
    assert values_of(dkmeans.open(given, columns="paid,new")).to_numpy().tolist() == [[1, 1], [0, 0], [1, 0]]
    assert dkmeans.open(given, columns="x", categories="new").feature_names == ("x", "new=false", "new=true")


def test_a_table_may_be_all_text(tmp_path):
    frame = pd.DataFrame({"cap": ["flat", "bell"] * 20, "odour": ["none", "foul", "foul", "anise"] * 10})
    source = dkmeans.open(saved(frame, "csv", tmp_path), categories="cap,odour")
    assert (source.rows, source.features) == (40, 5)


@pytest.mark.parametrize("kind", ["csv", "parquet", "pandas"])
@pytest.mark.parametrize(
    "format", ["%Y-%m-%d %H:%M:%S", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y %H:%M", "%d %b %Y", "%B %d, %Y"]
)
def test_written_dates_count_in_days(tmp_path, kind, format):
    days = np.array([19_724] * 30 + [19_725, 19_750, 19_850])  # Only the last two show which is the month.
    frame = pd.DataFrame({"x": np.arange(33) % 2 + 0.5, "when": pd.to_datetime(days, unit="D").strftime(format)})
    assert values_of(dkmeans.open(saved(frame, kind, tmp_path), columns="when"))["when"].tolist() == days.tolist()


@pytest.mark.parametrize(
    ("cells", "options", "error", "message"),
    [
        (["1/2/2024", "3/4/2024"], {}, DataError, "whether the day or the month comes first"),
        (["2024-01-02"] * 3 + ["2024-02-30"], {}, DataError, "row 5.*'2024-02-30', which is not a date"),
        (["soon"] * 30 + ["2024-01-02", "2024-01-03"], {}, DataError, "dates among other text"),
        (["a", "b"], {"log": "when"}, OptionError, "needs numbers"),
        (["a", "b"], {"log": "1"}, OptionError, "by name"),
    ],
)
def test_doubtful_columns_are_refused(tmp_path, cells, options, error, message):
    path = saved(pd.DataFrame({"x": np.arange(len(cells)) % 2 + 0.5, "when": cells}), "csv", tmp_path)
    with pytest.raises(error, match=f"(?i){message}"):
        dkmeans.open(path, columns="x,when", **options)


def test_text_is_no_feature_by_default_and_the_note_says_how_to_take_it_in(tmp_path):
    source = dkmeans.open(saved(customers(), "csv", tmp_path))
    assert source.feature_names == ("age", "income", "zone")
    assert any(note.startswith("Left out: 'city', 'joined'") and "--categories" in note for note in source.notes)


def test_a_column_that_decides_alone_is_named():
    frame = customers()[["age", "income", "zone"]]
    with pytest.warns(ClusteringWarning, match="""'income' has 99% of the variance.* scale="standard"\\."""):
        dkmeans.KMeans(2).fit(frame)
    dkmeans.KMeans(2, scale="standard").fit(frame)
    for alike in frame.to_numpy(), frame.set_axis(["pc1", "pc2", "pc3"], axis=1), frame[["age", "zone"]]:
        dkmeans.KMeans(2).fit(alike)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize(
    "options",
    [{}, {"categories": "city"}, {"columns": "age,joined"}, {"log": "income"}, {"feature_weights": "age=2"}],
)
def test_a_store_that_is_not_clustered_as_stored_has_no_dimension_of_features(tmp_path, kind, options):
    path = saved(customers(60), kind, tmp_path)
    store, direct = import_store(path, tmp_path / "store.zarr", **options), dkmeans.open(path, **options)
    dims = zarr.open_array(tmp_path / "store.zarr/data").metadata.dimension_names
    assert dims == ("row", "raw_feature" if options else "feature")
    assert values_of(store).equals(values_of(direct))
    assert np.array_equal(store.feature_weights, direct.feature_weights)


@pytest.mark.parametrize(
    "fitted, later, expected",
    [
        (["01", "02", "1.50"], [2.0, 1.5, 1.0], ["02", "1.50", "01"]),
        ([1, 2, 10], ["02", "10.00", "01"], ["2", "10", "1"]),
        (["1.1", "1.10", "2"], ["1.10", "1.100", "1.1"], ["1.10", None, "1.1"]),
        (["1", "2", "3"], ["01", "1", "3,0"], [None, "1", "3"]),
        (["12345678901234", "7", ""], [12345678901234.0, np.nan], ["12345678901234", "(empty)"]),
        (["2024-03-31", "2024-04-01"], pd.to_datetime(["2024-04-01"]), ["2024-04-01"]),
    ],
)
def test_a_value_is_known_in_another_type(fitted, later, expected):
    model = dkmeans.KMeans(2, random_state=0).fit(dkmeans.open(pd.DataFrame({"c": fitted}), categories="c"))
    found = values_of(dkmeans.open(pd.DataFrame({"c": later}), like=model))
    assert [row.idxmax().removeprefix("c=") if row.any() else None for _, row in found.iterrows()] == expected


@pytest.mark.parametrize("case", [str.upper, str.lower])
@pytest.mark.parametrize("format", ["%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %I:%M%p", "%Y-%m-%d %I:%M %p", "%F %T UTC"])
def test_times_on_a_twelve_hour_clock_or_in_utc(format, case):
    times = pd.to_datetime(["2024-03-31 00:30", "2024-04-01 23:05", "2024-04-02 13:00"])
    texts = [text if "UTC" in text else case(text) for text in times.strftime(format)]
    days = values_of(dkmeans.open(pd.DataFrame({"at": texts}), columns="at"))["at"]
    assert days.tolist() == pytest.approx(list((times - pd.Timestamp(0)) / pd.Timedelta(days=1)), abs=1e-6)


@pytest.mark.parametrize("texts", [["2024-03-31", "2024-04-01", "today"], ["31.03.24", "01.04.24"], ["03-31-24"]])
def test_doubtful_dates_are_neither_guessed_nor_categories(texts):
    with pytest.raises(DataError, match="is not a date"):
        dkmeans.open(pd.DataFrame({"at": texts}), columns="at")


def test_a_fit_adds_to_the_logarithms_of_a_store(tmp_path):
    import_store(customers(60), store := tmp_path / "store.zarr", columns="age,income", log="income")
    assert dkmeans.open(store, log="age").feature_names == ("log(age)", "log(income)")
