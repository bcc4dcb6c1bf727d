"""Runs with their parameters and metrics: what tables, plots and comparisons are made from."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from htsweep import params
from htsweep.errors import HtsweepError, suggest
from htsweep.progress import bar
from htsweep.results import metrics
from htsweep.results.curves import Curve
from htsweep.units import plural

SCORES = {"final": "final", "best": "best", "auc": "average"}  # and how a label words each
Key = tuple[Any, ...]


@dataclass(eq=False)
class Record:
    sweep: str
    run: int
    seed: int
    state: str
    params: params.Params
    tarball: str | None = None  # only of a run that is done
    cache: Path | None = None
    facts: dict[str, Any] = field(default_factory=dict)  # resources, provenance and the like
    files: dict[str, str] | None = None  # in place of a tarball that was deleted: each file's path, by its name
    labels: dict[str, str] = field(default_factory=dict)  # columns that are no parameters
    apart: tuple[str, ...] = ()  # the parameters that it is never pooled over

    @property
    def done(self) -> bool:
        return self.state == "done"

    def metrics(self) -> metrics.Metrics:
        if self.files is not None:
            return metrics.load_files(self.files, self.cache)
        return metrics.load(self.tarball, self.cache) if self.tarball else metrics.Metrics({}, [])

    def key(self, names: Iterable[str]) -> Key:
        return tuple([self.params.get(name) for name in names])


def in_order(key: Key) -> list[tuple[bool, Any]]:
    """Numbers by size, then text."""
    return [(False, value) if isinstance(value, (int, float)) else (True, params.show(value)) for value in key]


def group(records: Iterable[Record], names: Sequence[str]) -> dict[Key, list[Record]]:
    groups: dict[Key, list[Record]] = {}
    for record in records:
        groups.setdefault(record.key(names), []).append(record)
    return {key: groups[key] for key in sorted(groups, key=in_order)}


def score(curve: Curve, kind: str, lower: bool) -> float:
    """A run that ends in NaN has no final or average score: an earlier value would flatter it."""
    steps, values = curve
    if kind == "best":
        finite = values[np.isfinite(values)]
        if not len(finite):
            return np.nan
        return float(finite.min() if lower else finite.max())
    if kind == "final" or len(values) == 1:
        return float(values[-1])
    return float(np.average((values[1:] + values[:-1]) / 2, weights=np.diff(steps)))


class _Index(NamedTuple):
    counts: Counter[str]  # how many runs have each metric
    skipped: list[str]  # a line for each reason why a file was not read


@dataclass
class Dataset:
    title: str
    records: list[Record]
    chosen_metric: str | None = None
    kind: str = "final"
    goal: str | None = None

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for record in self.records for name in record.params))

    @cached_property
    def varying(self) -> list[str]:
        return params.varying({id(record.params): record.params for record in self.records}.values())

    @cached_property
    def apart(self) -> list[str]:
        """Those of the varying parameters that are never pooled over."""
        names = {name for record in self.records for name in record.apart}
        return [name for name in self.varying if name in names]

    @cached_property
    def task(self) -> str | None:
        """The parameter that names the environment or data set."""
        pattern = r"(.*[./])?(env(ironment)?|task|game|data(set)?|domain|benchmark|scenario|level)([-_.](id|name))?"
        return next((name for name in (*self.varying, *self.names) if re.fullmatch(pattern, name, re.I)), None)

    def resolve(self, names: Iterable[str]) -> list[str]:
        return [params.resolve(part, self.names) for name in names for part in name.split(",") if part != "none"]

    @cached_property
    def _index(self) -> _Index:
        counts: Counter[str] = Counter()
        skipped: dict[str, list[int]] = {}
        for record in bar([record for record in self.records if record.done], what="reading results"):
            found = record.metrics()
            counts.update(found.packed.keys())
            for reason in dict.fromkeys(found.skipped):
                skipped.setdefault(re.sub(r"^[^:]*/", "", reason), []).append(record.run)
        lines = []
        for reason, runs in skipped.items():
            more = f" and {len(runs) - 1:,} more" if len(runs) > 1 else ""
            lines.append(f"run {runs[0]}{more}: {reason}")
        return _Index(counts, lines)

    @property
    def skipped(self) -> list[str]:
        return self._index.skipped

    @property
    def metric_names(self) -> list[str]:
        return [name for name, _ in self._index.counts.most_common()]

    @cached_property
    def metric(self) -> str:
        names = self.metric_names
        if not any(record.done for record in self.records):
            raise HtsweepError(f"no run of {self.title} is done yet", "`htsweep status` says how far they are")
        if not names:
            hint = "runs must write .npz, .csv, .json, .jsonl or TensorBoard files; W&B's own are not read"
            raise HtsweepError("; ".join([f"no metrics were found in {self.title}", *self.skipped[:2]]), hint)
        if self.chosen_metric is None:
            return str(metrics.guess(names))
        return _metric_meant(self.chosen_metric, names)

    @property
    def lower(self) -> bool:
        return self.goal == "min" if self.goal else metrics.lower_is_better(self.metric)

    @property
    def score_name(self) -> str:
        return f"{SCORES[self.kind]} {self.metric}"

    @cached_property
    def curves(self) -> dict[Record, Curve]:
        return {record: curve for record in self.records if (curve := record.metrics().curve(self.metric))}

    @cached_property
    def scores(self) -> dict[Record, float]:
        found = ((record, score(curve, self.kind, self.lower)) for record, curve in self.curves.items())
        return {record: value for record, value in found if np.isfinite(value)}

    def notes(self, of_curves: bool = False) -> list[str]:
        """What was left out, and what else a reader must know of the numbers."""
        notes = [self._left_out(self.curves if of_curves else self.scores)]
        if of_curves:
            notes.append(self._holes())
        notes.append(self._uneven_ends())
        notes += [f"skipped in {reason}" for reason in self.skipped[:3]]
        if len(self.skipped) > 3:
            notes.append("more was skipped; `table --metrics` lists it all")
        return [note for note in notes if note]

    def _left_out(self, used: Container[Record]) -> str | None:
        reasons: dict[str, list[int]] = {}
        for record in self.records:
            if record not in used:
                reasons.setdefault(self._why_unused(record), []).append(record.run)
        if not reasons:
            return None
        parts = []
        for why, runs in reasons.items():
            which = f" (run {', '.join(map(str, runs))})" if len(runs) <= 3 else ""
            parts.append(f"{len(runs):,} {why}{which}")
        return f"left out of {plural(len(self.records), 'run')}: {', '.join(parts)}"

    def _why_unused(self, record: Record) -> str:
        if not record.done:
            return record.state
        if record in self.curves:
            return "with NaN or infinite values"
        return f"without {self.metric}"

    def _holes(self) -> str | None:
        holed = [record for record, (_, values) in self.curves.items() if not np.isfinite(values).all()]
        if not holed:
            return None
        return f"NaN or infinite values of {plural(len(holed), 'run')} are left out"

    def _uneven_ends(self) -> str | None:
        uneven = []
        for runs in group(self.curves, self.varying).values():
            ends = [self.curves[record][0][-1] for record in runs]
            if max(ends) - min(ends) > 0.02 * abs(max(ends)):
                uneven.append(ends)
        if not uneven:
            return None
        example = f"such as {min(uneven[0]):,.0f} and {max(uneven[0]):,.0f}"
        return f"the seeds of {plural(len(uneven), 'configuration')} end at different steps, {example}"


def _metric_meant(wanted: str, names: list[str]) -> str:
    """The metric of that name, or else the only one whose name ends in it."""
    if wanted in names:
        return wanted
    endings = [name for name in names if re.search(rf"(^|[/.]){re.escape(wanted)}$", name, re.I)]
    if not endings:
        raise HtsweepError(f"there is no metric {wanted!r}", suggest(wanted, names))
    if len(endings) > 1:
        raise HtsweepError(f"there are several metrics {wanted!r}", suggest(wanted, endings))
    return endings[0]
