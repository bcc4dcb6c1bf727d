"""Each group's best setting, and what a reader must know before trusting it."""

from __future__ import annotations

import math
import statistics as plain
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from htsweep import params
from htsweep.names import CHOOSING, CONFIRMING, ROLE
from htsweep.results import notes, sequential, standings, statistics
from htsweep.results.dataset import Dataset
from htsweep.results.formats import cell
from htsweep.results.runs import Record, group
from htsweep.results.standings import OWN_FAULTS, Entry
from htsweep.results.statistics import Estimate
from htsweep.units import plural
from htsweep.values import Command, Key

CLOSE = 0.05  # the p-value from which a rival is not told from the winner
RIM = 0.05  # of a range that was drawn from, at each end
MANY_VALUES = 10  # from which a parameter is taken to be drawn


@dataclass(frozen=True)
class Setting:
    params: params.Params  # those that compete
    choosing: Entry
    confirming: Entry

    @property
    def title(self) -> str:
        return params.label(self.params, self.params) or "its one setting"


@dataclass(frozen=True)
class Winner:
    group: params.Params
    setting: Setting
    confirmed: Estimate | None
    rivals: list[Setting]  # that its seeds cannot tell from it, the best first
    edges: dict[str, str]  # for each parameter that is at one: lowest or highest
    warnings: list[str]

    def as_json(self) -> dict[str, Any]:
        own, confirmed = self.setting, self.confirmed
        return {
            "group": self.group,
            "params": own.params,
            "score": own.choosing.mean,
            "confirmed": confirmed and float(confirmed.value),
            "interval": [float(end) for end in confirmed[1:]] if confirmed and not math.isnan(confirmed.low) else None,
            "seeds": len(own.choosing.scores),
            "confirming_seeds": len(own.confirming.scores),
            "rivals": [{"params": rival.params, "score": rival.choosing.mean} for rival in self.rivals],
            "edges": self.edges,
            "warnings": self.warnings,
            "argv": list(own.choosing.command.argv),
        }


def of(data: Dataset, names: Sequence[str], commands: Mapping[int, Command], chosen: Container[Key]) -> list[Winner]:
    """For each value of `names` that has a score. `commands` are by run, and those that a race has `chosen` win."""
    competing = [name for name in data.varying if name not in (*names, ROLE)]
    winners = []
    for key, records in data.grouped(data.records, names).items():
        settings = [_setting(data, runs, competing, commands) for runs in group(records, competing).values()]
        by_entry = {id(setting.choosing): setting for setting in settings}
        order = [by_entry[id(entry)] for entry in standings.contenders([one.choosing for one in settings], data.lower)]
        if order:
            raced = [one for one in settings if one.choosing.command.key in chosen and one.choosing.scores]
            best = (raced or order)[0]
            shared = {name: value for name, value in zip(names, key) if value is not None}
            passed_over = _passed_over(best, settings, data.lower, is_raced=bool(raced))
            winners.append(_winner(shared, best, order, settings, passed_over))
    return winners


def _setting(data: Dataset, runs: list[Record], competing: list[str], commands: Mapping[int, Command]) -> Setting:
    own = {name: runs[0].params[name] for name in competing if name in runs[0].params}
    command = commands[runs[-1].run]
    confirming = [record for record in runs if record.role == CONFIRMING]
    choosing = [record for record in runs if record.role == CHOOSING]
    return Setting(own, _entry(data, command, choosing), _entry(data, command, confirming))


def _entry(data: Dataset, command: Command, runs: list[Record]) -> Entry:
    return Entry(
        command,
        {record.seed: data.scores[record] for record in runs if record in data.scores},
        crashed=tuple(record.seed for record in runs if record.facts.get("failure") in OWN_FAULTS),
        unscored=tuple(record.seed for record in runs if record.done and record not in data.scores),
    )


def _passed_over(best: Setting, settings: list[Setting], lower: bool, is_raced: bool) -> Iterator[str]:
    """Why the setting with the best mean is not the winner."""
    scored = [one for one in settings if one.choosing.scores]
    if is_raced:  # many were dropped after a seed or two, and the luckiest of those is no news
        scored = [one for one in scored if one.choosing.failures or one.choosing.judged >= best.choosing.judged]
    top = (min if lower else max)([best, *scored], key=lambda one: one.choosing.mean)
    if top is best:
        return
    entry, why = top.choosing, "some of its results came after the race was decided"
    if entry.failures:
        why = f"{entry.failures} of its {entry.judged} runs failed or ended in NaN"
    elif entry.judged < best.choosing.judged:
        why = f"it has only {plural(entry.judged, 'seed')}"
    yield f"{top.title} has a better mean, {cell(entry.mean)}, but {why}"


def _winner(
    shared: params.Params, best: Setting, order: list[Setting], settings: list[Setting], warnings: Iterable[str]
) -> Winner:
    fresh = sorted(best.confirming.scores.values())
    confirmed = statistics.estimate([fresh], statistics.mean) if fresh else None
    rivals = [one for one in order if one is not best and _is_close(one.choosing, best.choosing)]
    edges = {name: edge for name in best.params if (edge := _edge(name, best, settings))}
    return Winner(shared, best, confirmed, rivals, edges, [*warnings, *_warnings(best, edges, len(settings))])


def _is_close(rival: Entry, winner: Entry) -> bool:
    if rival.failures / rival.judged > winner.failures / winner.judged:
        return False
    return sequential.welch(list(rival.scores.values()), list(winner.scores.values())) >= CLOSE


def _edge(name: str, best: Setting, settings: list[Setting]) -> str:
    """Of two values each is at an edge, and nothing lies below a rate or a weight of 0."""
    value, tried = best.params[name], {one.params[name] for one in settings if name in one.params}
    if len(tried) < 3 or not all(type(one) in (int, float) for one in tried):
        return ""
    place, rim = _place(value, sorted(tried)), RIM if len(tried) > MANY_VALUES else 0
    if place <= rim and value != 0:
        return "lowest"
    return "highest" if place >= 1 - rim else ""


def _place(value: float, tried: list[float]) -> float:
    """From 0 to 1, on the scale on which the values are spread more evenly."""
    low, middle, high = tried[0], plain.median(tried), tried[-1]
    if low > 0 and abs(math.log(middle / low) / math.log(high / low) - 0.5) < abs((middle - low) / (high - low) - 0.5):
        return math.log(value / low) / math.log(high / low)
    return (value - low) / (high - low)


def _warnings(best: Setting, edges: Mapping[str, str], settings: int) -> Iterator[str]:
    if not best.confirming.scores and settings > 1:
        yield f"the score is optimistic: the same seeds chose it among {plural(settings, 'setting')}"
    if 1 < len(best.confirming.scores) < statistics.ENOUGH_SEEDS:
        yield notes.FEW_SEEDS
    for entry, role in ((best.choosing, "choosing"), (best.confirming, "confirming")):
        if entry.failures:
            yield f"{entry.failures} of its {entry.judged} {role} runs failed or ended in NaN, and are in no mean"
    for name, edge in edges.items():
        beyond = "lower" if edge == "lowest" else "higher"
        yield f"{params.label(best.params, [name])} is at the edge of the values tried; a {beyond} one may be better"
