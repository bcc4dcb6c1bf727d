"""What each run of a sweep depended on, which runs are stale, and which may be averaged together."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple, Optional

from htsweep.config.settings import KEY_ALIASES, SETTING_KEYS, Settings
from htsweep.engine.versions.changes import (
    PACKAGE_PREFIX,
    Change,
    FilesRead,
    VersionComparer,
    changed_names,
    files_read_in,
    merge_files_read,
)
from htsweep.engine.versions.external_packages import ExternalPackages, external_key, load_external_packages
from htsweep.engine.versions.version import CombinedVersion, CurrentVersion, StoredVersion, Version
from htsweep.model import input_placeholders
from htsweep.model.errors import HtsweepError
from htsweep.model.parameters import configuration_key, unordered_key
from htsweep.model.units import describe_stale
from htsweep.model.values import ACTIVE_STATES, Command
from htsweep.run_status import RunStatus, identify_samples
from htsweep.staging.file_hashes import FileHashes, short_hash
from htsweep.store.batch import Batch, SubmitRequest
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import loader
from htsweep.sweeps.sweep import Sweep
from htsweep.util.console import silenced

SHORT_ID_LENGTH = 8  # how many digits of a version's ID are shown
VERSIONED_STATES = ACTIVE_STATES | {"done"}  # the states of the runs whose version matters
NOTHING_READ = FilesRead()

# Returns the version that a batch's runs would get now, or None if they should not be compared.
VersionLookup = Callable[[Batch], Optional[Version]]


class RunDependencies(NamedTuple):
    """What a run depended on. Runs of the same configuration and batch usually have equal dependencies."""

    version: StoredVersion
    read: FilesRead | None
    own_inputs: tuple[str, ...]  # the inputs that only this run was given
    configuration: str
    variant: tuple[tuple[str, str], ...]  # its A/B side; different sides are meant to have different versions
    comparer: VersionComparer

    def changes(self, new: Version) -> list[Change]:
        return self.comparer.changes(self.version, new, self.read, self.own_inputs, self.configuration)


class SweepVersions:
    """The versions of one sweep's runs, and what each run has read."""

    def __init__(self, store: Store, may_write: bool, settings: Settings | None = None) -> None:
        """`settings` are the sweep's current settings, if the caller has already read them."""
        with silenced():
            settings = settings or loader.load_analysis_settings(store.project, store.batches())
        self.store, self.defaults, self._repeats = store, settings.defaults, settings.repeats
        self.comparer = VersionComparer(store, settings.version_ignore, may_write)
        self._stored: dict[object, StoredVersion] = {}
        self._externals: dict[str, ExternalPackages] = {}
        self._configurations: dict[Command, str] = {}

    def batch_version(self, batch: Batch, packages: ExternalPackages | None = None) -> StoredVersion:
        key = batch.version_hash, packages and (packages.checksum, packages.folders)
        if key not in self._stored:
            self._stored[key] = StoredVersion(batch, self.comparer.may_write, packages)
        return self._stored[key]

    def run_version(self, status: RunStatus) -> StoredVersion:
        """Return the version of a run's batch, with the external packages that the run started with."""
        assert status.batch
        if (key := external_key(status)) and key not in self._externals:
            self._externals[key] = load_external_packages(self.store, status, self.comparer.may_write)
        return self.batch_version(status.batch, self._externals.get(key))

    def package_changes(self, runs: Sequence[RunStatus]) -> dict[int, list[Change]]:
        """Return the package changes between each done run and the last-started run of its A/B side, by run number."""
        done = [status for status in runs if status.outcome and status.state == "done"]
        done.sort(key=lambda status: status.outcome["started"] if status.outcome else 0)
        by_number = {status.run.number: self.run_dependencies(status, NOTHING_READ) for status in done}
        last = {run.variant: run.version for run in by_number.values()}
        changes = {
            run: [change for change in run.changes(last[run.variant]) if change.name.startswith(PACKAGE_PREFIX)]
            for run in set(by_number.values())
        }
        return {number: changes[run] for number, run in by_number.items() if changes[run]}

    def configuration_hash(self, command: Command) -> str:
        """Return a hash that is equal for commands whose runs are averaged together. Acceptance records store it."""
        if not (key := self._configurations.get(command)):
            key = short_hash(configuration_key(command, self.defaults, self._repeats))
            self._configurations[command] = key
        return key

    def files_read_by(self, status: RunStatus) -> FilesRead | None:
        """Return what a run read. For a resumed run, this includes what its earlier attempts read."""
        assert status.batch
        if status.run.number not in status.batch.resumed:
            return files_read_in(status.outcome)
        earlier = [batch for batch in self.store.batches() if batch.number < status.batch.number]
        outcomes = filter(None, (self.store.read_outcome(batch, status.run.number) for batch in earlier))
        return merge_files_read(map(files_read_in, [status.outcome, *outcomes]))

    def run_dependencies(self, status: RunStatus, read: FilesRead | None) -> RunDependencies:
        assert status.batch
        _, command, seed = status.run
        patterns = status.batch.settings.inputs
        own_inputs = input_placeholders.fill_for_run(patterns, command, seed) if status.batch.payload.own else ()
        variant = tuple(command.identifying_labels.items()) if command.labels else ()
        configuration = self.configuration_hash(command)
        return RunDependencies(self.run_version(status), read, own_inputs, configuration, variant, self.comparer)

    def read_by_configuration(self, runs: Iterable[RunStatus]) -> dict[str, FilesRead | None]:
        """Return what the done runs among these have read, for each configuration."""
        by_configuration: dict[str, set[FilesRead | None]] = {}
        for status in runs:
            if status.state == "done":
                configuration = self.configuration_hash(status.run.command)
                by_configuration.setdefault(configuration, set()).add(self.files_read_by(status))
        return {configuration: merge_files_read(read) for configuration, read in by_configuration.items()}

    def dependencies_by_run(self, runs: Sequence[RunStatus]) -> dict[int, RunDependencies]:
        """Return the dependencies by run number. Each run counts as reading all that its configuration's runs read."""
        read = self.read_by_configuration(runs)
        return {
            status.run.number: self.run_dependencies(status, read.get(self.configuration_hash(status.run.command)))
            for status in runs
        }

    def representative_batch(self, runs: Iterable[RunDependencies], batches: Iterable[Batch]) -> Batch:
        """Return the batch in whose version the most of these runs would find no change. Ties go to the newest."""
        counts, newest_first = Counter(runs), sorted(set(batches), key=lambda batch: -batch.number)
        sizes = {batch: _count_runs(_unchanged_in(self.batch_version(batch), counts), counts) for batch in newest_first}
        return max(newest_first, key=lambda batch: sizes[batch])

    def find_stale(
        self, runs: Sequence[RunStatus], current: VersionLookup, unknown: FilesRead | None = NOTHING_READ
    ) -> dict[int, list[Change]]:
        """Return the changes since each stale run, by run number.

        A done run is judged by what it read, and by what the up-to-date runs of its configuration read, such as a file
        that did not exist yet. An active run is judged by the done runs of its configuration. If there are none, it is
        assumed to read `unknown`.
        """
        runs = [status for status in runs if status.state in VERSIONED_STATES]
        alike: dict[object, RunStatus] = {}  # the seeds of a command mostly have the same dependencies
        representatives = [alike.setdefault(_dependency_key(status), status).run.number for status in runs]
        if self._is_all_unchanged(list(alike.values()), current, unknown):
            return {}
        changes = self._check_each_run(list(alike.values()), current, unknown)
        return {status.run.number: changes[first] for status, first in zip(runs, representatives) if first in changes}

    def _check_each_run(
        self, runs: list[RunStatus], current: VersionLookup, unknown: FilesRead | None
    ) -> dict[int, list[Change]]:
        stale: dict[int, list[Change]] = {}

        def judge(status: RunStatus, read: FilesRead | None) -> None:
            assert status.batch
            if (now := current(status.batch)) and (changes := self.run_dependencies(status, read).changes(now)):
                stale[status.run.number] = changes

        def judge_by_siblings(targets: list[RunStatus], siblings: list[RunStatus]) -> None:
            read = self.read_by_configuration(siblings) if targets else {}
            for status in targets:
                judge(status, read.get(self.configuration_hash(status.run.command), unknown))

        done = [status for status in runs if status.state == "done"]
        for status in done:
            judge(status, self.files_read_by(status))
        if len(self._stored) > 1:
            fresh = [status for status in done if status.run.number not in stale]
            judge_by_siblings(fresh, fresh)
        judge_by_siblings([status for status in runs if status.state in ACTIVE_STATES], done)
        return stale

    def _is_all_unchanged(self, runs: Sequence[RunStatus], current: VersionLookup, unknown: FilesRead | None) -> bool:
        """Check the usual case quickly: nothing that any of the runs read has changed."""
        batches = {status.batch for status in runs}
        if any(batch and (batch.payload.own or batch.resumed) for batch in batches):
            return False
        done = [status.outcome for status in runs if status.outcome and status.state == "done"]
        outcomes = {outcome.get("read"): outcome for outcome in done}
        read_by_others = unknown if len(done) < len(runs) else NOTHING_READ
        read = merge_files_read([*map(files_read_in, outcomes.values()), read_by_others])
        distinct = {(status.batch, external_key(status)): status for status in runs}
        pairs = ((self.run_version(status), current(batch)) for (batch, _), status in distinct.items() if batch)
        return not any(now and self.comparer.changes(old, now, read) for old, now in pairs)


