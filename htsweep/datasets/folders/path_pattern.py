"""Patterns such as old/{algo}/{env}/seed{seed}, which say where runs are and what their parameters are."""

from __future__ import annotations

import itertools
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from htsweep.datasets.folders.found_run import is_folder, list_folder, without_links
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError
from htsweep.worker.file_patterns import CACHES

SEED = "seed"
TIMESTAMP = r"(?<!\d)20\d\d[-_.]?[01]\d[-_.]?[0-3]\d[-_T /]{1,2}[0-2]\d[-_:.]?[0-5]\d([-_:.]?[0-5]\d(\.\d+)?)?(?!\d)"
_TOKEN = re.compile(r"(\{[^{}/]*\}|\*)")
_PLACEHOLDER = re.compile(r"\{(?P<name>[^\W\d][\w.\-]*)(:(?P<choices>[^|]+(\|[^|]+)*))?\}")
# A separator inside one of these, as in Hopper-v4 or 1e-3, separates nothing unless there is no other way to split.
_ONE_VALUE = re.compile(rf"{TIMESTAMP}|20\d\d-[01]\d-[0-3]\d|\d+(\.\d+)?e-\d+|\d+\.\d+|[^\W_]-v\d+")
_MAX_SPLITS = 1000


class _Token(NamedTuple):
    """Literal text, a `*` or a placeholder."""

    text: str
    regex: re.Pattern[str]
    name: str = ""

    @property
    def is_literal(self) -> bool:
        return not self.name and self.text != "*"


class PathMatch(NamedTuple):
    path: str
    values: dict[str, str]  # of the placeholders
    common_name: str  # the last part of the path without these values, which is the same for all runs


def _parse_token(text: str, pattern: str) -> _Token:
    if text == "*":
        return _Token(text, re.compile(r"[^/]*"))
    if "{" not in text and "}" not in text:
        return _Token(text, re.compile(re.escape(text)))
    if not (match := _PLACEHOLDER.fullmatch(text)):
        hint = "write a parameter as {algo}, or with its values as {algo:ppo|sac}"
        raise HtsweepError(f"{pattern}: {text!r} is not a parameter's name in braces", hint)
    name = SEED if match["name"].lower() == SEED else match["name"]
    if match["choices"]:
        return _Token(text, re.compile("|".join(map(re.escape, match["choices"].split("|")))), name)
    return _Token(text, re.compile("[0-9]{1,20}" if name == SEED else "[^/]+"), name)


