"""The settings `labels` and `colors`: the names, order and colours in figures and tables."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from htsweep import params
from htsweep.config.schema import require_mapping, setting_error, text

DISPLAY_KEYS = ("labels", "colors")  # keys of htsweep.yaml that do not affect runs, so batches do not store them
HOST_KEYS = ("host", "host_dir", "ssh")  # batches do not store these either
PROJECT_ONLY_KEYS = (*DISPLAY_KEYS, *HOST_KEYS)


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
        return next((label for key, label in self.names.items() if params.is_same_name(key, name)), name)

    def value_labels(self, name: str) -> dict[str, str]:
        """Return the labels of a parameter's values, in display order."""
        return next((labels for key, labels in self.values.items() if params.is_same_name(key, name)), {})

    def value_label(self, name: str, value: Any) -> Any:
        """Return the label of a parameter's value, or the value itself if it has no label."""
        return next((label for key, label in self.value_labels(name).items() if matches_value(key, value)), value)

    def position(self, name: str, value: Any) -> float:
        """Return a value's position in the display order. Values without a label come last."""
        return next((index for index, key in enumerate(self.value_labels(name)) if matches_value(key, value)), math.inf)

    def join_labels(self, names: Iterable[str], values: Iterable[Any]) -> str:
        """Join the labels of several parameters' values. Missing values are skipped."""
        labels = [
            params.format_value(self.value_label(name, value))
            for name, value in zip(names, values)
            if value is not None
        ]
        return ", ".join(labels) or params.format_value(None)


def matches_value(spelling: str, value: Any) -> bool:
    """Return whether a string from the settings means this value, as "1e-3" means 0.001."""
    return spelling == params.format_value(value) or (
        not isinstance(value, str) and params.parse_value(spelling) == value
    )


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
    for value in entry:
        if not isinstance(value, str):
            raise setting_error(
                entry, path, "must list plain values", "to name them, write {value: Label, other: Other}"
            )
    return {value: str(value) for value in entry}


def _read_colour(name: str, colour: Any) -> str:
    from matplotlib.colors import is_color_like, to_hex

    if not (isinstance(colour, str) and is_color_like(str(colour))):
        hint = 'write a name such as teal, or "#d55e00" with the quotes, since # starts a comment'
        raise setting_error(name, f"colors.{name}", f"is not a colour: {colour or ''!r}", hint)
    return to_hex(str(colour))
