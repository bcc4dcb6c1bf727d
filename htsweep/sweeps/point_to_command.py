"""Turning one point of a grid into a command: where each parameter goes, and how it is written there."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Union

from htsweep.model import command_line, parameters
from htsweep.model.errors import HtsweepError
from htsweep.model.values import Command, Resources
from htsweep.sweeps.command_file import RESOURCE_COLUMNS

Point = dict[str, Any]
FalseFlag = Union[str, dict[str, str]]  # a template with {name}, or one for each switch
STYLES = ("argparse", "underscore", "hydra")
NO_FLAGS = "none"  # the style of a YAML sweep whose parameters reach the program only through placeholders
_WHOLE_VALUE = re.compile(r"([^={}\s]+=)?\{param\.([^{}]+)\}")
_JSON_TEXT = re.compile(r'"([^"\\]|\\["\\nrt])*"')
_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Placement:
    """Which parameters of a YAML sweep are not plain flags."""

    config_keys: tuple[str, ...] = ()  # these are set in the config file
    files: dict[str, str] = field(default_factory=dict)  # each file that a glob matched, with its path in a job

    def files_in(self, point: Point) -> dict[str, str]:
        """Return the parameters of a point that are such files."""
        if not self.files:
            return {}
        return {name: value for name, value in point.items() if isinstance(value, str) and value in self.files}


def to_command(
    program: Sequence[str],
    point: Point,
    style: str,
    defaults: Resources | None = None,
    false_flag: FalseFlag = "",
    placement: Placement | None = None,
) -> Command:
    """Return the command for one point, with the point's resources.

    Without a `placement`, the result is a line of a command file: every parameter is a flag, and none is stored.
    """
    config_keys = placement.config_keys if placement else ()
    amounts = [name for name in RESOURCE_COLUMNS if name in point and name not in config_keys]
    resources = defaults or Resources()
    if amounts:
        resources = replace(resources, **dict(_read_resource(name, point[name]) for name in amounts))
        point = {name: value for name, value in point.items() if name not in amounts}
    if placement:
        return _place_parameters(tuple(program), point, style, resources, false_flag, placement)
    flags = (flag for name, value in point.items() for flag in _format_parameter(name, value, style, false_flag))
    return Command((*program, *(word for _, _, words in flags for word in words)), resources)


def _read_resource(name: str, value: Any) -> tuple[str, Any]:
    attribute, read = RESOURCE_COLUMNS[name]
    try:
        return attribute, read(str(value))
    except ValueError as error:
        raise HtsweepError(f"{name} {error}", f'for a flag of that name use the key "--{name}"') from None


@lru_cache(maxsize=256)
def _read_program(program: tuple[str, ...]) -> tuple[parameters.Arguments, dict[int, tuple[str, str]]]:
    """Return the parameters that are typed in a command, and its arguments whose whole value is a {param.NAME}."""
    matches = ((index, _WHOLE_VALUE.fullmatch(word)) for index, word in enumerate(program))
    slots = {index: (match[1] or "", parameters.normalize_name(match[2])) for index, match in matches if match}
    return parameters.without_placeholders(parameters.parse_arguments(program)), slots


def placed_names(program: tuple[str, ...]) -> set[str]:
    """Return the normalized names of the parameters that have a place in a command."""
    return {name for _, name in _read_program(program)[1].values()}


def _place_parameters(
    program: tuple[str, ...], point: Point, style: str, resources: Resources, false_flag: FalseFlag, where: Placement
) -> Command:
    typed, slots = _read_program(program)
    config: tuple[tuple[str, str], ...] = ()
    if where.config_keys:
        config = tuple((name, to_json(point[name], where.files)) for name in where.config_keys if name in point)
        point = {name: _unquote(value) for name, value in point.items()}
    files = where.files_in(point)
    if files:
        point = point | {name: where.files[path] for name, path in files.items()}
    argv, placed = _fill_program(program, point, files, style) if slots or files else (list(program), set())
    params, unlisted = dict(typed), []
    for name, value in point.items():
        is_shown = name in placed or name in where.config_keys
        if is_shown or style == NO_FLAGS:
            params[name.lstrip("-")] = to_words(value)
            unlisted += [] if is_shown else [(name.lstrip("-"), " ".join(to_words(value)))]
        else:
            for key, values, words in _format_parameter(name, value, style, false_flag):
                argv += words
                params[key] = values
    unlisted += _restore_paths(files, where, params) if files else []
    return Command(
        tuple(argv),
        resources,
        params=tuple(params.items()),
        config=config,
        unlisted=tuple(unlisted),
        files=tuple((path, point[name]) for name, path in files.items()),
    )


def _restore_paths(files: Mapping[str, str], where: Placement, params: parameters.Arguments) -> list[tuple[str, str]]:
    """Put the paths of files in `params` where their jobs know them by other paths, and return those parameters."""
    moved = [(parameters.resolve_name(name, params), path) for name, path in files.items() if where.files[path] != path]
    params.update((name, (path,)) for name, path in moved)
    return moved


def _fill_program(
    program: tuple[str, ...], point: Point, files: Iterable[str], style: str
) -> tuple[list[str], set[str]]:
    """Return the program with the point's values in their places, and the names of those parameters."""
    names = {parameters.normalize_name(name): name for name in point}
    placed: set[str] = set()
    words: list[Sequence[str]] = [[word] for word in program]
    if index := parameters.find_shell_script(program):  # whatever a file is called, it stays one word of the script
        paths = {f"{{param.{name}}}": name for name in files if f"{{param.{name}}}" in program[index]}
        placed.update(paths.values())
        if pattern := "|".join(map(re.escape, paths)):
            words[index] = [command_line.fill_in_script(program[index], pattern, lambda text: [point[paths[text]]])]
    for index, (prefix, wanted) in _read_program(program)[1].items():
        if wanted in names:
            words[index] = _format_in_place(prefix, point[names[wanted]], style)
            placed.add(names[wanted])
    return [word for part in words for word in part], placed


