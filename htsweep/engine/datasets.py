"""From a sweep to the runs that analysis works on."""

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

PLAIN_CACHE = ".htsweep-cache"  # in a folder that has no records


def finished(store: Store) -> Status:
    """What the records say. Analysis starts nothing, and spares the scheduler."""
    return describe.mark_stale(submitted(catch_up(Tracker([store]), ask=False)[0]))


def status_of(sweep: str, query: Query) -> Status:
    """Of a sweep, here or on its host, or of a bundle. Only for running runs' curves may jobs have to be asked."""
    if bundles.is_one(sweep):
        return bundles.opened(sweep)
    project = Project.find(query.project)
    if named := host.of(project):
        from htsweep.engine import mirror

        return mirror.current(project, named, sweep, running="running" in query.include)
    store = resolve(project, sweep).store
    if "running" not in query.include:
        return finished(store)
    tracker = Tracker([store])
    survey = peeking.looked_into(tracker, catch_up(tracker, ask=False)[0])
    for note in survey.notes:
        log.warning(note)
    return describe.mark_stale(submitted(survey))


def is_plain(sweep: str) -> bool:
    """Whether it is a folder of tarballs from before htsweep."""
    folder = Path(sweep)
    return not (folder / "records").is_dir() and any(folder.glob("results_*.tar.gz"))


class Loaded(NamedTuple):
    """A sweep's runs. A folder from before htsweep has no status."""

    records: list[Record]
    status: Status | None = None
    hidden: str = ""  # a remark on the configurations that are left out


def runs_of(sweep: str, query: Query) -> Loaded:
    """All of a sweep's runs, to be read as the query says."""
    if query.commands and query.seeds:
        settings = analysis_settings.of(Project.find(query.project))
        records = _plain_folder(Path(sweep), Path(query.commands[-1]), query.seeds[-1], settings)
        return Loaded(as_queried(sweep, records, query))
    if query.commands or query.seeds or is_plain(sweep):
        hint = "give both its command file and its seed count: --commands FILE --seeds N"
        raise HtsweepError(f"{sweep} has no records of htsweep's to say which tarball is which", hint)
    return loaded(sweep, status_of(sweep, query), query)


def loaded(sweep: str, status: Status, query: Query) -> Loaded:
    """Leave out the configurations that have left the sweep's file and are stale, unless the query wants all."""
    old, hidden = [] if query.all else [item for item in status.runs if item.superseded], ""
    if old:
        count = plural(len({status.versions.configuration(item.run.command) for item in old}), "stale configuration")
        hidden = f"left out: {count} ({plural(len(old), 'run')}) that {status.request.file} no longer has"
        status = status.without(old)
        if not any(item.state in ("done", *query.include) for item in status.runs):
            raise HtsweepError(f"no current run of {sweep} is done; {hidden}", "submit it, or add --all")
        hidden += "; --all includes them"
    return Loaded(as_queried(sweep, with_failed_training(status, query.include), query), status, hidden)


def as_queried(sweep: str, records: list[Record], query: Query) -> list[Record]:
    """With the query's metrics and step, in place of the settings'."""
    if not (records and (query.metric or query.step or query.select_by or query.score)):
        return records
    first = records[0]
    wanted, select_by, tuned_by = first.wanted, first.select_by, first.tuned_by
    if query.metric and not _is_the_settings(query.metric, wanted, Dataset(sweep, records)):
        wanted = _named(query.metric, select_by, tuned_by)
    if query.metric and (query.score or first.score.lower() != "best"):  # then the user's own metric chooses
        tuned_by = Metric()
    if query.select_by:
        select_by = _named(query.select_by, select_by, first.tuned_by, first.wanted)
    if query.step:
        wanted, select_by, tuned_by = (replace(one, step=query.step, place="") for one in (wanted, select_by, tuned_by))
    return [replace(record, wanted=wanted, select_by=select_by, tuned_by=tuned_by) for record in records]


def _named(typed: str, *stated: Metric) -> Metric:
    """Return the metric of that name, with what a setting says of it."""
    folder_name, name = paths.of_a_stretch(typed)
    return next((one for one in stated if one.name == typed), Metric(name, file=folder_name))


def _is_the_settings(name: str, setting: Metric, data: Dataset) -> bool:
    """Whether a name means the metric that the setting chooses. Of any other, the setting says nothing."""
    if name == setting.name:
        return True
    if setting == Metric() or not data.is_scored:
        return False
    (catalogue,) = data.catalogues
    return catalogue.called(name, catalogue.metrics) == [catalogue.chosen]


