"""What each run of a sweep depended on; which runs are stale; and which may be averaged together."""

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

SHORT = 8  # the digits of an ID that are shown
COUNTING = LIVE | {"done"}  # the states of the runs whose version matters
NOTHING = Reads()

# Gives the version that a batch's runs would get now, or None if they are not to be compared.
CurrentVersion = Callable[[Batch], Optional[Version]]


class Dependencies(NamedTuple):
    """What a run depended on. Runs of one configuration and submission mostly share this."""

    version: Stored
    read: Reads | None
    own: tuple[str, ...]  # the inputs that it alone was given
    configuration: str
    variant: tuple[tuple[str, str], ...]  # its side, whose version is meant to differ from the others'
    comparer: Comparer

    def changes(self, new: Version) -> list[Change]:
        return self.comparer.changes(self.version, new, self.read, self.own, self.configuration)


class Versions:
    """The versions of one sweep's runs, and what each run has read."""

    def __init__(self, store: Store, may_write: bool, settings: Settings | None = None) -> None:
        """`settings` are the sweep's as they are today, if they have been read already."""
        with silenced():
            settings = settings or analysis_settings.of(store.project, store.batches())
        self.store, self.defaults, self._repeats = store, settings.defaults, settings.repeats
        self.comparer = Comparer(store, settings.version_ignore, may_write)
        self._stored: dict[object, Stored] = {}
        self._externals: dict[str, External] = {}
        self._configurations: dict[int, tuple[Command, str]] = {}

    def stored(self, batch: Batch, found: External | None = None) -> Stored:
        key = batch.version, found and (found.checksum, found.folders)
        if key not in self._stored:
            self._stored[key] = Stored(batch, self.comparer.may_write, found)
        return self._stored[key]

    def stored_for(self, item: RunStatus) -> Stored:
        """Return its submission's version, with the external packages that the run began with."""
        assert item.batch
        if (key := external.key(item)) and key not in self._externals:
            self._externals[key] = external.load(self.store, item, self.comparer.may_write)
        return self.stored(item.batch, self._externals.get(key))

    def package_changes(self, runs: Sequence[RunStatus]) -> dict[int, list[Change]]:
        """Return the upgrades that keep done runs apart from the one of their side that began last, by run number."""
        started = {item.run.number: item.outcome["started"] for item in runs if item.outcome and item.state == "done"}
        done = sorted((item for item in runs if item.run.number in started), key=lambda item: started[item.run.number])
        found = {item.run.number: self.of(item, NOTHING) for item in done}
        last = {one.variant: one.version for one in found.values()}
        changes = {
            one: [change for change in one.changes(last[one.variant]) if change.name.startswith(PACKAGE)]
            for one in set(found.values())
        }
        return {number: changes[one] for number, one in found.items() if changes[one]}

    def configuration(self, command: Command) -> str:
        """Return what the commands have in common whose runs are averaged as repeats of each other."""
        if id(command) not in self._configurations:
            found = params.configuration(command, self.defaults, self._repeats)
            self._configurations[id(command)] = command, short_hash(found)
        return self._configurations[id(command)][1]

    def read_by(self, item: RunStatus) -> Reads | None:
        """A run that was resumed depends on what its earlier attempts read too."""
        assert item.batch
        if item.run.number not in item.batch.resumed:
            return reads_of(item.outcome)
        earlier = [batch for batch in self.store.batches() if batch.number < item.batch.number]
        outcomes = filter(None, (self.store.outcome(batch, item.run.number) for batch in earlier))
        return union(map(reads_of, [item.outcome, *outcomes]))

    def of(self, item: RunStatus, read: Reads | None) -> Dependencies:
        assert item.batch
        _, command, seed = item.run
        own = run_inputs.of(item.batch.settings.inputs, command, seed) if item.batch.payload.own else ()
        variant = tuple(command.variant.items()) if command.labels else ()
        return Dependencies(self.stored_for(item), read, own, self.configuration(command), variant, self.comparer)

    def read_by_configuration(self, runs: Iterable[RunStatus]) -> dict[str, Reads | None]:
        """Return what the done ones among these runs have read."""
        found: dict[str, set[Reads | None]] = {}
        for item in runs:
            if item.state == "done":
                found.setdefault(self.configuration(item.run.command), set()).add(self.read_by(item))
        return {configuration: union(several) for configuration, several in found.items()}

    def together(self, runs: Sequence[RunStatus]) -> dict[int, Dependencies]:
        """Return the dependencies by run number, with all that any done run of the same configuration has read."""
        read = self.read_by_configuration(runs)
        return {item.run.number: self.of(item, read.get(self.configuration(item.run.command))) for item in runs}

    def standing_for(self, runs: Iterable[Dependencies], batches: Iterable[Batch]) -> Batch:
        """Return the newest of these submissions whose version stands for the most of these runs."""
        counts, newest_first = Counter(runs), sorted(set(batches), key=lambda batch: -batch.number)
        return max(
            newest_first, key=lambda one: sum(n for run, n in counts.items() if not run.changes(self.stored(one)))
        )

    def stale(
        self, runs: Sequence[RunStatus], today: CurrentVersion, unknown: Reads | None = NOTHING
    ) -> dict[int, list[Change]]:
        """Return the changes since each stale run, by its number.

        An active run goes by its done siblings, and if it has none is taken to read `unknown`. A done run goes by what
        it has read itself, and by what its siblings that are not stale have, such as a file that it did not have yet.
        """
        runs = [item for item in runs if item.state in COUNTING]
        alike: dict[object, RunStatus] = {}  # the seeds of a command mostly have the same dependencies
        firsts = [alike.setdefault(_likeness(item), item).run.number for item in runs]
        if self._are_plainly_fresh(list(alike.values()), today, unknown):
            return {}
        found = self._stale(list(alike.values()), today, unknown)
        return {item.run.number: found[first] for item, first in zip(runs, firsts) if first in found}

    def _stale(self, runs: list[RunStatus], today: CurrentVersion, unknown: Reads | None) -> dict[int, list[Change]]:
        found: dict[int, list[Change]] = {}

        def judge(item: RunStatus, read: Reads | None) -> None:
            assert item.batch
            if (now := today(item.batch)) and (changes := self.of(item, read).changes(now)):
                found[item.run.number] = changes

        done, active = ([item for item in runs if item.state in states] for states in (["done"], LIVE))
        for item in done:
            judge(item, self.read_by(item))
        fresh = [item for item in done if item.run.number not in found]
        for some, siblings in ((fresh if len(self._stored) > 1 else [], fresh), (active, done)):
            read = self.read_by_configuration(siblings) if some else {}
            for item in some:
                judge(item, read.get(self.configuration(item.run.command), unknown))
        return found

    def _are_plainly_fresh(self, runs: Sequence[RunStatus], today: CurrentVersion, unknown: Reads | None) -> bool:
        """The usual case costs a large sweep little: nothing has changed of what any of its runs has read."""
        batches = {item.batch for item in runs}
        if any(batch and (batch.payload.own or batch.resumed) for batch in batches):
            return False
        done = [item.outcome for item in runs if item.outcome and item.state == "done"]
        outcomes = {outcome.get("read"): outcome for outcome in done}
        read = union([*map(reads_of, outcomes.values()), unknown if len(done) < len(runs) else Reads()])
        distinct = {(item.batch, external.key(item)): item for item in runs}
        pairs = ((self.stored_for(item), today(batch)) for (batch, _), item in distinct.items() if batch)
        return not any(now and self.comparer.changes(old, now, read) for old, now in pairs)


