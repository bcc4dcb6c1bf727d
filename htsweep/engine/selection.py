"""Build one dataset from the sweeps and options that the user gave."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from htsweep import params
from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.engine import bundles, datasets, labels, version_column
from htsweep.engine.query import Query
from htsweep.engine.status import run_filter
from htsweep.errors import HtsweepError, suggest
from htsweep.names import CHOOSING, CODE, CONFIRMING
from htsweep.progress import log
from htsweep.results import choosing, joining, samples, seed_roles
from htsweep.results.dataset import Dataset
from htsweep.results.given import ends, published
from htsweep.results.runs import SWEEP, Record
from htsweep.results.scales import Scale
from htsweep.results.scores import Scoring
from htsweep.staging import written
from htsweep.units import plural


def dataset(sweeps: Sequence[str], query: Query) -> Dataset:
    """Return the runs that pass the filters, without labels, baselines or normalisation."""
    return filtered(_whole(sweeps, query), query)


def presented(sweeps: Sequence[str], query: Query, by: Sequence[str] = (), each_run: bool = False) -> Dataset:
    """Return the dataset for a table or figure, with baselines, labels and normalisation.

    `by` has the method parameters, if the user gave any. `each_run` is true if runs are listed instead of averaged.
    """
    if query.normalize or query.best_over:
        query = query.of_scores_alone("--normalize" if query.normalize else "--best-over")
    project, data = _project_for(sweeps, query), _whole(sweeps, query)
    data = replace(data, wording=labels.of(project), task_names=data.resolve(query.task) if query.task else None)
    for file in query.baseline:
        data = joining.with_published(data, file, published.read(file, data))
    data = filtered(replace(data, wording=joining.wording(data)), query)
    labels.check(data, project)
    if not each_run:
        samples.refuse_idle_switches(data)
    if query.best_over:
        data = choosing.at_their_best(seed_roles.only(data, CHOOSING), query.best_over)
    elif by and not each_run and not any(run.role == CONFIRMING for run in data.records):
        data = choosing.by_method(data, by)
    if query.normalize:
        typed = str(query.normalize)
        scale = Scale() if typed.lower() in ("minmax", "min-max") else ends.read(typed, data)
        data = data.on_a_scale(scale)
    _check_the_step(data)
    return data


def warn_if_nothing_is_selected(data: Dataset, query: Query) -> None:
    if query.select_by and not data.settled and data.scoring.kind != "best":
        log.warning("--select-by has nothing to choose here; add --best-over PARAM, or --score best")


def _project_for(sweeps: Sequence[str], query: Query) -> Project:
    """Return the project whose labels and colours apply. Outside a project, those of the first bundle apply."""
    project, bundled = Project.find(query.project), list(filter(bundles.is_one, sweeps))
    if (project.root / SETTINGS_FILE).exists() or not bundled:
        return project
    return bundles.opened(bundled[0]).store.project


def _whole(sweeps: Sequence[str], query: Query) -> Dataset:
    if not sweeps:
        raise HtsweepError("no sweep is named", "`htsweep status` lists them")
    queries = _for_each(sweeps, query) if sweeps[1:] else [query]
    return of_sweeps(sweeps, list(map(datasets.runs_of, sweeps, queries)), query)


def of_sweeps(sweeps: Sequence[str], loaded: Sequence[datasets.Loaded], query: Query) -> Dataset:
    """Combine loaded sweeps in one dataset. The default score is the one that their search used."""
    version_column.add([(run, sweep.status) for sweep in loaded for run in sweep.records if sweep.status])
    runs = _joined(sweeps, [sweep.records for sweep in loaded]) if sweeps[1:] else loaded[0].records
    searched = {run.score for run in runs}
    score = query.score or (min(searched) if len(searched) == 1 else "")
    data = Dataset(_title(runs, sweeps), runs, Scoring.parse(score or "final"), query.goal, unfiltered=runs)
    return replace(data, score_given=bool(score), hidden=[sweep.hidden for sweep in loaded if sweep.hidden])


def _joined(sweeps: Sequence[str], per_sweep: list[list[Record]]) -> list[Record]:
    names = [runs[0].sweep if runs else sweep for runs, sweep in zip(per_sweep, sweeps)]
    if len(set(names)) < len(names) and any(datasets.is_plain(sweep) or bundles.is_one(sweep) for sweep in sweeps):
        names = list(map(os.path.normpath, sweeps))  # such as old/results and new/results
    for name in names:
        if names.count(name) > 1:
            raise HtsweepError(f"the sweep {name} is given twice", "name each once")
    return joining.joined(dict(zip(names, per_sweep)))


def _for_each(sweeps: Sequence[str], query: Query) -> list[Query]:
    """Return a query for each sweep. Only plain folders of tarballs get a command file and a seed count."""
    plain = [sweep for sweep in sweeps if datasets.is_plain(sweep)]
    given = {}
    for name, values in (("commands", query.commands), ("seeds", query.seeds)):
        is_for_all = len(values) == 1 and plain
        if values and not is_for_all and len(values) != len(plain):
            problem = (
                f"--{name} is given {plural(len(values), 'time')}, for {plural(len(plain), 'folder')} of plain tarballs"
            )
            raise HtsweepError(problem, "give it once for all of them, or once for each")
        given[name] = dict(zip(plain, itertools.cycle(values)))
    return [replace(query, commands=given["commands"].get(sweep), seeds=given["seeds"].get(sweep)) for sweep in sweeps]


def _title(runs: list[Record], sweeps: Sequence[str]) -> str:
    *others, last = dict.fromkeys(run.sweep for run in runs) or sweeps
    return f"{', '.join(others)} and {last}" if others else last


def filtered(data: Dataset, query: Query) -> Dataset:
    if not (where := query.where):
        return data
    sweeps = data.grouped(data.records, [SWEEP])
    passed = {run for runs in sweeps.values() for run in _narrowed(runs, where)}
    alternatives = [[condition for condition in where if _subject(condition) == name] for name in map(_subject, where)]
    has_unknown_value = not all(matching(data.records, conditions) for conditions in alternatives)
    if has_unknown_value or all(run.published for run in passed):
        raise no_run_has(data.records, where)
    emptied = [runs[0].sweep for runs in sweeps.values() if passed.isdisjoint(runs)]
    if emptied and SWEEP not in map(_subject, where):
        log.warning(f"no run of {', '.join(emptied)} has {' and '.join(where)}")
    return replace(data, title=" ".join([data.title, *where]), records=[run for run in data.records if run in passed])


def matching(runs: list[Record], where: Sequence[str]) -> list[Record]:
    passes = run_filter(list(where), (run.params for run in runs))
    return [run for run in runs if passes(run.params, run.seed, run.batch)]


def _narrowed(runs: list[Record], where: Sequence[str]) -> list[Record]:
    """Filter the runs of one sweep, ignoring conditions on parameters that the sweep does not have."""
    known = {params.plain_name(name) for run in runs for name in run.params}
    if not runs[0].published:
        known |= {"seed", CODE}
    return matching(runs, [condition for condition in where if _subject(condition) in known])


def _subject(condition: str) -> str:
    return params.plain_name(condition.partition("=")[0])


def no_run_has(runs: list[Record], where: Sequence[str]) -> HtsweepError:
    return HtsweepError(f"no run has {' and '.join(where)}", _nearest(runs, where))


def _nearest(runs: list[Record], where: Sequence[str]) -> str:
    names = {name for run in runs for name in run.params}
    for condition in where:
        typed, _, value = condition.partition("=")
        for name in (name for name in names if params.is_same_name(name, typed)):
            if value not in (values := {params.show(run.params.get(name)) for run in runs}):
                return f"for {name}, {suggest(value, values)}"
    return "`htsweep table` shows the values"


def _check_the_step(data: Dataset) -> None:
    if data.scoring.kind == "at" and data.curves and not any(map(data.scoring.fits, data.curves.values())):
        first = min(steps[0] for steps, _ in data.curves.values())
        last = max(steps[-1] for steps, _ in data.curves.values())
        problem = f"no run of {data.title} has a {data.score_name}"
        raise HtsweepError(problem, f"their steps go from {first:,.12g} to {last:,.12g}")


def provenance(command: str, names: Sequence[str], options: Mapping[str, Any], data: Dataset) -> str:
    """Return the provenance line for a figure or table, or "" with --no-provenance."""
    if options.get("no_provenance"):
        return ""
    counts = Counter(
        (run.batch.sweep, run.batch.code, str(run.params[CODE]) if CODE in run.apart else "")
        for run in data.records
        if run.batch and run.done
    )
    versions = [
        f"{sweep}: code {code}, {plural(count, 'run')}" + ("" if code.startswith(shown) else f", shown as {shown}")
        for (sweep, code, shown), count in counts.items()
    ]
    return written.provenance(Project.find(options.get("project")), [command, *names], options, versions)


def destination(sweeps: Sequence[str], query: Query, data: Dataset, name: str) -> Path:
    """Return the default path for a figure or report."""
    if query.commands and len(sweeps) == 1:
        return Path(sweeps[0], name)
    project = Project.find(query.project)
    sweep_names = dict.fromkeys(Path(run.sweep).name for run in data.unfiltered if not run.published)
    return Path(project.shown(project.results / "+".join(sweep_names)[:200] / name))
