"""Read JSON files and JSON Lines files."""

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
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        return read_lines(io.BytesIO(data))
    fields = dict(flat({"": document}))
    lists = {name: value for name, value in fields.items() if isinstance(value, list) and value}
    singles = {name: value for name, value in fields.items() if name not in lists}
    return [sheets.of_rows([singles]), *_of_lists(lists)]


def read_lines(file: IO[bytes]) -> list[Sheet]:
    bad_lines: list[int] = []
    table = sheets.of_rows(row_of(row) for row in _lines(file, bad_lines) if isinstance(row, dict))
    if bad_lines:
        more = f" and {len(bad_lines) - 1:,} more" if bad_lines[1:] else ""
        table.faults.append(f"line {bad_lines[0]}{more} (not valid JSON)")
    return [table]


def _lines(file: IO[bytes], bad_lines: list[int]) -> Iterator[Any]:
    """Yield each line's value, and add the numbers of invalid lines to `bad_lines`.

    A killed run leaves a truncated line. That is normal at the end of the file, and reported anywhere else.
    """
    for number, line in enumerate(file, 1):
        if line.strip()[:1] in (b"", b"#"):
            continue
        try:
            yield json.loads(line)
        except ValueError:
            if line.endswith(b"\n") or number == 1:
                bad_lines.append(number)


def _of_lists(lists: dict[str, list[Any]]) -> Iterator[Sheet]:
    """Yield tables: one per list of objects, and lists of numbers as columns beside the nearest list of steps."""
    numeric: dict[str, list[Any]] = {}
    for name, items in lists.items():
        if all(isinstance(item, dict) for item in items):
            notes = ("the keys are read as steps",) if isinstance(items, Keyed) else ()
            yield sheets.of_rows(_histories(items) or map(row_of, items), f"{name}." if name else "", notes)
        elif all(item is None or is_number(item) for item in items) or _is_matrix(items):
            numeric[name or "value"] = items
    parents_with_steps = {name.rpartition(".")[0] for name in numeric if vocabulary.counter_rank(name)}
    tables: dict[tuple[str, int], dict[str, Column]] = {}
    for name, items in numeric.items():
        parent = name.rpartition(".")[0]
        if _is_matrix(items) and not parents_with_steps:
            yield from filter(None, [arrays.of_matrix(name, np.array(items))])
        else:
            tables.setdefault((parent if parent in parents_with_steps else "", len(items)), {}).update(
                _columns(name, items)
            )
    yield from (Sheet(length, numbers) for (_, length), numbers in tables.items())


def _columns(name: str, items: list[Any]) -> dict[str, Column]:
    if _is_matrix(items):
        return arrays.columns(name, np.array(items))
    return sheets.of_rows({name: item} for item in items).numbers


def _is_matrix(items: list[Any]) -> bool:
    return all(are_numbers(item) and len(item) == len(items[0]) for item in items)


def _histories(records: list[Any]) -> list[dict[str, Any]]:
    """Return the rows of records that each hold a whole training, such as one per fold, or else an empty list.

    Such a record has lists of numbers and no step.
    """
    rows = []
    for trial, record in enumerate(records):
        fields = dict(flat(record, keyed=False))
        lists = {name: value for name, value in fields.items() if are_numbers(value)}
        if any(map(vocabulary.counter_rank, fields.keys() - lists)) or not any(map(vocabulary.kind, lists)):
            return []
        for row in itertools.zip_longest(*lists.values()):
            present = {name: value for name, value in zip(lists, row) if value is not None}
            rows.append({"trial": trial, **present})
    return rows
