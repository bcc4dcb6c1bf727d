"""Decide from their paths which of a run's files belong together."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from ..outputs.metric_segments import SEGMENT_PREFIX
from .name_heuristics import GROUP_WORDS

_COPY = re.compile(rf"^{SEGMENT_PREFIX}(\d+)/")
_SEGMENT_FOLDER = re.compile(r"(?<![^/])(version|checkpoint|ckpt)[-_]?[\d*]+/", re.I)
_MONTHS = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_TIME = re.compile(
    rf"""(?<=tfevents).*
    | (?:(?:{_MONTHS})\d\d | (?<!\d) 20\d\d[-_.]?[01]\d[-_.]?[0-3]\d)
      (?:[-_.T\ /]+ \d\d(?:[-_.:]?\d\d){{1,2}})? (?:[-_.]\d{{3,}})?
    | (?<!\d) (?: 1[5-9]\d{{8,11}}(?:\.\d+)? | \d\d[-_:]\d\d[-_:]\d\d )""",
    re.X,
)
# The ID of a W&B run, a hexadecimal ID, or a number
_NUMBER = re.compile(r"(?<=run-\*-).*\.wandb$|(?<![a-z])(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{6,}(?![a-z])|\d+")
_GROUP_WORD_AT_END = re.compile(rf"(?<![a-z])({'|'.join(sorted(GROUP_WORDS))})[-_= ]?$", re.I)


def original_path(path: str) -> str:
    """Return the path of the file that a copy from before a checkpoint was made from, or else the path itself."""
    return _COPY.sub("", path)


def split_segment_folder(name: str) -> tuple[str, str]:
    """Split a metric name into a leading segment folder such as version_0/ (or ""), and the rest."""
    folder = _SEGMENT_FOLDER.match(name)
    return (folder[0], name[folder.end() :]) if folder else ("", name)


def display_path(path: str) -> str:
    """Return a path for display, without a copy's prefix and the varying end of an event file's name."""
    return re.sub(r"(?<=tfevents)[^/]*$", ".*", original_path(path))


@lru_cache(maxsize=1024)
def strip_segment_parts(path: str) -> str:
    """Return a path without what differs between the segments of one log: times, and folders like version_1/."""
    # PyTorch adds the host name after the time
    host = re.search(r"tfevents\.\d+\.([^/]+?)(\.\d+\.\d+[^/]*)?$", path)
    if host:
        path = re.sub(rf"(?<=-\d\d)_{re.escape(host[1])}", "", path)
    return _TIME.sub("*", _SEGMENT_FOLDER.sub("", original_path(path)))


def mask_numbers(path: str) -> str:
    """Return `strip_segment_parts(path)` with a star for each number, except those of folds, seeds and the like."""
    stripped = strip_segment_parts(path)
    return _NUMBER.sub(lambda at: at[0] if _GROUP_WORD_AT_END.search(stripped, 0, at.start()) else "*", stripped)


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
    if len(set(map(len, split))) == 1:
        starred = "".join(parts[0] if len(set(parts)) == 1 else "*" for parts in zip(*split))
    else:
        head = common_prefix(split)
        starred = "".join([*head, "*", *common_prefix([parts[len(head) :][::-1] for parts in split])[::-1]])
    return re.sub(r"\*([_.-]\*)+", "*", starred)


def common_prefix(lists: list[list[str]]) -> list[str]:
    return [parts[0] for parts in itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*lists))]
