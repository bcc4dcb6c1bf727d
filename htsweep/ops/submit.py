"""Showing, exporting and submitting a sweep."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from htsweep import backends
from htsweep.config import document
from htsweep.config.project import Project
from htsweep.config.settings import Settings, read_settings
from htsweep.errors import HtsweepError, NoAnswer
from htsweep.ops import plan, preflight, stages
from htsweep.ops.dispatch import Order, Sent, area_for, choose_backend, dispatch
from htsweep.ops.lookup import find_store
from htsweep.ops.status import Status, load_sweep
from htsweep.ops.tracker import RunStatus, Survey, Tracker
from htsweep.progress import log
from htsweep.staging import payload, snapshot
from htsweep.staging.area import Area
from htsweep.store import harvest
from htsweep.store.batch import Payload
from htsweep.store.folder import Store
from htsweep.sweeps import catalog, command_file, layout, seeds
from htsweep.sweeps.sweep import Sweep
from htsweep.values import LIVE, Command, Run


def _load(project: Project, name: str, count: int | None, overrides: Mapping[str, object] | None) -> Sweep:
    if count is not None and count < 1:
        raise HtsweepError(f"the number of seeds must be at least 1, got {count}")
    if name == "LATEST" or not catalog.locate(
        project, name
    ):  # a sweep whose file lies elsewhere, or is named otherwise
        store = find_store(project, name) if name == "LATEST" else Store.of(project, name)
        name = next((batch.request["file"] for batch in reversed(store.batches()) if batch.request), store.name)
    return load_sweep(project, name, {key: str(value) for key, value in (overrides or {}).items()})


def show(
    sweep: str,
    seeds: int | None = None,
    *,
    overrides: Mapping[str, object] | None = None,
    project: Project | str | Path | None = None,
) -> Status:
    """The runs that a sweep describes, with the numbers that they have or would get. Changes nothing."""
    project = Project.find(project)
    described = _load(project, sweep, seeds, overrides)
    survey = Tracker([Store.of(project, described.name)], write=False).survey(ask=False)
    return _listing(described, survey, plan.wanted(described, survey, seeds))


def _listing(sweep: Sweep, survey: Survey, wanted: list[plan.Wanted]) -> Status:
    runs = [
        known._replace(run=run) if (known := survey.runs.get(run.key)) else RunStatus(run)
        for run in plan.number(wanted, survey)
    ]
    return Status(survey.store, runs, [], sweep.settings)


def _selection(listing: Status, survey: Survey, numbers: Iterable[int] | None, where: list[str]) -> list[Run]:
    numbers = None if numbers is None else set(numbers)
    earlier = {item.run.number for item in survey.runs.values()} - {item.run.number for item in listing.runs}
    if numbers and (former := numbers & earlier):
        problem = f"run {min(former)} is not among those that {listing.sweep} describes now"
        raise HtsweepError(problem, "give the seed count and the options that it was submitted with")
    return [item.run for item in listing.select(numbers, where)]


def export(
    sweep: str, overrides: Mapping[str, object] | None = None, project: Project | str | Path | None = None
) -> str:
    """A sweep as the text of a command file. Seeds that the sweep names are spelled out on their lines."""
    project = Project.find(project)
    described = _load(project, sweep, None, overrides)
    settings, commands = described.settings, list(described.commands)
    if described.sources or settings.sides or settings.services or settings.nodes > 1:
        raise HtsweepError(f"a command file cannot hold the sources, sides, services or nodes of {described.name}")
    hydra = described.style == "hydra" and settings.typed.get("seed_args") == seeds.HYDRA
    held = [*command_file.COLUMNS, "seed_args"] if hydra else command_file.COLUMNS
    own = [
        name for name, value in settings.typed.items() if value != project.settings.typed.get(name) and name not in held
    ]
    if own:
        log.warning(f"a command file does not hold {', '.join(own)}; set that in htsweep.yaml")
    if described.seeds:
        spelled = (
            (one, seeds.with_seed(one.argv, seed, settings.seed_args)) for one in commands for seed in described.seeds
        )
        commands = [replace(one, argv=tuple(argv)) for one, argv in spelled]
    return command_file.format_commands(commands, hydra)


def submit(
    sweep: str | Sweep,
    seeds: int | None = None,
    *,
    backend: str | None = None,
    dry_run: bool = False,
    limit: int | None = None,
    runs: Iterable[int] | None = None,
    where: Iterable[str] = (),
    rerun: bool = False,
    overrides: Mapping[str, object] | None = None,
    project: Project | str | Path | None = None,
) -> Sent:
    """Queue every run that is neither done nor live, with today's code.

    `runs` and `where` select among the runs that `show` lists. An empty `runs`, or a `limit` of 0, selects nothing.
    """
    if limit is not None and limit < 0:
        raise HtsweepError(f"the limit must be 0 or more, got {limit}")
    project = Project.find(project)
    described = _load(project, sweep, seeds, overrides) if isinstance(sweep, str) else sweep
    preflight.enforce(preflight.writable(project.results / described.name), described.settings)
    tracker = Tracker([Store.of(project, described.name)], write=not dry_run)
    survey = tracker.survey()
    if survey.unconfirmed:
        raise NoAnswer(f"whether the last batch arrived is unknown: {survey.notes[0]}", "try again in a few minutes")
    layout.usable(described.settings.merge_as, described.commands)
    asked, chosen = plan.wanted(described, survey, seeds), []
    if (where := list(where)) or runs is not None:
        chosen = _selection(_listing(described, survey, asked), survey, runs, where)
        asked = [(run.command, run.seed) for run in chosen]
    numbers: dict[object, int] = {run.key: run.number for run in chosen}
    due = plan.due(asked, survey, rerun=rerun)
    revisions = {i.batch.settings.commit for i in survey.runs.values() if i.batch and not i.run.command.side} - {""}
    if not rerun and not described.settings.sides and (others := revisions - {described.settings.commit}):
        log.warning(f"runs that were sent with --commit {min(others)} are not sent again; --rerun would do that")
    if limit is not None:
        asked = due = plan.trial(due, limit)
    request = {
        "file": catalog.reference(project, described),
        "seeds": plan.seed_count(described, survey, seeds),
        "overrides": dict(described.overrides),
        "tags": list(described.tags),
    }
    orders = []
    with tempfile.TemporaryDirectory() as scratch:
        name = choose_backend(backend, described.settings) if due else ""
        for side, settings, mine in _sides(described, due):  # every side is staged and checked before any is sent
            area = area_for(project, settings, name, Path(scratch) if dry_run else None)
            load = _prepare(area, replace(described, settings=settings), mine, name)
            if not tracker.backend(name).foreground:
                preflight.enforce(preflight.packing(_times(survey, mine), len(mine), settings, area.site), settings)
            if not rerun:
                _same_side(survey, side, settings, load)
            orders.append(Order(mine, load, settings, name, request, numbers=numbers))
    sent = dispatch(tracker, survey, stages.when_ready(project, tracker, orders, dry_run), dry_run=dry_run)
    live = {key for key, item in survey.runs.items() if item.state in LIVE}  # just sent, by this command or another
    sent.asked, sent.refused = asked, sum((command.key, seed) not in live for command, seed in due)
    return sent


def _times(survey: Survey, runs: list[plan.Wanted]) -> list[float]:
    """How long this sweep's done runs took; failing that, what `harvest` knows of these commands."""
    if times := [item.outcome["seconds"] for item in survey.runs.values() if item.outcome and item.state == "done"]:
        return times
    known = harvest.read(survey.store.project)
    return [entry["seconds"] for command, _ in (runs if known else ()) if (entry := known.get(harvest.key(command)))]


