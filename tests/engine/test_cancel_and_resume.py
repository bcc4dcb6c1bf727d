"""Cancelling, eviction and scheduler limits keep a run's files, and the run can resume from them."""

import json
import subprocess
import sys
import threading

import pytest
from conftest import TIGHT_SLOT
from helpers.inspection import plotted_lines, table_rows
from helpers.pausable_trainer import PausableRuns
from helpers.projects import NO_CHIRP

import htsweep
from htsweep.backends.condor.backend import CondorBackend
from htsweep.config.project import Project
from htsweep.engine import cancel
from htsweep.store.sweep_folder import Store
from htsweep.testing import until

pytestmark = pytest.mark.slow


def curve(lab, name="s"):
    frame = htsweep.curves(name, metric="return", project=lab.root)
    return list(frame["step"]), list(frame["value"])


def once(*totals):
    """Return each step, once, of runs with the rates 1, 2, ... and these numbers of steps."""
    return [(rate, 0, step) for rate, total in enumerate(totals, 1) for step in range(1, total + 1)]


@pytest.mark.parametrize("mode", ["a", "w"], ids=["a log that goes on", "a log that starts anew"])
def test_a_cancelled_run_returns_its_files_and_is_resumed(lab, mode):
    trainers = PausableRuns(lab, f"--slow-save 6 --log-mode {mode}")
    trainers.start(held_at=4)
    trainers.reported(4)
    lab.cli("cancel", "s")
    assert lab.counts() == {"cancelled": 1} and "saved at 4" in lab.log(0)
    assert "retry s --resume` continues the cancelled and failed runs" in lab.said("status", "s")
    assert plotted_lines(lab, include="cancelled")[0] == [("-.", "|", [1, 2, 3, 4])]
    assert "nothing to retry" in lab.said("retry", "s")

    lab.settings("live_interval: 1\nresume_args: --resume")
    trainers.start("retry", "s", "--resume", held_at=7)
    trainers.reported(7)
    lab.cli("cancel", "s")
    trainers.release()
    lab.cli("retry", "s", "--resume", "--wait")
    assert trainers.taken() == once(10) and "from step 7" in lab.log(0)
    assert curve(lab) == (list(range(1, 11)), list(range(1, 11)))
    assert lab.runs()[0]["attempts"] == 3 and len(list(lab.results().glob("attempts/run_0/*"))) == 2


@pytest.mark.parametrize("runs", [None, [0]])
def test_remove_waits_for_a_job_that_starts_as_it_is_cancelled(pool, monkeypatch, runs):
    pool.settings(NO_CHIRP)  # or the worker would hear of the cancellation, and end too soon
    pool.sweep(f"t.py --until {pool.outside}/never")
    pool.cli("submit", "s", "-s", "submit.requirements=false")
    (batch,) = Store(Project(pool.root), pool.results()).batches()
    selection, cancel_runs = ["-constraint", f'HtsweepBatch == "{batch.token}"'], cancel.cancel_runs

    def start_before_the_removal_arrives(*arguments, **options):
        cancelled = cancel_runs(*arguments, **options)
        batch.mark_cancelled(set())  # the job's input files left before the cancellation
        pool.condor("condor_qedit", *selection, "Requirements", "true")
        until(lambda: "Job executing" in (batch.folder / "events.log").read_text())
        batch.mark_cancelled({0})
        threading.Timer(2, pool.condor, ["condor_rm", *selection]).start()
        return cancelled

    monkeypatch.setattr(CondorBackend, "cancel", lambda self, batch, jobs, whole_batch: jobs)
    monkeypatch.setattr(cancel, "cancel_runs", start_before_the_removal_arrives)
    htsweep.remove("s", runs=runs, project=pool.root)
    assert pool.counts() == {"new": 1} if runs else not pool.results().exists()


def test_cancel_now_gives_no_grace(lab):
    trainers = PausableRuns(lab, "--slow-save 600", settings="grace: 600")
    trainers.start(held_at=4)
    trainers.reported(4)
    lab.cli("cancel", "s", "--now")
    until(lambda: lab.counts() == {"cancelled": 1})
    assert "step 4" in lab.log(0) and "saved" not in lab.log(0)
    assert table_rows(lab, "--runs", "--include", "cancelled")[0]["latest"] == 4


