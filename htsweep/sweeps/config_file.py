"""The base config file of a sweep, and the template from which each job writes its run's copy.

Jobs have no YAML or TOML library, so the file is cut into pieces here, around the values that runs set.
"""

from __future__ import annotations

import copy
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from htsweep.config import yaml_document
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError

MAX_BYTES = 1024**2
KeyPath = tuple[Any, ...]  # the keys and list positions that lead to a value
_MARKER = "htsweep_value_{}_here"
_BOOLEAN_WORDS = {"yes": True, "on": True, "no": False, "off": False}
_MERGE_TAG = "tag:yaml.org,2002:merge"


class _TypedNumber(str):
    """A number as the user wrote it."""


class _BooleanWord(str):
    """A word such as `off` in a YAML file, which is a boolean without its quotes."""


class ConfigFile:
    """A parsed config file. Each subclass reads and writes one format."""

    infinity, nan, null, separator = "Infinity", "NaN", "null", ": "

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text

    def load(self) -> Any:
        """Return the file as dicts, lists and values."""
        raise NotImplementedError

    def dump_with(self, markers: dict[KeyPath, str]) -> str:
        """Return the file's text with a marker in place of each of these values."""
        raise NotImplementedError

    @cached_property
    def entries(self) -> dict[str, tuple[KeyPath, Any]]:
        """The path and the value of every key and list item, by dotted name."""
        return {".".join(map(str, path)): (path, value) for path, value in _walk(self.load(), ())}

    def template(self, keys: Sequence[str]) -> list[str]:
        """Return the file's text in pieces. Every second piece is the key whose value belongs there."""
        if missing := [key for key in keys if key not in self.entries]:
            raise HtsweepError(f"this version of {self.name} has no key {missing[0]}", "leave that parameter out")
        text = self.dump_with({self.entries[key][0]: _MARKER.format(index) for index, key in enumerate(keys)})
        pieces = re.split('"?' + _MARKER.format(r"(\d+)") + '"?', text)
        pieces[1::2] = [keys[int(index)] for index in pieces[1::2]]
        return pieces

    def literal(self, key: str, value: str) -> str:
        """Return a value, which is given as JSON, in this file's syntax and with the type that the key has."""
        typed = json.loads(value, parse_int=_TypedNumber, parse_float=_TypedNumber)
        return self._format(_with_type_of(self.entries[key][1], typed), key)

    def _format(self, value: Any, key: str) -> str:
        if isinstance(value, list):
            return f"[{', '.join(self._format(item, key) for item in value)}]"
        if isinstance(value, dict):
            items = (self._format(name, key) + self.separator + self._format(item, key) for name, item in value.items())
            return f"{{{', '.join(items)}}}"
        if isinstance(value, float):
            # PyYAML reads 1e-05 as a string, and 1.0e-05 as a number.
            number = re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))
            return number.replace("inf", self.infinity).replace("nan", self.nan)
        if value is None and not self.null:
            raise HtsweepError(f"{key} cannot be null, since {self.name} is a TOML file", "give it a value")
        return self.null if value is None else json.dumps(value, ensure_ascii=False)


def _walk(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key), child
        yield from _walk(child, (*path, key))


