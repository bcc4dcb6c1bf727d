"""Utility jobs, such as a build or a probe. They are ordinary batches, stored under staging/jobs/."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from htsweep import assets
from htsweep.config import document
from htsweep.config.project import Project
from htsweep.config.settings import Settings, read_settings
from htsweep.engine import plan
from htsweep.engine.advance import advance
from htsweep.engine.dispatch import BatchSpec, dispatch
from htsweep.engine.status import Status, submitted_status
from htsweep.engine.tracker import Tracker
from htsweep.engine.waiting import Waiter
from htsweep.progress import log
from htsweep.staging.area import StagingArea
from htsweep.states import RunStatus
from htsweep.store.batch import Payload
from htsweep.store.folder import Store


def job_store(project: Project, name: str) -> Store:
    return Store(project, project.staging / "jobs" / name)


def job_settings(settings: Settings, *dropped: str, **changes: Any) -> Settings:
    """Return the settings for a utility job: without those for training runs or in `dropped`, and with `changes`."""
    unwanted = {
        "timeout",
        "retries",
        "checkpoint_every",
        "stage_results_above",
        "then",
        "services",
        "nodes",
        "max_outputs",
        *dropped,
    }
    kept = {name: value for name, value in settings.raw.items() if name not in unwanted}
    return read_settings(document.merge(kept, {"seed_args": [], "outputs": [], "live_interval": "0", **changes}))


def with_build_script(area: StagingArea, payload: Payload) -> Payload:
    script = area.stage_script("builder", assets.find(area.project.root, "condor/job_packages.sh"))
    return replace(payload, files=(*payload.files, script))


def run_job(store: Store, spec: BatchSpec, description: str) -> tuple[Status, RunStatus]:
    """Submit a utility job, unless an interrupted command left it running, and wait for it to finish."""
    tracker = Tracker([store])
    (state,) = advance(tracker)
    if not submitted_status(state).live:
        dispatch(tracker, state, [replace(spec, runs=plan.runs_to_submit(spec.runs, state, rerun=True))])
    if not tracker.backend(spec.backend).runs_in_foreground:
        log.info(f"waiting for {description}; after Ctrl-C the job continues, and the same command waits for it again")
    *_, (state,) = Waiter(tracker).follow(recheck=True)  # the last poll
    status = submitted_status(state)
    return status, max(status.runs, key=lambda run_status: run_status.batch.number if run_status.batch else 0)
