"""A search's plan, and how far it has come."""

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


def _subject(found: Standing) -> str:
    search = found.search
    names = ", ".join(shared_names(search.groups))
    if search.until_decided:
        tasks = f" on {plural(len(search.groups), 'task')} ({names})" if names else ""
        return f"seeds until {', '.join(search.until_decided.between)} is decided{tasks}"
    return f"{plural(len(search.groups), 'race')}, one for each {names}" if names else "1 race"


def plan(status: Status, found: Standing) -> Iterator[str]:
    search = found.search
    yield from screen.wrap(f"later runs depend on those above: {_subject(found)}")
    if search.repeats:
        yield from screen.wrap(f"{search.repeats[0]} is a repeat, so each setting counts once for each of its values")
    if search.tune and search.tune.sampler:
        yield from screen.wrap(
            f"each draws {search.tune.trials:,} settings with Optuna, {search.tune.parallel:,} at a time"
        )
    rows = [(stage.name, f"{stage.settings:,}", stage.seeds, f"{stage.runs:,}") for stage in found.plan]
    yield from screen.table([("", "settings", "seeds each", "runs added"), *rows], 1)
    if search.tune:
        share = (
            f"{found.runs / found.grid_runs:.0%} of the {found.grid_runs:,} of a grid with {search.counts[-1]} seeds"
        )
        cost = f"{plural(found.runs, 'run')} in all, {share}"
    else:
        cost = f"{found.plan[0].runs:,} to {plural(found.runs, 'run')} in all"
    if times := [item.outcome["seconds"] for item in status.runs if item.outcome and item.state == "done"]:
        cost += f"; at the pace of the done ones, {show_time(found.runs * statistics.fmean(times))} of run time"
    yield from screen.wrap(cost)


def progress(status: Status, found: Standing, everything: bool) -> Iterator[str]:
    yield from screen.wrap(f"search {found.state}: {_subject(found)}")
    going = [course for course in found.courses if not course.is_over]
    if going:
        shown = found.courses if everything or len(found.courses) <= ROWS else going[:ROWS]
        rows = [
            [
                course.group.title or "all",
                course.stage,
                *(("", "") if course.is_over else (course.settings, len(course.awaited))),
            ]
            for course in shown
        ]
        yield from screen.table([["", "stage", "settings", "runs to come"], *rows], 2)
        if len(shown) < len(found.courses):
            yield f"... and {len(found.courses) - len(shown):,} more; --all shows them"
    if found.ending and found.ending.problem:
        yield from screen.wrap(f"{found.ending.problem}; {found.ending.hint}")
    for doubt in found.doubts:
        yield from screen.note(doubt)
    if going and found.state != "live":
        yield f"`{status.resubmission}` takes it up again"
    elif not going and any(item.state == "new" for item in status.unsent):
        yield f"next: {status.resubmission}  # for the settings that have been added"
    elif not going:
        yield f"next: htsweep {'best' if found.search.tune else 'compare'} {shlex.quote(status.sweep)}"
