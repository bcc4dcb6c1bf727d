"""What a sweep's runs made outside results/: which of it came home by itself, and which was left behind."""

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
    outputs.LINK: "{}, which is a link to nothing that came home",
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
    gathered = [item.outcome["gathered"] for item in runs if item.outcome and "gathered" in item.outcome]
    home = sorted(set(_fewer({name for names in gathered for name in names}).values()))
    if gathered:
        count = plural(len(gathered), "run")
        yield f"the runs' own results/ was empty, so what {count} made came home by itself: {_listed(home)}"
    rows = [row for item in runs for row in left(item)]
    yield from _mishaps(rows)
    if unknown := [row for row in rows if row.why not in _WHY and not _accepted(row, settings)]:
        yield _left_behind(unknown, home, settings, file)


def _mishaps(rows: list[Left]) -> Iterator[str]:
    """Notes on what no change to `outputs` would have brought home."""
    for why, words in _WHY.items():
        some = [row for row in rows if row.why == why]
        if not some:
            continue
        note = f"run {some[0].item.run.number} left behind {words.format(some[0].name)}"
        if len(some) > 1:
            note += f" (and {len(some) - 1:,} more like it, which `status --json` lists)"
        yield note


def _accepted(row: Left, settings: Settings) -> bool:
    """Whether the user has said, then or since, that this need not come home."""
    then = row.item.batch.settings.outputs if row.item.batch else None
    if then == () or settings.outputs == ():
        return True
    return patterns.verdict(settings.outputs or (), row.name) is False


def unheeded(item: RunStatus) -> list[str]:
    """The names of what a run left behind that its user had neither asked for nor given up."""
    if not item.batch:
        return []
    settings = item.batch.settings
    return [row.name for row in left(item) if row.why == outputs.UNLISTED and not _accepted(row, settings)]


def _left_behind(rows: list[Left], home: list[str], settings: Settings, file: str) -> str:
    given = settings.outputs or ()
    groups = _by_pattern(rows)
    sizes = Counter({pattern: sum(row.size for row in some) for pattern, some in groups.items()})
    largest_first = sizes.most_common()
    shown = [f"{_name_for(groups[pattern], pattern)} ({units.show_bytes(size)})" for pattern, size in largest_first]
    runs = plural(len({row.item.run.number for row in rows}), "run")
    note = f"{runs} left behind {_listed(shown)}{_limit_reached(rows)}"
    if all(patterns.verdict(given, row.name) for row in rows):
        return f"{note}. `outputs` names them now, so `{_rerun(rows)}` would bring them home"
    largest, _ = largest_first[0]
    refusal = _as_yaml("!" + largest)
    advice = f"For later runs, put this line in {file}; an entry such as {refusal} gives that path up instead"
    return f"{note}. {advice}:\n{_outputs_line(given, [*home, *groups])}"


def _by_pattern(rows: list[Left]) -> dict[str, list[Left]]:
    """By the entry of `outputs` that would bring them home."""
    general = {row.name: patterns.general(patterns.top_of(row.name)) for row in rows}
    fewer = _fewer(set(general.values()))
    groups: dict[str, list[Left]] = {}
    for row in rows:
        groups.setdefault(fewer[general[row.name]], []).append(row)
    return groups


def _name_for(rows: list[Left], pattern: str) -> str:
    names = {row.name for row in rows}
    return names.pop() if len(names) == 1 else pattern


def _limit_reached(rows: list[Left]) -> str:
    for row in rows:
        if row.why == outputs.TOO_LARGE and row.item.batch:
            limit = units.show_bytes(round(row.item.batch.settings.max_outputs * units.GB))
            return f", since only {limit} a run comes home by itself"
    return ""


def _outputs_line(given: Sequence[str], added: list[str]) -> str:
    wanted = list(takewhile(lambda pattern: not pattern.startswith("!"), given))
    from_first_refusal = given[len(wanted) :]  # what is given up must stay last
    entries = dict.fromkeys([*wanted, *added, *from_first_refusal])
    return f"outputs: [{', '.join(map(_as_yaml, entries))}]"


def _rerun(rows: list[Left]) -> str:
    """The command that repeats these runs, and no others."""
    spans: list[list[int]] = []
    for number in sorted({row.item.run.number for row in rows}):
        if spans and spans[-1][-1] == number - 1:
            spans[-1].append(number)
        else:
            spans.append([number])
    listed = ",".join(f"{span[0]}-{span[-1]}" if len(span) > 2 else ",".join(map(str, span)) for span in spans)
    batch = rows[0].item.batch
    assert batch
    return f"submit {shlex.quote(batch.sweep)} --run {listed} --rerun"


def _fewer(names: Collection[str]) -> dict[str, str]:
    """Where there are many patterns, those of files give way to their endings."""
    if len(names) <= NAMED:
        return {name: name for name in names}
    return {name: _by_ending(name) for name in names}


def _by_ending(name: str) -> str:
    ending = posixpath.splitext(name)[1]
    return f"*{ending}" if ending and "/" not in name else name


def _listed(names: Sequence[str]) -> str:
    listed = ", ".join(names[:NAMED])
    if len(names) > NAMED:
        listed += f" and {len(names) - NAMED:,} more"
    return listed


def _as_yaml(pattern: str) -> str:
    plain = re.fullmatch(r"[\w.][\w./-]*", pattern, re.A) and pattern.lower() != "null"
    return pattern if plain else json.dumps(pattern, ensure_ascii=False)
