"""Sweeps written in YAML. Besides its own keys, such a file can hold the settings of htsweep.yaml."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from htsweep.config import backend_names, yaml_document
from htsweep.config.analysis_settings import PROJECT_ONLY_KEYS
from htsweep.config.project import Project
from htsweep.config.schema import (
    key_readers,
    read_dataclass,
    require_mapping,
    setting_error,
    text,
)
from htsweep.config.search_settings import SEARCH_KEYS
from htsweep.config.settings import KEY_ALIASES, SETTING_KEYS, Settings, read_settings
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError, closest_match, suggest
from htsweep.model.values import Command, check_run_count
from htsweep.sweeps import yaml_files, yaml_grid
from htsweep.sweeps.command_file import RESOURCE_COLUMNS
from htsweep.sweeps.point_to_command import NO_FLAGS, Placement, Point, to_command
from htsweep.sweeps.search_space import SearchSpace
from htsweep.sweeps.sweep import Sweep, validate_sweep_name
from htsweep.sweeps.yaml_grid import GridSpec
from htsweep.sweeps.yaml_keys import KNOWN_KEYS, SweepDescription
from htsweep.util import shipped_files
from htsweep.util.console import log

MeasuredSizes = Callable[[Command], Mapping[str, Any]]


def list_presets(project: Project) -> dict[str, Path]:
    """Return the presets in templates/, by name. The project's presets override the built-in ones."""
    roots = (shipped_files.root_folder(), project.root)
    return {path.stem: path for root in roots for path in sorted(root.glob("templates/*.yaml"))}


def _normalize_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """Move the keys under `resources` to the top level, and replace aliases such as `num_gpu`."""
    top = {**require_mapping(table.get("resources") or {}, "resources"), **table}
    top.pop("resources", None)
    return {KEY_ALIASES.get(name, name): value for name, value in top.items()}


def _apply_override(table: dict[str, Any], name: str, value: Any) -> dict[str, Any]:
    """Apply one `-s` option. If it names no key, it sets a parameter: a list is swept, and a value is fixed."""
    if name.partition(".")[0] in KNOWN_KEYS:
        return yaml_document.merge(table, yaml_document.nest_under(name, value))
    fixed = _flat_parameters(table, "base_params")
    swept = _flat_parameters(table, "sweep_params")
    known = [*fixed, *swept]
    if name not in known and backend_names.is_plugin_option(name):
        return yaml_document.merge(table, yaml_document.nest_under(name, value))
    if name == "samples" and name not in known and table.get("random"):
        return _apply_override(table, "random.samples", value)
    name = _resolve_parameter_name(name, known)
    if name in swept and isinstance(value, str) and "," in value:
        log.warning(f"--set {name} gives one value with commas in it; '{name}=[{value}]' would sweep them")
    if name in swept or isinstance(value, list):
        swept[name] = value
    else:
        fixed[name] = value
    return table | {"base_params": fixed, "sweep_params": swept}


def refuse_ambiguous_options(project: Project, path: Path, options: Mapping[str, str]) -> None:
    """Refuse a name that `-s` could take for a setting or for a parameter. Resources mean the same either way."""
    names = [name for name in options if name.partition(".")[0] in KNOWN_KEYS]
    names = [name for name in names if name not in (*RESOURCE_COLUMNS, "nodes")]
    if not names:
        return
    for section_name, part in _parameter_tables(read_raw(project, path)):
        for name, _, _ in yaml_grid.flatten(part, section_name, (*yaml_grid.VALUE_SOURCES, *yaml_grid.DISTRIBUTIONS)):
            if option := next((other for other in names if parameters.is_same_name(other, name)), None):
                as_setting = shlex.quote(f"settings.{option}={options[option]}")
                as_parameter = shlex.quote(f"{section_name}.{name}={options[option]}")
                raise HtsweepError(
                    f"-s {option} could be the setting or the parameter of {project.display_path(path)}",
                    f"write -s {as_parameter} for the parameter, or -s {as_setting} for the setting",
                )