class PathPattern:
    """A path in which {name} stands for a parameter's value, and `*` for text that does not matter."""

    def __init__(self, text: str, top: str) -> None:
        """`top` is the folder before the first placeholder or `*`."""
        if "**" in text:
            raise HtsweepError(f"{text}: a pattern cannot have **", "write one * for each level of folders")
        self.text = text
        path = os.path.expanduser(text)
        self.root = top if top != "." or path.startswith("./") else ""  # "" for the current folder
        parts = [part for part in path[len(self.root) :].split("/") if part not in ("", ".")]
        self._levels = [[_parse_token(piece, text) for piece in _TOKEN.split(part) if piece] for part in parts]
        self.names = list(dict.fromkeys(token.name for level in self._levels for token in level if token.name))

    def find(self) -> tuple[list[PathMatch], list[str]]:
        """Return the folders or files that match, and the paths that match only in part."""
        paths, near_misses = [self.root], []
        for level in self._levels:
            matching: list[str] = []
            for folder in paths:
                found, others = _match_entries(folder, level, is_last=level is self._levels[-1])
                matching += found
                near_misses += others or ([folder] if not found and folder != self.root else [])
            paths = matching
        if folders := list(filter(os.path.isdir, paths)):  # then files such as old/notes.txt are not runs
            near_misses += sorted(set(paths).difference(folders))
            paths = folders
        splits = {path: self._split(path) for path in without_links(paths)}
        if ambiguous := [found for found in splits.values() if found[1:]]:
            raise self._ambiguity_error(ambiguous[0], list(splits.values()))
        near_misses += [path for path, found in splits.items() if not found]
        return [found[0] for found in splits.values() if found], near_misses

    def _split(self, path: str) -> list[PathMatch]:
        """Return each way in which the placeholders can take their values from a path."""
        text = path[len(self.root) :].lstrip("/")
        tokens = [token for level in self._levels for token in (_parse_token("/", ""), *level)][1:]
        splits = list(itertools.islice(_iter_splits(tokens, text, {}), _MAX_SPLITS))
        if splits[1:]:
            splits = [pieces for pieces in splits if not _cuts_a_value(tokens, pieces)] or splits
        matches = {}
        for pieces in splits:
            values = {token.name: piece for token, piece in zip(tokens, pieces) if token.name}
            masked = "".join("*" if token.name else piece for token, piece in zip(tokens, pieces))
            suffix = os.path.splitext(path)[1] if tokens[-1].name else ""
            matches[tuple(values.values())] = PathMatch(path, values, os.path.basename(masked) + suffix)
        return list(matches.values())

    def _ambiguity_error(self, ways: list[PathMatch], splits: list[list[PathMatch]]) -> HtsweepError:
        """Show two readings of a path, and a pattern that allows only the one that fits the other paths best."""
        certain = Counter(item for found in splits if len(found) == 1 for item in found[0].values.items())
        possible = Counter(item for found in splits for item in {item for way in found for item in way.values.items()})

        def support(way: PathMatch) -> tuple[int, int]:
            return sum(item in certain for item in way.values.items()), sum(
                map(possible.__getitem__, way.values.items())
            )

        first, second, *_ = sorted(ways, key=support, reverse=True)
        differing = [name for name in self.names if first.values[name] != second.values[name]]
        name = differing[0]
        choices = "|".join(sorted({max(found, key=support).values[name] for found in splits if found}))
        example = re.sub(rf"\{{{re.escape(name)}(:[^{{}}]*)?\}}", lambda _: f"{{{name}:{choices}}}", self.text, count=1)
        readings = " or ".join(parameters.format_label(way.values, differing) for way in (first, second))
        return HtsweepError(f"{first.path} could be {readings}", f"list the values, as in {shlex.quote(example)}")


def _match_entries(folder: str, level: Sequence[_Token], is_last: bool) -> tuple[list[str], list[str]]:
    """Return the paths in a folder that match one level of a pattern, and those that look as if they should."""
    if all(token.is_literal for token in level):
        path = os.path.join(folder, level[0].text)
        return [path] if os.path.isdir(path) or (is_last and os.path.isfile(path)) else [], []
    regex = re.compile("".join(f"(?:{token.regex.pattern})" for token in level))
    suffix = os.path.splitext(f"_{level[-1].text}")[1] if is_last and level[-1].is_literal else ""
    matching, others = [], []
    for entry in list_folder(folder):
        if entry.name in CACHES or (entry.name.startswith(".") and not level[0].text.startswith(".")):
            continue
        path, is_a_folder = os.path.join(folder, entry.name), is_folder(entry)
        if regex.fullmatch(entry.name) and (is_a_folder or (is_last and os.path.isfile(path))):
            matching.append(path)
        elif entry.name.endswith(suffix) if suffix else is_a_folder and not entry.is_symlink():
            others.append(path)
    return matching, others


def _iter_splits(tokens: Sequence[_Token], text: str, values: Mapping[str, str]) -> Iterator[list[str]]:
    """Yield each way to divide the text among the tokens. A name that is used twice has the same value twice."""
    if not tokens:
        yield from [] if text else [[]]
        return
    token, rest = tokens[0], tokens[1:]
    following = rest[0].text if rest and rest[0].is_literal else ""
    for end in [len(token.text)] if token.is_literal else range(len(text) + 1) if rest else [len(text)]:
        piece = text[:end]
        if text.startswith(following, end) and token.regex.fullmatch(piece) and values.get(token.name, piece) == piece:
            known = {**values, token.name: piece} if token.name else values
            yield from ([piece, *others] for others in _iter_splits(rest, text[end:], known))


def _cuts_a_value(tokens: Sequence[_Token], pieces: Sequence[str]) -> bool:
    spans = [match.span() for match in _ONE_VALUE.finditer("".join(pieces))]
    ends = itertools.accumulate(map(len, pieces))
    literals = [(end - len(token.text), end) for token, end in zip(tokens, ends) if token.is_literal]
    return any(first < start and end < last for start, end in literals for first, last in spans)
