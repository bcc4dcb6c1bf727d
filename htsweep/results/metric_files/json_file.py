"""JSON: one document, or one on each line."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np

from htsweep.results import sheets, vocabulary
from htsweep.results.metric_files import arrays
from htsweep.results.sheets import Sheet


def read(file: IO[bytes]) -> list[Sheet]:
    data = file.read()
    try:
        document = json.loads(data)
    except json.JSONDecodeError as problem:
        if problem.msg != "Extra data":
            raise
        return read_lines(io.BytesIO(data))
    fields = dict(_flat(document)) if isinstance(document, dict) else {"": _spelled(document)}
    lists = {name: value for name, value in fields.items() if isinstance(value, list) and value}
    singles = {name: value for name, value in fields.items() if name not in lists}
    return [sheets.of_rows([singles]), *_of_lists(lists)]


def read_lines(file: IO[bytes]) -> list[Sheet]:
    broken: list[int] = []
    sheet = sheets.of_rows(dict(_flat(row, average=True)) for row in _lines(file, broken) if isinstance(row, dict))
    if broken:
        more = f" and {len(broken) - 1:,} more" if broken[1:] else ""
        sheet.faults.append(f"line {broken[0]}{more}, for being no JSON")
    return [sheet]


def _lines(file: IO[bytes], broken: list[int]) -> Iterator[Any]:
    """A run that is killed leaves half a line: at the end, which is normal, or wherever it was then resumed."""
    for number, line in enumerate(file, 1):
        if line.strip()[:1] in (b"", b"#"):
            continue
        try:
            yield json.loads(line)
        except ValueError:
            if line.endswith(b"\n") or number == 1:
                broken.append(number)


def _of_lists(lists: dict[str, list[Any]]) -> Iterator[Sheet]:
    """A list of objects is a table, and a list of numbers is a column. Its steps are the nearest list of such."""
    numeric: dict[str, list[Any]] = {}
    for name, items in lists.items():
        if all(isinstance(item, dict) for item in items):
            yield sheets.of_rows((dict(_flat(item, average=True)) for item in items), f"{name}." if name else "")
        elif all(item is None or _is_number(item) or _are_numbers(item) for item in items):
            numeric[name or "value"] = items
    stepped = {name.rpartition(".")[0] for name in numeric if vocabulary.counter_rank(name)}
    tables: dict[tuple[str, int], dict[str, list[Any]]] = {}
    for name, items in numeric.items():
        parent = name.rpartition(".")[0]
        table = parent if parent in stepped else ""
        if not stepped and (points := _points(name, items)):
            yield points
        else:
            tables.setdefault((table, len(items)), {})[name] = items
    for columns in tables.values():
        yield sheets.of_rows(dict(zip(columns, map(_averaged, row))) for row in zip(*columns.values()))


def _points(name: str, items: list[Any]) -> Sheet | None:
    alike = all(isinstance(item, list) and len(item) == len(items[0]) for item in items)
    return arrays.of_points(name, np.array(items, float)) if alike else None


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float))


def _are_numbers(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_number, value))


def _averaged(value: Any) -> Any:
    """Several numbers in one cell are the episodes of an evaluation."""
    return sum(value) / len(value) if _are_numbers(value) else value


def _flat(record: Mapping[str, Any], prefix: str = "", average: bool = False) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.", average)
        elif isinstance(value, float):
            yield prefix + name, value
        else:
            yield prefix + name, _averaged(_spelled(value)) if average else _spelled(value)


def _spelled(value: Any) -> Any:
    """json.dumps(default=str) writes NumPy's numbers as text."""
    if isinstance(value, list):
        return list(map(_spelled, value))
    if isinstance(value, str) and re.fullmatch(r"-?(\d+\.?\d*(e[-+]?\d+)?|nan|inf(inity)?)", value, re.I):
        return float(value)
    return value
