"""Turn a document into frozen dataclasses. Every error names the line and the key's path."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar

from htsweep import units
from htsweep.config import stored
from htsweep.config.document import like, place
from htsweep.errors import HtsweepError, suggest
from htsweep.progress import log

T = TypeVar("T")
Reader = Callable[[Any, str], Any]  # (value, the key's path) -> setting
# How far a setting reaches: what `env build` makes, what is staged from the project, how a batch is sent, one run,
# how results are read.
Scope = Literal["build", "project", "batch", "run", "analysis"]


def fault(value: object, path: str, problem: str, hint: str = "") -> HtsweepError:
    return HtsweepError(f"{place(value)}{path} {problem}", hint or "docs/settings.md describes every key")


def key(read: Reader, default: Any = None, scope: Scope | None = None) -> Any:
    """A dataclass field that a document can set. In a section, its scope is by default the section's."""
    given: Any = {"default": default} if default.__hash__ else {"default_factory": lambda: default}
    return dataclasses.field(**given, metadata={"read": read, "scope": scope})


def keys(cls: Any) -> dict[str, Reader]:
    return {field.name: field.metadata["read"] for field in dataclasses.fields(cls) if field.metadata}


def build(cls: type[T], table: Any, path: str = "", elsewhere: Iterable[str] = ()) -> T:
    """`elsewhere` are keys that may stand beside these, and that others read."""
    readers, given = keys(cls), {}
    for name, value in mapping(table, path).items():
        full = f"{path}.{name}" if path else name
        if name not in readers and not isinstance(name, stored.Stored):
            raise fault(name, full, "is not a known key", suggest(name.lower(), [*readers, *elsewhere]))
        if name in readers and value is not None:
            given[str(name)] = readers[name](value, full)
    return cls(**given)


def warn_of_slips(table: dict[str, Any], name: str) -> None:
    """For a reader that takes one key and judges no other, and so would pass over a misspelt one."""
    for typed in difflib.get_close_matches(name, table.keys() - {name}, cutoff=0.8):
        log.warning(f"{place(typed)}{typed} is not a known key; did you mean {name!r}?")


def mapping(value: Any, path: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise fault(value, path, "must hold `key: value` pairs")
    return value


def section(cls: type[T]) -> Reader:
    return lambda value, path: build(cls, value, path)


def scalar(convert: Callable[[str], Any], recall: Callable[[str], Any]) -> Reader:
    """`convert` judges what a user typed. `recall` reads what a batch stored, whatever the rules have become."""

    def read(value: Any, path: str) -> Any:
        if not isinstance(value, str):
            raise fault(value, path, "must be a single value", 'quote values that start with a brace: "{seed}"')
        try:
            return recall(str(value)) if isinstance(value, stored.Stored) else convert(str(value))
        except ValueError as problem:
            raise fault(value, path, str(problem)) from None

    return read


def many(read: Reader) -> Reader:
    """A list, or one value that stands for a list of one."""
    return lambda value, path: tuple(
        read(item, f"{path}[{index}]") for index, item in enumerate(value if isinstance(value, list) else [value])
    )


def listed(read: Reader) -> Reader:
    """A list, or one line with commas or spaces in it."""

    def read_all(value: Any, path: str) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = [like(value, word) for word in value.replace(",", " ").split()]
        return many(read)(value, path)

    return read_all


def named(read: Reader, name: Reader | None = None) -> Reader:
    return lambda value, path: {
        (name or text)(label, f"{path}.{label}"): read("" if item is None else item, f"{path}.{label}")
        for label, item in mapping(value, path).items()
    }


def choice(*options: str) -> Reader:
    def convert(word: str) -> str:
        if word.lower() not in options:
            raise ValueError(f"cannot be {word!r}; {suggest(word, options)}")
        return word.lower()

    return scalar(convert, str.lower)


def _boolean(word: str) -> bool:
    if word.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError(f"must be true or false, got {word!r}")
    return word.lower() in ("true", "yes", "on")


text = scalar(str, str)
boolean = scalar(_boolean, stored.boolean)
size = scalar(units.gigabytes, stored.gigabytes)
duration = scalar(units.seconds, stored.seconds)
count = scalar(units.count, stored.count)
positive = scalar(units.positive, stored.count)
