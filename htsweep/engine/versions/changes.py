"""The differences between two versions, and the changes that the user has accepted as not affecting results."""

from __future__ import annotations

import ast
import functools
import itertools
import os
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Optional

from htsweep.config.project import Project
from htsweep.engine.versions.version import CombinedVersion, CurrentVersion, StoredVersion, Version
from htsweep.staging import output_provenance
from htsweep.staging.file_hashes import ENVIRONMENT_ROLES, FileIndex, short_hash
from htsweep.store import migrations, records
from htsweep.store.batch import StagedFile
from htsweep.store.sweep_folder import Store
from htsweep.util import credentials
from htsweep.worker import file_patterns
from htsweep.worker.runtime import read_tracking
from htsweep.worker.spec import Outcome

ACCEPTED_FOLDER = "results/.accepted"
NORMALIZED_CACHE = "normalized"  # maps file hashes to normalized hashes, and stands in for the files in a bundle
PACKAGE_PREFIX = "package "  # begins the name of a change to a package
_WRITTEN_BY_HTSWEEP = "written by htsweep"


@dataclass
class AcceptanceRecord:
    """The record of one `--accept-changes`. Values are stored as hashes, since a setting's text may be private."""

    same: list[tuple[str, list[str]]]  # the name of a file or setting, with the values that give the same results
    configurations: Optional[list[str]] = None  # set if the changes were accepted only for selected runs


def acceptance_files(project: Project) -> list[Path]:
    return sorted(project.root.glob(f"{ACCEPTED_FOLDER}/*.json"))


