"""What differs between two versions, of all that a run depended on."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from htsweep import credentials
from htsweep.engine.versions import accepted
from htsweep.engine.versions.version import Combined, Current, Stored, Version
from htsweep.staging import written
from htsweep.staging.indexes import ENVIRONMENTS, Index, short_hash
from htsweep.store import migrations, records
from htsweep.store.batch import Staged
from htsweep.store.folder import Store
from htsweep.worker import patterns, reads
from htsweep.worker.spec import Outcome

NORMALIZED = "normalized"  # a sweep's cache of what each file's hash stands for, which a bundle needs in place of files
PACKAGE = "package "  # how the name of a package's change begins
_OURS = "written by htsweep"


class Reads(NamedTuple):
    """What runs have read of their snapshot. Where that is not known, None stands for all of it."""

    files: frozenset[str] = frozenset()
    listed: frozenset[tuple[str, str]] = frozenset()


@functools.lru_cache(maxsize=4096)
def _decoded(text: str) -> Reads:
    found = reads.decode(text)
    return Reads(frozenset(found["files"]), frozenset((folder, ending) for folder, ending in found["listed"]))


def reads_of(outcome: Outcome | None) -> Reads | None:
    return _decoded(outcome["read"]) if outcome and "read" in outcome else None


def union(several: Iterable[Reads | None]) -> Reads | None:
    """Return what any of these runs has read. With no runs, that is not known."""
    distinct = set(several)
    known = [one for one in distinct if one is not None]
    if not known or len(known) < len(distinct):
        return None
    return known[0] if len(known) == 1 else Reads(*(frozenset().union(*parts) for parts in zip(*known)))


class Change(NamedTuple):
    """`before` and `after` are hashes of files, or the text of settings and packages. Empty stands for absent."""

    name: str
    before: str
    after: str
    kind: str = "setting"  # or "file", "input" or "listing"
    normalized: tuple[str, ...] = ()  # of a Python file: the same two, without comments and formatting


def names(changes: Iterable[Change]) -> tuple[str, ...]:
    return tuple(sorted({change.name for change in changes}))


class Comparer:
    """Compares versions for one sweep, each pair once. `ignored` is its `version_ignore` setting."""

    def __init__(self, store: Store, ignored: Sequence[str], may_write: bool) -> None:
        self.store, self.ignored, self.may_write = store, ignored, may_write
        self.accepted = accepted.Accepted(store.project)
        self._found: dict[object, list[Change]] = {}
        self._settings: dict[object, list[Change]] = {}

    def changes(
        self, old: Version, new: Version, read: Reads | None, own: tuple[str, ...] = (), configuration: str = ""
    ) -> list[Change]:
        """Return what a run of `old` would find changed in `new`, less what was accepted for its configuration.

        `own` are the inputs that the run alone was given.
        """
        found = self.differences(old, new, read, own)
        return [change for change in found if not self.accepted.covers(*_values(change), configuration)]

    def differences(self, old: Version, new: Version, read: Reads | None, own: tuple[str, ...]) -> list[Change]:
        """Return every change between two versions, including the accepted ones."""
        key = (old, new, read, own)
        if key not in self._found:
            self._found[key] = [] if old is new else self._compare(old, new, read, own)
        return self._found[key]

    def _compare(self, old: Version, new: Version, read: Reads | None, own: tuple[str, ...]) -> list[Change]:
        if (old, new) not in self._settings:
            self._settings[old, new] = [*_of_settings(old, new), *_of_inputs(old, new), *_of_environments(old, new)]
        found = [*self._of_snapshots(old, new, read), *self._settings[old, new]]
        for name in own:
            before, after = old.own_input(name), new.own_input(name)
            found += _differences(before, after, "input") if before is not None and after is not None else []
        return [
            one for one in found if one.kind in ("setting", "input") or not patterns.verdict(self.ignored, one.name)
        ]

    def _of_snapshots(self, old: Version, new: Version, read: Reads | None) -> list[Change]:
        if read == Reads() or _share(old, new, "code"):
            return []
        if old.files is None or (isinstance(new, Stored) and new.files is None):
            before, after = _snapshot_id(old), _snapshot_id(new)
            is_same = before == after or (
                isinstance(new, Current) and _names([old.environment.file("code")]) == new.snapshot_name
            )
            return [] if is_same else [Change("the code (its snapshot was deleted)", before, after)]
        if read is None:
            found = self._less_our_outputs(old, new, _differences(old.files, new.files or {}, "file"))
        else:
            found = _of_reads(old, new, read)
        sources = [one for one in found if one.kind == "file" and one.name.endswith(".py") and one.before and one.after]
        normalized = dict(zip(sources, self._normalized_of(old, new, sources)))
        found = [one._replace(normalized=normalized.get(one, ())) for one in found]
        return [one for one in found if len(set(one.normalized)) != 1]

    def _less_our_outputs(self, old: Version, new: Version, found: list[Change]) -> list[Change]:
        ours = {"", *written.hashes(self.store.project)} if found else set()
        ours |= {value for value, meaning in self.normalized.items() if meaning == _OURS}
        found = [one for one in found if not ours.issuperset((one.before, one.after))]
        if not any(isinstance(one, Stored) and one.payload.old_id for one in (old, new)):
            return found
        suspects = [one for one in found if one.name.lower().endswith(migrations.OUTPUT_ENDINGS)]
        pairs = zip(suspects, self._normalized_of(old, new, suspects))
        ours.add(_OURS)
        outputs = {one for one, pair in pairs if ours.issuperset(pair)}
        return [one for one in found if one not in outputs]

    @cached_property
    def normalized(self) -> dict[str, str]:
        return _normalized_in(self.store)

    def _normalized_of(self, old: Version, new: Version, changes: list[Change]) -> list[tuple[str, str]]:
        self.learn(old, {one.name: one.before for one in changes})
        self.learn(new, {one.name: one.after for one in changes})
        meaning = self.normalized.get
        return [(meaning(one.before, one.before), meaning(one.after, one.after)) for one in changes]

    def learn(self, version: Version, hashes: Index) -> None:
        """Find what these files of a version stand for, unless that is known."""
        if not any(value and value not in self.normalized for value in hashes.values()):
            return
        if isinstance(version, Stored) and version.batch.results != self.store.folder:
            self.normalized.update(_normalized_in(Store(version.project, version.batch.results)))
        wanted = {name: value for name, value in hashes.items() if value and value not in self.normalized}
        found = {wanted[name]: _normalize(name, data) or wanted[name] for name, data in version.contents(wanted)}
        self.normalized.update(found)
        if found and self.may_write:
            records.write_cache(self.store.cache(NORMALIZED), self.normalized)

    def normalized_for_a_bundle(self, runs: Collection[tuple[Stored, Reads | None]]) -> dict[str, str]:
        """Return what it takes to compare the versions of these runs where their snapshots cannot be had."""
        ours, versions = written.hashes(self.store.project), {version for version, _ in runs}
        sources = {name for _, read in runs if read for name in read.files if name.endswith(".py")}
        for version in versions:
            files = version.files or {}
            self.learn(version, {name: files.get(name, "") for name in sources})
            self.normalized.update(dict.fromkeys(ours.intersection(files.values()), _OURS))
        for (version, read), other in itertools.product(runs, versions):
            self.differences(version, other, read, ())  # which learns of any other file that differs
        return self.normalized

    def accept(self, changes: Iterable[Change], configurations: Collection[str] | None) -> Path:
        """Record that these changes affect no result. Returns the path of that record."""
        return self.accepted.add(map(_values, changes), configurations, self.may_write)


def _values(change: Change) -> tuple[str, Sequence[str], Sequence[str]]:
    """Return its name, and the values that stand for each of its two sides."""
    return change.name, (change.before, *change.normalized[:1]), (change.after, *change.normalized[1:])


def _normalized_in(store: Store) -> dict[str, str]:
    return records.read_cache(store.cache(NORMALIZED), dict[str, str]) or {}


def _normalize(name: str, data: bytes) -> str:
    """Return what a file stands for, or nothing if that is just its bytes."""
    if not name.endswith(".py"):
        return _OURS if migrations.is_unrecorded_output(data) else ""
    import ast
    import warnings

    def plain(node: object) -> object:
        """Fields that are empty are left out, so that every version of Python gives the same."""
        if isinstance(node, list):
            return list(map(plain, node))
        if isinstance(node, ast.Expr) and isinstance(text := getattr(node.value, "value", None), str):
            return re.sub(r"\s*\n\s*", "\n", text.strip())  # formatters indent docstrings anew
        if not isinstance(node, ast.AST):
            return node
        fields = [(key, value) for key, value in ast.iter_fields(node) if key != "kind" and value not in (None, [])]
        return type(node).__name__, [(key, plain(value)) for key, value in fields]

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return short_hash(plain(ast.parse(data)))
    except (SyntaxError, ValueError, RecursionError):  # it may be for a newer Python
        return ""


def _share(old: Version, new: Version, role: str) -> bool:
    """Return whether both were staged with the very same archive."""
    if isinstance(new, Combined):
        return _share(old, new.code if role == "code" else new.given, role)
    if not (isinstance(old, Stored) and isinstance(new, Stored)):
        return False
    first, second = old.payload.file(role), new.payload.file(role)
    return (first and first.name) == (second and second.name)


def _snapshot_id(version: Version) -> str:
    if isinstance(version, Stored) and version.files is None:
        return version.payload.old_id or version.batch.code
    return short_hash(sorted((version.files or {}).items()))


def _differences(old: Index, new: Index, kind: str) -> list[Change]:
    differing = sorted({name for name, _ in old.items() ^ new.items()})
    return [Change(name, old.get(name, ""), new.get(name, ""), kind) for name in differing]


def _of_reads(old: Version, new: Version, read: Reads) -> list[Change]:
    wanted, folders = set(read.files), tuple(name for name in read.files if name.endswith("/"))
    for version in (old, new) if folders else ():
        wanted.update(name for name in version.files or () if name.startswith(folders))
    found = [Change(name, old.hash_of(name) or "", new.hash_of(name) or "", "file") for name in sorted(wanted)]
    for folder, ending in sorted(read.listed):
        before, after = ({one for one in _children(version, folder) if one.endswith(ending)} for version in (old, new))
        found += [
            Change(name, "there" * (name in before), "there" * (name in after), "listing")
            for name in sorted((before ^ after) - wanted)
        ]
    return [change for change in found if change.before != change.after]


def _children(version: Version, folder: str) -> set[str]:
    return _tree(version).get(folder, set())


@functools.lru_cache(maxsize=16)
def _tree(version: Version) -> dict[str, set[str]]:
    """Return the names of what is directly in each folder of a snapshot."""
    children: dict[str, set[str]] = {}
    for name in version.files or ():
        while name and name not in (known := children.setdefault(os.path.dirname(name), set())):
            known.add(name)
            name = os.path.dirname(name)
    return children


def _of_settings(old: Version, new: Version) -> list[Change]:
    """A key that has moved from `env` to `secrets` is no change, and neither is a URL's new signature."""
    found = _differences(old.settings.affecting_results, new.settings.affecting_results, "setting")
    variables = (*old.settings.env.items(), *new.settings.env.items()) if found else ()
    same = {f"env.{name}" for name, value in variables if credentials.is_credential(name, value)}
    if found and _unsigned(old.settings.inputs) == _unsigned(new.settings.inputs):
        same.add("inputs")
    return [change for change in found if change.name not in same]