def _sides(sweep: Sweep, runs: list[plan.Wanted]) -> Iterator[tuple[str, Settings, list[plan.Wanted]]]:
    for name in dict.fromkeys(command.side for command, _ in runs):
        settings = sweep.settings
        if side := settings.sides.get(name):
            changes = {"commit": side.commit} | ({"environment": {"container": side.image}} if side.image else {})
            settings = read_settings(document.merge(settings.typed, changes))
        yield name, settings, [run for run in runs if run[0].side == name]


def _same_side(survey: Survey, side: str, settings: Settings, load: Payload) -> None:
    """A branch moves, but a side that is named after it must not."""
    if side in settings.sides and settings.commit:
        for item in survey.runs.values():
            if (
                item.state == "done"
                and item.run.command.side == side
                and item.batch
                and item.batch.payload.commit != load.commit
            ):
                earlier = str(item.batch.payload.commit)[:10]
                problem = (
                    f"the side {side} ran with commit {earlier}, but {settings.commit} is now {str(load.commit)[:10]}"
                )
                raise HtsweepError(problem, "give the side another name or that commit, or use --rerun")


def _prepare(area: Area, sweep: Sweep, runs: list[plan.Wanted], backend: str) -> Payload:
    """Stage the payload, with the cheap checks before the packing and those that need its size after."""
    root, settings = area.project.root, sweep.settings
    commands = list({id(command): command for command, _ in runs}.values())
    companions = [
        Command(argv) for argv in (*settings.then.values(), *(one.command for one in settings.services.values()))
    ]
    with snapshot.revision(root, settings.commit) as (folder, commit, dirty):
        entries = payload.code(area.project, settings, folder, sweep.path)
        names = {name for _, name in (*entries, *payload.inputs(root, settings), *sweep.files)}
        preflight.enforce(preflight.scripts(root, [*commands, *companions], names, settings), settings)
        preflight.enforce(preflight.placeholders([*commands, *companions], settings), settings)
        load = replace(payload.prepare(area, settings, entries, more=sweep.files), commit=commit, dirty=dirty)
    if not backends.create(backend).foreground:
        preflight.enforce(preflight.capacity(commands, len(runs), load, settings, area.site), settings)
    return load
