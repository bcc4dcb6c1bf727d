"""Searches from the command line: what is submitted, stored and shown, locally and on a pool."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers.inspection import json_rows
from helpers.synthetic_sweeps import legend
from helpers.tuned_project import EXPECTED_SEEDS, SMALL_SEARCH, submitted_seeds, write_tuned_sweep
from matplotlib.colors import to_hex

import htsweep
from htsweep.engine.tuning import driver
from htsweep.ops import stages
from htsweep.store.batch import SearchEnd
from htsweep.testing import until

pytestmark = pytest.mark.slow


def mark(lab, name):
    (lab.outside / name).touch()
    return lab.outside / name


def winners(lab, *words):
    return [(one["group"], one["params"], one["score"], one["confirmed"]) for one in lab.json("best", *words)["best"]]


def search_ending(lab):
    found = sorted(lab.results().glob("records/batch_*/ended.json"), key=lambda path: int(path.parent.name[6:]))
    return json.loads(found[-1].read_text())["how"] if found else None


def queued(lab):
    return lab.condor("condor_q", "-constraint", f'regexp("^{lab.outside}/", Iwd)', "-af", "JobUniverse").split()


WINNER = [({}, {"x": 5}, pytest.approx(50 + 1 / 3), 49.5)]


def test_tuning_runs_to_its_end_on_every_backend(anywhere):
    write_tuned_sweep(
        anywhere, settings=SMALL_SEARCH.partition("\n")[0] if "follow_interval" in anywhere.extra else SMALL_SEARCH
    )
    assert "search finished" in anywhere.cli("submit", "s", "--wait")
    assert submitted_seeds(anywhere) == EXPECTED_SEEDS and winners(anywhere, "s") == WINNER
    batches = anywhere.batches()
    assert "nothing to submit" in anywhere.cli("submit", "s") and anywhere.batches() == batches


def test_show_and_a_dry_run_give_the_plan_and_change_nothing(local):
    before = write_tuned_sweep(local, range(128), "ab", "tune: {for_each: env}").tree()
    assert "360 runs in total, 28% of the 1,280 of a grid with 5 seeds" in local.said("show", "s")
    assert [stage["runs"] for stage in local.json("show", "s")["search"]["plan"]] == [256, 64, 20, 20]
    assert "would submit 256 runs" in local.cli("submit", "s", "--dry-run")
    assert local.tree() == before


def test_runs_that_are_done_count_and_added_configurations_join(local):
    write_tuned_sweep(local, range(1, 5))
    assert "is not tuned" in local.cli("submit", "s", 1)
    assert "search" not in local.json("status", "s")
    local.cli("submit", "s")
    assert winners(local, "s")[0][1] == {"x": 4}
    write_tuned_sweep(local).cli("submit", "s")
    assert (
        submitted_seeds(local) == EXPECTED_SEEDS | {2: [0, 1], 3: [0, 1, 2], 4: EXPECTED_SEEDS[5]}
        and winners(local, "s") == WINNER
    )
    assert local.tallied() == list(range(16))
    found = [(row["x"], row["seed-role"]) for row in json_rows(local, "table", "s")]
    assert found[-4:] == [(4, "choosing"), (4, "other"), (5, "choosing"), (5, "confirming")]


def test_options_of_a_search_hold_until_seeds_are_given(local):
    write_tuned_sweep(local, [1, 2], settings="").cli("submit", "s", "-s", "tune.seeds=1,2", "-s", "tune.confirm=1")
    write_tuned_sweep(local, [1, 2, 3], settings="").cli("submit", "s")
    assert submitted_seeds(local)[3] == [0, 1, 1000]
    local.cli("submit", "s", "-s", "tune.confirm=2")
    assert submitted_seeds(local)[3] == [0, 1, 1000, 1001] and " search " in local.cli("list", "manifests")
    assert "leave out the seeds" in local.cli("submit", "s", 3, "-s", "tune.confirm=1", status=2)
    assert "start a new search with -s name=" in local.cli("submit", "s", "--rerun", status=2)
    local.cli("submit", "s", 3)
    assert submitted_seeds(local)[1] == [0, 1, 2]


def test_a_trial_starts_no_search(local):
    assert "start no search" in write_tuned_sweep(local).cli("submit", "s", "--limit", 2)
    assert local.counts() == {"done": 2, "new": 3} and search_ending(local) is None


def test_a_metric_that_no_run_has_stops_the_search_with_one_message(local):
    write_tuned_sweep(local, tasks="ab", settings=SMALL_SEARCH.replace("confirm", "metric: retrun, confirm"))
    said = local.cli("submit", "s", status=2)
    assert said.count("no metric 'retrun'") == 1 and "did you mean 'return'" in said and "htsweep.yaml:2" in said
    assert local.counts() == {"done": 10} and "search stopped" in local.cli("status", "s", "--wait", status=1)
    write_tuned_sweep(local, tasks="ab", settings=SMALL_SEARCH.replace("confirm", "metric: loss, confirm")).cli(
        "submit", "s"
    )
    assert winners(local, "s") == [({"env": task}, {"x": 1}, 1, 1) for task in "ab"]
    assert winners(local, "s", "-m", "return")[0][1:] == ({"x": 3}, 30.5, None)


def test_tables_use_the_tuned_score_unless_another_is_named(local):
    rules = SMALL_SEARCH.replace("confirm", "metric: loss, goal: max, score: best, confirm")
    write_tuned_sweep(local, [1, 2], settings=rules).cli("submit", "s")
    assert set(local.scores()) == {9} and set(local.scores("s", "--score", "final")) == {1, 2}
    said = local.said("best", "s", "-o", "commands/final.txt")
    assert "tuning used best loss" in said and "fewer than 5 seeds" in said
    local.settings(rules + "metric: return")
    assert set(local.scores()) == {0} and winners(local, "s")[0][2] == 0  # the return where the loss was best
    assert max(local.scores("s", "--select-by", "return")) == 21


def test_an_evaluation_keeps_the_kinds_of_seeds_apart_too(local):
    write_tuned_sweep(local, [1, 2]).cli("submit", "s")
    local.write("experiments/all.yaml", "command: bash p.sh --x 7\nsources: [s]")
    local.write("experiments/won.yaml", "command: bash p.sh --x 7\nsources: {sweep: s, where: {seed-role: confirming}}")
    for name in ("all", "won"):
        local.cli("submit", name)
    assert [run["seed"] for run in local.runs("won")] == [1000, 1001]
    local.cli("bundle", "all", "-o", "all.zip")
    for name in ("all", "all.zip"):
        found = [(row["seed-role"], row["seeds"]) for row in json_rows(local, "table", name)]
        assert found == [("choosing", 3), ("choosing", 3), ("confirming", 2)]


def test_a_program_that_wrote_no_metric_is_fixed_and_its_first_round_run_again(local):
    program = (write_tuned_sweep(local).root / "p.sh").read_text()
    local.write("p.sh", "true")
    assert "submit --rerun" in local.said("submit", "s", status=2)
    local.write("p.sh", program)
    local.cli("submit", "s", "--rerun")
    assert (
        submitted_seeds(local) == {x: [0, *seeds] for x, seeds in EXPECTED_SEEDS.items()}
        and winners(local, "s") == WINNER
    )


def test_a_crash_counts_and_a_machine_failure_does_not(local):
    write_tuned_sweep(local, range(1, 7), settings=SMALL_SEARCH + "recovery: {machine_retries: 0}")
    crash = mark(local, "crash-6")
    mark(local, "ill-5")
    local.cli("submit", "s", status=1)
    assert (
        submitted_seeds(local) == EXPECTED_SEEDS | {5: [0, *EXPECTED_SEEDS[5]], 6: [0]}
        and winners(local, "s") == WINNER
    )
    crash.unlink()
    local.cli("retry", "s")
    assert local.json("status", "s")["search"]["state"] == "reopened"
    local.cli("submit", "s")
    assert winners(local, "s")[0][1] == {"x": 6}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_search_that_is_interrupted_continues_with_the_same_command(local, how):
    hold = mark(write_tuned_sweep(local), "hold-4-1")
    child = local.start("submit", "s")
    until(lambda: (local.outside / "tally").exists() and len(local.tallied()) == 8)
    assert local.json("status", "s")["search"]["groups"][0]["stage"] == "round 2 of 3"
    child.send_signal(how)
    child.wait()
    hold.unlink()
    until(lambda: "running" not in local.counts())
    batches = local.batches()
    assert "search interrupted" in local.cli("status", "s") and local.batches() == batches
    local.cli("submit", "s")
    assert winners(local, "s") == WINNER and len(list(local.results().glob("records/decisions/*"))) == 3


def test_cancel_ends_the_whole_search(lab):
    hold = mark(write_tuned_sweep(lab), "hold-1")
    child = lab.start("submit", "s")
    until(lambda: (lab.outside / "tally").exists() and len(lab.tallied()) > 5)
    assert "round 2 of 3" in lab.cli("status", "s")
    assert "ended the search" in lab.cli("cancel", "s", "--now")
    child.wait()
    hold.unlink()
    assert "search cancelled" in lab.cli("status", "s", "--wait", status=1)
    assert lab.counts() == {"done": 5, "cancelled": 3}
    if lab.backend == "condor":
        until(lambda: not queued(lab))
    lab.cli("submit", "s", "--wait")
    assert winners(lab, "s") == WINNER


def test_two_commands_at_once_run_nothing_twice(lab):
    write_tuned_sweep(lab)
    children = [lab.start("submit", "s", "--wait") for _ in range(2)]
    assert [child.communicate() and child.returncode for child in children] == [0, 0]
    assert submitted_seeds(lab) == EXPECTED_SEEDS and lab.tallied() == list(range(12))


def our_processes(lab):
    """The processes of htsweep's on the access point that work on this project."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            words, folder = (process / "cmdline").read_bytes().split(b"\0"), os.readlink(process / "cwd")
        except OSError:
            continue
        if any(word.startswith(b"htsweep") for word in words) and folder.startswith(str(lab.root)):
            found.append(int(process.name))
    return found


