"""Guess which parameters name a method: as few as possible that tell the runs of one task apart."""

from __future__ import annotations

from collections.abc import Sequence

from htsweep.names import CODE
from htsweep.results.dataset import Dataset
from htsweep.results.runs import SWEEP, still_varying
from htsweep.worker.metrics import vocabulary


def is_numeric(data: Dataset, name: str) -> bool:
    return all(type(value) in (int, float) for value in data.values(name) - {None})


def parameters(data: Dataset, fixed: Sequence[str] | None = None, spanned: Sequence[str] = ()) -> list[str]:
    """Return the parameters that tell runs apart when the `fixed` (default: task) and `spanned` ones are equal.

    A text parameter stands for everything that follows from it, such as a learning rate tuned for each method and task.
    A number stands for nothing else: methods that were tried at different rates are still different methods. Parameters
    that tuning chose count only if nothing else tells the runs apart.
    """
    if CODE not in data.apart or CODE in (*(fixed or ()), *spanned):
        return _parameters(data, fixed, spanned)
    return [*_parameters(data, fixed, spanned, besides=[CODE]), CODE]  # a version is shown, but is not a method


def _parameters(
    data: Dataset, fixed: Sequence[str] | None, spanned: Sequence[str], besides: Sequence[str] = ()
) -> list[str]:
    pooled = [] if data.tasks else data.guessed_tasks  # pooled by `--task none`
    fixed = [*(data.tasks if fixed is None else fixed), *pooled]
    free = [name for name in data.varying if name not in (*fixed, *spanned, *data.settled, *besides)]
    known = [*fixed, *(name for name in spanned if not is_numeric(data, name))]
    untuned = [name for name in free if name not in data.tuned]
    names = _names(data, known, untuned)
    naming = [*names, *(name for name in known if name not in (*data.tasks, *pooled))]
    names += _unsaid(data, naming, untuned)
    names += still_varying(data.records, [*fixed, *spanned, *names], untuned)
    names += still_varying(data.records, [*fixed, *spanned, *names], free)
    if SWEEP in free and not (names or naming):
        return [SWEEP]  # nothing else differs, but two sweeps need not be one method
    return [name for name in data.varying if name in names]


def _unsaid(data: Dataset, names: list[str], free: list[str]) -> list[str]:
    """Return parameters that name a method even if they follow from the task.

    These are `sweep`, if some runs lack one of `names`, and otherwise parameters such as `algo`.
    """
    if SWEEP in free and any(None in data.values(name) for name in names):
        return [SWEEP]
    algorithms = [name for name in free if vocabulary.names_a_method(name) and "model" not in name.lower()]
    return still_varying(data.records, names, algorithms)  # a model often depends on the data set


def is_a_name(data: Dataset, name: str) -> bool:
    """Return whether a parameter's values are method names: it has a name such as `algo`, or has labels."""
    looks_like_a_name = vocabulary.names_a_method(name) or bool(data.wording.as_typed.listed(name))
    return (
        looks_like_a_name
        and name not in data.tasks
        and all(isinstance(value, str) for value in data.values(name) - {None})
    )


def _names(data: Dataset, known: list[str], free: list[str]) -> list[str]:
    """Return the `free` text parameters that do not follow from the `known` ones or from likelier ones."""
    names = [name for name in data.apart if name in free]
    textual = [name for name in free if not is_numeric(data, name)]
    for name in sorted(textual, key=lambda name: _rank(data, name)):
        if still_varying(data.records, [*known, *names], [name]):
            names.append(name)
    if SWEEP not in names:
        return names
    swept = still_varying(data.records, [SWEEP], names)  # the others follow from the sweep's name
    return [name for name in names if name in (SWEEP, *data.apart, *swept)]


def _rank(data: Dataset, name: str) -> tuple[bool, bool, bool, bool, int]:
    """Return a sort key that puts the parameter most likely to name a method first."""
    values = data.values(name)
    is_labelled = bool(data.wording.as_typed.listed(name))
    is_swept = vocabulary.names_a_method(name) and still_varying(data.records, [SWEEP], [name])
    return None in values, not is_labelled, not is_swept, name != SWEEP, len(values)


def chosen(data: Dataset, typed: Sequence[str], fixed: Sequence[str] | None = None) -> list[str]:
    """Return the method parameters that the user typed, plus those that are never pooled. If none, guess them."""
    if not typed:
        return parameters(data, fixed)
    return [name for name in dict.fromkeys([*data.resolve(typed), *data.apart]) if name not in (fixed or ())]
