"""Choose the files for a run's tarball, and summarise their sizes and the unsaved files for its outcome."""

from __future__ import annotations

import bisect
import os
from typing import TYPE_CHECKING

from . import folders, patterns

if TYPE_CHECKING:
    from .made import Made
    from .spec import Left, OutputGroup

    Entry = tuple[str, str]  # a name in the tarball, and the file's path

# The reasons why a file is not saved. Outcomes store these words.
UNLISTED, TOO_LARGE, UNREADABLE, LINK, STRETCH = "unlisted", "too large", "unreadable", "link", "stretch"
LISTED = 20  # how many files, and then how many folders, an outcome names
BESIDE = "beside-results"  # the folder for a file whose name is already taken
LARGE = 1024**2  # an outcome names outputs of at least this size
LARGEST_GROUPS = 12  # how many an outcome records
METRICS_ROOM = 64 * 1024**2  # a file of metrics up to this size is saved whatever max_outputs says


class Outputs:
    """The files that go into a run's tarball, and the files that are not saved."""

    def __init__(self) -> None:
        self.taken: dict[str, str] = {}  # the path of each name in the tarball
        self.as_written: dict[str, str] = {}  # the program's own name for each, which `outputs` patterns match
        self.left: list[tuple[str, int, str]] = []  # name, size and reason

    def add(self, name: str, path: str, as_written: str = "") -> None:
        """Add a file. If its name conflicts with an earlier file's, put it in beside-results/."""
        parents = [self.taken.get(name[:end]) for end, char in enumerate(name) if char == "/"]
        if name in self.taken or any(
            parent and (os.path.islink(parent) or os.path.isfile(parent)) for parent in parents
        ):
            self.add(f"{BESIDE}/{name}", path, as_written)
            return
        self.taken[name] = path
        if as_written:
            self.as_written[name] = as_written

    def sizes(self) -> dict[str, int]:
        """Return the size of each of the program's own files, by its name in the tarball."""
        paths = ((name, self.taken[name]) for name in self.as_written)
        return {
            name: os.path.getsize(path) for name, path in paths if os.path.isfile(path) and not os.path.islink(path)
        }

    def enforce(self, limit: int, metric_file: str) -> str:
        """If the files exceed `limit`, keep only the metrics. Return the reason for the run's failure, if any."""
        sizes = self.sizes()
        if sum(sizes.values()) <= limit:
            return ""
        largest = sorted(filter(sizes.get, sizes), key=lambda name: -sizes[name])
        named = ", ".join(f"{self.as_written[name]} ({_megabytes(sizes[name])})" for name in largest[:3])
        more = f" and {len(largest) - 3:,} more" if largest[3:] else ""
        for name, written in list(self.as_written.items()):
            size = sizes.get(name, 0)
            is_named = metric_file and (
                patterns.verdict([metric_file], name) or patterns.verdict([metric_file], written)
            )
            if not ((is_named or patterns.is_small_metrics(name, size)) and size <= max(limit, METRICS_ROOM)):
                del self.taken[name], self.as_written[name]
                if size:
                    self.left.append((written, size, TOO_LARGE))
        return f"its outputs of {_megabytes(sum(sizes.values()))} are over max_outputs: {named}{more}"

    def largest(self, checksums: dict[str, int]) -> list[OutputGroup]:
        """Return the largest groups of similar files, and the largest folders. Each has a pattern that matches it."""
        groups: dict[str, list[tuple[str, int, int]]] = {}
        for name, size in self.sizes().items():
            written = self.as_written[name]
            for pattern in _groups_of(written, size):
                groups.setdefault(pattern, []).append((written, size, checksums.get(f"results/{name}", 0)))
        rows = []
        for pattern, files in groups.items():
            names, sizes, file_checksums = zip(*files)
            if sum(sizes) >= LARGE:
                rows.append((pattern, names[0], sum(sizes), len(files), sum(file_checksums)))
        return sorted(rows, key=lambda row: -row[2])[:LARGEST_GROUPS]

    def outside_results(self) -> list[str]:
        """Return patterns for the files outside results/ that may be taken for metrics."""
        names = (name for name, written in self.as_written.items() if not written.startswith("results/"))
        return sorted({patterns.general(patterns.top_of(name)) for name in names if patterns.may_be_metrics(name)})

    def account(self) -> list[Left]:
        """Return the unsaved files: the largest one by one, and the rest grouped by folder."""
        ordered = sorted(self.left, key=lambda file: (file[2] in (UNLISTED, TOO_LARGE), -file[1]))
        rest: dict[tuple[str, str], list[int]] = {}
        for name, size, reason in ordered[LISTED:]:
            group = patterns.top_of(name) if "/" in name else "*" + os.path.splitext(name)[1]
            if (group, reason) not in rest and len(rest) >= LISTED:
                group = "*"
            rest.setdefault((group, reason), []).append(size)
        named = [(name, size, 1, reason) for name, size, reason in ordered[:LISTED]]
        return named + [(group, sum(sizes), len(sizes), reason) for (group, reason), sizes in rest.items()]


