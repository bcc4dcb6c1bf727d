"""A batch: runs that were submitted together, with the code and settings that they use.

The batch's manifest is written once. Only `rename` changes it afterwards.
"""

from __future__ import annotations

import hashlib
import json
import os
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Optional

from htsweep.config import stored_settings
from htsweep.config.project import Project
from htsweep.config.settings import Settings, read_settings
from htsweep.model import input_placeholders
from htsweep.model.constants import CACHE_FOLDER
from htsweep.model.errors import HtsweepError
from htsweep.model.values import IN_GROUP, Command, Input, Run, unique_commands
from htsweep.store import read_tarball, records
from htsweep.util import credentials
from htsweep.util.files import exists, read_json
from htsweep.worker.outbox import tarball_name

SEARCH_FILE, SEARCH_END_FILE = "search.json", "ended.json"  # in the folder of a search's batch
BLOCKED_FILE = "blocked.json"  # in the folder of a waiting batch
STAGE_FILE = "stage.json"  # in the folder of a batch of placeholders
VERSIONED_ROLES = ("code", "inputs", "archive", "packages", "container")  # roles of the files that affect results
REPACKED_FOLDER = "records/repacked"  # tarballs rebuilt from merged/, for runs that take a deleted one as input


@dataclass(frozen=True)
class StagedFile:
    """A file in the staging folder that is transferred to the jobs of a batch."""

    role: str
    path: str  # relative to the project if it lies inside, so that the project can move
    size: int
    unpacked: int
    arch: str = ""  # the CPU architecture that the file needs, as the pool names it
    system: int = 0  # the major version of the operating system that the file needs

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def find_problem(self, project: Project) -> str:
        """Return why jobs can no longer use the file, as the end of a sentence, or "" if they can."""
        path = project.root / self.path
        if not path.is_file():
            return "is gone"
        if self.role == "secrets" or path.stat().st_size == self.size:
            return ""
        return "" if read_tarball.is_intact_gzip(str(path)) else "is cut short or damaged"


@dataclass(frozen=True)
class Payload:
    """The code, environment and inputs of a batch. A retry reuses the payload with the current worker."""

    files: tuple[StagedFile, ...]
    python: str
    commit: Optional[str] = None
    dirty: bool = False
    image: str = ""  # a container's URL
    urls: tuple[str, ...] = ()  # inputs that the scheduler fetches
    imports: tuple[str, ...] = ()  # folders of the snapshot, such as src, that hold the project's packages
    old_id: str = ""  # the version's ID, if a release before format 4 gave it one
    pinned: bool = False  # whether `--like` took the payload from an earlier submission
    leftovers: tuple[str, ...] = ()  # files in the snapshot that a manual test run may have written
    packages: dict[str, str] = field(default_factory=dict, compare=False)  # of `python`, if no packages are staged
    private: bool = False  # whether a command or a staged file holds credentials, or the sweep's file is private
    own: dict[str, StagedFile] = field(default_factory=dict, compare=False)  # per-run inputs, by path as typed

    @property
    def disk_bytes(self) -> int:
        """The bytes of a job's disk that the shared files take, packed and unpacked."""
        return sum(file.size + file.unpacked for file in self.files)

    def file(self, role: str) -> StagedFile | None:
        return next((file for file in self.files if file.role == role), None)

    def read_secrets(self) -> list[str] | None:
        """Return the values of the staged secrets, or None if their file cannot be read here."""
        file = self.file("secrets")
        try:
            return list(json.loads(Path(file.path).read_bytes()).values()) if file else []
        except (OSError, ValueError):
            return None

    @property
    def has_container(self) -> bool:
        return bool(self.image or self.file("container"))

    @property
    def launcher(self) -> str:
        """The file name of the script that starts each job."""
        return next(file.name for file in self.files if file.role == "job")


@dataclass(frozen=True)
class SubmitRequest:
    """The sweep file, seeds and options that the user gave to `submit`."""

    file: str
    seeds: int = 1
    overrides: dict[str, str] = field(default_factory=dict)
    tags: tuple[str, ...] = ()
    named: tuple[int, ...] = ()  # the seeds, if the user listed them
    searches: bool = False

    @property
    def key(self) -> object:
        """The file and the options, which together determine the commands and settings."""
        return self.file, *self.overrides.items()


