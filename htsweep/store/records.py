"""Reading and writing typed records. A record is a dataclass, defined beside the code that owns its file.

A record whose format has changed names its migrations in the class attribute `KIND`, which is not written to disk.
Records are parsed with `json` because msgspec's own codec cannot keep file names that are not UTF-8.
"""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from htsweep.model.errors import HtsweepError
from htsweep.store import migrations
from htsweep.util.files import FORMAT, damaged_file_error, read_json, write_text

T = TypeVar("T")


def read(path: str | Path, record_type: type[T]) -> T | None:
    """Return the record in the file, migrated to the current format, or None if the file does not exist."""
    stored = read_json(path)
    if stored is None:
        return None
    try:
        upgraded = migrations.upgrade(getattr(record_type, "KIND", ""), stored, path)
        return msgspec.convert(upgraded, record_type, str_keys=True)
    except msgspec.ValidationError as error:
        raise damaged_file_error(path, str(error)) from None
    except (LookupError, TypeError, ValueError, AttributeError):  # a migration failed on a damaged record
        raise damaged_file_error(path) from None


def read_if_valid(path: str | Path, record_type: type[T]) -> T | None:
    """Return a record, or None if it is missing or damaged. Use this only where losing it does no harm."""
    try:
        return read(path, record_type)
    except HtsweepError:
        return None


def to_json(record: object, indent: int | None = None) -> str:
    """Return a record as JSON, marked with the current format."""
    separators = None if indent else (",", ":")
    return json.dumps({"format": FORMAT, **vars(record)}, default=vars, indent=indent, separators=separators) + "\n"


def write(path: Path, record: object, indent: int | None = None) -> None:
    write_text(path, to_json(record, indent))


def read_cache(path: Path, record_type: type[T]) -> T | None:
    """Return a cached value, or None if it cannot be read. Caches are rebuilt, never migrated."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=record_type)
    except (OSError, msgspec.DecodeError, UnicodeError):
        return None


def write_cache(path: Path, record: object, mode: int = 0o666) -> None:
    """Write a cache file if possible. A full or read-only disk, or a name that is not UTF-8, is no error."""
    with suppress(OSError, UnicodeError):
        write_text(path, msgspec.json.encode(record).decode(), mode, durable=False)
