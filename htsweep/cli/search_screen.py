"""The text that shows a search's plan and progress."""

from __future__ import annotations

import shlex
import statistics
from collections.abc import Iterator

from htsweep.cli import screen
from htsweep.engine.searches.standing import Standing
from htsweep.engine.status import Status
from htsweep.planners.search_values import shared_names
from htsweep.units import plural, show_time

ROWS = 10


def _subject(search_status: Standing) -> str:
    """Return a short description of what the search does."""
    search = search_status.search
    names = ", ".join(shared_names(search.groups))
    if search.until_decided:
        tasks = f" on {plural(len(search.groups), 'task')} ({names})" if names else ""
        return f"sequential test of {', '.join(search.until_decided.between)}{tasks}"
    return f"tuning of {plural(len(search.groups), 'group')}, one for each {names}" if names else "tuning"


def plan(status: Status, search_status: Standing) -> Iterator[str]:
    """Yield the lines of `show` that list the search's stages and their cost."""
    search = search_status.search
    yield from screen.wrap(f"later runs depend on these runs' results: {_subject(search_status)}")
    if search.repeats:
        yield from screen.wrap(f"{search.repeats[0]} is a repeat, so each configuration is counted once per value")
    if search.tune and search.tune.sampler:
        yield from screen.wrap(
            f"Optuna samples {search.tune.trials:,} configurations per group, {search.tune.parallel:,} at a time"
        )
    rows = [(stage.name, f"{stage.settings:,}", stage.seeds, f"{stage.runs:,}") for stage in search_status.plan]
    yield from screen.table([("", "configurations", "seeds each", "runs added"), *rows], 1)
    if search.tune:
        grid_runs = search_status.grid_runs
        share = f"{search_status.runs / grid_runs:.0%} of the {grid_runs:,} of a grid with {search.counts[-1]} seeds"
        cost = f"{plural(search_status.runs, 'run')} in total, {share}"
    else:
        cost = f"{search_status.plan[0].runs:,} to {plural(search_status.runs, 'run')} in total"
    if times := [
        run_status.outcome["seconds"] for run_status in status.runs if run_status.outcome and run_status.state == "done"
    ]:
        cost += f"; judging by the done runs, {show_time(search_status.runs * statistics.fmean(times))} of run time"
    yield from screen.wrap(cost)


def progress(status: Status, search_status: Standing, everything: bool) -> Iterator[str]:
    """Yield the lines of `status` that show the stage of each group, and the next step."""
    yield from screen.wrap(f"search {search_status.state}: {_subject(search_status)}")
    unfinished = [group for group in search_status.courses if not group.is_over]
    if unfinished:
        shown = search_status.courses if everything or len(search_status.courses) <= ROWS else unfinished[:ROWS]
        rows = []
        for group in shown:
            counts = ("", "") if group.is_over else (group.settings, len(group.awaited))
            rows.append([group.group.title or "all", group.stage, *counts])
        yield from screen.table([["", "stage", "configurations", "pending runs"], *rows], 2)
        if len(shown) < len(search_status.courses):
            yield f"... and {len(search_status.courses) - len(shown):,} more; --all shows them"
    if search_status.ending and search_status.ending.problem:
        yield from screen.wrap(f"{search_status.ending.problem}; {search_status.ending.hint}")
    for warning in search_status.doubts:
        yield from screen.note(warning)
    if unfinished and search_status.state != "live":
        yield f"`{status.resubmission}` continues the search"
    elif not unfinished and any(run_status.state == "new" for run_status in status.unsent):
        yield f"next: {status.resubmission}  # for the added configurations"
    elif not unfinished:
        yield f"next: htsweep {'best' if search_status.search.tune else 'compare'} {shlex.quote(status.sweep)}"
