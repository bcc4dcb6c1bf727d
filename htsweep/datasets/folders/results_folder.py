"""`ResultsFolder`: the source of runs for a pattern of paths, or for a folder of runs that a library stored."""

from __future__ import annotations

import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from htsweep.analysis.run_result import RunResult
from htsweep.config.project import Project
from htsweep.datasets import sweep_runs
from htsweep.datasets.folders import found_run, stored_parameters
from htsweep.datasets.folders.found_run import DELETED, DONE, UNREADABLE, Ending, FoundRun, walk_files
from htsweep.datasets.folders.locations import is_pattern, top_folder, user_cache_folder
from htsweep.datasets.folders.path_pattern import SEED, PathMatch, PathPattern
from htsweep.datasets.folders.stored_runs import StoredRunFinder
from htsweep.datasets.folders.suggest_pattern import suggest_pattern
from htsweep.datasets.query import Query
from htsweep.datasets.sweep_runs import LoadedRuns
from htsweep.metrics.cache import MetricCache
from htsweep.model import parameters
from htsweep.model.constants import UNFINISHED_STATES
from htsweep.model.errors import HtsweepError
from htsweep.model.units import format_list, plural
from htsweep.sweeps import loader
from htsweep.util.console import log, progress_bar
from htsweep.worker.metrics.paths import natural_sort_key

_DUPLICATE = Ending("duplicate")
_SEED_IN_NAME = re.compile(r"seed[-_=]?\d+|^((run|trial|rep|s)[-_=]?)?\d+(?=/)", re.I)
_SACRED_OWN_FOLDERS = ("_sources", "_resources")  # beside its runs
_MAX_LISTED = 3

Seeds = dict[FoundRun, Any]  # each run's seed, or None


@dataclass
class ResultsFolder:
    """Runs that htsweep did not launch."""

    name: str
    is_path = True
    status = None

    def load_runs(self, query: Query) -> LoadedRuns:
        top = top_folder(self.name)
        cache = user_cache_folder(top)
        finder = StoredRunFinder(cache)
        if is_pattern(self.name):
            plain, stored = _match_pattern(PathPattern(self.name, top), finder)
        else:
            plain, stored = [], finder.find(top)
        finder.save_cache()
        if not (plain or stored):
            raise _no_runs_error(top, f"{top} is not a sweep, and holds no runs of Hydra, MLflow, Sacred or W&B")
        seeds, notes = _clean_stored_runs(stored)
        seeds |= {run: run.params.pop(SEED, None) for run in plain}
        _mark_duplicates(seeds)
        self._check_runs([*plain, *stored], query)
        runs = _make_results(_printable(Path(top).resolve().name), seeds, MetricCache(cache / "metrics"), query)
        return LoadedRuns(runs, None, "; ".join(notes))

    def _check_runs(self, runs: Sequence[FoundRun], query: Query) -> None:
        states = Counter(run.ending.state for run in runs)
        if states.keys().isdisjoint(["done", *query.include]):
            counts = ", ".join(f"{count:,} {state}" for state, count in states.items())
            unfinished = ",".join(state for state in UNFINISHED_STATES if state in states)
            hint = unfinished and f"a plain table or plot shows them with --include {unfinished}"
            raise HtsweepError(f"no run in {self.name} is done: {counts}", hint)
        if empty := [run.path for run in runs if run.ending == DONE and not run.has_metric_file]:
            log.warning(f"no metric file in {plural(len(empty), 'run')}: {format_list(empty, _MAX_LISTED)}")


def _clean_stored_runs(stored: Sequence[FoundRun]) -> tuple[Seeds, list[str]]:
    """Reduce the stored configurations to parameters. Return the runs that count with their seeds, and notes."""
    runs, notes = [run for run in stored if run.ending not in (DELETED, UNREADABLE)], []
    if deleted := sum(run.ending == DELETED for run in stored):
        notes.append(f"left out: {plural(deleted, 'deleted run')}")
    if early := _find_unconfigured(runs):
        notes.append(f"left out: {plural(len(early), 'unfinished run')} whose parameters were never stored")
        runs = [run for run in runs if run not in early]
    seeds = stored_parameters.take_seeds(runs)
    stored_parameters.drop_implied(runs)
    if ignored := stored_parameters.drop_run_names(seeds):
        notes.append(f"ignored, since they only tell one run from another: {format_list(ignored)}")
    return seeds, notes


