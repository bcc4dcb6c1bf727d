"""Choosing the groups of runs to compare, and comparing them."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from htsweep.analysis import best_configuration, methods_and_tasks, seed_roles
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import SWEEP, group_by, still_varying
from htsweep.analysis.tables import comparison
from htsweep.analysis.tables.comparison import MethodRuns
from htsweep.analysis.tables.table import Table
from htsweep.datasets import combine
from htsweep.datasets.build import (
    build_dataset,
    format_provenance,
    warn_of_unused_select_by,
)
from htsweep.datasets.dataframe import to_dataframe
from htsweep.datasets.filters import no_match_error, select_group, split_by_kind
from htsweep.datasets.folders import locations
from htsweep.datasets.query import Name, Names, Query, QueryOptions
from htsweep.datasets.sources import RunSource, open_sources
from htsweep.engine.state import search_state
from htsweep.engine.state.search_state import SearchStatus
from htsweep.engine.state.status import Status
from htsweep.engine.tuning import sequential_test_table
from htsweep.model import parameters
from htsweep.model.constants import ROLE_CHOOSING, ROLE_CONFIRMING, VERSION_PARAMETER
from htsweep.model.errors import HtsweepError
from htsweep.model.filters import is_filter, parse_filters, split_filters
from htsweep.model.values import as_string_list

if TYPE_CHECKING:
    import pandas as pd
    from typing_extensions import Unpack


def compare(
    *names: Names, output: Name | None = None, format: str | None = None, **options: Unpack[QueryOptions]
) -> pd.DataFrame:
    """Test sweeps, configurations or sides against each other, as `htsweep compare` does.

    Args:
        *names: Sweeps, followed by any filters such as "lr=0.1". Each filter defines one group.
        output, format: As for `table`.
        **options: The options that choose runs and scores, as for `table`.

    Returns:
        The comparison as a DataFrame. Its `attrs` hold the `caption` and the `notes`, which are also logged.

    Raises:
        HtsweepError: A sweep or an option is not valid, there are fewer than two groups, or filters overlap.
    """
    return to_dataframe(build_comparison(as_string_list(*names), options), output, format, options.get("project"))


def build_comparison(names: Sequence[str], options: Mapping[str, Any]) -> Table:
    """Build the comparison table. `names` are sweeps, followed by any filters such as lr=0.1, one for each group."""
    filters = [name for name in names[1:] if is_filter(name) and not locations.is_path(name)]
    sweeps = [name for index, name in enumerate(names) if not index or name not in filters]
    query = Query.from_options(options).without_unfinished("compare")
    sources = open_sources(sweeps, query)
    data = build_dataset(sources, query, one_metric="compare")
    result = _group_and_compare(data, sources, filters, query)
    return replace(result, provenance=format_provenance("compare", names, options, data))


def _group_and_compare(data: Dataset, sources: list[RunSource], filters: list[str], query: Query) -> Table:
    """Split the runs into groups, by filter, by sweep or by parameter, and compare the groups."""
    names, status = [*(source.name for source in sources), *filters], sources[0].status
    is_sequential = len(sources) == 1 and any(run.is_sequential for run in data.runs)
    if is_sequential and status and (decided := _sequential_test_table(data, status, query, filters)):
        return decided
    data = seed_roles.keep_role(data, _seed_role(data, filters))
    if len(filters) > 1:
        return _compare_filters(data, filters, query)
    if len(sources) > 1 and _share_a_task(data):
        by = [SWEEP, VERSION_PARAMETER] if VERSION_PARAMETER in data.never_pooled else [SWEEP]
        by += _unmatched_methods(data, by)
    else:
        by = _contrasted_parameters(data)
    groups = comparison.list_methods(data, by)
    if filters or len(groups) < 2:
        labels = list(filter(None, (parameters.format_label(group.runs[0].params, by) for group in groups)))
        example = shlex.join(labels[:2] if labels[1:] else ["lr=0.1", "lr=0.01"])
        hint = f"name two sweeps or more, or configurations, as in: htsweep compare {names[0]} {example}"
        raise HtsweepError(f"{' '.join(names)} is one group, and a comparison needs two", hint)
    return _compare_groups(data, groups, by, query)


def _compare_groups(data: Dataset, groups: list[MethodRuns], contrasted: Sequence[str], query: Query) -> Table:
    """Compare the groups, each at its selected configurations. `contrasted` are the parameters that define them."""
    data = best_configuration.select_per_group(data, dict(groups))
    warn_of_unused_select_by(data, query)
    kept = set(data.runs)
    groups = [MethodRuns(title, [run for run in runs if run in kept]) for title, runs in groups]
    return comparison.comparison_table(data, groups, contrasted)


def _seed_role(data: Dataset, filters: list[str]) -> str:
    """Return which seeds to compare: the confirming ones, unless a filter matches none of them.

    In a tuned sweep, only the winning configurations have confirming seeds.
    """
    groups = (select_group(data, text) for text in filters)
    has_a_loser = any(all(run.role != ROLE_CONFIRMING for run in runs) for runs in groups)
    return ROLE_CHOOSING if has_a_loser else ROLE_CONFIRMING


def _sequential_test_table(data: Dataset, status: Status, query: Query, filters: list[str]) -> Table | None:
    """Return the table of `--until-decided` verdicts, or None if the user asks for a different comparison."""
    test = search_state.last_search_status(status.store, status.runs, status.searching)
    if not (test and test.search.until_decided and _matches_sequential_test(data, query, test)):
        return None
    tested_params = map(parameters.normalize_name, test.search.until_decided.between)
    if filters and set(map(parameters.normalize_name, _filter_keys(data, filters))).isdisjoint(tested_params):
        return None
    selected = [run for text in filters for run in select_group(data, text)] or data.runs
    table = sequential_test_table.verdict_table(test, status.select(run.number for run in selected), data.display_names)
    return table if table.rows else None


def _filter_keys(data: Dataset, filters: list[str]) -> list[str]:
    """Return the parameters that the filters name."""
    return [condition.name for text in filters for condition in split_by_kind(data, split_filters(text))[0]]


def _matches_sequential_test(data: Dataset, query: Query, test: SearchStatus) -> bool:
    """Return whether the query uses the same score and goal as the sequential test did."""
    if query.baseline or query.normalize or query.best_over or query.task or query.select_by:
        return False
    if not (query.metric or query.goal or query.score):
        return True
    last = sequential_test_table.latest_decision(test)
    return bool(last and last.score in data.stored_score_names and last.lower == data.lower_is_better)


def _share_a_task(data: Dataset) -> bool:
    """Return whether the sweeps have a task in common, or nothing but the sweep tells their runs apart.

    Otherwise the sweeps are treated as parts of one experiment.
    """
    own_runs = [run for run in data.runs if not run.is_baseline]
    return bool(still_varying(own_runs, data.task_params, [SWEEP]))


def _unmatched_methods(data: Dataset, by: Sequence[str]) -> list[str]:
    """Return the parameters by which a sweep holds several methods that the other sweeps have no match for.

    A folder is no designed sweep, so any text in its paths or configurations may name a method.
    """
    if any(run.select_by.name for run in data.runs):  # then each sweep is shown at its best configuration
        return []
    sweeps, names = group_by(data.runs, [SWEEP]).values(), list[str]()
    in_folders = [run for run in data.runs if not run.command]
    for name in sorted(data.varying, key=lambda name: not methods_and_tasks.is_method_name(data, name)):
        runs = data.runs if methods_and_tasks.is_method_name(data, name) else in_folders
        runs = [run for run in runs if isinstance(run.params.get(name), str)]
        values = [{run.params.get(name) for run in own} for own in sweeps]
        is_task = data.task_option is None and set.intersection(*values) - {None}
        if not is_task and any(own != values[0] for own in values):
            names += still_varying(runs, [*by, *data.task_params, *data.repeats, *names], [name])
    return names


def _contrasted_parameters(data: Dataset) -> list[str]:
    """Return the parameters that define the groups within one sweep."""
    names = methods_and_tasks.guess_method_params(data)
    if set(data.never_pooled) - {VERSION_PARAMETER}:
        return [name for name in names if name in (*data.never_pooled, SWEEP)]
    return names


def _compare_filters(data: Dataset, filters: list[str], query: Query) -> Table:
    """Compare one group for each filter. Each baseline method that no filter matches is a group too."""
    run_lists = [select_group(data, text) for text in filters]
    for text, runs in zip(filters, run_lists):
        if not runs:
            raise no_match_error(data, text)
    matched = [run for runs in run_lists for run in runs]
    if len(set(matched)) < len(matched):
        raise HtsweepError(f"some runs match two of {', '.join(filters)}", "give filters that do not overlap")
    baselines = data.subset({run for run in data.runs if run.is_baseline} - set(matched))
    baseline_groups = comparison.list_methods(baselines, [SWEEP])
    run_lists = combine.unify_param_names([*run_lists, *(group.runs for group in baseline_groups)])
    titles = [*(_filter_title(data, text) for text in filters), *(group.title for group in baseline_groups)]
    groups = list(map(MethodRuns, titles, run_lists))
    contrasted = _filter_keys(data, filters)
    compared = [run for runs in run_lists for run in runs]
    subset = replace(data, runs=compared, parent=None, superset=data.superset or data)
    return _compare_groups(subset, groups, contrasted, query)


def _filter_title(data: Dataset, filter_text: str) -> str:
    """Return a filter's group title: the display name of its value, or else the filter itself."""
    first, *others = parse_filters(split_filters(filter_text))
    if others or first.operator != "=" or first.values[1:]:
        return filter_text
    shown = data.display_names.value_label(first.name, parameters.parse_value(first.values[0]))
    return shown if isinstance(shown, str) and shown != first.values[0] else filter_text
