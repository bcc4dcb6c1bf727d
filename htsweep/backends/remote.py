"""What backends share whose jobs leave their outboxes in a bucket."""

from __future__ import annotations

import os
import re
import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

from htsweep.backends.base import Backend, Observation, View
from htsweep.errors import HtsweepError, SchedulerError
from htsweep.files import read_record, write_record
from htsweep.progress import bar
from htsweep.store import owner
from htsweep.store.batch import Batch, Staged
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
    if payload.file("container") or payload.urls or not (payload.image or "docker://").startswith("docker://"):
        hint = "use a docker:// image, and local files under `inputs`"
        raise HtsweepError(f"the {batch.backend} backend takes neither a .sif nor inputs by URL", hint)
    if not (name := (payload.image or default).removeprefix("docker://")):
        raise HtsweepError(f"the {batch.backend} backend needs an image", f"set {key} in htsweep.yaml")
    if not re.fullmatch(r"\w[\w./:@-]*", name):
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


def worker_settings(batch: Batch, limit: float, secrets: Sequence[str]) -> dict[str, object]:
    return {
        "files": [(file.role, file.name) for file in shared_files(batch)],
        "job_timeout": max(limit - UPLOAD_MARGIN - batch.settings.grace, limit / 2),
        "secret_variables": list(secrets),
    }


class Remote(Backend):
    @abstractmethod
    def poll(self, batch: Batch, ended: dict[int, Observation], act: bool) -> View:
        """Ask the service about the jobs that have not `ended`; with `act`, also send what is still to be sent."""

    @abstractmethod
    def download(self, batch: Batch, job: int, folder: Path) -> None:
        """Fetch the outbox of each of a job's tasks into folder/0/, folder/1/ and so on."""

    def pause(self, batch: Batch) -> float:
        return batch.settings.follow_interval

    def observe(self, batches: Sequence[Batch], ask: bool, act: bool) -> list[View]:
        return [self._view(batch, act) for batch in batches]

    def _view(self, batch: Batch, act: bool) -> View:
        ended = self._ended(batch)
        if len(ended) == len(batch.jobs):
            return View(Observation("done"), ended)
        try:
            view = self.poll(batch, ended, act and not owner.alive(batch.folder))
        except SchedulerError as problem:
            return View(
                Observation("queued"), ended, [f"{problem}; batch {batch.number}'s unfinished runs show as queued"]
            )
        fresh = [job for job, seen in view.jobs.items() if job not in ended and seen.state not in LIVE]
        view.jobs |= {job: view.jobs[job]._replace(state="running") for job in fresh if not act}
        for job in bar(fresh, what="downloading", unit="job") if act and fresh else ():
            try:
                ended[job] = self._bring_home(batch, job, view.jobs[job])
            except SchedulerError as problem:
                view.jobs[job] = view.jobs[job]._replace(state="running", detail="its results are not downloaded yet")
                view.notes.append(str(problem))
        view.jobs |= ended
        return view

    def _ended(self, batch: Batch) -> dict[int, Observation]:
        records = {path.stem: read_record(path) for path in batch.folder.glob("ended/*.json")}
        return {int(job): Observation(**record["seen"]) for job, record in records.items() if record}

    def _bring_home(self, batch: Batch, job: int, seen: Observation) -> Observation:
        if seen.starts:
            with tempfile.TemporaryDirectory(dir=batch.folder, prefix=".download-") as scratch:
                self.download(batch, job, Path(scratch))
                _lay_over(batch, Path(scratch))
        if not any((batch.results / outcome_name(batch.number, run.number)).exists() for run in batch.jobs[job]):
            if seen.state == "done" and seen.exit_code:  # the worker itself was killed, or never began
                detail = f"the job ended with status {seen.exit_code} and no outcome. {seen.detail}".strip()
                seen = seen._replace(
                    state="failed", failure=_WITHOUT_OUTCOME.get(seen.exit_code, "crash"), detail=detail
                )
        elif seen.state == "failed":  # what the worker recorded says more than the service can
            seen = seen._replace(failure=None)
        write_record(batch.folder / "ended" / f"{job}.json", {"seen": seen._asdict()})
        return seen


def _lay_over(batch: Batch, scratch: Path) -> None:
    """The first task's files win. Those of a cancelled run that has been sent again go to attempts/."""
    placed = set()
    others = Store(batch.project, batch.results).batches() if batch.cancelled() else []
    superseded = {run.number for other in others if other.number > batch.number for run in other.runs}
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