def _parameter_tables(table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each mapping of parameters, with the section in which `-s` can fix one of them."""
    for part in [table, *as_list(table.get("join"))]:
        if not isinstance(part, Mapping):
            continue
        random = part.get("random")
        tables = [(name, part.get(name)) for name in ("sweep_params", "base_params", "derived")]
        tables += [("derived", pairs) for pairs in as_list(part.get("paired"))]
        tables.append(("derived", random.get("params") if isinstance(random, Mapping) else None))
        for section_name, values in tables:
            if isinstance(values, dict):
                yield section_name if part is table else "derived", values


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _flat_parameters(table: Mapping[str, Any], part: str) -> dict[str, Any]:
    return {name: value for name, value, _ in yaml_grid.flatten(table.get(part) or {}, part, yaml_grid.VALUE_SOURCES)}


def _resolve_parameter_name(name: str, known: list[str]) -> str:
    """Return the file's spelling of a parameter. An unknown name is a new one, unless it looks like a typo."""
    for other in known:
        if other.replace("_", "-") == name.replace("_", "-"):
            return other
    if similar := closest_match(name, [*known, *SETTING_KEYS], 0.85):
        hint = f"did you mean {similar!r}? For a new flag, write base_params.{name}"
        raise HtsweepError(f"--set {name}: the sweep has no such key", hint)
    return name


def _with_preset(project: Project, table: dict[str, Any]) -> dict[str, Any]:
    if not (template := table.get("template")):
        return table
    available = list_presets(project)
    name = re.sub(r"^templates/|\.ya?ml$", "", text(template, "template"))
    if name not in available:
        problem = f"names {name!r}, which is not under templates/"
        raise setting_error(template, "template", problem, suggest(name, available))
    return yaml_document.merge(_normalize_keys(yaml_document.load(available[name], f"templates/{name}.yaml")), table)


def read_raw(project: Project, path: Path) -> dict[str, Any]:
    """Return the file's keys merged over its preset's, without validating them."""
    return _with_preset(project, yaml_document.load(path, project.display_path(path)))


def read_name(project: Project, path: Path) -> str:
    """Return the sweep's `name` from the file or its preset, or else the file's stem. No other key is validated."""
    name = read_raw(project, path).get("name")
    return path.stem if name is None else validate_sweep_name(name, "name")


@dataclass(frozen=True)
class ReadOptions:
    """What reading a sweep depends on, besides its file."""

    measured_sizes: MeasuredSizes  # a command's sizes from `harvest`; sizes in the file override them
    read_other: Callable[[str], dict[str, Any]]  # returns the keys of another sweep, if it is a YAML file
    appends_all: bool = False  # whether a parameter is a flag even if the command has a place for it
    for_upload: bool = False  # whether files that it names may exist only on the host


def read(project: Project, path: Path, overrides: Mapping[str, str], options: ReadOptions) -> Sweep:
    """Read a YAML sweep."""
    display_name = project.display_path(path)
    file_keys = _normalize_keys(yaml_document.load(path, display_name))
    table = _with_program_of_tuning(_merge_layers(project, file_keys, overrides), options)
    _refuse_unknown_keys(table)
    globs = yaml_files.GlobExpander(project.root, options.for_upload)
    if table.get("config_file"):
        table = yaml_files.map_values(table, yaml_files.keep_quotes)
    sweep_keys, setting_keys = _split_keys(yaml_files.map_values(table, globs))
    description = read_dataclass(SweepDescription, sweep_keys)
    parts = _grid_specs(description)
    _check_description(description, parts, display_name)

    seeds, seed_count = _read_own_seeds(description, display_name)
    if "nodes" in description.base_params:
        setting_keys["nodes"] = description.base_params["nodes"]
    settings = read_settings(yaml_document.merge(project.settings.raw, setting_keys))
    runs = sum(part.size for part in parts)
    if not description.exclude:  # with exclusions, the number of configurations is not known yet
        runs *= max(seed_count, 1) * max(len(settings.sides), 1)
    check_run_count(runs, display_name)

    points = _build_points(description, parts)
    if not points:
        raise HtsweepError(f"{display_name}: `exclude` leaves no configuration")
    names = list(dict.fromkeys(name for _, point in points for name in point))
    settings, config_keys = yaml_files.add_config(project, description, parts, settings, names)
    settings = replace(settings, globbed=tuple(globs.files))
    is_plain = not (description.config_file or globs.files or description.style == NO_FLAGS)
    placement = (
        None if options.appends_all and is_plain else Placement(config_keys, globs.paths_from(settings.start_folder))
    )
    commands = _build_commands(points, description.style, settings, placement, options.measured_sizes, file_keys)
    has_sampler = settings.tune and settings.tune.sampler
    return Sweep(
        description.name or path.stem,
        commands,
        settings,
        path,
        overrides,
        seeds,
        seed_count,
        description.tags,
        description.sources,
        style=description.style,
        space=_build_space(description, parts, settings, overrides, placement) if has_sampler else None,
        parameter_names=list(map(str, names)),
    )


def _with_program_of_tuning(table: dict[str, Any], options: ReadOptions) -> dict[str, Any]:
    """Give a sweep with `best_of` and no command the command and the settings of the tuned sweep."""
    entries = [entry for entry in as_list(table.get("sources")) if isinstance(entry, dict)]
    tuned = [entry["best_of"] for entry in entries if "best_of" in entry]
    if not tuned or table.get("command"):
        return table
    theirs = _normalize_keys(options.read_other(text(tuned[0], "best_of")))
    kept = {"command", "style", "config_file", "seed_key", *SETTING_KEYS} - {*SEARCH_KEYS, "exclude"}
    return yaml_document.merge({name: value for name, value in theirs.items() if name in kept}, table)


def _merge_layers(project: Project, file_keys: dict[str, Any], overrides: Mapping[str, str]) -> dict[str, Any]:
    """Merge the preset, the file's keys and the `-s` options, in rising order of priority."""
    if "template" in overrides:
        file_keys = file_keys | {"template": overrides["template"]}
    table = _with_preset(project, file_keys)
    for name, value in overrides.items():
        table = _apply_override(table, name, yaml_document.parse_option_value(name, value))
    return table


def _refuse_unknown_keys(table: Mapping[str, Any]) -> None:
    for name in table.keys() - set(KNOWN_KEYS):
        if backend_names.is_backend(name):
            continue
        if {"program", "parameters"} <= table.keys():
            hint = "this looks like a W&B sweep; `htsweep import` translates it"
        elif name in PROJECT_ONLY_KEYS:
            hint = "write it in htsweep.yaml, where it applies to every sweep"
        else:
            hint = suggest(name.lower(), KNOWN_KEYS)
        raise setting_error(name, name, "is not a known key", hint)


def _split_keys(table: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split a file's keys into those that describe the sweep and those that are settings.

    `exclude` is both: its strings are file patterns, and its other items are rules that drop configurations.
    """
    sweep_keys = {name: value for name, value in table.items() if name in key_readers(SweepDescription)}
    setting_keys = {name: value for name, value in table.items() if name not in sweep_keys}
    excluded = as_list(table.get("exclude"))
    sweep_keys["exclude"] = [item for item in excluded if item is not None and not isinstance(item, str)]
    if patterns := [item for item in excluded if isinstance(item, str)]:
        setting_keys["exclude"] = patterns
    return sweep_keys, setting_keys


def _check_description(description: SweepDescription, parts: list[GridSpec], display_name: str) -> None:
    if not all(part.command for part in parts):
        hint = "add one, such as `command: python train.py`"
        raise HtsweepError(f"{display_name} has neither `command` nor `template`", hint)
    _check_placeholders(description, {word for part in parts for word in part.command}, display_name)
    implied_type = "eval" if description.sources else "train"
    if description.type and description.type != implied_type:
        raise HtsweepError(f"{display_name}: `type: eval` and `sources` go together", "give both, or neither")
    if len({source.is_best_of for source in description.sources}) > 1:
        hint = "a run from `best_of` has the sources of its winner; make two sweeps"
        raise HtsweepError(f"{display_name}: `best_of` cannot be combined with other `sources`", hint)
    if len({source.resume for source in description.sources if source.group_by is None}) > 1:
        hint = "give it to all, or make two sweeps"
        raise HtsweepError(f"{display_name}: only some of its `sources` have `resume`", hint)


def _check_placeholders(description: SweepDescription, words: set[str], display_name: str) -> None:
    """Raise if the command names a folder or a config file that its runs would not get."""
    kinds = {source.group_by is not None for source in description.sources if not source.is_best_of}
    hints = {} if description.config_file else {"{config}": "name the file to copy under `config_file`"}
    if kinds == {True}:
        hints["{source}"] = "with `group_by`, write {sources}"
    elif kinds == {False}:
        hints["{sources}"] = "write {source}, or add `group_by` to its source"
    for placeholder, hint in hints.items():
        if any(word.rpartition("=")[2].startswith(placeholder) for word in words):
            raise HtsweepError(f"{display_name}: {placeholder} has no value in this sweep", hint)


def _read_own_seeds(description: SweepDescription, display_name: str) -> tuple[Sequence[int], int]:
    """Return the seeds that the file lists, and how many seeds it asks for."""
    if "seed" in description.sweep_params:
        seeds = description.sweep_params["seed"]
    elif description.base_params.get("seed") is not None:
        seeds = [description.base_params["seed"]]
    else:
        seeds = []
    if seeds and description.seeds:
        raise HtsweepError(f"{display_name} has both `seeds` and the parameter `seed`", "keep one of them")
    if description.seeds and isinstance(description.seeds, int):
        return (), description.seeds
    listed = list(dict.fromkeys(description.seeds or (int(float(seed)) for seed in seeds)))
    return listed, len(listed)


def _grid_specs(description: SweepDescription) -> list[GridSpec]:
    """Return the sweep's grids: the top level and those under `join`, each with the top level's `base_params`.

    The top level is not a grid of its own if it only holds constants for the joined grids.
    """
    base = {name: value for name, value in description.base_params.items() if name not in ("seed", "nodes")}
    axes = {name: values for name, values in description.sweep_params.items() if name != "seed"}
    joined = [
        replace(part, command=part.command or description.command, base_params=base | part.base_params)
        for part in description.join
    ]
    if joined and not (axes or description.paired or description.random):
        return joined
    return [GridSpec(description.command, base, axes, description.paired, description.random), *joined]


def _build_points(description: SweepDescription, parts: list[GridSpec]) -> list[tuple[tuple[str, ...], Point]]:
    """Return the points of all grids, each with its program."""
    points = [(part.command, point) for part in parts for point in part.points().derive(**description.derived)]
    for exclusion in description.exclude:
        yaml_grid.check_exclusion([point for _, point in points], exclusion)
        points = [(program, point) for program, point in points if not exclusion(point)]
    return points


def _build_space(
    description: SweepDescription,
    parts: list[GridSpec],
    settings: Settings,
    overridden: Collection[str],
    placement: Placement | None,
) -> SearchSpace:
    """Return the space that the sampler draws from. A resource set with `-s` overrides a point's own."""
    if len({part.command for part in parts}) > 1:
        raise HtsweepError("tune.sampler needs one `command` for all grids", "make a sweep for each command")
    overridden_resources = RESOURCE_COLUMNS.keys() & overridden
    bases = tuple(
        replace(base, point={name: value for name, value in base.point.items() if name not in overridden_resources})
        for part in parts
        for base in part.base_points()
    )
    rules = description.derived, description.exclude, settings.false_flag, placement
    return SearchSpace(bases, parts[0].command, description.style, settings.resources, *rules)


def _build_commands(
    points: list[tuple[tuple[str, ...], Point]],
    style: str,
    settings: Settings,
    placement: Placement | None,
    measured_sizes: MeasuredSizes,
    file_keys: Collection[str],
) -> list[Command]:
    """Return each command once, with its measured memory and disk unless its point or the file sets them."""
    commands: dict[tuple[str, ...], Command] = {}
    defaults = settings.resources
    for program, point in points:
        command = to_command(program, point, style, defaults, settings.false_flag, placement)
        if measured := measured_sizes(command):
            unset = [name for name in ("memory", "disk") if name not in point and name not in file_keys]
            resources = replace(command.resources, **{f"{name}_gb": measured[f"{name}_gb"] for name in unset})
            command = replace(command, resources=resources)
        commands.setdefault(command.line, command)
    return list(commands.values())
