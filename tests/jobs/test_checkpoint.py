import numpy as np
import pytest

from dkmeans.jobs.checkpoint import Checkpoint
from dkmeans.storage.folders import open_folder
from tests.jobs.processes import wait_until


@pytest.fixture
def reopen(place):
    return lambda every=0, prepare=lambda: None: Checkpoint(open_folder(place), prepare, every)


def test_entries_come_back_exactly_and_superseded_files_go(reopen, place):
    survey = {"mean": np.array([0.1, np.nan]), "rows": np.array(2**40), "none": np.empty((0, 3), "f2")}
    with reopen() as journal:
        journal.record("survey", survey)
        journal.record("empty/entry", {})
        for step in range(5):
            journal.record("finish", {"step": np.array(step)})
    again = reopen()
    assert again.resumed and again.recall("unknown") is None and again.recall("empty/entry") == {}
    assert again.recall("finish")["step"] == 4
    for name, values in survey.items():
        np.testing.assert_array_equal(again.recall("survey")[name], values, strict=True)
    assert len(open_folder(place).files()) == 3


def test_a_run_that_is_cut_short_flushes_and_one_that_ends_well_does_not(reopen):
    with reopen(every=1000) as journal:
        journal.record("a", {"x": np.ones(1)})
    assert not reopen().resumed
    with pytest.raises(KeyboardInterrupt), reopen(every=1000) as journal:
        journal.record("a", {"x": np.ones(1)})
        raise KeyboardInterrupt
    assert reopen().recall("a")["x"] == 1


def test_time_alone_flushes_and_only_after_preparing(reopen, place):
    files_when_preparing = []
    with reopen(0.05, lambda: files_when_preparing.append(open_folder(place).files())) as journal:
        journal.record("a", {"x": np.ones(1)})
        wait_until(lambda: reopen().resumed)
    assert files_when_preparing == [[]]


def test_a_damaged_file_discards_the_whole_journal(reopen, place):
    with reopen() as journal:
        journal.record("a", {"x": np.zeros(100)})
        journal.record("b", {"x": np.ones(100)})
    folder = open_folder(place)
    first = min(folder.files())
    damaged = folder.read(first).replace(bytes(64), b"\1" * 64, 1)
    with folder.create(first) as stream:
        stream.write(damaged)
    assert reopen().recall("b") is None and not folder.files()


def test_nothing_is_pickled(tmp_path):
    with pytest.raises(ValueError, match="pickle"), Checkpoint(open_folder(str(tmp_path)), list, 0) as journal:
        journal.record("a", {"x": np.array([object()])})
