"""A metric's name, which is the same in every run although its file's name may not be."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from htsweep.results import paths
from htsweep.worker.metrics import vocabulary

Files = tuple[str, ...]  # those of one run that have a column of some name


class _Word(NamedTuple):
    text: str
    after: str  # for a number, the word before it, so that the 0 of fold_0 is not that of seed_0


def names(column: str, layouts: Collection[Files]) -> dict[Files, list[str]]:
    """The column's name in each file of each layout.

    Where a run has it in several files, the part of the path in which they differ goes in front. Words that are not in
    every run's paths, such as a seed or a parameter's value, are left out of that.
    """
    if column.startswith("["):  # a column of an array that has no name
        return {files: [name + column for name in own] for files, own in names("", layouts).items()}
    most = max(map(len, layouts))
    if most == 1 and column:
        return {files: [column] for files in layouts}
    fullest = [files for files in layouts if len(files) == most]
    telling = set.intersection(*(_telling(files, column) for files in fullest))
    return {files: _named(column, files, telling, partial=len(files) < most) for files in layouts}


def _place(file: str) -> list[str]:
    """The folders and the stem. TensorBoard's files are all named alike."""
    bare = paths.stem(file)
    return (posixpath.dirname(bare) if "tfevents" in bare else posixpath.splitext(bare)[0]).split("/")


def _differing(files: Files, column: str) -> list[list[str]]:
    """Of each file's place, the parts that not all have. A column with no name keeps its file's."""
    places = [_place(file) for file in files]
    return [own or ([] if column else place[-1:]) for own, place in zip(_unshared(places), places)]


def _telling(files: Files, column: str) -> set[_Word]:
    return {word for place in _differing(files, column) for part in place for word, _ in _words(part)}


@lru_cache(maxsize=4096)
def _words(part: str) -> list[tuple[_Word, str]]:
    """Each word, with the text that it takes up."""
    found, last = [], ""
    for text, word in re.findall(r"([\W_]*([^\W\d_]+|\d+))", part):
        found.append((_Word(word, last if word.isdigit() else ""), text))
        last = word
    return found


def _kept(part: str, telling: set[_Word]) -> str:
    words = _words(part)
    kept = [text for word, text in words if word in telling or vocabulary.role(word.text)]
    if len(kept) == len(words) and "*" not in part:
        return part
    return re.sub(r"^[\W_]+|[\W_]+(seed|run|s)$", "", "".join(kept).replace("*", ""))


def _named(column: str, files: Files, telling: set[_Word], partial: bool) -> list[str]:
    """`partial` is for a run that lacks some of the files, and so cannot show by itself which parts differ."""

    def name(parts: list[str]) -> str:
        return "/".join(filter(None, [*parts, column])) or "value"

    places = list(map(_place, files)) if partial else _differing(files, column)
    short = [name([_kept(part, telling) for part in place]) for place in places]
    in_full = map(name, _unshared([posixpath.splitext(file)[0].split("/") for file in files]))
    return _unique(_unique(short, in_full), (name([file]) for file in files))


def _unique(names: list[str], longer: Iterable[str]) -> list[str]:
    counts = Counter(names)
    return [one if counts[one] == 1 else other for one, other in zip(names, longer)]


def _unshared(places: list[list[str]]) -> list[list[str]]:
    shared = set.intersection(*map(set, places))
    return [[part for part in place if part not in shared] for place in places]