def test_a_timed_out_run_is_resumed_from_its_newest_checkpoint(anywhere):
    lab, trainers = anywhere, PausableRuns(anywhere, settings="timeout: 5\nresume_args: [--resume, '{checkpoint}']")
    trainers.hold_at(4)
    assert "--resume" in lab.said("submit", "s", "--wait", status=1)
    assert lab.runs()[0]["failure"] == "timeout"
    assert [(row["score"], row["latest"]) for row in table_rows(lab, "--runs", "--include", "failed")] == [(None, 4)]
    trainers.release()
    lab.cli("retry", "s", "--resume", "-s", "timeout=none", "--wait")
    assert trainers.taken() == once(10) and curve(lab)[0] == list(range(1, 11))


def test_a_run_that_the_scheduler_ends_for_time_can_be_resumed(pool):
    trainers = PausableRuns(pool, settings="resume_args: --resume\nsubmit: {allowed_job_duration: 10}")
    trainers.hold_at(4)
    pool.cli("submit", "s", "--wait", status=1)
    assert pool.runs()[0]["failure"] == "timeout"
    until(lambda: "saved at 4" in pool.cli("logs", "s", 0))
    trainers.release()
    pool.cli("retry", "s", "--resume", "-s", "submit.allowed_job_duration=900", "--wait")
    assert trainers.taken() == once(10)


def test_a_run_that_is_killed_for_memory_keeps_its_last_output(pool):
    settings = f"live_interval: 1h\nrecovery: {{max_memory: 128MB}}\nsubmit:\n  {TIGHT_SLOT}"
    PausableRuns(pool, "--pause 2 --hog-at 6", resources="128MB,0.1")
    pool.settings(settings)
    assert "| step 6" in pool.said("submit", "s", "--wait", status=1)
    assert pool.runs()[0]["failure"] == "out_of_memory" and pool.log(0).count("step 6") == 1
    assert plotted_lines(pool, include="failed")[0] == [("-.", "x", [1, 2, 3, 4, 5, 6])]
    assert "run 0 will start afresh" in pool.said("retry", "s", "--resume", "--dry-run")


@pytest.mark.parametrize(
    ("how", "settings"), [([], ""), (["-fast"], ""), ([], NO_CHIRP)], ids=["gently", "fast", "no chirp"]
)
def test_an_evicted_packed_job_repeats_no_finished_run(pool, how, settings):
    trainers = PausableRuns(
        pool, "--rate 1 --total-steps 2", "--rate 2 --total-steps 2", "--rate 3", "--rate 4", settings=settings
    )
    trainers.start("submit", "s", "--runs-per-job", 4, held_at=3)
    assert [run["state"] for run in trainers.reported(None, None, 3, None)][2:] == ["running", "queued"]
    pool.condor("condor_vacate_job", *how, pool.job(0))
    until(lambda: trainers.taken().count((3, 0, 3)) == 2)
    assert [run["state"] for run in pool.runs()] == ["done", "done", "running", "queued"]
    trainers.release()
    pool.cli("status", "s", "--wait")
    assert trainers.taken() == sorted(once(2, 2, 10, 10) + once(0, 0, 3))
    assert pool.scores() == [2, 4, 30, 40] and [run["attempts"] for run in pool.runs()][:2] == [1, 1]


def test_a_packed_job_that_outgrows_its_memory_repeats_no_finished_run(pool):
    pool.settings(f"runs_per_job: 3\nsubmit:\n  {TIGHT_SLOT}")
    hog = "import os, time; held = b'x' * 150 * 1024**2; time.sleep(400 if {} else 0)"
    pool.write("hog.py", hog.format("'\\nMemory = 128\\n' in open(os.environ['_CONDOR_MACHINE_AD']).read()"))
    tally = f"t.py --tally {pool.outside}/tally"
    pool.sweep(f"{tally} --a 1", "hog.py", f"{tally} --a 2", resources="128MB,0.1")
    pool.cli("submit", "s", "--wait")
    assert pool.tallied() == [0, 2] and "Job was held" in (pool.results() / "records/batch_1/events.log").read_text()


