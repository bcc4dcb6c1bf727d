"""Recovery of jobs that a real Slurm cluster ends, mostly while no htsweep command is running."""

import json
import subprocess
import sys
import time

import pytest
from conftest import another_cluster
from helpers.inspection import slurm_arrays
from helpers.tuned_project import EXPECTED_SEEDS, SMALL_SEARCH, submitted_seeds, write_tuned_sweep
from standins import slurm_jobs

from htsweep.backends.slurm import task_state
from htsweep.backends.slurm.commands import QueueRow
from htsweep.testing import until

# Counts to 4, a step for each file in the gate's folder. Told to end, it saves and exits as its first argument says.
COUNTER = """
import os, signal, sys, time
from pathlib import Path
on_term, outside, run = sys.argv[1], Path(sys.argv[2]), os.environ["HTSWEEP_RUN"]
state = Path("results/state")
step = int(state.read_text()) if state.exists() else 0
def save(*_):
    state.write_text(str(step))
    sys.exit(int(on_term))
if on_term != "dies":
    signal.signal(signal.SIGTERM, save)
with open(outside / f"starts{run}", "a") as starts:
    print(step, file=starts)
Path("results/partial").write_text("half")
step += 1
(outside / f"waiting{run}").touch()
while not (outside / f"gate{run}").exists():
    time.sleep(0.1)
Path("results/whole").write_text(str(step))
"""
HOG = """
import os, sys, time
open(sys.argv[2], "a").write(f"{os.environ['HTSWEEP_RUN']}:{os.environ['SLURM_MEM_PER_NODE']} ")
print("the token is", os.environ.get("TOKEN"))
held = b"x" * (int(sys.argv[1]) << 20)
time.sleep(3 if held else 0)
"""


def counters(lab, *on_term):
    lab.write("c.py", COUNTER)
    lab.sweep(*(f"c.py {how} {lab.outside} --n {number}" for number, how in enumerate(on_term)))


def await_start(lab, *runs):
    for run in runs:
        until((lab.outside / f"waiting{run}").exists)
        (lab.outside / f"waiting{run}").unlink()


def let_end(lab, *runs):
    for run in runs:
        (lab.outside / f"gate{run}").touch()


def starts(lab, run):
    """Return the step from which each start resumed."""
    return list(map(int, (lab.outside / f"starts{run}").read_text().split()))


def kinds(lab):
    return [run["failure"] or run["state"] for run in lab.runs()]


def await_an_empty_queue(lab):
    until(lambda: not slurm_jobs(lab, "PENDING", "RUNNING", "COMPLETING"))


def slurm_says(*words):
    subprocess.run(words, check=True, capture_output=True, timeout=60)


def test_memory_grows_while_nobody_is_logged_in_and_only_the_run_that_needed_it_is_repeated(slurm):
    tally = slurm.outside / "tally"
    slurm.write("hog.py", HOG)
    slurm.env["TOKEN"] = "hunter2-hunter2"
    slurm.settings("recovery: {max_memory: 300MB}\nsecrets: [TOKEN]")
    sizes = (0, 150, 0, 0, 400, 0)
    slurm.sweep(*(f"hog.py {size} {tally} --n {n}" for n, size in enumerate(sizes)), resources="100MB,0.1")
    slurm.cli("submit", "s", "--runs-per-job", 3)
    await_an_empty_queue(slurm)
    assert sorted(tally.read_text().split()) == ["0:100", "1:100", "1:200", "2:200", "3:100", "4:100", "4:200", "4:300"]
    assert kinds(slurm) == ["done", "done", "done", "done", "out_of_memory", "new"]
    assert "retry s --kind out_of_memory --memory 600MB" in slurm.said("status", "s")
    assert "the token is" in slurm.log(4) and "hunter2" not in slurm.log(4)


