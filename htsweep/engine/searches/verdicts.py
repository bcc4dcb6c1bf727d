"""The results of the sequential test of `--until-decided`, as a table."""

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


def table(status: Standing, runs: Sequence[RunStatus], display_names: Wording) -> Table:
    """Return a table with a row for each task and each pair of methods among these runs."""
    shown = {run_status.run.command.key for run_status in runs}
    names = shared_names(status.search.groups)
    rows, entries = [], []
    for progress in status.courses:
        task = [params.typed(progress.group.values[name]) if name in progress.group.values else None for name in names]
        methods = status.search.configurations(command for command in progress.group.commands if command.key in shown)
        for (a, *_), (b, *_) in itertools.combinations(methods.values(), 2):
            cells, pair = _of_pair(progress, a, b)
            rows.append([*task, _title(status, a, display_names), _title(status, b, display_names), *cells])
            entries += pair
    caption = "no test has been made yet"
    if last := latest(status):
        caption = f"{last.score} ({'lower' if last.lower else 'higher'} is better), with seeds added until decided"
    columns = ["seeds", "mean A", "mean B", "B-A", "verdict"]
    notes = [METHOD, *_of_failures(entries), *_of_other_runs(status, runs), *_of_state(status), *status.doubts]
    return Table(caption, [*names, "A", "B"], columns, rows, notes, wording=display_names)


def latest(status: Standing) -> Decision | None:
    return next((progress.decisions[-1] for progress in status.courses if progress.decisions), None)


def _title(status: Standing, command: Command, display_names: Wording) -> str:
    assert status.search.until_decided
    values = grouping.values(command, status.search.until_decided.between)
    labels = {name: display_names.value(name, params.typed(value)) for name, value in values.items()}
    parts = [params.show(text) if isinstance(text, str) else f"{name}={values[name]}" for name, text in labels.items()]
    return " ".join(parts) or "-"


def _of_pair(progress: Course, a: Command, b: Command) -> tuple[list[Any], list[Entry]]:
    """Return the cells for the last look at two methods, and the entries that it was based on."""
    search = progress.search
    keys = search.configuration(a), search.configuration(b)
    for decision in reversed(progress.decisions):
        for verdict in decision.verdicts:
            if decision.pair(verdict, search) == set(keys):
                entries = [ruling.entry for ruling in decision.rulings]
                entries = [entry for entry in entries if search.configuration(entry.command) in keys]
                results = search.results(entries)
                first, second = results[keys[0]], results[keys[1]]
                cells = [f"{len(first.runs)}/{len(second.runs)}", mean_cell(first), mean_cell(second)]
                gap = None if first.failed or second.failed else second.mean - first.mean
                return [*cells, gap, _words(progress, decision, verdict, a, first, second)], entries
    return [None, None, None, None, "not yet decided"], []


def _words(progress: Course, decision: Decision, verdict: Verdict, a: Command, *results: Results) -> str:
    if verdict.obstacle:
        return f"no verdict: {verdict.obstacle}"
    unreliable = [name for name, result in zip("AB", results) if not is_reliable(result.failed, len(result.runs))]
    if verdict.better is None and progress.is_over and len(unreliable) == 1:
        return f"no verdict: {unreliable[0]} fails too often to win"
    if verdict.better is None:
        return "cannot be told apart" if progress.is_over else "not yet decided"
    better = progress.search.configuration(decision.rulings[verdict.better].entry.command)
    return "A is better" if better == progress.search.configuration(a) else "B is better"


def _of_failures(entries: list[Entry]) -> Iterator[str]:
    failed = {(entry.command.key, seed) for entry in entries for seed in (*entry.crashed, *entry.unscored)}
    if failed:
        yield f"{plural(len(failed), 'run')} failed or ended in NaN: in no mean, and tested as their task's worst score"


def _of_other_runs(search_status: Standing, runs: Sequence[RunStatus]) -> Iterator[str]:
    tested = {key for progress in search_status.courses for key in progress.runs}
    if count := sum(status.state == "done" and status.run.key not in tested for status in runs):
        yield f"left out: {plural(count, 'done run')} of seeds or commands that the test did not ask for"


def _of_state(status: Standing) -> Iterator[str]:
    if status.state != "finished":
        yield f"the search is {status.state}; `htsweep status` says more"
