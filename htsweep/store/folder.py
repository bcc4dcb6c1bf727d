"""One sweep's folder. This class and the worker's outbox own every path in it."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from htsweep.config.project import Project
from htsweep.errors import HtsweepError
from htsweep.files import made_once, read_json
from htsweep.names import CACHE, RECORDS
from htsweep.progress import log
from htsweep.store import owner, records
from htsweep.store.batch import REPACKED, SEARCH, Batch, Cancelled, Manifest
from htsweep.worker import outbox, permissions
from htsweep.worker.spec import Outcome

STAGED_RESULT = re.compile(r"([0-9a-f]{16})-results_\d+\.tar\.gz")  # a large tarball, after its batch's token


@dataclass
class Moved:
    moves: list[tuple[str, str]]  # from and to, below the sweep's folder


@dataclass
class Void:
    """The batch never reached the scheduler, and counts for nothing."""


def _is_void(batch: Path) -> bool:
    """A batch may have seemed void only because its folder was half copied. Its receipt or outcomes then show that."""
    return (batch / "void.json").exists() and not any((batch / name).exists() for name in ("receipt.json", "outcomes"))


def _created(manifest: Path) -> float:
    """Return when a batch was submitted, which stands near the start of a manifest that may be very large."""
    with manifest.open("rb") as stream:
        found = re.search(rb'"created": ?([\d.]+)[,}]', stream.read(512))
    with suppress(HtsweepError):  # whoever opens that sweep is told that it is damaged
        return float(found[1] if found else (read_json(manifest) or {}).get("created", 0))
    return 0


class Store:
    def __init__(self, project: Project, folder: Path) -> None:
        self.project, self.folder, self.name = project, folder, folder.name
        self.records = folder / RECORDS
        self.renaming = self.records / "renaming.json"  # while `rename` is at work, and after it was killed
        self.merged = folder / "merged"
        self._top = f"{folder}/"  # paths of runs are plain text: a Path costs more to make than the stat that follows
        self.last = 0  # the highest batch number that `batches` has seen, void ones included
        self._read: dict[int, Batch] = {}

    @classmethod
    def of(cls, project: Project, sweep: str) -> Store:
        return cls(project, project.results / sweep)

    @classmethod
    def every(cls, project: Project, by: Callable[[list[float]], float] = max) -> list[Store]:
        """The sweeps that have been submitted, the most recent last; with `min`, by their first submissions."""
        times: dict[Path, list[float]] = {}
        for path in project.results.glob("*/records/batch_*/manifest.json"):
            with suppress(FileNotFoundError, PermissionError):  # just removed, or another user's
                if not _is_void(path.parent):
                    created = _created(path)
                    times.setdefault(path.parents[2], []).append(created)
        return [cls(project, folder) for folder in sorted(times, key=lambda folder: (by(times[folder]), folder))]

    @classmethod
    def being_renamed(cls, project: Project) -> list[Store]:
        stores = (cls(project, folder) for folder in project.results.glob("*"))
        return [store for store in stores if os.path.exists(store.renaming)]

    def moved_away(self) -> HtsweepError:
        problem = f"{self.name} was removed or renamed by another command while this one ran"
        return HtsweepError(problem, "`htsweep status` lists the sweeps that there are now")

    def require_present(self) -> None:
        """Raise if the batches that have been read are no longer here."""
        if self._read and not next(iter(self._read.values())).folder.is_dir():
            raise self.moved_away()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Take turns with the other commands that change this sweep's folder, where the file system has locks."""
        with ExitStack() as stack:
            with suppress(OSError):
                fcntl.flock(stack.enter_context(open(self.records / "merged.lock", "a")), fcntl.LOCK_EX)
            self.require_present()
            yield

    def refuse_if_shared(self) -> None:
        """Raise if the folder is another project's, which this one reaches through a link."""
        for batch in self.batches()[:1]:
            if batch.copy_of and os.path.samefile(batch.copy_of, self.folder):
                problem = f"results/{self.name} is the same folder as {batch.copy_of}, which another project submitted"
                raise HtsweepError(problem, f"run this command in {batch.root}")

    def staged_elsewhere(self, path: str | Path) -> bool:
        """Return whether a file is a link to a result in the site's staging area that this folder does not own."""
        found = STAGED_RESULT.fullmatch(os.path.basename(os.readlink(path))) if os.path.islink(path) else None
        if not found:
            return False
        return not any(
            found[1] == one.token and one.owns_staged_results for one in self._read.values() or self.batches()
        )

    def tarball(self, run: int) -> str:
        return self._top + outbox.tarball_name(run)

    def repacked(self, run: int) -> Path:
        return self.folder / REPACKED / outbox.tarball_name(run)

    def log(self, run: int, stream: str) -> Path:
        return self.folder / outbox.log_name(run, stream)

    def decision(self, question: str) -> Path:
        return self.records / "decisions" / question / "decision.json"

    def decisions(self) -> list[Path]:
        return sorted(self.records.glob("decisions/[!.]*/decision.json"))

    def cache(self, name: str) -> Path:
        return self.folder / CACHE / f"{name}.json"

    def outcome(self, batch: Batch, run: int) -> Outcome | None:
        """What the worker recorded. A file that was cut short in transit, or is another job's, counts as absent."""
        outcome = records.read_if_whole(self._top + outbox.outcome_name(batch.number, run), Outcome)
        return outcome if outcome and outcome.get("stamp", "") == batch.stamp else None

    def attempt(self, batch: Batch | None, run: int) -> str:
        """The folder for what a batch made of a run, once a later one takes the run up."""
        outcome = self.outcome(batch, run) if batch else None
        return outbox.attempt_name(batch.number if batch else 0, run, outcome["ended"] if outcome else None)

    def batches(self) -> list[Batch]:
        names = os.listdir(self.records) if self.records.is_dir() else []
        found = []
        for number in sorted(int(name[6:]) for name in names if re.fullmatch(r"batch_\d+", name)):
            self.last, folder = number, self.records / f"batch_{number}"
            if _is_void(folder):
                continue
            if number not in self._read and (manifest := records.read(folder / "manifest.json", Manifest)):
                self._read[number] = Batch.of(manifest, self.project, self.folder)
            if number in self._read:
                found.append(self._read[number])
        return found

    def claim(self, batch: Batch, search: object = None) -> bool:
        """Record the intent to send a batch. Of two commands that planned the same number, only one succeeds."""

        def fill(draft: Path) -> None:
            records.write(draft / "manifest.json", batch.manifest())
            records.write(draft / "cancelled.json", Cancelled([]))
            if search:
                records.write(draft / SEARCH, search)
            (draft / batch.anchor.name).mkdir()
            owner.claim(draft)

        if not self._read:
            self.records.mkdir(parents=True, exist_ok=True)
        with self.locked():
            if self.renaming.exists():
                raise HtsweepError(f"{self.name} is being renamed", "run the same command again, with the new name")
            if batch.is_private:
                permissions.restrict(str(self.folder), permissions.OWNER)
            if not made_once(batch.folder, fill):
                return False
        self._read[batch.number], self.last = batch, batch.number
        return True

    def _files_by_run(self) -> dict[int, list[str]]:
        """The tarballs and logs that are here."""
        names = os.listdir(self.folder)
        if (self.folder / "logs").is_dir():
            names += [f"logs/{name}" for name in os.listdir(self.folder / "logs")]
        found: dict[int, list[str]] = {}
        for name in names:
            if match := re.fullmatch(r"results_(\d+)\.tar\.gz|logs/run_(\d+)\..+", name):
                found.setdefault(int(match[1] or match[2]), []).append(name)
        return found

    def paths_of(self, runs: Iterable[int]) -> Iterator[Path]:
        """Yield these runs' tarballs, logs and folders of earlier attempts."""
        present = self._files_by_run()
        for run in runs:
            yield from (self.folder / name for name in present.get(run, ()))
            yield from filter(Path.exists, (self.folder / f"attempts/run_{run}", self.repacked(run)))

    def set_aside(self, batch: Batch, earlier: Mapping[int, Batch]) -> None:
        """Move away what the batch's runs would overwrite. `earlier` gives the batch that last held each run."""
        present, moves = self._files_by_run(), []
        for number, _, _ in batch.runs:
            if number in earlier:
                self.repacked(number).unlink(missing_ok=True)
            if number in present:
                target = self.attempt(earlier.get(number), number)
                moves += [(name, f"{target}/{os.path.basename(name)}") for name in present[number]]
        if any(run.number in present and run.number not in earlier for run in batch.runs):
            log.warning(f"{self.project.shown(self.folder)} held results that no batch made; they move to attempts/")
        if moves:
            records.write(batch.folder / "moved.json", Moved(moves))
        for name, target in moves:
            (self.folder / target).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).replace(self.folder / target)
        for number, tarball in batch.resumed.items():
            batch.earlier(number).symlink_to(f"../../{tarball}")

    def void(self, batch: Batch) -> None:
        """Undo a batch that never reached the scheduler. Safe to repeat, and to do from two commands at once."""
        shutil.rmtree(batch.folder / "jobs", ignore_errors=True)  # a job that turned up after all could not start
        moved = records.read(batch.folder / "moved.json", Moved) or Moved([])
        for name, target in moved.moves:
            if os.path.lexists(self.folder / target) and not os.path.lexists(self.folder / name):
                shutil.copy2(self.folder / target, self.folder / name, follow_symlinks=False)
        records.write(batch.folder / "void.json", Void())
