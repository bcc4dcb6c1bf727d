"""What a sweep stands for now: its file is read, and the planners are given what they need to know."""

from __future__ import annotations

from dataclasses import replace

from htsweep import planners
from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.config.settings import read_settings
from htsweep.engine import leftovers, plan, resolve
from htsweep.engine.status import Status, submitted
from htsweep.engine.tracker import Survey, Tracker
from htsweep.errors import HtsweepError
from htsweep.planners.base import Known, Plan, changed
from htsweep.states import RunStatus
from htsweep.store import harvest
from htsweep.store.batch import Request, last_request
from htsweep.sweeps import catalog, seeds
from htsweep.sweeps.sweep import Sweep
from htsweep.units import plural
from htsweep.values import distinct


def load(target: resolve.Target) -> Sweep:
    sweep = catalog.load(target.store.project, target.file, target.overrides)
    if sweep.style != "hydra" or sweep.settings.typed.get("seed_args") is not None:
        return sweep
    # Format 1 gave Hydra sweeps the default `seed_args` too, and such a sweep goes on as it began.
    if any(not first.stamp and first.settings.typed.get("seed_args") is None for first in target.store.batches()[:1]):
        return sweep
    return replace(sweep, settings=read_settings(sweep.settings.typed | {"seed_args": seeds.HYDRA}))


def planned(sweep: Sweep, survey: Survey, seed_count: int | None = None) -> Plan:
    """With the count given; else the sweep's own; else that of its last submission; else one."""
    if seed_count is not None and seed_count < 1:
        raise HtsweepError(f"the number of seeds must be at least 1, got {seed_count}")
    project, request = survey.store.project, last_request(survey.batches)
    count = seed_count or len(sweep.seeds) or (request.seeds if request else 1)
    made = planners.plan(sweep, count, Known(survey.runs, _sourced(project, sweep)))
    measured = harvest.read(project)
    if not measured.configurations:
        return made
    return replace(made, runs=changed(made.runs, lambda one: replace(one, budget=measured.of(one).get("budget", 0))))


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
    return Status(survey.store, runs, list(made.warnings), made.sweep.settings)


def whole(survey: Survey) -> Status:
    """The survey's runs, and those that the last request describes but did not send.

    A fault in the sweep's file or in the settings is only a note, so that it never hides what has been sent.
    """
    status, request = submitted(survey), last_request(survey.batches) or Request(survey.store.name)
    project, settings_file = survey.store.project, f"{SETTINGS_FILE}, where it holds for every sweep"
    try:
        status.settings = project.settings
        if path := catalog.locate(project, request.file):
            made = planned(load(resolve.Target(survey.store, request.file, request.overrides)), survey)
            _add_unsent(status, survey, made, request.file)
            if path.suffix in catalog.YAML:
                settings_file = request.file
    except HtsweepError as problem:
        if not status.runs:
            raise
        status.unread = str(problem)
        status.notes.append(f"runs not yet submitted are left out: {problem}")
    if outdated := [item for item in status.runs if item.outdated]:
        first = outdated[0]
        status.notes.append(
            f"tables leave out {plural(len(outdated), 'run')}; run {first.run.number} is {first.detail}"
        )
    status.notes += leftovers.notes(status.runs, status.settings, settings_file)
    return status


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
