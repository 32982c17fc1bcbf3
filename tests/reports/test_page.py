import base64
import io
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
import xarray as xr
from PIL import Image, ImageColor
from sklearn.metrics import silhouette_score

from dkmeans.reports import words
from dkmeans.reports.chart import linear_axis
from dkmeans.reports.colours import colour

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self._texts = [], []
        self.feed(source := path.read_text("utf-8"))
        self.text = " ".join(" ".join(self._texts).split())
        self.summary = json.loads(path.with_name("summary.json").read_text("utf-8"))
        assert not re.search(r"\b(nan|inf)\b", re.sub(r"base64,[^\"]*", "", source))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._texts.append(data)

    def of_class(self, name):
        return [given for _, given in self.elements if name in given.get("class", "").split()]

    def dots(self, name):
        return sum(given["d"].count("M") for given in self.of_class(name))


def blobs(rows, features):
    return np.random.default_rng(0).normal(size=(rows, features)) + 10 * (np.arange(rows) % 3)[:, None]


def test_a_sweep_leads_with_its_verdict_and_shows_its_charts(report, flowers):
    page = Page(report(flowers, "sweep", "-k", "1:6", "--truth", "last"))
    assert "The data has 3 clear clusters." in page.text.split("Choosing K")[0]
    charts = [given["aria-label"] for tag, given in page.elements if tag == "svg"]
    scores = ["Inertia", "Silhouette", "Calinski-Harabasz", "Davies-Bouldin"]
    assert charts == ["Clusters", "Known classes", "Silhouette profile", *scores]
    assert "Adjusted Rand 1.000" in page.text
    assert "-k 1:6" in page.text


def test_names_stay_text_and_nothing_is_fetched(report, flowers):
    page = Page(report(flowers, "fit", "-k", 3, "--truth", "last"))
    for name in "花弁の長さ", "ورد", "</bdi><script>alert(1)</script>", "{{ 7 * 7 }}":
        assert name in page.text
    assert not {"script", "img"} & {tag for tag, _ in page.elements}
    links = [value for _, given in page.elements for name, value in given.items() if name in ("href", "src")]
    assert links == ["data:,"]


def test_a_fit_reports_the_true_figures(report):
    rows = blobs(600, 4)
    page, groups = Page(report(rows, "fit", "-k", 3)), [rows[first::3] for first in range(3)]
    explained = 1 - sum(group.var(axis=0).sum() for group in groups) / (3 * rows.var(axis=0).sum())
    assert f"3 clusters explain {explained:.1%} of the variance in 600 rows." in page.text
    assert f"Silhouette {silhouette_score(rows, np.arange(600) % 3):.3f}" in page.text
    assert " ".join(f"{value:.2f}" for value in groups[2].mean(axis=0)) in page.text
    assert page.dots("rows") - page.dots("faint") == 600


@pytest.mark.parametrize(("rows", "features", "k"), [(12_000, 2, 1200), (300, 1500, 3)])
def test_many_clusters_or_features_make_no_huge_page(report, rows, features, k):
    path = report(blobs(rows, features), "fit", "-k", k, "--init", "k-means++", "--max-iter", 3)
    assert path.stat().st_size < 2e6
    assert ("loosest of 1,200 clusters" if k > 3 else "The 12 of 1,500 features") in Page(path).text


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (blobs(90, 1), ["-k", 3]),
        (blobs(90, 2), ["-k", 1]),
        (blobs(1, 3), ["-k", 1]),
        (np.ones((90, 4)), ["-k", 2]),
        (blobs(90, 2) + 1.7e12, ["-k", 3]),
        (blobs(90, 3) * 1e-90, ["-k", 3, "--tol", 0]),
        (blobs(30_000, 3), ["-k", 3, "--metric", "cosine"]),
    ],
)
def test_awkward_data_is_drawn(report, rows, options):
    page = Page(report(rows, "fit", *options))
    assert page.dots("rows") - page.dots("faint") >= min(len(rows), 5000)
    assert len(page.of_class("centre")) == len(page.of_class("sentence")) == page.summary["k"]


@pytest.mark.parametrize("has_moved", [False, True])
def test_the_course_of_a_fit_is_drawn_only_if_the_centres_moved(report, tmp_path, has_moved):
    rows = blobs(600, 2)
    np.save(tmp_path / "start.npy", rows[:9:3])  # All in one group.
    page = Page(report(rows, "fit", "-k", 3, *(["--init", tmp_path / "start.npy"] * has_moved)))
    charts = {given["aria-label"] for tag, given in page.elements if tag == "svg"}
    assert ("Path of the centres" in charts) == ("Convergence" in charts) == has_moved
    assert page.dots("end") == 3 * has_moved


