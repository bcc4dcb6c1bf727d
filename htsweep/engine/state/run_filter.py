"""Apply filters to the parameters, seeds and versions of runs. Every command that has -w does it here."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from htsweep.model import parameters
from htsweep.model.constants import VERSION_PARAMETER
from htsweep.model.errors import HtsweepError, suggest
from htsweep.model.filters import Filter, find_passing, suggest_several
from htsweep.store.batch import Batch

_MIN_VERSION_DIGITS = 4


class RunFacts(NamedTuple):
    """What a filter can ask of a run, apart from its scores."""

    params: parameters.Params
    seed: int | None
    batch: Batch | None


def filter_names(rows: Iterable[parameters.Params]) -> list[str]:
    """Return the names that are parameters in a filter. Any other name is a metric."""
    return list(dict.fromkeys(["seed", VERSION_PARAMETER, *(name for row in rows for name in row)]))


def split_by_kind(conditions: Iterable[Filter], names: Sequence[str]) -> tuple[list[Filter], list[Filter]]:
    """Return the filters on parameters, with their names as the runs spell them, and the filters on scores."""
    known = set(map(parameters.normalize_name, names))
    on_params, on_scores = [], []
    for condition in conditions:
        if condition.is_numeric and parameters.normalize_name(condition.name) not in known:
            on_scores.append(condition)
        else:
            on_params.append(condition._replace(name=parameters.resolve_name(condition.name, names)))
    return on_params, on_scores


def match_runs(condition: Filter, runs: Sequence[RunFacts]) -> list[bool | None]:
    """Return whether each run passes a filter on a parameter.

    The answer is None if the filter is a `!=` and the run lacks the parameter, since the program's default is unknown.
    """
    if condition.name == "seed":
        values: list[object] = [run.seed for run in runs]
    elif condition.name == VERSION_PARAMETER:
        prefixes = condition.alternatives
        values = [_find_version(run, prefixes) for run in runs]
    else:
        values = [run.params.get(condition.name) for run in runs]
    passing = find_passing(condition, set(values))
    return [value in passing and (None if value is None and condition.operator == "!=" else True) for value in values]


def _find_version(run: RunFacts, prefixes: Sequence[str]) -> object:
    """Return the prefix that matches a run's version ID, its commit or its ID in tables, or else its `code`."""
    shown = run.params.get(VERSION_PARAMETER)
    if not run.batch:
        return shown
    for prefix in prefixes:
        if run.batch.matches_version(prefix) or (len(prefix) >= _MIN_VERSION_DIGITS and str(shown).startswith(prefix)):
            return prefix
    return run.batch.version_id if shown in (None, "") else shown


def no_match_error(owner: str, conditions: Sequence[Filter], rows: Sequence[parameters.Params]) -> HtsweepError:
    """Return the error for filters that no run passes. `owner` is empty, or a text such as " of train"."""
    problem = f"no run{owner} has {' and '.join(condition.text for condition in conditions)}"
    for condition in conditions:
        if hint := not condition.values[1:] and suggest_several(condition.text):
            return HtsweepError(problem, hint)
        if condition.operator == "=" and condition.values[0].startswith(("<", ">", "!")):
            return HtsweepError(
                problem, "to compare, write it as in 'lr<=0.01' or 'algo!=sac'; in a sweep file, as a list"
            )
        for name in filter_names(rows)[2:]:
            values = {row.get(name) for row in rows} if parameters.is_same_name(name, condition.name) else ()
            if values and not find_passing(condition, values):
                shown = set(map(parameters.format_value, values))
                typed = condition.values[0] if condition.operator == "=" else ""
                return HtsweepError(problem, f"for {name}, {suggest(typed, shown)}")
    return HtsweepError(problem, "`htsweep table` shows the values")
