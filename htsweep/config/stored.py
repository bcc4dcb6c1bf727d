"""Settings that a batch was sent with. They were accepted once, so they are converted and never judged again.

These conversions are part of the stored format. A rule for what users may type belongs in `units` or `settings`.
"""

from __future__ import annotations

import re
from typing import Any

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Stored(str):
    """Text from a record. It stays marked when a retry merges newly typed settings with it."""


def marked(value: Any) -> Any:
    if isinstance(value, dict):
        return {Stored(name): marked(item) for name, item in value.items()}
    if isinstance(value, list):
        return [marked(item) for item in value]
    return Stored(value) if isinstance(value, str) else value


def gigabytes(text: str) -> float:
    number = text.strip().lower().rstrip("kmgtib")
    unit = text.strip().lower()[len(number) :][:1] or "g"
    return float(number) * 1024.0 ** ("kmgt".index(unit) - 2)


def seconds(text: str) -> float:
    if ":" in text:
        hours, minutes, rest = map(float, text.split(":"))
        return 3600 * hours + 60 * minutes + rest
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(r"([\d.]+)\s*([smhd]?)", text.lower()))


def count(text: str) -> int:
    return int(text.partition(".")[0])


def boolean(text: str) -> bool:
    return text.lower() in ("true", "yes", "on")
