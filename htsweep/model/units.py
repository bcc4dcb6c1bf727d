"""Parse and format sizes, durations and counts."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

GB = 1024**3
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(rf"({_NUMBER})\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?)\s*")


def parse_gigabytes(text: str) -> float:
    match = re.fullmatch(rf"({_NUMBER}(?:e[-+]?\d\d?)?)\s*(?:([kmgt])(?:i?b)?)?", text.strip().lower())
    if not match:
        raise ValueError(f"must be a number of GB or carry a unit (512MB), got {text!r}")
    size = float(match[1]) * 1024.0 ** ("kmgt".index(match[2] or "g") - 2)
    if size <= 0:
        raise ValueError("must be above zero")
    if size > 1e6:
        raise ValueError(f"is in GB, and {text!r} is more than any machine has")
    return size


def parse_duration(text: str) -> float:
    """Parse a duration such as 90, 90s, 1.5h, 1h30m or 01:30:00 into seconds."""
    text = text.strip().lower()
    if text in ("none", "never", "off"):
        return 0
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if re.fullmatch(r"\d+:\d\d:\d\d", text):
        return sum(float(part) * scale for part, scale in zip(text.split(":"), (3600, 60, 1)))
    if not text or _DURATION_PART.sub("", text):
        raise ValueError(f"must be a duration such as 90s, 30m or 4h, got {text!r}")
    return sum(float(number) * _SECONDS[unit[0]] for number, unit in _DURATION_PART.findall(text))


def parse_count(text: str) -> int:
    if not re.fullmatch(r"\d{1,18}(\.0*)?", text.strip()):
        raise ValueError(f"must be a whole number, 0 or more, got {text!r}")
    return int(text.split(".")[0])


def parse_positive(text: str) -> int:
    if parse_count(text) == 0:
        raise ValueError("must be at least 1")
    return parse_count(text)


def parse_number_list(text: str, limit: int = 10**7) -> list[int]:
    """Parse a list such as 3, 3,8,11 or 3,8,10-12."""
    parsed: list[int] = []
    for part in [*filter(str.strip, text.split(","))] or [""]:
        match = re.fullmatch(r"\s*(\d{1,18})\s*(?:(?:[-\u2013]|\.\.)\s*(\d{1,18})\s*)?", part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise ValueError(f"must be numbers such as 3,8,11 or 100-109, got {text!r}")
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        if len(parsed) + len(span) > limit:
            raise ValueError(f"names more than the limit of {limit:,} numbers")
        parsed += span
    return parsed


def parse_seeds(text: str) -> int | list[int]:
    """Parse a number of seeds, or a list of seeds if the text has a comma or a range."""
    if not re.search(r"\d\s*([,\u2013-]|\.\.)", text):
        return parse_positive(text)
    if re.fullmatch(r"\d{1,3}(,0\d\d)+", text.strip()):
        raise ValueError(f"could be a count or a list; write {text.replace(',', '')} for the count")
    return parse_number_list(text, limit=10**6)


def parse_amount(text: str) -> float:
    """Parse a number such as 500000, 500,000, 5e5, 500k or -0.5."""
    from decimal import Decimal  # so that 1.1M is exactly 1,100,000

    plain = re.sub(r"(?<=\d)[,_](?=\d{3}(?!\d))", "", text.strip().lower())
    if not (match := re.fullmatch(rf"([-+]?{_NUMBER}(?:e[-+]?\d\d?)?) *([kmgb]?)", plain)):
        raise ValueError(f"must be a number such as 0.5, 2e6 or 500k, got {text!r}")
    return float(Decimal(match[1]) * {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9}[match[2]])


def format_size(gb: float) -> str:
    if gb >= 1:
        return f"{gb:,.1f} GB".replace(".0 ", " ")
    if gb == 0:
        return "0 MB"
    return f"{max(gb * 1024, 1):,.0f} MB"  # a small size is never shown as 0


def format_size_argument(gb: float) -> str:
    """Format a size as one word for a command line, such as 512MB."""
    return re.sub("[ ,]", "", format_size(gb))


def format_bytes(size: int) -> str:
    if size >= 1024**2:
        return format_size(size / GB)
    return f"{size / 1024:,.0f} KB" if size >= 1024 else plural(size, "byte")


def format_duration(span: float) -> str:
    for unit in "dhm":
        if span >= 1.5 * _SECONDS[unit]:
            return f"{span / _SECONDS[unit]:.1f}".removesuffix(".0") + unit
    return f"{span:.0f}s" if span >= 1 else f"{span:.1g}s"


def plural(number: int, noun: str) -> str:
    if number == 1:
        return f"{number:,} {noun}"
    ending = "es" if noun.endswith(("ch", "sh")) else "s"
    return f"{number:,} {noun}{ending}"


def format_list(names: Sequence[str], limit: int = 5) -> str:
    """Join the first few names, and say how many more there are."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def describe_stale(changed: Collection[Collection[str]]) -> str:
    """Return a sentence about stale runs, given the names of what changed for each run."""
    all_names = {name for names in set(map(tuple, changed)) for name in names}
    verb = "is" if len(changed) == 1 else "are"
    return f"{plural(len(changed), 'run')} {verb} stale, since {format_list(sorted(all_names))} changed"
