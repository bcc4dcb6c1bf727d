"""A run, as analysis sees it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from htsweep import params
from htsweep.config.metric import Metric
from htsweep.names import CHOOSING, ROLE
from htsweep.results import metrics
from htsweep.results.cache import cached
from htsweep.results.curves import Curve
from htsweep.store.batch import Batch
from htsweep.store.merged import Ledger
from htsweep.values import Command
from htsweep.worker.metrics import vocabulary
from htsweep.worker.spec import LiveCurve

Key = tuple[Any, ...]
SWEEP = "sweep"  # a parameter, where runs of several are put together


@dataclass(eq=False)
class Record:
    sweep: str
    run: int
    seed: int
    state: str
    params: params.Params
    tarball: str | None = None  # only of a run that is done or included
    cache: Path | None = None
    facts: dict[str, Any] = field(default_factory=dict)  # resources, provenance and the like
    files: dict[str, str] | None = None  # in place of a tarball that was deleted: each file's path, by its name
    labels: dict[str, str] = field(default_factory=dict)  # columns that are no parameters
    apart: tuple[str, ...] = ()  # the parameters that it is never pooled over
    tuned: Sequence[str] = ()  # of a race's winner, the parameters whose values the race chose
    wanted: Metric = Metric()  # what the user has said of its sweep's metric
    outside_results: Sequence[str] = ()  # patterns for its other files, if it also wrote to results/
    logs: dict[str, Path] = field(default_factory=dict)  # what it printed, by the name of the stream
    batch: Batch | None = None  # the submission of its current attempt
    stale: Sequence[str] = ()  # the names of what it depended on and has changed since
    differing: Sequence[str] = ()  # if it has the parameter `code`: the names of what the versions differ in
    given_curve: Curve | None = None  # in place of files, what others have published: a curve,
    given_score: float | None = None  # or only a score
    included: bool = False  # it is unfinished, and its curve is to be shown
    killed: bool = False  # by a signal, perhaps in the middle of a row
    reported: list[LiveCurve] | None = None  # then, in place of files that are not home
    sequential: bool = False  # seeds were added to its sweep until a test decided
    score: str = ""  # the one that its sweep's search was told to go by
    select_by: Metric = Metric()  # what the user has said chooses among its sweep's configurations and steps
    tuned_by: Metric = Metric()  # what its sweep was tuned by, where that chooses for want of `select_by`
    repeats: Sequence[str] | None = None  # its sweep's setting of that name
    off_by_default: Sequence[str] = ()  # the switches of which the user has said that no flag means false
    command: Command | None = None
    won: tuple[str, bool] | None = None  # if its configuration won a race: by which score, and whether lower was better
    is_placeholder: bool = False  # it stands for an evaluation that never ran, since its training failed

    @property
    def published(self) -> bool:
        return self.given_curve is not None or self.given_score is not None

    @property
    def name(self) -> str:
        if self.is_placeholder:
            return f"run {self.labels['training_run']}"
        return f"run {self.run} of {self.sweep}" if SWEEP in self.params else f"run {self.run}"

    @property
    def done(self) -> bool:
        return self.state == "done"

    @property
    def role(self) -> str:
        """Of a sweep that was not raced, every seed has a say in choosing."""
        return self.params.get(ROLE, CHOOSING)

    def find_files(self, ledger: Ledger, only_merged: bool) -> None:
        store = ledger.store
        self.logs = {f"std{stream}": store.log(self.run, stream) for stream in ("out", "err")}
        self.tarball, self.cache = store.tarball(self.run), store.cache(f"metrics/{self.run}")
        self.files = ledger.files(self.run, copies=False) if only_merged else None

    def metrics(self, wanted: Metric | None = None) -> metrics.Metrics:
        wanted = wanted or self.wanted
        if self.reported is not None:
            return metrics.of_reported(self.reported, wanted)
        logs = {name: str(path) for name, path in self.logs.items() if wanted.pattern and path.is_file()}
        if self.files is not None:
            files = {name: path for name, path in self.files.items() if metrics.reader_for(name, wanted)}
            read, paths = partial(metrics.of_files, files, wanted, logs), list(files.values())
        elif self.tarball:
            read, paths = partial(metrics.of_tarball, self.tarball, wanted, logs, self.killed), [self.tarball]
        else:
            return metrics.Metrics.of()
        return cached(read, [*paths, *logs.values()], self.cache, wanted) if self.cache else read()

    def key(self, names: Iterable[str]) -> Key:
        return tuple([self.params.get(name) for name in names])


def are_copies(runs: Sequence[Record], shown: Mapping[Record, Curve]) -> bool:
    """Return whether several runs agree in the metric that is shown, and in every other but times and the like."""
    if len(runs) < 2 or not all(one in shown and _agree([shown[runs[0]]], [shown[one]]) for one in runs):
        return False
    first = _repeatable(runs[0])
    return all(_agree(first, _repeatable(record)) for record in runs[1:])


def _repeatable(record: Record) -> list[Curve]:
    found = record.metrics()
    names = {index: source.column or source.file for index, source in enumerate(found.sources)}
    kept = [index for index in sorted(names, key=names.__getitem__) if not vocabulary.varies_by_itself(names[index])]
    return list(map(found.curve, kept))


def _agree(first: list[Curve], second: list[Curve]) -> bool:
    """The order of a sum may change its last digits."""
    return len(first) == len(second) and all(
        len(one) == len(other) and np.allclose(one, other, rtol=1e-12, atol=0, equal_nan=True)
        for (_, one), (_, other) in zip(first, second)
    )


def in_order(key: Key) -> list[tuple[bool, Any]]:
    """Numbers by size, then text."""
    return [(False, value) if isinstance(value, (int, float)) else (True, params.show(value)) for value in key]


def group(records: Iterable[Record], names: Sequence[str]) -> dict[Key, list[Record]]:
    groups: dict[Key, list[Record]] = {}
    for record in records:
        groups.setdefault(record.key(names), []).append(record)
    return {key: groups[key] for key in sorted(groups, key=in_order)}


def varying_within(groups: Iterable[Sequence[Record]], names: Iterable[str]) -> list[str]:
    """Those of these parameters that have several values in one of the groups."""
    groups = list(groups)
    return [name for name in names if any(len({record.params.get(name) for record in runs}) > 1 for runs in groups)]


def still_varying(records: Iterable[Record], same: Sequence[str], names: Iterable[str]) -> list[str]:
    """Those of `names` that have several values even where the parameters in `same` do not."""
    return varying_within(group(records, same).values(), names)


def which(runs: Sequence[Record]) -> str:
    more = f" and {len(runs) - 1:,} more" if len(runs) > 1 else ""
    return runs[0].name + more