def test_a_packed_job_continues_from_a_checkpoint_that_finished_runs_have_overtaken(pool):
    pool.write(
        "twice.py",
        "import os, sys; again = os.path.exists('a'); open('a', 'w'); print(again); sys.exit(85 * (not again))",
    )
    trainers = PausableRuns(pool)
    pool.sweep("twice.py", "walk.py --total-steps 2", "walk.py --rate 2")
    trainers.start("submit", "s", "--runs-per-job", 3, held_at=3)
    trainers.reported(None, None, 3)
    pool.condor("condor_vacate_job", "-fast", pool.job(0))
    until(lambda: trainers.taken().count((2, 0, 3)) == 2)
    trainers.release()
    pool.cli("status", "s", "--wait")
    assert pool.log(0).split() == ["False", "True"] and trainers.taken().count((1, 0, 2)) == 1


def test_one_run_of_a_packed_job_is_cancelled_and_the_rest_continue(lab):
    trainers = PausableRuns(lab, "--rate 1", "--rate 2", "--rate 3")
    trainers.start("submit", "s", "--runs-per-job", 3, held_at=3)
    trainers.reported(3, None, None)
    assert "cancelled 2 runs" in lab.said("cancel", "s", "--run", "0,1")
    assert "saved at 3" in lab.log(0)
    trainers.release()
    lab.cli("status", "s", "--wait", status=1)
    assert [run["state"] for run in lab.runs()] == ["cancelled", "cancelled", "done"]
    assert trainers.taken() == once(3, 0, 10)


def test_a_run_that_is_retried_beside_its_packed_job_is_not_overwritten_by_it(pool):
    trainers = PausableRuns(pool)
    pool.sweep(f"t.py --bad-seeds 0 --mended {pool.outside}/mended", "walk.py")
    trainers.start("submit", "s", "--runs-per-job", 2, held_at=3)
    trainers.reported(None, 3)
    (pool.outside / "mended").touch()
    pool.cli("retry", "s", "--wait")
    trainers.release()
    pool.cli("status", "s", "--wait")
    assert pool.counts() == {"done": 2} and "KeyError" not in pool.log(0, "err")


PLACES = """
import os, sys
paths = ["results/a/x", "a/y", "top.pt", os.path.expanduser("~/ray/z")]
if not os.path.exists(paths[0]):
    for number, path in enumerate(paths):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        open(path, "w").write(path[-1])
        os.utime(path, (1000 + number, 1000 + number))
    os.symlink("top.pt", "latest.pt")
    sys.exit(1)
print([open(path).read() == path[-1] and os.path.getmtime(path) - 1000 for path in paths], os.readlink("latest.pt"))
print(sorted(os.listdir("results")), os.listdir("results/a"), sys.argv[1:])
"""


def test_files_are_restored_where_they_were(local):
    local.env["HOME"] = "/nowhere"
    local.write("places.py", PLACES)
    local.settings("seed_args: []\nresume_args: --from {seed}")
    local.sweep("places.py")
    local.cli("submit", "s", status=1)
    local.cli("retry", "s", "--resume")
    assert local.log(0) == "[0.0, 1.0, 2.0, 3.0] top.pt\n['a'] ['x'] ['--from', '0']\n"


def test_a_file_that_was_too_large_to_return_is_named(local):
    local.write("big.py", "open('results/a', 'w'); open('model.pt', 'w').write('x' * 50000); raise SystemExit(1)")
    local.settings("max_outputs: 10KB")
    local.sweep("big.py")
    local.cli("submit", "s", status=1)
    assert "run 0 resumes without model.pt" in local.said("retry", "s", "--resume", "--dry-run")


def test_a_resumed_run_that_left_nothing_continues_from_the_attempt_before(pool):
    trainers = PausableRuns(pool, settings="resume_args: --resume")
    trainers.start(held_at=4)
    trainers.reported(4)
    pool.cli("cancel", "s")
    pool.cli("retry", "s", "--resume", "-s", "submit.requirements=false")
    pool.cli("cancel", "s")
    assert "nothing to prune" in pool.said("prune", "s", "--yes")
    trainers.release()
    pool.cli("retry", "s", "--resume", "-s", "submit.requirements=true", "--wait")
    assert trainers.taken() == once(10)


def test_resume_args_also_follow_a_checkpoint(local):
    trainers = PausableRuns(local, "--pause 0.3", settings="resume_args: --resume\ncheckpoint_every: 1.5")
    local.cli("submit", "s")
    assert trainers.taken() == once(10) and local.log(0).count("from step") > 1


