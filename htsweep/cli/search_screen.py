"""The text that shows a search's plan and progress."""

from __future__ import annotations

import shlex
import statistics
from collections.abc import Iterator
from typing import TYPE_CHECKING

from htsweep.cli import terminal
from htsweep.engine.state.status import Status
from htsweep.model.units import format_duration, plural
from htsweep.planners.search_records import Search, grouping_parameters

if TYPE_CHECKING:
    from htsweep.engine.state.search_state import SearchStatus

MAX_ROWS = 10


def _describe_search(search: Search) -> str:
    names = ", ".join(grouping_parameters(search.groups))
    if search.until_decided:
        tasks = f" on {plural(len(search.groups), 'task')} ({names})" if names else ""
        return f"sequential test of {', '.join(search.until_decided.between)}{tasks}"
    return f"tuning of {plural(len(search.groups), 'group')}, one for each {names}" if names else "tuning"


def render_plan(status: Status, plan: SearchStatus) -> Iterator[str]:
    """Yield the lines of `show` that list the search's stages and their cost."""
    search = plan.search
    yield from terminal.wrap(f"later runs depend on these runs' results: {_describe_search(search)}")
    if search.repeats:
        yield from terminal.wrap(f"{search.repeats[0]} is a repeat, so each configuration is counted once per value")
    if search.tune and search.tune.sampler:
        trials, parallel = search.tune.trials, search.tune.parallel
        yield from terminal.wrap(f"Optuna samples {trials:,} configurations per group, {parallel:,} at a time")
    rows = [(stage.name, f"{stage.settings:,}", stage.seeds, f"{stage.runs:,}") for stage in plan.stages]
    yield from terminal.format_table([("", "configurations", "seeds each", "runs added"), *rows], 1)
    if search.tune:
        grid_runs = plan.grid_runs
        share = f"{plan.runs / grid_runs:.0%} of the {grid_runs:,} of a grid with {search.counts[-1]} seeds"
        cost = f"{plural(plan.runs, 'run')} in total, {share}"
    else:
        cost = f"{plan.stages[0].runs:,} to {plural(plan.runs, 'run')} in total"
    if times := [item.outcome["seconds"] for item in status.runs if item.outcome and item.state == "done"]:
        cost += f"; judging by the done runs, {format_duration(plan.runs * statistics.fmean(times))} of run time"
    yield from terminal.wrap(cost)


def render_progress(status: Status, progress: SearchStatus, everything: bool) -> Iterator[str]:
    """Yield the lines of `status` that show the stage of each group, and the next step."""
    yield from terminal.wrap(f"search {progress.state}: {_describe_search(progress.search)}")
    unfinished = [group for group in progress.groups if not group.is_finished]
    if unfinished:
        shown = progress.groups if everything or len(progress.groups) <= MAX_ROWS else unfinished[:MAX_ROWS]
        rows = []
        for group in shown:
            counts = ("", "") if group.is_finished else (group.configuration_count, len(group.awaited))
            rows.append([group.group.title or "all", group.stage, *counts])
        yield from terminal.format_table([["", "stage", "configurations", "pending runs"], *rows], 2)
        if len(shown) < len(progress.groups):
            yield f"... and {len(progress.groups) - len(shown):,} more; --all shows them"
    if progress.ending and progress.ending.problem:
        yield from terminal.wrap(f"{progress.ending.problem}; {progress.ending.hint}")
    for warning in progress.warnings:
        yield from terminal.format_note(warning)
    if unfinished and progress.state != "live":
        yield f"`{status.resubmit_command}` continues the search"
    elif not unfinished and any(item.state == "new" for item in status.unsubmitted):
        yield f"next: {status.resubmit_command}  # for the added configurations"
    elif not unfinished:
        yield f"next: htsweep {'best' if progress.search.tune else 'compare'} {shlex.quote(status.sweep)}"
