"""The controller job of a batch that waits for inputs or results.

It is a DAG of one empty node, whose PRE script runs htsweep at intervals. DAGMan is the only workflow manager that
sites allow on an access point. The state of the DAGMan job is reported for all the waiting runs.
"""

from __future__ import annotations

import shlex
from collections.abc import Collection
from pathlib import Path

from htsweep.backends.base import Observation, View, wake_command
from htsweep.backends.condor.cluster import Cluster
from htsweep.values import LIVE
from htsweep.worker import EXIT_NOT_YET

KILLED_WAKES = 20  # how many times the PRE script may be killed before the DAG fails


class Dag(Cluster):
    events = "wait.dag.dagman.log"

    @property
    def size(self) -> int:
        return 1

    @property
    def is_factory(self) -> bool:
        return False

    def render(self) -> dict[str, str]:
        if self.batch.runs:
            super().render()  # report errors in the settings now, not after the wait
        interval = max(round(self.batch.settings.follow_interval), 1)
        return {
            "wait.dag": f"CONFIG wait.config\nJOB wait wait.sub NOOP\n"
            f"SCRIPT DEFER {EXIT_NOT_YET} {interval} PRE wait /bin/sh release.sh\nRETRY wait {KILLED_WAKES}\n",
            "release.sh": f"exec {shlex.join(wake_command(self.batch))} 2>release.err\n",
            "wait.sub": "executable = /bin/true\nqueue\n",
            "wait.config": "DAGMAN_USE_STRICT = 0\n",  # otherwise DAGMan refuses a project under /tmp
        }

    def prepare(self) -> tuple[list[str], Path]:
        token = f'My.HtsweepBatch = "{self.batch.token}"'
        return ["condor_submit_dag", "-append", token, "-notification", "never", "wait.dag"], self.batch.folder

    def processes(self, jobs: Collection[int]) -> list[int]:
        return []

    def view(self, rows: dict[int, str]) -> View:
        dag_state = super().view(rows)
        if not dag_state.jobs:
            return dag_state
        if dag_state.jobs[0].state in LIVE:
            return View(Observation("queued", detail="waiting for the run whose files it needs"))
        detail = dag_state.jobs[0].detail or f"its DAG failed; see {self.batch.folder}/release.err"
        return View(Observation("failed", "infrastructure", detail))