def killed(process):
    try:
        os.kill(process, signal.SIGKILL)
    except ProcessLookupError:
        return False
    return True


@pytest.mark.alone
def test_tuning_finishes_unattended_despite_a_killed_controller_and_a_restarted_scheduler(pool):
    write_tuned_sweep(pool, settings=SMALL_SEARCH.replace("interval: 1", "interval: 3"))
    pool.forked = False
    holds = [mark(pool, "hold-1"), mark(pool, "hold-2")]
    assert "queued 5 runs" in pool.cli("submit", "s")
    pool.write("p.sh", "exit 1")
    (pool.root / "commands/s.txt").unlink()
    until(lambda: (pool.outside / "tally").exists() and len(pool.tallied()) == 8)

    polls = [time.sleep(0.1) or bool(our_processes(pool)) for _ in range(80)]
    assert True in polls and polls.count(False) > 20
    log = pool.results() / "records/batch_1/wait.dag.dagman.out"
    deadline = time.monotonic() + 300
    while "died on signal 9" not in log.read_text():  # a controller job may end just before the signal comes
        assert time.monotonic() < deadline, "DAGMan never logged a killed controller job"
        until(lambda: any(map(killed, our_processes(pool))))
        time.sleep(2)
    until(lambda: our_processes(pool), 60)
    born = pool.condor("condor_status", "-schedd", "-af", "DaemonStartTime")
    pool.condor("condor_restart", "-fast", "-daemon", "schedd")
    until(lambda: subprocess.getoutput("condor_status -schedd -af DaemonStartTime") not in ("", born.strip()))
    for hold in holds:
        hold.unlink()

    until(lambda: search_ending(pool), 300)
    until(lambda: not queued(pool))
    assert search_ending(pool) == "finished" and not our_processes(pool)
    assert (
        submitted_seeds(pool) == EXPECTED_SEEDS and pool.tallied() == list(range(12)) and winners(pool, "s") == WINNER
    )


