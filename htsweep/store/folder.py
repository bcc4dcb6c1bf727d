"""One sweep's folder. This class and the worker's outbox own every path in it."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from htsweep.config.project import Project
from htsweep.files import made_once
from htsweep.names import CACHE
from htsweep.progress import log
from htsweep.store import owner, records
from htsweep.store.batch import REPACKED, SEARCH, Batch, Cancelled, Manifest
from htsweep.worker import outbox
from htsweep.worker.spec import Outcome


@dataclass
class Moved:
    moves: list[tuple[str, str]]  # from and to, below the sweep's folder


@dataclass
class Void:
    """The batch never reached the scheduler, and counts for nothing."""


class Store:
    def __init__(self, project: Project, folder: Path) -> None:
        self.project, self.folder, self.name = project, folder, folder.name
        self.records = folder / "records"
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
            if not path.with_name("void.json").exists():
                times.setdefault(path.parents[2], []).append(path.stat().st_mtime)
        return [cls(project, folder) for folder in sorted(times, key=lambda folder: (by(times[folder]), folder))]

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
            if (folder / "void.json").exists():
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
