"""The status of a sweep as commands show it: its submitted runs, combined with what its file describes now."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import suppress

from htsweep.engine.diagnose import large_outputs
from htsweep.engine.state import unsaved_outputs
from htsweep.engine.state.status import Status, submitted_status
from htsweep.engine.state.tracker import SweepState
from htsweep.engine.submit import select_runs
from htsweep.engine.submit.load_sweep import load_as_requested, mark_stale, where_to_set
from htsweep.engine.submit.pipeline import Pipeline
from htsweep.engine.versions.stale_runs import SweepVersions, stale_note
from htsweep.model.errors import HtsweepError
from htsweep.model.units import format_list, plural
from htsweep.model.values import ACTIVE_STATES, unique_commands
from htsweep.planners.base import Plan
from htsweep.run_status import RunStatus
from htsweep.store.batch import SubmitRequest, last_request
from htsweep.sweeps import loader
from htsweep.util.console import log, silenced


def full_status(state: SweepState) -> Status:
    """Return the status of the submitted runs, and of those that the last request describes but did not submit.

    An error in the sweep's file or in the settings becomes a note, so that it never hides the submitted runs.
    """
    status, request = submitted_status(state), last_request(state.batches) or SubmitRequest(state.store.name)
    project, file, sweep, pipeline = state.store.project, "", None, None
    if state.search:
        from htsweep.engine.state import search_state

        status.search = search_state.last_search_status(state.store, status.runs, state.searching)
    try:
        status.settings = project.settings
        if loader.find_sweep_file(project, request.file):
            pipeline = Pipeline(project, sweep := load_as_requested(state, request))
            sweep_plan = pipeline.plan(state)
            if sweep.sources:  # planning may have found some runs out of date
                status.runs = submitted_status(state).runs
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
    status.notes += _notes_on_changes(status, file)
    if pipeline:
        status.stages = pipeline.summarize(status.runs)
        status.notes += [*pipeline.notes, *_notes_on_placeholders(status), *_notes_on_failed_sources(status, pipeline)]
    status.notes += unsaved_outputs.make_notes(status.runs, status.settings, where_to_set(file))
    status.notes += large_outputs.make_notes(status.runs, status.settings, where_to_set(file))
    return status


def _notes_on_changes(status: Status, file: str) -> Iterator[str]:
    if stale := [item.stale for item in status.runs if item.stale and not item.superseded]:
        yield stale_note(status.sweep, stale)
    if orphans := sum(item.superseded and not item.stale for item in status.runs):
        yield f"tables leave out {plural(orphans, 'run')} whose sources are no longer used"
    if superseded := sum(item.superseded and bool(item.stale) for item in status.runs):
        yield f"tables leave out {plural(superseded, 'stale run')} of lines that are no longer in {file}"
    if outdated := [item for item in status.runs if item.outdated]:
        first, count = outdated[0], plural(len(outdated), "run")
        yield f"tables leave out {count}; run {first.run.number} is {first.detail}"


def _notes_on_placeholders(status: Status) -> Iterator[str]:
    if first := next((item for item in status.runs if item.run.command.is_placeholder and item.batch), None):
        names = format_list([item.sweep for item in first.run.command.inputs])
        if first.state in ACTIVE_STATES:
            yield f"its runs are planned once {names} has finished"
        elif first.detail:
            yield f"its runs could not be planned: {first.detail}"


def _notes_on_failed_sources(status: Status, pipeline: Pipeline) -> Iterator[str]:
    """Yield a note for each earlier stage whose failed or cancelled runs hold up runs of this one."""
    waiting = (item for item in status.runs if item.is_blocked or item.state == "queued")
    inputs = [item for command in unique_commands(item.run.command for item in waiting) for item in command.inputs]
    for stage in reversed(pipeline.stages.values()):
        needed = {item.run for item in inputs if item.sweep == stage.name and not item.is_optional}
        unfinished = [item for item in stage.runs if item.run.number in needed and item.state != "done"]
        inputs += [run_input for item in unfinished for run_input in item.run.command.inputs]
        yield from _describe_failures(stage.name, unfinished)


def _describe_failures(stage: str, runs: list[RunStatus]) -> Iterator[str]:
    for state, verb in (("failed", "retry"), ("cancelled", "submit")):
        if count := sum(item.state == state and not item.is_blocked for item in runs):
            problem = f"waiting for a retry of {plural(count, state + ' run')} of {stage}"
            yield f"{problem}; after `htsweep {verb} {shlex.quote(stage)}`, the later stages follow"
    if count := sum(item.outdated for item in runs):
        yield f"{stage} has {plural(count, 'run')} whose input changed after submission; submit this sweep again"


def compare_with_sources(state: SweepState) -> SweepState:
    """Mark the runs whose group has changed or whose source is left out, and warn of stale sources."""
    notes: list[str] = []
    if any(item.run.command.inputs for item in state.runs.values()) and (request := last_request(state.batches)):
        with suppress(HtsweepError), silenced():  # `status` reports the error
            (pipeline := Pipeline(state.store.project, load_as_requested(state, request))).plan(state)
            notes = pipeline.notes
    for note in notes:
        log.warning(note)
    return state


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
