"""YAML, read as the text that was typed and with each value's place, so 1e-3, no, 010 and 3.10 stay what they are."""

from __future__ import annotations

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from htsweep.errors import HtsweepError
from htsweep.files import read_text

MAX_VALUES = 500_000
MAX_DEPTH = 40
MAX_BYTES = 8 * 1024**2
MAX_EXPANDED = 32 * 1024**2  # characters


class Text(str):
    place = ""
    quoted = False


class Items(list):  # type: ignore[type-arg]
    place = ""


class Table(dict):  # type: ignore[type-arg]
    place = ""


def place(value: object) -> str:
    where = getattr(value, "place", "")
    return f"{where}: " if where else ""


def like(whole: str, part: str) -> str:
    """A part of a value, as the same kind of text and from the same place."""
    made = type(whole)(part)
    if isinstance(made, Text):
        made.place = getattr(whole, "place", "")
    return made


def load(path: Path, shown: str) -> Table:
    if path.stat().st_size > MAX_BYTES:
        raise HtsweepError(f"{shown} is over the limit of {MAX_BYTES >> 20} MB", "use a command file for long lists")
    text = read_text(path)
    if all(line.lstrip()[:1] in ("", "#") for line in text.splitlines()):
        return Table()
    document = parse(text, shown)
    if not isinstance(document, Table):
        raise HtsweepError(f"{shown}:1: expected lines of `key: value`")
    return document


def _measure(text: str, shown: str) -> None:
    """Refuse a document that would expand past the limits, without expanding it."""
    import yaml

    values, characters = 0.0, 0.0
    opened: list[tuple[str | None, float, float]] = []  # each unfinished collection's anchor, and the totals before it
    sizes: dict[str | None, tuple[float, float]] = {}
    for event in yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        more = (0.0, 0.0)
        if isinstance(event, yaml.ScalarEvent):
            more = (1, len(event.value))
            sizes[event.anchor] = more
        elif isinstance(event, yaml.AliasEvent):
            more = sizes.get(event.anchor, more)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, characters))
            more = (1, 0)
            sizes[event.anchor] = (math.inf, 0)  # an alias inside it would never end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = opened.pop()
            sizes[anchor] = (values - values_before, characters - characters_before)
        values += more[0]
        characters += more[1]
        if values > MAX_VALUES or characters > MAX_EXPANDED or len(opened) > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values, {MAX_EXPANDED >> 20} MB and {MAX_DEPTH} levels"
            line = event.start_mark.line + 1 if event.start_mark else 1
            problem = f"{shown}:{line}: the file expands to too many values; the limit is {limits}"
            raise HtsweepError(problem, "look for aliases that repeat aliases, or use a command file")


def parse(text: str, shown: str) -> Any:
    import yaml

    with suppress(yaml.YAMLError):  # which `compose` meets too, and words better
        _measure(text, shown)
    try:
        root = yaml.compose(text, Loader=yaml.SafeLoader)
        return root and _convert(root, shown)
    except RecursionError:
        raise HtsweepError(f"{shown} is nested too deeply") from None
    except yaml.YAMLError as problem:
        mark = getattr(problem, "problem_mark", None)
        line = mark.line + 1 if mark else 1
        raise HtsweepError(
            f"{shown}:{line}: this is not valid YAML: {getattr(problem, 'problem', problem)}",
            "indent with blanks, not tabs, and quote values that hold ': ' or start with {, * or !",
        ) from None


def _convert(node: Any, shown: str) -> Text | Items | Table | None:
    where = f"{shown}:{node.start_mark.line + 1}"
    value: Text | Items | Table
    if node.id == "scalar":
        if node.tag.endswith(":null"):
            return None
        value = Text(node.value)
        value.quoted = bool(node.style)
    elif node.id == "sequence":
        value = Items(_convert(item, shown) for item in node.value)
    else:
        value = _table(node, shown, where)
    value.place = where
    return value


def _table(node: Any, shown: str, where: str) -> Table:
    own: dict[str, Any] = {}
    inherited = {}
    for key_node, value_node in node.value:
        key = _convert(key_node, shown)
        value = _convert(value_node, shown)
        if not isinstance(key, Text):
            raise HtsweepError(f"{where}: a key must be plain text", 'quote values such as "{seed}"')
        _check_entry(key, value, own)
        parents: list[Any] = value if isinstance(value, Items) else [value]
        if key == "<<" and all(isinstance(parent, Table) for parent in parents):
            inherited = {name: held for parent in reversed(parents) for name, held in parent.items()}
        else:
            own[key] = value
    return Table(inherited | own)


def _check_entry(key: Text, value: object, earlier: dict[str, Any]) -> None:
    if value is None and not key.quoted and (":" in key or "=" in key):
        raise HtsweepError(f"{key.place}: {key!r} has no value", "write `key: value`, with a blank")
    if key in earlier:
        raise HtsweepError(f"{key.place}: the key {key!r} is given twice", "keep one of them")


def of_option(name: str, text: str) -> Any:
    """The value of `-s name=text`: a list or table if it is written as one, else the text."""
    is_list = text.startswith("[")
    is_table = text.startswith("{") and ": " in text
    if is_list or is_table:
        return parse(text, f"--set {name}")
    return Text(text)


def nested(dotted: str, value: Any) -> dict[str, Any]:
    for part in reversed(dotted.split(".")):
        value = {part: value}
    return value


def merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both else value
    return merged