def test_concurrent_and_killed_controllers_decide_once(pool):
    write_tuned_sweep(pool, settings=SMALL_SEARCH.replace("interval: 1", "interval: 1h"))
    pool.cli("submit", "s")
    command, delay = [sys.executable, "-m", "htsweep.ops.stages", pool.root, "s", "1"], 0.0
    deadline = time.monotonic() + 300
    while not search_ending(pool) and time.monotonic() < deadline:
        doomed, other = (subprocess.Popen(command, env=pool.env, stderr=subprocess.PIPE) for _ in range(2))
        time.sleep(delay := (delay + 0.37) % 1.5)
        doomed.kill()
        doomed.communicate()
        assert b"Traceback" not in other.communicate()[1]
    assert (
        submitted_seeds(pool) == EXPECTED_SEEDS and pool.tallied() == list(range(12)) and winners(pool, "s") == WINNER
    )


def test_a_straggler_does_not_hold_up_the_search(pool):
    hold = mark(write_tuned_sweep(pool, settings=SMALL_SEARCH.replace("confirm", "patience: 20s, confirm")), "hold-1-0")
    pool.cli("submit", "s")
    until(lambda: search_ending(pool), 400)
    assert submitted_seeds(pool)[1][:2] == [0, 1] and winners(pool, "s")[0][1] == {"x": 5}
    hold.unlink()


