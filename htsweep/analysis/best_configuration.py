"""Select the best configurations, for --best-over, --select-by and `htsweep best`.

They are selected by the selection metric, which may differ from the reported one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from htsweep.analysis import methods_and_tasks, notes, ranking
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.ranking import ConfigScores
from htsweep.analysis.run_result import GroupKey, RunResult, group_by, varying_within
from htsweep.analysis.stats import estimates, samples, significance
from htsweep.analysis.stats.estimates import Estimate
from htsweep.analysis.stats.significance import SignificanceTester
from htsweep.analysis.tables.formats import format_cell
from htsweep.model import parameters
from htsweep.model.constants import ROLE_CHOOSING, ROLE_CONFIRMING, SEED_ROLE
from htsweep.model.errors import HtsweepError
from htsweep.model.units import plural
from htsweep.model.values import Command

_MAX_LISTED = 4  # the most selected values that a note lists
_EDGE_FRACTION = 0.05  # the fraction at each end of a sampled range that counts as its edge
_MANY_VALUES = 10  # a parameter with more values is assumed to be sampled at random


def _rank_configurations(data: Dataset, candidates: Mapping[GroupKey, list[RunResult]]) -> list[GroupKey]:
    """Return the candidates that could be named the best, the best first. A winner of tuning stays first."""
    selector = data.selection_dataset
    selector.require_direction()
    tasks = {run.key(data.task_params) for runs in candidates.values() for run in runs}
    worst_scores = (selector.worst_scores.get(task, math.nan) for task in tasks)
    penalty = ranking.worst_score(worst_scores, selector.lower_is_better)
    results = {key: selector.collect_scores(runs) for key, runs in candidates.items()}
    order = ranking.rank_contenders(results, penalty, selector.lower_is_better)
    won = [key for key, runs in candidates.items() if _won_tuning(data, runs) and results[key].scores]
    return list(dict.fromkeys([*won, *order])) if len(won) == 1 else order


def _won_tuning(data: Dataset, runs: Sequence[RunResult]) -> bool:
    """Return whether tuning chose the configuration of these runs, by the same score that selects now."""
    selector = data.selection_dataset
    scores = [(name, selector.direction.lower) for name in selector.stored_score_names]
    return all(run.winning_score in scores for run in runs)


def keep_best_values(data: Dataset, typed: Sequence[str]) -> Dataset:
    """Keep only each method's best values of the typed parameters on each task (--best-over)."""
    names = data.resolve_params(typed)
    if task := next((name for name in names if name in data.task_params), None):
        hint = "name another task with --task"
        raise HtsweepError(f"{task} is the task, and scores of two tasks cannot be ranked", hint)
    if repeat := next((name for name in names if name in data.repeats), None):
        raise HtsweepError(f"{repeat} is a repeat, and not a choice", "if it is a choice, set `repeats: []`")
    others = [*data.task_params, *(name for name in methods_and_tasks.guess_method_params(data) if name not in names)]
    groups = data.group_for_display(data.runs, others)
    if not varying_within(groups.values(), names):
        hint = "name the parameters that change with it too, as in --best-over lr,batch-size"
        raise HtsweepError(f"no method has several values of {', '.join(names)} on one task", hint)
    return _keep_best(data, {data.format_title(others, key): runs for key, runs in groups.items()}, names)


def select_per_group(data: Dataset, groups: Mapping[str, list[RunResult]]) -> Dataset:
    """If the user has named a metric to select by, keep the best configuration of each group on each task."""
    if not any(run.select_by.name for run in data.runs):
        return data
    by_task = {
        " ".join([title, *([data.format_title(data.task_params, task)] if data.task_params else [])]): runs
        for title, group_runs in groups.items()
        for task, runs in group_by(group_runs, data.task_params).items()
    }
    names = [name for name in varying_within(by_task.values(), data.varying) if name not in data.never_pooled]
    return _keep_best(data, by_task, names) if names else data


def select_per_method(data: Dataset, typed: Sequence[str]) -> Dataset:
    """Apply `select_per_group` to the methods that the typed parameters define."""
    names = methods_and_tasks.choose_method_params(data, typed)
    methods = {data.format_title(names, key): runs for key, runs in group_by(data.runs, names).items()}
    return select_per_group(data, methods)


