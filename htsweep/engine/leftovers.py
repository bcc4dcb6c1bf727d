"""Notes on the files that a sweep's runs wrote and that were not saved."""

from __future__ import annotations

import json
import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from htsweep import units
from htsweep.config.settings import Settings
from htsweep.states import RunStatus
from htsweep.units import plural
from htsweep.worker import outputs, patterns

NAMED = 6
_WHY = {
    outputs.UNREADABLE: "{}, which could not be read",
    outputs.LINK: "{}, which is a link to no saved file",
    outputs.STRETCH: "the copy of {} from before a checkpoint, for lack of room, so its curves may have a gap",
}


class Left(NamedTuple):
    item: RunStatus
    name: str
    size: int
    files: int
    why: str


def left(item: RunStatus) -> list[Left]:
    return [Left(item, *row) for row in item.outcome.get("left", ())] if item.outcome else []


def notes(runs: Sequence[RunStatus], settings: Settings, file: str) -> Iterator[str]:
    """A note of each kind, however many runs it is true of. A second line is one to paste.

    `settings` are today's, and `file` is where `outputs` would have to be changed.
    """
    rows = [row for item in runs for row in left(item)]
    yield from _mishaps(rows)
    # A run that failed for its size names the files itself.
    others = [row for row in rows if row.why not in _WHY and row.item.failure != "bad_output"]
    if unknown := [row for row in others if not _accepted(row, settings)]:
        yield _not_saved(unknown, settings, file)


def _mishaps(rows: list[Left]) -> Iterator[str]:
    """Notes on what no change to `outputs` would have saved."""
    for why, words in _WHY.items():
        some = [row for row in rows if row.why == why]
        if not some:
            continue
        note = f"run {some[0].item.run.number} did not save {words.format(some[0].name)}"
        if len(some) > 1:
            note += f" (and {len(some) - 1:,} more like it, which `status --json` lists)"
        yield note


def _accepted(row: Left, settings: Settings) -> bool:
    """Whether the user has said, then or since, that this need not be saved."""
    then = row.item.batch.settings.outputs if row.item.batch else None
    if then == () or settings.outputs == ():
        return True
    return patterns.verdict(settings.outputs or (), row.name) is False


def unheeded(item: RunStatus) -> list[str]:
    """The names of what a run did not save, and that `outputs` neither named nor excluded."""
    if not item.batch:
        return []
    settings = item.batch.settings
    return [row.name for row in left(item) if row.why == outputs.UNLISTED and not _accepted(row, settings)]


def _not_saved(rows: list[Left], settings: Settings, file: str) -> str:
    groups = _by_pattern(rows)
    sizes = Counter({pattern: sum(row.size for row in some) for pattern, some in groups.items()})
    largest_first = sizes.most_common()
    shown = [f"{_name_for(groups[pattern], pattern)} ({units.show_bytes(size)})" for pattern, size in largest_first]
    note = f"{plural(len({row.item.run.number for row in rows}), 'run')} did not save {listed(shown)}"
    if all(patterns.is_saved(settings.outputs, row.name) for row in rows):
        return f"{note}. Today's settings save them, so `{_rerun(rows)}` would get them"
    refusal = _as_yaml("!" + largest_first[0][0])
    advice = f"For later runs, put this line in {file}; an entry such as {refusal} excludes that path instead"
    given = settings.outputs or ()
    wanted = list(takewhile(lambda pattern: not pattern.startswith("!"), given))
    return f"{note}. {advice}:\n{outputs_line([*wanted, *groups, *given[len(wanted) :]])}"  # exclusions stay last


def _by_pattern(rows: list[Left]) -> dict[str, list[Left]]:
    """By the entry of `outputs` that would save them."""
    general = {row.name: patterns.general(patterns.top_of(row.name)) for row in rows}
    fewer = _fewer(set(general.values()))
    groups: dict[str, list[Left]] = {}
    for row in rows:
        groups.setdefault(fewer[general[row.name]], []).append(row)
    return groups


def _name_for(rows: list[Left], pattern: str) -> str:
    names = {row.name for row in rows}
    return names.pop() if len(names) == 1 else pattern


def outputs_line(entries: Sequence[str]) -> str:
    return f"outputs: [{', '.join(map(_as_yaml, dict.fromkeys(entries)))}]"


def _rerun(rows: list[Left]) -> str:
    """The command that repeats these runs, and no others."""
    spans: list[list[int]] = []
    for number in sorted({row.item.run.number for row in rows}):
        if spans and spans[-1][-1] == number - 1:
            spans[-1].append(number)
        else:
            spans.append([number])
    numbers = ",".join(f"{span[0]}-{span[-1]}" if len(span) > 2 else ",".join(map(str, span)) for span in spans)
    batch = rows[0].item.batch
    assert batch
    return f"submit {shlex.quote(batch.sweep)} --run {numbers} --rerun"


def _fewer(names: Collection[str]) -> dict[str, str]:
    """Where there are many patterns, those of files give way to their endings."""
    if len(names) <= NAMED:
        return {name: name for name in names}
    return {name: _by_ending(name) for name in names}


def _by_ending(name: str) -> str:
    ending = posixpath.splitext(name)[1]
    return f"*{ending}" if ending and "/" not in name else name


def listed(names: Sequence[str]) -> str:
    return units.listed(names, NAMED)


def _as_yaml(pattern: str) -> str:
    plain = re.fullmatch(r"[\w.][\w./-]*", pattern, re.A) and pattern.lower() != "null"
    return pattern if plain else json.dumps(pattern, ensure_ascii=False)
