"""Tables of scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from htsweep.engine import output as handing
from htsweep.engine.query import Name, Names, QueryOptions, split
from htsweep.engine.selection import presented, provenance, warn_if_nothing_is_selected
from htsweep.errors import HtsweepError
from htsweep.names import CONFIRMING
from htsweep.results import paper_tables, seed_roles, tables
from htsweep.results.table import Table
from htsweep.values import texts

if TYPE_CHECKING:
    import pandas as pd
    from typing_extensions import Unpack


class TableOptions(QueryOptions, total=False):
    runs: bool
    metrics: bool
    aggregate: bool
    pivot: Names | None
    group: Names
    sort: str | None


@dataclass
class Shape:
    runs: bool = False
    metrics: bool = False
    aggregate: bool = False
    pivot: Any = ()
    group: Any = ()
    sort: str = ""


def table(
    *sweeps: Names, output: Name | None = None, format: str | None = None, **options: Unpack[TableOptions]
) -> pd.DataFrame:
    """What `htsweep table` prints. Each flag is a keyword. `attrs` has the caption and the notes."""
    return handing.frame(made(texts(*sweeps), options), output, format, options.get("project"))


def made(sweeps: Sequence[str], options: Mapping[str, Any]) -> Table:
    query, shape = split(options, Shape)
    kinds = [name for name in ("metrics", "runs", "aggregate", "pivot") if getattr(shape, name)]
    if kinds[1:] and kinds != ["metrics", "runs"]:
        raise HtsweepError(f"--{kinds[0]} and --{kinds[1]} are two kinds of table", "give one of them")
    if shape.aggregate or shape.pivot:
        query = query.of_scores_alone(f"--{kinds[0]}")
    by = texts(shape.group)
    data = presented(sweeps, query, by and [*by, *texts(shape.pivot)], each_run=shape.runs or shape.metrics)
    warn_if_nothing_is_selected(data, query)
    if shape.metrics:
        found = tables.of_metrics(data)
    elif shape.runs:
        found = tables.by_run(data)
    elif shape.aggregate:
        found = paper_tables.aggregated(seed_roles.only(data, CONFIRMING), by)
    elif shape.pivot:
        found = paper_tables.pivoted(seed_roles.only(data, CONFIRMING), texts(shape.pivot), by)
    else:
        found = tables.by_configuration(data, by)
    if shape.sort:
        found.sort(shape.sort, data.lower)
    found.provenance = provenance("table", sweeps, options, data)
    return found