class AcceptedChanges:
    """All accepted changes of a project."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._equivalence_cache: dict[tuple[int, ...], dict[tuple[str, str], set[str]]] = {}

    @cached_property
    def _records(self) -> list[AcceptanceRecord]:
        return [record for path in acceptance_files(self.project) if (record := records.read(path, AcceptanceRecord))]

    @cached_property
    def _records_by_configuration(self) -> dict[str, tuple[int, ...]]:
        """The indexes of the records that apply only to some configurations, by configuration."""
        indexes: dict[str, tuple[int, ...]] = {}
        for index, record in enumerate(self._records):
            for configuration in record.configurations or ():
                indexes[configuration] = (*indexes.get(configuration, ()), index)
        return indexes

    def covers(self, name: str, before: Iterable[str], after: Iterable[str], configuration: str = "") -> bool:
        """Return whether one accepted change, or a chain of them, leads from a `before` value to an `after` value."""
        if not self._records:
            return False
        classes = self._equivalent_values(self._records_by_configuration.get(configuration, ()))
        same = (classes.get((name, short_hash(value)), set()) for value in before)
        return not set(map(short_hash, after)).isdisjoint(set().union(*same))

    def _equivalent_values(self, selected: tuple[int, ...]) -> dict[tuple[str, str], set[str]]:
        """Map each name and value to all equivalent values. `selected` indexes the limited records that apply."""
        if selected not in self._equivalence_cache:
            classes = self._equivalence_cache[selected] = {}
            for index, record in enumerate(self._records):
                if record.configurations is None or index in selected:
                    for name, values in record.same:
                        joined = set(values).union(*(classes.get((name, value), ()) for value in values))
                        classes.update(((name, value), joined) for value in joined)
        return self._equivalence_cache[selected]

    def add(
        self,
        changes: Iterable[tuple[str, Sequence[str], Sequence[str]]],
        configurations: Collection[str] | None,
        may_write: bool,
    ) -> Path:
        """Accept changes, each given as a name, old values and new values. Return the path of the new record."""
        same = sorted({(name, *sorted(map(short_hash, {*before, *after}))) for name, before, after in changes})
        record = AcceptanceRecord([(name, hashes) for name, *hashes in same], sorted(configurations or ()) or None)
        path = self.project.root / ACCEPTED_FOLDER / f"{short_hash(vars(record))}.json"
        self._records.append(record)
        self._equivalence_cache.clear()
        vars(self).pop("_records_by_configuration", None)
        if may_write:
            records.write(path, record)
        return path


class FilesRead(NamedTuple):
    """What runs read of their snapshot. `listed` has a folder and a file suffix for each listing.

    Where this is unknown, None is used instead, and means the whole snapshot.
    """

    files: frozenset[str] = frozenset()
    listed: frozenset[tuple[str, str]] = frozenset()


@functools.lru_cache(maxsize=4096)
def _decode_files_read(text: str) -> FilesRead:
    decoded = read_tracking.decode_record(text)
    return FilesRead(frozenset(decoded["files"]), frozenset((folder, suffix) for folder, suffix in decoded["listed"]))


def files_read_in(outcome: Outcome | None) -> FilesRead | None:
    return _decode_files_read(outcome["read"]) if outcome and "read" in outcome else None


def merge_files_read(read_by_run: Iterable[FilesRead | None]) -> FilesRead | None:
    """Return everything that any of these runs read. Return None (unknown) if there are no runs, or one is unknown."""
    distinct = set(read_by_run)
    known = [read for read in distinct if read is not None]
    if not known or len(known) < len(distinct):
        return None
    return known[0] if len(known) == 1 else FilesRead(*(frozenset().union(*parts) for parts in zip(*known)))


class Change(NamedTuple):
    """One difference. `before` and `after` are file hashes, or the text of a setting or package; "" means absent."""

    name: str
    before: str
    after: str
    kind: str = "setting"  # or "file", "input" or "listing"
    normalized: tuple[str, ...] = ()  # for a Python file: both hashes, ignoring comments and formatting


def changed_names(changes: Iterable[Change]) -> tuple[str, ...]:
    return tuple(sorted({change.name for change in changes}))


class VersionComparer:
    """Compares the versions of one sweep, and caches the results. `ignored` is its `version_ignore` setting."""

    def __init__(self, store: Store, ignored: Sequence[str], may_write: bool) -> None:
        self.store, self.ignored, self.may_write = store, ignored, may_write
        self.accepted = AcceptedChanges(store.project)
        self._difference_cache: dict[object, list[Change]] = {}
        self._non_code_cache: dict[object, list[Change]] = {}

    def changes(
        self,
        old: Version,
        new: Version,
        read: FilesRead | None,
        own_inputs: tuple[str, ...] = (),
        configuration: str = "",
    ) -> list[Change]:
        """Return what a run of `old` would find changed in `new`, except for changes accepted for its configuration.

        `own_inputs` are the inputs that only this run was given.
        """
        differences = self.differences(old, new, read, own_inputs)
        return [change for change in differences if not self.accepted.covers(*_name_and_values(change), configuration)]

    def differences(
        self, old: Version, new: Version, read: FilesRead | None, own_inputs: tuple[str, ...]
    ) -> list[Change]:
        """Return every change between two versions, including the accepted ones."""
        key = (old, new, read, own_inputs)
        if key not in self._difference_cache:
            self._difference_cache[key] = [] if old is new else self._compare(old, new, read, own_inputs)
        return self._difference_cache[key]

    def _compare(self, old: Version, new: Version, read: FilesRead | None, own_inputs: tuple[str, ...]) -> list[Change]:
        if (old, new) not in self._non_code_cache:
            found = [*_setting_changes(old, new), *_input_changes(old, new), *_environment_changes(old, new)]
            self._non_code_cache[old, new] = found
        changes = [*self._code_changes(old, new, read), *self._non_code_cache[old, new]]
        for name in own_inputs:
            before, after = old.own_input(name), new.own_input(name)
            if before is not None and after is not None:
                changes += _index_changes(before, after, "input")
        return [change for change in changes if not self._is_ignored(change)]

    def _is_ignored(self, change: Change) -> bool:
        return change.kind not in ("setting", "input") and bool(file_patterns.match_patterns(self.ignored, change.name))

    def _code_changes(self, old: Version, new: Version, read: FilesRead | None) -> list[Change]:
        if read == FilesRead() or _have_same_archive(old, new, "code"):
            return []
        if old.files is None or (isinstance(new, StoredVersion) and new.files is None):
            before, after = _snapshot_id(old), _snapshot_id(new)
            is_same = before == after or (
                isinstance(new, CurrentVersion) and _archive_names([old.environment.file("code")]) == new.snapshot_name
            )
            return [] if is_same else [Change("the code (its snapshot was deleted)", before, after)]
        if read is None:
            changes = self._without_our_outputs(old, new, _index_changes(old.files, new.files or {}, "file"))
        else:
            changes = _changes_in_files_read(old, new, read)
        edited = (change for change in changes if change.kind == "file" and change.before and change.after)
        sources = [change for change in edited if change.name.endswith(".py")]
        normalized = dict(zip(sources, self._normalized_pairs(old, new, sources)))
        changes = [change._replace(normalized=normalized.get(change, ())) for change in changes]
        # Two equal normalized hashes mean that only comments or formatting changed.
        return [change for change in changes if len(set(change.normalized)) != 1]

    def _without_our_outputs(self, old: Version, new: Version, changes: list[Change]) -> list[Change]:
        """Drop the changes to figures and tables that htsweep itself wrote."""
        ours = {"", *output_provenance.known_hashes(self.store.project)} if changes else set()
        ours |= {value for value, meaning in self.normalized.items() if meaning == _WRITTEN_BY_HTSWEEP}
        changes = [change for change in changes if not ours.issuperset((change.before, change.after))]
        if not any(isinstance(version, StoredVersion) and version.payload.old_id for version in (old, new)):
            return changes
        suspects = [change for change in changes if change.name.lower().endswith(migrations.OUTPUT_SUFFIXES)]
        pairs = zip(suspects, self._normalized_pairs(old, new, suspects))
        ours.add(_WRITTEN_BY_HTSWEEP)
        outputs = {change for change, pair in pairs if ours.issuperset(pair)}
        return [change for change in changes if change not in outputs]

    @cached_property
    def normalized(self) -> dict[str, str]:
        """The normalized hash of each file hash seen so far."""
        return _read_normalized_cache(self.store)

    def _normalized_pairs(self, old: Version, new: Version, changes: list[Change]) -> list[tuple[str, str]]:
        self.normalize_files(old, {change.name: change.before for change in changes})
        self.normalize_files(new, {change.name: change.after for change in changes})
        lookup = self.normalized.get
        return [(lookup(change.before, change.before), lookup(change.after, change.after)) for change in changes]

    def normalize_files(self, version: Version, hashes: FileIndex) -> None:
        """Compute and cache the normalized hashes of these files of a version, unless they are cached already."""
        if not any(value and value not in self.normalized for value in hashes.values()):
            return
        if isinstance(version, StoredVersion) and version.batch.results != self.store.folder:
            self.normalized.update(_read_normalized_cache(Store(version.project, version.batch.results)))
        missing = {name: value for name, value in hashes.items() if value and value not in self.normalized}
        contents = version.contents(missing)
        computed = {missing[name]: _normalized_hash(name, data) or missing[name] for name, data in contents}
        self.normalized.update(computed)
        if computed and self.may_write:
            records.write_cache(self.store.cache_path(NORMALIZED_CACHE), self.normalized)

    def normalized_for_bundle(self, runs: Collection[tuple[StoredVersion, FilesRead | None]]) -> dict[str, str]:
        """Return the normalized hashes needed to compare the versions of these runs without their snapshots."""
        ours, versions = output_provenance.known_hashes(self.store.project), {version for version, _ in runs}
        sources = {name for _, read in runs if read for name in read.files if name.endswith(".py")}
        for version in versions:
            files = version.files or {}
            self.normalize_files(version, {name: files.get(name, "") for name in sources})
            self.normalized.update(dict.fromkeys(ours.intersection(files.values()), _WRITTEN_BY_HTSWEEP))
        for (version, read), other in itertools.product(runs, versions):
            self.differences(version, other, read, ())  # this normalizes any other file that differs
        return self.normalized

    def accept(self, changes: Iterable[Change], configurations: Collection[str] | None) -> Path:
        """Record that these changes do not affect results. Return the path of the record."""
        return self.accepted.add(map(_name_and_values, changes), configurations, self.may_write)


def _name_and_values(change: Change) -> tuple[str, Sequence[str], Sequence[str]]:
    """Return a change's name, its old values and its new values, each as a plain and a normalized hash."""
    return change.name, (change.before, *change.normalized[:1]), (change.after, *change.normalized[1:])


