import itertools
import tracemalloc

import numpy as np
import pytest

from dkmeans.fit.renumbering import Previous, renumber
from dkmeans.model import Space
from tests.jobs.processes import Run, array_of, dkmeans, summary_of

CORNERS = np.array([[0, 0], [0, 50], [50, 0], [50, 50], [100, 0], [100, 100]])


@pytest.mark.parametrize("seed", range(20))
def test_the_pairing_is_the_best_of_all(seed):
    random = np.random.default_rng(seed)
    now, then = (random.normal(size=(count, 2)) for count in random.integers(1, 6, 2))
    space = Space(np.array([1.0, 30.0]), np.full(2, np.nan))
    numbering = renumber(now, Previous(then, np.arange(len(then)) * 2, np.ones(len(then)), 20), space)
    costs = (((now[:, None] - then) * space.factors) ** 2).sum(axis=2)
    numbering = numbering._replace(ids=np.arange(len(now))) if numbering.ids is None else numbering
    kept = numbering.ids < 20
    tall = costs if len(now) >= len(then) else costs.T
    least = min(tall[rows, range(len(rows))].sum() for rows in itertools.permutations(range(len(tall)), tall.shape[1]))
    assert costs[numbering.order[kept], numbering.ids[kept] // 2].sum() == pytest.approx(least)
    assert numbering.ids[~kept].tolist() == list(range(20, numbering.next_id))
    assert (np.diff(numbering.ids) > 0).all()


@pytest.mark.parametrize("sizes", [(3000, 3000), (2500, 3000), (3000, 2500)])
def test_thousands_of_centres_keep_their_numbers_without_a_table_of_all_pairs(sizes):
    random = np.random.default_rng(0)
    centres, order = random.normal(size=(3000, 8)), random.permutation(3000)[: sizes[0]]
    previous = Previous(centres[: sizes[1]], np.arange(sizes[1], dtype=np.int32), None, 3000)
    now = centres[order] + random.normal(size=(sizes[0], 8)) / 100
    renumber(now, previous, Space.plain(8))  # Imports and compiles.
    tracemalloc.start()
    numbering = renumber(now, previous, Space.plain(8))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    ids, was = np.arange(3000) if numbering.ids is None else numbering.ids, order[numbering.order]
    assert np.array_equal(ids[was < sizes[1]], was[was < sizes[1]])
    assert (ids[was >= sizes[1]] >= 3000).all()
    assert peak < 8 * 2500**2 / 4


def test_centres_that_are_nowhere_near_the_old_still_take_each_number_once():
    centres = np.random.default_rng(0).random((1500, 2))
    numbering = renumber(centres + 100, Previous(centres, np.arange(1500) * 2, None, 3000), Space.plain(2))
    assert numbering.ids.tolist() == list(range(0, 3000, 2))
    assert sorted(numbering.order) == list(range(1500))


def test_groups_keep_their_numbers_as_k_shrinks_and_grows(tmp_path):
    def day(number, present, *more):
        random = np.random.default_rng(number)
        groups = random.permutation(np.repeat(present, 30 + number))
        rows, names = CORNERS[groups] + random.normal(size=(len(groups), 2)) + number, ["x", "y"]
        order = slice(None, None, (-1) ** number)  # The export's columns swap places.
        np.savetxt(
            path := tmp_path / f"{number}.csv",
            rows[:, order],
            delimiter=",",
            header=",".join(names[order]),
            comments="",
        )
        previous = ["--previous", tmp_path / f"{number - 1}"] if number else []
        result = tmp_path / f"{number}"
        dkmeans("fit", path, "-k", len(present), "-o", result, "--seed", number, "--no-report", *previous, *more)
        pairs = set(zip(groups.tolist(), array_of(result, "labels").tolist(), strict=True))
        assert len(pairs) == len(present)
        return dict(pairs), summary_of(result)

    first, _ = day(0, [0, 1, 2, 3, 4])
    assert day(1, [0, 1, 2, 3, 4], "--init", tmp_path / "0")[0] == first
    staying = [group for group, number in first.items() if number in (0, 2, 3)]
    shrunk, summary = day(2, staying)
    assert shrunk == {group: first[group] for group in staying} and summary["cluster_ids"] == [0, 2, 3]
    assert [row["status"] for row in summary["drift"]] == ["kept", "gone", "kept", "kept", "gone"]
    moved = summary["drift"][0]
    assert (moved["size"], moved["previous_size"]) == (32, 31) and moved["shift"] == pytest.approx(2**0.5, abs=0.8)

    dkmeans("predict", tmp_path / "2", tmp_path / "2.csv", "-o", tmp_path / "again")
    assert (array_of(tmp_path / "again", "labels") == array_of(tmp_path / "2", "labels")).all()

    grown, summary = day(3, [*staying, 5], "--report")
    assert grown == shrunk | {5: 5} and summary["drift"][-1]["status"] == "new"

    (tmp_path / "other.csv").write_text("x,z\n1.5,2\n3,4.5\n")
    run = Run("fit", tmp_path / "other.csv", "-k", 1, "-o", tmp_path / "r", "--previous", tmp_path / "3")
    run.expect(2, "same features", "'y'")


@pytest.mark.parametrize("gone", [2, 4])
def test_a_group_that_has_come_does_not_take_the_number_of_one_that_has_gone(tmp_path, gone):
    random, line = np.random.default_rng(0), np.arange(5)[:, None] * [20.0, 0]
    days = line, np.vstack([np.delete(line, gone, axis=0), [[-276, 0]]])
    for day, centres in enumerate(days):
        np.save(tmp_path / f"{day}.npy", np.repeat(centres, 50, axis=0) + random.normal(size=(250, 2)))
        previous = ["--previous", tmp_path / "0"] * day
        dkmeans("fit", tmp_path / f"{day}.npy", "-k", 5, "-o", tmp_path / f"{day}", "--no-report", *previous)
    then, now = (array_of(tmp_path / day, "labels")[::50].tolist() for day in "01")
    lost = then.pop(gone)
    assert now == [*then, 5]
    statuses = {row["cluster"]: row["status"] for row in summary_of(tmp_path / "1")["drift"]}
    assert statuses == dict.fromkeys(then, "kept") | {lost: "gone", 5: "new"}


def test_groups_that_all_moved_alike_keep_their_numbers():
    previous = Previous(CORNERS * 1.0, np.arange(6) * 2, None, 20, np.full(6, 0.1))
    numbering = renumber(CORNERS[::-1] + 15.0, previous, Space.plain(2))
    assert numbering.order.tolist() == [5, 4, 3, 2, 1, 0] and numbering.next_id == 20
