"""merged/ and its ledger, from tarballs that the tests make."""

import io
import math
import os
import tarfile

import pytest

from htsweep.config.project import Project
from htsweep.model.errors import HtsweepError
from htsweep.store.merge_ledger import MergeLedger
from htsweep.store.merger import Merger
from htsweep.store.sweep_folder import Store


class Bench:
    def __init__(self, root):
        self.scratch = str(root)
        self.store = Store.for_sweep(Project(root), "s")
        self.store.records.mkdir(parents=True)
        self.ledger = MergeLedger(self.store)
        self.merger = Merger(self.ledger)

    def add(self, run, files, folder="", links=()):
        with tarfile.open(self.store.tarball(run), "w:gz") as archive:
            for name, text in files.items():
                member = tarfile.TarInfo(f"results/{name}")
                member.size, member.mtime = len(text), 100 + run
                archive.addfile(member, io.BytesIO(text.encode()))
            for name, target in dict(links).items():
                member = tarfile.TarInfo(f"results/{name}")
                member.type, member.linkname = tarfile.SYMTYPE, target
                archive.addfile(member)
        self.merger.add(run, 1, folder, self.scratch)

    def delete(self, *paths):
        for path in paths:
            (self.store.merged / path).unlink()

    def files(self, folder="merged"):
        top = self.store.folder / folder
        return {path.relative_to(top).as_posix(): path.read_text() for path in top.rglob("*") if path.is_file()}

    def stored(self):
        """Each run's paths, as a later command would read them."""
        return {run: [file.path for file in entry.files] for run, entry in MergeLedger(self.store).entries.items()}


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_equal_files_are_shared_and_others_kept_apart(bench):
    for run, score in enumerate("1231"):
        bench.add(run, {"log.csv": score, "config": "same"})
    assert bench.files() == {"log.csv": "1", "log.run_1.csv": "2", "log.run_2.csv": "3", "config": "same"}
    assert bench.merger.clashes == [("log.csv", "log.run_1.csv", 1), ("log.csv", "log.run_2.csv", 2)]
    assert bench.ledger.write_times(3) == {"log.csv": 103, "config": 103} and not bench.merger.omissions


def test_files_of_one_size_and_time_are_told_apart_by_their_bytes(bench):
    for text in "aab":  # the same names, sizes and times come up again
        bench.add(0, {"x": text})
    assert sorted(bench.files().values()) == ["a", "b"]


def test_a_file_where_a_folder_must_be_stops_nothing(bench):
    bench.add(0, {"out": "file"})
    bench.add(1, {"out/x": "inner"})
    assert bench.files() == {"out": "file", "clashes-1/run_1/out/x": "inner"}


def test_what_cannot_be_merged_is_named(bench):
    bench.add(0, {"n" * 300: "long", "x": "1"}, links={"latest": "nothing"})
    assert bench.files() == {"x": "1"}
    assert bench.merger.omissions == [
        (0, "the link latest points to no file in the tarball"),
        (0, f"no usable path in merged/ for {'n' * 300}"),
    ]


def test_a_full_disk_is_no_clash(bench, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "rename", full)
    with pytest.raises(OSError, match="No space"):
        bench.add(0, {"x": "1"})
    assert not bench.ledger.entries


def test_the_path_of_a_deleted_file_stays_reserved_for_its_run(bench):
    bench.add(0, {"log.csv": "0"})
    bench.delete("log.csv")
    bench.add(1, {"log.csv": "1"})
    assert bench.files() == {"log.run_1.csv": "1"} and not bench.ledger.can_replace_tarball(0, 1)
    assert bench.merger.restore_missing(0, bench.ledger.missing_files(0), bench.scratch) == 1
    assert bench.files() == {"log.csv": "0", "log.run_1.csv": "1"} and not bench.merger.omissions


def test_a_file_that_cannot_be_restored_is_named(bench):
    bench.add(0, {"a/x": "0", "y": "0"})
    bench.delete("a/x", "y")
    (bench.store.merged / "a").rmdir()
    (bench.store.merged / "a").write_text("mine")
    inside, beside = bench.ledger.missing_files(0)
    assert bench.merger.restore_missing(0, [inside, beside._replace(name="unknown")], bench.scratch) == 0
    assert bench.merger.omissions == [(0, "a/x cannot be restored"), (0, "y cannot be restored")]


def test_a_link_is_a_copy_but_no_second_metric(bench):
    bench.add(0, {"log.csv": "1"}, links={"latest.csv": "log.csv"})
    assert set(bench.ledger.existing_files(0)) == {"log.csv", "latest.csv"}
    assert set(bench.ledger.existing_files(0, copies=False)) == {"log.csv"}


def test_twin_files_that_were_no_link_are_both_metrics(bench):
    bench.add(0, {"a.csv": "1", "b.csv": "1"})
    assert set(bench.ledger.existing_files(0, copies=False)) == {"a.csv", "b.csv"}