def test_a_search_whose_first_runs_are_refused_is_not_kept(pool):
    write_tuned_sweep(pool, settings=SMALL_SEARCH + "submit: {+Broken: '1 +'}")
    assert "condor_submit failed" in pool.cli("submit", "s", status=1)
    until(lambda: not queued(pool))


def test_a_refusal_does_not_end_a_search_that_is_under_way(pool):
    hold = mark(write_tuned_sweep(pool, settings=SMALL_SEARCH.replace("interval: 1", "interval: 1h")), "hold-0")
    pool.cli("submit", "s")
    pool.cli("cancel", "s", "--run", 4, "--now")
    pool.shim("condor_submit", "echo 'ERROR: too many jobs' >&2; exit 1")
    assert "too many jobs" in pool.cli("submit", "s", status=1) and search_ending(pool) is None
    hold.unlink()


def test_a_search_that_is_cancelled_while_a_controller_reads_submits_no_more(pool, monkeypatch):
    hold = mark(write_tuned_sweep(pool, settings=SMALL_SEARCH.replace("interval: 1", "interval: 1h")), "hold-0")
    pool.cli("submit", "s")
    pool.await_first_wake()
    hold.unlink()
    pool.condor("condor_wait", str(pool.results() / "records/batch_2/events.log"))
    decide = driver._make_decisions

    def cancelled_meanwhile(state, *more):
        state.search.mark_search_ended(SearchEnd("cancelled"))
        return decide(state, *more)

    monkeypatch.setattr(driver, "_make_decisions", cancelled_meanwhile)
    assert stages.run_controller_step(str(pool.root), "s", "1") == 0
    assert search_ending(pool) == "cancelled" and submitted_seeds(pool) == {x: [0] for x in EXPECTED_SEEDS}


def test_later_rounds_keep_their_side_and_get_their_own_inputs(local):
    write_tuned_sweep(local, [1, 2], settings="tune: {seeds: [1, 2], confirm: 1}\ninputs: ['data/{seed}.txt']\n")
    for seed in (0, 1, 1000):
        local.write(f"data/{seed}.txt", str(seed))
    script = (local.root / "p.sh").read_text() + "cat data/$HTSWEEP_SEED.txt\n"
    local.write("p.sh", script + "echo old")
    old = local.commit()
    local.write("p.sh", script + "echo new")
    local.cli("submit", "s", "-s", f"sides={{old: {{commit: '{old}'}}, new: {{}}}}")
    runs = local.runs()
    assert len(runs) == 10 and all(local.log(run["run"]) == f"{run['seed']}{run['params']['side']}\n" for run in runs)
    local.cli("env", "clean", "--days", 0)
    assert len(list(local.root.glob("staging/inputs-*"))) == 3


def test_optuna_draws_from_the_stored_ranges(lab):
    write_tuned_sweep(lab, settings="follow_interval: 1\nmemory: 0.25\ndisk: 0.1")
    text = """
        command: bash p.sh
        random: {samples: 3, params: {x: {int_uniform: [1, 1000]}}}
        tune: {sampler: optuna, trials: 6, parallel: 3, seeds: [1, 2], keep: [2], confirm: 1}
    """
    lab.write("experiments/o.yaml", text)
    lab.cli("submit", "o", "--wait")
    seeds = submitted_seeds(lab, "o")
    assert seeds[max(seeds)] == [0, 1, 1000] and winners(lab, "o")[0][1] == {"x": max(seeds)}
    waves = [json.loads(path.read_text()) for path in lab.results("o").glob("records/decisions/draw-*/*")]
    drawn = [int(trial["values"]["x"]) for wave in waves for trial in wave["trials"]]
    assert len(drawn) == 6 and set(drawn) == set(seeds) and any("Optuna" in wave["reason"] for wave in waves)
    assert lab.counts("o") == {"done": len(seeds) + 3}


