"""Finding a sweep by name and reading it, whatever describes it."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from htsweep.config import document
from htsweep.config.project import Project
from htsweep.config.schema import keys
from htsweep.config.settings import ALIASES, KEYS, Settings, read_settings
from htsweep.errors import HtsweepError, suggest
from htsweep.store import harvest
from htsweep.sweeps.command_file import COLUMNS, read_commands, read_first_seed, read_style
from htsweep.sweeps.sweep import Sweep, sweep_name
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


def name_in(project: Project, path: Path) -> str:
    """The name of the sweep that a file describes, which is that of its results folder."""
    if path.suffix.lower() not in YAML:
        return path.stem
    from htsweep.sweeps import yaml_sweep

    try:
        return yaml_sweep.name_in(project, path)
    except HtsweepError:  # a fault in the file must not hide the runs that were sent from it
        return _top_level(path, "name") or path.stem


def described(project: Project) -> dict[str, Path]:
    """The project's sweeps, by the names of their results folders."""
    paths = (path for place in reversed(PLACES) for path in project.root.glob(place.format("*")))
    sweeps = (path for path in paths if path.suffix not in YAML or _top_level(path, "command|template") is not None)
    return dict(sorted({name_in(project, path): path for path in sweeps}.items()))


def locate(project: Project, name: str) -> Path | None:
    """The file behind a sweep's name, or behind a path to it."""
    candidates = [project.root / place.format(name) for place in PLACES]
    if len(found := [path for path in candidates if path.is_file()]) > 1:
        raise HtsweepError(f"{name!r} could be {' or '.join(map(project.shown, found))}", "give the file's path")
    if Path(name).suffix:
        candidates += [Path(name), *(project.root / folder / name for folder in ("", "commands", "experiments"))]
    return next((path.absolute() for path in candidates if path.is_file()), None) or described(project).get(name)


def reference(project: Project, sweep: Sweep) -> str:
    """What `load` would find this sweep by, also after the project has moved."""
    path = sweep.path or Path(sweep.name)
    return str(path.relative_to(project.root) if path.is_relative_to(project.root) else path)


def load(project: Project, name: str, overrides: Mapping[str, str] | None = None) -> Sweep:
    """What a file says. The planners make runs of that."""
    path = locate(project, name)
    if path is None:
        raise HtsweepError(f"there is no file for the sweep {name!r}", suggest(name, described(project)))
    overrides = {ALIASES.get(key, key): value for key, value in (overrides or {}).items()}
    if path.suffix.lower() in YAML:
        from htsweep.sweeps import yaml_sweep

        sweep = yaml_sweep.read(project, path, overrides, harvest.read(project).of)
    else:
        sweep = _of_command_file(project, path, overrides)
    return replace(sweep, commands=[with_resources(command, sweep.settings, overrides) for command in sweep.commands])


def options(project: Project, path: Path | None, typed: Mapping[str, str]) -> dict[str, str]:
    """Return what was just typed for `-s`, as it is stored: there, the bare name of a setting is that setting."""
    if typed and path and path.suffix.lower() in YAML:
        from htsweep.sweeps import yaml_sweep

        yaml_sweep.refuse_ambiguous_options(project, path, typed)
    return {_as_stored(name): text for name, text in typed.items()}


def _as_stored(name: str) -> str:
    bare = name.removeprefix("settings.")
    if bare == name:
        return name
    from htsweep.sweeps.yaml_sweep import Description

    return bare if bare.partition(".")[0] in (*KEYS, *keys(Description), *ALIASES) else name


def _of_command_file(project: Project, path: Path, overrides: Mapping[str, str]) -> Sweep:
    given = as_document(overrides)
    name = sweep_name(given.pop("name"), "name") if "name" in given else path.stem
    settings = read_settings(document.merge(project.settings.typed, given))
    lines = read_commands(project.shown(path), settings.resources)
    return Sweep(name, lines, settings, path, overrides, style=read_style(path), first_seed=read_first_seed(path))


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
