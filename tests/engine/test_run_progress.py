"""The progress, curves and logs of runs that are still running."""

import re

import pytest
from helpers.inspection import plotted_lines, table_rows
from helpers.pausable_trainer import PausableRuns
from helpers.projects import NO_CHIRP

import htsweep
from htsweep.backends import job_files
from htsweep.engine.state import eta
from htsweep.ops.logs import _new_text
from htsweep.store.sweep_folder import Store
from htsweep.testing import until

pytestmark = pytest.mark.slow
SECRET = "hunter2-hunter2"


def test_a_running_run_is_shown_and_never_scored(lab):
    trainers = PausableRuns(lab, "--rate 1 --total-steps 2", "--rate 5 --total-steps 10", settings="max_parallel: 2")
    trainers.start(held_at=3)
    until(lambda: lab.counts() == {"done": 1, "running": 1})
    done, running = trainers.reported(None, 3)
    assert done["progress"] is None
    assert {"step": 3, "value": 15, "metric": "return", "total": 10}.items() <= running["progress"].items()
    assert re.search(r"step return.* 3/10 15", lab.said("status", "s"))

    assert [(row["seeds"], row["mean"]) for row in table_rows(lab)] == [(1, 2), (0, None)]
    with_running = table_rows(lab, "--include", "running")
    assert [row.pop("unfinished") for row in with_running] == [0, 1]
    assert [(row.pop("at_step"), row.pop("latest")) for row in with_running] == [(None, None), (3, 15)]
    assert with_running == table_rows(lab)
    assert [(row["score"], row["latest"]) for row in table_rows(lab, "--runs", "--include", "running")] == [
        (2, None),
        (None, 15),
    ]
    assert table_rows(lab, "--runs", "--include", "running", "-m", "loss")[1]["latest"] == pytest.approx(1 / 3)
    assert "does not apply" in lab.said("table", "s", "--pivot", "rate", "--include", "running")

    drawn, caption = plotted_lines(lab, include="running")
    assert drawn[1:] == [("-.", ">", [5, 10, 15])] and "1 running" in caption and "Mean of 1 seed" in caption
    assert plotted_lines(lab)[0] == drawn[:1]

    trainers.hold_at(6)
    trainers.reported(None, 6)
    trainers.release()
    lab.cli("status", "s", "--wait")
    assert lab.scores() == [2, 50] and not list(lab.results().rglob("*.digest"))


def test_the_first_point_is_drawn_with_default_settings_before_any_run_is_done(lab):
    trainers = PausableRuns(lab)
    lab.settings("")
    trainers.start(held_at=1)
    trainers.reported(1)
    assert plotted_lines(lab, include=["running"])[0] == [("-.", ">", [1])]
    assert "--include running" in lab.said("plot", "s", status=2)
    assert "did you mean 'running'" in lab.said("plot", "s", "--include", "runing", status=2)


def test_the_eta_comes_from_a_runs_own_rate(local):
    trainers = PausableRuns(local, "--pause 0.2 --total-steps 3000")
    trainers.start(held_at=3000)
    progress = until(lambda: (found := local.runs()[0]["progress"]) and found["step"] > 25 and found)
    assert progress["seconds_left"] == pytest.approx(600, rel=0.5)
    assert re.search(r"about [\d.]+m left", local.said("status", "s"))


def test_stalled_and_diverged_runs_are_named(local, monkeypatch):
    trainers = PausableRuns(local, "--nan-from 2", "--nan-from 50", settings="max_parallel: 2")
    trainers.start(held_at=3)
    diverged, sound = (run["progress"] for run in trainers.reported(3, 3))
    assert (diverged["value"], diverged["nan"], sound["nan"], sound["stalled"]) == (None, "return", None, False)
    said = local.said("status", "s")
    assert "run 0 (nan-from=2 seed=0) has turned NaN or infinite in return" in said and "no progress" not in said
    now = eta.time.time()
    monkeypatch.setattr(eta.time, "time", lambda: now + 3600)
    status = htsweep.status("s", project=local.root)
    assert next(eta.find_warnings(status.runs, status.progress))[1] == "has made no progress for 60m, at step 3"


def test_without_chirp_jobs_are_polled_and_that_is_said_once(pool):
    trainers = PausableRuns(pool, settings=NO_CHIRP)
    trainers.start("submit", "s", 2, held_at=3)
    trainers.reported(3, 3)
    assert pool.said("status", "s").count("cannot report") == 1
    assert not list(pool.results().rglob("*.digest"))
    trainers.hold_at(4)
    until(lambda: [row["latest"] for row in table_rows(pool, "--runs", "--include", "running")] == [4, 5])
    pool.cli("cancel", "s")
    assert "saved at 4" in pool.log(0)


