"""What each run of a sweep depended on, which runs are stale, and which may be averaged together."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, Optional

from htsweep import params
from htsweep.config.settings import Settings
from htsweep.engine.versions import external
from htsweep.engine.versions.changes import PACKAGE, Change, Comparer, Reads, names, reads_of, union
from htsweep.engine.versions.external import External
from htsweep.engine.versions.version import Stored, Version
from htsweep.progress import silenced
from htsweep.staging.indexes import short_hash
from htsweep.states import RunStatus
from htsweep.store import run_inputs
from htsweep.store.batch import Batch
from htsweep.store.folder import Store
from htsweep.sweeps import analysis_settings
from htsweep.units import describe_stale
from htsweep.values import LIVE, Command

SHORT = 8  # how many digits of a version's ID are shown
COUNTING = LIVE | {"done"}  # the states of the runs whose version matters
NOTHING = Reads()

# Returns the version that a batch's runs would get now, or None if they should not be compared.
VersionLookup = Callable[[Batch], Optional[Version]]


class Dependencies(NamedTuple):
    """What a run depended on. Runs of the same configuration and batch usually have equal dependencies."""

    version: Stored
    read: Reads | None
    own: tuple[str, ...]  # the inputs that only this run was given
    configuration: str
    variant: tuple[tuple[str, str], ...]  # its A/B side; different sides are meant to have different versions
    comparer: Comparer

    def changes(self, new: Version) -> list[Change]:
        return self.comparer.changes(self.version, new, self.read, self.own, self.configuration)


class Versions:
    """The versions of one sweep's runs, and what each run has read."""

    def __init__(self, store: Store, may_write: bool, settings: Settings | None = None) -> None:
        """`settings` are the sweep's current settings, if the caller has already read them."""
        with silenced():
            settings = settings or analysis_settings.of(store.project, store.batches())
        self.store, self.defaults, self._repeats = store, settings.defaults, settings.repeats
        self.comparer = Comparer(store, settings.version_ignore, may_write)
        self._stored: dict[object, Stored] = {}
        self._externals: dict[str, External] = {}
        self._configurations: dict[Command, str] = {}

    def stored(self, batch: Batch, packages: External | None = None) -> Stored:
        key = batch.version, packages and (packages.checksum, packages.folders)
        if key not in self._stored:
            self._stored[key] = Stored(batch, self.comparer.may_write, packages)
        return self._stored[key]

    def stored_for(self, status: RunStatus) -> Stored:
        """Return the version of a run's batch, with the external packages that the run started with."""
        assert status.batch
        if (key := external.key(status)) and key not in self._externals:
            self._externals[key] = external.load(self.store, status, self.comparer.may_write)
        return self.stored(status.batch, self._externals.get(key))

    def package_changes(self, runs: Sequence[RunStatus]) -> dict[int, list[Change]]:
        """Return the package changes between each done run and the last-started run of its A/B side, by run number."""
        done = [status for status in runs if status.outcome and status.state == "done"]
        done.sort(key=lambda status: status.outcome["started"] if status.outcome else 0)
        by_number = {status.run.number: self.of(status, NOTHING) for status in done}
        last = {run.variant: run.version for run in by_number.values()}
        changes = {
            run: [change for change in run.changes(last[run.variant]) if change.name.startswith(PACKAGE)]
            for run in set(by_number.values())
        }
        return {number: changes[run] for number, run in by_number.items() if changes[run]}

    def configuration(self, command: Command) -> str:
        """Return a hash that is equal for commands whose runs are averaged together. Acceptance records store it."""
        if not (key := self._configurations.get(command)):
            key = short_hash(params.configuration(command, self.defaults, self._repeats))
            self._configurations[command] = key
        return key

    def read_by(self, status: RunStatus) -> Reads | None:
        """Return what a run read. For a resumed run, this includes what its earlier attempts read."""
        assert status.batch
        if status.run.number not in status.batch.resumed:
            return reads_of(status.outcome)
        earlier = [batch for batch in self.store.batches() if batch.number < status.batch.number]
        outcomes = filter(None, (self.store.outcome(batch, status.run.number) for batch in earlier))
        return union(map(reads_of, [status.outcome, *outcomes]))

    def of(self, status: RunStatus, read: Reads | None) -> Dependencies:
        assert status.batch
        _, command, seed = status.run
        own_inputs = run_inputs.of(status.batch.settings.inputs, command, seed) if status.batch.payload.own else ()
        variant = tuple(command.variant.items()) if command.labels else ()
        configuration = self.configuration(command)
        return Dependencies(self.stored_for(status), read, own_inputs, configuration, variant, self.comparer)

    def read_by_configuration(self, runs: Iterable[RunStatus]) -> dict[str, Reads | None]:
        """Return what the done runs among these have read, for each configuration."""
        by_configuration: dict[str, set[Reads | None]] = {}
        for status in runs:
            if status.state == "done":
                by_configuration.setdefault(self.configuration(status.run.command), set()).add(self.read_by(status))
        return {configuration: union(read) for configuration, read in by_configuration.items()}

    def together(self, runs: Sequence[RunStatus]) -> dict[int, Dependencies]:
        """Return the dependencies by run number. Each run counts as reading all that its configuration's runs read."""
        read = self.read_by_configuration(runs)
        return {status.run.number: self.of(status, read.get(self.configuration(status.run.command))) for status in runs}

    def standing_for(self, runs: Iterable[Dependencies], batches: Iterable[Batch]) -> Batch:
        """Return the batch in whose version the most of these runs would find no change. Ties go to the newest."""
        counts, newest_first = Counter(runs), sorted(set(batches), key=lambda batch: -batch.number)
        return max(newest_first, key=lambda batch: _count_runs(_unchanged_in(self.stored(batch), counts), counts))

    def stale(
        self, runs: Sequence[RunStatus], current: VersionLookup, unknown: Reads | None = NOTHING
    ) -> dict[int, list[Change]]:
        """Return the changes since each stale run, by run number.

        A done run is judged by what it read, and by what the up-to-date runs of its configuration read, such as a file
        that did not exist yet. An active run is judged by the done runs of its configuration. If there are none, it is
        assumed to read `unknown`.
        """
        runs = [status for status in runs if status.state in COUNTING]
        alike: dict[object, RunStatus] = {}  # the seeds of a command mostly have the same dependencies
        representatives = [alike.setdefault(_likeness(status), status).run.number for status in runs]
        if self._are_plainly_fresh(list(alike.values()), current, unknown):
            return {}
        changes = self._stale(list(alike.values()), current, unknown)
        return {status.run.number: changes[first] for status, first in zip(runs, representatives) if first in changes}

    def _stale(self, runs: list[RunStatus], current: VersionLookup, unknown: Reads | None) -> dict[int, list[Change]]:
        stale: dict[int, list[Change]] = {}

        def judge(status: RunStatus, read: Reads | None) -> None:
            assert status.batch
            if (now := current(status.batch)) and (changes := self.of(status, read).changes(now)):
                stale[status.run.number] = changes

        def judge_by_siblings(targets: list[RunStatus], siblings: list[RunStatus]) -> None:
            read = self.read_by_configuration(siblings) if targets else {}
            for status in targets:
                judge(status, read.get(self.configuration(status.run.command), unknown))

        done = [status for status in runs if status.state == "done"]
        for status in done:
            judge(status, self.read_by(status))
        if len(self._stored) > 1:
            fresh = [status for status in done if status.run.number not in stale]
            judge_by_siblings(fresh, fresh)
        judge_by_siblings([status for status in runs if status.state in LIVE], done)
        return stale

    def _are_plainly_fresh(self, runs: Sequence[RunStatus], current: VersionLookup, unknown: Reads | None) -> bool:
        """Check the usual case quickly: nothing that any of the runs read has changed."""
        batches = {status.batch for status in runs}
        if any(batch and (batch.payload.own or batch.resumed) for batch in batches):
            return False
        done = [status.outcome for status in runs if status.outcome and status.state == "done"]
        outcomes = {outcome.get("read"): outcome for outcome in done}
        read = union([*map(reads_of, outcomes.values()), unknown if len(done) < len(runs) else Reads()])
        distinct = {(status.batch, external.key(status)): status for status in runs}
        pairs = ((self.stored_for(status), current(batch)) for (batch, _), status in distinct.items() if batch)
        return not any(now and self.comparer.changes(old, now, read) for old, now in pairs)


