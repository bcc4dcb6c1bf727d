"""Searches: plans whose later runs depend on the results of earlier ones.

Each decision is recorded under a decision key. A search is replayed through its recorded decisions, and the next
decision is made only when its runs have finished. The caller must record a new decision before submitting its runs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from htsweep.errors import HtsweepError
from htsweep.planners.base import Known, Plan
from htsweep.planners.search_values import Search, Stage, shared_names
from htsweep.planners.searches import describing, grouping, race, until_decided
from htsweep.planners.searches.course import Course, Pending
from htsweep.values import Command, check_size, distinct


def plan(plan: Plan, context: Known) -> Plan:
    """Build the sweep's search, if it has one, and keep only the runs that the search has asked for so far."""
    if not plan.sweep.settings.searches:
        return plan
    sweep, commands = plan.sweep, distinct(command for command, _ in plan.runs)
    tune, until = sweep.settings.tune, sweep.settings.until_decided
    if tune and until:
        hint = "tune first, and then compare the winners that `htsweep best -o` writes"
        raise HtsweepError(f"{sweep.name} cannot both be tuned and run until decided", hint)
    if sweep.sources:
        raise HtsweepError(f"{sweep.name} takes its seeds from its sources, so a search cannot choose them")
    if tune:
        search = describing.race(sweep, tune, commands)
    else:
        assert until
        search = describing.comparison(sweep, until, commands, plan.seed_count)
    check_size(sum(stage.runs for stage in outline(search)), f"the search of {sweep.name}")
    warnings = (*plan.warnings, *_of_mixed_tasks(search, commands), *_of_guessed_tasks(search, commands))
    runs = [run for progress in follow(search, context) for run in progress.runs.values()]
    return replace(plan, runs=runs, search=search, warnings=warnings)


def follow(search: Search, context: Known) -> list[Course]:
    """Take each group as far as its recorded decisions and its results allow. An error stops only its own group."""
    replay = race.follow if search.tune else until_decided.follow
    groups = [Course(search, group, context) for group in search.groups]
    for progress in groups:
        try:
            with suppress(Pending):
                replay(progress)
                progress.stage, progress.is_over = "finished", True
        except HtsweepError as error:
            progress.problem = error
    return groups


def outline(search: Search) -> list[Stage]:
    """Return the stages that the search is expected to have."""
    return race.outline(search) if search.tune else until_decided.outline(search)


def _of_mixed_tasks(search: Search, commands: Sequence[Command]) -> Iterator[str]:
    if search.tune and search.tune.for_each is not None:
        for name in grouping.tasks(commands, search.repeats):
            if any(
                len({str(grouping.values(command, [name])) for command in group.commands}) > 1
                for group in search.groups
            ):
                yield f"tuning compares the values of {name}; if {name} is the task, add it to tune.for_each"


def _of_guessed_tasks(search: Search, commands: Sequence[Command]) -> Iterator[str]:
    """Warn if a parameter beside the task is treated as a task too, since it may be a grid meant for tuning."""
    if not search.until_decided or search.until_decided.for_each is not None:
        return
    tasks = grouping.tasks(commands, search.repeats)
    others = [name for name in shared_names(search.groups) if name not in (*tasks, *commands[0].variant)]
    if tasks and others:
        yield (
            f"the methods are compared at each value of {', '.join(others)}, as on a task; "
            "to compare each at its best, write the winners with `htsweep best -o` first"
        )
