"""Submitting to a real Slurm cluster that has the rules of site-like.slurm.conf."""

import json
import os
import re
import shutil
import subprocess

import pexpect
import pytest
from conftest import REPOSITORY, Lab, another_pool
from helpers.environment_files import describe_a_container
from helpers.inspection import slurm_arrays
from standins import require, slurm_jobs

from htsweep.testing import until

SEEN = ["SLURM_JOB_PARTITION", "SLURM_JOB_ACCOUNT", "SLURM_JOB_QOS", "SLURM_MEM_PER_NODE", "SLURM_CPUS_PER_TASK"]


def shown(id):
    text = subprocess.check_output(["scontrol", "show", "job", id], text=True)
    return dict(re.findall(r"(\S+?)=(\S*)", text))


def terms(lab, *words):
    lab.cli("submit", "s", "--dry-run", *words)
    return json.JSONDecoder().raw_decode(lab.stdout.partition("slurm.json\n")[2])[0]["options"]


def test_arrays_are_grouped_by_request_and_split_at_the_limit_and_one_query_sees_them_all(slurm):
    gate = slurm.outside / "gate"
    slurm.write("commands/s.txt", f"0.25,0.1,t.py --until {gate}\n1.5,0.1,t.py --a 1 --until {gate}\n")
    slurm.sweep(f"t.py --until {gate}", name="other")
    slurm.cli("submit", "s", 10, "--max-parallel", 2)
    slurm.cli("submit", "other")
    assert [jobs for _, jobs in slurm_arrays(slurm)] == [[*range(10, 18)], [18, 19], [*range(8)], [8, 9]]
    until(lambda: slurm.counts() == {"running": 2, "queued": 18})

    usual = dict(slurm.env)
    for tool in ("squeue", "sacct", "scontrol", "sinfo"):
        slurm.shim(tool, f'echo {tool} >> {slurm.outside}/asked; exec $REAL "$@"')
    slurm.env["SQUEUE_PARTITION"] = "spare"  # a user's default, under which none of these would show
    assert "failed" not in slurm.cli("status")
    assert (slurm.outside / "asked").read_text() == "squeue\n"
    slurm.env = usual

    assert "cancelled 2 runs" in slurm.cli("cancel", slurm_arrays(slurm)[3][0])
    assert len([name for _, name, _ in slurm_jobs(slurm, "RUNNING") if name == "s"]) == 2
    gate.touch()
    slurm.cli("status", "s", "--wait", status=1)
    assert slurm.counts() == {"done": 18, "cancelled": 2}
    assert [slurm.merged(run)["env"]["SLURM_MEM_PER_NODE"] for run in (0, 19)] == ["256", "1536"]
    slurm.cli("status", "other", "--wait")
    until(lambda: not slurm_jobs(slurm, "PENDING", "RUNNING"))
    assert not os.listdir(slurm.env["TMPDIR"])


def test_a_profile_and_the_settings_place_jobs_and_no_text_is_a_directive(slurm):
    lab = Lab(slurm.outside / "50% of $HOME's #1 %j", "slurm")
    lab.env = slurm.env | {"DISK": str(slurm.outside / "it's local"), "SBATCH_PARTITION": "spare"}
    lab.write("condor/ours.yaml", "slurm: {partition: short, account: nobody, options: '--nice 7 --mail-type=NONE'}")
    lab.settings("""
        site: ours
        timeout: 3d
        slurm: {account: lab, qos: fast, gpu_partition: main, scratch: "${DISK}/$USER", options: {wckey: "a b'#"}}
    """)
    lab.write("commands/s.txt", "0.25,0.1,t.py\n")
    lab.write("experiments/g.yaml", "command: t.py\nmemory: 0.25\ngpus: 1\ncpus: 2")
    lab.cli("submit", "g")
    lab.cli("submit", "s", "--wait")
    lab.cli("status", "g", "--wait")

    plain, with_gpu = lab.merged(0)["env"], lab.merged(0, "g")["env"]
    assert [plain[name] for name in SEEN] == ["short", "lab", "fast", "256", "1"]
    assert [with_gpu[name] for name in SEEN] == ["main", "lab", "fast", "256", "2"]
    assert len(with_gpu["CUDA_VISIBLE_DEVICES"]) == 1 and "CUDA_VISIBLE_DEVICES" not in plain
    assert plain["PWD"].startswith(f"{slurm.outside}/it's local/{plain['USER']}/") and "SLURM_NTASKS" not in plain
    jobs = [shown(slurm_arrays(lab, name)[0][0]) for name in "sg"]
    assert [(job["Nice"], job["TimeLimit"]) for job in jobs] == [("7", "00:10:00"), ("7", "3-00:13:00")]
    assert not any("#SBATCH" in path.read_text() for path in lab.results().glob("records/batch_1/*.*"))


