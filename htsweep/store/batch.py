"""A batch: the runs of one submission, with the code and settings that they use. Its manifest never changes."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Optional

from htsweep import credentials
from htsweep.config import stored
from htsweep.config.project import Project
from htsweep.config.settings import Settings, read_settings
from htsweep.errors import HtsweepError
from htsweep.files import exists, read_json
from htsweep.names import CACHE
from htsweep.store import gzips, records, run_inputs
from htsweep.values import Command, Input, Run, distinct
from htsweep.worker.outbox import tarball_name

SEARCH, SEARCH_END = "search.json", "ended.json"  # in the folder of a batch that is one
VERSIONED = ("code", "inputs", "archive", "packages", "container")  # the roles of the files that make a version
REPACKED = "records/repacked"  # for other runs' inputs: tarballs made of merged/, in place of deleted ones


@dataclass(frozen=True)
class Staged:
    """A file that every job of a batch is given."""

    role: str
    path: str  # relative to the project if it lies inside, so that the project can move
    size: int
    unpacked: int
    arch: str = ""  # the only processor that it works on, as the pool names that
    system: int = 0  # and the only major version of the operating system

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def fault(self, project: Project) -> str:
        """What has become of the file, if jobs can no longer use it."""
        path = project.root / self.path
        if not path.is_file():
            return "is gone"
        if self.role == "secrets" or path.stat().st_size == self.size:
            return ""
        return "" if gzips.is_whole(str(path)) else "is cut short or damaged"


@dataclass(frozen=True)
class Payload:
    """Everything but the runs. A retry reuses it, with today's worker."""

    files: tuple[Staged, ...]
    python: str
    commit: Optional[str] = None
    dirty: bool = False
    image: str = ""  # a container's URL
    urls: tuple[str, ...] = ()  # inputs that the scheduler fetches
    imports: tuple[str, ...] = ()  # folders of the snapshot, such as src, that hold the project's packages
    old_id: str = ""  # the version's ID, if a release before format 4 gave it one
    pinned: bool = False  # whether it is an earlier submission's, which was asked for with --like
    leftovers: tuple[str, ...] = ()  # the files of the snapshot that a trial by hand may have left
    packages: dict[str, str] = field(default_factory=dict, compare=False)  # those of `python`, if none are staged
    private: bool = False  # whether a command or a staged file holds credentials, or the sweep's file is private
    own: dict[str, Staged] = field(default_factory=dict, compare=False)  # inputs of some runs only, by path as typed

    @property
    def footprint(self) -> int:
        """The bytes of a job's disk that it takes, packed and unpacked."""
        return sum(file.size + file.unpacked for file in self.files)

    def file(self, role: str) -> Staged | None:
        return next((file for file in self.files if file.role == role), None)

    def secrets(self) -> list[str] | None:
        """Their values; None if they cannot be read here."""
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
        return next(file.name for file in self.files if file.role == "job")


@dataclass(frozen=True)
class Request:
    """What `submit` was asked for."""

    file: str
    seeds: int = 1
    overrides: dict[str, str] = field(default_factory=dict)
    tags: tuple[str, ...] = ()
    named: tuple[int, ...] = ()  # the seeds, if they were given by name
    searches: bool = False

    @property
    def key(self) -> object:
        """Return the file and the options, which together determine the commands and settings."""
        return self.file, *self.overrides.items()


@dataclass
class Receipt:
    """The scheduler has taken the batch. What it is called there is for people to read; commands go by the token."""

    cluster: Optional[int] = None
    job: Optional[str] = None


@dataclass
class Cancelled:
    """Workers read this too."""

    runs: list[int]
    now: list[int] = field(default_factory=list)  # those of them that get no grace


@dataclass
class Removed:
    runs: list[int]


@dataclass
class SearchEnd:
    how: Literal["finished", "stopped", "cancelled", "interrupted", "replaced"]
    problem: str = ""  # that stopped it
    hint: str = ""


@dataclass(frozen=True, eq=False)
class _Facts:
    number: int
    token: str  # how the scheduler's queue knows this batch
    stamp: str  # what its jobs put on their outcomes and tarballs: the token, or in format 1 nothing
    backend: str
    created: float
    host: str
    origin: str  # where the sweep's folder was when the batch was sent
    root: str  # and where the project was; not known before format 4
    first_format: int  # of the release that sent it
    payload: Payload
    request: Optional[Request]  # a retry has none
    waits: bool  # its one job only wakes htsweep: for runs whose inputs are still being made, or for a search


