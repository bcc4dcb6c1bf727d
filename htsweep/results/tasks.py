"""What the sides of a comparison have in common, and so are compared on one by one."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from htsweep import params
from htsweep.errors import HtsweepError
from htsweep.results.runs import Record, group
from htsweep.worker.metrics.vocabulary import names_a_task

Runs = Sequence[Record]


def parameters(a: Runs, b: Runs, contrasted: Collection[str] = (), repeats: Collection[str] = ()) -> list[str]:
    """The parameters that tell tasks apart. `contrasted` are those that the user told the sides apart by.

    First come those that are named like a task. Any other is taken only if, within the tasks so far, it still varies
    and the sides have its values in common. A learning rate that each side has tuned for each task does neither.
    """
    differing = params.varying({id(record.params): record.params for record in (*a, *b)}.values())
    differing = [name for name in differing if name not in repeats]
    free = [name for name in differing if name not in contrasted or _varies_on_both(name, a, b)]
    names = [name for name in free if names_a_task(name) and not _is_one_sides_own(name, a, b)]
    others = sorted((name for name in free if name not in names), key=lambda name: _likelihood(name, a, b))
    for name in others:
        if _splits(name, names, a, b):
            _refuse_a_tie(name, [other for other in others if other != name], names, a, b)
            names.append(name)
    return sorted(names, key=differing.index)


def _values(name: str, runs: Runs) -> set[Any]:
    return {record.params.get(name) for record in runs}


def _varies_on_both(name: str, a: Runs, b: Runs) -> bool:
    return len(_values(name, a)) > 1 and len(_values(name, b)) > 1


def _is_one_sides_own(name: str, a: Runs, b: Runs) -> bool:
    """One side has a single value of it, and the other's program has no such parameter."""
    mine, theirs = _values(name, a), _values(name, b)
    return len(mine) == len(theirs) == 1 and None in mine | theirs


def _is_text(name: str, runs: Runs) -> bool:
    return any(isinstance(value, str) for value in _values(name, runs))


def _likelihood(name: str, a: Runs, b: Runs) -> tuple[bool, int]:
    """Text before numbers, and then the more values that the sides share, the earlier."""
    return not _is_text(name, [*a, *b]), -len(_values(name, a) & _values(name, b))


def _splits(name: str, names: list[str], a: Runs, b: Runs) -> bool:
    others = group(b, names)
    pairs = [
        (_values(name, runs), _values(name, others[key])) for key, runs in group(a, names).items() if key in others
    ]
    on_both = any(len(mine) > 1 and len(theirs) > 1 for mine, theirs in pairs)
    if _is_text(name, [*a, *b]):
        return on_both or any(len(mine | theirs) > 1 and (mine & theirs) - {None} for mine, theirs in pairs)
    return on_both and all(mine <= theirs or theirs <= mine for mine, theirs in pairs)


def _refuse_a_tie(name: str, others: list[str], names: list[str], a: Runs, b: Runs) -> None:
    """Two parameters may each pass for the task while they pair the runs differently."""
    for other in others:
        rival = _likelihood(other, a, b) == _likelihood(name, a, b) and _splits(other, names, a, b)
        both = [*names, name, other]
        if rival and not _splits(other, [*names, name], a, b) and group(a, both).keys() != group(b, both).keys():
            raise HtsweepError(f"the task could be {name} or {other}", f"say which, as in --task {name}")
