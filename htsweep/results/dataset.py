"""Runs with their parameters and metrics: what tables, plots and comparisons are made from."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from htsweep import params
from htsweep.errors import HtsweepError, suggest
from htsweep.progress import bar
from htsweep.results import metrics
from htsweep.results.readers import Curve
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
        return float(finite.min() if lower else finite.max()) if len(finite) else np.nan
    if kind == "final" or len(values) == 1:
        return float(values[-1])
    return float(np.average((values[1:] + values[:-1]) / 2, weights=np.diff(steps)))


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
    def task(self) -> str | None:
        """The parameter that names the environment or data set."""
        pattern = r"(.*[./])?(env(ironment)?|task|game|data(set)?|domain|benchmark|scenario|level)([-_.](id|name))?"
        return next((name for name in (*self.varying, *self.names) if re.fullmatch(pattern, name, re.I)), None)

    def resolve(self, names: Iterable[str]) -> list[str]:
        return [params.resolve(part, self.names) for name in names for part in name.split(",") if part != "none"]

    @cached_property
    def _index(self) -> tuple[Counter[str], list[str]]:
        counts: Counter[str] = Counter()
        skipped: dict[str, list[int]] = {}
        for record in bar([record for record in self.records if record.done], what="reading results"):
            found = record.metrics()
            counts.update(found.packed.keys())
            for reason in dict.fromkeys(found.skipped):
                skipped.setdefault(re.sub(r"^[^:]*/", "", reason), []).append(record.run)
        more = {reason: f" and {len(runs) - 1:,} more" * (len(runs) > 1) for reason, runs in skipped.items()}
        return counts, [f"run {runs[0]}{more[reason]}: {reason}" for reason, runs in skipped.items()]

    @property
    def skipped(self) -> list[str]:
        return self._index[1]

    @property
    def metric_names(self) -> list[str]:
        return [name for name, _ in self._index[0].most_common()]

    @cached_property
    def metric(self) -> str:
        names, wanted = self.metric_names, self.chosen_metric
        if not any(record.done for record in self.records):
            raise HtsweepError(f"no run of {self.title} is done yet", "`htsweep status` says how far they are")
        if not names:
            hint = "runs must write .npz, .csv, .json, .jsonl or TensorBoard files; W&B's own are not read"
            raise HtsweepError("; ".join([f"no metrics were found in {self.title}", *self._index[1][:2]]), hint)
        if wanted is None or wanted in names:
            return wanted or str(metrics.guess(names))
        endings = [name for name in names if re.search(rf"(^|[/.]){re.escape(wanted)}$", name, re.I)]
        if len(endings) != 1:
            raise HtsweepError(
                f"there {'are several metrics' if endings else 'is no metric'} {wanted!r}",
                suggest(wanted, endings or names),
            )
        return endings[0]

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
        reasons: dict[str, list[int]] = {}
        for record in self.records:
            if record not in (self.curves if of_curves else self.scores):
                reason = "with NaN or infinite values" if record in self.curves else f"without {self.metric}"
                reasons.setdefault(reason if record.done else record.state, []).append(record.run)
        notes = []
        if reasons:
            parts = [
                f"{len(runs):,} {why}" + f" (run {', '.join(map(str, runs))})" * (len(runs) <= 3)
                for why, runs in reasons.items()
            ]
            notes.append(f"left out of {plural(len(self.records), 'run')}: {', '.join(parts)}")
        if of_curves and (holed := sum(not np.isfinite(values).all() for _, values in self.curves.values())):
            notes.append(f"NaN or infinite values of {plural(holed, 'run')} are left out")
        ends = [{self.curves[r][0][-1] for r in runs} for runs in group(self.curves, self.varying).values()]
        if uneven := [steps for steps in ends if max(steps) - min(steps) > 0.02 * abs(max(steps))]:
            example = f"such as {min(uneven[0]):,.0f} and {max(uneven[0]):,.0f}"
            notes.append(f"the seeds of {plural(len(uneven), 'configuration')} end at different steps, {example}")
        skipped = self._index[1]
        notes += [f"skipped in {reason}" for reason in skipped[:3]]
        return notes + ["more was skipped; `table --metrics` lists it all"] * (len(skipped) > 3)