@pytest.mark.parametrize("features", [30, 1500])
def test_every_column_of_the_heat_map_is_named(report, features):
    page = Page(report(blobs(300, features), "fit", "-k", 3))
    (image,) = (given for tag, given in page.elements if tag == "img")
    picture = Image.open(io.BytesIO(base64.b64decode(image["src"].split(",")[1])))
    assert picture.size == (len(page.of_class("feature")), 3) == (min(features, 64), 3)


def test_a_far_group_is_shown_without_crushing_the_rest(report):
    rows = blobs(200_000, 2)
    rows[-3:] += 1e6
    page = Page(report(rows, "fit", "-k", 4))
    drawn = [given for given in page.of_class("rows") if "faint" not in given["class"]]
    assert len({given["color"] for given in drawn}) == 4
    assert len({place for given in drawn for place in given["d"].split("M")}) > 3000
    assert "drawn on its edge" in page.text


def test_drift_since_a_previous_result_is_shown(report):
    rows = blobs(300, 2)
    previous = report(rows, "fit", "-k", 3, output="before").parent
    page = Page(report(rows[np.arange(300) % 3 > 0] + np.array([0.5, 0]), "fit", "-k", 2, "--previous", previous))
    (gone,) = {0, 1, 2} - set(page.summary["cluster_ids"])
    assert f"Gone since then: cluster {gone} (100 rows)." in page.text
    assert page.text.count("0.500 100") == 2


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_many_clusters_are_summarised_with_true_figures(report, tmp_path, metric):
    rows, weights = np.random.default_rng(0).normal(size=(9000, 14)), 1 + np.arange(9000.0) % 4
    np.save(tmp_path / "weights.npy", weights)
    np.save(tmp_path / "truth.npy", np.arange(9000) % 3)
    options = "--metric", metric, "--weights", tmp_path / "weights.npy", "--truth", tmp_path / "truth.npy", "--tol", 0
    before = report(rows, "fit", "-k", 1100, *options, "--no-report", output="before").parent
    path = report(rows, "fit", "-k", 1000, *options, "--previous", before)
    page, found = Page(path), xr.open_zarr(path.with_name("labels.zarr"))

    points = rows / np.linalg.norm(rows, axis=1, keepdims=True) if metric == "cosine" else rows
    numbers, labels, sizes = np.unique(found.labels.values, return_inverse=True, return_counts=True)
    masses = np.bincount(labels, weights)
    means = np.column_stack([np.bincount(labels, weights * column) / masses for column in points.T])
    within, total = (weights @ (points - about) ** 2 for about in (means[labels], np.average(points, 0, weights)))
    assert f"1,000 clusters explain {1 - within.sum() / total.sum():.1%} of the variance" in page.text
    radii = np.sqrt(np.bincount(labels, weights * found.distances.values**2) / masses)
    assert f"loosest {words.number(radii.max(), 3)}" in page.text
    assert f"{numbers[sizes.argmax()]} {sizes.max()} " in page.text
    assert "1,000 kept, 0 new and 100 gone" in page.text
    assert not page.of_class("centre") and len(page.of_class("bar")) <= 18
    assert path.stat().st_size < 3e5


def test_a_cube_gets_its_map(report, tmp_path):
    values = np.where(np.arange(30) < 10, 0.0, 50.0) + np.random.default_rng(0).random((20, 30))
    values[0, 0] = np.nan
    xr.Dataset({"height": (("y", "x"), values)}).to_zarr(tmp_path / "cube.zarr", consolidated=False)
    path = report(tmp_path / "cube.zarr", "fit", "-k", 2, "--variables", "height")
    (image,) = Page(path).of_class("map")
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(image["src"].split(",")[1]))).convert("RGBA"))
    labels = xr.open_zarr(path.with_name("labels.zarr"), consolidated=False)["labels"].values
    expected = [[ImageColor.getcolor(colour(n), "RGBA") if n >= 0 else (0, 0, 0, 0) for n in line] for line in labels]
    np.testing.assert_array_equal(pixels, expected)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-3e-9, 2e-9), (1.7e12, 1.7e12 + 20), (5, 5), (0, 0), (-1e80, 1e75)])
def test_ticks_are_few_short_and_distinct(low, high):
    axis = linear_axis("x", low, high)
    values, texts = zip(*axis.ticks, strict=True)
    assert 2 <= len(set(texts)) == len(texts) <= 8
    assert max(map(len, texts)) <= 8
    assert axis.low <= min(values) < max(values) <= axis.high


def test_a_share_is_never_rounded_to_all_or_nothing():
    assert [*map(words.percent, (0, 1e-5, 0.25, 0.99999, 1))] == ["0.0%", "<0.01%", "25.0%", ">99.9%", "100%"]
