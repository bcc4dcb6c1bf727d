"""The check of `htsweep doctor --probe` that sbatch works on a compute node, where the controller job needs it."""

from __future__ import annotations

import os
import sys

from htsweep.backends.slurm import commands, options, sbatch_plan
from htsweep.backends.slurm.sbatch_plan import ArrayRequest
from htsweep.model.errors import CheckResult, SchedulerError, SchedulerNoAnswer
from htsweep.store.batch import Batch

_NO_ANSWER = 75  # an exit status


def test_command(batch: Batch) -> list[str]:
    """Return a command that tests the batch's own request, with the Python and import path of a controller job."""
    config = options.read_options(batch)
    if config.controller is False:
        return []
    plan, _ = sbatch_plan.make_plan(batch, config, sbatch_plan.find_site(batch, config))
    flags = options.to_flags(plan.allocation(ArrayRequest.for_job(batch, 0)))
    python = ["env", f"PYTHONPATH={os.environ.get('PYTHONPATH', '')}", sys.executable]
    return [*python, "-m", __name__, str(batch.settings.scheduler_timeout), config.cluster, *flags]


def judge(status: int | None, output: str) -> CheckResult:
    if status == 0:
        return CheckResult("ok", "sbatch works on compute nodes")
    reason = output.rpartition("\n")[2]
    if status in (None, _NO_ANSWER):
        fix = "probe again later; if this stays, set `slurm.controller: false`"
        return CheckResult("warning", f"sbatch got no answer on a compute node: {reason}", fix)
    fix = "turn the controller job off; `htsweep status` on the login node then does its work"
    problem = f"htsweep cannot call sbatch on compute nodes: {reason}"
    return CheckResult("warning", problem, fix, {"slurm.controller": False})


def main(timeout: str, cluster: str, *flags: str) -> int:
    try:
        commands.Slurm(float(timeout), cluster).test(list(flags))
    except commands.JobLimitReached:
        pass  # Slurm has read the request, and would take it with fewer jobs in the queue
    except SchedulerError as error:
        print(error)
        return _NO_ANSWER if isinstance(error, SchedulerNoAnswer) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
