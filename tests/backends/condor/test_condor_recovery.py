"""Failures on a real pool, and the policy that retries a job or gives it up."""

import json
import os
import re
import tarfile
import time
from pathlib import Path

import pytest

from htsweep.testing import alive, until

HOG = """
import sys, time
held = b"x" * int(sys.argv[1]) * 1024**2
open("big", "wb").write(b"x" * int(sys.argv[2]) * 1024**2)
time.sleep(14)
"""
COUNTER = """
import os, sys, time
from pathlib import Path
saved, gates = Path("state/step"), Path(sys.argv[1])
step = int(saved.read_text()) if saved.exists() else 0
with open(gates / "starts", "a") as starts:
    starts.write(f"{step} ")
print("from", step)
while not (gates / f"go{step}").exists():
    time.sleep(0.1)
saved.parent.mkdir(exist_ok=True)
saved.write_text(str(step + 1))
sys.exit(85 if step < 2 else 0)
"""
# Notes what it was started with, and then earns the next trouble on its list.
TROUBLED = """
import os, re, signal, sys, time
from pathlib import Path
def number(ad, name):
    return int(re.search(rf"^{name} = (\\d+)$", Path(os.environ[f"_CONDOR_{ad}_AD"]).read_text(), re.M)[1])
diary, troubles = Path(sys.argv[1]), sys.argv[2].split("+")
with diary.open("a") as stream:
    print(number("JOB", "RequestMemory"), number("JOB", "RequestDisk") // 1024, file=stream)
trouble = troubles[len(diary.read_text().splitlines()) - 1]
if trouble == "memory":
    held = b"x" * number("MACHINE", "Memory") * 1024**2
if trouble == "disk":
    Path("big").write_bytes(b"x" * number("MACHINE", "Disk") * 1024)
if trouble == "files":
    for name in range(500 * number("JOB", "NumShadowStarts")):
        Path(f"file{name}").touch()
if trouble == "sigill":
    os.kill(os.getpid(), signal.SIGILL)
if trouble == "crash":
    sys.exit(3)
if trouble == "checkpoint":
    Path("saved").touch()
    sys.exit(85)
if trouble != "none":
    time.sleep(300)
"""
# The limit rises because a machine sees the last attempt's count until the new one reports its own.
STRICT_POLICY = """
CLUTTERED = (ScratchDirFileCount > 500 * NumShadowStarts) =?= true
TOO_MANY_FILES = $(CLUTTERED) && SiteSays is undefined
use POLICY : WANT_HOLD_IF(TOO_MANY_FILES, 7, too many files)
REFUSED = JobStatus == 1 && SiteRefusesRestarts =?= true && NumShadowStarts > 0
SYSTEM_PERIODIC_HOLD = (JobStatus == 2 && $(CLUTTERED) && SiteSays isnt undefined) || ($(REFUSED))
SYSTEM_PERIODIC_HOLD_REASON = SiteSays[NumShadowStarts - 1]
"""


@pytest.fixture
def strict_pool(pool):
    """A job that makes many files is held by its machine (code 21), or by the site (26) if it lists `SiteSays`.

    With `SiteRefusesRestarts`, the site also holds a job that waits for its second start.
    """
    config = Path(os.environ["CONDOR_CONFIG"])
    usual = config.read_text()
    assert "SPARE.STARTD_NAME" in usual, "only the pool of tests/condor-pool may be reconfigured"
    config.write_text(usual + STRICT_POLICY)
    try:
        pool.condor("condor_reconfig", "-startd")
        pool.condor("condor_reconfig", "-schedd")
        until(lambda: "ScratchDirFileCount" in pool.condor("condor_config_val", "-startd", "WANT_HOLD"))
        yield pool
    finally:
        config.write_text(usual)
        pool.condor("condor_reconfig", "-startd")
        pool.condor("condor_reconfig", "-schedd")


def requests(diary):
    """The memory and disk, in MB, of each start of a troubled job."""
    lines = diary.read_text().splitlines() if diary.exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def verdicts(lab):
    return [(run["state"], run["failure"], run["attempts"]) for run in lab.runs()]


@pytest.mark.alone
def test_memory_and_disk_grow_only_for_jobs_that_need_them_and_only_to_the_ceiling(pool):
    pool.settings("recovery: {max_memory: 512MB}")
    pool.write("hog.py", HOG)
    pool.sweep("hog.py 1 0", "hog.py 300 0", "hog.py 700 0", "hog.py 1 30", resources="128MB,20MB")
    screen = pool.cli("submit", "s", "--wait", status=1)
    assert verdicts(pool) == [("done", None, 1), ("done", None, 3), ("failed", "out_of_memory", 3), ("done", None, 2)]
    assert "htsweep retry s --kind out_of_memory --memory 1GB" in screen
    pool.cli("retry", "s", "--kind", "out_of_memory", "--memory", 1, "--wait")
    assert verdicts(pool)[2] == ("done", None, 4)


