"""Read lists and matrices of numbers, and NumPy's files of them. Nothing is unpickled."""

from __future__ import annotations

import ast
import functools
import io
import itertools
import operator
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .. import name_heuristics
from ..curves import find_falls
from ..name_heuristics import counter_rank
from ..table import Table
from .base import MAX_BYTES, Reader

MAX_BYTES_WITHOUT_STEPS = 16 * 1024**2  # without a step array, a larger file holds weights or data
MAX_LIST_METRICS = 100  # the longest list whose numbers each become a metric
_STRUCT_CODES = dict(zip(["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"], "efdbhiqBHIQ?"))


def _means(rows: Sequence[Sequence[float]]) -> list[float]:
    return [sum(row) / len(row) for row in rows]


def lists_to_tables(lists: Mapping[str, Sequence[Any]], path: str) -> list[Table]:
    """Return tables of named lists, whose items are numbers or rows of numbers.

    Lists of one length share a table, unless one has steps of its own: `acc_T` or `acc_steps` beside `acc`, `xs` beside
    `ys`, or a counter in the same JSON object.
    """
    own_steps = dict(_find_own_steps(lists))
    with_counter = {name.rpartition(".")[0] for name in lists if counter_rank(name)}
    tables: dict[Any, Table] = {}
    matrices = []
    for name, items in lists.items():
        parent, step = name.rpartition(".")[0], own_steps.get(name, "")
        is_matrix = isinstance(items[0], Sequence)
        if is_matrix and not (with_counter or step):
            matrices += matrix_to_tables(name, items, path)
        elif name not in own_steps.values():
            key = step, parent if parent in with_counter else "", len(items)
            table = tables.setdefault(key, Table({step: lists[step]}, step) if step else Table())
            table.length = len(items)
            for column, values in (_matrix_columns(name, items) if is_matrix else {name: items}).items():
                rows = [row for row, value in enumerate(values) if value is not None]
                table.add_column(column, rows, [values[row] for row in rows])
    return [*tables.values(), *matrices]


def _find_own_steps(lists: Mapping[str, Sequence[Any]]) -> Iterator[tuple[str, str]]:
    for name, items in lists.items():
        names = [name + suffix for suffix in ("_T", "_step", "_steps", "_epoch", "_epochs")]
        for step in (*names, re.sub(r"\by(s?)$", r"x\1", name)):
            if step != name and len(lists.get(step, ())) == len(items) and _are_steps(lists[step]):
                yield name, step


def _matrix_columns(name: str, rows: Sequence[Sequence[float]], hint: str = "") -> dict[str, Sequence[float]]:
    """Return the mean of each row. Unless the name says that a row holds episodes, each column is a metric too."""
    if len(rows[0]) == 1 or name_heuristics.is_episode_list(name or hint):
        return {name: _means(rows)}
    columns = zip(*rows) if len(rows[0]) <= MAX_LIST_METRICS else ()
    return {name: _means(rows), **{f"{name}[{index}]": column for index, column in enumerate(columns)}}


def matrix_to_tables(name: str, rows: Sequence[Sequence[float]], path: str) -> list[Table]:
    """Return the tables of a matrix that has no step array beside it. Its first column or row may be the steps."""
    height, width = len(rows), len(rows[0])
    if min(height, width) > MAX_LIST_METRICS:
        return []
    columns, stem = list(zip(*rows)), name_heuristics.file_stem(path)
    if 1 in (height, width):
        return [Table({name: rows[0] if height == 1 else columns[0]})]
    step, (steps, *others) = ("row 0", rows) if width > max(height, 3) else ("column 0", columns)
    # The returns of two episodes are close to each other, unlike steps and values.
    if _are_steps(steps) and any(abs(step - value) > 0.3 * abs(value) for step, value in zip(steps, others[0])):
        named = {f"{name}[{index}]" if others[1:] else name: line for index, line in enumerate(others, 1)}
        return [Table({step: steps, **named}, step)]
    if width > height and name_heuristics.is_episode_list(name or stem):  # a row may be an evaluation, or a seed
        return [Table({f"{name}[row means]": _means(rows)}), Table({f"{name}[column means]": _means(columns)})]
    is_text = not path.endswith((".npy", ".npz", ".json"))  # whose columns may be different things, under any name
    return [Table(_matrix_columns(name, rows, "" if is_text else stem))]


