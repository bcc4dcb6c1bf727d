"""What backends share whose jobs leave their outboxes in a bucket."""

from __future__ import annotations

import os
import re
import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from htsweep.backends.base import Backend, Observation, View
from htsweep.backends.job_files import Hosting
from htsweep.config.project import Project
from htsweep.config.settings import IMAGE_NAME, Settings
from htsweep.errors import HtsweepError, SchedulerError
from htsweep.names import DOCKER
from htsweep.progress import bar
from htsweep.staging.images.pinning import pinned
from htsweep.store import records
from htsweep.store.batch import Batch, Staged, holders
from htsweep.store.folder import Store
from htsweep.values import LIVE, Failure
from htsweep.worker import EXIT_GIVE_UP, EXIT_TRY_ELSEWHERE
from htsweep.worker.outbox import attempt_name, outcome_name

UPLOAD_MARGIN = 600  # seconds between the worker's own timeout and the service's, for partial results to come back
_WITHOUT_OUTCOME: dict[int, Failure] = {
    137: "out_of_memory",
    EXIT_GIVE_UP: "setup",
    EXIT_TRY_ELSEWHERE: "infrastructure",
}


def image(batch: Batch, default: str, key: str) -> str:
    """The batch's own container, such as one side's, outranks the backend's."""
    payload = batch.payload
    if payload.file("container") or batch.urls or not (payload.image or DOCKER).startswith(DOCKER):
        hint = "use a docker:// image, and local files under `inputs`"
        raise HtsweepError(f"the {batch.backend} backend takes neither a .sif nor inputs by URL", hint)
    if not (name := (payload.image or default).removeprefix(DOCKER)):
        raise HtsweepError(f"the {batch.backend} backend needs an image", f"set {key} in htsweep.yaml")
    if not re.fullmatch(IMAGE_NAME, name):
        raise HtsweepError(f"{name!r} is not the name of an image", "write it as registry/name:tag")
    return name


def shared_files(batch: Batch) -> list[Staged]:
    """Secrets are never put in a bucket."""
    return [file for file in batch.payload.files if file.role != "secrets"]


def time_limit(batch: Batch, longest: float, key: str) -> float:
    """How long the service should let a job of this batch run."""
    if batch.settings.timeout > longest:
        raise HtsweepError(f"`timeout` is longer than {key}, which would end the runs first", f"raise {key}")
    limits = [[batch.timeout(run) for run in job] for job in batch.jobs]
    if not all(map(all, limits)):
        return longest
    return min(longest, max(map(sum, limits)) * (batch.settings.retries + 1) + 2 * UPLOAD_MARGIN + batch.settings.grace)


def hosting(batch: Batch, limit: float, secrets: Sequence[str]) -> Hosting:
    return Hosting(time_limit=max(limit - UPLOAD_MARGIN - batch.settings.grace, limit / 2), secret_variables=secrets)


@dataclass
class Ended:
    """A job whose files have been fetched. The service is not asked about it again."""

    seen: Observation


def fetched(batch: Batch) -> dict[int, Observation]:
    found = {int(path.stem): records.read(path, Ended) for path in batch.folder.glob("ended/*.json")}
    return {job: record.seen for job, record in found.items() if record}


class Remote(Backend):
    has_image = True
    section: ClassVar[str]  # of the settings, which has its default `image`

    @abstractmethod
    def poll(self, batch: Batch, ended: dict[int, Observation]) -> View:
        """Ask the service about the jobs that have not `ended`."""

    @abstractmethod
    def download(self, batch: Batch, job: int, folder: Path) -> None:
        """Fetch the outbox of each of a job's tasks into folder/0/, folder/1/ and so on."""

    def settled(self, project: Project, settings: Settings) -> Settings:
        own = settings.typed.get(self.section)
        name = own.get("image") if isinstance(own, dict) else None
        if settings.environment.container or not (name and isinstance(name, str)):
            return settings
        url = pinned(project, DOCKER + name.removeprefix(DOCKER))
        return settings.but({self.section: {"image": url.removeprefix(DOCKER)}})

    def pause(self, batch: Batch) -> float:
        return batch.settings.follow_interval

    def observe(self, batches: Sequence[Batch], ask: bool) -> list[View]:
        return [self._view(batch) for batch in batches]

    def _view(self, batch: Batch) -> View:
        ended = fetched(batch)
        if len(ended) == len(batch.jobs):
            return View(Observation("done"), ended)
        try:
            view = self.poll(batch, ended)
        except SchedulerError as problem:
            note = f"{problem}; batch {batch.number}'s unfinished runs show as queued"
            return View(Observation("queued"), ended, [note])
        view.unfetched = {job: seen for job, seen in view.jobs.items() if job not in ended and seen.state not in LIVE}
        for job, seen in view.unfetched.items():
            view.jobs[job] = seen._replace(state="running", detail="its results are not downloaded yet")
        view.jobs |= ended
        return view

    def fetch(self, batch: Batch, view: View) -> View:
        if not view.unfetched:
            return view
        home, notes = {}, []
        for job, seen in bar(view.unfetched.items(), what="downloading", unit="job"):
            try:
                home[job] = self._bring_home(batch, job, seen)
            except SchedulerError as problem:
                notes.append(str(problem))
        unfetched = {job: seen for job, seen in view.unfetched.items() if job not in home}
        return replace(view, jobs=view.jobs | home, unfetched=unfetched, notes=view.notes + notes)

    def _bring_home(self, batch: Batch, job: int, seen: Observation) -> Observation:
        if seen.starts:
            with tempfile.TemporaryDirectory(dir=batch.folder, prefix=".download-") as scratch:
                self.download(batch, job, Path(scratch))
                _lay_over(batch, Path(scratch))
        recorded = any((batch.results / outcome_name(batch.number, run.number)).exists() for run in batch.jobs[job])
        if recorded and seen.state == "failed":  # what the worker recorded says more than the service can
            seen = seen._replace(failure=None)
        elif not recorded and seen.state == "done" and seen.exit_code:  # the worker itself was killed, or never began
            detail = f"the job ended with status {seen.exit_code} and no outcome. {seen.detail}".strip()
            seen = seen._replace(state="failed", failure=_WITHOUT_OUTCOME.get(seen.exit_code, "crash"), detail=detail)
        records.write(batch.folder / "ended" / f"{job}.json", Ended(seen))
        return seen


def _lay_over(batch: Batch, scratch: Path) -> None:
    """The first task's files win. Those of a cancelled run that has been sent again go to attempts/."""
    placed = set()
    current = holders(Store(batch.project, batch.results).batches()) if batch.cancelled() else {}
    superseded = {run for run, holder in current.items() if holder.number > batch.number}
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
