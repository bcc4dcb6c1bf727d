"""The sources of runs: a sweep here or on a host, a bundle, or a folder that htsweep did not write.

Analysis sees only `RunSource`. A new kind of source needs a class here, and a line in `open_sources`.
"""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from htsweep.analysis.run_result import RunResult
from htsweep.config import host_settings
from htsweep.config.project import Project
from htsweep.datasets import sweep_runs
from htsweep.datasets.folders import locations
from htsweep.datasets.query import Query
from htsweep.datasets.sweep_runs import LoadedRuns
from htsweep.engine.files import read_bundle
from htsweep.engine.read_status import read_stored_status
from htsweep.engine.resolve_sweep import resolve
from htsweep.engine.state.status import Status
from htsweep.metrics.cache import MetricCache
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError
from htsweep.model.units import plural
from htsweep.model.values import check_run_count
from htsweep.sweeps import loader
from htsweep.sweeps.command_file import read_numbered_commands
from htsweep.util.console import log
from htsweep.util.files import read_text


class RunSource(Protocol):
    """Something that has runs for analysis."""

    name: str  # as the user typed it
    is_path: bool  # whether it is known by its path, so that two sources may hold sweeps of the same name

    @property
    def status(self) -> Status | None:
        """The states, versions and batches of the runs, or None if htsweep has no records of them."""

    def load_runs(self, query: Query) -> LoadedRuns:
        """Return the runs, with their parameters and the places of their files. No metric is read yet."""


def open_sources(names: Sequence[str], query: Query) -> list[RunSource]:
    if not names:
        raise HtsweepError("no sweep is named", "`htsweep status` lists them")
    if len(names) == 1 and (query.commands or query.seeds) and not locations.is_pattern(names[0]):
        folders, commands, seeds = list(names), query.commands[-1:], query.seeds[-1:]
    else:
        folders, commands, seeds = list(filter(_is_tarball_folder, names)), query.commands, query.seeds
    file_of, seeds_of = _values_by_folder("commands", commands, folders), _values_by_folder("seeds", seeds, folders)
    sources: list[RunSource] = []
    for name in names:
        if name not in folders:
            sources.append(_open_sweep_or_folder(name, query))
        elif name in file_of and name in seeds_of:
            sources.append(TarballFolder(name, Path(file_of[name]), seeds_of[name]))
        else:
            hint = "give both its command file and its seed count: --commands FILE --seeds N"
            raise HtsweepError(f"{name} has no htsweep records, so the run of each tarball is unknown", hint)
    return sources


def _open_sweep_or_folder(name: str, query: Query) -> RunSource:
    if not locations.is_results_folder(name, Project.find(query.project)):
        return open_sweep(name, query)
    from htsweep.datasets.folders.results_folder import ResultsFolder  # only now, since sweeps need none of it

    return ResultsFolder(name)


def open_sweep(name: str, query: Query) -> RecordedSweep:
    """Return a bundle, a sweep on the project's host, or a sweep on this machine."""
    if read_bundle.is_bundle(name):
        return RecordedSweep(name, read_bundle.open_bundle(name), is_path=True)
    project, poll_running = Project.find(query.project), "running" in query.include
    if host := host_settings.load_host(project):
        from htsweep.remote import mirror

        return RecordedSweep(name, mirror.connect_and_update(project, host, name, poll_running))
    return RecordedSweep(name, read_stored_status(resolve(project, name).store, poll_running))


def _is_tarball_folder(name: str) -> bool:
    return not Path(name, "records").is_dir() and any(Path(name).glob("results_*.tar.gz"))


def _values_by_folder(flag: str, values: Sequence[Any], folders: Sequence[str]) -> dict[str, Any]:
    """Return each folder's value of a flag that is given once for all folders, once for each, or not at all."""
    if values and not (folders and len(values) in (1, len(folders))):
        given, needed = plural(len(values), "time"), plural(len(folders), "folder")
        problem = f"--{flag} is given {given}, for {needed} of plain tarballs"
        raise HtsweepError(problem, "give it once for all of them, or once for each")
    return dict(zip(folders, itertools.cycle(values)))


