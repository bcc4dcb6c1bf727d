"""Every backend must submit each run once, again only when asked, and never from a read-only command."""

import pytest

from htsweep.testing import PROGRAM, Scheduler, ScratchProject, alive, until
from htsweep.testing.contract.marks import slow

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


def states(project: ScratchProject) -> list[str]:
    return [run["state"] for run in project.runs()]


@slow
def test_more_seeds_and_a_new_command_submit_only_the_new_runs(project: ScratchProject, scheduler: Scheduler) -> None:
    project.sweep("t.py --a 1")
    project.cli("submit", "s", 2, "--wait")
    first = (project.results() / "results_0.tar.gz").read_bytes()
    assert "nothing to submit" in project.cli("submit", "s", 2)
    project.sweep("t.py --a 0", "t.py --a 1", resources="0.5,0.1")
    project.cli("submit", "s", 3, "--wait")
    assert [len(batch["runs"]) for batch in project.batches()] == [2, 4]
    assert [(run["run"], run["params"]["a"], run["seed"]) for run in project.runs()] == [
        (0, 1, 0), (1, 1, 1), (2, 0, 0), (3, 0, 1), (4, 0, 2), (5, 1, 2),
    ]  # fmt: skip
    assert (project.results() / "results_0.tar.gz").read_bytes() == first
    assert scheduler.count_jobs() == 6


@slow
def test_concurrent_submits_queue_each_run_once(project: ScratchProject, scheduler: Scheduler) -> None:
    project.sweep(f"t.py --tally {project.outside}/tally")
    submits = [project.start("submit", "s", seeds) for seeds in (4, 6, 4)]
    assert [submit.wait() for submit in submits] == [0, 0, 0]
    project.cli("status", "s", "--wait")
    assert project.tallied() == list(range(6)) and scheduler.count_jobs() == 6
    assert sorted(run["seed"] for run in project.runs()) == list(range(6))


@slow
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_killed_submit_loses_and_repeats_no_run(project: ScratchProject, scheduler: Scheduler, moment: str) -> None:
    """`poll` must tell whether the scheduler received a batch that has no receipt."""
    gate, program = project.outside / "gate", f"t.py --tally {project.outside}/tally"
    project.sweep(program, f"{program} --until {gate} --a 1", f"{program} --until {gate} --a 2")
    scheduler.kill_submit(moment, "s")
    assert (scheduler.count_jobs() > 0) == (moment == "after")
    gate.touch()
    project.cli("submit", "s", "--wait")
    assert project.counts() == {"done": 3} and sorted(project.files()) == ["0.json", "1.json", "2.json"]
    assert project.tallied() == [0, 1, 2] and scheduler.count_jobs() == 3


@slow
def test_cancel_stops_running_and_queued_runs_and_submit_queues_them_again(project: ScratchProject) -> None:
    """This also needs `max_parallel`, and jobs that start in order."""
    outside = project.outside
    project.write(
        "waits.sh",
        f"""
        python t.py --until {outside}/gate --tally {outside}/tally &
        echo $$ $! > {outside}/draft$HTSWEEP_RUN
        mv {outside}/draft$HTSWEEP_RUN {outside}/pids$HTSWEEP_RUN
        wait
        """,
    )
    project.sweep("bash waits.sh")

    def count_processes(run: int) -> int:
        pids = outside / f"pids{run}"
        return sum(map(alive, pids.read_text().split())) if pids.exists() else 0

    submit = project.start("submit", "s", 4, "--max-parallel", 1)
    until(lambda: count_processes(0) == 2)
    until(lambda: states(project) == ["running", "queued", "queued", "queued"])
    assert "would cancel 4 runs" in project.cli("cancel", "s", "--dry-run")
    assert "cancelled 1 run " in project.cli("cancel", "s", "--run", 1)
    assert states(project) == ["running", "cancelled", "queued", "queued"] and count_processes(0) == 2

    assert "cancelled 1 run " in project.cli("cancel", "s", "--run", 0)
    until(lambda: not count_processes(0))
    until(lambda: states(project) == ["cancelled", "cancelled", "running", "queued"])
    until(lambda: count_processes(2) == 2)

    assert "cancelled 2 runs" in project.cli("cancel", "s")
    until(lambda: not count_processes(2))
    submit.wait(timeout=180)
    project.cli("status", "s", "--wait", status=1)
    assert project.counts() == {"cancelled": 4}
    assert sorted(path.name for path in outside.glob("pids*")) == ["pids0", "pids2"]

    (outside / "gate").touch()
    project.cli("submit", "s", "--wait")
    assert project.counts() == {"done": 4} and project.tallied() == [0, 1, 2, 3]


