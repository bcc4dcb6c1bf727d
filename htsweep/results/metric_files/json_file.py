"""JSON: one document, or one on each line."""

from __future__ import annotations

import io
import itertools
import json
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from htsweep.results import sheets
from htsweep.results.metric_files import arrays
from htsweep.results.sheets import Column, Sheet
from htsweep.worker.metrics import vocabulary
from htsweep.worker.metrics.json_rows import Keyed, are_numbers, flat, is_number, row_of


def read(file: IO[bytes]) -> list[Sheet]:
    data = file.read()
    try:
        document = json.loads(data)
    except json.JSONDecodeError as problem:
        if problem.msg != "Extra data":
            raise
        return read_lines(io.BytesIO(data))
    fields = dict(flat({"": document}))
    lists = {name: value for name, value in fields.items() if isinstance(value, list) and value}
    singles = {name: value for name, value in fields.items() if name not in lists}
    return [sheets.of_rows([singles]), *_of_lists(lists)]


def read_lines(file: IO[bytes]) -> list[Sheet]:
    broken: list[int] = []
    sheet = sheets.of_rows(row_of(row) for row in _lines(file, broken) if isinstance(row, dict))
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
            notes = ("its keys are taken for steps",) if isinstance(items, Keyed) else ()
            yield sheets.of_rows(_histories(items) or map(row_of, items), f"{name}." if name else "", notes)
        elif all(item is None or is_number(item) for item in items) or _is_matrix(items):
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


def _is_matrix(items: list[Any]) -> bool:
    return all(are_numbers(item) and len(item) == len(items[0]) for item in items)


def _histories(records: list[Any]) -> list[dict[str, Any]]:
    """Records that have lists and no step are whole trainings, one for each fold, say. This gives the rows of all."""
    rows = []
    for trial, record in enumerate(records):
        fields = dict(flat(record, keyed=False))
        lists = {name: value for name, value in fields.items() if are_numbers(value)}
        if any(map(vocabulary.counter_rank, fields.keys() - lists)) or not any(map(vocabulary.kind, lists)):
            return []
        for row in itertools.zip_longest(*lists.values()):
            rows.append({"trial": trial, **{name: one for name, one in zip(lists, row) if one is not None}})
    return rows