def _find_unconfigured(runs: Sequence[FoundRun]) -> set[FoundRun]:
    """Return the runs that ended before they stored most of their parameters. They belong to no configuration."""
    done = [set(run.params) for run in runs if run.ending == DONE]
    usual = set.intersection(*done) if done else set()
    return {
        run for run in runs if len(usual - run.params.keys()) > max(len(usual) / 2, 3) or (usual and not run.params)
    }


def _no_runs_error(folder: str, problem: str) -> HtsweepError:
    if Path(folder, "../mlflow.db" if Path(folder).name == "mlruns" else "mlflow.db").is_file():
        return HtsweepError(problem, "MLflow's database mlflow.db is not read; only its file store, mlruns/, is")
    if pattern := suggest_pattern(folder):
        return HtsweepError(problem, f"say which parts of the paths are parameters, as in {shlex.quote(pattern)}")
    return HtsweepError(problem, "the folder has no metric file; docs/metrics.md lists the files that are read")


def _match_pattern(pattern: PathPattern, finder: StoredRunFinder) -> tuple[list[FoundRun], list[FoundRun]]:
    """Return the plain runs that a pattern matches, and the stored runs, which also get the path's parameters."""
    matches, near_misses = pattern.find()
    if not matches:
        raise _no_match_error(pattern, near_misses)
    if near_misses:
        log.warning(f"left out, since {pattern.text} does not match: {format_list(near_misses, _MAX_LISTED)}")
    values = {name: _parse_values(name, {match.values[name] for match in matches}) for name in pattern.names}
    params = {match.path: {name: values[name][text] for name, text in match.values.items()} for match in matches}
    if not os.path.isdir(matches[0].path):
        return _runs_of_files(matches, params), []
    inner = {match.path: finder.find(match.path) for match in progress_bar(matches, description="finding runs")}
    # Without {seed}, a folder of several stored runs is not one run.
    holds_many = SEED not in pattern.names and any(runs[1:] or not pattern.names for runs in inner.values())
    plain: list[FoundRun] = []
    stored: list[FoundRun] = []
    for path, runs in inner.items():
        if runs and (holds_many or runs[0].path == path):
            for run in runs:
                run.params, run.placeholders = run.params | params[path], tuple(pattern.names)
            stored += runs
        elif os.path.basename(path) not in _SACRED_OWN_FOLDERS:
            run = FoundRun(path, _shared_params(runs) | params[path], dict(walk_files(path)))
            run.ending, run.placeholders = found_run.read_ending(run, runs), tuple(pattern.names)
            (stored if runs else plain).append(run)
            if SEED not in pattern.names:
                _check_is_one_run(run, pattern)
    return plain, stored


def _shared_params(runs: Sequence[FoundRun]) -> parameters.Params:
    """Return the parameters on which the stored runs in one folder agree. Those of other folds, say, may differ."""
    configs = [run.params for run in runs if run.ending not in (DELETED, UNREADABLE)] or [{}]
    return {name: value for name, value in configs[0].items() if all(own.get(name, value) == value for own in configs)}


def _no_match_error(pattern: PathPattern, near_misses: Sequence[str]) -> HtsweepError:
    top = pattern.root or "."
    if not os.path.isdir(top):
        return HtsweepError(
            f"nothing matches {pattern.text}: there is no folder {top}", f"check the path, from {Path.cwd()}"
        )
    deepest = max(near_misses, key=lambda path: path.count("/"), default="")
    return _no_runs_error(top, f"nothing matches {pattern.text}" + (f"; the closest is {deepest}" if deepest else ""))


def _parse_values(name: str, texts: set[str]) -> dict[str, Any]:
    """Return the value of each spelling. As in a command, 1e-3 and 0.001 are one value.

    If two differ only in zeros at an end, as the versions 3.1 and 3.10 or the rates 01 and 001 do, all stay text.
    """
    if name == SEED:
        return {text: int(text) if text.isdecimal() else None for text in texts}
    values = {text: parameters.parse_value(re.sub(r"^0+(?=[0-9]+$)", "", _printable(text))) for text in texts}
    unpadded = {(value, text.strip("0")) for text, value in values.items()}
    return values if len(unpadded) == len(values) else {text: _printable(text) for text in texts}


