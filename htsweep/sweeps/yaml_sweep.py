"""Sweeps written as YAML. Besides the keys here, one may hold any key of htsweep.yaml."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from htsweep import assets
from htsweep.config import document
from htsweep.config.project import Project
from htsweep.config.schema import build, choice, fault, key, keys, many, mapping, named, section, text
from htsweep.config.settings import ALIASES, KEYS, command_words, matching, read_settings
from htsweep.errors import HtsweepError, suggest
from htsweep.progress import log
from htsweep.sweeps import points
from htsweep.sweeps.grid import STYLES, Grid, Point, to_command
from htsweep.sweeps.points import Part
from htsweep.sweeps.sweep import Source, Sweep
from htsweep.values import Command, check_size

NAME = r"\w[\w .+=,@-]{0,99}"


@dataclass(frozen=True)
class _Source:
    sweep: str = key(text, "")
    manifest: str = key(text, "")
    where: dict[str, tuple[str, ...]] = key(named(many(text)), {})


def _source(value: Any, path: str) -> Source:
    given = build(_Source, {"sweep": value} if isinstance(value, str) else value, path)
    if bool(given.sweep) == bool(given.manifest):
        raise fault(value, path, "must name either a `sweep` or a `manifest`")
    return Source(given.sweep, given.manifest, tuple(f"{k}={v}" for k, values in given.where.items() for v in values))


@dataclass(frozen=True)
class Description(Part):
    name: str = key(matching(NAME, "must be a name that suits a folder"), "")
    description: str = key(text, "")
    tags: tuple[str, ...] = key(many(text), ())
    template: str = key(text, "")
    type: str = key(choice("train", "eval"), "")
    command: tuple[str, ...] = key(command_words, ())
    style: str = key(choice(*STYLES), "underscore")
    sources: tuple[Source, ...] = key(many(_source), ())
    join: tuple[Part, ...] = key(many(section(Part)), ())
    exclude: tuple[Callable[[Grid], Grid], ...] = key(points.exclusions, ())
    derived: dict[str, Callable[[Point], Any]] = key(points.formulas, {})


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
    flat = {
        part: {inner: held for inner, held, _ in points.flatten(table.get(part) or {}, part, ("gymnasium",))}
        for part in ("base_params", "sweep_params")
    }
    known = [*flat["base_params"], *flat["sweep_params"]]
    if name == "samples" and name not in known and table.get("random"):
        return _override(table, "random.samples", value)
    name = next((other for other in known if other.replace("_", "-") == name.replace("_", "-")), name)
    if name not in known and (hint := suggest(name, [*known, *KEYS], 0.85)).startswith("did"):
        raise HtsweepError(
            f"--set {name}: the sweep has no such key", f"{hint} For a new flag, write base_params.{name}"
        )
    if name in flat["sweep_params"] and isinstance(value, str) and "," in value:
        log.warning(f"--set {name} gives one value with commas in it; '{name}=[{value}]' would sweep them")
    flat["sweep_params" if isinstance(value, list) or name in flat["sweep_params"] else "base_params"][name] = value
    return table | flat


def _with_preset(project: Project, table: dict[str, Any]) -> dict[str, Any]:
    if not (given := table.get("template")):
        return table
    known, name = presets(project), re.sub(r"^templates/|\.ya?ml$", "", text(given, "template"))
    if name not in known:
        raise fault(given, "template", f"names {name!r}, which is not under templates/", suggest(name, known))
    return document.merge(_tidy(document.load(known[name], f"templates/{name}.yaml")), table)


def read(
    project: Project, path: Path, overrides: Mapping[str, str], sizes: Callable[[Command], Mapping[str, Any]]
) -> Sweep:
    """`sizes` gives what `harvest` measured for a command; it yields to sizes that the file itself sets."""
    shown = project.shown(path)
    own = _tidy(document.load(path, shown))
    table = _with_preset(project, own | {"template": overrides["template"]} if "template" in overrides else own)
    for name, value in overrides.items():
        table = _override(table, name, document.of_option(name, value))
    for name in table.keys() - {*keys(Description), *KEYS}:
        hint = suggest(name.lower(), [*keys(Description), *KEYS])
        hint = "give a count to `submit`, or a list as sweep_params.seed" if name in ("seed", "seeds") else hint
        raise fault(name, name, "is not a known key", hint)
    given = {name: value for name, value in table.items() if name not in keys(Description)}
    excluded = table["exclude"] if isinstance(table.get("exclude"), list) else [table.get("exclude")]
    if patterns := [item for item in excluded if isinstance(item, str)]:  # the setting of the same name
        given["exclude"] = patterns
    table["exclude"] = [item for item in excluded if item is not None and not isinstance(item, str)]
    described = build(Description, {name: value for name, value in table.items() if name in keys(Description)})
    if not described.command:
        raise HtsweepError(
            f"{shown} has neither `command` nor `template`", "add one, such as `command: python train.py`"
        )
    if described.type not in ("", "eval" if described.sources else "train"):
        raise HtsweepError(f"{shown}: `type: eval` and `sources` go together", "give both, or neither")

    base, axes = dict(described.base_params), dict(described.sweep_params)
    fixed_seed = base.pop("seed", None)
    seeds = list(dict.fromkeys(int(float(seed)) for seed in axes.pop("seed", [fixed_seed] * (fixed_seed is not None))))
    given |= {"nodes": base.pop("nodes")} if "nodes" in base else {}
    settings = read_settings(document.merge(project.settings.typed, given))
    main = replace(described, base_params=base, sweep_params=axes)
    swept = bool(axes or described.paired or described.random) or not described.join
    configurations = sum(part.size for part in described.join) + (main.size if swept else 0)
    copies = 1 if described.exclude else max(len(seeds), 1) * max(len(settings.sides), 1)
    check_size(configurations * copies, shown)
    parts = [main.points({})] if swept else []
    parts += [part.points(base) for part in described.join]
    grid = Grid(tuple(point for part in parts for point in part))
    grid = grid.derive(**described.derived)
    for exclusion in described.exclude:
        grid = exclusion(grid)
    commands: dict[tuple[str, ...], Command] = {}
    for point in grid:
        command = to_command(described.command, point, described.style, settings.resources)
        measured = sizes(command)
        unset = {
            f"{n}_gb": measured[f"{n}_gb"] for n in ("memory", "disk") if measured and n not in point and n not in own
        }
        commands.setdefault(command.argv, replace(command, resources=replace(command.resources, **unset)))
    if not commands:
        raise HtsweepError(f"{shown}: `exclude` leaves no configuration")
    name = described.name or path.stem
    sweep = Sweep(name, list(commands.values()), settings, path, overrides, seeds, described.tags, described.sources)
    return replace(sweep, style=described.style)
