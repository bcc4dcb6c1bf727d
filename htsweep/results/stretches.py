"""One curve of what a program logged in several stretches, between checkpoints."""

from __future__ import annotations

import re

import numpy as np

from htsweep.results.curves import Counted, Curve, Curves
from htsweep.worker.patterns import timeless
from htsweep.worker.stretches import PREFIX


def rejoin(files: dict[str, Curves], sequels: list[list[str]], skipped: list[str]) -> dict[str, Curves]:
    """The same files, with their copies from before checkpoints, and the files that they go on from, worked in."""
    whole = {path: _whole(path, parts, skipped) for path, parts in _stretches(files).items()}
    for listed in sequels:
        paths = [path for path in listed if path in whole]
        if not paths:
            continue
        first, last = paths[0], paths[-1]
        named_alike = len(set(map(timeless, paths))) == 1
        if any(_restarts(whole[one], whole[later]) for one, later in zip(paths, paths[1:])):
            skipped.append(f"{last}: joining it to its like from before a checkpoint, as its steps start again")
        elif not named_alike and not _further(whole[first], whole[last]):
            skipped.append(f"{last}: joining it to {first}, as nothing shows that it goes on from there")
        else:
            parts = [whole.pop(path) for path in paths]
            whole[last] = _whole(last, parts, skipped)
    return whole


def _stretches(files: dict[str, Curves]) -> dict[str, list[Curves]]:
    """For each path, what its copies from before checkpoints hold, oldest first, and then what the file itself does."""
    numbered: dict[str, dict[float, Curves]] = {}
    for path, curves in files.items():
        filled = {name: curve for name, curve in curves.items() if len(curve[0])}
        if copy := re.fullmatch(rf"{PREFIX}(?P<number>\d+)/(?P<path>.*)", path, re.S):
            numbered.setdefault(copy["path"], {})[int(copy["number"])] = filled
        else:
            numbered.setdefault(path, {})[np.inf] = filled
    return {path: [parts[number] for number in sorted(parts)] for path, parts in numbered.items()}


def _whole(path: str, parts: list[Curves], skipped: list[str]) -> Curves:
    untold = [part for part, later in zip(parts, parts[1:]) if not _retold(part, later)]
    whole, *rest = [*untold, parts[-1]]
    for part in rest:
        if _restarts(whole, part):
            skipped.append(f"{path}: what it held before a checkpoint, as its steps start again after it")
        whole = whole | {name: _continued(whole.get(name), curve) for name, curve in part.items()}
    return whole


def _retold(earlier: Curves, later: Curves) -> bool:
    """Whether the later file holds the earlier one's history too. A single number beside it may have changed."""
    histories = [name for name, (steps, _) in earlier.items() if len(steps) > 1] or list(earlier)
    return all(name in later and _begins_with(later[name], earlier[name]) for name in histories)


def _begins_with(later: Curve, earlier: Curve) -> bool:
    """With all of it; or with most, as when a program goes back to its last save, if that is too varied for chance."""

    def agree(count: int) -> bool:
        return np.array_equal(np.array(later)[:, :count], np.array(earlier)[:, :count], equal_nan=True)

    half = len(earlier[0]) // 2 + 1
    return agree(len(earlier[0])) or (len(set(earlier[1][:half])) > 2 and agree(half))


def _restarts(earlier: Curves, later: Curves) -> bool:
    stepped = [name for name, curve in earlier.items() if not isinstance(curve, Counted) and len(curve[0]) > 1]
    again = any(name in later and later[name][0][0] <= earlier[name][0][0] for name in stepped)
    return again and not _retold(earlier, later)


def _further(earlier: Curves, later: Curves) -> bool:
    """Whether the later file's own steps go beyond the earlier one's. Those of a cross-validation's folds do not."""
    stepped = [name for name, curve in earlier.items() if not isinstance(curve, Counted)]
    return any(name in later and later[name][0][-1] > earlier[name][0][-1] for name in stepped)


def _continued(earlier: Curve | None, later: Curve) -> Curve:
    """Rows go on being counted. Steps that the program logged again replace the old ones, and all that came after."""
    if earlier is None:
        return later
    if isinstance(earlier, Counted) and isinstance(later, Counted):
        steps = np.concatenate([earlier[0], later[0] + earlier.span])
        values = np.concatenate([earlier[1], later[1]])
        return Counted((steps, values), earlier.span + later.span)
    before = earlier[0] < later[0][0]
    return np.concatenate([earlier[0][before], later[0]]), np.concatenate([earlier[1][before], later[1]])
