"""Loading a sweep from its file, and planning its runs."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from htsweep import backends, planners
from htsweep.config import search_settings
from htsweep.config.project import SETTINGS_FILE
from htsweep.config.settings import Settings
from htsweep.engine import resolve_sweep
from htsweep.engine.state.status import Status
from htsweep.engine.state.tracker import SweepState
from htsweep.engine.submit import select_runs
from htsweep.engine.versions.changes import AcceptedChanges
from htsweep.engine.versions.stale_runs import StalenessChecker
from htsweep.model.errors import HtsweepError
from htsweep.model.values import NO_SEED
from htsweep.planners.base import Plan, PlannerInput, SelectedRuns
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
    # A sweep that was started by an earlier release keeps that release's arguments, which identify its runs.
    earlier = [batch for batch in target.store.batches() if batch.request and batch.first_format < 4]
    sweep = loader.load_sweep(target.store.project, target.file, target.overrides, appends_all=bool(earlier))
    if earlier and earlier[-1].settings.seed_args == OLD_SEED_ARGS and sweep.settings.raw.get("seed_args") is None:
        return _with_settings(sweep, {"seed_args": list(OLD_SEED_ARGS)})
    return with_default_seed_args(sweep)


def with_default_seed_args(sweep: Sweep) -> Sweep:
    is_hydra = sweep.style == "hydra" and sweep.settings.raw.get("seed_args") is None
    return _with_settings(sweep, {"seed_args": HYDRA_SEED_ARGS}) if is_hydra else sweep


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
    sweep: Sweep,
    state: SweepState,
    seeds: Seeds | None = None,
    accepted: AcceptedChanges | None = None,
    sources: Sequence[SelectedRuns] = (),
    needs_all_sources: bool = False,
) -> Plan:
    """Run the planners on a sweep, and mark the runs in `state` that they find out of date.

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
    context = replace(context, sources=sources, needs_all_sources=needs_all_sources)
    if seeds and NO_SEED in sweep.seeds:
        sweep = replace(sweep, seeds=())
    if isinstance(seeds, Sequence):
        sweep_plan = planners.plan_sweep(replace(sweep, seeds=seeds), len(seeds), context, explicit_seeds=True)
    else:
        sweep_plan = planners.plan_sweep(sweep, seeds or sweep.seed_count or len(sweep.seeds) or last.seeds, context)
    state.runs.update((key, state.runs[key].as_outdated(reason)) for key, reason in sweep_plan.outdated.items())
    return replace(sweep_plan, warnings=(*warnings, *sweep_plan.warnings))


def _apply_project_tune(sweep: Sweep, seeds: Seeds | None) -> tuple[Sweep, list[str]]:
    """Turn off the project-wide `tune` if something else chooses the sweep's seeds. Return the sweep and warnings."""
    has_count = sweep.seed_count and (not sweep.seeds or NO_SEED in sweep.seeds)
    if not (sweep.settings.tune and (seeds or sweep.sources or has_count or sweep.settings.until_decided)):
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
    return replace(context, is_accepted=lambda name, before, after: accepted.covers(name, [before], [after]))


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


def load_as_requested(state: SweepState, request: SubmitRequest) -> Sweep:
    """Load a sweep as it was submitted. A search that was added to its settings later is turned off."""
    sweep = _load_request(state.store, request)
    if request.searches or not (state.batches and sweep.settings.has_search):
        return sweep
    return _with_settings(sweep, {name: "off" for name in search_settings.SEARCH_KEYS if getattr(sweep.settings, name)})
