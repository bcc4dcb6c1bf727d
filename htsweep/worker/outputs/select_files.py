"""Find the files that a run created or changed, and select those for its tarball.

The sizes and the unsaved files are summarised for the run's outcome.
"""

from __future__ import annotations

import bisect
import os
from typing import TYPE_CHECKING

from .. import WORK_DIR, file_patterns, filesystem
from ..file_patterns import generalize, match_patterns, top_folder

if TYPE_CHECKING:
    from ..runtime.sandbox import Sandbox
    from ..spec import OutputGroup, UnsavedFiles

    TarEntry = tuple[str, str]  # a name in the tarball, and the file's path

# The reasons why a file is not saved. Outcomes store these words.
UNLISTED, TOO_LARGE, UNREADABLE, LINK, SEGMENT = "unlisted", "too large", "unreadable", "link", "stretch"
MAX_LISTED = 20  # how many files, and then how many folders, an outcome names
CONFLICT_FOLDER = "beside-results"  # the folder for a file whose name is already taken
LARGE_OUTPUT_BYTES = 1024**2  # an outcome names outputs of at least this size
MAX_GROUPS = 12  # how many an outcome records
METRICS_ALLOWANCE = 64 * 1024**2  # a file of metrics up to this size is saved whatever max_outputs says


class ChangedFiles:
    """The files that a run has created or changed: `results` inside results/, and `others` outside it.

    Both map a path, which is relative to the sandbox, to a name as the program sees it and as it will be in merged/.
    """

    def __init__(self, sandbox: Sandbox, cwd: str) -> None:
        self.header, self.inputs, self.stamps = sandbox.header, sandbox.inputs, sandbox.scan()
        self.base = os.path.relpath(cwd) if cwd.startswith(sandbox.work + "/") else WORK_DIR
        # After a `cd` in the setup lines, the program's results/ is no longer the one at the top.
        results = f"{self.base}/results" if os.path.isdir(f"{self.base}/results") else f"{WORK_DIR}/results"
        self.results_folder = filesystem.resolve_path(results)  # the program may have made it a link to anywhere
        below = self.stamps if self.results_folder in self.stamps else filesystem.scan_stamps(self.results_folder)
        prefix, initial = self.results_folder + "/", sandbox.initial_stamps
        inside = (path for path in below if path.startswith(prefix))
        self.results = {path: path[len(prefix) :] for path in inside if below[path][:2] != initial.get(path, [])[:2]}
        self.changed = sorted(path for path in self.stamps if self._has_changed(path, initial))
        results_folders = {results, self.results_folder} if os.path.isdir(results) else set()
        others = (path for path in self.changed if path not in self.results and path not in results_folders)
        self.others = {path: self._output_name(path) for path in others}

    def _has_changed(self, path: str, initial_stamps: filesystem.FileStamps) -> bool:
        """Return whether a path changed. A folder counts only if it is unreadable, and so stands for its files."""
        stamp = self.stamps[path]
        differs = stamp[:2] != initial_stamps.get(path, [])[:2]
        return differs and not (filesystem.is_folder(stamp) and filesystem.is_readable(path))

    def _output_name(self, path: str) -> str:
        top = path.partition("/")[0]
        if top == "home":
            return "~" + path[len("home") :]
        if top in self.inputs:
            return path.replace(f"{top}/results/", f"{top}/", 1)
        return filesystem.relative_name(path, (self.base, *filesystem.WORK_DIR_AND_PARENTS))

    def saved_results(self) -> dict[str, str]:
        """Return the files in results/ that are saved. Only a pattern that starts with results/ can exclude one."""
        rules = self.header["outputs"] or ()
        return {path: name for path, name in self.results.items() if file_patterns.is_saved(rules, f"results/{name}")}

    def split_others(self, unfinished: bool = False) -> tuple[dict[str, str], dict[str, str]]:
        """Return the files outside results/ that are saved, and the files that no `outputs` pattern mentions.

        An `unfinished` run saves the second kind too, since it may need any of its files to resume.
        """
        rules = self.header["outputs"]
        by_default = file_patterns.saves_everything(rules) or bool(unfinished and rules)
        environments = file_patterns.environment_prefixes(self.others, self.base)
        saved, unlisted = {}, {}
        for path, name in self.others.items():
            is_selected = match_patterns(rules or (), name)
            if file_patterns.is_cache(name) or path.startswith(environments):
                is_selected = bool(is_selected and file_patterns.is_named_literally(rules or (), name))
            if is_selected or (is_selected is None and by_default):
                saved[path] = name
            elif is_selected is None:
                unlisted[path] = name
        return saved, unlisted


