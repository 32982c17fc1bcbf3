import itertools

import numpy as np
import pytest

from dkmeans.errors import OptionError
from dkmeans.fit.renumbering import Previous, check_room, renumber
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


def test_a_pairing_too_large_for_the_budget_is_refused():
    with pytest.raises(OptionError, match="3201MB"):
        check_room(Previous(np.zeros((10_000, 1)), None, None, 0), 10_000, 10**9)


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
