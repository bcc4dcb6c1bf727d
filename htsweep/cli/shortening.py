"""Shortening the values of a column while keeping the parts in which they differ."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable

_WORD = re.compile(r"(?:\d\.\d|e-\d|[^\W_]){1,12}[\W_]?|.")  # a word or number, with the punctuation after it
_GAP = "..."


class ColumnShortener:
    """A shortener for the values of one column. It keeps the words in which the values differ."""

    def __init__(self, values: Iterable[str]) -> None:
        self._words = {value: _WORD.findall(value) for value in values}
        following: dict[str, set[str]] = defaultdict(set)  # the words that follow each prefix
        for words in self._words.values():
            for prefix, word in zip(_prefixes(words), [*words, ""]):
                following[prefix].add(word)
        self._distinguishing: dict[str, set[int]] = {}  # the indexes of the words at which a value departs from others
        for value, words in self._words.items():
            forks = [index for index, prefix in enumerate(_prefixes(words)) if len(following[prefix]) > 1]
            self._distinguishing[value] = {min(index, len(words) - 1) for index in forks}
        self.min_width = max(
            (len(self._keep_words(value, kept)) for value, kept in self._distinguishing.items()), default=0
        )

    def shorten(self, value: str, max_width: int) -> str:
        """Shorten a value to `max_width`, keeping its distinguishing words and as many neighbours as fit."""
        if len(value) <= max_width:
            return value
        kept, count = self._distinguishing[value], len(self._words[value])
        anchors = kept or {count}
        # The nearest words come first. The 0.1 breaks ties in favour of the word after an anchor.
        for index in sorted(range(count), key=lambda index: min(abs(index - 0.1 - anchor) for anchor in anchors)):
            is_adjacent = not {index - 1, index + 1}.isdisjoint(kept | anchors)
            if is_adjacent and len(self._keep_words(value, kept | {index})) <= max_width:
                kept = kept | {index}
        return self._keep_words(value, kept) if kept else _GAP + value[len(_GAP) - max_width :]

    def _keep_words(self, value: str, kept: Collection[int]) -> str:
        """Return the value with only the words at the indexes in `kept`, and dots for the others."""
        parts = []
        for is_kept, span in itertools.groupby(enumerate(self._words[value]), lambda pair: pair[0] in kept):
            text = "".join(word for _, word in span)
            parts.append(text if is_kept or len(text) <= len(_GAP) else _GAP)
        return "".join(parts)


def _prefixes(words: list[str]) -> Iterable[str]:
    return itertools.accumulate(words, initial="")
