"""HTCondor with rules like CHTC's (chtc-like.conf). test_manual.py runs the walkthrough on the same pool."""

import json
import os
import random
import subprocess
import sys

import pexpect
import pytest
from helpers.environment_files import IMPORT, SMALL_BUILD, wheel
from helpers.event_logs import batch_log

from htsweep.testing import until

WHERE = """
import json, os, platform, re
ads = {name: open(os.environ[f"_CONDOR_{name}_AD"]).read() for name in ("JOB", "MACHINE")}
def get(ad, name):
    found = re.search(rf'^{name} = "?([\\w.]+)', ads[ad], re.M)
    return found and found[1]
facts = [get("MACHINE", "Machine"), int(get("MACHINE", "GPUs") or 0), int(get("MACHINE", "Cpus"))]
print(json.dumps([*facts, get("JOB", "GPUJobLength"), platform.python_version_tuple()[1]]))
"""


def places(lab):
    return [json.loads(lab.log(run["run"])) for run in lab.runs()]


def mixed(lab, *rows):
    lab.write("where.py", WHERE)
    lines = [f"0.25,0.7,{cpus},{gpus},where.py --line {n}" for n, (cpus, gpus) in enumerate(rows)]
    lab.write("commands/s.txt", "\n".join(["memory,disk,cpus,gpus,command", *lines]))


@pytest.mark.parametrize(
    "keys",
    [
        ["request_gpus = 0"],
        ["request_gpus = 5", '+GPUJobLength = "long"'],
        ["request_gpus = 1", '+GPUJobLength = "endless"'],
        ["request_gpus = 2", "+InteractiveJob = true"],
    ],
)
def test_the_rules_refuse_what_the_site_does(chtc, keys):
    text = "\n".join(["executable = /bin/true", "+WantGPULab = true", *keys, "queue"])
    done = subprocess.run(["condor_submit"], input=text, cwd=chtc.root, capture_output=True, text=True)
    assert done.returncode and ("GPU" in done.stderr or "no such class" in done.stderr)


