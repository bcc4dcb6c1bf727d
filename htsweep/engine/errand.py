"""Single jobs of our own, such as a build or a probe. They are batches like any other, kept under staging/jobs/."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from htsweep import assets
from htsweep.config import document
from htsweep.config.project import Project
from htsweep.config.settings import Settings, read_settings
from htsweep.engine import plan
from htsweep.engine.advance import advance
from htsweep.engine.dispatch import Order, dispatch
from htsweep.engine.status import Status, submitted
from htsweep.engine.tracker import Tracker
from htsweep.engine.waiting import Wait
from htsweep.progress import log
from htsweep.staging.area import Area
from htsweep.states import RunStatus
from htsweep.store.batch import Payload
from htsweep.store.folder import Store


def store_for(project: Project, name: str) -> Store:
    return Store(project, project.staging / "jobs" / name)


def plain(settings: Settings, *dropped: str, **changes: Any) -> Settings:
    """The project's settings, without those that concern only training runs."""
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
    kept = {name: value for name, value in settings.typed.items() if name not in unwanted}
    return read_settings(document.merge(kept, {"seed_args": [], "outputs": [], "live_interval": "0", **changes}))


def with_builder(area: Area, payload: Payload) -> Payload:
    script = area.script("builder", assets.find(area.project.root, "condor/job_packages.sh"))
    return replace(payload, files=(*payload.files, script))


def run(store: Store, order: Order, what: str) -> tuple[Status, RunStatus]:
    """Send the job, unless an interrupted command left it running, and wait for it."""
    tracker = Tracker([store])
    (survey,) = advance(tracker)
    if not submitted(survey).live:
        dispatch(tracker, survey, [replace(order, runs=plan.due(order.runs, survey, rerun=True))])
    if not tracker.backend(order.backend).foreground:
        log.info(f"waiting for {what}; after Ctrl-C it goes on, and the same command picks it up")
    *_, (survey,) = Wait(tracker).follow(recheck=True)
    status = submitted(survey)
    return status, max(status.runs, key=lambda item: item.batch.number if item.batch else 0)