def _are_steps(numbers: Sequence[Any]) -> bool:
    are_counts = all(isinstance(number, (int, float)) and number >= 0 and number % 1 == 0 for number in numbers)
    return are_counts and numbers[0] < numbers[-1] and 4 * len(find_falls(numbers)) < len(numbers)


def _parse_npy(name: str, data: bytes, most_rows: float = float("inf")) -> dict[str, Sequence[Any]]:
    """Return an array as a list of numbers or of rows, or each field of a structured array as a list.

    A matrix with more than `most_rows` rows and columns is left out.
    """
    start = 10 if data[6:7] == b"\1" else 12
    end = start + int.from_bytes(data[8:start], "little")
    if not data.startswith(b"\x93NUMPY") or end > 65536:
        raise ValueError("the file is not an array of NumPy")
    header = ast.literal_eval(data[start:end].decode("latin-1"))
    shape, fields = header["shape"] or (1,), header["descr"]
    fields = [(name, fields)] if isinstance(fields, str) else fields
    if "'|O'" in repr(fields):
        raise ValueError("the file holds pickled objects, which are never loaded")
    codes = [_STRUCT_CODES.get(field[1][1:]) if len(field) == 2 else None for field in fields]
    if not (all(codes) and all(shape)) or (len(shape) > 1 and (len(shape) > 3 or min(shape[:2]) > most_rows)):
        return {}
    layout = (">" if ">" in repr(fields) else "<") + "".join(map(str, codes))
    numbers = list(itertools.chain.from_iterable(struct.iter_unpack(layout, data[end:])))
    if len(numbers) != functools.reduce(operator.mul, shape) * len(fields):
        raise ValueError("the array is cut off")
    if len(shape) == 1:
        return {field[0]: numbers[index :: len(fields)] for index, field in enumerate(fields)}
    height, width = shape[0], len(numbers) // shape[0]
    by_columns = header["fortran_order"]
    return {
        name: [
            numbers[row::height] if by_columns else numbers[row * width : (row + 1) * width] for row in range(height)
        ]
    }


class NpyReader(Reader):
    """Reads a .npy file. The array has no name, so its metric is later named after the file."""

    max_bytes = MAX_BYTES_WITHOUT_STEPS

    def finish(self) -> None:
        self.tables = lists_to_tables(_parse_npy("", bytes(self.rest), MAX_LIST_METRICS), self.path)


class NpzReader(Reader):
    """Reads the arrays of a .npz file that have a row for each step, as in Stable-Baselines3's evaluations.npz."""

    def finish(self) -> None:
        import zipfile  # slow to import, and few runs need it

        archive = zipfile.ZipFile(io.BytesIO(self.rest))
        members = {member.filename[: -len(".npy")]: member for member in archive.infolist()}
        counters, size = list(filter(counter_rank, members)), sum(member.file_size for member in members.values())
        if size > (MAX_BYTES if counters else MAX_BYTES_WITHOUT_STEPS):
            if counters:
                raise ValueError(f"the arrays hold more than {MAX_BYTES >> 20} MB")
            return
        lists: dict[str, Sequence[Any]] = {}
        for name, member in members.items():
            data = archive.read(member)
            if not counters and re.search(rb"'shape': \(\d+, \d", data[:256]):
                return  # weights or data
            lists.update(_parse_npy("return" if name == "results" else name, data))
        lengths = {len(lists.get(name, ())) for name in counters}
        kept = {name: items for name, items in lists.items() if len(items) in lengths or not isinstance(items[0], list)}
        self.tables = lists_to_tables(kept, self.path)