@dataclass
class Receipt:
    """Proof that the scheduler accepted a batch. The IDs are for people; commands find jobs by the token."""

    cluster: Optional[int] = None
    job: Optional[str] = None


@dataclass
class CancelledRuns:
    """The runs of a batch that were cancelled. Workers read this record too."""

    runs: list[int]
    now: list[int] = field(default_factory=list)  # the cancelled runs that get no grace period


@dataclass
class BlockedRuns:
    """The cancelled runs of a waiting batch that are submitted once their failed sources are retried."""

    runs: dict[int, str]  # each with the name of one such source; a placeholder has the reason why it was not planned


@dataclass
class RemovedRuns:
    """The runs of a batch that `remove` deleted."""

    runs: list[int]


@dataclass
class SearchEnd:
    """How a search ended."""

    how: Literal["finished", "stopped", "cancelled", "interrupted", "replaced"]
    problem: str = ""  # the error that stopped the search
    hint: str = ""


@dataclass(frozen=True, eq=False)
class _BatchFields:
    """The fields that `Manifest` and `Batch` share."""

    number: int
    token: str  # identifies this batch in the scheduler's queue
    stamp: str  # jobs mark their outcomes and tarballs with this: the token, or "" in format 1
    backend: str
    created: float
    host: str
    origin: str  # the path of the sweep's folder at submission
    root: str  # the path of the project at submission; unknown before format 4
    first_format: int  # the record format of the release that submitted the batch
    payload: Payload
    request: Optional[SubmitRequest]  # a retry has none
    waits: bool  # its only job is a controller job: for runs whose inputs are pending, or for a search


@dataclass(frozen=True, eq=False)
class Manifest(_BatchFields):
    """The stored form of a `Batch`, in manifest.json."""

    KIND = "manifest"

    settings: dict[str, Any]  # as the user wrote them
    commands: list[Command]
    runs: list[tuple[int, int, int]]  # run number, index into `commands`, seed
    jobs: list[list[int]]
    resumed: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if any(not 0 <= index < len(self.commands) for _, index, _ in self.runs):
            raise ValueError("a run has no command")
        if {number for job in self.jobs for number in job} != {number for number, _, _ in self.runs}:
            raise ValueError("the jobs do not list the same runs as `runs`")