def _likeness(item: RunStatus) -> object:
    """Return what runs share if they depended on the same."""
    batch = item.batch
    if not batch or batch.payload.own or batch.resumed:
        return item.run.number
    return batch, id(item.run.command), item.state, item.outcome and item.outcome.get("read"), external.key(item)


class Labels(NamedTuple):
    """The version under which runs are shown. Both are empty if one version stands for all."""

    ids: dict[Dependencies, str]
    differing: tuple[str, ...]  # the names of what the versions differ in


def label(runs: Iterable[Dependencies]) -> Labels:
    """Give runs as few IDs as will do. A run can take the ID of any version in which it would find nothing changed."""
    counts, chosen, differing = Counter(runs), dict[Dependencies, Stored](), set[str]()
    for variant in {one.variant for one in counts}:
        group = [one for one in counts if one.variant == variant]
        chosen |= _cover(group, counts)
        used = {chosen[one] for one in group}
        differing.update(*(names(one.changes(other)) for one in group for other in used - {chosen[one]}))
        if len(used) > 1 and not differing:
            differing.update(name for one in group for name in one.own)
    if not differing:
        return Labels({}, ())
    ids = _ids(set(chosen.values()))
    return Labels({one: ids[version] for one, version in chosen.items()}, tuple(sorted(differing)))


def _ids(versions: Collection[Stored]) -> dict[Stored, str]:
    """Return each version's short ID, with a suffix where that alone would not tell two apart."""
    ids: dict[Stored, str] = {}
    oldest_first = sorted(versions, key=lambda version: version.batch.created)
    for version in oldest_first:
        short = version.batch.code[:SHORT]  # an earlier release gave one ID whatever the settings
        same = [other for other in oldest_first if other.batch.version == version.batch.version]
        if any(other.checksum != version.checksum for other in same):
            ids[version] = f"{short}-{version.checksum[:4] or 'none'}"
        else:
            ids[version] = ids.get(same[0]) or (short if short not in ids.values() else f"{short}-{len(ids) + 1}")
    return ids


def _cover(group: list[Dependencies], counts: Counter[Dependencies]) -> dict[Dependencies, Stored]:
    """Take the version that can stand for the most runs, and so on for the rest. Of equals, that is the newest."""
    versions = {one.version for one in group}
    staged = {(name, file.name) for version in versions for name, file in version.payload.own.items()}
    contested = {name for name, count in Counter(name for name, _ in staged).items() if count > 1}
    covered = {
        version: {
            one
            for one in group
            if not one.changes(version)
            and version.payload.own.keys() >= contested.intersection(one.own)
            and not (one.version.external and version.in_place_of(one.version.external) is None)
        }
        for version in versions
    }
    chosen: dict[Dependencies, Stored] = {}
    while len(chosen) < len(group):
        rest = {version: some - chosen.keys() for version, some in covered.items()}
        best = max(
            rest,
            key=lambda version: (sum(counts[one] for one in rest[version]), version.batch.created, version.checksum),
        )
        chosen |= dict.fromkeys(rest[best], best)
    return chosen


def stale_note(sweep: str, changed: Collection[Collection[str]]) -> str:
    name = shlex.quote(sweep)
    return (
        f"{describe_stale(changed)}; `htsweep diff {name}` shows how. "
        "Submit with --rerun-stale, or with --accept-changes if the results are not affected"
    )
