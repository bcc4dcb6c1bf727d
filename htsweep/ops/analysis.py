"""From sweeps to datasets and DataFrames."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from htsweep import params
from htsweep.config.project import Project
from htsweep.errors import HtsweepError
from htsweep.ops.lookup import find_store
from htsweep.ops.status import Status, submitted
from htsweep.ops.tracker import Tracker
from htsweep.progress import log
from htsweep.results import comparison
from htsweep.results.dataset import SCORES, Dataset, Record, group, score
from htsweep.results.tables import Table
from htsweep.store import harvest
from htsweep.store.merged import Ledger
from htsweep.sweeps.command_file import numbered_commands
from htsweep.values import check_size

if TYPE_CHECKING:
    import pandas as pd


def finished(project: Project, sweep: str) -> Status:
    """What the records say. Analysis does not trouble the scheduler."""
    return submitted(Tracker([find_store(project, sweep)]), ask=False)


def records_of(status: Status) -> list[Record]:
    store, known, records = status.store, harvest.read(status.store.project), []
    ledger = Ledger(store)
    for item in status.runs:
        (number, command, seed), outcome, batch = item.run, item.outcome or {}, item.batch
        facts: dict[str, Any] = {"failure": item.failure, "attempts": item.attempts, "machine": item.machine or None}
        facts |= {name: outcome.get(name) for name in ("seconds", "ended")}
        facts |= {f"used_{name}": outcome.get(name) for name in ("memory_gb", "disk_gb")}
        facts["baseline"] = known.get(harvest.key(command), {}).get("baseline", {}) if known else {}
        facts |= {"training_run": command.source.name} if command.source else {}
        if batch:
            facts |= {"code": batch.payload.code, "commit": batch.payload.commit, "batch": batch.number}
            facts |= {"baseline": {"": batch.settings.baseline}} if batch.settings.baseline is not None else {}
        tarball, cache = store.tarball(number) if item.state == "done" else None, store.cache(f"metrics/{number}")
        files = ledger.files(number, copies=False) if item.only_merged else None
        records.append(
            Record(store.name, number, seed, item.state, status.params[command], tarball, cache, facts, files)
        )
    return records


def _plain_folder(folder: Path, commands: Path, seeds: int) -> list[Record]:
    """Tarballs of a hand-written `queue N ... from FILE`, whose $(Process) is line * seeds + seed."""
    lines = [command for _, command in numbered_commands(commands)]  # a repeated line took its numbers too
    check_size(len(lines) * seeds, f"{commands} with {seeds:,} seeds")
    found: dict[int, str] = {}
    for name in sorted(os.listdir(folder)):
        if match := re.fullmatch(r"results_(?:.*\D)?(\d+)\.(?:tar\.gz|tgz)", name):
            if int(match[1]) in found or int(match[1]) >= len(lines) * seeds:
                problem = f"{folder / name} does not fit one submission of {len(lines)} lines, times {seeds}"
                raise HtsweepError(problem, "give the command file and the seed count that it was submitted with")
            found[int(match[1])] = str(folder / name)
    if found and max(found) < (len(lines) - 1) * seeds:
        log.warning(f"the last line of {commands} has no tarball at all; is {seeds} the right seed count?")
    known = params.configurations(lines)
    return [
        Record(
            folder.resolve().name,
            n,
            n % seeds,
            "done" if n in found else "missing",
            known[lines[n // seeds]],
            found.get(n),
        )
        for n in range(len(lines) * seeds)
    ]


def matching(records: list[Record], where: Iterable[str]) -> list[Record]:
    if not (where := list(where)):
        return records
    wanted = params.conditions(where, {"seed", *(name for record in records for name in record.params)})
    if not (kept := [r for r in records if params.matches({**r.params, "seed": r.seed}, wanted)]):
        raise HtsweepError(f"no run has {' and '.join(where)}", "`htsweep table` shows the values")
    return kept


def dataset(
    sweep: str,
    *,
    where: Iterable[str] = (),
    metric: str | None = None,
    score: str = "final",
    goal: str | None = None,
    commands: str | Path | None = None,
    seeds: int | None = None,
    project: Project | str | Path | None = None,
) -> Dataset:
    """A sweep's runs; or, given `commands` and `seeds`, those in a folder of plain results_*.tar.gz."""
    if commands and seeds:
        records = _plain_folder(Path(sweep), Path(commands), seeds)
    elif commands or seeds or (not Path(sweep, "records").is_dir() and any(Path(sweep).glob("results_*.tar.gz"))):
        hint = "give both its command file and its seed count: --commands FILE --seeds N"
        raise HtsweepError(f"{sweep} has no records of htsweep's to say which tarball is which", hint)
    else:
        records = records_of(finished(Project.find(project), sweep))
    title = " ".join([records[0].sweep if records else sweep, *(where := list(where))])
    return Dataset(title, matching(records, where), metric, score, goal)


