"""No run is lost or repeated when htsweep, its disk or its scheduler fails at the worst moment."""

import random
import resource
import shutil
import time

import pytest
from conftest import TIGHT_SLOT

from htsweep.testing import until


@pytest.mark.parametrize(
    "script",
    [
        'kill -9 $PPID; sleep 4; $REAL "$@" > /dev/null',
        '$REAL "$@"; exec sleep 100',
        '$REAL "$@"; echo "ERROR: Failed to commit job submission into the queue." >&2; exit 1',
    ],
    ids=["outlived by condor_submit", "silent after", "refused after"],
)
def test_a_submit_that_ends_badly_loses_and_repeats_nothing(pool, script):
    pool.settings("scheduler_timeout: 4")
    pool.sweep(f"t.py --tally {pool.outside}/tally")
    shim = pool.shim("condor_submit", script)
    submit = pool.start("submit", "s", 3)
    assert submit.wait() != 0
    shim.unlink()
    pool.cli("submit", "s", 3, "--wait")
    assert pool.tallied() == [0, 1, 2] and len(pool.batches()) == 1


def test_an_unconfirmed_batch_is_neither_resubmitted_nor_called_active(pool):
    pool.sweep("t.py")
    shims = [pool.shim("condor_submit", "kill -9 $PPID"), pool.shim("condor_q", "exit 1")]
    pool.start("submit", "s").wait()
    assert "not known whether the last batch" in pool.cli("submit", "s", status=1)
    for shim in shims:
        shim.unlink()
    assert "queued 1 run" in pool.cli("submit", "s")


def test_a_refusal_is_passed_on_and_leaves_everything_as_it_was(pool):
    pool.sweep("t.py")
    pool.cli("submit", "s", "--backend", "local")
    files, tarball = pool.files(), pool.tarball("results_0.tar.gz")
    pool.shim("condor_submit", 'exec $REAL "$@" -append "request_cpus = 1 +"')
    assert "Parse error" in pool.cli("submit", "s", 2, "--rerun", status=1)
    assert pool.counts() == {"done": 1}
    assert (pool.files(), pool.tarball("results_0.tar.gz"), pool.log(0)) == (files, tarball, "out of 0\n")


def test_a_silent_scheduler_gets_one_bounded_query(pool):
    pool.settings("scheduler_timeout: 3\nmax_idle: 2")
    pool.sweep("t.py", resources="9000,1")
    pool.cli("submit", "s", 5000)
    pool.shim("condor_q", f"echo >> {pool.outside}/asked; exec sleep 300")
    screen = pool.cli("status", "s")
    assert "5,000 queued" in screen and "condor_q had no answer" in screen
    assert (pool.outside / "asked").read_text() == "\n"


@pytest.mark.parametrize("throttle", [[], ["-p", 1]])
def test_jobs_that_vanish_without_an_event_are_found(pool, throttle):
    pool.sweep("t.py", resources="9000,1")
    pool.cli("submit", "s", 2, *throttle)
    events = pool.results() / "records/batch_1/events.log"
    logged = until(lambda: events.exists() and "Job submitted" in events.read_text() and events.read_text())
    cluster = pool.job(0).split(".")[0]
    pool.condor("condor_rm", cluster)
    until(
        lambda: (
            not pool.condor("condor_q", cluster, "-af", "ProcId")
            + pool.condor("condor_q", "-factory", cluster, "-af", "ClusterId")
        )
    )
    events.write_text(logged + f"005 ({cluster}.000.000) 2026-01-01 00:00:00 Job termin")  # and a half-written event
    assert [(run["failure"], "without an event" in run["detail"]) for run in pool.runs()] == [
        ("infrastructure", True)
    ] * 2


def test_a_damaged_log_and_a_moved_project_keep_their_results(pool):
    pool.sweep("t.py", "t.py --exit 3")
    pool.cli("submit", "s", "--wait", status=1)
    shutil.rmtree(pool.results() / "records/cache")
    events = pool.results() / "records/batch_1/events.log"
    events.write_text(events.read_text().replace("\n005 (", "\n\0\0005 ", 1))
    pool.root = pool.root.rename(pool.outside / "moved, and renamed")
    assert [run["failure"] for run in pool.runs()] == [None, "crash"]
    pool.cli("retry", "s", "--wait", status=1)
    assert [(run["batch"], run["exit_code"]) for run in pool.runs()] == [(1, 0), (2, 3)]


def test_a_project_moved_under_active_jobs_says_so(pool):
    pool.sweep("t.py", resources="9000,1")
    pool.cli("submit", "s")
    pool.root = pool.root.rename(pool.outside / "moved")
    assert "move the folder back" in " ".join(pool.cli("status", "s").split())
    assert "nothing to submit" in pool.cli("submit", "s")


@pytest.mark.parametrize("space", [100, 100_000, 500_000], ids=["snapshot", "manifest", "job files"])
@pytest.mark.slow
def test_a_full_disk_submits_nothing(local, space):
    local.sweep("t.py --note " + "x" * (110_000 if space == 100_000 else 60_000))
    submit = local.start(
        "submit", "s", 10, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (space, space))
    )
    said = submit.communicate()[1]
    assert submit.returncode == 2 and "File too large" in said and "Traceback" not in said
    assert not local.batches()
    local.cli("submit", "s", 1)
    assert local.counts() == {"done": 1}


@pytest.mark.slow
def test_chaos(pool):
    chance, gate, fixed = random.Random(0), pool.outside / "gate", pool.outside / "mended"
    pool.settings(f"recovery: {{max_memory: 256MB}}\nsubmit: {{{TIGHT_SLOT}}}")
    pool.write("hog.py", "import sys, time; held = b'x' * 1024**2 * int(sys.argv[1]); time.sleep(float(sys.argv[2]))")
    tally = f"--tally {pool.outside}/tally"
    pool.sweep(
        f"t.py --until {gate} {tally}",
        *(f"t.py --a {a} {tally}" for a in range(25)),
        f"t.py --bad-seeds 1 --mended {fixed}",
        "t.py --exit 3",
        "hog.py 170 14",
        "hog.py 400 200",
        resources="128MB,0.1",
    )
    for _ in range(6):
        submit = pool.start("submit", "s", 2)
        time.sleep(chance.uniform(0.1, 1.5))
        submit.kill()
        submit.wait()
    pool.cli("submit", "s", 2)
    until(lambda: [run["state"] for run in pool.runs()[:2]] == ["running"] * 2)
    ours = f'HtsweepBatch == "{pool.batches()[0]["token"]}" && ProcId == '
    pool.condor("condor_vacate_job", "-constraint", ours + "0")
    pool.condor("condor_rm", "-constraint", ours + "1")
    until(lambda: pool.runs()[0]["attempts"] == 2 and pool.runs()[1]["state"] == "failed")
    gate.touch()
    pool.cli("status", "s", "--wait", status=1)
    fixed.touch()
    pool.cli("retry", "s", "--wait", status=1)
    runs = pool.runs()
    assert [run["failure"] for run in runs] == [None] * 54 + ["crash"] * 2 + [None] * 2 + ["out_of_memory"] * 2
    assert pool.counts() == {"done": 56, "failed": 4}
    assert pool.tallied() == list(range(52))
    assert len(pool.batches()) == 2
