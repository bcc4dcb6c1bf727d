"""What a method is: the parameters that tell runs of one task apart, in as few words as will do."""

from __future__ import annotations

from collections.abc import Sequence

from htsweep.names import CODE
from htsweep.results.dataset import Dataset
from htsweep.results.runs import SWEEP, still_varying
from htsweep.worker.metrics import vocabulary


def is_numeric(data: Dataset, name: str) -> bool:
    return all(type(value) in (int, float) for value in data.values(name) - {None})


def parameters(data: Dataset, fixed: Sequence[str] | None = None, spanned: Sequence[str] = ()) -> list[str]:
    """Those that tell runs apart where the `fixed` ones, by default the tasks, and the `spanned` ones are the same.

    A name stands for all that follows from it, such as a rate that was tuned for each method and task. A number
    stands for nothing else: methods that were tried at other rates are still methods. What a race chose counts
    last, and only if nothing else tells the runs apart.
    """
    if CODE not in data.apart or CODE in (*(fixed or ()), *spanned):
        return _parameters(data, fixed, spanned)
    return [*_parameters(data, fixed, spanned, besides=[CODE]), CODE]  # a version is shown, but names no method


def _parameters(
    data: Dataset, fixed: Sequence[str] | None, spanned: Sequence[str], besides: Sequence[str] = ()
) -> list[str]:
    pooled = [] if data.tasks else data.guessed_tasks  # by `--task none`
    fixed = [*(data.tasks if fixed is None else fixed), *pooled]
    free = [name for name in data.varying if name not in (*fixed, *spanned, *data.settled, *besides)]
    known = [*fixed, *(name for name in spanned if not is_numeric(data, name))]
    untuned = [name for name in free if name not in data.tuned]
    names = _names(data, known, untuned)
    said = [*names, *(name for name in known if name not in (*data.tasks, *pooled))]
    names += _unsaid(data, said, untuned)
    names += still_varying(data.records, [*fixed, *spanned, *names], untuned)
    names += still_varying(data.records, [*fixed, *spanned, *names], free)
    if SWEEP in free and not (names or said):
        return [SWEEP]  # nothing else differs, but two sweeps need not be one method
    return [name for name in data.varying if name in names]


def _unsaid(data: Dataset, names: list[str], free: list[str]) -> list[str]:
    """What no task tells apart, and yet must be: a sweep whose runs have no name, or two algorithms."""
    if SWEEP in free and any(None in data.values(name) for name in names):
        return [SWEEP]
    algorithms = [name for name in free if vocabulary.names_a_method(name) and "model" not in name.lower()]
    return still_varying(data.records, names, algorithms)  # a model may well go with its data set


def is_a_name(data: Dataset, name: str) -> bool:
    """Whether its values are names of methods: it is called so, or has labels."""
    is_called_so = vocabulary.names_a_method(name) or bool(data.wording.as_typed.listed(name))
    return is_called_so and name not in data.tasks and all(isinstance(one, str) for one in data.values(name) - {None})


def _names(data: Dataset, known: list[str], free: list[str]) -> list[str]:
    """Of the `free` parameters that are no numbers, each that says more than the `known` and the likelier ones."""
    names = [name for name in data.apart if name in free]
    worded = [name for name in free if not is_numeric(data, name)]
    for name in sorted(worded, key=lambda name: _rank(data, name)):
        if still_varying(data.records, [*known, *names], [name]):
            names.append(name)
    if SWEEP not in names:
        return names
    swept = still_varying(data.records, [SWEEP], names)  # what is not, the sweep's name says
    return [name for name in names if name in (SWEEP, *data.apart, *swept)]


def _rank(data: Dataset, name: str) -> tuple[bool, bool, bool, bool, int]:
    """As the name of a method, the likeliest lowest."""
    values = data.values(name)
    is_labelled = bool(data.wording.as_typed.listed(name))
    is_swept = vocabulary.names_a_method(name) and still_varying(data.records, [SWEEP], [name])
    return None in values, not is_labelled, not is_swept, name != SWEEP, len(values)


def chosen(data: Dataset, typed: Sequence[str], fixed: Sequence[str] | None = None) -> list[str]:
    """The parameters that the user named, with those that are never pooled over; else the guess."""
    if not typed:
        return parameters(data, fixed)
    return [name for name in dict.fromkeys([*data.resolve(typed), *data.apart]) if name not in (fixed or ())]
