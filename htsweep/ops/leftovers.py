"""What a sweep's runs made outside results/: which of it came home by itself, and which was left behind."""

from __future__ import annotations

import glob
import json
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from htsweep import units
from htsweep.config.settings import Settings
from htsweep.ops.tracker import RunStatus
from htsweep.units import plural
from htsweep.worker import outputs, patterns

NAMED = 6
_WHY = {outputs.UNREADABLE: "could not be read", outputs.LINK: "is a link to nothing that came home"}


class Left(NamedTuple):
    item: RunStatus
    name: str
    size: int
    files: int
    why: str


def left(item: RunStatus) -> list[Left]:
    return [Left(item, *row) for row in item.outcome.get("left", ())] if item.outcome else []


def notes(runs: Sequence[RunStatus], settings: Settings) -> Iterator[str]:
    """A note of each kind, however many runs it is true of. `settings` are today's. A second line is one to paste."""
    telling = [item for item in runs if item.outcome and ("gathered" in item.outcome or "left" in item.outcome)]
    gathered = [item.outcome["gathered"] for item in telling if item.outcome and "gathered" in item.outcome]
    home = _patterns(name for names in gathered for name in names)
    if gathered:
        count = plural(len(gathered), "run")
        yield f"results/ was empty, so what {count} made came home by itself: {_listed(home)}"
    rows = [row for item in telling for row in left(item)]
    for why, words in _WHY.items():
        if some := [row for row in rows if row.why == why]:
            others = f" (and {len(some) - 1:,} more like it, which `status --json` lists)" if some[1:] else ""
            yield f"run {some[0].item.run.number} left behind {some[0].name}, which {words}{others}"
    if unknown := [row for row in rows if row.why not in _WHY and not _accepted(row, settings)]:
        yield _left_behind(unknown, [*(settings.outputs or ()), *home], settings)


def _accepted(row: Left, settings: Settings) -> bool:
    """Whether the user has said, then or since, that this need not come home."""
    then = row.item.batch.settings.outputs if row.item.batch else None
    return () in (then, settings.outputs) or patterns.verdict(settings.outputs or (), row.name) is False


def _left_behind(rows: list[Left], kept: list[str], settings: Settings) -> str:
    pattern_of = _general({outputs.top_of(row.name) for row in rows})
    groups: dict[str, list[Left]] = {}
    for row in rows:
        groups.setdefault(pattern_of[outputs.top_of(row.name)], []).append(row)
    sizes = Counter({pattern: sum(row.size for row in some) for pattern, some in groups.items()})
    shown = []
    for pattern, size in sizes.most_common():
        names = {row.name for row in groups[pattern]}
        shown.append(f"{names.pop() if len(names) == 1 else pattern} ({units.show_bytes(size)})")
    note = f"{plural(len({row.item.run.number for row in rows}), 'run')} left behind {_listed(shown)}"
    if limits := [row.item.batch.settings for row in rows if row.why == outputs.TOO_LARGE and row.item.batch]:
        note += f", since only {units.show_bytes(round(limits[0].max_outputs * units.GB))} a run comes home by itself"
    if all(patterns.verdict(settings.outputs or (), row.name) for row in rows):
        return f"{note}. `outputs` names them now, so `submit --rerun` would bring them home"
    line = ", ".join(map(_as_yaml, dict.fromkeys([*kept, *groups])))
    refusal = _as_yaml("!" + sizes.most_common(1)[0][0])
    return f"{note}. For later runs, put this in htsweep.yaml, or write {refusal} to do without one:\noutputs: [{line}]"


def _general(names: Collection[str]) -> dict[str, str]:
    """A pattern for each name that will suit other runs too, whose names may hold another seed or time."""
    shapes = {name: re.sub(r"\d+([-_.:]\d+)*", "*", name if "*" in name else glob.escape(name)) for name in names}
    alike = Counter(shapes.values())
    found = {name: shape if alike[shape] > 1 or "*" in name else glob.escape(name) for name, shape in shapes.items()}
    if len(set(found.values())) > NAMED:
        for name in found:
            if "/" not in name and (suffix := posixpath.splitext(name)[1]):
                found[name] = "*" + suffix
    return found


def _patterns(names: Iterable[str]) -> list[str]:
    return sorted(set(_general(set(names)).values()))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:NAMED]) + (f" and {len(names) - NAMED:,} more" if names[NAMED:] else "")


def _as_yaml(pattern: str) -> str:
    plain = re.fullmatch(r"[\w.][\w./-]*", pattern, re.A) and pattern.lower() != "null"
    return pattern if plain else json.dumps(pattern, ensure_ascii=False)