@dataclass(frozen=True, eq=False)
class Manifest(_Facts):
    settings: dict[str, Any]  # as typed
    commands: list[Command]
    runs: list[tuple[int, int, int]]  # each one's number, the index of its command, and its seed
    jobs: list[list[int]]
    resumed: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if any(not 0 <= index < len(self.commands) for _, index, _ in self.runs):
            raise ValueError("a run has no command")
        if {number for job in self.jobs for number in job} != {number for number, _, _ in self.runs}:
            raise ValueError("its jobs and its runs differ")


@dataclass(frozen=True, eq=False)
class Batch(_Facts):
    project: Project
    results: Path  # the sweep's folder
    settings: Settings
    runs: tuple[Run, ...]
    jobs: list[tuple[Run, ...]]  # the runs of each job
    resumed: dict[int, str] = field(default_factory=dict)  # the tarball that a run goes on from, below `results`

    @property
    def sweep(self) -> str:
        return self.results.name

    @property
    def is_search(self) -> bool:
        """Such a batch has no runs. It holds the code and the settings of those that a search will send."""
        return not self.runs

    @cached_property
    def version(self) -> str:
        """The hash of all that can affect its runs' results. Users keep these, so the recipe is a stored format."""
        payload = self.payload
        files = [file.name for file in (*payload.files, *payload.own.values()) if file.role in VERSIONED]
        parts = [sorted(files), payload.image, payload.packages, self.settings.affecting_results]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def code(self) -> str:
        """Its version's ID, as users see it."""
        return self.payload.old_id or self.version

    def is_named_by(self, word: object) -> bool:
        """Return whether a word is the start of its version's ID, or of its commit's."""
        is_long_enough = isinstance(word, str) and len(word) >= 4
        return is_long_enough and any(one.startswith(str(word)) for one in (self.code, self.payload.commit or ""))

    @cached_property
    def folder(self) -> Path:
        return self.results / "records" / f"batch_{self.number}"

    @property
    def anchor(self) -> Path:
        """An empty folder, named as nothing else ever is, which exists for as long as this batch's records do."""
        return self.folder / self.token

    @property
    def home(self) -> Path:
        """The sweep's folder, as jobs reach it. Once that is deleted, this never leads to a new one of its name."""
        return self.anchor / "../../.."

    @property
    def is_private(self) -> bool:
        """Whether only the user may read the sweep's folder, and what the jobs write."""
        has_one = self.settings.secrets or any(credentials.find_in_settings(self.settings.env))
        return self.payload.private or bool(has_one)

    @cached_property
    def copy_of(self) -> str:
        """The folder in which this batch was submitted, if ours is a copy of it, or a link from another project.

        The jobs, and the results in the site's staging area, belong to the original.
        """
        if not _is_same_folder(self.origin, self.results) and self._is_in(self.origin):
            return self.origin
        if not self.root or _is_same_folder(self.root, self.project.root):
            return ""
        there = os.path.join(self.root, os.path.relpath(self.results, self.project.root))
        return there if self._is_in(there) else ""

    def _is_in(self, folder: str) -> bool:
        records = f"{folder}/records/{self.folder.name}"
        try:
            if self.first_format > 2:
                return exists(f"{records}/{self.token}")
            return (read_json(f"{records}/manifest.json") or {}).get("token") == self.token
        except PermissionError:  # it is another user's
            return True

    @property
    def owns_staged_results(self) -> bool:
        """A project that has moved cannot be told from a second copy of it, and so does not own them either."""
        root = self.root or os.path.dirname(os.path.dirname(self.origin))
        at_home = _is_same_folder(root, self.project.root) or _is_same_folder(self.origin, self.results)
        return at_home and not self.copy_of

    def cache(self, name: str) -> Path:
        return self.results / CACHE / f"{self.token}.{name}.json"

    def require_files(self) -> None:
        for file in (*self.payload.files, *self.payload.own.values()):
            if file.role != "worker" and (fault := file.fault(self.project)):
                hint = f"`htsweep submit {self.sweep}` and `htsweep shell {self.sweep}` use today's code instead"
                raise HtsweepError(f"{file.path}, which batch {self.number} ran with, {fault}", hint)

    def timeout(self, run: Run) -> float:
        return self.settings.time_limit(run.command)

    def tarball_of(self, given: Input) -> Path:
        folder, name = self.project.results / given.sweep, tarball_name(given.run)
        return folder / REPACKED / name if (folder / REPACKED / name).exists() else folder / name

    def earlier(self, run: int) -> Path:
        """A link to what a run is resumed from. Under its own name, that could land on another run's in the job."""
        return self.folder / f"earlier_{run}.tar.gz"

    @cached_property
    def jobs_differ(self) -> bool:
        """Whether any has files of its own. Most batches need not be asked job by job."""
        takes_files = any(command.inputs for command in distinct(run.command for run in self.runs))
        return bool(takes_files or self.resumed or run_inputs.patterns(self.settings.inputs))

    def own_inputs(self, run: Run) -> tuple[list[Staged], list[str]]:
        """The staged files and the URLs that `inputs` names for this run alone."""
        if not self.jobs_differ:
            return [], []
        names = run_inputs.of(self.settings.inputs, run.command, run.seed)
        return [self.payload.own[name] for name in names if name in self.payload.own], [n for n in names if "://" in n]

    def other_runs_files(self, job: int) -> list[Path]:
        """The tarballs that a job is given, of other runs and of an earlier attempt."""
        run = self.jobs[job][0]  # such a run has its job to itself
        earlier = [self.earlier(run.number)] if run.number in self.resumed else []
        return [*map(self.tarball_of, run.command.inputs), *earlier]

    def own_files(self, job: int) -> list[Path]:
        """What this job must be sent, besides the payload's shared files. Its runs all have the same."""
        if not self.jobs_differ:
            return []
        staged, _ = self.own_inputs(self.jobs[job][0])
        return [*self.other_runs_files(job), *(self.project.root / file.path for file in staged)]

    @cached_property
    def urls(self) -> list[str]:
        """Of the inputs that the scheduler fetches, for any of its runs."""
        own = (url for job in self.jobs if job for url in self.own_inputs(job[0])[1])
        return list(dict.fromkeys([*self.payload.urls, *own]))

    def receipt(self) -> Receipt | None:
        return records.read(self.folder / "receipt.json", Receipt)

    def mark_received(self, receipt: Receipt) -> None:
        records.write(self.folder / "receipt.json", receipt)

    def cancelled(self) -> set[int]:
        record = records.read(self.folder / "cancelled.json", Cancelled)
        return set(record.runs) if record else set()

    def mark_cancelled(self, runs: set[int], now: Iterable[int] = ()) -> None:
        records.write(self.folder / "cancelled.json", Cancelled(sorted(runs), sorted(now)))

    def removed(self) -> set[int]:
        """Return its runs that `remove` has deleted. They count as never submitted, and keep their numbers."""
        record = records.read(self.folder / "removed.json", Removed)
        return set(record.runs) if record else set()

    def mark_removed(self, runs: Iterable[int]) -> None:
        records.write(self.folder / "removed.json", Removed(sorted({*self.removed(), *runs})))

    def ending(self) -> SearchEnd | None:
        return records.read(self.folder / SEARCH_END, SearchEnd)

    def mark_ended(self, ending: SearchEnd) -> None:
        """The first reason stands."""
        if not self.ending():
            records.write(self.folder / SEARCH_END, ending)

    def manifest(self) -> Manifest:
        commands = distinct(run.command for run in self.runs)
        index = {id(command): number for number, command in enumerate(commands)}
        return Manifest(
            **_facts(self),
            settings=self.settings.typed,
            commands=commands,
            runs=[(run.number, index[id(run.command)], run.seed) for run in self.runs],
            jobs=[[run.number for run in job] for job in self.jobs],
            resumed=self.resumed,
        )

    @classmethod
    def of(cls, manifest: Manifest, project: Project, results: Path) -> Batch:
        runs = {number: Run(number, manifest.commands[index], seed) for number, index, seed in manifest.runs}
        return cls(
            **_facts(manifest),
            project=project,
            results=results,
            settings=read_settings(stored.marked(manifest.settings)),
            runs=tuple(runs.values()),
            jobs=[tuple(map(runs.__getitem__, job)) for job in manifest.jobs],
            resumed=manifest.resumed,
        )


def _is_same_folder(recorded: str, folder: Path) -> bool:
    """Also where one disk is mounted at two places."""
    try:
        return os.path.samefile(recorded, folder)
    except OSError:
        return False


def _facts(source: _Facts) -> dict[str, Any]:
    return {one.name: getattr(source, one.name) for one in fields(_Facts)}


def holders(batches: Iterable[Batch]) -> dict[int, Batch]:
    """For each run, the batch with its current attempt. The batches are in the order of their numbers."""
    return {run.number: batch for batch in batches for run in batch.runs}


def last_request(batches: list[Batch]) -> Request | None:
    return next((batch.request for batch in reversed(batches) if batch.request), None)


def last_search(batches: list[Batch]) -> Batch | None:
    return next((batch for batch in reversed(batches) if batch.is_search), None)