def _with_type_of(base: Any, value: Any) -> Any:
    """Convert a value to the type of the base file's value, where that loses nothing."""
    if isinstance(value, list):
        return [_with_type_of(base[0] if isinstance(base, list) and base else None, item) for item in value]
    if isinstance(value, dict):
        return {key: _with_type_of(isinstance(base, dict) and base.get(key), item) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    if isinstance(base, (bool, _BooleanWord)) and value.lower() in _BOOLEAN_WORDS:
        return _BOOLEAN_WORDS[value.lower()]
    if type(base) in (int, float):
        with suppress(ValueError):
            return _as_number(value, type(base))
    is_numeric_text = isinstance(base, str) and type(parameters.parse_value(base)) in (int, float)
    return json.loads(value) if isinstance(value, _TypedNumber) and not is_numeric_text else str(value)


def _as_number(text: str, kind: type) -> float:
    if kind is int:
        with suppress(ValueError):
            return int(text)
    number = float(re.sub(r"\.(?=inf|nan)", "", text.lower()))
    return int(number) if kind is int and number.is_integer() else number


def _set_values(document: Any, values: dict[KeyPath, str]) -> Any:
    for (*parents, last), value in values.items():
        table = document
        for key in parents:
            table = table[key]
        table[last] = value
    return document


class _JsonFile(ConfigFile):
    def load(self) -> Any:
        try:
            return json.loads(self.text)
        except json.JSONDecodeError as error:
            raise HtsweepError(f"{self.name}:{error.lineno}: this is not valid JSON: {error.msg}") from None

    def dump_with(self, markers: dict[KeyPath, str]) -> str:
        return json.dumps(_set_values(self.load(), markers), indent=2) + "\n"


class _TomlFile(ConfigFile):
    infinity, nan, null, separator = "inf", "nan", "", " = "

    def _parse(self) -> Any:
        import tomlkit

        try:
            return tomlkit.parse(self.text)
        except tomlkit.exceptions.TOMLKitError as error:
            raise HtsweepError(f"{self.name}:{getattr(error, 'line', 1)}: this is not valid TOML: {error}") from None

    def load(self) -> Any:
        return self._parse().unwrap()

    def dump_with(self, markers: dict[KeyPath, str]) -> str:
        return str(_set_values(self._parse(), markers).as_string())


class _YamlFile(ConfigFile):
    """Works on YAML's nodes, so that tags, anchors and the spelling of other values stay as they are."""

    infinity, nan = ".inf", ".nan"

    def load(self) -> Any:
        return _plain_value(yaml_document.compose(self.text, self.name))

    def dump_with(self, markers: dict[KeyPath, str]) -> str:
        import yaml

        class Dumper(yaml.SafeDumper):
            def serialize_node(self, node: Any, parent: Any, index: Any) -> None:
                if node.id == "scalar" and not node.tag.startswith("!"):  # parsers disagree on an alias as a key
                    self.anchors[node] = None
                    self.serialized_nodes.pop(node, None)
                super().serialize_node(node, parent, index)

        root = yaml_document.compose(self.text, self.name)
        aliases = _find_aliases(root, set())
        for path, marker in markers.items():
            node = root
            for key in path:
                node = _own_child(node, key, aliases)
            # Changed in place, so that the aliases of this value follow it, as they do in a file edited by hand.
            node.__class__, node.tag, node.value, node.style = yaml.ScalarNode, "tag:yaml.org,2002:str", marker, None
        comments = re.split(r"(?m)^(?![ \t]*(?:#|$))", self.text, maxsplit=1)[0]  # Hydra reads `# @package` there
        return comments + str(yaml.serialize(root, None, Dumper, width=math.inf, allow_unicode=True))


def _children(node: Any) -> dict[Any, Any]:
    """Return the nodes in a list by position, or those in a mapping by key, with the ones that `<<` merges in."""
    if node.id != "mapping":
        return dict(enumerate(node.value)) if node.id == "sequence" else {}
    merged = [value for key, value in node.value if key.tag == _MERGE_TAG]
    parents = [parent for value in merged for parent in (value.value if value.id == "sequence" else [value])]
    inherited = {key: child for parent in reversed(parents) for key, child in _children(parent).items()}
    return inherited | {key.value: value for key, value in node.value if key.tag != _MERGE_TAG and key.id == "scalar"}


def _plain_value(node: Any) -> Any:
    if node is None or node.tag.endswith(":null"):
        return None
    if node.id != "scalar":
        values = {key: _plain_value(child) for key, child in _children(node).items()}
        return values if node.id == "mapping" else list(values.values())
    if node.style and not node.tag.endswith((":int", ":float")):
        return node.value
    if node.value.lower() in _BOOLEAN_WORDS:
        return _BooleanWord(node.value)
    value = parameters.parse_value(node.value.replace("_", ""))
    return node.value if isinstance(value, str) else value


def _find_aliases(node: Any, seen: set[Any]) -> set[tuple[Any, int]]:
    """Return each alias, as a collection and a position in it. Every use of a node after its first is an alias."""
    aliases = set()
    for position, item in enumerate(node.value if node.id != "scalar" else ()):
        child = item[1] if node.id == "mapping" else item
        if child in seen:
            aliases.add((node, position))
        else:
            seen.add(child)
            aliases |= _find_aliases(child, seen)
    return aliases


def _own_child(node: Any, key: Any, aliases: set[tuple[Any, int]]) -> Any:
    """Return a child that may be changed. One that is an alias, or is merged in, is first replaced by a copy."""
    import yaml

    child, position = _children(node)[key], key
    if node.id == "mapping":
        positions = {name.value: index for index, (name, _) in enumerate(node.value) if name.id == "scalar"}
        if (position := positions.get(key, len(node.value))) == len(node.value):
            tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, key, (True, False))
            node.value.append((yaml.ScalarNode(tag, key), child))
            aliases.add((node, position))
    if (node, position) in aliases:
        aliases.remove((node, position))
        child = copy.copy(child)
        if child.id != "scalar":
            child.value = list(child.value)
            aliases.update((child, index) for index in range(len(child.value)))
        node.value[position] = (node.value[position][0], child) if node.id == "mapping" else child
    return child


FORMATS = {".yaml": _YamlFile, ".yml": _YamlFile, ".json": _JsonFile, ".toml": _TomlFile}


@lru_cache(maxsize=8)
def parse(name: str, text: str) -> ConfigFile:
    """Return the config file with this name and text. The name ends in one of `FORMATS`."""
    return FORMATS["." + name.rpartition(".")[2].lower()](name, text)