def _unsigned(inputs: Iterable[str]) -> set[str]:
    return {url.partition("?")[0] if any(credentials.find(url)) else url for url in inputs if "://" in url}


def _of_inputs(old: Version, new: Version) -> list[Change]:
    if _share(old, new, "inputs"):
        return []
    if old.inputs is None or new.inputs is None:
        before, after = (_inputs_id(version) for version in (old, new))
        return [Change("the inputs (their staged copy was deleted)", before, after)]
    found = _differences(old.inputs, new.inputs, "input")
    return [one for one in found if one.before or one.name != ".htsweep/function.py"]  # which format 3 did not keep


def _inputs_id(version: Version) -> str:
    file = version.environment.file("inputs") if version.inputs is None else None
    return file.name if file else short_hash(sorted((version.inputs or {}).items()))


def _of_environments(old: Version, new: Version) -> Iterator[Change]:
    first, second = old.environment, new.environment
    images = [first.image, second.image] if first.image and second.image else list(map(_image_as_typed, (old, new)))
    if images[0] != images[1]:
        yield Change("environment.container", images[0], images[1])
    before, after = ([file for file in one.files if file.role in ENVIRONMENTS] for one in (first, second))
    if (name := _names([first.file("container")])) != (other := _names([second.file("container")])):
        yield Change("environment.container", name, other)
    external = old.external if isinstance(old, Stored) else None
    if external and (found := new.in_place_of(external)) is not None:
        yield from _of_packages(external.packages, found)
    if before == after == []:
        changes = _of_packages(first.packages, second.packages or first.packages)  # unknown once that Python is gone
        seen = {f"{PACKAGE}{name}": version for name, version in external.packages.items()} if external else {}
        yield from (one for one in changes if seen.get(one.name) != one.after)  # unless it began after the upgrade
    elif _names(before) != _names(after):
        known, now = _packages(old, before), _packages(new, after)
        yield from _of_packages(known, now) if known and now else [Change("environment", _names(before), _names(after))]


def _of_packages(before: Index, after: Index) -> list[Change]:
    """A package that was only added is no change."""
    found = (Change(f"{PACKAGE}{name}", version, after.get(name, "")) for name, version in before.items())
    return [change for change in found if change.before != change.after]


def _image_as_typed(version: Version) -> str:
    container = version.settings.environment.container
    return container if "://" in container else ""


def _names(files: Iterable[Staged | None]) -> str:
    return " and ".join(file.name for file in files if file)


def _packages(version: Version, files: list[Staged]) -> Index:
    """Return nothing if there are no files, or one is gone."""
    found = [version.packages_in(file) for file in files]
    return {name: value for one in found for name, value in (one or {}).items()} if all(found) else {}
