"""Showing what differs between two versions of a sweep, or between its runs and the current files."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator

from htsweep.datasets.select_runs import select_matching
from htsweep.engine.files import redact_secrets
from htsweep.engine.read_status import read_stored_status
from htsweep.engine.resolve_sweep import ProjectLike, resolve
from htsweep.engine.state.status import Status
from htsweep.engine.submit import load_sweep, reuse_version
from htsweep.engine.versions.changes import Change, merge_files_read
from htsweep.engine.versions.stale_runs import SHORT_ID_LENGTH
from htsweep.engine.versions.version import StoredVersion, Version
from htsweep.model.errors import HtsweepError
from htsweep.remote.api_proxy import local_only
from htsweep.store.batch import Batch

MAX_DIFF_BYTES = 2 * 1024**2  # larger files are not compared line by line

ChangesByVersionPair = dict[tuple[StoredVersion, Version], set[Change]]


@local_only
def diff(
    sweep: str,
    old: str | None = None,
    new: str | None = None,
    *,
    where: Iterable[str] = (),
    project: ProjectLike = None,
) -> str:
    """Return a unified diff of the files and settings that a sweep's runs depended on.

    Args:
        sweep: The sweep's name, its file, its results folder, or LATEST.
        old: A version ID or SWEEP/N. By default, the versions of the stale runs.
        new: A version ID or SWEEP/N to compare `old` with. By default, the current files.
        where: Filters on parameters or scores, such as "env=Hopper*", "lr<0.01" or "return>100".
        project: The project's folder. By default it is found from the current folder.

    Returns:
        The diff, with secrets masked. It is empty if nothing has changed.

    Raises:
        HtsweepError: The sweep or a version is not found, or the project has a host.
    """
    status = read_stored_status(resolve(project, sweep).require_submitted())
    status = status.only(item.run for item in select_matching(status, None, where))
    pairs = _changes_between(status, old, new) if old else _changes_since_stale_runs(status)
    lines = (line for (before, after), changes in pairs.items() for line in _diff_lines(before, after, changes))
    return redact_secrets.make_masker([status.store]).mask_text("".join(lines))


def _changes_since_stale_runs(status: Status) -> ChangesByVersionPair:
    """Return the changes from each version that has stale runs to the current files."""
    checker = load_sweep.staleness_checker(status)
    changes = checker.changes(status.runs, unknown=None)  # as `submit` does
    pairs: ChangesByVersionPair = {}
    for item in status.runs:
        if item.batch and item.run.number in changes and (current := checker.current_version(item.batch)):
            pairs.setdefault((status.versions.run_version(item), current), set()).update(changes[item.run.number])
    return pairs


def _changes_between(status: Status, old: str, new: str | None) -> ChangesByVersionPair:
    """Return the changes between two versions. A file counts if any run of the sweep has read it."""
    versions, first = status.versions, _find_version(status, old)
    second = _find_version(status, new) if new else _current_version(status, first.batch)
    read = merge_files_read(versions.read_by_configuration(status.runs).values())
    return {(first, second): set(versions.comparer.differences(first, second, read, tuple(first.payload.own)))}


def _find_version(status: Status, name: str) -> StoredVersion:
    """Return the version called `name`, with the external packages of the first run that matches it."""
    batch = reuse_version.find_earlier_batch(status.store, name)
    suffix = "" if "/" in name else name.partition("-")[2]
    ended = (item for item in status.runs if item.outcome)
    runs = (item for item in ended if item.batch and item.batch.version_hash == batch.version_hash)
    candidates = (status.versions.run_version(item) for item in runs if "/" not in name or item.batch == batch)
    version = next((candidate for candidate in candidates if (candidate.checksum or "none").startswith(suffix)), None)
    if suffix and not version:
        raise HtsweepError(f"no run of {status.sweep} has the version {name}", "`htsweep table` shows their IDs")
    return version or status.versions.batch_version(batch)


def _current_version(status: Status, batch: Batch) -> Version:
    """Return the version that the batch would have with the current files."""
    if batch.sweep != status.sweep:
        message = f"{batch.version_id[:SHORT_ID_LENGTH]} is a version of {batch.sweep}"
        raise HtsweepError(message, "name that sweep, or two versions")
    return load_sweep.staleness_checker(status).unpinned_version(batch)


def _diff_lines(old: StoredVersion, new: Version, changes: set[Change]) -> Iterator[str]:
    titles = [
        version.batch.version_id[:SHORT_ID_LENGTH] if isinstance(version, StoredVersion) else "today"
        for version in (old, new)
    ]
    names = {change.name for change in changes if change.kind in ("file", "listing")}
    contents = [dict(version.contents(names)) for version in (old, new)]
    for change in sorted(changes):
        old_path, new_path = (f"{title}/{change.name}" for title in titles)
        texts = [_diffable_text(change, value, files) for value, files in zip((change.before, change.after), contents)]
        if texts[0] is None or texts[1] is None or texts[0] == texts[1]:
            how = "differs" if change.after else "was deleted"
            if not change.before:
                how = "was added"
            yield f"{change.name} {how} ({titles[0]} to {titles[1]})\n"
            continue
        for line in difflib.unified_diff(texts[0].splitlines(True), texts[1].splitlines(True), old_path, new_path):
            yield line if line.endswith("\n") else line + "\n\\ No newline at end of file\n"


def _diffable_text(change: Change, value: str, contents: dict[str, bytes]) -> str | None:
    """Return the text of one side of a change.

    Return None for an input, for a large or binary file, and for a file whose snapshot is gone.
    """
    if change.kind == "setting" or not value:
        return value and value + "\n"
    data = contents.get(change.name)
    return None if data is None or len(data) > MAX_DIFF_BYTES or b"\0" in data else data.decode(errors="replace")
