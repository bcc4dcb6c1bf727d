"""What has changed between the versions of a sweep's runs, or since."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator

from htsweep.engine import datasets, describe, like, privacy
from htsweep.engine.hosting import only_here
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.status import Status
from htsweep.engine.versions.changes import Change, union
from htsweep.engine.versions.runs import SHORT
from htsweep.engine.versions.version import Stored, Version
from htsweep.errors import HtsweepError
from htsweep.store.batch import Batch

LARGEST = 2 * 1024**2  # bytes of a file whose lines are compared

Pairs = dict[tuple[Stored, Version], set[Change]]


@only_here
def diff(
    sweep: str, old: str | None = None, new: str | None = None, *, where: Iterable[str] = (), project: Where = None
) -> str:
    """Return a unified diff of what the sweep's runs depended on. It is empty if nothing has changed.

    `old` and `new` are each a version or SWEEP/N. By default, the stale runs are compared with today's files.
    """
    status = datasets.finished(resolve(project, sweep).submitted())
    status = status.only(item.run for item in status.select(None, where))
    pairs = _between(status, old, new) if old else _since_stale_runs(status)
    lines = (line for (a, b), changes in pairs.items() for line in _of_pair(a, b, changes))
    return privacy.masker([status.store]).text("".join(lines))


def _since_stale_runs(status: Status) -> Pairs:
    today, pairs = describe.today(status), Pairs()
    found = today.changes(status.runs, unknown=None)  # as `submit` does
    for item in status.runs:
        if item.batch and item.run.number in found and (now := today.version(item.batch)):
            pairs.setdefault((status.versions.stored_for(item), now), set()).update(found[item.run.number])
    return pairs


def _between(status: Status, old: str, new: str | None) -> Pairs:
    """A file counts if any of the sweep's runs has read it."""
    versions, first = status.versions, _named(status, old)
    second = _named(status, new) if new else _today(status, first.batch)
    read = union(versions.read_by_configuration(status.runs).values())
    return {(first, second): set(versions.comparer.differences(first, second, read, tuple(first.payload.own)))}


def _named(status: Status, typed: str) -> Stored:
    """Return a version with the external packages of the first run that the name fits."""
    batch = like.find(status.store, typed)
    suffix = "" if "/" in typed else typed.partition("-")[2]
    runs = (item for item in status.runs if item.batch and item.batch.version == batch.version and item.outcome)
    found = (status.versions.stored_for(item) for item in runs if "/" not in typed or item.batch == batch)
    version = next((one for one in found if (one.checksum or "none").startswith(suffix)), None)
    if suffix and not version:
        raise HtsweepError(f"no run of {status.sweep} has the version {typed}", "`htsweep table` shows their IDs")
    return version or status.versions.stored(batch)


def _today(status: Status, batch: Batch) -> Version:
    if batch.sweep != status.sweep:
        raise HtsweepError(f"{batch.code[:SHORT]} is a version of {batch.sweep}", "name that sweep, or two versions")
    return describe.today(status).unpinned(batch)


def _of_pair(old: Stored, new: Version, changes: set[Change]) -> Iterator[str]:
    titles = [version.batch.code[:SHORT] if isinstance(version, Stored) else "today" for version in (old, new)]
    names = {change.name for change in changes if change.kind in ("file", "listing")}
    contents = [dict(version.contents(names)) for version in (old, new)]
    for change in sorted(changes):
        a, b = (f"{title}/{change.name}" for title in titles)
        texts = [_text(change, value, found) for value, found in zip((change.before, change.after), contents)]
        if texts[0] is None or texts[1] is None or texts[0] == texts[1]:
            how = "was added" if not change.before else "was deleted" if not change.after else "differs"
            yield f"{change.name} {how} ({titles[0]} to {titles[1]})\n"
            continue
        for line in difflib.unified_diff(texts[0].splitlines(True), texts[1].splitlines(True), a, b):
            yield line if line.endswith("\n") else line + "\n\\ No newline at end of file\n"


def _text(change: Change, value: str, contents: dict[str, bytes]) -> str | None:
    """Return None for an input, for a file that is large or binary, and for one whose snapshot is gone."""
    if change.kind == "setting" or not value:
        return value and value + "\n"
    data = contents.get(change.name)
    return None if data is None or len(data) > LARGEST or b"\0" in data else data.decode(errors="replace")