def _read_normalized_cache(store: Store) -> dict[str, str]:
    return records.read_cache(store.cache_path(NORMALIZED_CACHE), dict[str, str]) or {}


def _normalized_hash(name: str, data: bytes) -> str:
    """Return a hash of a Python file's syntax tree, a marker for an output of htsweep, or "" for any other file."""
    if not name.endswith(".py"):
        return _WRITTEN_BY_HTSWEEP if migrations.is_unrecorded_output(data) else ""

    def plain(node: object) -> object:
        """Convert a tree to plain values. Empty fields are left out, so that all Python versions agree."""
        if isinstance(node, list):
            return list(map(plain, node))
        if isinstance(node, ast.Expr) and isinstance(text := getattr(node.value, "value", None), str):
            return re.sub(r"\s*\n\s*", "\n", text.strip())  # formatters re-indent docstrings
        if not isinstance(node, ast.AST):
            return node
        fields = [(key, value) for key, value in ast.iter_fields(node) if key != "kind" and value not in (None, [])]
        return type(node).__name__, [(key, plain(value)) for key, value in fields]

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return short_hash(plain(ast.parse(data)))
    except (SyntaxError, ValueError, RecursionError):  # the file may need a newer Python
        return ""


def _have_same_archive(old: Version, new: Version, role: str) -> bool:
    """Return whether both versions were staged with the same archive for this role."""
    if isinstance(new, CombinedVersion):
        return _have_same_archive(old, new.code if role == "code" else new.inputs_from, role)
    if not (isinstance(old, StoredVersion) and isinstance(new, StoredVersion)):
        return False
    first, second = old.payload.file(role), new.payload.file(role)
    return (first and first.name) == (second and second.name)