@pytest.mark.alone
def test_the_suggested_retry_asks_for_more_than_was_refused(strict_pool):
    """Memory reaches its ceiling without a second start, and the disk request is above its ceiling from the first."""
    pool = strict_pool
    pool.settings("""
        recovery: {max_memory: 256MB, max_disk: 10MB, releases: 1}
        submit:
          My.SiteRefusesRestarts: true
          My.SiteSays: '{"too much memory", "too much memory"}'
          requirements: NumHolds is undefined
    """)
    pool.write("hog.py", HOG + "time.sleep(300)")
    pool.sweep("hog.py 300 0", "hog.py 1 30", resources="128MB,20MB")
    screen = pool.cli("submit", "s", "--wait", status=1)
    assert verdicts(pool) == [("failed", "out_of_memory", 1), ("failed", "infrastructure", 1)]
    assert sorted(re.findall(r"--(?:memory|disk) \S+", screen)) == ["--disk 40MB", "--memory 512MB"]


@pytest.mark.alone
@pytest.mark.parametrize("max_idle", [1000, 1], ids=["made at once", "materialized late"])
def test_each_resource_doubles_for_its_own_holds_and_for_nothing_else(strict_pool, max_idle):
    pool, diary = strict_pool, strict_pool.outside / "diary"
    pool.settings(f"max_idle: {max_idle}\nrecovery: {{releases: 2, release_delay: 0}}")
    pool.write("troubled.py", TROUBLED)
    pool.sweep("t.py", f"troubled.py {diary} disk+files+files+memory+eviction+disk+none", resources="128MB,20MB")
    pool.cli("submit", "s")
    events = pool.results() / "records/batch_1/events.log"
    until(lambda: len(requests(diary)) == 5 or "aborted" in events.read_text())
    assert requests(diary) == [(128, 20), (128, 40), (128, 40), (128, 40), (256, 40)]
    pool.condor("condor_vacate_job", pool.job(1))
    pool.cli("status", "s", "--wait")
    assert requests(diary)[5:] == [(256, 40), (256, 80)]
    subcodes = re.findall(r"Job was held.\n.*\n\tCode 21 Subcode (\d+)", events.read_text())
    assert subcodes == ["104", "7", "7", "102", "104"]
    assert ("Cluster submitted" in events.read_text()) == (max_idle == 1)


@pytest.mark.alone
def test_a_sites_holds_are_counted_once_each_and_by_kind(strict_pool):
    pool, diary = strict_pool, strict_pool.outside / "diary"
    reasons = '{"too much memory", "over the time limit", "maintenance", "too much memory", "none"}'
    pool.settings(f"recovery: {{releases: 1, release_delay: 0}}\nsubmit: {{My.SiteSays: '{reasons}'}}")
    pool.write("troubled.py", TROUBLED)
    pool.sweep(f"troubled.py {diary} files+checkpoint+files+files+files+none", resources="128MB,20MB")
    pool.cli("submit", "s", "--wait")
    assert requests(diary) == [(128, 20), *[(256, 20)] * 4, (512, 20)]
    assert (pool.results() / "records/batch_1/events.log").read_text().count("Code 26 Subcode") == 4


def test_machine_failures_and_crashes_each_use_their_own_repeats(pool):
    pool.settings("retries: 1\nrecovery: {machine_retries: 2}")
    pool.write("troubled.py", TROUBLED)
    stories = ["sigill+crash+sigill+none", "sigill+crash+crash+none", "sigill+sigill+sigill+none"]
    pool.sweep(*(f"troubled.py {pool.outside}/diary{n} {story}" for n, story in enumerate(stories)))
    pool.cli("submit", "s", "--wait", status=1)
    assert verdicts(pool) == [("done", None, 4), ("failed", "crash", 3), ("failed", "infrastructure", 3)]


@pytest.mark.alone
def test_growth_outlasts_a_hold_by_hand_of_the_waiting_job(pool):
    diary = pool.outside / "diary"
    pool.settings("submit: {requirements: NumHolds =!= 1}")  # so that it waits between its two holds
    pool.write("troubled.py", TROUBLED)
    pool.sweep(f"troubled.py {diary} memory+none", resources="128MB,20MB")
    pool.cli("submit", "s")
    until(lambda: "Job was released" in (pool.results() / "records/batch_1/events.log").read_text())
    pool.condor("condor_hold", pool.job(0))
    pool.condor("condor_release", pool.job(0))
    pool.cli("status", "s", "--wait")
    assert requests(diary) == [(128, 20), (256, 20)]


