"""One curve of a file that the program began anew after each checkpoint."""

from __future__ import annotations

import re

import numpy as np

from htsweep.results.readers import Counted, Curve, Curves
from htsweep.worker.stretches import PREFIX


def rejoin(files: dict[str, Curves], skipped: list[str]) -> dict[str, Curves]:
    """The same files, each with the copies from before its checkpoints worked in."""
    stretches: dict[str, dict[float, Curves]] = {}
    for path, curves in files.items():
        copy = re.fullmatch(rf"{PREFIX}(\d+)/(.*)", path, re.S)
        stretches.setdefault(copy[2] if copy else path, {})[int(copy[1]) if copy else np.inf] = curves
    return {path: _whole(path, [found[n] for n in sorted(found)], skipped) for path, found in stretches.items()}


def _whole(path: str, parts: list[Curves], skipped: list[str]) -> Curves:
    parts = [{name: curve for name, curve in part.items() if len(curve[0])} for part in parts]
    needed = [part for part, later in zip(parts, parts[1:]) if not _retold(part, later)] + parts[-1:]
    whole = needed[0]
    for part in needed[1:]:
        if any(_restarts(whole[name], curve) for name, curve in part.items() if name in whole):
            skipped.append(f"{path}: what it held before a checkpoint, as its steps start again after it")
        whole = whole | {
            name: _continued(whole[name], curve) if name in whole else curve for name, curve in part.items()
        }
    return whole


def _retold(earlier: Curves, later: Curves) -> bool:
    """Whether the later file begins as the earlier one did, as when a program writes out its whole history."""
    telling = [name for name, (steps, _) in earlier.items() if len(steps) > 1] or list(earlier)
    return all(
        name in later and np.array_equal(np.array(earlier[name])[:, 0], np.array(later[name])[:, 0], equal_nan=True)
        for name in telling
    )


def _restarts(earlier: Curve, later: Curve) -> bool:
    return not isinstance(earlier, Counted) and len(earlier[0]) > 1 and later[0][0] <= earlier[0][0]


def _continued(earlier: Curve, later: Curve) -> Curve:
    """Rows go on being counted. Steps that the program logged again replace the old ones, and all that came after."""
    if isinstance(earlier, Counted) and isinstance(later, Counted):
        both = np.concatenate([earlier[0], later[0] + earlier.span]), np.concatenate([earlier[1], later[1]])
        return Counted(both, earlier.span + later.span)
    before = earlier[0] < later[0][0]
    return np.concatenate([earlier[0][before], later[0]]), np.concatenate([earlier[1][before], later[1]])
