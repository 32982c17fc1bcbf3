from dataclasses import replace

import numpy as np
import pytest

from dkmeans.reports.prediction import render
from tests.scoring.test_drift import draw, drift_of, fitted

MARKUP = "<script>alert(1)</script>"


def page_of(model, day):
    drift = drift_of(model, day)
    return render(model, drift, {"input": MARKUP, "warnings": drift.warnings}, f"dkmeans predict {MARKUP}")


@pytest.mark.parametrize("has_baseline", [True, False])
def test_the_page_says_whether_the_rows_fit_and_keeps_names_as_text(has_baseline):
    history, day = (draw(rows, rows).rename(columns={"age": MARKUP}) for rows in (3000, 500))
    model = fitted(history, scale="standard")
    model = model if has_baseline else replace(model, baseline=None, masses=None)
    assert "no clear sign of drift" in page_of(model, day)
    day[MARKUP] *= 100
    page = page_of(model, day)
    assert "do not fit the model.</h1>" in page and "a change of units" in page and "<script" not in page
    assert f"<td>{day[MARKUP].mean():,.0f}<td>" in page and page.count("<svg") == 4 * has_baseline


def test_of_many_clusters_only_those_that_moved_most_are_listed():
    page = page_of(fitted(draw(2000, 0), 100), draw(500, 1))
    assert "The 40 clusters whose share moved most" in page and page.count('class="before"') == 40


def test_a_day_with_no_usable_row_has_a_page():
    assert "No new row got a cluster." in page_of(fitted(draw(100, 0), missing="skip"), draw(5, 1) * np.nan)
