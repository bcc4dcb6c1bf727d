"""What every backend must do: send each run once, again only when asked, and never from a command that only looks."""

import pytest
from conftest import PROGRAM, until
from standins.waiting import alive

EDITED = PROGRAM.replace('"version": 1', '"version": 2')
READ_ONLY = [
    "show s",
    "table s",
    "plot s -o ../plot.svg",
    "compare s a=1 a=2",
    "report s -o ../report.html",
    "logs s",
    "logs s 0",
    "harvest s",
    "export s",
    "list",
    "list manifests",
    "submit s 99 --dry-run",
    "retry s --dry-run",
    "cancel s --dry-run",
]


def states(lab):
    return [run["state"] for run in lab.runs()]


@pytest.mark.slow
def test_more_seeds_and_a_new_line_send_only_what_is_new(anywhere):
    anywhere.sweep("t.py --a 1")
    anywhere.cli("submit", "s", 2, "--wait")
    first = (anywhere.results() / "results_0.tar.gz").read_bytes()
    assert "nothing to submit" in anywhere.cli("submit", "s", 2)
    anywhere.sweep("t.py --a 0", "t.py --a 1", resources="0.5,0.1")
    anywhere.cli("submit", "s", 3, "--wait")
    assert [len(batch["runs"]) for batch in anywhere.batches()] == [2, 4]
    assert [(run["run"], run["params"]["a"], run["seed"]) for run in anywhere.runs()] == [
        (0, 1, 0), (1, 1, 1), (2, 0, 0), (3, 0, 1), (4, 0, 2), (5, 1, 2),
    ]  # fmt: skip
    assert (anywhere.results() / "results_0.tar.gz").read_bytes() == first
    assert anywhere.scheduler.jobs() == 6


@pytest.mark.slow
def test_submits_at_once_share_the_runs(anywhere):
    anywhere.sweep(f"t.py --tally {anywhere.outside}/tally")
    submits = [anywhere.start("submit", "s", seeds) for seeds in (4, 6, 4)]
    assert [submit.wait() for submit in submits] == [0, 0, 0]
    anywhere.cli("status", "s", "--wait")
    assert anywhere.tallied() == list(range(6)) and anywhere.scheduler.jobs() == 6
    assert sorted(run["seed"] for run in anywhere.runs()) == list(range(6))


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_submit_killed_as_its_jobs_are_accepted_loses_and_repeats_nothing(anywhere, moment):
    gate, program = anywhere.outside / "gate", f"t.py --tally {anywhere.outside}/tally"
    anywhere.sweep(program, f"{program} --until {gate} --a 1", f"{program} --until {gate} --a 2")
    anywhere.scheduler.kill_submit(moment, "s")
    assert (anywhere.scheduler.jobs() > 0) == (moment == "after")
    gate.touch()
    anywhere.cli("submit", "s", "--wait")
    assert anywhere.counts() == {"done": 3} and sorted(anywhere.files()) == ["0.json", "1.json", "2.json"]
    assert anywhere.tallied() == [0, 1, 2] and anywhere.scheduler.jobs() == 3


@pytest.mark.slow
def test_cancel_ends_running_and_queued_runs_and_submit_sends_them_again(anywhere):
    outside = anywhere.outside
    anywhere.write(
        "waits.sh",
        f"""
        python t.py --until {outside}/gate --tally {outside}/tally &
        echo $$ $! > {outside}/draft$HTSWEEP_RUN
        mv {outside}/draft$HTSWEEP_RUN {outside}/pids$HTSWEEP_RUN
        wait
        """,
    )
    anywhere.sweep("bash waits.sh")

    def living(run):
        pids = outside / f"pids{run}"
        return sum(map(alive, pids.read_text().split())) if pids.exists() else 0

    submit = anywhere.start("submit", "s", 4, "--max-parallel", 1)
    until(lambda: living(0) == 2)
    until(lambda: states(anywhere) == ["running", "queued", "queued", "queued"])
    assert "would cancel 4 runs" in anywhere.cli("cancel", "s", "--dry-run")
    assert "cancelled 1 run " in anywhere.cli("cancel", "s", "--run", 1)
    assert states(anywhere) == ["running", "cancelled", "queued", "queued"] and living(0) == 2

    assert "cancelled 1 run " in anywhere.cli("cancel", "s", "--run", 0)
    until(lambda: not living(0))
    until(lambda: states(anywhere) == ["cancelled", "cancelled", "running", "queued"])
    until(lambda: living(2) == 2)

    assert "cancelled 2 runs" in anywhere.cli("cancel", "s")
    until(lambda: not living(2))
    submit.wait(timeout=180)
    anywhere.cli("status", "s", "--wait", status=1)
    assert anywhere.counts() == {"cancelled": 4}
    assert sorted(path.name for path in outside.glob("pids*")) == ["pids0", "pids2"]

    (outside / "gate").touch()
    anywhere.cli("submit", "s", "--wait")
    assert anywhere.counts() == {"done": 4} and anywhere.tallied() == [0, 1, 2, 3]


