"""JSON objects as flat rows of numbers."""

from __future__ import annotations

import re

from . import vocabulary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any

MAX_WIDTH = 100  # of a row whose numbers are each a metric


class Keyed(list):  # type: ignore[type-arg]  # Python 3.7 takes no parameter here
    """The entries of an object whose keys are all numbers."""


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float))


def are_numbers(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(is_number, value))


def row_of(record: Mapping[str, Any]) -> dict[str, Any]:
    """A list in a record is an evaluation's episodes if it is named so. Else each of its numbers is a metric."""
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
    """With `keyed`, an object whose keys are numbers is a list, unless it is named like folds or seeds."""
    for name, value in record.items():
        if not isinstance(value, dict) or _is_wrapped(value):
            yield prefix + name, value if isinstance(value, float) else _spelled(value)
        elif keyed and len(value) > 1 and all(map(str.isdecimal, value)) and not vocabulary.mentions_things(name):
            yield prefix + name, _listed(value)
        else:
            yield from flat(value, f"{prefix}{name}." if prefix or name else "", keyed)


def _listed(entries: dict[str, Any]) -> list[Any]:
    """pandas writes a column as an object with the rows' numbers for keys."""
    if list(entries) == list(map(str, range(len(entries)))) and not any(
        isinstance(one, dict) for one in entries.values()
    ):
        return _spelled(list(entries.values()))
    return Keyed(
        {"step": int(key), **(one if isinstance(one, dict) else {"value": one})} for key, one in entries.items()
    )


def _is_wrapped(value: Any) -> bool:
    """As Sacred writes each of NumPy's numbers."""
    return isinstance(value, dict) and "py/object" in value and "value" in value


def _spelled(value: Any) -> Any:
    """json.dumps(default=str) writes NumPy's numbers as text."""
    if _is_wrapped(value):
        return value["value"]
    if isinstance(value, list):
        return list(map(_spelled, value))
    if isinstance(value, str) and re.fullmatch(r"-?(\d+\.?\d*(e[-+]?\d+)?|nan|inf(inity)?)", value, re.I):
        return float(value)
    return value
