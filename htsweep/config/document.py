"""YAML, read as the text that was typed and with each value's place, so 1e-3, no, 010 and 3.10 stay what they are."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from htsweep.errors import HtsweepError
from htsweep.files import read_text

MAX_VALUES = 500_000
MAX_DEPTH = 40
MAX_BYTES = 8 * 1024**2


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


def parse(text: str, shown: str) -> Any:
    import yaml

    budget = MAX_VALUES

    def convert(node: Any, depth: int) -> Any:
        nonlocal budget
        budget -= 1
        where = f"{shown}:{node.start_mark.line + 1}"
        if budget < 0 or depth > MAX_DEPTH:
            raise HtsweepError(f"{where}: the file expands to too many values", "look for aliases that repeat aliases")
        value: Any
        if isinstance(node, yaml.ScalarNode):
            if node.tag.endswith(":null"):
                return None
            value = Text(node.value)
            value.quoted = bool(node.style)
        elif isinstance(node, yaml.SequenceNode):
            value = Items(convert(item, depth + 1) for item in node.value)
        else:
            value, inherited = Table(), {}
            for key_node, item in node.value:
                key, inner = convert(key_node, depth + 1), convert(item, depth + 1)
                if not isinstance(key, Text):
                    raise HtsweepError(f"{where}: a key must be plain text", 'quote values such as "{seed}"')
                if inner is None and not key.quoted and (":" in key or "=" in key):
                    raise HtsweepError(f"{key.place}: {key!r} has no value", "write `key: value`, with a blank")
                if key in value:
                    raise HtsweepError(f"{key.place}: the key {key!r} is given twice", "keep one of them")
                parents = inner if isinstance(inner, Items) else [inner]
                if key == "<<" and all(isinstance(parent, Table) for parent in parents):
                    inherited = {name: held for parent in reversed(parents) for name, held in parent.items()}
                else:
                    value[key] = inner
            value = Table(inherited | value)
        value.place = where
        return value

    try:
        root = yaml.compose(text, Loader=yaml.SafeLoader)
        return root and convert(root, 0)
    except RecursionError:
        raise HtsweepError(f"{shown} is nested too deeply") from None
    except yaml.YAMLError as problem:
        mark = getattr(problem, "problem_mark", None)
        raise HtsweepError(
            f"{shown}:{mark.line + 1 if mark else 1}: this is not valid YAML: {getattr(problem, 'problem', problem)}",
            "indent with blanks, not tabs, and quote values that hold ': ' or start with { or *",
        ) from None


def of_option(name: str, text: str) -> Any:
    """The value of `-s name=text`: a list or table if it is written as one, else the text."""
    return parse(text, f"--set {name}") if text[:1] == "[" or (text[:1] == "{" and ": " in text) else Text(text)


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
