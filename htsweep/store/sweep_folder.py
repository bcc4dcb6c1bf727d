"""The folder of one sweep, results/NAME/. Only `Store` and the worker's outbox decide the paths in it."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from htsweep.config.project import Project
from htsweep.model.constants import CACHE_FOLDER, RECORDS_FOLDER
from htsweep.model.errors import HtsweepError
from htsweep.model.values import IN_GROUP, unique_commands
from htsweep.store import lease, records
from htsweep.store.batch import REPACKED_FOLDER, SEARCH_FILE, STAGE_FILE, Batch, CancelledRuns, Manifest
from htsweep.util.console import log
from htsweep.util.files import create_folder_once, read_json
from htsweep.worker import filesystem, outbox
from htsweep.worker.spec import Outcome

STAGED_RESULT = re.compile(r"([0-9a-f]{16})-results_\d+\.tar\.gz")  # a large tarball, prefixed with its batch's token


@dataclass
class MovedFiles:
    """The files that were moved to attempts/ for a batch, recorded so that the moves can be undone."""

    moves: list[tuple[str, str]]  # source and target, relative to the sweep's folder


@dataclass
class VoidMarker:
    """Marks a batch that never reached the scheduler, and is therefore ignored."""


def _is_void(batch: Path) -> bool:
    """Return whether a batch is marked void and has neither a receipt nor outcomes.

    A batch can be marked by mistake while its folder is only half copied. A receipt or outcomes then prove that it ran.
    """
    return (batch / "void.json").exists() and not any((batch / name).exists() for name in ("receipt.json", "outcomes"))


def _read_created(manifest: Path) -> float:
    """Return a batch's submission time. A manifest can be very large, so only its start is read if possible."""
    with manifest.open("rb") as stream:
        match = re.search(rb'"created": ?([\d.]+)[,}]', stream.read(512))
    with suppress(HtsweepError):  # the damage is reported when that sweep is opened
        return float(match[1] if match else (read_json(manifest) or {}).get("created", 0))
    return 0


