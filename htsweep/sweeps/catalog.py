"""Finding a sweep by name and reading it, whatever describes it."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from htsweep.config import document
from htsweep.config.project import Project
from htsweep.config.settings import ALIASES, Settings, read_settings
from htsweep.errors import HtsweepError, suggest
from htsweep.store import harvest
from htsweep.store.folder import Store
from htsweep.sweeps import seeds
from htsweep.sweeps.command_file import COLUMNS, read_commands, read_style
from htsweep.sweeps.sweep import Sweep
from htsweep.values import Command

YAML = (".yaml", ".yml")
PLACES = (
    "commands/{}.txt",
    *(f"{folder}/{{}}{end}" for folder in ("experiments", "commands", "sweeps") for end in YAML),
)


def _top_level(path: Path, keys: str) -> str | None:
    """A glance at a YAML file that need not be a sweep, nor valid."""
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        match = re.search(rf"""^(?:{keys}) *: *["']?([^\n#"']*)""", stream.read(document.MAX_BYTES), re.M)
    return match and match[1].strip()


def _name(path: Path) -> str:
    return (path.suffix in YAML and _top_level(path, "name")) or path.stem


def described(project: Project) -> dict[str, Path]:
    """The project's sweeps, by the names of their results folders."""
    paths = (path for place in reversed(PLACES) for path in project.root.glob(place.format("*")))
    sweeps = (path for path in paths if path.suffix not in YAML or _top_level(path, "command|template") is not None)
    return dict(sorted({_name(path): path for path in sweeps}.items()))


def locate(project: Project, name: str) -> Path | None:
    """The file behind a sweep's name, or behind a path to it."""
    candidates = [project.root / place.format(name) for place in PLACES]
    if len(found := [path for path in candidates if path.is_file()]) > 1:
        raise HtsweepError(f"{name!r} could be {' or '.join(map(project.shown, found))}", "give the file's path")
    if Path(name).suffix:
        candidates += [Path(name), *(project.root / folder / name for folder in ("", "commands", "experiments"))]
    return next((path.absolute() for path in candidates if path.is_file()), None) or described(project).get(name)


def name_of(project: Project, name: str) -> str:
    """The name of the sweep that a file describes, which is that of its results folder."""
    return _name(path) if (path := locate(project, name)) else name


def reference(project: Project, sweep: Sweep) -> str:
    """What `load` would find this sweep by, also after the project has moved."""
    path = sweep.path or Path(sweep.name)
    return str(path.relative_to(project.root) if path.is_relative_to(project.root) else path)


def load(project: Project, name: str, overrides: Mapping[str, str] | None = None) -> Sweep:
    path = locate(project, name)
    if path is None:
        others = described(project)
        hint = suggest(name, others) if others else "run `python generate_commands.py`, or `htsweep init` to start"
        raise HtsweepError(f"there is no sweep {name!r}: no commands/{Path(name).stem}.txt, nor a YAML file", hint)
    overrides, known = {ALIASES.get(k, k): v for k, v in (overrides or {}).items()}, harvest.read(project)

    def measured(command: Command) -> Mapping[str, Any]:
        return known.get(harvest.key(command), {}) if known else {}

    if path.suffix.lower() in YAML:
        from htsweep.sweeps import yaml_sweep

        sweep = yaml_sweep.read(project, path, overrides, measured)
    else:
        settings = read_settings(document.merge(project.settings.typed, as_document(overrides)))
        lines = read_commands(project.shown(path), settings.resources)
        sweep = Sweep(path.stem, lines, settings, path, overrides, style=read_style(path))
    if sweep.style == "hydra" and sweep.settings.typed.get("seed_args") is None and not _has_flag_seeds(project, sweep):
        sweep = replace(sweep, settings=read_settings(sweep.settings.typed | {"seed_args": seeds.HYDRA}))
    commands = [with_resources(command, sweep.settings, overrides) for command in sweep.commands]
    if sweep.settings.sides:
        commands = [replace(command, side=side) for side in sweep.settings.sides for command in commands]
    if known:
        commands = [replace(command, budget=measured(command).get("budget", 0)) for command in commands]
    return replace(sweep, commands=commands)


def _has_flag_seeds(project: Project, sweep: Sweep) -> bool:
    """Format 1 gave Hydra sweeps the default `seed_args` too, and such a sweep goes on as it began."""
    first = Store.of(project, sweep.name).batches()[:1]
    return any(not batch.stamp and batch.settings.typed.get("seed_args") is None for batch in first)


def with_resources(command: Command, settings: Settings, overridden: Container[str]) -> Command:
    """A resource set with -s outranks the command's own, which outranks htsweep.yaml's."""
    asked = {field: getattr(settings, name) for name, (field, _) in COLUMNS.items() if name in overridden}
    return replace(command, resources=replace(command.resources, **asked)) if asked else command


def as_document(overrides: Mapping[str, str]) -> dict[str, Any]:
    """Turn `-s recovery.releases=5` into what a file would have said."""
    merged: dict[str, Any] = {}
    for name, text in overrides.items():
        merged = document.merge(merged, document.nested(name, document.of_option(name, text)))
    return merged
