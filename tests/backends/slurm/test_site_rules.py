"""Submitting under the limits and submit plugins of large Slurm sites, which strict-site.sh imitates."""

import json
import shlex

import pytest
import yaml
from helpers.inspection import slurm_arrays
from standins import slurm_jobs

from htsweep.backends.slurm import pending_reasons
from htsweep.testing import until


def minutes(lab, *settings):
    lab.cli("submit", "s", "--dry-run", *(word for setting in settings for word in ("-s", setting)))
    return json.JSONDecoder().raw_decode(lab.stdout.partition("slurm.json\n")[2])[0]["options"]["0"]["time"]


def pasted(lab):
    """Return the settings that `doctor` printed last."""
    return yaml.safe_load(lab.stdout[lab.stdout.rindex("slurm:\n") :].strip())


def test_the_time_limit_stays_within_that_of_the_qos_however_it_is_chosen(site):
    site.sweep("t.py")
    site.settings("timeout: 8h")
    assert int(minutes(site)) > 480
    assert minutes(site, "slurm.qos=day") == minutes(site, "slurm.account=daily") == "480"
    assert minutes(site, "slurm.qos=day", "slurm.partition=hourly") == "60"
    site.cli("submit", "s", "-s", "slurm.account=daily", "--wait")


def test_arrays_stay_within_max_array_tasks(site):
    site.sweep("t.py")
    assert "takes arrays of 25 jobs" in site.said("doctor", "s")
    site.cli("submit", "s", 30, "-s", "slurm.options.hold=true")
    assert [len(jobs) for _, jobs in slurm_arrays(site)] == [25, 5]


def test_doctor_reads_the_limits_and_status_says_why_jobs_wait(site):
    site.sweep(f"t.py --until {site.outside}/gate")
    cases = {
        "account: spent": ("the account spent has used up its allocation", "the allocation is used up", 1),
        "qos: gpu": ("starts no job with less than 1 CPU and 1 GPU", "less than their QoS demands", 1),
        "account: serial": ("limits on your jobs: 1 running", "as many jobs are running as the site allows", 0),
    }
    for setting, (finding, reason, status) in cases.items():
        site.settings(f"slurm: {{{setting}}}")
        assert finding in site.said("doctor", "s", *["--probe"] * status, status=status)
        assert (finding in site.said("submit", "s", 2)) == bool(status)
        until(lambda reason=reason: reason in site.said("status", "s"))
        site.cli("cancel", "s", "--now")
    site.settings("slurm: {account: four, qos: normal, partition: hourly}")
    assert "limits on your jobs: 60m each, 4 in the queue" in site.said("doctor", "s")


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("Priority", None),
        ("Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions", None),
        ("QOSGrpBillingMinutes", "allocation is used up"),
        ("AssocGrpCPURunMinutesLimit", "running jobs have booked"),
        ("QOSMaxGRESPerUser", "may use at once"),
        ("QOSMaxJobsPerUserLimit", "as many jobs are running"),
        ("QOSMaxWallDurationPerJobLimit", "more time than"),
        ("AssocMaxCpuPerJobLimit", "more than one job may have"),
        ("ReqNodeNotAvail, Reserved for maintenance", "reaches into a maintenance"),
        ("SomethingNew", "the reason SomethingNew"),
    ],
)
def test_pending_reasons_are_told_apart(reason, words):
    explanation = pending_reasons.explain(reason)
    assert words in explanation[0] if words else explanation is None


def test_a_plugins_accounting_error_is_not_blamed_on_a_full_queue_but_may_mean_one(site):
    site.sweep(f"t.py --tally {site.outside}/tally")
    said = site.said("submit", "s", 4, "-s", "slurm.partition=paid", status=1)
    assert "for paying accounts" in said and "hint: check what the runs ask for" in said and site.batches() == []
    site.cli("submit", "s", 5, "-s", "slurm.partition=small", "--wait")
    assert site.tallied() == [0, 1, 2, 3, 4]


