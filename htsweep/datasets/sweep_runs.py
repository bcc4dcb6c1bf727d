"""Turn a sweep's status into runs for analysis, each with its parameters and, where versions differ, its version."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from htsweep.analysis import seed_roles
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import RunResult, group_by, preload_metrics, sweep_cache
from htsweep.config.analysis_settings import Metric
from htsweep.config.settings import Settings
from htsweep.datasets.query import Query
from htsweep.engine.read_status import load_analysis_settings
from htsweep.engine.state import search_state
from htsweep.engine.state.status import Status
from htsweep.engine.versions.stale_runs import label_versions
from htsweep.model import parameters
from htsweep.model.constants import ROLE_CONFIRMING, ROLE_OTHER, VERSION_PARAMETER
from htsweep.model.errors import HtsweepError
from htsweep.model.units import plural
from htsweep.model.values import Input, Key, TuningInfo
from htsweep.planners.search_records import grouping_parameters
from htsweep.planners.searches import build_search
from htsweep.run_status import RunStatus, find_unseeded_extras, identify_samples
from htsweep.store import harvest, progress_reports
from htsweep.store.merge_ledger import MergeLedger
from htsweep.util.console import log
from htsweep.worker.spec import ProgressCurve

_RUNS_AT_ONCE = 5000
_RunsWithStatus = Sequence[tuple[RunResult, Status]]  # each run with the status of its sweep


class LoadedRuns(NamedTuple):
    """The runs of one source."""

    runs: list[RunResult]
    status: Status | None = None  # of these runs alone
    stale_note: str = ""  # a note on the stale configurations that are left out


def add_version_param(runs: _RunsWithStatus) -> None:
    """Add the parameter `code` to every run, unless all runs have the same version.

    An evaluation's `code` includes the version of its training run. A run without results gets the `code` of the other
    seeds of its configuration, or else that of its version or its sweep.
    """
    shown = [(run, status) for run, status in runs if run.batch and (run.done or run.is_included)]
    codes, differing = _version_ids(shown)
    if inherited := _training_version_ids(shown):
        codes |= {run: "+".join(filter(None, [code, codes.get(run)])) for run, code in inherited.items()}
        differing = (*differing, "the training runs' code")
    if not codes:
        return
    inherited_codes = {key: code for run, code in codes.items() for key in _sibling_keys(run, run.params)}
    rows: dict[object, parameters.Params] = {}
    for run, before in [(run, run.params) for run, _ in runs]:  # a list, so that no id() is reused
        candidates = [codes.get(run), *map(inherited_codes.get, _sibling_keys(run, before))]
        code = next(filter(None, candidates))
        row = {f"param.{name}" if name == VERSION_PARAMETER else name: value for name, value in before.items()}
        run.params = rows.setdefault((id(before), code), row | {VERSION_PARAMETER: code})
        run.never_pooled, run.version_differences = (*run.never_pooled, VERSION_PARAMETER), differing


def _sibling_keys(run: RunResult, params: parameters.Params) -> list[object]:
    """Return keys that a run shares with its configuration, its version, its sweep and all runs, in that order."""
    return [id(params), (run.sweep, run.batch and run.batch.version_hash), run.sweep, None]


def _version_ids(runs: _RunsWithStatus) -> tuple[dict[RunResult, str], tuple[str, ...]]:
    """Return each run's version ID and what the versions differ in, if there are several versions."""
    sweeps = {id(status): status for _, status in runs}
    if len({key for status in sweeps.values() for key in status.version_keys}) < 2:
        return {}, ()
    dependencies = {run: status.dependencies[run.number] for run, status in runs}
    ids, differing = label_versions(dependencies.values())
    return {run: ids[run_dependencies] for run, run_dependencies in dependencies.items() if ids}, differing


def _training_version_ids(runs: _RunsWithStatus) -> dict[RunResult, str]:
    """Return the version ID of each evaluation's training run, where those differ."""
    sources = ((run, status, run.command.source) for run, status in runs if run.command)
    codes = {run: status.source_versions.get(source.name) for run, status, source in sources if source}
    return {run: code for run, code in codes.items() if code}


