"""Parsers for the settings stored with a batch, which were validated at submission and are never validated again.

These parsers are part of the stored format. Rules for what users may type belong in `units` or `settings`.
"""

from __future__ import annotations

import re
from typing import Any

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class StoredString(str):
    """A string from a stored record. The type survives when a retry merges new settings with the stored ones."""


def mark_as_stored(value: Any) -> Any:
    """Return a copy of raw settings in which every string is a `StoredString`."""
    if isinstance(value, dict):
        return {StoredString(name): mark_as_stored(item) for name, item in value.items()}
    if isinstance(value, list):
        return [mark_as_stored(item) for item in value]
    return StoredString(value) if isinstance(value, str) else value


def parse_gigabytes(text: str) -> float:
    number = text.strip().lower().rstrip("kmgtib")
    unit = text.strip().lower()[len(number) :][:1] or "g"
    return float(number) * 1024.0 ** ("kmgt".index(unit) - 2)


def parse_seconds(text: str) -> float:
    if ":" in text:
        hours, minutes, rest = map(float, text.split(":"))
        return 3600 * hours + 60 * minutes + rest
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(r"([\d.]+)\s*([smhd]?)", text.lower()))


def parse_count(text: str) -> int:
    return int(text.partition(".")[0])


def parse_boolean(text: str) -> bool:
    return text.lower() in ("true", "yes", "on")
