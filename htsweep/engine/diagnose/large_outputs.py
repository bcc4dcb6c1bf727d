"""Finding the largest outputs of a sweep's done runs, and the outputs that are identical in every run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from htsweep.config.settings import Settings
from htsweep.engine.state.unsaved_outputs import format_names, format_outputs_setting
from htsweep.model.units import format_bytes
from htsweep.run_status import RunStatus
from htsweep.worker.file_patterns import is_saved, is_small_metrics, match_patterns
from htsweep.worker.outputs.select_files import LARGE_OUTPUT_BYTES
from htsweep.worker.spec import OutputGroup

MAX_NAMES = 3  # how many of the largest outputs a note lists


class LargeOutput(NamedTuple):
    """A large file, group of similar files or folder, summarised over all the runs that have it."""

    pattern: str  # in the syntax of `outputs`, relative to the run's folder
    example: str  # one of its files
    size: int  # mean bytes per run
    is_identical: bool

    @property
    def is_folder(self) -> bool:
        return self.pattern.endswith("/")

    @property
    def exclusion(self) -> str:
        """The entry of `outputs` that excludes this output."""
        return f"!{self.pattern}" if "/" in self.pattern.rstrip("/") else f"!./{self.pattern}"

    def covers(self, other: LargeOutput) -> bool:
        """Return whether excluding this output would also exclude the other."""
        return match_patterns([self.exclusion], other.example) is False

    def __str__(self) -> str:
        return f"{self.pattern} ({format_bytes(self.size)})"


def _count_small_runs(runs: Sequence[RunStatus]) -> int:
    """Count the runs whose outputs are too small to be listed in their outcomes."""
    sizes = (item.outcome.get("unpacked_bytes", LARGE_OUTPUT_BYTES) for item in runs if item.outcome)
    return sum(size < LARGE_OUTPUT_BYTES for size in sizes)


def _find_large_outputs(runs: Sequence[RunStatus], settings: Settings | None) -> list[LargeOutput]:
    """Return the runs' large outputs, the largest first. With `settings`, return only those that are still saved."""
    measured = [item.outcome["largest"] for item in runs if item.outcome and "largest" in item.outcome]
    run_count = len(measured) + _count_small_runs(runs)
    rows: dict[str, list[OutputGroup]] = {}
    for row in (row for groups in measured for row in groups):
        rows.setdefault(row[0], []).append(row)
    outputs = []
    for pattern, per_run in rows.items():
        _, example, _, files, _ = per_run[0]
        is_identical = len(per_run) == run_count > 1 and len({row[2:] for row in per_run}) == 1
        if is_identical and files == 1 and not pattern.endswith("/") and all(row[1] == example for row in per_run):
            pattern = re.sub(r"([*?[])", r"[\1]", example)
        outputs.append(LargeOutput(pattern, example, sum(row[2] for row in per_run) // len(per_run), is_identical))
    saved = [output for output in outputs if not settings or is_saved(settings.outputs, output.example)]
    return sorted(saved, key=lambda output: -output.size)


def _find_identical(outputs: list[LargeOutput]) -> list[LargeOutput]:
    """Return the outermost identical outputs, except any whose pattern also matches a file that differs."""
    differing = [output for output in outputs if not (output.is_identical or output.is_folder)]
    same = [output for output in outputs if output.is_identical and not any(map(output.covers, differing))]
    folders = [output for output in same if output.is_folder]
    return [output for output in same if output.is_folder or not any(folder.covers(output) for folder in folders)]


def shared_bytes(done: Sequence[RunStatus], settings: Settings | None = None) -> int:
    """Return the size of the large files that are identical in all runs, which merged/ stores only once."""
    identical = [output for output in _find_large_outputs(done, settings) if output.is_identical]
    return sum(output.size for output in identical if not (output.is_folder or "**" in output.pattern))


def excluded_bytes(run_status: RunStatus, settings: Settings) -> int:
    """Return how many bytes of a run's large outputs these settings would not save."""
    if not (run_status.outcome and run_status.batch) or run_status.batch.settings.outputs == settings.outputs:
        return 0
    outputs = _find_large_outputs([run_status], None)
    excluded = [entry for entry in outputs if not is_saved(settings.outputs, entry.example)]
    folders = [entry for entry in excluded if entry.is_folder and not is_saved(settings.outputs, entry.pattern)]
    files = [entry for entry in excluded if not (entry.is_folder or any(folder.covers(entry) for folder in folders))]
    return sum(entry.size for entry in (*folders, *files))


def make_notes(runs: Sequence[RunStatus], settings: Settings, file: str) -> Iterator[str]:
    """Yield a note on the identical outputs and one on the largest. Each second line is a setting for `file`."""
    outputs = _find_large_outputs([item for item in runs if item.state == "done"], settings)
    identical, configured = _find_identical(outputs), settings.outputs or ()
    if settings.outputs == ():  # a list of exclusions alone would save more
        configured = ("results/",)
    entries = [*configured, *(output.exclusion for output in identical)]
    if identical:
        note = f"identical in every run, like a downloaded data set: {format_names(list(map(str, identical)))}"
        yield f"{note}. To leave that out of later runs, put this line in {file}:\n{format_outputs_setting(entries)}"
    others = [output for output in outputs if not (output.is_folder or any(same.covers(output) for same in identical))]
    others = [output for output in others if not any(output.covers(other) for other in others if other != output)]
    others = others[:MAX_NAMES]
    if not others:
        return
    note = f"the largest outputs of a run: {format_names(list(map(str, others)))}"
    optional = [output.exclusion for output in others if not is_small_metrics(output.example, output.size)]
    advice = f"Keep only the entries for files that you do not need, and put this line in {file}"
    yield f"{note}. {advice}:\n{format_outputs_setting([*entries, *optional])}" if optional else note