def test_doctor_finds_the_time_for_a_site_that_refuses_short_jobs(site):
    site.sweep("t.py")
    site.settings("timeout: 1m\nslurm: {partition: long}")
    site.cli("doctor", "s", status=1)
    assert pasted(site) == {"slurm": {"time": "1h"}}


def test_runs_that_are_charged_a_whole_node_are_warned_of(site):
    site.sweep("t.py")
    warning = "each job is given a whole node (8 CPUs), though it asks for 1"
    assert warning in site.said("submit", "s", "--dry-run", "-s", "slurm.partition=whole")
    assert warning not in site.said("submit", "s", "--dry-run")


def test_doctor_finds_the_setting_for_a_site_that_refuses_gres(site):
    site.write("experiments/s.yaml", "command: t.py\nmemory: 0.25\ngpus: 1")
    site.settings("slurm: {gpu_partition: nogres}")
    assert "do not ask for GPUs here" in site.said("submit", "s", status=1)
    site.cli("doctor", "s", status=1)
    assert pasted(site) == {"slurm": {"gpus_as": "none"}}
    site.cli("submit", "s", "--wait", "-s", "slurm.gpus_as=none")
    site.settings("slurm: {gpus_as: gpus}")
    site.cli("submit", "s", "--wait", "--rerun")
    assert len(site.merged(0)["env"]["CUDA_VISIBLE_DEVICES"]) == 1

    site.write("experiments/s.yaml", "command: t.py\ngpus: 9")
    assert "gpus_as" not in site.said("doctor", "s", status=1)


@pytest.mark.parametrize("how", ["slurm: {cluster: test, account: four}", "slurm: {options: -M test -A four}"])
def test_every_command_names_the_cluster_where_a_site_requires_it(site, how):
    for tool in ("sbatch", "squeue", "scancel", "sinfo", "scontrol"):
        own = "[[ $1 == requeue || $* == *PreemptTime* ]] ||"  # a job's calls about itself go to its own cluster
        site.shim(
            tool,
            f'{own} [[ $1 == --clusters=test ]] || {{ echo "$0 $*" >> {site.outside}/bare; exit 1; }}\nexec $REAL "$@"',
        )
    site.sweep(f"t.py --tally {site.outside}/tally")
    site.settings(how)
    site.cli("doctor", "s")
    site.cli("submit", "s", 5)
    until(lambda: not slurm_jobs(site, "PENDING", "RUNNING", "COMPLETING"))
    assert site.tallied() == [0, 1, 2, 3, 4]
    site.cli("submit", "s", 6, "-s", "slurm.wake_options.hold=true")
    site.cli("cancel", "s", status=None)
    assert not (site.outside / "bare").exists()


@pytest.mark.parametrize(
    ("message", "is_accepted"),
    [
        ("Unexpected message received", True),
        ("Unexpected missing socket error", True),
        ("Protocol authentication error", False),
        ("I/O error writing script/environment to file", False),
        ("Unable to create job record, try again", False),
        ("Rate limit exceeded, please retry later", False),
    ],
)
def test_an_error_that_passes_fails_no_run_and_repeats_none(site, message, is_accepted):
    program = f"t.py --until {site.outside}/gate --tally {site.outside}/tally"
    site.write("commands/s.txt", f"0.25,0.1,{program}\n0.5,0.1,{program} --a 1\n")
    error = shlex.quote(f"sbatch: error: Batch job submission failed: {message}")
    first_time = (
        f"[[ $* == *mem=256M*--array* || $* == *--array*mem=256M* ]] && mkdir {site.outside}/failed 2>/dev/null"
    )
    accept = '$REAL "$@";' * is_accepted
    site.shim("sbatch", f'{first_time} || exec $REAL "$@"; {accept} echo {error} >&2; exit 1')
    assert message in site.said("submit", "s", status=None) and "failed" not in site.counts()
    (site.outside / "gate").touch()
    site.cli("status", "s", "--wait")
    assert site.tallied() == [0, 1]