def _dependency_key(status: RunStatus) -> object:
    """Return a key that is equal only for runs with the same dependencies."""
    batch = status.batch
    if not batch or batch.payload.own or batch.resumed:
        return status.run.number
    return batch, status.run.command, status.state, status.outcome and status.outcome.get("read"), external_key(status)


class VersionLabels(NamedTuple):
    """The version ID under which each run is shown. Both fields are empty if one version fits all runs."""

    ids: dict[RunDependencies, str]
    differing: tuple[str, ...]  # the names of the files and settings in which the versions differ


def label_versions(runs: Iterable[RunDependencies]) -> VersionLabels:
    """Give runs as few version IDs as possible. A run can take the ID of any version in which it finds no change."""
    counts = Counter(runs)
    chosen: dict[RunDependencies, StoredVersion] = {}
    differing: set[str] = set()
    for variant in {run.variant for run in counts}:
        group = [run for run in counts if run.variant == variant]
        chosen |= _choose_versions(group, counts)
        used = {chosen[run] for run in group}
        differing.update(*(changed_names(run.changes(other)) for run in group for other in used - {chosen[run]}))
        if len(used) > 1 and not differing:
            differing.update(name for run in group for name in run.own_inputs)
    if not differing:
        return VersionLabels({}, ())
    ids = _short_ids(set(chosen.values()))
    return VersionLabels({run: ids[version] for run, version in chosen.items()}, tuple(sorted(differing)))


