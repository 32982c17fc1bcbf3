import numpy as np
import pytest
from sklearn.datasets import make_blobs

import dkmeans
from dkmeans.errors import ClusteringWarning
from dkmeans.scoring import choice

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def around(means, sizes=80, spread=1.0):
    centres = np.repeat(np.array(means, float), sizes, axis=0)
    return centres + spread * np.random.default_rng(0).normal(size=centres.shape)


def lattice(columns, rows, step=6):
    return [(step * (x + y % 2 / 2), step * y) for x in range(columns) for y in range(rows)]


def test_three_blobs():
    found = dkmeans.sweep(make_blobs(500, 2, centers=3, random_state=20220929)[0], range(2, 10), random_state=0)
    assert (found.best_k, found.elbow_k, found.structure) == (3, 3, "clear")
    assert sorted(found.runners_up) == [2, 4]
    assert found.table.loc[3, "silhouette"] == pytest.approx(0.73472, abs=1e-5)


SETS = {
    "overlapping": (15, around(lattice(5, 3, 4.5))),
    "two distant families": (6, around([(x + far, y) for x, y in [(0, 0), (9, 0), (4, 8)] for far in (0, 70)])),
    "unequal sizes": (5, around([(0, 0), (12, 0), (40, 0), (40, 14), (55, 7)], [900, 900, 50, 50, 50])),
    "on a line": (4, around([[0], [7], [15], [22]])),
    "in many dimensions": (7, around(np.eye(7, 120) * 7)),
    "two": (2, around([(0, 0, 0), (6, 0, 0)])),
}


@pytest.mark.parametrize("name", SETS)
def test_the_true_k_is_named(name):
    k, rows = SETS[name]
    found = dkmeans.sweep(rows, range(2, 3 * k // 2 + 5), random_state=0)
    assert (found.best_k, found.elbow_k) == (k, k)
    assert found.structure != "none"


@pytest.mark.parametrize("ks", [range(1, 17), range(10, 40), range(3, 31, 3), [2, 5, 15, 45]])
def test_the_elbow_does_not_move_with_the_range(ks):
    assert dkmeans.sweep(SETS["overlapping"][1], ks, random_state=0).elbow_k == 15


@pytest.mark.parametrize(("ks", "way"), [(range(2, 16), "larger"), (range(15, 22), "smaller")])
def test_the_best_k_may_end_the_range_and_says_so(ks, way):
    with pytest.warns(ClusteringWarning, match=f"a {way} one may be better"):
        assert dkmeans.sweep(SETS["overlapping"][1], ks, random_state=0).best_k == 15


def test_one_poor_fit_makes_no_elbow():
    ks = np.arange(2, 31)
    inertias = np.where(ks <= 6, ks**-1.5, 6**-0.5 / ks)
    inertias[ks == 21] = inertias[ks == 20]
    assert choice.elbow(ks.tolist(), choice.sharpness(ks.tolist(), inertias, 1.0)) == 6


@pytest.mark.parametrize("features", [1, 2, 5, 80])
@pytest.mark.parametrize("kind", ["random", "standard_normal"])
def test_noise_has_no_structure(kind, features):
    random = np.random.default_rng(features)
    rows = getattr(random, kind)((500, features))
    turn = np.linalg.qr(random.normal(size=(features, features)))[0]
    for shaped in rows, rows * np.geomspace(8, 1, features) @ turn:
        assert dkmeans.sweep(shaped, range(2, 9), random_state=0).structure == "none"


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}])
def test_much_noise_has_no_structure(options):
    rows = np.random.default_rng(0).random((100_000, 2)) - 0.5
    rows = rows[np.hypot(*rows.T) < 0.5] if options else rows
    assert dkmeans.sweep(rows, range(2, 7), random_state=0, **options).structure == "none"


def test_touching_groups_are_weak():
    assert dkmeans.sweep(around([(0, 0), (4, 0)], 1500), range(2, 7), random_state=0).structure == "weak"


def test_the_automatic_range_widens_only_towards_clusters():
    found = dkmeans.sweep(around(lattice(7, 5, 8), 30), random_state=0)
    assert found.best_k == 35 < max(found.models)
    assert list(found.models) == list(range(2, max(found.models) + 1))
    assert max(dkmeans.sweep(np.random.default_rng(0).normal(size=(500, 10)), random_state=0).models) == 20
