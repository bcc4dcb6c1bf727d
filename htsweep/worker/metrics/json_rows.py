"""Flatten JSON objects into rows of numbers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from . import vocabulary

MAX_LIST_METRICS = 100  # the longest list whose numbers each become a metric


class KeyedRows(list):  # type: ignore[type-arg]  # Python 3.7 takes no parameter here
    """The rows of a JSON object whose keys are all numbers, such as epochs."""


def is_json_number(value: Any) -> bool:
    return isinstance(value, (int, float))


def is_number_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(is_json_number, value))


def json_to_row(record: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten a JSON object into a row.

    A list of numbers is averaged if its name suggests episodes. Otherwise each of its numbers becomes a metric.
    """
    row = {}
    for name, value in flatten_json(record, keys_as_steps=False):
        if not is_number_list(value):
            row[name] = value
        elif vocabulary.is_episode_list(name):
            row[name] = sum(value) / len(value)
        elif len(value) <= MAX_LIST_METRICS:
            row.update((f"{name}[{index}]", number) for index, number in enumerate(value))
    return row


def flatten_json(record: Mapping[str, Any], prefix: str = "", keys_as_steps: bool = True) -> Iterator[tuple[str, Any]]:
    """Yield the fields of nested objects under dotted names.

    With `keyed`, an object whose keys are numbers becomes a list, unless its name suggests folds or seeds.
    """
    for name, value in record.items():
        if not isinstance(value, dict) or _is_sacred_number(value):
            yield prefix + name, value if isinstance(value, float) else _decode_numbers(value)
        elif (
            keys_as_steps and len(value) > 1 and all(map(str.isdecimal, value)) and not vocabulary.mentions_group(name)
        ):
            yield prefix + name, _keyed_object_to_list(value)
        else:
            yield from flatten_json(value, f"{prefix}{name}." if prefix or name else "", keys_as_steps)


def _keyed_object_to_list(entries: dict[str, Any]) -> list[Any]:
    """Convert an object with numeric keys to a list. The keys are steps, or row numbers as pandas writes them."""
    has_row_numbers = list(entries) == list(map(str, range(len(entries))))
    if has_row_numbers and not any(isinstance(entry, dict) for entry in entries.values()):
        return _decode_numbers(list(entries.values()))
    rows = KeyedRows()
    for key, entry in entries.items():
        fields = entry if isinstance(entry, dict) else {"value": entry}
        rows.append({"step": int(key), **fields})
    return rows


def _is_sacred_number(value: Any) -> bool:
    """Return whether a value is a NumPy number as Sacred writes it."""
    return isinstance(value, dict) and "py/object" in value and "value" in value


def _decode_numbers(value: Any) -> Any:
    """Convert NumPy numbers that Sacred wrapped, or that `json.dumps(default=str)` wrote as text."""
    if _is_sacred_number(value):
        return value["value"]
    if isinstance(value, list):
        return list(map(_decode_numbers, value))
    if isinstance(value, str) and re.fullmatch(r"-?(\d+\.?\d*(e[-+]?\d+)?|nan|inf(inity)?)", value, re.I):
        return float(value)
    return value
