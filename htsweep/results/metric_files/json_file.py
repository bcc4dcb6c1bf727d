"""JSON: one document, or one on each line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from htsweep.results.curves import Counted, Curve, Curves, of_rows, ordered, step_name


def read(data: bytes) -> Curves:
    try:
        document = json.loads(data)
    except json.JSONDecodeError as problem:
        if problem.msg != "Extra data":
            raise
        return read_lines(data)
    fields = dict(_flat(document)) if isinstance(document, dict) else {"": document}
    lists = {name: value for name, value in fields.items() if isinstance(value, list) and value}
    singles = {name: value for name, value in fields.items() if name not in lists}
    return of_rows([singles]) | _of_lists(lists)


def read_lines(data: bytes) -> Curves:
    rows = []
    lines = data.split(b"\n")
    for number, line in enumerate(lines, 1):
        if line.strip()[:1] in (b"", b"#"):
            continue
        try:
            rows.append(json.loads(line))
        except ValueError:
            if number < len(lines) or not rows:  # a last line without its end was being written when the run stopped
                raise ValueError(f"line {number} is not JSON") from None
    return of_rows(dict(_flat(row)) for row in rows if isinstance(row, dict))


def _of_lists(lists: dict[str, list[Any]]) -> Curves:
    """A list of objects is a table, and a list of numbers is a curve."""
    step = step_name(lists)
    steps = lists[step] if step else []
    curves = {}
    for name, items in lists.items():
        if all(isinstance(item, dict) for item in items):
            table = of_rows(dict(_flat(item)) for item in items)
            for column, curve in table.items():
                curves[f"{name}.{column}".lstrip(".")] = curve
        elif name != step and all(item is None or isinstance(item, (int, float)) for item in items):
            curves[name or "value"] = _of_numbers(items, steps)
    return curves


def _of_numbers(values: list[Any], steps: list[Any]) -> Curve:
    if len(steps) == len(values):
        return ordered(steps, values)
    return Counted(ordered(range(len(values)), values), len(values))


def _flat(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, _spelled(value)


def _spelled(value: Any) -> Any:
    """json.dumps(default=str) writes NumPy's numbers as text."""
    if isinstance(value, list):
        return list(map(_spelled, value))
    if isinstance(value, str) and re.fullmatch(r"-?(\d+\.?\d*(e[-+]?\d+)?|nan|inf)", value):
        return float(value)
    return value
