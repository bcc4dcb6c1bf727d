"""What the paths of a run's files say about which of them belong together."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from htsweep.worker.metrics.vocabulary import THINGS
from htsweep.worker.stretches import PREFIX

_COPY = re.compile(rf"{PREFIX}(\d+)/")
_STRETCH = re.compile(r"(?<![^/])(version|checkpoint|ckpt)[-_]?[\d*]+/", re.I)
_MONTHS = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_TIME = re.compile(
    rf"""(?<=tfevents).*
    | (?:(?:{_MONTHS})\d\d | (?<!\d) 20\d\d[-_.]?[01]\d[-_.]?[0-3]\d)
      (?:[-_.T\ /]+ \d\d(?:[-_.:]?\d\d){{1,2}})? (?:[-_.]\d{{3,}})?
    | (?<!\d) (?: 1[5-9]\d{{8,11}}(?:\.\d+)? | \d\d[-_:]\d\d[-_:]\d\d )""",
    re.X,
)
_NUMBER = re.compile(r"(?<![a-z])(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{6,}(?![a-z])|\d+")  # or an id in hexadecimal
_A_THING = re.compile(rf"(?<![a-z])({'|'.join(sorted(THINGS))})[-_= ]?$", re.I)


def original(path: str) -> str:
    """Of a copy from before a checkpoint, the file that it is a copy of."""
    return path[copy.end() :] if (copy := _COPY.match(path)) else path


def of_a_stretch(name: str) -> tuple[str, str]:
    """A metric's name may start with a folder such as version_0/. That folder, if any, and the rest."""
    folder = _STRETCH.match(name)
    return (folder[0], name[folder.end() :]) if folder else ("", name)


def shown(path: str) -> str:
    return re.sub(r"(?<=tfevents)[^/]*$", ".*", original(path))


def stem(path: str) -> str:
    """Without what differs between the stretches of one log: times, and folders such as version_1/."""
    if host := re.search(r"tfevents\.\d+\.([^/]+?)(\.\d+\.\d+[^/]*)?$", path):  # PyTorch puts it after the time
        path = re.sub(rf"(?<=-\d\d)_{re.escape(host[1])}", "", path)
    return _TIME.sub("*", _STRETCH.sub("", original(path)))


def shape(path: str) -> str:
    """And without any numbers but those of folds, seeds and the like."""
    bare = stem(path)
    return _NUMBER.sub(lambda number: number[0] if _A_THING.search(bare, 0, number.start()) else "*", bare)


def naturally(text: str) -> list[Any]:
    """A key by which 900 comes before 1000."""
    return [(len(part.lstrip("0")), part.lstrip("0")) if index % 2 else part for index, part in enumerate(_split(text))]


def as_written(path: str) -> tuple[Any, ...]:
    """A key by which the stretches of a log come in the order of their writing."""
    copy, own = _COPY.match(path), original(path)
    began = re.search(r"tfevents\.(\d+)", own)
    return int(began[1]) if began else 0, not _STRETCH.search(own), naturally(own), not copy, naturally(path)


def _split(text: str) -> list[str]:
    return re.split(r"([0-9]+)", text)


def pattern(paths: Iterable[str]) -> str:
    """One path that stands for them all, with a star where they differ."""
    split = [re.split(r"([/_.-])", path) for path in dict.fromkeys(paths)]
    if len(split) == 1:
        return "".join(split[0])
    if len(set(map(len, split))) == 1:
        starred = "".join(parts[0] if len(set(parts)) == 1 else "*" for parts in zip(*split))
    else:
        head, tail = shared_start(split), shared_start([parts[::-1] for parts in split])[::-1]
        room = min(map(len, split)) - len(head)
        starred = "".join([*head, "*", *tail[max(0, len(tail) - room) :]])
    return re.sub(r"\*([_.-]\*)+", "*", starred)


def shared_start(lists: list[list[str]]) -> list[str]:
    shared = []
    for parts in zip(*lists):
        if len(set(parts)) > 1:
            break
        shared.append(parts[0])
    return shared