def to_words(value: Any) -> tuple[str, ...]:
    """Return a value as the words that tables show."""
    if isinstance(value, str):
        return (value,)
    if isinstance(value, (list, tuple)):
        return tuple(word for item in value for word in to_words(item))
    return (json.dumps(value) if value is None or isinstance(value, (bool, Mapping)) else str(value),)


def _format_in_place(prefix: str, value: Any, style: str) -> Sequence[str]:
    """Return the arguments that replace {param.NAME}, or `prefix` followed by it."""
    if value is None and not prefix:
        return ()
    if not prefix:
        return to_words(value)
    is_override = style == "hydra" and not prefix.startswith("-")
    return [prefix + (format_hydra_value(value) if is_override else " ".join(to_words(value)))]


def _unquote(value: Any) -> Any:
    """Undo `yaml_files.keep_quotes`."""
    if isinstance(value, list):
        return list(map(_unquote, value))
    return json.loads(value) if isinstance(value, str) and _JSON_TEXT.fullmatch(value) else value


def to_json(value: Any, paths: Mapping[str, str]) -> str:
    """Return a value for a config file as JSON. A number keeps its spelling, and text in quotes is JSON already."""
    if isinstance(value, list):
        return f"[{','.join(to_json(item, paths) for item in value)}]"
    if isinstance(value, str):
        if value not in paths and (_JSON_NUMBER.fullmatch(value) or _JSON_TEXT.fullmatch(value)):
            return value
        value = paths.get(value) or parameters.parse_value(value)
    return json.dumps(value, ensure_ascii=False)


def _format_parameter(
    name: str, value: Any, style: str, false_flag: FalseFlag
) -> list[tuple[str, tuple[str, ...], Sequence[str]]]:
    """Return the flags that a parameter becomes. Each has its name, its values and its arguments."""
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        value = value.tolist()
    if style == "hydra":
        if isinstance(value, Mapping):
            inner = value.items()
            return [flag for key, item in inner for flag in _format_parameter(f"{name}.{key}", item, style, "")]
        text = format_hydra_value(value)
        return [(name.lstrip("-+"), (text,), [f"{name.lstrip('-')}={text}"])]
    flag = name
    if not name.startswith("-"):
        flag = "--" + (name.replace("_", "-") if style == "argparse" else name)
    if value is False:
        return _format_false(name, flag.lstrip("-"), false_flag)
    if value is None:
        return []
    if isinstance(value, (list, tuple)):
        values = tuple(map(str, value))
    else:
        values = () if value is True else to_words(value)
        # argparse would take -1e-05 for a flag; it recognises only plain negative numbers.
        if values and values[0].startswith("-") and not values[0][1:].replace(".", "").isdigit():
            return [(flag.lstrip("-"), values, [f"{flag}={values[0]}"])]
    return [(flag.lstrip("-"), values, [flag, *values])]


def _format_false(name: str, flag: str, false_flag: FalseFlag) -> list[tuple[str, tuple[str, ...], Sequence[str]]]:
    if not isinstance(false_flag, str):
        false_flag = next((text for switch, text in false_flag.items() if parameters.is_same_name(switch, name)), "")
    if not (words := false_flag.replace("{name}", flag).split()):
        return []
    key, values = parameters.parse_arguments(["", *words]).popitem()
    return [(flag, ("false",), words) if key == "program" else (key, values, words)]


def format_hydra_value(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(format_hydra_value, value)) + "]"
    text = str(value)
    if text and set(text).isdisjoint(",=[]()'\" "):
        return text
    return "'" + text.replace("'", "\\'") + "'"
