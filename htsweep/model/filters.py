"""Parse the filters of -w, such as lr<0.01 or env=Hopper*, and test values against them."""

from __future__ import annotations

import math
import operator
import re
import shlex
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from htsweep.model import units
from htsweep.model.errors import HtsweepError, suggest
from htsweep.model.parameters import format_value, normalize_name, parse_value

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OPERATOR = re.compile(r"==|!=|<=|>=|[=<>]")
_WILDCARD = re.compile(r"[*?[]")
_ABSENT = format_value(None)


class Filter(NamedTuple):
    """A condition on one parameter or metric."""

    name: str  # as the user spelled it
    operator: str  # =, !=, <, <=, > or >=
    values: tuple[str, ...]  # the text after the operator; several if `=` was repeated
    text: str  # as the user typed it

    @property
    def alternatives(self) -> list[str]:
        """The values, split at commas."""
        return [part.strip() for value in self.values for part in value.split(",")]

    @property
    def is_plain(self) -> bool:
        """Whether it names the values that pass, instead of comparing, excluding or matching a pattern."""
        return self.operator == "=" and not any(map(_WILDCARD.search, self.values))

    @property
    def is_numeric(self) -> bool:
        """Whether all its values are numbers, as those of a filter on a metric are."""
        return None not in map(_to_number, self.alternatives)

    def accepts_number(self, number: float) -> bool:
        """Return whether a score passes. Rounding errors are ignored, and NaN never passes."""
        limits = [limit for limit in map(_to_number, self.alternatives) if limit is not None]
        equal = [limit for limit in limits if math.isclose(number, limit, rel_tol=1e-12)]
        if self.operator in _COMPARISONS:
            return bool(_COMPARISONS[self.operator](equal[0] if equal else number, limits[0]))
        return not math.isnan(number) and bool(equal) == (self.operator == "=")


def is_filter(text: str) -> bool:
    return bool(_OPERATOR.search(text))


def split_filters(text: str) -> list[str]:
    """Split a text such as "algo=ppo lr < 0.01" into its filters."""
    return re.sub(r"\s+(?=!=|[=<>])|(?<=[=<>])\s+(?![^\s=<>]*[=<>])", "", text).split()


def suggest_several(text: str) -> str:
    """Return a hint if one filter seems to hold several, and otherwise ""."""
    parts = split_filters(text)
    if not (parts[1:] and all(map(is_filter, parts))):
        return ""
    return f"give each filter its own -w: {' '.join(f'-w {shlex.quote(part)}' for part in parts)}"


def parse_filters(texts: Iterable[str]) -> list[Filter]:
    """Return filters that must all hold. Several `=` on one name become one filter, with alternatives."""
    filters: dict[object, Filter] = {}
    for new in map(_parse_filter, texts):
        key = normalize_name(new.name) if new.operator == "=" else new
        old = filters.get(key, new)
        filters[key] = (
            new if old == new else old._replace(values=old.values + new.values, text=f"{old.text} {new.text}")
        )
    return list(filters.values())


def _parse_filter(text: str) -> Filter:
    match = _OPERATOR.search(text)
    if not match:
        hint = f"write it as in -w '{text}=1' or -w '{text}>1'; without the quotes, the shell takes < and > for files"
        raise HtsweepError(f"the filter {text!r} has no =, !=, < or >", hint)
    name, sign, value = text[: match.start()].strip(), match[0], text[match.end() :]
    if not name:
        raise HtsweepError(f"the filter {text!r} has no name before {sign}", "write it as in -w 'lr<0.01'")
    if sign in _COMPARISONS and _to_number(value) is None:
        hint = "write one number, as in 'lr<1e-3' or 'steps>=500k'. A range is two filters, and text takes = or !="
        raise HtsweepError(
            f"the filter {text!r} compares with {value.strip()!r}, which is not a number", suggest_several(text) or hint
        )
    return Filter(name, "=" if sign == "==" else sign, (value,), text)


def _to_number(value: Any) -> float | None:
    """Return a value as a number, or None if it is not one. 0,001 is not, since its comma can be read in three ways."""
    if not isinstance(value, str):
        return value if type(value) in (int, float) else None
    text = value.strip()
    if type(parsed := parse_value(text)) is int:  # exact, however long
        return parsed
    if re.fullmatch(r"[-+]?inf", text, re.I):
        return float(text)
    try:
        return None if "," in text else units.parse_amount(text)
    except ValueError:
        return None


def find_passing(condition: Filter, values: Collection[Any]) -> set[Any]:
    """Return those of a parameter's values that pass a filter. None stands for a run that lacks the parameter.

    Raises:
        HtsweepError: The filter compares text, or it excludes a value that no run has, and so would select every run.
    """
    if compare := _COMPARISONS.get(condition.operator):
        numbers = {value: number for value in values if (number := _to_number(value)) is not None}
        if not numbers and (texts := sorted({format_value(value) for value in values if value is not None})):
            problem = f"the filter {condition.text!r} compares {condition.name}, whose values are not numbers"
            raise HtsweepError(problem, f"use = or != with: {units.format_list(texts)}")
        return {value for value, number in numbers.items() if compare(number, _to_number(condition.values[0]))}
    equal: set[Any] = set()
    for text in condition.values:
        found = _find_equal(text, values)
        if condition.operator == "!=":
            _refuse_unknown(condition, found, values)
        equal.update(*found.values())
    return equal if condition.operator == "=" else set(values) - equal


def _find_equal(text: str, values: Collection[Any]) -> dict[str, set[Any]]:
    """Return the values that each alternative in a text matches."""
    shown = {format_value(value) for value in values}
    # 64,64 is not also 64, and 64,* is not 64 or anything.
    is_one_value = text.strip() in shown or ("*" in text and any("," in value for value in shown))
    parts = [text] if is_one_value else text.split(",")
    return {part.strip(): set(filter(_make_matcher(part, shown), values)) for part in parts}


def _make_matcher(typed: str, shown: Collection[str]) -> Callable[[Any], bool]:
    """Return a test for one typed value. It is a pattern only if no run has that very text."""
    text = typed if typed in shown else typed.strip()
    if text not in shown and _WILDCARD.search(text):
        pattern = text.replace("[", "[[]") if any("[" in value for value in shown) else text
        return lambda value: value is not None and fnmatchcase(format_value(value), pattern)
    spellings = {parse_value(text), None if re.match(r"[-+]?0\d", text) else _to_number(text)} - {None}
    return lambda value: value in spellings or format_value(value) == text


def _refuse_unknown(condition: Filter, found: dict[str, set[Any]], values: Collection[Any]) -> None:
    for text, matched in found.items():
        if not matched and text != _ABSENT:
            problem = f"no run has {condition.name}={text}, which the filter {condition.text!r} leaves out"
            raise HtsweepError(
                problem, suggest_several(condition.text) or suggest(text, set(map(format_value, values)))
            )
