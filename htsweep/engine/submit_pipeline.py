"""Submitting a sweep, and first the runs of earlier stages that it needs. All are checked before any is queued."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from htsweep.engine import cancel, prepare_batches, waiting_runs
from htsweep.engine.advance import advance
from htsweep.engine.diagnose import large_outputs
from htsweep.engine.files import rename
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit import disk_space, load_sweep, preflight, reuse_version, select_runs, stage_payload
from htsweep.engine.submit.dispatch import BatchSpec, Sent
from htsweep.engine.submit.pipeline import Pipeline, Stage
from htsweep.engine.submit.version_check import SubmitOptions, check_versions
from htsweep.engine.versions.stale_runs import SweepVersions
from htsweep.engine.versions.version import StoredVersion
from htsweep.model.errors import HtsweepError, SchedulerNoAnswer, VersionConflict
from htsweep.model.units import plural
from htsweep.model.values import ACTIVE_STATES, WHOLE_SWEEP, Key, RunRequest, unique_commands
from htsweep.planners.base import Plan
from htsweep.staging import git
from htsweep.store.batch import SubmitRequest, last_request
from htsweep.sweeps import loader
from htsweep.util.console import log


def advance_sweep(tracker: Tracker) -> SweepState:
    """Bring a sweep up to date and return its state. Raise an error if the last batch is unconfirmed."""
    (state,) = advance(tracker)
    if state.unconfirmed:
        message = f"it is not known whether the last batch was queued: {state.notes[0]}"
        raise SchedulerNoAnswer(message, "try again in a few minutes")
    if any(status.run.command.is_placeholder for status in state.runs.values()):
        from htsweep.engine import deferred_stage

        deferred_stage.remove_ended_placeholders(state)
    return state


@dataclass
class Submission:
    """The runs of one sweep that a command is about to submit."""

    tracker: Tracker
    state: SweepState
    plan: Plan
    versions: SweepVersions
    requested: list[RunRequest]
    options: SubmitOptions
    chosen_backend: str | None
    numbers: Mapping[Key, int] = field(default_factory=dict)  # the numbers that new runs were selected by
    reused: StoredVersion | None = None  # the version that `--like` names
    due: list[RunRequest] = field(default_factory=list)

    @property
    def backend(self) -> str:
        return stage_payload.backend_name(self.chosen_backend, self.plan.sweep.settings)

    @property
    def starts_search(self) -> bool:
        return bool(self.plan.search and self.options.is_whole_sweep)

    @property
    def is_deferred(self) -> bool:
        return any(command.is_placeholder for command, _ in self.due[:1])

    @cached_property
    def request(self) -> SubmitRequest:
        """The record of what the user asked for, which is stored with each batch."""
        plan, sweep = self.plan, self.plan.sweep
        named_seeds = tuple(sweep.seeds) if plan.explicit_seeds else ()
        file = loader.sweep_reference(self.state.store.project, sweep)
        searches = bool(plan.search) or (self.is_deferred and sweep.settings.has_search)
        return SubmitRequest(file, plan.seed_count, dict(sweep.overrides), tuple(sweep.tags), named_seeds, searches)

    def check(self) -> None:
        """Find the runs that are due, and raise an error if they should not be submitted."""
        state, settings = self.state, self.plan.sweep.settings
        if self.reused:  # that version has the old copies of changed files
            outdated = {key for key, status in state.runs.items() if status.outdated and status.run.command.files}
            self.requested = [
                (command, seed) for command, seed in self.requested if (command.key, seed) not in outdated
            ]
        self.requested, self.due = check_versions(
            state, self.versions, self.plan, self.requested, self.options, self.reused, self.backend
        )
        if not (self.due or self.starts_search):
            if settings.commit:  # an unknown commit is an error, even though nothing is staged
                git.resolve_commit(state.store.project.root, settings.commit)
            return
        _warn_if_request_changed(self.request, self.plan, state)
        if not (state.batches or self.options.rerun):
            rename.refuse_former_name(state.store, self.requested)
        where_to_set = load_sweep.where_to_set(self.request.file)
        for note in large_outputs.make_notes(list(state.runs.values()), settings, where_to_set):
            for line in f"note: {note}".split("\n"):
                log.info(line)
        preflight.enforce(disk_space.check_disk_space(state, self.due, settings), settings)

    @cached_property
    def specs(self) -> list[BatchSpec]:
        """The batches, with their code staged and checked."""
        runs, sweep = self.due, self.plan.sweep
        if self.starts_search:
            from htsweep.engine import start_search

            runs = start_search.runs_to_stage(self.plan)
        if self.reused:
            comparer = self.versions.comparer
            payload = reuse_version.stage_reused_payload(self.reused, sweep, runs, self.backend, comparer)
            specs = [BatchSpec(runs, payload, sweep.settings, self.backend)]
        else:
            specs = prepare_batches.stage_batches(self.tracker, self.state, self.plan, runs, self.backend)
        if self.is_deferred:
            from htsweep.engine import deferred_stage

            specs = [replace(spec, stage=deferred_stage.describe(self.plan)) for spec in specs]
        return specs

    def send(self) -> Sent:
        tracker, state, due = self.tracker, self.state, self.due
        if self.starts_search:
            from htsweep.engine import start_search

            repeats = self.options.rerun or len(select_runs.runs_to_submit(due, state)) < len(due)
            repeats |= any(status.outdated for status in state.runs.values())
            sent = start_search.start_search(tracker, state, self.plan, due, lambda: self.specs, self.request, repeats)
            return replace(sent, requested=self.requested, has_search=True)
        if not due:
            return Sent(state.store, requested=self.requested).with_state(state)
        numbers = self.numbers
        if self.plan.sweep.sources:  # they are numbered as `show` lists them, whichever of them must wait
            numbers = {run.key: run.number for run in select_runs.number_runs(due, state, numbers)}
        specs = [replace(spec, request=self.request, numbers=numbers) for spec in self.specs]
        self.state = state = cancel.cancel_active(tracker, state, due)
        sent = waiting_runs.submit_batches(tracker, state, specs)
        sent = replace(sent, requested=self.requested, is_deferred=self.is_deferred)
        return self._with_unsubmitted(sent) if sent.count < len(due) else sent

    def _with_unsubmitted(self, sent: Sent) -> Sent:
        """Count the due runs that got no job, except those that another command has submitted."""
        runs = self.state.runs
        submitted = {run.key for batch in sent.batches for run in batch.runs}
        submitted |= {key for key, status in runs.items() if status.state in ACTIVE_STATES}
        sent.refused = sum((command.key, seed) not in submitted for command, seed in self.due)
        if sent.finished:  # a source that failed meanwhile is skipped, like one that had failed before
            skipped = {key for key, status in runs.items() if status.is_blocked and status.state == "cancelled"}
            sent.requested = [(command, seed) for command, seed in sent.requested if (command.key, seed) not in skipped]
        return sent


def _warn_if_request_changed(request: SubmitRequest, plan: Plan, state: SweepState) -> None:
    """Warn if a different file or a forgotten `-s` makes all runs new configurations.

    Overrides are not kept between submissions, so a request for more seeds can become another experiment.
    """
    last = last_request(state.batches)
    if not last:
        return
    forgotten = [f"{name}={value}" for name, value in last.overrides.items() if name not in request.overrides]
    if last.file == request.file and not forgotten:
        return
    submitted_keys = {command.key for command in unique_commands(item.run.command for item in state.runs.values())}
    if submitted_keys.isdisjoint(command.key for command in unique_commands(command for command, _ in plan.runs)):
        last_arguments = " -s ".join(map(shlex.quote, [last.file, *forgotten]))
        log.warning(f"{state.store.name} was last submitted as `{last_arguments}`; these runs add new configurations")


def find_needed_stages(pipeline: Pipeline, last: Submission) -> list[Submission]:
    """Return a checked submission for each earlier stage that has runs to submit for the last one, in order."""
    needed: dict[str, set[int | None]] = {}  # the run numbers, with None for a whole sweep

    def add_inputs(runs: Iterable[RunRequest]) -> None:
        for command in unique_commands(command for command, _ in runs):
            for item in command.inputs:
                needed.setdefault(item.sweep, set()).add(None if item.role == WHOLE_SWEEP else item.run)

    add_inputs(last.due)
    submissions = []
    for stage in reversed(pipeline.stages.values()):
        if submission := _submission_for(stage, needed.get(stage.name, set()), last):
            _refuse_outdating(submission, [last.state, *(other.state for other in pipeline.stages.values())])
            submissions.append(submission)
            add_inputs(submission.due)
    return submissions[::-1]


def _refuse_outdating(submission: Submission, states: list[SweepState]) -> None:
    """Raise if runs that were removed would be made again, and done runs of later stages were made from them."""
    name, known = submission.state.store.name, submission.state.runs
    numbers = {
        submission.numbers[command.key, seed] for command, seed in submission.due if (command.key, seed) not in known
    }
    for state in states:
        done = (status.run.command for status in state.runs.values() if status.state == "done")
        if count := sum(any(item.sweep == name and item.run in numbers for item in command.inputs) for command in done):
            problem = f"runs of {name} were removed, and making them again would make {plural(count, 'done run')}"
            hint = f"if you want that, run `htsweep submit {shlex.quote(name)}` first"
            raise HtsweepError(f"{problem} of {state.store.name} out of date", hint)


def _submission_for(stage: Stage, numbers: set[int | None], last: Submission) -> Submission | None:
    state, is_whole = stage.state, None in numbers
    if not (stage.plan and numbers) or state.searching:
        return None
    runs = select_runs.number_runs(stage.plan.runs, state)
    if not is_whole:  # these may have seeds that the stage's file does not list
        commands = {run.command.key: run.command for run in runs}
        needed = (item.run for item in stage.runs if item.run.number in numbers and item.run.command.key in commands)
        runs = [run._replace(command=commands[run.command.key]) for run in needed]
    requested = [(run.command, run.seed) for run in runs]
    if not (is_whole or select_runs.runs_to_submit(requested, state)):
        return None
    tracker = last.tracker.input_tracker(stage.name)
    versions = SweepVersions(state.store, tracker.may_write, stage.plan.sweep.settings)
    options = SubmitOptions(False, False, False, None, is_selection=not is_whole)
    submission = Submission(tracker, state, stage.plan, versions, requested, options, last.chosen_backend)
    submission.numbers = {run.key: run.number for run in runs}
    preflight.enforce(preflight.check_writable(state.store.folder), stage.plan.sweep.settings)
    try:
        submission.check()
    except VersionConflict as error:
        hint = f"nothing was submitted; `htsweep submit {shlex.quote(stage.name)}` asks what to do about it"
        raise HtsweepError(f"in the earlier stage {stage.name}, {error}", hint) from None
    return submission


def send_in_order(submissions: list[Submission]) -> list[Sent]:
    """Submit the stages, and return a result for each.

    Without a controller job, a stage cannot wait as placeholders. The results then stop before that stage.
    """
    for submission in submissions if submissions[1:] else ():
        if submission.due or submission.starts_search:
            _ = submission.specs  # an error in any stage must come before the first is queued
    results = []
    for submission in submissions:
        tracker = submission.tracker
        if submission.is_deferred and tracker.may_write and not tracker.backend(submission.backend).has_controller_job:
            break
        results.append(submission.send())
        if submission is not submissions[-1]:
            _require_planned_numbers(submission)
    return results


def _require_planned_numbers(submission: Submission) -> None:
    """Raise if another command took the run numbers by which the later stages name their inputs."""
    runs = submission.state.runs
    if not submission.starts_search and any(
        key in runs and runs[key].run.number != n for key, n in submission.numbers.items()
    ):
        problem = f"another command submitted runs of {submission.state.store.name} at the same time"
        raise HtsweepError(problem, "run this command again")
