"""Finding a sweep's file by name, and loading it, whether it is a command file or YAML."""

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
from htsweep.sweeps import yaml_sweep
from htsweep.sweeps.columns import COLUMNS
from htsweep.sweeps.command_file import read_commands, read_first_seed, read_style
from htsweep.sweeps.sweep import Sweep, sweep_name
from htsweep.values import Command

YAML = (".yaml", ".yml")
PLACES = (
    "commands/{}.txt",
    *(f"{folder}/{{}}{end}" for folder in ("experiments", "commands", "sweeps") for end in YAML),
)


def _top_level(path: Path, key_pattern: str) -> str | None:
    """Return the value of a top-level key, without parsing the file, which may be invalid or not a sweep."""
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        match = re.search(rf"""^(?:{key_pattern}) *: *["']?([^\n#"']*)""", stream.read(document.MAX_BYTES), re.M)
    return match and match[1].strip()


def name_in(project: Project, path: Path) -> str:
    """Return the name of the sweep in a file. It is also the name of the sweep's results folder."""
    if path.suffix.lower() not in YAML:
        return path.stem
    try:
        return yaml_sweep.name_in(project, path)
    except HtsweepError:  # an error in the file must not hide the runs that were submitted from it
        return _top_level(path, "name") or path.stem


def described(project: Project) -> dict[str, Path]:
    """Return the project's sweep files, by sweep name."""
    paths = (path for pattern in reversed(PLACES) for path in project.root.glob(pattern.format("*")))
    sweeps = (path for path in paths if path.suffix not in YAML or _top_level(path, "command|template") is not None)
    return dict(sorted({name_in(project, path): path for path in sweeps}.items()))


def locate(project: Project, name: str) -> Path | None:
    """Return the file for a sweep's name or path, or None."""
    candidates = [project.root / pattern.format(name) for pattern in PLACES]
    if len(existing := [path for path in candidates if path.is_file()]) > 1:
        raise HtsweepError(f"{name!r} could be {' or '.join(map(project.shown, existing))}", "give the file's path")
    if Path(name).suffix:
        candidates += [Path(name), *(project.root / folder / name for folder in ("", "commands", "experiments"))]
    return next((path.absolute() for path in candidates if path.is_file()), None) or described(project).get(name)


def reference(project: Project, sweep: Sweep) -> str:
    """Return the path by which `load_sweep` finds this sweep again, even after the project has moved."""
    path = sweep.path or Path(sweep.name)
    return str(path.relative_to(project.root) if path.is_relative_to(project.root) else path)


def load(project: Project, name: str, overrides: Mapping[str, str] | None = None) -> Sweep:
    """Read a sweep's file and apply the `-s` overrides. The planners turn the result into runs."""
    path = locate(project, name)
    if path is None:
        raise HtsweepError(f"there is no file for the sweep {name!r}", suggest(name, described(project)))
    overrides = {ALIASES.get(key, key): value for key, value in (overrides or {}).items()}
    if path.suffix.lower() in YAML:
        sweep = yaml_sweep.read(project, path, overrides, harvest.read(project).of)
    else:
        sweep = _of_command_file(project, path, overrides)
    return replace(sweep, commands=[with_resources(command, sweep.settings, overrides) for command in sweep.commands])


def options(project: Project, path: Path | None, overrides: Mapping[str, str]) -> dict[str, str]:
    """Check newly typed `-s` options, and return them in their stored form, in which a bare name is a setting."""
    if overrides and path and path.suffix.lower() in YAML:
        yaml_sweep.refuse_ambiguous_options(project, path, overrides)
    return {_as_stored(name): text for name, text in overrides.items()}


def _as_stored(name: str) -> str:
    bare = name.removeprefix("settings.")
    if bare == name:
        return name
    return bare if bare.partition(".")[0] in (*KEYS, *keys(yaml_sweep.Description), *ALIASES) else name


def _of_command_file(project: Project, path: Path, overrides: Mapping[str, str]) -> Sweep:
    raw = as_document(overrides)
    name = sweep_name(raw.pop("name"), "name") if "name" in raw else path.stem
    settings = read_settings(document.merge(project.settings.typed, raw))
    commands = read_commands(project.shown(path), settings.resources)
    return Sweep(name, commands, settings, path, overrides, style=read_style(path), first_seed=read_first_seed(path))


def with_resources(command: Command, settings: Settings, overridden: Container[str]) -> Command:
    """Return the command with the resources that were set with `-s`, which override its own."""
    amounts = {field: getattr(settings, name) for name, (field, _) in COLUMNS.items() if name in overridden}
    return replace(command, resources=replace(command.resources, **amounts)) if amounts else command


def as_document(overrides: Mapping[str, str]) -> dict[str, Any]:
    """Convert options such as `-s recovery.releases=5` to a nested mapping."""
    merged: dict[str, Any] = {}
    for name, text in overrides.items():
        merged = document.merge(merged, document.nested(name, document.of_option(name, text)))
    return merged
