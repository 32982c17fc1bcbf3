import numpy as np
import pytest

from dkmeans.blocks.dense import as_block
from dkmeans.blocks.exact import Exact, Extent
from dkmeans.jobs.checkpoint import Checkpoint
from dkmeans.storage.folders import open_folder
from tests.jobs.processes import wait_until

NOT_RECORDS = "builtins:dict", "dkmeans.errors:DataError", "dkmeans.gone:Record"


@pytest.fixture
def reopen(place):
    return lambda every=0, prepare=lambda: None: Checkpoint(open_folder(place), prepare, every)


def test_entries_come_back_exactly_and_superseded_files_go(reopen, place):
    rows = as_block(np.array([[0.1, np.nan]], "f2"), truth=np.array([7]), start=2**40)
    with reopen() as journal:
        journal.record("survey", (rows, Exact(-1074, [2**900, -1]), Extent(np.float64(0.1), np.inf)))
        journal.record("empty/entry", [np.empty((0, 3), "f2")])
        for step in range(5):
            journal.record("finish", step)
    again = reopen()
    assert again.resumed and again.recall("unknown") is None and again.recall("finish") == 4
    np.testing.assert_array_equal(again.recall("empty/entry")[0], np.empty((0, 3), "f2"), strict=True)
    block, exact, extent = again.recall("survey")
    np.testing.assert_array_equal(block.values, rows.values, strict=True)
    assert (type(block), block.weights, block.truth.tolist(), block.start) == (type(rows), None, [7], 2**40)
    assert (exact.multiples, extent.largest, extent.finest) == ([2**900, -1], 0.1, np.inf)
    assert len(open_folder(place).files()) == 3


def test_a_run_that_is_cut_short_flushes_and_one_that_ends_well_does_not(reopen):
    with reopen(every=1000) as journal:
        journal.record("a", np.ones(1))
    assert not reopen().resumed
    with pytest.raises(KeyboardInterrupt), reopen(every=1000) as journal:
        journal.record("a", np.ones(1))
        raise KeyboardInterrupt
    assert reopen().recall("a") == 1


def test_time_alone_flushes_and_only_after_preparing(reopen, place):
    files_when_preparing = []
    with reopen(0.05, lambda: files_when_preparing.append(open_folder(place).files())) as journal:
        journal.record("a", np.ones(1))
        wait_until(lambda: reopen().resumed)
    assert files_when_preparing == [[]]


def test_a_damaged_file_discards_the_whole_journal(reopen, place):
    with reopen() as journal:
        journal.record("a", np.zeros(100))
        journal.record("b", np.ones(100))
    folder = open_folder(place)
    first = min(folder.files())
    damaged = folder.read(first).replace(bytes(64), b"\1" * 64, 1)
    with folder.create(first) as stream:
        stream.write(damaged)
    assert reopen().recall("b") is None and not folder.files()


def test_nothing_is_pickled(tmp_path):
    with pytest.raises(ValueError, match="pickle"), Checkpoint(open_folder(str(tmp_path)), list, 0) as journal:
        journal.record("a", np.array([object()]))


@pytest.mark.parametrize(
    "content",
    [{"index": "{}"}, *({"entries": f'{{"a": {{"type": "{name}", "fields": []}}}}'} for name in NOT_RECORDS)],
)
def test_a_file_of_another_layout_is_discarded(content, tmp_path):
    np.savez(tmp_path / "000000001.npz", **content)
    assert not Checkpoint(open_folder(str(tmp_path)), list, 0).resumed
