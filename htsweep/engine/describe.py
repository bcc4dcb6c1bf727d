"""What a sweep stands for now: its file is read, and the planners are given what they need to know."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from htsweep import planners
from htsweep.config import searches
from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.config.settings import Settings
from htsweep.engine import large_outputs, leftovers, plan, resolve
from htsweep.engine.status import Status, submitted
from htsweep.engine.tracker import Survey, Tracker
from htsweep.engine.versions.accepted import Accepted
from htsweep.engine.versions.runs import Versions, stale_note
from htsweep.engine.versions.today import Today
from htsweep.errors import HtsweepError
from htsweep.planners.base import Known, Plan
from htsweep.states import RunStatus
from htsweep.store import harvest
from htsweep.store.batch import Request, last_request
from htsweep.store.migrations import OLD_SEED_ARGS
from htsweep.sweeps import catalog
from htsweep.sweeps.seeds import HYDRA, Seeds
from htsweep.sweeps.sweep import Sweep
from htsweep.units import plural
from htsweep.values import distinct


def load(target: resolve.Target) -> Sweep:
    sweep = catalog.load(target.store.project, target.file, target.overrides)
    if sweep.settings.typed.get("seed_args") is not None:
        return sweep
    # A sweep that an earlier release began goes on with that release's default.
    earlier = [batch for batch in target.store.batches() if batch.request and batch.first_format < 4]
    if earlier and earlier[-1].settings.seed_args == OLD_SEED_ARGS:
        return replace(sweep, settings=sweep.settings.but({"seed_args": list(OLD_SEED_ARGS)}))
    return replace(sweep, settings=sweep.settings.but({"seed_args": HYDRA})) if sweep.style == "hydra" else sweep


def asked_for(target: resolve.Target, seeds: Seeds | None) -> Sweep:
    """As `load`. With no seeds given, they are chosen as last time, and so the options of a search still hold."""
    last = last_request(target.store.batches()) if seeds is None else None
    if last and last.searches:
        target = replace(target, overrides=_kept(last.overrides, target.overrides) | dict(target.overrides))
    return load(target)


def _kept(earlier: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """The earlier options of a search. One key of a section adds to them; `tune=on` or the other search ends them."""
    kept = {name: value for name, value in earlier.items() if _section(name) in searches.KEYS}
    if not any(_section(name) in searches.KEYS for name in given):
        return kept
    amended = {_section(name) for name in given if "." in name}
    return {name: value for name, value in kept.items() if "." in name and _section(name) in amended}


def _section(name: str) -> str:
    return name.partition(".")[0]


def planned(sweep: Sweep, survey: Survey, seeds: Seeds | None = None, accepted: Accepted | None = None) -> Plan:
    """With the seeds given; else those last given by name; else the sweep's own; else the last count; else one."""
    project, last = survey.store.project, last_request(survey.batches) or Request("")
    warnings: list[str] = []
    if sweep.settings.tune and sweep.settings.typed["tune"] != project.settings.typed.get("tune"):
        if seeds is not None and not sweep.settings.until_decided:
            hint = "leave out the seeds; or, for a plain sweep with those, add -s tune=off"
            raise HtsweepError(f"{sweep.name} is raced, so tune.seeds says how many seeds it has", hint)
    else:
        seeds = seeds or last.named or None
        sweep, warnings = _under_the_projects_tune(sweep, seeds)
    known = _known(sweep, survey, accepted or Accepted(project))
    if isinstance(seeds, Sequence):
        made = planners.plan(replace(sweep, seeds=seeds), len(seeds), known, named=True)
    else:
        made = planners.plan(sweep, seeds or len(sweep.seeds) or last.seeds, known)
    return replace(made, warnings=(*warnings, *made.warnings))


def _under_the_projects_tune(sweep: Sweep, seeds: Seeds | None) -> tuple[Sweep, list[str]]:
    """That yields to anything else that says which seeds a sweep has."""
    if not (sweep.settings.tune and (seeds or sweep.sources or sweep.settings.until_decided)):
        return sweep, []
    plain = replace(sweep, settings=sweep.settings.but({"tune": "off"}))
    if isinstance(seeds, int) and sweep.path and not sweep.settings.until_decided:
        return plain, [f"with a count of seeds, {sweep.name} is not raced; without, `tune` in {SETTINGS_FILE} holds"]
    return plain, []


def _known(sweep: Sweep, survey: Survey, accepted: Accepted) -> Known:
    known, measured = Known(survey.runs), harvest.read(survey.store.project)
    if sweep.settings.searches:
        from htsweep.engine.searches import books

        known = books.known(survey.store, survey.runs, survey.batches)
    if measured.configurations:
        known = replace(known, budget=lambda command: measured.of(command).get("budget", 0))
    known = replace(known, is_accepted=lambda name, before, after: accepted.covers(name, [before], [after]))
    return replace(known, sourced=_sourced(survey.store.project, sweep))


