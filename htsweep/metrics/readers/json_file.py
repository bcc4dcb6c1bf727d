"""Read JSON files and JSON Lines files."""

from __future__ import annotations

import io
import itertools
import json
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from htsweep.metrics.raw_table import NumberColumn, RawTable, rows_to_table
from htsweep.metrics.readers import numpy_arrays
from htsweep.worker.metrics.name_heuristics import counter_rank, guess_kind
from htsweep.worker.metrics.parse_text import KeyedRows, flatten_json, is_json_number, is_number_list, json_to_row


def read(file: IO[bytes]) -> list[RawTable]:
    data = file.read()
    try:
        document = json.loads(data)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        return read_lines(io.BytesIO(data))
    fields = dict(flatten_json({"": document}))
    lists = {name: value for name, value in fields.items() if isinstance(value, list) and value}
    singles = {name: value for name, value in fields.items() if name not in lists}
    return [rows_to_table([singles]), *_lists_to_tables(lists)]


def read_lines(file: IO[bytes]) -> list[RawTable]:
    bad_lines: list[int] = []
    table = rows_to_table(json_to_row(row) for row in _parse_lines(file, bad_lines) if isinstance(row, dict))
    if bad_lines:
        more = f" and {len(bad_lines) - 1:,} more" if bad_lines[1:] else ""
        table.errors.append(f"line {bad_lines[0]}{more} (not valid JSON)")
    return [table]


def _parse_lines(file: IO[bytes], bad_lines: list[int]) -> Iterator[Any]:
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


def _lists_to_tables(lists: dict[str, list[Any]]) -> Iterator[RawTable]:
    """Yield tables: one per list of objects, and lists of numbers as columns beside the nearest list of steps."""
    numeric: dict[str, list[Any]] = {}
    for name, items in lists.items():
        if all(isinstance(item, dict) for item in items):
            notes = ("the keys are read as steps",) if isinstance(items, KeyedRows) else ()
            yield rows_to_table(_expand_histories(items) or map(json_to_row, items), f"{name}." if name else "", notes)
        elif all(item is None or is_json_number(item) for item in items) or _is_matrix(items):
            numeric[name or "value"] = items
    parents_with_steps = {name.rpartition(".")[0] for name in numeric if counter_rank(name)}
    tables: dict[tuple[str, int], dict[str, NumberColumn]] = {}
    for name, items in numeric.items():
        parent = name.rpartition(".")[0]
        if _is_matrix(items) and not parents_with_steps:
            yield from filter(None, [numpy_arrays.matrix_to_table(name, np.array(items))])
        else:
            key = parent if parent in parents_with_steps else "", len(items)
            tables.setdefault(key, {}).update(_list_to_columns(name, items))
    yield from (RawTable(length, numbers) for (_, length), numbers in tables.items())


def _list_to_columns(name: str, items: list[Any]) -> dict[str, NumberColumn]:
    if _is_matrix(items):
        return numpy_arrays.array_to_columns(name, np.array(items))
    return rows_to_table({name: item} for item in items).numbers


def _is_matrix(items: list[Any]) -> bool:
    return all(is_number_list(item) and len(item) == len(items[0]) for item in items)


def _expand_histories(records: list[Any]) -> list[dict[str, Any]]:
    """Return the rows of records that each hold a whole training, such as one per fold, or else an empty list.

    Such a record has lists of numbers and no step.
    """
    rows = []
    for trial, record in enumerate(records):
        fields = dict(flatten_json(record, keys_as_steps=False))
        lists = {name: value for name, value in fields.items() if is_number_list(value)}
        if any(map(counter_rank, fields.keys() - lists)) or not any(map(guess_kind, lists)):
            return []
        for row in itertools.zip_longest(*lists.values()):
            present = {name: value for name, value in zip(lists, row) if value is not None}
            rows.append({"trial": trial, **present})
    return rows
