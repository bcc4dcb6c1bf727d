"""Guess which parameters name a method, and which tasks the two groups of a comparison share.

Tables and plots take their tasks from `Dataset.task_params`, which goes only by the names of parameters.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import SWEEP, RunResult, group_by, still_varying
from htsweep.model import parameters
from htsweep.model.constants import VERSION_PARAMETER
from htsweep.model.errors import HtsweepError
from htsweep.model.parameters import is_task_name

Runs = Sequence[RunResult]


def is_numeric(data: Dataset, name: str) -> bool:
    return all(type(value) in (int, float) for value in data.param_values(name) - {None})


def guess_method_params(data: Dataset, fixed: Sequence[str] | None = None, spanned: Sequence[str] = ()) -> list[str]:
    """Return the parameters that tell runs apart when the `fixed` (default: task) and `spanned` ones are equal.

    A text parameter stands for everything that follows from it, such as a learning rate tuned for each method and task.
    A number stands for nothing else: methods that were tried at different rates are still different methods. Parameters
    that tuning chose count only if nothing else tells the runs apart.
    """
    if VERSION_PARAMETER not in data.never_pooled or VERSION_PARAMETER in (*(fixed or ()), *spanned):
        return _find_method_params(data, fixed, spanned)
    # A version is shown, but is not a method.
    return [*_find_method_params(data, fixed, spanned, besides=[VERSION_PARAMETER]), VERSION_PARAMETER]


def _find_method_params(
    data: Dataset, fixed: Sequence[str] | None, spanned: Sequence[str], besides: Sequence[str] = ()
) -> list[str]:
    pooled = [] if data.task_params else data.guessed_task_params  # pooled by `--task none`
    fixed = [*(data.task_params if fixed is None else fixed), *pooled]
    free = [name for name in data.varying if name not in (*fixed, *spanned, *data.best_over, *besides)]
    known = [*fixed, *(name for name in spanned if not is_numeric(data, name))]
    untuned = [name for name in free if name not in data.tuned_params]
    names = _independent_text_params(data, known, untuned)
    naming = [*names, *(name for name in known if name not in (*data.task_params, *pooled))]
    names += _required_method_params(data, naming, untuned)
    names += still_varying(data.runs, [*fixed, *spanned, *names], untuned)
    names += still_varying(data.runs, [*fixed, *spanned, *names], free)
    if SWEEP in free and not (names or naming):
        return [SWEEP]  # nothing else differs, but two sweeps need not be one method
    return [name for name in data.varying if name in names]


def _required_method_params(data: Dataset, names: list[str], free: list[str]) -> list[str]:
    """Return parameters that name a method even if they follow from the task.

    These are `sweep`, if some runs lack one of `names`, and otherwise parameters such as `algo`.
    """
    if SWEEP in free and any(None in data.param_values(name) for name in names):
        return [SWEEP]
    algorithms = [name for name in free if parameters.is_method_name(name) and "model" not in name.lower()]
    return still_varying(data.runs, names, algorithms)  # a model often depends on the data set


def is_method_name(data: Dataset, name: str) -> bool:
    """Return whether a parameter's values are method names: it has a name such as `algo`, or has labels."""
    if not (parameters.is_method_name(name) or data.display_names.as_configured.value_labels(name)):
        return False
    return name not in data.task_params and all(isinstance(value, str) for value in data.param_values(name) - {None})


def _independent_text_params(data: Dataset, known: list[str], free: list[str]) -> list[str]:
    """Return the `free` text parameters that do not follow from the `known` ones or from likelier ones."""
    names = [name for name in data.never_pooled if name in free]
    textual = [name for name in free if not is_numeric(data, name)]
    for name in sorted(textual, key=lambda name: _method_sort_key(data, name)):
        if still_varying(data.runs, [*known, *names], [name]):
            names.append(name)
    if SWEEP not in names:
        return names
    swept = still_varying(data.runs, [SWEEP], names)  # the others follow from the sweep's name
    return [name for name in names if name in (SWEEP, *data.never_pooled, *swept)]


def _method_sort_key(data: Dataset, name: str) -> tuple[bool, bool, bool, bool, int]:
    """Return a sort key that puts the parameter most likely to name a method first."""
    values = data.param_values(name)
    is_labelled = bool(data.display_names.as_configured.value_labels(name))
    is_swept = parameters.is_method_name(name) and still_varying(data.runs, [SWEEP], [name])
    return None in values, not is_labelled, not is_swept, name != SWEEP, len(values)


def choose_method_params(data: Dataset, typed: Sequence[str], fixed: Sequence[str] | None = None) -> list[str]:
    """Return the method parameters that the user typed, plus those that are never pooled. If none, guess them."""
    if not typed:
        return guess_method_params(data, fixed)
    names = dict.fromkeys([*data.resolve_params(typed), *data.never_pooled])
    return [name for name in names if name not in (fixed or ())]


def guess_shared_task_params(
    a: Runs, b: Runs, contrasted: Collection[str] = (), repeats: Collection[str] = ()
) -> list[str]:
    """Return the parameters on whose values two groups are compared one by one.

    `contrasted` are the parameters that define the groups. Parameters named like a task come first. Another is added
    only if it varies within the tasks so far and both groups share its values. This excludes a learning rate that each
    group has tuned for each task.
    """
    differing = parameters.find_varying({id(run.params): run.params for run in (*a, *b)}.values())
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
        if not is_tied or _splits_tasks(other, [*names, name], a, b):
            continue
        if group_by(a, [*names, name, other]).keys() != group_by(b, [*names, name, other]).keys():
            raise HtsweepError(f"the task could be {name} or {other}", f"choose one, as in --task {name}")
