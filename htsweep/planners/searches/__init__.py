"""Searches: plans whose later runs depend on the results of earlier ones.

Each decision has a question, which names its record. A course follows the decisions that are on record, and makes
the next only once its runs have ended; whoever asked must record that before sending anything for it.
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


def plan(so_far: Plan, known: Known) -> Plan:
    sweep, commands = so_far.sweep, distinct(command for command, _ in so_far.runs)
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
        search = describing.comparison(sweep, until, commands, so_far.seed_count)
    check_size(sum(stage.runs for stage in outline(search)), f"the search of {sweep.name}")
    warnings = (*so_far.warnings, *_of_mixed_tasks(search, commands), *_of_guessed_tasks(search, commands))
    runs = [run for course in follow(search, known) for run in course.runs.values()]
    return replace(so_far, runs=runs, search=search, warnings=warnings)


def follow(search: Search, known: Known) -> list[Course]:
    courses = [Course(search, group, known) for group in search.groups]
    for course in courses:
        try:
            with suppress(Pending):
                (race if search.tune else until_decided).follow(course)
                course.stage, course.is_over = "finished", True
        except HtsweepError as problem:
            course.problem = problem
    return courses


def outline(search: Search) -> list[Stage]:
    return (race if search.tune else until_decided).outline(search)


def _of_mixed_tasks(search: Search, commands: Sequence[Command]) -> Iterator[str]:
    if search.tune and search.tune.for_each is not None:
        for name in grouping.tasks(commands, search.repeats):
            if any(len({str(grouping.values(one, [name])) for one in group.commands}) > 1 for group in search.groups):
                yield f"the values of {name} race against each other; if it is the task, add it to tune.for_each"


def _of_guessed_tasks(search: Search, commands: Sequence[Command]) -> Iterator[str]:
    """Beside a parameter that is named like a task, a further one may well be a grid that was meant for tuning."""
    if not search.until_decided or search.until_decided.for_each is not None:
        return
    tasks = grouping.tasks(commands, search.repeats)
    others = [name for name in shared_names(search.groups) if name not in (*tasks, *commands[0].variant)]
    if tasks and others:
        yield (
            f"the methods are compared at each value of {', '.join(others)}, as on a task; "
            "to compare each at its best, write the winners with `htsweep best -o` first"
        )
