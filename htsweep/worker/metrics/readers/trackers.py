"""Read the local files of the experiment trackers W&B, MLflow and DVCLive."""

from __future__ import annotations

import re
from typing import Any

from ..table import Table, step_name
from . import json_file
from .base import LineReader, Reader, ReadOptions, decode
from .wandb_records import RecordParser, flatten


class WandbReader(Reader):
    """Reads run-ID.wandb: its history, and the values that the program set in its summary."""

    max_bytes = float("inf")
    is_incremental = True

    def __init__(self, path: str, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.parser, self.history = RecordParser(), Table(step="_step")
        self.summary: dict[str, Any] = {}

    def feed(self, data: bytes) -> None:
        try:
            records = [] if self.errors else self.parser.feed(data)
        except ValueError as error:
            self.errors["damaged"] = f"the rest of the file ({error})"
            return
        self.history.add_rows(json_file.to_row(values) for kind, values in records if kind == "history")
        for kind, values in records:
            if kind == "metric":
                self.history.own_steps.update(values)
            elif kind == "summary":
                self.summary.update(json_file.to_row(values))
            elif kind == "history" and self.summary:
                self.summary = {name: value for name, value in self.summary.items() if name not in values}
        logged = self.history.numbers
        only_here = {name: value for name, value in self.summary.items() if name not in logged}
        changed = {
            name: value for name, value in self.summary.items() if name in logged and value != logged[name].values[-1]
        }
        self.tables = [self.history, Table().add_rows([only_here]), Table().add_rows([changed])]
        self.tables[-1].prefix = "summary."


class WandbSummaryReader(Reader):
    """Reads wandb-summary.json, which has the last value of each metric."""

    def finish(self) -> None:
        summary = flatten("summary", dict(self.options.parse_json(bytes(self.rest))))
        self.tables = [Table().add_rows([json_file.to_row(summary)])]
        self.tables[0].is_minor = True


class MlflowReader(LineReader):
    """Reads RUN/metrics/NAME in MLflow's file store. A line has a time, a value, a step, and perhaps a data set."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        run, self.name = re.split(r"(?<=[0-9a-f]{32}/metrics)/", path, maxsplit=1)
        super().__init__(run, options)
        self.table.step = step_name(self.name)

    def read_lines(self, lines: bytes) -> None:
        whole_lines = lines[: lines.rfind(b"\n") + 1] if self.size else lines
        rows = [line.split() for line in decode(whole_lines).splitlines() if len(line.split()) > 1]
        if rows:
            self.table.start_time = self.table.start_time or float(rows[0][0]) / 1000
            self.table.add_rows(map(self._to_row, rows))

    def _to_row(self, cells: list[str]) -> dict[str, Any]:
        step = float(cells[2]) if cells[2:] else 0
        return {self.table.step: step, self.name: float(cells[1]), **dict(zip(["dataset"], cells[3:]))}


class DvcliveReader(LineReader):
    """Reads DVCLive's plots/metrics/NAME.tsv. The last two columns are the step and the value."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        folder, _, file = path.rpartition("plots/metrics/")
        super().__init__(f"{folder}plots/metrics", options)
        self.name = file[: -len(".tsv")]
        self.table.step = step_name(self.name)

    def read_lines(self, lines: bytes) -> None:
        rows = [line.split("\t")[-2:] for line in decode(lines).splitlines()]
        points = (row for row in rows if len(row) == 2 and row[0].isdecimal())
        self.table.add_rows(json_file.to_row({self.table.step: step, self.name: value}) for step, value in points)