def load_current_runs(sweep: str, status: Status, query: Query) -> LoadedRuns:
    """Load the runs of a status. Without --all, omit stale configurations that the sweep's file no longer has."""
    superseded = [item for item in status.runs if item.superseded]
    if query.all or not superseded:
        return LoadedRuns(_runs_and_placeholders(status, query.include), status)
    configurations = {status.versions.configuration_hash(item.run.command) for item in superseded}
    count = f"{plural(len(configurations), 'stale configuration')} ({plural(len(superseded), 'run')})"
    note = f"left out: {count} that {status.request.file} no longer has"
    if not any(item.stale for item in superseded):
        note = f"left out: {plural(len(superseded), 'run')} whose sources are no longer used"
    status = status.without(superseded)
    if not any(item.state in ("done", *query.include) for item in status.runs):
        raise HtsweepError(f"no current run of {sweep} is done; {note}", "submit it, or add --all")
    return LoadedRuns(_runs_and_placeholders(status, query.include), status, f"{note}; --all includes them")


def dataset_from_status(status: Status) -> Dataset:
    """Return the dataset of a status. A missing metric is only a warning, for commands that can do without scores."""
    return next(datasets_from_statuses([status]))


def datasets_from_statuses(statuses: Iterable[Status]) -> Iterator[Dataset]:
    """Yield `dataset_from_status` of each. Small sweeps are read together, so that they too use several cores."""
    waiting: list[Dataset] = []
    for status in statuses:
        waiting.append(Dataset(status.sweep, _runs_from_status(status)))
        add_version_param([(run, status) for run in waiting[-1].runs])
        if sum(len(data.runs) for data in waiting) >= _RUNS_AT_ONCE:
            yield from _read_together(waiting)
    yield from _read_together(waiting)


def _read_together(waiting: list[Dataset]) -> Iterator[Dataset]:
    """Read the runs of these datasets. Each leaves the list as it is yielded, so that its curves can be freed."""
    preload_metrics(run for data in waiting for run in data.runs)
    while waiting:
        data = waiting.pop(0)
        if data.has_metrics and data.metric_error:
            log.warning(f"{data.title} has no scores: {data.metric_error}")
        yield data


def _runs_and_placeholders(status: Status, include: Container[str] = ()) -> list[RunResult]:
    """Return a sweep's runs, with an evaluation counted as failed if its training run failed.

    An evaluation that was never submitted gets a placeholder, if another configuration was evaluated on that seed.
    """
    runs = _runs_from_status(status, include)
    failed: dict[Key, list[Input]] = defaultdict(list)
    for source in status.failed_sources:
        failed[source.sweep, source.argv].append(source)
    if not failed:
        return runs
    inputs = {run: run.command.source for run in runs if run.command and run.command.source}
    if any(run.seed != source.seed for run, source in inputs.items()):  # these runs have seeds of their own
        return runs
    seeds = {(run.seed, run.role) for run in inputs}
    for evaluations in group_by(inputs, list({name for run in inputs for name in run.params})).values():
        first, by_seed = evaluations[0], {run.seed: run for run in evaluations}
        for source in failed[inputs[first].sweep, inputs[first].argv]:
            if not (_inherits_labels(first, source) and _has_same_parameters(inputs[first], source)):
                continue
            if source.seed in by_seed and not by_seed[source.seed].done:
                by_seed[source.seed].facts["failure"] = "crash"
            elif source.seed not in by_seed and (source.seed, first.role) in seeds:
                absent = replace(first, seed=source.seed, state="failed", tarball=None, files=None, is_included=False)
                absent.facts, absent.labels = {"failure": "crash"}, {"training_run": source.name}
                runs.append(replace(absent, is_placeholder=True))
    return runs


def _has_same_parameters(first: Input, second: Input) -> bool:
    """Return whether two runs with the same arguments also agree in what they inherit or set in a config file."""
    return first.params is None or second.params is None or dict(first.params) == dict(second.params)


def _inherits_labels(evaluation: RunResult, training: Input) -> bool:
    """Return whether an evaluation has inherited the labels of this training run."""
    values = evaluation.params
    return all(values.get(f"train.{label.name}", values.get(label.name)) == label.value for label in training.shadowed)


