"""Which of the sweeps' tasks a row of a file is about."""

from __future__ import annotations

import re
from collections import defaultdict

from htsweep import params
from htsweep.errors import nearest
from htsweep.results import notes
from htsweep.results.dataset import Dataset
from htsweep.results.given.spreadsheet import Spreadsheet
from htsweep.results.runs import Key, group
from htsweep.worker.metrics import vocabulary


class TaskNames:
    """A task is known by its value or its label. Letter case and the marks between words do not count."""

    def __init__(self, data: Dataset) -> None:
        self.parameters = data.tasks
        self.names = {key: " ".join(map(params.show, key)) for key in group(data.unfiltered, data.tasks)}
        self._exact = {name: key for key, name in self.names.items()}
        self._loose: dict[str, set[Key]] = defaultdict(set)
        for key, name in self.names.items():
            for spelling in (name, data.wording.words(data.tasks, key)):
                self._loose[_loosely(spelling)].add(key)

    def find(self, typed: str) -> Key | None:
        if typed in self._exact:
            return self._exact[typed]
        found = self._loose.get(_loosely(typed), set())
        return next(iter(found)) if len(found) == 1 else None

    def columns(self, sheet: Spreadsheet) -> list[str]:
        """Those that name the task: by their headings, or else by what they hold."""
        own = [column for column in map(sheet.called, self.parameters) if column is not None]
        if own and len(own) == len(self.parameters):
            return own
        named = [name for name in sheet.columns if vocabulary.names_a_task("-".join(name.split()))]
        holding = [
            name
            for name, cells in sheet.columns.items()
            if not sheet.is_numeric(name) and any(map(self.find, set(cells)))
        ]
        return (holding or named)[:1]

    def of_rows(self, sheet: Spreadsheet, columns: list[str]) -> list[str]:
        return [" ".join(cells).strip() for cells in zip(*(sheet.columns[name] for name in columns))]

    def strangers(self, typed: list[str]) -> str:
        """Those that are no task, each with the nearest that is. The likely slips come first."""
        unknown = [name for name in dict.fromkeys(typed) if name and self.find(name) is None]
        unnamed = set(self.names) - set(map(self.find, set(typed)))
        near = {name: nearest(name, [self.names[key] for key in unnamed or self.names]) for name in unknown}
        slips = [f"{name!r} (did you mean {near[name]!r}?)" for name in unknown if near[name]]
        return notes.listing([*slips, *(repr(name) for name in unknown if not near[name])])


def _loosely(name: str) -> str:
    words = re.split(r"(?<=\w)[-\s_/,]+", name.strip().casefold())
    return " ".join(f"{value:g}" if isinstance(value := params.typed(word), float) else word for word in words)
