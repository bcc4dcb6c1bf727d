"""`labels` and `colors`: what figures and tables call things, in which order, and in which colour."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from htsweep import params
from htsweep.config.schema import fault, mapping, text

SECTIONS = ("labels", "colors")  # of htsweep.yaml. They say nothing of runs, and so no batch keeps them.
HOST_KEYS = ("host", "host_dir", "ssh")  # nor these
OF_THE_PROJECT = (*SECTIONS, *HOST_KEYS)


@dataclass(frozen=True)
class Wording:
    """Keys are as the user typed them, and know their place in the file."""

    names: dict[str, str] = field(default_factory=dict)  # of parameters and metrics
    values: dict[str, dict[str, str]] = field(default_factory=dict)  # for a parameter, of its values, in their order
    colours: dict[str, str] = field(default_factory=dict)  # by a label or a value
    sweeps: tuple[str, ...] = ()  # the project's, in the order in which they take the palette's colours
    original: Wording | None = None  # if sweeps have taken on the labels of their methods

    @property
    def as_typed(self) -> Wording:
        return self.original or self

    def name(self, name: str) -> str:
        return next((label for key, label in self.names.items() if params.is_same_name(key, name)), name)

    def listed(self, name: str) -> dict[str, str]:
        return next((labels for key, labels in self.values.items() if params.is_same_name(key, name)), {})

    def value(self, name: str, value: Any) -> Any:
        """Its label, or else itself."""
        return next((label for key, label in self.listed(name).items() if stands_for(key, value)), value)

    def position(self, name: str, value: Any) -> float:
        """What has no label comes last."""
        return next((index for index, key in enumerate(self.listed(name)) if stands_for(key, value)), math.inf)

    def words(self, names: Iterable[str], key: Iterable[Any]) -> str:
        """Several parameters' values as one label. A parameter that the runs lack has no part in it."""
        words = [params.show(self.value(name, value)) for name, value in zip(names, key) if value is not None]
        return ", ".join(words) or params.show(None)


def stands_for(typed: str, value: Any) -> bool:
    """1e-3 stands for 0.001."""
    return typed == params.show(value) or (not isinstance(value, str) and params.typed(typed) == value)


def read_wording(settings: dict[str, Any]) -> Wording:
    wording = Wording()
    for name, given in mapping(settings.get("labels") or {}, "labels").items():
        path = f"labels.{name}"
        if isinstance(given, (dict, list)):
            wording.values[name] = _of_values(given, path)
            if name in wording.values[name]:
                wording.names[name] = wording.values[name].pop(name)
        elif given is not None:
            wording.names[name] = text(given, path)
    for name, colour in mapping(settings.get("colors") or {}, "colors").items():
        wording.colours[name] = _colour(name, colour)
    return wording


def _of_values(given: Any, path: str) -> dict[str, str]:
    """A list gives only the order."""
    if isinstance(given, dict):
        return {value: text(label or value, f"{path}.{value}") for value, label in given.items()}
    for value in given:
        if not isinstance(value, str):
            raise fault(given, path, "must list plain values", "to name them, write {value: Label, other: Other}")
    return {value: str(value) for value in given}


def _colour(name: str, colour: Any) -> str:
    from matplotlib.colors import is_color_like, to_hex

    if not (isinstance(colour, str) and is_color_like(str(colour))):
        hint = 'write a name such as teal, or "#d55e00" with the quotes, since # starts a comment'
        raise fault(name, f"colors.{name}", f"is no colour: {colour or ''!r}", hint)
    return to_hex(str(colour))