@pytest.mark.slow
def test_retry_keeps_the_code_and_settings_while_submit_and_rerun_take_todays(anywhere):
    mended, tally = anywhere.outside / "mended", anywhere.outside / "tally"
    anywhere.settings("env: {SENT: first}")
    anywhere.sweep(f"t.py --bad-seeds 1,2 --mended {mended} --tally {tally}")
    anywhere.cli("submit", "s", 4, "--wait", status=1)
    first = [(anywhere.results() / f"results_{run}.tar.gz").read_bytes() for run in range(4)]
    anywhere.write("t.py", EDITED)
    anywhere.settings("env: {SENT: later}")
    mended.touch()

    anywhere.cli("retry", "s", "--run", "0,1", "--wait")
    assert states(anywhere) == ["done", "done", "failed", "done"]
    anywhere.cli("submit", "s", "--run", "2,3", "--rerun", "--accept-changes", "--wait")

    assert [(seen["version"], seen["env"]["SENT"]) for seen in map(anywhere.merged, range(4))] == [
        (1, "first"), (1, "first"), (2, "later"), (2, "later"),
    ]  # fmt: skip
    assert sorted(anywhere.files()) == ["0.json", "1.json", "2.json", "3.json"]
    assert anywhere.tallied() == [0, 1, 1, 2, 2, 3, 3]
    assert [(run["state"], run["attempts"]) for run in anywhere.runs()] == [("done", 1), *[("done", 2)] * 3]
    kept = sorted(anywhere.results().glob("attempts/run_*/*/results_*.tar.gz"))
    assert [path.read_bytes() for path in kept] == first[1:]
    assert "KeyError" in kept[0].with_name("run_1.err").read_text() and anywhere.log(1, "err") == "err of 1\n"


def test_a_dry_run_changes_nothing(anywhere):
    anywhere.sweep("t.py")
    before = anywhere.tree()
    assert "would submit 3 runs" in anywhere.cli("submit", "s", 3, "--dry-run")
    assert anywhere.tree() == before and anywhere.scheduler.jobs() == 0


@pytest.mark.slow
def test_read_only_commands_start_no_job_though_work_is_waiting(anywhere):
    scheduler, seeds = anywhere.scheduler, 2
    anywhere.write("score.sh", "printf 'step,return\\n1,%s\\n' $2 > results/$HTSWEEP_RUN.csv; [ $2 != 3 ]")
    anywhere.sweep("bash score.sh --a 1", "bash score.sh --a 2", "bash score.sh --a 3")
    anywhere.cli("submit", "s", "--wait", status=1)
    scheduler.leave_work_waiting("s", seeds, "--where", "a=1,2")

    started_a_job, changed_a_file = [], []
    for command in READ_ONLY:
        jobs, tree = scheduler.jobs(), anywhere.tree()
        anywhere.cli(*command.split())
        if command.endswith("--dry-run") and anywhere.tree() != tree:
            changed_a_file.append(command)
        if scheduler.jobs() != jobs:
            started_a_job.append(command)
            seeds += 1  # so that the next command has work to find too
            scheduler.leave_work_waiting("s", seeds, "--where", "a=1,2")

    jobs = scheduler.jobs()
    anywhere.cli("submit", "s", seeds, "--where", "a=1,2", "--wait")
    assert scheduler.jobs() > jobs, "no work was waiting"
    assert not changed_a_file, f"these changed a file: {', '.join(changed_a_file)}"
    assert not started_a_job, f"these started a job: {', '.join(started_a_job)}"