@dataclass
class RecordedSweep:
    """A sweep that htsweep has records of: on this machine, mirrored from a host, or in a bundle."""

    name: str
    status: Status
    is_path: bool = False

    def load_runs(self, query: Query) -> LoadedRuns:
        return sweep_runs.load_current_runs(self.name, self.status, query)


@dataclass
class TarballFolder:
    """The results_*.tar.gz of a hand-written `queue N ... from FILE`, where $(Process) is line * seeds + seed."""

    name: str
    commands: Path
    seeds: int
    is_path = True
    status = None

    def load_runs(self, query: Query) -> LoadedRuns:
        settings, folder = loader.load_analysis_settings(Project.find(query.project)), Path(self.name)
        lines = [command for _, command in read_numbered_commands(self.commands)]  # repeated lines took numbers too
        check_run_count(len(lines) * self.seeds, f"{self.commands} with {self.seeds:,} seeds")
        tarballs, title = self._find_tarballs(len(lines)), folder.resolve().name
        params, runs = parameters.parse_configurations(lines, settings.defaults), []
        cache = MetricCache(locations.user_cache_folder(self.name) / "tarballs")
        for number, (command, seed) in enumerate(itertools.product(lines, range(self.seeds))):
            state = "done" if number in tarballs else "missing"
            run = RunResult(title, number, seed, state, params[command], tarballs.get(number), cache, command=command)
            sweep_runs.apply_settings(settings, run)
            runs.append(run)
        return LoadedRuns(runs)

    def _find_tarballs(self, line_count: int) -> dict[int, str]:
        """Return the path of each run's tarball, by run number."""
        tarballs: dict[int, str] = {}
        for name in sorted(os.listdir(self.name)):
            if match := re.fullmatch(r"results_(?:.*\D)?(\d+)\.(?:tar\.gz|tgz)", name):
                number, path = int(match[1]), Path(self.name, name)
                if number in tarballs or number >= line_count * self.seeds:
                    problem = f"{path} does not fit one submission of {line_count} lines, times {self.seeds}"
                    raise HtsweepError(problem, "give the command file and the seed count that it was submitted with")
                tarballs[number] = str(path)
        if tarballs and max(tarballs) < (line_count - 1) * self.seeds:
            problem = f"the last line of {self.commands} has no tarball at all"
            log.warning(f"{problem}; is {self.seeds} the right seed count?")
        return tarballs


@dataclass
class EvalInfoFile:
    """One evaluation that htsweep did not run, described by an eval_info.json. Only `db sync --local` reads these."""

    name: str
    run: RunResult
    task: Any
    is_path = True
    status = None

    def load_runs(self, query: Query) -> LoadedRuns:
        return LoadedRuns([self.run])


def find_eval_info_files(folder: Path) -> Iterator[EvalInfoFile]:
    """Yield each evaluation under a folder. A task or training run that a file does not name is taken from its path."""
    from htsweep.metrics.load import READ_ERRORS  # only now, since cached runs need no reader

    for index, file in enumerate(sorted(folder.rglob("eval_info.json"))):
        try:
            info = dict(json.loads(read_text(file)))
        except (*READ_ERRORS, HtsweepError) as error:
            log.warning(f"skipped {file}: {error}")
            continue
        parts = file.parent.relative_to(folder).parts
        task = next((info[key] for key in ("task", "env_id", "env") if key in info), parts[-1] if parts else None)
        seed = info["seed"] if isinstance(info.get("seed"), int) else 0
        facts = {"ended": file.stat().st_mtime}
        run = RunResult(folder.name, index, seed, "done", {}, files={file.name: str(file)}, facts=facts)
        if training := str(info.get("training_run") or "/".join(parts[:-1])):
            run.labels = {"training_run": training}
        yield EvalInfoFile(str(file), run, task)
