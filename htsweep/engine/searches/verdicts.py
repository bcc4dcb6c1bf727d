"""What the sequential test of `--until-decided` has found, as a table."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from htsweep import params
from htsweep.config.wording import Wording
from htsweep.engine.searches.standing import Standing
from htsweep.planners.search_values import Decision, Verdict, shared_names
from htsweep.planners.searches import grouping
from htsweep.planners.searches.course import Course
from htsweep.results.ranking import Entry, Results, is_reliable
from htsweep.results.table import Table, mean_cell
from htsweep.states import RunStatus
from htsweep.units import plural
from htsweep.values import Command

METHOD = (
    "the verdicts are those of a group-sequential test: among equal methods, the chance that any is false is at most "
    "5%. Differences look larger where the test stopped early"
)


def table(found: Standing, runs: Sequence[RunStatus], wording: Wording) -> Table:
    """A row for each task and pair of methods that these runs are of."""
    shown = {item.run.command.key for item in runs}
    names = shared_names(found.search.groups)
    rows, entries = [], []
    for course in found.courses:
        task = [params.typed(course.group.values[name]) if name in course.group.values else None for name in names]
        methods = found.search.configurations(one for one in course.group.commands if one.key in shown)
        for (a, *_), (b, *_) in itertools.combinations(methods.values(), 2):
            cells, pair = _of_pair(course, a, b)
            rows.append([*task, _title(found, a, wording), _title(found, b, wording), *cells])
            entries += pair
    caption = "no look has been taken yet"
    if last := latest(found):
        caption = f"{last.score} ({'lower' if last.lower else 'higher'} is better), with seeds added until decided"
    columns = ["seeds", "mean A", "mean B", "B-A", "verdict"]
    notes = [METHOD, *_of_failures(entries), *_of_other_runs(found, runs), *_of_state(found), *found.doubts]
    return Table(caption, [*names, "A", "B"], columns, rows, notes, wording=wording)


def latest(found: Standing) -> Decision | None:
    return next((course.decisions[-1] for course in found.courses if course.decisions), None)


def _title(found: Standing, command: Command, wording: Wording) -> str:
    assert found.search.until_decided
    values = grouping.values(command, found.search.until_decided.between)
    labels = {name: wording.value(name, params.typed(value)) for name, value in values.items()}
    return (
        " ".join(
            params.show(label) if isinstance(label, str) else f"{name}={values[name]}" for name, label in labels.items()
        )
        or "-"
    )


def _of_pair(course: Course, a: Command, b: Command) -> tuple[list[Any], list[Entry]]:
    """The cells of their last look, and what it knew of them."""
    search = course.search
    keys = search.configuration(a), search.configuration(b)
    for decision in reversed(course.decisions):
        for verdict in decision.verdicts:
            if decision.pair(verdict, search) == set(keys):
                entries = [one.entry for one in decision.rulings if search.configuration(one.entry.command) in keys]
                first, second = map(search.results(entries).__getitem__, keys)
                cells = [f"{len(first.runs)}/{len(second.runs)}", mean_cell(first), mean_cell(second)]
                gap = None if first.failed or second.failed else second.mean - first.mean
                return [*cells, gap, _words(course, decision, verdict, a, first, second)], entries
    return [None, None, None, None, "not yet decided"], []


def _words(course: Course, decision: Decision, verdict: Verdict, a: Command, *results: Results) -> str:
    if verdict.obstacle:
        return f"no verdict: {verdict.obstacle}"
    unreliable = [name for name, one in zip("AB", results) if not is_reliable(one.failed, len(one.runs))]
    if verdict.better is None and course.is_over and len(unreliable) == 1:
        return f"no verdict: {unreliable[0]} fails too often to win"
    if verdict.better is None:
        return "cannot be told apart" if course.is_over else "not yet decided"
    better = course.search.configuration(decision.rulings[verdict.better].entry.command)
    return "A is better" if better == course.search.configuration(a) else "B is better"


def _of_failures(entries: list[Entry]) -> Iterator[str]:
    failed = {(entry.command.key, seed) for entry in entries for seed in (*entry.crashed, *entry.unscored)}
    if failed:
        yield f"{plural(len(failed), 'run')} failed or ended in NaN: in no mean, and tested as their task's worst score"


def _of_other_runs(found: Standing, runs: Sequence[RunStatus]) -> Iterator[str]:
    tested = {key for course in found.courses for key in course.runs}
    if count := sum(item.state == "done" and item.run.key not in tested for item in runs):
        yield f"left out: {plural(count, 'done run')} of seeds or commands that the test did not ask for"


def _of_state(found: Standing) -> Iterator[str]:
    if found.state != "finished":
        yield f"the search is {found.state}; `htsweep status` says more"
