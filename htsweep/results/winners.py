"""Find each group's best configuration, with the warnings that `htsweep best` prints."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from htsweep import params
from htsweep.names import CHOOSING, CONFIRMING, ROLE
from htsweep.results import choosing, notes, samples, significance, statistics
from htsweep.results.dataset import Dataset
from htsweep.results.formats import cell
from htsweep.results.ranking import Results
from htsweep.results.runs import Key, Record, group
from htsweep.results.significance import Judge
from htsweep.results.statistics import Estimate
from htsweep.units import plural
from htsweep.values import Command

RIM = 0.05  # the fraction at each end of a sampled range that counts as its edge
MANY_VALUES = 10  # a parameter with more values is assumed to be sampled at random


@dataclass(frozen=True)
class Setting:
    """One configuration that competes to be the best of its group."""

    params: params.Params  # only the competing parameters
    runs: list[Record]  # its runs on the choosing seeds
    selected: Results  # their scores in the selection metric
    shown: Results  # their scores in the reported metric
    has_rivals: bool

    @property
    def title(self) -> str:
        return params.label(self.params, self.params) or ("no flag" if self.has_rivals else "the only configuration")

    @property
    def commands(self) -> list[Command]:
        """One command for each fold or other repeat."""
        by_params = {tuple(run.params.items()): run.command for run in self.runs}
        return [command for command in by_params.values() if command]


@dataclass(frozen=True)
class Winner:
    """The best configuration of one group, and the evidence for it."""

    group: params.Params
    setting: Setting
    fresh: Results  # the scores of the confirming seeds
    confirmed: Estimate | None
    rivals: list[Setting]  # configurations that are not significantly worse, the best first
    edges: dict[str, str]  # "lowest" or "highest" for each parameter at the edge of the values tried
    warnings: list[str]

    def as_json(self) -> dict[str, Any]:
        best, confirmed = self.setting, self.confirmed
        return {
            "group": self.group,
            "params": best.params,
            "score": _number(best.shown.mean),
            "selection_score": best.selected.mean,
            "confirmed": confirmed and float(confirmed.value),
            "interval": [float(end) for end in confirmed[1:]] if confirmed and not math.isnan(confirmed.low) else None,
            "seeds": len(best.shown.scores),
            "failed": best.shown.failed,
            "confirming_seeds": len(self.fresh.scores),
            "confirming_failed": self.fresh.failed,
            "rivals": [{"params": rival.params, "score": _number(rival.shown.mean)} for rival in self.rivals],
            "edges": self.edges,
            "warnings": self.warnings,
            "argv": list(best.commands[0].argv),
        }


def _number(value: float) -> float | None:
    return None if math.isnan(value) else value


def of(data: Dataset, names: Sequence[str]) -> list[Winner]:
    """Return the best configuration for each combination of `names` that has a score."""
    competing = [name for name in data.varying if name not in (*names, ROLE)]
    tester, winners = Judge(data.selector, data.tasks), []
    for key, runs in data.grouped(data.records, names).items():
        shared = {name: value for name, value in zip(names, key) if value is not None}
        winners.append(_winner(data, tester, shared, group(runs, competing), competing))
    return list(filter(None, winners))


def _winner(
    data: Dataset,
    tester: Judge,
    shared: params.Params,
    configurations: Mapping[Key, list[Record]],
    competing: list[str],
) -> Winner | None:
    choosing_runs = {key: _with_role(runs, CHOOSING) for key, runs in configurations.items()}
    choosing_runs = {key: runs for key, runs in choosing_runs.items() if runs}
    candidates = {key: _setting(data, runs, competing) for key, runs in choosing_runs.items()}
    order = [candidates[key] for key in choosing.contenders(data, choosing_runs)] if candidates else []
    if not order:
        return None
    best, tried = order[0], list(candidates.values())
    confirming_runs = _with_role(configurations[best.runs[0].key(competing)], CONFIRMING)
    sample, confirming = samples.sample(data, confirming_runs, data.scores), data.results(confirming_runs)
    is_confirmed = bool(sample) and not samples.ignores_seed(data, [*best.runs, *confirming_runs])
    edges = {name: edge for name in best.params if (edge := _edge(name, best, tried))}
    warnings = [
        *_passed_over(best, tried, data.selector.lower, is_tuned=choosing.has_won(data, best.runs)),
        *_optimism(data, len(tried), is_confirmed),
        *notes.few_seeds(sample),
        *_warnings(best, confirming, edges),
    ]
    confirmed = statistics.estimate([sample], statistics.mean) if sample else None
    return Winner(shared, best, confirming, confirmed, _close(tester, best, order), edges, warnings)


def _with_role(runs: list[Record], role: str) -> list[Record]:
    return [run for run in runs if run.role == role]


def _setting(data: Dataset, runs: list[Record], competing: list[str]) -> Setting:
    values = {name: runs[0].params[name] for name in competing if name in runs[0].params}
    return Setting(values, runs, data.selector.results(runs), data.results(runs), bool(competing))


def _passed_over(best: Setting, candidates: list[Setting], lower: bool, is_tuned: bool) -> Iterator[str]:
    """Yield a warning if another configuration has a better mean than the winner, with the reason why it lost."""
    scored, tried = [candidate for candidate in candidates if candidate.selected.scores], len(best.selected.runs)
    if is_tuned:  # tuning dropped many after a seed or two, and some of those were just lucky
        scored = [
            candidate for candidate in scored if candidate.selected.failed or len(candidate.selected.runs) >= tried
        ]
    top = (min if lower else max)([best, *scored], key=lambda candidate: candidate.selected.mean)
    if top is best:
        return
    results = top.selected
    reason = "some results came after tuning decided" if is_tuned else "not on the shared repeats"
    if results.failed:
        reason = f"{results.failed} of its {len(results.runs)} runs failed or ended in NaN"
    elif len(results.runs) < tried:
        reason = f"it has only {plural(len(results.runs), 'run' if results.runs[0][0] else 'seed')}"
    yield f"{top.title} has a better mean, {cell(results.mean)}, but {reason}"


def _close(tester: Judge, best: Setting, order: list[Setting]) -> list[Setting]:
    """Return the candidates that are neither significantly worse than the winner nor much less reliable."""
    runs = {id(candidate): list(filter(tester.scores.__contains__, candidate.runs)) for candidate in (best, *order)}
    is_best_reliable = tester.merit(runs[id(best)]).is_reliable
    rivals = [
        candidate
        for candidate in order
        if candidate is not best and tester.merit(runs[id(candidate)]).is_reliable >= is_best_reliable
    ]
    pairs = (tester.pair(runs[id(candidate)], runs[id(best)])._replace(ends=None) for candidate in rivals)
    tests = [tester.test([pair], statistics.mean, tester.data.lower) for pair in pairs]
    return [candidate for candidate, winner in zip(rivals, significance.winners(tests)) if winner <= 0]


def _edge(name: str, best: Setting, candidates: list[Setting]) -> str:
    """Return "lowest" or "highest" if the winner's value is at the edge of the values tried, and otherwise "".

    With only two values both are edges, and nothing lies below a rate or a weight of 0, so those do not count.
    """
    value = best.params[name]
    tried = {candidate.params[name] for candidate in candidates if name in candidate.params}
    if len(tried) < 3 or not all(type(other) in (int, float) for other in tried):
        return ""
    place, rim = _place(value, sorted(tried)), RIM if len(tried) > MANY_VALUES else 0
    if place <= rim and value != 0:
        return "lowest"
    return "highest" if place >= 1 - rim else ""


def _place(value: float, tried: list[float]) -> float:
    """Return the value's position from 0 to 1, on a linear or log scale, whichever spreads the values more evenly."""
    low, middle, high = tried[0], median(tried), tried[-1]
    if low > 0 and abs(math.log(middle / low) / math.log(high / low) - 0.5) < abs((middle - low) / (high - low) - 0.5):
        return math.log(value / low) / math.log(high / low)
    return (value - low) / (high - low)


def _optimism(data: Dataset, candidates: int, is_confirmed: bool) -> Iterator[str]:
    if candidates > 1 and not is_confirmed and data.selector is data:
        yield f"the score is optimistic: the same seeds chose it among {plural(candidates, 'configuration')}"


def _warnings(best: Setting, confirming: Results, edges: Mapping[str, str]) -> Iterator[str]:
    for results, role in ((best.shown, "choosing"), (confirming, "confirming")):
        if results.failed:
            yield f"{results.failed} of its {len(results.runs)} {role} runs failed or diverged; the mean is of the rest"
    for name, edge in edges.items():
        beyond = "lower" if edge == "lowest" else "higher"
        yield f"{params.label(best.params, [name])} is at the edge of the values tried; a {beyond} one may be better"
