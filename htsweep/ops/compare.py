"""Which groups of runs a comparison is of."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from htsweep import params
from htsweep.engine import datasets
from htsweep.engine import output as handing
from htsweep.engine.query import Name, Names, Query, QueryOptions
from htsweep.engine.searches import standing, verdicts
from htsweep.engine.searches.standing import Standing
from htsweep.engine.selection import matching, no_run_has, presented, provenance, warn_if_nothing_is_selected
from htsweep.errors import HtsweepError
from htsweep.names import CHOOSING, CODE, CONFIRMING
from htsweep.results import choosing, joining, league, methods, seed_roles
from htsweep.results.dataset import Dataset
from htsweep.results.league import Method
from htsweep.results.runs import SWEEP, still_varying
from htsweep.results.table import Table
from htsweep.values import texts

if TYPE_CHECKING:
    import pandas as pd
    from typing_extensions import Unpack


def compare(
    *names: Names, output: Name | None = None, format: str | None = None, **options: Unpack[QueryOptions]
) -> pd.DataFrame:
    """What `htsweep compare` prints. Each flag is a keyword. `attrs` has the caption and the notes."""
    return handing.frame(made(texts(*names), options), output, format, options.get("project"))


def made(names: Sequence[str], options: Mapping[str, Any]) -> Table:
    """`names` are sweeps, and after them any filters such as lr=0.1, of which each makes a side."""
    sweeps = [name for index, name in enumerate(names) if not index or "=" not in name]
    filters = [name for name in names[1:] if "=" in name]
    query = Query.of(options).of_scores_alone("compare")
    data = presented(sweeps, query)
    return replace(_table(data, sweeps, filters, query), provenance=provenance("compare", names, options, data))


def _table(data: Dataset, sweeps: list[str], filters: list[str], query: Query) -> Table:
    names = [*sweeps, *filters]
    is_sequential = len(sweeps) == 1 and any(record.sequential for record in data.records)
    if is_sequential and (decided := _as_decided(data, sweeps[0], query, filters)):
        return decided
    data = seed_roles.only(data, _role(data, filters))
    if filters[1:]:
        return _of_filters(data, filters, query)
    by = [SWEEP, *{CODE}.intersection(data.apart)] if sweeps[1:] and _share_a_task(data) else _contrast(data)
    sides = league.methods_of(data, by)
    if filters or len(sides) < 2:
        labels = list(filter(None, (params.label(side.runs[0].params, by) for side in sides)))
        example = shlex.join(labels[:2] if labels[1:] else ["lr=0.1", "lr=0.01"])
        hint = f"name two sweeps or more, or configurations, as in: htsweep compare {names[0]} {example}"
        raise HtsweepError(f"{' '.join(names)} is one side, and a comparison needs two", hint)
    return _compared(data, sides, by, query)


def _compared(data: Dataset, sides: list[Method], contrasted: Sequence[str], query: Query) -> Table:
    data = choosing.select_per_group(data, dict(sides))
    warn_if_nothing_is_selected(data, query)
    kept = set(data.records)
    return league.compare(
        data, [Method(title, [one for one in runs if one in kept]) for title, runs in sides], contrasted
    )


def _role(data: Dataset, filters: list[str]) -> str:
    """Of a raced sweep only the winners have confirming seeds, and a side may be a setting that lost."""
    sides = (matching(data.records, one.split()) for one in filters)
    has_a_loser = any(all(record.role != CONFIRMING for record in runs) for runs in sides)
    return CHOOSING if has_a_loser else CONFIRMING


def _as_decided(data: Dataset, sweep: str, query: Query, filters: list[str]) -> Table | None:
    """The verdicts of `--until-decided`, unless another question is asked than the one that it tested."""
    status = datasets.status_of(sweep, query)
    found = standing.of(status.store, status.runs, status.searching)
    if not (found and found.search.until_decided and _is_what_was_tested(data, query, found)):
        return None
    subjects = {params.plain_name(item.partition("=")[0]) for one in filters for item in one.split()}
    if filters and subjects.isdisjoint(map(params.plain_name, found.search.until_decided.between)):
        return None
    chosen = [record for one in filters for record in matching(data.records, one.split())] or data.records
    table = verdicts.table(found, status.select(record.run for record in chosen), data.wording)
    return table if table.rows else None


def _is_what_was_tested(data: Dataset, query: Query, found: Standing) -> bool:
    if query.baseline or query.normalize or query.best_over or query.task or query.select_by:
        return False
    if not (query.metric or query.goal or query.score):
        return True
    last = verdicts.latest(found)
    return bool(last and (last.score, last.lower) == (data.score_name, data.lower))


def _share_a_task(data: Dataset) -> bool:
    """Sweeps that do not are the parts of one, unless nothing else tells their runs apart."""
    own = [record for record in data.records if not record.published]
    return bool(still_varying(own, data.tasks, [SWEEP]))


def _contrast(data: Dataset) -> list[str]:
    """The parameters that tell the sides within one sweep apart."""
    found = methods.parameters(data)
    return [name for name in found if name in (*data.apart, SWEEP)] if set(data.apart) - {CODE} else found


def _of_filters(data: Dataset, filters: list[str], query: Query) -> Table:
    """Published methods that no filter takes are sides too."""
    groups = [matching(data.records, one.split()) for one in filters]
    for one, runs in zip(filters, groups):
        if not runs:
            raise no_run_has(data.records, one.split())
    taken = [record for runs in groups for record in runs]
    if len(set(taken)) < len(taken):
        raise HtsweepError(f"some runs match two of {', '.join(filters)}", "give filters that do not overlap")
    published = data.only({record for record in data.records if record.published} - set(taken))
    others = league.methods_of(published, [SWEEP])
    groups = joining.with_the_same_names([*groups, *(side.runs for side in others)])
    sides = list(map(Method, [*(_title(data, one) for one in filters), *(side.title for side in others)], groups))
    typed = [item.partition("=")[0] for one in filters for item in one.split()]
    contrasted = [params.resolve(name, ["seed", CODE, *data.names]) for name in typed]
    part = replace(data, records=[record for runs in groups for record in runs], parent=None, whole=data.whole or data)
    return _compared(part, sides, contrasted, query)


def _title(data: Dataset, typed: str) -> str:
    name, _, value = typed.partition("=")
    shown = data.wording.value(name, params.typed(value))
    return shown if isinstance(shown, str) and shown != value else typed
