"""Jobs that hold several runs: how they are packed, and how they recover from failures on a pool."""

import contextlib
import io
import os
import signal
import time
from types import SimpleNamespace

import pytest
from helpers.projects import NO_CHIRP, staging_settings

from htsweep.testing import until
from htsweep.worker.runtime import report_channel

ILL, CHECKPOINT, HANG = "kill -ILL $$", "touch saved; exit 85", "sleep 300"


def submit(pool, *fates):
    """One job, with a run for each list: the shell code of the run's first starts. Later ones just succeed."""
    tally = pool.outside / "tally"
    tally.touch()
    cases = [f"{run}:{start}) {code} ;;" for run, starts in enumerate(fates) for start, code in enumerate(starts, 1)]
    lines = [f"echo $HTSWEEP_RUN >> {tally}", f"case $HTSWEEP_RUN:$(grep -cx $HTSWEEP_RUN {tally}) in", *cases, "esac"]
    pool.write("fate.sh", "\n".join(lines))
    pool.sweep("bash fate.sh")
    pool.cli("submit", "s", len(fates), "--runs-per-job", len(fates))


def test_a_job_that_resumes_on_a_bad_machine_is_tried_on_another(pool):
    submit(pool, [], [HANG, ILL], [ILL])
    until(lambda: pool.tallied() == [0, 1])
    pool.condor("condor_vacate_job", pool.job(0))
    pool.cli("status", "s", "--wait")
    assert pool.tallied() == [0, 1, 1, 1, 2, 2]


@pytest.mark.parametrize("settings", [NO_CHIRP, ""], ids=["no chirp", "no space on the access point"])
def test_a_job_whose_checkpoint_holds_a_finished_run_leaves_a_bad_machine(pool, settings):
    obstacle = pool.results() / "results_0.tar.gz"
    pool.settings(settings)
    submit(pool, [f"mkdir '{obstacle}'"], [f"rmdir '{obstacle}'; {CHECKPOINT}", HANG, ILL], [ILL])
    until(lambda: pool.tallied() == [0, 1, 1])
    pool.condor("condor_vacate_job", "-fast", pool.job(0))
    pool.cli("status", "s", "--wait")
    assert pool.tallied() == [0, 1, 1, 1, 1, 2, 2]


@pytest.mark.parametrize("how", ["exec ", ""], ids=["the program", "its child"])
def test_a_hard_kill_that_reaches_the_worker_last_fails_no_run(pool, how):
    """HTCondor kills a job's processes one by one, the newest first. Here the gap is widened."""
    pids = pool.outside / "pids"
    submit(pool, [f"WORKER=$PPID {how}sh -c 'echo $$ $WORKER > {pids}; exec {HANG}'"], [])
    until(lambda: pids.exists() and pids.read_text())
    program, worker = map(int, pids.read_text().split())
    os.kill(program, signal.SIGKILL)
    time.sleep(0.3)
    assert pool.tallied() == [0]
    os.kill(worker, signal.SIGSTOP)
    pool.condor("condor_vacate_job", "-fast", pool.job(0))
    pool.cli("status", "s", "--wait")
    assert pool.tallied() == [0, 0, 1]


def test_a_cancelled_run_does_not_keep_its_job_on_a_bad_machine(pool):
    pool.settings("submit: {hold: true}")
    submit(pool, [ILL], [], [ILL])
    pool.cli("cancel", "s", "--run", 1)
    pool.condor("condor_release", pool.job(0))
    until(lambda: pool.counts().keys() <= {"done", "failed", "cancelled"})
    assert pool.counts() == {"done": 2, "cancelled": 1} and pool.tallied() == [0, 0, 2, 2]


@pytest.mark.parametrize("failure", [HANG, ILL], ids=["evicted", "moved"])
def test_a_checkpoint_does_not_stage_a_large_result_again(pool, failure):
    """Some stores take a name just once."""
    first, stamp = pool.outside / "first", "stat -L -c %.9Y"
    pool.settings(staging_settings(pool))
    submit(pool, [], [CHECKPOINT, failure, f"{stamp} {pool.outside}/staging/*/*results_0.tar.gz > {first}"])
    if failure == HANG:
        until(lambda: pool.tallied() == [0, 1, 1])
        pool.condor("condor_vacate_job", pool.job(0))
    pool.cli("status", "s", "--wait")
    assert pool.tallied() == [0, 1, 1, 1]
    assert pool.condor(*stamp.split(), pool.results() / "results_0.tar.gz") == first.read_text()


def test_a_run_whose_tarball_did_not_fit_on_the_access_point_is_run_again(pool):
    """As with a full quota, HTCondor fails to write one file and goes on with the rest."""
    obstacle = pool.results() / "results_1.tar.gz"
    pool.settings("recovery: {release_delay: 0}\nsubmit: {job_lease_duration: 20}")
    submit(pool, [], [f"mkdir '{obstacle}'", f"rmdir '{obstacle}'"], [])
    pool.cli("status", "s", "--wait")
    assert pool.counts() == {"done": 3} and pool.tallied() == [0, 1, 1, 2, 2]


def test_runs_share_a_job_only_with_like_resources_and_packing_is_suggested(local):
    local.write("commands/s.txt", "1,1,t.py --a 1\n2,1,t.py --a 2\n1,1,t.py --a 3\n")
    local.cli("submit", "s", "--dry-run", "--backend", "condor", "--runs-per-job", 2)
    assert [line.split()[2] for line in local.stdout.split("items.txt\n")[-1].split("\n\n")[0].splitlines()] == [
        "1024",
        "2048",
    ]
    local.cli("submit", "s", 101, "--limit", 3)
    assert "--runs-per-job 30" in local.cli("submit", "s", "--dry-run", "--backend", "condor")


@pytest.mark.parametrize(
    ("request_that_fails", "answer", "goes_by_transfer"),
    [("getfile", b"-2\n", True), ("open", b"-6\n", False), ("write", b"1\n", False), ("write", b"", True)],
    ids=["chirp is forbidden", "no space for a file", "no space for all of it", "the line breaks"],
)
def test_the_list_of_ended_runs_is_kept_from_a_full_disk(
    tmp_path, monkeypatch, request_that_fails, answer, goes_by_transfer
):
    """A pool cannot be made to give these answers at will. The tests above have a real refusal."""

    def sendall(message):
        request, _, data = message.partition(b"\n")
        verb = request.split()[0].decode()
        usual = {"open": b"3\nits status\n", "write": b"%d\n" % len(data)}.get(verb, b"0\n")
        line.answers = io.BytesIO(answer if verb == request_that_fails else usual)

    line = report_channel.ChirpClient(SimpleNamespace(sendall=sendall, makefile=lambda mode: io.BytesIO()))
    monkeypatch.setattr(report_channel, "connect_chirp", lambda: contextlib.nullcontext(line))
    monkeypatch.chdir(tmp_path)
    for folder in ("out", "large"):
        (tmp_path / folder).mkdir()
    (tmp_path / "out/results_0.tar.gz").write_text("a run")
    report_channel.ChirpChannel({"batch": 1}, 0).return_runs([0])
    assert (tmp_path / "out/results_0.tar.gz").exists()
    assert (tmp_path / "out/records/batch_1/jobs/0.ended").exists() == goes_by_transfer
