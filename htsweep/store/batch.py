"""A batch: the runs of one submission, with the code and settings that they use. Its manifest never changes."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from htsweep.config import stored
from htsweep.config.project import Project
from htsweep.config.settings import Settings, read_settings
from htsweep.errors import HtsweepError
from htsweep.files import read_record, write_record
from htsweep.store import migrations
from htsweep.values import Command, Resources, Run, Trained
from htsweep.worker.outbox import tarball_name

REPACKED = "records/repacked"  # for evaluations: tarballs made of merged/, in place of deleted ones


@dataclass(frozen=True)
class Staged:
    """A file that every job of a batch is given."""

    role: str
    path: str  # relative to the project if it lies inside, so that the project can move
    size: int
    unpacked: int

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True)
class Payload:
    """Everything but the runs. A retry reuses it, with today's worker."""

    files: tuple[Staged, ...]
    python: str
    commit: str | None = None
    dirty: bool = False
    image: str = ""  # a container's URL
    urls: tuple[str, ...] = ()  # inputs that the scheduler fetches
    imports: tuple[str, ...] = ()  # folders of the snapshot, such as src, that hold the project's packages

    @property
    def footprint(self) -> int:
        """The bytes of a job's disk that it takes, packed and unpacked."""
        return sum(file.size + file.unpacked for file in self.files)

    def file(self, role: str) -> Staged | None:
        return next((file for file in self.files if file.role == role), None)

    @property
    def launcher(self) -> str:
        return next(file.name for file in self.files if file.role == "job")

    @property
    def code(self) -> str:
        snapshot = self.file("code")
        return snapshot.name.removeprefix("code-").removesuffix(".tar.gz") if snapshot else ""


@dataclass(frozen=True, eq=False)
class Batch:
    project: Project
    results: Path  # the sweep's folder
    number: int
    token: str  # how the scheduler's queue knows this batch
    stamp: str  # what its jobs put on their outcomes and tarballs: the token, or in format 1 nothing
    backend: str
    created: float
    host: str
    origin: str  # where `results` was when the batch was sent
    runs: tuple[Run, ...]
    jobs: list[tuple[Run, ...]]  # the runs of each job
    payload: Payload
    settings: Settings
    request: dict[str, Any] = field(default_factory=dict)  # the file, seed count and overrides that were asked for
    purpose: str = "runs"  # or build, shell, or wait: evaluations whose training is still live

    @property
    def sweep(self) -> str:
        return self.results.name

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

    def require_files(self) -> None:
        for file in self.payload.files:
            if file.role != "worker" and not (self.project.root / file.path).exists():
                hint = f"`htsweep submit {self.sweep}` and `htsweep shell {self.sweep}` use today's code instead"
                raise HtsweepError(f"{file.path}, which batch {self.number} ran with, is gone", hint)

    def timeout(self, run: Run) -> float:
        return self.settings.timeout if self.settings.typed.get("timeout") is not None else run.command.budget

    def source(self, run: Run) -> Path | None:
        """The tarball that an evaluation run is given."""
        trained = run.command.source
        if not trained:
            return None
        repacked = self.project.results / trained.sweep / REPACKED / tarball_name(trained.run)
        return repacked if repacked.exists() else self.project.results / trained.sweep / tarball_name(trained.run)

    def receipt(self) -> dict[str, Any] | None:
        return read_record(self.folder / "receipt.json")

    def cancelled(self) -> set[int]:
        return set((read_record(self.folder / "cancelled.json") or {"runs": []})["runs"])

    def mark_cancelled(self, runs: set[int]) -> None:
        write_record(self.folder / "cancelled.json", {"runs": sorted(runs)})


_PLAIN = ("number", "token", "stamp", "backend", "created", "host", "origin", "request", "purpose")


def to_manifest(batch: Batch) -> dict[str, Any]:
    commands: dict[int, tuple[int, Command]] = {}
    for run in batch.runs:
        commands.setdefault(id(run.command), (len(commands), run.command))
    return {
        **{name: getattr(batch, name) for name in _PLAIN},
        "payload": asdict(batch.payload),
        "settings": batch.settings.typed,
        "commands": [{**vars(command), "resources": vars(command.resources)} for _, command in commands.values()],
        "runs": [(run.number, commands[id(run.command)][0], run.seed) for run in batch.runs],
        "jobs": [[run.number for run in job] for job in batch.jobs],
    }


def _command(record: dict[str, Any]) -> Command:
    source = record.get("source") and Trained(*record["source"])._replace(argv=tuple(record["source"][3]))
    read: dict[str, Any] = {
        "argv": tuple(record["argv"]),
        "resources": Resources(**record["resources"]),
        "source": source,
    }
    return Command(**(record | read))


def from_manifest(project: Project, results: Path, record: dict[str, Any]) -> Batch:
    record = migrations.manifest(record)
    commands = list(map(_command, record["commands"]))
    runs = {number: Run(number, commands[index], seed) for number, index, seed in record["runs"]}
    payload = record["payload"]
    files = tuple(Staged(**file) for file in payload["files"])
    lists = {name: tuple(payload.get(name, ())) for name in ("urls", "imports")}
    return Batch(
        project=project,
        results=results,
        runs=tuple(runs.values()),
        jobs=[tuple(map(runs.__getitem__, job)) for job in record["jobs"]],
        payload=Payload(**{**payload, "files": files, **lists}),
        settings=read_settings(stored.marked(record["settings"])),
        **{name: record[name] for name in _PLAIN if name in record},
    )