@dataclass(frozen=True, eq=False)
class Batch(_BatchFields):
    """Runs that were submitted together, and the records in their folder."""

    project: Project
    results: Path  # the sweep's folder
    settings: Settings
    runs: tuple[Run, ...]
    jobs: list[tuple[Run, ...]]  # the runs of each job
    resumed: dict[int, str] = field(default_factory=dict)  # by run: the tarball to resume from, below `results`

    @property
    def sweep(self) -> str:
        return self.results.name

    @property
    def is_search(self) -> bool:
        """Whether the batch stands for a search. It then has no runs, only code and settings for later ones."""
        return not self.runs

    @property
    def is_for_search(self) -> bool:
        return bool(self.request and self.request.searches)

    @cached_property
    def version_hash(self) -> str:
        """A hash of everything that can affect the results. Users cite it, so never change what is hashed."""
        payload = self.payload
        files = [file.name for file in (*payload.files, *payload.own.values()) if file.role in VERSIONED_ROLES]
        parts = [sorted(files), payload.image, payload.packages, self.settings.version_settings]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def version_id(self) -> str:
        """The version ID that users see."""
        return self.payload.old_id or self.version_hash

    def matches_version(self, prefix: object) -> bool:
        """Return whether a text is a prefix, of at least 4 characters, of the version ID or the commit."""
        if not isinstance(prefix, str) or len(prefix) < 4:
            return False
        return self.version_id.startswith(prefix) or (self.payload.commit or "").startswith(prefix)

    @cached_property
    def folder(self) -> Path:
        return self.results / "records" / f"batch_{self.number}"

    @property
    def token_folder(self) -> Path:
        """An empty folder with a unique name, which exists for as long as this batch's records do."""
        return self.folder / self.token

    @property
    def results_path_for_jobs(self) -> Path:
        """The path by which jobs reach the sweep's folder. It never leads to a later sweep of the same name."""
        return self.token_folder / "../../.."

    @cached_property
    def is_private(self) -> bool:
        """Whether only the user may read the sweep's folder and the jobs' outputs."""
        settings = self.settings
        recorded = [settings.env, settings.config and settings.config.text]
        has_secrets = settings.secrets or any(
            match for value in recorded for match in credentials.find_in_settings(value)
        )
        return self.payload.private or bool(has_secrets)

    @cached_property
    def copy_of(self) -> str:
        """The original sweep folder, if this one is a copy of it or a link from another project; else "".

        The jobs, and the results in the site's staging area, belong to the original.
        """
        if not _is_same_folder(self.origin, self.results) and self._is_recorded_in(self.origin):
            return self.origin
        if not self.root or _is_same_folder(self.root, self.project.root):
            return ""
        original = os.path.join(self.root, os.path.relpath(self.results, self.project.root))
        return original if self._is_recorded_in(original) else ""

    def _is_recorded_in(self, folder: str) -> bool:
        batch_folder = f"{folder}/records/{self.folder.name}"
        try:
            if self.first_format > 2:
                return exists(f"{batch_folder}/{self.token}")
            return (read_json(f"{batch_folder}/manifest.json") or {}).get("token") == self.token
        except PermissionError:  # the folder belongs to another user
            return True

    @property
    def owns_staged_results(self) -> bool:
        """Whether this copy of the project may change the batch's results in the site's staging area.

        A project that has moved looks the same as a second copy, so it may not change them either.
        """
        root = self.root or os.path.dirname(os.path.dirname(self.origin))
        is_at_origin = _is_same_folder(root, self.project.root) or _is_same_folder(self.origin, self.results)
        return is_at_origin and not self.copy_of

    def cache_path(self, name: str) -> Path:
        return self.results / CACHE_FOLDER / f"{self.token}.{name}.json"

    def require_files(self) -> None:
        """Raise an error if a staged file that the jobs need is missing or damaged."""
        for file in (*self.payload.files, *self.payload.own.values()):
            if file.role != "worker" and (problem := file.find_problem(self.project)):
                hint = f"`htsweep submit {self.sweep}` and `htsweep shell {self.sweep}` use the current code instead"
                raise HtsweepError(f"{file.path}, which batch {self.number} ran with, {problem}", hint)

    def timeout(self, run: Run) -> float:
        return self.settings.time_limit(run.command)

    def input_tarball(self, source: Input) -> Path:
        folder, name = self.project.results / source.sweep, tarball_name(source.run)
        repacked = folder / REPACKED_FOLDER / name
        return repacked if repacked.exists() else folder / name

    def group_link(self, member: Input) -> Path:
        """Return the path of the link to a fan-in's input. Jobs get files by base name, and two sweeps share those."""
        return self.folder / "sources" / f"{zlib.crc32(member.sweep.encode()):08x}_{member.run}.tar.gz"

    def resume_link(self, run: int) -> Path:
        """Return the path of the link to the tarball that a run resumes from.

        Under its real name, that tarball could overwrite another run's tarball inside the job.
        """
        return self.folder / f"earlier_{run}.tar.gz"

    @cached_property
    def has_per_job_files(self) -> bool:
        """Whether any job has files of its own. If not, callers need not check job by job."""
        takes_files = any(item.inputs or item.files for item in unique_commands(run.command for run in self.runs))
        return bool(takes_files or self.resumed or input_placeholders.per_run_patterns(self.settings.inputs))

    def per_run_inputs(self, run: Run) -> tuple[list[StagedFile], list[str]]:
        """Return the staged files and the URLs that `inputs` names for this run alone."""
        if not self.has_per_job_files:
            return [], []
        names = input_placeholders.fill_for_run(self.settings.inputs, run.command, run.seed)
        return [self.payload.own[name] for name in names if name in self.payload.own], [n for n in names if "://" in n]

    def job_tarballs(self, job: int) -> list[Path]:
        """Return the tarballs that a job needs: those of its input runs, and the one it resumes from."""
        run = self.jobs[job][0]  # such a run has its job to itself
        resumed_from = [self.resume_link(run.number)] if run.number in self.resumed else []
        inputs = [
            self.group_link(item) if item.role == IN_GROUP else self.input_tarball(item) for item in run.command.inputs
        ]
        return [*inputs, *resumed_from]

    def per_job_files(self, job: int) -> list[Path]:
        """Return the files that a job needs besides the shared ones. All runs of a job need the same files."""
        if not self.has_per_job_files:
            return []
        staged, _ = self.per_run_inputs(self.jobs[job][0])
        return [*self.job_tarballs(job), *(self.project.root / file.path for file in staged)]

    @cached_property
    def urls(self) -> list[str]:
        """The URLs of all inputs that the scheduler downloads, for any run."""
        per_run = (url for job in self.jobs if job for url in self.per_run_inputs(job[0])[1])
        return list(dict.fromkeys([*self.payload.urls, *per_run]))

    def read_receipt(self) -> Receipt | None:
        return records.read(self.folder / "receipt.json", Receipt)

    def write_receipt(self, receipt: Receipt) -> None:
        records.write(self.folder / "receipt.json", receipt)

    def cancelled_runs(self) -> set[int]:
        record = records.read(self.folder / "cancelled.json", CancelledRuns)
        return set(record.runs) if record else set()

    def mark_cancelled(self, runs: set[int], now: Iterable[int] = ()) -> None:
        records.write(self.folder / "cancelled.json", CancelledRuns(sorted(runs), sorted(now)))

    def blocked_runs(self) -> dict[int, str]:
        record = records.read(self.folder / BLOCKED_FILE, BlockedRuns) if self.waits else None
        return record.runs if record else {}

    def mark_blocked(self, runs: dict[int, str]) -> None:
        records.write(self.folder / BLOCKED_FILE, BlockedRuns(runs))

    def removed_runs(self) -> set[int]:
        """Return the runs that `remove` has deleted. They count as never submitted, and keep their numbers."""
        record = records.read(self.folder / "removed.json", RemovedRuns)
        return set(record.runs) if record else set()

    def mark_removed(self, runs: Iterable[int]) -> None:
        records.write(self.folder / "removed.json", RemovedRuns(sorted({*self.removed_runs(), *runs})))

    def read_search_end(self) -> SearchEnd | None:
        return records.read(self.folder / SEARCH_END_FILE, SearchEnd)

    def mark_search_ended(self, ending: SearchEnd) -> None:
        """Record how the search ended, unless an end is already recorded."""
        if not self.read_search_end():
            records.write(self.folder / SEARCH_END_FILE, ending)

    def to_manifest(self) -> Manifest:
        commands = unique_commands(run.command for run in self.runs)
        index = {id(command): number for number, command in enumerate(commands)}
        return Manifest(
            **_shared_fields(self),
            settings=self.settings.raw,
            commands=commands,
            runs=[(run.number, index[id(run.command)], run.seed) for run in self.runs],
            jobs=[[run.number for run in job] for job in self.jobs],
            resumed=self.resumed,
        )

    @classmethod
    def from_manifest(cls, manifest: Manifest, project: Project, results: Path) -> Batch:
        runs = {number: Run(number, manifest.commands[index], seed) for number, index, seed in manifest.runs}
        return cls(
            **_shared_fields(manifest),
            project=project,
            results=results,
            settings=read_settings(stored_settings.mark_as_stored(manifest.settings)),
            runs=tuple(runs.values()),
            jobs=[tuple(map(runs.__getitem__, job)) for job in manifest.jobs],
            resumed=manifest.resumed,
        )


def _is_same_folder(recorded: str, folder: Path) -> bool:
    """Return whether two paths are one folder, also if one disk is mounted at two places."""
    try:
        return os.path.samefile(recorded, folder)
    except OSError:
        return False


def _shared_fields(source: _BatchFields) -> dict[str, Any]:
    return {shared.name: getattr(source, shared.name) for shared in fields(_BatchFields)}


def current_batch_by_run(batches: Iterable[Batch]) -> dict[int, Batch]:
    """Return the batch of each run's latest attempt. `batches` must be sorted by number."""
    return {run.number: batch for batch in batches for run in batch.runs}


def last_request(batches: list[Batch]) -> SubmitRequest | None:
    return next((batch.request for batch in reversed(batches) if batch.request), None)


def last_search(batches: list[Batch]) -> Batch | None:
    return next((batch for batch in reversed(batches) if batch.is_search), None)
