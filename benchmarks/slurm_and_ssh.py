"""On a Slurm cluster, beside submitit; and through ssh, beside the same command on the host."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path

from harness import Results, Scratch, rig

# On both sides the jobs are held, so that none runs beside the submission, and arrays are of the usual size.
SUBMITIT = """
import sys, submitit
executor = submitit.AutoExecutor("submitit", cluster="slurm")
executor.update_parameters(slurm_mem=256, timeout_min=10, slurm_additional_parameters={"hold": True})
calls = [submitit.helpers.CommandFunction(["python", "t.py", "--lr", str(n)]) for n in range(int(sys.argv[1]))]
for start in range(0, len(calls), 1000):
    executor.submit_array(calls[start : start + 1000])
"""


def slurm(folder: Path, results: Results, repeats: int) -> None:
    with rig("slurm-cluster", "SLURM_CONF", "PATH", CLUSTER_CONFIG="MaxJobCount=500000") as (config, path):
        there = f"export SLURM_CONF={shlex.quote(config)} PATH={shlex.quote(path)}; "
        for runs, target, pairs in ((1000, 1, 10 * repeats), (10_000, 0.5, repeats)):
            for _ in range(pairs):
                lines = [f"0.25,0.1,python*t.py*--lr*{n}" for n in range(runs // 10)]
                project = Scratch(folder, lines, **{"t.py": "", "other.py": SUBMITIT})
                (project.root / "htsweep.yaml").write_text("backend: slurm\nslurm: {time: 10m, options: --hold}\n")
                ours = project.time(there + "htsweep submit s 10")
                theirs = project.time(there + f"{sys.executable} other.py {runs}")
                project.run(there + f"test $(squeue -hr -n s,submitit | wc -l) = {2 * runs} && scancel --me")
                results.add(f"`submit` {runs:,} runs to Slurm / submitit", ours, theirs, target)


def host(folder: Path, results: Results, repeats: int) -> None:
    with rig("ssh-access-point", "AP_SSH_CONFIG", "AP_HOME") as (config, home):
        project = Scratch(folder, [f"0.1,0.1,true*--lr*{n}" for n in range(20)])
        (project.root / "htsweep.yaml").write_text(f"backend: local\nssh: ssh -F {config}\nhost_dir: p\n")
        project.run("htsweep submit s 10 --host ap")
        for _ in range(10 * repeats):
            added = project.time("htsweep status s --host ap") - project.time(f"cd {home}/p && htsweep status s")
            results.add("what `--host` adds to `status` / limit", added, 0.5, 1)
