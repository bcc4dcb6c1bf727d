"""Readers that turn YAML values into frozen dataclasses. Every error names the line and the key's path."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar

from htsweep.config import stored_settings
from htsweep.config.stored_settings import StoredString
from htsweep.config.yaml_document import location_prefix, with_origin
from htsweep.model import units
from htsweep.model.errors import HtsweepError, suggest
from htsweep.util.console import log

T = TypeVar("T")
ValueReader = Callable[[Any, str], Any]  # (value, the key's path) -> setting
# What a setting affects. In order: what `env build` makes, what is staged from the project, how a batch is submitted,
# one run, and how results are read.
Scope = Literal["build", "project", "batch", "run", "analysis"]


def setting_error(value: object, path: str, problem: str, hint: str = "") -> HtsweepError:
    """Return an error about a setting, starting with the value's file and line."""
    return HtsweepError(f"{location_prefix(value)}{path} {problem}", hint or "docs/settings.md describes every key")


def key(read: ValueReader, default: Any = None, scope: Scope | None = None) -> Any:
    """Declare a dataclass field that YAML can set. Inside a section, `scope` defaults to the section's scope."""
    metadata = {"read": read, "scope": scope}
    if default.__hash__ is None:  # dataclasses refuse an unhashable default
        return dataclasses.field(default_factory=lambda: default, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def key_readers(cls: Any) -> dict[str, ValueReader]:
    return {field.name: field.metadata["read"] for field in dataclasses.fields(cls) if field.metadata}


def read_dataclass(cls: type[T], table: Any, path: str = "", other_keys: Iterable[str] = ()) -> T:
    """Create a settings dataclass from a mapping. Unknown keys are errors, except in stored settings.

    `other_keys` are read by other code. They are only suggested for misspelt keys.
    """
    readers = key_readers(cls)
    values = {}
    for name, value in require_mapping(table, path).items():
        key_path = f"{path}.{name}" if path else name
        if name not in readers and not isinstance(name, StoredString):
            raise setting_error(name, key_path, "is not a known key", suggest(name.lower(), [*readers, *other_keys]))
        if name in readers and value is not None:
            values[str(name)] = readers[name](value, key_path)
    return cls(**values)


def warn_about_typos(table: dict[str, Any], name: str) -> None:
    """Warn about keys that look like a misspelling of `name`, for callers that validate no other key."""
    for typo in difflib.get_close_matches(name, table.keys() - {name}, cutoff=0.8):
        log.warning(f"{location_prefix(typo)}{typo} is not a known key; did you mean {name!r}?")


def require_mapping(value: Any, path: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise setting_error(value, path, "must hold `key: value` pairs")
    return value


def section(cls: type[T]) -> ValueReader:
    """Return a reader for a nested settings dataclass."""
    return lambda value, path: read_dataclass(cls, value, path)


def scalar(convert: Callable[[str], Any], convert_stored: Callable[[str], Any]) -> ValueReader:
    """Return a reader for a single value.

    `convert` validates what a user typed. `convert_stored` reads what a batch stored, and ignores the current rules.
    """

    def read(value: Any, path: str) -> Any:
        if not isinstance(value, str):
            raise setting_error(value, path, "must be a single value", 'quote values that start with a brace: "{seed}"')
        try:
            return convert_stored(str(value)) if isinstance(value, StoredString) else convert(str(value))
        except ValueError as error:
            raise setting_error(value, path, str(error)) from None

    return read


def list_of(read: ValueReader) -> ValueReader:
    """Return a reader for a list. A single value counts as a list of one."""
    return lambda value, path: tuple(
        read(item, f"{path}[{index}]") for index, item in enumerate(value if isinstance(value, list) else [value])
    )


def word_list_of(read: ValueReader) -> ValueReader:
    """Return a reader for a list, which may also be written as one string with commas or spaces."""

    def read_all(value: Any, path: str) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = [with_origin(value, word) for word in value.replace(",", " ").split()]
        return list_of(read)(value, path)

    return read_all


def dict_of(read: ValueReader, read_key: ValueReader | None = None) -> ValueReader:
    """Return a reader for a mapping with keys of the user's choice."""

    def read_all(value: Any, path: str) -> dict[Any, Any]:
        result = {}
        for raw_name, item in require_mapping(value, path).items():
            name = (read_key or text)(raw_name, f"{path}.{raw_name}")
            result[name] = read("" if item is None else item, f"{path}.{raw_name}")
        return result

    return read_all


def choice(*options: str) -> ValueReader:
    """Return a reader for one of these words, in upper or lower case."""

    def convert(word: str) -> str:
        if word.lower() not in options:
            raise ValueError(f"cannot be {word!r}; {suggest(word, options)}")
        return word.lower()

    return scalar(convert, str.lower)


def _parse_boolean(word: str) -> bool:
    if word.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError(f"must be true or false, got {word!r}")
    return word.lower() in ("true", "yes", "on")


text = scalar(str, str)
boolean = scalar(_parse_boolean, stored_settings.parse_boolean)
size = scalar(units.parse_gigabytes, stored_settings.parse_gigabytes)
duration = scalar(units.parse_duration, stored_settings.parse_seconds)
count = scalar(units.parse_count, stored_settings.parse_count)
positive = scalar(units.parse_positive, stored_settings.parse_count)
