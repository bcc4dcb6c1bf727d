"""A YAML reader that keeps each value as the string that was typed, with its file and line.

Values such as 1e-3, no, 010 and 3.10 therefore reach the user's program unchanged.
"""

from __future__ import annotations

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from htsweep.model.errors import HtsweepError
from htsweep.util.files import read_text

MAX_VALUES = 500_000
MAX_DEPTH = 40
MAX_BYTES = 8 * 1024**2
MAX_EXPANDED_CHARS = 32 * 1024**2


class YamlString(str):
    """A scalar. `place` is its `file:line`."""

    place = ""
    quoted = False


class YamlList(list):  # type: ignore[type-arg]
    place = ""


class YamlDict(dict):  # type: ignore[type-arg]
    place = ""


def location_prefix(value: object) -> str:
    """Return "file:line: " for an error message, or an empty string if the value's origin is unknown."""
    location = getattr(value, "place", "")
    return f"{location}: " if location else ""


def with_origin(whole: str, part: str) -> str:
    """Return `part` with the same string type and source location as `whole`."""
    result = type(whole)(part)
    if isinstance(result, YamlString):
        result.place = getattr(whole, "place", "")
    return result


def load(path: Path, display_name: str) -> YamlDict:
    """Read a YAML file whose top level is a mapping. `display_name` names the file in errors."""
    if path.stat().st_size > MAX_BYTES:
        hint = "use a command file for long lists"
        raise HtsweepError(f"{display_name} is over the limit of {MAX_BYTES >> 20} MB", hint)
    text = read_text(path)
    if all(line.lstrip()[:1] in ("", "#") for line in text.splitlines()):
        return YamlDict()
    document = parse(text, display_name)
    if not isinstance(document, YamlDict):
        raise HtsweepError(f"{display_name}:1: expected lines of `key: value`")
    return document


def _check_expanded_size(text: str, display_name: str) -> None:
    """Raise an error if the document's aliases would expand past the limits. Nothing is expanded to find out."""
    import yaml

    values, characters = 0.0, 0.0
    open_collections: list[tuple[str | None, float, float]] = []  # anchor, and the totals at its start
    sizes: dict[str | None, tuple[float, float]] = {}
    for event in yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        added = (0.0, 0.0)
        if isinstance(event, yaml.ScalarEvent):
            added = (1, len(event.value))
            sizes[event.anchor] = added
        elif isinstance(event, yaml.AliasEvent):
            added = sizes.get(event.anchor, added)
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values, characters))
            added = (1, 0)
            sizes[event.anchor] = (math.inf, 0)  # an alias to a collection from inside it would expand for ever
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = open_collections.pop()
            sizes[anchor] = (values - values_before, characters - characters_before)
        values += added[0]
        characters += added[1]
        if values > MAX_VALUES or characters > MAX_EXPANDED_CHARS or len(open_collections) > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values, {MAX_EXPANDED_CHARS >> 20} MB and {MAX_DEPTH} levels"
            line = event.start_mark.line + 1 if event.start_mark else 1
            message = f"{display_name}:{line}: the file expands to too many values; the limit is {limits}"
            raise HtsweepError(message, "look for aliases that repeat aliases, or use a command file")


def parse(text: str, display_name: str) -> Any:
    """Parse YAML into `YamlString`, `YamlList` and `YamlDict` values. A null becomes None."""
    root = compose(text, display_name)
    return root and _convert_node(root, display_name)


def compose(text: str, display_name: str) -> Any:
    """Parse YAML into PyYAML's nodes."""
    import yaml

    with suppress(yaml.YAMLError):  # `compose` raises the same error below, with a better message
        _check_expanded_size(text, display_name)
    try:
        return yaml.compose(text, Loader=yaml.SafeLoader)
    except RecursionError:
        raise HtsweepError(f"{display_name} is nested too deeply") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else 1
        problem = f"{display_name}:{line}: this is not valid YAML: {getattr(error, 'problem', error)}"
        hint = "indent with spaces, not tabs, and quote values that contain ': ' or start with {, * or !"
        raise HtsweepError(problem, hint) from None


def _convert_node(node: Any, display_name: str) -> YamlString | YamlList | YamlDict | None:
    location = f"{display_name}:{node.start_mark.line + 1}"
    value: YamlString | YamlList | YamlDict
    if node.id == "scalar":
        if node.tag.endswith(":null"):
            return None
        value = YamlString(node.value)
        value.quoted = bool(node.style)
    elif node.id == "sequence":
        value = YamlList(_convert_node(item, display_name) for item in node.value)
    else:
        value = _convert_mapping(node, display_name, location)
    value.place = location
    return value


def _convert_mapping(node: Any, display_name: str, location: str) -> YamlDict:
    """Convert a mapping node, and apply its `<<` merge key."""
    entries: dict[str, Any] = {}
    inherited = {}
    for key_node, value_node in node.value:
        key = _convert_node(key_node, display_name)
        value = _convert_node(value_node, display_name)
        if not isinstance(key, YamlString):
            raise HtsweepError(f"{location}: a key must be plain text", 'quote values such as "{seed}"')
        _check_entry(key, value, entries)
        parents: list[Any] = value if isinstance(value, YamlList) else [value]
        if key == "<<" and all(isinstance(parent, YamlDict) for parent in parents):
            inherited = {name: item for parent in reversed(parents) for name, item in parent.items()}
        else:
            entries[key] = value
    return YamlDict(inherited | entries)


def _check_entry(key: YamlString, value: object, earlier: dict[str, Any]) -> None:
    if value is None and not key.quoted and (":" in key or "=" in key):
        raise HtsweepError(f"{key.place}: {key!r} has no value", "write `key: value`, with a space")
    if key in earlier:
        raise HtsweepError(f"{key.place}: the key {key!r} is given twice", "keep one of them")


def dump(document: Any) -> str:
    """Return mappings, lists and strings as YAML that `parse` reads back unchanged, with as few quotes as possible."""
    import yaml

    def to_node(value: Any) -> Any:
        if isinstance(value, dict):
            return yaml.MappingNode("tag:yaml.org,2002:map", [(to_node(k), to_node(v)) for k, v in value.items()])
        if isinstance(value, list):
            is_flat = not any(isinstance(item, dict) for item in value)
            return yaml.SequenceNode("tag:yaml.org,2002:seq", list(map(to_node, value)), flow_style=is_flat)
        text, is_quoted = "null" if value is None else str(value), getattr(value, "quoted", False)
        tag = "tag:yaml.org,2002:str" if is_quoted else resolver.resolve(yaml.ScalarNode, text, (True, False))
        return yaml.ScalarNode(tag, text, style="'" if is_quoted else None)

    resolver = yaml.resolver.Resolver()
    return str(yaml.serialize(to_node(document), width=math.inf, allow_unicode=True))


def parse_option_value(name: str, text: str) -> Any:
    """Parse the value of `-s name=text`: as YAML if it looks like a list or a mapping, else as one string."""
    is_collection = text.startswith("[") or (text.startswith("{") and ": " in text)
    return parse(text, f"--set {name}") if is_collection else YamlString(text)


def nest_under(dotted: str, value: Any) -> dict[str, Any]:
    """Return {"a": {"b": value}} for the name "a.b"."""
    for part in reversed(dotted.split(".")):
        value = {part: value}
    return value


def merge(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `base` with `overrides` applied. Nested mappings are merged; other values are replaced."""
    merged = dict(base)
    for key, value in overrides.items():
        both_are_dicts = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_are_dicts else value
    return merged
