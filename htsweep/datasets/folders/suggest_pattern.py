"""Suggest a pattern that fits the layout of a folder, for an error's hint."""

from __future__ import annotations

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Sequence

from htsweep.config.analysis_settings import Metric
from htsweep.datasets.folders.found_run import walk_files
from htsweep.datasets.folders.path_pattern import SEED, TIMESTAMP
from htsweep.metrics import load

_MAX_FILES = 20_000
_SEED_WORDS = ("seed", "s", "run", "trial", "rep")
_TIME = re.compile(rf"{TIMESTAMP}|20\d\d-\d\d-\d\d|\d\d-\d\d-\d\d|1\d{{9}}")
_NAMED_VALUE = re.compile(r"([A-Za-z][\w.]*=|[A-Za-z]+-?(?=[\d.]+(?:e-?\d+)?$))(.+)")
_ENDS_IN_SEED = re.compile(r"(.+?)([-_]+(?:(?:seed|s|run)[-_=]?)?)(\d+)")
_ENDS_IN_ENV = re.compile(r"(.+?)(_+)([^_]+-v\d+)")


def suggest_pattern(folder: str) -> str:
    """Return a pattern for the most common kind of metric file under a folder, or "" if there is no such file."""
    by_kind: dict[tuple[int, str], list[list[str]]] = defaultdict(list)
    for name, _ in itertools.islice(walk_files(folder), _MAX_FILES):
        if load.choose_reader(name, Metric()):
            suffix = "" if "tfevents" in name else os.path.splitext(name)[1]
            by_kind[name.count("/"), suffix].append(name.removesuffix(suffix).split("/"))
    if not by_kind:
        return ""
    (_, suffix), paths = max(by_kind.items(), key=lambda item: len(item[1]))
    names: list[str] = []
    *folders, files = (sorted(set(level)) for level in zip(*paths))
    parts = [_describe_level(level, names) for level in folders]
    if suffix and SEED not in names and files[1:] and (not names or all(re.search(r"\d", file) for file in files)):
        return os.path.join(folder, *parts, _describe_level(files, names) + suffix)
    while parts and not re.search(r"[{*]", parts[-1]):
        parts.pop()
    return os.path.join(folder, *parts) if parts else os.path.join(folder, *paths[0][:-1], "*" + suffix)


def _describe_level(texts: Sequence[str], names: list[str]) -> str:
    """Return the pattern of one level of folders or files. `names` has the placeholders so far, and is extended."""
    rows = [re.split(r"([_,]+|\*)", _TIME.sub("*", text)) for text in texts]
    is_ambiguous = False
    if len({tuple(row[1::2]) for row in rows}) > 1:
        matches = list(map(_ENDS_IN_SEED.fullmatch, texts))
        rows = [list(match.groups()) for match in matches if match]
        if len(rows) < len(texts) or len({row[1] for row in rows}) > 1:
            rows = [[text] for text in texts]
        parts = [[*match.groups(), *row[1:]] for row in rows if (match := _ENDS_IN_ENV.fullmatch(row[0]))]
        if len(parts) == len(rows) and len({row[1] for row in parts}) == 1:
            rows, is_ambiguous = parts, True
    pattern = ""
    for column in zip(*rows):
        pattern += _describe_column(set(column), pattern, names)
        if is_ambiguous and pattern.endswith("}"):  # td3_bc_Ant-v4 can be split in two ways
            pattern = f"{pattern[:-1]}:{'|'.join(sorted(set(column)))}}}"
        is_ambiguous = False
    return pattern


def _describe_column(texts: set[str], before: str, names: list[str]) -> str:
    matches = [match for match in map(_NAMED_VALUE.fullmatch, texts) if match]
    prefixes = {match[1] for match in matches}
    if len(texts) == 1:
        return min(texts)
    prefix = min(prefixes) if len(matches) == len(texts) and len(prefixes) == 1 else ""
    are_integers = all(text[len(prefix) :].isdigit() for text in texts)
    word = re.search(r"([A-Za-z][\w.]*=|[A-Za-z]+[-_]?)$", before + prefix)
    name = word[0].rstrip("-_=") if word and (prefix or are_integers) else ""
    if are_integers and name.lower() in ("", *_SEED_WORDS):
        name = SEED
    elif not name and any(re.search(r"-v\d+$", text) for text in texts):
        name = "env"
    if not name or name in names:
        name = f"param{sum(other.startswith('param') for other in names) + 1}"
    names.append(name)
    return f"{prefix}{{{name}}}"