def of_status(status: Status) -> Dataset:
    """For a command that has other work too: a metric that this sweep lacks is a warning, and leaves it unscored."""
    data = Dataset(status.sweep, records_of(status))
    version_column.add([(record, status) for record in data.records])
    if data.has_metrics and data.fault:
        log.warning(f"{status.sweep} has no scores: {data.fault}")
    return data


def metric_of(store: Store) -> Metric:
    return settings_of(store).metric


def settings_of(store: Store) -> Settings:
    """Return a sweep's settings for analysis. If `metric` names none, it is what the sweep's search went by."""
    settings, search = (
        analysis_settings.of(store.project, () if bundles.holds(store) else store.batches()),
        books.last(store),
    )
    searched = search.rules.judged_by(settings.metric) if search else settings.metric
    return replace(settings, metric=searched) if settings.metric.name in ("", searched.name) else settings


def with_failed_training(status: Status, include: Container[str] = ()) -> list[Record]:
    """Return the records of a sweep. An evaluation has failed if its training has, even if it was never submitted.

    The seeds that a configuration should have are those that any other has.
    """
    records = records_of(status, include)
    failed: dict[Key, list[Input]] = defaultdict(list)
    for source in status.failed_sources:
        failed[source.sweep, source.argv].append(source)
    inputs = {one: one.command.inputs[0] for one in records if failed and one.command and one.command.inputs}
    seeds = {(record.seed, record.role) for record in inputs}
    for runs in group(inputs, list({name for record in inputs for name in record.params})).values():
        first, own = runs[0], {record.seed: record for record in runs}
        for source in failed[inputs[first].sweep, inputs[first].argv]:
            if any(
                first.params.get(f"train.{one.name}", first.params.get(one.name)) != one.value
                for one in source.shadowed
            ):
                continue
            if source.seed in own and not own[source.seed].done:
                own[source.seed].facts["failure"] = "crash"
            elif source.seed not in own and (source.seed, first.role) in seeds:
                absent = replace(first, seed=source.seed, state="failed", tarball=None, files=None, included=False)
                absent.facts, absent.labels = {"failure": "crash"}, {"training_run": source.name}
                records.append(replace(absent, is_placeholder=True))
    return records


def records_of(status: Status, include: Container[str] = ()) -> list[Record]:
    store, repeats = status.store, _repeats(status)
    search, settings = books.last(store), settings_of(store)
    measured, ledger, records = harvest.read(store.project), Ledger(store), []
    for item in status.runs:
        number, command, seed = item.run
        state: str = item.state
        if item.outdated:
            state = "outdated"
        elif number in repeats:
            state = "duplicate"
        record = Record(store.name, number, seed, state, status.params[command], facts=_facts(item, measured))
        record.labels, record.apart = command.remarks, tuple(params.apart(command))
        _apply(settings, record)
        record.command, record.batch, record.stale = command, item.batch, item.stale
        record.outside_results = item.outcome.get("outside_results", ()) if item.outcome else ()
        if state in include:
            record.reported = _reported(item)
            record.killed = not item.outcome or item.exit_code is None or bool(item.outcome.get("signal"))
            record.included = record.reported is not None or (
                state != "running" and os.path.exists(store.tarball(number))
            )
        if record.done or (record.included and record.reported is None):
            record.find_files(ledger, item.only_merged)
        records.append(record)
    store.require_present()
    if search:
        for record in records:
            record.sequential, record.score = bool(search.until_decided), search.rules.stated_score
            record.tuned_by = search.metric if search.tune and search.metric.name != settings.metric.name else Metric()
    seed_roles.assign(records, _raced(status, records, settings))
    return records


def _apply(settings: Settings, record: Record) -> None:
    record.wanted, record.select_by = settings.metric, settings.select_by
    record.repeats, record.off_by_default = settings.repeats, settings.off_by_default


