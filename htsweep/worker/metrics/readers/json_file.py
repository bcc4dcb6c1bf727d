"""Read JSON and JSON Lines. These include the files of Sacred, the Hugging Face Trainer and lm-evaluation-harness."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from .. import name_heuristics
from ..cells import parse_cell
from ..table import Table
from . import arrays
from .base import LineReader, Reader

_PLAIN_TYPES = {float, int, type(None)}


def is_json_lines(start: bytes) -> bool:
    first, _, rest = start.lstrip().partition(b"\n")
    return first.rstrip().endswith(b"}") and rest.lstrip().startswith(b'{"')


class JsonLinesReader(LineReader):
    def read_lines(self, lines: bytes) -> None:
        self.table.add_rows(self._parse(lines))

    def _parse(self, lines: bytes) -> Iterator[Mapping[str, Any]]:
        """Yield the rows. A killed run leaves half a line, which is normal at the end, and reported anywhere else."""
        for number, line in enumerate(lines.splitlines(True), self.line_count + 1):
            try:
                record = self.options.parse_json(line)
            except ValueError:
                if line.strip()[:1] not in b"#" and (line.endswith(b"\n") or number == 1):
                    self.errors.setdefault("invalid", f"lines that are not valid JSON, such as line {number}")
                continue
            if isinstance(record, dict):
                yield to_row(record)


class JsonReader(Reader):
    def finish(self) -> None:
        document = self.options.parse_json(bytes(self.rest))
        for read in (_read_sacred, _read_trainer_state, _read_lm_eval) if isinstance(document, dict) else ():
            tables = read(document)
            if tables is not None:
                self.tables = tables
                return
        self.tables = _read_any(document, self.path)
        for table in self.tables:
            # The Trainer repeats its other results in these two files, and LeRobot sums up its episodes.
            table.is_minor = self.path.rpartition("/")[2] in ("all_results.json", "train_results.json")
            table.is_minor |= table.prefix == "per_episode." and "aggregated" in document


def _read_sacred(document: dict[str, Any]) -> list[Table] | None:
    """Read Sacred's metrics.json, which has each metric's steps and values, or the result in its run.json."""
    if {"experiment", "status"} <= document.keys() and isinstance(document["experiment"], dict):
        return [Table().add_rows([to_row({"result": document.get("result")})])]
    if not all(isinstance(entry, dict) and {"steps", "values"} <= entry.keys() for entry in document.values()):
        return None
    tables = []
    for name, entry in document.items():
        points = zip(entry["steps"], _decode_numbers(entry["values"]))
        tables.append(Table(step="steps").add_rows({"steps": step, name: value} for step, value in points))
        tables[-1].locations[name] = f"{name}.values"
    return tables


def _read_trainer_state(document: dict[str, Any]) -> list[Table] | None:
    """Read the Hugging Face Trainer's trainer_state.json. The last row of a training holds its means and its time."""
    if not isinstance(document.get("log_history"), list):
        return None
    rows = [to_row(row) for row in document["log_history"] if isinstance(row, dict)]
    history = Table().add_rows(row for row in rows if "train_runtime" not in row)
    totals = Table().add_rows(row for row in rows if "train_runtime" in row)
    state = Table().add_rows([{"best_metric": document.get("best_metric")}])
    history.prefix = totals.prefix = "log_history."
    totals.is_minor = state.is_minor = True
    return [state, totals, history]