def test_tables_and_plots_never_mix_the_two_kinds_of_seeds(local):
    write_tuned_sweep(local, tasks="ab").cli("submit", "s")
    found = [
        (row["x"], row["seed-role"], row["seeds"], row["mean"]) for row in json_rows(local, "table", "s", "-w", "env=a")
    ]
    assert found[-2:] == [(5, "choosing", 3, pytest.approx(50 + 1 / 3)), (5, "confirming", 2, 49.5)]
    assert [row["runs"] for row in json_rows(local, "table", "s", "--group", "env")] == [10, 2, 10, 2]
    assert [row["a"] for row in json_rows(local, "table", "s", "--pivot", "env")] == [49.5]
    assert [row["mean"] for row in json_rows(local, "table", "s", "--best-over", "x")] == [
        pytest.approx(50 + 1 / 3)
    ] * 2
    assert json_rows(local, "compare", "s", "x=4", "x=5")[0]["seeds"] == "3/3"

    def drawn(**options):
        figure = htsweep.plot("s", project=local.root, where="env=a", **options)
        return figure.caption, [line.get_ydata()[-1] for line in figure.axes[0].lines if len(line.get_ydata()) > 1]

    caption, ends = drawn()
    assert ends == [49.5] and "fresh seeds" in caption
    assert drawn(x="x")[1][0] == pytest.approx(50 + 1 / 3)
    local.cli("report", "s")
    assert "fresh seeds" in (local.results() / "report.html").read_text()


@pytest.mark.parametrize("tuned", ["--x {x}", "--opt o{x} --x {x}", "--algo o{x} --x {x}"])
def test_a_tuned_hyperparameter_does_not_define_a_method(local, tuned):
    write_tuned_sweep(local, settings="tune: {for_each: [env, size], seeds: [1], confirm: 2}")
    best = {"--env a --size 2": 3, "--env b --size 2": 2, "--env a --size 16": 3, "--env b --size 16": 3}
    local.sweep(*(f"bash p.sh {search} {tuned.format(x=x)}" for search in best for x in (1, best[search])))
    local.write("experiments/e.yaml", "command: bash p.sh --x 7\nsources: {sweep: s, where: {seed-role: confirming}}")
    for name in ("s", "e"):
        local.cli("submit", name)
    local.cli("bundle", "e", "-o", "e.zip")
    for name in ("s", "e", str(local.root / "e.zip")):
        assert list(legend(htsweep.plot(name, project=local.root))) == ["2", "16"]
    whole, part = (htsweep.plot("s", project=local.root, where=where) for where in ([], "size=16"))
    assert to_hex(part.axes[0].lines[0].get_color()) == legend(whole)["16"]
    assert [(row["size"], row["mean"]) for row in json_rows(local, "table", "s", "--aggregate")] == [
        (2, 24.5),
        (16, 29.5),
    ]
    assert [(row["2"], row["16"]) for row in json_rows(local, "table", "s", "--pivot", "size")] == [
        (29.5, 29.5),
        (19.5, 29.5),
    ]
    assert [row["env"] for row in json_rows(local, "compare", "s")] == ["a", "b", "all"]