@slow
def test_retry_uses_the_old_code_and_settings_and_rerun_the_current_ones(project: ScratchProject) -> None:
    fixed, tally = project.outside / "fixed", project.outside / "tally"
    project.settings("env: {SENT: first}")
    project.sweep(f"t.py --bad-seeds 1,2 --mended {fixed} --tally {tally}")
    project.cli("submit", "s", 4, "--wait", status=1)
    first = [(project.results() / f"results_{run}.tar.gz").read_bytes() for run in range(4)]
    project.write("t.py", EDITED)
    project.settings("env: {SENT: later}")
    fixed.touch()

    project.cli("retry", "s", "--run", "0,1", "--wait")
    assert states(project) == ["done", "done", "failed", "done"]
    project.cli("submit", "s", "--run", "2,3", "--rerun", "--accept-changes", "--wait")

    assert [(seen["version"], seen["env"]["SENT"]) for seen in map(project.merged, range(4))] == [
        (1, "first"), (1, "first"), (2, "later"), (2, "later"),
    ]  # fmt: skip
    assert sorted(project.files()) == ["0.json", "1.json", "2.json", "3.json"]
    assert project.tallied() == [0, 1, 1, 2, 2, 3, 3]
    assert [(run["state"], run["attempts"]) for run in project.runs()] == [("done", 1), *[("done", 2)] * 3]
    kept = sorted(project.results().glob("attempts/run_*/*/results_*.tar.gz"))
    assert [path.read_bytes() for path in kept] == first[1:]
    assert "KeyError" in kept[0].with_name("run_1.err").read_text() and project.log(1, "err") == "err of 1\n"


def test_a_dry_run_changes_nothing(project: ScratchProject, scheduler: Scheduler) -> None:
    project.sweep("t.py")
    before = project.tree()
    assert "would submit 3 runs" in project.cli("submit", "s", 3, "--dry-run")
    assert project.tree() == before and scheduler.count_jobs() == 0


@slow
def test_read_only_commands_start_no_job_though_work_is_waiting(project: ScratchProject, scheduler: Scheduler) -> None:
    """Only `submit` and `submit_pending` may start jobs; `poll` and `fetch` may not."""
    seeds = 2
    project.write("score.sh", "printf 'step,return\\n1,%s\\n' $2 > results/$HTSWEEP_RUN.csv; [ $2 != 3 ]")
    project.sweep("bash score.sh --a 1", "bash score.sh --a 2", "bash score.sh --a 3")
    project.cli("submit", "s", "--wait", status=1)
    scheduler.leave_work_waiting("s", seeds, "--where", "a=1,2")

    started_a_job, changed_a_file = [], []
    for command in READ_ONLY:
        jobs, tree = scheduler.count_jobs(), project.tree()
        project.cli(*command.split())
        if command.endswith("--dry-run") and project.tree() != tree:
            changed_a_file.append(command)
        if scheduler.count_jobs() != jobs:
            started_a_job.append(command)
            seeds += 1  # so that the next command has work to find too
            scheduler.leave_work_waiting("s", seeds, "--where", "a=1,2")

    jobs = scheduler.count_jobs()
    project.cli("submit", "s", seeds, "--where", "a=1,2", "--wait")
    assert scheduler.count_jobs() > jobs, "no work was waiting"
    assert not changed_a_file, f"these changed a file: {', '.join(changed_a_file)}"
    assert not started_a_job, f"these started a job: {', '.join(started_a_job)}"
