"""Turn runs into independent repeats. Runs with other hyperparameters, and identical runs, are not repeats."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from htsweep.analysis import ranking
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import GroupKey, RunResult, group_by, varying_within
from htsweep.analysis.stats.estimates import Sample, Stratum
from htsweep.metrics.curve import Array
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError

SEED = "seed"  # the name of the pairing when runs are paired by seed


def make_sample(
    data: Dataset, runs: Iterable[RunResult], values: Mapping[RunResult, Array], by_seed: bool = False
) -> Sample:
    """Return a stratum for each configuration among the runs that have a value. `by_seed` pairs strata by seed."""
    configurations = group_by(filter(values.__contains__, runs), data.varying)
    return [_make_stratum(data, same_configuration, values, by_seed) for same_configuration in configurations.values()]


def _find_repeat_param(data: Dataset, runs: Sequence[RunResult]) -> str | None:
    """Return the repeat parameter, such as `fold`, within which one configuration's seeds are averaged, if any."""
    names = varying_within([runs], data.repeats)
    return next((name for name in names if not _repeat_has_no_effect(data, runs, name)), None)


def _repeat_has_no_effect(data: Dataset, runs: Sequence[RunResult], name: str) -> bool:
    """Return whether runs that differ only in this repeat parameter are identical."""
    twins = _find_twins(runs, [other for other in data.repeats if other != name])
    return bool(twins) and all(map(data.are_identical, twins))


def _find_twins(runs: Iterable[RunResult], same: Sequence[str]) -> list[list[RunResult]]:
    """Return the groups of two or more runs that share their seed and the parameters in `same`."""
    groups = (twins for alike in group_by(runs, same).values() for twins in _group_by_seed(alike).values())
    return [twins for twins in groups if len(twins) > 1]


def seed_has_no_effect(data: Dataset, runs: Sequence[RunResult]) -> bool:
    """Return whether one configuration's runs are identical across seeds within each fold or other repeat.

    Unlike for `Dataset.identical_runs`, the folds may differ from each other, and then still give an interval.
    """
    by_repeat = group_by(filter(data.scores.__contains__, runs), data.repeats)
    repeated = [seeds for seeds in by_repeat.values() if len(seeds) > 1]
    return bool(repeated) and all(map(data.are_identical, repeated))


def _group_by_seed(runs: Iterable[RunResult]) -> dict[GroupKey, list[RunResult]]:
    groups: dict[GroupKey, list[RunResult]] = {}
    for run in sorted(runs, key=lambda run: run.seed or 0):
        groups.setdefault(_seed_key(run), []).append(run)
    return groups


def _seed_key(run: RunResult) -> GroupKey:
    """Return a key that runs with the same seed share. A run without a known seed shares it with no other."""
    return (run.seed,) if run.seed is not None else (run.sweep, run.number)


def _make_stratum(data: Dataset, runs: list[RunResult], values: Mapping[RunResult, Array], by_seed: bool) -> Stratum:
    name = _find_repeat_param(data, runs)
    exact = runs[0] in data.identical_runs or (runs[0].is_baseline and len(runs) == 1)
    if not (data.repeats or by_seed):  # sorted, so that run numbers do not affect the bootstrap
        return Stratum(np.sort([values[run] for run in runs], axis=0), exact=exact)
    repeats = group_by(runs, [name]) if name else _group_by_seed(runs)
    rows = np.array([np.mean([values[run] for run in same_repeat], axis=0) for same_repeat in repeats.values()])
    return Stratum(rows, (runs[0].key(data.task_params), name, *repeats) if name or by_seed else None, exact)


def pair_runs(data: Dataset, a: list[RunResult], b: list[RunResult]) -> tuple[list[RunResult], list[RunResult], str]:
    """Return the runs of two groups to compare on one task, and the name of what pairs them, or "".

    Runs are paired by a repeat parameter, or by seed if the groups differ only in a label such as the code version.
    """
    names = varying_within([a, b], data.repeats)[:1]
    others = [name for name in data.varying if name not in data.never_pooled]
    if not names and not (data.never_pooled and group_by(a, others).keys() == group_by(b, others).keys()):
        return a, b, ""
    keys = {run: run.key(names) if names else (*_seed_key(run), *run.key(others)) for run in (*a, *b)}
    if not (shared := {keys[run] for run in a} & {keys[run] for run in b}):
        return a, b, ""
    a, b = ([run for run in runs if keys[run] in shared] for runs in (a, b))
    return a, b, names[0] if names else SEED


def _switch_has_no_effect(data: Dataset, name: str) -> bool:
    """Return whether runs with and without a switch's flag are identical wherever they differ in nothing else."""
    others = [other for other in (*data.varying, *data.repeats) if other != name]
    done = [run for run in data.curves if run.params.get(name) is not None]
    done = [run for run in done if not any(parameters.is_same_name(name, other) for other in run.off_by_default)]
    pairs = _find_twins(done, others)
    is_omitted = (any(run.command and parameters.omits_switch(run.command, name) for run in pair) for pair in pairs)
    return bool(pairs) and all(is_omitted) and all(map(data.are_identical, pairs))


def ranking_scores(data: Dataset) -> dict[RunResult, float]:
    """Return the penalised scores minus the effects of folds, which matter if a configuration lacks a fold."""
    scores = data.penalized_scores()
    if not data.repeats:
        return scores
    corrected: dict[RunResult, float] = {}
    for task, runs in group_by(scores, data.task_params).items():
        configurations = group_by(runs, data.varying).values()
        by_repeat = [data.collect_scores(same).by_repeat(data.worst_scores[task]) for same in configurations]
        effects = ranking.fit_repeat_effects(by_repeat)
        corrected |= {run: scores[run] - effects[run.key(data.repeats[:1])] for run in runs}
    return corrected


def check_switches(data: Dataset) -> None:
    """Raise an error if turning a switch off has changed nothing.

    A false switch passes no flag, so it stays on in a program whose default is true. A switch may work and yet have no
    effect on the selected runs, so the runs that were filtered out are checked too.
    """
    unfiltered = replace(data, runs=data.unfiltered or data.runs, parent=None)
    for name in (name for name in data.varying if any(run.params.get(name) is False for run in data.runs)):
        if _switch_has_no_effect(data, name) and _switch_has_no_effect(unfiltered, name):
            raise HtsweepError(
                f"{data.title}: runs with and without --{name} are identical, so leaving it out may not turn it off",
                f"say how your program spells false, as in `false_flag: --no-{{name}}` in htsweep.yaml, and submit; "
                f'if no flag does mean false, write `false_flag: {{{name}: ""}}`',
            )
