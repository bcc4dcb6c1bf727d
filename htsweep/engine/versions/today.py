"""A sweep's runs beside the project as it is today: which are stale, and which have left the sweep's file."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property

from htsweep import params
from htsweep.config.settings import ALIASES, KEYS
from htsweep.engine.versions.changes import Change, Reads, names
from htsweep.engine.versions.runs import NOTHING, Versions
from htsweep.engine.versions.version import Combined, Current, Version
from htsweep.errors import HtsweepError
from htsweep.progress import silenced
from htsweep.staging.indexes import Hashes
from htsweep.states import RunStatus
from htsweep.store.batch import Batch, Request
from htsweep.sweeps import catalog
from htsweep.sweeps.sweep import Sweep


class Today:
    """Compares a sweep's runs with the project as it is now. `load` reads its file with one request's options."""

    def __init__(
        self, versions: Versions, load: Callable[[Request], Sweep], loaded: Mapping[object, Sweep] | None
    ) -> None:
        self.versions, self.store, self._load = versions, versions.store, load
        self._sweeps: dict[object, Sweep | None] = dict(loaded or {})
        self._now: dict[object, Current] = {}
        self._lines = cache(self._read_lines)
        self._in_any_spelling = cache(lambda lines: {params.unordered(argv, versions.defaults) for argv in lines})
        self._of_batch: dict[Batch, Version | None] = {}

    @cached_property
    def _hashes(self) -> Hashes:
        return Hashes(self.store.project)

    @cached_property
    def _requests(self) -> dict[int, Request]:
        """Return each batch's request, by batch number. A retry takes the request of the run that it repeats."""
        found: dict[int, Request] = {}
        by_run: dict[int, Request] = {}
        batches = self.store.batches()
        has_retries = not all(batch.request for batch in batches)
        for batch in batches:
            request = batch.request or by_run.get(batch.runs[0].number if batch.runs else -1) or Request("")
            found[batch.number] = request
            if has_retries:
                by_run.update((run.number, request) for run in batch.runs)
        return found

    def _sweep(self, batch: Batch) -> Sweep | None:
        """Return None if its file is gone, or cannot be read."""
        request = self._requests.get(batch.number, Request(""))
        key = request.key
        if key not in self._sweeps:
            try:
                with silenced():
                    self._sweeps[key] = self._load(request) if catalog.locate(batch.project, request.file) else None
            except HtsweepError:
                self._sweeps[key] = None
        return self._sweeps[key]

    def version(self, batch: Batch) -> Version | None:
        """Return what a batch's runs would get if they were submitted the same way now; None after --like."""
        if batch not in self._of_batch:
            self._of_batch[batch] = None if batch.payload.pinned else self.unpinned(batch)
        return self._of_batch[batch]

    def unpinned(self, batch: Batch) -> Version:
        """Return today's version for any batch. If the sweep's file is gone, the settings count as unchanged."""
        described, stored = self._sweep(batch), self.versions.stored(batch)
        sweep = described or Sweep(batch.sweep, (), batch.settings)
        side = batch.runs[0].command.side if described and batch.runs else ""
        if own := sweep.settings.sides.get(side):
            sweep = replace(sweep, settings=sweep.settings.but(own.as_settings))
        python = batch.payload.python if batch.payload.packages else ""
        key = (id(described or batch), side, python)
        if key not in self._now:
            self._now[key] = Current(batch.project, sweep, self._hashes, self.versions.comparer.may_write, python)
        now = self._now[key]
        is_pinned = sweep.settings.commit or (side and batch.settings.commit and not own)
        is_a_function = not described and batch.runs and "htsweep.functions" in batch.runs[0].command.argv
        if is_pinned or is_a_function:  # whose inputs only its script can name
            return Combined(now, stored if is_pinned else now, stored if is_a_function else now)
        return now

    @property
    def consulted(self) -> set[str]:
        """The paths on which the answers so far depend."""
        return {path for now in self._now.values() for path in now.consulted}

    def changes(self, runs: Sequence[RunStatus], unknown: Reads | None = NOTHING) -> dict[int, list[Change]]:
        """Return the changes since each stale run, by its number. `unknown` is as in `Versions.stale`."""
        found = self.versions.stale(runs, self.version, unknown)
        if self.versions.comparer.may_write and self._now:
            self._hashes.save()
        return found

    def marked(self, runs: list[RunStatus]) -> list[RunStatus]:
        """Return the runs with `stale` and `superseded` set."""
        if not (found := self.changes(runs)):
            return runs
        named = {key: names(changes) for key, changes in {id(one): one for one in found.values()}.items()}
        old = self._superseded(runs, found)
        return [  # `_replace` of the last two fields would take three times as long
            RunStatus._make((*item[:-2], named.get(id(found.get(item.run.number)), ()), item.run.number in old))
            for item in runs
        ]

    def _superseded(self, runs: list[RunStatus], stale: Container[int]) -> set[int]:
        """Return the runs of the configurations that have left the file, and have no done run that is not stale."""
        sent = {(item.batch, id(item.run.command)): item for item in runs}
        if not (gone := {key for key, item in sent.items() if not self._is_still_described(item)}):
            return set()
        configuration = self.versions.configuration
        wanted = {
            configuration(item.run.command)
            for item in runs
            if (item.state == "done" and item.run.number not in stale) or (item.batch, id(item.run.command)) not in gone
        }
        return {item.run.number for item in runs if configuration(item.run.command) not in wanted}

    def _is_still_described(self, item: RunStatus) -> bool:
        """What came from -s or from a search counts as described, and so does everything once the file is gone."""
        if not item.batch or not (lines := self._lines(item.batch)) or item.run.command.argv in lines:
            return True
        return params.unordered(item.run.command.argv, self.versions.defaults) in self._in_any_spelling(lines)

    def _read_lines(self, batch: Batch) -> frozenset[tuple[str, ...]]:
        request, sweep = self._requests.get(batch.number, Request("")), self._sweep(batch)
        options = {name.partition(".")[0] for name in request.overrides} - {*KEYS, *ALIASES, "name"}
        return frozenset(one.argv for one in (sweep.commands if sweep and not (options or request.searches) else ()))
