"""Load the runs of a sweep, a bundle or a plain folder of tarballs for analysis."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from htsweep import params
from htsweep.config import host
from htsweep.config.metric import Metric
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.engine import bundles, describe, peeking, version_column
from htsweep.engine.advance import catch_up
from htsweep.engine.query import Query
from htsweep.engine.resolve import resolve
from htsweep.engine.searches import books, standing
from htsweep.engine.status import Status, submitted
from htsweep.engine.tracker import Tracker
from htsweep.errors import HtsweepError
from htsweep.names import CONFIRMING, OTHER
from htsweep.planners.search_values import shared_names
from htsweep.planners.searches import grouping
from htsweep.progress import log
from htsweep.results import paths, seed_roles
from htsweep.results.dataset import Dataset
from htsweep.results.runs import Record, group
from htsweep.states import RunStatus
from htsweep.store import digests, harvest
from htsweep.store.folder import Store
from htsweep.store.merged import Ledger
from htsweep.sweeps import analysis_settings
from htsweep.sweeps.command_file import numbered_commands
from htsweep.units import plural
from htsweep.values import Command, Input, Key, Raced, check_size
from htsweep.worker.spec import LiveCurve

PLAIN_CACHE = ".htsweep-cache"  # the metric cache of a folder that has no records


def finished(store: Store) -> Status:
    """Return a sweep's status from its records, without querying the scheduler or submitting anything."""
    return describe.mark_stale(submitted(catch_up(Tracker([store]), ask=False)[0]))


def status_of(sweep: str, query: Query) -> Status:
    """Return the status of a local sweep, a sweep on the host, or a bundle.

    Jobs are polled only if the query includes running runs.
    """
    if bundles.is_one(sweep):
        return bundles.opened(sweep)
    project = Project.find(query.project)
    if remote_host := host.of(project):
        from htsweep.engine import mirror

        return mirror.current(project, remote_host, sweep, running="running" in query.include)
    store = resolve(project, sweep).store
    if "running" not in query.include:
        return finished(store)
    tracker = Tracker([store])
    survey = peeking.looked_into(tracker, catch_up(tracker, ask=False)[0])
    for note in survey.notes:
        log.warning(note)
    return describe.mark_stale(submitted(survey))


def is_plain(sweep: str) -> bool:
    """Return whether this is a folder of result tarballs that htsweep did not submit."""
    folder = Path(sweep)
    return not (folder / "records").is_dir() and any(folder.glob("results_*.tar.gz"))


class Loaded(NamedTuple):
    """The runs of one sweep. A plain folder of tarballs has no status."""

    records: list[Record]
    status: Status | None = None
    hidden: str = ""  # a note on the stale configurations that are left out


def runs_of(sweep: str, query: Query) -> Loaded:
    """Load all runs of a sweep, with the metric options of the query."""
    if query.commands and query.seeds:
        settings = analysis_settings.of(Project.find(query.project))
        runs = _plain_folder(Path(sweep), Path(query.commands[-1]), query.seeds[-1], settings)
        return Loaded(as_queried(sweep, runs, query))
    if query.commands or query.seeds or is_plain(sweep):
        hint = "give both its command file and its seed count: --commands FILE --seeds N"
        raise HtsweepError(f"{sweep} has no htsweep records, so the run of each tarball is unknown", hint)
    return loaded(sweep, status_of(sweep, query), query)


def loaded(sweep: str, status: Status, query: Query) -> Loaded:
    """Load the runs of a status. Without --all, omit stale configurations that the sweep's file no longer has."""
    superseded, hidden = [] if query.all else [run_status for run_status in status.runs if run_status.superseded], ""
    if superseded:
        count = plural(
            len({status.versions.configuration(run_status.run.command) for run_status in superseded}),
            "stale configuration",
        )
        hidden = f"left out: {count} ({plural(len(superseded), 'run')}) that {status.request.file} no longer has"
        status = status.without(superseded)
        if not any(run_status.state in ("done", *query.include) for run_status in status.runs):
            raise HtsweepError(f"no current run of {sweep} is done; {hidden}", "submit it, or add --all")
        hidden += "; --all includes them"
    return Loaded(as_queried(sweep, with_failed_training(status, query.include), query), status, hidden)


def as_queried(sweep: str, runs: list[Record], query: Query) -> list[Record]:
    """Return the runs with the query's metrics and step in place of those in the settings."""
    if not (runs and (query.metric or query.step or query.select_by or query.score)):
        return runs
    first = runs[0]
    wanted, select_by, tuned_by = first.wanted, first.select_by, first.tuned_by
    if query.metric and not _is_the_settings(query.metric, wanted, Dataset(sweep, runs)):
        wanted = _named(query.metric, select_by, tuned_by)
    if query.metric and (query.score or first.score.lower() != "best"):  # then the metric of -m selects
        tuned_by = Metric()
    if query.select_by:
        select_by = _named(query.select_by, select_by, first.tuned_by, first.wanted)
    if query.step:
        wanted, select_by, tuned_by = (
            replace(metric, step=query.step, place="") for metric in (wanted, select_by, tuned_by)
        )
    return [replace(run, wanted=wanted, select_by=select_by, tuned_by=tuned_by) for run in runs]


