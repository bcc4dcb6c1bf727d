"""What `status` says about jobs that do not start, what `doctor` says about limits, and the shell in a container."""

import re
import sys

import pexpect
import pytest
from conftest import another_pool
from helpers.environment_files import describe_a_container
from helpers.event_logs import batch_log

from htsweep.testing import until

LIMITS = """
A_DAY = 24 * 3600
MAX_JOBS_PER_SUBMISSION = 50
MAX_TRANSFER_INPUT_MB = 500
MAX_TRANSFER_OUTPUT_MB = 200
SCHEDD_ALLOW_LATE_MATERIALIZE = false
SYSTEM_PERIODIC_HOLD = JobStatus == 2 && (time() - EnteredCurrentStatus) > 3 * $(A_DAY)
JOB_TRANSFORM_NAMES = All Some
JOB_TRANSFORM_All = SET AllowedExecuteDuration 2 * $(A_DAY)
JOB_TRANSFORM_Some @=end
  REQUIREMENTS RequestGPUs > 0
  SET AllowedExecuteDuration 3600
@end
"""


def notes(lab):
    return " ".join(lab.json("status", "s")["notes"])


def test_status_names_a_request_that_no_machine_can_meet_with_one_call_for_all_jobs(pool):
    asked = pool.outside / "asked"
    pool.write("commands/s.txt", f"0.25,0.1,t.py --until {pool.outside}/never\n9000,1,t.py --big")
    pool.cli("submit", "s", 3)
    pool.shim("condor_status", f'echo >> {asked}; exec $REAL "$@"')
    assert re.search("has 3 jobs that cannot start: no machine can give .* the largest available", notes(pool))
    assert asked.read_text() == "\n"


@pytest.mark.parametrize(
    ("requirements", "is_named"),
    [("HasUnicorn", True), ("TARGET.OpSysMajorVer == 3", True), ("ProcId > 0 && NumJobStarts == 0", False)],
)
def test_status_names_requirements_only_if_the_machines_alone_decide(pool, requirements, is_named):
    pool.settings(f"submit: {{requirements: {requirements}}}")
    pool.sweep("t.py")
    pool.cli("submit", "s")
    assert ("no machine meets" in notes(pool)) if is_named else not notes(pool)


@pytest.mark.heavy
def test_status_is_silent_while_the_pool_is_only_busy(chtc):
    chtc.write("commands/s.txt", f"memory,disk,cpus,command\n0.25,0.1,4,t.py --until {chtc.outside}/never")
    chtc.write("commands/first.txt", (chtc.root / "commands/s.txt").read_text())
    chtc.cli("submit", "first")
    until(lambda: chtc.counts("first") == {"running": 1})
    chtc.cli("submit", "s")
    until(lambda: "no match" in chtc.condor("condor_q", chtc.job(0), "-af", "LastRejMatchReason"))
    assert chtc.counts() == {"queued": 1} and not notes(chtc)


def test_status_knows_a_request_that_has_outgrown_every_machine(pool):
    """The job's first start is held for its disk. Then it is told that this start had asked for all there is."""
    pool.settings("recovery: {max_disk: 900TB}\nsubmit: {requirements: NumHolds is undefined}")
    pool.sweep("bash -c 'head -c 150M /dev/zero > big; sleep 300'", resources="128MB,20MB")
    pool.cli("submit", "s")
    until(lambda: "Job was released" in batch_log(pool))
    assert not notes(pool)
    pool.condor("condor_qedit", pool.job(0), "MATCH_EXP_HtsweepDiskWantedAtStart", f'"{400 * 1024**3}"')
    assert "1 job that cannot start: no machine can give" in notes(pool)


@pytest.mark.heavy
def test_doctor_prints_the_schedulers_limits_as_settings_that_silence_it(pool):
    assert "the scheduler takes 20,000 jobs at once" in pool.said("doctor")
    with another_pool(LIMITS) as variables:
        pool.env |= variables
        pasted = re.findall(r"put `(.*?)` in (htsweep.yaml|condor/plain.yaml)", pool.said("doctor"))
        assert [setting for setting, _ in pasted] == [
            "max_idle: 50", "max_jobs: 50", "max_runtime: 48h", "max_transfer: 500MB", "stage_results_above: 100MB",
        ]  # fmt: skip
        assert pool.stdout.endswith("\nmax_idle: 50\nstage_results_above: 100MB\n")
        pool.write("condor/plain.yaml", "\n".join(setting for setting, file in pasted if file != "htsweep.yaml"))
        pool.settings("\n".join([f"staging: {pool.outside}", *(one for one, file in pasted if file == "htsweep.yaml")]))
        screen = pool.said("doctor")
        assert "ok: the scheduler ends a job after 2d" in screen and "warning: the scheduler" not in screen


@pytest.mark.apptainer
@pytest.mark.heavy
def test_a_shell_in_a_container_returns_at_once_and_with_its_files(pool):
    describe_a_container(pool)
    pool.cli("env", "build")
    shell = pexpect.spawn(sys.executable, ["-m", "htsweep", "shell"], cwd=pool.root, env=pool.env, timeout=90)
    shell.expect(r"(?s)`exit` ends the job.*\$ ")
    shell.sendline("sleep 3; ls /usr/bin; tar czf ../../../out/packages.tar.gz -C /bin ls; exit")
    shell.expect(r"env\s+python3")
    shell.expect("later batches use it", timeout=40)
    shell.expect(pexpect.EOF)
    assert shell.wait() == 0


def test_holding_jobs_for_disk_space_does_not_pause_their_factory(pool):
    pool.shell_sweep("head -c 300000 /dev/urandom > results/big", max_idle=2)
    pool.cli("submit", "s", 1, "--wait")
    pool.cli("submit", "s", 9, "-s", "submit.requirements=false")
    cluster = pool.job(0).partition(".")[0]
    until(lambda: pool.condor("condor_q", cluster, "-af", "ProcId"))
    pool.settings("quota: 1MB")
    until(lambda: "held" in pool.counts())
    paused = pool.condor("condor_q", "-factory", cluster, "-af", "JobMaterializePaused ?: 0").split()
    assert paused and set(paused) == {"0"}
