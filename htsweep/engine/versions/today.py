"""Comparing a sweep's runs with the current project: which are stale, and which have left the sweep's file."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property

from htsweep import params
from htsweep.config.settings import KEY_ALIASES, SETTING_KEYS
from htsweep.engine.versions.changes import Change, FilesRead, changed_names
from htsweep.engine.versions.runs import NOTHING_READ, SweepVersions
from htsweep.engine.versions.version import CombinedVersion, CurrentVersion, Version
from htsweep.errors import HtsweepError
from htsweep.progress import silenced
from htsweep.staging.indexes import FileHashes
from htsweep.states import RunStatus
from htsweep.store.batch import Batch, SubmitRequest
from htsweep.sweeps import catalog
from htsweep.sweeps.sweep import Sweep


class StalenessChecker:
    """Compares a sweep's runs with the current project. `load` reads the sweep's file with a request's options."""

    def __init__(
        self, versions: SweepVersions, load: Callable[[SubmitRequest], Sweep], loaded: Mapping[object, Sweep] | None
    ) -> None:
        self.versions, self.store, self._load = versions, versions.store, load
        self._sweeps: dict[object, Sweep | None] = dict(loaded or {})
        self._current_versions: dict[object, CurrentVersion] = {}
        self._file_commands = cache(self._read_file_commands)
        self._normalized_commands = cache(
            lambda lines: {params.unordered_key(argv, versions.defaults) for argv in lines}
        )
        self._version_by_batch: dict[Batch, Version | None] = {}

    @cached_property
    def _hashes(self) -> FileHashes:
        return FileHashes(self.store.project)

    @cached_property
    def _requests(self) -> dict[int, SubmitRequest]:
        """The request of each batch, by batch number. A retry has the request of the run that it repeats."""
        by_batch: dict[int, SubmitRequest] = {}
        by_run: dict[int, SubmitRequest] = {}
        batches = self.store.batches()
        has_retries = not all(batch.request for batch in batches)
        for batch in batches:
            request = batch.request or by_run.get(batch.runs[0].number if batch.runs else -1) or SubmitRequest("")
            by_batch[batch.number] = request
            if has_retries:
                by_run.update((run.number, request) for run in batch.runs)
        return by_batch

    def _request(self, batch: Batch) -> SubmitRequest:
        return self._requests.get(batch.number, SubmitRequest(""))

    def _load_sweep(self, batch: Batch) -> Sweep | None:
        """Load a batch's sweep from its file. Return None if the file is gone or cannot be read."""
        request = self._request(batch)
        key = request.key
        if key not in self._sweeps:
            try:
                with silenced():
                    self._sweeps[key] = (
                        self._load(request) if catalog.find_sweep_file(batch.project, request.file) else None
                    )
            except HtsweepError:
                self._sweeps[key] = None
        return self._sweeps[key]

    def current_version(self, batch: Batch) -> Version | None:
        """Return the version that a batch's runs would get if submitted now, or None if `--like` pinned it."""
        if batch not in self._version_by_batch:
            self._version_by_batch[batch] = None if batch.payload.pinned else self.unpinned_version(batch)
        return self._version_by_batch[batch]

    def unpinned_version(self, batch: Batch) -> Version:
        """Return the current version for any batch. If the sweep's file is gone, its settings count as unchanged."""
        described, stored = self._load_sweep(batch), self.versions.batch_version(batch)
        sweep = described or Sweep(batch.sweep, (), batch.settings)
        side = batch.runs[0].command.side if described and batch.runs else ""
        if side_settings := sweep.settings.sides.get(side):
            sweep = replace(sweep, settings=sweep.settings.with_overrides(side_settings.overrides))
        python = batch.payload.python if batch.payload.packages else ""
        key = (self._request(batch).key if described else batch, side, python)
        if key not in self._current_versions:
            self._current_versions[key] = CurrentVersion(
                batch.project, sweep, self._hashes, self.versions.comparer.may_write, python
            )
        now = self._current_versions[key]
        is_pinned = sweep.settings.commit or (side and batch.settings.commit and not side_settings)
        is_a_function = not described and batch.runs and "htsweep.functions" in batch.runs[0].command.argv
        if is_pinned or is_a_function:  # only the launching script knows a function's inputs
            return CombinedVersion(now, stored if is_pinned else now, stored if is_a_function else now)
        return now

    def changes(self, runs: Sequence[RunStatus], unknown: FilesRead | None = NOTHING_READ) -> dict[int, list[Change]]:
        """Return the changes since each stale run, by run number. `unknown` is as in `SweepVersions.find_stale`."""
        stale = self.versions.find_stale(runs, self.current_version, unknown)
        if self.versions.comparer.may_write and self._current_versions:
            self._hashes.save()
        return stale

    def mark_runs(self, runs: list[RunStatus]) -> list[RunStatus]:
        """Return the runs with `stale` and `superseded` set."""
        if not (stale := self.changes(runs)):
            return runs
        # The seeds of a command share one list, which may name thousands of files. Sort each list only once.
        lists = {id(changes): changes for changes in stale.values()}
        sorted_names = {key: changed_names(changes) for key, changes in lists.items()}
        changed = {number: sorted_names[id(changes)] for number, changes in stale.items()}
        superseded = self._superseded(runs, stale)
        return [
            status._replace(stale=changed.get(status.run.number, ()), superseded=status.run.number in superseded)
            for status in runs
        ]

    def _superseded(self, runs: list[RunStatus], stale: Container[int]) -> set[int]:
        """Return the runs of configurations that have left the sweep's file and have no up-to-date done run."""
        by_command = {(status.batch, status.run.command): status for status in runs}
        if not (gone := {key for key, status in by_command.items() if not self._is_still_described(status)}):
            return set()
        configuration = self.versions.configuration_hash
        kept = {
            configuration(status.run.command)
            for status in runs
            if (status.state == "done" and status.run.number not in stale)
            or (status.batch, status.run.command) not in gone
        }
        return {status.run.number for status in runs if configuration(status.run.command) not in kept}

    def _is_still_described(self, status: RunStatus) -> bool:
        """Return whether the sweep's file still has a run's command. If that cannot be checked, assume that it does."""
        if not status.batch or not (lines := self._file_commands(status.batch)) or status.run.command.argv in lines:
            return True
        return params.unordered_key(status.run.command.argv, self.versions.defaults) in self._normalized_commands(lines)

    def _read_file_commands(self, batch: Batch) -> frozenset[tuple[str, ...]]:
        """Return the commands in a batch's sweep file; none if it is gone, or if `-s` or a search made the commands."""
        request, sweep = self._request(batch), self._load_sweep(batch)
        options = {name.partition(".")[0] for name in request.overrides} - {*SETTING_KEYS, *KEY_ALIASES, "name"}
        if not sweep or options or request.searches:
            return frozenset()
        return frozenset(command.argv for command in sweep.commands)