def _sourced(project: Project, sweep: Sweep) -> list[tuple[str, RunStatus]]:
    found: dict[tuple[str, int], RunStatus] = {}
    for source in sweep.sources:
        if source.manifest:
            target = resolve.resolve_part(project, None, source.manifest)
        else:
            target = resolve.resolve(project, source.sweep)
        status = submitted(Tracker([target.store], write=False).look(ask=False)[0])
        if not status.runs:
            raise HtsweepError(f"{status.sweep} has not been submitted", f"submit it, and then {sweep.name}")
        numbers = None if target.part is None else [run.number for run in target.part]
        found |= {(status.sweep, item.run.number): item for item in status.select(numbers, source.where)}
    return [(name, item) for (name, _), item in found.items()]


def listing(made: Plan, survey: Survey) -> Status:
    """The plan's runs, with the numbers that they have or would get."""
    runs = []
    for run in plan.number(made.runs, survey):
        known = survey.runs.get(run.key)
        runs.append(known._replace(run=run) if known else RunStatus(run))
    status = Status(survey.store, runs, list(made.warnings), made.sweep.settings, may_write=False)
    if made.search:
        from htsweep.engine.searches import standing

        status.search = standing.planned(made.search, survey.store, survey.runs, survey.batches)
    return status


def whole(survey: Survey) -> Status:
    """The survey's runs, and those that the last request describes but did not send.

    A fault in the sweep's file or in the settings is only a note, so that it never hides what has been sent.
    """
    status, request = submitted(survey), last_request(survey.batches) or Request(survey.store.name)
    project, file, sweep = survey.store.project, "", None
    if survey.search:
        from htsweep.engine.searches import standing

        status.search = standing.of(survey.store, status.runs, survey.searching)
    try:
        status.settings = project.settings
        if catalog.locate(project, request.file):
            made = planned(sweep := _as_requested(survey, request), survey)
            _add_unsent(status, survey, made, request.file)
            file = request.file
    except HtsweepError as problem:
        if not (status.runs or status.search):
            raise
        status.unread = str(problem)
        status.notes.append(f"runs not yet submitted are left out: {problem}")
    if sweep:
        status.versions = Versions(survey.store, status.may_write, sweep.settings)
    mark_stale(status, {request.key: sweep} if sweep else {})
    if stale := [item.stale for item in status.runs if item.stale and not item.superseded]:
        status.notes.append(stale_note(status.sweep, stale))
    if old := sum(item.superseded for item in status.runs):
        status.notes.append(f"tables leave out {plural(old, 'stale run')} of lines that are no longer in {file}")
    if outdated := [item for item in status.runs if item.outdated]:
        first = outdated[0]
        status.notes.append(
            f"tables leave out {plural(len(outdated), 'run')}; run {first.run.number} is {first.detail}"
        )
    status.notes += leftovers.notes(status.runs, status.settings, settings_file(file))
    status.notes += large_outputs.notes(status.runs, status.settings, settings_file(file))
    return status


def today(status: Status, loaded: Mapping[object, Sweep] | None = None) -> Today:
    """Return a comparison with the project as it is now. `loaded` has sweeps already read, by `Request.key`."""
    return Today(status.versions, lambda one: load(resolve.Target(status.store, one.file, one.overrides)), loaded)


def mark_stale(status: Status, loaded: Mapping[object, Sweep] | None = None) -> Status:
    """Compare the runs with the project as it is now, and note the outcome in them."""
    now = today(status, loaded)
    status.runs, status.consulted = now.marked(status.runs), now.consulted
    return status


def settings_file(file: str) -> str:
    """Return where to write a setting for the sweep that this file describes."""
    return file if file.endswith(catalog.YAML) else f"{SETTINGS_FILE}, where it holds for every sweep"


def settings_now(survey: Survey) -> Settings:
    """Return a submitted sweep's settings as they are today; or, if its file cannot be read, its last batch's."""
    request = last_request(survey.batches) or Request(survey.store.name)
    try:
        return load(resolve.Target(survey.store, request.file, request.overrides)).settings
    except HtsweepError:
        return survey.batches[-1].settings


def _as_requested(survey: Survey, request: Request) -> Sweep:
    """A search that has been written into the settings since is not what was sent."""
    sweep = load(resolve.Target(survey.store, request.file, request.overrides))
    if request.searches or not (survey.batches and sweep.settings.searches):
        return sweep
    written = {name: "off" for name in searches.KEYS if getattr(sweep.settings, name)}
    return replace(sweep, settings=sweep.settings.but(written))


def _add_unsent(status: Status, survey: Survey, made: Plan, file: str) -> None:
    unsent = [(command, seed) for command, seed in made.runs if (command.key, seed) not in survey.runs]
    current = {command.key for command in distinct(command for command, _ in made.runs)}
    former = [item for item in status.runs if item.run.command.key not in current and not item.run.command.inputs]
    if former:
        status.notes.append(f"{plural(len(former), 'run')} came from other options, or commands that are not in {file}")
    if len(made.runs) - len(unsent) < len(survey.runs):  # the plan lacks some that were sent
        wanted = {(command.key, seed) for command, seed in made.runs}
        status.unplanned = frozenset(item.run.number for key, item in survey.runs.items() if key not in wanted)
    if unsent:
        status.runs += map(RunStatus, plan.number(unsent, survey))
        status.runs.sort(key=lambda item: item.run.number)
    status.settings = made.sweep.settings
