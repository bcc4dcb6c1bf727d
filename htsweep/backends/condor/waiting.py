"""A batch that waits for training runs: a DAG of one empty node, whose PRE script sends the real batch.

DAGMan is the one workflow manager that sites allow on an access point. Its own job stands for all the waiting runs.
"""

from __future__ import annotations

import shlex
import sys

from htsweep.store.batch import Batch
from htsweep.worker import EXIT_NOT_YET

EVENTS = "wait.dag.dagman.log"


def render(batch: Batch) -> dict[str, str]:
    release = [sys.executable, "-m", "htsweep.ops.stages", str(batch.project.root), batch.sweep, str(batch.number)]
    interval = max(round(batch.settings.follow_interval), 1)
    return {
        "wait.dag": f"CONFIG wait.config\nJOB wait wait.sub NOOP\n"
        f"SCRIPT DEFER {EXIT_NOT_YET} {interval} PRE wait /bin/sh release.sh\n",
        "release.sh": f"exec {shlex.join(release)} 2>release.err\n",
        "wait.sub": "executable = /bin/true\nqueue\n",
        "wait.config": "DAGMAN_USE_STRICT = 0\n",  # else it refuses a project under /tmp
    }


def command(batch: Batch) -> list[str]:
    return ["condor_submit_dag", "-append", f'My.HtsweepBatch = "{batch.token}"', "-notification", "never", "wait.dag"]