def test_chirp_opens_no_more_than_the_project(pool):
    pool.write(
        "reach.py",
        f"""
        import os, sys
        sys.path.insert(0, os.environ["HTSWEEP_WORKER"])
        from worker.runtime.report_channel import connect_chirp
        for name in ("records/batch_1/cancelled.json", "{pool.outside}/private"):
            try:
                with connect_chirp() as line:
                    print(len(line.get(name)) > 0)
            except OSError:
                print(False)
        """,
    )
    (pool.outside / "private").write_text("mine")
    pool.sweep("reach.py")
    pool.cli("submit", "s", "--wait")
    assert pool.log(0).split() == ["True", "False"]


def test_a_report_that_fails_does_not_touch_the_run(lab):
    trainers = PausableRuns(lab)
    trainers.start(held_at=2)
    trainers.reported(2)
    report = lab.results() / "records/batch_1/jobs/0.digest"
    report.unlink()
    for path in (report, report.with_name("0.digest.part")):
        (path / "in the way").mkdir(parents=True)
    trainers.hold_at(5)
    until(lambda: "step 5" in lab.cli("logs", "s", 0))
    trainers.release()
    lab.cli("status", "s", "--wait")
    assert lab.scores() == [10]


def test_reports_can_be_turned_off(local):
    local.sweep("t.py")
    assert '"kind": "live"' in local.cli("submit", "s", "--dry-run", "--backend", "condor")
    off = local.cli("submit", "s", "--dry-run", "--backend", "condor", "-s", "live_interval=off")
    assert '"kind": "live"' not in off and "WantIOProxy" not in off


def test_a_large_batch_reports_less_often(local):
    local.sweep("t.py")
    for seeds, options, spacing in ((100, {}, 30), (10_000, {}, 200), (10_000, {"max_parallel": 2000}, 40)):
        submitted = htsweep.submit("s", seeds, backend="condor", dry_run=True, overrides=options, project=local.root)
        assert (
            job_files.make_header(submitted.batches[0], job_files.SchedulerFeatures(report_route="chirp"))["steps"][-1][
                "spacing"
            ]
            == spacing
        )
    assert not Store.all_sweeps(submitted.store.project)


def test_logs_follow_a_run_to_its_end_without_its_secret(lab):
    lab.env["TOKEN"] = SECRET
    trainers = PausableRuns(lab, settings="secrets: [TOKEN]")
    trainers.start(held_at=2)
    trainers.reported(2)
    assert "from step 0 [secret]" in lab.cli("logs", "s", 0)
    assert SECRET not in next(lab.results().rglob("*.digest")).read_text()
    follower = lab.start("logs", "s", 0, "-f")
    seen = [follower.stdout.readline().strip() for _ in range(5)]
    trainers.release()
    seen += follower.communicate(timeout=180)[0].splitlines()
    steps = [f"step {number}" for number in range(1, 11)]
    assert seen == ["run 0 (seed=0): running", "==> stdout <==", "from step 0 [secret]", *steps, "run 0 (seed=0): done"]
    assert "give the run's number" in lab.said("logs", "s", "-f", status=2)


@pytest.mark.parametrize(
    ("shown", "end", "new"),
    [("", "a\n", "a\n"), ("a\na\n", "a\na\na\n", "a\n"), ("a\nb\n", "b\nc\n", "c\n"), ("a\n", "x\n", "[...]\nx\n")],
)
def test_only_what_is_new_in_a_logs_end_is_printed(shown, end, new):
    assert _new_text(shown, end) == new


def test_the_runs_of_a_packed_job_are_shown_one_by_one(lab):
    trainers = PausableRuns(lab, "--total-steps 2", "--total-steps nonsense", "--total-steps 9", "--total-steps 8")
    trainers.start("submit", "s", "--runs-per-job", 4, held_at=3)
    runs = trainers.reported(None, None, 3, None)
    assert [run["state"] for run in runs] == ["done", "failed", "running", "queued"]
    assert lab.scores() == [2] and "invalid int value" in lab.cli("logs", "s", 1)
    assert "(no output)" in lab.cli("logs", "s", 3)
    trainers.release()
    lab.cli("status", "s", "--wait", status=1)
    assert lab.scores() == [2, 9, 8]
