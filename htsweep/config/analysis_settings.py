"""The settings that affect only analysis: `metric`, and the `labels` and `colors` of figures and tables."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from htsweep.config import yaml_document
from htsweep.config.schema import choice, key, read_dataclass, require_mapping, scalar, setting_error, text
from htsweep.model.parameters import format_value, is_same_name, parse_value

DISPLAY_KEYS = ("labels", "colors")  # keys of htsweep.yaml that do not affect runs, so batches do not store them
HOST_KEYS = ("host", "host_dir", "ssh")  # batches do not store these either
PROJECT_ONLY_KEYS = (*DISPLAY_KEYS, *HOST_KEYS)


def _check_metric_pattern(word: str) -> str:
    try:
        groups = re.compile(word).groupindex
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    if "value" not in groups or groups.keys() - {"value", "step"}:
        example = r"'loss=(?P<value>\S+)'"
        raise ValueError(f"must have the group (?P<value>...), and no other but (?P<step>...), as in {example}")
    return word


@dataclass(frozen=True)
class Metric:
    """A metric and where to read it. Empty fields are guessed."""

    name: str = key(text, "")
    """A name from `table --metrics`, the last part of such a name, or a column."""
    file: str = key(text, "")
    """A path in the run's results, or a pattern as in `.gitignore`. The file is read even if its name is unusual."""
    step: str = key(text, "")
    """A column, or `row` to count the rows. In an event file, a tag that was logged at the same steps. Or a
    formula over one of those and the run's parameters, such as `(row + 1) * eval_freq`."""
    goal: str = key(choice("max", "min"), "")
    """`max` or `min`."""
    pattern: str = key(scalar(_check_metric_pattern, str), "")
    """A regular expression with the group `value`, and optionally `step`. Each match in stdout is a point; stderr is
    searched if stdout has no match. If `file` is set, that file is searched instead."""
    place: str = field(default="", compare=False)  # its file and line, for errors
    others: tuple[Metric, ...] = field(default=(), compare=False)  # the later entries, if it is the first of a list

    @property
    def listed(self) -> tuple[Metric, ...]:
        """All entries of the setting. The first is the main metric."""
        return self, *self.others

    def entry_for_file(self, path: str) -> Metric:
        """Return the entry whose `file` names a path of a run's results, or a copy of that path; else the first."""
        from htsweep.worker.metrics.file_formats import matches_file_setting

        folders = path.split("/")
        ends = ["/".join(folders[start:]) for start in range(len(folders))]
        return next((item for end in ends for item in self.listed if matches_file_setting(end, item.file)), self)


def read_metrics(value: Any, path: str) -> Metric:
    """Read one metric or a list. Return the main metric, which holds the others."""
    if not isinstance(value, list):
        return read_metric(value, path)
    metrics = [read_metric(item, f"{path}[{index}]") for index, item in enumerate(value)]
    for index, metric in enumerate(metrics):
        if metrics[1:] and not metric.name:
            raise setting_error(value[index], f"{path}[{index}]", "has no `name`", "name each metric of a list")
    return replace(metrics[0], others=tuple(metrics[1:])) if metrics else Metric()


def read_metric(value: Any, path: str) -> Metric:
    if isinstance(value, list):
        raise setting_error(value, path, "must be one metric", "only the setting `metric` itself can be a list")
    table = value if isinstance(value, dict) else {"name": value}
    metric = read_dataclass(Metric, table, path)
    if metric.pattern and not metric.name:
        hint = "name what the pattern finds, as in `name: return`"
        raise setting_error(value, path, "has a `pattern` but no `name`", hint)
    if metric.pattern and metric.step and not re.search(r"(?<![\w/.-])(step|row)\b", metric.step):
        hint = "mark the step in the pattern, with (?P<step>...)"
        raise setting_error(value, path, "has both `pattern` and `step`", hint)
    return replace(metric, place=yaml_document.location_prefix(value))


@dataclass(frozen=True)
class DisplayNames:
    """The labels and colours of htsweep.yaml. Keys keep the user's spelling, and their file and line."""

    names: dict[str, str] = field(default_factory=dict)  # labels of parameters and metrics
    values: dict[str, dict[str, str]] = field(default_factory=dict)  # for each parameter, its values' labels in order
    colours: dict[str, str] = field(default_factory=dict)  # by label or by value
    original: DisplayNames | None = None  # set once sweeps have been given the labels of their methods

    @property
    def as_configured(self) -> DisplayNames:
        """The labels as the user wrote them, before sweeps were named after their methods."""
        return self.original or self

    def name_label(self, name: str) -> str:
        """Return the label of a parameter or metric, or its name if it has no label."""
        return next((label for key, label in self.names.items() if is_same_name(key, name)), name)

    def value_labels(self, name: str) -> dict[str, str]:
        """Return the labels of a parameter's values, in display order."""
        return next((labels for key, labels in self.values.items() if is_same_name(key, name)), {})

    def value_label(self, name: str, value: Any) -> Any:
        """Return the label of a parameter's value, or the value itself if it has no label."""
        return next((label for key, label in self.value_labels(name).items() if matches_value(key, value)), value)

    def position(self, name: str, value: Any) -> float:
        """Return a value's position in the display order. Values without a label come last."""
        return next((index for index, key in enumerate(self.value_labels(name)) if matches_value(key, value)), math.inf)

    def join_labels(self, names: Iterable[str], values: Iterable[Any]) -> str:
        """Join the labels of several parameters' values. Missing values are skipped."""
        labels = [self.value_label(name, value) for name, value in zip(names, values) if value is not None]
        return ", ".join(map(format_value, labels)) or format_value(None)


def matches_value(spelling: str, value: Any) -> bool:
    """Return whether a string from the settings means this value, as "1e-3" means 0.001."""
    return spelling == format_value(value) or (not isinstance(value, str) and parse_value(spelling) == value)


def read_display_names(settings: dict[str, Any]) -> DisplayNames:
    result = DisplayNames()
    for name, entry in require_mapping(settings.get("labels") or {}, "labels").items():
        path = f"labels.{name}"
        if isinstance(entry, (dict, list)):
            result.values[name] = _read_value_labels(entry, path)
            if name in result.values[name]:
                result.names[name] = result.values[name].pop(name)
        elif entry is not None:
            result.names[name] = text(entry, path)
    for name, colour in require_mapping(settings.get("colors") or {}, "colors").items():
        result.colours[name] = _read_colour(name, colour)
    return result


def _read_value_labels(entry: Any, path: str) -> dict[str, str]:
    """Read the labels of a parameter's values. A list sets only their order."""
    if isinstance(entry, dict):
        return {value: text(label or value, f"{path}.{value}") for value, label in entry.items()}
    if not all(isinstance(value, str) for value in entry):
        raise setting_error(entry, path, "must list plain values", "to name them, write {value: Label, other: Other}")
    return {value: str(value) for value in entry}


def _read_colour(name: str, colour: Any) -> str:
    from matplotlib.colors import is_color_like, to_hex

    if not (isinstance(colour, str) and is_color_like(str(colour))):
        hint = 'write a name such as teal, or "#d55e00" with the quotes, since # starts a comment'
        raise setting_error(name, f"colors.{name}", f"is not a colour: {colour or ''!r}", hint)
    return to_hex(str(colour))
