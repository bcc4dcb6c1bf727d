"""What `collect` does about attempts and settings that have changed since it last ran."""

import os
import shutil
from dataclasses import replace

import pytest

import htsweep
from htsweep.engine.files.collect import merge_results
from htsweep.engine.submit import dispatch


@pytest.fixture
def lab(local):
    local.write("w.sh", "echo -n ${TEXT:-first} > results/$HTSWEEP_RUN.txt; exit ${STATUS:-0}")
    local.sweep("bash w.sh")
    htsweep.submit("s", 2, project=local.root)
    assert collect(local).new == 2
    return local


def collect(lab):
    return htsweep.collect("s", project=lab.root)


def rerun(lab, **variables):
    overrides = {f"env.{name}": value for name, value in variables.items()}
    htsweep.submit("s", runs=[0], rerun=True, accept_changes=True, overrides=overrides, project=lab.root)


def status_with(lab, **changes):
    """The status, with run 0 changed."""
    status = htsweep.status("s", project=lab.root)
    return replace(status, runs=[status.runs[0]._replace(**changes), status.runs[1]])


@pytest.fixture
def cut_short(lab, monkeypatch):
    """As if submit had been killed before it could clear merged/ of the earlier attempt."""
    monkeypatch.setattr(dispatch, "_clear_merged", lambda *_: None)
    rerun(lab, TEXT="again")
    assert lab.files()["0.txt"] == "first"
    return lab


def test_collect_finishes_what_a_killed_submit_left(cut_short):
    (cut_short.results() / "records/batch_2/receipt.json").unlink()
    assert collect(cut_short).new == 1 and cut_short.files() == {"0.txt": "again", "1.txt": "first"}


@pytest.mark.parametrize("arrived", [True, False])
def test_a_live_attempt_displaces_the_last_only_if_it_is_known_to_have_arrived(cut_short, arrived):
    if not arrived:
        (cut_short.results() / "records/batch_2/receipt.json").unlink()
    assert merge_results(status_with(cut_short, state="queued")).total == 1
    assert ("0.txt" in cut_short.files()) != arrived


def test_an_outdated_run_leaves_merged(lab):
    merge_results(status_with(lab, state="new", outdated=True))
    assert lab.files() == {"1.txt": "first"}


def test_a_collect_that_was_overtaken_merges_no_failed_attempt(lab):
    before = htsweep.status("s", project=lab.root)
    rerun(lab, TEXT="half", STATUS=1)
    merge_results(before)
    assert lab.files() == {"1.txt": "first"}


def test_a_file_that_is_put_back_is_no_new_run(lab):
    (lab.results() / "merged/0.txt").unlink()
    result = collect(lab)
    assert (result.new, result.put_back, result.total) == (0, 1, 2)


def test_a_merge_as_of_one_submission_holds_for_its_runs_unless_the_sweep_has_its_own(lab):
    htsweep.submit("s", 3, overrides={"merge_as": "own"}, project=lab.root)
    htsweep.submit("s", 4, project=lab.root)
    collect(lab)
    assert set(lab.files()) == {"0.txt", "1.txt", "own/2.txt", "3.txt"}
    lab.settings("merge_as: all")
    shutil.rmtree(lab.results() / "merged")
    (lab.results() / "records/merged.json").unlink()
    collect(lab)
    assert set(lab.files()) == {f"all/{run}.txt" for run in range(4)}


def test_what_a_killed_collect_had_unpacked_does_not_stay(local):
    local.sweep("t.py")
    left = local.write("results/s/records/.collect-abc/0", "half of a model")
    os.utime(left.parent, (0, 0))
    in_use = local.write("results/s/records/.collect-def/0", "where the file system has no locks")
    local.cli("submit", "s")
    assert local.merged(0) and not left.parent.exists() and in_use.exists()