@pytest.mark.parametrize(
    ("line", "file", "verdict", "tally"),
    [
        ("4:memory:/job_1/step_batch", "memory/job_1/step_batch/memory.oom_control", "done", [0, 1, 1, 2]),
        ("0::/job_1/step_batch", "job_1/step_batch/memory.events", "done", [0, 1, 1, 2]),
        ("0::/slurmd.service", "slurmd.service/memory.events", "crash", [0, 1, 2]),
    ],
    ids=["v1", "v2", "shared with other jobs"],
)
def test_a_kill_by_a_cgroup_which_leaves_the_job_alive_is_no_crash(slurm, line, file, verdict, tally):
    """This cluster has no cgroups. So the worker is shown files like the kernel's, and the program plays its part."""
    own = slurm.write(slurm.outside / "own", f"9:name=systemd:/\n{line}\n")
    events = slurm.write(slurm.outside / "cgroups" / file, "oom_kill_disable 0\noom_kill 3\n")
    main = (
        "import sys; sys.path.insert(0, sys.argv.pop(1)); from worker import job; from worker.runtime import machine; "
        f"machine.OWN_CGROUPS, machine.CGROUPS = '{own}', '{slurm.outside}/cgroups'; sys.exit(job.main())"
    )
    slurm.write("condor/job.sh", f'# htsweep\nexec {sys.executable} -c "{main}" worker-*.zip "$@"')
    killed = f"[ $SLURM_MEM_PER_NODE = 512 ] || {{ echo oom_kill 4 > {events}; kill -KILL $$; }}"
    begin = f"echo $HTSWEEP_RUN >> {slurm.outside}/tally"
    slurm.shell_sweep(f"{begin}; kill -KILL $$", f"{begin}; {killed}", begin, runs_per_job=3)
    slurm.cli("submit", "s", "--wait", status=1)
    assert kinds(slurm) == ["crash", verdict, "done"] and slurm.tallied() == tally


def test_a_job_is_resubmitted_after_its_node_fails_even_if_there_is_no_other(slurm):
    tried = slurm.outside / "tried"
    slurm.sweep(f"bash -c 'mkdir {tried} && kill -ILL $$; true'")
    slurm.cli("submit", "s", "--wait")
    requests = [json.loads(path.read_text())["request"] for path in sorted(slurm.results().rglob("array.json"))]
    assert [request[-1] for request in requests] == [[], ["localhost"], []] and slurm.runs()[0]["attempts"] == 2


def test_a_search_continues_automatically_after_a_killed_controller_job(slurm):
    caught = slurm.outside / "caught"
    slurm.shim("scontrol", f'[[ $PWD != */records/batch_* ]] || ! mkdir {caught} || kill -KILL $PPID; exec $REAL "$@"')
    write_tuned_sweep(slurm, settings=SMALL_SEARCH.partition("\n")[0])
    assert "continues automatically" in slurm.cli("submit", "s")
    await_an_empty_queue(slurm)
    assert (
        caught.exists()
        and submitted_seeds(slurm) == EXPECTED_SEEDS
        and len(set(slurm.tallied())) == len(slurm.tallied())
    )
    assert slurm.json("status", "s")["search"]["state"] == "finished"


def test_before_the_time_limit_a_job_continues_if_it_can_and_else_returns_its_files(slurm):
    """The limit is a real one, of a minute. Slurm's warning of it comes within half of that."""
    counters(slurm, "dies", 85)
    slurm.cli("submit", "s", "-s", "slurm.time=1m")
    await_start(slurm, 0, 1, 1)
    let_end(slurm, 1)
    said = slurm.said("status", "s", "--wait", status=1)
    assert kinds(slurm) == ["timeout", "done"] and "retry s --kind timeout -s slurm.time=1h" in said
    assert slurm.tarball("results_0.tar.gz") == {"results/partial": "half"}
    assert starts(slurm, 0) == [0] and starts(slurm, 1) == [0, 1] and slurm.files()["whole"] == "2"
    assert len(slurm_arrays(slurm)) == 1 and not list(slurm.results().rglob("*.checkpoint"))


