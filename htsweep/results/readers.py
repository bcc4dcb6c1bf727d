"""The metrics in one file that a run wrote. Each reader gives a curve, steps and values, for each name."""

from __future__ import annotations

import csv
import io
import json
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

Array = Any  # numpy's own array type needs parameters that differ between the versions we support
Curve = tuple[Array, Array]
Curves = dict[str, Curve]

MAX_BYTES = 256 * 1024**2
STEPS = (
    "timesteps", "total_timesteps", "num_timesteps", "timestep", "global_step", "env_steps", "env_step", "total_steps",
    "frames", "step", "steps", "iteration", "iterations", "iter", "update", "epoch", "epochs", "episode", "episode_ix",
)  # fmt: skip
_NOT_METRICS = re.compile(
    r"(^|/)(wandb|\.hydra)/|(^|/)[^/]*(config|args|params|variant|metadata)[^/]*\.json$|(^|/)\._", re.I
)
_MISSING = {"nan", "na", "n/a", "#n/a", "null", "none", "-"}


class Counted(tuple[Array, Array]):
    """A curve whose steps we counted, since the file has none. A file that went on would count on from `span`."""

    span: float

    def __new__(cls, curve: Curve, span: float) -> Counted:
        made = super().__new__(cls, curve)
        made.span = span
        return made


def reader_for(name: str) -> Callable[[bytes], Curves] | None:
    if _NOT_METRICS.search(name):
        return None
    if "tfevents" in name:
        return _tensorboard
    return READERS.get(name.rpartition(".")[2].lower())


def _step_name(names: Iterable[str]) -> str | None:
    plain = {re.sub(r"[\s-]+", "_", re.split(r"[/.]", name)[-1].strip(" _").lower()): name for name in names}
    return next((plain[step] for step in STEPS if step in plain), None)


def _curve(steps: Any, values: Any) -> Curve:
    """In order of step. Of a step that was logged twice, as after a restart, the later value counts."""
    steps, values = np.asarray(steps, float)[::-1], np.asarray(values, float)[::-1]
    steps, last = np.unique(steps, return_index=True)
    return steps[np.isfinite(steps)], values[last][np.isfinite(steps)]


def _npz(data: bytes) -> Curves:
    """Arrays that have a row for each step. A row, such as one evaluation's episodes, counts as its mean."""
    sizes = {
        member.filename.removesuffix(".npy"): member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).filelist
    }
    if not (step := _step_name(sizes)):
        return {}
    if sum(sizes.values()) > MAX_BYTES:
        raise ValueError(f"it holds more than {MAX_BYTES >> 20} MB")
    curves = {}
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        steps = arrays[step].reshape(-1)
        for name in sizes.keys() - {step}:
            try:
                values = np.atleast_1d(arrays[name])
            except ValueError:
                raise ValueError(f"{name!r} holds pickled objects, which are never loaded") from None
            if values.dtype.kind in "biuf" and len(values) == len(steps) and values.size:
                curves["return" if name == "results" else name] = _curve(steps, values.reshape(len(steps), -1).mean(1))
    return curves


def _spelled(value: Any) -> Any:
    """json.dumps(default=str) writes NumPy's numbers as text."""
    if isinstance(value, list):
        return list(map(_spelled, value))
    return (
        float(value) if isinstance(value, str) and re.fullmatch(r"-?(\d+\.?\d*(e[-+]?\d+)?|nan|inf)", value) else value
    )


