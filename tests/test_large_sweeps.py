"""`status` of a large sweep reads what has changed, and misses no change by that."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import until
from written import inside

import htsweep
from htsweep.cli import main
from htsweep.config.project import Project
from htsweep.engine import resting, tracker
from htsweep.store import tarballs
from htsweep.store.folder import Store

pytestmark = pytest.mark.slow
RUNS = 6
OPENED = []
sys.addaudithook(lambda event, details: event == "open" and OPENED and OPENED[-1].append(details[0]))


@pytest.fixture
def status(local, monkeypatch, capsys):
    """What `status` prints of a sweep that counts as large. `touched` then has the project's files that it went to."""
    for module in (tarballs, tracker):
        monkeypatch.setattr(module, "MANY", 2)
    monkeypatch.setattr(resting, "CALM", 0)
    stat = os.stat
    monkeypatch.setattr(os, "stat", lambda path, **how: (OPENED and OPENED[-1].append(path), stat(path, **how))[1])

    def status(*words):
        OPENED.append([])
        try:
            with inside(local.root):
                assert main(["status", *words]) == 0
        finally:
            paths = [local.root / path for path in OPENED.pop() if not isinstance(path, int)]
        status.touched = {str(path.relative_to(local.root)) for path in paths if path.is_relative_to(local.root)}
        return capsys.readouterr().out

    local.sweep("bash -c 'echo $HTSWEEP_RUN > results/$HTSWEEP_RUN'")
    local.cli("submit", "s", RUNS)
    return status


def of_runs(paths):
    """The user's own environment is looked for, to see whether it has changed."""
    paths = set(paths) - {"staging/packages.tar.gz"}
    return sorted(Path(path).name for path in paths if "/outcomes/" in path or path.endswith(".tar.gz"))


@pytest.mark.parametrize("words", [["s"], ["s", "--all"], []])
def test_a_sweep_at_rest_is_not_looked_at_again(status, words):
    first, _, third = (status(*words) for _ in range(3))
    assert third == first and "6" in first
    assert "results/s/records/batch_1/cancelled.json" not in status.touched and not of_runs(status.touched)


def delete_a_run(lab):
    for name in ("results_3.tar.gz", "merged/3"):
        (lab.results() / name).unlink()


def add_a_line(lab):
    lab.write("commands/s.txt", (lab.root / "commands/s.txt").read_text() + "1,1,true\n")


def send_more_seeds(lab):
    lab.cli("submit", "s", 7)


def have_collect_find_a_tarball_written_over(lab):
    (lab.results() / "results_3.tar.gz").write_text("no")
    (lab.results() / "merged/3").unlink()
    assert "run 3 is not collected" in lab.cli("collect", "s")


@pytest.mark.parametrize(
    ("change", "counts"),
    [
        (delete_a_run, {"done": 5, "failed": 1}),
        (add_a_line, {"done": 6, "new": 6}),
        (send_more_seeds, {"done": 7}),
        (have_collect_find_a_tarball_written_over, {"done": 5, "failed": 1}),
    ],
)
def test_what_was_said_of_a_sweep_at_rest_does_not_outlive_a_change(local, status, change, counts):
    for words in 3 * [["s"], []]:
        status(*words)
    change(local)
    assert f"({', '.join(f'{count} {state}' for state, count in counts.items())})" in status("s")
    assert status().split()[-len(counts) :] == [*map(str, counts.values())]


def test_nor_a_change_to_the_settings_nor_does_it_hold_for_a_copy(local, status, monkeypatch):
    for _ in range(3):
        status("s")
    copy = shutil.copytree(local.root, local.outside / "copy")
    (copy / "commands/s.txt").write_text("1,1,true\n")
    with monkeypatch.context() as patch:
        patch.setattr(local, "root", copy)
        assert "6 new" in status("s")
    local.settings("no_such_key: 1")
    assert "no_such_key" in status("s")


def test_nor_a_change_to_our_own_code(local, status, monkeypatch):
    module = local.outside / "tracker.py"
    module.touch()
    monkeypatch.setattr(tracker, "__file__", str(module))
    for _ in range(3):
        status("s")
    module.write_text("# pulled")
    status("s")
    assert "results/s/records/batch_1/cancelled.json" in status.touched


def test_all_that_status_reads_of_the_users_is_among_what_its_answer_is_held_to(local, status):
    local.write("experiments/y.yaml", "template: mine\nsweep_params: {a: [1, 2, 3]}\n")
    local.write("templates/mine.yaml", "command: bash -c true\n")
    local.cli("submit", "y")
    local.cli("harvest", "y")
    status("y")
    theirs = {path for path in status.touched if (local.root / path).is_file() and not path.startswith("results")}
    assert "templates/mine.yaml" in theirs and theirs <= set(resting._sources(htsweep.status("y", project=local.root)))


def test_a_first_look_opens_no_tarball_of_the_right_size_but_collecting_does(local, status):
    tarball = local.results() / "results_3.tar.gz"
    whole = tarball.read_bytes()
    tarball.write_bytes(whole.replace(local.batches()[0]["stamp"].encode(), b"0" * 16))
    (local.results() / "results_4.tar.gz").write_bytes(whole[:-9])
    for name in ("merged", "records/cache"):
        shutil.rmtree(local.results() / name)
    (local.results() / "records/merged.json").unlink()
    assert "(5 done, 1 failed)" in status("s")
    with inside(local.root):
        assert main(["status", "s", "--wait"]) == 1
    assert sorted(local.files()) == ["0", "1", "2", "5"]
    assert "another submission's" in status("s")


def test_of_a_live_sweep_only_the_runs_that_have_ended_since_are_read(local, status):
    gates = [local.outside / name for name in "ab"]
    local.sweep(*(f"t.py --n {n}" for n in range(4)), *(f"t.py --until {gate}" for gate in gates), name="live")
    sending = local.start("submit", "live", "-p", 2)
    until(lambda: "4 done" in status("live"))
    gates[0].touch()
    until(lambda: "5 done" in status("live"))
    assert of_runs(status.touched) == ["4.json", "results_4.tar.gz"]
    assert "5 done" in status("live") and not of_runs(status.touched)
    gates[1].touch()
    sending.communicate()


def test_a_wait_does_not_undo_a_collected_run_whose_tarball_was_written_over(local, status):
    (local.results() / "results_3.tar.gz").write_text("no")
    assert "(6 done)" in status("s", "--wait") and "3" in local.files()


def test_a_search_decides_from_no_glance(local, status):
    tarball = local.results() / "results_3.tar.gz"
    tarball.write_bytes(bytes(tarball.stat().st_size))
    shutil.rmtree(local.results() / "merged")
    store = Store.of(Project(local.root), "s")
    (plain,) = store.batches()
    assert "(6 done)" in status("s")
    store.claim(replace(plain, number=2, token="0" * 16, runs=(), jobs=[()], waits=True, backend="attended"))
    (survey,) = tracker.Tracker([store], glance=True).look(ask=False)
    assert survey.searching and [item.run.number for item in survey.runs.values() if item.state == "failed"] == [3]