def compare(names: Sequence[str], **options: Any) -> Table:
    """Two sweeps; a sweep and two filters such as lr=0.1; or a sweep that has two sides or two configurations."""
    data = dataset(names[0], **options)
    if len(names) == 2 and "=" not in names[1]:
        other = dataset(names[1], **options)
        both = replace(data, title=f"{data.title} and {other.title}", records=data.records + other.records)
        both.records = [replace(r, params={**r.params, "sweep": r.sweep}) for r in both.records]
        a, b = both.records[: len(data.records)], both.records[len(data.records) :]
        return comparison.compare(both, a, b, (data.title, other.title))
    if len(names) == 3:
        titles, sides = (names[1], names[2]), [matching(data.records, name.split()) for name in names[1:]]
    else:
        by = ["side"] if "side" in data.varying else [name for name in data.varying if name != data.task]
        groups = group(data.records, by)
        if len(names) != 1 or len(groups) != 2:
            labels = list(filter(None, (params.label(runs[0].params, by) for runs in groups.values())))
            example = shlex.join(labels[:2] if labels[1:] else ["lr=0.1", "lr=0.01"])
            hint = f"name two sweeps, or two configurations, as in: htsweep compare {names[0]} {example}"
            raise HtsweepError(f"{data.title} has not just two configurations to compare", hint)
        sides = sorted(groups.values(), key=lambda runs: runs[0].run)
        titles = (params.label(sides[0][0].params, by), params.label(sides[1][0].params, by))
    if set(sides[0]) & set(sides[1]):
        raise HtsweepError(f"some runs have both {titles[0]} and {titles[1]}", "give filters that do not overlap")
    twins = [{r.key([name for name in data.varying if name != "side"]) for r in side} for side in sides]
    paired = "side" in data.varying and twins[0] == twins[1]
    return comparison.compare(replace(data, records=sides[0] + sides[1]), sides[0], sides[1], titles, paired)


def _columns(record: Record, reserved: Iterable[str]) -> dict[str, Any]:
    own = {"sweep": record.sweep, "run": record.run, "seed": record.seed}
    return own | {f"--{name}" if name in own or name in reserved else name: v for name, v in record.params.items()}


def runs(sweep: str, **options: Any) -> pd.DataFrame:
    """A row for each run: its parameters, state, resource use, and the metric's final, best and auc score.

    Options: where, metric, goal, project; and commands and seeds for a folder from before htsweep.
    """
    import pandas as pd

    data, rows = dataset(sweep, **options), []
    for record in data.records:
        row = {"state": record.state, **{name: value for name, value in record.facts.items() if name != "baseline"}}
        if data.metric_names and record in data.curves:
            row |= {"metric": data.metric} | {kind: score(data.curves[record], kind, data.lower) for kind in SCORES}
        rows.append(_columns(record, {*row, *SCORES, "metric"}) | row)
    return pd.DataFrame(rows)


def curves(sweep: str, **options: Any) -> pd.DataFrame:
    """A row for each run, metric and step, with the run's parameters. It holds every metric unless one is named."""
    import numpy as np
    import pandas as pd

    data, heads, found = dataset(sweep, **options), [], []
    for record in data.records:
        metrics = record.metrics()
        for name in [data.metric] if data.chosen_metric else metrics.packed:
            if curve := metrics.curve(name):
                heads.append(_columns(record, ("metric", "step", "value")) | {"metric": name})
                found.append(curve)
    if not found:
        return pd.DataFrame(columns=["sweep", "run", "seed", "metric", "step", "value"])
    frame = pd.DataFrame(heads)
    frame = frame.loc[frame.index.repeat([len(steps) for steps, _ in found])].reset_index(drop=True)
    return frame.assign(**dict(zip(("step", "value"), np.concatenate(found, axis=1))))
