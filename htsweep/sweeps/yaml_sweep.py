"""Sweeps written as YAML. Besides the keys here, one may hold any key of htsweep.yaml."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from htsweep import assets, params
from htsweep.config import document
from htsweep.config.project import Project
from htsweep.config.schema import boolean, build, choice, fault, key, keys, many, mapping, named, section, text
from htsweep.config.settings import ALIASES, KEYS, Settings, command_words, read_settings
from htsweep.config.wording import OF_THE_PROJECT
from htsweep.errors import HtsweepError, suggest
from htsweep.progress import log
from htsweep.sweeps import points
from htsweep.sweeps.columns import COLUMNS
from htsweep.sweeps.grid import STYLES, Grid, to_command
from htsweep.sweeps.points import Part
from htsweep.sweeps.space import Exclusion, Formula, Space
from htsweep.sweeps.sweep import Source, Sweep, sweep_name
from htsweep.values import Command, check_size

Sizes = Callable[[Command], Mapping[str, Any]]


@dataclass(frozen=True)
class _Source:
    sweep: str = key(text, "")
    """The sweep whose done runs are taken."""
    manifest: str = key(text, "")
    """Or just one batch of it, such as `train/2`."""
    where: dict[str, tuple[str, ...]] = key(named(many(text)), {})
    """Only runs with these values of parameters."""
    resume: bool = key(boolean, False)
    """Whether a run [goes on from its source's files](experiments.md#fine-tuning-and-training-longer)."""


def _source(value: Any, path: str) -> Source:
    given = build(_Source, {"sweep": value} if isinstance(value, str) else value, path)
    if bool(given.sweep) == bool(given.manifest):
        raise fault(value, path, "must name either a `sweep` or a `manifest`")
    where = tuple(f"{name}={value}" for name, values in given.where.items() for value in values)
    return Source(given.sweep, given.manifest, where, given.resume)


@dataclass(frozen=True)
class Description(Part):
    name: str = key(sweep_name, "")
    """Of the results folder; by default the file's."""
    description: str = key(text, "")
    """For whoever reads the file."""
    tags: tuple[str, ...] = key(many(text), ())
    """Words that are kept with each batch."""
    template: str = key(text, "")
    """A preset in `templates/`, with a command and resources."""
    type: str = key(choice("train", "eval"), "")
    """`train`, or `eval` for a sweep that must have `sources`."""
    command: tuple[str, ...] = key(command_words, ())
    """The program, before the parameters."""
    style: str = key(choice(*STYLES), "underscore")
    """How parameters are [written](sweeps.md#grids): `underscore` (names as typed), `argparse` or `hydra`."""
    sources: tuple[Source, ...] = key(many(_source), ())
    """[Other runs to start from](#sources)."""
    join: tuple[Part, ...] = key(many(section(Part)), ())
    """More grids, each with its own `base_params`, `sweep_params`, `paired` and `random`."""
    exclude: tuple[Exclusion, ...] = key(points.exclusions, ())
    """Configurations to drop, by their values or by `when`, a Jinja template."""
    derived: dict[str, Formula] = key(points.formulas, {})
    """Parameters that Jinja templates compute from the others."""


def presets(project: Project) -> dict[str, Path]:
    return {
        path.stem: path for root in (assets.shipped(), project.root) for path in sorted(root.glob("templates/*.yaml"))
    }


def _tidy(table: Mapping[str, Any]) -> dict[str, Any]:
    """Resources at the top level, under their own names, however they were written."""
    top = {**mapping(table.get("resources") or {}, "resources"), **table}
    top.pop("resources", None)
    return {ALIASES.get(name, name): value for name, value in top.items()}


def _override(table: dict[str, Any], name: str, value: Any) -> dict[str, Any]:
    """`-s` sets a key of the file, or else a parameter: a list sweeps it and a single value fixes it."""
    if name.partition(".")[0] in (*keys(Description), *KEYS):
        return document.merge(table, document.nested(name, value))
    fixed = _flat(table, "base_params")
    swept = _flat(table, "sweep_params")
    known = [*fixed, *swept]
    if name == "samples" and name not in known and table.get("random"):
        return _override(table, "random.samples", value)
    name = _parameter_meant(name, known)
    if name in swept and isinstance(value, str) and "," in value:
        log.warning(f"--set {name} gives one value with commas in it; '{name}=[{value}]' would sweep them")
    if name in swept or isinstance(value, list):
        swept[name] = value
    else:
        fixed[name] = value
    return table | {"base_params": fixed, "sweep_params": swept}


def refuse_ambiguous_options(project: Project, path: Path, options: Mapping[str, str]) -> None:
    """Refuse a name that `-s` could take for a setting or for a parameter. Resources mean the same either way."""
    names = [name for name in options if name.partition(".")[0] in (*keys(Description), *KEYS)]
    names = [name for name in names if name not in (*COLUMNS, "nodes")]
    for where, part in _parameter_tables(as_typed(project, path) if names else {}):
        for name, _, _ in points.flatten(part, where, ("gymnasium", *points.DISTRIBUTIONS)):
            if typed := next((one for one in names if params.is_same_name(one, name)), None):
                as_setting, as_parameter = (
                    shlex.quote(f"{key}={options[typed]}") for key in (f"settings.{typed}", f"{where}.{name}")
                )
                raise HtsweepError(
                    f"-s {typed} could be the setting or the parameter of {project.shown(path)}",
                    f"write -s {as_parameter} for the parameter, or -s {as_setting} for the setting",
                )


def _parameter_tables(table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the tables that name parameters, each with the path under which `-s` fixes one of them."""
    for part in [table, *_listed(table.get("join"))]:
        if isinstance(part, Mapping):
            drawn = part.get("random")
            found = [(name, part.get(name)) for name in ("sweep_params", "base_params", "derived")]
            found += [("derived", one) for one in _listed(part.get("paired"))]
            found.append(("derived", drawn.get("params") if isinstance(drawn, Mapping) else None))
            yield from ((where if part is table else "derived", one) for where, one in found if isinstance(one, dict))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _flat(table: Mapping[str, Any], part: str) -> dict[str, Any]:
    return {name: value for name, value, _ in points.flatten(table.get(part) or {}, part, ("gymnasium",))}


def _parameter_meant(name: str, known: list[str]) -> str:
    """As the file spells it. A name that is new is a new parameter, unless it looks like a slip."""
    for other in known:
        if other.replace("_", "-") == name.replace("_", "-"):
            return other
    hint = suggest(name, [*known, *KEYS], 0.85)
    if hint.startswith("did"):
        raise HtsweepError(
            f"--set {name}: the sweep has no such key", f"{hint} For a new flag, write base_params.{name}"
        )
    return name


def _with_preset(project: Project, table: dict[str, Any]) -> dict[str, Any]:
    if not (given := table.get("template")):
        return table
    known = presets(project)
    name = re.sub(r"^templates/|\.ya?ml$", "", text(given, "template"))
    if name not in known:
        raise fault(given, "template", f"names {name!r}, which is not under templates/", suggest(name, known))
    return document.merge(_tidy(document.load(known[name], f"templates/{name}.yaml")), table)


def as_typed(project: Project, path: Path) -> dict[str, Any]:
    """The file's keys over its preset's, none of them judged."""
    return _with_preset(project, document.load(path, project.shown(path)))


def name_in(project: Project, path: Path) -> str:
    """The name that the file or its preset gives the sweep, else the file's own. Nothing else in it is judged."""
    given = as_typed(project, path).get("name")
    return path.stem if given is None else sweep_name(given, "name")


def read(project: Project, path: Path, overrides: Mapping[str, str], sizes: Sizes) -> Sweep:
    """`sizes` gives what `harvest` measured for a command; it yields to sizes that the file itself sets."""
    shown = project.shown(path)
    own = _tidy(document.load(path, shown))
    table = _layered(project, own, overrides)
    _refuse_unknown_keys(table)
    of_sweep, of_settings = _sorted_out(table)
    described = build(Description, of_sweep)
    _check(described, shown)

    seeds = _seeds(described)
    if "nodes" in described.base_params:
        of_settings["nodes"] = described.base_params["nodes"]
    settings = read_settings(document.merge(project.settings.typed, of_settings))

    parts = _parts(described)
    runs = sum(part.size for part in parts)
    if not described.exclude:  # else it is not known yet how many configurations get the seeds and sides
        runs *= max(len(seeds), 1) * max(len(settings.sides), 1)
    check_size(runs, shown)

    commands = _commands(described, _grid(described, parts), settings, sizes, own)
    if not commands:
        raise HtsweepError(f"{shown}: `exclude` leaves no configuration")
    name = described.name or path.stem
    sweep = Sweep(name, commands, settings, path, overrides, seeds, described.tags, described.sources)
    space = _space(described, parts, settings, overrides) if settings.tune and settings.tune.sampler else None
    return replace(sweep, style=described.style, space=space)


def _layered(project: Project, own: dict[str, Any], overrides: Mapping[str, str]) -> dict[str, Any]:
    """The preset, the file's own keys over it, and `-s` over both."""
    if "template" in overrides:
        own = own | {"template": overrides["template"]}
    table = _with_preset(project, own)
    for name, value in overrides.items():
        table = _override(table, name, document.of_option(name, value))
    return table


def _refuse_unknown_keys(table: Mapping[str, Any]) -> None:
    known = [*keys(Description), *KEYS]
    for name in table.keys() - set(known):
        if name in ("seed", "seeds"):
            hint = "give a count to `submit`, or a list as sweep_params.seed"
        elif name in OF_THE_PROJECT:
            hint = "write it in htsweep.yaml, where it holds for every sweep"
        else:
            hint = suggest(name.lower(), known)
        raise fault(name, name, "is not a known key", hint)


def _sorted_out(table: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keys that describe the sweep, and those that are settings.

    `exclude` is both: a text in it is a pattern of files, and anything else is a rule about configurations.
    """
    of_sweep = {name: value for name, value in table.items() if name in keys(Description)}
    of_settings = {name: value for name, value in table.items() if name not in of_sweep}
    excluded = table.get("exclude")
    if not isinstance(excluded, list):
        excluded = [excluded]
    of_sweep["exclude"] = [item for item in excluded if item is not None and not isinstance(item, str)]
    if patterns := [item for item in excluded if isinstance(item, str)]:
        of_settings["exclude"] = patterns
    return of_sweep, of_settings


def _check(described: Description, shown: str) -> None:
    if not described.command:
        hint = "add one, such as `command: python train.py`"
        raise HtsweepError(f"{shown} has neither `command` nor `template`", hint)
    implied_type = "eval" if described.sources else "train"
    if described.type and described.type != implied_type:
        raise HtsweepError(f"{shown}: `type: eval` and `sources` go together", "give both, or neither")
    if len({source.resume for source in described.sources}) > 1:
        raise HtsweepError(f"{shown}: only some of its `sources` have `resume`", "give it to all, or make two sweeps")


def _seeds(described: Description) -> list[int]:
    if "seed" in described.sweep_params:
        given = described.sweep_params["seed"]
    elif described.base_params.get("seed") is not None:
        given = [described.base_params["seed"]]
    else:
        given = []
    return list(dict.fromkeys(int(float(seed)) for seed in given))


def _parts(described: Description) -> list[Part]:
    """The top level, unless it only holds constants for those under `join`, and then these. Each has the constants."""
    base = {name: value for name, value in described.base_params.items() if name not in ("seed", "nodes")}
    axes = {name: values for name, values in described.sweep_params.items() if name != "seed"}
    joined = [replace(part, base_params=base | part.base_params) for part in described.join]
    if joined and not (axes or described.paired or described.random):
        return joined
    return [Part(base, axes, described.paired, described.random), *joined]


def _grid(described: Description, parts: list[Part]) -> Grid:
    grid = Grid(tuple(point for part in parts for point in part.points()))
    grid = grid.derive(**described.derived)
    for exclusion in described.exclude:
        grid = points.without(grid, exclusion)
    return grid


def _space(described: Description, parts: list[Part], settings: Settings, overridden: Collection[str]) -> Space:
    """A resource that is set with -s outranks a point's own."""
    outranked = COLUMNS.keys() & overridden
    bases = tuple(
        replace(base, point={name: value for name, value in base.point.items() if name not in outranked})
        for part in parts
        for base in part.bases()
    )
    rules = described.derived, described.exclude, settings.false_flag
    return Space(bases, described.command, described.style, settings.resources, *rules)


def _commands(
    described: Description, grid: Grid, settings: Settings, sizes: Sizes, own_keys: Collection[str]
) -> list[Command]:
    """Each command once, with its measured memory and disk where neither its point nor the file sets them."""
    commands: dict[tuple[str, ...], Command] = {}
    for point in grid:
        command = to_command(described.command, point, described.style, settings.resources, settings.false_flag)
        if measured := sizes(command):
            unset = [name for name in ("memory", "disk") if name not in point and name not in own_keys]
            resources = replace(command.resources, **{f"{name}_gb": measured[f"{name}_gb"] for name in unset})
            command = replace(command, resources=resources)
        commands.setdefault(command.argv, command)
    return list(commands.values())
