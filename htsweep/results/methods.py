"""Guess which parameters name a method: as few as possible that tell the runs of one task apart."""

from __future__ import annotations

from collections.abc import Sequence

from htsweep.names import VERSION_PARAMETER
from htsweep.results.dataset import Dataset
from htsweep.results.runs import SWEEP, still_varying
from htsweep.worker.metrics import vocabulary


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
    return [
        *_find_method_params(data, fixed, spanned, besides=[VERSION_PARAMETER]),
        VERSION_PARAMETER,
    ]  # a version is shown, but is not a method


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
    algorithms = [name for name in free if vocabulary.is_method_name(name) and "model" not in name.lower()]
    return still_varying(data.runs, names, algorithms)  # a model often depends on the data set


def is_method_name(data: Dataset, name: str) -> bool:
    """Return whether a parameter's values are method names: it has a name such as `algo`, or has labels."""
    looks_like_a_name = vocabulary.is_method_name(name) or bool(data.display_names.as_configured.value_labels(name))
    return (
        looks_like_a_name
        and name not in data.task_params
        and all(isinstance(value, str) for value in data.param_values(name) - {None})
    )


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
    is_swept = vocabulary.is_method_name(name) and still_varying(data.runs, [SWEEP], [name])
    return None in values, not is_labelled, not is_swept, name != SWEEP, len(values)


def choose_method_params(data: Dataset, typed: Sequence[str], fixed: Sequence[str] | None = None) -> list[str]:
    """Return the method parameters that the user typed, plus those that are never pooled. If none, guess them."""
    if not typed:
        return guess_method_params(data, fixed)
    return [
        name for name in dict.fromkeys([*data.resolve_params(typed), *data.never_pooled]) if name not in (fixed or ())
    ]
