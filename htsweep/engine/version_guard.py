"""Before a submission: never add runs to a configuration whose other runs have another version, unless told how."""

from __future__ import annotations

import functools
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from htsweep.engine import orders, plan, prepare
from htsweep.engine.tracker import Survey
from htsweep.engine.versions import external
from htsweep.engine.versions.changes import PACKAGE, Change, names
from htsweep.engine.versions.runs import COUNTING, SHORT, Versions, stale_note
from htsweep.engine.versions.version import Planned, Stored, Version
from htsweep.errors import HtsweepError
from htsweep.planners.base import Plan, Respelling
from htsweep.progress import log, silenced
from htsweep.staging import git
from htsweep.staging.indexes import Hashes
from htsweep.states import RunStatus
from htsweep.store.batch import Batch
from htsweep.units import listed, plural
from htsweep.values import Command, Label, Wanted, distinct


class ChangedExperiment(HtsweepError):
    """A submission would mix versions. `choices` has each way on: its keyword of `submit`, a value, and its effect."""

    def __init__(self, problem: str, choices: Sequence[tuple[str, object, str]], more: str = "") -> None:
        flags = [f"--{key.replace('_', '-')}{'' if value is True else f' {value}'}" for key, value, _ in choices]
        lines = [f"  {flag:{max(map(len, flags))}}  {effect}" for flag, (_, _, effect) in zip(flags, choices)]
        super().__init__(
            problem, "\n".join(["nothing was submitted; add one of these:", *lines, *filter(None, [more])])
        )
        self.choices, self.flags, self.more = choices, flags, more


@dataclass(frozen=True)
class Options:
    """What the user has asked of a submission."""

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
    def repeats(self) -> bool:
        return self.rerun or self.rerun_stale

    @property
    def is_whole(self) -> bool:
        return not self.is_selection and self.limit is None


def check(
    survey: Survey,
    versions: Versions,
    made: Plan,
    asked: list[Wanted],
    options: Options,
    like: Stored | None,
    backend: str,
) -> tuple[list[Wanted], list[Wanted]]:
    """Return the runs that the submission is about, and those of them that are due.

    Raises ChangedExperiment if they would be averaged with runs of another version.
    """
    project, hashes = survey.store.project, Hashes(survey.store.project)
    due = asked if options.rerun else plan.due(asked, survey)
    if not (options.repeats or options.accept_changes):
        orders.refuse_moved_revisions(survey, made, due)
    with ExitStack() as stack:

        @functools.cache
        def planned(labels: tuple[Label, ...]) -> Version:
            """A revision is checked out only if there are runs to compare it with."""
            sweep = replace(made.sweep, settings=made.settings_for(labels))
            with silenced():
                revision = stack.enter_context(git.revision(project.root, sweep.settings.commit))
            area = prepare.area_for(project, sweep.settings, backend)
            return Planned(area, sweep, revision, hashes, survey.may_write)

        def new(command: Command) -> Version:
            return like or planned(tuple(label for label in command.labels if label.identifies))

        due = _Guard(survey, versions, made, new).check(asked, due, options)
    if survey.may_write:
        hashes.save()
    if options.limit is not None:
        return due, due
    return list({(run[0].key, run[1]): run for run in (*asked, *due)}.values()) if options.rerun_stale else asked, due


