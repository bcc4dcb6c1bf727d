"""The files that a YAML sweep names: the globs among its parameters, and its base config file."""

from __future__ import annotations

import glob
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htsweep.config.project import Project
from htsweep.config.schema import list_of, setting_error, text
from htsweep.config.settings import CONFIG_KEY, Settings
from htsweep.config.yaml_document import YamlDict, YamlList, YamlString, location_prefix
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError, closest_match, suggest
from htsweep.sweeps import config_file
from htsweep.sweeps.command_file import RESOURCE_COLUMNS
from htsweep.sweeps.point_to_command import NO_FLAGS, placed_names
from htsweep.sweeps.yaml_grid import GridSpec
from htsweep.sweeps.yaml_keys import SweepDescription
from htsweep.util.files import read_text

_PARAMETER_KEYS = ("base_params", "sweep_params", "paired", "random", "exclude")
_OUR_FOLDERS = ("results", "staging")


def map_values(table: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """Return a sweep's keys with `change` applied to every mapping, list and value among its parameters."""

    def visit(value: Any) -> Any:
        if (changed := change(value)) is not value or not isinstance(value, (dict, list)):
            return changed
        result: YamlDict | YamlList = YamlList(map(visit, value.values() if isinstance(value, dict) else value))
        result = YamlDict(zip(value, result)) if isinstance(value, dict) else result
        result.place = getattr(value, "place", "")
        return result

    result = {name: visit(value) if name in _PARAMETER_KEYS else value for name, value in table.items()}
    if parts := table.get("join"):
        parts = parts if isinstance(parts, list) else [parts]
        result["join"] = [map_values(part, change) if isinstance(part, dict) else part for part in parts]
    return result


def _quoted(value: str) -> YamlString:
    result = YamlString(value)
    result.quoted = True
    return result


@dataclass
class GlobExpander:
    """Replaces each {glob: PATTERN} by the list of its files, and remembers them."""

    root: Path
    may_be_elsewhere: bool  # whether a glob may match nothing, since its files may exist only on the host
    files: dict[str, str] = field(default_factory=dict)  # each match, with its path in a job

    def __call__(self, value: Any) -> Any:
        if not (isinstance(value, dict) and value.keys() == {"glob"}):
            return value
        paths = [path for pattern in list_of(text)(value["glob"], "glob") for path in self._match(pattern, value)]
        self.files |= {path: os.path.basename(path) if os.path.isabs(path) else path for path in paths}
        return YamlList(map(_quoted, paths))

    def paths_from(self, folder: str) -> dict[str, str]:
        """Return each match with its path for a command that starts in this folder of the project."""
        return {path: os.path.relpath(f"/{in_job}", f"/{folder}") for path, in_job in self.files.items()}

    def _match(self, pattern: str, value: Any) -> list[str]:
        """Return the matches in order: relative to the project if they lie inside, and else absolute."""
        full_pattern = os.path.join(glob.escape(str(self.root)), os.path.expandvars(os.path.expanduser(pattern)))
        prefix = f"{self.root}/"
        paths = {os.path.normpath(path).removeprefix(prefix) for path in glob.iglob(full_pattern, recursive=True)}
        # A pattern such as **/*.csv must not take the sweep's own outputs for new inputs.
        skipped = [folder for folder in _OUR_FOLDERS if folder not in Path(pattern).parts]
        if matches := sorted(path for path in paths if path.partition("/")[0] not in skipped):
            return matches
        if self.may_be_elsewhere:
            return [pattern]
        hint = f"patterns start from the project's folder, {self.root}"
        raise HtsweepError(f"{location_prefix(value)}no file matches the glob {pattern}", hint)


def keep_quotes(value: Any) -> Any:
    """Return a quoted value that could be taken for a number as JSON, so that a config file gets it as text."""
    if not (isinstance(value, YamlString) and value.quoted):
        return value
    is_ambiguous = value.startswith('"') or not isinstance(parameters.parse_value(value), str)
    return _quoted(json.dumps(value, ensure_ascii=False)) if is_ambiguous else value


def add_config(
    project: Project, description: SweepDescription, parts: list[GridSpec], settings: Settings, names: list[str]
) -> tuple[Settings, tuple[str, ...]]:
    """Return the settings with the base config file in them, and the parameters that are keys of that file."""
    if not description.config_file:
        if description.seed_key:
            raise setting_error(description.seed_key[0], "seed_key", "needs a `config_file`")
        return settings, ()
    config = _read_config(project, description.config_file)
    words = [*(word for part in parts for word in part.command), *settings.env.values(), *settings.setup]
    words += [str(value) for part in parts for value in part.base_params.values()]
    _require_config_is_used(project, config, words, settings.start_folder)
    others = {name for part in parts for name in placed_names(part.command)}
    if description.style == NO_FLAGS:
        others = {parameters.normalize_name(name) for name in parameters.PLACEHOLDER.findall(" ".join(words))}
    keys = _find_config_keys(config, names, others)
    takes_flag = any("{seed}" in word for word in words)
    seed_keys = _find_seed_keys(config, description.seed_key, takes_flag)
    if swept := next((name for name in names if name in seed_keys), None):
        hint = "list the seeds under `seeds`, or turn this off with `seed_key: []`"
        raise setting_error(swept, swept, "gets the run's seed, so it cannot be a parameter", hint)
    added: dict[str, Any] = {CONFIG_KEY: {"name": config.name, "text": config.text, "seed_keys": list(seed_keys)}}
    if seed_keys and settings.raw.get("seed_args") == project.settings.raw.get("seed_args"):
        added["seed_args"] = []  # those of the project are for programs that take flags
    return settings.with_overrides(added), keys


def _read_config(project: Project, name: str) -> config_file.ConfigFile:
    """Read a sweep's base config file. The result has the name that the file has in a job."""
    path = Path(os.path.realpath(project.root / os.path.expanduser(name)))
    if path.suffix.lower() not in config_file.FORMATS:
        raise setting_error(name, "config_file", "must be a YAML, JSON or TOML file", "its name must end in its format")
    if not path.is_file():
        raise setting_error(name, "config_file", f"names {name}, which does not exist", f"it is looked for at {path}")
    if path.stat().st_size > config_file.MAX_BYTES:
        raise setting_error(name, "config_file", f"is over the limit of {config_file.MAX_BYTES >> 20} MB")
    root = project.root.resolve()
    config = config_file.parse(str(path.relative_to(root)) if path.is_relative_to(root) else path.name, read_text(path))
    if not config.entries:
        raise setting_error(name, "config_file", f"names {name}, which has no keys")
    return config


def _find_config_keys(config: config_file.ConfigFile, names: Iterable[str], others: Collection[str]) -> tuple[str, ...]:
    """Return the parameters that are keys of the config file. Only flags, resources and `others` may not be."""
    for name in names:
        is_other = name.startswith("-") or name in RESOURCE_COLUMNS or parameters.normalize_name(name) in others
        if name not in config.entries and not is_other:
            hint = f'{_suggest_key(name, config)}\nfor a flag of the command, write "--{name}"'
            raise HtsweepError(f"{location_prefix(name)}{config.name} has no key {name}", hint)
    keys = tuple(str(name) for name in names if name in config.entries)
    for outer in keys:
        if inner := next((key for key in keys if key.startswith(f"{outer}.")), None):
            raise HtsweepError(f"both {outer} and {inner} of {config.name} are set", "set only one of them")
    return keys


def _suggest_key(name: str, config: config_file.ConfigFile) -> str:
    """Return a hint with the nearest key. A key of the same name in another section comes first."""
    by_last_part = {key.rpartition(".")[2]: key for key in config.entries}
    nearest = closest_match(name, config.entries, 0.8) or by_last_part.get(name.rpartition(".")[2])
    return suggest(nearest or name, config.entries)


def _find_seed_keys(config: config_file.ConfigFile, listed: Sequence[str] | None, takes_flag: bool) -> Sequence[str]:
    """Return the keys that get the seed: those `listed`, or else the file's `seed` unless the command takes it."""
    for key in listed or ():
        if key not in config.entries:
            raise setting_error(key, "seed_key", f"names {key}, which {config.name} lacks", _suggest_key(key, config))
    if listed is not None or takes_flag:
        return listed or ()
    keys = [key for key in config.entries if key.rpartition(".")[2] == "seed"]
    if keys[1:]:
        hint = f"say which get the run's seed, as in `seed_key: {keys[0]}` or `seed_key: [{', '.join(keys)}]`"
        raise HtsweepError(f"{config.name} has {len(keys)} keys called seed", hint)
    return keys


def _require_config_is_used(
    project: Project, config: config_file.ConfigFile, words: Sequence[str], folder: str
) -> None:
    """Raise unless the command or its script names the config file. Otherwise all runs would be the same."""
    scripts = [project.root / folder / word for word in words if word.endswith((".py", ".sh"))]
    texts = [*words, *(read_text(script) for script in scripts if os.path.isfile(script))]
    name, stem = re.escape(Path(config.name).name), re.escape(Path(config.name).stem)
    # Hydra takes the name without its suffix.
    mention = re.compile(rf"""\{{config\}}|\b{name}\b|(^|["'=]){stem}($|["'])""")
    if not any(map(mention.search, texts)):
        hint = 'write {config} where the program takes it; if it finds the file itself, add `env: {CONFIG: "{config}"}`'
        raise HtsweepError(f"the command does not name {config.name}, so every run would be the same", hint)