def test_a_sweep_trains_anothers_runs_for_longer(lab):
    trainers = PausableRuns(lab, "--total-steps 4", settings="resume_args: --resume\noutputs: [saved/]")
    lab.cli("submit", "s", "--wait")
    more = {"command": "walk.py --total-steps 10 --log-mode w", "sources": [{"sweep": "s", "resume": True}]}
    lab.write("experiments/longer.yaml", json.dumps(more | {"timeout": 5, "memory": 0.25, "disk": 0.1}))
    trainers.hold_at(7)
    lab.cli("submit", "longer", "--wait", status=1)
    trainers.release()
    lab.cli("retry", "longer", "--resume", "--wait")
    assert trainers.taken() == once(10) and curve(lab, "longer")[0] == list(range(1, 11))
    assert curve(lab)[0] == [1, 2, 3, 4]


def test_an_attempt_that_ended_before_the_program_began_is_not_resumed_from(local):
    trainers = PausableRuns(local, settings="resume_args: --resume")
    local.cli("submit", "s", "-s", "setup=[exit 1]", status=1)
    trainers.hold_at(4)
    local.cli("retry", "s", "--resume", "-s", "setup=[]", "-s", "timeout=3", status=1)
    local.cli("retry", "s", "--resume", "-s", "setup=[exit 1]", status=1)
    local.cli("prune", "s", "--yes")
    trainers.release()
    local.cli("retry", "s", "--resume", "-s", "setup=[]", "-s", "timeout=none")
    assert trainers.taken() == once(10)


def test_a_pruned_checkpoint_is_reported_as_missing(local):
    PausableRuns(local, settings="timeout: 2").hold_at(4)
    local.cli("submit", "s", status=1)
    local.cli("prune", "s", "--files", "*.ckpt", "--yes")
    assert "without saved/state.ckpt, which has been pruned" in local.said("retry", "s", "--resume", "--dry-run")


HALF = """
import os, sys
mode, last, how = sys.argv[1:4]
if not os.path.exists("results/log.csv"):
    with open("results/log.csv", "w") as log, open("ids.csv", "w") as ids:
        log.write("step,loss,return\\n" + "".join(f"{step},1,100\\n" for step in range(998)) + last)
        ids.write("id,name\\n1,a\\n2")
    os.kill(os.getpid(), 9) if how == "killed" else sys.exit(1)
assert open("ids.csv").read().endswith("2")
open("results/log.csv", mode).write("step,loss,return\\n" * (mode == "w") + "999,1,400\\n")
"""


@pytest.mark.parametrize(
    ("words", "values"),
    [
        ("a 998,1,3 killed", [100, 100, 400]),
        ("w 998,1,3 killed", [100, 100, 400]),
        ("a 998,1 crashed", [100, 100, 400]),
        ("w 998,1,300 crashed", [100, 300, 400]),
    ],
)
def test_half_a_row_is_no_point_and_a_whole_one_is(local, words, values):
    local.write("half.py", HALF)
    local.sweep(f"half.py {words}")
    local.cli("submit", "s", status=1)
    assert table_rows(local, "--runs", "--include", "failed")[0]["latest"] == values[1]
    local.cli("retry", "s", "--resume")
    assert curve(local)[1][-3:] == values and ("incomplete last row" in local.log(0, "err")) == (values[1] == 100)


def test_resume_args_reach_a_program_inside_a_script(local):
    trainers = PausableRuns(local, settings="timeout: 2\nresume_args: [--resume, '{checkpoint}']")
    local.sweep("bash -c 'exec python walk.py {resume_args} --rate 1'", "bash -c 'exec python walk.py --rate 0'")
    trainers.hold_at(4)
    local.cli("submit", "s", status=1)
    trainers.release()
    assert "would go to the shell" in local.said("retry", "s", "--resume", status=2)
    local.cli("retry", "s", "--resume", "--run", 0)
    assert [step for step in trainers.taken() if step[0]] == once(10)


def test_a_function_is_resumed_without_resume_args(local):
    local.settings("resume_args: --resume")
    local.write(
        "launch.py",
        """
        import os, htsweep
        def method(config, variant):
            again = os.path.exists("mark")
            open("mark", "w").close()
            assert again
        htsweep.sweep_function(method, {"lr": [1]}, "s", add_date_to_logname=False)
        """,
    )
    subprocess.run([sys.executable, "launch.py"], cwd=local.root, env=local.env, capture_output=True)
    assert local.counts() == {"failed": 1}
    local.cli("retry", "s", "--resume")


