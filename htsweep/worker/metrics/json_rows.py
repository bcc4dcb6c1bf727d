"""Flatten JSON objects into rows of numbers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from . import vocabulary

MAX_WIDTH = 100  # the longest list whose numbers each become a metric


class Keyed(list):  # type: ignore[type-arg]  # Python 3.7 takes no parameter here
    """The rows of a JSON object whose keys are all numbers, such as epochs."""


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float))


def are_numbers(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(is_number, value))


def row_of(record: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten a JSON object into a row.

    A list of numbers is averaged if its name suggests episodes. Otherwise each of its numbers becomes a metric.
    """
    row = {}
    for name, value in flat(record, keyed=False):
        if not are_numbers(value):
            row[name] = value
        elif vocabulary.lists_episodes(name):
            row[name] = sum(value) / len(value)
        elif len(value) <= MAX_WIDTH:
            row.update((f"{name}[{index}]", number) for index, number in enumerate(value))
    return row


def flat(record: Mapping[str, Any], prefix: str = "", keyed: bool = True) -> Iterator[tuple[str, Any]]:
    """Yield the fields of nested objects under dotted names.

    With `keyed`, an object whose keys are numbers becomes a list, unless its name suggests folds or seeds.
    """
    for name, value in record.items():
        if not isinstance(value, dict) or _is_wrapped(value):
            yield prefix + name, value if isinstance(value, float) else _spelled(value)
        elif keyed and len(value) > 1 and all(map(str.isdecimal, value)) and not vocabulary.mentions_things(name):
            yield prefix + name, _listed(value)
        else:
            yield from flat(value, f"{prefix}{name}." if prefix or name else "", keyed)


def _listed(entries: dict[str, Any]) -> list[Any]:
    """Convert an object with numeric keys to a list. The keys are steps, or row numbers as pandas writes them."""
    has_row_numbers = list(entries) == list(map(str, range(len(entries))))
    if has_row_numbers and not any(isinstance(entry, dict) for entry in entries.values()):
        return _spelled(list(entries.values()))
    rows = Keyed()
    for key, entry in entries.items():
        fields = entry if isinstance(entry, dict) else {"value": entry}
        rows.append({"step": int(key), **fields})
    return rows


def _is_wrapped(value: Any) -> bool:
    """Return whether a value is a NumPy number as Sacred writes it."""
    return isinstance(value, dict) and "py/object" in value and "value" in value


def _spelled(value: Any) -> Any:
    """Convert NumPy numbers that Sacred wrapped, or that `json.dumps(default=str)` wrote as text."""
    if _is_wrapped(value):
        return value["value"]
    if isinstance(value, list):
        return list(map(_spelled, value))
    if isinstance(value, str) and re.fullmatch(r"-?(\d+\.?\d*(e[-+]?\d+)?|nan|inf(inity)?)", value, re.I):
        return float(value)
    return value