def test_a_hyperparameter_tuned_in_one_sweep_may_name_the_methods_of_another(local):
    write_tuned_sweep(local, settings="tune: {for_each: [env], seeds: [1], confirm: 2}")
    tried = {"a": (1, 3), "b": (1, 2)}
    local.sweep(*(f"bash p.sh --env {env} --opt o{x} --x {x}" for env in tried for x in tried[env]))
    local.cli("submit", "s")
    won = "sources: {sweep: s, where: {seed-role: confirming}}"
    local.write("experiments/e.yaml", f"command: bash p.sh\nsweep_params: {{opt: [o2, o3]}}\n{won}")
    own = [("a", "o2", 1), ("b", "o2", 2), ("a", "o3", 3), ("b", "o3", 4)]
    local.write("commands/t.txt", "".join(f"bash p.sh --env {env} --opt {opt} --x {x}\n" for env, opt, x in own))
    local.settings("")
    local.cli("submit", "e")
    local.cli("submit", "t", 2)
    assert list(legend(htsweep.plot("e", project=local.root))) == ["o2", "o3"]
    lines = legend(htsweep.plot(["s", "t"], project=local.root))
    assert [line for line in lines if line.startswith("t")] == ["t, o2", "t, o3"]


def test_a_search_survives_a_bundle_a_new_name_and_the_loss_of_its_tarballs(local):
    write_tuned_sweep(local).cli("submit", "s")
    local.cli("bundle", "s", "-o", "s.tar.gz")
    local.cli("rename", "s", "t")
    for tarball in local.results("t").glob("*.tar.gz"):
        tarball.unlink()
    shutil.rmtree(local.results("t") / "records/cache")
    assert winners(local, "s.tar.gz") == winners(local, "t") == WINNER
    write_tuned_sweep(local, range(1, 7))
    (local.root / "commands/s.txt").replace(local.root / "commands/t.txt")
    local.cli("submit", "t")
    assert winners(local, "t")[0][1] == {"x": 6}


def test_remove_ends_a_search_first(pool):
    mark(write_tuned_sweep(pool), "hold-0")
    pool.cli("submit", "s")
    assert "has active runs" in pool.cli("rename", "s", "t", status=2)
    pool.cli("remove", "s", "--yes")
    until(lambda: not queued(pool))


def test_the_winners_run_on_seeds_by_name_whatever_the_project_tunes(local):
    write_tuned_sweep(local, tasks="ab").cli("submit", "s")
    local.cli("best", "s", "-o", "commands/final.txt")
    assert "not tuned" not in local.cli("submit", "final", "100-102")
    local.cli("submit", "final", "3,8,101")
    assert [run["seed"] for run in local.runs("final")] == [100, 101, 102, 100, 101, 102, 3, 8, 3, 8]
    assert "nothing to submit" in local.cli("submit", "final")
    assert htsweep.submit("final", range(102, 104), project=local.root).count == 2
    assert local.counts("final") == {"done": 12}


def test_seeds_are_added_until_compare_has_its_verdict(lab):
    write_tuned_sweep(lab, settings="follow_interval: 1\nruns_per_job: 5")
    lab.sweep(*(f"bash p.sh --env {task} --algo {algo} --x {x}" for task, algo, x in ("ap1", "aq9", "bp3", "bq3")))
    lab.cli("submit", "s", "100-104", "--until-decided", "algo", "--max-seeds", 8, "--wait")
    assert {x: sorted(set(seeds)) for x, seeds in submitted_seeds(lab).items()} == {
        1: list(range(100, 105)), 9: list(range(100, 105)), 3: list(range(100, 108)),
    }  # fmt: skip
    verdicts = [("a", "5/5", 80, "B is better"), ("b", "8/8", 0, "cannot be told apart")]
    for more in ([], ["algo=p", "algo=q"], ["-m", "return"]):
        found = json_rows(lab, "compare", "s", *more)
        assert [(row["env"], row["seeds"], row["B-A"], row["verdict"]) for row in found] == verdicts
    assert [row["env"] for row in json_rows(lab, "compare", "s", "-w", "env=b")] == ["b"]
    assert "its verdicts are corrected for that" in lab.said("compare", "s", "-m", "loss")
    assert "nothing to submit" in lab.cli("submit", "s")
    lab.cli("submit", "s", "7,", "--wait")
    assert "4 done runs of seeds or commands that the test did not ask for" in lab.said("compare", "s")


@pytest.mark.slow
def test_status_suggests_submit_and_not_best_once_configurations_are_added(local):
    assert "next: htsweep best s" in write_tuned_sweep(local).cli("submit", "s")
    said = write_tuned_sweep(local, xs=range(1, 7)).cli("status", "s")
    assert "next: htsweep submit s" in said and "htsweep best" not in said
