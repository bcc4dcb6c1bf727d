"""The files that a run created or changed, and which of them its settings save."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from . import WORK_DIR, folders, patterns

if TYPE_CHECKING:
    from .sandbox import Sandbox


class ChangedFiles:
    """The files that a run has created or changed: `results` inside results/, and `others` outside it.

    Both map a path, which is relative to the sandbox, to a name as the program sees it and as it will be in merged/.
    """

    def __init__(self, sandbox: Sandbox, cwd: str) -> None:
        self.header, self.inputs, self.stamps = sandbox.header, sandbox.inputs, sandbox.scan()
        self.base = os.path.relpath(cwd) if cwd.startswith(sandbox.work + "/") else WORK_DIR
        # After a `cd` in the setup lines, the program's results/ is no longer the one at the top.
        results = f"{self.base}/results" if os.path.isdir(f"{self.base}/results") else f"{WORK_DIR}/results"
        self.results_folder = folders.resolve_path(results)  # the program may have made it a link to a folder anywhere
        below = self.stamps if self.results_folder in self.stamps else folders.scan_stamps(self.results_folder)
        inside = [path for path in below if path.startswith(self.results_folder + "/")]
        self.results = {
            path: path[len(self.results_folder) + 1 :]
            for path in inside
            if below[path][:2] != sandbox.initial_stamps.get(path, [])[:2]
        }
        self.changed = sorted(path for path in self.stamps if self._has_changed(path, sandbox.initial_stamps))
        results_folders = {results, self.results_folder} if os.path.isdir(results) else set()
        self.others = {
            path: self._output_name(path)
            for path in self.changed
            if path not in self.results and path not in results_folders
        }

    def _has_changed(self, path: str, initial_stamps: folders.FileStamps) -> bool:
        """Return whether a path changed. A folder counts only if it is unreadable, and so stands for its files."""
        stamp = self.stamps[path]
        return stamp[:2] != initial_stamps.get(path, [])[:2] and not (
            folders.is_folder(stamp) and folders.is_readable(path)
        )

    def _output_name(self, path: str) -> str:
        top = path.partition("/")[0]
        if top == "home":
            return "~" + path[len("home") :]
        if top in self.inputs:
            return path.replace(f"{top}/results/", f"{top}/", 1)
        return folders.relative_name(path, (self.base, *folders.WORK_DIR_AND_PARENTS))

    def saved_results(self) -> dict[str, str]:
        """Return the files in results/ that are saved. Only a pattern that starts with results/ can exclude one."""
        rules = self.header["outputs"] or ()
        return {path: name for path, name in self.results.items() if patterns.is_saved(rules, f"results/{name}")}

    def split_others(self, unfinished: bool = False) -> tuple[dict[str, str], dict[str, str]]:
        """Return the files outside results/ that are saved, and the files that no `outputs` pattern mentions.

        An `unfinished` run saves the second kind too, since it may need any of its files to resume.
        """
        rules = self.header["outputs"]
        by_default = patterns.saves_everything(rules) or bool(unfinished and rules)
        environments = patterns.environment_prefixes(self.others, self.base)
        saved, unlisted = {}, {}
        for path, name in self.others.items():
            is_selected = patterns.match_patterns(rules or (), name)
            if patterns.is_cache(name) or path.startswith(environments):
                is_selected = bool(is_selected and patterns.is_named_literally(rules or (), name))
            if is_selected or (is_selected is None and by_default):
                saved[path] = name
            elif is_selected is None:
                unlisted[path] = name
        return saved, unlisted
