"""Match the task names in a user's file to the tasks of the sweeps."""

from __future__ import annotations

import re
from collections import defaultdict

from htsweep import params
from htsweep.errors import closest_match
from htsweep.results import notes
from htsweep.results.dataset import Dataset
from htsweep.results.given.spreadsheet import Spreadsheet
from htsweep.results.runs import Key, group_by
from htsweep.worker.metrics import vocabulary


class TaskMatcher:
    """Finds a task by its value or its display name, ignoring letter case and the marks between words."""

    def __init__(self, data: Dataset) -> None:
        self.parameters = data.task_params
        self.names = {
            key: " ".join(map(params.format_value, key)) for key in group_by(data.unfiltered, data.task_params)
        }
        self._exact = {name: key for key, name in self.names.items()}
        self._loose: dict[str, set[Key]] = defaultdict(set)
        for key, name in self.names.items():
            for spelling in (name, data.display_names.join_labels(data.task_params, key)):
                self._loose[_normalize_task_name(spelling)].add(key)

    def find(self, name: str) -> Key | None:
        if name in self._exact:
            return self._exact[name]
        matches = self._loose.get(_normalize_task_name(name), set())
        return next(iter(matches)) if len(matches) == 1 else None

    def find_columns(self, sheet: Spreadsheet) -> list[str]:
        """Return the columns that name the task, found by their headings or else by their cells."""
        by_parameter = [column for column in map(sheet.find_column, self.parameters) if column is not None]
        if by_parameter and len(by_parameter) == len(self.parameters):
            return by_parameter
        named = [name for name in sheet.columns if vocabulary.is_task_name("-".join(name.split()))]
        holding = [
            name
            for name, cells in sheet.columns.items()
            if not sheet.is_numeric(name) and any(map(self.find, set(cells)))
        ]
        return (holding or named)[:1]

    def read_names(self, sheet: Spreadsheet, columns: list[str]) -> list[str]:
        return [" ".join(cells).strip() for cells in zip(*(sheet.columns[name] for name in columns))]

    def describe_unknown(self, row_tasks: list[str]) -> str:
        """List the names that match no task. Likely typos come first, each with the closest task."""
        unknown = [name for name in dict.fromkeys(row_tasks) if name and self.find(name) is None]
        unmatched = set(self.names) - set(map(self.find, set(row_tasks)))
        closest = {name: closest_match(name, [self.names[key] for key in unmatched or self.names]) for name in unknown}
        typos = [f"{name!r} (did you mean {closest[name]!r}?)" for name in unknown if closest[name]]
        return notes.short_list([*typos, *(repr(name) for name in unknown if not closest[name])])


def _normalize_task_name(name: str) -> str:
    words = re.split(r"(?<=\w)[-\s_/,]+", name.strip().casefold())
    return " ".join(f"{value:g}" if isinstance(value := params.parse_value(word), float) else word for word in words)
