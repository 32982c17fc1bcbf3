import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dkmeans
from dkmeans.engine.context import Context
from dkmeans.fit.labelling import Labeller
from dkmeans.fit.measure import measure
from dkmeans.fit.planning.needs import needs_of
from dkmeans.fit.runner import Runner
from dkmeans.scoring.drift import DriftCollector, compare

NAMES = ["age", "spend", "visits", "score"]
CENTRES = np.array([[30, 5, 10, -3], [45, 6, 25, 0], [60, 4, 15, 4], [35, 7, 30, 2]])


def draw(rows, seed):
    """Four groups, in columns of unlike units, one of them with a heavy tail."""
    random = np.random.default_rng(seed)
    values = CENTRES[random.integers(4, size=rows)] + random.normal(size=(rows, 4)) * [3, 0.7, 2, 1]
    values[:, 1] = np.exp(values[:, 1])
    return pd.DataFrame(values, columns=NAMES)


def drift_of(model, X, weights=None):
    source = dkmeans.open(X, weights=weights)
    with Runner(source, Context(), needs_of(source, [len(model.centers)])) as runner:
        [measured] = measure(runner, [Labeller.for_new_rows(model, source)], [DriftCollector.plan(source)])
    drift = compare(model, measured)
    json.dumps(drift.summary(), allow_nan=False)
    return drift


def fitted(X, k=4, weights=None, **options):
    return dkmeans.KMeans(k, random_state=0, **options).fit(X, sample_weight=weights)._model


@pytest.fixture(scope="module", params=["today's", "first release"])
def model(request):
    model = fitted(draw(20_000, 1000), scale="standard")
    return model if request.param == "today's" else replace(model, masses=None, baseline=None)


@pytest.mark.parametrize("rows", [20, 2000])
def test_fresh_rows_of_the_same_kind_get_no_warning(model, rows):
    drifts = [drift_of(model, draw(rows, seed)) for seed in range(100)]
    assert not any(drift.warnings for drift in drifts)
    assert np.mean([drift.fit_ratio for drift in drifts]) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("column", NAMES)
@pytest.mark.parametrize("factor", [100, 0.01])
def test_a_unit_slip_is_named(model, column, factor):
    day = draw(300, 0)
    day[column] *= factor
    drift = drift_of(model, day)
    assert f"{column!r} is about {'1/' * (factor < 1)}" in drift.warnings[0] and "units" in drift.warnings[0]
    assert drift.moved[0][1:3] == (column, pytest.approx(day[column].mean()))


@pytest.mark.parametrize("k", [4, 200])
@pytest.mark.parametrize("factor", [2.2, 1 / 1.6])
def test_a_small_slip_is_named_though_it_moves_the_shares(k, factor):
    day = draw(600, 0)
    day["age"] *= factor
    assert "'age' is about" in drift_of(fitted(draw(8000, 1), k, scale="standard"), day).warnings[0]


def test_swapped_columns_are_named(model):
    day = draw(300, 0)
    day[["age", "visits"]] = day[["visits", "age"]].to_numpy()
    [warning] = drift_of(model, day).warnings
    assert "'age'" in warning and "'visits'" in warning and "changed places" in warning


def test_a_new_far_group_is_named(model):
    day = draw(1000, 0)
    day.loc[:49, "visits"] += 150
    [warning] = drift_of(model, day).warnings
    assert "5% of them" in warning and "new group" in warning and "'visits'" in warning


def test_other_shares_of_the_same_groups_are_reported_with_no_warning(model):
    day = draw(2000, 0).query("age < 52")
    drift, labels = drift_of(model, day), dkmeans.KMeans._from_model(model).predict(day)
    expected = np.bincount(labels, minlength=4) / len(day) - model.sizes / 20_000
    assert drift.summary()["share_changes"] == pytest.approx(expected, abs=1e-8) and not drift.warnings


