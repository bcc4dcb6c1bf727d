"""Sizes, durations and counts, as people type and read them."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

GB = 1024**3
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = re.compile(rf"({_NUMBER})\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?)\s*")


def gigabytes(text: str) -> float:
    match = re.fullmatch(rf"({_NUMBER}(?:e[-+]?\d\d?)?)\s*(?:([kmgt])(?:i?b)?)?", text.strip().lower())
    if not match:
        raise ValueError(f"must be a number of GB or carry a unit (512MB), got {text!r}")
    size = float(match[1]) * 1024.0 ** ("kmgt".index(match[2] or "g") - 2)
    if size <= 0:
        raise ValueError("must be above zero")
    if size > 1e6:
        raise ValueError(f"is in GB, and {text!r} is more than any machine has")
    return size


def seconds(text: str) -> float:
    """Read 90, 90s, 1.5h, 1h30m or 01:30:00."""
    text = text.strip().lower()
    if text in ("none", "never", "off"):
        return 0
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if re.fullmatch(r"\d+:\d\d:\d\d", text):
        return sum(float(part) * scale for part, scale in zip(text.split(":"), (3600, 60, 1)))
    if not text or _SPAN.sub("", text):
        raise ValueError(f"must be a duration such as 90s, 30m or 4h, got {text!r}")
    return sum(float(amount) * _SECONDS[unit[0]] for amount, unit in _SPAN.findall(text))


def count(text: str) -> int:
    if not re.fullmatch(r"\d{1,18}(\.0*)?", text.strip()):
        raise ValueError(f"must be a whole number, 0 or more, got {text!r}")
    return int(text.split(".")[0])


def positive(text: str) -> int:
    if count(text) == 0:
        raise ValueError("must be at least 1")
    return count(text)


def numbers(text: str, most: int = 10**7) -> list[int]:
    """Read 3, 3,8,11 or 3,8,10-12."""
    found: list[int] = []
    for part in [*filter(str.strip, text.split(","))] or [""]:
        match = re.fullmatch(r"\s*(\d{1,18})\s*(?:(?:[-\u2013]|\.\.)\s*(\d{1,18})\s*)?", part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise ValueError(f"must be numbers such as 3,8,11 or 100-109, got {text!r}")
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        if len(found) + len(span) > most:
            raise ValueError(f"names more than the limit of {most:,} numbers")
        found += span
    return found


def seeds(text: str) -> int | list[int]:
    """A count; or, with a comma or a dash, the seeds themselves."""
    if not re.search(r"\d\s*([,\u2013-]|\.\.)", text):
        return positive(text)
    if re.fullmatch(r"\d{1,3}(,0\d\d)+", text.strip()):
        raise ValueError(f"could be a count or a list; write {text.replace(',', '')} for the count")
    return numbers(text, most=10**6)


def amount(text: str) -> float:
    """Read 500000, 500,000, 5e5, 500k or -0.5."""
    from decimal import Decimal  # so that 1.1M is whole

    plain = re.sub(r"(?<=\d)[,_](?=\d{3}(?!\d))", "", text.strip().lower())
    if not (match := re.fullmatch(rf"([-+]?{_NUMBER}(?:e[-+]?\d\d?)?) *([kmgb]?)", plain)):
        raise ValueError(f"must be a number such as 0.5, 2e6 or 500k, got {text!r}")
    return float(Decimal(match[1]) * {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9}[match[2]])


def show_size(gb: float) -> str:
    if gb >= 1:
        return f"{gb:,.1f} GB".replace(".0 ", " ")
    if gb == 0:
        return "0 MB"
    return f"{max(gb * 1024, 1):,.0f} MB"  # what is more than nothing never reads as nothing


def type_size(gb: float) -> str:
    """As one word of a command."""
    return re.sub("[ ,]", "", show_size(gb))


def show_bytes(size: int) -> str:
    if size >= 1024**2:
        return show_size(size / GB)
    return f"{size / 1024:,.0f} KB" if size >= 1024 else plural(size, "byte")


def show_time(span: float) -> str:
    for unit in "dhm":
        if span >= 1.5 * _SECONDS[unit]:
            return f"{span / _SECONDS[unit]:.1f}".removesuffix(".0") + unit
    return f"{span:.0f}s" if span >= 1 else f"{span:.1g}s"


def plural(number: int, noun: str) -> str:
    if number == 1:
        return f"{number:,} {noun}"
    ending = "es" if noun.endswith(("ch", "sh")) else "s"
    return f"{number:,} {noun}{ending}"


def listed(names: Sequence[str], most: int = 5) -> str:
    """Return the first few names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def describe_stale(changed: Collection[Collection[str]]) -> str:
    """Return a sentence on some stale runs, given the names of what has changed for each."""
    count, every = len(changed), {name for names in set(map(tuple, changed)) for name in names}
    return f"{plural(count, 'run')} {'is' if count == 1 else 'are'} stale, since {listed(sorted(every))} changed"
