"""Loading a sweep from its file, planning its runs, and combining the plan with the submitted runs."""

from __future__ import annotations

import functools
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from htsweep import backends, planners
from htsweep.config import search_settings
from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.config.settings import Settings
from htsweep.engine import resolve_sweep
from htsweep.engine.diagnose import large_outputs
from htsweep.engine.state import run_filter, unsaved_outputs
from htsweep.engine.state.status import Status, submitted_status
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit import select_runs
from htsweep.engine.versions.changes import AcceptedChanges
from htsweep.engine.versions.stale_runs import StalenessChecker, SweepVersions, stale_note
from htsweep.model.errors import HtsweepError, closest_match, suggest
from htsweep.model.filters import parse_filters
from htsweep.model.units import plural
from htsweep.model.values import unique_commands
from htsweep.planners.base import Plan, PlannerInput
from htsweep.run_status import RunStatus
from htsweep.store import harvest
from htsweep.store.batch import SubmitRequest, last_request
from htsweep.store.migrations import OLD_SEED_ARGS
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import loader
from htsweep.sweeps.seed_arguments import HYDRA_SEED_ARGS, Seeds
from htsweep.sweeps.sweep import Sweep


def load(target: resolve_sweep.SweepTarget) -> Sweep:
    """Read a sweep's file, and choose its default `seed_args`."""
    sweep = loader.load_sweep(target.store.project, target.file, target.overrides)
    if sweep.settings.raw.get("seed_args") is not None:
        return sweep
    # A sweep that was started by an earlier release keeps that release's default.
    earlier = [batch for batch in target.store.batches() if batch.request and batch.first_format < 4]
    if earlier and earlier[-1].settings.seed_args == OLD_SEED_ARGS:
        return _with_settings(sweep, {"seed_args": list(OLD_SEED_ARGS)})
    if sweep.style == "hydra":
        return _with_settings(sweep, {"seed_args": HYDRA_SEED_ARGS})
    return sweep


def _with_settings(sweep: Sweep, overrides: dict[str, Any]) -> Sweep:
    return replace(sweep, settings=sweep.settings.with_overrides(overrides))


def load_with_last_overrides(target: resolve_sweep.SweepTarget, seeds: Seeds | None) -> Sweep:
    """Load a sweep. If no seeds are given, the search options of its last submission still apply."""
    last = last_request(target.store.batches()) if seeds is None else None
    if last and last.searches:
        kept = _kept_search_overrides(last.overrides, target.overrides)
        target = replace(target, overrides=kept | dict(target.overrides))
    return load(target)


