"""Notes on the files that a sweep's runs wrote but that were not saved."""

from __future__ import annotations

import json
import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from htsweep.config.settings import Settings
from htsweep.model import units
from htsweep.model.units import plural
from htsweep.run_status import RunStatus
from htsweep.worker import file_patterns
from htsweep.worker.outputs import select_files

MAX_NAMES = 6  # the most names that a note lists
_REASON_TEMPLATES = {
    select_files.UNREADABLE: "{}, which could not be read",
    select_files.LINK: "{}, which is a link to a file that was not saved",
    select_files.SEGMENT: "the copy of {} from before a checkpoint, for lack of disk space, so curves may have a gap",
}


class SkippedOutput(NamedTuple):
    """A file or folder that a run wrote but did not save."""

    run_status: RunStatus
    name: str
    size: int
    files: int
    why: str


def skipped_outputs(run_status: RunStatus) -> list[SkippedOutput]:
    return [SkippedOutput(run_status, *row) for row in run_status.outcome.get("left", ())] if run_status.outcome else []


def make_notes(runs: Sequence[RunStatus], settings: Settings, file: str) -> Iterator[str]:
    """Yield one note for each reason why files were not saved. A note's second line is a setting to paste.

    `settings` are the current settings, and `file` is where `outputs` would have to be changed.
    """
    rows = [row for item in runs for row in skipped_outputs(item)]
    yield from _unfixable_notes(rows)
    # A run that failed because its outputs were too large names the files in its own message.
    others = [row for row in rows if row.why not in _REASON_TEMPLATES and row.run_status.failure != "bad_output"]
    if unknown := [row for row in others if not _is_excluded(row, settings)]:
        yield _not_saved_note(unknown, settings, file)


def _unfixable_notes(rows: list[SkippedOutput]) -> Iterator[str]:
    """Yield notes on files that no change to `outputs` would have saved."""
    for why, template in _REASON_TEMPLATES.items():
        matching = [row for row in rows if row.why == why]
        if not matching:
            continue
        note = f"run {matching[0].run_status.run.number} did not save {template.format(matching[0].name)}"
        if len(matching) > 1:
            note += f" (and {len(matching) - 1:,} more like it, which `status --json` lists)"
        yield note


def _is_excluded(row: SkippedOutput, settings: Settings) -> bool:
    """Return whether `outputs` excludes the file, or was empty at submission or is empty now."""
    at_submission = row.run_status.batch.settings.outputs if row.run_status.batch else None
    if at_submission == () or settings.outputs == ():
        return True
    return file_patterns.match_patterns(settings.outputs or (), row.name) is False


def unlisted_names(run_status: RunStatus) -> list[str]:
    """Return the names of a run's unsaved files that `outputs` neither listed nor excluded."""
    if not run_status.batch:
        return []
    unlisted = [row for row in skipped_outputs(run_status) if row.why == select_files.UNLISTED]
    return [row.name for row in unlisted if not _is_excluded(row, run_status.batch.settings)]


def _not_saved_note(rows: list[SkippedOutput], settings: Settings, file: str) -> str:
    groups = _group_by_pattern(rows)
    sizes = Counter({pattern: sum(row.size for row in group) for pattern, group in groups.items()})
    largest_first = sizes.most_common()
    shown = [f"{_group_name(groups[pattern], pattern)} ({units.format_bytes(size)})" for pattern, size in largest_first]
    note = f"{plural(len({row.run_status.run.number for row in rows}), 'run')} did not save {format_names(shown)}"
    if all(file_patterns.is_saved(settings.outputs, row.name) for row in rows):
        return f"{note}. The current settings save them, so `{_rerun_command(rows)}` would get them"
    exclusion = _as_yaml("!" + largest_first[0][0])
    advice = f"For later runs, put this line in {file}; an entry such as {exclusion} excludes that path instead"
    entries = settings.outputs or ()
    inclusions = list(takewhile(lambda pattern: not pattern.startswith("!"), entries))
    line = format_outputs_setting([*inclusions, *groups, *entries[len(inclusions) :]])  # exclusions stay last
    return f"{note}. {advice}:\n{line}"


def _group_by_pattern(rows: list[SkippedOutput]) -> dict[str, list[SkippedOutput]]:
    """Group files by the entry of `outputs` that would save them. Many entries are merged by file suffix."""
    general = {row.name: file_patterns.generalize(file_patterns.top_folder(row.name)) for row in rows}
    if len(set(general.values())) > MAX_NAMES:
        general = {name: _suffix_pattern(pattern) for name, pattern in general.items()}
    groups: dict[str, list[SkippedOutput]] = {}
    for row in rows:
        groups.setdefault(general[row.name], []).append(row)
    return groups


def _group_name(rows: list[SkippedOutput], pattern: str) -> str:
    names = {row.name for row in rows}
    return names.pop() if len(names) == 1 else pattern


def format_outputs_setting(entries: Sequence[str]) -> str:
    """Return the `outputs` setting with these entries, as a line of YAML."""
    return f"outputs: [{', '.join(map(_as_yaml, dict.fromkeys(entries)))}]"


def _rerun_command(rows: list[SkippedOutput]) -> str:
    spans: list[list[int]] = []
    for number in sorted({row.run_status.run.number for row in rows}):
        if spans and spans[-1][-1] == number - 1:
            spans[-1].append(number)
        else:
            spans.append([number])
    numbers = ",".join(f"{span[0]}-{span[-1]}" if len(span) > 2 else ",".join(map(str, span)) for span in spans)
    batch = rows[0].run_status.batch
    assert batch
    return f"submit {shlex.quote(batch.sweep)} --run {numbers} --rerun"


def _suffix_pattern(name: str) -> str:
    suffix = posixpath.splitext(name)[1]
    return f"*{suffix}" if suffix and "/" not in name else name


def format_names(names: Sequence[str]) -> str:
    return units.format_list(names, MAX_NAMES)


def _as_yaml(pattern: str) -> str:
    plain = re.fullmatch(r"[\w.][\w./-]*", pattern, re.A) and pattern.lower() != "null"
    return pattern if plain else json.dumps(pattern, ensure_ascii=False)
