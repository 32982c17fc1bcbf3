"""A table means the same in whatever form it comes."""

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import dkmeans
from tests.readers.helpers import whole

FIRST_ROWS = 1100
"""Beyond what any reader looks at to begin with."""


def random_table(random):
    """A table, its features and its ids. Some columns show what they are only after `late` rows."""
    rows = int(random.choice([40, 300, FIRST_ROWS + 400, 2 * FIRST_ROWS + 500]))
    position, late = np.arange(rows), rows - int(random.integers(5, rows // 4))
    is_late, groups = position >= late, random.integers(3, size=rows)

    def measured():
        return np.round(random.normal(size=rows) + 40 * random.permutation(3)[groups], 3)

    features = {
        "height": measured(),
        "whole at first": np.where(is_late, measured(), np.round(measured())),
        "counts at first": position % late,
        "empty at first": np.where(is_late, measured(), np.nan),
        "with gaps": np.where(random.random(rows) < 0.1, np.nan, measured()),
        "visits": random.integers(-5, 90, size=rows),
    }
    ids = {
        "order_id": random.integers(10**6, 10**6 + rows // 2, size=rows),
        "n": position + 1,
        "Name": [f"Zoë {number}, the {number % 7}th" for number in random.permutation(rows)],
    }
    last_remark = FIRST_ROWS if rows > 2 * FIRST_ROWS else rows // 4  # No id, however distinct it begins.
    others = {
        "colour": random.choice(["red", "green", "light blue"], size=rows),
        "paid": random.random(rows) < 0.5,
        "remark": [f"remark {min(number, last_remark)}" for number in position],
        "words at last": np.where(is_late, "yes please", None),
    }
    columns = {name: values for name, values in (features | ids | others).items() if random.random() < 0.5}
    columns["spend"] = features["spend"] = measured()
    order = [str(name) for name in random.permutation(list(columns))]
    return pd.DataFrame(columns)[order], [n for n in order if n in features], [n for n in order if n in ids]


def save_workbook(frame, path):
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [list(frame), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]:
        sheet.append(row)
    book.save(path)


def forms_of(frame, folder, random):
    frame.to_csv(folder / "t.csv", index=False)
    frame.to_csv(folder / "european.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    frame.to_parquet(folder / "t.parquet", row_group_size=int(random.integers(20, 2000)))
    save_workbook(frame, folder / "t.xlsx")
    edges = [0, *sorted(random.integers(1, len(frame), size=3)), len(frame)]
    for kind in ("csv", "parquet"):
        (folder / kind).mkdir()
        for part in range(4):
            rows = frame[edges[part] : edges[part + 1]]
            getattr(rows, f"to_{kind}")(folder / kind / f"part-{8 + part}.{kind}", index=False)
    return sorted(folder.iterdir())


@pytest.mark.parametrize("seed", range(16))
def test_every_form_of_a_table_gives_the_same_roles_rows_and_labels(tmp_path, seed):
    random = np.random.default_rng(seed)
    frame, features, ids = random_table(random)
    sources = {path.name: dkmeans.open(path) for path in forms_of(frame, tmp_path, random)}
    # Nothing is guessed about a frame, so it is told what the files' readers must find.
    sources["pandas"] = dkmeans.open(frame, columns=features, id=ids)
    sources["polars"] = dkmeans.open(pl.from_pandas(frame).lazy(), columns=features, id=ids)
    model = dkmeans.KMeans(3, missing="mean", random_state=0)
    labels = model.fit(frame[features].to_numpy(float)).labels_
    for form, source in sources.items():
        assert (list(source.feature_names), list(source.records.ids)) == (features, ids), form
        np.testing.assert_array_equal(whole(source.data), frame[features].to_numpy(float), form)
        np.testing.assert_array_equal(model.fit(source).labels_, labels, form)
        for name in ids:
            found = [str(value) for table in source.records.batches() for value in table[name].to_pylist()]
            assert found == frame[name].astype(str).tolist(), form