def _kept_search_overrides(earlier: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """Return the earlier search options that still apply, next to the `given` ones.

    Giving one key, such as `tune.keep`, adds to the earlier options. `tune=on` or the other kind of search drops them.
    """
    kept = {name: value for name, value in earlier.items() if _section(name) in search_settings.SEARCH_KEYS}
    if not any(_section(name) in search_settings.SEARCH_KEYS for name in given):
        return kept
    amended = {_section(name) for name in given if "." in name}
    return {name: value for name, value in kept.items() if "." in name and _section(name) in amended}


def _section(name: str) -> str:
    return name.partition(".")[0]


def make_plan(
    sweep: Sweep, state: SweepState, seeds: Seeds | None = None, accepted: AcceptedChanges | None = None
) -> Plan:
    """Run the planners on a sweep.

    The seeds are the first of these that exists: `seeds`, the seeds listed in the last submission, the sweep's own, the
    count of the last submission, and one seed.
    """
    project, last = state.store.project, last_request(state.batches) or SubmitRequest("")
    warnings: list[str] = []
    if sweep.settings.tune and sweep.settings.raw["tune"] != project.settings.raw.get("tune"):
        if seeds is not None and not sweep.settings.until_decided:
            hint = "leave out the seeds; or, for a plain sweep with those, add -s tune=off"
            raise HtsweepError(f"{sweep.name} is tuned, and tuning chooses its own seeds", hint)
    else:
        seeds = seeds or last.named or None
        sweep, warnings = _apply_project_tune(sweep, seeds)
    context = _planner_input(sweep, state, accepted or AcceptedChanges(project))
    if isinstance(seeds, Sequence):
        sweep_plan = planners.plan_sweep(replace(sweep, seeds=seeds), len(seeds), context, explicit_seeds=True)
    else:
        sweep_plan = planners.plan_sweep(sweep, seeds or len(sweep.seeds) or last.seeds, context)
    return replace(sweep_plan, warnings=(*warnings, *sweep_plan.warnings))


def _apply_project_tune(sweep: Sweep, seeds: Seeds | None) -> tuple[Sweep, list[str]]:
    """Turn off the project-wide `tune` if something else chooses the sweep's seeds. Return the sweep and warnings."""
    if not (sweep.settings.tune and (seeds or sweep.sources or sweep.settings.until_decided)):
        return sweep, []
    untuned = _with_settings(sweep, {"tune": "off"})
    if isinstance(seeds, int) and sweep.path and not sweep.settings.until_decided:
        warning = f"with a count of seeds, {sweep.name} is not tuned; with none, `tune` in {SETTINGS_FILE} applies"
        return untuned, [warning]
    return untuned, []


def _planner_input(sweep: Sweep, state: SweepState, accepted: AcceptedChanges) -> PlannerInput:
    context, measured = PlannerInput(state.runs), harvest.read(state.store.project)
    if sweep.settings.has_search:
        from htsweep.engine.state import search_state

        context = search_state.planner_input(state.store, state.runs, state.batches)
    if measured.configurations:
        context = replace(context, budget=lambda command: measured.lookup(command).get("budget", 0))
    context = replace(context, is_accepted=lambda name, before, after: accepted.covers(name, [before], [after]))
    return replace(context, source_runs=_source_runs(state.store.project, sweep))


def _source_runs(project: Project, sweep: Sweep) -> list[tuple[str, RunStatus]]:
    """Return the runs that the sweep's `sources` select, each with its sweep's name."""
    selected: dict[tuple[str, int], RunStatus] = {}
    for source in sweep.sources:
        if source.manifest:
            target = resolve_sweep.resolve_with_runs(project, None, source.manifest)
        else:
            target = resolve_sweep.resolve(project, source.sweep)
        status = submitted_status(Tracker([target.store], may_write=False).poll(query_queue=False)[0])
        if not status.runs:
            raise HtsweepError(f"{status.sweep} has not been submitted", f"submit it, and then {sweep.name}")
        numbers = None if target.selected_runs is None else [run.number for run in target.selected_runs]
        _refuse_score_filters(sweep, status, source.where)
        for run_status in status.select(numbers, source.where):
            selected[status.sweep, run_status.run.number] = run_status
    return [(name, run_status) for (name, _), run_status in selected.items()]


def _refuse_score_filters(sweep: Sweep, source: Status, where: Sequence[str]) -> None:
    """Raise if `where` names no parameter. Scores change as seeds finish, and the runs of a sweep must not."""
    conditions = parse_filters(where)
    names = source.filter_names(conditions)
    for condition in run_filter.split_by_kind(conditions, names)[1]:
        problem = (
            f"{source.sweep} has no parameter {condition.name!r}, and the `sources` of {sweep.name} cannot use a score"
        )
        scores = f"`htsweep table {source.sweep} -w {shlex.quote(condition.text)}` shows which values to list"
        raise HtsweepError(problem, suggest(condition.name, names) if closest_match(condition.name, names) else scores)


def planned_status(sweep_plan: Plan, state: SweepState) -> Status:
    """Return the status of a plan's runs, with the numbers that they have or would get."""
    runs = []
    for run in select_runs.number_runs(sweep_plan.runs, state):
        previous = state.runs.get(run.key)
        runs.append(previous._replace(run=run) if previous else RunStatus(run))
    status = Status(state.store, runs, list(sweep_plan.warnings), sweep_plan.sweep.settings, may_write=False)
    if sweep_plan.search:
        from htsweep.engine.state import search_state

        status.search = search_state.planned_search_status(sweep_plan.search, state.store, state.runs, state.batches)
    return status


def full_status(state: SweepState) -> Status:
    """Return the status of the submitted runs, and of those that the last request describes but did not submit.

    An error in the sweep's file or in the settings becomes a note, so that it never hides the submitted runs.
    """
    status, request = submitted_status(state), last_request(state.batches) or SubmitRequest(state.store.name)
    project, file, sweep = state.store.project, "", None
    if state.search:
        from htsweep.engine.state import search_state

        status.search = search_state.last_search_status(state.store, status.runs, state.searching)
    try:
        status.settings = project.settings
        if loader.find_sweep_file(project, request.file):
            sweep_plan = make_plan(sweep := _load_as_requested(state, request), state)
            _add_unsubmitted(status, state, sweep_plan, request.file)
            file = request.file
    except HtsweepError as error:
        if not (status.runs or status.search):
            raise
        status.load_error = str(error)
        status.notes.append(f"runs not yet submitted are left out: {error}")
    if sweep:
        status.versions = SweepVersions(state.store, status.may_write, sweep.settings)
    mark_stale(status, {request.key: sweep} if sweep else {})
    if stale := [item.stale for item in status.runs if item.stale and not item.superseded]:
        status.notes.append(stale_note(status.sweep, stale))
    if superseded := sum(item.superseded for item in status.runs):
        status.notes.append(f"tables leave out {plural(superseded, 'stale run')} of lines that are no longer in {file}")
    if outdated := [item for item in status.runs if item.outdated]:
        first, count = outdated[0], plural(len(outdated), "run")
        status.notes.append(f"tables leave out {count}; run {first.run.number} is {first.detail}")
    status.notes += unsaved_outputs.make_notes(status.runs, status.settings, where_to_set(file))
    status.notes += large_outputs.make_notes(status.runs, status.settings, where_to_set(file))
    return status


def staleness_checker(status: Status, loaded: Mapping[object, Sweep] | None = None) -> StalenessChecker:
    """Return a checker for the current project. `loaded` has the sweeps already read, by `SubmitRequest.key`."""
    return StalenessChecker(status.versions, functools.partial(_load_request, status.store), loaded)


def _load_request(store: Store, request: SubmitRequest) -> Sweep:
    sections = {_section(name) for name in request.overrides if "." in name}
    for backend in sections and sections.intersection(batch.backend for batch in store.batches()):
        backends.create(backend)  # raises if the plugin is gone, whose options would otherwise pass for parameters
    return load(resolve_sweep.SweepTarget(store, request.file, request.overrides))


def mark_stale(status: Status, loaded: Mapping[object, Sweep] | None = None) -> Status:
    """Mark the runs in `status` that are stale or superseded, and return it."""
    status.runs = staleness_checker(status, loaded).mark_runs(status.runs)
    return status


def where_to_set(file: str) -> str:
    """Return the place, for a hint, where the user can change a setting of the sweep in this file."""
    return file if file.endswith(loader.YAML_SUFFIXES) else f"{SETTINGS_FILE}, where it holds for every sweep"


def current_settings(state: SweepState) -> Settings:
    """Return a submitted sweep's current settings, or those of its last batch if its file cannot be read."""
    request = last_request(state.batches) or SubmitRequest(state.store.name)
    try:
        return _load_request(state.store, request).settings
    except HtsweepError:
        return state.batches[-1].settings


def _load_as_requested(state: SweepState, request: SubmitRequest) -> Sweep:
    """Load a sweep as it was submitted. A search that was added to its settings later is turned off."""
    sweep = _load_request(state.store, request)
    if request.searches or not (state.batches and sweep.settings.has_search):
        return sweep
    return _with_settings(sweep, {name: "off" for name in search_settings.SEARCH_KEYS if getattr(sweep.settings, name)})


def _add_unsubmitted(status: Status, state: SweepState, sweep_plan: Plan, file: str) -> None:
    unsubmitted = [(command, seed) for command, seed in sweep_plan.runs if (command.key, seed) not in state.runs]
    current = {command.key for command in unique_commands(command for command, _ in sweep_plan.runs)}
    commands = (item.run.command for item in status.runs)
    former = [command for command in commands if command.key not in current and not command.inputs]
    if former:
        status.notes.append(
            f"{plural(len(former), 'run')} had other -s options, or commands that are no longer in {file}"
        )
    if len(sweep_plan.runs) - len(unsubmitted) < len(state.runs):  # some submitted runs are not in the plan
        planned_keys = {(command.key, seed) for command, seed in sweep_plan.runs}
        status.unplanned = frozenset(state.runs[key].run.number for key in state.runs.keys() - planned_keys)
    if unsubmitted:
        status.runs += map(RunStatus, select_runs.number_runs(unsubmitted, state))
        status.runs.sort(key=lambda item: item.run.number)
    status.settings = sweep_plan.sweep.settings
