"""From runs to independent repeats. Neither another hyperparameter nor a copy of a run is a repeat."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from htsweep import params
from htsweep.errors import HtsweepError
from htsweep.results import ranking
from htsweep.results.curves import Array
from htsweep.results.dataset import Dataset
from htsweep.results.runs import Key, Record, group, varying_within
from htsweep.results.statistics import Sample, Stratum

SEED = "seed"  # as a repeat, where runs are paired by it


def sample(data: Dataset, records: Iterable[Record], values: Mapping[Record, Array], by_seed: bool = False) -> Sample:
    """Return a stratum for each configuration of the records that have a value. With `by_seed`, seeds pair them."""
    configurations = group(filter(values.__contains__, records), data.varying)
    return [_stratum(data, runs, values, by_seed) for runs in configurations.values()]


def by_task(data: Dataset, records: Iterable[Record], values: Mapping[Record, Array]) -> list[Sample]:
    return [sample(data, runs, values) for runs in group(filter(values.__contains__, records), data.tasks).values()]


def repeat_of(data: Dataset, runs: Sequence[Record]) -> str | None:
    """Return the parameter within whose values the seeds of one configuration are averaged, if there is one."""
    return next((name for name in varying_within([runs], data.repeats) if not _is_ignored(data, runs, name)), None)


def _is_ignored(data: Dataset, runs: Sequence[Record], name: str) -> bool:
    others = [other for other in data.repeats if other != name]
    same = [own for same_seed in _by_seed(runs).values() for own in group(same_seed, others).values() if own[1:]]
    return bool(same) and all(map(data.are_copies, same))


def ignores_seed(data: Dataset, runs: Sequence[Record]) -> bool:
    """Return whether the runs of one configuration are the same on every seed, fold by fold."""
    repeated = [own for own in group(filter(data.scores.__contains__, runs), data.repeats).values() if own[1:]]
    return bool(repeated) and all(map(data.are_copies, repeated))


def _by_seed(runs: Iterable[Record]) -> dict[Key, list[Record]]:
    found: dict[Key, list[Record]] = {}
    for record in sorted(runs, key=lambda record: record.seed):
        found.setdefault((record.seed,), []).append(record)
    return found


def _stratum(data: Dataset, runs: list[Record], values: Mapping[Record, Array], by_seed: bool) -> Stratum:
    name = repeat_of(data, runs)
    exact = runs[0] in data.ignoring_seeds or (runs[0].published and len(runs) == 1)
    if not (data.repeats or by_seed):  # sorted, so that run numbers sway no bootstrap
        return Stratum(np.sort([values[record] for record in runs], axis=0), exact=exact)
    repeats = group(runs, [name]) if name else _by_seed(runs)
    rows = np.array([np.mean([values[record] for record in own], axis=0) for own in repeats.values()])
    return Stratum(rows, (runs[0].key(data.tasks), name, *repeats) if name or by_seed else None, exact)


def paired(data: Dataset, a: list[Record], b: list[Record]) -> tuple[list[Record], list[Record], str]:
    """Return the runs of two groups that are compared on one task, and the name of what pairs them, if anything does.

    That is a repeat; or the seed, where only a label such as the code's revision tells the groups apart.
    """
    names = varying_within([a, b], data.repeats)[:1]
    others = [name for name in data.varying if name not in data.apart]
    if not names and not (data.apart and group(a, others).keys() == group(b, others).keys()):
        return a, b, ""
    keys = {record: record.key(names) if names else (record.seed, *record.key(others)) for record in (*a, *b)}
    if not (shared := {keys[record] for record in a} & {keys[record] for record in b}):
        return a, b, ""
    a, b = ([record for record in runs if keys[record] in shared] for runs in (a, b))
    return a, b, names[0] if names else SEED


def _is_idle(data: Dataset, name: str) -> bool:
    """Return whether runs with and without a switch's flag are identical wherever they differ in nothing else."""
    others = [other for other in (*data.varying, *data.repeats) if other != name]
    done = [record for record in data.curves if record.params.get(name) is not None]
    done = [one for one in done if not any(params.is_same_name(name, other) for other in one.off_by_default)]
    pairs = [own for runs in group(done, others).values() for own in _by_seed(runs).values() if own[1:]]
    is_omitted = (any(one.command and params.omits(one.command, name) for one in pair) for pair in pairs)
    return bool(pairs) and all(is_omitted) and all(map(data.are_copies, pairs))


def for_ranking(data: Dataset) -> dict[Record, float]:
    """Return the penalized scores less the effects of their folds, which matter where a configuration lacks one."""
    scores, found = data.penalized(), dict[Record, float]()
    for runs in group(scores, data.tasks).values() if data.repeats else ():
        penalty = data.worst[runs[0].key(data.tasks)]
        effects = ranking.repeat_effects(
            [data.results(own).by_repeat(penalty) for own in group(runs, data.varying).values()]
        )
        found |= {record: scores[record] - effects[record.key(data.repeats[:1])] for record in runs}
    return found or scores


def refuse_idle_switches(data: Dataset) -> None:
    """A false switch passes no flag, which is not false to a program whose default is true.

    A switch may do nothing for the runs at hand and yet work, so the runs that were filtered out have a say too.
    """
    for name in (name for name in data.varying if any(record.params.get(name) is False for record in data.records)):
        if _is_idle(data, name) and _is_idle(replace(data, records=data.unfiltered or data.records, parent=None), name):
            raise HtsweepError(
                f"{data.title}: runs with and without --{name} are identical, so leaving it out may not turn it off",
                f"say how your program spells false, as in `false_flag: --no-{{name}}` in htsweep.yaml, and submit; "
                f'if no flag does mean false, write `false_flag: {{{name}: ""}}`',
            )
