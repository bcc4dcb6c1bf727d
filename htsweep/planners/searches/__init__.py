"""Searches: plans whose later runs depend on the results of earlier ones.

Each decision is recorded under a decision key. A search is replayed through its recorded decisions, and the next
decision is made only when its runs have finished. The caller must record a new decision before submitting its runs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from htsweep.model.errors import HtsweepError
from htsweep.model.values import Command, check_run_count, unique_commands
from htsweep.planners.base import Plan, PlannerInput
from htsweep.planners.search_records import Search, SearchStage, grouping_parameters
from htsweep.planners.searches import build_search, successive_halving, until_decided
from htsweep.planners.searches.replay import GroupProgress, NotReady


def plan_search(plan: Plan, context: PlannerInput) -> Plan:
    """Build the sweep's search, and keep only the runs that the search has asked for so far."""
    sweep, commands = plan.sweep, unique_commands(command for command, _ in plan.runs)
    tune, until = sweep.settings.tune, sweep.settings.until_decided
    if tune and until:
        hint = "tune first, and then compare the winners that `htsweep best -o` writes"
        raise HtsweepError(f"{sweep.name} cannot both be tuned and run until decided", hint)
    if sweep.space and any(source.is_best_of for source in sweep.sources):
        raise HtsweepError(f"{sweep.name} cannot use tune.sampler with `best_of`", "use `random` without a sampler")
    if tune:
        search = build_search.build_tuning(sweep, tune, commands)
    else:
        assert until
        search = build_search.build_until_decided(sweep, until, commands, plan.seed_count)
    check_run_count(sum(stage.runs for stage in outline_search(search)), f"the search of {sweep.name}")
    warnings = (*plan.warnings, *_warn_of_mixed_tasks(search, commands), *_warn_of_guessed_tasks(search, commands))
    runs = [run for progress in replay_search(search, context) for run in progress.runs.values()]
    return replace(plan, runs=runs, search=search, warnings=warnings)


def replay_search(search: Search, context: PlannerInput) -> list[GroupProgress]:
    """Take each group as far as its recorded decisions and its results allow. An error stops only its own group."""
    replay = successive_halving.replay_rounds if search.tune else until_decided.replay_looks
    groups = [GroupProgress(search, group, context) for group in search.groups]
    for progress in groups:
        try:
            with suppress(NotReady):
                replay(progress)
                progress.stage, progress.is_finished = "finished", True
        except HtsweepError as error:
            progress.error = error
    return groups


def outline_search(search: Search) -> list[SearchStage]:
    return successive_halving.outline(search) if search.tune else until_decided.outline(search)


def _warn_of_mixed_tasks(search: Search, commands: Sequence[Command]) -> Iterator[str]:
    if search.tune and search.tune.for_each is not None:
        for name in build_search.task_parameters(commands, search.repeats):
            if any(build_search.group_commands(group.commands, [name])[1:] for group in search.groups):
                yield f"tuning compares the values of {name}; if {name} is the task, add it to tune.for_each"


def _warn_of_guessed_tasks(search: Search, commands: Sequence[Command]) -> Iterator[str]:
    """Warn if a parameter beside the task is treated as a task too, since it may be a grid meant for tuning."""
    if not search.until_decided or search.until_decided.for_each is not None:
        return
    tasks = build_search.task_parameters(commands, search.repeats)
    expected = (*tasks, *commands[0].identifying_labels)
    others = [name for name in grouping_parameters(search.groups) if name not in expected]
    if tasks and others:
        yield (
            f"the methods are compared at each value of {', '.join(others)}, as on a task; "
            "to compare each at its best, write the winners with `htsweep best -o` first"
        )