def test_a_mixed_sweep_above_max_idle_runs_on_the_right_slots_as_one_sweep(chtc):
    chtc.settings("max_idle: 1\nsubmit: {+WantGPULab: true}")
    mixed(chtc, (1, 0), (1, 1), (2, 0), (1, 2))
    shown = [(run["run"], run["params"], run["seed"]) for run in chtc.json("show", "s", 2)["runs"]]
    assert "queued 8 runs of s" in chtc.cli("submit", "s", 2, "--wait")
    assert [(run["run"], run["params"], run["seed"]) for run in chtc.runs()] == shown
    seen = places(chtc)
    assert [(machine, length, python) for machine, _, _, length, python in seen[::2]] == [
        ("spare", None, "9"), ("localhost", "medium", "9"), ("spare", None, "9"), ("localhost", "medium", "9"),
    ]  # fmt: skip
    asked = [(0, 1), (1, 1), (0, 2), (2, 1)]
    assert all(one[1] >= asked[n // 2][0] and one[2] >= asked[n // 2][1] for n, one in enumerate(seen))
    logs = [path.read_text() for path in chtc.results().glob("records/*/events.log")]
    assert len(logs) == 3 and all("Cluster submitted" in log for log in logs)


def listed(lab, *attributes):
    """These attributes of each job of the last batch that is in the queue."""
    return lab.condor("condor_q", lab.job(0).split(".")[0], "-af", *attributes).splitlines()


@pytest.mark.parametrize(
    ("runs", "settings", "running", "own_limit"),
    [
        (3, "max_parallel: 2", 2, ""),
        (1001, "", 3, ""),
        (3, "max_parallel: 2\nsubmit: {concurrency_limits: db}", 2, "db,"),
    ],
    ids=["max_parallel", "over 1,000 jobs", "a limit of the user's"],
)
def test_each_gpu_counts_once_against_the_share_of_three(chtc, runs, settings, running, own_limit):
    chtc.settings(settings)
    chtc.write("commands/s.txt", f"memory,disk,gpus,command\n0.25,0.1,1,t.py --until {chtc.outside}/never")
    chtc.cli("submit", "s", runs)
    limits = {line.strip(" ,") for line in until(lambda: listed(chtc, "ConcurrencyLimits"))}
    assert limits == {f"{own_limit}lab_medium.{os.environ['USER']}:1"}
    until(lambda: chtc.counts() == {"running": running, "queued": runs - running})
    if settings:
        assert len(listed(chtc, "ProcId")) == running and "concurrency limit" not in chtc.said("status", "s")
    else:
        until(lambda: "reached the pool's concurrency limit lab_medium." in chtc.said("status", "s"))


def test_other_transforms_take_effect_once_too(chtc):
    image = chtc.write("image.sif", "")
    chtc.settings(f"""max_parallel: 1\nsubmit: {{+SiteImage: '"{image}"', +ProjectName: '"third"'}}""")
    chtc.sweep(f"t.py --until {chtc.outside}/gate")
    chtc.cli("submit", "s", 2)
    (inputs,) = until(lambda: listed(chtc, "TransferInput"))
    assert [name for name in inputs.split(",") if name.endswith(".sif")] == [str(image)]
    assert listed(chtc, "ProjectName") == ["first"]
    (chtc.outside / "gate").touch()
    chtc.cli("status", "s", "--wait")


def test_leaving_the_machine_after_each_checkpoint_uses_up_no_start(chtc):
    chtc.settings("recovery: {max_starts: 1}\nruns_per_job: 2")
    chtc.write(
        "c.sh", "sleep 2; echo $HTSWEEP_RUN >> results/$HTSWEEP_RUN; (($(cat results/* | wc -l) > $1)) || exit 85"
    )
    chtc.write("commands/s.txt", "memory,disk,gpus,command\n0.25,0.1,1,bash c.sh 1\n0.25,0.1,1,bash c.sh 2")
    chtc.cli("submit", "s", "--wait")
    assert [(run["state"], run["attempts"]) for run in chtc.runs()] == [("done", 1)] * 2
    assert chtc.files() == {"0": "0\n0\n", "1": "1\n1\n1\n"}
    version = tuple(map(int, chtc.condor("condor_version").split()[1].split(".")))
    assert batch_log(chtc).count("evicted. Code 1025") == (3 if version >= (25, 10) else 0)


def test_status_knows_a_gpu_that_no_machine_has(chtc):
    chtc.settings("submit: {gpus_minimum_memory: 80GB}")
    mixed(chtc, (1, 1))
    chtc.cli("submit", "s")
    assert "1 job that cannot start" in chtc.said("status", "s")


def test_when_one_part_is_refused_the_same_command_submits_the_rest(chtc):
    mixed(chtc, (1, 0), (1, 1))
    shim = chtc.shim("condor_submit", 'grep -q WantGPULab "$2" || { echo no >&2; exit 1; }; exec $REAL "$@"')
    assert "submitted 1 other run" in chtc.said("submit", "s", status=1)
    shim.unlink()
    chtc.cli("submit", "s", "--wait")
    assert [(run["params"], run["attempts"]) for run in chtc.runs()] == [({"line": 0}, 1), ({"line": 1}, 1)]


def test_the_72_hour_hold_is_a_timeout_and_only_a_checkpoint_earns_a_release(chtc):
    chtc.settings("recovery: {release_delay: 0}\nsubmit: {+SecondsAllowed: 8}")
    chtc.write(
        "slow.py",
        """
        import os, pathlib, sys, time
        if "--saves" in sys.argv and not os.path.exists("saved"):
            pathlib.Path("saved").touch()
            sys.exit(85)
        time.sleep(600)
        """,
    )
    chtc.sweep("slow.py", "slow.py --saves")
    chtc.cli("submit", "s", "--wait", status=1)
    assert [(run["failure"], run["attempts"]) for run in chtc.runs()] == [("timeout", 1), ("timeout", 2)]
    assert "in 72 hrs\n\tCode 21 Subcode 0" in (chtc.results() / "records/batch_1/events.log").read_text()


def test_packages_ask_for_the_system_that_built_them_and_a_portable_python_does_not(chtc):
    chtc.write("requirements.txt", str(wheel(chtc.outside)))
    chtc.write("commands/s.txt", f"memory,disk,gpus,command\n0.25,1,1,{IMPORT}")
    chtc.settings(SMALL_BUILD.replace("{", "{python: machine, "))
    chtc.cli("env", "build")
    assert "&& OpSysMajorVer == 9" in chtc.said("doctor", "s", status=1)
    chtc.settings(SMALL_BUILD)
    assert "built staging/archive-" in chtc.cli("env", "build")
    chtc.cli("submit", "s", "--wait")
    assert (chtc.log(0), chtc.runs()[0]["machine"]) == ("42\n", "localhost")
    assert 'TARGET.Arch == "' in (chtc.results() / "records/batch_1/job.sub").read_text()


def test_a_shell_for_a_run_with_two_gpus_takes_one(chtc):
    mixed(chtc, (1, 2))
    shell = pexpect.spawn(sys.executable, ["-m", "htsweep", "shell", "s"], cwd=chtc.root, env=chtc.env, timeout=240)
    shell.expect("an interactive job here can have 1")
    shell.expect(r"\(htsweep\) work\$ ")
    shell.sendline("exit")
    shell.expect(pexpect.EOF)
    assert shell.wait() == 0


@pytest.mark.parametrize(("version", "words"), [("24.0.19", "needs HTCondor 24.0.20"), ("24.0.20", "not accepted")])
def test_a_shell_in_a_container_says_which_htcondor_it_needs(pool, version, words):
    pool.write("image.sif", "")
    pool.settings("environment: {container: image.sif}")
    pool.shim("condor_version", f"echo '$CondorVersion: {version} 2026-01-01 $'")
    pool.shim("condor_submit", "exit 1")
    assert words in pool.said("shell", status=1)


def test_evaluations_that_wait_keep_the_staging_area(pool):
    pool.env["STAGING"] = str(pool.outside)
    pool.write("condor/ours.yaml", 'staging: $STAGING\ntransfer: [{up_to: 1MB}, {url: "file://{path}"}]')
    (pool.root / "big.bin").write_bytes(random.Random(0).randbytes(1_200_000))
    pool.settings("site: ours\ninputs: big.bin\nstage_results_above: 1GB\nfollow_interval: 1\nmemory: 0.25\ndisk: 0.1")
    pool.sweep(f"bash -c 'until [ -e {pool.outside}/go ]; do sleep 0.2; done; touch results/model.pt'")
    pool.write("experiments/e.yaml", "sources: {sweep: s}\ncommand: python t.py {checkpoint}")
    pool.cli("submit", "s")
    assert "will follow" in pool.cli("submit", "e")
    (pool.outside / "go").touch()
    failure = pool.results("e") / "records/batch_1/release.err"
    until(lambda: (pool.results("e") / "results_0.tar.gz").exists() or (failure.exists() and failure.read_text()))
    assert (pool.results("e") / "results_0.tar.gz").exists()


def test_everything_works_without_the_bindings(pool):
    for name in ("htcondor", "htcondor2", "classad", "classad2"):
        pool.write(f"../broken/{name}.py", "raise ImportError('built for another HTCondor')")
    pool.env["PYTHONPATH"] = str(pool.outside / "broken")
    pool.sweep("t.py")
    pool.cli("submit", "s", "--wait")
    assert pool.counts() == {"done": 1} and "the scheduler answers" in pool.cli("doctor")