def _megabytes(size: int) -> str:
    return f"{size / 1024**2:,.1f} MB" if size >= 1024**2 else f"{size / 1024:,.1f} KB"


def _groups_of(name: str, size: int) -> list[str]:
    """Return the patterns that a file counts under: one for its top folder, and one for similar files."""
    prefix = "results/" if name.startswith("results/") else ""
    top = prefix + patterns.top_of(name[len(prefix) :])
    if top == name:
        return [patterns.general(name)]
    folder = patterns.general(top)
    return [folder, patterns.general(name) if size >= LARGE else f"{folder}**/*{os.path.splitext(name)[1]}"]


def choose(changes: Made, unfinished: bool) -> Outputs:
    """Select the files to save of a run that has ended. `unfinished` means that it did not succeed."""
    outputs, results = Outputs(), changes.saved_results()
    others, unlisted = changes.sort(unfinished)
    resolver = _Portable(changes, {**results, **others, **folders.above(others)}, outputs)
    if os.path.isdir(changes.top) and not folders.readable(changes.top):
        outputs.left.append(("results/", 0, UNREADABLE))
    in_results = dict(entry for path, name in results.items() for entry in resolver.entries(name, path, "results/"))
    outputs.taken.update(in_results)
    outputs.as_written.update((name, f"results/{name}") for name in in_results)
    elsewhere = [entry for path, name in others.items() for entry in resolver.entries(name, path, "")]
    for name, path in sorted(elsewhere):
        outputs.add(name[2:] if name.startswith("~/") else name, path, as_written=name)
    saved = set(outputs.taken.values())  # an unlisted file may be saved through a link
    outputs.left += [(name, changes.stamps[path][0], UNLISTED) for path, name in unlisted.items() if path not in saved]
    return outputs


class _Portable:
    """Replaces links that would break outside the sandbox by their targets. `names` has the files to save, by path."""

    def __init__(self, changes: Made, names: dict[str, str], outputs: Outputs) -> None:
        self.made, self.names, self.left = changes, names, outputs.left

    def entries(self, name: str, path: str, prefix: str) -> list[Entry]:
        """Return the tarball entries for one path. `prefix` goes before the name if the file is not saved."""
        if not os.path.islink(path):
            return self._plain(name, path, prefix)
        target, real = os.readlink(path), folders.real(path)
        leads_inside = not os.path.isabs(target) and self.names.get(_beside(path, target)) == _beside(name, target)
        if leads_inside and real in self.names and os.path.exists(real):
            return [(name, path)]
        if os.path.isfile(real):
            return self._plain(name, real, prefix)
        inside = self._made_in(real)
        if inside and not path.startswith(real + "/"):
            return [entry for inner in inside for entry in self._copy(name + inner[len(real) :], inner, prefix)]
        self.left.append((f"{prefix}{name} -> {target}", 0, LINK))
        return []

    def _made_in(self, folder: str) -> list[str]:
        start, end = (bisect.bisect_left(self.made.changed, folder + char) for char in "/0")  # "0" follows "/"
        return self.made.changed[start:end]

    def _copy(self, name: str, path: str, prefix: str) -> list[Entry]:
        if os.path.islink(path) and not os.path.isfile(path):
            self.left.append((f"{prefix}{name} -> {os.readlink(path)}", 0, LINK))
            return []
        return self._plain(name, folders.real(path), prefix)

    def _plain(self, name: str, path: str, prefix: str) -> list[Entry]:
        if folders.readable(path):
            return [(name, path)]
        self.left.append((prefix + name, self.made.stamps.get(path, [0])[0], UNREADABLE))
        return []


def _beside(link: str, target: str) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(link), target))
