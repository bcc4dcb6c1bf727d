"""The keys of a YAML sweep that are not settings. docs/settings.md is generated from the string below each field."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from htsweep.config import yaml_document
from htsweep.config.schema import (
    boolean,
    choice,
    dict_of,
    key,
    key_readers,
    list_of,
    read_dataclass,
    section,
    setting_error,
    text,
    word_list_of,
)
from htsweep.config.settings import KEY_ALIASES, SETTING_KEYS
from htsweep.model import units
from htsweep.model.errors import HtsweepError
from htsweep.model.filters import parse_filters
from htsweep.model.values import NO_SEED
from htsweep.sweeps import yaml_grid
from htsweep.sweeps.command_file import RESOURCE_COLUMNS
from htsweep.sweeps.point_to_command import NO_FLAGS, STYLES
from htsweep.sweeps.search_space import Exclusion, Formula
from htsweep.sweeps.sweep import SourceRuns, validate_sweep_name
from htsweep.sweeps.yaml_grid import GridSpec


def _text_with_place(value: Any, path: str) -> Any:
    text(value, path)
    return value  # the raw string knows its file and line


def _read_filter(value: Any, path: str) -> str:
    condition: str = text(value, path)
    try:
        parse_filters([condition])
    except HtsweepError as error:
        hint = "write it as in `where: {env: Hopper*}` or `where: [lr<0.01, algo!=sac]`"
        raise setting_error(value, path, f"is not valid: {error}", hint) from None
    return condition


def _read_where(value: Any, path: str) -> tuple[str, ...]:
    if not isinstance(value, dict):
        return tuple(list_of(_read_filter)(value, path))
    return tuple(f"{name}={item}" for name, items in dict_of(list_of(text))(value, path).items() for item in items)


@dataclass(frozen=True)
class _SourceEntry:
    """One entry of `sources`, as it is written."""

    sweep: str = key(text, "")
    """The sweep whose done runs are used."""
    manifest: str = key(text, "")
    """One batch to use instead of a whole sweep, such as `train/2`."""
    where: tuple[str, ...] = key(_read_where, ())
    """Uses only the runs with these parameter values, as in `{env: Hopper*}`. Or a list of
    [filters](comparing.md#filters) on parameters, as in `[lr<0.01, algo!=sac]`."""
    resume: bool = key(boolean, False)
    """Whether a run [continues from its source's files](experiments.md#fine-tuning-and-training-longer)."""
    group_by: tuple[str, ...] | None = key(word_list_of(text))
    """Gives one run the files of [all the runs that share these parameters](pipelines.md#fan-in); `[]` is one group."""
    partial: bool = key(boolean, False)
    """Whether a group is used without its failed and cancelled runs."""
    best_of: str = key(text, "")
    """A tuned sweep, whose [winners' parameters](pipelines.md#start-from-the-winners-of-a-tuning) are taken."""


def _read_source(value: Any, path: str) -> SourceRuns:
    source = read_dataclass(_SourceEntry, {"sweep": value} if isinstance(value, str) else value, path)
    if sum(map(bool, (source.sweep, source.manifest, source.best_of))) != 1:
        raise setting_error(value, path, "must name either a `sweep`, a `manifest` or `best_of`")
    if source.best_of and (source.resume or source.group_by is not None):
        raise setting_error(value, path, "takes no files with `best_of`", "leave out `resume` and `group_by`")
    if source.group_by is not None and source.resume:
        raise setting_error(value, path, "cannot resume from a group of runs", "leave out `resume` or `group_by`")
    if source.partial and source.group_by is None:
        raise setting_error(value, path, "has `partial` without `group_by`", "`group_by: []` takes all runs")
    options = source.where, source.resume, source.group_by, source.partial, bool(source.best_of)
    return SourceRuns(source.sweep or source.best_of, source.manifest, *options, yaml_document.location_prefix(value))


def _read_seeds(value: Any, path: str) -> int | tuple[int, ...]:
    if isinstance(value, str) and value.lower() == "none":
        return (NO_SEED,)
    listed = "".join(f"{item}, " for item in value) if isinstance(value, list) else text(value, path)
    try:
        seeds = units.parse_seeds(listed)
    except ValueError as error:
        raise setting_error(value, path, str(error), "write a count, seeds such as 100-109, or `none`") from None
    return seeds if isinstance(seeds, int) else tuple(dict.fromkeys(seeds))


@dataclass(frozen=True)
class SweepDescription(GridSpec):
    """The keys of a YAML sweep that are not settings."""

    name: str = key(validate_sweep_name, "")
    """The name of the results folder; by default the file's name."""
    description: str = key(text, "")
    """Free text for readers of the file."""
    tags: tuple[str, ...] = key(list_of(text), ())
    """Words that are stored with each batch."""
    template: str = key(text, "")
    """A preset in `templates/`, with a command and resources."""
    type: str = key(choice("train", "eval"), "")
    """`train`, or `eval` for a sweep that must have `sources`."""
    style: str = key(choice(*STYLES, NO_FLAGS), "underscore")
    """How parameters are [written](sweeps.md#grids): `underscore` (names as typed), `argparse` or `hydra`. With `none`
    they reach the program only through `{param.NAME}`."""
    seeds: int | tuple[int, ...] = key(_read_seeds, 0)
    """The [seeds](sweeps.md#seeds) to use if `submit` is given none: a count, seeds such as `100-109`, or `none`."""
    config_file: str = key(_text_with_place, "")
    """A YAML, JSON or TOML file of which each run gets [a copy with its parameters set](sweeps.md#config-files)."""
    seed_key: tuple[str, ...] | None = key(word_list_of(_text_with_place))
    """The keys of `config_file` that get the seed; by default its one key called `seed`."""
    sources: tuple[SourceRuns, ...] = key(list_of(_read_source), ())
    """[Other runs to start from](#sources)."""
    join: tuple[GridSpec, ...] = key(list_of(section(GridSpec)), ())
    """More grids, each with its own `base_params`, `sweep_params`, `paired`, `random` and `command`."""
    exclude: tuple[Exclusion, ...] = key(list_of(yaml_grid.read_exclusion), ())
    """Configurations to drop, by their values or by `when`, a Jinja template."""
    derived: dict[str, Formula] = key(yaml_grid.read_formulas, {})
    """Parameters that Jinja templates compute from the others."""


RESERVED_NAMES = {*RESOURCE_COLUMNS, *KEY_ALIASES, "seed", "nodes", "max_parallel"}  # in a grid, these are no flags
KNOWN_KEYS = (*key_readers(SweepDescription), *SETTING_KEYS)
