"""The `metric` setting: which number is used to judge runs, and where to find it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any

from htsweep.config import document
from htsweep.config.schema import choice, key, read_dataclass, scalar, setting_error, text


def _check_metric_pattern(word: str) -> str:
    try:
        groups = re.compile(word).groupindex
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    if "value" not in groups or groups.keys() - {"value", "step"}:
        raise ValueError(
            r"must have the group (?P<value>...), and no other but (?P<step>...), as in 'loss=(?P<value>\S+)'"
        )
    return word


@dataclass(frozen=True)
class Metric:
    """A metric and where to read it. Empty fields are guessed."""

    name: str = key(text, "")
    """A name from `table --metrics`, the last part of such a name, or a column."""
    file: str = key(text, "")
    """A path in the run's results, or a pattern as in `.gitignore`. The file is read even if its name is unusual."""
    step: str = key(text, "")
    """A column, or `row` to count the rows. In an event file, a tag that was logged at the same steps."""
    goal: str = key(choice("max", "min"), "")
    """`max` or `min`."""
    pattern: str = key(scalar(_check_metric_pattern, str), "")
    """A regular expression with the group `value`, and optionally `step`. Each match in stdout is a point; stderr is
    searched if stdout has no match. If `file` is set, that file is searched instead."""
    place: str = field(default="", compare=False)  # its file and line, for errors


def read_metric(value: Any, path: str) -> Metric:
    if isinstance(value, list):
        raise setting_error(value, path, "must be one metric", "name the main metric here, and choose others with -m")
    table = value if isinstance(value, dict) else {"name": value}
    metric = read_dataclass(Metric, table, path)
    if metric.pattern and not metric.name:
        raise setting_error(
            value, path, "has a `pattern` but no `name`", "name what the pattern finds, as in `name: return`"
        )
    if metric.pattern and metric.step not in ("", "step", "row"):
        raise setting_error(
            value, path, "has both `pattern` and `step`", "mark the step in the pattern, with (?P<step>...)"
        )
    return replace(metric, place=document.location_prefix(value))
