"""Finding a sweep by name and reading it, whatever describes it."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from htsweep.config import document
from htsweep.config.project import Project
from htsweep.config.settings import Settings, read_settings
from htsweep.errors import HtsweepError, suggest
from htsweep.store import harvest
from htsweep.sweeps.command_file import COLUMNS, read_commands
from htsweep.values import Command

PLACES = ("commands/{}.txt",)
YAML = (".yaml", ".yml")


@dataclass(frozen=True)
class Sweep:
    name: str
    commands: Sequence[Command]
    settings: Settings
    path: Path | None = None
    overrides: Mapping[str, str] = field(default_factory=dict)
    seeds: Sequence[int] = ()  # where the sweep itself names them


def described(project: Project) -> dict[str, Path]:
    return {path.stem: path for place in PLACES for path in sorted(project.root.glob(place.format("*")))}


def locate(project: Project, name: str) -> Path | None:
    """The file behind a sweep's name, or behind a path to it."""
    candidates = [project.root / place.format(name) for place in PLACES]
    if Path(name).suffix:
        candidates += [Path(name), project.root / name, project.root / "commands" / name]
    return next((path.absolute() for path in candidates if path.is_file()), None)


def load(project: Project, name: str, overrides: Mapping[str, str] | None = None) -> Sweep:
    path = locate(project, name)
    if path is None:
        others = described(project)
        hint = suggest(name, others) if others else "run `python generate_commands.py`, or `htsweep init` to start"
        raise HtsweepError(f"there is no sweep {name!r}: commands/{Path(name).stem}.txt does not exist", hint)
    overrides = dict(overrides or {})
    settings = read_settings(document.merge(project.settings.typed, as_document(overrides)))
    commands = read_commands(Path(project.shown(path)), settings.resources)
    if known := harvest.read(project):
        commands = [replace(one, budget=known.get(harvest.key(one), {}).get("budget", 0)) for one in commands]
    return Sweep(path.stem, [with_resources(one, settings, overrides) for one in commands], settings, path, overrides)


def with_resources(command: Command, settings: Settings, overridden: Container[str]) -> Command:
    """A resource set with -s outranks the command's own, which outranks htsweep.yaml's."""
    asked = {field: getattr(settings, name) for name, (field, _) in COLUMNS.items() if name in overridden}
    return replace(command, resources=replace(command.resources, **asked)) if asked else command


def as_document(overrides: Mapping[str, str]) -> dict[str, Any]:
    """Turn `-s recovery.releases=5` into what a file would have said."""
    merged: dict[str, Any] = {}
    for name, text in overrides.items():
        value: Any = document.parse(text, f"--set {name}") if text[:1] == "[" else document.Text(text)
        for part in reversed(name.split(".")):
            value = {part: value}
        merged = document.merge(merged, value)
    return merged


def name_of(project: Project, name: str) -> str:
    """The name of the sweep that a file describes, which is that of its results folder."""
    return (locate(project, name) or Path(name)).stem


def reference(project: Project, sweep: Sweep) -> str:
    """What `load` would find this sweep by, also after the project has moved."""
    path = sweep.path or Path(sweep.name)
    return str(path.relative_to(project.root) if path.is_relative_to(project.root) else path)
