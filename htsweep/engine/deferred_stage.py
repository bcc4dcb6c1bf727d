"""A stage whose runs depend on an unfinished search. It waits as placeholders, and is planned when the search ends."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Optional

from htsweep.engine import controllers, waiting_runs
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit import select_runs, stage_payload
from htsweep.engine.submit.dispatch import BatchSpec
from htsweep.engine.submit.pipeline import Pipeline
from htsweep.model.errors import HtsweepError, SchedulerError
from htsweep.model.values import ACTIVE_STATES, unique_commands
from htsweep.planners.base import Plan
from htsweep.store import lease, records
from htsweep.store.batch import STAGE_FILE, Batch
from htsweep.sweeps.search_space import SearchSpace
from htsweep.sweeps.sweep import SourceRuns, Sweep
from htsweep.util.files import damaged_file_error


@dataclass(frozen=True)
class DeferredStage:
    """The contents of stage.json: what planning needs besides the batch's own commands and settings."""

    sources: tuple[SourceRuns, ...]
    seeds: tuple[int, ...]
    seed_count: int
    parameter_names: tuple[str, ...]
    space: Optional[SearchSpace]


def describe(plan: Plan) -> DeferredStage:
    sweep = plan.sweep
    if sweep.settings.has_search and sweep.settings.sides:
        problem = f"the search of {sweep.name} has sides, so it cannot wait for another search"
        raise HtsweepError(problem, "submit the earlier stage first, and this one when that has finished")
    return DeferredStage(
        tuple(sweep.sources), tuple(sweep.seeds), sweep.seed_count, tuple(sweep.parameter_names), sweep.space
    )


def remove_ended_placeholders(state: SweepState) -> None:
    for status in [
        item for item in state.runs.values() if item.run.command.is_placeholder and item.state not in ACTIVE_STATES
    ]:
        if status.batch and state.may_write:
            status.batch.mark_removed([status.run.number])
        del state.runs[status.run.key]


def plan_if_ready(tracker: Tracker, state: SweepState, batch: Batch, query_queue: bool = False) -> None:
    """Replace a batch's placeholders by real runs, once the earlier searches have ended. Otherwise keep waiting."""
    placeholders = waiting_runs.active_runs_in(state, batch)
    if not placeholders or lease.is_held(batch.folder):
        return
    if awaited := waiting_runs.find_open_work(tracker, batch, query_queue):
        return controllers.schedule(tracker, batch, awaited)
    try:
        _submit_planned(tracker, state, batch)
    except SchedulerError:
        raise
    except HtsweepError as error:
        waiting_runs.cancel_waiting(state, batch, placeholders, {run.key: str(error) for run in placeholders})
    else:
        batch.mark_removed(run.number for run in placeholders)
        for run in placeholders:
            del state.runs[run.key]


def _submit_planned(tracker: Tracker, state: SweepState, batch: Batch) -> None:
    if not (stage := records.read(batch.folder / STAGE_FILE, DeferredStage)):
        raise damaged_file_error(batch.folder / STAGE_FILE, "it is gone")
    assert batch.request
    placeholders = unique_commands(run.command for run in waiting_runs.active_runs_in(state, batch))
    commands = [replace(command, labels=(), inputs=()) for command in placeholders]
    sweep = Sweep(batch.sweep, commands, batch.settings, **vars(stage))
    pipeline = Pipeline(batch.project, sweep)
    _require_finished(pipeline, batch)
    seeds = batch.request.named or (batch.request.seeds if batch.request.seeds > 1 else None)
    plan = pipeline.plan(state, seeds)
    runs = [run for run in plan.runs if not placeholders[0].side or run[0].side == placeholders[0].side]
    due = select_runs.runs_to_submit(runs, state)
    pipeline.require_submitted(due)
    payload = stage_payload.reuse_payload(batch, batch.settings, batch.backend)
    stage_payload.require_own_inputs(payload, batch.settings, due)
    request = replace(batch.request, searches=bool(plan.search))
    groups = select_runs.by_variant(runs if plan.search else due).values()
    specs = [BatchSpec(group, payload, batch.settings, batch.backend, request) for group in groups]
    if plan.search:
        from htsweep.engine.tuning import driver

        driver.submit_controller(tracker, state, plan.search, specs, request)
        driver.step_search(tracker, state, initial_runs=due)
    else:
        waiting_runs.submit_batches(tracker, state, specs)


def _require_finished(pipeline: Pipeline, batch: Batch) -> None:
    """Raise if an awaited stage was cancelled or has stopped, since only some of its runs exist."""
    for name in (run_input.sweep for run_input in batch.runs[0].command.inputs):
        state = pipeline.stages[name].state
        ending = state.search and state.search.read_search_end()
        is_unfinished = state.search and not (ending and ending.how == "finished")
        if is_unfinished or any(item.run.command.is_placeholder for item in state.runs.values()):
            raise HtsweepError(f"{name} has not finished")