def _raced(status: Status, records: list[Record], settings: Settings) -> Raced:
    """Mark the runs of each race's winner, and return the runs' roles.

    A race in which the folds competed, as they did in earlier releases, has no winner and confirms nothing.
    """
    raced, race = status.raced, standing.of(status.store, status.runs, status.searching)
    if not (race and race.search.tune):
        return raced
    search = race.search
    if not search.repeats and grouping.repeats(list(status.params), settings.repeats, shared_names(search.groups)):
        return Raced({run: OTHER if role == CONFIRMING else role for run, role in raced.roles.items()}, [])
    last = {search.configuration(course.winner): course.decisions[-1] for course in race.courses if course.winner}
    won = {command: last.get(search.configuration(command)) for command in status.params}
    for record in records:
        if decision := record.command and won[record.command]:
            record.won = decision.score, decision.lower
    return raced


def _reported(item: RunStatus) -> list[LiveCurve] | None:
    """An unfinished run's curves as its last digest has them, unless its files came home since."""
    assert item.batch
    if item.state == "running":
        digest = digests.current(item.batch, item.job, item.seen.since)
    else:
        digest = digests.last(item.batch, item.job, item.run.number, item.outcome)
    return digest.details()["curves"] if digest and digest.summary["run"] == item.run.number else None


def _facts(item: RunStatus, measured: harvest.Harvest) -> dict[str, Any]:
    outcome, batch = item.outcome, item.batch
    facts: dict[str, Any] = {"failure": item.failure, "attempts": item.attempts, "machine": item.machine or None}
    columns = {"seconds": "seconds", "ended": "ended", "used_memory_gb": "memory_gb", "used_disk_gb": "disk_gb"}
    facts |= {column: outcome.get(name) if outcome else None for column, name in columns.items()}
    facts["baseline"] = measured.of(item.run.command).get("baseline", {})
    if batch:
        commit = f"{batch.payload.commit}-edited" if batch.payload.dirty else batch.payload.commit
        facts |= {"code": batch.code, "commit": commit, "edited": batch.payload.dirty, "batch": batch.number}
        facts["stale"] = bool(item.stale)
        if batch.settings.baseline is not None:
            facts["baseline"] = {"": batch.settings.baseline}
    return facts


def _repeats(status: Status) -> set[int]:
    """Done runs with the parameters and the seed of a later one. Pooled, they would pass for more seeds."""
    defaults = status.versions.defaults
    spelled = {command: _configuration(command, defaults) for command in status.params}
    if len(set(spelled.values())) == len(spelled):
        return set()
    done = [item.run for item in status.runs if item.state == "done"]
    latest = {(spelled[run.command], run.seed): run.number for run in done}
    repeats = {run.number for run in done} - set(latest.values())
    if repeats:
        which = f"{plural(len(repeats), 'run')} of {status.sweep}, such as run {min(repeats)}"
        why = "Another run has the same seed and the same parameters; to compare the two, make them two sweeps"
        log.warning(f"left out as duplicates: {which}. {why}")
    return repeats


def _configuration(command: Command, defaults: Mapping[str, str]) -> Key:
    own = params.of_command(command)
    return *params.configuration(command, defaults, ()), *map(own.get, sorted(params.PER_RUN))


def _plain_folder(folder: Path, commands: Path, seeds: int, settings: Settings) -> list[Record]:
    """Tarballs of a hand-written `queue N ... from FILE`, whose $(Process) is line * seeds + seed."""
    lines = [command for _, command in numbered_commands(commands)]  # a repeated line took its numbers too
    check_size(len(lines) * seeds, f"{commands} with {seeds:,} seeds")
    found: dict[int, str] = {}
    for name in sorted(os.listdir(folder)):
        if match := re.fullmatch(r"results_(?:.*\D)?(\d+)\.(?:tar\.gz|tgz)", name):
            if int(match[1]) in found or int(match[1]) >= len(lines) * seeds:
                problem = f"{folder / name} does not fit one submission of {len(lines)} lines, times {seeds}"
                raise HtsweepError(problem, "give the command file and the seed count that it was submitted with")
            found[int(match[1])] = str(folder / name)
    if found and max(found) < (len(lines) - 1) * seeds:
        log.warning(f"the last line of {commands} has no tarball at all; is {seeds} the right seed count?")
    known, title, records = params.configurations(lines, settings.defaults), folder.resolve().name, []
    for run in range(len(lines) * seeds):
        line, seed = divmod(run, seeds)
        state = "done" if run in found else "missing"
        cache = folder / PLAIN_CACHE / f"{run}.json"
        record = Record(title, run, seed, state, known[lines[line]], found.get(run), cache, command=lines[line])
        _apply(settings, record)
        records.append(record)
    return records
