"""Each group's best setting, and what a reader must know before trusting it."""

from __future__ import annotations

import math
import statistics as plain
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from htsweep import params
from htsweep.names import CHOOSING, CONFIRMING, ROLE
from htsweep.results import choosing, notes, samples, significance, statistics
from htsweep.results.dataset import Dataset
from htsweep.results.formats import cell
from htsweep.results.ranking import Results
from htsweep.results.runs import Record, group
from htsweep.results.significance import Judge
from htsweep.results.statistics import Estimate
from htsweep.units import plural
from htsweep.values import Command, Key

RIM = 0.05  # of a range that was drawn from, at each end
MANY_VALUES = 10  # from which a parameter is taken to be drawn


@dataclass(frozen=True)
class Setting:
    params: params.Params  # those that compete
    runs: list[Record]  # those that had a say in choosing
    selected: Results  # what they gave in the metric that selects
    shown: Results  # and in the one that is shown
    has_rivals: bool

    @property
    def title(self) -> str:
        return params.label(self.params, self.params) or ("no flag" if self.has_rivals else "its one setting")

    @property
    def commands(self) -> list[Command]:
        """One for each fold or other repeat."""
        found = {tuple(record.params.items()): record.command for record in self.runs}
        return [command for command in found.values() if command]


@dataclass(frozen=True)
class Winner:
    group: params.Params
    setting: Setting
    fresh: Results  # of the seeds that confirm it
    confirmed: Estimate | None
    rivals: list[Setting]  # that its seeds cannot tell from it, the best first
    edges: dict[str, str]  # for each parameter that is at one: lowest or highest
    warnings: list[str]

    def as_json(self) -> dict[str, Any]:
        own, confirmed = self.setting, self.confirmed
        return {
            "group": self.group,
            "params": own.params,
            "score": _number(own.shown.mean),
            "selection_score": own.selected.mean,
            "confirmed": confirmed and float(confirmed.value),
            "interval": [float(end) for end in confirmed[1:]] if confirmed and not math.isnan(confirmed.low) else None,
            "seeds": len(own.shown.scores),
            "failed": own.shown.failed,
            "confirming_seeds": len(self.fresh.scores),
            "confirming_failed": self.fresh.failed,
            "rivals": [{"params": rival.params, "score": _number(rival.shown.mean)} for rival in self.rivals],
            "edges": self.edges,
            "warnings": self.warnings,
            "argv": list(own.commands[0].argv),
        }


def _number(value: float) -> float | None:
    return None if math.isnan(value) else value


def of(data: Dataset, names: Sequence[str]) -> list[Winner]:
    """Return the best setting for each value of `names` that has a score."""
    competing = [name for name in data.varying if name not in (*names, ROLE)]
    judge, winners = Judge(data.selector, data.tasks), []
    for key, records in data.grouped(data.records, names).items():
        shared = {name: value for name, value in zip(names, key) if value is not None}
        winners.append(_winner(data, judge, shared, group(records, competing), competing))
    return list(filter(None, winners))


def _winner(
    data: Dataset,
    judge: Judge,
    shared: params.Params,
    configurations: Mapping[Key, list[Record]],
    competing: list[str],
) -> Winner | None:
    runs = {key: own for key, records in configurations.items() if (own := _with_role(records, CHOOSING))}
    settings = {key: _setting(data, own, competing) for key, own in runs.items()}
    if not (runs and (order := [settings[key] for key in choosing.contenders(data, runs)])):
        return None
    every, best = list(settings.values()), order[0]
    fresh = _with_role(configurations[best.runs[0].key(competing)], CONFIRMING)
    sample, results = samples.sample(data, fresh, data.scores), data.results(fresh)
    edges = {name: edge for name in best.params if (edge := _edge(name, best, every))}
    warnings = [
        *_passed_over(best, every, data.selector.lower, is_raced=choosing.has_won(data, best.runs)),
        *_optimism(
            data, len(every), is_confirmed=bool(sample) and not samples.ignores_seed(data, [*best.runs, *fresh])
        ),
        *notes.few_seeds(sample),
        *_warnings(best, results, edges),
    ]
    confirmed = statistics.estimate([sample], statistics.mean) if sample else None
    return Winner(shared, best, results, confirmed, _close(judge, best, order), edges, warnings)


def _with_role(runs: list[Record], role: str) -> list[Record]:
    return [record for record in runs if record.role == role]


def _setting(data: Dataset, runs: list[Record], competing: list[str]) -> Setting:
    own = {name: runs[0].params[name] for name in competing if name in runs[0].params}
    return Setting(own, runs, data.selector.results(runs), data.results(runs), bool(competing))


def _passed_over(best: Setting, settings: list[Setting], lower: bool, is_raced: bool) -> Iterator[str]:
    """Why the setting with the best mean is not the winner."""
    scored, tried = [one for one in settings if one.selected.scores], len(best.selected.runs)
    if is_raced:  # many were dropped after a seed or two, and the luckiest of those is no news
        scored = [one for one in scored if one.selected.failed or len(one.selected.runs) >= tried]
    top = (min if lower else max)([best, *scored], key=lambda one: one.selected.mean)
    if top is best:
        return
    results = top.selected
    why = "some of its results came after the race was decided" if is_raced else "not on the repeats that all have"
    if results.failed:
        why = f"{results.failed} of its {len(results.runs)} runs failed or ended in NaN"
    elif len(results.runs) < tried:
        why = f"it has only {plural(len(results.runs), 'run' if results.runs[0][0] else 'seed')}"
    yield f"{top.title} has a better mean, {cell(results.mean)}, but {why}"


def _close(judge: Judge, best: Setting, order: list[Setting]) -> list[Setting]:
    """Return the rivals that are not significantly worse than the winner, nor far less reliable."""
    runs = {id(one): list(filter(judge.scores.__contains__, one.runs)) for one in (best, *order)}
    least = judge.merit(runs[id(best)]).is_reliable
    rivals = [one for one in order if one is not best and judge.merit(runs[id(one)]).is_reliable >= least]
    pairs = (judge.pair(runs[id(one)], runs[id(best)])._replace(ends=None) for one in rivals)
    tests = [judge.test([pair], statistics.mean, judge.data.lower) for pair in pairs]
    return [one for one, winner in zip(rivals, significance.winners(tests)) if winner <= 0]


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


def _optimism(data: Dataset, settings: int, is_confirmed: bool) -> Iterator[str]:
    if settings > 1 and not is_confirmed and data.selector is data:
        yield f"the score is optimistic: the same seeds chose it among {plural(settings, 'setting')}"


def _warnings(best: Setting, fresh: Results, edges: Mapping[str, str]) -> Iterator[str]:
    for results, role in ((best.shown, "choosing"), (fresh, "confirming")):
        if results.failed:
            yield f"{results.failed} of its {len(results.runs)} {role} runs failed or diverged; the mean is of the rest"
    for name, edge in edges.items():
        beyond = "lower" if edge == "lowest" else "higher"
        yield f"{params.label(best.params, [name])} is at the edge of the values tried; a {beyond} one may be better"
