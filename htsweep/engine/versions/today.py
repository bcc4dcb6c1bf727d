"""A sweep's runs beside the project as it is today: which are stale, and which have left the sweep's file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from htsweep import params
from htsweep.config.settings import ALIASES, KEYS
from htsweep.engine.versions.changes import Change, names
from htsweep.engine.versions.runs import Versions
from htsweep.engine.versions.version import Combined, Current, Version
from htsweep.errors import HtsweepError
from htsweep.progress import silenced
from htsweep.staging.indexes import Hashes
from htsweep.states import RunStatus
from htsweep.store.batch import Batch, Request
from htsweep.sweeps import catalog
from htsweep.sweeps.sweep import Sweep
from htsweep.values import Command, distinct


class Today:
    """`load` reads a sweep's file with the options of one request."""

    def __init__(
        self, versions: Versions, load: Callable[[Request], Sweep], loaded: Mapping[object, Sweep] | None
    ) -> None:
        self.versions, self.store, self._load = versions, versions.store, load
        self._sweeps: dict[object, Sweep | None] = dict(loaded or {})
        self._now: dict[object, Current] = {}
        self._lines_by_batch: dict[Batch, frozenset[object]] = {}
        self._line_by_argv: dict[tuple[str, ...], object] = {}
        self._of_batch: dict[Batch, Version | None] = {}

    @cached_property
    def _hashes(self) -> Hashes:
        return Hashes(self.store.project)

    @cached_property
    def _requests(self) -> dict[int, Request]:
        """By the batch's number. A retry has none of its own, and goes by that of the run that it repeats."""
        found: dict[int, Request] = {}
        by_run: dict[int, Request] = {}
        batches = self.store.batches()
        for batch in batches:
            request = batch.request or by_run.get(batch.runs[0].number if batch.runs else -1) or Request("")
            found[batch.number] = request
            if not all(one.request for one in batches):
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
        """Return the same, also after --like. Without the sweep's file, the settings count as unchanged."""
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

    def changes(self, runs: Sequence[RunStatus]) -> dict[int, list[Change]]:
        """Return the changes since each stale run, by its number."""
        found = self.versions.stale(runs, self.version)
        if self.versions.comparer.may_write and self._now:
            self._hashes.save()
        return found

    def marked(self, runs: list[RunStatus]) -> list[RunStatus]:
        """Return the runs with `stale` and `superseded` set."""
        if not (found := self.changes(runs)):
            return runs
        configuration = self.versions.configuration
        wanted = {
            configuration(item.run.command)
            for item in runs
            if (item.state == "done" and item.run.number not in found) or self._is_still_described(item)
        }
        return [
            item._replace(
                stale=names(found.get(item.run.number, ())),
                superseded=configuration(item.run.command) not in wanted,
            )
            for item in runs
        ]

    def _is_still_described(self, item: RunStatus) -> bool:
        """What came from -s or from a search counts as described, and so does everything once the file is gone."""
        if not item.batch or not (lines := self._lines(item.batch)):
            return True
        return self._line(item.run.command) in lines

    def _lines(self, batch: Batch) -> frozenset[object]:
        if batch not in self._lines_by_batch:
            request, sweep = self._requests.get(batch.number, Request("")), self._sweep(batch)
            options = {name.partition(".")[0] for name in request.overrides} - {*KEYS, *ALIASES, "name"}
            commands = sweep.commands if sweep and not (options or request.searches) else ()
            self._lines_by_batch[batch] = frozenset(map(self._line, distinct(commands)))
        return self._lines_by_batch[batch]

    def _line(self, command: Command) -> object:
        if command.argv not in self._line_by_argv:
            self._line_by_argv[command.argv] = params.unordered(command.argv, self.versions.defaults)
        return self._line_by_argv[command.argv]
