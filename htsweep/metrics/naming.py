"""Name the metrics of runs. A metric has the same name in every run, although the name of its file may differ."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from htsweep.worker.metrics import name_heuristics
from htsweep.worker.metrics.paths import strip_segment_parts

Files = tuple[str, ...]  # the files of one run that have a given column


class _PathWord(NamedTuple):
    text: str
    after: str  # for a number, the word before it, so that the 0 of fold_0 differs from that of seed_0


def name_metrics(column: str, layouts: Collection[Files]) -> dict[Files, list[str]]:
    """Return a column's metric name in each file of each layout.

    If a run has the column in several files, the part of the path in which they differ becomes a prefix. Words that are
    not in every run's paths, such as a seed or a parameter's value, are left out of the prefix.
    """
    if column.startswith("["):  # a column of an array that has no name
        array_names = name_metrics("", layouts)
        return {files: [name + column for name in names] for files, names in array_names.items()}
    most_files = max(map(len, layouts))
    if most_files == 1 and column:
        return {files: [column] for files in layouts}
    fullest = [files for files in layouts if len(files) == most_files]
    common_words = set.intersection(*(_distinguishing_words(files, column) for files in fullest))
    return {files: _name_in_files(column, files, common_words, partial=len(files) < most_files) for files in layouts}


def _split_path(file: str) -> list[str]:
    """Return a file's folders and stem. An event file's stem is left out, since all are named alike."""
    stripped = strip_segment_parts(file)
    return (posixpath.dirname(stripped) if "tfevents" in stripped else posixpath.splitext(stripped)[0]).split("/")


def _differing_parts(files: Files, column: str) -> list[list[str]]:
    """Return the parts of each file's path that not all files have. An unnamed column keeps its file's stem."""
    all_parts = [_split_path(file) for file in files]
    differing = _drop_shared_parts(all_parts)
    return differing if column else [unshared or parts[-1:] for unshared, parts in zip(differing, all_parts)]


def _distinguishing_words(files: Files, column: str) -> set[_PathWord]:
    return {word for parts in _differing_parts(files, column) for part in parts for word, _ in _split_path_part(part)}


@lru_cache(maxsize=4096)
def _split_path_part(part: str) -> list[tuple[_PathWord, str]]:
    """Return each word of a path part, with its text including the punctuation before it."""
    words, previous = [], ""
    for text, word in re.findall(r"([\W_]*([^\W\d_]+|\d+))", part):
        words.append((_PathWord(word, previous if word.isdigit() else ""), text))
        previous = word
    return words


def _keep_common_words(part: str, common_words: set[_PathWord]) -> str:
    """Return a path part with only the words that all runs have, and those that name a role."""
    words = _split_path_part(part)
    kept = [text for word, text in words if word in common_words or name_heuristics.guess_role(word.text)]
    if len(kept) == len(words) and "*" not in part:
        return part
    return re.sub(r"^[\W_]+|[\W_]+(seed|run|s)$", "", "".join(kept).replace("*", ""))


def _name_in_files(column: str, files: Files, common_words: set[_PathWord], partial: bool) -> list[str]:
    """Name the column in each file. A `partial` run lacks some files, so it cannot show which parts differ."""

    def name(parts: list[str]) -> str:
        return "/".join(filter(None, [*parts, column])) or "value"

    all_parts = list(map(_split_path, files)) if partial else _differing_parts(files, column)
    short = [name([_keep_common_words(part, common_words) for part in file_parts]) for file_parts in all_parts]
    in_full = map(name, _drop_shared_parts([posixpath.splitext(file)[0].split("/") for file in files]))
    return _make_unique(_make_unique(short, in_full), (name([file]) for file in files))


def _make_unique(names: list[str], longer: Iterable[str]) -> list[str]:
    """Replace each name that occurs more than once by its longer form."""
    counts = Counter(names)
    return [name if counts[name] == 1 else long_name for name, long_name in zip(names, longer)]


def _drop_shared_parts(all_parts: list[list[str]]) -> list[list[str]]:
    shared = set.intersection(*map(set, all_parts))
    return [[part for part in parts if part not in shared] for parts in all_parts]
