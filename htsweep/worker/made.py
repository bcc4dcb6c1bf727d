"""The files that a run created or changed, and which of them its settings save."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from . import WORK, folders, patterns

if TYPE_CHECKING:
    from .sandbox import Sandbox


class Made:
    """Paths are relative to the sandbox. Names are as the program sees them, and as they will be below merged/."""

    def __init__(self, sandbox: Sandbox, cwd: str) -> None:
        self.header, self.inputs, self.stamps = sandbox.header, sandbox.inputs, sandbox.scan()
        self.base = os.path.relpath(cwd) if cwd.startswith(sandbox.work + "/") else WORK
        # After a `cd` in the setup lines, the program's results/ is no longer the one at the top.
        results = f"{self.base}/results" if os.path.isdir(f"{self.base}/results") else f"{WORK}/results"
        self.top = folders.real(results)  # the program may have made it a link to a folder anywhere
        below = self.stamps if self.top in self.stamps else folders.stamps(self.top)
        inside = [path for path in below if path.startswith(self.top + "/")]
        self.results = {
            path: path[len(self.top) + 1 :] for path in inside if below[path][:2] != sandbox.pristine.get(path, [])[:2]
        }
        self.changed = sorted(path for path in self.stamps if self._changed(path, sandbox.pristine))
        ours = {results, self.top} if os.path.isdir(results) else set()
        self.others = {path: self._name(path) for path in self.changed if path not in self.results and path not in ours}

    def _changed(self, path: str, pristine: folders.Stamps) -> bool:
        """A folder counts only if it is closed to us, since it then stands for what it holds."""
        stamp = self.stamps[path]
        return stamp[:2] != pristine.get(path, [])[:2] and not (folders.is_folder(stamp) and folders.readable(path))

    def _name(self, path: str) -> str:
        top = path.partition("/")[0]
        if top == "home":
            return "~" + path[len("home") :]
        if top in self.inputs:
            return path.replace(f"{top}/results/", f"{top}/", 1)
        return folders.name_below(path, (self.base, *folders.WORK_AND_ABOVE))

    def saved_results(self) -> dict[str, str]:
        """Return what is saved of results/. Only a pattern that starts with results/ can exclude any of it."""
        rules = self.header["outputs"] or ()
        return {path: name for path, name in self.results.items() if patterns.is_saved(rules, f"results/{name}")}

    def sort(self, unfinished: bool = False) -> tuple[dict[str, str], dict[str, str]]:
        """Return the files outside results/ that are saved, and those that `outputs` leaves out without naming them.

        An `unfinished` run keeps the second kind too, since it may need any of its files to resume.
        """
        rules = self.header["outputs"]
        by_default = patterns.saves_everything(rules) or bool(unfinished and rules)
        environments = patterns.environments(self.others, self.base)
        saved, unlisted = {}, {}
        for path, name in self.others.items():
            verdict = patterns.verdict(rules or (), name)
            if patterns.is_cache(name) or path.startswith(environments):
                verdict = bool(verdict and patterns.spelled_out(rules or (), name))
            if verdict or (verdict is None and by_default):
                saved[path] = name
            elif verdict is None:
                unlisted[path] = name
        return saved, unlisted