def _likeness(status: RunStatus) -> object:
    """Return a key that is equal only for runs with the same dependencies."""
    batch = status.batch
    if not batch or batch.payload.own or batch.resumed:
        return status.run.number
    return batch, status.run.command, status.state, status.outcome and status.outcome.get("read"), external.key(status)


class Labels(NamedTuple):
    """The version ID under which each run is shown. Both fields are empty if one version fits all runs."""

    ids: dict[Dependencies, str]
    differing: tuple[str, ...]  # the names of the files and settings in which the versions differ


def label(runs: Iterable[Dependencies]) -> Labels:
    """Give runs as few version IDs as possible. A run can take the ID of any version in which it finds no change."""
    counts, chosen, differing = Counter(runs), dict[Dependencies, Stored](), set[str]()
    for variant in {run.variant for run in counts}:
        group = [run for run in counts if run.variant == variant]
        chosen |= _cover(group, counts)
        used = {chosen[run] for run in group}
        differing.update(*(names(run.changes(other)) for run in group for other in used - {chosen[run]}))
        if len(used) > 1 and not differing:
            differing.update(name for run in group for name in run.own)
    if not differing:
        return Labels({}, ())
    ids = _ids(set(chosen.values()))
    return Labels({run: ids[version] for run, version in chosen.items()}, tuple(sorted(differing)))


