"""The text that shows a search's plan and progress."""

from __future__ import annotations

import shlex
import statistics
from collections.abc import Iterator

from htsweep.cli import terminal
from htsweep.engine.state.search_state import SearchStatus
from htsweep.engine.state.status import Status
from htsweep.model.units import format_duration, plural
from htsweep.planners.search_records import grouping_parameters

MAX_ROWS = 10


def _describe_search(search_status: SearchStatus) -> str:
    """Return a short description of what the search does."""
    search = search_status.search
    names = ", ".join(grouping_parameters(search.groups))
    if search.until_decided:
        tasks = f" on {plural(len(search.groups), 'task')} ({names})" if names else ""
        return f"sequential test of {', '.join(search.until_decided.between)}{tasks}"
    return f"tuning of {plural(len(search.groups), 'group')}, one for each {names}" if names else "tuning"


def render_plan(status: Status, search_status: SearchStatus) -> Iterator[str]:
    """Yield the lines of `show` that list the search's stages and their cost."""
    search = search_status.search
    yield from terminal.wrap(f"later runs depend on these runs' results: {_describe_search(search_status)}")
    if search.repeats:
        yield from terminal.wrap(f"{search.repeats[0]} is a repeat, so each configuration is counted once per value")
    if search.tune and search.tune.sampler:
        yield from terminal.wrap(
            f"Optuna samples {search.tune.trials:,} configurations per group, {search.tune.parallel:,} at a time"
        )
    rows = [(stage.name, f"{stage.settings:,}", stage.seeds, f"{stage.runs:,}") for stage in search_status.stages]
    yield from terminal.format_table([("", "configurations", "seeds each", "runs added"), *rows], 1)
    if search.tune:
        grid_runs = search_status.grid_runs
        share = f"{search_status.runs / grid_runs:.0%} of the {grid_runs:,} of a grid with {search.counts[-1]} seeds"
        cost = f"{plural(search_status.runs, 'run')} in total, {share}"
    else:
        cost = f"{search_status.stages[0].runs:,} to {plural(search_status.runs, 'run')} in total"
    if times := [
        run_status.outcome["seconds"] for run_status in status.runs if run_status.outcome and run_status.state == "done"
    ]:
        cost += (
            f"; judging by the done runs, {format_duration(search_status.runs * statistics.fmean(times))} of run time"
        )
    yield from terminal.wrap(cost)


def render_progress(status: Status, search_status: SearchStatus, everything: bool) -> Iterator[str]:
    """Yield the lines of `status` that show the stage of each group, and the next step."""
    yield from terminal.wrap(f"search {search_status.state}: {_describe_search(search_status)}")
    unfinished = [group for group in search_status.groups if not group.is_finished]
    if unfinished:
        shown = search_status.groups if everything or len(search_status.groups) <= MAX_ROWS else unfinished[:MAX_ROWS]
        rows = []
        for group in shown:
            counts = ("", "") if group.is_finished else (group.settings, len(group.awaited))
            rows.append([group.group.title or "all", group.stage, *counts])
        yield from terminal.format_table([["", "stage", "configurations", "pending runs"], *rows], 2)
        if len(shown) < len(search_status.groups):
            yield f"... and {len(search_status.groups) - len(shown):,} more; --all shows them"
    if search_status.ending and search_status.ending.problem:
        yield from terminal.wrap(f"{search_status.ending.problem}; {search_status.ending.hint}")
    for warning in search_status.warnings:
        yield from terminal.format_note(warning)
    if unfinished and search_status.state != "live":
        yield f"`{status.resubmit_command}` continues the search"
    elif not unfinished and any(run_status.state == "new" for run_status in status.unsubmitted):
        yield f"next: {status.resubmit_command}  # for the added configurations"
    elif not unfinished:
        yield f"next: htsweep {'best' if search_status.search.tune else 'compare'} {shlex.quote(status.sweep)}"