def test_a_packed_job_that_is_out_of_time_leaves_its_other_runs_to_the_next_start(slurm):
    slurm.shim("scontrol", '[ $1 != requeue ] && exec $REAL "$@"')  # some sites forbid it
    counters(slurm, "dies", "dies", "dies")
    let_end(slurm, 0, 2)
    slurm.cli("submit", "s", "--runs-per-job", 3)
    for array in (0, 1):
        await_start(slurm, 1)
        until(lambda array=array: (slurm.results() / f"records/batch_1/arrays/{array}/receipt.json").exists())
        slurm_says("scancel", "--batch", "--signal=USR1", slurm_arrays(slurm)[array][0])
    slurm.cli("status", "s", "--wait", status=1)
    assert kinds(slurm) == ["done", "timeout", "done"]  # the second time, it had a whole job to itself
    assert [len(starts(slurm, run)) for run in range(3)] == [1, 2, 1]


def test_a_job_outlives_preemption_and_its_nodes_failure_as_often_as_the_settings_allow(slurm):
    """One test, since both need the spare node to themselves; and so does a run on two nodes."""
    down = ["slurm-admin", "scontrol", "update", "NodeName=spare", "State=DOWN", "Reason=test"]
    counters(slurm, 85)
    slurm.cli("submit", "s", "-s", "slurm.partition=spare", "-s", "slurm.wake_options.partition=main")
    await_start(slurm, 0)
    slurm_says("sbatch", "--partition=urgent", "--output=/dev/null", "--wrap=true")
    await_start(slurm, 0)
    let_end(slurm, 0)
    slurm.cli("status", "s", "--wait")
    assert starts(slurm, 0) == [0, 1] and [run["attempts"] for run in slurm.runs()] == [2]

    (slurm.outside / "gate0").unlink()
    counters(slurm, "dies")  # and here the warning of the time limit is sent for a preemption too
    slurm.cli(
        "submit", "s", "-s", "name=warned", "-s", "slurm.partition=graceful", "-s", "slurm.wake_options.partition=main"
    )
    await_start(slurm, 0)
    slurm_says("sbatch", "--partition=urgent", "--output=/dev/null", "--wrap=true")
    until(lambda: (slurm.outside / "waiting0").exists() or "failed" in slurm.counts("warned"))
    let_end(slurm, 0)
    slurm.cli("status", "warned", "--wait")

    for name in ("gate0", "waiting0"):
        (slurm.outside / name).unlink()
    counters(slurm, 85)
    words = ["-s", "slurm.partition=spare", "-s", "slurm.wake_options.partition=main"]
    slurm.cli("submit", "s", "--rerun", *words, "-s", "slurm.options=--no-requeue", "-s", "recovery.machine_retries=1")
    for _ in range(2):
        await_start(slurm, 0)
        slurm_says(*down)
        subprocess.run([*down[:4], "State=RESUME"], capture_output=True)  # unless it was requeued automatically
    assert "infrastructure: its node failed" in slurm.said("status", "s", "--wait", status=1)

    slurm.write("n.sh", 'echo "$RANK of $WORLD_SIZE on $SLURMD_NODENAME with $MASTER_ADDR" > results/place')
    slurm.sweep("bash n.sh", name="n")
    slurm.cli("submit", "n", "-s", "nodes=2", "-s", "slurm.partition=both", "--wait")
    assert slurm.files("n") == {
        "place": "0 of 2 on localhost with localhost\n",
        "node_1/place": "1 of 2 on spare with localhost\n",
    }


def test_a_run_whose_files_show_late_is_not_done_again(slurm):
    """As on a network file system, where a job's log can be seen to end before its new files can be seen at all."""
    slurm.sweep(f"t.py --tally {slurm.outside}/tally")
    slurm.cli("submit", "s", "-s", "follow_interval=1h")
    until(lambda: slurm_jobs(slurm, "COMPLETED"))
    for name in ("records/batch_1/outcomes/0.json", "results_0.tar.gz"):
        hidden = (slurm.results() / name).rename(slurm.outside / "hidden")
        assert "nothing to submit" in slurm.cli("submit", "s") and slurm.counts() == {"running": 1}
        hidden.rename(slurm.results() / name)
    assert slurm.counts() == {"done": 1} and slurm.tallied() == [0]


