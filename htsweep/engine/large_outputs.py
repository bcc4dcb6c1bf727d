"""The largest outputs of a sweep's done runs, and those that are the same in every run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from htsweep.config.settings import Settings
from htsweep.engine.leftovers import listed, outputs_line
from htsweep.states import RunStatus
from htsweep.units import show_bytes
from htsweep.worker import patterns
from htsweep.worker.spec import OutputGroup

NAMED = 3


class Output(NamedTuple):
    """A file, a group of similar files or a folder, over all the runs that have it."""

    pattern: str  # as `outputs` takes it, from the top of the run's folder
    example: str  # one of its files
    size: int  # the mean of a run
    is_identical: bool

    @property
    def is_folder(self) -> bool:
        return self.pattern.endswith("/")

    @property
    def exclusion(self) -> str:
        return f"!{self.pattern}" if "/" in self.pattern.rstrip("/") else f"!./{self.pattern}"

    def covers(self, other: Output) -> bool:
        return patterns.verdict([self.exclusion], other.example) is False

    def __str__(self) -> str:
        return f"{self.pattern} ({show_bytes(self.size)})"


def _outputs(runs: Sequence[RunStatus], settings: Settings | None) -> list[Output]:
    """Return the large outputs of the done runs, the largest first; with `settings`, those that these still save."""
    measured = [item.outcome["largest"] for item in runs if item.outcome and "largest" in item.outcome]
    rows: dict[str, list[OutputGroup]] = {}
    for row in (row for groups in measured for row in groups):
        rows.setdefault(row[0], []).append(row)
    found = []
    for pattern, same in rows.items():
        _, example, _, files, _ = same[0]
        is_identical = len(same) == len(measured) > 1 and len({row[2:] for row in same}) == 1
        if is_identical and files == 1 and not pattern.endswith("/") and all(row[1] == example for row in same):
            pattern = re.sub(r"([*?[])", r"[\1]", example)
        found.append(Output(pattern, example, sum(row[2] for row in same) // len(same), is_identical))
    saved = [one for one in found if not settings or patterns.is_saved(settings.outputs, one.example)]
    return sorted(saved, key=lambda one: -one.size)


def _identical(outputs: list[Output]) -> list[Output]:
    """Return the outermost identical ones, and none whose pattern would also exclude a file that differs."""
    differing = [one for one in outputs if not (one.is_identical or one.is_folder)]
    same = [one for one in outputs if one.is_identical and not any(map(one.covers, differing))]
    folders = [one for one in same if one.is_folder]
    return [one for one in same if one.is_folder or not any(folder.covers(one) for folder in folders)]


def shared_bytes(done: Sequence[RunStatus], settings: Settings | None = None) -> int:
    """Return the size of the large files that all these runs have, and that merged/ therefore holds once."""
    large_files = [one for one in _outputs(done, settings) if not (one.is_folder or "**" in one.pattern)]
    return sum(one.size for one in large_files if one.is_identical)


def excluded_bytes(item: RunStatus, settings: Settings) -> int:
    """Return how much of a run's large outputs these settings would not save."""
    if not (item.outcome and item.batch) or item.batch.settings.outputs == settings.outputs:
        return 0
    excluded = [one for one in _outputs([item], None) if not patterns.is_saved(settings.outputs, one.example)]
    folders = [one for one in excluded if one.is_folder and not patterns.is_saved(settings.outputs, one.pattern)]
    files = [one for one in excluded if not (one.is_folder or any(folder.covers(one) for folder in folders))]
    return sum(one.size for one in (*folders, *files))


def notes(runs: Sequence[RunStatus], settings: Settings, file: str) -> Iterator[str]:
    """Yield a note on the identical outputs and one on the largest. The second line of each is for `file`."""
    outputs = _outputs([item for item in runs if item.state == "done"], settings)
    identical, given = _identical(outputs), settings.outputs or ()
    if settings.outputs == ():  # a list of exclusions alone would save more
        given = ("results/",)
    entries = [*given, *(one.exclusion for one in identical)]
    if identical:
        note = f"identical in every run, like a downloaded data set: {listed(list(map(str, identical)))}"
        yield f"{note}. To leave that out of later runs, put this line in {file}:\n{outputs_line(entries)}"
    others = [one for one in outputs if not (one.is_folder or any(same.covers(one) for same in identical))]
    others = [one for one in others if not any(one.covers(other) for other in others if other != one)][:NAMED]
    if not others:
        return
    note = f"the largest outputs of a run: {listed(list(map(str, others)))}"
    optional = [one.exclusion for one in others if not patterns.is_small_metrics(one.example, one.size)]
    advice = f"Keep only the entries for files that you do not need, and put this line in {file}"
    yield f"{note}. {advice}:\n{outputs_line([*entries, *optional])}" if optional else note
