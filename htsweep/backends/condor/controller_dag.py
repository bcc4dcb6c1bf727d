"""The controller job of a batch that waits for inputs or results.

It is a DAG of one empty node, whose PRE script runs htsweep at intervals. DAGMan is the only workflow manager that
sites allow on an access point. The state of the DAGMan job is reported for all the waiting runs.
"""

from __future__ import annotations

import shlex
from collections.abc import Collection
from pathlib import Path

from htsweep.backends.base import BatchState, JobState, controller_command
from htsweep.backends.condor.job_cluster import JobCluster
from htsweep.backends.condor.schedd import Schedd
from htsweep.model.values import ACTIVE_STATES
from htsweep.worker import EXIT_NOT_READY

MAX_KILLED_SCRIPTS = 20  # how many times the PRE script may be killed before the DAG fails


class ControllerDag(JobCluster):
    log_name = "wait.dag.dagman.log"

    @property
    def size(self) -> int:
        return 1

    @property
    def is_factory(self) -> bool:
        return False

    def render(self, schedd: Schedd) -> dict[str, str]:
        if self.batch.runs:
            super().render(schedd)  # report errors in the settings now, not after the wait
        interval = max(round(self.batch.settings.follow_interval), 1)
        return {
            "wait.dag": f"CONFIG wait.config\nJOB wait wait.sub NOOP\n"
            f"SCRIPT DEFER {EXIT_NOT_READY} {interval} PRE wait /bin/sh release.sh\nRETRY wait {MAX_KILLED_SCRIPTS}\n",
            "release.sh": f"exec {shlex.join(controller_command(self.batch))} 2>release.err\n",
            "wait.sub": "executable = /bin/true\nqueue\n",
            "wait.config": "DAGMAN_USE_STRICT = 0\n",  # otherwise DAGMan refuses a project under /tmp
        }

    def prepare(self) -> tuple[list[str], Path]:
        token = f'My.HtsweepBatch = "{self.batch.token}"'
        return ["condor_submit_dag", "-append", token, "-notification", "never", "wait.dag"], self.batch.folder

    def proc_ids(self, jobs: Collection[int]) -> list[int]:
        return []

    def batch_state(self, rows: dict[int, str]) -> BatchState:
        dag_state = super().batch_state(rows)
        if not dag_state.jobs:
            return dag_state
        if dag_state.jobs[0].state in ACTIVE_STATES:
            return BatchState(JobState("queued", detail="waiting for the run whose files it needs"))
        detail = dag_state.jobs[0].detail or f"its DAG failed; see {self.batch.folder}/release.err"
        return BatchState(JobState("failed", "infrastructure", detail))
