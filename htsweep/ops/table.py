"""Building tables of scores."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from htsweep.analysis import seed_roles
from htsweep.analysis.tables import paper, summary
from htsweep.analysis.tables.several_metrics import tabulate
from htsweep.analysis.tables.table import Table
from htsweep.datasets.build import build_dataset, format_provenance, warn_of_unused_select_by
from htsweep.datasets.dataframe import to_dataframe
from htsweep.datasets.query import Name, Names, QueryOptions, split_options
from htsweep.datasets.sources import open_sources
from htsweep.model.constants import ROLE_CONFIRMING
from htsweep.model.errors import HtsweepError
from htsweep.model.parameters import resolve_name
from htsweep.model.values import as_string_list

if TYPE_CHECKING:
    import pandas as pd
    from typing_extensions import Unpack


class TableOptions(QueryOptions, total=False):
    """The keyword arguments of `table`."""

    runs: bool
    metrics: bool
    aggregate: bool
    pivot: Names | None
    group: Names
    sort: str | None


@dataclass
class TableShape:
    """The options that choose the kind of table and its rows."""

    runs: bool = False
    metrics: bool = False
    aggregate: bool = False
    pivot: Any = ()
    group: Any = ()
    sort: str = ""


def table(
    *sweeps: Names, output: Name | None = None, format: str | None = None, **options: Unpack[TableOptions]
) -> pd.DataFrame:
    """Return a table of scores, by default with a row for each configuration, as `htsweep table` does.

    Args:
        *sweeps: Sweep names, files, bundles, folders of runs, or patterns of paths.
        output: A file to write the table to.
        format: "csv", "json", "markdown" or "latex". By default it follows from the suffix of `output`.
        **options: The command's flags, with `_` for `-`. A flag that can be repeated takes a string or a list. `runs`,
            `metrics`, `aggregate`, `pivot`, `group` and `sort` choose the kind of table. The others choose runs and
            scores:
            - where: Filters on parameters or scores, such as "env=Hopper*", "lr<0.01" or "return>100".
            - metric: A metric, or several: a list, "a,b" or a glob. Each then has a column under its own name.
            - step: The column that is the metric's step axis.
            - score: "final" (the default), "best", "auc", "last:K", "last:10%" or "at:STEP".
            - goal: "max" or "min", whichever is better.
            - select_by: The metric that chooses configurations and, with the score "best", the step.
            - task: The parameters that define a task.
            - best_over: Show each method at its best value of these parameters, on each task.
            - normalize: "minmax", or a CSV file of score ranges.
            - baseline: CSV files of published scores.
            - include: States of unfinished runs to show without scoring them.
            - all: Include stale configurations that are no longer in the sweep's file.
            - commands, seeds: The command file and seed count of a folder of plain tarballs.
            - no_provenance: Do not record the command and versions in `output`.
            - project: The project's folder.

    Returns:
        The table as a DataFrame. Its `attrs` hold the `caption` and the `notes`, which are also logged.

    Raises:
        HtsweepError: A sweep, the metric or an option is not valid.
    """
    return to_dataframe(build_table(as_string_list(*sweeps), options), output, format, options.get("project"))


def build_table(sweeps: Sequence[str], options: Mapping[str, Any]) -> Table:
    query, shape = split_options(options, TableShape)
    if isinstance(shape.metrics, Iterable):
        raise HtsweepError("`metrics` is True or False, and lists all metrics", f"write metric={shape.metrics!r}")
    kinds = [name for name in ("metrics", "runs", "aggregate", "pivot") if getattr(shape, name)]
    if len(kinds) > 1 and kinds != ["metrics", "runs"]:
        raise HtsweepError(f"--{kinds[0]} and --{kinds[1]} are two kinds of table", "give one of them")
    if shape.aggregate or shape.pivot:
        query = query.without_unfinished(f"--{kinds[0]}")
    group_by = as_string_list(shape.group)
    shown_params = group_by and [*group_by, *as_string_list(shape.pivot)]
    data = build_dataset(open_sources(sweeps, query), query, shown_params, each_run=shape.runs or shape.metrics)
    warn_of_unused_select_by(data, query)
    pivot = as_string_list(shape.pivot)
    shown = seed_roles.keep_role(data, ROLE_CONFIRMING) if shape.aggregate or pivot else data
    if shape.metrics:
        result = summary.metric_table(data)
        if shape.sort:
            result.sort(resolve_name(shape.sort, [*result.labels, *result.columns]), lower=False)
    elif shape.runs:
        result = tabulate(shown, summary.run_table, shape.sort)
    elif shape.aggregate:
        result = tabulate(shown, lambda part: paper.aggregate_table(part, group_by), shape.sort)
    elif pivot:
        result = tabulate(shown, lambda part: paper.pivot_table(part, pivot, group_by), shape.sort)
    else:
        result = tabulate(shown, lambda part: summary.configuration_table(part, group_by), shape.sort)
    result.provenance = format_provenance("table", sweeps, options, data)
    return result
