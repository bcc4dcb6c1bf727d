"""`status` opens only the files of runs that have changed, and still misses no change."""

import shutil
import sys
from pathlib import Path

import pytest
from helpers.metric_files import inside

from htsweep.cli import main
from htsweep.testing import until

pytestmark = pytest.mark.slow
RUNS = 6
OPENED = []
sys.addaudithook(lambda event, details: event == "open" and OPENED and OPENED[-1].append(details[0]))


@pytest.fixture
def status(local, capsys):
    """Run `status` and return its output. `touched` then has the project's files that it opened."""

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


def run_files(paths):
    """Return the outcomes and tarballs among the paths, except the environment, which status always checks."""
    paths = set(paths) - {"staging/packages.tar.gz"}
    return sorted(Path(path).name for path in paths if "/outcomes/" in path or path.endswith(".tar.gz"))


@pytest.mark.parametrize("words", [["s"], ["s", "--all"], []])
def test_the_files_of_finished_runs_are_not_opened_again(status, words):
    first, second = status(*words), status(*words)
    assert second == first and "6" in first
    assert "results/s/records/batch_1/manifest.json" in status.touched and not run_files(status.touched)


def delete_a_run(lab):
    for name in ("results_3.tar.gz", "merged/3"):
        (lab.results() / name).unlink()


def add_a_line(lab):
    lab.write("commands/s.txt", (lab.root / "commands/s.txt").read_text() + "1,1,true\n")


def submit_more_seeds(lab):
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
        (submit_more_seeds, {"done": 7}),
        (have_collect_find_a_tarball_written_over, {"done": 5, "failed": 1}),
    ],
)
def test_status_sees_a_change_to_a_finished_sweep(local, status, change, counts):
    for words in [["s"], []]:
        status(*words)
    change(local)
    assert f"({', '.join(f'{count} {state}' for state, count in counts.items())})" in status("s")
    assert status().split()[-len(counts) :] == [*map(str, counts.values())]


def test_the_first_status_checks_every_tarball(local, status):
    tarball = local.results() / "results_3.tar.gz"
    whole = tarball.read_bytes()
    tarball.write_bytes(whole.replace(local.batches()[0]["stamp"].encode(), b"0" * 16))
    (local.results() / "results_4.tar.gz").write_bytes(whole[:-9])
    for name in ("merged", "records/cache"):
        shutil.rmtree(local.results() / name)
    (local.results() / "records/merged.json").unlink()
    assert "(4 done, 2 failed)" in status("s")
    with inside(local.root):
        assert main(["status", "s", "--wait"]) == 1
    assert sorted(local.files()) == ["0", "1", "2", "5"]
    assert "another submission's" in status("s")


def test_of_an_active_sweep_only_the_newly_ended_runs_are_read(local, status):
    gates = [local.outside / name for name in "ab"]
    local.sweep(*(f"t.py --n {n}" for n in range(4)), *(f"t.py --until {gate}" for gate in gates), name="live")
    submitting = local.start("submit", "live", "-p", 2)
    until(lambda: "4 done" in status("live"))
    gates[0].touch()
    until(lambda: "5 done" in status("live"))
    assert run_files(status.touched) == ["4.json", "results_4.tar.gz"]
    assert "5 done" in status("live") and not run_files(status.touched)
    gates[1].touch()
    submitting.communicate()


def test_a_wait_does_not_undo_a_collected_run_whose_tarball_was_written_over(local, status):
    (local.results() / "results_3.tar.gz").write_text("no")
    assert "(6 done)" in status("s", "--wait") and "3" in local.files()


def test_status_sees_a_tarball_that_was_overwritten_with_the_same_size(local, status):
    assert "(6 done)" in status("s")
    tarball = local.results() / "results_3.tar.gz"
    tarball.write_bytes(bytes(tarball.stat().st_size))
    shutil.rmtree(local.results() / "merged")
    assert "(5 done, 1 failed)" in status("s")
