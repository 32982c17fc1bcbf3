"""The parts of the search for many centres: its index, its removals and its checkpoints."""

import copy

import numpy as np
import pytest

from dkmeans import KMeans
from dkmeans.fit.starts import growth
from dkmeans.fit.starts.groups import CentreGroups
from dkmeans.kernels.coded.codes import LISTED, WEIGHT, empty_codes
from dkmeans.kernels.coded.hartigan import empty_clusters
from tests.reference import overlapping


def test_a_scan_of_the_first_rows_leaves_the_shortlists_of_the_others():
    """How far past them it went would depend on the batches, and so on the threads."""
    random, rows, clusters = np.random.default_rng(0), empty_codes(500, 2, False), empty_clusters(200, 2, False)
    rows.words.view(np.float32)[:, :2], rows.scalars[:, WEIGHT] = random.random((500, 2)), 1
    clusters.centres[:, :2], clusters.masses[:] = random.random((200, 2)), 1
    shortlists = np.full((500, LISTED), -1, np.int32)
    CentreGroups(clusters, random, 1).renew(rows, shortlists[:100], 2)
    assert (shortlists[:100] >= 0).all()
    assert (shortlists[100:] == -1).all()


@pytest.mark.parametrize(("effort", "most"), [("quick", 1.3), ("default", 1.05)])
@pytest.mark.parametrize("seed", range(3))
def test_very_uneven_weights_do_about_as_well_as_centres_on_the_heaviest_rows(effort, most, seed):
    rows, weights = overlapping(9000, 48, 100), np.exp(12 * np.random.default_rng(seed).normal(size=9000))
    heaviest = KMeans(300, init=rows[np.argsort(weights)[-300:]]).fit(rows, sample_weight=weights)
    model = KMeans(300, effort=effort, random_state=seed).fit(rows, sample_weight=weights)
    assert model.inertia_ < most * heaviest.inertia_


class _EveryStep:
    """A journal that keeps each checkpoint, and gives back the one that it was made with."""

    def __init__(self, saved=None):
        self.saved, self.offered = saved, []

    def take(self, name):
        return self.saved

    def offer(self, name, entry):
        self.offered.append(copy.deepcopy(entry))


@pytest.mark.parametrize(("width", "metric"), [(3, "euclidean"), (32, "cosine")])
def test_a_search_goes_on_from_any_step(width, metric, monkeypatch):
    searches, run = [], growth.Growth.run
    monkeypatch.setattr(growth, "_FEWEST_ROWS", 1)
    monkeypatch.setattr(growth.Growth, "run", lambda *call: searches.append(call[:2]) or run(*call))
    KMeans(200, metric=metric, random_state=0).fit(overlapping(6000, width, 50))
    (search, sample), journal = searches[-1], _EveryStep()
    whole = run(search, sample, journal=journal)
    assert len(journal.offered) > 10
    for saved in journal.offered:
        resumed = run(search, sample, journal=_EveryStep(saved))
        assert np.array_equal(resumed.centres, whole.centres)
        assert np.array_equal(resumed.labels, whole.labels)


@pytest.mark.parametrize(("effort", "seed"), [("default", 0), ("quick", 5), ("quick", 8)])
def test_swaps_go_on_until_no_groups_are_merged(effort, seed):
    """With these seeds, the effort's own swaps leave a few merged, or the last of them merges some."""
    random = np.random.default_rng(0)
    groups = random.permutation(np.repeat(np.arange(3000), 10))
    rows = 3 * random.normal(size=(3000, 128))[groups] + random.normal(size=(len(groups), 128))
    labels = KMeans(3000, effort=effort, random_state=seed).fit(rows).labels_
    assert len(np.unique(np.column_stack([labels, groups]), axis=0)) == len(set(labels)) == 3000