def _ids(versions: Collection[Stored]) -> dict[Stored, str]:
    """Return each version's short ID, with a suffix where two versions would otherwise share one."""
    ids: dict[Stored, str] = {}
    oldest_first = sorted(versions, key=lambda version: version.batch.created)
    for version in oldest_first:
        short = version.batch.code[:SHORT]  # earlier releases gave the same ID to different settings
        same = [other for other in oldest_first if other.batch.version == version.batch.version]
        if any(other.checksum != version.checksum for other in same):
            ids[version] = f"{short}-{version.checksum[:4] or 'none'}"
        else:
            ids[version] = ids.get(same[0]) or (short if short not in ids.values() else f"{short}-{len(ids) + 1}")
    return ids


def _cover(group: list[Dependencies], counts: Counter[Dependencies]) -> dict[Dependencies, Stored]:
    """Choose a version for each run: first the one that fits the most runs, and so on. Ties go to the newest."""
    versions = {run.version for run in group}
    staged = {(name, file.name) for version in versions for name, file in version.payload.own.items()}
    differing_inputs = {name for name, count in Counter(name for name, _ in staged).items() if count > 1}

    def is_comparable(run: Dependencies, version: Stored) -> bool:
        """Finding no change proves nothing if the version lacks the run's own inputs or external packages."""
        if not version.payload.own.keys() >= differing_inputs.intersection(run.own):
            return False
        return not run.version.external or version.in_place_of(run.version.external) is not None

    fitting = {
        version: {run for run in _unchanged_in(version, group) if is_comparable(run, version)} for version in versions
    }
    chosen: dict[Dependencies, Stored] = {}
    while len(chosen) < len(group):
        rest = {version: runs - chosen.keys() for version, runs in fitting.items()}
        best = max(
            rest, key=lambda version: (_count_runs(rest[version], counts), version.batch.created, version.checksum)
        )
        chosen |= dict.fromkeys(rest[best], best)
    return chosen


def _unchanged_in(version: Stored, runs: Iterable[Dependencies]) -> list[Dependencies]:
    return [run for run in runs if not run.changes(version)]


def _count_runs(runs: Iterable[Dependencies], counts: Counter[Dependencies]) -> int:
    return sum(counts[run] for run in runs)


def stale_note(sweep: str, changed: Collection[Collection[str]]) -> str:
    """Return the note about stale runs. `changed` has the names of the changes, for each stale run."""
    name = shlex.quote(sweep)
    return (
        f"{describe_stale(changed)}; `htsweep diff {name}` shows how. "
        "Submit with --rerun-stale, or with --accept-changes if the results are not affected"
    )
