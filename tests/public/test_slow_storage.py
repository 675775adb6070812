"""Files on storage that takes a round trip for each open, stat and read."""

import json
import subprocess
import sys

import pytest

from support.launching import CHECKOUT

from benchmarks.storage import slow_folder

COUNT, BATCH = 192, 16


@pytest.fixture(scope="module")
def far(tmp_path_factory):
    """Calls a function of support/on_slow_storage.py, in one process for all these tests."""
    environment = slow_folder.environment(tmp_path_factory.mktemp("slow"))
    with subprocess.Popen(
        [sys.executable, "-m", "support.on_slow_storage"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=environment | {"PYTHONPATH": f"{CHECKOUT}:{CHECKOUT / 'tests'}"},
    ) as process:

        def call(name, *arguments, **options):
            print(json.dumps([name, arguments, options]), file=process.stdin, flush=True)
            result = json.loads(process.stdout.readline())
            assert not (isinstance(result, dict) and "error" in result), result["error"]
            return result

        yield call


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", ["folder", "own"])
def test_many_files_are_read_at_once_and_each_only_once(far, kind, workers):
    first, later = far("two_epochs", kind, workers)
    for seen in first, later:
        assert seen["is_same"] and seen["most_at_once"] >= BATCH - 4
        assert COUNT <= seen["opens"] <= COUNT + 2 * max(workers, 1)  # With the first measurements.
    assert later["opens"] == COUNT
    assert later["latency"] > 0.01 and later["under_way"] > 2
    assert "reads under way on average" in later["said"] and "ms to open and read" in later["said"]


@pytest.mark.parametrize("workers", [0, 2])
def test_files_that_cannot_be_foreseen_are_read_ahead_in_later_epochs(far, workers):
    first, later = far("two_epochs", "computed", workers)
    assert first["is_same"] and later["is_same"] and later["opens"] == COUNT
    assert first["most_at_once"] <= 2 * max(workers, 1) and later["most_at_once"] >= BATCH - 4


def test_a_fast_disk_gets_no_thread_for_reading(far):
    """Other tests can stall the real disk for a moment, which rightly starts some threads."""
    assert min(far("threads", 0) for _ in range(3)) < 12 and far("threads", 20) > 40


def test_a_file_that_is_replaced_after_it_was_opened_ahead_is_read_anew(far):
    assert far("replacing") == [*range(2 * BATCH)]


def test_diagnose_shows_the_latency(far):
    assert "reads under way on average" in far("diagnosis")


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", ["folder", "own"])
def test_a_finished_cache_opens_no_original_and_the_loop_waits_for_no_stat(far, kind, workers):
    first, later = far("finished_cache", kind, workers)
    for seen in first, later:
        assert (seen["is_same"], seen["hits"], seen["opens"]) == (True, COUNT, 0)
    # Without workers, a dataset's own code must find out first that the storage is slow.
    assert first["main_trips"] <= BATCH and later["main_trips"] <= 2


@pytest.mark.parametrize("kind", ["folder", "own"])
def test_new_inode_numbers_have_only_a_few_files_read(far, kind):
    for seen in far("finished_cache", kind, 0, 10**9):
        assert seen["is_same"] and seen["hits"] == COUNT and seen["opens"] <= 4


@pytest.mark.parametrize("kind", ["folder", "own"])
def test_a_new_release_is_noticed_although_the_file_system_makes_up_its_times(far, kind):
    assert far("new_releases", kind) == [True] * 6