class Store:
    """The paths, batches and lock of one sweep's folder."""

    def __init__(self, project: Project, folder: Path) -> None:
        self.project, self.folder, self.name = project, folder, folder.name
        self.records = folder / RECORDS_FOLDER
        self.renaming_file = self.records / "renaming.json"  # exists while `rename` runs, and after it was killed
        self.merged = folder / "merged"
        self._prefix = f"{folder}/"  # paths of runs are strings, because building a Path costs more than the stat
        self.last_batch_number = 0  # the highest batch number that `batches` has seen, void ones included
        self._batches: dict[int, Batch] = {}

    @classmethod
    def for_sweep(cls, project: Project, sweep: str) -> Store:
        return cls(project, project.results / sweep)

    @classmethod
    def all_sweeps(cls, project: Project) -> list[Store]:
        """Return all submitted sweeps, sorted by their latest submission."""
        times: dict[Path, list[float]] = {}
        for path in project.results.glob("*/records/batch_*/manifest.json"):
            with suppress(FileNotFoundError, PermissionError):  # just removed, or another user's
                if not _is_void(path.parent):
                    created = _read_created(path)
                    times.setdefault(path.parents[2], []).append(created)
        return [cls(project, folder) for folder in sorted(times, key=lambda folder: (max(times[folder]), folder))]

    @classmethod
    def being_renamed(cls, project: Project) -> list[Store]:
        stores = (cls(project, folder) for folder in project.results.glob("*"))
        return [store for store in stores if os.path.exists(store.renaming_file)]

    def require_present(self) -> None:
        """Raise an error if the batches that were already read are no longer on disk."""
        if self._batches and not next(iter(self._batches.values())).folder.is_dir():
            problem = f"{self.name} was removed or renamed by another command while this one ran"
            raise HtsweepError(problem, "`htsweep status` lists the current sweeps")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the lock for changing this sweep's folder, if the file system supports locks."""
        with ExitStack() as stack:
            with suppress(OSError):
                fcntl.flock(stack.enter_context(open(self.records / "merged.lock", "a")), fcntl.LOCK_EX)
            self.require_present()
            yield

    def refuse_if_shared(self) -> None:
        """Raise an error if the folder belongs to another project, and is only linked into this one."""
        for batch in self.batches()[:1]:
            if batch.copy_of and os.path.samefile(batch.copy_of, self.folder):
                problem = f"results/{self.name} is the same folder as {batch.copy_of}, which another project submitted"
                raise HtsweepError(problem, f"run this command in {batch.root}")

    def is_foreign_staged_result(self, path: str | Path) -> bool:
        """Return whether a file links to a result in the site's staging area that this sweep does not own."""
        match = STAGED_RESULT.fullmatch(os.path.basename(os.readlink(path))) if os.path.islink(path) else None
        if not match:
            return False
        batches = self._batches.values() or self.batches()
        return not any(match[1] == batch.token and batch.owns_staged_results for batch in batches)

    def tarball(self, run: int) -> str:
        return self._prefix + outbox.tarball_name(run)

    def repacked_tarball(self, run: int) -> Path:
        return self.folder / REPACKED_FOLDER / outbox.tarball_name(run)

    def log_path(self, run: int, stream: str) -> Path:
        return self.folder / outbox.log_name(run, stream)

    def log_files(self, run: int) -> dict[str, str]:
        """Return the paths of a run's stdout and stderr, as text, which is much faster to make than a `Path`."""
        return {f"std{stream}": self._prefix + outbox.log_name(run, stream) for stream in ("out", "err")}

    def decision_path(self, key: str) -> Path:
        return self.records / "decisions" / key / "decision.json"

    def decision_paths(self) -> list[Path]:
        return sorted(self.records.glob("decisions/[!.]*/decision.json"))

    def cache_path(self, name: str) -> Path:
        return self.folder / CACHE_FOLDER / f"{name}.json"

    def read_outcome(self, batch: Batch, run: int) -> Outcome | None:
        """Return the outcome that the worker recorded, or None if it is missing, damaged or from another batch."""
        outcome = records.read_if_valid(self._prefix + outbox.outcome_name(batch.number, run), Outcome)
        return outcome if outcome and outcome.get("stamp", "") == batch.stamp else None

    def attempt_folder(self, batch: Batch | None, run: int) -> str:
        """Return the folder under attempts/ to which a batch's files of a run move when the run is resubmitted."""
        outcome = self.read_outcome(batch, run) if batch else None
        return outbox.attempt_name(batch.number if batch else 0, run, outcome["ended"] if outcome else None)

    def batches(self) -> list[Batch]:
        """Return the batches that are not void, sorted by number. Each manifest is read only once."""
        names = os.listdir(self.records) if self.records.is_dir() else []
        batches = []
        for number in sorted(int(name[6:]) for name in names if re.fullmatch(r"batch_\d+", name)):
            self.last_batch_number, folder = number, self.records / f"batch_{number}"
            if _is_void(folder):
                continue
            if number not in self._batches and (manifest := records.read(folder / "manifest.json", Manifest)):
                self._batches[number] = Batch.from_manifest(manifest, self.project, self.folder)
            if number in self._batches:
                batches.append(self._batches[number])
        return batches

    def claim(self, batch: Batch, search: object = None, stage: object = None) -> bool:
        """Record the intent to submit a batch. Return False if another command took the same number first."""

        def fill(draft: Path) -> None:
            records.write(draft / "manifest.json", batch.to_manifest())
            records.write(draft / "cancelled.json", CancelledRuns([]))
            if search:
                records.write(draft / SEARCH_FILE, search)
            if stage:
                records.write(draft / STAGE_FILE, stage)
            (draft / batch.token_folder.name).mkdir()
            lease.acquire(draft)

        if not self._batches:
            self.records.mkdir(parents=True, exist_ok=True)
        with self.locked():
            if self.renaming_file.exists():
                raise HtsweepError(f"{self.name} is being renamed", "run the same command again, with the new name")
            if batch.is_private:
                filesystem.restrict_mode(str(self.folder), filesystem.OWNER_MODE)
            if not create_folder_once(batch.folder, fill):
                return False
        self._batches[batch.number], self.last_batch_number = batch, batch.number
        return True

    def _files_by_run(self) -> dict[int, list[str]]:
        """Return the names of the tarballs and logs in the folder, by run number."""
        names = os.listdir(self.folder)
        if (self.folder / "logs").is_dir():
            names += [f"logs/{name}" for name in os.listdir(self.folder / "logs")]
        by_run: dict[int, list[str]] = {}
        for name in names:
            if match := re.fullmatch(r"results_(\d+)\.tar\.gz|logs/run_(\d+)\..+", name):
                by_run.setdefault(int(match[1] or match[2]), []).append(name)
        return by_run

    def run_paths(self, runs: Iterable[int]) -> Iterator[Path]:
        """Yield the tarballs, logs and folders of earlier attempts of the given runs."""
        present = self._files_by_run()
        for run in runs:
            yield from (self.folder / name for name in present.get(run, ()))
            yield from filter(Path.exists, (self.folder / f"attempts/run_{run}", self.repacked_tarball(run)))

    def move_to_attempts(self, batch: Batch, earlier: Mapping[int, Batch]) -> None:
        """Move files that the batch's runs would overwrite to attempts/. `earlier` has each run's last batch."""
        present, moves = self._files_by_run(), []
        for number, _, _ in batch.runs:
            if number in earlier:
                self.repacked_tarball(number).unlink(missing_ok=True)
            if number in present:
                target = self.attempt_folder(earlier.get(number), number)
                moves += [(name, f"{target}/{os.path.basename(name)}") for name in present[number]]
        if any(run.number in present and run.number not in earlier for run in batch.runs):
            folder = self.project.display_path(self.folder)
            log.warning(f"{folder} has results from no known batch; moving them to attempts/")
        if moves:
            records.write(batch.folder / "moved.json", MovedFiles(moves))
        for name, target in moves:
            (self.folder / target).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).replace(self.folder / target)
        for number, tarball in batch.resumed.items():
            batch.resume_link(number).symlink_to(f"../../{tarball}")

    def link_group_inputs(self, batch: Batch) -> None:
        """Create the links through which a batch's fan-in runs get their inputs."""
        commands = () if batch.waits else unique_commands(run.command for run in batch.runs)
        members = (item for command in commands for item in command.inputs if item.role == IN_GROUP)
        for link, tarball in {batch.group_link(item): batch.input_tarball(item) for item in members}.items():
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(os.path.relpath(tarball.parent.resolve() / tarball.name, link.parent.resolve()))

    def mark_void(self, batch: Batch) -> None:
        """Undo a batch that never reached the scheduler. Repeated and concurrent calls are safe."""
        shutil.rmtree(batch.folder / "jobs", ignore_errors=True)  # so that a job that appears after all cannot start
        moved = records.read(batch.folder / "moved.json", MovedFiles) or MovedFiles([])
        for name, target in moved.moves:
            if os.path.lexists(self.folder / target) and not os.path.lexists(self.folder / name):
                shutil.copy2(self.folder / target, self.folder / name, follow_symlinks=False)
        records.write(batch.folder / "void.json", VoidMarker())