def _keep_best(data: Dataset, groups: Mapping[str, list[RunResult]], names: list[str]) -> Dataset:
    """Keep only the best values of the named parameters in each group, and add a note about them."""
    kept, choices = set(data.runs), {}
    for title, runs in groups.items():
        candidates = group_by(runs, names)
        if len(candidates) > 1:
            best = (_rank_configurations(data, candidates) or list(candidates))[0]
            choices[title] = data.format_title(names, best)
            kept -= set(runs) - set(candidates[best])
    where = " on each task" if len(group_by(data.runs, data.task_params)) > 1 else ""
    how = "which is optimistic, since the same runs choose and are scored"
    if data.selection_dataset is not data:
        how = f"chosen by {data.selection_dataset.score_label}"
    elif data.shown:
        how = f"chosen by the first metric, {data.score_label}, {how}"
    shown = ", ".join(map(data.display_names.name_label, names))
    note = f"each method is shown at its best {shown}{where} ({_describe_choices(choices)}), {how}"
    selection_notes = [*data.selection_notes, note]
    return replace(data.subset(kept), selection_notes=selection_notes, best_over=names, superset=data.superset or data)


def _describe_choices(choices: dict[str, str]) -> str:
    if len(set(choices.values())) == 1:
        return next(iter(choices.values()))
    if len(choices) > _MAX_LISTED:
        return "a table with a row for each configuration lists them"
    return ", ".join(f"{value} for {title}" for title, value in choices.items())


@dataclass(frozen=True)
class Candidate:
    """One configuration that competes to be the best of its group."""

    params: parameters.Params  # only the competing parameters
    runs: list[RunResult]  # its runs on the choosing seeds
    selection_scores: ConfigScores  # their scores in the selection metric
    reported_scores: ConfigScores  # their scores in the reported metric
    has_rivals: bool

    @property
    def title(self) -> str:
        label = parameters.format_label(self.params, self.params)
        return label or ("no flag" if self.has_rivals else "the only configuration")

    @property
    def commands(self) -> list[Command]:
        """One command for each fold or other repeat."""
        by_params = {tuple(run.params.items()): run.command for run in self.runs}
        return [command for command in by_params.values() if command]


@dataclass(frozen=True)
class Winner:
    """The best configuration of one group, and the evidence for it."""

    group: parameters.Params
    best: Candidate
    confirming: ConfigScores  # the scores of the confirming seeds
    confirmed: Estimate | None
    rivals: list[Candidate]  # configurations that are not significantly worse, the best first
    edges: dict[str, str]  # "lowest" or "highest" for each parameter at the edge of the values tried
    warnings: list[str]

    def as_json(self) -> dict[str, Any]:
        best, confirmed = self.best, self.confirmed
        return {
            "group": self.group,
            "params": best.params,
            "score": _nan_to_none(best.reported_scores.mean),
            "selection_score": best.selection_scores.mean,
            "confirmed": confirmed and float(confirmed.value),
            "interval": [float(end) for end in confirmed[1:]] if confirmed and not math.isnan(confirmed.low) else None,
            "seeds": len(best.reported_scores.scores),
            "failed": best.reported_scores.failed,
            "confirming_seeds": len(self.confirming.scores),
            "confirming_failed": self.confirming.failed,
            "rivals": [
                {"params": rival.params, "score": _nan_to_none(rival.reported_scores.mean)} for rival in self.rivals
            ],
            "edges": self.edges,
            "warnings": self.warnings,
            "argv": list(best.commands[0].argv) if best.commands else None,
        }


def _nan_to_none(value: float) -> float | None:
    return None if math.isnan(value) else value


def find_winners(data: Dataset, names: Sequence[str]) -> list[Winner]:
    """Return the best configuration for each combination of `names` that has a score."""
    competing = [name for name in data.varying if name not in (*names, SEED_ROLE)]
    tester, winners = SignificanceTester(data.selection_dataset, data.task_params), []
    for key, runs in data.group_for_display(data.runs, names).items():
        shared = {name: value for name, value in zip(names, key) if value is not None}
        winners.append(_find_winner(data, tester, shared, group_by(runs, competing), competing))
    return list(filter(None, winners))


def _find_winner(
    data: Dataset,
    tester: SignificanceTester,
    shared: parameters.Params,
    configurations: Mapping[GroupKey, list[RunResult]],
    competing: list[str],
) -> Winner | None:
    choosing_runs = {key: _with_role(runs, ROLE_CHOOSING) for key, runs in configurations.items()}
    choosing_runs = {key: runs for key, runs in choosing_runs.items() if runs}
    candidates = {key: _make_candidate(data, runs, competing) for key, runs in choosing_runs.items()}
    order = [candidates[key] for key in _rank_configurations(data, choosing_runs)] if candidates else []
    if not order:
        return None
    best, tried = order[0], list(candidates.values())
    confirming_runs = _with_role(configurations[best.runs[0].key(competing)], ROLE_CONFIRMING)
    sample, confirming = samples.make_sample(data, confirming_runs, data.scores), data.collect_scores(confirming_runs)
    is_confirmed = bool(sample) and not samples.seed_has_no_effect(data, [*best.runs, *confirming_runs])
    edges = {name: edge for name in best.params if (edge := _find_edge(name, best, tried))}
    warnings = [
        *_better_mean_warning(
            best, tried, data.selection_dataset.lower_is_better, is_tuned=_won_tuning(data, best.runs)
        ),
        *_optimism_warning(data, len(tried), is_confirmed),
        *notes.few_seeds_notes(sample),
        *_winner_warnings(best, confirming, edges),
    ]
    confirmed = estimates.estimate([sample], estimates.mean) if sample else None
    return Winner(shared, best, confirming, confirmed, _close_rivals(tester, best, order), edges, warnings)