@pytest.mark.parametrize(
    ("log", "state", "how"),
    [
        ("htsweep ended 137 1\nslurmstepd: error: Detected 1 oom_kill event in StepId=9.batch.", "", "memory"),
        ("htsweep ended 137 1", "OUT_OF_MEMORY", "memory"),
        ("htsweep ended 137 1", "FAILED", "ended"),
        ("htsweep ended 137 NOW", "", "running"),
        ("*** JOB 9 ON n CANCELLED AT T DUE TO PREEMPTION ***", "PREEMPTED", "preempted"),
        ("*** JOB 9 ON n CANCELLED AT T DUE TO PREEMPTION ***", "CANCELLED", "scancel"),
        ("*** JOB 9 ON n CANCELLED AT T DUE TO PREEMPTION ***", "", "lost"),
        ("*** JOB 9 ON n CANCELLED AT T DUE TO TIME LIMIT ***", "", "time"),
        ("", "NODE_FAIL", "node"),
    ],
)
def test_endings_that_this_cluster_cannot_show(log, state, how):
    read = task_state.parse_log(f"htsweep began 1 n\n{log}\n".replace("NOW", f"{time.time():.0f}"))
    row = QueueRow("9", "0", state, "None", "1", "s", "") if state else None
    task = (
        task_state.from_vanished_task(read, row, state)
        if read.exit_status is None
        else task_state.from_finished_log(read, row, False, lambda: True)
    )
    assert task.how == how


def test_a_program_is_told_once_to_end_by_slurm_as_by_cancel(slurm):
    """A second SIGTERM would end many a program while it saves."""
    slurm.write("c.py", COUNTER.replace("    sys.exit(int(on_term))", "    print('told'); time.sleep(1); sys.exit(1)"))
    slurm.sweep(f"c.py 1 {slurm.outside}")
    slurm.cli("submit", "s", 2)
    await_start(slurm, 0, 1)
    slurm_says("scancel", f"{slurm_arrays(slurm)[0][0]}_0")
    slurm.cli("cancel", "s", "--run", 1)
    slurm.cli("status", "s", "--wait", status=1)
    assert kinds(slurm) == ["infrastructure", "cancelled"] and [slurm.log(run) for run in (0, 1)] == ["told\n"] * 2


def test_a_job_that_is_requeued_too_often_fails(slurm):
    counters(slurm, "dies")
    slurm.cli("submit", "s", "-s", "recovery.max_starts=1")
    await_start(slurm, 0)
    slurm_says("scontrol", "requeue", slurm_arrays(slurm)[0][0])
    assert "recovery.max_starts" in slurm.said("status", "s", "--wait", status=1)
    assert starts(slurm, 0) == [0] and kinds(slurm) == ["infrastructure"]


@pytest.fixture
def forgetful(slurm, monkeypatch):
    """A project on its own cluster, which keeps no accounts and forgets a job within seconds."""
    with another_cluster(CONFIG="MinJobAge=2") as config, monkeypatch.context() as patch:
        slurm.env["SLURM_CONF"] = config
        patch.setenv("SLURM_CONF", config)
        yield slurm


def test_endings_are_told_apart_without_accounts_and_after_the_queue_has_forgotten(forgetful):
    lab = forgetful
    lab.write("c.py", COUNTER)
    lab.write("hog.py", HOG)
    lines = ["t.py", "t.py --exit 3", f"hog.py 400 {lab.outside}/tally", *(f"c.py 0 {lab.outside} -{n}" for n in "abc")]
    lab.sweep(*lines, resources="100MB,0.1")
    lab.cli("submit", "s", "--max-parallel", 2, "-s", "recovery.max_memory=100MB", "-s", "follow_interval=1h")
    await_start(lab, 3, 4)
    ((array, _),) = slurm_arrays(lab)
    slurm_says("scancel", f"{array}_5")  # which has not begun, and leaves no trace
    slurm_says("scancel", f"{array}_3")  # whose program answers with status 0
    slurm_says("scancel", "--full", "--signal=KILL", f"{array}_4")
    until(lambda: all(name != "s" for _, name, _ in slurm_jobs(lab)))
    assert subprocess.run(["sacct"], capture_output=True).returncode
    assert kinds(lab) == ["done", "crash", "out_of_memory", *["infrastructure"] * 3]
    assert ["scancel" in run["detail"] for run in lab.runs()[3:]] == [True, True, True]
    assert lab.tarball("results_3.tar.gz")["results/state"] == "1"
    await_an_empty_queue(lab)
