"""Name the metrics of runs. A metric has the same name in every run, although the name of its file may differ."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable

from htsweep.worker.metrics.name_heuristics import guess_role
from htsweep.worker.metrics.paths import strip_segment_parts

Files = tuple[str, ...]  # the files of one run that have a given column
_WORD = re.compile(r"[\W_]*((?:[^\W\d_]+[\W_]?)?\d+|[^\W\d_]+)")  # a number counts with its word, as in fold_0


def name_metrics(column: str, layouts: Collection[Files]) -> dict[Files, list[str]]:
    """Return a column's metric name in each file of each layout.

    If a run has the column in several files, the parts in which their paths differ become a prefix, without the words
    that some runs lack, such as a seed or a parameter's value. An array has no name, and is named after its file.
    """
    is_unnamed, most_files = column[:1] in ("", "["), max(map(len, layouts))
    if most_files == 1 and not is_unnamed:
        return {files: [column] for files in layouts}
    parts = {
        files: _differing_parts(map(strip_segment_parts, files), is_unnamed, len(files) < most_files)
        for files in layouts
    }
    fullest = (parts[files] for files in layouts if len(files) == most_files)
    common = set.intersection(
        *({word for path in paths for word in _WORD.findall("/".join(path))} for paths in fullest)
    )

    def keep_common(part: str) -> str:
        kept = _WORD.sub(lambda word: word[0] if word[1] in common or guess_role(word[1]) else "", part)
        return part if kept == part and "*" not in part else re.sub(r"^[\W_]+|\*|[\W_]+(seed|run|s)?$", "", kept)

    def join(prefixes: list[str]) -> str:
        prefix = "/".join(filter(None, prefixes))
        return (prefix or "value") + column if is_unnamed else f"{prefix}/{column}".lstrip("/")

    names = {}
    for files, paths in parts.items():
        short = [join(list(map(keep_common, path))) for path in paths]
        for longer in (_differing_parts(files, is_unnamed), [[file] for file in files]):
            counts = Counter(short)
            short = [name if counts[name] == 1 else join(path) for name, path in zip(short, longer)]
        names[files] = short
    return names


def _differing_parts(files: Iterable[str], keeps_stem: bool, lacks_files: bool = False) -> list[list[str]]:
    """Return the folders and stem of each file, without those that all have. All event files are named alike."""
    paths = [
        (posixpath.dirname(path) if "tfevents" in path else posixpath.splitext(path)[0]).split("/") for path in files
    ]
    shared = set() if lacks_files else set.intersection(*map(set, paths))
    return [[part for part in path if part not in shared] or path[-1:] * keeps_stem for path in paths]
