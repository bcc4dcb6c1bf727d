"""What of a run's files goes into its tarball, and an account of the rest."""

from __future__ import annotations

import os
from collections import Counter

from . import folders, patterns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .sandbox import Sandbox

UNLISTED, TOO_LARGE, UNREADABLE, LINK = "unlisted", "too large", "unreadable", "link"  # why a file was left
SMALLEST = 4096  # what any file takes of a disk
CROWD = 1000  # more files with one ending than this are a data set, and must not crowd out a larger file of metrics
LISTED = 20  # how many files, and then how many folders, an outcome names
BESIDE = "beside-results"  # for a file whose name is taken in results/


class Outputs:
    """Paths are relative to the sandbox. Names are as the program sees them, and as they will be below merged/.

    `automatic` says whether everything that the run made is wanted. It is decided here unless it is given.
    """

    def __init__(self, sandbox: Sandbox, cwd: str, automatic: bool | None = None) -> None:
        self.spec, self.now = sandbox.spec, sandbox.scan()
        self.base = os.path.relpath(cwd) if cwd.startswith(sandbox.work + "/") else "work"
        # After a `cd` in the setup lines, the program's results/ is no longer the one at the top.
        self.results = f"{self.base}/results" if os.path.isdir(f"{self.base}/results") else "work/results"
        self.made = self._made(sandbox.pristine)
        self.taken: dict[str, str] = {}  # the path of each name in the tarball
        self.left: list[tuple[str, int, str]] = []  # name, size and why
        self.gathered: list[str] = []  # the names that came home by themselves

        own = self._of_results()
        inside = set(own.values())
        others = {self._name(path): path for path in self.made if path not in inside}
        rules = self.spec["outputs"]
        if automatic is None:
            listed = rules is not None and (not rules or any(rule[0] != "!" for rule in rules))
            automatic = not listed and not self._holds_something(own)
        self.automatic = automatic
        self.wanted, unlisted = self._sort(others, rules or ())
        self._take_all(own, self.wanted)
        there = {_real(path) for path in self.taken.values()} if unlisted else set()
        self.left += [(name, self.now[path][0], UNLISTED) for name, path in unlisted.items() if path not in there]

    def _made(self, pristine: folders.Stamps) -> list[str]:
        """The files and links that the run created or changed, and the folders that we cannot look into."""
        changed = [path for path, stamp in self.now.items() if stamp[:2] != pristine.get(path, [])[:2]]
        return [path for path in changed if not (folders.is_folder(self.now[path]) and _readable(path))]

    def _name(self, path: str) -> str:
        if path.startswith("home/"):
            return "~" + path[len("home") :]
        return path[len(self.base) + 1 :] if path.startswith(self.base + "/") else path[len("work/") :]

    def _of_results(self) -> dict[str, str]:
        """All that results/ holds. The program may have made it a link to a folder anywhere."""
        top = _real(self.results)
        self.made = [path for path in self.made if path != self.results or not os.path.isdir(top)]
        if not os.path.isdir(top):
            return {}
        if not _readable(top):
            self.left.append(("results/", 0, UNREADABLE))
        paths = self.now if top in self.now else folders.stamps(top)
        return {path[len(top) + 1 :]: path for path in paths if path.startswith(top + "/")}

    def _holds_something(self, own: dict[str, str]) -> bool:
        """Whether this program wrote to results/. Other nodes' files are put there by us."""
        nodes = tuple(f"node_{rank}/" for rank in range(1, self.spec["nodes"]))
        made = set(self.made)
        new = (path for name, path in own.items() if not name.startswith(nodes))
        return any(path in made or (path not in self.now and not os.path.isdir(path)) for path in new)

    def _sort(self, others: dict[str, str], rules: Any) -> tuple[dict[str, str], dict[str, str]]:
        """The files outside results/ that are wanted, and those of which the user has said nothing."""
        wanted, unlisted = {}, {}
        disposable = patterns.disposable(others.values())
        for name, path in others.items():
            verdict = patterns.verdict(rules, name)
            if patterns.is_cache(name) or path.startswith(disposable):
                by_name = [rule for rule in rules if not set(rule.split("/")).isdisjoint(patterns.CACHES | {"wandb"})]
                verdict = bool(verdict and patterns.verdict(by_name, name))
            if verdict or (verdict is None and self.automatic):
                wanted[name] = path
            elif verdict is None:
                unlisted[name] = path
        return wanted, unlisted

    def _take_all(self, own: dict[str, str], wanted: dict[str, str]) -> None:
        names = {path: name for name, path in (*own.items(), *wanted.items())}
        names.update(_parents(wanted))
        for name, path in own.items():
            self.taken.update(self._contents(name, path, names, "results/"))
        more = [entry for name, path in wanted.items() for entry in self._contents(name, path, names, "")]
        if self.automatic:
            more = self._within_limit(more)
            self.gathered = sorted({top_of(name) for name, _ in more})
        for name, path in sorted(more):
            self.taken[_free_name(name[2:] if name.startswith("~/") else name, self.taken)] = path

    def _contents(self, name: str, path: str, names: dict[str, str], shown: str) -> list[tuple[str, str]]:
        """What stands for one entry in the tarball. A link stays a link only if it will work there too."""
        real = path
        if os.path.islink(path):
            target, real = os.readlink(path), _real(path)
            inside = names.get(_beside(path, target)) == _beside(name, target)
            if inside and real in names and os.path.exists(real) and not os.path.isabs(target):
                return [(name, path)]
            below = [one for one in self.made if one.startswith(real + "/")]
            if below and not path.startswith(real + "/"):
                inner = [(name + one[len(real) :], one) for one in below]
                self.left += [(shown + n, 0, LINK) for n, one in inner if not os.path.isfile(one)]
                files = [(n, _real(one)) for n, one in inner if os.path.isfile(one)]
                return [entry for n, one in files for entry in self._contents(n, one, names, shown)]
            if not os.path.isfile(real):
                self.left.append((f"{shown}{name} -> {target}", 0, LINK))
                return []
        if not _readable(real):
            self.left.append((shown + name, self.now.get(real, [0])[0], UNREADABLE))
            return []
        return [(name, real)]

    def _within_limit(self, entries: list[tuple[str, str]]) -> list[tuple[str, str]]:
        sizes = {name: os.lstat(path).st_size for name, path in entries}
        alike = Counter(os.path.splitext(name)[1] for name in sizes)
        room, kept = self.spec["max_outputs"], []
        for name, path in sorted(entries, key=lambda one: (alike[os.path.splitext(one[0])[1]] > CROWD, sizes[one[0]])):
            if max(sizes[name], SMALLEST) <= room:
                room -= max(sizes[name], SMALLEST)
                kept.append((name, path))
            else:
                self.left.append((name, sizes[name], TOO_LARGE))
        return kept

    def account(self) -> list[list[Any]]:
        """[name, bytes, files, why] for what is left: the largest files one by one, and the rest by their folders."""
        ordered = sorted(self.left, key=lambda one: (one[2] in (UNLISTED, TOO_LARGE), -one[1]))
        rest: dict[tuple[str, str], list[Any]] = {}
        for name, size, why in ordered[LISTED:]:
            top = top_of(name) if "/" in name else "*" + os.path.splitext(name)[1]
            key = (top, why) if (top, why) in rest or len(rest) < LISTED else ("*", why)
            row = rest.setdefault(key, [key[0], 0, 0, why])
            row[1:3] = row[1] + size, row[2] + 1
        return [[name, size, 1, why] for name, size, why in ordered[:LISTED]] + list(rest.values())


def top_of(name: str) -> str:
    """The file itself, or its outermost folder with a slash."""
    home, rest = ("~/", name[2:]) if name.startswith("~/") else ("", name)
    first, slash, _ = rest.partition("/")
    return home + first + slash


def _real(path: str) -> str:
    return os.path.relpath(os.path.realpath(path))


def _readable(path: str) -> bool:
    return os.access(path, os.R_OK | os.X_OK if os.path.isdir(path) else os.R_OK)


def _beside(link: str, target: str) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(link), target))


def _parents(wanted: dict[str, str]) -> dict[str, str]:
    """The name of each folder above these files, by its path."""
    found = {}
    for name, path in wanted.items():
        while "/" in name and os.path.dirname(path) not in found:
            name, path = os.path.dirname(name), os.path.dirname(path)
            found[path] = name
    return found


def _free_name(name: str, taken: dict[str, str]) -> str:
    above = [name[:end] for end, mark in enumerate(name) if mark == "/"]
    blocked = any(one in taken and (os.path.islink(taken[one]) or os.path.isfile(taken[one])) for one in above)
    return _free_name(f"{BESIDE}/{name}", taken) if name in taken or blocked else name