def test_a_day_of_only_the_widest_group_gets_no_warning():
    random, groups = np.random.default_rng(0), np.arange(8000) % 4
    X = 50 * np.eye(4, 8)[groups] + random.normal(size=(8000, 8)) * np.where(groups, 1, 2)[:, None]
    drift = drift_of(fitted(X[:4000]), X[4000::4])
    assert drift.fit_ratio > 2 and not drift.warnings


@pytest.mark.parametrize(("factor", "words"), [(0, "is 0 throughout"), (-1, "has left its range")])
def test_a_zeroed_or_negated_column_is_named(factor, words):
    day = draw(300, 0)
    day["spend"] *= factor
    [warning] = drift_of(fitted(draw(5000, 1), scale="minmax"), day).warnings
    assert f"'spend' {words}" in warning


@pytest.mark.parametrize("has_baseline", [True, False])
def test_lost_values_are_named_though_their_means_fit_well(has_baseline):
    def with_gaps(rows, seed):
        return draw(rows, seed).mask(np.random.default_rng(seed).random((rows, 4)) < 0.45)

    model = fitted(with_gaps(2100, 1000), scale="standard", missing="mean")
    model = model if has_baseline else replace(model, baseline=None)
    assert not any(drift_of(model, with_gaps(rows, seed)).warnings for seed in range(10) for rows in (5, 300))
    drift = drift_of(model, with_gaps(300, 0).assign(score=np.nan))
    assert drift.fit_ratio < 1 and "'score' has no value in 100% of them" in drift.warnings[0]


@pytest.mark.parametrize("options", [{}, {"scale": "minmax"}, {"metric": "cosine"}, {"missing": "mean"}])
def test_the_fitted_rows_have_a_ratio_of_one_whatever_the_unit_of_their_weights(options):
    X, weights = draw(3000, 0), np.random.default_rng(0).exponential(size=3000)
    X.iloc[::7, 2] *= np.nan if "missing" in options else 1
    drift = drift_of(fitted(X, weights=weights, **options), X, 1000 * weights)
    assert drift.fit_ratio == pytest.approx(1) and not drift.warnings


def test_a_model_of_no_error_has_a_finite_ratio():
    X = np.repeat(CENTRES / 10, 500, axis=0)
    model = fitted(X)
    assert model.inertia == 0
    same = drift_of(model, X.astype(np.float32))
    assert same.fit_ratio == 1 and not same.warnings
    assert drift_of(model, X + 0.25).warnings and drift_of(fitted(0 * X, 1), X).warnings


def test_few_rows_for_each_centre_are_allowed_for():
    random = np.random.default_rng(0)
    model = fitted(random.normal(size=(1500, 2)), 600)
    drift = drift_of(model, day := random.normal(size=(3000, 2)))
    assert drift.fit_ratio > 3 and not drift.warnings
    assert drift_of(model, day * [1, 100]).warnings


def test_there_is_no_ratio_without_rows_on_both_sides():
    model = fitted(X := draw(100, 0), missing="skip")
    empty = drift_of(model, X * np.nan)
    assert empty.fit_ratio is None and "None of these rows got a cluster" in empty.warnings[0]
    assert drift_of(replace(model, sizes=0 * model.sizes), X).fit_ratio is None


def test_very_wide_rows_are_judged_by_their_distances_and_means():
    X = np.random.default_rng(0).normal(size=(400, 1100))
    model = fitted(X[:300], 2)
    assert not drift_of(model, X[300:]).warnings
    X[:, 7] += 100
    assert "'Feature 8' moved most" in drift_of(model, X[300:]).warnings[0]


def test_the_baseline_is_saved_and_does_not_depend_on_the_blocks(tmp_path):
    import dask.array as da

    X = draw(30_000, 0).to_numpy()
    dkmeans.KMeans(4, random_state=0).fit(da.from_array(X, chunks=(7001, -1))).save(tmp_path / "model")
    np.testing.assert_equal(vars(dkmeans.load(tmp_path / "model")._model.baseline), vars(fitted(X).baseline))
