"""Submitting to a real HTCondor pool."""

import os
import subprocess
import sys

from htsweep.testing import until


def test_each_line_gets_its_own_resources(pool):
    gate = pool.outside / "gate"
    pool.write(
        "commands/s.txt",
        f"memory,disk,gpus,cpus,command\n0.25,0.1,0,1,t.py --until {gate}\n0.5,0.2,1,2,t.py --until {gate} --b",
    )
    pool.cli("submit", "s")
    requests = [f"Request{name}" for name in ("Memory", "Disk", "Cpus", "GPUs")]
    asked = [pool.condor("condor_q", pool.job(0, batch=n), "-af", *requests) for n in (1, 0)]  # GPUs go first
    assert asked == ["256 104858 1 0\n", "512 209716 2 1\n"]
    assert "nothing to submit" in pool.cli("submit", "s")
    gate.touch()
    pool.cli("status", "s", "--wait")
    assert pool.merged(1)["env"]["CUDA_VISIBLE_DEVICES"] in ("CUDA0", "CUDA1")


def test_a_large_batch_is_materialized_late_and_later_edits_never_reach_it(pool):
    gate = pool.outside / "gate"
    pool.sweep(f"t.py --until {gate}")
    pool.cli("submit", "s", 3, "--max-parallel", 1)
    until(lambda: pool.counts() == {"running": 1, "queued": 2})
    assert pool.condor("condor_q", pool.job(0).split(".")[0], "-af", "ProcId") == "0\n"
    (pool.root / "t.py").unlink()
    gate.touch()
    pool.cli("status", "s", "--wait")
    assert pool.counts() == {"done": 3}


def test_an_unreachable_scheduler_is_an_error_and_nothing_runs_here(pool):
    pool.write("htsweep.yaml", "")
    pool.sweep("t.py")
    working = pool.env
    pool.env = {**working, "CONDOR_CONFIG": "ONLY_ENV"}
    assert "condor_submit failed" in pool.cli("submit", "s", status=1)
    pool.env = working
    assert pool.counts() == {"new": 1}
    assert not list(pool.results().glob("*.tar.gz"))


def test_a_job_falls_back_on_the_workers_python(local):
    local.sweep("t.py")
    local.cli("submit", "s")
    sandbox = local.outside / "sandbox"
    sandbox.mkdir()
    for path in (local.root / "staging").glob("*-*"):
        (sandbox / path.name).symlink_to(path)
    lines = (local.results() / "records/batch_1/jobs/jobs-0.txt").read_text().splitlines()
    (sandbox / "jobs").write_text("\n".join(["/no/such/python", *lines[1:]]))
    env = {"PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"}
    subprocess.run([next(sandbox.glob("job-*.sh")), "jobs", "0"], cwd=sandbox, env=env, check=True)
    assert (sandbox / "out/logs/run_0.out").read_text() == "out of 0\n"
