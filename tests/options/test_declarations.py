import inspect
from pathlib import Path

import numpy as np
import pytest

import dkmeans
from dkmeans.errors import OptionError
from dkmeans.options.declaration import options_of, spell
from dkmeans.options.fitting import Settings
from dkmeans.options.job import OPTIONS, parse_ks
from dkmeans.options.reading import ReadOptions

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("text", "ks"), [("8", (8,)), ("2:4", (2, 3, 4)), ("2:7:2", (2, 4, 6)), ("16, 8,8,1:2", (1, 2, 8, 16))]
)
def test_ranges_include_both_ends(text, ks):
    assert parse_ks(text) == ks


@pytest.mark.parametrize("text", ["", "0", "-1", "2.5", "5:2", "2:9:0", "2:", "1:99999999999999", "Auto"])
def test_bad_ks_are_refused(text):
    with pytest.raises(OptionError):
        parse_ks(text)


def test_every_option_is_documented():
    page = (ROOT / "docs/command-line.md").read_text()
    spellings = [spell(name) for name in OPTIONS if name not in ("input", "output", "model", "report")]
    assert [spelling for spelling in spellings if f"`{spelling}" not in page] == []


def test_the_estimator_has_every_setting_with_its_default():
    defaults = Settings().describe()
    del defaults["seed"]  # The estimator has scikit-learn's `random_state` for it.
    assert defaults.items() <= dkmeans.KMeans().get_params().items()


def test_settings_are_described_in_plain_values():
    described = Settings(init=np.eye(2), max_iter=np.int8(7), tol=np.float32(0.5)).describe()
    assert described == Settings().describe() | {"init": "given", "max_iter": 7, "tol": 0.5}
    assert (type(described["max_iter"]), type(described["tol"])) == (int, float)


def test_open_shows_every_keyword_and_its_help():
    source, *keywords = inspect.signature(dkmeans.open).parameters.values()
    assert [each.name for each in (source, *keywords)] == ["source", *options_of(ReadOptions)]
    for keyword in keywords:
        assert keyword.kind is keyword.KEYWORD_ONLY and keyword.default is None
        assert f"\n{keyword.name} : " in dkmeans.open.__doc__


@pytest.mark.parametrize("name", ["colums", "is_read_once"])
def test_open_refuses_any_other_keyword(name):
    with pytest.raises(TypeError, match=f"unexpected keyword argument '{name}'"):
        dkmeans.open(np.eye(2), **{name: None})


def test_a_plain_array_does_not_slip_past_the_reading_options():
    assert dkmeans.open(np.eye(2), nodata=0).has_nodata
    with pytest.raises(OptionError, match="feature_dims= does not apply to an array"):
        dkmeans.open(np.eye(2), feature_dims="band")