def _named(typed: str, *settings: Metric) -> Metric:
    """Return the setting that names this metric, or else a new one with only the name."""
    folder_name, name = paths.of_a_stretch(typed)
    return next((setting for setting in settings if setting.name == typed), Metric(name, file=folder_name))


def _is_the_settings(name: str, setting: Metric, data: Dataset) -> bool:
    """Return whether the name refers to the metric that the setting chooses, so that the setting applies."""
    if name == setting.name:
        return True
    if setting == Metric() or not data.is_scored:
        return False
    (catalogue,) = data.catalogues
    return catalogue.called(name, catalogue.metrics) == [catalogue.chosen]


def of_status(status: Status) -> Dataset:
    """Return the dataset of a status. A missing metric is only a warning, for commands that can do without scores."""
    data = Dataset(status.sweep, records_of(status))
    version_column.add([(run, status) for run in data.records])
    if data.has_metrics and data.fault:
        log.warning(f"{status.sweep} has no scores: {data.fault}")
    return data


def metric_of(store: Store) -> Metric:
    return settings_of(store).metric


def settings_of(store: Store) -> Settings:
    """Return a sweep's settings for analysis. If they name no metric, the metric of its search is used."""
    settings = analysis_settings.of(store.project, () if bundles.holds(store) else store.batches())
    search = books.last(store)
    searched = search.rules.judged_by(settings.metric) if search else settings.metric
    return replace(settings, metric=searched) if settings.metric.name in ("", searched.name) else settings


def with_failed_training(status: Status, include: Container[str] = ()) -> list[Record]:
    """Return a sweep's runs, with an evaluation counted as failed if its training run failed.

    An evaluation that was never submitted gets a placeholder, if another configuration was evaluated on that seed.
    """
    runs = records_of(status, include)
    failed: dict[Key, list[Input]] = defaultdict(list)
    for source in status.failed_sources:
        failed[source.sweep, source.argv].append(source)
    if not failed:
        return runs
    inputs = {run: run.command.inputs[0] for run in runs if run.command and run.command.inputs}
    seeds = {(run.seed, run.role) for run in inputs}
    for evaluations in group(inputs, list({name for run in inputs for name in run.params})).values():
        first, by_seed = evaluations[0], {run.seed: run for run in evaluations}
        for source in failed[inputs[first].sweep, inputs[first].argv]:
            if not _has_labels_of(first, source):
                continue
            if source.seed in by_seed and not by_seed[source.seed].done:
                by_seed[source.seed].facts["failure"] = "crash"
            elif source.seed not in by_seed and (source.seed, first.role) in seeds:
                absent = replace(first, seed=source.seed, state="failed", tarball=None, files=None, included=False)
                absent.facts, absent.labels = {"failure": "crash"}, {"training_run": source.name}
                runs.append(replace(absent, is_placeholder=True))
    return runs


def _has_labels_of(evaluation: Record, training: Input) -> bool:
    """Return whether an evaluation has inherited the labels of this training run."""
    values = evaluation.params
    return all(values.get(f"train.{label.name}", values.get(label.name)) == label.value for label in training.shadowed)


def records_of(status: Status, include: Container[str] = ()) -> list[Record]:
    """Return a `RunResult` for each run. `include` has the unfinished states whose curves are shown."""
    store, duplicates = status.store, _repeats(status)
    search, settings = books.last(store), settings_of(store)
    measured, ledger, runs = harvest.read(store.project), Ledger(store), []
    for run_status in status.runs:
        number, command, seed = run_status.run
        state: str = run_status.state
        if run_status.outdated:
            state = "outdated"
        elif number in duplicates:
            state = "duplicate"
        run = Record(store.name, number, seed, state, status.params[command], facts=_facts(run_status, measured))
        run.labels, run.apart = command.remarks, tuple(params.apart(command))
        _apply(settings, run)
        run.command, run.batch, run.stale = command, run_status.batch, run_status.stale
        run.outside_results = run_status.outcome.get("outside_results", ()) if run_status.outcome else ()
        if state in include:
            run.reported = _reported(run_status)
            run.killed = (
                not run_status.outcome or run_status.exit_code is None or bool(run_status.outcome.get("signal"))
            )
            run.included = run.reported is not None or (state != "running" and os.path.exists(store.tarball(number)))
        if run.done or (run.included and run.reported is None):
            run.find_files(ledger, run_status.only_merged)
        runs.append(run)
    store.require_present()
    if search:
        for run in runs:
            run.sequential, run.score = bool(search.until_decided), search.rules.stated_score
            run.tuned_by = search.metric if search.tune and search.metric.name != settings.metric.name else Metric()
    seed_roles.assign(runs, _raced(status, runs, settings))
    return runs


def _apply(settings: Settings, run: Record) -> None:
    run.wanted, run.select_by = settings.metric, settings.select_by
    run.repeats, run.off_by_default = settings.repeats, settings.off_by_default


