"""An evaluation gets the checkpoint that training wrote last, or is refused. It never gets an older one."""

import pytest
from helpers.projects import write_at_second

from htsweep.worker.outputs.checkpoints import find_newest


def evaluate(lab, checkpoint="*.pt", command="cp -r {checkpoint} results"):
    lab.write("experiments/e.yaml", f"sources: s\nseed_args: []\ncheckpoint: '{checkpoint}'\ncommand: {command}")
    return lab.said("submit", "e")


def keep_only_merged(lab):
    for path in lab.results().glob("*.tar.gz"):
        path.unlink()


@pytest.mark.parametrize(
    ("times", "pattern", "expected"),
    [
        ({"step-900/w.bin": 1, "step-1000/w.bin": 2, "step-1000/opt-1.bin": 3}, "step-*", "step-1000"),
        ({"step-900/w.bin": 1, "step-1000/w.bin": 1}, "step-*/", "step-1000"),
        ({"a9.pt": 1, "a10.pt": 1}, "*.pt", "a10.pt"),
        ({"a9.pt": 2, "a10.pt": 1}, "*.pt", "a9.pt"),
        ({"models/9/w.bin": 1, "models/10/w.bin": 1}, "models/*", "models/10"),
        ({"best/model.zip": 1}, "best*.zip", "best/model.zip"),
        ({"log.csv": 1}, "*.pt", None),
    ],
)
def test_the_newest_checkpoint_is_found(times, pattern, expected):
    assert find_newest(times, [pattern]) == expected


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["results", "out"])
def test_a_folder_is_as_new_as_its_newest_file(local, folder):
    saves = write_at_second(f"{folder}/step-1000/w", 2) + write_at_second(f"{folder}/step-900/w", 1)
    local.shell_sweep(saves, checkpoint="step-*", then={"copy": "cp {checkpoint}/w results/seen"})
    local.cli("submit", "s")
    local.settings("")
    evaluate(local, "step-*")
    assert local.files()["seen"] == f"{folder}/step-1000/w\n" and set(local.files("e")) == {"step-1000/w"}


@pytest.mark.slow
def test_a_download_is_not_taken_for_the_checkpoint_in_results(local):
    local.shell_sweep(
        write_at_second("data/set.zip", 1) + write_at_second("results/w.pt", 2),
        then={"copy": "cp {checkpoint} seen"},
    )
    local.cli("submit", "s")
    local.settings("")
    local.write("experiments/e.yaml", "sources: s\nseed_args: []\ncommand: cp {checkpoint} results")
    local.cli("submit", "e")
    assert local.files()["seen"] == "results/w.pt\n" and set(local.files("e")) == {"w.pt"}


@pytest.mark.slow
def test_older_checkpoints_may_be_deleted_and_the_last_may_not(local):
    local.shell_sweep(
        *(write_at_second(f"results/{run}/a.pt", 1) + write_at_second(f"results/{run}/b.pt", 2) for run in (0, 1)),
    )
    local.cli("submit", "s")
    keep_only_merged(local)
    for name in ("0/a.pt", "1/b.pt"):
        (local.results() / "merged" / name).unlink()
    said = evaluate(local, command="bash -c 'cp $HTSWEEP_CHECKPOINT results'")
    assert "nothing is submitted for s/1, whose 1/b.pt has been deleted" in said
    assert local.files("e") == {"b.pt": "results/0/b.pt\n"}


@pytest.mark.slow
def test_a_file_that_runs_share_keeps_the_time_at_which_each_wrote_it(local):
    local.shell_sweep(
        write_at_second("results/first.pt", 30),
        write_at_second("results/first.pt", 1) + write_at_second("results/last.pt", 2),
    )
    local.cli("submit", "s")
    keep_only_merged(local)
    evaluate(local)
    assert set(local.files("e")) == {"first.pt", "last.pt"}


@pytest.mark.slow
def test_a_checkpoint_that_lost_a_shard_is_not_evaluated(local):
    local.shell_sweep(write_at_second("step-9/w-1.bin", 1) + write_at_second("step-9/w-2.bin", 2))
    local.cli("submit", "s")
    local.cli("prune", "s", "--files", "w-1.bin", "--yes")
    said = evaluate(local, "step-*")
    assert "whose step-9/w-1.bin has been pruned" in said and "1 run cannot get the files of their sources" in said


@pytest.mark.slow
def test_an_earlier_attempts_tarball_that_is_copied_back_is_not_evaluated(local):
    tarball = local.results() / "results_0.tar.gz"
    local.shell_sweep(write_at_second("w.pt", 1, "old"))
    local.cli("submit", "s")
    old = tarball.read_bytes()
    local.shell_sweep(write_at_second("w.pt", 1, "new"))
    local.cli("submit", "s", "--rerun")
    tarball.write_bytes(old)
    evaluate(local)
    assert local.files("e") == {"w.pt": "new\n"}


@pytest.mark.slow
def test_an_evaluation_says_that_a_checkpoint_was_not_saved(local):
    local.shell_sweep(write_at_second("w1.pt", 1) + write_at_second("final.pt", 2), outputs="w*")
    local.cli("submit", "s")
    assert "s/0 did not save final.pt" in evaluate(local) and set(local.files("e")) == {"w1.pt"}