def test_options_are_taken_as_people_write_them(slurm):
    slurm.write("commands/s.txt", "0.25,0.1,t.py\n")
    spellings = [
        "{constraint: 'a|b', exclusive: true, mail_type: END, hold: false}",
        "{--constraint: 'a|b', --exclusive: , mail-type: END}",
        "--constraint='a|b' --exclusive\N{NO-BREAK SPACE}--mail-type END",
        "['-C a|b', '#SBATCH --exclusive  # the whole node', --mail-type=END]",
    ]
    for spelling in spellings:
        slurm.settings(f"slurm:\n  options: {spelling}")
        given = terms(slurm)["0"]
        assert list(given.items())[:3] == [("constraint", "a|b"), ("exclusive", ""), ("mail-type", "END")]
        assert "hold" not in given
    for typed, minutes in {"90m": "90", "12:00:00": "720", "2-0": "2880", "1-01:01:01": "1502"}.items():
        assert terms(slurm, "-s", f"slurm.time={typed}")["0"]["time"] == minutes
    assert terms(slurm, "-s", "gpus=2", "-s", "slurm.gpu_type=a100")["2"]["gres"] == "gpu:a100:2"
    assert "gres" not in terms(slurm, "-s", "gpus=2", "-s", "slurm.gpu_options.gpus-per-node=h100:2")["2"]
    errors = {
        "time: 60": "htsweep.yaml:4: slurm.time needs a unit",
        "options: --mem=4G": "slurm.options.mem is set by htsweep hint: use the command file's columns",
        "options: exclusive": "'exclusive', which is not an option",
        "partion: main": "did you mean 'partition'?",
    }
    for line, words in errors.items():
        slurm.settings(f"slurm:\n  {line}")
        assert words in slurm.said("submit", "s", status=2)


def test_a_refusal_gives_slurms_words_and_leaves_nothing(slurm):
    slurm.write("commands/s.txt", "0.25,0.1,t.py\n900,0.1,t.py --a 1\n")
    assert "Memory specification can not be satisfied" in slurm.said("submit", "s", status=1)
    assert "no job can have 900 GB" in slurm.said("doctor", "s", status=1)
    assert "Invalid account" in slurm.said("submit", "s", "--run", 0, "-s", "slurm.account=none", status=1)
    assert slurm.batches() == [] and not slurm_jobs(slurm, "PENDING", "RUNNING")

    doubts = {"cpus=64": "nodes have 24", "slurm.time=1m": "told to stop after 0", "timeout=8h": "jobs have 10m"}
    for setting, words in doubts.items():
        assert words in slurm.said("submit", "s", "--dry-run", "-s", "slurm.partition=short", "-s", setting)
    assert "sbatch --partition=short" in slurm.stdout and "--mem=256M" in slurm.stdout
    assert "for ever" in slurm.cli("submit", "s", "--run", 0, "-s", "slurm.partition=short", "-s", "slurm.time=1h")
    until(lambda: "more time than the site allows (PartitionTimeLimit)" in slurm.said("status", "s"))


@pytest.mark.parametrize("how", ["--wait", "--watch"])
def test_a_wait_says_once_why_jobs_do_not_start(slurm, how):
    slurm.sweep("t.py")
    slurm.cli("submit", "s", 1, "-s", "slurm.options.hold=true")
    with open(slurm.outside / "said", "w") as stream:
        waiting = slurm.start("status", "s", how, stderr=stream)
    said = (slurm.outside / "said").read_text
    until(lambda: "a run is held" in said())
    slurm.cli("submit", "s", 2, "-s", "slurm.partition=short", "-s", "slurm.time=1h")
    until(lambda: "PartitionTimeLimit" in said())
    slurm.cli("cancel", "s")
    assert waiting.wait(timeout=120) == 1
    assert [said().count(reason) for reason in ("JobHeldUser", "PartitionTimeLimit")] == [1, 1]


def test_the_controller_job_is_not_given_up_while_slurm_shortens_it(slurm):
    slurm.sweep("t.py")
    slurm.cli("submit", "s", 1, "-s", "slurm.options.hold=true", "-s", "follow_interval=1h")
    for reason, is_told in {"PartitionTimeLimit": False, "PartitionConfig": False, "BadConstraints": True}.items():
        slurm.shim("squeue", f"""$REAL "$@" | sed '/htsweep-wake/s/|PENDING|[^|]*|/|PENDING|{reason}|/'""")
        assert (f"cannot start: {reason}" in slurm.said("status", "s")) == is_told


