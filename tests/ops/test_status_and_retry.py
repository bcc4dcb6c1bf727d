"""What `status` shows, and the trial, retry and cancel commands that it suggests."""

import pytest

from htsweep import Command
from htsweep.engine.submit import select_runs
from htsweep.testing import until


@pytest.mark.slow
def test_failures_are_grouped_with_what_they_share(local):
    local.write("other.py", "import sys; raise ValueError(f'shape {sys.argv[-1]} is wrong')")
    local.sweep(
        *(f"t.py --env-id Ant-v4 --lr {lr} --bad-seeds 0,1,2" for lr in (0.1, 0.2)),
        "t.py --env-id Hopper-v4 --lr 0.1",
        "other.py --env-id Hopper-v4 --lr 0.2",
    )
    local.cli("submit", "s", 3, status=1)
    screen = local.cli("status", "s")
    first, second = screen.split("\n\n")[2:]
    assert (
        first.startswith("6 failed: crash: exit code 1: KeyError: 'reward'") and "env-id=Ant-v4" in first.split("\n")[1]
    )
    assert second.startswith("3 failed: crash: exit code 1: ValueError: shape") and "lr=0.2" in second.split("\n")[1]
    assert "seed=0" in first and "htsweep retry s --run 0 --backend local" in first
    assert max(map(len, screen.splitlines())) <= 80
    assert local.cli("logs", "s").count("KeyError: 'reward'") == 6
    assert "out of 7" in local.cli("logs", "s", 7)


@pytest.mark.slow
def test_a_trial_shows_rejected_seed_flags_before_the_rest_is_queued(local):
    local.write("strict.py", "import argparse; argparse.ArgumentParser().parse_args()")
    local.sweep("strict.py")
    assert "set seed_args" in local.cli("submit", "s", 5000, "--limit", 2, status=1)
    assert local.counts() == {"failed": 2, "new": 4998}


def test_a_trial_is_spread_over_the_configurations():
    runs = [(Command((env, lr)), seed) for env in "abcdef" for lr in "12" for seed in range(10)]
    picked = [command.argv for command, _ in select_runs.spread_sample(runs, 6)]
    assert {env for env, _ in picked} == set("abcdef") and {lr for _, lr in picked} == set("12")
    assert sorted(seed for _, seed in select_runs.spread_sample(runs, 14)) == [0] * 12 + [1] * 2
    assert select_runs.spread_sample(runs, 1000) == runs


def test_signals_are_named(local):
    local.sweep("python -c 'import os; os.kill(os.getpid(), 11)'")
    assert "crash: killed by SIGSEGV" in local.cli("submit", "s", status=1)


@pytest.mark.slow
def test_retry_submits_exactly_the_failed_runs_with_their_own_snapshot(lab):
    fixed = lab.outside / "mended"
    lab.sweep(f"t.py --bad-seeds 1,3 --mended {fixed}")
    lab.cli("submit", "s", 4, "--wait", status=1)
    lab.write("t.py", (lab.root / "t.py").read_text().replace('"version": 1', '"version": 2'))
    fixed.touch()
    assert "would submit 1 run" in lab.cli("retry", "s", "-w", "seed=3", "--dry-run")
    assert "nothing to retry" in lab.cli("retry", "s", "--kind", "timeout")
    lab.cli("retry", "s")
    assert "nothing to retry" in lab.cli("retry", "s")
    assert "t.py changed" in lab.cli("submit", "s", 5, status=2)
    lab.cli("submit", "s", 5, "--accept-changes", "--wait")
    assert [[seed for *_, seed in batch["runs"]] for batch in lab.batches()] == [[0, 1, 2, 3], [1, 3], [4]]
    assert [lab.merged(run)["version"] for run in range(5)] == [1, 1, 1, 1, 2]
    assert len({run["code"] for run in lab.runs()[:4]}) == 1


def test_a_pool_run_can_be_repeated_here(pool):
    pool.sweep("t.py --exit 3")
    pool.cli("submit", "s", "--wait", status=1)
    pool.cli("retry", "s", "--run", 0, "--backend", "local", status=1)
    assert [batch["backend"] for batch in pool.batches()] == ["condor", "local"]


@pytest.mark.slow
def test_cancel_takes_a_selection_even_of_jobs_not_yet_made_and_touches_no_other_sweep(lab):
    gate, tally = lab.outside / "gate", lab.outside / "tally"
    lab.sweep(*(f"t.py --until {gate} --tally {tally} --a {a}" for a in (1, 2)))
    lab.sweep(f"t.py --until {gate}", name="other")
    lab.start("submit", "other"), lab.start("submit", "s", 2, "-p", 1)
    until(lambda: lab.counts() == {"running": 1, "queued": 3} and lab.counts("other") == {"running": 1})
    assert "would cancel 4 runs" in lab.cli("cancel", "s", "--dry-run")
    assert "cancelled 2 runs" in lab.cli("cancel", "s", "-w", "seed=0")
    assert lab.counts()["cancelled"] == 2
    gate.touch()
    lab.cli("status", "s", "--wait", status=1)
    assert [run["state"] for run in lab.runs()] == ["cancelled", "done"] * 2
    assert sorted(tally.read_text().split()) == ["1", "3"]
    lab.cli("status", "other", "--wait")


def test_cancelling_everything_empties_the_queue(pool):
    pool.sweep(f"t.py --until {pool.outside}/never")
    pool.cli("submit", "s", 50, "-p", 1)
    pool.cli("cancel", "s")
    assert pool.counts() == {"cancelled": 50}
    until(lambda: not pool.condor("condor_q", "-factory", pool.job(0).split(".")[0], "-af", "ClusterId"))


@pytest.mark.slow
def test_the_overview_and_latest(local):
    assert "nothing has been submitted" in local.cli("status")
    for name in ("b", "a"):
        local.sweep("t.py", name=name)
        local.cli("submit", name)
    assert [line.split() for line in local.cli("status").splitlines()[1:]] == [["b", "1", "1"], ["a", "1", "1"]]
    assert local.json("status", "LATEST")["sweep"] == "a"
    assert "there is no sweep 'c'" in local.cli("status", "c", status=2)


@pytest.mark.slow
def test_time_left_comes_from_finished_runs(local):
    local.sweep("t.py", f"t.py --until {local.outside}/never")
    local.start("submit", "s", "-p", 1)
    until(lambda: local.counts() == {"done": 1, "running": 1})
    assert " left" in local.cli("status", "s").splitlines()[0]


def test_watching_asks_the_queue_once(pool):
    gate, asked = pool.outside / "gate", pool.outside / "asked"
    pool.sweep(f"t.py --until {gate}")
    pool.cli("submit", "s")
    pool.shim("condor_q", f'echo >> {asked}; exec $REAL "$@"')
    watch = pool.start("status", "s", "--watch")
    assert any("1 running" in line for line in watch.stdout)
    gate.touch()
    assert "1 done" in watch.stdout.read() and watch.wait() == 0
    assert asked.read_text() == "\n"


def test_unknown_settings_name_their_line(local):
    local.settings("recovery:\n  max_memroy: 4")
    local.sweep("t.py")
    said = local.cli("submit", "s", status=2)
    assert "htsweep.yaml:3: recovery.max_memroy" in said and "'max_memory'" in said


def test_after_a_failed_trial_the_screen_blames_no_seed_and_counts_the_runs_left_to_submit(local):
    local.sweep("t.py --exit 3 --n 1", "t.py --exit 3 --n 2")
    said = local.said("submit", "s", 3, "--limit", 2, status=1)
    assert "in common: seed" not in said and "submits the 4 new or cancelled runs, and the 2 failed" in said
