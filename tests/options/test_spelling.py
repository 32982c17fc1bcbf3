import pytest

from dkmeans.options.spelling import for_python


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("--missing skip leaves them out", 'missing="skip" leaves them out'),
        ("--feature-dims does not apply.", "feature_dims= does not apply."),
        ("such as --feature-dims time, or", 'such as feature_dims="time", or'),
        ("with --variables a,b,c.", 'with variables="a,b,c".'),
        ("with --header 2 or --header none. If", 'with header=2 or header="none". If'),
        ("give --decimal ',' or --decimal '.'.", "give decimal=',' or decimal='.'."),
        ("see --delimiter and --decimal.", "see delimiter= and decimal=."),
        ("say with --columns whether it is.", "say with columns= whether it is."),
        ("give --id instead.", "give id= instead."),
        ("needs --memory 900MB to be read", 'needs memory="900MB" to be read'),
        ("give --nodata -9999.5.", "give nodata=-9999.5."),
        ("the model's and the rows' --columns, 'a'", "the model's and the rows' columns=, 'a'"),
        ("The column 'see --id x' is odd; see --id.", "The column 'see --id x' is odd; see id=."),
        ("""choose --sheet "Bo's --id".""", """choose sheet="Bo's --id"."""),
        ("a--id.csv, --id.csv and --unknown x.", "a--id.csv, --id.csv and --unknown x."),
    ],
)
def test_options_are_respelled_and_users_text_is_not(message, expected):
    assert for_python(message, is_from_open=True) == expected


def test_keywords_that_only_open_takes_are_said_to_be_its():
    assert for_python("See --id or --missing.") == "See id= or missing=. (dkmeans.open takes id=.)"