def test_a_refused_later_array_is_reported_and_a_deferred_one_follows(slurm):
    slurm.write("commands/s.txt", "0.25,0.1,t.py\n0.5,0.1,t.py --a 1\n")
    refusal = slurm.write(slurm.outside / "refusal", "Invalid feature specification")
    slurm.shim("sbatch", f'[[ $* == *mem=256M* && -s {refusal} ]] || exec $REAL "$@"; cat {refusal} >&2; exit 1')
    assert "others have failed, since sbatch failed: Invalid feature" in slurm.said("submit", "s", status=1)
    slurm.cli("status", "s", "--wait", status=1)
    assert [run["failure"] for run in slurm.runs()] == ["setup", None]

    refusal.write_text("Resource temporarily unavailable")
    assert "some jobs will be submitted later" in slurm.said("submit", "s", "--rerun")
    assert "temporarily unavailable" in slurm.said("status", "s") and "failed" not in slurm.counts()
    refusal.write_text("")
    slurm.cli("status", "s", "--wait")


def test_memory_can_be_asked_for_by_the_cpu_or_not_at_all(slurm):
    slurm.shim("sbatch", '[[ $* != *--mem=* ]] && exec $REAL "$@"')
    slurm.sweep("t.py")
    for how, megabytes in (("cpu", "128"), ("none", "512")):
        said = slurm.cli("submit", "s", "--rerun", "--wait", "-s", "cpus=2", "-s", f"slurm.memory_as={how}")
        assert slurm.merged(0)["env"]["SLURM_MEM_PER_CPU"] == megabytes and "refused" not in said


def test_another_login_node_releases_what_waits(slurm):
    gate = slurm.outside / "gate"
    slurm.sweep(f"t.py --until {gate}")
    slurm.write("experiments/e.yaml", "{type: eval, sources: s, checkpoint: '*.json', command: 'cat {checkpoint}'}")
    slurm.cli("submit", "s")
    slurm.cli("submit", "experiments/e.yaml", "-s", "follow_interval=1h", "-s", "seed_args=[]")
    manifest = slurm.results("e") / "records/batch_1/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"host": "login2"}))
    gate.touch()
    slurm.cli("status", "s", "--wait")
    slurm.cli("status", "experiments/e.yaml")
    assert len(slurm.batches("e")) == 2


def test_jobs_beyond_the_limit_on_a_users_queue_follow_while_nobody_is_logged_in(slurm):
    slurm.sweep(f"t.py --tally {slurm.outside}/tally")
    slurm.settings("slurm: {account: tight, partition: short}")
    assert "the rest will be submitted as these finish" in slurm.said("submit", "s", 5)
    until(lambda: len(list(slurm.results().glob("results_*.tar.gz"))) == 5)
    until(lambda: not slurm_jobs(slurm, "PENDING", "RUNNING"))
    assert slurm.tallied() == [0, 1, 2, 3, 4] and slurm.counts() == {"done": 5}


def test_a_held_job_shows_as_held_and_a_silent_controller_fails_no_run(slurm):
    slurm.sweep("t.py")
    slurm.cli("submit", "s", "-s", "slurm.options.hold=true")
    assert "JobHeldUser" in slurm.cli("status", "s") and slurm.counts() == {"held": 1}
    silent = slurm.shim("squeue", "echo 'slurm_load_jobs error: Unable to contact slurm controller' >&2; exit 1")
    assert "Unable to contact" in slurm.said("status", "s") and "nothing to submit" in slurm.cli("submit", "s")
    silent.write_text("#!/bin/sh\n")  # as the queue of another cluster with the same disk would answer
    other = slurm.shim("scontrol", "echo 'ClusterName = other'")
    assert "is on the cluster test" in slurm.said("status", "s") and "nothing to submit" in slurm.cli("submit", "s")
    silent.unlink()
    other.unlink()
    subprocess.run(["scontrol", "release", slurm_arrays(slurm)[0][0]], check=True)
    slurm.cli("status", "s", "--wait")


def test_a_sweep_goes_from_one_backend_to_the_other_and_back(slurm):
    fixed = slurm.outside / "mended"
    slurm.sweep(f"t.py --bad-seeds 1,3 --mended {fixed} --tally {slurm.outside}/tally")
    slurm.cli("submit", "s", 2, "--backend", "local", status=1)
    slurm.cli("submit", "s", 4, "--wait", status=1)
    fixed.touch()
    slurm.cli("retry", "s", "--run", 1, "--backend", "local")
    slurm.cli("retry", "s", "--wait")
    assert slurm.tallied() == [0, 1, 1, 1, 2, 3, 3]
    assert ["SLURM_JOB_ID" in slurm.merged(run)["env"] for run in range(4)] == [False, False, True, True]