def test_the_next_stage_of_a_resumed_run_is_another_log(local):
    local.write("zoo.py", NUMBERED.replace("Task-v1_", "stage_"))
    local.sweep("zoo.py")
    local.cli("submit", "s", status=1)
    local.cli("retry", "s", "--resume", status=1)
    local.cli("retry", "s", "--resume")
    assert local.scores("s", "-m", "stage_1/return") == [3]


def test_a_checkpoint_does_not_undo_what_evictions_returned(pool):
    pool.write("twice.py", "import os, sys; again = os.path.exists('a'); open('a', 'w'); sys.exit(85 * (not again))")
    trainers = PausableRuns(pool, settings=NO_CHIRP)
    pool.sweep("walk.py --total-steps 1", "twice.py", "walk.py --rate 2 --total-steps 1", "walk.py --rate 3")
    trainers.start("submit", "s", "--runs-per-job", 4, held_at=3)
    for starts in (1, 2):
        until(lambda starts=starts: trainers.taken().count((3, 0, 3)) == starts)
        pool.condor("condor_vacate_job", pool.job(0))
    until(lambda: trainers.taken().count((3, 0, 3)) == 3)
    trainers.release()
    pool.cli("status", "s", "--wait")
    assert [step for step in trainers.taken() if step[0] < 3] == once(1, 1)


def test_a_packed_run_with_a_large_model_is_handed_over(pool):
    trainers = PausableRuns(pool)
    pool.sweep("bash -c 'head -c 30M /dev/urandom > results/model; md5sum < results/model'", "walk.py")
    trainers.start("submit", "s", "--runs-per-job", 2, held_at=3)
    assert trainers.reported(None, 3)[0]["state"] == "done"
    pool.cli("collect", "s")
    assert pool.condor("md5sum", pool.results() / "merged/model").split()[0] == pool.log(0).split()[0]


def test_a_slot_is_free_soon_after_its_machine_has_held_a_job(pool):
    PausableRuns(
        pool, "--hog-at 1", settings=f"recovery: {{max_memory: 128MB}}\nsubmit:\n  {TIGHT_SLOT}", resources="128MB,0.1"
    )
    pool.cli("submit", "s", "--wait", status=1)
    until(lambda: not pool.condor("condor_status", "-constraint", f'JobId == "{pool.job(0)}"', "-af", "Name"))


def test_a_sweeps_folder_may_be_a_link_to_another_disk(pool):
    (pool.outside / "disk/s").mkdir(parents=True)
    (pool.root / "results").mkdir()
    pool.results().symlink_to(pool.outside / "disk/s")
    pool.settings("recovery: {releases: 0}")
    pool.sweep("t.py")
    pool.cli("submit", "s", "--wait")
    pool.cli("remove", "s", "--yes")
    assert not list(pool.outside.glob("disk/[!.]*"))


NUMBERED = """
import glob, os, sys
number = len(glob.glob("logs/*")) + 1
os.makedirs(f"logs/Task-v1_{number}")
values = [[1, 2, 3], [4, 5, 6], [7, 8, 9]][number - 1]
rows = "".join(f"{step},{value}\\n" for step, value in enumerate(values, 1))
open(f"logs/Task-v1_{number}/eval.csv", "w").write("step,return\\n" + rows)
sys.exit(os.environ["HTSWEEP_SEED"] == "0" and number < 3)
"""


def test_a_resumed_program_may_count_again_in_the_next_numbered_folder(local):
    local.write("zoo.py", NUMBERED)
    local.sweep("zoo.py")
    local.cli("submit", "s", 2, status=1)
    local.cli("retry", "s", "--resume", status=1)
    local.cli("retry", "s", "--resume")
    assert local.scores() == [9, 3] and "are added up" in local.said("table", "s")
    assert curve(local)[0] == [*range(1, 10), 1, 2, 3]


def test_resume_args_that_will_not_work_are_named(local):
    PausableRuns(local, settings="timeout: 2").hold_at(4)
    local.cli("submit", "s", status=1)
    retry = ["retry", "s", "--resume", "--dry-run", "-s"]
    assert "{ckpt} in resume_args is not a placeholder" in local.said(*retry, "resume_args=--resume {ckpt}")
    assert "warning" not in local.said(*retry, "resume_args=--resume {checkpoint}")
    assert "run 0 left no *.pt" in local.said(*retry, "resume_args=--resume {checkpoint}", "-s", "checkpoint=['*.pt']")
    assert "1 unfinished run" in local.said("prune", "s", "--files", "*.ckpt")
