"""Guess the tasks of a comparison from the parameters that its two groups have in common."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from htsweep import params
from htsweep.errors import HtsweepError
from htsweep.results.runs import RunResult, group_by
from htsweep.worker.metrics.vocabulary import is_task_name

Runs = Sequence[RunResult]


def guess_shared_task_params(
    a: Runs, b: Runs, contrasted: Collection[str] = (), repeats: Collection[str] = ()
) -> list[str]:
    """Return the parameters on whose values two groups are compared one by one.

    `contrasted` are the parameters that define the groups. Parameters named like a task come first. Another is added
    only if it varies within the tasks so far and both groups share its values. This excludes a learning rate that each
    group has tuned for each task.
    """
    differing = params.find_varying({id(run.params): run.params for run in (*a, *b)}.values())
    differing = [name for name in differing if name not in repeats]
    free = [name for name in differing if name not in contrasted or _varies_on_both(name, a, b)]
    names = [name for name in free if is_task_name(name) and not _only_one_group_has(name, a, b)]
    others = sorted((name for name in free if name not in names), key=lambda name: _task_sort_key(name, a, b))
    for name in others:
        if _splits_tasks(name, names, a, b):
            _check_no_tie(name, [other for other in others if other != name], names, a, b)
            names.append(name)
    return sorted(names, key=differing.index)


def _param_values(name: str, runs: Runs) -> set[Any]:
    return {run.params.get(name) for run in runs}


def _varies_on_both(name: str, a: Runs, b: Runs) -> bool:
    return len(_param_values(name, a)) > 1 and len(_param_values(name, b)) > 1


def _only_one_group_has(name: str, a: Runs, b: Runs) -> bool:
    """Return whether one group has a single value of the parameter and the other group does not have it."""
    in_a, in_b = _param_values(name, a), _param_values(name, b)
    return len(in_a) == len(in_b) == 1 and None in in_a | in_b


def _is_text(name: str, runs: Runs) -> bool:
    return any(isinstance(value, str) for value in _param_values(name, runs))


def _task_sort_key(name: str, a: Runs, b: Runs) -> tuple[bool, int]:
    """Return a sort key that puts likely task parameters first: text, then those with more shared values."""
    return not _is_text(name, [*a, *b]), -len(_param_values(name, a) & _param_values(name, b))


def _splits_tasks(name: str, names: list[str], a: Runs, b: Runs) -> bool:
    """Return whether the parameter divides the tasks given by `names` further, in a way that both groups share."""
    b_by_task = group_by(b, names)
    pairs = [
        (_param_values(name, runs), _param_values(name, b_by_task[key]))
        for key, runs in group_by(a, names).items()
        if key in b_by_task
    ]
    on_both = any(len(in_a) > 1 and len(in_b) > 1 for in_a, in_b in pairs)
    if _is_text(name, [*a, *b]):
        return on_both or any(len(in_a | in_b) > 1 and (in_a & in_b) - {None} for in_a, in_b in pairs)
    return on_both and all(in_a <= in_b or in_b <= in_a for in_a, in_b in pairs)


def _check_no_tie(name: str, others: list[str], names: list[str], a: Runs, b: Runs) -> None:
    """Raise an error if another parameter is an equally likely task but pairs the runs differently."""
    for other in others:
        is_tied = _task_sort_key(other, a, b) == _task_sort_key(name, a, b) and _splits_tasks(other, names, a, b)
        both = [*names, name, other]
        if (
            is_tied
            and not _splits_tasks(other, [*names, name], a, b)
            and group_by(a, both).keys() != group_by(b, both).keys()
        ):
            raise HtsweepError(f"the task could be {name} or {other}", f"choose one, as in --task {name}")
