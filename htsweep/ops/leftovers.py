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
from htsweep.ops.tracker import RunStatus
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
    telling = [item for item in runs if item.outcome and ("gathered" in item.outcome or "left" in item.outcome)]
    gathered = [item.outcome["gathered"] for item in telling if item.outcome and "gathered" in item.outcome]
    home = sorted(set(_fewer({name for names in gathered for name in names}).values()))
    if gathered:
        count = plural(len(gathered), "run")
        yield f"results/ was empty, so what {count} made came home by itself: {_listed(home)}"
    rows = [row for item in telling for row in left(item)]
    for why, words in _WHY.items():
        if some := [row for row in rows if row.why == why]:
            others = f" (and {len(some) - 1:,} more like it, which `status --json` lists)" if some[1:] else ""
            yield f"run {some[0].item.run.number} left behind {words.format(some[0].name)}{others}"
    if unknown := [row for row in rows if row.why not in _WHY and not _accepted(row, settings)]:
        yield _left_behind(unknown, home, settings, file)


def _accepted(row: Left, settings: Settings) -> bool:
    """Whether the user has said, then or since, that this need not come home."""
    then = row.item.batch.settings.outputs if row.item.batch else None
    return () in (then, settings.outputs) or patterns.verdict(settings.outputs or (), row.name) is False


def unheeded(item: RunStatus) -> list[str]:
    """The names of what a run left behind that its user had neither asked for nor given up."""
    batch = item.batch
    return [
        row.name for row in left(item) if batch and row.why == outputs.UNLISTED and not _accepted(row, batch.settings)
    ]


def _left_behind(rows: list[Left], home: list[str], settings: Settings, file: str) -> str:
    given = settings.outputs or ()
    general = {row.name: patterns.general(patterns.top_of(row.name)) for row in rows}
    fewer = _fewer(set(general.values()))
    groups: dict[str, list[Left]] = {}
    for row in rows:
        groups.setdefault(fewer[general[row.name]], []).append(row)
    sizes = Counter({pattern: sum(row.size for row in some) for pattern, some in groups.items()})
    shown = []
    for pattern, size in sizes.most_common():
        names = {row.name for row in groups[pattern]}
        shown.append(f"{names.pop() if len(names) == 1 else pattern} ({units.show_bytes(size)})")
    note = f"{plural(len({row.item.run.number for row in rows}), 'run')} left behind {_listed(shown)}"
    if limits := [row.item.batch.settings for row in rows if row.why == outputs.TOO_LARGE and row.item.batch]:
        note += f", since only {units.show_bytes(round(limits[0].max_outputs * units.GB))} a run comes home by itself"
    if all(patterns.verdict(given, row.name) for row in rows):
        return f"{note}. `outputs` names them now, so `{_rerun(rows)}` would bring them home"
    wanted = list(takewhile(lambda pattern: not pattern.startswith("!"), given))  # what is given up must stay last
    line = ", ".join(map(_as_yaml, dict.fromkeys([*wanted, *home, *groups, *given[len(wanted) :]])))
    refusal = _as_yaml("!" + sizes.most_common(1)[0][0])
    advice = f"For later runs, put this line in {file}; an entry such as {refusal} gives that path up instead"
    return f"{note}. {advice}:\noutputs: [{line}]"


def _rerun(rows: list[Left]) -> str:
    """The command that repeats these runs, and no others."""
    spans: list[list[int]] = []
    for number in sorted({row.item.run.number for row in rows}):
        if spans and spans[-1][-1] == number - 1:
            spans[-1].append(number)
        else:
            spans.append([number])
    listed = ",".join(f"{span[0]}-{span[-1]}" if span[2:] else ",".join(map(str, span)) for span in spans)
    batch = rows[0].item.batch
    assert batch
    return f"submit {shlex.quote(batch.sweep)} --run {listed} --rerun"


def _fewer(names: Collection[str]) -> dict[str, str]:
    """Where there are many patterns, those of files give way to their endings."""
    endings = {name: posixpath.splitext(name)[1] for name in names if len(names) > NAMED and "/" not in name}
    return {name: f"*{endings[name]}" if endings.get(name) else name for name in names}


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:NAMED]) + (f" and {len(names) - NAMED:,} more" if names[NAMED:] else "")


def _as_yaml(pattern: str) -> str:
    plain = re.fullmatch(r"[\w.][\w./-]*", pattern, re.A) and pattern.lower() != "null"
    return pattern if plain else json.dumps(pattern, ensure_ascii=False)