def _runs_from_status(status: Status, include: Container[str] = ()) -> list[RunResult]:
    """Return a `RunResult` for each run. `include` has the unfinished states whose curves are shown."""
    store, duplicates = status.store, _find_duplicates(status)
    unseeded = find_unseeded_extras(status.runs, {"done"})
    search, settings = search_state.read_last_search(store), load_analysis_settings(store)
    measured, ledger, cache, runs = harvest.read(store.project), MergeLedger(store), sweep_cache(store), []
    for item in status.runs:
        number, command, seed = item.run.number, item.run.command, item.run.given_seed
        state: str = item.state
        if item.outdated:
            state = "outdated"
        elif number in duplicates:
            state = "duplicate"
        elif number in unseeded:
            state = "unseeded"
        run = RunResult(store.name, number, seed, state, status.params[command], facts=_collect_facts(item, measured))
        run.labels, run.never_pooled = command.annotations, tuple(parameters.identifying_labels(command))
        apply_settings(settings, run)
        run.command, run.batch, run.stale = command, item.batch, item.stale
        run.outside_results = item.outcome.get("outside_results", ()) if item.outcome else ()
        if state in include:
            run.reported_curves = _reported_curves(item)
            run.killed = not item.outcome or item.exit_code is None or bool(item.outcome.get("signal"))
            has_tarball = state != "running" and os.path.exists(store.tarball(number))
            run.is_included = run.reported_curves is not None or has_tarball
        if run.done or (run.is_included and run.reported_curves is None):
            run.locate_files(ledger, item.only_merged, cache)
        runs.append(run)
    store.require_present()
    if search:
        decided_by = search_state.read_decided_metric(store, search)
        for run in runs:
            run.decided_by = decided_by
            run.is_sequential, run.search_score = bool(search.until_decided), search.rules.explicit_score
            run.tuned_by = search.metric if search.tune and search.metric.name != settings.metric.name else Metric()
    seed_roles.assign_roles(runs, _mark_tuning_winners(status, runs, settings))
    return runs


def apply_settings(settings: Settings, run: RunResult) -> None:
    run.metric_setting, run.select_by = settings.metric, settings.select_by
    run.repeats, run.off_by_default = settings.repeats, settings.off_by_default


def _mark_tuning_winners(status: Status, runs: list[RunResult], settings: Settings) -> TuningInfo:
    """Mark the runs of each winner of tuning, and return the seed roles.

    Earlier releases let folds compete in tuning. Such a search has no winner and no confirming seeds.
    """
    tuning = status.tuning
    search_status = search_state.last_search_status(status.store, status.runs, status.searching)
    if not (search_status and search_status.search.tune):
        return tuning
    search = search_status.search
    grouping = grouping_parameters(search.groups)
    if not search.repeats and build_search.repeat_parameters(list(status.params), settings.repeats, grouping):
        roles = {number: ROLE_OTHER if role == ROLE_CONFIRMING else role for number, role in tuning.roles.items()}
        return TuningInfo(roles, [])
    last = {search.configuration_key(item.winner): item.decisions[-1] for item in search_status.groups if item.winner}
    won = {command: last.get(search.configuration_key(command)) for command in status.params}
    for run in runs:
        if decision := run.command and won[run.command]:
            run.winning_score = decision.score, decision.lower
    return tuning


def _reported_curves(run_status: RunStatus) -> list[ProgressCurve] | None:
    """Return an unfinished run's curves from its last progress report, unless its files were copied back since."""
    assert run_status.batch
    if run_status.state == "running":
        report = progress_reports.read_current(run_status.batch, run_status.job, run_status.seen.since)
    else:
        report = progress_reports.read_last(run_status.batch, run_status.job, run_status.run.number, run_status.outcome)
    return report.details()["curves"] if report and report.summary["run"] == run_status.run.number else None


def _collect_facts(item: RunStatus, measured: harvest.Harvest) -> dict[str, Any]:
    """Return the run's failure, resource use and provenance, keyed by column name."""
    outcome, batch = item.outcome, item.batch
    facts: dict[str, Any] = {"failure": item.failure, "attempts": item.attempts, "machine": item.machine or None}
    columns = {"seconds": "seconds", "ended": "ended", "used_memory_gb": "memory_gb", "used_disk_gb": "disk_gb"}
    facts |= {column: outcome.get(name) if outcome else None for column, name in columns.items()}
    facts["baseline"] = measured.lookup(item.run.command).get("baseline", {})
    if batch:
        commit = f"{batch.payload.commit}-edited" if batch.payload.dirty else batch.payload.commit
        facts |= {"code": batch.version_id, "commit": commit, "edited": batch.payload.dirty, "batch": batch.number}
        facts["stale"] = bool(item.stale)
        if batch.settings.baseline is not None:
            facts["baseline"] = {"": batch.settings.baseline}
    return facts


def _find_duplicates(status: Status) -> set[int]:
    """Return the done runs that have the same parameters and seed as a later run. They are not extra seeds."""
    samples = identify_samples([item for item in status.runs if item.state == "done"], status.versions.defaults)
    latest = {sample: number for number, sample in samples.items()}
    if duplicates := samples.keys() - latest.values():
        example = f"{plural(len(duplicates), 'run')} of {status.sweep}, such as run {min(duplicates)}"
        reason = "Another run has the same seed and the same parameters; to compare the two, make them two sweeps"
        log.warning(f"left out as duplicates: {example}. {reason}")
    return duplicates