def _with_role(runs: list[RunResult], role: str) -> list[RunResult]:
    return [run for run in runs if run.role == role]


def _make_candidate(data: Dataset, runs: list[RunResult], competing: list[str]) -> Candidate:
    values = {name: runs[0].params[name] for name in competing if name in runs[0].params}
    return Candidate(
        values, runs, data.selection_dataset.collect_scores(runs), data.collect_scores(runs), bool(competing)
    )


def _better_mean_warning(best: Candidate, candidates: list[Candidate], lower: bool, is_tuned: bool) -> Iterator[str]:
    """Yield a warning if another configuration has a better mean than the winner, with the reason why it lost."""
    tried = len(best.selection_scores.runs)
    scored = [item for item in candidates if item.selection_scores.scores]
    if is_tuned:  # tuning dropped many after a seed or two, and some of those were just lucky
        scored = [item for item in scored if item.selection_scores.failed or len(item.selection_scores.runs) >= tried]
    top = (min if lower else max)([best, *scored], key=lambda item: item.selection_scores.mean)
    if top is best:
        return
    results = top.selection_scores
    reason = "some results came after tuning decided" if is_tuned else "not on the shared repeats"
    if results.failed:
        reason = f"{results.failed} of its {len(results.runs)} runs failed or ended in NaN"
    elif len(results.runs) < tried:
        reason = f"it has only {plural(len(results.runs), 'run' if results.runs[0][0] else 'seed')}"
    yield f"{top.title} has a better mean, {format_cell(results.mean)}, but {reason}"


def _close_rivals(tester: SignificanceTester, best: Candidate, order: list[Candidate]) -> list[Candidate]:
    """Return the candidates that are neither significantly worse than the winner nor much less reliable."""
    best_runs = tester.scored(best.runs)
    is_best_reliable = tester.rank_key(best_runs).is_reliable
    rivals, tests = [], []
    for candidate in order:
        runs = tester.scored(candidate.runs)
        if candidate is not best and tester.rank_key(runs).is_reliable >= is_best_reliable:
            pair = tester.make_pair(runs, best_runs)._replace(ends=None)
            rivals.append(candidate)
            tests.append(tester.test([pair], estimates.mean, tester.data.lower_is_better))
    return [candidate for candidate, winner in zip(rivals, significance.significant_winners(tests)) if winner <= 0]


def _find_edge(name: str, best: Candidate, candidates: list[Candidate]) -> str:
    """Return "lowest" or "highest" if the winner's value is at the edge of the values tried, and otherwise "".

    With only two values both are edges, and nothing lies below a rate or a weight of 0, so those do not count.
    """
    value = best.params[name]
    tried = {candidate.params[name] for candidate in candidates if name in candidate.params}
    if len(tried) < 3 or not all(type(other) in (int, float) for other in tried):
        return ""
    place = _relative_position(value, sorted(tried))
    rim = _EDGE_FRACTION if len(tried) > _MANY_VALUES else 0
    if place <= rim and value != 0:
        return "lowest"
    return "highest" if place >= 1 - rim else ""


def _relative_position(value: float, tried: list[float]) -> float:
    """Return the value's position from 0 to 1, on a linear or log scale, whichever spreads the values more evenly."""
    low, middle, high = tried[0], median(tried), tried[-1]
    if low > 0 and abs(math.log(middle / low) / math.log(high / low) - 0.5) < abs((middle - low) / (high - low) - 0.5):
        return math.log(value / low) / math.log(high / low)
    return (value - low) / (high - low)


def _optimism_warning(data: Dataset, candidates: int, is_confirmed: bool) -> Iterator[str]:
    if candidates > 1 and not is_confirmed and data.selection_dataset is data:
        yield f"the score is optimistic: the same seeds chose it among {plural(candidates, 'configuration')}"


def _winner_warnings(best: Candidate, confirming: ConfigScores, edges: Mapping[str, str]) -> Iterator[str]:
    for results, role in ((best.reported_scores, "choosing"), (confirming, "confirming")):
        if results.failed:
            yield f"{results.failed} of its {len(results.runs)} {role} runs failed or diverged; the mean is of the rest"
    for name, edge in edges.items():
        beyond = "lower" if edge == "lowest" else "higher"
        value = parameters.format_label(best.params, [name])
        yield f"{value} is at the edge of the values tried; a {beyond} one may be better"
