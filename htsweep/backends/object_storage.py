"""Shared code for backends whose jobs upload their outboxes to object storage (OSMO and Azure Batch)."""

from __future__ import annotations

import os
import re
import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from htsweep.backends import job_files
from htsweep.backends.base import Backend, BatchState, JobState
from htsweep.config import site_profile, yaml_document
from htsweep.config.project import Project
from htsweep.config.schema import require_mapping
from htsweep.config.settings import IMAGE_NAME, Settings
from htsweep.model.constants import DOCKER_PREFIX
from htsweep.model.errors import HtsweepError, SchedulerError
from htsweep.model.values import ACTIVE_STATES, Failure
from htsweep.staging.images.pin_digest import pin_image
from htsweep.store import records
from htsweep.store.batch import Batch, StagedFile, current_batch_by_run
from htsweep.store.sweep_folder import Store
from htsweep.util.console import progress_bar
from htsweep.worker import EXIT_GIVE_UP, EXIT_TRY_ELSEWHERE
from htsweep.worker.outbox import attempt_name, outcome_name

UPLOAD_MARGIN = 600  # seconds between the worker's timeout and the service's, to upload partial results
_FAILURE_BY_EXIT_CODE: dict[int, Failure] = {
    137: "out_of_memory",
    EXIT_GIVE_UP: "setup",
    EXIT_TRY_ELSEWHERE: "infrastructure",
}


def image_name(batch: Batch, default: str, setting: str) -> str:
    """Return the name of the image to run. The batch's own container takes precedence over the backend's default."""
    payload = batch.payload
    if payload.file("container") or batch.urls or not (payload.image or DOCKER_PREFIX).startswith(DOCKER_PREFIX):
        hint = "use a docker:// image, and local files under `inputs`"
        raise HtsweepError(f"the {batch.backend} backend takes neither a .sif nor inputs by URL", hint)
    if not (name := (payload.image or default).removeprefix(DOCKER_PREFIX)):
        raise HtsweepError(f"the {batch.backend} backend needs an image", f"set {setting} in htsweep.yaml")
    if not re.fullmatch(IMAGE_NAME, name):
        raise HtsweepError(f"{name!r} is not the name of an image", "write it as registry/name:tag")
    return name


def shared_files(batch: Batch) -> list[StagedFile]:
    """Return the staged files that all jobs need, except the secrets, which are never put in a bucket."""
    return [file for file in batch.payload.files if file.role != "secrets"]


def job_time_limit(batch: Batch, longest: float, setting: str) -> float:
    """Return the number of seconds for which the service should let a job of this batch run."""
    settings = batch.settings
    if settings.timeout > longest:
        problem = f"`timeout` is longer than {setting}, so the runs would be stopped early"
        raise HtsweepError(problem, f"raise {setting}")
    if not (seconds := job_files.longest_job_timeout(batch)):
        return longest
    return min(longest, seconds * (settings.retries + 1) + 2 * UPLOAD_MARGIN + settings.grace)


def scheduler_features(batch: Batch, limit: float, secrets: Sequence[str]) -> job_files.SchedulerFeatures:
    worker_limit = max(limit - UPLOAD_MARGIN - batch.settings.grace, limit / 2)
    return job_files.SchedulerFeatures(time_limit=worker_limit, secret_variables=secrets)


@dataclass
class DownloadedJob:
    """The record of a job whose outputs have been downloaded. The service is not asked about the job again."""

    KIND = "fetched_job"

    seen: JobState


def downloaded_jobs(batch: Batch) -> dict[int, JobState]:
    """Return the final state of each job whose outputs have been downloaded."""
    by_job = {int(path.stem): records.read(path, DownloadedJob) for path in batch.folder.glob("ended/*.json")}
    return {job: record.seen for job, record in by_job.items() if record}


