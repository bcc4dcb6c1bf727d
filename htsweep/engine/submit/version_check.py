"""The check before a submission that new runs will not be averaged with runs of another version."""

from __future__ import annotations

import functools
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from htsweep.engine.state.tracker import SweepState
from htsweep.engine.submit import select_runs, stage_payload
from htsweep.engine.versions.changes import PACKAGE_PREFIX, Change, changed_names
from htsweep.engine.versions.external_packages import external_key
from htsweep.engine.versions.stale_runs import SHORT_ID_LENGTH, VERSIONED_STATES, SweepVersions, stale_note
from htsweep.engine.versions.version import PlannedVersion, StoredVersion, Version
from htsweep.model.errors import HtsweepError, VersionConflict
from htsweep.model.units import format_list, plural
from htsweep.model.values import NO_SEED, Command, Label, RunRequest, unique_commands
from htsweep.planners.base import Plan, RespelledNumber
from htsweep.run_status import RunStatus
from htsweep.staging import git
from htsweep.staging.file_hashes import FileHashes
from htsweep.store.batch import Batch
from htsweep.util.console import log, silenced


@dataclass(frozen=True)
class SubmitOptions:
    """The options of `submit` that decide which runs are submitted."""

    rerun: bool
    rerun_stale: bool
    accept_changes: bool
    limit: int | None
    is_selection: bool  # whether runs were chosen with --run or -w

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 0:
            raise HtsweepError(f"the limit must be 0 or more, got {self.limit}")
        if self.rerun_stale and self.accept_changes:
            raise HtsweepError("--rerun-stale and --accept-changes contradict each other", "give one of them")

    @property
    def reruns(self) -> bool:
        return self.rerun or self.rerun_stale

    @property
    def is_whole_sweep(self) -> bool:
        return not self.is_selection and self.limit is None


def check_versions(
    state: SweepState,
    versions: SweepVersions,
    sweep_plan: Plan,
    requested: list[RunRequest],
    options: SubmitOptions,
    like: StoredVersion | None,
    backend: str,
) -> tuple[list[RunRequest], list[RunRequest]]:
    """Return the runs that the submission covers, and those of them to submit.

    Raises `VersionConflict` if they would be averaged with runs of another version.
    """
    project, hashes = state.store.project, FileHashes(state.store.project)
    due = requested if options.rerun else select_runs.runs_to_submit(requested, state)
    if not (options.reruns or options.accept_changes):
        _refuse_moved_revisions(state, sweep_plan, due)
    with ExitStack() as stack:

        @functools.cache
        def planned(labels: tuple[Label, ...]) -> Version:
            """Return the version for runs with these labels. It is lazy, since it may check out a revision."""
            sweep = replace(sweep_plan.sweep, settings=sweep_plan.settings_for(labels))
            with silenced():
                revision = stack.enter_context(git.open_revision(project.root, sweep.settings.commit))
            area = stage_payload.staging_area(project, sweep.settings, backend)
            return PlannedVersion(area, sweep, revision, hashes, state.may_write)

        def new_version(command: Command) -> Version:
            return like or planned(tuple(label for label in command.labels if label.identifies))

        due = _VersionCheck(state, versions, sweep_plan, new_version).check(requested, due, options)
    if state.may_write:
        hashes.save()
    if options.limit is not None:
        return due, due
    if options.rerun_stale:
        requested = list({(command.key, seed): (command, seed) for command, seed in (*requested, *due)}.values())
    return requested, due


def _refuse_moved_revisions(state: SweepState, sweep_plan: Plan, due: list[RunRequest]) -> None:
    """Raise if an A/B side names a branch that has moved since the side's earlier runs."""
    for label in {label for labels in select_runs.by_variant(due) for label in labels if label in sweep_plan.settings}:
        revision = sweep_plan.settings_for([label]).commit
        runs = (status for status in state.runs.values() if label in status.run.command.labels)
        done = (status for status in runs if status.state == "done")
        commits = {str(status.batch.payload.commit) for status in done if status.batch} if revision else set()
        if commits and (moved := commits - {now := git.resolve_commit(state.store.project.root, revision)}):
            then = min(moved)[:10]
            problem = f"the {label.name} {label.value} ran with commit {then}, but {revision} is now {now[:10]}"
            raise HtsweepError(problem, f"give the {label.name} another name or that commit, or use --rerun")