class OutputSelection:
    """The files that go into a run's tarball, and the files that are not saved."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}  # the path of each name in the tarball
        self.original_names: dict[str, str] = {}  # the program's own name for each, which `outputs` patterns match
        self.unsaved: list[tuple[str, int, str]] = []  # name, size and reason

    def add(self, name: str, path: str, original_name: str = "") -> None:
        """Add a file. If its name conflicts with an earlier file's, put it in beside-results/."""
        parents = [self.files.get(name[:end]) for end, char in enumerate(name) if char == "/"]
        if name in self.files or any(os.path.islink(parent) or os.path.isfile(parent) for parent in parents if parent):
            self.add(f"{CONFLICT_FOLDER}/{name}", path, original_name)
            return
        self.files[name] = path
        if original_name:
            self.original_names[name] = original_name

    def sizes(self) -> dict[str, int]:
        """Return the size of each of the program's own files, by its name in the tarball."""
        files = ((name, self.files[name]) for name in self.original_names)
        regular = ((name, path) for name, path in files if os.path.isfile(path) and not os.path.islink(path))
        return {name: os.path.getsize(path) for name, path in regular}

    def enforce_limit(self, limit: int, metric_file: str) -> str:
        """If the files exceed `limit`, keep only the metrics. Return the reason for the run's failure, if any."""
        sizes = self.sizes()
        if sum(sizes.values()) <= limit:
            return ""
        largest = sorted(filter(sizes.get, sizes), key=lambda name: -sizes[name])
        named = ", ".join(f"{self.original_names[name]} ({_format_size(sizes[name])})" for name in largest[:3])
        more = f" and {len(largest) - 3:,} more" if largest[3:] else ""
        for name, written in list(self.original_names.items()):
            size = sizes.get(name, 0)
            is_named = metric_file and (match_patterns([metric_file], name) or match_patterns([metric_file], written))
            if not ((is_named or file_patterns.is_small_metrics(name, size)) and size <= max(limit, METRICS_ALLOWANCE)):
                del self.files[name], self.original_names[name]
                if size:
                    self.unsaved.append((written, size, TOO_LARGE))
        return f"its outputs of {_format_size(sum(sizes.values()))} are over max_outputs: {named}{more}"

    def largest_groups(self, checksums: dict[str, int]) -> list[OutputGroup]:
        """Return the largest groups of similar files, and the largest folders. Each has a pattern that matches it."""
        groups: dict[str, list[tuple[str, int, int]]] = {}
        for name, size in self.sizes().items():
            written = self.original_names[name]
            for pattern in _group_patterns(written, size):
                groups.setdefault(pattern, []).append((written, size, checksums.get(f"results/{name}", 0)))
        rows = []
        for pattern, files in groups.items():
            names, sizes, file_checksums = zip(*files)
            if sum(sizes) >= LARGE_OUTPUT_BYTES:
                rows.append((pattern, names[0], sum(sizes), len(files), sum(file_checksums)))
        return sorted(rows, key=lambda row: -row[2])[:MAX_GROUPS]

    def metrics_outside_results(self) -> list[str]:
        """Return patterns for the files outside results/ that may be taken for metrics."""
        names = (name for name, written in self.original_names.items() if not written.startswith("results/"))
        return sorted({generalize(top_folder(name)) for name in names if file_patterns.may_be_metrics(name)})

    def summarize_unsaved(self) -> list[UnsavedFiles]:
        """Return the unsaved files: the largest one by one, and the rest grouped by folder."""
        ordered = sorted(self.unsaved, key=lambda file: (file[2] in (UNLISTED, TOO_LARGE), -file[1]))
        rest: dict[tuple[str, str], list[int]] = {}
        for name, size, reason in ordered[MAX_LISTED:]:
            group = top_folder(name) if "/" in name else "*" + os.path.splitext(name)[1]
            if (group, reason) not in rest and len(rest) >= MAX_LISTED:
                group = "*"
            rest.setdefault((group, reason), []).append(size)
        named = [(name, size, 1, reason) for name, size, reason in ordered[:MAX_LISTED]]
        return named + [(group, sum(sizes), len(sizes), reason) for (group, reason), sizes in rest.items()]