@pytest.mark.slow
def test_a_sweep_is_shared_between_a_pool_and_the_cluster_and_no_run_is_submitted_to_both(slurm):
    require("pool", os.environ.get("HTSWEEP_RIGS"))
    gate, fixed = slurm.outside / "gate", slurm.outside / "mended"
    slurm.sweep(f"t.py --until {gate} --bad-seeds 1,3 --mended {fixed} --tally {slurm.outside}/tally")
    with another_pool() as variables:
        slurm.env |= variables | {"PATH": f"{slurm.env['PATH']}:{variables['PATH']}"}
        slurm.cli("submit", "s", 2, "--backend", "condor")
        assert "queued 2 runs of s (and 2 already done or active)" in slurm.cli("submit", "s", 4)
        gate.touch()
        slurm.cli("status", "s", "--wait", status=1)
        fixed.touch()
        slurm.cli("retry", "s", "--run", 1, "--backend", "slurm")
        slurm.cli("retry", "s", "--run", 3, "--backend", "condor")
        slurm.cli("status", "s", "--wait")
    assert slurm.tallied() == [0, 1, 1, 2, 3, 3]
    assert ["_CONDOR_SLOT" in slurm.merged(run)["env"] for run in range(4)] == [True, False, False, True]


def test_a_new_project_takes_slurm_and_an_older_one_is_told_of_it(slurm):
    slurm.cli("init", "../new")
    assert (slurm.outside / "new/htsweep.yaml").read_text().endswith("\nbackend: slurm\n")
    slurm.shim("condor_submit", "")
    slurm.cli("init", "../pool")
    assert (slurm.outside / "pool/htsweep.yaml").read_text() == (REPOSITORY / "htsweep.yaml").read_text()
    shutil.rmtree(slurm.outside / "shims")

    slurm.write("htsweep.yaml", "grace: 1\n")
    slurm.sweep("t.py")
    slurm.cli("init")
    assert "put `backend: slurm` in htsweep.yaml" in slurm.cli("submit", "s")
    assert slurm.batches()[0]["backend"] == "local" and "set `backend: slurm`" in slurm.cli("doctor")


def test_logs_and_progress_show_while_a_job_runs(slurm):
    gate = slurm.outside / "gate"
    lines = "printf 'step,return\\n1,2\\n7,42\\n' > results/log.csv; echo under way"
    slurm.write("w.sh", f"{lines}; until [ -e {gate} ]; do sleep 0.1; done; echo over")
    slurm.sweep("bash w.sh")
    slurm.cli("submit", "s", "-s", "live_interval=1")
    until(lambda: "42" in slurm.cli("status", "s"))
    following = slurm.start("logs", "s", 0, "-f")
    until(lambda: following.stdout.readline() == "under way\n")
    gate.touch()
    assert following.communicate(timeout=120)[0].split()[0] == "over"


def test_an_environment_is_built_in_a_job_and_a_shell_opens_in_one(slurm):
    slurm.write("mine/pyproject.toml", '[project]\nname = "mine"\nversion = "1"\n')
    slurm.write("mine/only_built.py", "ANSWER = 42")
    slurm.write("requirements.txt", "./mine\n")
    slurm.settings("environment: {build_memory: 1, build_cpus: 1}")
    assert "built staging/packages-" in slurm.cli("env", "build")
    until(lambda: slurm_jobs(slurm, "COMPLETED"))  # htsweep sees the end in the job's log, before Slurm does
    shell = pexpect.spawn("htsweep", ["shell"], cwd=slurm.root, env=slurm.env, encoding="utf-8", timeout=120)
    shell.expect_exact("(htsweep) work$")
    shell.sendline("python -c 'import only_built; print(only_built.ANSWER + 1)'; echo in $SLURM_JOB_PARTITION; exit")
    shell.expect(r"43\s+in main")
    shell.expect(pexpect.EOF)
    assert shell.wait() == 0


@pytest.mark.apptainer
def test_a_container_is_built_and_runs_in_it_continue_from_checkpoints(slurm):
    describe_a_container(slurm)
    slurm.write("c.sh", "[ -e state ] || { : > state; exit 85; }; ls /usr/bin > results/programs")
    slurm.sweep("bash c.sh", resources="0.5,1")
    assert ".sif" in slurm.cli("env", "build")
    slurm.cli("submit", "s", "--wait")
    assert slurm.files() == {"programs": "env\npython3\n", "state": ""}