class ObjectStorageBackend(Backend):
    """A backend that queries a web service for job states, and downloads the outputs of finished jobs."""

    has_default_image = True
    settings_section: ClassVar[str]  # the backend's section of the settings, which names its default `image`

    @abstractmethod
    def query_service(self, batch: Batch, downloaded: dict[int, JobState]) -> BatchState:
        """Ask the service for the state of the jobs that are not in `downloaded`."""

    @abstractmethod
    def download(self, batch: Batch, job: int, folder: Path) -> None:
        """Download the outbox of each task of a job into folder/0/, folder/1/ and so on."""

    def _add_site_section(self, project: Project, settings: Settings) -> Settings:
        name = self.settings_section
        of_site = require_mapping(site_profile.load(project, settings).sections.get(name) or {}, name)
        own = require_mapping(settings.raw.get(name) or {}, name)
        return settings.with_overrides({name: yaml_document.merge(of_site, own)}) if of_site else settings

    def with_site_settings(self, batch: Batch) -> Batch:
        """Return a batch that is only checked, with the section of the site profile that `submit` would add."""
        return replace(batch, settings=self._add_site_section(batch.project, batch.settings))

    def resolve_settings(self, project: Project, settings: Settings) -> Settings:
        """Add the backend's section of the site profile, and pin the default image to a digest.

        The batch stores the result, so a later edit of the profile cannot hide its results in another bucket.
        """
        settings = self._add_site_section(project, settings)
        section = settings.raw.get(self.settings_section)
        name = section.get("image") if isinstance(section, dict) else None
        if settings.environment.container or not (name and isinstance(name, str)):
            return settings
        url = pin_image(project, DOCKER_PREFIX + name.removeprefix(DOCKER_PREFIX))
        return settings.with_overrides({self.settings_section: {"image": url.removeprefix(DOCKER_PREFIX)}})

    def poll_interval(self, batch: Batch) -> float:
        return batch.settings.follow_interval

    def poll(self, batches: Sequence[Batch], query_scheduler: bool) -> list[BatchState]:
        return [self._poll_batch(batch) for batch in batches]

    def _poll_batch(self, batch: Batch) -> BatchState:
        """Return the batch's state. A finished job counts as running until its outputs are downloaded."""
        downloaded = downloaded_jobs(batch)
        if len(downloaded) == len(batch.jobs):
            return BatchState(JobState("done"), downloaded)
        try:
            state = self.query_service(batch, downloaded)
        except SchedulerError as error:
            note = f"{error}; batch {batch.number}'s unfinished runs show as queued"
            return BatchState(JobState("queued"), downloaded, [note])
        for job, job_state in state.jobs.items():
            if job not in downloaded and job_state.state not in ACTIVE_STATES:
                state.unfetched[job] = job_state
                state.jobs[job] = job_state._replace(state="running", detail="its results are not downloaded yet")
        state.jobs |= downloaded
        return state

    def fetch(self, batch: Batch, state: BatchState) -> BatchState:
        if not state.unfetched:
            return state
        downloaded, notes = {}, []
        for job, job_state in progress_bar(state.unfetched.items(), description="downloading", unit="job"):
            try:
                downloaded[job] = self._fetch_job(batch, job, job_state)
            except SchedulerError as error:
                notes.append(str(error))
        unfetched = {job: job_state for job, job_state in state.unfetched.items() if job not in downloaded}
        return replace(state, jobs=state.jobs | downloaded, unfetched=unfetched, notes=state.notes + notes)

    def _fetch_job(self, batch: Batch, job: int, state: JobState) -> JobState:
        """Download a finished job's outputs, then record and return its final state."""
        if state.starts:
            with tempfile.TemporaryDirectory(dir=batch.folder, prefix=".download-") as scratch:
                self.download(batch, job, Path(scratch))
                _move_into_results(batch, Path(scratch))
        has_outcome = any((batch.results / outcome_name(batch.number, run.number)).exists() for run in batch.jobs[job])
        if has_outcome and state.state == "failed":  # the worker's outcome is more precise than the service's status
            state = state._replace(failure=None)
        elif not has_outcome and state.state == "done" and state.exit_code:  # the worker was killed or never started
            detail = f"the job ended with status {state.exit_code} and no outcome. {state.detail}".strip()
            failure = _FAILURE_BY_EXIT_CODE.get(state.exit_code, "crash")
            state = state._replace(state="failed", failure=failure, detail=detail)
        records.write(batch.folder / "ended" / f"{job}.json", DownloadedJob(state))
        return state


def _move_into_results(batch: Batch, scratch: Path) -> None:
    """Move downloaded outboxes into the sweep's folder. If tasks wrote the same file, the first task's is kept.

    Files of a cancelled run that has since been submitted again go to attempts/.
    """
    placed = set()
    current = current_batch_by_run(Store(batch.project, batch.results).batches()) if batch.cancelled_runs() else {}
    superseded = {run for run, current_batch in current.items() if current_batch.number > batch.number}
    for task in sorted(scratch.iterdir()):
        for file in sorted(path for path in task.rglob("*") if path.is_file()):
            name = file.relative_to(task).as_posix()
            match = re.fullmatch(r"(?:results_|logs/run_|records/batch_\d+/outcomes/)(\d+)\..*", name)
            if match and int(match[1]) in superseded:
                name = f"{attempt_name(batch.number, int(match[1]), None)}/{file.name}"
            if name not in placed:
                placed.add(name)
                (batch.results / name).parent.mkdir(parents=True, exist_ok=True)
                os.replace(file, batch.results / name)