def _printable(name: str) -> str:
    """Return a file's name as text that can be written as UTF-8, which the name itself need not be."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _runs_of_files(matches: Sequence[PathMatch], params: Mapping[str, parameters.Params]) -> list[FoundRun]:
    """Return a run for each file. The files in one folder that have the same parameters and seed are one run."""
    runs: dict[object, FoundRun] = {}
    for path, values, name in matches:
        key = (os.path.dirname(path), *values.values()) if SEED in values else path
        runs.setdefault(key, FoundRun(path, params[path], {})).files[name] = path
    for run in runs.values():
        run.ending = found_run.read_ending(run)
    return list(runs.values())


def _check_is_one_run(run: FoundRun, pattern: PathPattern) -> None:
    """Raise an error if the pattern stops above the seeds, whose files would then be read as those of one run."""
    seen: dict[str, str] = {}
    for name in run.iter_metric_files():
        if (other := seen.setdefault(_SEED_IN_NAME.sub("*", name), name)) != name:
            raise _no_runs_error(pattern.root or ".", f"{run.path} holds several runs, such as {other} and {name}")


def _mark_duplicates(seeds: Seeds) -> None:
    """Count only one of the runs that have the same parameters and seed: the latest done run, or else the latest."""
    same: dict[object, list[FoundRun]] = defaultdict(list)
    for run, seed in seeds.items():
        if seed is not None:
            same[seed, frozenset(run.params.items())].append(run)
    replaced: list[tuple[FoundRun, FoundRun]] = []
    for runs in (runs for runs in same.values() if runs[1:]):
        kept = max(reversed(_in_order_of_time(runs)), key=lambda run: (run.ending == DONE, run.has_metric_file))
        replaced += [(run, kept) for run in runs if run is not kept and run.ending == DONE]
        for run in runs:
            # A failure does not count against its configuration if the run was repeated.
            if run is not kept and run.ending.state in ("done", "failed"):
                run.ending = _DUPLICATE if run.ending == DONE else Ending("failed")
    if replaced:
        run, kept = replaced[0]
        example = f"{plural(len(replaced), 'run')}, such as {run.path}"
        log.warning(f"left out as duplicates: {example}. {kept.path} has the same seed and the same parameters")


def _in_order_of_time(runs: Sequence[FoundRun]) -> list[FoundRun]:
    """Sort runs by their start, or by the numbers in their paths. File times come last, since copying changes them."""
    runs = sorted(runs, key=lambda run: natural_sort_key(run.path))
    if all(run.started is not None for run in runs):
        return sorted(runs, key=lambda run: run.started or 0)
    if len({re.sub(r"\d+", "", run.path) for run in runs}) == 1:
        return runs
    return sorted(runs, key=lambda run: max(map(os.path.getmtime, run.files.values()), default=0))


def _make_results(title: str, seeds: Seeds, cache: MetricCache, query: Query) -> list[RunResult]:
    settings, results = loader.load_analysis_settings(Project.find(query.project)), []
    rows: dict[object, parameters.Params] = {}  # the seeds of a configuration share one dictionary
    label = "run_path" if any("path" in run.params for run in seeds) else "path"
    for number, run in enumerate(sorted(seeds, key=lambda run: natural_sort_key(run.path))):
        params = rows.setdefault(frozenset(run.params.items()), run.params)
        result = RunResult(title, number, seeds[run], run.ending.state, params, labels={label: _printable(run.path)})
        result.facts = {"failure": run.ending.failure, "seconds": run.seconds}
        result.is_included, result.killed = result.state in query.include, not result.done
        if result.done or result.is_included:
            result.files, result.cache, result.cache_key = run.files, cache, os.path.abspath(run.path)
            if run.is_tarball:
                result.tarball, result.files = run.path, None
            result.logs = {stream: run.files[name] for stream, name in run.find_streams().items()}
        sweep_runs.apply_settings(settings, result)
        results.append(result)
    return results