@pytest.mark.parametrize("passing", [True, False])
def test_transfer_holds_are_released_a_bounded_number_of_times(pool, passing):
    pool.settings(f"recovery: {{releases: 2, release_delay: {4 if passing else 0}}}")
    pool.sweep("t.py")
    pool.shim("condor_submit", 'mv ../../staging/code-* ../../..; exec $REAL "$@"')
    pool.cli("submit", "s", 2)
    events = pool.results() / "records/batch_1/events.log"
    if passing:
        until(lambda: "Job was held" in events.read_text())
        snapshot = next(pool.outside.glob("code-*"))
        snapshot.rename(pool.root / "staging" / snapshot.name)
    pool.cli("status", "s", "--wait", status=int(not passing))
    assert [verdict[:2] for verdict in verdicts(pool)] == [
        ("done", None) if passing else ("failed", "infrastructure")
    ] * 2
    assert passing or events.read_text().count("Job was released") == 4


def test_a_machine_that_kills_jobs_is_avoided_or_named(pool):
    template = pool.root / "templates/job.sub.j2"
    pool.cli("init", "--example")
    template.write_text('My.WantSpare = true\nrank = Machine == "spare"\n' + template.read_text())
    # Rank has no say when the scheduler hands on a slot that another test's job has left.
    pool.settings("""submit: {requirements: 'NumJobCompletions > 0 || TARGET.Machine == "spare"'}""")
    pool.write(
        "ill.py",
        """
        import os, signal
        if 'Machine = "spare"' in open(os.environ["_CONDOR_MACHINE_AD"]).read():
            os.kill(os.getpid(), signal.SIGILL)
        """,
    )
    pool.sweep("ill.py")
    pool.cli("submit", "s", "--wait")
    assert [(run["attempts"], run["machine"]) for run in pool.runs()] == [(2, "localhost")]
    kept = [json.loads(path.read_text()) for path in pool.results().glob("attempts/run_0/*/0.json")]
    assert [(outcome["machine"], outcome["signal"]) for outcome in kept] == [("spare", "SIGILL")]

    template.write_text(template.read_text().replace("requirements = ", 'requirements = Machine == "spare" && '))
    screen = pool.cli("submit", "s", 3, "--wait", "-s", "recovery.machine_retries=0", status=1)
    assert "2 failed: infrastructure: killed by SIGILL" in screen and "in common: machine spare" in screen


@pytest.mark.slow
def test_a_crash_is_retried_only_when_asked_and_each_attempt_is_kept(lab):
    lab.settings("retries: 2")
    lab.sweep("t.py --exit 3")
    lab.cli("submit", "s", "--wait", status=1)
    assert verdicts(lab) == [("failed", "crash", 3)]
    lab.cli("retry", "s", "-s", "retries=0", "--wait", status=1)
    assert verdicts(lab) == [("failed", "crash", 4)]
    for name in ("results_0.tar.gz", "run_0.err"):
        assert len(list(lab.results().glob(f"attempts/run_0/*/{name}"))) == 3


@pytest.mark.slow
def test_a_timeout_ends_the_whole_tree_and_returns_partial_results(lab):
    lab.settings("timeout: 2s\ngrace: 1\nretries: 1")
    lab.write("stubborn.sh", "trap '' TERM; setsid sleep 300 & echo $! > results/stray; wait")
    lab.sweep("bash stubborn.sh")
    assert "-s timeout=4" in lab.cli("submit", "s", "--wait", status=1)
    assert verdicts(lab) == [("failed", "timeout", 1)]
    with tarfile.open(lab.results() / "results_0.tar.gz") as partial:
        assert not alive(int(partial.extractfile("results/stray").read()))


@pytest.mark.slow
def test_exit_85_restarts_with_the_files(lab):
    lab.write("count.py", COUNTER)
    for step in range(3):
        (lab.outside / f"go{step}").touch()
    lab.sweep(f"count.py {lab.outside}", "t.py --exit 85", "python -c 'exit(85)'")
    lab.cli("submit", "s", "--wait", "-s", "recovery.max_checkpoints=6", status=1)
    assert verdicts(lab) == [("done", None, 1), ("failed", "crash", 1), ("failed", "crash", 1)]
    assert (lab.results() / "logs/run_0.out").read_text() == "from 0\nfrom 1\nfrom 2\n"


