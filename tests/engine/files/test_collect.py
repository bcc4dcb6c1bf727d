"""`collect`: merging new results, clashes, bad tarballs, and attempts or settings that have changed."""

import io
import os
import shutil
import tarfile
from dataclasses import replace

import pytest

import htsweep
from htsweep.engine.files.collect import merge_results
from htsweep.engine.submit import dispatch


@pytest.fixture
def finished(local):
    local.sweep("t.py")
    local.cli("submit", "s", 3)
    shutil.rmtree(local.results() / "merged")
    return local


def test_only_what_is_new_is_merged(finished):
    assert "collected 3 new runs" in finished.cli("collect", "s")
    assert "collected 0 new runs" in finished.cli("collect", "s")
    assert "collected 1 new run" in finished.cli("submit", "s", 4)


def test_both_files_of_a_clash_are_kept(local):
    local.write("w.py", "import sys; open('results/score.txt', 'w').write(sys.argv[2]); open('results/same', 'w')")
    local.sweep("w.py --lr 1", "w.py --lr 2")
    local.settings("merge_as: .")
    assert "clash at score.txt" in local.cli("submit", "s")
    merged = {path.name: path.read_text() for path in (local.results() / "merged").iterdir()}
    assert merged == {"score.txt": "1", "score.run_1.txt": "2", "same": ""}


def replace_with(path, name, **fields):
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("results/innocent"), io.BytesIO())
        member = tarfile.TarInfo(name)
        for field, value in fields.items():
            setattr(member, field, value)
        archive.addfile(member, io.BytesIO())


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda path: path.unlink(), "missing"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged"),
        (lambda path: replace_with(path, "results/../../escaped"), "outside"),
        (lambda path: replace_with(path, "results/link", type=tarfile.SYMTYPE, linkname="/elsewhere"), "outside"),
    ],
)
@pytest.mark.slow
def test_a_bad_tarball_is_named_and_stops_no_other(finished, harm, words):
    harm(finished.results() / "results_1.tar.gz")
    said = finished.cli("collect", "s")
    assert "run 1" in said and words in said
    assert sorted(path.name for path in (finished.results() / "merged").iterdir()) == ["0.json", "2.json"]
    assert not list(finished.outside.rglob("escaped"))
    assert [run["failure"] for run in finished.runs()] == [None, "bad_output", None]


@pytest.mark.slow
def test_a_rerun_keeps_the_earlier_attempt(local):
    local.sweep("t.py")
    local.cli("submit", "s")
    first = (local.results() / "results_0.tar.gz").read_bytes()
    local.write("t.py", (local.root / "t.py").read_text().replace('"version": 1', '"version": 2'))
    assert "clash" not in local.cli("submit", "s", "--rerun")
    assert local.merged(0)["version"] == 2
    assert [path.read_bytes() for path in local.results().glob("attempts/run_0/*/*.tar.gz")] == [first]


def test_results_from_before_htsweep_are_not_overwritten(local):
    local.write("results/s/results_0.tar.gz", "precious")
    local.sweep("t.py")
    local.cli("submit", "s")
    assert [path.read_text() for path in local.results().glob("attempts/*/*/*.tar.gz")] == ["precious"]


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
def test_an_active_attempt_replaces_the_last_only_if_its_submission_was_confirmed(cut_short, arrived):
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


def test_a_restored_file_does_not_count_as_a_new_run(lab):
    (lab.results() / "merged/0.txt").unlink()
    result = collect(lab)
    assert (result.new, result.put_back, result.total) == (0, 1, 2)


def test_a_submissions_merge_as_applies_to_its_runs_unless_the_sweep_has_its_own(lab):
    htsweep.submit("s", 3, overrides={"merge_as": "own"}, project=lab.root)
    htsweep.submit("s", 4, project=lab.root)
    collect(lab)
    assert set(lab.files()) == {"0.txt", "1.txt", "own/2.txt", "3.txt"}
    lab.settings("merge_as: all")
    shutil.rmtree(lab.results() / "merged")
    (lab.results() / "records/merged.json").unlink()
    collect(lab)
    assert set(lab.files()) == {f"all/{run}.txt" for run in range(4)}


def test_files_that_a_killed_collect_unpacked_are_deleted(local):
    local.sweep("t.py")
    left = local.write("results/s/records/.collect-abc/0", "half of a model")
    os.utime(left.parent, (0, 0))
    in_use = local.write("results/s/records/.collect-def/0", "where the file system has no locks")
    local.cli("submit", "s")
    assert local.merged(0) and not left.parent.exists() and in_use.exists()
