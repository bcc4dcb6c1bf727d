"""What goes into a run's tarball, and an account of the rest."""

from __future__ import annotations

import bisect
import os
from collections import Counter

from . import folders, patterns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .made import Made
    from .spec import Left

    Entry = tuple[str, str]  # a name in the tarball, and the path of what it holds

UNLISTED, TOO_LARGE, UNREADABLE, LINK, STRETCH = "unlisted", "too large", "unreadable", "link", "stretch"  # why left
SMALLEST = 4096  # what any file takes of a disk
CROWD = 1000  # more files with one ending than this are a data set, and must not crowd out a larger file of metrics
LISTED = 20  # how many files, and then how many folders, an outcome names
BESIDE = "beside-results"  # for a file whose name is taken


class Outputs:
    def __init__(self) -> None:
        self.taken: dict[str, str] = {}  # the path of each name in the tarball
        self.left: list[tuple[str, int, str]] = []  # name, size and why
        self.gathered: list[str] = []  # patterns for what came home by itself
        self.lost: dict[str, float] = {}  # of the files that were too large, the last of each kind, and its time

    def add(self, name: str, path: str) -> None:
        above = [self.taken.get(name[:end]) for end, mark in enumerate(name) if mark == "/"]
        if name in self.taken or any(one and (os.path.islink(one) or os.path.isfile(one)) for one in above):
            self.add(f"{BESIDE}/{name}", path)
        else:
            self.taken[name] = path

    def account(self) -> list[Left]:
        """What is left: the largest files one by one, and the rest by their folders."""
        ordered = sorted(self.left, key=lambda one: (one[2] in (UNLISTED, TOO_LARGE), -one[1]))
        rest: dict[tuple[str, str], list[int]] = {}
        for name, size, why in ordered[LISTED:]:
            top = patterns.top_of(name) if "/" in name else "*" + os.path.splitext(name)[1]
            if (top, why) not in rest and len(rest) >= LISTED:
                top = "*"
            rest.setdefault((top, why), []).append(size)
        named = [(name, size, 1, why) for name, size, why in ordered[:LISTED]]
        return named + [(top, sum(sizes), len(sizes), why) for (top, why), sizes in rest.items()]


def choose(made: Made, everything: bool, unfinished: bool = False) -> Outputs:
    """With `everything`, what the user has not named is wanted too, within the limit.

    So it is of an `unfinished` run, which may need any of its files to go on from.
    """
    outputs = Outputs()
    wanted, unlisted = made.sort(everything)
    spare, unlisted = (unlisted, {}) if unfinished and made.header["outputs"] != [] else ({}, unlisted)
    packer = _Portable(made, {**made.results, **wanted, **spare, **folders.above({**wanted, **spare})}, outputs)
    if os.path.isdir(made.top) and not folders.readable(made.top):
        outputs.left.append(("results/", 0, UNREADABLE))
    for path, name in made.results.items():
        outputs.taken.update(packer.entries(name, path, "results/"))
    more = packer.all_entries(wanted)
    if everything:
        more = _within(made.header["max_outputs"], more, outputs)
        tops = sorted({patterns.general(patterns.top_of(name)) for name, _ in more})
        outputs.gathered = tops if len(tops) <= LISTED else ["*"]
    elif spare:
        more += _within(made.header["max_outputs"], packer.all_entries(spare), outputs)
    for name, path in sorted(more):
        outputs.add(_at_home(name), path)
    home = set(outputs.taken.values())  # a link may have brought an unlisted file
    outputs.left += [(name, made.stamps[path][0], UNLISTED) for path, name in unlisted.items() if path not in home]
    return outputs


def _within(room: int, entries: list[Entry], outputs: Outputs) -> list[Entry]:
    """The smallest that fit. Of files of much the same size, as checkpoints are, the newest go first."""
    alike = Counter(os.path.splitext(name)[1] for name, _ in entries)
    found = {name: os.lstat(path) for name, path in entries}

    def turn(entry: Entry) -> tuple[bool, float, float]:
        status = found[entry[0]]
        return alike[os.path.splitext(entry[0])[1]] > CROWD, float(f"{status.st_size:.2g}"), -status.st_mtime

    kept, too_large = [], []
    for name, path in sorted(entries, key=turn):
        size = found[name].st_size
        if max(size, SMALLEST) <= room:
            room -= max(size, SMALLEST)
            kept.append((name, path))
        else:
            too_large.append(name)
            outputs.left.append((name, size, TOO_LARGE))
    last = {patterns.general(name): name for name in sorted(too_large, key=lambda name: found[name].st_mtime)}
    largest = sorted(last.values(), key=lambda name: -found[name].st_size)
    outputs.lost = {_at_home(name): found[name].st_mtime for name in largest[:LISTED]}
    return kept


def _at_home(name: str) -> str:
    return name[2:] if name.startswith("~/") else name


class _Portable:
    """Gives what will still mean something after the sandbox is gone. `names` has all that is to come home, by path."""

    def __init__(self, made: Made, names: dict[str, str], outputs: Outputs) -> None:
        self.made, self.names, self.left = made, names, outputs.left

    def all_entries(self, files: dict[str, str]) -> list[Entry]:
        """Of files outside results/."""
        return [entry for path, name in files.items() for entry in self.entries(name, path, "")]

    def entries(self, name: str, path: str, prefix: str) -> list[Entry]:
        """`prefix` is what the program would write before the name."""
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
            return [entry for one in inside for entry in self._copy(name + one[len(real) :], one, prefix)]
        self.left.append((f"{prefix}{name} -> {target}", 0, LINK))
        return []

    def _made_in(self, folder: str) -> list[str]:
        start, end = (bisect.bisect_left(self.made.changed, folder + mark) for mark in "/0")  # "0" follows "/"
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