def test_evictions_before_and_after_the_first_checkpoint(pool):
    pool.write("count.py", COUNTER)
    pool.sweep(f"count.py {pool.outside}")
    starts = pool.outside / "starts"
    pool.cli("submit", "s")
    until(lambda: starts.exists() and starts.read_text() == "0 ")
    pool.condor("condor_vacate_job", pool.job(0))
    until(lambda: starts.read_text() == "0 0 ")
    (pool.outside / "go0").touch()
    until(lambda: starts.read_text() == "0 0 1 ")
    pool.condor("condor_vacate_job", pool.job(0))
    until(lambda: starts.read_text() == "0 0 1 1 ")
    (pool.outside / "go1").touch(), (pool.outside / "go2").touch()
    pool.cli("status", "s", "--wait")
    assert verdicts(pool) == [("done", None, 3)]
    assert (pool.results() / "logs/run_0.out").read_text() == "from 0\nfrom 1\nfrom 2\n"
    assert "Job was held" not in (pool.results() / "records/batch_1/events.log").read_text()


def test_max_starts_ends_a_job_even_if_it_is_started_again_at_once(pool):
    pool.settings("recovery: {max_starts: 1}")
    pool.sweep(f"t.py --until {pool.outside}/never")
    pool.cli("submit", "s")
    until(lambda: pool.counts() == {"running": 1})
    pool.condor("condor_vacate_job", pool.job(0))
    assert "started recovery.max_starts times" in pool.cli("status", "s", "--wait", status=1, timeout=120)


@pytest.mark.apptainer
def test_an_eviction_for_an_error_keeps_its_reason_and_is_tried_only_a_few_times(pool):
    pool.write("image.sif", "not an image")
    # The pause counts from the error, and the eviction is logged 10 s later. So the job could restart before `status`
    # has seen it queued, and a requirement keeps it waiting until then.
    pool.settings("""
        environment: {container: image.sif}
        recovery: {machine_retries: 1, release_delay: 5}
        submit: {requirements: 'LastVacateTime is undefined || MY.MayRestart =?= true'}
    """)
    pool.sweep("t.py")
    pool.cli("submit", "s")
    until(
        lambda: re.search(r"will try 1 job again.*image format not recognized", pool.said("status", "s", status=None))
    )
    pool.condor("condor_qedit", pool.job(0), "MayRestart", "true")
    assert "image format not recognized" in pool.said("status", "s", "--wait", status=1)
    assert verdicts(pool) == [("failed", "setup", 2)]


@pytest.mark.slow
def test_checkpoint_every_restarts_a_program_that_never_exits(lab):
    lab.settings("checkpoint_every: 1s")
    lab.write("forever.sh", "echo again >> results/legs; (($(wc -l < results/legs) == 3)) || sleep 300")
    lab.sweep("bash forever.sh")
    lab.cli("submit", "s", "--wait")
    assert (lab.results() / "merged/legs").read_text() == "again\n" * 3


def test_a_job_that_is_held_before_its_script_has_done_anything_stays_held(pool):
    began = pool.outside / "began"
    pool.shim("condor_submit", f"sed -i '2i touch {began}; exec sleep 600' ../../staging/job-*.sh\nexec $REAL \"$@\"")
    pool.settings("recovery: {release_delay: 0}")
    pool.sweep("t.py")
    pool.cli("submit", "s")
    until(began.exists)
    pool.condor("condor_hold", "-reason", "waiting for data", pool.job(0))
    events = pool.results() / "records/batch_1/events.log"
    until(lambda: "Job was held" in events.read_text())
    assert "1 held: waiting for data" in pool.cli("status", "s") and "Error from" not in events.read_text()


def test_a_hold_by_hand_stays_and_a_released_job_runs(pool):
    gate = pool.outside / "gate"
    pool.settings("recovery: {release_delay: 0}")
    pool.sweep(f"t.py --until {gate}")
    pool.cli("submit", "s", 2)
    pool.condor("condor_hold", "-reason", "waiting for data", pool.job(0), pool.job(1))
    until(lambda: pool.counts() == {"held": 2})
    time.sleep(3)  # a pass of the periodic policy
    pool.condor("condor_release", pool.job(1))
    until(lambda: [run["state"] for run in pool.runs()] == ["held", "running"])
    assert "1 held: waiting for data" in pool.cli("status", "s")
    until(lambda: "out of 1" in pool.cli("logs", "s", 1, status=None))
    assert "err of 1" in pool.stdout