def _flat(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        value = _spelled(value)
        yield from _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def _rows(rows: Iterable[Mapping[str, Any]]) -> Curves:
    """A table whose cells may be absent. One with a name column and a value column holds a metric for each name."""
    rows = list(rows)
    names = {name.lower(): name for name in dict.fromkeys(name for row in rows for name in row)}
    step = _step_name(names.values())
    tag = next((names[name] for name in ("metric", "tag", "name", "key") if name in names and "value" in names), None)
    points: dict[str, list[tuple[float, float]]] = {}
    for index, row in enumerate(rows):
        at = row.get(step) if step else index
        for name, value in [(str(row.get(tag)), row.get(names["value"]))] if tag else row.items():
            if name != step and isinstance(value, (int, float)) and isinstance(at, (int, float)):
                points.setdefault(name, []).append((at, value))
    # pandas writes NaN as a blank. A column that is full until it stops, while nothing new starts, has diverged.
    for name, pairs in points.items():
        full, rest = rows[: len(pairs)], rows[len(pairs) :]
        if step and not tag and len(full) > 1 and rest and all(row.get(name) is not None for row in full):
            before = {key for key, value in full[-1].items() if value is not None}
            if all(value is None or key in before for row in rest for key, value in row.items()):
                pairs += [(row[step], np.nan) for row in rest if name in row and _later(row.get(step), pairs[-1][0])]
    curves = {name: _curve(*zip(*pairs)) for name, pairs in points.items()}
    return curves if step else {name: Counted(curve, len(rows)) for name, curve in curves.items()}


def _later(step: Any, than: float) -> bool:
    return isinstance(step, (int, float)) and step > than


def _number(cell: str, decimal_comma: bool) -> float | str | None:
    cell = cell.strip().replace("\u2212", "-")
    if decimal_comma and re.fullmatch(r"-?\d{1,3}([. \xa0\u202f]\d{3})+(,\d+)?|[-+]?\d*,\d+(e[-+]?\d+)?", cell, re.I):
        cell = re.sub(r"[. \xa0\u202f]", "", cell).replace(",", ".")
    elif re.fullmatch(r"-?\d{1,3}([, \xa0\u202f]\d{3})+(\.\d+)?", cell):
        cell = re.sub(r"[^\d.-]", "", cell)
    try:
        return float(cell)
    except ValueError:
        return {"true": 1.0, "false": 0.0, "": None}.get(cell.lower(), np.nan if cell.lower() in _MISSING else cell)


def _csv(data: bytes) -> Curves:
    lines = [line for line in io.StringIO(data.decode("utf-8-sig"), None) if line.strip(' \t\n,;"') and line[0] != "#"]
    sample = lines[-20:]
    separator = max("\t;|,", key=lambda mark: sum(mark in line for line in sample))
    table = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    # A comma in a number is a decimal one, unless the file can only be using it to group thousands.
    decimal_comma = any(re.fullmatch(r"-?[\d. \xa0]+,(\d\d?|\d{4,})|-?0,\d+", cell) for row in table for cell in row)
    cells = [[_number(cell, decimal_comma) for cell in row] for row in table]
    first = next((index for index, row in enumerate(cells) if any(isinstance(cell, float) for cell in row)), None)
    if first is None:
        return {}
    if not first:
        raise ValueError("it has no header line")
    # The header is the fullest line above the numbers; what stands over it is a title.
    header = [name.strip() for name in max(table[:first], key=lambda row: (bool(_step_name(row)), sum(map(bool, row))))]
    rows = [{name: cell for name, cell in zip(header, row) if name} for row in cells[first:] if row != header]
    for name in filter(None, header):
        column = [row.get(name) for row in rows]
        if sum(isinstance(cell, float) for cell in column) * 2 > sum(cell is not None for cell in column):
            for row in rows:  # a stray word among numbers is a missing value, not a reason to take an earlier one
                row.update({name: np.nan} if isinstance(row.get(name), str) else {})
    if {"r", "l", "t"} <= set(header):  # Stable-Baselines3's monitor: a row for each episode
        episodes = _rows({name: row.get(name) for name in "rl"} for row in rows)
        lengths = episodes["l"][1]
        steps = np.cumsum(lengths)
        return {
            "monitor/return": Counted(_curve(steps, episodes["r"][1][: len(steps)]), steps[-1]),
            "monitor/length": Counted(_curve(steps, lengths), steps[-1]),
        }
    return _rows(rows)


def _json(data: bytes) -> Curves:
    try:
        document = json.loads(data)
    except json.JSONDecodeError as problem:
        if problem.msg != "Extra data":
            raise
        return _json_lines(data)
    fields = dict(_flat(document)) if isinstance(document, dict) else {"": document}
    lists = {name: value for name, value in fields.items() if isinstance(value, list) and value}
    curves = _rows([{name: value for name, value in fields.items() if name not in lists}])
    step = _step_name(lists)
    for name, items in lists.items():
        if all(isinstance(item, dict) for item in items):
            inner = _rows(dict(_flat(item)) for item in items)
            curves |= {f"{name}.{key}".lstrip("."): curve for key, curve in inner.items()}
        elif name != step and all(item is None or isinstance(item, (int, float)) for item in items):
            if step and len(lists[step]) == len(items):
                curves[name or "value"] = _curve(lists[step], items)
            else:
                curves[name or "value"] = Counted(_curve(range(len(items)), items), len(items))
    return curves


def _json_lines(data: bytes) -> Curves:
    rows = []
    lines = data.split(b"\n")
    for number, line in enumerate(lines, 1):
        try:
            rows += [json.loads(line)] if line.strip()[:1] not in b"#" else []
        except ValueError:
            if number < len(lines) or not rows:  # a last line without its end was being written when the run stopped
                raise ValueError(f"line {number} is not JSON") from None
    return _rows(dict(_flat(row)) for row in rows if isinstance(row, dict))


def _tensorboard(data: bytes) -> Curves:
    try:
        from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise ValueError("TensorBoard's files need `pip install tensorboard`") from None
    with tempfile.NamedTemporaryFile() as copy:
        copy.write(data)
        copy.flush()
        return _rows(
            {"step": event.step, value.tag: float(make_ndarray(value.tensor))}
            for event in EventFileLoader(copy.name).Load()
            for value in event.summary.value
            if not value.tensor.tensor_shape.dim and not value.tensor.string_val
        )


def joined(first: Curve, second: Curve) -> Curve:
    return _curve(*map(np.concatenate, zip(first, second)))


READERS = {"npz": _npz, "csv": _csv, "tsv": _csv, "json": _json, "jsonl": _json_lines, "ndjson": _json_lines}