def _snapshot_id(version: Version) -> str:
    if isinstance(version, StoredVersion) and version.files is None:
        return version.payload.old_id or version.batch.version_id
    return short_hash(sorted((version.files or {}).items()))


def _index_changes(old: FileIndex, new: FileIndex, kind: str) -> list[Change]:
    differing = sorted({name for name, _ in old.items() ^ new.items()})
    return [Change(name, old.get(name, ""), new.get(name, ""), kind) for name in differing]


def _changes_in_files_read(old: Version, new: Version, read: FilesRead) -> list[Change]:
    names_read, folders = set(read.files), tuple(name for name in read.files if name.endswith("/"))
    if folders:
        names_read.update(name for version in (old, new) for name in version.files or () if name.startswith(folders))
    changes = [Change(name, old.hash_of(name) or "", new.hash_of(name) or "", "file") for name in sorted(names_read)]
    for folder, suffix in sorted(read.listed):
        before, after = (_folder_contents(version).get(folder, set()) for version in (old, new))
        changes += [
            Change(name, "there" if name in before else "", "there" if name in after else "", "listing")
            for name in sorted((before ^ after) - names_read)
            if name.endswith(suffix)
        ]
    return [change for change in changes if change.before != change.after]


@functools.lru_cache(maxsize=16)
def _folder_contents(version: Version) -> dict[str, set[str]]:
    """Map each folder of a snapshot to the paths directly inside it."""
    children: dict[str, set[str]] = {}
    for name in version.files or ():
        while name and name not in (siblings := children.setdefault(os.path.dirname(name), set())):
            siblings.add(name)
            name = os.path.dirname(name)
    return children