def _format_size(size: int) -> str:
    return f"{size / 1024**2:,.1f} MB" if size >= 1024**2 else f"{size / 1024:,.1f} KB"


def _group_patterns(name: str, size: int) -> list[str]:
    """Return the patterns that a file counts under: one for its top folder, and one for similar files."""
    prefix = "results/" if name.startswith("results/") else ""
    top = prefix + top_folder(name[len(prefix) :])
    if top == name:
        return [generalize(name)]
    folder = generalize(top)
    similar = generalize(name) if size >= LARGE_OUTPUT_BYTES else f"{folder}**/*{os.path.splitext(name)[1]}"
    return [folder, similar]


def select_outputs(changes: ChangedFiles, unfinished: bool) -> OutputSelection:
    """Select the files to save of a run that has ended. `unfinished` means that it did not succeed."""
    outputs, results = OutputSelection(), changes.saved_results()
    others, unlisted = changes.split_others(unfinished)
    resolver = _LinkResolver(changes, {**results, **others, **filesystem.parent_folders(others)}, outputs)
    if os.path.isdir(changes.results_folder) and not filesystem.is_readable(changes.results_folder):
        outputs.unsaved.append(("results/", 0, UNREADABLE))
    in_results = dict(entry for path, name in results.items() for entry in resolver.entries(name, path, "results/"))
    outputs.files.update(in_results)
    outputs.original_names.update((name, f"results/{name}") for name in in_results)
    elsewhere = [entry for path, name in others.items() for entry in resolver.entries(name, path, "")]
    for name, path in sorted(elsewhere):
        outputs.add(name[2:] if name.startswith("~/") else name, path, original_name=name)
    saved = set(outputs.files.values())  # an unlisted file may be saved through a link
    unsaved = ((path, name) for path, name in unlisted.items() if path not in saved)
    outputs.unsaved += [(name, changes.stamps[path][0], UNLISTED) for path, name in unsaved]
    return outputs


class _LinkResolver:
    """Replaces links that would break outside the sandbox by their targets. `names` has the files to save, by path."""

    def __init__(self, changes: ChangedFiles, names: dict[str, str], outputs: OutputSelection) -> None:
        self.changes, self.names, self.unsaved = changes, names, outputs.unsaved

    def entries(self, name: str, path: str, prefix: str) -> list[TarEntry]:
        """Return the tarball entries for one path. `prefix` goes before the name if the file is not saved."""
        if not os.path.islink(path):
            return self._plain_entry(name, path, prefix)
        target, real = os.readlink(path), filesystem.resolve_path(path)
        keeps_its_target = self.names.get(_link_destination(path, target)) == _link_destination(name, target)
        if keeps_its_target and not os.path.isabs(target) and real in self.names and os.path.exists(real):
            return [(name, path)]
        if os.path.isfile(real):
            return self._plain_entry(name, real, prefix)
        inside = self._changed_below(real)
        if inside and not path.startswith(real + "/"):
            return [entry for inner in inside for entry in self._linked_entry(name + inner[len(real) :], inner, prefix)]
        self.unsaved.append((f"{prefix}{name} -> {target}", 0, LINK))
        return []

    def _changed_below(self, folder: str) -> list[str]:
        start, end = (bisect.bisect_left(self.changes.changed, folder + char) for char in "/0")  # "0" follows "/"
        return self.changes.changed[start:end]

    def _linked_entry(self, name: str, path: str, prefix: str) -> list[TarEntry]:
        if os.path.islink(path) and not os.path.isfile(path):
            self.unsaved.append((f"{prefix}{name} -> {os.readlink(path)}", 0, LINK))
            return []
        return self._plain_entry(name, filesystem.resolve_path(path), prefix)

    def _plain_entry(self, name: str, path: str, prefix: str) -> list[TarEntry]:
        if filesystem.is_readable(path):
            return [(name, path)]
        self.unsaved.append((prefix + name, self.changes.stamps.get(path, [0])[0], UNREADABLE))
        return []


def _link_destination(link: str, target: str) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(link), target))
