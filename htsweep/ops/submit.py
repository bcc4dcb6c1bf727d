"""Submitting a sweep."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace

from htsweep.config.project import Project
from htsweep.config.scopes import refuse_beyond
from htsweep.config.settings import Settings
from htsweep.engine import (
    describe,
    large_outputs,
    orders,
    plan,
    preflight,
    prepare,
    renaming,
    room,
    stopping,
    version_guard,
)
from htsweep.engine import like as earlier_version
from htsweep.engine.advance import advance, send
from htsweep.engine.dispatch import Order, Sent
from htsweep.engine.hosting import on_the_host
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.tracker import Survey, Tracker
from htsweep.engine.versions.runs import Versions
from htsweep.errors import HtsweepError, NoAnswer
from htsweep.planners.base import Plan
from htsweep.progress import log
from htsweep.staging import git
from htsweep.store.batch import Batch, Request, last_request
from htsweep.store.folder import Store
from htsweep.sweeps import catalog, layout
from htsweep.sweeps.seeds import Seeds, as_given
from htsweep.sweeps.sweep import Sweep
from htsweep.values import LIVE, Run, Wanted, distinct, texts


@on_the_host
def submit(
    sweep: str | Sweep,
    seeds: int | str | Iterable[int] | None = None,
    *,
    backend: str | None = None,
    dry_run: bool = False,
    limit: int | None = None,
    runs: Iterable[int] | None = None,
    where: Iterable[str] = (),
    rerun: bool = False,
    rerun_stale: bool = False,
    accept_changes: bool = False,
    like: str | None = None,
    overrides: Mapping[str, object] | None = None,
    project: Where = None,
) -> Sent:
    """Queue every run that is neither done nor live, with today's code.

    `seeds` is a count, or the seeds themselves.
    `runs` and `where` select among the runs that `show` lists. An empty `runs`, or a `limit` of 0, selects nothing.

    It raises, and queues nothing, if new runs would be averaged with runs of another version. Then say `rerun_stale`
    to run those again, `accept_changes` if the results are not affected, or name a version or SWEEP/N as `like`.
    """
    given = as_given(seeds)
    where = texts(where)
    options = version_guard.Options(
        rerun, rerun_stale, accept_changes, limit, is_selection=runs is not None or bool(where)
    )
    store, described, earlier = _like(Project.find(project), sweep, given, overrides or {}, like)
    tracker = Tracker([store], write=not dry_run)
    survey = _survey(tracker)
    versions = Versions(store, tracker.write, described.settings)
    made = _planned(described, survey, given, versions, options)
    if earlier:
        made = earlier_version.with_its_arguments(made, earlier, survey.batches)
    _warn(made, survey, options.repeats or bool(like))
    chosen = _selection(made, survey, runs, where)
    asked = list(made.runs) if chosen is None else [(run.command, run.seed) for run in chosen]
    searches = _starts_a_search(made, is_whole=options.is_whole)
    runner = prepare.backend_name(backend, described.settings)
    reused = earlier_version.version(earlier, made.sweep.settings, tracker.write) if earlier else None
    asked, due = version_guard.check(survey, versions, made, asked, options, reused, runner)
    if not (due or searches):
        return _nothing(tracker, survey, made, asked)
    request = _request(made, store.project)
    _check(survey, made, request, asked, due, rerun)
    prepare.announce_default_backend(backend, described.settings)

    def stage(wanted: list[Wanted]) -> list[Order]:
        if reused:
            payload = earlier_version.staged(reused, made.sweep, wanted, runner, versions.comparer)
            return [Order(wanted, payload, made.sweep.settings, runner)]
        return orders.staged(tracker, survey, made, wanted, runner)

    if searches:
        from htsweep.engine import search_start

        repeats = rerun or len(plan.due(due, survey)) < len(due)
        sent = search_start.start(tracker, survey, made, due, stage, request, repeats)
        return replace(sent, asked=asked, searches=True)
    numbers = {run.key: run.number for run in chosen or ()}
    staged = [replace(order, request=request, numbers=numbers) for order in stage(due)]
    survey = stopping.cancel_active(tracker, survey, due)
    return replace(send(tracker, survey, staged), asked=asked, refused=_count_unsent(due, survey))


def _nothing(tracker: Tracker, survey: Survey, made: Plan, asked: list[Wanted]) -> Sent:
    if commit := made.sweep.settings.commit:  # staging, which would refuse an unknown one, is not reached
        git.commit_of(survey.store.project.root, commit)
    return Sent(tracker, survey, asked=asked)


def _check(survey: Survey, made: Plan, request: Request, asked: list[Wanted], due: list[Wanted], rerun: bool) -> None:
    _warn_of_another_request(request, made, survey)
    if not (survey.batches or rerun):
        renaming.refuse_former_name(survey.store, asked)
    _check_room(survey, due, made.sweep.settings, request.file)


def _planned(
    sweep: Sweep, survey: Survey, seeds: Seeds | None, versions: Versions, options: version_guard.Options
) -> Plan:
    """A number that is written another way makes new runs only if the user asks for them.

    The plan's `respellings` are those that are still to be asked about.
    """
    made, accepted = describe.planned(sweep, survey, seeds), versions.comparer.accepted
    if not made.respellings or (options.repeats and not options.accept_changes):
        return replace(made, respellings=())
    same = ((name, [old], [new]) for name, old, new in made.respellings)
    accepted.add(same, None, may_write=survey.may_write and options.accept_changes)
    asks = () if options.accept_changes else made.respellings
    return replace(describe.planned(sweep, survey, seeds, accepted), respellings=asks)


def _like(
    project: Project, sweep: str | Sweep, seeds: Seeds | None, overrides: Mapping[str, object], like: str | None
) -> tuple[Store, Sweep, Batch | None]:
    """Return the sweep as it is described; with `like`, as that submission had it, and the submission."""
    gone = earlier_version.without_a_file(project, sweep, overrides) if like and isinstance(sweep, str) else None
    store, described = gone or _described(project, sweep, seeds, overrides)
    if not like:
        return store, described, None
    earlier = earlier_version.find(store, like)
    described = earlier_version.with_its_settings(described, earlier, described.overrides)
    return store, earlier_version.with_its_commands(described, earlier, store.batches()), earlier


def _described(
    project: Project, sweep: str | Sweep, seeds: Seeds | None, overrides: Mapping[str, object]
) -> tuple[Store, Sweep]:
    if isinstance(sweep, Sweep):
        store = Store.of(project, sweep.name)
    else:
        target = resolve(project, sweep, overrides)
        store, sweep = target.store, describe.asked_for(target, seeds)
        refuse_beyond(("project", "batch", "run", "analysis"), catalog.as_document(target.overrides), "submit")
    preflight.enforce(preflight.writable(store.folder), sweep.settings)
    return store, sweep


def _check_room(survey: Survey, due: list[Wanted], settings: Settings, file: str) -> None:
    for note in large_outputs.notes(list(survey.runs.values()), settings, describe.settings_file(file)):
        for line in f"note: {note}".split("\n"):
            log.info(line)
    preflight.enforce(room.check(survey, due, settings), settings)


def _starts_a_search(made: Plan, is_whole: bool) -> bool:
    if made.search and not is_whole:
        log.info("--limit, --run and -w send only those runs, and start no search; `submit` without them does")
    return bool(made.search and is_whole)


def _request(made: Plan, project: Project) -> Request:
    sweep = made.sweep
    named = tuple(sweep.seeds) if made.named else ()
    file = catalog.reference(project, sweep)
    return Request(file, made.seed_count, dict(sweep.overrides), tuple(sweep.tags), named, bool(made.search))


def _survey(tracker: Tracker) -> Survey:
    (survey,) = advance(tracker)
    if survey.unconfirmed:
        raise NoAnswer(f"whether the last batch arrived is unknown: {survey.notes[0]}", "try again in a few minutes")
    return survey


def _warn(made: Plan, survey: Survey, rerun: bool) -> None:
    for warning in made.warnings:
        log.warning(warning)
    layout.usable(made.sweep.settings.merge_as, distinct(command for command, _ in made.runs))
    if not rerun:
        orders.warn_of_other_revisions(survey, made)


def _warn_of_another_request(request: Request, made: Plan, survey: Survey) -> None:
    """Options are not kept from one submission to the next, so more seeds may turn out to be another experiment."""
    last = last_request(survey.batches)
    if not last:
        return
    forgotten = [f"{name}={value}" for name, value in last.overrides.items() if name not in request.overrides]
    if last.file == request.file and not forgotten:
        return
    sent = {command.key for command in distinct(item.run.command for item in survey.runs.values())}
    if sent.isdisjoint(command.key for command in distinct(command for command, _ in made.runs)):
        how = " -s ".join(map(shlex.quote, [last.file, *forgotten]))
        log.warning(f"{survey.store.name} was last sent as `{how}`; these runs are other configurations, beside those")


def _selection(made: Plan, survey: Survey, numbers: Iterable[int] | None, where: list[str]) -> list[Run] | None:
    if numbers is None and not where:
        return None
    listing = describe.listing(made, survey)
    numbers = None if numbers is None else set(numbers)
    earlier = {item.run.number for item in survey.runs.values()} - {item.run.number for item in listing.runs}
    if numbers and (former := numbers & earlier):
        problem = f"run {min(former)} is not among those that {listing.sweep} describes now"
        raise HtsweepError(problem, "give the seed count and the options that it was submitted with")
    return [item.run for item in listing.select(numbers, where)]


def _count_unsent(due: list[Wanted], survey: Survey) -> int:
    live = {key for key, item in survey.runs.items() if item.state in LIVE}  # just sent, by this command or another
    return sum((command.key, seed) not in live for command, seed in due)