def _short_ids(versions: Collection[StoredVersion]) -> dict[StoredVersion, str]:
    """Return each version's short ID, with a suffix where two versions would otherwise share one."""
    ids: dict[StoredVersion, str] = {}
    oldest_first = sorted(versions, key=lambda version: version.batch.created)
    for version in oldest_first:
        short = version.batch.version_id[:SHORT_ID_LENGTH]  # earlier releases gave the same ID to different settings
        same = [other for other in oldest_first if other.batch.version_hash == version.batch.version_hash]
        if any(other.checksum != version.checksum for other in same):
            ids[version] = f"{short}-{version.checksum[:4] or 'none'}"
        else:
            ids[version] = ids.get(same[0]) or (short if short not in ids.values() else f"{short}-{len(ids) + 1}")
    return ids


def _choose_versions(
    group: list[RunDependencies], counts: Counter[RunDependencies]
) -> dict[RunDependencies, StoredVersion]:
    """Choose a version for each run: first the one that fits the most runs, and so on. Ties go to the newest."""
    versions = {run.version for run in group}
    staged = {(name, file.name) for version in versions for name, file in version.payload.own.items()}
    differing_inputs = {name for name, count in Counter(name for name, _ in staged).items() if count > 1}

    def is_comparable(run: RunDependencies, version: StoredVersion) -> bool:
        """Finding no change proves nothing if the version lacks the run's own inputs or external packages."""
        if not version.payload.own.keys() >= differing_inputs.intersection(run.own_inputs):
            return False
        return not run.version.external or version.external_packages_at(run.version.external) is not None

    fitting = {
        version: {run for run in _unchanged_in(version, group) if is_comparable(run, version)} for version in versions
    }
    chosen: dict[RunDependencies, StoredVersion] = {}
    while len(chosen) < len(group):
        rest = {version: runs - chosen.keys() for version, runs in fitting.items()}
        sizes = {version: _count_runs(runs, counts) for version, runs in rest.items()}
        best = max(rest, key=lambda version: (sizes[version], version.batch.created, version.checksum))
        chosen |= dict.fromkeys(rest[best], best)
    return chosen