def _setting_changes(old: Version, new: Version) -> list[Change]:
    """Return the changed settings. Moving a key from `env` to `secrets` and signing a URL again do not count."""
    changes = _index_changes(old.settings.version_settings, new.settings.version_settings, "setting")
    variables = (*old.settings.env.items(), *new.settings.env.items()) if changes else ()
    ignored = {f"env.{name}" for name, value in variables if credentials.is_credential(name, value)}
    if changes and _unsigned_urls(old.settings.inputs) == _unsigned_urls(new.settings.inputs):
        ignored.add("inputs")
    return [change for change in changes if change.name not in ignored]


def _unsigned_urls(inputs: Iterable[str]) -> set[str]:
    return {url.partition("?")[0] if any(credentials.find(url)) else url for url in inputs if "://" in url}


def _input_changes(old: Version, new: Version) -> list[Change]:
    if _have_same_archive(old, new, "inputs"):
        return []
    if old.inputs is None or new.inputs is None:
        return [Change("the inputs (their staged copy was deleted)", _inputs_id(old), _inputs_id(new))]
    changes = _index_changes(old.inputs, new.inputs, "input")
    # Batches of format 3 did not keep this file.
    return [change for change in changes if change.before or change.name != ".htsweep/function.py"]


def _inputs_id(version: Version) -> str:
    file = version.environment.file("inputs") if version.inputs is None else None
    return file.name if file else short_hash(sorted((version.inputs or {}).items()))


def _environment_changes(old: Version, new: Version) -> Iterator[Change]:
    first, second = old.environment, new.environment
    images = [first.image, second.image] if first.image and second.image else list(map(_image_as_typed, (old, new)))
    if images[0] != images[1]:
        yield Change("environment.container", images[0], images[1])
    old_container, new_container = _archive_names([first.file("container")]), _archive_names([second.file("container")])
    if old_container != new_container:
        yield Change("environment.container", old_container, new_container)
    before, after = ([file for file in payload.files if file.role in ENVIRONMENT_ROLES] for payload in (first, second))
    external = old.external if isinstance(old, StoredVersion) else None
    if external and (now_installed := new.external_packages_at(external)) is not None:
        yield from _package_changes(external.packages, now_installed)
    if before == after == []:
        changes = _package_changes(first.packages, second.packages or first.packages)  # unknown if that Python is gone
        seen = {f"{PACKAGE_PREFIX}{name}": version for name, version in external.packages.items()} if external else {}
        # A run that started after an upgrade already had the new version.
        yield from (change for change in changes if seen.get(change.name) != change.after)
    elif _archive_names(before) != _archive_names(after):
        old_packages, new_packages = _staged_packages(old, before), _staged_packages(new, after)
        if old_packages and new_packages:
            yield from _package_changes(old_packages, new_packages)
        else:
            yield Change("environment", _archive_names(before), _archive_names(after))


def _package_changes(before: FileIndex, after: FileIndex) -> list[Change]:
    """Return the packages that were changed or removed. An added package is not a change."""
    changes = (Change(f"{PACKAGE_PREFIX}{name}", version, after.get(name, "")) for name, version in before.items())
    return [change for change in changes if change.before != change.after]


def _image_as_typed(version: Version) -> str:
    container = version.settings.environment.container
    return container if "://" in container else ""


def _archive_names(files: Iterable[StagedFile | None]) -> str:
    return " and ".join(file.name for file in files if file)


def _staged_packages(version: Version, files: list[StagedFile]) -> FileIndex:
    """Return the packages in these staged environments, or nothing if any of them is gone."""
    indexes = [version.packages_in(file) for file in files]
    return {name: value for index in indexes for name, value in (index or {}).items()} if all(indexes) else {}