def _read_lm_eval(document: dict[str, Any]) -> list[Table] | None:
    """Read lm-evaluation-harness's results: `METRIC,FILTER` for each task. A group goes before its subtasks."""
    results = document.get("results")
    if not (isinstance(results, dict) and "versions" in document):
        return None
    scored = {task: to_row(scores) for task, scores in results.items() if isinstance(scores, dict)}
    groups = [group for group in scored if any("," in key for key in scored[group])]
    subtasks = {task for group in groups for task in (document.get("group_subtasks") or {}).get(group, ())}
    tables = []
    for task, scores in scored.items():
        names = {key: "/".join([task, *reversed(re.sub(",none$", "", key).split(","))]) for key in scores}
        table = Table().add_rows([{names[key]: value for key, value in scores.items() if not isinstance(value, str)}])
        table.locations = {name: f"results.{task}.{key}" for key, name in names.items()}
        table.role, table.is_minor = name_heuristics.VALIDATION, task in subtasks
        tables.append(table)
    return tables


def _read_any(document: Any, path: str) -> list[Table]:
    """Return a table of the single numbers, one for each list of records, and tables of the lists of numbers."""
    if isinstance(document, list) and len(document) == 1:
        document = document[0]
    fields = dict(_flatten({"": document}, keys_as_steps=True))
    tables, lists = [Table().add_rows([fields])], {}
    for name, items in fields.items():
        if not (isinstance(items, list) and items):
            continue
        if all(isinstance(item, dict) for item in items):
            tables.append(Table().add_rows(map(to_row, items)))
            tables[-1].prefix = f"{name}." if name else ""
        elif _PLAIN_TYPES.issuperset(map(type, items)) or _is_number_list(items) or _is_matrix(items):
            lists[name or "value"] = items
    return tables + arrays.lists_to_tables(lists, path)


def _is_number_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, (int, float)) for item in value)


def _is_matrix(items: list[Any]) -> bool:
    return all(_is_number_list(item) and len(item) == len(items[0]) for item in items)


def to_row(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """Flatten an object. A list of numbers is averaged if its name suggests episodes; else each number is a metric."""
    if _PLAIN_TYPES.issuperset(map(type, record.values())):
        return record
    row = {}
    for name, value in _flatten(record):
        if not _is_number_list(value):
            row[name] = value
        elif name_heuristics.is_episode_list(name):
            row[name] = sum(value) / len(value)
        elif len(value) <= arrays.MAX_LIST_METRICS:
            row.update((f"{name}[{index}]", number) for index, number in enumerate(value))
    return row


def _flatten(record: Mapping[str, Any], prefix: str = "", keys_as_steps: bool = False) -> Iterator[tuple[str, Any]]:
    """Yield the fields of nested objects under dotted names.

    With `keys_as_steps`, an object whose keys are numbers becomes a list, unless its name suggests folds or classes.
    """
    for name, value in record.items():
        if not isinstance(value, dict) or "py/object" in value:
            yield prefix + name, _decode_numbers(value)
        elif keys_as_steps and len(value) > 1 and all(map(str.isdecimal, value)) and not _names_groups(name):
            yield prefix + name, _keyed_object_to_list(value)
        else:
            yield from _flatten(value, f"{prefix}{name}." if prefix or name else "", keys_as_steps)


def _names_groups(name: str) -> bool:
    return any(word.startswith(tuple(name_heuristics.GROUP_WORDS)) for word in name_heuristics.split_words(name))


def _keyed_object_to_list(entries: dict[str, Any]) -> list[Any]:
    """Convert an object with numeric keys to a list. The keys are steps, or row numbers as pandas writes them."""
    has_row_numbers = list(entries) == list(map(str, range(len(entries))))
    if has_row_numbers and not any(isinstance(entry, dict) for entry in entries.values()):
        return list(map(_decode_numbers, entries.values()))
    return [{"step": int(key), **(row if isinstance(row, dict) else {"value": row})} for key, row in entries.items()]


def _decode_numbers(value: Any) -> Any:
    """Convert NumPy's numbers, which Sacred wraps in an object and `json.dumps(default=str)` writes as text."""
    if isinstance(value, str):
        return parse_cell(value) if len(value) < 60 else value
    if isinstance(value, list):
        return list(map(_decode_numbers, value))
    return value.get("value") if isinstance(value, dict) and "py/object" in value else value