def _unchanged_in(version: StoredVersion, runs: Iterable[RunDependencies]) -> list[RunDependencies]:
    return [run for run in runs if not run.changes(version)]


def _count_runs(runs: Iterable[RunDependencies], counts: Counter[RunDependencies]) -> int:
    return sum(counts[run] for run in runs)


def stale_note(sweep: str, changed: Collection[Collection[str]]) -> str:
    """Return the note about stale runs. `changed` has the names of the changes, for each stale run."""
    name = shlex.quote(sweep)
    return (
        f"{describe_stale(changed)}; `htsweep diff {name}` shows how. "
        "Submit with --rerun-stale, or with --accept-changes if the results are not affected"
    )


class StalenessChecker:
    """Compares a sweep's runs with the current project. `load` reads the sweep's file with a request's options."""

    def __init__(
        self, versions: SweepVersions, load: Callable[[SubmitRequest], Sweep], loaded: Mapping[object, Sweep] | None
    ) -> None:
        self.versions, self.store, self._load = versions, versions.store, load
        self._sweeps: dict[object, Sweep | None] = dict(loaded or {})
        self._current_versions: dict[object, CurrentVersion] = {}
        self._file_commands = cache(self._read_file_commands)
        self._config_matcher = cache(self._make_config_matcher)
        self._command_keys = cache(lambda lines: {unordered_key(argv, versions.defaults) for argv in lines})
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
        if request.key not in self._sweeps:
            self._sweeps[request.key] = None
            with suppress(HtsweepError), silenced():
                if loader.find_sweep_file(batch.project, request.file):
                    self._sweeps[request.key] = self._load(request)
        return self._sweeps[request.key]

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
            may_write = self.versions.comparer.may_write
            self._current_versions[key] = CurrentVersion(batch.project, sweep, self._hashes, may_write, python)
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
            status._replace(
                stale=changed.get(status.run.number, ()),
                superseded=status.superseded or status.run.number in superseded,
            )
            for status in runs
        ]

    def _superseded(self, runs: list[RunStatus], stale: Container[int]) -> set[int]:
        """Return the runs of configurations that have left the sweep's file and have no up-to-date done run.

        Also return the stale runs that have left it and were repeated in another spelling.
        """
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
        samples = identify_samples([status for status in runs if status.state == "done"], self.versions.defaults)
        current = {sample for number, sample in samples.items() if number not in stale}
        left = (status.run.number for status in runs if (status.batch, status.run.command) in gone)
        repeated = {number for number in left if number in stale and samples.get(number) in current}
        return repeated | {status.run.number for status in runs if configuration(status.run.command) not in kept}

    def _is_still_described(self, status: RunStatus) -> bool:
        """Return whether the sweep's file still has a run's command. If that cannot be checked, assume that it does."""
        if not status.batch or not (lines := self._file_commands(status.batch)) or status.run.command.line in lines:
            return True
        if unordered_key(status.run.command.line, self.versions.defaults) in self._command_keys(lines):
            return True
        return self._config_matcher(status.batch)(status.run.command)

    def _make_config_matcher(self, batch: Batch) -> Callable[[Command], bool]:
        """Return a test of whether the sweep's file has a command of this batch, but for keys at their base values."""
        sweep = self._load_sweep(batch)
        if not (sweep and (base := sweep.settings.config)):
            return lambda command: False
        from htsweep.sweeps.base_values import config_keys, copy_key, has_current_values

        swept = frozenset().union(*map(config_keys, sweep.commands))
        keys = {copy_key(command, base) for command in sweep.commands}
        used = batch.settings.config
        return lambda command: copy_key(command, base) in keys and has_current_values(command, used, base, swept)

    def _read_file_commands(self, batch: Batch) -> frozenset[tuple[str, ...]]:
        """Return the commands in a batch's sweep file; none if it is gone, or if `-s` or a search made the commands."""
        request, sweep = self._request(batch), self._load_sweep(batch)
        options = {name.partition(".")[0] for name in request.overrides} - {*SETTING_KEYS, *KEY_ALIASES, "name"}
        options -= batch.settings.raw.keys()  # the section of a plugin
        if not sweep or options or request.searches or any(source.is_best_of for source in sweep.sources):
            return frozenset()
        return frozenset(command.line for command in sweep.commands)