@pytest.mark.parametrize("hard_links", [True, False])
def test_moving_gives_each_run_its_own_names_back(bench, monkeypatch, hard_links):
    def refuse(*_):
        raise OSError(1, "Operation not permitted")

    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    for run in range(3):
        bench.add(run, {"log.csv": str(run), "config": "same"}, "old/deep")
    bench.delete("old/deep/log.run_1.csv")
    bench.merger.move({0: "a", 1: "b"})
    kept = {"old/deep/log.run_2.csv": "2", "old/deep/config": "same"}
    assert bench.files() == {"a/log.csv": "0", "a/config": "same", "b/config": "same", **kept}
    assert bench.stored() == {0: ["a/log.csv", "a/config"], 1: ["b/log.csv", "b/config"], 2: list(kept)}
    bench.merger.move({2: "c"})
    assert not (bench.store.merged / "old").exists()


def test_a_file_with_no_place_in_its_new_folder_stays_where_it_is(bench):
    bench.add(0, {"x": "only copy"})
    bench.merger.move({0: "n" * 300})
    assert bench.files() == {"x": "only copy"} and bench.stored() == {0: ["x"]}


def test_removing_an_old_attempt_keeps_the_only_copy_and_shared_files(bench):
    for run in range(2):
        bench.add(run, {"log.csv": str(run), "config": "same"})
    bench.merger.remove_old_attempts([0])
    assert bench.files() == {"log.run_1.csv": "1", "config": "same"} and list(bench.stored()) == [1]
    assert sorted(bench.files("attempts").values()) == ["0", "same"]
    bench.add(0, {"log.csv": "again", "config": "same"})
    bench.merger.remove_old_attempts([0])
    assert sorted(bench.files("attempts").values()) == ["0", "again", "same"]


@pytest.mark.parametrize(("extra", "kept"), [(b"", 1), (b"another tarball", 2)])
def test_removing_an_old_attempt_copies_nothing_if_its_tarball_is_kept(bench, extra, kept):
    bench.add(0, {"x": "1"})
    attempt = bench.store.folder / bench.store.attempt_folder(None, 0)
    attempt.mkdir(parents=True)
    (attempt / "results_0.tar.gz").write_bytes((bench.store.folder / "results_0.tar.gz").read_bytes() + extra)
    bench.merger.remove_old_attempts([0])
    assert not bench.files() and sum(path.is_file() for path in attempt.rglob("*")) == kept


@pytest.mark.parametrize(
    ("deleted", "held"),
    [
        ([], True),
        (["0.pt"], True),
        (["log.csv", "config"], True),
        (["0.pt", "config"], True),
        (["0.pt", "log.csv"], False),
        (["0.pt", "log.csv", "config"], False),
    ],
)
def test_when_merged_can_stand_in_for_a_tarball(bench, deleted, held):
    for run in range(2):
        bench.add(run, {f"{run}.pt": "model", "log.csv": "same", "config": "same"})
    bench.delete(*deleted)
    assert bench.ledger.can_replace_tarball(0, 1) == held
    assert not bench.ledger.can_replace_tarball(0, 2) and not bench.ledger.can_replace_tarball(9, 1)


def test_merged_replaces_the_tarball_of_a_run_without_files_but_not_of_one_that_lost_them(bench):
    for run, files in enumerate([{}, {"x.pt": "same"}, {"x.pt": "same"}]):
        bench.add(run, files)
    assert bench.ledger.can_replace_tarball(1, 1)
    bench.delete("x.pt")
    assert [bench.ledger.can_replace_tarball(run, 1) for run in range(3)] == [True, False, False]


def test_a_later_command_knows_whose_files_are_whose(bench):
    for run in range(2):
        bench.add(run, {"config": "same"})
    bench.ledger.save()
    Merger(MergeLedger(bench.store)).remove_old_attempts([0])
    assert bench.files() == {"config": "same"}


def test_one_unshared_file_is_enough_to_replace_a_tarball(bench):
    bench.add(0, {"log.csv": "1", "model.pt": "2"})
    bench.delete("log.csv")
    assert bench.ledger.can_replace_tarball(0, 1)


def test_what_format_1_did_not_record_is_read_from_the_files(bench):
    bench.add(0, {"log.csv": "1", "model.pt": "2"}, links={"latest.csv": "log.csv"})
    entry = bench.ledger.entries[0]
    entry.files = [file._replace(copy=False, time=None) for file in entry.files]
    bench.delete("model.pt")
    assert set(bench.ledger.existing_files(0)) == {"log.csv", "latest.csv"}
    assert set(bench.ledger.existing_files(0, copies=False)) == {"log.csv"}
    assert bench.ledger.write_times(0) == {"log.csv": 100, "latest.csv": 100, "model.pt": math.inf}


def test_a_run_is_packed_again_with_its_own_names_and_times(bench):
    for run in range(2):
        bench.add(run, {"model.pt": str(run), "config": "same"})
    with tarfile.open(bench.ledger.repack(1)) as archive:
        found = {one.name: (archive.extractfile(one).read(), one.mtime) for one in archive if one.isfile()}
    assert found == {"results/model.pt": (b"1", 101), "results/config": (b"same", 101)}


def test_a_damaged_ledger_says_how_to_make_it_again(bench):
    bench.ledger.path.write_text("{")
    with pytest.raises(HtsweepError, match="damaged") as raised:
        bench.ledger.can_replace_tarball(0, 1)
    assert "collect again" in raised.value.hint