def warn_of_other_revisions(state: SweepState, sweep_plan: Plan) -> None:
    """Warn that runs from another `--commit` are skipped: a revision is not part of a run's identity."""
    if sweep_plan.settings:
        return
    batches = {status.batch for status in state.runs.values()}
    without_side = [batch for batch in batches if batch and not batch.runs[0].command.identifying_labels]
    if others := {batch.settings.commit for batch in without_side} - {"", sweep_plan.sweep.settings.commit}:
        log.warning(f"runs that were submitted with --commit {min(others)} are skipped; --rerun repeats them")


@dataclass
class _VersionCheck:
    """Compares the submitted runs with the version that new runs are about to get."""

    state: SweepState
    versions: SweepVersions
    sweep_plan: Plan
    new_version: Callable[[Command], Version]

    def check(self, requested: list[RunRequest], due: list[RunRequest], options: SubmitOptions) -> list[RunRequest]:
        """Apply the options, and return the runs to submit.

        In a search, any configuration may get more runs later, so all of them are checked.
        """
        commands = unique_commands(command for command, _ in requested)
        searched = []
        if self.sweep_plan.search and options.is_whole_sweep:
            from htsweep.engine.state import search_state

            if due or not search_state.search_has_finished(self.state, self.sweep_plan.search):
                searched = commands
        stale = self.find_stale(commands)
        if options.rerun_stale:
            due = self.add_reruns(due, stale, requested, options)
            due = self.add_reruns(due, self.find_conflicts(due, searched), requested, options)
        if options.limit is not None:
            due = select_runs.spread_sample(due, options.limit)
        conflicts = {} if options.rerun_stale else self.find_conflicts(due, searched)
        if options.accept_changes:
            changes = conflicts or stale or self.versions.package_changes(self.sibling_runs(commands))
            self.accept(changes, options.is_selection)
            stale = self.find_stale(commands)
        elif conflicts or self.sweep_plan.respellings:
            self.refuse(conflicts or stale, self.sweep_plan.respellings)
        if stale:
            self.add_stale_note(stale, due)
        return due

    def add_stale_note(self, stale: Mapping[int, list[Change]], due: list[RunRequest]) -> None:
        replaced = {(command.key, seed) for command, seed in due}
        if kept := [item.run.number for item in self.runs_numbered(stale) if item.run.key not in replaced]:
            self.state.notes.append(stale_note(self.state.store.name, [changed_names(stale[run]) for run in kept]))

    def add_reruns(
        self, due: list[RunRequest], numbers: Collection[int], requested: list[RunRequest], options: SubmitOptions
    ) -> list[RunRequest]:
        """Add these runs to `due`, with their current commands. This includes seeds beyond the requested count."""
        commands = {command.key: command for command, _ in requested}
        selected = {(command.key, seed) for command, seed in requested}
        runs = {(command.key, seed): (command, seed) for command, seed in due}
        reruns = [item.run for item in self.runs_numbered(numbers)]
        for _, command, seed in sorted(reruns, key=lambda run: run.number):
            if command.key in commands and ((command.key, seed) in selected or not options.is_selection):
                runs.setdefault((command.key, seed), (commands[command.key], seed))
        return list(runs.values())

    def sibling_runs(self, commands: Iterable[Command]) -> list[RunStatus]:
        """Return the done and active runs of these commands' configurations."""
        runs = [status for status in self.state.runs.values() if status.state in VERSIONED_STATES]
        if any(seed != NO_SEED for _, seed in self.sweep_plan.runs[:1]):  # an unseeded run is not averaged with these
            runs = [status for status in runs if status.run.seed != NO_SEED]
        configurations = set(map(self.versions.configuration_hash, unique_commands(commands))) if runs else ()
        return [status for status in runs if self.versions.configuration_hash(status.run.command) in configurations]

    def find_stale(self, commands: Iterable[Command]) -> dict[int, list[Change]]:
        """Return the changes since each stale run of these commands. Code that was pinned on purpose is never stale."""

        def current(batch: Batch) -> Version | None:
            new = self.new_version(batch.runs[0].command)
            by_option = batch.request and "commit" in batch.request.overrides and not new.settings.commit
            return None if batch.payload.pinned or by_option else new

        return self.versions.find_stale(self.sibling_runs(commands), current, unknown=None)

    def find_conflicts(self, due: Sequence[RunRequest], searched: Iterable[Command]) -> dict[int, list[Change]]:
        """Return the changes since each run that would be averaged with `due`, or with later runs of `searched`."""
        replaced = {(command.key, seed) for command, seed in due}
        runs = self.sibling_runs([*(command for command, _ in due), *searched])
        kept = [status for status in runs if status.run.key not in replaced]
        read = self.versions.read_by_configuration(runs) | self.versions.read_by_configuration(kept)
        conflicts = {}
        for status in kept:
            run = self.versions.run_dependencies(status, read.get(self.versions.configuration_hash(status.run.command)))
            if changes := run.changes(self.new_version(status.run.command)):
                conflicts[status.run.number] = changes
        return conflicts

    def runs_numbered(self, numbers: Collection[int]) -> list[RunStatus]:
        return [status for status in self.state.runs.values() if status.run.number in numbers]

    def accept(self, by_run: Mapping[int, list[Change]], is_selection: bool) -> None:
        """Record the changes as accepted. If runs were selected, this applies only to their configurations."""
        if not by_run:
            return
        comparer, changes = self.versions.comparer, {change for changes in by_run.values() for change in changes}
        selected = {self.versions.configuration_hash(status.run.command) for status in self.runs_numbered(by_run)}
        record = comparer.accept(changes, selected if is_selection else None)
        scope = plural(len(selected), "selected configuration") if is_selection else "every sweep of the project"
        if comparer.may_write:
            undo = f"to undo that, delete {self.state.store.project.display_path(record)}"
            log.info(f"accepted the change of {format_list(changed_names(changes))} for {scope}; {undo}")

    def refuse(self, by_run: Mapping[int, list[Change]], respellings: Sequence[RespelledNumber]) -> None:
        """Raise one error that lists everything that `--accept-changes` would accept, so that nothing is hidden."""
        runs, sweep = self.runs_numbered(by_run), self.state.store.name
        changed = changed_names(change for changes in by_run.values() for change in changes)
        problems = [f"{name} was written {before} and is now {after}" for name, before, after in respellings[:3]]
        if by_run:
            count = plural(len(runs), "run")
            problems.append(f"{format_list(changed)} changed after {count} of {sweep} had been submitted")
        consequence = "That would repeat runs" if respellings else "New runs would be averaged with them"
        choices: list[tuple[str, object, str]] = [
            ("rerun_stale", True, "run the earlier runs again too"),
            ("accept_changes", True, "the change does not affect results"),
        ]
        # Only the user can install earlier versions of packages that were not staged.
        is_unstaged = any(external_key(item) or (item.payload and item.payload.packages) for item in runs)
        is_lost = is_unstaged and any(name.startswith(PACKAGE_PREFIX) for name in changed)
        if not (respellings or is_lost):
            siblings = self.sibling_runs(status.run.command for status in runs)
            batches = (status.batch for status in siblings if status.batch)
            batch = self.versions.representative_batch(self.versions.dependencies_by_run(siblings).values(), batches)
            version_id = batch.version_id[:SHORT_ID_LENGTH]
            choices.append(("like", version_id, "give the new runs the earlier code and settings"))
        hint = f"`htsweep diff {shlex.quote(sweep)}` shows what has changed" if by_run else ""
        if is_lost:
            hint += "; to continue as before, install the earlier packages again"
        raise VersionConflict(f"{'; '.join(problems)}. {consequence}", choices, hint)
