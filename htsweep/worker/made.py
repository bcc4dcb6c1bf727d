"""The files that a run made, sorted by what is to become of them."""

from __future__ import annotations

import os

from . import folders, patterns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .sandbox import Sandbox


class Made:
    """Paths are relative to the sandbox. Names are as the program sees them, and as they will be below merged/."""

    def __init__(self, sandbox: Sandbox, cwd: str) -> None:
        self.header, self.inputs, self.stamps = sandbox.header, sandbox.inputs, sandbox.scan()
        self.base = os.path.relpath(cwd) if cwd.startswith(sandbox.work + "/") else "work"
        # After a `cd` in the setup lines, the program's results/ is no longer the one at the top.
        results = f"{self.base}/results" if os.path.isdir(f"{self.base}/results") else "work/results"
        self.top = folders.real(results)  # the program may have made it a link to a folder anywhere
        below = self.stamps if self.top in self.stamps else folders.stamps(self.top)
        self.results = {path: path[len(self.top) + 1 :] for path in below if path.startswith(self.top + "/")}
        self.changed = sorted(path for path in self.stamps if self._changed(path, sandbox.pristine))
        ours = {results, self.top} if os.path.isdir(results) else set()
        self.others = {path: self._name(path) for path in self.changed if path not in self.results and path not in ours}

    def _changed(self, path: str, pristine: folders.Stamps) -> bool:
        """A folder counts only if it is closed to us, since it then stands for what it holds."""
        stamp = self.stamps[path]
        return stamp[:2] != pristine.get(path, [])[:2] and not (folders.is_folder(stamp) and folders.readable(path))

    def _name(self, path: str) -> str:
        if path.startswith("home/"):
            return "~" + path[len("home") :]
        top = path.partition("/")[0]
        if top in self.inputs:
            return path.replace(f"{top}/results/", f"{top}/", 1)
        return path[len(self.base) + 1 :] if path.startswith(self.base + "/") else path[len("work/") :]

    def all_wanted(self, added: tuple[str, ...] = ()) -> bool:
        """Whether the user named no outputs, and the program wrote nothing to results/. We put `added` there."""
        rules = self.header["outputs"]
        if rules is not None and not (rules and all(rule.startswith("!") for rule in rules)):
            return False
        own = {path for path, name in self.results.items() if not name.startswith(added)}
        return own.isdisjoint(self.changed) and all(path in self.stamps or os.path.isdir(path) for path in own)

    def sort(self, everything: bool) -> tuple[dict[str, str], dict[str, str]]:
        """Of the files outside results/, those that are wanted, and those of which the user has said nothing."""
        rules = self.header["outputs"] or ()
        disposable = patterns.disposable(self.others, self.base)
        wanted, unlisted = {}, {}
        for path, name in self.others.items():
            verdict = patterns.verdict(rules, name)
            if patterns.is_cache(name) or path.startswith(disposable):
                verdict = bool(verdict and patterns.spelled_out(rules, name))
            if verdict or (verdict is None and everything):
                wanted[path] = name
            elif verdict is None:
                unlisted[path] = name
        return wanted, unlisted
