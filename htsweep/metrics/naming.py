"""Decide from their paths which of a run's files belong together, and name the metrics in them.

A metric has the same name in every run, although its file's name may differ.
"""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from htsweep.worker.metrics import name_heuristics
from htsweep.worker.metrics.name_heuristics import GROUP_WORDS
from htsweep.worker.outputs.metric_segments import SEGMENT_PREFIX

_COPY = re.compile(rf"{SEGMENT_PREFIX}(\d+)/")
_SEGMENT_FOLDER = re.compile(r"(?<![^/])(version|checkpoint|ckpt)[-_]?[\d*]+/", re.I)
_MONTHS = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_TIME = re.compile(
    rf"""(?<=tfevents).*
    | (?:(?:{_MONTHS})\d\d | (?<!\d) 20\d\d[-_.]?[01]\d[-_.]?[0-3]\d)
      (?:[-_.T\ /]+ \d\d(?:[-_.:]?\d\d){{1,2}})? (?:[-_.]\d{{3,}})?
    | (?<!\d) (?: 1[5-9]\d{{8,11}}(?:\.\d+)? | \d\d[-_:]\d\d[-_:]\d\d )""",
    re.X,
)
_NUMBER = re.compile(r"(?<![a-z])(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{6,}(?![a-z])|\d+")  # a number, or a hexadecimal id
_GROUP_WORD_AT_END = re.compile(rf"(?<![a-z])({'|'.join(sorted(GROUP_WORDS))})[-_= ]?$", re.I)

Files = tuple[str, ...]  # the files of one run that have a given column


def original_path(path: str) -> str:
    """Return the path of the file that a copy from before a checkpoint was made from, or else the path itself."""
    return path[copy.end() :] if (copy := _COPY.match(path)) else path


def split_segment_folder(name: str) -> tuple[str, str]:
    """Split a metric name into a leading segment folder such as version_0/ (or ""), and the rest."""
    folder = _SEGMENT_FOLDER.match(name)
    return (folder[0], name[folder.end() :]) if folder else ("", name)


def display_path(path: str) -> str:
    """Return a path for display, without a copy's prefix and the varying end of an event file's name."""
    return re.sub(r"(?<=tfevents)[^/]*$", ".*", original_path(path))


def strip_segment_parts(path: str) -> str:
    """Return a path without what differs between the segments of one log: times, and folders like version_1/."""
    # PyTorch adds the host name after the time
    if host := re.search(r"tfevents\.\d+\.([^/]+?)(\.\d+\.\d+[^/]*)?$", path):
        path = re.sub(rf"(?<=-\d\d)_{re.escape(host[1])}", "", path)
    return _TIME.sub("*", _SEGMENT_FOLDER.sub("", original_path(path)))


def mask_numbers(path: str) -> str:
    """Return `strip_segment_parts(path)` with a star for each number, except those of folds, seeds and the like."""
    stripped = strip_segment_parts(path)
    return _NUMBER.sub(
        lambda number: number[0] if _GROUP_WORD_AT_END.search(stripped, 0, number.start()) else "*", stripped
    )


def natural_sort_key(text: str) -> list[Any]:
    """Return a sort key that puts 900 before 1000."""
    parts = re.split(r"([0-9]+)", text)
    return [(len(part.lstrip("0")), part.lstrip("0")) if index % 2 else part for index, part in enumerate(parts)]


def write_order_key(path: str) -> tuple[Any, ...]:
    """Return a sort key that puts the segments of a log in the order in which they were written."""
    copy, source = _COPY.match(path), original_path(path)
    timestamp = re.search(r"tfevents\.(\d+)", source)
    started = int(timestamp[1]) if timestamp else 0
    return started, not _SEGMENT_FOLDER.search(source), natural_sort_key(source), not copy, natural_sort_key(path)


def common_pattern(paths: Iterable[str]) -> str:
    """Return one path that stands for all these paths, with a star where they differ."""
    split = [re.split(r"([/_.-])", path) for path in dict.fromkeys(paths)]
    if len(split) == 1:
        return "".join(split[0])
    if len(set(map(len, split))) == 1:
        starred = "".join(parts[0] if len(set(parts)) == 1 else "*" for parts in zip(*split))
    else:
        head, tail = common_prefix(split), common_prefix([parts[::-1] for parts in split])[::-1]
        max_tail = min(map(len, split)) - len(head)
        starred = "".join([*head, "*", *tail[max(0, len(tail) - max_tail) :]])
    return re.sub(r"\*([_.-]\*)+", "*", starred)


def common_prefix(lists: list[list[str]]) -> list[str]:
    shared = []
    for parts in zip(*lists):
        if len(set(parts)) > 1:
            break
        shared.append(parts[0])
    return shared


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
