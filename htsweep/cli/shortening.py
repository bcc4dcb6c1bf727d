"""Shortening the values of a column, so that what differs between them stays."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable

_WORD = re.compile(r"(?:\d\.\d|e-\d|[^\W_]){1,12}[\W_]?|.")  # with the mark after it; a number is one
_GAP = "..."


class Shortening:
    def __init__(self, values: Iterable[str]) -> None:
        self._words = {value: _WORD.findall(value) for value in values}
        following: dict[str, set[str]] = defaultdict(set)  # the words that come after each beginning
        for words in self._words.values():
            for beginning, word in zip(_beginnings(words), [*words, ""]):
                following[beginning].add(word)
        self._telling = {
            value: {min(at, len(words) - 1) for at, start in enumerate(_beginnings(words)) if len(following[start]) > 1}
            for value, words in self._words.items()
        }
        self.least = max((len(self._with(value, kept)) for value, kept in self._telling.items()), default=0)

    def of(self, value: str, room: int) -> str:
        """With as many of the words around those that tell as there is room for."""
        if len(value) <= room:
            return value
        kept, count = self._telling[value], len(self._words[value])
        anchors = kept or {count}
        for index in sorted(range(count), key=lambda index: min(abs(index - 0.1 - anchor) for anchor in anchors)):
            is_beside = not {index - 1, index + 1}.isdisjoint(kept | anchors)
            if is_beside and len(self._with(value, kept | {index})) <= room:
                kept = kept | {index}
        return self._with(value, kept) if kept else _GAP + value[len(_GAP) - room :]

    def _with(self, value: str, kept: Collection[int]) -> str:
        parts = []
        for is_kept, run in itertools.groupby(enumerate(self._words[value]), lambda item: item[0] in kept):
            text = "".join(word for _, word in run)
            parts.append(text if is_kept or len(text) <= len(_GAP) else _GAP)
        return "".join(parts)


def _beginnings(words: list[str]) -> Iterable[str]:
    return itertools.accumulate(words, initial="")