@dataclass
class _Guard:
    survey: Survey
    versions: Versions
    made: Plan
    new: Callable[[Command], Version]  # what a command's runs are about to get

    def check(self, asked: list[Wanted], due: list[Wanted], options: Options) -> list[Wanted]:
        """In a search any configuration may get more runs, and all are compared with each other."""
        commands = distinct(command for command, _ in asked)
        goes_on = self.made.search and options.is_whole and (due or not self._has_finished_its_search())
        stale, more = self.stale(commands), commands if goes_on else []
        if options.rerun_stale:
            due = self._with(due, stale, asked, options)
            due = self._with(due, self.conflicts(due, more), asked, options)
        if options.limit is not None:
            due = plan.trial(due, options.limit)
        conflicts = {} if options.rerun_stale else self.conflicts(due, more)
        if options.accept_changes:
            found = conflicts or stale or self.versions.package_changes(self._counting(commands))
            self.accept(found, options.is_selection)
            stale = self.stale(commands)
        elif conflicts or self.made.respellings:
            self.refuse(conflicts or stale, self.made.respellings)
        replaced = {(command.key, seed) for command, seed in due} if stale else ()
        if rest := [names(stale[item.run.number]) for item in self.runs(stale) if item.run.key not in replaced]:
            self.survey.notes.append(stale_note(self.survey.store.name, rest))
        return due

    def _has_finished_its_search(self) -> bool:
        from htsweep.engine.searches import standing

        return standing.has_finished(self.survey, self.made.search)

    def _with(self, due: list[Wanted], numbers: Collection[int], asked: list[Wanted], options: Options) -> list[Wanted]:
        """Add runs that are to be repeated, each with today's command. Seeds beyond today's count are repeated too."""
        commands = {command.key: command for command, _ in asked}
        selected = {(command.key, seed) for command, seed in asked}
        runs = {(command.key, seed): (command, seed) for command, seed in due}
        for _, command, seed in sorted((item.run for item in self.runs(numbers)), key=lambda run: run.number):
            if command.key in commands and ((command.key, seed) in selected or not options.is_selection):
                runs.setdefault((command.key, seed), (commands[command.key], seed))
        return list(runs.values())

    def _counting(self, commands: Iterable[Command]) -> list[RunStatus]:
        """Return the done and active runs of these commands' configurations."""
        runs = [item for item in self.survey.runs.values() if item.state in COUNTING]
        wanted = set(map(self.versions.configuration, distinct(commands))) if runs else ()
        return [item for item in runs if self.versions.configuration(item.run.command) in wanted]

    def stale(self, commands: Iterable[Command]) -> dict[int, list[Change]]:
        """Return the changes since each stale run of these commands. Code that was pinned on purpose is not stale."""

        def today(batch: Batch) -> Version | None:
            new = self.new(batch.runs[0].command)
            by_option = batch.request and "commit" in batch.request.overrides and not new.settings.commit
            return None if batch.payload.pinned or by_option else new

        return self.versions.stale(self._counting(commands), today, unknown=None)

    def conflicts(self, due: Sequence[Wanted], more: Iterable[Command] = ()) -> dict[int, list[Change]]:
        """Return the changes since each run that would be averaged with the due ones, or with later runs of `more`."""
        replaced = {(command.key, seed) for command, seed in due}
        runs = self._counting([*(command for command, _ in due), *more])
        kept = [item for item in runs if item.run.key not in replaced]
        read = self.versions.read_by_configuration(runs) | self.versions.read_by_configuration(kept)
        found = {}
        for item in kept:
            run = self.versions.of(item, read.get(self.versions.configuration(item.run.command)))
            if changes := run.changes(self.new(item.run.command)):
                found[item.run.number] = changes
        return found

    def runs(self, numbers: Collection[int]) -> list[RunStatus]:
        return [item for item in self.survey.runs.values() if item.run.number in numbers]

    def accept(self, found: Mapping[int, list[Change]], is_selection: bool) -> None:
        """With a selection of runs, the user speaks only of their configurations."""
        if not found:
            return
        comparer, changes = self.versions.comparer, {change for changes in found.values() for change in changes}
        selected = {self.versions.configuration(item.run.command) for item in self.runs(found)}
        record = comparer.accept(changes, selected if is_selection else None)
        whom = plural(len(selected), "selected configuration") if is_selection else "every sweep of the project"
        if comparer.may_write:
            undo = f"to undo that, delete {self.survey.store.project.shown(record)}"
            log.info(f"accepted the change of {listed(names(changes))} for {whom}; {undo}")

    def refuse(self, found: Mapping[int, list[Change]], respellings: Sequence[Respelling]) -> None:
        """One question has all that an answer would settle, so that no change is accepted unseen."""
        runs, sweep = self.runs(found), self.survey.store.name
        changed = names(change for changes in found.values() for change in changes)
        problems = [f"{name} was written {before} and is now {after}" for name, before, after in respellings[:3]]
        if found:
            problems.append(f"{listed(changed)} changed after {plural(len(runs), 'run')} of {sweep} had been submitted")
        then = "That would repeat runs" if respellings else "New runs would be averaged with them"
        choices: list[tuple[str, object, str]] = [
            ("rerun_stale", True, "run those again too"),
            ("accept_changes", True, "the change does not affect results"),
        ]
        # Only the user can install earlier versions of packages that were not staged.
        is_unstaged = any(external.key(item) or (item.batch and item.batch.payload.packages) for item in runs)
        is_lost = is_unstaged and any(name.startswith(PACKAGE) for name in changed)
        if not (respellings or is_lost):
            every = self._counting(item.run.command for item in runs)
            batches = (item.batch for item in every if item.batch)
            usual = self.versions.standing_for(self.versions.together(every).values(), batches).code[:SHORT]
            choices.append(("like", usual, "give the new runs that code and those settings"))
        more = f"`htsweep diff {shlex.quote(sweep)}` shows what has changed" if found else ""
        if is_lost:
            more += "; to go on as before, install the earlier packages again"
        raise ChangedExperiment(f"{'; '.join(problems)}. {then}", choices, more)
