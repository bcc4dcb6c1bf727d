"""JSON: one document, or one on each line."""

from __future__ import annotations

import io
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np

from htsweep.results import sheets, vocabulary
from htsweep.results.metric_files import arrays
from htsweep.results.sheets import Column, Sheet


def read(file: IO[bytes]) -> list[Sheet]:
    data = file.read()
    try:
        document = json.loads(data)
    except json.JSONDecodeError as problem:
        if problem.msg != "Extra data":
            raise
        return read_lines(io.BytesIO(data))
    fields = dict(_flat({"": document}))
    lists = {name: value for name, value in fields.items() if isinstance(value, list) and value}
    singles = {name: value for name, value in fields.items() if name not in lists}
    return [sheets.of_rows([singles]), *_of_lists(lists)]


def read_lines(file: IO[bytes]) -> list[Sheet]:
    broken: list[int] = []
    sheet = sheets.of_rows(_row(row) for row in _lines(file, broken) if isinstance(row, dict))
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


class _Keyed(list[Any]):
    """The entries of an object whose keys are all numbers."""


def _of_lists(lists: dict[str, list[Any]]) -> Iterator[Sheet]:
    """A list of objects is a table, and a list of numbers is a column. Its steps are the nearest list of such."""
    numeric: dict[str, list[Any]] = {}
    for name, items in lists.items():
        if all(isinstance(item, dict) for item in items):
            notes = ("its keys are taken for steps",) if isinstance(items, _Keyed) else ()
            yield sheets.of_rows(_histories(items) or map(_row, items), f"{name}." if name else "", notes)
        elif all(item is None or _is_number(item) for item in items) or _is_matrix(items):
            numeric[name or "value"] = items
    stepped = {name.rpartition(".")[0] for name in numeric if vocabulary.counter_rank(name)}
    tables: dict[tuple[str, int], dict[str, Column]] = {}
    for name, items in numeric.items():
        parent = name.rpartition(".")[0]
        if _is_matrix(items) and not stepped:
            yield from filter(None, [arrays.of_matrix(name, np.array(items))])
        else:
            tables.setdefault((parent if parent in stepped else "", len(items)), {}).update(_columns(name, items))
    yield from (Sheet(length, numbers) for (_, length), numbers in tables.items())


def _columns(name: str, items: list[Any]) -> dict[str, Column]:
    if _is_matrix(items):
        return arrays.columns(name, np.array(items))
    return sheets.of_rows({name: item} for item in items).numbers


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float))


def _are_numbers(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_number, value))


def _is_matrix(items: list[Any]) -> bool:
    return all(_are_numbers(item) and len(item) == len(items[0]) for item in items)


def _row(record: Mapping[str, Any]) -> dict[str, Any]:
    """A list in a record is an evaluation's episodes if it is named so. Else each of its numbers is a metric."""
    row = {}
    for name, value in _flat(record, keyed=False):
        if not _are_numbers(value):
            row[name] = value
        elif vocabulary.lists_episodes(name):
            row[name] = sum(value) / len(value)
        elif len(value) <= arrays.MAX_WIDTH:
            row |= {f"{name}[{index}]": number for index, number in enumerate(value)}
    return row


def _histories(records: list[Any]) -> list[dict[str, Any]]:
    """Records that have lists and no step are whole trainings, one for each fold, say. This gives the rows of all."""
    rows = []
    for trial, record in enumerate(records):
        fields = dict(_flat(record, keyed=False))
        lists = {name: value for name, value in fields.items() if _are_numbers(value)}
        if any(map(vocabulary.counter_rank, fields.keys() - lists)) or not any(map(vocabulary.kind, lists)):
            return []
        for row in itertools.zip_longest(*lists.values()):
            rows.append({"trial": trial, **{name: one for name, one in zip(lists, row) if one is not None}})
    return rows


def _flat(record: Mapping[str, Any], prefix: str = "", keyed: bool = True) -> Iterator[tuple[str, Any]]:
    """With `keyed`, an object whose keys are numbers is a list, unless it is named like folds or seeds."""
    for name, value in record.items():
        if not isinstance(value, dict) or _is_wrapped(value):
            yield prefix + name, value if isinstance(value, float) else _spelled(value)
        elif keyed and len(value) > 1 and all(map(str.isdecimal, value)) and not vocabulary.mentions_things(name):
            yield prefix + name, _listed(value)
        else:
            yield from _flat(value, f"{prefix}{name}." if prefix or name else "", keyed)


def _listed(entries: dict[str, Any]) -> list[Any]:
    """pandas writes a column as an object with the rows' numbers for keys."""
    if list(entries) == list(map(str, range(len(entries)))) and not any(
        isinstance(one, dict) for one in entries.values()
    ):
        return _spelled(list(entries.values()))
    return _Keyed(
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
