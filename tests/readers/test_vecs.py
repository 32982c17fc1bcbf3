import numpy as np
import pytest

import dkmeans
from dkmeans.errors import DataError
from tests.readers.helpers import whole

ROWS = np.random.default_rng(0).integers(0, 255, (40, 5))


def as_vecs(rows, dtype):
    return b"".join(np.int32(len(row)).tobytes() + np.array(row, dtype).tobytes() for row in rows)


@pytest.mark.parametrize(("kind", "dtype"), [("fvecs", "f4"), ("bvecs", "u1"), ("ivecs", "i4")])
def test_one_file_and_a_folder(tmp_path, kind, dtype):
    (tmp_path / f"0.{kind}").write_bytes(as_vecs(ROWS[:15], dtype))
    (tmp_path / f"1.{kind}").write_bytes(as_vecs(ROWS[15:], dtype))
    np.testing.assert_array_equal(whole(dkmeans.open(tmp_path / f"0.{kind}").data), ROWS[:15])
    np.testing.assert_array_equal(whole(dkmeans.open(tmp_path).data), ROWS)


@pytest.mark.parametrize(("rows", "words"), [([[1, 2], [3]], "not whole rows"), ([[1, 2], [3], [4, 5, 6]], "Row 1 of")])
def test_rows_of_other_lengths_are_refused(tmp_path, rows, words):
    (tmp_path / "a.fvecs").write_bytes(as_vecs(rows, "f4"))
    with pytest.raises(DataError, match=words):
        dkmeans.KMeans(1).fit(tmp_path / "a.fvecs")