def _raced(status: Status, runs: list[Record], settings: Settings) -> Raced:
    """Mark the runs of each winner of tuning, and return the seed roles.

    Earlier releases let folds compete in tuning. Such a search has no winner and no confirming seeds.
    """
    tuning, search_status = status.raced, standing.of(status.store, status.runs, status.searching)
    if not (search_status and search_status.search.tune):
        return tuning
    search = search_status.search
    if not search.repeats and grouping.repeats(list(status.params), settings.repeats, shared_names(search.groups)):
        return Raced({number: OTHER if role == CONFIRMING else role for number, role in tuning.roles.items()}, [])
    last = {
        search.configuration(course.winner): course.decisions[-1] for course in search_status.courses if course.winner
    }
    won = {command: last.get(search.configuration(command)) for command in status.params}
    for run in runs:
        if decision := run.command and won[run.command]:
            run.won = decision.score, decision.lower
    return tuning


def _reported(run_status: RunStatus) -> list[LiveCurve] | None:
    """Return an unfinished run's curves from its last progress report, unless its files were copied back since."""
    assert run_status.batch
    if run_status.state == "running":
        report = digests.current(run_status.batch, run_status.job, run_status.seen.since)
    else:
        report = digests.last(run_status.batch, run_status.job, run_status.run.number, run_status.outcome)
    return report.details()["curves"] if report and report.summary["run"] == run_status.run.number else None


def _facts(run_status: RunStatus, measured: harvest.Harvest) -> dict[str, Any]:
    """Return the run's failure, resource use and provenance, keyed by column name."""
    outcome, batch = run_status.outcome, run_status.batch
    facts: dict[str, Any] = {
        "failure": run_status.failure,
        "attempts": run_status.attempts,
        "machine": run_status.machine or None,
    }
    columns = {"seconds": "seconds", "ended": "ended", "used_memory_gb": "memory_gb", "used_disk_gb": "disk_gb"}
    facts |= {column: outcome.get(name) if outcome else None for column, name in columns.items()}
    facts["baseline"] = measured.of(run_status.run.command).get("baseline", {})
    if batch:
        commit = f"{batch.payload.commit}-edited" if batch.payload.dirty else batch.payload.commit
        facts |= {"code": batch.code, "commit": commit, "edited": batch.payload.dirty, "batch": batch.number}
        facts["stale"] = bool(run_status.stale)
        if batch.settings.baseline is not None:
            facts["baseline"] = {"": batch.settings.baseline}
    return facts


def _repeats(status: Status) -> set[int]:
    """Return the done runs that have the same parameters and seed as a later run. They are not extra seeds."""
    defaults = status.versions.defaults
    configurations = {command: _configuration(command, defaults) for command in status.params}
    if len(set(configurations.values())) == len(configurations):
        return set()
    done = [run_status.run for run_status in status.runs if run_status.state == "done"]
    latest = {(configurations[run.command], run.seed): run.number for run in done}
    duplicates = {run.number for run in done} - set(latest.values())
    if duplicates:
        example = f"{plural(len(duplicates), 'run')} of {status.sweep}, such as run {min(duplicates)}"
        reason = "Another run has the same seed and the same parameters; to compare the two, make them two sweeps"
        log.warning(f"left out as duplicates: {example}. {reason}")
    return duplicates


def _configuration(command: Command, defaults: Mapping[str, str]) -> Key:
    values = params.of_command(command)
    return *params.configuration(command, defaults, ()), *map(values.get, sorted(params.PER_RUN))


def _plain_folder(folder: Path, commands: Path, seeds: int, settings: Settings) -> list[Record]:
    """Return the runs of a hand-written `queue N ... from FILE`, where $(Process) is line * seeds + seed."""
    lines = [command for _, command in numbered_commands(commands)]  # a repeated line also used up run numbers
    check_size(len(lines) * seeds, f"{commands} with {seeds:,} seeds")
    tarballs: dict[int, str] = {}
    for name in sorted(os.listdir(folder)):
        if match := re.fullmatch(r"results_(?:.*\D)?(\d+)\.(?:tar\.gz|tgz)", name):
            if int(match[1]) in tarballs or int(match[1]) >= len(lines) * seeds:
                problem = f"{folder / name} does not fit one submission of {len(lines)} lines, times {seeds}"
                raise HtsweepError(problem, "give the command file and the seed count that it was submitted with")
            tarballs[int(match[1])] = str(folder / name)
    if tarballs and max(tarballs) < (len(lines) - 1) * seeds:
        log.warning(f"the last line of {commands} has no tarball at all; is {seeds} the right seed count?")
    configurations, title, runs = params.configurations(lines, settings.defaults), folder.resolve().name, []
    for number in range(len(lines) * seeds):
        line, seed = divmod(number, seeds)
        state = "done" if number in tarballs else "missing"
        cache = folder / PLAIN_CACHE / f"{number}.json"
        run = Record(
            title, number, seed, state, configurations[lines[line]], tarballs.get(number), cache, command=lines[line]
        )
        _apply(settings, run)
        runs.append(run)
    return runs
