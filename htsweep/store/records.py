"""Reading and writing typed records. A record is a dataclass, defined beside the code that owns its file.

The bytes go through `json`, which unlike msgspec's own codec keeps names that are not UTF-8.
"""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from htsweep.errors import HtsweepError
from htsweep.files import FORMAT, damaged, read_json, write_text
from htsweep.store import migrations

T = TypeVar("T")


def read(path: str | Path, kind: type[T]) -> T | None:
    """The record in today's format, or None if there is none."""
    stored = read_json(path)
    if stored is None:
        return None
    try:
        return msgspec.convert(migrations.upgraded(kind.__name__, stored, path), kind, str_keys=True)
    except msgspec.ValidationError as problem:
        raise damaged(path, str(problem)) from None
    except (LookupError, TypeError, ValueError, AttributeError):  # an earlier format's, met by its migration
        raise damaged(path) from None


def read_if_whole(path: str | Path, kind: type[T]) -> T | None:
    """For a record whose loss can be borne, such as one that was cut short in transit."""
    try:
        return read(path, kind)
    except HtsweepError:
        return None


def text(record: object, indent: int | None = None) -> str:
    separators = None if indent else (",", ":")
    return json.dumps({"format": FORMAT, **vars(record)}, default=vars, indent=indent, separators=separators) + "\n"


def write(path: Path, record: object, indent: int | None = None) -> None:
    write_text(path, text(record, indent))


def read_cache(path: Path, kind: type[T]) -> T | None:
    """What can be derived again is never migrated: unless it is of today's shape, it is absent."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError, UnicodeError):
        return None


def write_cache(path: Path, record: object, mode: int = 0o666) -> None:
    """A full or read-only disk must not stop a command that only looks, nor a name that is not UTF-8."""
    with suppress(OSError, UnicodeError):
        write_text(path, msgspec.json.encode(record).decode(), mode, lasting=False)
