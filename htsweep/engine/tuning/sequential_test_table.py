"""The results of the sequential test of `--until-decided`, as a table."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from htsweep.analysis.ranking import ConfigScores, SeedScores, is_reliable
from htsweep.analysis.tables.table import Table, mean_cell
from htsweep.config.analysis_settings import DisplayNames
from htsweep.engine.state.search_state import SearchStatus
from htsweep.model import parameters
from htsweep.model.units import plural
from htsweep.model.values import Command
from htsweep.planners.search_records import Decision, PairVerdict, grouping_parameters
from htsweep.planners.searches import build_search
from htsweep.planners.searches.replay import GroupProgress
from htsweep.run_status import RunStatus

METHOD_NOTE = (
    "the verdicts are those of a group-sequential test: among equal methods, the chance that any is false is at most "
    "5%. Differences look larger where the test stopped early"
)


def verdict_table(status: SearchStatus, runs: Sequence[RunStatus], display_names: DisplayNames) -> Table:
    """Return a table with a row for each task and each pair of methods among these runs."""
    shown = {item.run.command.key for item in runs}
    names = grouping_parameters(status.search.groups)
    rows, entries = [], []
    for progress in status.groups:
        values = progress.group.values
        task = [parameters.parse_value(values[name]) if name in values else None for name in names]
        methods = status.search.by_configuration(command for command in progress.group.commands if command.key in shown)
        for (a, *_), (b, *_) in itertools.combinations(methods.values(), 2):
            cells, pair = _pair_cells(progress, a, b)
            titles = [_method_title(status, method, display_names) for method in (a, b)]
            rows.append([*task, *titles, *cells])
            entries += pair
    caption = "no test has been made yet"
    if last := latest_decision(status):
        caption = f"{last.score} ({'lower' if last.lower else 'higher'} is better), with seeds added until decided"
    columns = ["seeds", "mean A", "mean B", "B-A", "verdict"]
    notes = [METHOD_NOTE, *_run_notes(status, runs, entries), *status.warnings]
    return Table(caption, [*names, "A", "B"], columns, rows, notes, display_names=display_names)


def latest_decision(status: SearchStatus) -> Decision | None:
    return next((progress.decisions[-1] for progress in status.groups if progress.decisions), None)


def _method_title(status: SearchStatus, command: Command, display_names: DisplayNames) -> str:
    assert status.search.until_decided
    values = build_search.parameter_values(command, status.search.until_decided.between)
    labels = {name: display_names.value_label(name, parameters.parse_value(value)) for name, value in values.items()}
    parts = [
        parameters.format_value(text) if isinstance(text, str) else f"{name}={values[name]}"
        for name, text in labels.items()
    ]
    return " ".join(parts) or "-"


def _pair_cells(progress: GroupProgress, a: Command, b: Command) -> tuple[list[Any], list[SeedScores]]:
    """Return the cells for the last test of two methods, and the scores that it was based on."""
    search = progress.search
    keys = search.configuration_key(a), search.configuration_key(b)
    for decision in reversed(progress.decisions):
        for verdict in decision.verdicts:
            if decision.pair(verdict, search) == set(keys):
                entries = [ruling.entry for ruling in decision.rulings]
                entries = [entry for entry in entries if search.configuration_key(entry.command) in keys]
                results = search.results(entries)
                first, second = results[keys[0]], results[keys[1]]
                cells = [f"{len(first.runs)}/{len(second.runs)}", mean_cell(first), mean_cell(second)]
                gap = None if first.failed or second.failed else second.mean - first.mean
                return [*cells, gap, _verdict_text(progress, decision, verdict, a, first, second)], entries
    return [None, None, None, None, "not yet decided"], []


def _verdict_text(
    progress: GroupProgress, decision: Decision, verdict: PairVerdict, a: Command, *results: ConfigScores
) -> str:
    if verdict.obstacle:
        return f"no verdict: {verdict.obstacle}"
    unreliable = [name for name, result in zip("AB", results) if not is_reliable(result.failed, len(result.runs))]
    if verdict.better is None and progress.is_finished and len(unreliable) == 1:
        return f"no verdict: {unreliable[0]} fails too often to win"
    if verdict.better is None:
        return "cannot be told apart" if progress.is_finished else "not yet decided"
    better = progress.search.configuration_key(decision.rulings[verdict.better].entry.command)
    return "A is better" if better == progress.search.configuration_key(a) else "B is better"


def _run_notes(status: SearchStatus, runs: Sequence[RunStatus], entries: list[SeedScores]) -> Iterator[str]:
    """Yield notes on the runs that failed, that the test did not use, or that may still come."""
    if failed := {(entry.command.key, seed) for entry in entries for seed in (*entry.crashed, *entry.unscored)}:
        yield f"{plural(len(failed), 'run')} failed or ended in NaN: in no mean, and tested as their task's worst score"
    tested = {key for progress in status.groups for key in progress.runs}
    if count := sum(item.state == "done" and item.run.key not in tested for item in runs):
        yield f"left out: {plural(count, 'done run')} of seeds or commands that the test did not ask for"
    if status.state != "finished":
        yield f"the search is {status.state}; `htsweep status` says more"
